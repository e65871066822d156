"""The calls that only POSIX systems have. Each has a portable fallback."""

from __future__ import annotations

import ctypes
import errno
import functools
import os
import sys
import threading
from collections.abc import Sequence
from typing import Any

from zarr.types import BytesLike

# The tests turn this off to run the fallbacks.
available = sys.platform != "win32"
if sys.platform != "win32":
    import fcntl

_MOST_PARTS = 1024  # IOV_MAX
_AT_FDCWD, _RENAME_NOREPLACE = -100, 1
_NO_LOCKS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP}
_seek_lock = threading.Lock()
_locked: set[int] = set()


def _close_inherited_locks() -> None:
    # A child shares its parent's locks, and would hold them on if the parent were killed.
    while _locked:
        os.close(_locked.pop())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited_locks)


class NoLocksError(Exception):
    """This system, or this file system, has no `flock`."""


def try_lock(descriptor: int) -> bool:
    """Lock a file against other descriptors, in any process. False if one holds it. Raises NoLocksError."""
    if not available:
        raise NoLocksError
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        if error.errno in _NO_LOCKS:
            raise NoLocksError from error
        raise
    _locked.add(descriptor)
    return True


def close(descriptor: int) -> None:
    """Close a descriptor that may be locked."""
    _locked.discard(descriptor)
    os.close(descriptor)


def read_at(descriptor: int, start: int, size: int) -> bytes:
    """Up to `size` bytes at `start`. Threads may share the descriptor."""
    if available:
        return os.pread(descriptor, size, start)
    with _seek_lock:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, size)


def read_into(descriptor: int, start: int, into: memoryview) -> int:
    """Like `read_at`, but into the caller's memory. Returns the number of bytes."""
    if available:
        return os.preadv(descriptor, [into], start)
    data = read_at(descriptor, start, len(into))
    into[: len(data)] = data
    return len(data)


def write_all(descriptor: int, parts: Sequence[BytesLike]) -> None:
    """Write every byte of the parts, at the descriptor's position."""
    for first in range(0, len(parts), _MOST_PARTS):
        group = parts[first : first + _MOST_PARTS]
        written = os.writev(descriptor, group) if available else 0
        if written < sum(map(len, group)):
            for part in group:
                while written < len(part):
                    written += os.write(descriptor, memoryview(part)[written:])
                written -= len(part)


def copy_range(source: int, start: int, size: int, destination: int) -> int:
    """Copy up to `size` bytes inside the kernel. Returns their number, or 0 where that is not possible."""
    if not available or not hasattr(os, "copy_file_range"):
        return 0
    try:
        return os.copy_file_range(source, destination, size, start)
    except OSError:
        # If the fault is real, the ordinary copy meets it too.
        return 0


@functools.cache
def _renameat2() -> Any:
    return getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None) if sys.platform == "linux" else None


def can_rename_to_new() -> bool:
    """Whether the system has `rename_to_new`. A file system may still refuse it."""
    return available and _renameat2() is not None


def rename_to_new(source: str, destination: str) -> None:
    """Rename, unless there is anything at `destination`, even an empty folder. Raises OSError."""
    if _renameat2()(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(destination), _RENAME_NOREPLACE):
        raise OSError(code := ctypes.get_errno(), os.strerror(code), source, None, destination)


def sync_folder(path: str) -> None:
    """Make a folder's entries durable."""
    if available:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
