"""The folders above a store's root. A store that is opened by an array's own path lies in a hierarchy too."""

from __future__ import annotations

import os
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from zarr.abc.store import Store
from zarr.errors import ContainsArrayError, MetadataValidationError
from zarr.nodes.hierarchy.stale_copies import is_still_marked
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import join
from zarr.nodes.replacing.unfinished import check_not_half_removed
from zarr.runtime.concurrent import for_each_concurrently
from zarr.storage.address import innermost
from zarr.storage.local.store import LocalStore, access_of
from zarr.storage.path import RECORD, StorePath, parents
from zarr.storage.wrapper import WrapperStore, inner_store

# The whole bucket of each ObjectStore that is alive, by its id: connecting is slow.
_buckets: dict[int, Store] = {}


def folders_above(store: Store, *, on_web: bool = False) -> list[tuple[StorePath, str]]:
    """Each folder above the store's root, nearest first, with the path that leads from it to the root.

    Those on a web server are left out unless `on_web`, since nothing is written there.
    """
    inner = innermost(store)
    if isinstance(inner, LocalStore):
        root = Path(os.path.abspath(access_of(inner).folder))
        return [(StorePath(LocalStore(up)), root.relative_to(up).as_posix()) for up in root.parents]
    if (not on_web and str(inner).startswith(("http:", "https:"))) or (found := _whole_store(store)) is None:
        return []
    whole, prefix = found
    return [(StorePath(whole, up), prefix[len(up) :].lstrip("/")) for up in reversed(parents(prefix))]


async def check_outside_arrays(store: Store, path: str = "") -> None:
    """Raise ContainsArrayError if a path, by default the store's root, lies in an array or half a node."""

    async def check(folder: StorePath) -> None:
        if await is_still_marked(folder, 3):
            return  # Only a group has the mark, and its document is large.
        try:
            node = await (files := Files(folder)).node(None, attributes=False, also=(RECORD,))
        except (MetadataValidationError, PermissionError):
            return
        if node is None:
            await check_not_half_removed(files)
        elif node.kind == "array":
            raise inside_array(folder)

    inside = [StorePath(store, parent) for parent in parents(path)]
    await for_each_concurrently(check, [*inside, *(folder for folder, _ in folders_above(store))])


def inside_array(array: StorePath) -> ContainsArrayError:
    """The error for a new node below an array."""
    return ContainsArrayError(
        f"Cannot create a node inside the array {array}: its folder holds its chunks, and only groups have "
        "members. Choose a path outside it."
    )


def _whole_store(store: Any) -> tuple[Store, str] | None:
    """The bucket or the like that a store is a folder of, and the path of that folder."""
    # Imported here, so that `import zarr` does without them.
    from zarr.storage.managed import ManagedMemoryStore
    from zarr.storage.remote.fsspec_store import FsspecStore
    from zarr.storage.remote.object_store import ObjectStore
    from zarr.storage.remote.url_store import UrlStore

    while isinstance(store, WrapperStore) and not isinstance(store, FsspecStore):
        store = inner_store(store)
    if isinstance(store, ManagedMemoryStore):
        return ManagedMemoryStore(store.name), store.path
    if isinstance(store, FsspecStore):
        scheme, sign, rest = store.fs._strip_protocol(store.path).rpartition("://")
        top, _, prefix = rest.partition("/")
        if not prefix or (scheme and "?" in prefix):
            return None
        prefix = unquote(prefix) if scheme else prefix
        return FsspecStore(store.fs, path=scheme + sign + top or "/"), join(*prefix.split("/"))
    if isinstance(store, UrlStore):
        return store.whole_bucket()
    if not isinstance(store, ObjectStore) or not getattr(client := store.store, "prefix", None):
        return None
    if not hasattr(client, "credential_provider"):  # obstore's LocalStore.
        top, _, prefix = Path(client.prefix).absolute().as_posix().partition("/")
        return LocalStore(f"{top}/"), prefix
    if id(store) not in _buckets:
        options = ("config", "client_options", "retry_config", "credential_provider")
        _buckets[id(store)] = ObjectStore(type(client)(**{name: getattr(client, name) for name in options}))
        weakref.finalize(store, _buckets.pop, id(store), None)
    return _buckets[id(store)], client.prefix
