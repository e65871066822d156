"""Iterators whose reads run on an event loop while their consumer works.

A loop is written once, as a generator of `Steps`: it yields its results, and a `Job` whenever it has to
wait for one. `Blocking` and `Awaited` differ only in how they wait.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Self, TypeAlias, TypeVar

from zarr.runtime import driver

T = TypeVar("T")
Steps: TypeAlias = Generator[Any, None, None]


class Job:
    """A coroutine that runs on an event loop from now on."""

    def __init__(self, loop: asyncio.AbstractEventLoop, work: Coroutine[Any, Any, Any]) -> None:
        self._loop = loop
        self._task: asyncio.Task[Any] | None = None
        if asyncio._get_running_loop() is loop:
            self._start(work)
        else:
            loop.call_soon_threadsafe(self._start, work)

    def _start(self, work: Coroutine[Any, Any, Any]) -> None:
        self._task = self._loop.create_task(work)
        # An error in what was never asked for is not worth a line in the log.
        self._task.add_done_callback(lambda task: task.cancelled() or task.exception())

    @property
    def is_done(self) -> bool:
        """Whether it has ended, in any way."""
        return self._task is not None and self._task.done()

    async def wait(self) -> None:
        """Return once it has ended. Await this on the job's loop. Cancelling it leaves the job running."""
        assert self._task is not None
        await asyncio.wait([self._task])

    def result(self) -> Generator[Job, None, Any]:
        """For `yield from`: what the coroutine returns or raises."""
        while not self.is_done:
            yield self
        assert self._task is not None
        return self._task.result()

    def cancel(self) -> None:
        """Ask it to stop, without waiting: the garbage collector may call this, on any thread."""
        with contextlib.suppress(RuntimeError):  # The loop is closed.
            self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())


class Jobs:
    """The jobs of one iterator."""

    def __init__(self, blocks: bool) -> None:
        self._blocks = blocks
        self._started: list[Job] = []

    def start(self, work: Coroutine[Any, Any, Any]) -> Job:
        """Run a coroutine beside the consumer."""
        job = Job(driver.background_loop() if self._blocks else asyncio.get_running_loop(), work)
        self._started = [*self.running(), job]
        return job

    def call(self, function: Callable[..., T], *args: Any) -> Generator[Job, None, T]:
        """For `yield from`: the result of a function that is too slow to be called on an event loop."""
        if self._blocks:
            return function(*args)
        result: T = yield from self.start(driver.offload(function, *args)).result()
        return result

    def running(self) -> list[Job]:
        """Those that have not ended."""
        return [job for job in self._started if not job.is_done]

    def stopped_after(self, steps: Steps) -> Steps:
        """The steps, whose jobs are cancelled when they end, fail or are dropped."""
        process = os.getpid()
        try:
            for step in steps:
                yield step
                if os.getpid() != process:
                    raise RuntimeError(
                        "This iterator was started before the process was forked, and its reads stayed with "
                        "the parent. Make it in the worker, such as in the `__iter__` of a dataset."
                    )
        finally:
            steps.close()
            self._started = self.running() if os.getpid() == process else []
            for job in self._started:
                job.cancel()


class Blocking:
    """An iterator that reads ahead. Nothing is read before its first item is asked for."""

    def __init__(self, steps: Callable[[Jobs], Steps]) -> None:
        self._jobs = Jobs(blocks=True)
        self._steps = self._jobs.stopped_after(steps(self._jobs))

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while type(step := next(self._steps)) is Job:
            driver.sync(step.wait())
        return step

    def close(self) -> None:
        """Stop reading, and wait until nothing is running. Dropping the iterator stops it too."""
        self._steps.close()
        for job in self._jobs.running():
            driver.sync(job.wait())


class Awaited:
    """An asynchronous iterator that reads ahead. A wait for an item can be cancelled without losing it."""

    def __init__(self, steps: Callable[[Jobs], Steps]) -> None:
        self._jobs = Jobs(blocks=False)
        self._steps = self._jobs.stopped_after(steps(self._jobs))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        # The reads share the consumer's loop, and would stand still for as long as results are ready.
        await asyncio.sleep(0)
        for step in self._steps:
            if type(step) is not Job:
                return step
            await step.wait()
        raise StopAsyncIteration

    async def aclose(self) -> None:
        """Stop reading, and wait until nothing is running. Dropping the iterator stops it too."""
        self._steps.close()
        for job in self._jobs.running():
            await job.wait()
