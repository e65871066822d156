"""What callers and helpers share: the slots in which jobs are offered, and the files that wait to be closed.

Helpers wait inside compiled code, since waking a Python thread takes longer than a small call does. They stay
out while callers fill the cores. A thread that waits for the disk does not count.
"""

from __future__ import annotations

from typing import Any

from zarr.engine.compiled import records
from zarr.engine.compiled.loop.polling import may_go_on
from zarr.engine.compiled.loop.primitives import (
    MONOTONIC,
    address_of,
    atomic_add,
    atomic_load,
    atomic_store,
    c,
    compare_and_swap,
    inline,
    jit,
    now,
)

# A helper looks for the next job for this long before it sleeps.
SPIN_NS = 100_000


@jit
def offer(pool: Any, job: int, helpers: int) -> int:
    """Put a job in a free slot, and wake some helpers. Returns the slot, or -1."""
    for slot in range(records.SHARED_JOBS):
        if compare_and_swap(address_of(pool.slots[slot], "job"), 0, job):
            atomic_store(address_of(pool.slots[slot], "wanted"), helpers)
            wake(pool, min(helpers, pool.threads - atomic_load(address_of(pool, "busy"))))
            return slot
    return -1


@jit
def wake(pool: Any, count: int) -> None:
    """See to it that so many helpers are awake."""
    sleeping = atomic_load(address_of(pool, "sleeping"))
    for _ in range(min(sleeping, count - (pool.helpers - sleeping))):
        # A helper that has counted itself as sleeping holds the mutex until it waits.
        c.pthread_mutex_lock(address_of(pool, "mutex"))
        c.pthread_mutex_unlock(address_of(pool, "mutex"))
        c.pthread_cond_signal(address_of(pool, "condition"))


@jit
def withdraw(space: Any, job: Any, slot: Any) -> None:
    """Free a slot, once no helper uses its job any more."""
    atomic_store(address_of(slot, "job"), -1)
    spins_until = now(space, MONOTONIC) + 10 * SPIN_NS
    while atomic_load(address_of(slot, "users")):
        if now(space, MONOTONIC) < spins_until:
            c.sched_yield()
        else:
            # A helper may have a long run left, and only the caller hears of Ctrl-C.
            may_go_on(space, job)
            c.usleep(20)
    atomic_store(address_of(slot, "wanted"), 0)
    atomic_store(address_of(slot, "job"), 0)


@jit
def has_new_job(pool: Any) -> bool:
    """Whether any job wants a helper."""
    for slot in range(records.SHARED_JOBS):  # noqa: SIM110
        if wants_help(pool, pool.slots[slot]):
            return True
    return False


@inline
def wants_help(pool: Any, slot: Any) -> bool:
    """Whether the job in a slot may have another helper, and a core is free for that."""
    has_free_core = atomic_load(address_of(pool, "busy")) < pool.threads
    is_open = atomic_load(address_of(slot, "job")) > 0
    return bool(has_free_core and is_open and atomic_load(address_of(slot, "wanted")) > 0)


@inline
def take_core(pool: Any) -> None:
    """Count this thread as one that computes."""
    atomic_add(address_of(pool, "busy"), 1)


@jit
def leave_core(pool: Any) -> None:
    """Stop counting this thread as one that computes, and let a helper take its place."""
    atomic_add(address_of(pool, "busy"), -1)
    wake_if_needed(pool)


@jit
def wake_if_needed(pool: Any) -> None:
    """Wake one more helper, if there is work for it."""
    if has_new_job(pool) or has_unclosed(pool):
        wake(pool, pool.helpers - atomic_load(address_of(pool, "sleeping")) + 1)


@jit
def close_later(pool: Any, file: int) -> None:
    """Have a helper close a file that was replaced. Freeing its blocks can take as long as writing them."""
    for index in range(records.UNCLOSED_FILES if pool.helpers else 0):
        if compare_and_swap(address_of(pool, "unclosed") + 8 * index, 0, file + 1):
            return
    c.close(file)


@jit
def has_unclosed(pool: Any) -> bool:
    """Whether a file waits to be closed, and no caller waits for the disk, which that would hold up."""
    for index in range(records.UNCLOSED_FILES):
        if atomic_load(address_of(pool, "unclosed") + 8 * index) > 0:
            return not atomic_load(address_of(pool, "replacing"))
    return False


@jit
def close_unclosed(pool: Any) -> None:
    """Close the files that wait for it."""
    for index in range(records.UNCLOSED_FILES):
        entry = address_of(pool, "unclosed") + 8 * index
        file = atomic_load(entry)
        if file > 0 and compare_and_swap(entry, file, -1):
            c.close(file - 1)
            atomic_store(entry, 0)


@jit
def finish_closing(pool: Any) -> None:
    """Close the files that wait for it, and wait for those that helpers are closing."""
    close_unclosed(pool)
    for index in range(records.UNCLOSED_FILES):
        while atomic_load(address_of(pool, "unclosed") + 8 * index) < 0:
            c.usleep(20)
