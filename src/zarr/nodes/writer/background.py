"""A writer's thread, and the bounded memory that passes between it and the producers.

Ctrl-C can strike a producer between any two steps. So a job may be queued twice, and is done once.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
from collections import deque
from collections.abc import Callable, Coroutine, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from zarr.runtime import cancel, driver
from zarr.runtime.shutdown import shutdown
from zarr.runtime.threads import start_thread
from zarr.storage.path import StorePath

T = TypeVar("T")

_POLL_SECONDS = 0.1
# Shards that come to more than this are encoded as their chunks fill, instead of being gathered whole.
_MOST_GATHERED = 16 << 20


class Job:
    """Something for the thread to do. Neighbours in the queue that have the same `work` go to it together."""

    def __init__(self, work: Callable[[Any], None]) -> None:
        self.work, self.is_done = work, False
        # From `Background.take`. They are used again once the job is done.
        self.buffers: list[NDArray[Any]] = []


class Background:
    """Does jobs in order. After one has failed, it drops the rest.

    Args:
        place: Where the array is.
        max_mem: The bound on the buffers that `take` gives.
        loop: The event loop on which to reach a store that needs one, as long as that loop runs.
    """

    def __init__(self, place: StorePath, max_mem: int, loop: asyncio.AbstractEventLoop | None) -> None:
        self._place, self.max_mem, self._loop = place, max_mem, loop
        self.most_gathered = min(max_mem // 2, _MOST_GATHERED)
        self.error: BaseException | None = None
        self._jobs, self._progress = SimpleQueue[Job | None](), SimpleQueue[None]()
        self._last: Job | None = None
        # The background thread only appends to `_returned`. The other fields belong to the producer that
        # holds the lock.
        self._returned: deque[NDArray[Any]] = deque()
        self._spare: dict[tuple[int, np.dtype[Any]], list[NDArray[Any]]] = {}
        self._allocated = 0

    # For producers

    def start(self, flush: Callable[[], None], abandon: Callable[[], None], tidy: Callable[[], None]) -> None:
        """Start the thread. Its last step is `tidy`. The end of the process calls `flush` and `abandon`."""
        self._abandon = abandon
        shutdown.catch_termination()
        serve = functools.partial(contextvars.copy_context().run, self._serve, tidy)
        self._thread = start_thread(serve, "zarr-writer")
        shutdown.at_end(self._at_end, early=flush)

    def _at_end(self) -> None:
        while self._thread.is_alive():
            # `_abandon` is repeated, since it does nothing while a producer is in a call. Its warning can be
            # set to raise, which must not end the wait.
            with contextlib.suppress(Warning):
                self._abandon()
            self._thread.join(_POLL_SECONDS)

    def submit(self, job: Job) -> None:
        """Queue a job, and return at once."""
        self._jobs.put(job)
        self._last = job

    def stop(self) -> None:
        """Let the thread end after the jobs that are queued."""
        self._jobs.put(None)

    def join(self) -> None:
        """Wait for the thread to end, and let go of the memory."""
        self._thread.join()
        self._returned.clear()
        self._spare.clear()

    @property
    def _is_busy(self) -> bool:
        return self._last is not None and not self._last.is_done

    def _wait(self) -> None:
        with contextlib.suppress(Empty):
            self._progress.get(timeout=_POLL_SECONDS)
        cancel.checkpoint()

    def wait_until_idle(self) -> None:
        """Wait for all jobs, and raise the error of one that has failed."""
        while self._is_busy:
            self._wait()
        self.check()

    def check(self) -> None:
        """Raise the error of a job that has failed."""
        if self.error is not None:
            raise self.error

    def take(self, count: int, dtype: np.dtype[Any], evict: Callable[[], bool] | None) -> NDArray[Any]:
        """A flat, uninitialised buffer, once there is room for it, or at once if `evict` is None.

        `evict` is called if waiting cannot make room. It returns whether it has queued any buffers.
        """
        while True:
            is_busy = self._is_busy
            self._collect()
            if spare := self._spare.get((count, dtype)):
                return spare.pop()
            if self._has_capacity(count * dtype.itemsize) or evict is None or not (is_busy or evict()):
                buffer = np.empty(count, dtype)
                self._allocated += buffer.nbytes
                return buffer
            self._wait()
            self.check()

    def wait_for_memory(self, evict: Callable[[], bool]) -> None:
        """Get back within the bound, after buffers that were taken at once."""
        while self._allocated > self.max_mem:
            is_busy = self._is_busy
            self._collect()
            if self._has_capacity(0) or not (is_busy or evict()):
                return
            self._wait()
            self.check()

    def _collect(self) -> None:
        while self._returned:
            buffer = self._returned.popleft()
            if buffer.dtype.hasobject:
                self._allocated -= buffer.nbytes
            else:
                self._spare.setdefault((buffer.size, buffer.dtype), []).append(buffer)

    def _has_capacity(self, nbytes: int) -> bool:
        if self._allocated + nbytes > self.max_mem:
            for spare in self._spare.values():
                while spare and self._allocated + nbytes > self.max_mem:
                    self._allocated -= spare.pop().nbytes
        return self._allocated + nbytes <= self.max_mem

    # For the thread

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block for the result of a coroutine that uses the store."""
        if self._place.store.traits.blocking is None and self._loop is not None and self._loop.is_running():
            return driver.sync(coroutine, self._loop)
        return self._place.run(coroutine)

    def release(self, job: Job) -> None:
        """Give a job's buffers back, which may be before it is done."""
        while job.buffers:
            self._returned.append(job.buffers.pop())
        if self._progress.empty():
            self._progress.put(None)

    def _serve(self, tidy: Callable[[], None]) -> None:
        waiting: deque[Job | None] = deque()
        while True:
            while not waiting or not self._jobs.empty():
                waiting.append(self._jobs.get())
            if (first := waiting[0]) is None:
                tidy()
                return shutdown.withdraw(self._at_end)
            jobs: dict[Job, None] = {}
            while waiting and (job := waiting[0]) is not None and job.work == first.work:
                jobs[job] = None
                waiting.popleft()
            self._do(first.work, [job for job in jobs if not job.is_done])

    def _do(self, work: Callable[[Any], None], jobs: Sequence[Job]) -> None:
        try:
            if jobs and self.error is None:
                work(jobs)
        except Exception as error:
            self.error = error
        except BaseException as error:
            self.error = RuntimeError(f"The writer was stopped by {error!r} while it stored values.")
        for job in jobs:
            self.release(job)
            job.is_done = True
        self._progress.put(None)
