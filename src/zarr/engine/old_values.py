"""Keeping an overwritten folder for the reading handles that still point into it.

`xarray.open_zarr(p).to_zarr(p, mode="w")` empties `p` first, and only then reads from it. So the old folder
waits under a hidden name. It is deleted with the last of those handles, unless one of them is read before,
or the arrays that should have replaced theirs never came.
"""

from __future__ import annotations

import contextlib
import functools
import os
import warnings
import weakref
from typing import Any

from zarr.errors import ZarrUserWarning
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZATTRS
from zarr.storage.address import direct_local_store, innermost
from zarr.storage.local import swap
from zarr.storage.local.files import PARTIAL_SUFFIX
from zarr.storage.local.store import LocalStore, access_of
from zarr.storage.path import StorePath

_readers: set[weakref.ref[Reader]] = set()


class OldFolder:
    """The old content of `folder`, once that has been renamed to `waiting`, for the sake of some readers."""

    def __init__(self, folder: str, readers: list[Reader]) -> None:
        name = f"{folder}.{os.urandom(4).hex()}"
        self.waiting, self._kept = f"{name}.replaced{PARTIAL_SUFFIX}", f"{name}.kept{PARTIAL_SUFFIX}"
        arrays = {os.path.join(reader.root, reader.path) for reader in readers}
        weakref.finalize(self, _let_go, os.getpid(), folder, self.waiting, self._kept, arrays)

    def keep(self) -> str | None:
        """Keep it for good, and return where it is. None if it is gone. A pickled copy can do so too."""
        return self._kept if _keep(self.waiting, self._kept) else None


def _keep(waiting: str, kept: str) -> bool:
    with contextlib.suppress(OSError):
        os.rename(waiting, kept)
    return os.path.isdir(kept)


def _let_go(process: int, folder: str, waiting: str, kept: str, arrays: set[str]) -> None:
    # A forked child has a copy of each handle, and may end long before its parent reads them.
    if os.getpid() != process or not os.path.isdir(waiting):
        return
    if _were_stored_again(arrays):
        swap.delete(waiting)
    elif _keep(waiting, kept):
        message = (
            f"{folder} was overwritten while arrays in it were open for reading, and they were not stored "
            f"again. In case that was a failed save, the old content is kept in {kept} until you delete it."
        )
        warnings.warn(message, ZarrUserWarning, stacklevel=1)


def _were_stored_again(arrays: set[str]) -> bool:
    """Whether all these folders hold arrays, or one has values. A save that fails may leave empty arrays."""
    found = []
    for array in arrays:
        with contextlib.suppress(OSError):
            if (names := set(os.listdir(array))) & {ZARR_JSON, ZARRAY}:
                found.append(names - {ZARR_JSON, ZARRAY, ZATTRS})
    return len(found) == len(arrays) or any(found)


class Reader:
    """Stands for a handle of an array at `path` below the folder `root`.

    An overwritten folder waits for it only if it `is_registered`, which means that it is there to be read.
    """

    def __init__(self, root: str, path: str, old: OldFolder | None = None, is_registered: bool = True):
        self.root, self.path, self.old, self.is_registered = root, path, old, False
        if is_registered:
            self.register()

    def register(self) -> None:
        """From now on, have an overwritten folder wait for this handle."""
        self.is_registered = True
        _readers.add(weakref.ref(self, _readers.discard))

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.root, self.path, self.old, self.is_registered)


def reader_of(place: StorePath) -> Reader | None:
    """The Reader of a new handle in a folder. It is registered if read-only, or if it goes through fsspec."""
    if not isinstance(store := innermost(place.store), LocalStore):
        return None
    # dask reads a path through fsspec. No other wrapper gives direct access to its folder.
    is_for_reading = store.read_only or direct_local_store(place.store) not in (None, place.store)
    return Reader(access_of(store).folder, place.path, None, is_for_reading)


def readers_in(folder: str) -> list[Reader]:
    """The living, registered Readers of the arrays that are now at or below a folder."""
    resolve, inside = functools.cache(os.path.realpath), os.path.realpath(folder) + os.sep
    return [
        reader
        for reference in _readers.copy()
        if (reader := reference()) is not None
        and reader.old is None
        and os.path.join(resolve(reader.root), *reader.path.split("/"), "").startswith(inside)
    ]
