"""From whatever a user passes as `store` to an open store and a path in it."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any, TypeAlias

from zarr.abc.store import Store
from zarr.storage import local_paths
from zarr.storage.memory import MemoryStore
from zarr.storage.path import StorePath, normalize_path
from zarr.storage.remote import obstore_state  # noqa: F401  (It must be watching before the first fork.)
from zarr.storage.url_pipeline import URLPipeline
from zarr.typedefs import AccessModeLiteral

# A mapping stands for a dict or an fsspec mapper. A UPath is accepted too.
StoreLike: TypeAlias = (
    Store | StorePath | URLPipeline | Path | os.PathLike[str] | str | MutableMapping[str, Any]
)

# Two letters at least: one is a Windows drive.
_URL = re.compile(
    r"([A-Za-z][\w+.-]+::)*[A-Za-z][\w+.-]+://|(?i:file):/"
    r"|(zip|tar|reference|blockcache|filecache|simplecache)::"
)


async def make_store_path(
    store_like: StoreLike | None,
    *,
    path: str | None = "",
    mode: AccessModeLiteral | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> StorePath:
    """Resolve and open a store. Nothing is deleted, whatever the mode.

    Args:
        store_like: A Store or StorePath; the path of a folder or a zip archive; a URL or a URL pipeline;
            a dict; an fsspec mapper or a UPath; or None, for a new MemoryStore.
        path: A path inside the store.
        mode: With "r" the store is read-only. "r" and "r+" need a local folder or archive to exist.
        storage_options: For a URL, the options that its fsspec file system takes.

    Raises:
        TypeError: `store_like` is none of these, or `storage_options` would have no effect on it.
        ValueError: The mode is unknown, the path is invalid, or the URL is mistyped.
        FileNotFoundError: The folder or archive that the mode needs is absent.
        FileExistsError: The mode is "w-" and the path is not empty.
    """
    path = normalize_path(path)
    found = await _locate(store_like, mode, dict(storage_options or {}))
    if not isinstance(found, StorePath):
        return await StorePath.open(found, path, mode)
    place = await StorePath.open(found.store, (found / path).path, mode)
    place.zarr_format = found.zarr_format
    return place


def _is_instance(value: object, module: str, name: str) -> bool:
    """`isinstance`, for a class of an optional package. Nothing is one until that has been imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


async def _locate(value: Any, mode: AccessModeLiteral | None, options: dict[str, Any]) -> Store | StorePath:
    is_url = isinstance(value, str) and _URL.match(value)
    if isinstance(value, URLPipeline) or (is_url and re.match(r"zarr[23]?://|.*\|", value)):
        from zarr.storage import stages

        return await stages.open_pipeline(stages.parse(value) if is_url else value, mode, options or None)
    if is_url:
        if value.lower().startswith("file:") and "::" not in value and not options:
            return local_paths.place_at(local_paths.path_of_url(value), mode)
        from zarr.storage.urls import open_url

        local_paths.check_address(value)
        return await open_url(value, options, mode)
    if _is_instance(value, "upath", "UPath") and value.protocol:
        from zarr.storage.remote.fsspec_store import FsspecStore

        return FsspecStore.from_upath(
            type(value)(value, **options) if options else value, read_only=mode == "r"
        )
    if isinstance(value, str | os.PathLike):
        local_paths.check_address(value := os.fsdecode(value))
    local_paths.refuse_options(options, "a path" if isinstance(value, str) else f"a {type(value).__name__}")
    return value if isinstance(value, Store | StorePath) else _from_object(value, mode)


def _from_object(value: Any, mode: AccessModeLiteral | None) -> Store | StorePath:
    read_only = mode == "r"
    if isinstance(value, str):
        return local_paths.place_at(value, mode)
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
