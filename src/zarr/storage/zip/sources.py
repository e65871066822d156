"""Where the bytes of an archive come from: an open file, or a part that has been fetched."""

from __future__ import annotations

import contextlib
import functools
import io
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
    """The file has been replaced or removed, and this version of the archive was not kept open."""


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


class LocalSource(Source):
    """A local file, which a writer may replace."""

    @abstractmethod
    def size(self) -> int:
        """The size of the file."""

    def keep_open(self) -> None:
        """For a writer, whose pending changes are of no use without the rest of the archive."""

    def let_close(self) -> None:
        """Undo `keep_open`."""

    def replace_by(self, rename: Callable[[], None]) -> None:
        """Call `rename`, which replaces the file, so that this process's own readers cannot hold it up."""
        rename()


class FileSource(LocalSource):
    """An open file that threads read at once. With `own`, it is closed once nothing refers to this."""

    def __init__(self, file: Any, *, own: bool = False) -> None:
        self._file = file
        if own:
            # Not `weakref.finalize`: its Python code would swallow a Ctrl-C that struck there.
            self._file.closer = weakref.ref(self, functools.partial(file.__exit__, None, None))
        # A lock is needed only where reading moves the file's position.
        self._lock = None if own and posix.available else fork_safe_lock()
        self.identity = object()

    def size(self) -> int:
        with self._lock or contextlib.nullcontext():
            return int(self._file.seek(0, os.SEEK_END))

    def read(self, start: int, size: int) -> bytes:
        if self._lock is None:
            return _read_exactly(self._file, start, size, seeks=False)
        with self._lock:
            return _read_exactly(self._file, start, size, seeks=True)

    def append(self, data: BytesLike, end: int) -> None:
        """Write at `end`, over whatever a failed write left there. For one writer at a time."""
        with self._lock or contextlib.nullcontext():
            self._file.seek(end)
            posix.write_all(self._file.fileno(), [data])


class ReopenedSource(LocalSource):
    """A file that is open only during each read. Windows lets no process replace or remove an open file."""

    def __init__(self, path: str) -> None:
        self._path, self._lock = path, fork_safe_lock()
        with posix.when_allowed(io.FileIO, path) as file:
            self._opened, self._size = file_identity(file.fileno()), file.seek(0, os.SEEK_END)
        self._kept: FileSource | None = None
        self.identity = object()

    def size(self) -> int:
        return self._size

    def _open(self) -> io.FileIO:
        with contextlib.suppress(FileNotFoundError):
            file = posix.when_allowed(io.FileIO, self._path)
            if file_identity(file.fileno()) == self._opened:
                return file
            file.close()
        raise Replaced("it was changed while it was being read")

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            if self._kept is not None:
                return self._kept.read(start, size)
            with self._open() as file:
                return _read_exactly(file, start, size, seeks=True)

    def keep_open(self) -> None:
        with self._lock, contextlib.suppress(Replaced):
            self._kept = FileSource(self._open(), own=True)

    def let_close(self) -> None:
        with self._lock:
            self._kept = None

    def replace_by(self, rename: Callable[[], None]) -> None:
        with self._lock:
            self.let_close()
            try:
                rename()
            except OSError:
                self.keep_open()
                raise


def open_source(path: str) -> LocalSource:
    """The present version of a file."""
    return FileSource(io.FileIO(path), own=True) if posix.available else ReopenedSource(path)


def _read_exactly(file: IO[bytes], start: int, size: int, *, seeks: bool) -> bytes:
    parts = []
    while size > 0:
        if start < 0:
            part = b""
        elif seeks:
            file.seek(start)
            part = file.read(size)
        else:
            part = posix.read_at(file.fileno(), start, size)
        if not part:
            raise ValueError("the archive ends inside it")
        parts.append(part)
        start, size = start + len(part), size - len(part)
    return b"".join(parts)
