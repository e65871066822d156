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
import time
import weakref
import zipfile
import zlib
from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

from zarr.runtime.forks import after_fork, fork_safe_lock
from zarr.runtime.shutdown import shutdown
from zarr.storage.local.files import FileDraft
from zarr.storage.zip import format as zip_format
from zarr.storage.zip import ozx
from zarr.storage.zip.backup import Backup
from zarr.storage.zip.directory import Directory, read_directory
from zarr.storage.zip.format import Entry
from zarr.storage.zip.sources import FileSource, LocalSource, file_identity, open_source, unnamed_file
from zarr.typedefs import BytesLike

_UNKNOWN = object()
_HEADER_BYTES = 76
# Reads of chunks share one `stat` of the file for this long. A writer waits as long after its rename, so a
# read that begins after `finish` has returned sees the new archive.
_STAT_SECONDS = 1e-4


class _OpenArchives:
    """The one Archive of each file that a handle in this process has open."""

    def __init__(self) -> None:
        self._by_target: weakref.WeakValueDictionary[str | int, Archive] = weakref.WeakValueDictionary()
        self._lock = fork_safe_lock()

    def shared(self, target: str | IO[bytes]) -> Archive:
        """The archive at a real path, or in a file object."""
        with self._lock:
            return self._by_target.setdefault(
                target if isinstance(target, str) else id(target), Archive(target)
            )

    def is_pending(self, path: str) -> bool:
        """Whether this process has changes to the archive at a real path that are not yet in the file."""
        archive = self._by_target.get(path)
        return archive is not None and archive.changed

    def reset_in_child(self) -> None:
        for archive in self._by_target.values():
            archive.disown()


archives = _OpenArchives()
after_fork(archives.reset_in_child)


class Content(NamedTuple):
    """A value as an entry holds it. It is made before any lock is taken, so that threads share that work."""

    stored: BytesLike
    method: int
    crc: int
    size: int

    @classmethod
    def of(cls, data: BytesLike, method: int) -> Content:
        """`data`, compressed by one of zipfile's methods."""
        return cls(zip_format.compress(method, data), method, zlib.crc32(data), memoryview(data).nbytes)


class Archive:
    """The entries of an archive. Reading them takes no lock."""

    def __init__(self, target: str | IO[bytes]) -> None:
        self.target = target
        self.directory = Directory()
        self.changed = False
        # The id of each handle that has written in this process, and is still open.
        self.writers: set[int] = set()
        # While it is set, `finish` keeps the old file there, for `roll_back`.
        self.backup: Backup | None = None
        self._source: LocalSource | None = None
        # The identities of the file that the directory came from, and of the last one that was written.
        self._loaded: object = None
        self._written: object = None
        self._next_stat = 0.0
        self._lock = fork_safe_lock()
        self._is_writing = False
        # Whether the directory has changes of the process that this one was forked from.
        self._is_inherited = False
        self._draft: FileDraft | None = None
        # Whether the draft is locked and still empty.
        self._draft_is_ready = False
        self._spool: FileSource | None = None
        self._spool_size = 0

    def disown(self) -> None:
        """In a forked child: the parent's pending changes can be read, but are the parent's to store."""
        self._is_inherited |= self._is_writing
        self._is_writing = self._draft_is_ready = False
        self._draft = self._spool = self.backup = None
        self.writers.clear()

    def _file_identity(self) -> object:
        return file_identity(self.target) if isinstance(self.target, str) else True

    def current(self) -> Directory:
        """The directory, read again if another process has replaced the file. Raises BadZipFile."""
        if not self._is_writing:
            began = time.perf_counter()
            if self._file_identity() != self._loaded:
                self._refresh()
            self._next_stat = began + _STAT_SECONDS
        return self.directory

    def recent(self) -> Directory:
        """Like `current`, but cheap enough to call for each chunk."""
        return self.directory if time.perf_counter() < self._next_stat else self.current()

    def _refresh(self) -> None:
        with self._lock:
            if not self._is_writing and (identity := self._file_identity()) != self._loaded:
                self.directory = Directory() if identity is None else self._read_directory(self.target)
                self._loaded, self.changed, self._is_inherited = identity, False, False

    def _read_directory(self, file: str | IO[bytes], *, own: bool = False) -> Directory:
        source = self._source = open_source(file) if isinstance(file, str) else FileSource(file, own=own)
        size = source.size()
        return read_directory(source, size, str(self.target)) if size else Directory()

    def find_again(self, name: str) -> Entry | None:
        """The entry of a name, once any replacing of the file is over."""
        with self._lock:
            self._follow_own_rename()
            return self.current().entries.get(name)

    def _follow_own_rename(self) -> None:
        """If Ctrl-C ended `finish` just after its rename, take the unchanged entries from the new file."""
        if self._is_writing and self._written and self._loaded != self._written == self._file_identity():
            stored, entries = self._read_directory(self.target).entries, self.directory.entries
            for name in [name for name, entry in entries.items() if entry.source is not self._spool]:
                entries[name] = stored[name]
            self._loaded = self._written

    def begin(self, *, empty: bool = False) -> None:
        """Become the one process that writes, starting from what is stored or, with `empty`, from nothing."""
        if self._is_writing and not empty:
            return
        with self._lock:
            if empty:
                # What other handles have changed is part of the old archive, should this one be rolled back.
                self.finish()
            if not self._is_writing:
                self._start_writing(empty)

    def _start_writing(self, empty: bool) -> None:
        shutdown.at_end(self._at_end)
        try:
            self._lock_file()
            self._spool, self._spool_size = FileSource(unnamed_file(self.target), own=True), 0
            if empty or self._is_inherited:
                self._loaded = _UNKNOWN
            if empty:
                self.directory, self.changed, self._is_inherited = Directory(), True, False
                self._loaded = self._file_identity()
            else:
                self._refresh()
                if self._source is not None:
                    self._source.keep_open()
            self._is_writing = True
        except BaseException:
            if not self._is_inherited:
                self._loaded, self._next_stat, self.changed = _UNKNOWN, 0.0, False
            self._release()
            raise

    def _lock_file(self) -> None:
        self._unlock_file()
        if isinstance(self.target, str):
            self._draft = FileDraft(self.target, None)
            if not self._draft.try_lock():
                raise self._busy()
            self._draft_is_ready = True
        elif self._is_inherited:
            raise self._busy()

    def _busy(self) -> OSError:
        return OSError(
            f"Another process is writing {self.target}, and a zip archive has one writer at a time. "
            "Close the store there first, or write to a folder and zip it afterwards."
        )

    def put(self, name: str, content: Content, allow_zip64: bool) -> None:
        """Add or replace an entry. Raises LargeZipFile if that needs zip64 and it is not allowed."""
        stored, method, crc, size = content
        sizes = memoryview(stored).nbytes, size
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
            if not self._is_writing:
                return
            if self.changed:
                if isinstance(self.target, str):
                    self._replace_file(self.target)
                else:
                    self._rewrite(self.target)
                self.changed = False
            self._release()
            # The old file and the spool are let go, with the space that they take.
            self._refresh()

    def roll_back(self) -> None:
        """Drop the pending changes, and put back the file that is in the backup."""
        with self._lock:
            backup, self.backup = self.backup, None
            self._loaded, self._next_stat, self.changed = _UNKNOWN, 0.0, False
            try:
                if backup is not None and backup.is_taken:
                    if not self._draft_is_ready:
                        self._lock_file()
                    self._replace_source(backup.restore)
            except OSError as error:
                if backup is not None and os.path.exists(backup.path):
                    error.add_note(f"The old archive could not be put back. It is at {backup.path}.")
                raise
            finally:
                self._release()

    def _at_end(self) -> None:
        # A `with` block that SIGTERM cuts short must not replace the old archive.
        if not (shutdown.is_terminated and self.backup is not None):
            self.finish()

    def _write(self, write: Callable[[Sequence[BytesLike]], object]) -> None:
        entries, comment = self.directory.entries, self.directory.comment
        if not ozx.is_ozx(self.target):
            return zip_format.write_archive(entries, comment, False, write)
        for name in [name for name, entry in entries.items() if entry.method != zipfile.ZIP_STORED]:
            self.put(name, Content.of(entries[name].read(), zipfile.ZIP_STORED), True)
        return zip_format.write_archive(ozx.in_order(entries), ozx.comment(entries), True, write)

    def _replace_file(self, path: str) -> None:
        try:
            if not self._draft_is_ready:
                # An earlier try gave up the lock.
                self._lock_file()
                if self._file_identity() not in (None, self._loaded, self._written):
                    raise OSError(f"Another process has replaced {path}. Copy this store to a new place.")
                self._follow_own_rename()
            assert self._draft is not None
            self._draft_is_ready = False
            with contextlib.suppress(OSError):
                shutil.copymode(path, self._draft.partial)
            self._write(self._draft.append)
            self._written = file_identity(self._draft.partial)
            if self.backup is not None:
                self.backup.take()
            self._replace_source(self._draft.commit)
        except BaseException:
            self._unlock_file()
            raise

    def _replace_source(self, rename: Callable[[], None]) -> None:
        if self._source is not None:
            self._source.replace_by(rename)
        else:
            rename()
        time.sleep(_STAT_SECONDS)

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
        self._is_writing, self._spool = False, None
        if self._source is not None:
            self._source.let_close()
        shutdown.withdraw(self._at_end)
