"""Reading the files below a folder."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Sequence

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.storage.local import posix
from zarr.storage.path import check_key
from zarr.types import BytesLike

BINARY = getattr(os, "O_BINARY", 0)
READ = os.O_RDONLY | BINARY | getattr(os, "O_NONBLOCK", 0)  # so that a named pipe cannot hang a reader
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG})
# Timestamps can be this coarse, and inodes are reused, so a younger file's `stat` may equal its successor's.
_SETTLED_NS = 3 * 10**9
# Chunks up to the first size are read by a guess at their stored size. The allocator is slow past the second.
_LARGEST_GUESSED, _LARGEST_GUESS = 512 << 10, 120 << 10
_LONGEST_TURN = 0.005


class FileSnapshot(Snapshot):
    """An open file."""

    def __init__(self, descriptor: int, status: os.stat_result) -> None:
        self.descriptor, self.status, self.size = descriptor, status, status.st_size

    @property
    def identity(self) -> tuple[int, ...]:
        """Differs between two versions of a file, unless they were made within one tick of the clock."""
        status = self.status
        return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    @property
    def version(self) -> tuple[int, ...] | None:  # type: ignore[override]
        return self.identity if time.time_ns() - self.status.st_ctime_ns > _SETTLED_NS else None

    def read(self, start: int, stop: int) -> BytesLike:
        data = posix.read_at(self.descriptor, start, stop - start)
        if len(data) == stop - start:
            return data
        return self.read_into(start, memoryview(bytearray(stop - start)))

    def read_into(self, start: int, into: memoryview) -> BytesLike:
        done = posix.read_into(self.descriptor, start, into)
        while done < len(into):
            count = posix.read_into(self.descriptor, start + done, into[done:])
            if not count:
                raise ValueError("the file was cut short while it was being read")
            done += count
        return into

    def close(self) -> None:
        descriptor, self.descriptor = self.descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def close_quietly(self) -> None:
        """Close it on a thread that has nobody to report to."""
        with contextlib.suppress(OSError):
            self.close()


def open_file(path: str) -> FileSnapshot | None:
    """A snapshot of a file, or None if there is none."""
    try:
        descriptor = os.open(path, READ)
    except OSError as error:
        if error.errno in ABSENT or os.path.isdir(path):
            return None
        raise
    status = os.fstat(descriptor)
    if stat.S_ISDIR(status.st_mode):
        os.close(descriptor)
        return None
    return FileSnapshot(descriptor, status)


class FolderReader(DirectAccess):
    """The reading half of direct access to a folder."""

    _reading = threading.Lock()

    def __init__(self, folder: str) -> None:
        self.folder = self.lock_scope = folder
        self._start = os.path.join(folder, "")

    def path_of(self, key: str) -> str:
        """Where a key is on disk. Raises ValueError if that is outside the folder."""
        return self._start + check_key(key)

    def open(self, key: str) -> FileSnapshot | None:
        return open_file(self.path_of(key))

    def read(self, key: str) -> BytesLike | None:
        snapshot = self.open(key)
        if snapshot is None:
            return None
        with snapshot:
            return snapshot.read(0, snapshot.size)

    def read_many(self, keys: Sequence[str], most: int, typical: int) -> list[BytesLike | None]:
        if typical > _LARGEST_GUESSED:
            return [self._read_start(key, most + 1) for key in keys]
        guess = min(typical + 4096, _LARGEST_GUESS)
        # Threads that both make many short calls keep putting each other to sleep over the GIL, so they
        # take turns. The wait is short, so that they still overlap on a slow file system.
        my_turn = len(keys) > 16 and self._reading.acquire(timeout=_LONGEST_TURN)
        try:
            return self._read_by_guess(keys, guess, most)
        finally:
            if my_turn:
                self._reading.release()

    def _read_by_guess(self, keys: Sequence[str], guess: int, most: int) -> list[BytesLike | None]:
        # Without asking for each size first: the calls cost more than the bytes do.
        start = self._start
        values: list[BytesLike | None] = []
        for key in keys:
            try:
                descriptor = os.open(start + check_key(key), READ)
                try:
                    data: BytesLike = os.read(descriptor, guess)
                    if len(data) == guess:
                        larger = FileSnapshot(descriptor, os.fstat(descriptor))
                        data = larger.read(0, min(larger.size, most + 1))
                finally:
                    os.close(descriptor)
                values.append(data)
            except FileNotFoundError:
                values.append(None)
            except OSError:
                values.append(self._read_start(key, most + 1))
        return values

    def read_many_into(self, keys: Sequence[str], most: int, room: memoryview) -> list[BytesLike | None]:
        share, at = len(room) // len(keys), 0
        values: list[BytesLike | None] = []
        for key in keys:
            try:
                descriptor = os.open(self._start + check_key(key), READ)
                try:
                    size = posix.read_into(descriptor, 0, room[at : at + share])
                finally:
                    os.close(descriptor)
            except OSError:
                size = share
            values.append(room[at : (at := at + size)] if size < share else self._read_start(key, most + 1))
        return values

    def _read_start(self, key: str, size: int) -> BytesLike | None:
        snapshot = self.open(key)
        if snapshot is None:
            return None
        with snapshot:
            return snapshot.read(0, min(snapshot.size, size))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(FolderReader, "_reading", threading.Lock()))
