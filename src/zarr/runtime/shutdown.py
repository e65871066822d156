"""Storing what a process still holds in memory when it ends.

`atexit` alone is not enough. Functions that were registered earlier run later, and may write. A forked child
of `multiprocessing` runs none before Python 3.13. A pool ends its workers with SIGTERM.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from zarr.runtime.forks import after_fork, fork_safe_lock
from zarr.runtime.threads import start_thread


class _Shutdown:
    """The work that is left for the end of this process, and the hooks that get it done."""

    def __init__(self) -> None:
        # Whether the work is being done because of SIGTERM, and so perhaps in the middle of a `with` block.
        self.is_terminated = False
        # Each piece of work, and its early step.
        self._work: dict[Callable[[], None], Callable[[], None] | None] = {}
        self._working = fork_safe_lock()
        self._exit_is_hooked = self._thread_is_started = False
        self._pause = 0.0
        # Gets the number of each signal, once SIGTERM is caught.
        self._signal_pipe: int | None = None

    def at_end(self, work: Callable[[], None], early: Callable[[], None] | None = None) -> None:
        """Have `work` called when the process ends, after all of the program's own code. The latest is first.

        `early` is called before the finalizers of `weakref` run at exit, where s3fs closes its connections.

        Raises:
            RuntimeError: It is too late, since Python is being torn down.
        """
        if sys.is_finalizing():
            raise RuntimeError("Python has shut down, so this would never be stored. Write it in `atexit`.")
        self._work[work] = early
        self._hook_exit()
        if sys.version_info < (3, 13) and not self._thread_is_started and _child_process() is not None:
            # Before Python 3.13, a child of `multiprocessing` runs no `atexit` function, but does wait for
            # its threads.
            with contextlib.suppress(RuntimeError):
                start_thread(self._work_after_other_threads, "zarr-exit", daemon=False)
            self._thread_is_started = True

    def withdraw(self, work: Callable[[], None]) -> None:
        """Undo `at_end`."""
        self._work.pop(work, None)

    def pause_at_end(self, seconds: float) -> None:
        """Have Python wait for so long between the last work and its own teardown."""
        self._pause = max(self._pause, seconds)
        self._hook_exit()

    def _hook_exit(self) -> None:
        if not self._exit_is_hooked:
            # The first finalizer registers the exit function of `weakref`, which so runs later than this one.
            weakref.finalize(self, int).detach()
            atexit.register(self._do_early_steps)
            # `id` only makes `atexit` hold the object. As an argument of `_do_early_steps`, it would be kept
            # alive by the traceback of a step that failed, and `_finish` would never be called.
            atexit.register(id, _AfterExitFunctions(self._finish))
            self._exit_is_hooked = True

    def _do_early_steps(self) -> None:
        for early in filter(None, reversed(self._work.copy().values())):
            # The work itself reports a failure.
            with contextlib.suppress(Exception):
                early()

    def _finish(self) -> None:
        self._do_work()
        time.sleep(self._pause)
        self._exit_is_hooked = False

    def _do_work(self) -> None:
        with self._working:
            # Twice, since a writer's last rows may leave changes in a zip archive.
            for _ in range(2):
                for work in reversed(self._work.copy()):
                    self.withdraw(work)
                    try:
                        work()
                    except Exception:
                        print("zarr could not store all changes before the process ended:", file=sys.stderr)
                        traceback.print_exc()

    def _work_after_other_threads(self) -> None:
        while others := [
            thread
            for thread in threading.enumerate()
            if thread.is_alive() and not thread.daemon and thread.name != "zarr-exit"
        ]:
            others[0].join()
        self._do_work()

    def catch_termination(self) -> bool:
        """In a daemonic child, such as a pool's worker, have the work done on SIGTERM too.

        A handler of the program's own is left in charge. Returns False if the child can still be ended
        without notice: on Windows, or because only the main thread can set a handler.
        """
        if (child := _child_process()) is None or not child.daemon:
            return True
        if sys.platform != "win32" and signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
            return True
        if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
            return False
        reader, self._signal_pipe = os.pipe()
        os.set_blocking(self._signal_pipe, False)
        # Not in the handler: the main thread may hold locks that the work needs.
        start_thread(lambda: self._work_on_sigterm(reader), "zarr-sigterm")
        signal.signal(signal.SIGTERM, self._on_sigterm)
        # The handler is not called while the main thread is in C code, or if that began to wait just then.
        if (earlier := signal.set_wakeup_fd(self._signal_pipe, warn_on_full_buffer=False)) != -1:
            signal.set_wakeup_fd(earlier)
        return True

    def _on_sigterm(self, number: int, _: object) -> None:
        assert self._signal_pipe is not None
        os.write(self._signal_pipe, bytes([number]))

    @property
    def _handles_sigterm(self) -> bool:
        return signal.getsignal(signal.SIGTERM) == self._on_sigterm

    def _work_on_sigterm(self, reader: int) -> None:
        while os.read(reader, 1)[0] != signal.SIGTERM or not self._handles_sigterm:
            pass
        self.is_terminated = True
        try:
            self._do_work()
        finally:
            os._exit(128 + signal.SIGTERM)

    def reset_in_child(self) -> None:
        """Leave the parent's work and its SIGTERM to the parent."""
        self._work.clear()
        self._exit_is_hooked, self._thread_is_started, self._pause = False, False, 0.0
        if self._signal_pipe is not None:
            if self._handles_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            if (earlier := signal.set_wakeup_fd(-1)) != self._signal_pipe:
                signal.set_wakeup_fd(earlier)
            self._signal_pipe = None


class _AfterExitFunctions:
    """Calls a function once `atexit` lets go of it, which is when all exit functions have been called."""

    def __init__(self, function: Callable[[], None]) -> None:
        self._function = function

    def __del__(self) -> None:
        self._function()


def _child_process() -> Any:
    """The `multiprocessing.Process` that this is, or None in a main process."""
    module = sys.modules.get("multiprocessing.process")
    return module.current_process() if module and module.parent_process() else None


shutdown = _Shutdown()
after_fork(shutdown.reset_in_child)
