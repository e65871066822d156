"""Linux's calls that answer from the kernel's memory or not at all, made without letting go of the GIL.

Such a call takes a microsecond or two. The `os` module lets go of the GIL around each, and if another thread
wants it, getting it back takes tens of times as long. Where these calls decline, the caller uses `os`.

They are for local file systems only: on a mount, opening a file that is in the cache still asks the server.
"""

from __future__ import annotations

import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterator
from typing import Any

from zarr.runtime.addresses import pointer

# Copying more than this takes longer than getting the GIL back does.
_MOST_BYTES = 128 << 10
_MACHINES = ("x86_64", "aarch64")
_OPENAT2, _AT_FDCWD, _RESOLVE_CACHED, _RWF_NOWAIT = 437, -100, 0x20, 8
_AT_EMPTY_PATH, _STATX_BASIC_STATS = 0x1000, 0x7FF
_ENCODING = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_pack_vector = struct.Struct("PN").pack
_StatusRoom = ctypes.c_char * 256
# Of `struct statx`: the mode, the inode, the size, ctime and mtime in two parts each, and the device.
_unpack_status = struct.Struct("=28xH2xQQ48xqI4xqI4x8xII").unpack_from

# A file's device, inode, size, mtime and ctime. The times are in nanoseconds.
Identity = tuple[int, int, int, int, int]


class CachedCalls:
    """The calls. Raises AttributeError if the C library lacks one."""

    def __init__(self) -> None:
        library: Any = ctypes.PyDLL(None)
        self._system_call, self._statx, self._read = library.syscall, library.statx, library.preadv2
        self.close, self._seek = library.close, library.lseek
        self._seek.restype = ctypes.c_long
        how = struct.pack("3Q", os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC, 0, _RESOLVE_CACHED)
        self._before_path = (ctypes.c_long(_OPENAT2),), (ctypes.c_long(_AT_FDCWD),)
        self._after_path, self._zero = ((how,), (ctypes.c_long(len(how)),)), ctypes.c_long(0)

    def opening(self, path: str) -> Iterator[int]:
        """One descriptor for reading, or -1. It is opened as it is taken, so Ctrl-C cannot lose it."""
        name = b"" if "\0" in path else path.encode(*_ENCODING)
        return map(self._system_call, *self._before_path, (name,), *self._after_path)

    def identity(self, file: int | str) -> Identity | None:
        """That of the regular file at a descriptor or a path. None for anything else."""
        room = _StatusRoom()
        if isinstance(file, int):
            failed = self._statx(file, b"", _AT_EMPTY_PATH, _STATX_BASIC_STATS, room)
        else:
            failed = "\0" in file or self._statx(
                _AT_FDCWD, file.encode(*_ENCODING), 0, _STATX_BASIC_STATS, room
            )
        mode, inode, size, changed, changed_ns, modified, modified_ns, major, minor = _unpack_status(room)
        if failed or mode & 0o170000 != 0o100000:
            return None
        return (
            os.makedev(major, minor),
            inode,
            size,
            modified * 10**9 + modified_ns,
            changed * 10**9 + changed_ns,
        )

    def read_into(self, descriptor: int, start: int, into: memoryview) -> bool:
        """Fill `into`, if it is small and all of its bytes are in the cache. Returns whether it did."""
        if (size := len(into)) > _MOST_BYTES:
            return False
        vector = _pack_vector(pointer(into), size)
        return bool(self._read(descriptor, vector, 1, ctypes.c_long(start), _RWF_NOWAIT) == size)

    def read_file(self, path: str, room: memoryview) -> int | None:
        """Put a file in `room`, and return its size. None if that does not work at once."""
        opened: list[int] = []
        closing = map(self.close, opened)
        try:
            opened.extend(self.opening(path))
            if not 0 < (size := self._seek(descriptor := opened[0], self._zero, os.SEEK_END)) < len(room):
                return None
            vector = _pack_vector(pointer(room), size)
            if size <= _MOST_BYTES and self._read(descriptor, vector, 1, self._zero, _RWF_NOWAIT) == size:
                return size  # type: ignore[no-any-return]
            return size if os.preadv(descriptor, (room,), 0) == size else None
        except OSError:
            return None
        finally:
            any(closing)


@functools.cache
def calls() -> CachedCalls | None:
    """The calls, or None where there is no GIL, or the kernel is older than 5.12 or refuses them."""
    if sys.platform != "linux" or os.uname().machine not in _MACHINES or sys.maxsize < 1 << 32:
        return None
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return None
    try:
        found = CachedCalls()
    except (AttributeError, OSError):
        return None
    (root,) = found.opening("/")
    return None if found.close(root) else found
