"""Reading and changing part of one shard. Inner chunks are spread over the pool."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import BytesDraft, BytesSnapshot, Draft, Snapshot
from zarr.abc.ranges import merge_ranges
from zarr.codecs.batches import (
    DamageError,
    batches_of,
    batches_to_read,
    encode_batch,
    place_stack,
    read_batch,
    reads_by_range,
    takes_all_fields,
)
from zarr.codecs.host import Adjacent, lengths_of
from zarr.codecs.raw_io import read_raw
from zarr.codecs.shard_format import ABSENT, Extent, Index, ShardFormat
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region, covers
from zarr.runtime.cancel import checkpoint
from zarr.runtime.pool import closed_gate, for_each
from zarr.runtime.scratch import Scratch
from zarr.types import BytesLike

# Reading this many unwanted bytes from the page cache costs about as much as one more system call.
_MAX_GAP = 16 << 10
_MAX_READ = 16 << 20
# For fewer chunks, setting NumPy up costs more than looking at each.
_FEWEST_ADJACENT = 8


def read_shard(format: ShardFormat, shard: Snapshot, index: Index, region: Region, out: NDArray[Any]) -> None:
    """Put a region of a shard in `out`. Raises DamageError."""
    chain = format.chain

    def read(batch: Batch) -> None:
        positions = batch.positions(format.strides)
        if reads_by_range(chain):
            sources = [extent and (shard, *extent) for extent in format.locate(index, positions, shard.size)]
            try:
                read_raw(chain, batch, sources, out)
            except DamageError as damage:
                raise format.damage_in(positions[damage.position], damage) from None
        elif (bounds := _bounds_if_adjacent(format, index, positions, shard.size)) is None:
            read_inner(format, batch, _fetch(shard, format.locate(index, positions, shard.size)), out)
        else:
            with Scratch() as scratch:
                start, size = int(bounds[0]), int(bounds[-1] - bounds[0])
                data = shard.read_into(start, scratch.take(size).data)
                if chain.raw and (bounds[1:] - bounds[:-1] == chain.nbytes).all():
                    place_stack(batch, chain.view(data, batch.count), out)
                else:
                    read_inner(format, batch, Adjacent(memoryview(data), bounds - bounds[0]), out)

    for_each(read, batches_to_read(plan(region, format.dimensions), chain))


def read_inner(
    format: ShardFormat, batch: Batch, stored: Sequence[BytesLike | None], out: NDArray[Any]
) -> None:
    """Decode a batch of inner chunks into `out`. Raises DamageError."""
    try:
        read_batch(format.chain, batch, stored, out)
    except DamageError as damage:
        raise format.damage_in(batch.positions(format.strides)[damage.position], damage) from damage.__cause__


def _bounds_if_adjacent(format: ShardFormat, index: Index, positions: list[int], shard_size: int) -> Any:
    """Where each chunk starts, and the last stops, if there are several and each follows the one before."""
    if len(positions) < _FEWEST_ADJACENT or not format.chain.plain:
        return None
    starts, sizes = index.take(positions, 0).T
    low, high = format.data_range(shard_size)
    if not low <= int(starts[0]) <= high or sizes.max() > format.chain.max_stored_size:
        return None
    bounds = np.concatenate([starts[:1], starts + sizes])
    if (bounds[:-1] != starts).any() or int(bounds[-1]) > min(high, int(bounds[0]) + _MAX_READ):
        return None
    return bounds


def _fetch(shard: Snapshot, extents: list[Extent | None]) -> list[BytesLike | None]:
    if len(extents) == 1:
        return [extents[0] and shard.read(*extents[0])]
    present = [position for position, extent in enumerate(extents) if extent]
    ranges: list[Any] = [extents[position] for position in present]
    stored: list[BytesLike | None] = [None] * len(extents)
    for start, stop, members in merge_ranges(ranges, _MAX_GAP, _MAX_READ):
        data = memoryview(shard.read(start, stop))
        for member in members:
            first, last = ranges[member]
            stored[present[member]] = data[first - start : last - start]
    return stored


def write_shard(
    format: ShardFormat,
    draft: Draft,
    region: Region,
    values: NDArray[Any],
    *,
    ignore_old: bool = False,
    keep_empty: bool = False,
) -> None:
    """Draft and commit a shard with `values` in a region. Other inner chunks are copied, still encoded.

    A shard that ends up with no chunks is removed, unless `keep_empty`. Raises DamageError.
    """
    if format.write_order in ("morton", "colexicographic"):
        unordered = BytesDraft(None if ignore_old else draft.old)
        index = _write_chunks(format, unordered, region, values, ignore_old)
        unordered.commit()
        index = _reorder(format, BytesSnapshot(unordered.value or b""), index, draft)
    else:
        index = _write_chunks(format, draft, region, values, ignore_old)
    if not keep_empty and (index[:, 0] == ABSENT).all():
        draft.remove()
        return
    if format.index_at_start:
        draft.overwrite_start(format.encode_index(index))
    else:
        draft.append([format.encode_index(index)])
    draft.commit()


def _write_chunks(
    format: ShardFormat, draft: Draft, region: Region, values: NDArray[Any], ignore_old: bool
) -> Index:
    chain = format.chain
    all_fields = takes_all_fields(chain, values)
    old = None if ignore_old or (all_fields and covers(region, format.shape)) else draft.old
    old_index = format.blank_index() if old is None else format.read_index(old)
    everything = plan(region, format.dimensions)
    writer = _ShardWriter(format, draft)
    if old is not None:
        writer.keep_others(old_index, everything.positions(format.strides), old)

    def write(numbered: tuple[int, Batch]) -> None:
        turn, batch = numbered
        positions = batch.positions(format.strides)
        stored: list[BytesLike | None] | None = None
        if not (batch.whole and all_fields):
            stored = [None] * batch.count
            if old is not None:
                stored = _fetch(old, format.locate(old_index, positions, old.size))
        with Scratch() as scratch:
            try:
                encoded = encode_batch(
                    chain, batch, stored, values, scratch, chain.spec.config.write_empty_chunks
                )
            except DamageError as damage:
                raise format.damage_in(positions[damage.position], damage) from damage.__cause__
            writer.add_in_turn(turn, positions, encoded)

    for_each(write, enumerate(batches_of(everything, chain)))
    return writer.index


class _ShardWriter:
    """Appends chunks to a draft, and notes where they went.

    Batches take turns, so that the same values always give the same bytes, and none waits in memory.
    """

    def __init__(self, format: ShardFormat, draft: Draft) -> None:
        self._format, self._draft = format, draft
        self.index = format.blank_index()
        self._size = 0
        self._gates: dict[int, threading.Lock] = {}
        if format.index_at_start:
            draft.append([bytes(format.index_size)])
            self._size = format.index_size

    def add_in_turn(self, number: int, positions: list[int], encoded: Sequence[BytesLike | None]) -> None:
        # Batches start in order, so the one whose turn it is, is running, unless the write has stopped.
        if number:
            gate = self._gates.setdefault(number, closed_gate())
            while not gate.acquire(timeout=0.02):
                checkpoint()
            del self._gates[number]
        self.add(positions, encoded)
        self._gates.setdefault(number + 1, closed_gate()).release()

    def add(self, positions: list[int], encoded: Sequence[BytesLike | None]) -> None:
        if isinstance(encoded, Adjacent):
            self._draft.append([encoded.joined])
            self._note(positions, lengths_of(encoded).astype(np.uint64))
        elif parts := [data for data in encoded if data is not None]:
            if len(parts) < len(encoded):
                positions = [position for position, data in zip(positions, encoded) if data is not None]
            self._draft.append(parts)
            self._note(positions, lengths_of(parts).astype(np.uint64))

    def _note(self, positions: Any, sizes: NDArray[np.uint64]) -> None:
        stops = np.cumsum(sizes) + np.uint64(self._size)
        self.index[np.asarray(positions)] = np.stack([stops - sizes, sizes], axis=1)
        self._size = int(stops[-1])

    def keep_others(self, old_index: Index, touched: list[int], old: Snapshot) -> None:
        """Copy the old chunks that are not in `touched`, neighbours together."""
        keep = (old_index != ABSENT).any(axis=1)
        keep[touched] = False
        positions = np.flatnonzero(keep)
        if not len(positions):
            return
        positions = positions[np.argsort(old_index[positions, 0], kind="stable")]
        starts, sizes = old_index[positions].T
        stops = starts + sizes
        low, high = self._format.data_range(old.size)
        if (bad := (starts < low) | (stops > high) | (stops < starts)).any():
            raise self._format.damage_in(int(positions[bad][0]), "the index puts it outside the shard")
        breaks = np.flatnonzero(starts[1:] != stops[:-1]) + 1
        for start, stop in zip(
            starts[np.append(0, breaks)].tolist(), stops[np.append(breaks - 1, -1)].tolist()
        ):
            self._draft.append_from(old, start, stop)
        self._note(positions, sizes)


def _reorder(format: ShardFormat, shard: Snapshot, index: Index, draft: Draft) -> Index:
    coordinates = np.indices(format.counts).reshape(len(format.counts), format.count)
    if format.write_order == "morton":
        bits = range(max(format.counts, default=1).bit_length())
        coordinates = np.array([row >> bit & 1 for bit in bits for row in coordinates])
    positions = np.lexsort(coordinates).tolist() if format.counts else [0]
    writer = _ShardWriter(format, draft)
    extents = format.locate(index, positions, None)
    writer.add(positions, [extent and shard.read(*extent) for extent in extents])
    return writer.index
