"""An open zip archive with its pending changes, shared by all in this process who open the same file.

The file is never changed in place. New values go to an unnamed spool file, and `finish` writes a new
archive beside the old one and renames it. From the first change until then, the archive's temporary file
is locked as `zarr.storage.local.files` describes, so another process cannot write at the same time.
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
from typing import IO

from zarr.settings import setting
from zarr.storage.local import posix
from zarr.storage.local.files import PARTIAL_SUFFIX, FileDraft
from zarr.storage.zip import format as zip_format
from zarr.storage.zip.format import Entry, Source
from zarr.types import BytesLike

_NODE_FILES = ("zarr.json", ".zgroup", ".zarray")
_LITTER = ("__MACOSX/", ".DS_Store")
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
        self.entries: dict[str, Entry] = {}
        # The one folder that everything is in, with its slash, if the archive was made from a folder.
        self.top = ""
        self.changed = False
        # The process and id of each handle that has written, and is still open.
        self.writers: set[tuple[int, int]] = set()
        self._comment = b""
        self._loaded: object = None
        self._lock = threading.RLock()
        self._writing_pid: int | None = None
        self._draft: FileDraft | None = None
        self._spool: Source | None = None
        self._spool_size = 0

    def _file_identity(self) -> object:
        if not isinstance(self.target, str):
            return True
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(self.target)
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def refresh(self) -> None:
        """Read the directory, unless it is current or is being changed. Raises BadZipFile."""
        with self._lock:
            if self._writing_pid is None and (identity := self._file_identity()) != self._loaded:
                self._load(*(({}, b"") if identity is None else self._read_directory()))
                self._loaded = identity

    def _read_directory(self) -> tuple[dict[str, Entry], bytes]:
        if isinstance(self.target, str):
            source = Source(open(self.target, "rb"), own=True)  # noqa: SIM115
        else:
            source = Source(self.target, own=False)
        try:
            return zip_format.read_directory(source) if source.file.seek(0, os.SEEK_END) else ({}, b"")
        except zipfile.BadZipFile as error:
            raise zipfile.BadZipFile(
                f"{self.target} is not a zip archive, or is cut short: {error}"
            ) from None

    def _load(self, entries: dict[str, Entry], comment: bytes) -> None:
        tops = {"".join(name.partition("/")[:2]) for name in entries if not name.startswith(_LITTER)}
        top = tops.pop() if len(tops) == 1 else ""
        self.entries, self._comment = entries, comment
        self.top = top if top.endswith("/") and self.has_node(top) else ""

    def has_node(self, folder: str) -> bool:
        """Whether a folder, given with its slash, is an array or a group."""
        return any(folder + name in self.entries for name in _NODE_FILES)

    def names(self, prefix: str) -> list[str]:
        """The names of the entries that start with `prefix`, but for a desktop's litter."""
        return [name for name in [*self.entries] if name.startswith(prefix) and not name.startswith(_LITTER)]

    def begin(self, *, empty: bool = False) -> None:
        """Become the one process that writes, starting from what is stored or, with `empty`, from nothing."""
        with self._lock:
            if self._writing_pid not in (None, os.getpid()):
                raise self._busy()
            if self._writing_pid is None:
                with contextlib.ExitStack() as undo:
                    undo.callback(self._release)
                    self._lock_file()
                    if not empty:
                        self.refresh()
                    folder = os.path.dirname(self.target) if isinstance(self.target, str) else None
                    self._spool = Source(tempfile.TemporaryFile(dir=folder, buffering=0), own=True)  # noqa: SIM115
                    self._spool_size, self._writing_pid = 0, os.getpid()
                    undo.pop_all()
            if empty:
                self._load({}, b"")
                self.changed = True

    def _lock_file(self) -> None:
        if isinstance(self.target, str):
            self._draft = FileDraft(self.target, setting("storage", "fsync"))
            try:
                if not self._draft.try_lock():
                    raise self._busy()
            except posix.NoLocksError:
                self._draft.__enter__()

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
            self.entries[name] = Entry.new(self._spool, self._spool_size, method, crc, *sizes)
            self._spool_size += sizes[0]
            self.changed = True

    def _check_small(self, name: str, size: int) -> None:
        sizes = {other: entry.stored_size for other, entry in self.entries.items()} | {name: size}
        total = sum(_HEADER_BYTES + 2 * len(other.encode()) + size for other, size in sizes.items())
        if zip_format.needs_zip64(len(sizes), total):
            raise zipfile.LargeZipFile(f"With {name!r}, {self.target} is too large. Pass allowZip64=True.")

    def discard(self, name: str) -> None:
        """Remove an entry, if it is there."""
        with self._lock:
            self.begin()
            self.changed |= self.entries.pop(name, None) is not None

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

    def _replace_file(self, path: str) -> None:
        if self._draft is None:
            self._lock_file()
        assert self._draft is not None
        with contextlib.suppress(OSError):
            shutil.copymode(path, path + PARTIAL_SUFFIX)
        try:
            zip_format.write_archive(self.entries, self._comment, self._draft.append)
            self._draft.commit()
        except BaseException:
            self._unlock_file()
            raise
        self._loaded = self._file_identity()
        # The old file and the spool are let go, with the space that they take.
        self.entries, _ = self._read_directory()

    def _rewrite(self, file: IO[bytes]) -> None:
        """The old entries are read from `file` itself, so the new archive is built elsewhere first."""
        built = Source(tempfile.TemporaryFile(), own=True)  # noqa: SIM115
        zip_format.write_archive(self.entries, self._comment, built.file.writelines)
        self.entries, _ = zip_format.read_directory(built)
        self._loaded = True
        if file.seekable():
            file.seek(0)
            file.truncate()
        built.file.seek(0)
        shutil.copyfileobj(built.file, file)
        file.flush()

    def _unlock_file(self) -> None:
        draft, self._draft = self._draft, None
        if draft is not None:
            draft.__exit__()

    def _release(self) -> None:
        self._unlock_file()
        self._writing_pid = self._spool = None
