"""An open shard: its index, the chunks that are read from it, and the draft of its next version."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any, Self

import numpy as np

from zarr.abc.direct import BytesDraft, BytesSnapshot, Draft, Snapshot
from zarr.abc.ranges import Adjacent, Extent, merge_ranges
from zarr.codecs.chain import DamageError
from zarr.codecs.shard_format import ABSENT, Index, ShardBuilder, ShardFormat
from zarr.engine import batching
from zarr.engine.blocking_objects import OpenSnapshot
from zarr.engine.chunks import Chunks, Located
from zarr.engine.coding import encode_batch, replaces_whole
from zarr.engine.index_cache import indexes
from zarr.engine.objects import OpenObject, Stored
from zarr.indexing.plan import Plan
from zarr.runtime.cancel import checkpoint
from zarr.runtime.driver import step
from zarr.runtime.pace import Pace
from zarr.runtime.pool import blocked, for_each, pool_size
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike

# For fewer chunks, setting NumPy up costs more than looking at each.
_FEWEST_ADJACENT = 16


class Shard(Chunks):
    """One version of a shard. An absent one has no `stored` object and no index."""

    def __init__(
        self, format: ShardFormat, stored: OpenObject | None = None, index: Index | None = None
    ) -> None:
        self.format, self.chain, self.stored, self.index = format, format.chain, stored, index

    @classmethod
    async def open(cls, format: ShardFormat, stored: OpenObject) -> Self:
        """Read the index, unless that of this version is at hand. Raises DamageError."""
        name, size = (format.name, stored.key), format.index_size
        if (kept := indexes.get(name)) is not None and stored.assume(kept[0]):
            return cls(format, stored, kept[1])
        with Scratch() as scratch:
            data = (
                (await stored.read([(0, size)], scratch))[0]
                if format.index_at_start
                else await stored.read_end(size)
            )
            index = format.decode_index(data)
            format.check_index(index, stored.size)
            # Raw chunks have no header that would give it away if the shard had lost its first bytes.
            if stored.size is None and format.chain.raw:
                needed = format.least_size(index)
                if not len((await stored.read([(needed - 1, needed)], scratch))[0]):
                    raise DamageError(f"the shard has fewer than the {needed} bytes that its index needs")
        if stored.version is not None:
            indexes.put(name, stored.version, index)
        return cls(format, stored, index)

    def _extents(self, batch: Plan) -> list[Extent | None]:
        if self.index is None:
            return [None] * batch.count
        return self.format.locate(self.index, batch.positions(self.format.strides))

    def locate(self, batch: Plan) -> list[Located | None]:
        stored: Any = self.stored
        return [extent and (stored, *extent) for extent in self._extents(batch)]

    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored:
        """Neighbours are read together."""
        if batch.count >= _FEWEST_ADJACENT and (stored := await self._fetch_in_a_row(batch, scratch)):
            return stored
        extents = self._extents(batch)
        if self.stored is None or not (ranges := [extent for extent in extents if extent]):
            return [None] * batch.count
        if len(ranges) == 1:
            chunks = {ranges[0]: (await self._read(ranges, scratch))[0]}
        else:
            merged = merge_ranges(ranges, self.stored.gap, self.stored.most_merged)
            found = await self._read([extent[:2] for extent in merged], scratch)
            chunks = {
                ranges[member]: memoryview(data)[ranges[member][0] - start : ranges[member][1] - start]
                for (start, _, members), data in zip(merged, found)
                for member in members
            }
        return [extent and chunks[extent] for extent in extents]

    async def _read(self, ranges: Sequence[Extent], scratch: Scratch) -> Sequence[BytesLike]:
        assert self.stored is not None
        found = await self.stored.read(ranges, scratch)
        return [self._checked(data, *extent) for data, extent in zip(found, ranges, strict=True)]

    @staticmethod
    def _checked(data: BytesLike, start: int, stop: int) -> BytesLike:
        if len(data) != stop - start:
            raise DamageError(f"the index puts it at bytes {start} to {stop}, past the shard's end")
        return data

    async def _fetch_in_a_row(self, batch: Plan, scratch: Scratch) -> Adjacent | None:
        """The chunks one after the other, if all are there, and that takes no more reads than need be."""
        if self.index is None or self.stored is None:
            return None
        starts, sizes = self.index.take(batch.positions(self.format.strides), 0).T
        if starts.max() == ABSENT or sizes.max() > self.chain.max_stored_size:
            return None
        bounds, stops = [0, *sizes.cumsum().tolist()], starts + sizes
        firsts = [0, *(np.flatnonzero(starts[1:] != stops[:-1]) + 1).tolist()]
        if bounds[-1] > self.stored.most_merged:
            return None
        runs = list(zip(starts[firsts].tolist(), firsts, [*firsts[1:], batch.count]))
        if len(runs) == 1:
            (data,) = await self._read([(runs[0][0], runs[0][0] + bounds[-1])], scratch)
            return Adjacent(memoryview(data), bounds)
        # Where a read costs more than a system call, runs are better merged across their gaps.
        if not isinstance(self.stored, OpenSnapshot) or self.stored.gap > batching.SYSTEM_CALL_BYTES:
            return None
        room = scratch.take(bounds[-1]).data
        for start, first, after in runs:
            into = room[bounds[first] : bounds[after]]
            if (data := await self.stored.read_into(start, into)) is not into:
                into[:] = self._checked(data, start, start + len(into))
        return Adjacent(room, bounds)

    def damaged(self, batch: Plan, damage: DamageError) -> DamageError:
        return self.format.damage_in(batch.positions(self.format.strides)[damage.position], damage)


def write_shard(
    format: ShardFormat, key: str, wanted: Plan, draft: Draft, old: Snapshot | None, must_keep: bool
) -> None:
    """Finish a draft as `old` with the planned values written to it. Raises DamageError.

    Other chunks are copied, still encoded. A shard that ends up with none is removed, unless `must_keep`.
    """
    shard = Shard(format) if old is None else step(Shard.open(format, OpenSnapshot(key, old, Pace())))
    # Any other order is known only once all chunks are there.
    unordered = draft if format.streams else BytesDraft(None)
    builder = ShardBuilder(format, unordered)
    if old is not None and shard.index is not None:
        builder.keep_others(old, shard.index, wanted.positions(format.strides))
    _encode_into(builder, shard, wanted)
    if isinstance(unordered, BytesDraft) and unordered is not draft:
        unordered.commit()
        builder, index = ShardBuilder(format, draft), builder.index
        builder.add_in_write_order(BytesSnapshot(unordered.value or b""), index)
    if builder.is_empty and not must_keep:
        draft.remove()
    else:
        builder.finish()


def _encode_into(builder: ShardBuilder, shard: Shard, wanted: Plan) -> None:
    """Batches take turns, so that the same values always give the same bytes, and none waits in memory."""
    chain, strides = shard.chain, shard.format.strides
    turns: dict[int, SimpleQueue[None]] = {}

    def wait_for_turn(number: int) -> None:
        # Batches start in order, so the one whose turn it is, is running, unless the write has stopped.
        if not number:
            return
        turn = turns.setdefault(number, SimpleQueue())
        # The batch whose turn it is may need the pool, for a codec that awaits.
        with contextlib.nullcontext() if turn.qsize() else blocked():
            _wait_for_token(turn)
        del turns[number]

    def encode(numbered: tuple[int, Plan]) -> None:
        number, batch = numbered
        with Scratch() as scratch:
            try:
                old = None if replaces_whole(chain, batch) else step(shard.fetch(batch, scratch))
                encoded = encode_batch(chain, batch, old, False, scratch)
            except DamageError as damage:
                raise shard.damaged(batch, damage) from damage.__cause__
            wait_for_turn(number)
            builder.add(batch.positions(strides), encoded)
        turns.setdefault(number + 1, SimpleQueue()).put(None)

    per_task = batching.chunks_per_task(wanted.count, chain, batching.encode_seconds(chain))
    for_each(encode, enumerate(wanted.cut(per_task)), pool_size())


def _wait_for_token(tokens: SimpleQueue[None]) -> None:
    while True:
        with contextlib.suppress(Empty):
            return tokens.get(timeout=0.02)
        checkpoint()
