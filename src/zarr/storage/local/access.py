"""Direct access to the files below a folder: which key is where, and the way to read or write many."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from typing import Any

from zarr.runtime.cancel import checkpoint
from zarr.settings import setting
from zarr.storage.local import posix
from zarr.storage.local.files import (
    FOLDER_SUFFIX,
    PARTIAL_SUFFIX,
    FileDraft,
    replace_at_once,
)
from zarr.storage.local.folders import NewFolders
from zarr.storage.local.reading import FolderReader
from zarr.storage.path import check_key
from zarr.types import BytesLike

# Locking a folder costs about as much as locking this many files.
_FEWEST_IN_NEW_FOLDER = 6

# A path, its key, and the value for it.
_Item = tuple[str, str, BytesLike | None]


class FolderAccess(FolderReader):
    """Direct access to the files below a folder."""

    def __init__(self, folder: str, fsync: bool | None) -> None:
        super().__init__(folder)
        self._fsync, self._new_folders = fsync, NewFolders(self._start)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "_fsync": self._fsync}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FolderAccess.__init__(self, state["folder"], state["_fsync"])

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
