"""Where an array's stored objects are, and how they are encoded."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from zarr.abc.buffer import BufferPrototype
from zarr.abc.spec import ArrayConfig, ArraySpec
from zarr.abc.store import as_folder
from zarr.codecs.batches import DamageError, batches_of
from zarr.codecs.chain import CodecChain, is_stock
from zarr.codecs.shard_format import ShardFormat
from zarr.codecs.sharding import ShardingCodec
from zarr.errors import ChunkNotFoundError, CorruptChunkError
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region
from zarr.metadata import ArrayMetadata
from zarr.metadata.chunk_keys import ChunkKeyEncoding, DefaultChunkKeyEncoding, V2ChunkKeyEncoding
from zarr.runtime.pool import spread
from zarr.storage.path import StorePath
from zarr.types import Shape

_LARGEST_SPREAD = 1 << 20


class Layout:
    """All that is worked out once for an array, rather than for each call. Threads share it.

    A *stored object* is what has a key: a shard if the array's only codec is sharding, else a chunk.
    """

    def __init__(
        self,
        metadata: ArrayMetadata,
        store_path: StorePath,
        config: ArrayConfig,
        prototype: BufferPrototype,
        key_encoding: ChunkKeyEncoding,
    ) -> None:
        self.metadata, self.store_path, self.config, self.prototype = metadata, store_path, config, prototype
        self.store = store_path.store
        self.dimensions = metadata.grid.dimensions
        self.key = _key_function(as_folder(store_path.path), key_encoding, metadata.ndim)
        codecs = metadata.codec_chain
        first = codecs[0]
        alone = len(codecs) == 1 and isinstance(first, ShardingCodec) and is_stock(first, ShardingCodec)
        self._sharding = first if alone and isinstance(first, ShardingCodec) else None
        self.sharded = self._sharding is not None
        self._regular = metadata.grid.is_regular
        self._chains: dict[Shape | None, CodecChain] = {}
        self._formats: dict[Shape | None, ShardFormat] = {}
        # Whether a read has found a chunk, which proves that the keys are spelled this way.
        self.any_found = False

    def _shape(self, batch: Batch) -> Shape:
        return tuple(d.chunk_size(chunk) for d, chunk in zip(self.dimensions, batch.first()))

    def _spec(self, batch: Batch) -> ArraySpec:
        metadata = self.metadata
        return ArraySpec(self._shape(batch), metadata.dtype, metadata.fill_value, self.config, self.prototype)

    def chain(self, batch: Batch) -> CodecChain:
        """The codecs of a batch's stored objects."""
        shape = None if self._regular else self._shape(batch)
        if (chain := self._chains.get(shape)) is None:
            chain = self._chains[shape] = CodecChain(self.metadata.codec_chain, self._spec(batch))
        return chain

    def shard_format(self, batch: Batch) -> ShardFormat:
        """The format of a batch's shards."""
        assert self._sharding is not None
        shape = None if self._regular else self._shape(batch)
        if (format := self._formats.get(shape)) is None:
            format = self._formats[shape] = self._sharding.format(self._spec(batch))
        return format

    def batches(self, region: Region, most_chunks: int, edges_apart: bool = False) -> Iterable[Batch]:
        """The stored objects that a region touches. Shards come one at a time. See `Batch.edges_apart`."""
        everything = plan(region, self.dimensions)
        if self.sharded or everything.count == 1:
            return everything.cut(1)
        chain = self.chain(everything)
        parts = everything.edges_apart() if edges_apart else [everything]
        # Small chunks keep a folder busy, so threads are kept apart. Large ones gain from being neighbours.
        order = spread if chain.nbytes <= _LARGEST_SPREAD else iter
        return itertools.chain.from_iterable([order(batches_of(part, chain, most_chunks)) for part in parts])

    def keys(self, batch: Batch) -> list[str]:
        """The keys of a batch's stored objects, in the order of its stack."""
        return list(map(self.key, batch.coordinates()))

    def note_fetched(self, keys: list[str], stored: Sequence[object]) -> None:
        """Called with what was found under these keys. See `note_absent`."""
        absent = [key for key, data in zip(keys, stored) if data is None]
        self.any_found = self.any_found or len(absent) < len(keys)
        if absent:
            self.note_absent(absent[0])

    def note_absent(self, key: str) -> None:
        """Called for a stored object that is absent. Raises ChunkNotFoundError if that is not allowed."""
        if not self.config.read_missing_chunks:
            raise ChunkNotFoundError(
                f"The chunk {key!r} of the array at {self.store_path} is absent. "
                "Set array.read_missing_chunks to True to read it as fill values."
            )

    def corrupt(self, keys: list[str], damage: DamageError) -> CorruptChunkError:
        """The error for damage that was found among these stored objects."""
        error = CorruptChunkError(
            f"The {'shard' if self.sharded else 'chunk'} {keys[damage.position]!r} of the array at "
            f"{self.store_path} cannot be decoded: {damage}. Restore it, or overwrite all of it."
        )
        error.__cause__ = damage.__cause__
        return error

    @contextlib.contextmanager
    def naming(self, key: str) -> Iterator[None]:
        """Add the key and the array to an error from the store."""
        try:
            yield
        except Exception as error:
            self.add_note(error, key)
            raise

    def add_note(self, error: Exception, key: str) -> None:
        """Add the key and the array to an error, unless it has them."""
        if key not in str(error):
            error.add_note(f"This happened at the key {key!r} of the array at {self.store_path}.")


def _key_function(folder: str, encoding: ChunkKeyEncoding, ndim: int) -> Callable[[Shape], str]:
    if type(encoding) not in (DefaultChunkKeyEncoding, V2ChunkKeyEncoding) or not ndim:
        return lambda coordinates: folder + encoding.encode_chunk_key(coordinates)
    template = folder.replace("%", "%%") + encoding.encode_chunk_key((0,) * ndim).replace("0", "%d")
    return functools.partial(str.__mod__, template)
