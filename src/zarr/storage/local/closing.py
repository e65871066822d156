"""Closing replaced files on a thread of its own.

The last close frees a file's blocks. That waits for the disk, often for longer than writing the file did.
"""

from __future__ import annotations

import contextlib
import os
import threading
from queue import Empty, SimpleQueue

from zarr.runtime import pool
from zarr.storage.local.reading import FileSnapshot

# Each holds a descriptor, and its space on the disk.
_MOST_WAITING = 8
_LARGEST_CLOSED_AT_ONCE = 128 << 10


class _Closer:
    def __init__(self) -> None:
        self.waiting: SimpleQueue[FileSnapshot] = SimpleQueue()
        # Whoever gets it starts the thread.
        self.start, self.is_serving = threading.Lock(), False

    def serve(self) -> None:
        self.is_serving = True
        while True:
            with contextlib.suppress(OSError):
                self.waiting.get().close()


_closer = _Closer()


def _start_afresh() -> None:
    global _closer
    with contextlib.suppress(Empty, OSError):
        while True:
            _closer.waiting.get_nowait().close()
    _closer = _Closer()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def close_later(file: FileSnapshot) -> bool:
    """Hand a file over to be closed, if that pays and not too many are waiting. Returns whether it was."""
    if file.size <= _LARGEST_CLOSED_AT_ONCE or not pool.has_idle_core():
        return False
    closer = _closer
    if closer.start.acquire(blocking=False):
        # In an `atexit` handler no thread can be started any more.
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=closer.serve, name="zarr-closer", daemon=True).start()
    if not closer.is_serving or closer.waiting.qsize() >= _MOST_WAITING:
        return False
    closer.waiting.put(file)
    return True
