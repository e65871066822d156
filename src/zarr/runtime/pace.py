"""Telling, by the clock, whether a blocking operation mostly waits."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

from zarr.runtime import pool

if sys.platform == "linux":
    import resource

T = TypeVar("T")

# The page cache answers in microseconds, a cold SSD in about this long, a network mount in longer.
_LONG_WAIT_SECONDS = 250e-6
_SLOW = 2


def _preemptions() -> int:
    """How often this thread has had to give up its core, where the system tells. That is no waiting."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw if sys.platform == "linux" else 0


class Pace:
    """How one kind of operation has been going. A slow one lends its thread's place while it runs.

    Two long waits in a row make it slow, since one can be the scheduler's doing. A quick answer undoes it.
    """

    __slots__ = ("long_waits",)

    def __init__(self) -> None:
        # Until it has been seen to be quick, it is under suspicion.
        self.long_waits = 1

    @property
    def is_slow(self) -> bool:
        """Whether it pays to have many of these operations in flight."""
        return self.long_waits >= _SLOW

    def note(self, waited: float, count: int) -> None:
        """Note that `count` operations may have waited this long. The next is then timed more closely."""
        if waited > count * _LONG_WAIT_SECONDS and not self.long_waits:
            self.long_waits = 1

    def run(self, count: int, function: Callable[..., T], *args: Any) -> T:
        """Call a function that does `count` of these operations."""
        start = time.perf_counter()
        if not self.long_waits:
            result = function(*args)
            self.note(time.perf_counter() - start, count)
            return result
        # Threads that were let in for others' waits queue for the GIL, which must not let in yet more.
        alone, cpu_start, preempted = not pool.anyone_waits(), time.thread_time(), _preemptions()
        if self.is_slow:
            with pool.blocked():
                result = function(*args)
        else:
            result = function(*args)
        computed = time.thread_time() - cpu_start
        if time.perf_counter() - start - computed < max(count * _LONG_WAIT_SECONDS, computed):
            self.long_waits = 0
        elif alone and _preemptions() == preempted:
            self.long_waits = _SLOW
        return result
