"""Direct access to the files below a folder: which key is where, and the way to read or write many."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Sequence
from typing import Any

from zarr.abc.direct import DirectAccess
from zarr.runtime.cancel import checkpoint
from zarr.settings import setting
from zarr.storage import local_posix as posix
from zarr.storage.local_files import (
    FOLDER_SUFFIX,
    PARTIAL_SUFFIX,
    READ,
    FileDraft,
    FileSnapshot,
    open_file,
    replace_at_once,
)
from zarr.storage.local_folders import NewFolders
from zarr.storage.path import check_key
from zarr.types import BytesLike

# Chunks up to the first size are read by a guess at their stored size. The allocator is slow past the second.
_LARGEST_GUESSED, _LARGEST_GUESS = 512 << 10, 120 << 10
_LONGEST_TURN = 0.005
# Locking a folder costs about as much as locking this many files.
_FEWEST_IN_NEW_FOLDER = 6

# A path, its key, and the value for it.
_Item = tuple[str, str, BytesLike | None]


class FolderAccess(DirectAccess):
    """Direct access to the files below a folder."""

    _reading = threading.Lock()

    def __init__(self, folder: str, fsync: bool | None) -> None:
        self.folder = self.lock_scope = folder
        self._start = os.path.join(folder, "")
        self._fsync, self._new_folders = fsync, NewFolders(self._start)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "_fsync": self._fsync}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FolderAccess.__init__(self, state["folder"], state["_fsync"])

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

    def _writable_path(self, key: str) -> str:
        if key.endswith((PARTIAL_SUFFIX, "/")) or not key or FOLDER_SUFFIX in key:
            raise ValueError(f"The key {key!r} cannot be a file in {self.folder}. Choose another name.")
        return self._start + check_key(key)

    @property
    def _durable(self) -> bool:
        return setting("storage", "fsync") if self._fsync is None else self._fsync

    def edit(self, key: str) -> FileDraft:
        return FileDraft(self._writable_path(key), self._durable)

    def put(self, key: str, data: BytesLike) -> None:
        with self.edit(key) as draft:
            draft.append([data])
            draft.commit()

    def discard(self, key: str) -> None:
        path = self.path_of(key)
        if os.path.lexists(path) and (os.path.islink(path) or not os.path.isdir(path)):
            with self.edit(key) as draft:
                draft.remove()

    def replace_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> None:
        quickly = posix.available and not self._durable
        for path, key, data in self._after_new_folders(keys, values):
            checkpoint()
            if data is None or not quickly or not replace_at_once(path, data):
                self._put_or_discard(key, data)

    def add_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> list[str]:
        rest = self._after_new_folders(keys, values)
        return super().add_many([key for _, key, _ in rest], [data for _, _, data in rest])

    def _after_new_folders(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> list[_Item]:
        """Store the values that fill new folders, and return the others."""
        items = list(zip(map(self._writable_path, keys), keys, values))
        if len(items) < _FEWEST_IN_NEW_FOLDER or self._durable:
            return items
        rest = []
        for folder, group in itertools.groupby(items, lambda item: item[0].rpartition("/")[0]):
            neighbours = list(group)
            if len(neighbours) >= _FEWEST_IN_NEW_FOLDER and self._new_folders.can_write(folder):
                files = {path[len(folder) + 1 :]: data for path, _, data in neighbours if data is not None}
                if not files or self._new_folders.write(folder, files):
                    continue
            rest += neighbours
        return rest


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(FolderAccess, "_reading", threading.Lock()))
