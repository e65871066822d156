"""The objects of a store with direct access. Each thread does its batches from start to finish."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Container, Coroutine, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from zarr.abc.atomic import attempts
from zarr.abc.direct import DirectAccess, Snapshot
from zarr.abc.ranges import Extent
from zarr.codecs.chain import CodecChain
from zarr.engine import batching
from zarr.engine.objects.interface import AbsentError, Edit, Encode, Kept, Objects, OpenObject, Stored
from zarr.engine.profiling import CountedSnapshot
from zarr.runtime.cancel import checkpoint
from zarr.runtime.concurrent import concurrency
from zarr.runtime.driver import step
from zarr.runtime.latency import Latency
from zarr.runtime.pool import for_each, pool_size
from zarr.runtime.scratch import Fresh, Scratch
from zarr.typedefs import BytesLike

T = TypeVar("T")
R = TypeVar("R")


class OpenSnapshot(OpenObject):
    """An object that is open in a store with direct access."""

    size: int
    most_merged = batching.REQUEST_BYTES

    def __init__(self, key: str, snapshot: Snapshot, latency: Latency) -> None:
        self.key, self._snapshot, self._latency = key, snapshot, latency
        self.size, self.version = snapshot.size, snapshot.version
        self.reads_quickly = not latency.is_slow
        self.gap = batching.SYSTEM_CALL_BYTES if self.reads_quickly else batching.CACHE_BYTES

    async def read(self, ranges: Sequence[Extent], scratch: Scratch) -> Sequence[BytesLike]:
        if ranges[-1][1] > self.size:
            ranges = [(min(start, self.size), min(stop, self.size)) for start, stop in ranges]
        for extent in () if self.reads_quickly else ranges:
            self._snapshot.prefetch(*extent)
        read = self._snapshot.read_ranges
        return _run_by_latency(
            self._latency, ranges, lambda some, alone: read(some, scratch if alone else Fresh())
        )

    async def read_end(self, size: int) -> BytesLike:
        return self._latency.run(1, self._snapshot.read, max(self.size - size, 0), self.size)

    async def read_all(self, most: int) -> BytesLike:
        return self._latency.run(1, self._snapshot.read, 0, min(self.size, most + 1))

    async def read_joined(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        for start, size in () if self.reads_quickly else zip(starts, sizes):
            self._snapshot.prefetch(start, start + size)
        return self._latency.run(len(starts), self._snapshot.read_joined, starts, sizes, into)

    def close(self) -> None:
        self._snapshot.close()


def _run_by_latency(
    latency: Latency, items: Sequence[T], do: Callable[[Sequence[T], bool], Sequence[R]]
) -> Sequence[R]:
    """The results of `do(some items, whether on this thread)`: in one go, or side by side if slow."""
    if len(items) == 1 or not latency.long_waits:
        return latency.run(len(items), do, items, True)
    # A few items are run singly, to measure whether the storage is really slow.
    results: list[Sequence[R]] = []
    while latency.long_waits and not latency.is_slow and len(results) < len(items) - 1:
        results.append(latency.run(1, do, items[len(results) : len(results) + 1], False))
    done = len(results)
    if not latency.is_slow:
        results.append(latency.run(len(items) - done, do, items[done:], True))
    else:
        # Handing work between so many threads is slow, so each task takes a few items if there are plenty.
        length = min(len(items) // 32 + 1, 4)
        starts = range(done, len(items), length)
        results += [()] * len(starts)

        def do_some(start: int) -> None:
            some = items[start : start + length]
            results[done + (start - done) // length] = latency.run(len(some), do, some, False)

        for_each(do_some, starts)
    return [*itertools.chain.from_iterable(results)]


class BlockingObjects(Objects):
    """How many operations are in flight follows from how long they wait: see `zarr.runtime.latency`."""

    blocks, fetch_bytes = True, 0
    access: DirectAccess

    def __init__(self, access: DirectAccess) -> None:
        self.access = access
        self._files, self._ranges = access.latencies

    @property
    def is_far(self) -> bool:
        """Whether each operation waits for a server. A wait for a disk or a lock does not count."""
        return self._files.is_slow and self.access.is_networked

    async def each(
        self,
        work: Callable[[T], Coroutine[Any, Any, None]],
        items: Iterable[T],
        nbytes: int,
        *,
        shared: bool = True,
        nests: bool = False,
    ) -> None:
        items = iter(items)
        while not (shared or self._files.is_slow or self._ranges.is_slow):
            if (item := next(items, None)) is None:
                return
            checkpoint()
            await work(item)
        for_each(lambda item: step(work(item)), items, max(pool_size(), concurrency(nbytes)))

    async def compute(self, function: Callable[..., T], *args: Any, is_brief: bool = False) -> T:
        return function(*args)

    async def fetch(self, keys: Sequence[str], chain: CodecChain, scratch: Scratch) -> Stored:
        began, stored = time.perf_counter(), self._fetch(keys, chain, scratch)
        if self.counts is not None:
            self.counts.note_fetch(began, stored)
        return stored

    def _fetch(self, keys: Sequence[str], chain: CodecChain, scratch: Scratch) -> Stored:
        read, typical, most = self.access.read_chunks, chain.nbytes, chain.max_stored_size
        if not self._files.long_waits:
            return self._files.run(len(keys), read, keys, typical, most, scratch)
        return _run_by_latency(
            self._files, keys, lambda some, alone: read(some, typical, most, scratch if alone else Fresh())
        )

    def open(self, key: str, *, whole: bool = False, assumes: bool = True) -> OpenObject | None:
        snapshot = self._files.run(1, self.access.open_chunk, key)
        if snapshot is not None and self.counts is not None:
            snapshot = CountedSnapshot(snapshot, self.counts)
        return None if snapshot is None else OpenSnapshot(key, snapshot, self._ranges)

    def may_have_misread(self, keys: Sequence[str]) -> bool:
        return any([self.access.forget(key) for key in keys])

    async def replace(self, keys: Sequence[str], encode: Encode) -> None:
        def replace_many(keys: Sequence[str], values: Stored) -> Sequence[str]:
            self.access.replace_many(keys, values)
            return ()

        self._store(keys, encode, replace_many)

    def starts_folder(self, key: str) -> bool:
        return self.access.starts_folder(key)

    def seems_absent(self, key: str) -> bool:
        return self._files.run(1, self.access.seems_absent, key)

    async def add(self, keys: Sequence[str], encode: Encode) -> Container[str]:
        return set(self._store(keys, encode, self.access.add_many))

    def _store(
        self, keys: Sequence[str], encode: Encode, store: Callable[[Sequence[str], Stored], Sequence[str]]
    ) -> Sequence[str]:
        # Latency is measured on a read: timing one file at a time would split up the write of a new folder.
        if len(keys) > 1 and self._files.long_waits and not self._files.is_slow:
            self.seems_absent(keys[0])
        with Scratch() as scratch:
            values = encode(scratch)
            # A mount shares out the keys itself, by folder.
            if not self._files.is_slow or self.access.is_networked:
                return self._files.run(len(keys), store, keys, values)
            return _run_by_latency(self._files, list(zip(keys, values)), lambda some, _: store(*zip(*some)))

    async def update(self, key: str, edit: Edit, keeps: Kept) -> None:
        def under_lock() -> None:
            for attempt in attempts():
                new = None if attempt.leases_lost else self.access.edit_if_new(key)
                with attempt, new or self.access.edit(key) as draft:
                    return edit(draft, False)

        checkpoint()
        self._files.run(1, self.access.retrying, under_lock)


async def retrying(objects: Objects, work: Callable[..., Coroutine[Any, Any, T]], *args: Any) -> T:
    """Do work that opens objects and closes them. See `DirectAccess.retrying`."""
    if isinstance(objects, BlockingObjects):
        return objects.access.retrying(lambda: step(work(*args)))
    return await work(*args)


async def read_whole(objects: Objects, key: str, most: int) -> tuple[BytesLike | None, Hashable | None]:
    """An object's bytes, as `read_all` gives them, and its version. Both are None if it is absent."""

    async def read() -> tuple[BytesLike | None, Hashable | None]:
        if (stored := objects.open(key)) is not None:
            with contextlib.closing(stored), contextlib.suppress(AbsentError):
                return await stored.read_all(most), stored.version
        return None, None

    return await retrying(objects, read)
