"""The one thread pool.

A caller of `for_each` works through its own items, and idle workers join in. So a caller only ever
waits for items that are already running, calls can nest, and a busy pool cannot starve anyone.
Workers join only while fewer threads are busy than there are cores: callers that bring their own
threads, as dask does, get no extra ones to fight with.
"""

from __future__ import annotations

import contextvars
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from zarr.runtime import cancel
from zarr.settings import setting

T = TypeVar("T")
R = TypeVar("R")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_END: Any = object()
_LANE_LENGTH, _LARGEST_WINDOW = 16, 256


def pool_size() -> int:
    """How many threads may work at once."""
    return setting("threading", "max_workers") or setting("codec_pipeline", "max_workers") or _CORES


def closed_gate() -> threading.Lock:
    """A lock for one thread to wait at, and another to open. Ctrl-C can break a Condition or an Event."""
    gate = threading.Lock()
    gate.acquire()
    return gate


class _Job(cancel.Scope):
    """One call of `for_each`."""

    __slots__ = ("context", "error", "function", "gate", "helpers", "items", "items_lock", "open")

    def __init__(self, function: Callable[[Any], object], items: Iterator[Any]) -> None:
        super().__init__(cancel.current.scope)
        self.function, self.items = function, items
        self.items_lock = threading.Lock()
        self.context = contextvars.copy_context()
        self.error: BaseException | None = None
        self.helpers = 0
        # Opened by the last helper to leave, if the caller is waiting by then.
        self.gate = closed_gate()
        self.open = True

    def work(self, leave_if: object = None) -> None:
        """Run items until none is left, the job stops, or `leave_if` becomes true."""
        outer = cancel.current.scope
        try:
            cancel.current.scope = self
            self._take_items(leave_if)
        except BaseException as error:
            self.fail(error)
        finally:
            cancel.current.scope = outer

    def _take_items(self, leave_if: object) -> None:
        # Not in `work`: in Python 3.13.0, Ctrl-C at the end of a `while` skips the `try` or `with` around it.
        while not self.stopped:
            if leave_if:
                return
            with self.items_lock:
                item = next(self.items, _END)
            if item is _END:
                break
            self.function(item)
        self.open = False

    def fail(self, error: BaseException) -> None:
        # The error first, or the Stopped that it causes on another thread could take its place.
        if self.error is None or isinstance(error, KeyboardInterrupt):
            self.error = error
        self.stop_requested, self.open = True, False


class _Pool:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.work_arrived = threading.Condition(self.lock)
        self.jobs: list[_Job] = []
        self.submitted: deque[Callable[[], None]] = deque()
        # Sets of thread ids, not counters, so that Ctrl-C at any moment cannot leave them wrong.
        self.busy: set[int] = set()
        self.workers: set[int] = set()
        self.sleepers = 0
        self.waking = False

    def next_work(self) -> _Job | Callable[[], None] | None:
        size = pool_size()
        if self.submitted:
            return self.submitted[0] if len(self.busy & self.workers) < size else None
        if len(self.busy) < size:
            for job in self.jobs:
                if job.open:
                    return job
        return None

    def wake_one(self) -> None:
        """Get one more worker going if there is work and room. That worker wakes the next."""
        if self.waking or self.next_work() is None:
            return
        if self.sleepers:
            self.work_arrived.notify()
        else:
            try:
                threading.Thread(target=self.serve, name="zarr-worker", daemon=True).start()
            except RuntimeError:
                # No more threads, as in an `atexit` handler. Those that exist can do the work.
                if self.workers or not self.submitted:
                    return
                self.submitted.pop()
                raise
        self.waking = True

    def serve(self) -> None:
        me = threading.get_ident()
        with self.lock:
            self.workers.add(me)
            self.waking = False
        while True:
            self.serve_once(me)

    def serve_once(self, me: int) -> None:
        with self.lock:
            self.busy.discard(me)
            while (work := self.next_work()) is None:
                self.sleepers += 1
                self.work_arrived.wait()
                self.sleepers -= 1
                self.waking = False
            self.busy.add(me)
            if isinstance(work, _Job):
                work.helpers += 1
            else:
                self.submitted.popleft()
            self.wake_one()
        if not isinstance(work, _Job):
            work()
            return
        work.context.copy().run(work.work, self.submitted)
        with self.lock:
            work.helpers -= 1
            if not work.helpers and work not in self.jobs:
                work.gate.release()

    def run(self, job: _Job) -> None:
        me = threading.get_ident()
        was_busy = me in self.busy
        try:
            with self.lock:
                self.busy.add(me)
                self.jobs.append(job)
                self.wake_one()
            job.work()
        except BaseException as error:
            job.fail(error)
        while True:
            try:
                self.finish(job, me, was_busy)
                return
            except KeyboardInterrupt as error:
                job.fail(error)

    def finish(self, job: _Job, me: int, was_busy: bool) -> None:
        with self.lock:
            if job in self.jobs:
                self.jobs.remove(job)
            if job.helpers or not was_busy:
                self.busy.discard(me)
                self.wake_one()
        while job.helpers:
            job.gate.acquire()
        if was_busy:
            with self.lock:
                self.busy.add(me)


_pool = _Pool()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def for_each(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `function` on each item, on this thread and on idle workers.

    Items are taken lazily and in order. The first error, or Ctrl-C, stops the rest, and is raised
    once nothing is running any more.
    """
    iterator = iter(items)
    first = list(itertools.islice(iterator, 2))
    if len(first) < 2:
        for item in first:
            function(item)
        return
    job = _Job(function, itertools.chain(first, iterator))
    _pool.run(job)
    if job.error is not None:
        try:
            raise job.error
        finally:
            job.error = None
    cancel.checkpoint()


def spread(items: Iterable[T]) -> Iterator[T]:
    """The items, lazily, in an order in which those that run at the same time are not neighbours.

    Threads that touch the same fresh page each clear one, and those that write to one folder queue up.
    """
    iterator, lanes = iter(items), pool_size()
    while window := list(itertools.islice(iterator, min(_LANE_LENGTH * lanes, _LARGEST_WINDOW))):
        length = -(-len(window) // lanes)
        for first in range(length):
            yield from window[first::length]


def submit(task: Callable[[], None]) -> None:
    """Run `task`, which must not raise, on a worker, and return at once."""
    with _pool.lock:
        _pool.submitted.append(task)
        _pool.wake_one()


def submit_if_idle(task: Callable[[], None]) -> bool:
    """Like `submit`, but only if a core is free besides the caller's. Returns whether it was."""
    idle = not _pool.submitted and len(_pool.busy | {threading.get_ident()}) < pool_size()
    if idle:
        submit(task)
    return idle


@contextmanager
def blocked() -> Iterator[None]:
    """Lend this thread's place to another worker while it waits for a lock or for the event loop."""
    pool, me = _pool, threading.get_ident()
    if me not in pool.busy:
        yield
        return
    try:
        with pool.lock:
            pool.busy.discard(me)
            pool.wake_one()
        yield
    finally:
        with pool.lock:
            pool.busy.add(me)
