"""Stopping work that runs on other threads."""

from __future__ import annotations

import contextlib
import threading
import weakref
from typing import Any

from zarr.runtime.forks import fork_safe_lock


class Stopped(BaseException):
    """Unwinds a task whose call has already failed or been cancelled. Callers never see it."""


class Scope:
    """A piece of work that can be stopped, together with all that it started."""

    __slots__ = ("parent", "stop_requested")

    def __init__(self, parent: Scope | None = None) -> None:
        self.parent = parent
        self.stop_requested = False

    @property
    def stopped(self) -> bool:
        """Whether this scope, or one around it, was asked to stop."""
        return self.stop_requested or (self.parent is not None and self.parent.stopped)


class _Current(threading.local):
    scope: Scope | None = None

    def __init__(self) -> None:
        # The locks that this thread has taken. Their `__exit__` can be called any number of times.
        self.locks: set[Any] = set()


current = _Current()


_brief_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()


def brief_lock() -> threading.RLock:
    """A lock that all calls share, and hold for a few steps. It is released after Ctrl-C and in a fork."""
    _brief_locks.add(lock := fork_safe_lock())
    return lock


def release_brief_locks(*others: threading.RLock) -> None:
    """Release those that this thread holds. In Python 3.14, Ctrl-C can skip the end of a `with lock`."""
    for lock in (*_brief_locks, *others):
        with contextlib.suppress(RuntimeError):
            while True:
                lock.release()


def release_locks() -> None:
    """Release what this thread still holds after Ctrl-C, which can strike an `__exit__` before it acts."""
    release_brief_locks()
    while current.locks:
        current.locks.pop().__exit__()


def checkpoint() -> None:
    """Raise Stopped if the work that this thread is doing is no longer wanted."""
    scope = current.scope
    if scope is not None and scope.stopped:
        raise Stopped
