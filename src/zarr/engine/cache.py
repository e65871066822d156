"""The process-wide cache of decoded chunks. It is off until the setting `cache.max_bytes` is above zero.

An entry is used only for the version of the stored object that it came from. Where a version cannot be
told, the entry keeps the stored bytes too, and is used if the store still has the same.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.interpreted.chunks import Chunks
from zarr.engine.objects.interface import Objects, OpenObject
from zarr.indexing.copying import Part, copy_out
from zarr.indexing.listing import Listing
from zarr.indexing.plan import Plan
from zarr.runtime.cancel import brief_lock
from zarr.runtime.forks import after_fork
from zarr.runtime.locks import NamedLock
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Fresh, Scratch
from zarr.settings import setting, size_setting
from zarr.typedefs import BytesLike, Shape

# What the Python objects of an entry take.
_ENTRY_BYTES = 600
# Chunks that were used more than once may fill this share of the cache. The rest is for new chunks.
_REUSED_SHARE = 0.8
# Waiting for another's fetch only saves work, and the other may be a task of a loop that this call blocks.
_LONGEST_WAIT_SECONDS = 1.0
_MOST_CONFIRMED = 1 << 16


class CacheInfo(NamedTuple):
    """The state of the chunk cache.

    Attributes:
        hits: How many times a chunk was taken from the cache.
        misses: How many times one had to be decoded.
        chunks: How many it holds.
        nbytes: How much memory they take.
        max_bytes: How much they may take: the setting `cache.max_bytes`.
    """

    hits: int
    misses: int
    chunks: int
    nbytes: int
    max_bytes: int


class _Entry(NamedTuple):
    values: NDArray[Any]
    version: Hashable | None
    stored: bytes | None
    nbytes: int


class CachedBox(NamedTuple):
    """The chunks of a box in C order, and the keys and versions of the stored objects that they came from.

    `name` stands for the array and the box. `notes` is for the caller, and lives as long as the box.
    """

    name: Hashable
    versions: dict[str, Hashable]
    chunks: list[NDArray[Any]]
    notes: list[Any]


class _LruList:
    """Entries from the least recently used to the most."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self.nbytes = 0

    def add(self, name: Hashable, entry: _Entry) -> None:
        self.entries[name] = entry
        self.nbytes += entry.nbytes

    def take(self, name: Hashable) -> _Entry | None:
        if (entry := self.entries.pop(name, None)) is not None:
            self.nbytes -= entry.nbytes
        return entry

    def take_oldest(self) -> tuple[Hashable, _Entry]:
        name, entry = self.entries.popitem(last=False)
        self.nbytes -= entry.nbytes
        return name, entry


class _Cache:
    """Chunks that were used once make room first, so that a scan does not push out those in steady use."""

    def __init__(self) -> None:
        self.lock = brief_lock()
        self.clear()

    def clear(self) -> None:
        self.new, self.reused = _LruList(), _LruList()
        # The names that were lately evicted from `new`. A chunk that is read again after that counts as
        # reused.
        self.dropped: OrderedDict[Hashable, None] = OrderedDict()
        # For a stored object, the version that the store last confirmed, and when.
        self.confirmed: dict[Hashable, tuple[Hashable, float]] = {}
        # The box of the last hits, which a viewer that scrolls through planes asks for many times in a row.
        self.last_box: CachedBox | None = None
        self.hits = self.misses = 0

    def get(self, name: Hashable) -> _Entry | None:
        return self.reused.entries.get(name) or self.new.entries.get(name)

    def note_hits(self, names: Sequence[Hashable], capacity: int, box: CachedBox | None = None) -> None:
        with self.lock:
            self.hits, self.last_box = self.hits + len(names if box is None else box.chunks), box
            for name in names:
                if name in self.reused.entries:
                    self.reused.entries.move_to_end(name)
                elif (entry := self.new.take(name)) is not None:
                    self.reused.add(name, entry)
            self.shrink(capacity)

    def put(self, name: Hashable, entry: _Entry, capacity: int, may_evict: bool) -> None:
        with self.lock:
            self.last_box = None
            is_reused = bool(self.reused.take(name) or self.new.take(name)) or name in self.dropped
            if entry.nbytes <= (capacity if may_evict else capacity - self.new.nbytes - self.reused.nbytes):
                (self.reused if is_reused else self.new).add(name, entry)
            self.shrink(capacity)

    def shrink(self, capacity: int) -> None:
        while self.reused.entries and self.reused.nbytes > _REUSED_SHARE * capacity:
            self.new.add(*self.reused.take_oldest())
        while self.new.entries and self.new.nbytes + self.reused.nbytes > capacity:
            self.dropped[self.new.take_oldest()[0]] = self.last_box = None
        while len(self.dropped) > len(self.new.entries) + len(self.reused.entries):
            self.dropped.popitem(last=False)


_cache = _Cache()

after_fork(_cache.__init__)  # type: ignore[misc]


def cache_info() -> CacheInfo:
    """The hits, the misses and the size of the chunk cache, which the setting `cache.max_bytes` turns on."""
    lists = _cache.new, _cache.reused
    chunks, nbytes = sum(len(lru.entries) for lru in lists), sum(lru.nbytes for lru in lists)
    return CacheInfo(_cache.hits, _cache.misses, chunks, nbytes, size_setting("cache", "max_bytes"))


def clear_cache() -> None:
    """Empty the chunk cache, and set its counts to zero."""
    with _cache.lock:
        _cache.clear()


def cache_capacity() -> int:
    """The bytes that the cache may hold. If it has been switched off, its memory is let go."""
    if setting("cache", "max_bytes"):
        return size_setting("cache", "max_bytes")
    if _cache.new.entries or _cache.reused.entries:
        with _cache.lock:
            _cache.shrink(0)
    return 0


def note_write() -> None:
    """Have every entry checked again, whatever its age: this process has changed a store."""
    if _cache.confirmed or setting("cache", "max_age_seconds"):
        # A new dict, so that a read which began before the write records its versions in the discarded one.
        _cache.confirmed = {}


def cached_box(
    array: Hashable,
    ranges: Sequence[Sequence[int]],
    locate: Callable[[Shape], tuple[str, Shape]],
    version_of: Callable[[str], Hashable | None],
    just_missed: int = 0,
) -> CachedBox | None:
    """The chunks of a box, if the cache has the present version of each.

    Args:
        array: See `CachedRead`.
        ranges: The places of the chunks along each axis.
        locate: Gives the key of a chunk's stored object, and the place under which the chunk is cached.
        version_of: Gives the present version of a stored object.
        just_missed: How many of them `fill_box` has added for this call. Those are no hits.
    """
    name, box = (array, *ranges), _cache.last_box
    if box is not None and box.name == name:
        if [*map(version_of, box.versions)] != [*box.versions.values()]:
            return None
        _cache.note_hits((), cache_capacity(), box)
        return box
    box, names = CachedBox(name, {}, [], []), []
    for key, place in map(locate, itertools.product(*ranges)):
        if (entry := _cache.get(chunk := (array, key, place))) is None:
            return None
        if key not in box.versions:
            box.versions[key] = version_of(key)
        if entry.version is None or entry.version != box.versions[key]:
            return None
        box.chunks.append(entry.values)
        names.append(chunk)
    if just_missed:
        with _cache.lock:
            _cache.hits += len(names) - just_missed
    else:
        _cache.note_hits(names, cache_capacity(), box)
    return box


def fits_easily(count: int, nbytes: int) -> bool:
    """Whether so many new chunks of a size fit in the cache, and none of them makes room for another."""
    return count * (nbytes + _ENTRY_BYTES) <= cache_capacity() - _cache.reused.nbytes


def fill_box(
    array: Hashable,
    ranges: Sequence[Sequence[int]],
    locate: Callable[[Shape], tuple[str, Shape]],
    version_of: Callable[[str], Hashable | None],
    decode: Callable[[list[Shape]], list[NDArray[Any]] | None],
) -> int:
    """Put the chunks of a box in the cache that it lacks, and return how many. 0 if that cannot be done.

    `decode` gives the chunks at some places of the grid, or None. The rest is as for `cached_box`.
    """
    names = {at: (array, *locate(at)) for at in itertools.product(*ranges)}
    versions = {key: version_of(key) for key in {name[1] for name in names.values()}}
    if None in versions.values():
        return 0

    def is_missing(at: Shape) -> bool:
        return (entry := _cache.get(names[at])) is None or entry.version != versions[names[at][1]]

    # Whoever else misses these chunks waits, and then finds them.
    with contextlib.ExitStack() as locks:
        deadline, missed = time.monotonic() + _LONGEST_WAIT_SECONDS, [*filter(is_missing, names)]
        for at in missed:
            locks.enter_context(NamedLock(names[at], deadline))
        missed = [*filter(is_missing, missed)]
        # An object that was replaced meanwhile may have given chunks of either version.
        if not (chunks := missed and decode(missed)) or [*map(version_of, versions)] != [*versions.values()]:
            return 0
        capacity = cache_capacity()
        for at, values in zip(missed, chunks):
            entry = _Entry(values, versions[names[at][1]], None, values.nbytes + _ENTRY_BYTES)
            _cache.put(names[at], entry, capacity, True)
    with _cache.lock:
        _cache.misses += len(missed)
    return len(missed)


class CachedRead:
    """One call's use of the cache.

    Args:
        array: Equal for arrays whose keys hold the same chunks, and decode them alike.
        handle: Stands for the handle that reads. Only what a store has confirmed to it counts as recent.
        capacity: The bytes that the cache may hold.
        nbytes: The decoded size of the chunks that the call touches.
    """

    def __init__(self, array: Hashable, handle: Hashable, capacity: int, nbytes: int) -> None:
        self._array, self._handle, self._max_bytes, self._began = array, handle, capacity, time.monotonic()
        # A read that is larger than the cache evicts nothing, and fills only the free space.
        self._may_evict = nbytes <= capacity
        self._confirmed = _cache.confirmed
        self._max_age: float = setting("cache", "max_age_seconds") or 0

    async def confirm(self, stored: OpenObject) -> None:
        """Have the store confirm the version that was assumed, unless it has within the allowed age."""
        name = self._handle, stored.key
        version, when = self._confirmed.get(name, (None, 0))
        if version is None or version != stored.version or self._began - when >= self._max_age:
            await stored.confirm()
            if len(self._confirmed) > _MOST_CONFIRMED:
                self._confirmed.clear()
            self._confirmed[name] = stored.version, self._began

    async def read(self, objects: Objects, chunks: Chunks, batch: Plan) -> None:
        """Copy what is wanted of a batch. Raises DamageError."""
        located: list[Any] = chunks.locate(batch)
        parts = list(batch.parts())
        names = [
            chunk and (self._array, chunk[0].key, place) for chunk, place in zip(located, batch.coordinates())
        ]
        decoded: list[Any] = [None if chunk else chunks.chain.absent_chunk for chunk in located]

        def look_up(positions: Sequence[int]) -> list[int]:
            hits, missed = [], []
            for at in positions:
                entry = _cache.get(names[at])
                if entry is not None and entry.version is not None and located[at][0].assume(entry.version):
                    decoded[at] = entry.values
                    hits.append(names[at])
                else:
                    missed.append(at)
            _cache.note_hits(hits, self._max_bytes)
            return missed

        def decode(task: tuple[int, BytesLike]) -> None:
            at, data = task
            try:
                decoded[at] = self._decode(objects, chunks.chain, names[at], located[at][0].version, data)
            except DamageError as damage:
                damage.position = at
                raise

        if missed := look_up([at for at, chunk in enumerate(located) if chunk]):
            # Whoever else misses these chunks waits, and then finds them. All lock in the same order.
            async with contextlib.AsyncExitStack() as locks:
                deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
                for at in sorted(missed, key=lambda at: names[at][2]):
                    await locks.enter_async_context(NamedLock(names[at], deadline))
                if missed := look_up(missed):
                    with Scratch() as scratch:
                        places = [names[at][2] for at in missed]
                        stored = await chunks.fetch(Listing(places, [parts[at] for at in missed]), scratch)
                        shared = batching.is_worth_sharing(len(missed), chunks.chain.seconds)
                        await objects.compute(for_each, decode, zip(missed, stored), 1 << 30 if shared else 1)
        await objects.compute(_copy_all, decoded, parts)

    def _decode(
        self, objects: Objects, chain: CodecChain, name: Hashable, version: Hashable | None, data: BytesLike
    ) -> NDArray[Any]:
        entry = _cache.get(name)
        if entry is not None and entry.stored is not None and entry.stored == bytes(data):
            values, is_hit = entry.values, True
        else:
            values, is_hit = chain.blank(1, Fresh()), False
            decode, counts = functools.partial(chain.decode, [data], Fresh(), values), objects.counts
            values = (decode() if counts is None else counts.decoding(1, chain.nbytes, decode))[0, ...]
        kept = bytes(data) if version is None else None
        entry = _Entry(values, version, kept, values.nbytes + len(kept or b"") + _ENTRY_BYTES)
        _cache.put(name, entry, self._max_bytes, self._may_evict)
        with _cache.lock:
            _cache.hits, _cache.misses = _cache.hits + is_hit, _cache.misses + (not is_hit)
        return values


def _copy_all(chunks: Sequence[NDArray[Any]], parts: Sequence[Sequence[Part]]) -> None:
    for chunk, of_chunk in zip(chunks, parts):
        for part in of_chunk:
            copy_out(chunk, part)
