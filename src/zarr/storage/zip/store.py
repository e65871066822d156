"""A store in a zip archive."""

from __future__ import annotations

import copy
import os
import shutil
import threading
import weakref
import zipfile
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Literal, Self

from zarr.abc.atomic import current_update
from zarr.abc.direct import DirectAccess, Draft, Snapshot
from zarr.errors import BaseZarrError
from zarr.runtime.driver import offload
from zarr.runtime.forks import fork_safe_lock
from zarr.runtime.shutdown import shutdown
from zarr.storage.deferred import finish_deferred
from zarr.storage.direct_store import BlockingStore
from zarr.storage.path import check_key
from zarr.storage.zip import format as zip_format
from zarr.storage.zip import ozx
from zarr.storage.zip.archive import Archive, Content, archives
from zarr.storage.zip.backup import Backup
from zarr.storage.zip.directory import Directory
from zarr.storage.zip.sources import Replaced, Source
from zarr.typedefs import BytesLike

ZipMode = Literal["r", "w", "a", "x"]


class EntrySnapshot(Snapshot):
    """An entry. Ranges of a stored one are read alone; a compressed one is inflated once."""

    def __init__(self, entry: zip_format.Entry, archive: Archive, key: str) -> None:
        self._entry, self._archive, self._key = entry, archive, key
        self.size, self.version = entry.size, entry.version
        self._value: memoryview | None = None
        self._located: tuple[Source, int] | None = None
        self._lock = threading.Lock()

    def read(self, start: int, stop: int) -> BytesLike:
        entry = self._entry
        try:
            if entry.is_plain and stop - start < self.size:
                source, offset = self._located = self._located or (entry.source, entry.data_offset())
                return source.read(offset + start, stop - start)
            with self._lock:
                if self._value is None:
                    self._value = memoryview(entry.read())
            return self._value[start:stop]
        except ValueError as error:
            if isinstance(error, Replaced):
                moved = self._archive.find_again(self._archive.directory.name_of(self._key))
                if moved and moved != entry and (moved.crc, moved.size) == (entry.crc, entry.size):
                    self._entry, self._located = moved, None
                    return self.read(start, stop)
            raise BaseZarrError(f"Cannot read {self._key!r} in {self._archive.target}: {error}.") from error


class ZipAccess(DirectAccess):
    """One store's handle on an archive. The file is opened on first use."""

    def __init__(self, target: str | IO[bytes], mode: ZipMode, method: int, allow_zip64: bool) -> None:
        self.mode = mode
        self._aim_at(target)
        # The process in which the store was made, and the one in which a `with` block is open.
        self.made_in: int | None = os.getpid()
        self._block_in: int | None = None
        # Whether the changes are those of mode "w" or "x", and have not been flushed.
        self._is_replacing = mode in ("w", "x")
        self._is_rolled_back = False
        self._method, self._allow_zip64 = method, allow_zip64
        self._archive: Archive | None = None
        self._leave: Callable[[], object] | None = None
        self._lock = fork_safe_lock()

    def _aim_at(self, target: str | IO[bytes]) -> None:
        self.target = target
        self.lock_scope = ("zip", target if isinstance(target, str) else id(target))

    @property
    def archive(self) -> Archive:
        """The archive, opened as the mode says. "w" and "x" act once, and are "a" from then on."""
        if (archive := self._archive) is not None:
            return archive
        with self._lock:
            if self._archive is None:
                present = not isinstance(self.target, str) or ZipStore.is_present(self.target)
                if self.mode == "r" and not present:
                    raise FileNotFoundError(f"{self.target} does not exist.")
                if self.mode == "x" and present and isinstance(self.target, str):
                    raise FileExistsError(f"{self.target} exists. Use mode 'a' to add to it, or 'w'.")
                archive = archives.shared(self.target)
                if self.mode in ("w", "x"):
                    self._join_writers(archive).begin(empty=True)
                    self.mode = "a"
                    self._ask_for_backup(archive)
                archive.current()
                self._archive = archive
            return self._archive

    def _join_writers(self, archive: Archive) -> Archive:
        if id(self) not in archive.writers:
            with self._lock:
                if id(self) not in archive.writers:
                    self._leave = leave = weakref.finalize(self, _leave_writers, archive, id(self))
                    # The finalizer must not run at exit. The archive is finished later, when no `atexit`
                    # function can write any more.
                    leave.atexit = False
                    archive.writers.add(id(self))
        return archive

    @property
    def _is_in_block(self) -> bool:
        return self._block_in == os.getpid()

    def enter_block(self) -> None:
        """Note that a `with` block has begun, which will end in `roll_back` or `close`."""
        self._block_in = os.getpid()
        if self._archive is not None:
            self._ask_for_backup(self._archive)

    def _ask_for_backup(self, archive: Archive) -> None:
        if self._is_replacing and self._is_in_block and isinstance(self.target, str):
            archive.backup = archive.backup or Backup(self.target)

    def roll_back(self) -> None:
        """Bring back the archive that mode "w" or "x" was about to replace."""
        if self._is_replacing and self._is_in_block and self.mode == "a":
            self._is_rolled_back = True
            archives.shared(self.target).roll_back()

    def finish(self) -> None:
        """Put pending changes in the file, for good."""
        if (archive := self._archive) is None or self.mode == "r":
            return
        backup = archive.backup if self._is_replacing else None
        if backup is not None and not backup.is_taken:
            archive.backup = None
        try:
            archive.finish()
        except OSError:
            # The file is neither the old archive nor the whole new one.
            if backup is not None and backup.is_taken:
                self._is_rolled_back = True
                archive.roll_back()
            raise
        if backup is not None:
            archive.backup = None
            backup.drop()
        self._is_replacing = False

    def close(self) -> None:
        """Finish, and let go of the file until the next use."""
        with self._lock:
            self._block_in = None
            self.finish()
            if self._archive is not None:
                self._archive.writers.discard(id(self))
            if self._leave is not None:
                self._leave()
            self._archive = self._leave = None

    def move(self, destination: Path) -> None:
        """Close the file and move it. Reads and changes that come meanwhile wait, and then follow it."""
        with self._lock:
            assert isinstance(self.target, str)
            self.close()
            shutil.move(self.target, destination)
            self._aim_at(os.path.realpath(destination))

    def begin(self) -> Archive:
        """The archive, locked against other processes. Raises ValueError or OSError to refuse a change."""
        if self.mode == "r":
            raise ValueError(f"{self.target} was opened with mode 'r'. To change it, use mode 'a'.")
        if self._is_rolled_back:
            # Its arrays and unclosed writers belong to the dropped archive, and would write into the old one.
            raise ValueError(f"The `with` block that was replacing {self.target} failed. Open a new store.")
        if not (self._is_in_block or shutdown.catch_termination() or self.made_in == os.getpid()):
            raise OSError(
                f"This worker may be ended without notice, and a change to {self.target} would then be lost. "
                "Make the change inside `with store:`, or `with array.store:`, which stores it."
            )
        with self._lock:
            archive = self._join_writers(self.archive)
            archive.begin()
        return archive

    def open(self, key: str) -> Snapshot | None:
        archive = self.begin() if self.mode != "r" and current_update() else self.archive
        return self._open_in(archive, archive.current(), key)

    def open_chunk(self, key: str) -> Snapshot | None:
        archive = self.archive
        return self._open_in(archive, archive.recent(), key)

    def _open_in(self, archive: Archive, directory: Directory, key: str) -> Snapshot | None:
        if (entry := directory.entries.get(directory.name_of(key))) is None:
            directory.check_names(self.target)
            return None
        return EntrySnapshot(entry, archive, key)

    def read(self, key: str) -> BytesLike | None:
        directory = self.archive.recent()
        if (entry := directory.entries.get(directory.name_of(key))) is not None:
            try:
                return entry.read()
            except ValueError:
                pass  # A snapshot finds an entry that has moved, or names the fault.
        snapshot = self.open_chunk(key)
        return None if snapshot is None else snapshot.read(0, snapshot.size)

    def version(self, key: str) -> Hashable | None:
        directory = self.archive.current()
        entry = directory.entries.get(directory.name_of(key))
        return None if entry is None else entry.version

    def edit(self, key: str) -> AbstractContextManager[Draft]:
        self.begin()
        return super().edit(key)

    def put(self, key: str, data: BytesLike) -> None:
        if not key or key.endswith("/") or "\\" in key:
            raise ValueError(f"The key {key!r} cannot be a file in {self.target}. Choose another name.")
        content = Content.of(data, self._method)
        with self._lock:
            archive = self.begin()
            archive.put(archive.directory.name_of(check_key(key)), content, self._allow_zip64)

    def discard(self, key: str) -> None:
        with self._lock:
            archive = self.begin()
            archive.discard(archive.directory.name_of(key))


def _leave_writers(archive: Archive, handle: int) -> None:
    archive.writers.discard(handle)
    if not archive.writers:
        archive.finish()


class ZipStore(BlockingStore):
    """A zip archive, with one entry for each key.

    Changes show at once in this process. They reach the file, all together, when the store is closed,
    flushed, pickled or dropped, or when the program ends. One process writes at a time.

    If an exception ends a `with` block, a store of mode "w" or "x" drops all that it has not flushed, and
    takes no more changes. The old archive stays. A store of mode "a" keeps its changes.

    An archive named ".ozx" is laid out as single-file OME-Zarr asks.

    Args:
        path: The archive, or an open binary file, which is not closed.
        mode: "r" reads; "a" updates or creates; "w" replaces; "x" creates and refuses an existing file.
        read_only: Refuse every change with a ValueError. By default, whether the mode is "r".
        compression: For new entries, `zipfile.ZIP_STORED`, `ZIP_DEFLATED`, `ZIP_BZIP2` or `ZIP_LZMA`.
            Chunks are compressed already, and only stored entries can be read in part.
        allowZip64: Allow more than 2 GiB, or 65,534 entries.

    Raises:
        ValueError: The mode or the compression is unknown, or a ".ozx" is to be compressed.

    Examples:
        >>> with zarr.storage.ZipStore("a.zip", mode="w") as store:
        ...     a = zarr.create_array(store, data=np.arange(3))
        >>> zarr.open_array("a.zip", mode="r")[:].tolist()
        [0, 1, 2]
    """

    # None for an archive in a file object.
    path: Path | None
    _access: ZipAccess

    def __init__(
        self,
        path: Path | str | IO[bytes],
        *,
        mode: ZipMode = "r",
        read_only: bool | None = None,
        compression: int = zipfile.ZIP_STORED,
        allowZip64: bool = True,
    ) -> None:
        super().__init__(read_only=mode == "r" if read_only is None else read_only)
        if mode not in ("r", "w", "a", "x"):
            raise ValueError(f"Invalid mode {mode!r} for a ZipStore. Use 'r' to read, or 'a', 'w' or 'x'.")
        if compression not in zip_format.METHODS:
            raise ValueError(f"Unknown compression {compression!r}. Use one of {zip_format.METHODS}.")
        self.compression, self.allowZip64 = compression, allowZip64
        target: str | IO[bytes]
        if isinstance(path, str | os.PathLike):
            self.path = Path(path).expanduser()
            target = os.path.realpath(self.path)
        else:
            self.path, target = None, path
        self._access = ZipAccess(target, "r" if self.read_only else mode, *self._format())
        if compression != zipfile.ZIP_STORED and self.is_ozx:
            raise ValueError(f"The entries of {path} are to be stored as they are. Leave compression out.")

    def _check_writable(self) -> None:
        super()._check_writable()
        # Each change starts here. With the lock taken first, what it then checks stays true while it writes.
        self._access.begin()

    @property
    def is_ozx(self) -> bool:
        """Whether the archive is named as single-file OME-Zarr."""
        return ozx.is_ozx(self._access.target)

    @staticmethod
    def is_present(path: Path | str) -> bool:
        """Whether an archive exists, or is being written by this process."""
        return os.path.exists(path) or archives.is_pending(os.path.realpath(path))

    async def _open(self) -> None:
        await offload(lambda: self._access.archive)
        self._is_open = True

    def flush(self) -> None:
        """Put all changes in the file. That rewrites the whole archive."""
        finish_deferred(self)
        self._access.finish()

    def close(self) -> None:
        """Put all changes in the file, and close it. The store opens it again if it is used again."""
        finish_deferred(self)
        self._access.close()
        super().close()

    def __enter__(self) -> Self:
        self._access.enter_block()
        return self

    def __exit__(self, *raised: object) -> None:
        error = raised[1] if raised else None
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            finish_deferred(self)
            self._access.roll_back()
        self.close()

    def with_read_only(self, read_only: bool = False) -> Self:
        twin: Self = copy.copy(self)
        twin._read_only, twin._is_open = read_only, False
        twin._access = ZipAccess(self._access.target, "r" if read_only else "a", *self._format())
        return twin

    def _format(self) -> tuple[int, bool]:
        return self.compression, self.allowZip64

    async def move(self, path: Path | str) -> None:
        """Move the archive, and this store with it. Raises FileExistsError if `path` exists."""
        self._check_writable()
        destination = Path(path).expanduser()
        if not isinstance(self._access.target, str):
            raise ValueError(f"{self} is in a file object, so it cannot be moved.")
        if os.path.lexists(destination):
            raise FileExistsError(f"{destination} already exists. Choose another path.")
        await self._ensure_open()
        await offload(finish_deferred, self)
        destination.parent.mkdir(parents=True, exist_ok=True)
        await offload(self._access.move, destination)
        self.path = destination

    def _keys(self, prefix: str) -> Iterable[str]:
        return self._access.archive.current().keys(prefix)

    def _children(self, prefix: str) -> Iterable[str]:
        return self._access.archive.current().children(prefix)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # The copy may be in another process, which sees only the file, and must not empty it again.
        if self._access.mode in ("w", "x"):
            _ = self._access.archive
        finish_deferred(self)
        archives.shared(self._access.target).finish()
        state = {**vars(self), "_is_open": False, "_access": self._access.target, "_mode": self._access.mode}
        state.pop("_traits", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._access = ZipAccess(
            state["_access"], vars(self).pop("_mode", "r" if self.read_only else "a"), *self._format()
        )
        self._access.made_in = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._access.target == other._access.target

    def __str__(self) -> str:
        return f"zip://{self.path or self._access.target}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self}')"
