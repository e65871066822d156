"""An open zip archive with its pending changes, shared by all in this process who open the same file.

The file is never changed in place. New values go to an unnamed spool file, and `finish` writes a new
archive beside the old one and renames it. From the first change until then, the archive's temporary file
is locked as `zarr.storage.local.files` describes, so another process cannot write at the same time.

Ctrl-C can strike between any two steps, so they are ordered such that each state can be carried on from.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import threading
import weakref
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import IO

from zarr.settings import setting
from zarr.storage.local.files import FileDraft
from zarr.storage.zip import format as zip_format
from zarr.storage.zip import ozx
from zarr.storage.zip.directory import Directory, read_directory
from zarr.storage.zip.format import Entry
from zarr.storage.zip.sources import FileSource, file_identity, unnamed_file
from zarr.typedefs import BytesLike

_UNKNOWN = object()
_HEADER_BYTES = 76

_archives: weakref.WeakValueDictionary[str | int, Archive] = weakref.WeakValueDictionary()
_archives_lock = threading.Lock()


def _after_fork() -> None:
    global _archives_lock
    _archives_lock = threading.Lock()
    for archive in _archives.values():
        archive._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def shared_archive(target: str | IO[bytes]) -> Archive:
    """The archive at a real path, or in a file object."""
    with _archives_lock:
        return _archives.setdefault(target if isinstance(target, str) else id(target), Archive(target))


def is_pending(path: str) -> bool:
    """Whether this process has changes to the archive at a real path that are not yet in the file."""
    archive = _archives.get(path)
    return archive is not None and archive.changed


class Archive:
    """The entries of an archive. Reading them takes no lock."""

    def __init__(self, target: str | IO[bytes]) -> None:
        self.target = target
        self.directory = Directory()
        self.changed = False
        # The process and id of each handle that has written, and is still open.
        self.writers: set[tuple[int, int]] = set()
        self._source: FileSource | None = None
        # The identity of the file that the directory came from.
        self._loaded: object = None
        self._lock = threading.RLock()
        self._writing_pid: int | None = None
        self._draft: FileDraft | None = None
        # Whether the draft is locked and still empty.
        self._draft_is_ready = False
        self._spool: FileSource | None = None
        self._spool_size = 0

    def _file_identity(self) -> object:
        return file_identity(self.target) if isinstance(self.target, str) else True

    def refresh(self) -> None:
        """Read the directory, unless it is current or is being changed. Raises BadZipFile."""
        with self._lock:
            if self._writing_pid is None and (identity := self._file_identity()) != self._loaded:
                self.directory = Directory() if identity is None else self._read_directory(self.target)
                self._loaded = identity

    def _read_directory(self, file: str | IO[bytes], *, own: bool = False) -> Directory:
        source = self._source = FileSource(file, own=own)
        size = source.size()
        return read_directory(source, size, str(self.target)) if size else Directory()

    def find_again(self, name: str) -> Entry | None:
        """The entry of a name, once any replacing of the file is over."""
        with self._lock:
            self.refresh()
            return self.directory.entries.get(name)

    def begin(self, *, empty: bool = False) -> None:
        """Become the one process that writes, starting from what is stored or, with `empty`, from nothing."""
        with self._lock:
            if self._writing_pid not in (None, os.getpid()):
                raise self._busy()
            if self._writing_pid is None:
                try:
                    self._lock_file()
                    if empty:
                        self._loaded = self._file_identity()
                    else:
                        self.refresh()
                    self._spool = FileSource(unnamed_file(self.target), own=True)
                    self._spool_size, self._writing_pid = 0, os.getpid()
                except BaseException:
                    self._loaded = _UNKNOWN
                    self._release()
                    raise
            if empty:
                self.changed = True
                self.directory = Directory()

    def _lock_file(self) -> None:
        self._unlock_file()
        if isinstance(self.target, str):
            self._draft = FileDraft(self.target, setting("storage", "fsync"))
            if not self._draft.try_lock():
                raise self._busy()
            self._draft_is_ready = True

    def _busy(self) -> OSError:
        return OSError(
            f"Another process is writing {self.target}, and a zip archive has one writer at a time. "
            "Close the store there first, or write to a folder and zip it afterwards."
        )

    def put(self, name: str, data: BytesLike, method: int, allow_zip64: bool) -> None:
        """Add or replace an entry. Raises LargeZipFile if that needs zip64 and it is not allowed."""
        stored, crc = zip_format.compress(method, data), zlib.crc32(data)
        sizes = memoryview(stored).nbytes, memoryview(data).nbytes
        with self._lock:
            self.begin()
            assert self._spool is not None
            if not allow_zip64:
                self._check_small(name, max(sizes))
            try:
                self._spool.append(stored, self._spool_size)
            except OSError as error:
                raise OSError(error.errno, f"Cannot write {name!r}: {error.strerror}", self.target) from error
            entry = Entry.new(self._spool, self._spool_size, method, crc, *sizes)
            self._spool_size += sizes[0]
            self.changed = True
            self.directory.entries[name] = entry

    def _check_small(self, name: str, size: int) -> None:
        sizes = {other: entry.stored_size for other, entry in self.directory.entries.items()} | {name: size}
        total = sum(_HEADER_BYTES + 2 * len(other.encode()) + size for other, size in sizes.items())
        if zip_format.needs_zip64(len(sizes), total):
            raise zipfile.LargeZipFile(f"With {name!r}, {self.target} is too large. Pass allowZip64=True.")

    def discard(self, name: str) -> None:
        """Remove an entry, if it is there."""
        with self._lock:
            self.begin()
            if name in self.directory.entries:
                self.changed = True
                del self.directory.entries[name]

    def finish(self) -> None:
        """Put the changes in the file, and let other processes write. If it fails, it can be tried again."""
        with self._lock:
            if self._writing_pid != os.getpid():
                return
            if self.changed:
                if isinstance(self.target, str):
                    self._replace_file(self.target)
                else:
                    self._rewrite(self.target)
                self.changed = False
            self._release()
            # The old file and the spool are let go, with the space that they take.
            self.refresh()

    def _write(self, write: Callable[[Sequence[BytesLike]], object]) -> None:
        entries, comment = self.directory.entries, self.directory.comment
        if not ozx.is_ozx(self.target):
            return zip_format.write_archive(entries, comment, False, write)
        for name in [name for name, entry in entries.items() if entry.method != zipfile.ZIP_STORED]:
            self.put(name, entries[name].read(), zipfile.ZIP_STORED, True)
        return zip_format.write_archive(ozx.in_order(entries), ozx.comment(entries), True, write)

    def _replace_file(self, path: str) -> None:
        try:
            if not self._draft_is_ready:
                # An earlier try gave up the lock.
                self._lock_file()
                if self._loaded is not _UNKNOWN and self._file_identity() not in (None, self._loaded):
                    raise OSError(f"Another process has replaced {path}. Copy this store to a new place.")
            assert self._draft is not None
            self._draft_is_ready = False
            with contextlib.suppress(OSError):
                shutil.copymode(path, self._draft.partial)
            self._write(self._draft.append)
            self._loaded = _UNKNOWN
            if self._source is None:
                self._draft.commit()
            else:
                self._source.replace_by(self._draft.commit)
        except BaseException:
            self._unlock_file()
            raise

    def _rewrite(self, file: IO[bytes]) -> None:
        """The old entries are read from `file` itself, so the new archive is built elsewhere first."""
        built = tempfile.TemporaryFile()  # noqa: SIM115
        self._write(built.writelines)
        built.flush()
        self.directory, self._loaded = self._read_directory(built, own=True), True
        if file.seekable():
            file.seek(0)
            file.truncate()
        built.seek(0)
        shutil.copyfileobj(built, file)
        file.flush()

    def _unlock_file(self) -> None:
        self._draft_is_ready = False
        if self._draft is not None:
            self._draft.__exit__()
            self._draft = None

    def _release(self) -> None:
        self._unlock_file()
        self._writing_pid = self._spool = None
