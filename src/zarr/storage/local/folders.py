"""Writing a folder that is not there yet, with one lock and one rename for all of its files.

The folder `F` is locked as a file of that name would be. The files go into a temporary folder, which is then
renamed to `F`. That fails if `F` is there by then, and whoever changes a file below `F` makes `F` before
it reads the old value. So no other writer's change can be lost.
"""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Mapping
from itertools import repeat

from zarr.runtime.pool import for_each, pool_size
from zarr.storage.local import posix
from zarr.storage.local.files import FOLDER_SUFFIX, FileDraft
from zarr.storage.local.mounts import Mount
from zarr.typedefs import BytesLike

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
# Files in one folder are made in turn, so only those that take much longer to fill are worth several threads.
_LEAST_SHARED_BYTES, _MOST_OPEN = 128 << 10, 4
# How some file systems and sandboxes answer a rename that must not replace.
_UNSUPPORTED = {errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.EPERM, errno.EXDEV}


class NewFolders:
    """Writes the new folders below `start`, a path that ends in a separator."""

    def __init__(self, start: str) -> None:
        self._start, self._refused = start, False

    def can_write(self, folder: str) -> bool:
        """Whether it is worth calling `write`."""
        # Not the store's own folder, whose temporary one would lie outside it.
        inside = folder.startswith(self._start)
        return inside and not self._refused and posix.can_rename_to_new() and not os.path.lexists(folder)

    def write(self, folder: str, files: Mapping[str, BytesLike], mount: Mount) -> bool:
        """Make a folder with files at these paths. False, with nothing stored, if anything is in the way."""
        try:
            with FileDraft(folder, False, mount) as lock:
                if lock.lease is not None or os.path.lexists(folder):
                    return False
                return _publish(lock.partial + FOLDER_SUFFIX, folder, files)
        except OSError as error:
            # If the fault is real, writing the files one by one meets it too, and names the file.
            self._refused = self._refused or error.errno in _UNSUPPORTED
            return False


def _publish(temporary: str, folder: str, files: Mapping[str, BytesLike]) -> bool:
    published = False
    try:
        os.mkdir(temporary)
        for below in {name.rpartition("/")[0] for name in files} - {""}:
            os.makedirs(f"{temporary}/{below}", exist_ok=True)
        paths, values = [f"{temporary}/{name}" for name in files], list(files.values())
        size = sum(map(len, values)) // len(values)
        step = 1 if size >= _LEAST_SHARED_BYTES else _MOST_OPEN
        groups = [(paths[at : at + step], values[at : at + step]) for at in range(0, len(paths), step)]
        for_each(_write_new, groups, pool_size() if size >= _LEAST_SHARED_BYTES else 1)
        posix.rename_to_new(temporary, folder)
        published = True
    finally:
        if not published:
            shutil.rmtree(temporary, ignore_errors=True)
    return True


def _write_new(group: tuple[list[str], list[BytesLike]]) -> None:
    paths, values = group
    opened: list[int] = []
    closing = map(os.close, opened)
    try:
        opened.extend(map(os.open, paths, repeat(_CREATE), repeat(0o666)))
        if (written := list(map(os.write, opened, values))) != list(map(len, values)):
            for descriptor, data, done in zip(opened, values, written):
                posix.write_all(descriptor, [memoryview(data)[done:]])
    finally:
        any(closing)
