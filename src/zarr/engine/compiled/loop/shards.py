"""Finding a chunk in a shard's file.

All of an index is checked once for each version of the file. After that, only the entries that are needed are
read from it, and each is checked again before it is used.
"""

from __future__ import annotations

from typing import Any

from zarr.engine.compiled.loop import files
from zarr.engine.compiled.loop.cells import place_in_shard
from zarr.engine.compiled.loop.coding import crc32c
from zarr.engine.compiled.loop.primitives import (
    REALTIME,
    Memory,
    address_of,
    atomic_load,
    c,
    compare_and_swap,
    inline,
    jit,
    load32,
    mix,
    now,
    number,
    part,
    reserve,
    set_number,
)
from zarr.engine.compiled.records import CHECKED_INDEXES, KEPT_ENTRIES, NO_CHUNK, OPEN_SHARDS
from zarr.storage.local.reading import SETTLED_ELSEWHERE_NS, SETTLED_NS

ENTRY = 16


@jit
def find_chunk(space: Any, job: Any, array: Any, may_wait: bool) -> tuple[int, int, int]:
    """The open shard of `space.box`, as `files.open_file` gives it, and the start and size of the chunk.

    Unless it `may_wait`, the shard is AWAITS_INDEX while the disk fetches its index.
    """
    shard_number, position = place_in_shard(array, space.box)
    shard = space.open_shards[shard_number % OPEN_SHARDS]
    if shard.number != shard_number + 1 and not _open(space, job, array, shard, shard_number):
        return files.UNREACHABLE, 0, 0
    if shard.file < 0:
        return files.ABSENT, 0, NO_CHUNK
    if shard.name:
        outcome = _check_index(space, array, shard, may_wait)
        if outcome != files.DONE:
            return files.AWAITS_INDEX if outcome == files.NOT_CACHED else files.UNREACHABLE, 0, 0
    first = position - position % KEPT_ENTRIES
    if shard.first_entry != first:
        start, size = (
            _index_start(array, shard.size) + ENTRY * first,
            ENTRY * min(array.shard_chunks - first, KEPT_ENTRIES),
        )
        if files.read_range(space, array, shard.file, start, address_of(shard, "entries"), size, True):
            return files.UNREACHABLE, 0, 0
        shard.first_entry = first
    start, size = shard.entries[2 * (position - first)], shard.entries[2 * (position - first) + 1]
    return shard.file if _is_sound(array, shard.size, start, size) else files.UNREACHABLE, start, size


@inline
def set_entry(index: Any, position: int, start: int, size: int) -> None:
    """Note in an index where a chunk is."""
    set_number(index, 2 * position, start)
    set_number(index, 2 * position + 1, size)


@inline
def _index_start(array: Any, file_size: int) -> int:
    return 0 if array.index_at_start else file_size - array.index_size


@inline
def _is_sound(array: Any, file_size: int, start: int, size: int) -> bool:
    """Whether an entry says that a chunk is absent, or puts it inside the shard and outside the index."""
    low = array.index_size if array.index_at_start else 0
    high = file_size - array.index_size + low
    return bool(start == size == NO_CHUNK or (low <= start <= high and 0 <= size <= high - start))


@jit
def close_shard(shard: Any) -> None:
    """Close one of the `open_shards`, if it is open."""
    if shard.number and shard.file >= 0:
        c.close(shard.file)
    shard.number = 0


@jit
def _open(space: Any, job: Any, array: Any, shard: Any, shard_number: int) -> bool:
    close_shard(shard)
    files.name_file(space, array)
    shard.number, shard.file, shard.first_entry = shard_number + 1, files.open_file(space), -1
    if shard.file < 0:
        return shard.file == files.ABSENT and _is_only_version(job, shard_number, 1)
    status = space.status
    if not (files.read_status(space, shard.file, 0, 0) and files.is_regular_file(status)):
        return False
    shard.size, changed = status.size, status.changed * 10**9 + status.changed_ns
    version = mix(mix(mix(mix(1, status.device), status.inode), status.size), changed)
    version = mix(version, status.modified * 10**9 + status.modified_ns) | 2
    if not _is_only_version(job, shard_number, version):
        return False
    # A file that has just changed may be replaced by one with the same `stat`. So the check of its index
    # holds only for this job.
    is_settled = now(space, REALTIME) - changed > (SETTLED_NS if status.changed_ns else SETTLED_ELSEWHERE_NS)
    form = 4 * array.index_size + 2 * array.index_at_start + array.index_has_crc
    shard.name = mix(mix(version, form), 0 if is_settled else job.began) | 1 << 62
    return bool(shard.size >= array.index_size)


@jit
def _check_index(space: Any, array: Any, shard: Any, may_wait: bool) -> int:
    """Check a shard's index, unless this thread has for this version: DONE, FAILED or NOT_CACHED."""
    start, size = _index_start(array, shard.size), array.index_size
    if not reserve(space, space.encoded, size):
        return files.FAILED
    is_checked = space.checked[shard.name % CHECKED_INDEXES] == shard.name
    # A checked index may have left the page cache since, which its last byte shows.
    probe = part(space.encoded, 0, 1)
    if not may_wait and files.read_range(space, array, shard.file, start + size - 1, probe, 1, False):
        files.prefetch(shard.file, start, size)
        return files.NOT_CACHED
    if not (is_checked or read_index(space, array, shard.file, shard.size, Memory(probe, size))):
        return files.FAILED
    space.checked[shard.name % CHECKED_INDEXES], shard.name = shard.name, 0
    return files.DONE


@inline
def _is_only_version(job: Any, shard_number: int, version: int) -> bool:
    """Note the version of a shard in a hash table. False if a thread of this job has seen another."""
    slots = job.versions.size // 16
    if not slots:
        return True
    slot = mix(1, shard_number) % slots
    while True:
        entry = part(job.versions, 16 * slot, 16)
        if compare_and_swap(entry, 0, shard_number + 1) or atomic_load(entry) == shard_number + 1:
            return bool(compare_and_swap(entry + 8, 0, version) or atomic_load(entry + 8) == version)
        slot = (slot + 1) % slots


@jit
def read_index(space: Any, array: Any, file: int, file_size: int, into: Memory) -> bool:
    """Read an index, and check all of it: a shard that has lost its start shows that only at its end."""
    start, address = _index_start(array, file_size), part(into, 0, array.index_size)
    if file_size < array.index_size or files.read_range(space, array, file, start, address, into.size, True):
        return False
    for entry in range(array.shard_chunks):
        if not _is_sound(array, file_size, number(into, 2 * entry), number(into, 2 * entry + 1)):
            return False
    size = ENTRY * array.shard_chunks
    return not array.index_has_crc or crc32c(address, size) == load32(part(into, size, 4))
