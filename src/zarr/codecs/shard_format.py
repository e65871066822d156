"""What is in a shard: the grid of inner chunks, their codecs, and the index that says where each one is."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import Codec
from zarr.abc.direct import Snapshot
from zarr.abc.spec import ArraySpec
from zarr.buffer import cpu
from zarr.codecs.batches import DamageError
from zarr.codecs.chain import CodecChain
from zarr.dtype import UInt64
from zarr.indexing.grid import FixedDimension
from zarr.runtime.scratch import Scratch
from zarr.types import BytesLike, Shape

ABSENT = 2**64 - 1
# One (offset, size) row for each inner chunk, in C order.
Index: TypeAlias = NDArray[np.uint64]
Extent: TypeAlias = tuple[int, int]


def index_spec(counts: Shape, spec: ArraySpec) -> ArraySpec:
    """The spec of the index of a shard with `counts` inner chunks. It is always in host memory."""
    return ArraySpec((*counts, 2), UInt64(), np.uint64(ABSENT), spec.config, cpu.buffer_prototype)


class ShardFormat:
    """The layout of shards of one spec. Raises ValueError if the index has no fixed size."""

    def __init__(
        self,
        spec: ArraySpec,
        chunk_shape: Shape,
        codecs: Sequence[Codec],
        index_codecs: Sequence[Codec],
        index_at_start: bool,
        write_order: str,
    ) -> None:
        self.shape, self.index_at_start, self.write_order = spec.shape, index_at_start, write_order
        self.dimensions = [FixedDimension(size, extent) for size, extent in zip(chunk_shape, spec.shape)]
        self.counts = tuple(extent // size for size, extent in zip(chunk_shape, spec.shape))
        self.strides = tuple(math.prod(self.counts[axis + 1 :]) for axis in range(len(self.counts)))
        self.count = math.prod(self.counts)
        self.chain = CodecChain(codecs, dataclasses.replace(spec, shape=chunk_shape))
        self.nbytes = self.count * self.chain.nbytes
        self._index_chain = CodecChain(index_codecs, index_spec(self.counts, spec))
        size = self._index_chain.encoded_size()
        if size is None:
            raise ValueError(f"The index codecs of a shard must have a fixed size, unlike {index_codecs}.")
        self.index_size = size
        # Stands for this format in caches, without keeping it alive.
        self.name = object()

    def read_index(self, shard: Snapshot) -> Index:
        """The index of a stored shard. Raises DamageError."""
        start = 0 if self.index_at_start else max(shard.size - self.index_size, 0)
        return self.decode_index(shard.read(start, min(start + self.index_size, shard.size)))

    def decode_index(self, data: BytesLike) -> Index:
        """The index that is stored as `data`. Raises DamageError."""
        if len(data) != self.index_size:
            raise DamageError(f"the shard has {len(data)} bytes, too few for its index of {self.index_size}")
        try:
            with Scratch() as scratch:
                return self._index_chain.decode([data], scratch).astype(np.uint64, order="C").reshape(-1, 2)
        except Exception as error:
            raise DamageError(f"the shard's index is damaged: {error}") from error

    def blank_index(self) -> Index:
        """The index of a shard with no chunks."""
        return np.full((self.count, 2), ABSENT, np.uint64)

    def encode_index(self, index: Index) -> bytes:
        """The stored form of an index."""
        with Scratch() as scratch:
            stack = self._index_chain.blank(1, scratch)
            stack[0] = index.reshape(*self.counts, 2)
            return bytes(self._index_chain.encode(stack, keep_empty=True)[0] or b"")

    def data_range(self, shard_size: int | None) -> Extent:
        """The part of a shard in which chunks may lie."""
        size = 2**62 if shard_size is None else shard_size
        return (self.index_size, size) if self.index_at_start else (0, size - self.index_size)

    def locate(self, index: Index, positions: list[int], shard_size: int | None) -> list[Extent | None]:
        """The (start, stop) of each chunk, or None if it is absent. Raises DamageError."""
        rows = [index[positions[0]].tolist()] if len(positions) == 1 else index.take(positions, 0).tolist()
        low, high = self.data_range(shard_size)
        most = self.chain.max_stored_size
        extents: list[Extent | None] = []
        for position, (offset, size) in zip(positions, rows):
            if offset == ABSENT == size:
                extents.append(None)
            elif low <= offset <= high - size and size <= most:
                extents.append((offset, offset + size))
            else:
                reason = f"the index gives it {size} bytes at offset {offset}, which cannot be"
                raise self.damage_in(position, reason)
        return extents

    def damage_in(self, position: int, reason: object) -> DamageError:
        """The error for a fault in one inner chunk."""
        coordinates = tuple(int(i) for i in np.unravel_index(position, self.counts))
        return DamageError(f"inner chunk {coordinates}: {reason}")
