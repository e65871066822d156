"""How many requests a service is sent at once: as many as it takes to hide how long it takes to answer."""

from __future__ import annotations

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from zarr.runtime.machine import spare_descriptors
from zarr.storage.remote.faults import Fault

T = TypeVar("T")

# A service that answers within this time is kept busy by a few requests. A small server takes no more: it
# drops further connections, which are tried again only after a second.
_NEAR_SECONDS, _FEWEST = 3e-3, 4
# For a slower service, one more request is in flight for each such span of its latency.
_SECONDS_PER_REQUEST = 60e-6
# The first answers also wait for our own start-up, and make a near service seem far. So only a few requests
# are in flight until there have been enough to judge by, unless even the quickest took this long.
_AT_FIRST, _FIRST_ANSWERS, _SURELY_FAR_SECONDS = 6, 16, 0.1
# Fewer answers are enough if this process was idle for so long during each, since start-up keeps it busy.
_IDLE_ANSWERS, _IDLE_SECONDS = 4, 0.01
# A bucket is built for load, unlike some web servers.
_AT_FIRST_IN_A_BUCKET = 64
# If no answer comes for this long, twice as many requests may be in flight.
_SILENCE_SECONDS = 0.05
# An answer that took this long, while many others came, points to a dropped connection.
_STALL_SECONDS = 0.9
# A bound that was lowered rises again by one request for each so many answers.
_ANSWERS_PER_STEP = 16


class Window:
    """The requests in flight to one service, from all threads and event loops.

    `busy` holds the windows that have requests in flight, which share the process's descriptors.
    """

    def __init__(self, busy: set[Window], is_bucket: bool = False) -> None:
        self._busy = busy
        self._at_first = _AT_FIRST_IN_A_BUCKET if is_bucket else _AT_FIRST
        self._lock = threading.Lock()
        self._waiting: deque[asyncio.Future[None]] = deque()
        self._running = self._answers = self._idle_answers = 0
        self._next_check = 0.0
        # Requests in flight are limited by the least of three: `_wanted` follows the latency,
        # `_service_limit` is halved when the service throttles, and `_most` follows the free descriptors.
        self._wanted: float = self._at_first
        self._service_limit = self._quickest_at_first = float("inf")
        self._most = self._most_of_all = spare_descriptors() // 2 + 1

    def _has_capacity(self) -> bool:
        share = self._most_of_all / max(len(self._busy), 1)
        return self._running < min(self._wanted, self._service_limit, self._most, share)

    async def send(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Make a request once the window has a free slot."""
        await self._wait_for_slot()
        began, answers, answered = time.monotonic(), self._answers, False
        busy_before = time.process_time() if answers < _FIRST_ANSWERS else None
        try:
            result = await request(*args)
            answered = True
            return result
        except Fault as fault:
            # A connection that fails says nothing about how far away the service is.
            answered = fault.kind is FileNotFoundError
            raise
        finally:
            with self._lock:
                self._running -= 1
                if answered:
                    seconds = time.monotonic() - began
                    if busy_before is not None:
                        self._idle_answers += seconds - (time.process_time() - busy_before) > _IDLE_SECONDS
                    self._learn(seconds, self._answers - answers)
                self._admit()

    def back_off(self) -> None:
        """Send half as many at once, since the service is overloaded."""
        self._service_limit = max(min(self._running + 1, self._service_limit) / 2, _FEWEST)

    def note_small_server(self) -> None:
        """Never send more than a few at once, however long the answers take."""
        self._most = min(self._most, _AT_FIRST)

    def _learn(self, seconds: float, overtaken_by: int) -> None:
        self._answers += 1
        self._service_limit += 1 / _ANSWERS_PER_STEP
        if self._answers <= _FIRST_ANSWERS:
            quickest = self._quickest_at_first = min(self._quickest_at_first, seconds)
            is_far = quickest > (
                _IDLE_SECONDS if self._idle_answers >= _IDLE_ANSWERS else _SURELY_FAR_SECONDS
            )
            is_known = is_far or self._answers == _FIRST_ANSWERS
            wanted = _requests_for_latency(quickest)
            self._wanted = wanted if is_known else min(self._at_first, wanted)
        else:
            # The quickest answer counts, since a slower one may have queued behind our own requests. But it
            # is forgotten bit by bit: it may have come from a cache.
            self._wanted = min(self._wanted + 1 / _ANSWERS_PER_STEP, _requests_for_latency(seconds))
        if seconds > _STALL_SECONDS and overtaken_by > 4 * (self._running + _FEWEST) and self._waiting:
            self.back_off()

    async def _wait_for_slot(self) -> None:
        with self._lock:
            if not self._waiting and self._has_capacity():
                self._running += 1
                self._busy.add(self)
                return
            waiter = asyncio.get_running_loop().create_future()
            self._waiting.append(waiter)
            if time.monotonic() > self._next_check + _SILENCE_SECONDS:
                self._check_later()
        try:
            await waiter
        except BaseException:
            with self._lock:
                if waiter in self._waiting:
                    self._waiting.remove(waiter)
                else:
                    self._running -= 1
                    self._admit()
            raise

    def _admit(self) -> None:
        while self._waiting and self._has_capacity():
            waiter = self._waiting.popleft()
            self._running += 1
            if (loop := waiter.get_loop()) is asyncio._get_running_loop():
                _wake(waiter)
            else:
                with contextlib.suppress(RuntimeError):  # The loop has been closed.
                    loop.call_soon_threadsafe(_wake, waiter)
        if not self._running:
            self._busy.discard(self)

    def _check_later(self) -> None:
        self._next_check = time.monotonic() + _SILENCE_SECONDS
        asyncio.get_running_loop().call_later(_SILENCE_SECONDS, self._grow_if_silent, self._answers)

    def _grow_if_silent(self, answers: int) -> None:
        with self._lock:
            self._next_check = 0
            if self._waiting:
                if answers == self._answers:
                    self._wanted = max(self._wanted, 2 * self._running)
                    self._admit()
                self._check_later()


def _requests_for_latency(seconds: float) -> float:
    """How many requests in flight hide answers that take this long."""
    return _FEWEST + max(seconds - _NEAR_SECONDS, 0) / _SECONDS_PER_REQUEST


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
