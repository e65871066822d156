"""Direct access to the files below a folder: which key is where, and the way to read or write many."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.atomic import attempts, under_lease
from zarr.abc.direct import FileRules
from zarr.runtime.cancel import checkpoint
from zarr.storage.local import posix
from zarr.storage.local.files import FOLDER_SUFFIX, PARTIAL_SUFFIX, FileDraft, create_nameless
from zarr.storage.local.folders import NewFolders
from zarr.storage.local.networked import NewFiles, for_each_on_threads
from zarr.storage.local.reading import FolderReader, check_absent
from zarr.storage.local.retry import retrying
from zarr.storage.local.syncing import Fsync, resolve_fsync
from zarr.typedefs import BytesLike

T = TypeVar("T")

# Locking a folder costs about as much as locking this many files.
_FEWEST_IN_NEW_FOLDER = 3

# A path, its key, and the value for it.
_Item = tuple[str, str, BytesLike | None]


class FolderAccess(FolderReader):
    """Direct access to the files below a folder."""

    def __init__(self, folder: str, fsync: Fsync | None) -> None:
        super().__init__(folder)
        self.fsync, self._new_folders = fsync, NewFolders(self._start)

    def __getstate__(self) -> dict[str, Any]:
        return {"folder": self.folder, "_fsync": self.fsync}

    def __setstate__(self, state: dict[str, Any]) -> None:
        FolderAccess.__init__(self, state["folder"], state["_fsync"])

    def _writable_path(self, key: str) -> str:
        if key.endswith((PARTIAL_SUFFIX, "/")) or not key or FOLDER_SUFFIX in key:
            raise ValueError(f"The key {key!r} cannot be a file in {self.folder}. Choose another name.")
        return self.path_of(key)

    @property
    def _durable(self) -> bool:
        return resolve_fsync(self.fsync) is True

    @property
    def _has_flock(self) -> bool:
        return posix.available and self._mount.has_flock

    @property
    def is_networked(self) -> bool:
        return self._mount.is_networked

    def local_path(self, key: str) -> str | None:
        return self.path_of(key) if posix.available and (self._mount.is_local or self.is_networked) else None

    def file_rules(self) -> FileRules | None:
        mount, fsync = self._mount, resolve_fsync(self.fsync)
        if not self._has_flock or fsync is True or under_lease():
            return None
        if fsync == "never" or not mount.has_disk:
            return FileRules(mount.device, None, False)
        return FileRules(
            mount.device, "sync_file_range" if mount.has_ordered_journal else "fdatasync", mount.frees_early
        )

    @property
    def is_near(self) -> bool:
        return self._has_flock and not (self.latencies[0].is_slow or self._durable)

    def edit(self, key: str) -> FileDraft:
        return FileDraft(self._writable_path(key), self.fsync, self._mount)

    @functools.cached_property
    def _new_files(self) -> NewFiles:
        return NewFiles(self._start, self._mount)

    @property
    def _creates_without_lease(self) -> bool:
        # Under an append's lease every write needs a lease of its own, whose commit fails if the append's is
        # lost.
        return self._mount.has_links and not (self._has_flock or self._durable or under_lease())

    def edit_if_new(self, key: str) -> FileDraft | None:
        if self._creates_without_lease and self.seems_absent(key):
            return self._new_files.draft(self._writable_path(key))
        return None

    def seems_absent(self, key: str) -> bool:
        return (
            super().seems_absent(key) if self._has_flock else self._new_files.seems_absent(self.path_of(key))
        )

    def put(self, key: str, data: BytesLike) -> None:
        path = self._writable_path(key)
        if not self._creates_without_lease or self._new_files.create(os.path.dirname(path), {path: data}):
            retrying(self._replace, path, data)

    def _replace(self, path: str, data: BytesLike) -> None:
        for attempt in attempts():
            with attempt, FileDraft(path, self.fsync, self._mount) as draft:
                draft.append([data])
                return draft.commit()

    def discard(self, key: str) -> None:
        path = self.path_of(key)
        if not os.path.lexists(path):
            check_absent(path)
        elif os.path.islink(path) or not os.path.isdir(path):
            retrying(self._remove, key)

    def _remove(self, key: str) -> None:
        with self.edit(key) as draft:
            draft.remove()

    def starts_folder(self, key: str) -> bool:
        return self.is_near and self._new_folders.can_write(self._start + key.rpartition("/")[0])

    def replace_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> None:
        def replace(item: _Item) -> None:
            path, key, data = item
            return self.discard(key) if data is None else retrying(self._replace, path, data)

        self._for_each(replace, self._after_new_files(keys, values))

    def add_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> list[str]:
        present: list[str] = []
        add = super().add_many
        self._for_each(
            lambda item: present.extend(add(item[1:2], item[2:])), self._after_new_files(keys, values)
        )
        return present

    def _for_each(self, function: Callable[[T], object], items: Iterable[T]) -> None:
        if self.is_networked:
            return for_each_on_threads(function, list(items))
        for item in items:
            function(item)
        return None

    def _after_new_files(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> Iterator[_Item]:
        """Store the values that need no lock of their own, since they are new, and yield the others."""
        items = list(zip(map(self._writable_path, keys), keys, values))
        is_local = self._has_flock and not (self._durable or under_lease())
        if is_local:
            items = self._after_new_folders(items)
        elif self._creates_without_lease:
            items = self._after_new_on_mount(items)
        for path, key, data in items:
            checkpoint()
            if not (is_local and data is not None and create_nameless(path, data)):
                yield path, key, data

    def _after_new_on_mount(self, items: list[_Item]) -> list[_Item]:
        folders: dict[str, dict[str, BytesLike]] = {}
        for path, _, data in items:
            if data is not None:
                folders.setdefault(os.path.dirname(path), {})[path] = data
        left: set[str] = set()
        self._for_each(lambda folder: left.update(self._new_files.create(*folder)), folders.items())
        return [item for item in items if item[2] is None or item[0] in left]

    def _after_new_folders(self, items: list[_Item]) -> list[_Item]:
        """Store the values that fill new folders, and return the others."""
        if len(items) < _FEWEST_IN_NEW_FOLDER:
            return items
        # New folders are taken one level below the folder that all paths share, since other batches may write
        # there too.
        shared = os.path.commonprefix([path for path, _, _ in items]).rfind("/")  # noqa: RUF071
        rest = []
        for folder, group in itertools.groupby(items, lambda item: _folder_below(item[0], shared)):
            neighbours = list(group)
            if len(neighbours) >= _FEWEST_IN_NEW_FOLDER and self._new_folders.can_write(folder):
                files = {path[len(folder) + 1 :]: data for path, _, data in neighbours if data is not None}
                if not files:
                    check_absent(neighbours[0][0])
                if not files or self._new_folders.write(folder, files, self._mount):
                    continue
            rest += neighbours
        return rest


def _folder_below(path: str, slash: int) -> str:
    """The folder of `path` that comes after the slash at this index, or else the one before it."""
    return path[: max(path.find("/", slash + 1), slash)]
