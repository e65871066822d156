"""The entry of the loop, and how a caller and its helpers share the units of a job.

A caller offers its job in the pool, and works on it too.
"""

from __future__ import annotations

import math
from typing import Any

from zarr.engine.compiled import records
from zarr.engine.compiled.loop import files
from zarr.engine.compiled.loop.cells import (
    cells_along,
    chunk_number,
    count_cells,
    count_shards,
    find_cell,
    selection_of,
)
from zarr.engine.compiled.loop.polling import HAS_FAILED, POLL_NS, may_go_on
from zarr.engine.compiled.loop.pool import (
    SPIN_NS,
    close_unclosed,
    finish_closing,
    has_new_job,
    has_unclosed,
    leave_core,
    offer,
    take_core,
    wake_if_needed,
    wants_help,
    withdraw,
)
from zarr.engine.compiled.loop.primitives import (
    MONOTONIC,
    address_of,
    array_at,
    atomic_add,
    atomic_load,
    atomic_store,
    c,
    compare_and_swap,
    inline,
    is_resident,
    jit,
    job_at,
    now,
    part,
    pool_at,
    populate,
    release,
    reserve,
    set_number,
    workspace_at,
)
from zarr.engine.compiled.loop.reading import ALL, INDEX, NOTHING, read_chunk
from zarr.engine.compiled.loop.replacing import replace_file
from zarr.engine.compiled.loop.shards import close_shard
from zarr.engine.compiled.loop.writing import create_chunk, create_shard, drop_draft, encode_to_table
from zarr.engine.compiled.records import (
    CREATE_FILES,
    ENCODE,
    IF_CURRENT,
    LIST_CHUNKS,
    PREFETCHED,
    READ_FILES,
    REPLACE_FILES,
    WAITS,
)

# A job that is expected to take less than this runs on the caller's thread alone.
_LEAST_SHARED_NS = 20_000
# Replacing a file takes at least _REPLACE_NS. One thread may encode a shard alone for _LONGEST_ALONE_NS.
_REPLACE_NS, _LONGEST_ALONE_NS = 100_000, 2_000_000
# Threads that replace files mostly wait for the disk. So there may be this many, if their chunks fit.
_MOST_WAITING, _WAITING_BYTES = 8, 16 << 20
# A new shard is encoded and written in batches of whole chunks, with at most this many decoded bytes in a
# batch, but at least one chunk.
_SEGMENT_BYTES = 256 << 10
# A thread has asked the disk for this much at most, and keeps no larger buffer after a job.
_PREFETCHED_BYTES, _LARGEST_KEPT = 32 << 20, 8 << 20
_LEAST_POPULATED, _MOST_POPULATED = 32 << 10, 4 << 20
_TABLES_SIZE = records.TABLES.itemsize


def run(workspace: int, array_address: int, selections: int, task: int, threads: int, tables: int) -> int:
    """Do a task. The caller holds the GIL, which is let go meanwhile. Without an array, be a helper for ever.

    Returns FAILED, NEEDS_HELPERS if the pool should grow first, or the bits that say what was met.
    """
    space = workspace_at(workspace)
    space.locked_file = -1
    if not array_address:
        c.PyEval_SaveThread()
        _help(space)
    job, array = space.job, array_at(array_address)
    job.array, job.selections, job.task, job.flags = array_address, selections, task & records.TASK_BITS, task
    if tables:
        c.memcpy(address_of(job, "tables"), tables, _TABLES_SIZE)
    else:
        c.memset(address_of(job, "tables"), 0, _TABLES_SIZE)
    # Listing chunks keeps the GIL, since it mostly takes less time than getting the GIL back would.
    if task == LIST_CHUNKS:
        return _list_chunks(space, job, array)
    thread_state = space.thread_state = c.PyEval_SaveThread()
    if task & IF_CURRENT and job.task != READ_FILES and not _is_current(space, array):
        outcome = records.FAILED
    else:
        outcome = _run_job(space, job, array, threads)
        if task & IF_CURRENT and job.task == READ_FILES and outcome >= 0 and not _is_current(space, array):
            outcome = records.FAILED
    c.PyEval_RestoreThread(thread_state)
    return outcome


@jit
def _is_current(space: Any, array: Any) -> bool:
    status = space.status
    return bool(
        files.read_status(space, 0, array.document, 0)
        and (status.inode, status.size) == (array.inode, array.size)
        and status.modified * 10**9 + status.modified_ns == array.modified
        and status.changed * 10**9 + status.changed_ns == array.changed
    )


@jit
def _list_chunks(space: Any, job: Any, array: Any) -> int:
    """Count the cells of all selections, and list as many as `results` and `members` have room for."""
    rows, chunks, members = 0, job.tables.results, job.tables.members
    for index in range(job.tables.selections):
        selection = selection_of(job, index)
        cells = count_cells(array, selection)
        for cell in range(min(cells, chunks.size // 8 - rows)):
            find_cell(array, selection, cell, space.box)
            set_number(chunks, rows + cell, chunk_number(array, space.box))
            set_number(members, 2 * (rows + cell), index)
            set_number(members, 2 * (rows + cell) + 1, cell)
        rows += cells
    return rows


@jit
def _plan(space: Any, job: Any, array: Any, threads: int) -> bool:
    """Cut a job into units, and choose the number of threads. False if it is not for the loop."""
    first, bounds = selection_of(job, 0), job.tables.bounds
    chunks = job.units = bounds.size // 8 - 1 if bounds.size else count_cells(array, first)
    job.versions.size = job.takes_turns = 0
    if array.shard_chunks and job.task == CREATE_FILES:
        cells = 1
        for axis in range(array.ndim):
            cells *= min(cells_along(array, first, axis), array.per_shard[axis])
        shards = count_shards(array, first)
        most = min(_SEGMENT_BYTES // array.nbytes, chunks // (4 * threads), records.SEGMENT_CHUNKS)
        job.segment_chunks = max(min(most, cells), 1)
        job.segments = -(-cells // job.segment_chunks)
        # Threads that work on one shard wait for each other. But with few shards for each thread, giving each
        # whole shards would leave some threads idle at the end.
        job.takes_turns = threads > 1 and shards < threads * (8 if array.compressor else 1)
        job.units = shards * job.segments if job.takes_turns else shards
    elif array.shard_chunks and job.task == REPLACE_FILES:
        job.units = count_shards(array, first)
        # Only the interpreted executor shares out the chunks of one shard that it replaces.
        if job.units < threads <= chunks and chunks * array.encode_ns > _LONGEST_ALONE_NS:
            return False
    elif array.shard_chunks and job.task == READ_FILES and chunks > 1:
        shards = 0
        for index in range(max(job.tables.selections, 1)):
            shards += count_shards(array, selection_of(job, index))
        size = 32 * min(shards, chunks)
        if not reserve(space, space.versions, size):
            return False
        job.versions.address, job.versions.size = c.memset(part(space.versions, 0, size), 0, size), size
    each = array.decode_ns if job.task == READ_FILES else array.encode_ns
    if job.task == REPLACE_FILES:
        each += _REPLACE_NS
        if threads > 1 and job.flags & WAITS:
            threads = max(threads, min(_MOST_WAITING, _WAITING_BYTES // array.nbytes))
    job.threads = max(min(threads, job.units, chunks * each // _LEAST_SHARED_NS + 1), 1)
    job.most_taken = (
        1 if job.takes_turns or job.task == REPLACE_FILES else max(job.units // (4 * job.threads), 1)
    )
    job.is_networked, job.unit_step = job.task == READ_FILES and array.most_waiting > 0, 1
    if job.is_networked:
        job.threads, job.most_taken = max(min(max(threads, array.most_waiting), job.units), 1), 1
        job.unit_step = _shuffling_step(job.units)
    job.next_unit[0] = job.turn[0] = job.stopped = job.found = job.absent = job.left = 0
    job.shard.file, job.began = -1, now(space, MONOTONIC)
    return True


@inline
def _shuffling_step(units: int) -> int:
    """A step that visits all units, each far from the last. A mount may look up a folder's files in turn."""
    step = units * 5 // 8 + 1 if units < 1 << 31 else 1
    while math.gcd(step, units) != 1:
        step += 1
    return step


@jit
def _run_job(space: Any, job: Any, array: Any, threads: int) -> int:
    pool = pool_at(space.pool)
    if not _plan(space, job, array, threads):
        return records.FAILED
    result = selection_of(job, 0).memory
    # Faulting the result in ahead pays only at medium sizes: a larger one has huge pages, and a smaller one
    # has few pages.
    is_fresh = (
        job.task == READ_FILES
        and job.flags & IF_CURRENT > 0
        and _LEAST_POPULATED <= result.size < _MOST_POPULATED
    )
    is_fresh = is_fresh and not is_resident(space, result.address + result.size - 8192)
    job.populates = is_fresh and job.threads == 1 < threads
    job.threads += job.populates
    # Even if one thread replaces the files, a helper closes them.
    replaces = int(job.task == REPLACE_FILES)
    helpers = max(job.threads - 1, min(replaces, threads - 1))
    if helpers > pool.helpers and not job.flags & records.HAS_HELPERS:
        pool.wanted_helpers = max(pool.wanted_helpers, helpers)
        return records.NEEDS_HELPERS
    if job.threads > 1:
        pool.threads = threads
    take_core(pool)
    atomic_add(address_of(pool, "replacing"), replaces)
    slot = offer(pool, address_of(space, "job"), job.threads - 1) if job.threads > 1 else -1
    space.next_poll = job.began + POLL_NS
    if job.is_networked and job.threads > 1 and slot < 0:
        # With no helper, this thread would wait for each file in turn. The interpreted executor does better.
        job.stopped = HAS_FAILED
    if is_fresh and not (job.populates and slot >= 0):
        populate(result.address, result.size)
    _work(space, job)
    atomic_store(address_of(job, "next_unit"), job.units + 1)
    leave_core(pool)
    if slot >= 0:
        withdraw(space, job, pool.slots[slot])
    atomic_add(address_of(pool, "replacing"), -replaces)
    if replaces and (job.left or job.stopped):
        # The disk may be full, and the interpreted executor needs the space that the replaced files take.
        finish_closing(pool)
    elif replaces:
        wake_if_needed(pool)
    drop_draft(job.shard)
    _release_if_large(job.shard.index)
    _release_if_large(space.versions)
    if job.stopped == HAS_FAILED:
        return records.FAILED
    return int(job.found * records.FOUND + job.absent * records.ABSENT + job.left * records.LEFT)


@inline
def _release_if_large(buffer: Any) -> None:
    if buffer.size > _LARGEST_KEPT:
        release(buffer)


@jit
def _work(space: Any, job: Any) -> None:
    """Take runs of neighbouring units, shorter towards the end, until none is left."""
    array, pool, stopped = array_at(job.array), pool_at(space.pool), address_of(job, "stopped")
    space.first_prefetched = space.prefetched_count = space.reachable_folder = space.new_folder = (
        space.output_size
    ) = 0
    space.shard.file = -1
    unit = stop = 0
    # A prefetch returns at once, so without the last bound one thread would take all of the units.
    most_prefetched = min(PREFETCHED, _PREFETCHED_BYTES // array.nbytes + 1, -(-job.units // job.threads))
    while may_go_on(space, job):
        # A helper leaves when callers have come to fill the cores.
        if unit == stop < job.units and (
            space.thread_state or atomic_load(address_of(pool, "busy")) <= pool.threads
        ):
            remaining = job.units - atomic_load(address_of(job, "next_unit"))
            count = max(min(job.most_taken, remaining // (2 * job.threads)), 1)
            unit = min(atomic_add(address_of(job, "next_unit"), count), job.units)
            stop = min(unit + count, job.units)
        if unit == stop and not space.prefetched_count:
            break
        if unit == stop or space.prefetched_count >= most_prefetched:
            is_done = _read_prefetched(space, job, array)
        else:
            is_done, unit = _do_unit(space, job, array, unit), unit + 1
        if not is_done:
            atomic_store(stopped, HAS_FAILED)
    for shard in range(records.OPEN_SHARDS):
        close_shard(space.open_shards[shard])
    drop_draft(space.shard)
    _release_if_large(space.encoded)
    _release_if_large(space.decoded)
    _release_if_large(space.shard.index)
    if space.zstd_encoder and c.ZSTD_sizeof_CCtx(space.zstd_encoder) > _LARGEST_KEPT:
        c.ZSTD_freeCCtx(space.zstd_encoder)
        space.zstd_encoder = 0


@inline
def _do_unit(space: Any, job: Any, array: Any, unit: int) -> bool:
    if job.task == ENCODE:
        return encode_to_table(space, job, array, unit)
    if job.task == REPLACE_FILES:
        replace_file(space, job, array, unit)
        return True
    if job.task == CREATE_FILES:
        return (
            create_shard(space, job, array, unit)
            if array.shard_chunks
            else create_chunk(space, job, array, unit)
        )
    if job.is_networked:
        return _read_or_prefetch(space, job, array, unit * job.unit_step % job.units, ALL)
    return _read_or_prefetch(space, job, array, unit, ALL if job.units == 1 else NOTHING)


@jit
def _read_or_prefetch(space: Any, job: Any, array: Any, unit: int, waits_for: int) -> bool:
    outcome = read_chunk(space, job, array, unit, waits_for)
    if outcome >= files.NOT_CACHED:
        # The disk works on it while this thread goes on to the next chunks. ~unit waits for its index.
        queued = unit if outcome == files.NOT_CACHED else ~unit
        space.prefetched[(space.first_prefetched + space.prefetched_count) % PREFETCHED] = queued
        space.prefetched_count += 1
    return outcome != files.FAILED


@inline
def _read_prefetched(space: Any, job: Any, array: Any) -> bool:
    queued = space.prefetched[space.first_prefetched]
    space.first_prefetched = (space.first_prefetched + 1) % PREFETCHED
    space.prefetched_count -= 1
    return _read_or_prefetch(space, job, array, max(queued, ~queued), ALL if queued >= 0 else INDEX)


@jit
def _help(space: Any) -> None:
    pool = pool_at(space.pool)
    while True:
        spins_until = now(space, MONOTONIC) + SPIN_NS
        while now(space, MONOTONIC) < spins_until:
            if has_unclosed(pool):
                close_unclosed(pool)
            if _join_a_job(space, pool):
                spins_until = now(space, MONOTONIC) + SPIN_NS
            else:
                c.sched_yield()
        c.pthread_mutex_lock(address_of(pool, "mutex"))
        atomic_add(address_of(pool, "sleeping"), 1)
        if not (has_new_job(pool) or has_unclosed(pool)):
            c.pthread_cond_wait(address_of(pool, "condition"), address_of(pool, "mutex"))
        atomic_add(address_of(pool, "sleeping"), -1)
        c.pthread_mutex_unlock(address_of(pool, "mutex"))


@inline
def _has_units(job: Any) -> bool:
    return bool(not (job.populates or job.stopped) and atomic_load(address_of(job, "next_unit")) < job.units)


@jit
def _populate_from_the_end(job: Any) -> None:
    """Fault in a result towards the caller, who writes it from the start, until that is done."""
    result = selection_of(job, 0).memory
    for stop in range(result.size, 0, -_LEAST_POPULATED):
        if atomic_load(address_of(job, "next_unit")) > job.units:
            return
        size = min(stop, _LEAST_POPULATED)
        populate(part(result, stop - size, size), size)


@jit
def _join_a_job(space: Any, pool: Any) -> bool:
    """Work on a job that wants a helper, if there is one."""
    for index in range(records.SHARED_JOBS):
        slot, has_worked = pool.slots[index], False
        if wants_help(pool, slot):
            # The job stays alive while this helper counts as a user.
            atomic_add(address_of(slot, "users"), 1)
            job = atomic_load(address_of(slot, "job"))
            wanted = atomic_load(address_of(slot, "wanted"))
            if job > 0 and wanted > 0 and compare_and_swap(address_of(slot, "wanted"), wanted, wanted - 1):
                take_core(pool)
                if job_at(job).populates:
                    _populate_from_the_end(job_at(job))
                else:
                    _work(space, job_at(job))
                atomic_add(address_of(pool, "busy"), -1)
                if _has_units(job_at(job)):
                    atomic_add(address_of(slot, "wanted"), 1)
                has_worked = True
            atomic_add(address_of(slot, "users"), -1)
        if has_worked:
            return True
    return False
