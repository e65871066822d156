"""From whatever a user passes as `store` to an open store and a path in it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, TypeAlias

from zarr.abc.store import Store
from zarr.storage.local.store import LocalStore
from zarr.storage.memory import MemoryStore
from zarr.storage.path import StorePath, normalize_path
from zarr.storage.remote import forks  # noqa: F401  (It must be watching before the first fork.)
from zarr.types import AccessModeLiteral

# A mapping stands for a dict or an fsspec mapper. A UPath is accepted too.
StoreLike: TypeAlias = Store | StorePath | Path | os.PathLike[str] | str | MutableMapping[str, Any]

# Two letters at least: one is a Windows drive.
_URL = re.compile(r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://|(zip|tar|blockcache|filecache|simplecache)::")


async def make_store_path(
    store_like: StoreLike | None,
    *,
    path: str | None = "",
    mode: AccessModeLiteral | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> StorePath:
    """Resolve and open a store. Nothing is deleted, whatever the mode.

    Args:
        store_like: A Store or StorePath; a local path, which is an archive if it ends in ".zip"; a URL;
            a dict; an fsspec mapper or a UPath; or None, for a new MemoryStore.
        path: A path inside the store.
        mode: With "r" the store is read-only. "r" and "r+" need a local folder or archive to exist.
        storage_options: For a URL, the options that its fsspec file system takes.

    Raises:
        TypeError: `store_like` is none of these, or `storage_options` would have no effect on it.
        ValueError: The mode is unknown, or the path is invalid.
        FileNotFoundError: The folder or archive that the mode needs is absent.
        FileExistsError: The mode is "w-" and the path is not empty.
    """
    path = normalize_path(path)
    store = _from_location(store_like, mode, dict(storage_options or {}))
    if store is None:
        if storage_options:
            raise TypeError(
                f"'storage_options' was provided but unused: it applies to URLs, "
                f"not to a {type(store_like).__name__}. Leave it out, or pass a URL."
            )
        if isinstance(store_like, StorePath):
            store, path = store_like.store, (store_like / path).path
        else:
            store = _from_object(store_like, mode)
    return await StorePath.open(store, path, mode)


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of an optional package. Nothing is one until that has been imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _from_location(location: Any, mode: AccessModeLiteral | None, options: dict[str, Any]) -> Store | None:
    """The store at a URL or UPath, or None if `location` is neither."""
    if _is_instance(location, "upath", "UPath") and location.protocol:
        from zarr.storage.remote.fsspec_store import FsspecStore

        if options:
            location = type(location)(location, **options)
        return FsspecStore.from_upath(location, read_only=mode == "r")
    if not (isinstance(location, str) and _URL.match(location)):
        return None
    if location.startswith("file://") and "::" not in location and not options:
        return _from_object(location.removeprefix("file://"), mode)
    from zarr.storage.urls import store_from_url

    return store_from_url(location, options, read_only=mode == "r")


def _from_object(value: Any, mode: AccessModeLiteral | None) -> Store:
    read_only = mode == "r"
    if isinstance(value, Store):
        return value
    if isinstance(value, str | os.PathLike):
        path = os.path.expanduser(value)
        if path.lower().endswith(".zip") and not os.path.isdir(path):
            from zarr.storage.zip.store import ZipStore

            if mode == "r+" and not ZipStore.is_present(path):
                raise FileNotFoundError(f"{path} does not exist.")
            return ZipStore(path, mode="r" if read_only else "a")
        if mode == "r+" and not os.path.exists(path):
            raise FileNotFoundError(f"{path} does not exist")
        return LocalStore(path, read_only=read_only)
    if _is_instance(value, "fsspec.mapping", "FSMap"):
        from zarr.storage.remote.fsspec_store import FsspecStore

        return FsspecStore.from_mapper(value, read_only=read_only)
    if value is None or isinstance(value, MutableMapping):
        return MemoryStore(value, read_only=read_only)
    if type(value).__module__.startswith("obstore"):
        from zarr.storage.remote.object_store import ObjectStore

        return ObjectStore(value, read_only=read_only)
    raise TypeError(
        f"Unsupported type for store_like: {type(value).__name__!r}. Pass a Store, a path, a URL or a dict."
    )
