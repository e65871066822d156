"""Removing a node, in an order that never leaves chunks without their metadata."""

from __future__ import annotations

import functools
import os
from collections import defaultdict

from zarr.abc.store import as_folder
from zarr.nodes.places import METADATA_FILES, NODE_FILES, local_folder
from zarr.runtime.driver import collect, offload
from zarr.storage.path import StorePath

# What desktops leave in any folder that they show.
_LITTER = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", ".directory"})


async def holds_node(place: StorePath) -> bool:
    """Whether a node is at a place, readable or not. False means that there is nothing to lose.

    Raises FileExistsError if there are files, but no node.
    """
    if not place.store.supports_listing:
        return any([await (place / file).exists() for file in NODE_FILES])
    names = await collect(place.store.list_dir(place.path))
    if not NODE_FILES.isdisjoint(names):
        return True
    for name in sorted(set(names) - _LITTER - METADATA_FILES):
        # Folders without any file can remain where a node has been.
        if name and (await (place / name).exists() or not await (place / name).is_empty()):
            raise FileExistsError(
                f"Refusing to replace or remove {place}: it is not a Zarr array or group, "
                f"and holds other data, such as {name!r}. Choose another path, or remove it yourself."
            )
    return False


def check_removable(place: StorePath) -> None:
    """Raise ValueError unless the store can remove a node."""
    store = place.store
    store._check_writable()
    if not (store.supports_deletes and store.supports_listing):
        raise ValueError(f"Cannot remove {place}: the store cannot list and delete keys. Use a new path.")


async def remove_node(place: StorePath) -> None:
    """Remove a node and all in its folder: first the data, then the metadata from the bottom up.

    What an interruption leaves is therefore still a node, which can be overwritten or removed again.
    """
    check_removable(place)
    keys = list(await collect(place.store.list_prefix(as_folder(place.path))))
    if (root := local_folder(StorePath(place.store))) is not None:
        keys = await offload(_outside_links, root, place.path, keys)
    rounds: defaultdict[tuple[bool, int], list[str]] = defaultdict(list)
    for key in keys:
        marks_node = key.rpartition("/")[2] in NODE_FILES
        rounds[marks_node, -key.count("/") if marks_node else 0].append(key)
    for turn in sorted(rounds):
        await place.store.delete_many(rounds[turn])
    await place.delete_dir()


def _outside_links(root: str, top: str, keys: list[str]) -> list[str]:
    """The keys that are not behind a link at or below `top`. Links are removed, never followed."""

    @functools.cache
    def is_linked(folder: str) -> bool:
        if not folder or len(folder) < len(top):
            return False
        return os.path.islink(os.path.join(root, folder)) or is_linked(folder.rpartition("/")[0])

    return [key for key in keys if not is_linked(key.rpartition("/")[0])]
