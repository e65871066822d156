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

from zarr.runtime.forks import after_fork
from zarr.runtime.locks import fork_safe_lock
from zarr.runtime.threads import start_thread

# Whether the work is being done because of SIGTERM, and so perhaps in the middle of a `with` block.
is_terminated = False

# Each piece of work, and its early step.
_work: dict[Callable[[], None], Callable[[], None] | None] = {}
_working = fork_safe_lock()
_exit_is_hooked = _thread_is_started = False
_pause = 0.0
# Gets the number of each signal, once SIGTERM is caught.
_signal_pipe: int | None = None


def at_end(work: Callable[[], None], early: Callable[[], None] | None = None) -> None:
    """Have `work` called when the process ends, after all of the program's own code. The latest goes first.

    `early` is called before the finalizers of `weakref` run at exit, with which s3fs closes its connections.

    Raises:
        RuntimeError: It is too late, since Python is being torn down.
    """
    global _thread_is_started
    if sys.is_finalizing():
        raise RuntimeError("Python has shut down, so this would never be stored. Write it in `atexit`.")
    _work[work] = early
    _hook_exit()
    if sys.version_info < (3, 13) and not _thread_is_started and _child_process() is not None:
        # Before Python 3.13, a child of `multiprocessing` runs no `atexit` function, but does wait for its
        # threads.
        with contextlib.suppress(RuntimeError):
            start_thread(_work_after_other_threads, "zarr-exit", daemon=False)
        _thread_is_started = True


def pause_at_end(seconds: float) -> None:
    """Have Python wait for so long between the last work and its own teardown."""
    global _pause
    _pause = max(_pause, seconds)
    _hook_exit()


def _hook_exit() -> None:
    global _exit_is_hooked
    if not _exit_is_hooked:
        # The first finalizer registers the exit function of `weakref`, which so runs later than this one.
        weakref.finalize(at_end, int).detach()
        atexit.register(_do_early_steps, _AfterExitFunctions())
        _exit_is_hooked = True


def withdraw(work: Callable[[], None]) -> None:
    """Undo `at_end`."""
    _work.pop(work, None)


def _do_early_steps(_: _AfterExitFunctions) -> None:
    for early in filter(None, reversed(_work.copy().values())):
        # The work itself reports a failure.
        with contextlib.suppress(Exception):
            early()


def _do_work() -> None:
    with _working:
        # Twice, since a writer's last rows may leave changes in a zip archive.
        for _ in range(2):
            for work in reversed(_work.copy()):
                withdraw(work)
                try:
                    work()
                except Exception:
                    print("zarr could not store all changes before the process ended:", file=sys.stderr)
                    traceback.print_exc()


class _AfterExitFunctions:
    """`atexit` lets go of the arguments of its functions only when it has called them all."""

    def __del__(self) -> None:
        global _exit_is_hooked
        _do_work()
        time.sleep(_pause)
        _exit_is_hooked = False


def _work_after_other_threads() -> None:
    while others := [
        thread
        for thread in threading.enumerate()
        if thread.is_alive() and not thread.daemon and thread.name != "zarr-exit"
    ]:
        others[0].join()
    _do_work()


def _child_process() -> Any:
    """The `multiprocessing.Process` that this is, or None in a main process."""
    module = sys.modules.get("multiprocessing.process")
    return module.current_process() if module and module.parent_process() else None


def catch_termination() -> bool:
    """In a daemonic child, such as a pool's worker, have the work done on SIGTERM too.

    A handler of the program's own is left in charge. Returns False if the child can still be ended without
    notice: on Windows, or because only the main thread can set a handler.
    """
    global _signal_pipe
    if (child := _child_process()) is None or not child.daemon:
        return True
    if sys.platform != "win32" and signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        return True
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        return False
    reader, _signal_pipe = os.pipe()
    os.set_blocking(_signal_pipe, False)
    # Not in the handler: the main thread may hold locks that the work needs.
    start_thread(lambda: _work_on_sigterm(reader), "zarr-sigterm")
    signal.signal(signal.SIGTERM, _on_sigterm)
    # The handler is not called while the main thread is in C code, or if that began to wait just then.
    if (earlier := signal.set_wakeup_fd(_signal_pipe, warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(earlier)
    return True


def _on_sigterm(number: int, _: object) -> None:
    assert _signal_pipe is not None
    os.write(_signal_pipe, bytes([number]))


def _work_on_sigterm(reader: int) -> None:
    global is_terminated
    while os.read(reader, 1)[0] != signal.SIGTERM or signal.getsignal(signal.SIGTERM) is not _on_sigterm:
        pass
    is_terminated = True
    try:
        _do_work()
    finally:
        os._exit(128 + signal.SIGTERM)


def _reset_in_child() -> None:
    global _exit_is_hooked, _thread_is_started, _pause, _signal_pipe
    _work.clear()
    _exit_is_hooked, _thread_is_started, _pause = False, False, 0.0
    if _signal_pipe is not None:
        if signal.getsignal(signal.SIGTERM) is _on_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if (earlier := signal.set_wakeup_fd(-1)) != _signal_pipe:
            signal.set_wakeup_fd(earlier)
        _signal_pipe = None


after_fork(_reset_in_child)
