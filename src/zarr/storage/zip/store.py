"""A store in a zip archive."""

from __future__ import annotations

import copy
import os
import shutil
import threading
import zipfile
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Any, Literal, Self

from zarr.abc.atomic import current_update
from zarr.abc.direct import DirectAccess, Draft, Snapshot
from zarr.errors import BaseZarrError
from zarr.runtime.driver import offload
from zarr.storage.deferred import finish_deferred
from zarr.storage.direct_store import BlockingStore
from zarr.storage.path import check_key
from zarr.storage.zip import format as zip_format
from zarr.storage.zip import ozx
from zarr.storage.zip.archive import Archive, is_pending, shared_archive
from zarr.storage.zip.sources import Replaced, Source
from zarr.typedefs import BytesLike

ZipMode = Literal["r", "w", "a", "x"]


class EntrySnapshot(Snapshot):
    """An entry. Ranges of a stored one are read alone; a compressed one is inflated once."""

    def __init__(self, entry: zip_format.Entry, archive: Archive, key: str) -> None:
        self._entry, self._archive, self._key = entry, archive, key
        self.size, self.version = entry.size, (entry.source.identity, entry.offset, entry.size)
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
        self.target, self.mode = target, mode
        self.lock_scope = ("zip", target if isinstance(target, str) else id(target))
        self._method, self._allow_zip64 = method, allow_zip64
        self._archive: Archive | None = None
        self._leave: Callable[[], object] | None = None
        self._lock = threading.RLock()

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
                archive = shared_archive(self.target)
                if self.mode in ("w", "x"):
                    self._join_writers(archive).begin(empty=True)
                    self.mode = "a"
                archive.refresh()
                self._archive = archive
            return self._archive

    def _join_writers(self, archive: Archive) -> Archive:
        with self._lock:
            token = os.getpid(), id(self)
            if token not in archive.writers:
                # Unlike weakref's and atexit's, this also runs when a multiprocessing worker ends.
                from multiprocessing.util import Finalize

                self._leave = Finalize(self, _leave_writers, (archive, token), exitpriority=0)
                archive.writers.add(token)
        return archive

    def finish(self) -> None:
        """Put pending changes in the file."""
        if self._archive is not None and self.mode != "r":
            self._archive.finish()

    def close(self) -> None:
        """Finish, and let go of the file until the next use."""
        with self._lock:
            self.finish()
            if self._archive is not None:
                self._archive.writers.discard((os.getpid(), id(self)))
            if self._leave is not None:
                self._leave()
            self._archive = self._leave = None

    def check_mode(self) -> None:
        """Raise ValueError if the mode allows no change."""
        if self.mode == "r":
            raise ValueError(f"{self.target} was opened with mode 'r'. To change it, use mode 'a'.")

    def _for_writing(self) -> Archive:
        self.check_mode()
        archive = self._join_writers(self.archive)
        archive.begin()
        return archive

    def open(self, key: str) -> Snapshot | None:
        archive = self._for_writing() if self.mode != "r" and current_update() else self.archive
        directory = archive.directory
        if (entry := directory.entries.get(directory.name_of(key))) is None:
            directory.check_names(self.target)
            return None
        return EntrySnapshot(entry, archive, key)

    def read(self, key: str) -> BytesLike | None:
        snapshot = self.open(key)
        return None if snapshot is None else snapshot.read(0, snapshot.size)

    def edit(self, key: str) -> AbstractContextManager[Draft]:
        self._for_writing()
        return super().edit(key)

    def put(self, key: str, data: BytesLike) -> None:
        if not key or key.endswith("/") or "\\" in key:
            raise ValueError(f"The key {key!r} cannot be a file in {self.target}. Choose another name.")
        archive = self._for_writing()
        archive.put(archive.directory.name_of(check_key(key)), data, self._method, self._allow_zip64)

    def discard(self, key: str) -> None:
        archive = self._for_writing()
        archive.discard(archive.directory.name_of(key))


def _leave_writers(archive: Archive, token: tuple[int, int]) -> None:
    archive.writers.discard(token)
    if not any(pid == token[0] for pid, _ in [*archive.writers]):
        archive.finish()


class ZipStore(BlockingStore):
    """A zip archive, with one entry for each key.

    Changes show at once in this process. They reach the file, all together, when the store is closed,
    flushed, pickled or dropped, or when the program ends. One process writes at a time.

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

    path: Path | IO[bytes]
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
        self.path = Path(path).expanduser() if isinstance(path, str | os.PathLike) else path
        self._attach("r" if self.read_only else mode)
        if compression != zipfile.ZIP_STORED and ozx.is_ozx(self._access.target):
            raise ValueError(f"The entries of {path} are to be stored as they are. Leave compression out.")

    def _check_writable(self) -> None:
        super()._check_writable()
        self._access.check_mode()

    def _attach(self, mode: ZipMode) -> None:
        target = os.path.realpath(self.path) if isinstance(self.path, Path) else self.path
        self._access = ZipAccess(target, mode, self.compression, self.allowZip64)

    @staticmethod
    def is_present(path: Path | str) -> bool:
        """Whether an archive exists, or is being written by this process."""
        return os.path.exists(path) or is_pending(os.path.realpath(path))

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

    def with_read_only(self, read_only: bool = False) -> Self:
        twin = copy.copy(self)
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
        await offload(self.close)
        destination.parent.mkdir(parents=True, exist_ok=True)
        await offload(shutil.move, self._access.target, destination)
        self.path = destination
        self._attach("a")

    def _keys(self, prefix: str) -> Iterable[str]:
        return self._access.archive.directory.keys(prefix)

    def _children(self, prefix: str) -> Iterable[str]:
        return self._access.archive.directory.children(prefix)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        # The copy may be in another process, which sees only the file, and must not empty it again.
        if self._access.mode in ("w", "x"):
            _ = self._access.archive
        self.flush()
        return {**vars(self), "_is_open": False, "_access": self._access.target, "_mode": self._access.mode}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._access = ZipAccess(
            state["_access"], vars(self).pop("_mode", "r" if self.read_only else "a"), *self._format()
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._access.target == other._access.target

    def __str__(self) -> str:
        return f"zip://{self.path}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self}')"
