"""What is in a shard: the grid of inner chunks, their codecs, and the index that says where each one is."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from itertools import repeat
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import Codec
from zarr.abc.direct import BytesSnapshot, Draft, Snapshot
from zarr.abc.ranges import Adjacent, Extent
from zarr.abc.spec import ArraySpec
from zarr.buffer import cpu
from zarr.codecs.chain import CodecChain, DamageError
from zarr.codecs.host import lengths_of
from zarr.dtype import UInt64
from zarr.indexing.grid import FixedDimension
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike, Shape

ABSENT = 2**64 - 1
_BYTES_AT_A_TIME = 4 << 20
# One (offset, size) row for each inner chunk, in C order.
Index: TypeAlias = NDArray[np.uint64]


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
        self.index_codecs = index_codecs
        self._index_chain = CodecChain(index_codecs, index_spec(self.counts, spec))
        size = self._index_chain.encoded_size()
        if size is None:
            raise ValueError(f"The index codecs of a shard must have a fixed size, unlike {index_codecs}.")
        self.index_size = size
        # Whether chunks may be stored in the order in which they come.
        self.streams = write_order not in ("morton", "colexicographic")
        # Stands for this format in caches, without keeping it alive.
        self.name = object()

    def read_index(self, shard: Snapshot) -> Index:
        """The index of a shard that answers at once, checked. Raises DamageError."""
        return self.check_index(self.decode_index(shard.read(*self.index_extent(shard.size))), shard.size)

    def index_extent(self, shard_size: int) -> Extent:
        """Where the index is, or what there is of it in a shard that is too short."""
        start = 0 if self.index_at_start else max(shard_size - self.index_size, 0)
        return start, min(start + self.index_size, shard_size)

    def decode_index(self, data: BytesLike) -> Index:
        """The index that is stored as `data`. Raises DamageError."""
        if len(data) != self.index_size:
            raise DamageError(f"the shard has {len(data)} bytes, too few for its index of {self.index_size}")
        try:
            with Scratch() as scratch:
                return self._index_chain.decode([data], scratch).astype(np.uint64, order="C").reshape(-1, 2)
        except DamageError as error:
            raise DamageError(f"the shard's index is damaged: {error}") from error.__cause__

    def blank_index(self) -> Index:
        """The index of a shard with no chunks."""
        return np.full((self.count, 2), ABSENT, np.uint64)

    def encode_index(self, index: Index) -> bytes:
        """The stored form of an index."""
        with Scratch() as scratch:
            stack = self._index_chain.blank(1, scratch)
            stack[0] = index.reshape(*self.counts, 2)
            return bytes(self._index_chain.encode(stack, True, scratch)[0] or b"")

    def check_index(self, index: Index, shard_size: int | None) -> Index:
        """The index, if all chunks lie within the shard. Raises DamageError otherwise.

        All are checked, since a shard that has lost its first bytes shows that only at its last chunk.
        """
        if (outside := self.outside(index, shard_size)).any():
            position = int(outside.argmax())
            offset, size = index[position].tolist()
            raise self.damage_in(
                position, f"the index gives it {size} bytes at offset {offset}, outside the shard"
            )
        return index

    def outside(self, index: Index, shard_size: int | None) -> NDArray[np.bool]:
        """For each chunk, whether the index puts it where no chunk can be."""
        low = self.index_size if self.index_at_start else 0
        high = max((1 << 62 if shard_size is None else shard_size) - (self.index_size - low), 0)
        starts, sizes = index.T
        stops = starts + sizes
        outside: NDArray[np.bool] = (starts < low) | (stops > high) | (stops < starts)
        outside &= (starts & sizes) != ABSENT
        return outside

    def least_size(self, index: Index) -> int:
        """The least size that a shard with this index can have."""
        end = int(index.sum(axis=1).max(initial=0, where=index[:, 0] != ABSENT))
        return max(end, self.index_size) if self.index_at_start else end + self.index_size

    def locate(self, index: Index, positions: list[int]) -> list[Extent | None]:
        """Where each chunk is, by an index that was checked, or None if it is absent. Raises DamageError."""
        rows = [index[positions[0]].tolist()] if len(positions) == 1 else index.take(positions, 0).tolist()
        most = self.chain.max_stored_size
        extents: list[Extent | None] = []
        for offset, size in rows:
            if offset != ABSENT and size > most:
                raise DamageError(f"the index gives it {size} bytes, which cannot be", len(extents))
            extents.append(None if offset == ABSENT else (offset, offset + size))
        return extents

    def write_positions(self) -> list[int]:
        """The positions of all chunks, in the order in which they are to be stored."""
        if self.streams or not self.counts:
            return list(range(self.count))
        coordinates = np.indices(self.counts).reshape(len(self.counts), self.count)
        if self.write_order == "morton":
            bits = range(max(self.counts).bit_length())
            coordinates = np.array([row >> bit & 1 for bit in bits for row in coordinates])
        positions: list[int] = np.lexsort(coordinates).tolist()
        return positions

    def damage_in(self, position: int, reason: object) -> DamageError:
        """The error for a fault in one inner chunk."""
        coordinates = tuple(int(i) for i in np.unravel_index(position, self.counts))
        return DamageError(f"inner chunk {coordinates}: {reason}")


class ShardBuilder:
    """Appends chunks to the draft of a shard, and notes in its index where they went.

    If the format asks for an order, nothing is appended before `finish`, unless `in_any_order`.
    """

    def __init__(self, format: ShardFormat, draft: Draft, *, in_any_order: bool = False) -> None:
        self._format, self._draft = format, draft
        self.index, self.is_empty = format.blank_index(), True
        self._size = format.index_size if format.index_at_start else 0
        # By position, the source and the range of each chunk that must wait until earlier ones are written.
        self._waiting: dict[int, tuple[Snapshot, int, int]] | None = None
        if not (format.streams or in_any_order):
            self._waiting = {}
        if format.index_at_start:
            draft.append([bytes(format.index_size)])

    def add(self, positions: list[int], encoded: Sequence[BytesLike | None]) -> None:
        """Append chunks. None stands for one that is left out."""
        if self._waiting is not None:
            for position, data in zip(positions, encoded):
                if data is not None:
                    self._waiting[position], self.is_empty = (BytesSnapshot(bytes(data)), 0, len(data)), False
        elif isinstance(encoded, Adjacent):
            self._draft.append([encoded.joined])
            self._note(positions, lengths_of(encoded).astype(np.uint64))
        elif parts := [data for data in encoded if data is not None]:
            if len(parts) < len(encoded):
                positions = [position for position, data in zip(positions, encoded) if data is not None]
            self._draft.append(parts)
            self._note(positions, lengths_of(parts).astype(np.uint64))

    def _note(self, positions: Any, sizes: NDArray[np.uint64]) -> None:
        stops = sizes.cumsum() + np.uint64(self._size)
        self.index[positions, 0], self.index[positions, 1] = stops - sizes, sizes
        self._size, self.is_empty = int(stops[-1]), False

    def keep_others(self, old: Snapshot, old_index: Index, touched: list[int]) -> None:
        """Copy the chunks of another shard that are not in `touched`, neighbours together.

        It must stay open until `finish`.
        """
        keep = old_index[:, 0] != ABSENT
        keep[touched] = False
        positions = np.flatnonzero(keep)
        if not len(positions):
            return
        positions = positions[np.argsort(old_index[positions, 0], kind="stable")]
        starts, sizes = old_index[positions].T
        stops = starts + sizes
        if self._waiting is not None:
            self._waiting.update(zip(positions.tolist(), zip(repeat(old), starts.tolist(), stops.tolist())))
            self.is_empty = False
            return
        breaks = (np.flatnonzero(starts[1:] != stops[:-1]) + 1).tolist()
        for first, after in zip([0, *breaks], [*breaks, len(positions)]):
            self._draft.append_from(old, int(starts[first]), int(stops[after - 1]))
        self._note(positions, sizes)

    def _add_waiting(self, waiting: dict[int, tuple[Snapshot, int, int]]) -> None:
        positions = [position for position in self._format.write_positions() if position in waiting]
        step = max(_BYTES_AT_A_TIME // max(self._format.chain.nbytes, 1), 1)
        for first in range(0, len(positions), step):
            some = positions[first : first + step]
            self.add(some, [source.read(start, stop) for source, start, stop in map(waiting.pop, some)])

    def finish(self) -> None:
        """Store the index, and commit the draft."""
        waiting, self._waiting = self._waiting, None
        if waiting:
            self._add_waiting(waiting)
        if self._format.index_at_start:
            self._draft.overwrite_start(self._format.encode_index(self.index))
        else:
            self._draft.append([self._format.encode_index(self.index)])
        self._draft.commit()
