"""Removing a node. It stops being readable in one step, before any of its chunks go.

In a folder that step is a rename. Elsewhere it is the deletion of the node's metadata, and a marker lets an
interrupted removal be finished.
"""

from __future__ import annotations

import contextlib
import os

from zarr.abc.store import Store, as_folder
from zarr.engine import old_values
from zarr.engine.changes import changes
from zarr.nodes.hierarchy.consolidated import forget_consolidated
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import (
    METADATA_FILES,
    NODE_FILES,
    STAGED,
    STAGED_COPY,
    is_link,
    is_within,
    swappable_folder,
    takes_any_key,
)
from zarr.nodes.replacing.unfinished import REMOVAL, mark, unfinished_job, unmark
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import collect, offload
from zarr.storage.local import swap
from zarr.storage.path import RECORD, StorePath, remove_nodes_with

# Files that are no loss: a desktop's litter, and the attributes of a node that is no longer there.
HARMLESS = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", ".directory"}) | (METADATA_FILES - NODE_FILES)


async def holds_node(place: StorePath) -> bool:
    """Whether a node is at a place, readable, finished or not. False means that there is nothing to lose.

    Raises FileExistsError if there are files, but no node.
    """
    can_list = place.store.supports_listing
    if can_list and await place.is_empty():
        return False
    if await has_node_file(place) or await unfinished_job(Files(place)):
        return True
    if can_list:
        staged = as_folder((place / STAGED).path)
        async for key in place.store.list_prefix(as_folder(place.path)):
            if key.rpartition("/")[2] not in HARMLESS and not key.startswith(staged):
                if await has_node_file(place) or await unfinished_job(Files(place)):
                    return True  # Another writer has just created it.
                raise FileExistsError(
                    f"Refusing to replace or remove {place}: it is not a Zarr array or group, "
                    f"and holds other data, such as {key!r}. Choose another path, or remove it yourself."
                )
    return False


async def holds_data(place: StorePath) -> bool:
    """Whether a place is a key, or a folder with keys."""
    # A store that takes only Zarr's own keys, as Icechunk does, refuses to be asked about others.
    with contextlib.suppress(ValueError):
        if await place.exists():
            return True
    return not await place.is_empty()


async def has_node_file(place: StorePath) -> bool:
    """Whether a place has the metadata of a node, readable or not."""
    return await place.has_node_file()


def can_remove(store: Store) -> bool:
    """Whether a kind of store can remove a node."""
    return store.supports_deletes and store.supports_listing


def check_removable(place: StorePath) -> None:
    """Raise ValueError if the store is read-only, and NotImplementedError if it cannot remove a node."""
    place.store._check_writable()
    if not can_remove(place.store):
        raise NotImplementedError(f"Cannot remove {place}: the store cannot list and delete keys.")


async def remove_node(place: StorePath, *, keep_for_readers: bool = False) -> None:
    """Remove a node and all in its folder. The caller takes it out of consolidated metadata first.

    With `keep_for_readers`, a folder waits for the reading handles in it: see `zarr.engine.old_values`.
    """
    check_removable(place)
    with changes.removing(place):
        folder = swappable_folder(place)
        if folder is not None and await offload(_remove_folder, folder, not place.path, keep_for_readers):
            return
    await delete_keys(place)
    await unmark(place)
    await place.delete_dir()


def _remove_folder(folder: str, is_root: bool, keep_for_readers: bool) -> bool:
    readers = old_values.readers_in(folder) if keep_for_readers and not os.path.islink(folder) else []
    old = old_values.OldFolder(folder, readers) if readers else None
    aside = swap.temporary_folder(f"{folder}.removed") if old is None else old.waiting
    if not swap.move_aside(folder, aside):
        return False
    for reader in readers:
        reader.old = old
    if is_root:
        # On a full disk this fails, and the next write makes the folder.
        with contextlib.suppress(OSError):
            swap.make_like(folder, aside)
    if old is None:
        swap.delete(aside)
    # A `zarr.copy` may be at work in this staging folder. Renaming it first keeps that copy from publishing
    # half of it.
    if os.path.lexists(area := folder + STAGED_COPY):
        swap.move_aside(area, aside := swap.temporary_folder(f"{folder}.removed"))
        swap.delete(aside)
    return True


async def delete_keys(place: StorePath, keep: str | None = None) -> None:
    """Delete the keys of a node, the metadata first, and leave a marker. The folder `keep` stays."""
    store = place.store
    if is_link(place) or not takes_any_key(place):
        with changes.removing(place):
            return await (store.delete(place.path) if is_link(place) else place.delete_dir())
    # A store that is full must still let go of a node.
    with contextlib.suppress(OSError):
        await mark(place, REMOVAL)
    marker = (place / RECORD).path
    keys = {key for key in await store.keys_and_links_in(place.path) if not (keep and is_within(key, keep))}
    # The progress record of a copy says that chunks are present, so like metadata it is deleted before them.
    documents = {key for key in keys if key.rpartition("/")[2] in {*METADATA_FILES, RECORD}} - {marker}
    own = documents & {(place / file).path for file in NODE_FILES}
    with changes.removing(place):
        await store.delete_many(own)
        await store.delete_many(documents - own)
    await store.delete_many(keys - documents - {marker})
    # What is left are empty folders, which would be in the way of files with their names.
    left = set(await collect(store.list_dir(place.path))) - {RECORD, STAGED, ""}
    await for_each_concurrently(lambda name: delete_member(place / name), left, writes=True)


async def delete_member(place: StorePath) -> None:
    """Delete a key, or all keys in a folder."""
    await place.store.delete(place.path)
    await place.delete_dir()


async def forget_and_remove(place: StorePath, *, keep_for_readers: bool = False) -> None:
    """Take a node out of consolidated metadata, and then remove it."""
    await forget_consolidated(place, None)
    await remove_node(place, keep_for_readers=keep_for_readers)


remove_nodes_with(forget_and_remove)
