"""Running coroutines for callers that block.

Logic is written once, as coroutines. `run` steps one on the caller's own thread ("inline"), which
costs microseconds, and there `offload` simply calls its function. A coroutine that is about to need
an event loop says so with `await use_loop()`, and the rest of it moves to the background loop.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import sys
import threading
import time
import types
from collections.abc import AsyncIterable, Awaitable, Callable, Coroutine, Generator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from zarr.runtime import cancel, pool
from zarr.runtime.forks import after_fork, fork_safe_lock
from zarr.runtime.threads import start_thread
from zarr.settings import setting

# fsspec imports this, which fails once the main thread has ended, as in an `atexit` function.
with contextlib.suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

T = TypeVar("T")

_MOVE_TO_LOOP = object()
_LONGEST_TURN_SECONDS = 1e-3


class _State(threading.local):
    inline = False
    last_turn = 0.0


_state = _State()


class _Background:
    """The event loop on which blocking callers reach stores that need one."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = fork_safe_lock()
        # A forked child must not close its parent's loop: they share the selector.
        self._inherited: list[object] = []

    def reset_in_child(self) -> None:
        self._inherited.append(self._loop)
        self._loop = None

    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is not None:
            return self._loop
        with self._lock:
            if self._loop is None:
                loop = _new_loop()
                if not getattr(sys, "_is_gil_enabled", lambda: True)():
                    _keep_waking(loop)
                try:
                    start_thread(loop.run_forever, "zarr-loop")
                except RuntimeError:
                    loop.close()
                    raise
                self._loop = loop
            return self._loop


_background = _Background()
after_fork(_background.reset_in_child)


def background_loop() -> asyncio.AbstractEventLoop:
    """The event loop of blocking callers. Raises RuntimeError if its thread cannot be started."""
    return _background.loop()


def _new_loop() -> asyncio.AbstractEventLoop:
    keep_executor_at_exit(loop := asyncio.new_event_loop())
    return loop


def keep_executor_at_exit(loop: asyncio.AbstractEventLoop) -> None:
    """Make `asyncio.to_thread` and the look-up of hosts work on a loop even in an `atexit` function."""
    if "run_in_executor" in vars(loop):
        return
    usual = loop.run_in_executor

    def run_in_executor(executor: Any, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        try:
            return usual(executor, function, *args)
        except RuntimeError:
            # asyncio's own executor takes nothing once the main thread has ended.
            if executor is not None:
                raise
            return loop.create_task(offload(function, *args))

    vars(loop)["run_in_executor"] = run_in_executor


def _keep_waking(loop: asyncio.AbstractEventLoop) -> None:
    """Without the GIL, a result that was made on the loop's thread is freed only when that thread runs."""
    loop.call_later(0.5, _keep_waking, loop, context=contextvars.Context())


def is_inline() -> bool:
    """Whether the running coroutine is being stepped by `run`, and so may block but not suspend."""
    return _state.inline


@types.coroutine
def use_loop() -> Generator[object, None, None]:
    """Make sure that the rest of the awaiting coroutine runs on an event loop."""
    if _state.inline:
        yield _MOVE_TO_LOOP


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that awaits `use_loop()` before anything that may suspend."""
    context = contextvars.copy_context()
    was_inline = _state.inline
    try:
        _state.inline = True
        request = context.run(coroutine.send, None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except KeyboardInterrupt:
        if not was_inline:
            cancel.release_locks()
        raise
    finally:
        _state.inline = was_inline
    if request is not _MOVE_TO_LOOP:
        coroutine.close()
        raise RuntimeError(f"{coroutine!r} suspended without an event loop; it must await use_loop() first.")
    return _run_on_loop(coroutine, None, context, setting("async", "timeout"))


def step(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends, since all that it awaits blocks."""
    was_inline = _state.inline
    try:
        _state.inline = True
        coroutine.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    finally:
        _state.inline = was_inline
    coroutine.close()
    raise RuntimeError(f"{coroutine!r} suspended without an event loop.")


def sync(
    coro: Awaitable[T],
    loop: asyncio.AbstractEventLoop | None = None,
    timeout: float | None = None,
) -> T:
    """The result of any coroutine, run on `loop` or on the background loop.

    After `timeout` seconds (by default the setting `async.timeout`) it is cancelled and
    TimeoutError is raised. Raises RuntimeError when called from that loop's own thread.
    """
    timeout = setting("async", "timeout") if timeout is None else timeout
    coro = coro if asyncio.iscoroutine(coro) else _awaiting(coro)
    return _run_on_loop(coro, loop, contextvars.copy_context(), timeout)


def _run_on_loop(
    coroutine: Coroutine[Any, Any, T],
    loop: asyncio.AbstractEventLoop | None,
    context: contextvars.Context,
    timeout: float | None,
) -> T:
    with contextlib.suppress(RuntimeError):
        loop = loop or background_loop()
    if loop is None:
        return _run_on_this_thread(coroutine, context, timeout)
    if asyncio._get_running_loop() is loop or loop.is_closed():
        coroutine.close()
        raise RuntimeError(
            "Cannot block on an event loop that is closed, or from within it. Use the async API."
        )
    done = _Done()
    tasks: list[asyncio.Future[T]] = []

    def start() -> None:
        tasks.append(loop.create_task(coroutine, context=context))
        tasks[0].add_done_callback(done.set)

    def stop() -> None:
        if tasks:
            tasks[0].cancel()
        else:
            coroutine.close()
            done.set()

    with pool.blocked():
        try:
            loop.call_soon_threadsafe(start)
            _wait(done, timeout)
        except BaseException:
            # Nothing may be written after the caller has seen the exception.
            loop.call_soon_threadsafe(stop)
            done.wait(None)
            if tasks and not tasks[0].cancelled():
                tasks[0].exception()
            raise
    return tasks.pop().result()


def _run_on_this_thread(
    coroutine: Coroutine[Any, Any, T], context: contextvars.Context, timeout: float | None
) -> T:
    """For when no thread can be started, as while Python 3.12 exits."""
    was_inline, _state.inline = _state.inline, False
    try:
        with contextlib.closing(_new_loop()) as loop:
            task = loop.create_task(coroutine, context=context)
            return loop.run_until_complete(asyncio.wait_for(task, timeout))
    finally:
        _state.inline = was_inline


async def _awaiting(awaitable: Awaitable[T]) -> T:
    return await awaitable


class _Done:
    """An event for one waiter. Ctrl-C in `threading.Event.wait` can leave it locked against `set`."""

    def __init__(self) -> None:
        self._is_set, self._tokens = False, SimpleQueue[None]()

    def set(self, _: object = None) -> None:
        self._is_set = True
        self._tokens.put(None)

    def wait(self, seconds: float | None) -> bool:
        """Whether it was set within the time."""
        if not self._is_set:
            with contextlib.suppress(Empty):
                self._tokens.get(timeout=seconds)
        return self._is_set


def _wait(done: _Done, timeout: float | None) -> None:
    if timeout is not None:
        if not done.wait(min(max(timeout, 0), threading.TIMEOUT_MAX)):
            raise TimeoutError(f"The call did not finish within {timeout} s (the setting async.timeout).")
        return
    while not done.wait(0.2):
        cancel.checkpoint()


async def offload(function: Callable[..., T], *args: Any) -> T:
    """Call a blocking function without blocking the event loop.

    If the awaiting task is cancelled, the function is asked to stop and is waited for.
    """
    if _state.inline:
        return function(*args)
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[None] = loop.create_future()
    context, scope = contextvars.copy_context(), cancel.Scope()
    results: list[T] = []
    errors: list[BaseException] = []
    ended = False

    def wake() -> None:
        nonlocal ended
        ended = True
        if not finished.done():
            finished.set_result(None)

    def call() -> None:
        cancel.current.scope = scope
        try:
            cancel.checkpoint()
            results.append(context.run(function, *args))
        except BaseException as error:
            errors.append(error)
        cancel.current.scope = None
        if not loop.is_closed():
            loop.call_soon_threadsafe(wake)

    try:
        pool.submit(call)
        await finished
    except BaseException as error:
        scope.stop_requested = True
        if isinstance(error, asyncio.CancelledError) and not ended:
            finished = loop.create_future()
            await wait_despite_cancellation([finished])
        raise
    if errors:
        raise errors.pop()
    return results.pop()


async def take_turns() -> None:
    """Let the event loop's other tasks run, if awaits that never suspended have held it for a while."""
    if not _state.inline and time.perf_counter() - _state.last_turn > _LONGEST_TURN_SECONDS:
        await asyncio.sleep(0)
        _state.last_turn = time.perf_counter()


async def wait_despite_cancellation(futures: list[asyncio.Future[Any]]) -> None:
    """Wait until all are done, for a caller that is about to raise anyway."""
    while not all(future.done() for future in futures):
        try:
            await asyncio.wait(futures)
        except asyncio.CancelledError:
            continue


async def collect(data: AsyncIterable[T]) -> tuple[T, ...]:
    """All that an async iterator yields."""
    return tuple([item async for item in data])
