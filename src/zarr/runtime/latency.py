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
LONG_WAIT_SECONDS = 250e-6
# One slow call may only have waited for the GIL. After this many in a row, the storage is probably slow, or
# certainly.
_DOUBTFUL, _CERTAIN = 3, 10


def _preemptions() -> int:
    """How often this thread has had to give up its core, where the system tells. That is no waiting."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nivcsw if sys.platform == "linux" else 0


class Latency:
    """Whether one kind of operation is slow. While a slow one runs, the pool may start another thread.

    It is slow once the whole process has stood still for it, or once it has waited many times in a row.
    One quick answer undoes that. On a network mount it starts as slow, and it takes many quick answers in a
    row, since the kernel's read-ahead gives some.
    """

    __slots__ = ("_quick_answers", "_quick_answers_needed", "is_slow", "long_waits")

    def __init__(self, is_networked: bool = False) -> None:
        self.is_slow, self.long_waits = is_networked, _CERTAIN if is_networked else _DOUBTFUL
        self._quick_answers, self._quick_answers_needed = 0, _CERTAIN if is_networked else 1

    @property
    def is_quick(self) -> bool:
        """Whether it has been seen not to wait, as a rule."""
        return self.long_waits < _DOUBTFUL

    def note(self, waited: float, count: int) -> None:
        """Note that `count` operations have waited for this long at most."""
        self.long_waits = self.long_waits + 1 if waited > count * LONG_WAIT_SECONDS else 0

    def run(self, count: int, function: Callable[..., T], *args: Any) -> T:
        """Call a function that does `count` of these operations."""
        start = time.perf_counter()
        if not (self.long_waits or self.is_slow):
            result = function(*args)
            self.note(time.perf_counter() - start, count)
            return result
        if self.is_slow:
            computed = -time.thread_time()
            with pool.blocked():
                result = function(*args)
            computed += time.thread_time()
            was_quick = time.perf_counter() - start - computed < max(count * LONG_WAIT_SECONDS, computed)
            self._quick_answers = self._quick_answers + 1 if was_quick else 0
            if self._quick_answers >= self._quick_answers_needed:
                self.is_slow, self.long_waits, self._quick_answers = False, 0, 0
            return result
        # Threads that were started because others wait for the storage queue for the GIL. That wait must not
        # count as latency, which would start yet more threads.
        alone, preempted = not pool.anyone_waits(), _preemptions()
        thread_start, process_start = time.thread_time(), time.process_time()
        result = function(*args)
        computed, taken = time.thread_time() - thread_start, time.perf_counter() - start
        long = max(count * LONG_WAIT_SECONDS, computed)
        if taken - computed < long:
            self.is_slow, self.long_waits = False, 0
        elif alone and _preemptions() == preempted:
            self.long_waits += 1
            if self.long_waits >= _CERTAIN or taken - (time.process_time() - process_start) > long:
                self.is_slow, self.long_waits = True, _CERTAIN
        return result
