"""What Array and AsyncArray can both tell without touching the store."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zarr.abc.codec import ArrayBytesCodec
from zarr.abc.spec import ArrayConfig
from zarr.codecs.chain import split_codecs
from zarr.display.info import ArrayInfo
from zarr.indexing.grid import ChunkGrid, iter_grid
from zarr.metadata import ArrayV2Metadata
from zarr.nodes.node_base import NodeBase
from zarr.typedefs import MemoryOrder, Shape

Coordinates = Sequence[int] | None


class ArrayBase(NodeBase):
    """The description of an array.

    With sharding there are two grids: the *chunks* that are read, and the *shards* that are stored and
    written. Without it, each chunk is its own shard.
    """

    if TYPE_CHECKING:

        @property
        def metadata(self) -> Any: ...
        @property
        def config(self) -> ArrayConfig: ...

    @property
    def shape(self) -> Shape:
        """The length of each axis, as this handle last saw it."""
        shape: Shape = self.metadata.shape
        return shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the values."""
        dtype: np.dtype[Any] = self.metadata.dtype.to_native_dtype()
        return dtype

    @property
    def nbytes(self) -> int:
        """The size of all values in memory. For variable-length types, without what they point to."""
        return self.size * self.dtype.itemsize

    @property
    def fill_value(self) -> Any:
        """The value of elements that were never written."""
        return self.metadata.fill_value

    @property
    def order(self) -> MemoryOrder:
        """The memory order of results."""
        return self.metadata.order if isinstance(self.metadata, ArrayV2Metadata) else self.config.order

    @property
    def filters(self) -> tuple[Any, ...]:
        """The codecs that turn values into other values."""
        if isinstance(self.metadata, ArrayV2Metadata):
            return tuple(self.metadata.filters or ())
        return split_codecs(self.metadata.inner_codecs)[0]

    @property
    def serializer(self) -> ArrayBytesCodec | None:
        """The codec that turns values into bytes. None in format 2."""
        return None if self.metadata.zarr_format == 2 else split_codecs(self.metadata.inner_codecs)[1]

    @property
    def compressors(self) -> tuple[Any, ...]:
        """The codecs that turn bytes into other bytes."""
        if isinstance(self.metadata, ArrayV2Metadata):
            return () if self.metadata.compressor is None else (self.metadata.compressor,)
        return split_codecs(self.metadata.inner_codecs)[2]

    @property
    def chunks(self) -> Shape:
        """The shape of a chunk. Raises NotImplementedError if it varies: see `read_chunk_sizes`."""
        chunks: Shape = self.metadata.chunks
        return chunks

    @property
    def shards(self) -> Shape | None:
        """The shape of a shard, or None without sharding. Raises NotImplementedError if it varies."""
        shards: Shape | None = self.metadata.shards
        return shards

    @property
    def _chunk_grid(self) -> ChunkGrid:
        """The grid of shards, under the name that other packages use."""
        grid: ChunkGrid = self.metadata.grid
        return grid

    @property
    def _inner_grid(self) -> ChunkGrid:
        return ChunkGrid.of_decoded_chunks(self.metadata)

    @property
    def read_chunk_sizes(self) -> tuple[Shape, ...]:
        """For each axis, the lengths of the chunks along it, in dask's form."""
        return self._inner_grid.chunk_sizes

    @property
    def write_chunk_sizes(self) -> tuple[Shape, ...]:
        """For each axis, the lengths of the shards along it, in dask's form."""
        return self._chunk_grid.chunk_sizes

    @property
    def cdata_shape(self) -> Shape:
        """The number of chunks along each axis."""
        return self._inner_grid.grid_shape

    @property
    def shard_grid_shape(self) -> Shape:
        """The number of shards along each axis."""
        return self._chunk_grid.grid_shape

    @property
    def nchunks(self) -> int:
        """The number of chunks, stored or not."""
        return math.prod(self.cdata_shape)

    @property
    def nshards(self) -> int:
        """The number of shards, stored or not."""
        return math.prod(self.shard_grid_shape)

    def iter_chunk_coords(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[Shape]:
        """The coordinates of the chunks in their grid, lazily and in C order.

        Args:
            origin: The first chunk of the part of the grid that is wanted.
            selection_shape: The number of chunks along each axis of that part.

        Raises:
            IndexError: That part is not inside the grid.
        """
        return iter_grid(self.cdata_shape, origin=origin, selection_shape=selection_shape)

    def iter_chunk_regions(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[tuple[slice, ...]]:
        """The slices of the array that each chunk holds. See `iter_chunk_coords`."""
        return self._inner_grid.iter_chunk_regions(origin=origin, selection_shape=selection_shape)

    def iter_chunk_keys(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[str]:
        """The key that holds each chunk, which chunks of one shard share. See `iter_chunk_coords`."""
        dimensions = self._chunk_grid.dimensions
        return (
            self.metadata.encode_chunk_key(
                tuple(d.index_to_chunk(s.start) for d, s in zip(dimensions, region))
            )
            for region in self.iter_chunk_regions(origin, selection_shape)
        )

    def iter_shard_coords(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[Shape]:
        """Like `iter_chunk_coords`, but for the grid of shards."""
        return iter_grid(self.shard_grid_shape, origin=origin, selection_shape=selection_shape)

    def iter_shard_regions(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[tuple[slice, ...]]:
        """The slices of the array that each shard holds. See `iter_shard_coords`."""
        return self._chunk_grid.iter_chunk_regions(origin=origin, selection_shape=selection_shape)

    def iter_shard_keys(
        self, origin: Coordinates = None, selection_shape: Coordinates = None
    ) -> Iterator[str]:
        """The key of each shard, relative to the array. See `iter_shard_coords`."""
        return map(self.metadata.encode_chunk_key, self.iter_shard_coords(origin, selection_shape))

    _iter_chunk_coords, _iter_shard_coords = iter_chunk_coords, iter_shard_coords
    _iter_chunk_regions, _iter_shard_regions = iter_chunk_regions, iter_shard_regions
    _iter_chunk_keys, _iter_shard_keys = iter_chunk_keys, iter_shard_keys
    _chunk_grid_shape, _shard_grid_shape, _nshards = cdata_shape, shard_grid_shape, nshards

    @property
    def info(self) -> ArrayInfo:
        """A summary to print. The store is not asked: see `info_complete`."""
        return ArrayInfo(self)

    def _repr_html_(self) -> str:
        return self.info._repr_html_()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.store_path} shape={self.shape} dtype={self.dtype}>"
