"""Shards that are encoded bit by bit into a spool, and take their key's lock only to be stored."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from numpy.typing import NDArray

from zarr.abc.direct import Draft, Snapshot
from zarr.codecs.chain import DamageError
from zarr.codecs.shard_format import ABSENT, Index, ShardBuilder
from zarr.engine import batching, cache
from zarr.engine.coding import encode_batch, replaces_whole
from zarr.engine.engine import Engine
from zarr.engine.layout import Layout
from zarr.engine.objects import Objects
from zarr.indexing.listing import Listing
from zarr.indexing.plan import Plan, plan
from zarr.indexing.region import box
from zarr.runtime.machine import spare_descriptors
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch
from zarr.storage.spool import Spool, open_spool
from zarr.typedefs import BytesLike, Shape

T = TypeVar("T")


def most_streams() -> int:
    """How many streams one writer may keep open. Each has a file."""
    return max(min(spare_descriptors() // 4, 1024), 1)


class ShardStream:
    """The new chunks of one shard of a regular grid. Each chunk is added once at most.

    A chunk that is given only in part is encoded over fill values. If the stored shard turns out to have
    that chunk too, the two are merged.
    """

    def __init__(self, layout: Layout, place: Shape) -> None:
        self.key, self._layout, self._format = layout.key(place), layout, layout.shard_format(None)
        self._spool, self._lock = open_spool(layout.store, self.key), threading.Lock()
        self._builder = ShardBuilder(self._format, self._spool)
        self._is_finished = False
        # For each chunk that was added, the keys of its parts, or None if it is whole.
        self._given: dict[int, list[Any] | None] = {}

    def has_any(self, chunks: Plan) -> bool:
        """Whether one of these chunks has been added."""
        return not self._given.keys().isdisjoint(chunks.positions(self._format.strides))

    def add(self, batch: Plan) -> None:
        """Encode a batch of the shard's chunks into the spool. Threads may do so at once."""
        chain, positions = self._format.chain, batch.positions(self._format.strides)
        given: dict[int, list[Any] | None] = dict.fromkeys(positions)
        if not (whole := replaces_whole(chain, batch)):
            for position, parts in zip(positions, batch.parts()):
                if not any(is_box and array[window].size == chain.size for array, window, _, is_box in parts):
                    given[position] = [part[2] for part in parts]
        with Scratch() as scratch:
            encoded = encode_batch(chain, batch, None if whole else [None] * batch.count, False, scratch)
            self._append(given, encoded)

    def add_stacked(self, batch: Plan, stack: NDArray[Any], places: Sequence[int]) -> None:
        """Like `add`, for boxes of chunks that lie at `places` in a stack, where they are encoded."""
        chain = self._format.chain
        given: dict[int, list[Any] | None] = dict.fromkeys(batch.positions(self._format.strides))
        if not batch.covers(chain.size):
            for position, place, ((_, _, inside, _),) in zip([*given], places, batch.parts()):
                if _fill_around(stack[place], inside, chain.fill.array):
                    given[position] = [inside]
        breaks = [at for at in range(1, len(places)) if places[at] != places[at - 1] + 1]
        encoded: list[BytesLike | None] = []
        with Scratch() as scratch:
            for first, after in itertools.pairwise([0, *breaks, len(places)]):
                run = stack[places[first] : places[after - 1] + 1]
                encoded += chain.encode(run, chain.spec.config.write_empty_chunks, scratch)
            self._append(given, encoded)

    def _append(self, given: dict[int, list[Any] | None], encoded: Sequence[BytesLike | None]) -> None:
        with self._lock, self._layout.naming(self.key):
            self._builder.add([*given], encoded)
            self._given.update(given)

    def read(self, starts: Shape, out: NDArray[Any]) -> None:
        """Fill `out` with what was added, from a corner within the shard on."""
        format, stops = self._format, [start + length for start, length in zip(starts, out.shape)]
        chunks = plan(box(starts, stops), format.dimensions, out)
        with self._finished().snapshot() as mine:
            for batch in chunks.cut(max(batching.BATCH_BYTES // format.chain.nbytes, 1)):
                extents = format.locate(self._builder.index, batch.positions(format.strides))
                with Scratch() as scratch:
                    batch.gather(format.chain.decode([e and mine.read(*e) for e in extents], scratch))

    def _finished(self) -> Spool:
        if not self._is_finished:
            self._builder.finish()
            self._is_finished = True
        return self._spool

    async def store(self, objects: Objects) -> None:
        """Store the shard, with all else that the stored one has."""

        def edit(draft: Draft, must_keep: bool) -> None:
            if self._stands_alone(draft.old):
                self._finished().store_in(draft)
            elif objects.blocks:
                if not self._merge(draft.old, draft, must_keep=must_keep):
                    draft.remove()
            else:  # This draft would gather the shard in memory.
                with contextlib.closing(Spool()) as merged:
                    if self._merge(draft.old, merged, must_keep=must_keep):
                        merged.store_in(draft)
                    else:
                        draft.remove()

        try:
            await objects.update(self.key, edit, reads_old=not self._replaces_all())
        except DamageError as damage:
            raise self._layout.corrupt([self.key], damage) from damage.__cause__

    def _stands_alone(self, old: Snapshot | None) -> bool:
        """Whether the spool, as it is, is the shard's next version."""
        is_needed = old is not None and not self._replaces_all()
        return self._format.streams and not is_needed and not self._builder.is_empty

    def _replaces_all(self) -> bool:
        return len(self._given) == self._format.count and not any(self._given.values())

    def _merge(self, old: Snapshot | None, draft: Draft, *, must_keep: bool) -> bool:
        """Commit a draft of both shards' chunks. Returns False instead if it is empty and may go."""
        format, builder = self._format, ShardBuilder(self._format, draft)
        old_index = format.blank_index() if old is None or self._replaces_all() else format.read_index(old)

        def chunk(shard: Any, index: Index, position: int) -> BytesLike | None:
            extent = format.locate(index, [position])[0]
            return None if extent is None else shard.read(*extent)

        with self._finished().snapshot() as mine:
            for position in format.write_positions():
                with Scratch() as scratch:
                    if position not in self._given:
                        data = chunk(old, old_index, position)
                    else:
                        data = chunk(mine, self._builder.index, position)
                        if (keys := self._given[position]) and old_index[position, 0] != ABSENT:
                            values = format.chain.decode([data], scratch)[0, ...]
                            parts = Listing([()], [[(values, key, key, False) for key in keys]])
                            under = chunk(old, old_index, position)
                            (data,) = encode_batch(format.chain, parts, [under], False, scratch)
                    builder.add([position], [data])
        if builder.is_empty and not must_keep:
            return False
        builder.finish()
        return True

    def close(self) -> None:
        """Let go of the spool."""
        self._spool.close()


def _fill_around(chunk: NDArray[Any], inside: Sequence[slice], fill: NDArray[Any]) -> bool:
    """Put the fill value in all of a chunk but a box. Returns whether that is anything."""
    cut = [axis for axis, item in enumerate(inside) if item.stop - item.start < chunk.shape[axis]]
    for axis in cut:
        along = chunk.swapaxes(0, axis)
        along[: inside[axis].start] = along[inside[axis].stop :] = fill
    return bool(cut)


def in_batches(layout: Layout, work: Sequence[tuple[T, Plan]], add: Callable[[T, Plan], None]) -> None:
    """Cut each plan of a shard's chunks into batches, and call `add` for them on all threads."""
    chain, count = layout.chain(None), sum(chunks.count for _, chunks in work)
    per_task = batching.chunks_per_task(count, chain, batching.encode_seconds(chain))
    # The shards take turns, so that threads seldom wait for the same file.
    rounds = itertools.zip_longest(
        *[zip(itertools.repeat(shard), chunks.cut(per_task)) for shard, chunks in work]
    )
    for_each(lambda task: add(*task), filter(None, itertools.chain.from_iterable(rounds)))


async def store_streams(engine: Engine, streams: Iterable[ShardStream]) -> None:
    """Store the shards, several at a time."""
    nbytes = engine.layout().shard_format(None).nbytes

    async def store_all(objects: Objects) -> None:
        await objects.each(lambda stream: stream.store(objects), streams, nbytes, nests=True)

    try:
        await engine.on_objects(store_all)
    finally:
        cache.note_write()
