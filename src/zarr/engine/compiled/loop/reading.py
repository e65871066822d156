"""Reading one chunk, from its file or from memory, into all the cells that want a part of it."""

from __future__ import annotations

import os
from typing import Any

from zarr.engine.compiled.loop import files
from zarr.engine.compiled.loop.cells import find_cell, is_whole, selection_of
from zarr.engine.compiled.loop.coding import decode
from zarr.engine.compiled.loop.copying import copy_cell, offsets, repeat_item, swap_bytes
from zarr.engine.compiled.loop.files import DONE, FAILED, NOT_CACHED
from zarr.engine.compiled.loop.pool import leave_core, take_core
from zarr.engine.compiled.loop.primitives import Memory, c, inline, jit, number, part, pool_at, reserve
from zarr.engine.compiled.loop.shards import find_chunk
from zarr.engine.compiled.records import DECODE, NO_CHUNK, NONE

# What a read waits for, if the disk has to fetch it.
NOTHING, INDEX, ALL = range(3)
# Reading this many bytes takes as long as one more system call does: from the page cache, and from a server.
_SYSTEM_CALL_BYTES, _ROUND_TRIP_BYTES = 12 << 10, 512 << 10
# More than this does not stay in a core's cache between being read and being copied.
_CACHE_BYTES = 512 << 10


@inline
def _members_of(job: Any, unit: int) -> tuple[int, int]:
    """The rows of the table `members` that want one chunk. With one selection, each cell is its own."""
    bounds = job.tables.bounds
    return (number(bounds, unit), number(bounds, unit + 1)) if bounds.size else (unit, unit + 1)


@inline
def _find_member(space: Any, job: Any, array: Any, member: int) -> Any:
    """Describe a member's cell in `space.box`, and return its selection."""
    members = job.tables.members
    selection = selection_of(job, number(members, 2 * member) if members.size else 0)
    find_cell(array, selection, number(members, 2 * member + 1) if members.size else member, space.box)
    return selection


@jit
def read_chunk(space: Any, job: Any, array: Any, unit: int, waits_for: int) -> int:
    """Read a chunk: DONE or FAILED. Or the disk is set going for what it does not wait for: NOT_CACHED, or
    INDEX_NOT_CACHED.
    """
    may_wait = waits_for == ALL
    first, stop = _members_of(job, unit)
    selection = _find_member(space, job, array, first)
    if job.task == DECODE:
        stored = Memory(number(job.tables.stored, 2 * unit), number(job.tables.stored, 2 * unit + 1))
        return _deliver(space, job, array, selection, stored, first, stop)
    if job.is_networked:
        leave_core(pool_at(space.pool))
    if array.shard_chunks:
        file, start, size = find_chunk(space, job, array, waits_for != NOTHING)
    else:
        files.name_file(space, array)
        file = files.open_file(space)
        start, size = 0, c.lseek(file, 0, os.SEEK_END) if file >= 0 else NO_CHUNK
    outcome, stored = files.INDEX_NOT_CACHED if file == files.AWAITS_INDEX else FAILED, Memory(0, NO_CHUNK)
    is_fetched = False
    if file == files.ABSENT and not array.refuses_absent:
        job.absent, is_fetched = 1, True
    elif file >= 0 and array.shard_chunks and size == NO_CHUNK:
        is_fetched = True
    elif file >= 0 and array.compressor == NONE and not array.has_crc:
        for member in range(first, stop if size == array.nbytes else first):
            selection = selection if member == first else _find_member(space, job, array, member)
            outcome = _read_ranges(space, array, selection, file, start, may_wait)
            if outcome != DONE:
                break
    elif (
        file >= 0
        and 0 <= size <= 2 * array.max_encoded
        and reserve(space, space.encoded, max(size, array.max_encoded))
    ):
        outcome = files.read_range(space, array, file, start, part(space.encoded, 0, size), size, may_wait)
        stored, is_fetched = Memory(space.encoded.address, size), outcome == DONE
        if outcome == NOT_CACHED:
            files.prefetch(file, start, size)
    if file >= 0 and not job.found:
        job.found = 1
    if file >= 0 and not array.shard_chunks:
        c.close(file)
    if job.is_networked:
        take_core(pool_at(space.pool))
    return _deliver(space, job, array, selection, stored, first, stop) if is_fetched else outcome


@jit
def _deliver(space: Any, job: Any, array: Any, selection: Any, stored: Memory, first: int, stop: int) -> int:
    """Decode a chunk and copy it to its members, the first of which `space.box` describes."""
    box, nbytes, is_alone = space.box, array.nbytes, stop - first == 1
    low, high = (box.low, box.high) if is_alone else (0, nbytes)
    if stored.size == NO_CHUNK:
        chunk = Memory(0, 0)
    elif is_alone and is_whole(array, box) and not box.rank:
        chunk = Memory(part(selection.memory, box.in_memory, nbytes), nbytes)
        is_decoded = decode(space, array, stored, chunk, 0, nbytes)
        swap_bytes(chunk.address, nbytes, array.swap_unit)
        return DONE if is_decoded else FAILED
    elif array.compressor == NONE and not (array.has_crc or array.swap_unit) and stored.size == nbytes:
        chunk = stored
    else:
        if not reserve(space, space.decoded, nbytes):
            return FAILED
        chunk = Memory(space.decoded.address, nbytes)
        if not decode(space, array, stored, chunk, low, high):
            return FAILED
        swap_bytes(part(chunk, low, high - low), high - low, array.swap_unit)
    for member in range(first, stop):
        selection = selection if member == first else _find_member(space, job, array, member)
        if chunk.size:
            copy_cell(box, 0, chunk, box.in_chunk, _memory_of(selection), box.in_memory, True)
        elif not _fill(space, array, selection):
            return FAILED
    return DONE


@inline
def _memory_of(selection: Any) -> Memory:
    return Memory(selection.memory.address, selection.memory.size)


@jit
def _fill(space: Any, array: Any, selection: Any) -> bool:
    """Give a cell the fill value, by copying the same run again and again."""
    box = space.box
    if not reserve(space, space.decoded, box.run):
        return False
    run = Memory(part(space.decoded, 0, box.run), box.run)
    repeat_item(array.fill, run.address, run.size)
    swap_bytes(run.address, run.size, array.swap_unit)
    for loop in range(box.rank):
        box.chunk_step[loop] = box.chunk_list[loop].size = 0
    copy_cell(box, 0, run, 0, _memory_of(selection), box.in_memory, True)
    return True


@jit
def _read_ranges(space: Any, array: Any, selection: Any, file: int, start: int, may_wait: bool) -> int:
    """Read a cell of an uncompressed chunk: one range for each turn of its outer loops."""
    box = space.box
    outer, count, lowest, size = _cheapest_ranges(
        box, _ROUND_TRIP_BYTES if array.most_waiting else _SYSTEM_CALL_BYTES
    )
    is_direct = outer == box.rank
    if not (is_direct or reserve(space, space.decoded, size)):
        return FAILED
    outcome = DONE
    for piece in range(count):
        in_chunk, in_memory = box.in_chunk, box.in_memory
        for loop in range(outer - 1, -1, -1):
            further, piece = offsets(box, loop, piece % box.length[loop]), piece // box.length[loop]
            in_chunk, in_memory = in_chunk + further[0], in_memory + further[1]
        at = start + in_chunk + lowest
        into = part(selection.memory, in_memory, size) if is_direct else part(space.decoded, 0, size)
        if outcome == DONE:
            outcome = files.read_range(space, array, file, at, into, size, may_wait)
        if outcome == FAILED:
            break
        if outcome == NOT_CACHED:
            files.prefetch(file, at, size)
            continue
        swap_bytes(into, size, array.swap_unit)
        if not is_direct:
            copy_cell(box, outer, Memory(into, size), -lowest, _memory_of(selection), in_memory, True)
    return outcome


@inline
def _cheapest_ranges(box: Any, call_bytes: int) -> tuple[int, int, int, int]:
    """How many loops to leave outside a read. Also the number of reads, and the offset and size of each."""
    count, lowest, size = box.wanted // box.run, 0, box.run
    best, least = (box.rank, count, lowest, size), count * (call_bytes + size)
    for loop in range(box.rank - 1, -1, -1):
        count, lowest = count // box.length[loop], lowest + box.lowest[loop]
        size += box.highest[loop] - box.lowest[loop]
        # What is wanted is copied a second time.
        cost = count * (call_bytes + size) + box.wanted // 2
        cost += cost // 2 if size > _CACHE_BYTES else 0
        if cost < least:
            best, least = (loop, count, lowest, size), cost
    return best
