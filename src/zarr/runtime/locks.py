"""Waiting for locks, and locks by name that threads and coroutines share.

Waiters poll, with growing pauses. That lets them be stopped, and lets one lock serve threads and any
number of event loops.
"""

from __future__ import annotations

import asyncio
import math
import random
import time
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from zarr.runtime import cancel, pool
from zarr.runtime.driver import is_inline
from zarr.runtime.forks import after_fork

T = TypeVar("T")

_holders: dict[Hashable, object] = {}
after_fork(_holders.clear)


def pauses(first: float = 1e-4, longest: float = 0.02) -> Iterator[float]:
    """Endless pauses in seconds that grow, and are jittered so that waiters do not move in step."""
    # Not the shared generator: users seed that one, and expect to be its only callers.
    jitter = random.SystemRandom()
    while True:
        yield first * jitter.uniform(0.5, 1)
        first = min(first * 1.5, longest)


def wait_for(attempt: Callable[[], T | None]) -> T:
    """Block until `attempt` gives something other than None."""
    result = attempt()
    if result is not None:
        return result
    with pool.blocked():
        waits = pauses()
        while (result := attempt()) is None:
            cancel.checkpoint()
            time.sleep(next(waits))
        return result


async def sleep(seconds: float) -> None:
    """Wait, with or without an event loop, in a way that can be stopped."""
    if not is_inline():
        return await asyncio.sleep(seconds)
    end = time.monotonic() + seconds
    wait_for(lambda: time.monotonic() >= end or None)


class NamedLock:
    """Excludes all in this process who use the same name. For `with` and `async with`; not re-entrant.

    Past the `deadline`, a time of `time.monotonic`, the block is entered without the lock.
    """

    __slots__ = ("_deadline", "_thread_locks", "name")

    def __init__(self, name: Hashable, deadline: float = math.inf) -> None:
        self.name, self._deadline, self._thread_locks = name, deadline, cancel.current.locks

    def _try(self) -> bool | None:
        return _holders.setdefault(self.name, self) is self or time.monotonic() > self._deadline or None

    def __enter__(self) -> None:
        self._thread_locks.add(self)
        try:
            wait_for(self._try)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        if _holders.get(self.name) is self:
            del _holders[self.name]
        self._thread_locks.discard(self)

    async def __aenter__(self) -> None:
        if is_inline():
            self.__enter__()
            return
        waits = pauses()
        while not self._try():
            await asyncio.sleep(next(waits))

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()
