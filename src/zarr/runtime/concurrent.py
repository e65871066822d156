"""Many awaits at once, within a bound."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, TypeVar

from zarr.runtime.driver import is_inline, wait_despite_cancellation
from zarr.settings import setting

T = TypeVar("T")
R = TypeVar("R")

_UNLIMITED = 1 << 16
_STARTED_AT_ONCE = 4
_END: Any = object()
# How long a started write may take to finish once its call has failed.
_GRACE_SECONDS = 30.0


def concurrency(bytes_each: int = 0) -> int:
    """How many requests may be in flight, if each holds `bytes_each` bytes."""
    limit: int = setting("async", "concurrency") or _UNLIMITED
    return max(1, min(limit, setting("async", "max_bytes_in_flight") // max(bytes_each, 1)))


class ByteBudget:
    """Keeps what one call has in flight within `async.max_bytes_in_flight`. A larger need runs alone."""

    def __init__(self) -> None:
        self._total: int = setting("async", "max_bytes_in_flight")
        self._used = 0
        self._queue = asyncio.Lock()
        self._released = asyncio.Event()

    @contextlib.asynccontextmanager
    async def hold(self, size: int) -> AsyncIterator[None]:
        """Wait, in order of arrival, until `size` bytes are free, and reserve them for this block."""
        async with self._queue:
            while self._used and self._used + size > self._total:
                self._released.clear()
                await self._released.wait()
            self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._released.set()


async def for_each_concurrently(
    function: Callable[[T], Awaitable[object]],
    items: Iterable[T],
    *,
    limit: int | None = None,
    writes: bool = False,
) -> None:
    """Await `function` on each item, `limit` at a time, taking the items lazily.

    The first error, or a cancellation, stops the rest, and is raised once nothing is running. With
    `writes`, calls that have started are left to finish, since a cancelled request may still land.
    """
    iterator = iter(items)
    if is_inline():
        for item in iterator:
            await function(item)
        return
    first = list(itertools.islice(iterator, 2))
    if len(first) < 2 and not writes:
        for item in first:
            await function(item)
        return
    iterator = itertools.chain(first, iterator)
    failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()

    async def lane(item: T) -> None:
        try:
            while item is not _END and not failure.done():
                await function(item)
                item = next(iterator, _END)
        except Exception as error:
            if not failure.done():
                failure.set_result(error)

    lanes: list[asyncio.Future[Any]] = []
    try:
        for _, item in zip(range(limit or concurrency()), iterator):
            lanes.append(asyncio.ensure_future(lane(item)))
            # Let the tasks that have started send their requests. Otherwise all would encode a chunk before
            # any sent one.
            if len(lanes) % _STARTED_AT_ONCE == 0:
                await asyncio.sleep(0)
                if failure.done():
                    break
        everything: asyncio.Future[Any] = asyncio.gather(*lanes, return_exceptions=True)
        await asyncio.wait([everything, failure], return_when=asyncio.FIRST_COMPLETED)
        if failure.done():
            raise failure.result()
        for finished in lanes:
            finished.result()
    except BaseException:
        failure.cancel()
        await _stop(lanes, _GRACE_SECONDS if writes else 0)
        raise


async def beside(work: Awaitable[None], check: Awaitable[None]) -> None:
    """Await `work` while `check` runs. An error of the check comes first, since it may explain the work's."""
    checking = asyncio.ensure_future(check)
    try:
        await work
    except Exception:
        await checking
        raise
    except BaseException:
        await _stop([checking], 0)
        if not checking.cancelled():
            checking.exception()
        raise
    await checking


async def uninterrupted(write: Awaitable[None]) -> None:
    """Await one write. A cancellation waits for it, since a cancelled request may still land."""
    if is_inline():
        return await write
    task = asyncio.ensure_future(write)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await _stop([task], _GRACE_SECONDS)
        if not task.cancelled():
            task.exception()
        raise


async def _stop(lanes: list[asyncio.Future[Any]], grace: float) -> None:
    def cancel_all() -> None:
        for lane in lanes:
            lane.cancel()

    timer = asyncio.get_running_loop().call_later(grace, cancel_all)
    await wait_despite_cancellation(lanes)
    timer.cancel()


async def map_concurrently(
    function: Callable[[T], Awaitable[R]],
    items: Iterable[T],
    *,
    limit: int | None = None,
    writes: bool = False,
) -> list[R]:
    """Like `for_each_concurrently`, but returns the results, in the order of the items."""
    items = list(items)
    results: list[Any] = [None] * len(items)

    async def call(position: int) -> None:
        results[position] = await function(items[position])

    await for_each_concurrently(call, range(len(items)), limit=limit, writes=writes)
    return results
