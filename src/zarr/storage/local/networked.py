"""Creating files on a network mount, in the fewest round trips, and without leases.

The kernel makes the changes to one folder in turn, and asks the server again each time for a name that is
absent. So each folder is looked up and made by one thread only, and several files for one folder are drafted
in a temporary folder, where they hold up no others.
"""

from __future__ import annotations

import contextlib
import functools
import io
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, TypeVar

from zarr.abc.atomic import LeaseLostError
from zarr.runtime.forks import fork_safe_lock
from zarr.runtime.pool import blocked, for_each
from zarr.storage.local import posix
from zarr.storage.local.files import UnlockedDraft, link_new, make_folder, temporary_name
from zarr.storage.local.mounts import Mount
from zarr.storage.local.retry import retrying
from zarr.typedefs import BytesLike

T = TypeVar("T")

# A temporary folder costs about as many round trips as it saves for this many files.
_FEWEST_DRAFTED_TOGETHER = 3
_MOST_FOLDERS_REMEMBERED = 1 << 14


def for_each_on_threads(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call a function that mostly waits for the server, on a thread for each item."""

    def call(item: T) -> None:
        with blocked():
            function(item)

    for_each(call, items)


class NewFiles:
    """Creates the files below `start`, a path that ends in a separator.

    What it remembers of folders only chooses what is tried first. It may be out of date.
    """

    def __init__(self, start: str, mount: Mount) -> None:
        self._start, self._mount = start, mount
        # "made" is for a folder that this object made, and whose contents it therefore knows.
        self._folders: dict[str, Literal["absent", "present", "made"]] = {}
        self._locks: dict[str, threading.RLock] = {}
        self._last_was_present = False

    def seems_absent(self, path: str) -> bool:
        """Whether a file is absent, as far as one round trip tells."""
        return self._folder_seems_absent(os.path.dirname(path)) or not os.path.lexists(path)

    def draft(self, path: str) -> UnlockedDraft:
        """A draft for a file that seems absent."""
        self._make(os.path.dirname(path))
        return UnlockedDraft(path, self._mount)

    def create(self, folder: str, files: Mapping[str, BytesLike]) -> list[str]:
        """Store values at paths in one folder, where no file is. Returns the paths that it has left."""
        if self._last_was_present and not self.seems_absent(next(iter(files))):
            return [*files]
        left: list[str] = []
        if len(files) >= _FEWEST_DRAFTED_TOGETHER:
            self._create_together(folder, files, left)
        else:
            for_each_on_threads(functools.partial(retrying, self._create_one, left), files.items())
        self._last_was_present = bool(left)
        return left

    def _create_one(self, left: list[str], file: tuple[str, BytesLike]) -> None:
        try:
            with self.draft(file[0]) as draft:
                draft.append([file[1]])
                draft.commit()
        except LeaseLostError:
            left.append(file[0])

    def _create_together(self, folder: str, files: Mapping[str, BytesLike], left: list[str]) -> None:
        is_new = self._folder_seems_absent(folder)
        self._make(os.path.dirname(folder) if is_new else folder)
        temporary = temporary_name(folder if is_new else f"{folder}/drafts")
        drafts = {path: os.path.join(temporary, os.path.basename(path)) for path in files}

        def link(path: str) -> None:
            if not link_new(drafts[path], path, self._mount):
                left.append(path)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(drafts.pop(path))

        try:
            make_folder(temporary, False)
            for_each_on_threads(lambda path: retrying(_write, drafts[path], path, files[path]), files)
            if is_new and self._rename(temporary, folder):
                return None
            for_each_on_threads(link, files)
            return os.rmdir(temporary)
        except BaseException:
            with contextlib.suppress(OSError):
                posix.remove_tree(temporary)
            raise

    def _rename(self, temporary: str, folder: str) -> bool:
        """Rename a folder, unless the other holds anything, such as the lease of a writer who has read."""
        with self._lock(folder):
            if self._folders.get(folder, "absent") == "absent":
                self._folders[folder] = "present"
                with contextlib.suppress(OSError):
                    os.rename(temporary, folder)
                    return True
        # NFS can rename a folder and yet report that it is absent.
        return not os.path.lexists(temporary) and os.path.isdir(folder)

    def _lock(self, folder: str) -> threading.RLock:
        if len(self._locks) > _MOST_FOLDERS_REMEMBERED:
            self._locks, self._folders = {}, {}
        return self._locks.get(folder) or self._locks.setdefault(folder, fork_safe_lock())

    def _folder_seems_absent(self, folder: str) -> bool:
        if not folder.startswith(self._start):
            return False
        if folder not in self._folders:
            parent = os.path.dirname(folder)
            is_absent = self._folder_seems_absent(parent) or self._folders.get(parent) == "made"
            with self._lock(folder):
                if folder not in self._folders:
                    self._folders[folder] = (
                        "absent" if is_absent or not os.path.lexists(folder) else "present"
                    )
        return self._folders.get(folder) == "absent"

    def _make(self, folder: str) -> None:
        if not folder.startswith(self._start) or self._folders.get(folder, "absent") != "absent":
            return
        self._make(os.path.dirname(folder))
        with self._lock(folder):
            if self._folders.get(folder, "absent") == "absent":
                try:
                    os.mkdir(folder)
                    self._folders[folder] = "made"
                except OSError:
                    # If the fault is real, creating a file in it meets that too.
                    self._folders[folder] = "present"


def _write(draft: str, path: str, data: BytesLike) -> None:
    try:
        with io.FileIO(draft, "w") as file:
            posix.write_all(file.fileno(), [data])
    except OSError as error:
        error.filename = path
        raise
