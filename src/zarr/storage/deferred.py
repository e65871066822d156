"""Work on a store that is put off until its writer pauses."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable

from zarr.abc.store import Store
from zarr.runtime.forks import after_fork
from zarr.runtime.shutdown import shutdown
from zarr.runtime.threads import start_thread

_waiting: set[Deferred] = set()

after_fork(_waiting.clear)


class Deferred:
    """Runs `work` once: when `pause` seconds pass without a call of `put_off`, or when the process ends."""

    def __init__(self, store: Store, name: str, pause: float, work: Callable[[], object]) -> None:
        self.store, self.name, self._pause, self._work = store, name, pause, work
        self._working, self._done = threading.Lock(), threading.Event()
        self.put_off()
        shutdown.at_end(self.finish)
        shutdown.catch_termination()
        _waiting.add(self)
        # No thread can be started while Python exits. Then `shutdown` calls `finish`.
        with contextlib.suppress(RuntimeError):
            start_thread(self._finish_after_pause, "zarr-deferred")

    def put_off(self) -> None:
        """Start the pause again."""
        self._due = time.monotonic() + self._pause

    def finish(self) -> None:
        """Do the work now, or wait for the thread that is doing it."""
        with self._working:
            if not self._done.is_set():
                try:
                    self._work()
                finally:
                    self._done.set()
                    _waiting.discard(self)
                    shutdown.withdraw(self.finish)

    def _finish_after_pause(self) -> None:
        while (left := self._due - time.monotonic()) > 0 and not self._done.wait(left):
            pass
        self.finish()


def waiting() -> list[Deferred]:
    """All the work that is not done yet."""
    return list(_waiting.copy())


def finish_deferred(store: Store) -> None:
    """Block until the work that was put off for a store is done."""
    for deferred in waiting():
        if deferred.store is store:
            deferred.finish()
