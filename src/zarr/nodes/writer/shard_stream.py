"""Shards that are encoded bit by bit into a spool, and take their key's lock only to be stored."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import Draft, Snapshot
from zarr.codecs.shard_format import ShardBuilder
from zarr.engine import batching, cache
from zarr.engine.engine import Engine
from zarr.engine.interpreted.coding import encode_batch, replaces_whole
from zarr.engine.layout import Layout
from zarr.engine.objects.interface import Objects
from zarr.engine.shards.reading import Shard
from zarr.engine.shards.writing import encode_into, write_shard
from zarr.engine.update import Change
from zarr.indexing.listing import Listing
from zarr.indexing.plan import Plan, plan
from zarr.indexing.region import box
from zarr.runtime.machine import spare_descriptors
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch
from zarr.storage.spool import Spool, open_spool
from zarr.typedefs import Shape

T = TypeVar("T")


def most_streams() -> int:
    """How many streams one writer may keep open. Each has a file."""
    return max(min(spare_descriptors() // 4, 1024), 1)


class ShardStream(Change):
    """The new chunks of one shard of a regular grid. Each chunk is added once at most.

    A chunk that is given only in part is encoded over fill values. If the stored shard turns out to have
    that chunk too, the two are merged.
    """

    def __init__(self, layout: Layout, place: Shape) -> None:
        self.layout, self.place, self.chain = layout, place, layout.chain(None)
        self.key, self._format = layout.key(place), layout.shard_format(None)
        self._spool, self._lock = open_spool(layout.store, self.key), threading.Lock()
        self._builder = ShardBuilder(self._format, self._spool, in_any_order=True)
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
            with self._lock, self.layout.naming(self.key):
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

    @property
    def size(self) -> int:
        return len(self._given) * self.chain.size

    @property
    def keeps_some(self) -> bool:
        return len(self._given) < self._format.count or any(self._given.values())

    def replaced(self) -> Iterable[tuple[Shape, Sequence[Any]]]:
        return [(self._place_of(position), keys or [...]) for position, keys in self._given.items()]

    def _place_of(self, position: int) -> Shape:
        return tuple(map(int, np.unravel_index(position, self._format.counts)))

    def draft(self, old: Snapshot | None, draft: Draft, must_keep: bool) -> None:
        spool = self._finished()
        if old is None and self._format.streams and not self._builder.is_empty:
            return spool.store_in(draft)
        with ExitStack() as stack:
            add = functools.partial(self._add_to, stack.enter_context(spool.snapshot()))
            # The draft for a service would gather the shard in memory.
            merged = None if self.layout.store.traits.blocking else stack.enter_context(closing(Spool()))
            if not write_shard(self._format, old, merged or draft, must_keep, [*self._given], add):
                return draft.remove()
            return None if merged is None else merged.store_in(draft)

    def _add_to(self, mine: Snapshot, builder: ShardBuilder, old: Shard) -> None:
        """Add the spool's chunks: still encoded, unless one is partial and is written over an old one."""
        chain, index = self.chain, self._builder.index
        partial = [at for at, keys in sorted(self._given.items()) if keys and old.has(at)]
        builder.keep_others(mine, index, partial)
        step = max(batching.BATCH_BYTES // chain.nbytes, 1)
        for first in range(0, len(partial), step):
            some = partial[first : first + step]
            with Scratch() as scratch:
                stack = chain.decode([e and mine.read(*e) for e in self._format.locate(index, some)], scratch)
                parts = [
                    [(v, key, key, False) for key in self._given[at] or ()] for at, v in zip(some, stack)
                ]
                encode_into(Listing([*map(self._place_of, some)], parts), builder, old)

    def close(self) -> None:
        """Let go of the spool."""
        self._spool.close()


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
        await objects.each(
            lambda stream: stream.store(objects, engine.stored_shape), streams, nbytes, nests=True
        )

    try:
        await engine.on_objects(store_all)
    finally:
        cache.note_write()
