"""Where the bytes of an archive come from: an open file, or a part that has been fetched."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import IO, Any

from zarr.runtime.forks import fork_safe_lock
from zarr.storage.local import posix
from zarr.typedefs import BytesLike


class Source(ABC):
    """The bytes of one version of an archive."""

    # What tells this version from others.
    identity: object

    @abstractmethod
    def read(self, start: int, size: int) -> bytes:
        """Exactly `size` bytes. Raises ValueError if the archive ends before."""


class Replaced(ValueError):
    """The file was closed to be replaced, so this version of the archive is gone."""


class NotFetched(Exception):
    """A Part was asked for bytes from `start` to `stop`, and lacks some of them."""

    def __init__(self, start: int, stop: int) -> None:
        self.start, self.stop = start, stop


class Part(Source):
    """The bytes from `offset` on, of an archive of `total` bytes. Reading others raises NotFetched."""

    def __init__(self, data: BytesLike, offset: int, total: int) -> None:
        self._data, self.offset, self.stop, self._total = memoryview(data), offset, offset + len(data), total

    def read(self, start: int, size: int) -> bytes:
        if start < 0 or start + size > self._total:
            raise ValueError("the archive ends inside it")
        if size and (start < self.offset or start + size > self.stop):
            raise NotFetched(start, start + size)
        return bytes(self._data[start - self.offset : start - self.offset + size])


def file_identity(file: str | int) -> object:
    """What tells a file from the next of its name, or None if there is none."""
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def unnamed_file(beside: object) -> IO[bytes]:
    """A file that is gone once it is closed. If `beside` is a path, it is on the same disk."""
    return tempfile.TemporaryFile(
        dir=os.path.dirname(beside) if isinstance(beside, str) else None, buffering=0
    )


class FileSource(Source):
    """A file that threads read at once. A path, or a file with `own`, is closed once nothing refers to it."""

    def __init__(self, file: str | IO[bytes], *, own: bool = False) -> None:
        self._path = file if isinstance(file, str) else None
        self._file = open(file, "rb", buffering=0) if isinstance(file, str) else file  # noqa: SIM115
        own = own or self._path is not None
        if own:
            self._own_file()
        self._opened = self._path and file_identity(self._file.fileno())
        # A lock is needed only where reading moves the file's position.
        self._lock = None if own and posix.available else fork_safe_lock()
        self.identity = object()

    def _own_file(self) -> None:
        # Not `weakref.finalize`: its Python code would swallow a Ctrl-C that struck there.
        file: Any = self._file
        file.closer = weakref.ref(self, functools.partial(file.__exit__, None, None))

    def size(self) -> int:
        """The size of the file."""
        with self._lock or contextlib.nullcontext():
            return self._file.seek(0, os.SEEK_END)

    def read(self, start: int, size: int) -> bytes:
        parts = []
        while size > 0:
            if start < 0:
                part = b""
            elif self._lock is None:
                part = posix.read_at(self._file.fileno(), start, min(size, 1 << 30))
            else:
                with self._lock:
                    self._reopen()
                    self._file.seek(start)
                    part = self._file.read(size)
            if not part:
                raise ValueError("the archive ends inside it")
            parts.append(part)
            start, size = start + len(part), size - len(part)
        return b"".join(parts)

    def append(self, data: BytesLike, end: int) -> None:
        """Write at `end`, over whatever a failed write left there. For one writer at a time."""
        with self._lock or contextlib.nullcontext():
            self._file.seek(end)
            posix.write_all(self._file.fileno(), [data])

    def replace_by(self, rename: Callable[[], None]) -> None:
        """Call `rename`. On Windows, which cannot replace a file that is open, this one is closed first."""
        with self._lock or contextlib.nullcontext():
            if self._lock is not None:
                self._file.close()
            rename()

    def _reopen(self) -> None:
        if self._path is not None and self._file.closed:
            if file_identity(self._path) != self._opened:
                raise Replaced("it was changed while it was being read")
            self._file = open(self._path, "rb", buffering=0)  # noqa: SIM115
            self._own_file()
