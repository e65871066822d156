"""A store in a folder on disk."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from zarr.abc.atomic import current_update, report_version
from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, as_folder
from zarr.abc.traits import Traits
from zarr.runtime.driver import offload
from zarr.storage.direct_store import BlockingStore
from zarr.storage.local import posix as local_posix
from zarr.storage.local.access import FolderAccess
from zarr.storage.local.files import (
    PARTIAL_SUFFIX,
    FileDraft,
    OutcomeUnknownError,
    remove_if_abandoned,
)
from zarr.storage.local.reading import ABSENT, FileSnapshot, check_absent
from zarr.storage.local.retry import retrying
from zarr.storage.local.syncing import Fsync
from zarr.storage.path import NODE_FILES
from zarr.typedefs import AccessModeLiteral, BytesLike


class LocalStore(BlockingStore):
    """A folder, with one file for each key. Threads and processes can write to it at once.

    Args:
        root: The folder. It is created by the first write.
        read_only: Refuse every change with a ValueError.
        fsync: What to wait for, in case of a power cut. False waits for a file's data before it replaces
            another file. True makes each write durable before it returns. "never" waits for nothing, which
            suits scratch data. By default the setting `storage.fsync`.

    Raises:
        TypeError: `root` is not a path.
    """

    _access: FolderAccess
    _traits = Traits(updates="storage lock")

    def __init__(self, root: Path | str, *, read_only: bool = False, fsync: Fsync | None = None) -> None:
        super().__init__(read_only=read_only)
        if not isinstance(root, str | os.PathLike):
            raise TypeError(f"'root' must be a string or Path instance. Got {type(root)} instead.")
        self._fsync = fsync
        self.root = Path(root)

    @property
    def root(self) -> Path:
        """The folder. A relative one stays where it was, even if the working directory changes."""
        return self._root

    @root.setter
    def root(self, root: Path) -> None:
        self._root = Path(os.path.expanduser(root)) if str(root).startswith("~") else root
        self._access = FolderAccess(str(self._root.absolute()), self._fsync)

    @classmethod
    async def open(
        cls, root: Path | str, *, read_only: bool = False, mode: AccessModeLiteral | None = None
    ) -> Self:
        """Construct a store and open it.

        Raises FileNotFoundError if the folder is absent and the store is read-only or the mode is "r+".
        """
        store = cls(root, read_only=read_only or mode == "r")
        if mode == "r+":
            store._require_root()
        await store._open()
        return store

    async def _open(self) -> None:
        if self.read_only:
            self._require_root()
        await super()._open()

    def _require_root(self) -> None:
        if not os.path.exists(self._access.folder):
            raise FileNotFoundError(f"{self.root} does not exist")

    def with_read_only(self, read_only: bool = False) -> Self:
        twin: Self = type(self)(root=self.root, read_only=read_only)
        twin._fsync, twin._access = self._fsync, self._access
        return twin

    def _get(
        self, key: str, prototype: BufferPrototype | None, byte_range: ByteRequest | None
    ) -> Buffer | None:
        self._is_open = True
        data = retrying(self._read, key, byte_range)
        return None if data is None else (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    def _read(self, key: str, byte_range: ByteRequest | None) -> BytesLike | None:
        update, path = current_update(), self._access.path_of(key)
        if update is None or self.read_only or path in update.claims:
            return _read_and_close(self._access.open(key), byte_range)
        draft = update.cleanup.enter_context(self._access.edit(key))
        try:
            data = _read_and_close(draft.old, byte_range)
        except OSError:
            # A next try takes the lock anew.
            draft.__exit__()
            raise
        update.claims[path] = draft
        if draft.lease is not None:
            update.leases.append(draft.lease.check)
        return data

    def _claimed_draft(self, key: str) -> FileDraft | None:
        update = current_update()
        return None if update is None else update.claims.pop(self._access.path_of(key), None)

    def _set(self, key: str, value: Buffer) -> None:
        if (draft := self._claimed_draft(key)) is None:
            self._access.put(key, value.as_buffer_like())
        else:
            draft.append([value.as_buffer_like()])
            try:
                draft.commit()
            except OutcomeUnknownError as error:
                # The update would start again after a LeaseLostError, and an append could then land twice.
                raise OSError(*error.args) from None
            draft.__exit__()

    def _delete(self, key: str) -> None:
        if (draft := self._claimed_draft(key)) is not None:
            draft.remove()
            draft.__exit__()
        elif key.strip("/") and _is_node(self._access.path_of(key)):
            self._remove_folder(key.strip("/"))
        else:
            self._access.discard(key)

    def _size(self, key: str) -> int | None:
        try:
            status = retrying(os.stat, self._access.path_of(key))
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise
        return None if stat.S_ISDIR(status.st_mode) else status.st_size

    async def exists(self, key: str) -> bool:
        """Whether there is such a key. A broken link counts as one, since its content may yet be fetched.

        Raises OSError for a chunk whose folder is a broken link or a file.
        """
        return await offload(self._exists, key)

    def _exists(self, key: str) -> bool:
        if self._size(key) is not None:
            return True
        if os.path.islink(path := self._access.path_of(key)):
            return not os.path.isdir(path)
        check_absent(path)
        return False

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        try:
            entries = retrying(_scan, self._access.path_of(folder))
        except OSError as error:
            if error.errno in ABSENT:
                return []
            raise
        visible = [entry for entry in entries if not entry.name.endswith(PARTIAL_SUFFIX)]
        if len(visible) < len(entries) and not self.read_only:
            for entry in entries:
                if entry.name.endswith(PARTIAL_SUFFIX):
                    remove_if_abandoned(entry.path)
        return visible

    def _children(self, prefix: str) -> list[str]:
        return [entry.name for entry in self._entries(prefix.lstrip("/"))]

    def _keys(self, prefix: str) -> Iterator[str]:
        # Each folder comes with the links that were followed to reach it, so that a loop ends.
        folders: list[tuple[str, tuple[str, ...]]] = [(as_folder(prefix.lstrip("/")), ())]
        while folders:
            folder, links = folders.pop()
            for entry in self._entries(folder):
                if entry.is_file():
                    yield folder + entry.name
                elif entry.is_dir(follow_symlinks=False):
                    folders.append((f"{folder}{entry.name}/", links))
                elif entry.is_dir() and (target := os.path.realpath(entry.path)) not in links:
                    folders.append((f"{folder}{entry.name}/", (*links, target)))

    async def symlinked_folders_in(self, prefix: str) -> list[str]:
        return await offload(self._find_links, prefix.strip("/"))

    def _find_links(self, prefix: str) -> list[str]:
        top = self._access.path_of(prefix)
        if prefix and os.path.islink(top):
            return [prefix] if os.path.isdir(top) else []
        paths = (os.path.join(parent, name) for parent, folders, _ in os.walk(top) for name in folders)
        links = (os.path.relpath(path, self._access.folder) for path in paths if os.path.islink(path))
        return [link.replace(os.sep, "/") for link in links]

    async def delete_dir(self, prefix: str) -> None:
        """Remove a folder and all in it. Links are removed, not followed. The root itself stays."""
        self._check_writable()
        await offload(self._remove_folder, prefix.strip("/"))

    def _remove_folder(self, prefix: str) -> None:
        path = self._access.path_of(prefix)
        if os.path.isfile(path):
            raise ValueError(f"delete_dir was given {prefix!r}, which is a key, not a folder. Use delete.")
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for doomed in [path] if prefix else [path + name for name in os.listdir(path)]:
                if os.path.isdir(doomed) and not os.path.islink(doomed):
                    retrying(local_posix.remove_tree, doomed)
                else:
                    Path(doomed).unlink(missing_ok=True)

    async def move(self, dest_root: Path | str) -> None:
        """Move the folder, and this store with it. Raises FileExistsError if `dest_root` exists."""
        self._check_writable()
        destination = Path(dest_root).expanduser()
        if os.path.lexists(destination):
            raise FileExistsError(f"Destination root {destination} already exists. Choose another.")
        destination.parent.mkdir(parents=True, exist_ok=True)
        await offload(shutil.move, self._access.folder, destination)
        self.root = destination

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._access.folder == other._access.folder

    def __str__(self) -> str:
        return f"file://{self.root.as_posix()}"

    def __repr__(self) -> str:
        return f"LocalStore('{self}')"


def _read_and_close(snapshot: FileSnapshot | None, byte_range: ByteRequest | None) -> BytesLike | None:
    if snapshot is None:
        return None
    with snapshot:
        settled = snapshot.version is not None
        watch = report_version(snapshot.identity, strong=settled, size=snapshot.size)
        if watch is not None and not settled and local_posix.available:
            # While this file stays open, no file that replaces it can get its inode, and so the same
            # identity.
            weakref.finalize(watch, os.close, os.dup(snapshot.descriptor))
        return snapshot.read(*resolve_range(byte_range, snapshot.size))


def _is_node(path: str) -> bool:
    return os.path.isdir(path) and any(os.path.exists(os.path.join(path, file)) for file in NODE_FILES)


def _scan(folder: str) -> list[os.DirEntry[str]]:
    with local_posix.when_allowed(os.scandir, folder) as scan:
        return list(scan)


def access_of(store: LocalStore) -> FolderAccess:
    """The folder behind a store. Unlike `traits.blocking`, it is there even if a subclass overrides I/O."""
    return store._access  # noqa: SLF001
