"""The one hook that resets this library's state in a forked child, where only the forking thread lives on."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any


class _ForkHook:
    def __init__(self) -> None:
        self._resets: list[Callable[[], object]] = []
        self._locks: set[weakref.ref[Any]] = set()

    def after_fork(self, reset: Callable[[], object]) -> None:
        """Have a function called in each forked child, after those that were registered earlier."""
        self._resets.append(reset)

    def fork_safe_lock(self) -> threading.RLock:
        """A lock that is free in a forked child, where the thread that held it does not exist."""
        lock = threading.RLock()
        self._locks.add(weakref.ref(lock, self._locks.discard))
        return lock

    def reset_all(self) -> None:
        for reference in self._locks.copy():
            if (lock := reference()) is not None:
                lock._at_fork_reinit()
        for reset in self._resets:
            reset()


_hook = _ForkHook()
after_fork, fork_safe_lock = _hook.after_fork, _hook.fork_safe_lock

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_hook.reset_all)
