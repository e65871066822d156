"""Getting the compiled loop into this process. No call waits for the compiler.

If the loop has been built, the first call that can use it loads it. If not, that call starts a build in a
process of its own, and the interpreted executor serves until the file is there.
"""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
import sys
import threading
import time
from pathlib import Path

from zarr.engine.compiled import object_file
from zarr.engine.compiled.threads import Loop
from zarr.runtime.forks import after_fork
from zarr.settings import setting

# How often to look for the file, after how long a build counts as dead, and when a failed one is tried again.
_CHECK_SECONDS, _BUILD_SECONDS, _RETRY_SECONDS = 1.0, 15 * 60, 24 * 3600
# The shell ends at once, so the build outlasts a short script and is no child for it to wait for. A build
# that crashes can neither say so nor remove its lock.
_IN_BACKGROUND = """
failure=$1 lock=$2; shift 2
(nice "$@" || { echo "The build ended with status $?." >> "$failure"; rm -f "$lock"; }) &
"""
_INSTALL = "the `fast` extra, which has Numba, is not installed"


class _State:
    def __init__(self) -> None:
        self.loop: Loop | None = None
        self.reason, self.next_check = "", 0.0
        self.loading = threading.Lock()
        self.was_forked_while_loading = False


_state = _State()


def _reset_in_child() -> None:
    # The thread that was loading is gone, and may have taken llvmlite's locks with it.
    _state.was_forked_while_loading |= _state.loading.locked()
    _state.loading = threading.Lock()
    if _state.loop is not None:
        _state.loop.forget_threads()


after_fork(_reset_in_child)


def loaded_loop() -> Loop | None:
    """The loop, or None if it is switched off, cannot work here, or is not built yet."""
    if not setting("compiled", "enabled"):
        return None
    state = _state
    # Other threads go on without the loop while one loads it.
    if state.loop is None and state.next_check <= time.monotonic() and not state.loading.locked():
        with state.loading:
            state.next_check = time.monotonic() + _CHECK_SECONDS
            try:
                state.loop = state.loop or _load_or_start_build()
            except Exception as error:
                state.reason = _INSTALL if isinstance(error, ModuleNotFoundError) else str(error)
                state.next_check = float("inf")
    return state.loop


def executor_in_use() -> str:
    """Which executor serves plain layouts, and why."""
    if not setting("compiled", "enabled"):
        return "interpreted, since the setting compiled.enabled is False"
    _state.next_check = 0.0
    return f"compiled, from {_state.reason}" if loaded_loop() else f"interpreted, since {_state.reason}"


def _candidates() -> list[Path]:
    """The places for the file. Raises OSError or ImportError if the loop cannot work here."""
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64") or sys.maxsize < 1 << 32:
        raise OSError("the compiled loop needs Linux on x86-64 or AArch64")
    name = object_file.name(setting("compiled", "check_bounds"))
    return [folder / name for folder in object_file.folders()]


def _load_or_start_build() -> Loop | None:
    if _state.was_forked_while_loading:
        raise OSError("this process was forked while its parent was loading the compiled loop")
    files = _candidates()
    for file in files:
        if (code := object_file.read(file)) is not None:
            loop, _state.reason = Loop(*object_file.load(code)), str(file)
            return loop
    file = _writable_among(files)
    failure, lock = object_file.failure_of(file), object_file.lock_of(file)
    if _age_of(failure) < _RETRY_SECONDS:
        raise OSError(f"building the compiled loop has failed, as {failure} says. `zarr compile` tries again")
    _state.reason = f"the compiled loop is being built, as {file}"
    if _BUILD_SECONDS < _age_of(lock) < float("inf"):
        lock.unlink(missing_ok=True)
    # Of a thousand jobs that start at once, one makes the lock.
    with contextlib.suppress(FileExistsError):
        command = _build_command(file)
        lock.touch(exist_ok=False)
        if object_file.read(file) is not None:
            # A build has ended, and removed its lock, since the file was looked for.
            lock.unlink()
            return _load_or_start_build()
        try:
            _run(["/bin/sh", "-c", _IN_BACKGROUND, "sh", str(failure), str(lock), *command])
        except BaseException:
            lock.unlink()
            raise
    return None


def _age_of(file: Path) -> float:
    try:
        return time.time() - file.stat().st_mtime
    except OSError:
        return float("inf")


def _writable_among(files: list[Path]) -> Path:
    for file in files:
        with contextlib.suppress(OSError):
            file.parent.mkdir(0o755, parents=True, exist_ok=True)
            if object_file.is_private(file.parent.stat()) and os.access(file.parent, os.W_OK):
                return file
    tried = " or ".join(str(file.parent) for file in files)
    raise OSError(
        f"the compiled loop needs a folder that only you can write to, unlike {tried}. Set compiled.cache_dir"
    )


def _build_command(file: Path) -> list[str]:
    # In a frozen or embedding program, `sys.executable` would start that program again.
    if getattr(sys, "frozen", False) or not os.path.basename(sys.executable or "").startswith("python"):
        raise OSError(
            "this program has no Python to build the compiled loop with. Run `zarr compile` with one"
        )
    return [sys.executable, "-P", "-m", "zarr.engine.compiled.build", str(file)]


def _run(command: list[str]) -> int:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    folders = [folder for folder in sys.path if isinstance(folder, str) and os.path.isabs(folder)]
    environment["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parents[3]), *folders])
    environment["CHECK_BOUNDS"] = str(int(setting("compiled", "check_bounds")))
    nowhere = subprocess.DEVNULL
    return subprocess.call(
        command,
        env=environment,
        cwd="/",
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        start_new_session=True,
    )


def build() -> Path:
    """Build the loop unless that is done, wait for it, and return its file.

    Raises:
        ImportError: Numba is not installed.
        OSError: The loop cannot work here, there is no folder for it, or the build has failed.
    """
    try:
        files = _candidates()
    except ModuleNotFoundError as error:
        raise ImportError(f"Cannot compile: {_INSTALL}. Install it, as in pip install '.[fast]'.") from error
    _state.next_check = 0.0
    for file in files:
        if object_file.read(file) is not None:
            return file
    file = _writable_among(files)
    failure = object_file.failure_of(file)
    failure.unlink(missing_ok=True)
    if status := _run(_build_command(file)):
        cause = failure.read_text().splitlines()[-1] if failure.exists() else f"exit status {status}"
        raise OSError(f"Building the compiled loop has failed: {cause}")
    return file
