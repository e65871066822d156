"""The calls that only POSIX systems have. Each has a portable fallback."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import functools
import io
import os
import shutil
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from zarr.runtime.cancel import checkpoint
from zarr.runtime.forks import after_fork
from zarr.runtime.locks import pauses
from zarr.typedefs import BytesLike

T = TypeVar("T")

# The tests turn this off to run the fallbacks.
available = sys.platform != "win32"
if sys.platform != "win32":
    import fcntl
is_macos, is_windows = sys.platform == "darwin", sys.platform == "win32"

DESCRIPTORS = "/proc/self/fd"
_MOST_PARTS = 1024  # IOV_MAX
# One call of posix_fadvise fetches no more than the device's read-ahead, which is this by default.
PREFETCH_STEP = 128 << 10
_AT_FDCWD, _RENAME_NOREPLACE, _RENAME_EXCHANGE = -100, 1, 2
_AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, _STATX_BYTES = 0x2000, 0x7FF, 256
_SYNC_FILE_RANGE_WRITE, _SYNC_FILE_RANGE_WRITE_AND_WAIT, _WHOLE_FILE = 2, 7, ctypes.c_int64(0)
# On macOS, `fsync` leaves the data in the drive's cache, from where it may be stored in any order.
_F_FULLFSYNC, _F_BARRIERFSYNC = 51, 85
_NO_SUCH_CALL = {errno.ENOSYS, errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EPERM}
# Windows' codes for a file that another has open: access denied, a sharing and a lock violation.
_IN_USE_ON_WINDOWS = (5, 32, 33)
# What Wine says if a file is listed as a folder.
_INVALID_NAME = 123
_IN_USE_SECONDS = 30.0
_DENIED_SECONDS = 2.0
# macOS refuses a call for 2 GiB or more, and Linux cuts it short at this size.
_MOST_BYTES = 2**31 - 4096
# Without `pread`, a seek and its read are made under a lock. Descriptors are small, so few share one.
_seek_locks = tuple(threading.Lock() for _ in range(256))
# Weak, so that a file that Ctrl-C left in nobody's hands is closed.
_locked: set[weakref.ref[io.FileIO]] = set()


def _close_inherited_locks() -> None:
    # A child shares its parent's locks, and would hold them on if the parent were killed.
    while _locked:
        if (file := _locked.pop()()) is not None:
            file.close()


after_fork(_close_inherited_locks)


class NoLocksError(Exception):
    """This system, or this file system, has no `flock`."""


def try_lock(file: io.FileIO) -> bool:
    """Lock a file against all who open it on this machine. False if one holds it. Raises NoLocksError."""
    _locked.add(weakref.ref(file, _locked.discard))
    try:
        fcntl.flock(file.fileno(), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise NoLocksError from error
    return True


def when_not_in_use(change: Callable[..., object], *paths: str) -> None:
    """Rename or remove a file, waiting for a while if Windows or SMB refuses because it is open."""
    deadline, waits = time.monotonic() + _IN_USE_SECONDS, pauses(0.002, 0.2)
    while True:
        try:
            change(*paths)
            return
        except OSError as error:
            # Linux's SMB client says EBUSY or EACCES. The lease has shown that the folder can be written.
            in_use = error.errno in (errno.EBUSY, errno.ETXTBSY) or (
                error.errno == errno.EACCES and change is not os.unlink
            )
            if not (in_use or getattr(error, "winerror", None) in _IN_USE_ON_WINDOWS):
                raise
            if time.monotonic() > deadline:
                error.add_note("Another program seems to have the file open. Close it there, and try again.")
                raise
        checkpoint()
        time.sleep(next(waits))


def when_allowed(call: Callable[..., T], path: str, *arguments: object) -> T:
    """Make a call on a path. Windows denies that while another thread or process renames or removes it."""
    if available:
        return call(path, *arguments)
    deadline, waits = time.monotonic() + _DENIED_SECONDS, pauses()
    while True:
        try:
            return call(path, *arguments)
        except PermissionError:
            if time.monotonic() > deadline:
                raise
        except OSError as error:
            if getattr(error, "winerror", None) == _INVALID_NAME and os.path.isfile(path.rstrip(os.sep)):
                raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path) from None
            raise
        time.sleep(next(waits))


def remove_tree(folder: str) -> None:
    """Remove a folder and all in it, even if a removal on NFS is done and yet reports `ENOENT`."""
    while True:
        try:
            return shutil.rmtree(folder)
        except FileNotFoundError:
            if not os.path.lexists(folder):
                return None
        checkpoint()


def read_at(descriptor: int, start: int, size: int) -> bytes:
    """Up to `size` bytes at `start`, in one call, which may give fewer. Threads may share the descriptor."""
    if available:
        return os.pread(descriptor, min(size, _MOST_BYTES), start)
    with _seek_locks[descriptor % len(_seek_locks)]:
        os.lseek(descriptor, start, os.SEEK_SET)
        return os.read(descriptor, size)


def read_into(descriptor: int, start: int, into: memoryview) -> int:
    """Like `read_at`, but into the caller's memory. Returns the number of bytes."""
    if available:
        return os.preadv(descriptor, [into if len(into) <= _MOST_BYTES else into[:_MOST_BYTES]], start)
    data = read_at(descriptor, start, len(into))
    into[: len(data)] = data
    return len(data)


def read_fully(descriptor: int, start: int, into: memoryview) -> int:
    """Like `read_into`, until `into` is full or the file ends. A mount or a fault can cut one read short."""
    done = count = read_into(descriptor, start, into)
    while count and done < len(into):
        done += (count := read_into(descriptor, start + done, into[done:]))
    return done


def prefetch(descriptor: int, start: int, stop: int) -> None:
    """Have the kernel request all pieces of a range at once, where a read would wait for each in turn."""
    if available and hasattr(os, "posix_fadvise") and stop - start > PREFETCH_STEP:
        with contextlib.suppress(OSError):
            for at in range(start, stop, PREFETCH_STEP):
                os.posix_fadvise(descriptor, at, min(PREFETCH_STEP, stop - at), os.POSIX_FADV_WILLNEED)


def write_all(descriptor: int, parts: Sequence[BytesLike]) -> None:
    """Write every byte of the parts, at the descriptor's position."""
    for first in range(0, len(parts), _MOST_PARTS):
        group = parts[first : first + _MOST_PARTS]
        size = sum(map(len, group))
        written = os.writev(descriptor, group) if available and size <= _MOST_BYTES else 0
        if written < size:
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
def _linux_call(name: str) -> Any:
    return getattr(ctypes.CDLL(None, use_errno=True), name, None) if sys.platform == "linux" else None


def forget_cached_status(path: str) -> bool:
    """Make a mount ask its server for a file's size and times. Returns whether there is such a file."""
    if (statx := _linux_call("statx")) is not None:
        buffer = ctypes.create_string_buffer(_STATX_BYTES)
        if not statx(_AT_FDCWD, os.fsencode(path), _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, buffer):
            return True
    # Opening does the same on NFS and SMB.
    try:
        io.FileIO(path).close()
    except OSError:
        return False
    return True


def open_nameless(folder: str, flags: int) -> int:
    """A descriptor for a new file in a folder, which has no name yet. Raises OSError if that cannot be."""
    if not (available and hasattr(os, "O_TMPFILE") and _has_descriptor_paths()):
        raise OSError(errno.EOPNOTSUPP, "A file without a name cannot be given one here")
    return os.open(folder, flags | os.O_TMPFILE, 0o666)


@functools.cache
def _has_descriptor_paths() -> bool:
    return os.path.isdir(DESCRIPTORS)


def give_name(descriptor: int, path: str) -> None:
    """Link a file from `open_nameless` at an absolute path. Raises FileExistsError if that is taken."""
    # Before Python 3.13, only a `src_dir_fd` makes `link` follow its source to the file.
    os.link(f"{DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor, follow_symlinks=True)


def can_rename_to_new() -> bool:
    """Whether the system has `rename_to_new` and `rename_exchange`. A file system may still refuse them."""
    return available and _linux_call("renameat2") is not None


def rename_to_new(source: str, destination: str) -> None:
    """Rename, unless there is anything at `destination`, even an empty folder. Raises OSError."""
    _rename(source, destination, _RENAME_NOREPLACE)


def rename_exchange(first: str, second: str) -> None:
    """Give two files or folders each other's names, in one step. Raises OSError."""
    _rename(first, second, _RENAME_EXCHANGE)


def _rename(source: str, destination: str, flags: int) -> None:
    rename = _linux_call("renameat2")
    if rename(_AT_FDCWD, os.fsencode(source), _AT_FDCWD, os.fsencode(destination), flags):
        raise OSError(code := ctypes.get_errno(), os.strerror(code), source, None, destination)


def write_back(descriptor: int, *, wait: bool) -> bool:
    """Send a file's data to the drive, without metadata or a flush. False if there is no such call."""
    flags = _SYNC_FILE_RANGE_WRITE_AND_WAIT if wait else _SYNC_FILE_RANGE_WRITE
    return _call_if_present("sync_file_range", descriptor, _WHOLE_FILE, _WHOLE_FILE, flags)


def _call_if_present(name: str, *arguments: object) -> bool:
    """Make a call of Linux's. False if the system or a sandbox does not have it. Raises OSError."""
    if not available or (call := _linux_call(name)) is None:
        return False
    if not call(*arguments):
        return True
    if (code := ctypes.get_errno()) in _NO_SUCH_CALL:
        return False
    raise OSError(code, os.strerror(code))


def sync_data(descriptor: int) -> None:
    """Make a file's data reach the disk before anything that is written later does."""
    if not _sync_on_macos(descriptor, _F_BARRIERFSYNC, _F_FULLFSYNC):
        getattr(os, "fdatasync", os.fsync)(descriptor)


def sync_fully(descriptor: int) -> None:
    """Make a file or a folder durable."""
    if not _sync_on_macos(descriptor, _F_FULLFSYNC):
        os.fsync(descriptor)


def _sync_on_macos(descriptor: int, *commands: int) -> bool:
    """Run the first of these commands that the file system has. Returns whether there was one."""
    for command in commands if is_macos else ():
        try:
            fcntl.fcntl(descriptor, command)
        except OSError as error:
            if error.errno not in _NO_SUCH_CALL:
                raise
        else:
            return True
    return False


def sync_folder(path: str, sync: Callable[[int], object] = sync_fully) -> None:
    """Make a folder's entries durable, where folders can be synced."""
    if available:
        try:
            _with_folder(path, sync)
        except OSError as error:
            # Some mounts, such as SMB's, refuse to sync a folder.
            if error.errno not in _NO_SUCH_CALL:
                raise


def sync_file_system(folder: str) -> bool:
    """Sync every file on a folder's file system. False if there is no such call."""
    return available and _with_folder(folder, functools.partial(_call_if_present, "syncfs"))


def _with_folder(path: str, use: Callable[[int], T]) -> T:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return use(descriptor)
    finally:
        os.close(descriptor)
