"""Replacing files, and the locking protocol on disk.

Every change to the file `K` goes through its one temporary file, `K.zarr-partial`, which is also its lock:

1. Open the temporary file, creating it if need be, and take `flock` on it. If it is held, wait and retry.
2. Check that the name still leads to the file that was locked. If not, its holder has finished: retry.
3. Empty it, if a killed writer left something in it. Read `K`, if the new value depends on the old.
4. Write the new value into it and rename it to `K`. To delete `K`, or to give up, unlink it instead.

Step 4 takes the name away, which is what releases the lock: no file stays behind, and the kernel drops
the lock of a writer that dies. Readers take no lock. They open `K`, and keep seeing that version.

What a killed writer left is reused by the next write, or removed by a listing, which locks it first.

Where there is no `flock`, the temporary file gets a unique name and the lock is in-process only. Nothing
then tells a dead writer from a slow one, so a listing removes such a file once it is a day old.
"""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import time
from collections.abc import Sequence
from typing import Self

from zarr.abc.direct import Draft, Snapshot
from zarr.runtime import pool
from zarr.runtime.cancel import checkpoint, current
from zarr.runtime.locks import NamedLock, wait_for
from zarr.storage.local import posix
from zarr.storage.local.reading import BINARY, READ, FileSnapshot, open_file
from zarr.types import BytesLike

PARTIAL_SUFFIX = ".zarr-partial"
# Added to the name of a temporary file, for the folder that goes with it. See `local_folders`.
FOLDER_SUFFIX = ".unfinished-folder" + PARTIAL_SUFFIX

_CREATE = os.O_RDWR | os.O_CREAT | BINARY | getattr(os, "O_NOFOLLOW", 0)
_LARGEST_FREED_AT_ONCE = 1 << 20
_COPY_STEP = 8 << 20
_ABANDONED_SECONDS = 24 * 3600


class FileDraft(Draft):
    """The temporary file of `path`. Its `with` block holds the lock."""

    def __init__(self, path: str, durable: bool) -> None:
        self._path, self._durable = path, durable
        self.partial = path + PARTIAL_SUFFIX
        self._descriptor = -1
        self._fallback_lock: NamedLock | None = None
        self._thread_locks = current.locks

    def __enter__(self) -> Self:
        self._thread_locks.add(self)
        try:
            try:
                wait_for(self.try_lock)
            except posix.NoLocksError:
                self._lock_in_process()
        except BaseException:
            self.__exit__()
            remove_if_abandoned(self.partial)
            raise
        return self

    def try_lock(self) -> bool | None:
        """Steps 1 and 2 of the protocol, once. True if the lock is now held."""
        try:
            descriptor = _create(self.partial, self._durable)
        except BlockingIOError:
            return None
        except PermissionError:
            # If a file can be made beside it, it is another user's. Wait for it, or remove it.
            probe = self._unique_name()
            os.close(os.open(probe, _CREATE, 0o666))
            with contextlib.suppress(FileNotFoundError):
                os.unlink(probe)
            _remove_unless_held(self.partial)
            return None
        try:
            if posix.try_lock(descriptor):
                status = os.fstat(descriptor)
                with contextlib.suppress(FileNotFoundError):
                    if os.path.samestat(status, os.stat(self.partial)):
                        self._descriptor, descriptor = descriptor, -1
                        if status.st_size:
                            os.ftruncate(self._descriptor, 0)
                        return True
            return None
        finally:
            if descriptor >= 0:
                posix.close(descriptor)

    def _lock_in_process(self) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.partial)
        self._fallback_lock = NamedLock(os.path.realpath(self._path))
        self._fallback_lock.__enter__()
        self.partial = self._unique_name()
        self._descriptor = _create(self.partial, self._durable)

    def _unique_name(self) -> str:
        return f"{self._path}.{os.urandom(8).hex()}{PARTIAL_SUFFIX}"

    @property
    def old(self) -> FileSnapshot | None:  # type: ignore[override]
        # Not `cached_property`: in Python 3.11 all threads share its lock, and a fork can inherit it held.
        if "old" not in self.__dict__:
            self.__dict__["old"] = open_file(self._path)
        old: FileSnapshot | None = self.__dict__["old"]
        return old

    def append(self, parts: Sequence[BytesLike]) -> None:
        posix.write_all(self._descriptor, parts)

    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        while start < stop:
            checkpoint()
            size = min(stop - start, _COPY_STEP)
            copied = 0
            if isinstance(source, FileSnapshot):
                copied = posix.copy_range(source.descriptor, start, size, self._descriptor)
            if not copied:
                self.append([source.read(start, start + size)])
            start += copied or size

    def overwrite_start(self, data: BytesLike) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        self.append([data])

    def commit(self) -> None:
        if self._durable:
            os.fsync(self._descriptor)
        descriptor, self._descriptor = self._descriptor, -1
        if self._fallback_lock is not None:
            # Windows cannot rename an open file, or over one.
            self._close_old()
            posix.close(descriptor)
        try:
            os.replace(self.partial, self._path)
        except OSError:
            os.unlink(self.partial)
            raise
        finally:
            if self._fallback_lock is None:
                posix.close(descriptor)
        if self._durable:
            posix.sync_folder(os.path.dirname(self._path))
        # The last close frees the old file, which for a large one takes half as long as writing it did.
        old = self.__dict__.get("old")
        if old is not None and old.size > _LARGEST_FREED_AT_ONCE and pool.submit_if_idle(old.close_quietly):
            self.__dict__["old"] = None

    def remove(self) -> None:
        self._close_old()
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._path)
        if self._durable:
            posix.sync_folder(os.path.dirname(self._path))

    def _close_old(self) -> None:
        if (old := self.__dict__.get("old")) is not None:
            old.close()

    def __exit__(self, _: object = None, error: BaseException | None = None, __: object = None) -> None:
        if isinstance(error, OSError) and error.errno and error.filename is None:
            error.filename = self._path
        self._close_old()
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0 and self._fallback_lock is None:
            # No call comes before the unlink, so Ctrl-C cannot leave the name locked.
            try:
                os.unlink(self.partial)
            except OSError:
                pass
            finally:
                posix.close(descriptor)
        elif self._fallback_lock is not None:
            if descriptor >= 0:
                posix.close(descriptor)
                with contextlib.suppress(OSError):
                    os.unlink(self.partial)
            self._fallback_lock.__exit__()
        self._thread_locks.discard(self)


def replace_at_once(path: str, data: BytesLike) -> bool:
    """The protocol when nothing is in its way, in few steps. If this gives False, a FileDraft takes over."""
    partial = path + PARTIAL_SUFFIX
    try:
        descriptor = _create(partial, False)
        try:
            if not posix.try_lock(descriptor):
                return False
            mine, named = os.fstat(descriptor), os.stat(partial)
            if mine.st_ino != named.st_ino or mine.st_size or os.write(descriptor, data) != len(data):
                return False
            os.replace(partial, path)
            return True
        finally:
            posix.close(descriptor)
    except (OSError, posix.NoLocksError):
        return False
    except BaseException:
        remove_if_abandoned(partial)
        raise


def _create(path: str, durable: bool) -> int:
    try:
        return os.open(path, _CREATE, 0o666)
    except FileNotFoundError:
        folder = os.path.dirname(path)
    temporary = folder + PARTIAL_SUFFIX + FOLDER_SUFFIX
    # Making the folder now would be safe, but would waste the work of the one who is filling it.
    if os.access(temporary, os.F_OK) and remove_if_abandoned(temporary):
        raise BlockingIOError(errno.EAGAIN, "Its folder is being written", path)
    _make_folder(folder, durable)
    return os.open(path, _CREATE, 0o666)


def _make_folder(path: str, durable: bool) -> None:
    try:
        os.mkdir(path)
    except FileNotFoundError:
        if (parent := os.path.dirname(path)) == path:
            raise
        _make_folder(parent, durable)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
    except FileExistsError:
        pass
    if durable:
        posix.sync_folder(os.path.dirname(path))


def remove_if_abandoned(partial_path: str) -> bool:
    """Remove a temporary file and its folder, unless a living writer holds it. Returns whether one does."""
    with contextlib.suppress(OSError):
        if partial_path.endswith(PARTIAL_SUFFIX + FOLDER_SUFFIX) and os.path.isdir(partial_path):
            # The folder itself, which may have lost its file.
            partial_path = partial_path.removesuffix(FOLDER_SUFFIX)
            os.close(os.open(partial_path, _CREATE, 0o666))
        try:
            return _remove_unless_held(partial_path)
        except posix.NoLocksError:
            if time.time() - os.stat(partial_path).st_mtime > _ABANDONED_SECONDS:
                _remove_partial(partial_path)
    return False


def _remove_unless_held(partial_path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        # NFS locks only what is open for writing, but another user's file may only be readable.
        descriptor = os.open(partial_path, READ | (os.O_RDWR if os.access(partial_path, os.W_OK) else 0))
        try:
            if not posix.try_lock(descriptor):
                return True
            if os.path.samestat(os.fstat(descriptor), os.stat(partial_path)):
                _remove_partial(partial_path)
        finally:
            posix.close(descriptor)
    return False


def _remove_partial(partial_path: str) -> None:
    shutil.rmtree(partial_path + FOLDER_SUFFIX, ignore_errors=True)
    os.unlink(partial_path)
