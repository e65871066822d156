"""The read-modify-write of a file that exists, by the protocol of `zarr.storage.local.files`.

It does only the plain case. A lock that is taken, a link, damage, or a file that would have to be removed is
left to the interpreted executor, with nothing changed.
"""

from __future__ import annotations

import os
from typing import Any

from zarr.engine.compiled.loop import files, shards
from zarr.engine.compiled.loop.cells import find_cell, is_whole, place_in_shard, selection_of
from zarr.engine.compiled.loop.polling import may_go_on
from zarr.engine.compiled.loop.pool import close_later, leave_core, take_core
from zarr.engine.compiled.loop.primitives import (
    Memory,
    address_of,
    c,
    inline,
    jit,
    number,
    part,
    pool_at,
    reserve,
)
from zarr.engine.compiled.loop.shards import set_entry
from zarr.engine.compiled.loop.writing import encode_cell, find_cell_in_shard, is_left, leave, write_index
from zarr.engine.compiled.records import KEEPS_OLD, NO_CHUNK, SYNCS_DATA, SYNCS_RANGE, WAITS

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC
_READ = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK | os.O_NOFOLLOW
_TRY_LOCK, _WRITE, _WRITE_AND_WAIT = 2 | 4, 2, 7
# A shard is copied in steps of _COPY_STEP. Less than _LEAST_SENT_EARLY is not worth an early write-back.
_COPY_STEP, _LEAST_SENT_EARLY = 1 << 20, 64 << 10
# Copying a larger shard would make Ctrl-C wait.
_LARGEST_SHARD = 64 << 20


@jit
def replace_file(space: Any, job: Any, array: Any, unit: int) -> None:
    """Write the cells of one chunk or shard over what is stored, or else leave it."""
    if job.tables.results.size and not is_left(job, unit):
        return
    selection, is_done = selection_of(job, 0), False
    if array.shard_chunks:
        find_cell_in_shard(array, selection, unit, 0, space.box)
    else:
        find_cell(array, selection, unit, space.box)
    files.name_file(space, array)
    if _lock(space, array):
        old = c.open(address_of(space, "path"), _READ, 0)
        if old >= 0 and files.read_status(space, old, 0, 0) and files.is_regular_file(space.status):
            if array.shard_chunks:
                is_done = _draft_shard(space, job, array, unit, old, space.status.size)
            else:
                is_done = _draft_chunk(space, array, selection, old, 0, space.status.size, 0) > 0
        pool = pool_at(space.pool)
        if is_done:
            leave_core(pool)
            is_done = _commit(space, job)
            take_core(pool)
        if space.locked_file >= 0:
            c.unlink(files.name_draft(space))
            _unlock(space)
        if old >= 0:
            close_later(pool, old)
    leave(job, unit, not is_done)


@inline
def _lock(space: Any, array: Any) -> bool:
    """Make the draft and lock it. The job's way to wait for the disk holds for one file system only."""
    space.locked_file = c.open(files.name_draft(space), _CREATE, 0o666)
    if space.locked_file < 0:
        return False
    status = space.status
    if c.flock(space.locked_file, _TRY_LOCK) or not (
        files.read_status(space, space.locked_file, 0, 0) and status.links
    ):
        # Another writer has taken the new draft for an abandoned one, and is removing it.
        _unlock(space)
    elif status.device != array.device:
        c.unlink(files.name_draft(space))
        _unlock(space)
    return bool(space.locked_file >= 0)


@inline
def _unlock(space: Any) -> None:
    file, space.locked_file = space.locked_file, -1
    c.close(file)


@jit
def _draft_chunk(space: Any, array: Any, selection: Any, old: int, start: int, size: int, at: int) -> int:
    """Write the cell of `space.box` over an old chunk, to the draft. Returns a size, like `encode_cell`."""
    stored, buffer = Memory(0, NO_CHUNK), space.encoded
    if size > array.max_encoded or not reserve(space, buffer, 2 * array.max_encoded):
        return 0
    if size != NO_CHUNK and not is_whole(array, space.box):
        stored = Memory(part(buffer, array.max_encoded, size), size)
        if files.read_range(space, array, old, start, stored.address, size, True):
            return 0
    encoded = encode_cell(space, array, selection, stored, part(buffer, 0, array.max_encoded))
    if encoded.size > 0 and not files.write_range(space.locked_file, at, encoded.address, encoded.size):
        return 0
    return encoded.size


@jit
def _draft_shard(space: Any, job: Any, array: Any, unit: int, old: int, old_size: int) -> bool:
    """Draft a shard: the chunks that stay, still encoded, then the new ones, and the index."""
    index, selection = space.shard.index, selection_of(job, 0)
    # The new index comes first in this buffer, and the old one after it.
    if old_size > _LARGEST_SHARD or not reserve(space, index, 2 * array.index_size + 8):
        return False
    old_index = Memory(part(index, array.index_size + 4, array.index_size), array.index_size)
    if not shards.read_index(space, array, old, old_size, old_index):
        return False
    c.memcpy(part(index, 0, array.index_size), old_index.address, array.index_size)
    cell = 0
    while find_cell_in_shard(array, selection, unit, cell, space.box):
        set_entry(index, place_in_shard(array, space.box)[1], NO_CHUNK, NO_CHUNK)
        cell += 1
    first = array.index_size if array.index_at_start else 0
    end, cell = _copy_chunks(space, job, array, old, first), 0
    if end > _LEAST_SENT_EARLY:
        _start_writing(space, job, end - end % _LEAST_SENT_EARLY)
    while end >= 0 and find_cell_in_shard(array, selection, unit, cell, space.box):
        position, cell = place_in_shard(array, space.box)[1], cell + 1
        start, size = number(old_index, 2 * position), number(old_index, 2 * position + 1)
        size = _draft_chunk(space, array, selection, old, start, size, end)
        if size == 0 or not may_go_on(space, job):
            return False
        if size > 0:
            set_entry(index, position, end, size)
            end += size
    return end > first and write_index(array, index, space.locked_file, end)


@jit
def _copy_chunks(space: Any, job: Any, array: Any, old: int, end: int) -> int:
    """Copy the chunks in the new index to the draft at `end`, and note their places. The new end, or -1."""
    index, count, run_start, run_size = space.shard.index, array.shard_chunks, 0, 0
    for position in range(count + 1):
        start = number(index, 2 * position) if position < count else -1
        size = number(index, 2 * position + 1) if position < count else 0
        if size == NO_CHUNK:
            continue
        # Neighbours are copied together.
        if start != run_start + run_size:
            # Entries may overlap, so the copy can be larger than the old shard.
            if end > _LARGEST_SHARD or not _copy_run(space, job, old, run_start, end - run_size, run_size):
                return -1
            run_start, run_size = start, 0
        if position < count:
            set_entry(index, position, end, size)
            run_size, end = run_size + size, end + size
    return end


@inline
def _copy_run(space: Any, job: Any, old: int, start: int, at: int, size: int) -> bool:
    while size:
        step = min(size, _COPY_STEP - at % _COPY_STEP)
        if not files.copy_range(space, old, start, space.locked_file, at, step):
            return False
        start, at, size = start + step, at + step, size - step
        if not at % _COPY_STEP:
            _start_writing(space, job, at)
    return True


@inline
def _start_writing(space: Any, job: Any, size: int) -> None:
    """Have the disk store the start of the draft while the rest is made. The final wait reports any fault."""
    if job.flags & WAITS:
        c.sync_file_range(space.locked_file, 0, size, _WRITE)


@jit
def _commit(space: Any, job: Any) -> bool:
    """Wait for the draft's data and rename it, as `FileDraft.commit` does. False if nothing has changed."""
    path, draft = address_of(space, "path"), space.locked_file
    if job.flags & SYNCS_RANGE and c.sync_file_range(draft, 0, 0, _WRITE_AND_WAIT):
        return False
    if job.flags & SYNCS_DATA and c.fdatasync(draft):
        return False
    keeps_old = job.flags & KEEPS_OLD
    if keeps_old and c.link(path, files.name_old(space)):
        return False
    is_renamed = not c.rename(files.name_draft(space), path)
    if is_renamed:
        _unlock(space)
    # If the folder cannot be synced, the interpreted executor writes the same values again, and says why.
    is_done = is_renamed and (not keeps_old or files.sync_folder(space))
    if keeps_old:
        c.unlink(files.name_old(space))
    return is_done
