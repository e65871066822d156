"""The one thread pool.

A caller of `for_each` works through its own items, and idle workers join in. So a caller only ever
waits for items that are already running, calls can nest, and a busy pool cannot starve anyone.
Workers join only while fewer threads are computing than there are cores. A thread that waits, for a lock
or for a slow disk, does not count, so the slower the disk, the more operations are in flight.

Ctrl-C can strike a caller between any two steps. So callers take no lock of the pool's, wake workers
with one atomic `put`, and change no state but their own.
"""

from __future__ import annotations

import contextlib
import contextvars
import itertools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from zarr.runtime import cancel
from zarr.runtime.forks import after_fork
from zarr.runtime.machine import CORES, spare_descriptors
from zarr.runtime.threads import start_thread
from zarr.settings import setting

T = TypeVar("T")

_END: Any = object()
# Beyond this many, threads that wait for a file system mostly queue for the GIL.
_MOST_WAITING = 64
# Each thread can have this many files open.
_FILES_PER_THREAD = 4
_IDLE_SECONDS = 10.0


def pool_size() -> int:
    """How many threads may compute at once."""
    return setting("threading", "max_workers") or setting("codec_pipeline", "max_workers") or CORES


def most_waiting() -> int:
    """How many threads may wait for a file system at once."""
    most: int = min(setting("async", "concurrency") or _MOST_WAITING, _MOST_WAITING)
    return min(most, spare_descriptors() // _FILES_PER_THREAD)


class _Job(cancel.Scope):
    """One call of `for_each`."""

    __slots__ = ("context", "error", "function", "helpers", "items", "items_lock", "left", "most", "open")

    def __init__(self, function: Callable[[Any], object], items: Iterator[Any], most: int) -> None:
        super().__init__(cancel.current.scope)
        self.function, self.items, self.most = function, items, most
        self.items_lock = threading.RLock()
        self.context = contextvars.copy_context()
        self.error: BaseException | None = None
        self.helpers: set[int] = set()
        # Gets a token from each helper that leaves.
        self.left: SimpleQueue[None] = SimpleQueue()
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
        if isinstance(error, KeyboardInterrupt):
            cancel.release_brief_locks(self.items_lock)


class _Pool:
    def __init__(self) -> None:
        self.jobs: list[_Job] = []
        self.submitted: deque[Callable[[], None]] = deque()
        # Sets of thread ids, not counters, so that a step that is repeated or skipped does no lasting harm.
        self.busy: set[int] = set()
        self.waiting: set[int] = set()
        self.workers: set[int] = set()
        # The inbox of each sleeping worker. The last one slept least, so its memory is still in the cache.
        self.idle: list[SimpleQueue[None]] = []
        # Only workers take this lock.
        self.choosing = threading.Lock()

    def next_work(self) -> _Job | Callable[[], None] | None:
        if self.submitted:
            with contextlib.suppress(IndexError):
                return self.submitted[0] if len(self.busy & self.workers) < pool_size() else None
        if (
            self.jobs
            and len(self.busy) < pool_size()
            and (not self.waiting or len(self.waiting) < most_waiting())
        ):
            # The job with the fewest helpers, since those of one job may queue for one folder.
            wanting = [job for job in self.jobs[:] if job.open and len(job.helpers) + 1 < job.most]
            return min(wanting, key=lambda job: len(job.helpers), default=None)
        return None

    def wake_one(self) -> None:
        """Get one more worker going if there is work and a free core. That worker wakes the next."""
        if self.next_work() is None:
            return
        for inbox in self.idle[-1:]:
            if inbox.empty():
                inbox.put(None)
            return
        try:
            start_thread(self.serve, "zarr-worker")
        except RuntimeError:
            # No more threads, as in an `atexit` handler. The workers that exist, or else the caller, do it.
            with contextlib.suppress(IndexError):
                while not self.workers:
                    self.submitted.popleft()()

    def serve(self) -> None:
        me, inbox = threading.get_ident(), SimpleQueue[None]()
        self.workers.add(me)
        while self.serve_once(me, inbox):
            pass

    def serve_once(self, me: int, inbox: SimpleQueue[None]) -> bool:
        """Do one piece of work, or sleep until there may be one. False if this worker is not needed."""
        # The worker counts as idle before it checks for work, so that work that arrives after the check wakes
        # it.
        self.idle.append(inbox)
        work = self.take_work(me)
        if work is None:
            return self.sleep(me, inbox)
        self.idle.remove(inbox)
        self.wake_one()
        if isinstance(work, _Job):
            if work.open:
                work.context.copy().run(work.work, self.submitted)
            work.helpers.discard(me)
            work.left.put(None)
        else:
            work()
        return True

    def take_work(self, me: int) -> _Job | Callable[[], None] | None:
        with self.choosing:
            self.busy.discard(me)
            work = self.next_work()
            if work is not None:
                self.busy.add(me)
                if isinstance(work, _Job):
                    work.helpers.add(me)
                else:
                    self.submitted.popleft()
            return work

    def sleep(self, me: int, inbox: SimpleQueue[None]) -> bool:
        try:
            inbox.get(timeout=_IDLE_SECONDS)
            surplus = False
        except Empty:
            surplus = len(self.workers) > pool_size()
        self.idle.remove(inbox)
        if surplus:
            self.workers.discard(me)
            self.wake_one()
        return not surplus

    def run(self, job: _Job) -> None:
        me = threading.get_ident()
        stays_busy = cancel.current.scope is not None and me in self.busy
        try:
            self.busy.add(me)
            self.jobs.append(job)
            self.wake_one()
            job.work()
        except BaseException as error:
            job.fail(error)
        while True:
            try:
                self.finish(job, me, stays_busy)
                return
            except KeyboardInterrupt as error:
                job.fail(error)

    def finish(self, job: _Job, me: int, stays_busy: bool) -> None:
        job.open = False
        # Not `in`, which without the GIL can miss an item while another is removed.
        with contextlib.suppress(ValueError):
            self.jobs.remove(job)
        if job.helpers or not stays_busy:
            self.busy.discard(me)
            self.wake_one()
        while job.helpers:
            job.left.get()
        if stays_busy:
            self.busy.add(me)
        else:
            self.waiting.discard(me)


_pool = _Pool()


def _start_afresh() -> None:
    global _pool
    _pool = _Pool()


after_fork(_start_afresh)


def for_each(function: Callable[[T], object], items: Iterable[T], most: int = 1 << 30) -> None:
    """Call `function` on each item, on this thread and on idle workers, at most `most` at a time.

    Items are taken lazily and in order. The first error, or Ctrl-C, stops the rest, and is raised
    once nothing is running any more.
    """
    iterator = iter(items)
    first = list(itertools.islice(iterator, 2))
    if len(first) < 2:
        for item in first:
            function(item)
        return
    job = _Job(function, itertools.chain(first, iterator), most)
    _pool.run(job)
    if job.error is not None:
        try:
            raise job.error
        finally:
            job.error = None
    cancel.checkpoint()


def submit(task: Callable[[], None]) -> None:
    """Run `task`, which must not raise, on a worker, and return at once. Without any, it runs here."""
    _pool.submitted.append(task)
    _pool.wake_one()


def anyone_waits() -> bool:
    """Whether any thread has lent its place."""
    return bool(_pool.waiting)


@contextlib.contextmanager
def blocked() -> Iterator[None]:
    """Lend this thread's place to another worker while it waits: for a lock, a disk or the event loop."""
    pool, me = _pool, threading.get_ident()
    if me not in pool.busy:
        yield
        return
    try:
        pool.waiting.add(me)
        pool.busy.discard(me)
        pool.wake_one()
        yield
    finally:
        # After Ctrl-C, the garbage collector may end this block, when the job is long over.
        if me in pool.waiting:
            pool.busy.add(me)
            pool.waiting.discard(me)
