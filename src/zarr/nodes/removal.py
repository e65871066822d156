"""Removing a node, in an order that never leaves chunks without their metadata."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict

from zarr.abc.store import Store, as_folder
from zarr.engine import freshness
from zarr.nodes.paths import METADATA_FILES, NODE_FILES, NODE_JOB, RECORD, plain_folder
from zarr.nodes.stored import Files
from zarr.runtime.cancel import checkpoint
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.driver import offload
from zarr.storage.path import StorePath

# Files that are no loss: a desktop's litter, and the attributes of a node that is no longer there.
_HARMLESS = frozenset({".DS_Store", "Thumbs.db", "desktop.ini", ".directory"}) | (METADATA_FILES - NODE_FILES)
# These are removed last: while one is there, an interrupted removal can be repeated.
_MARKS = NODE_FILES | {RECORD}


async def holds_node(place: StorePath) -> bool:
    """Whether a node is at a place, readable, finished or not. False means that there is nothing to lose.

    Raises FileExistsError if there are files, but no node.
    """
    can_list = place.store.supports_listing
    if can_list and await place.is_empty():
        return False
    if await _has_node_file(place) or await holds_unfinished_copy(Files(place)):
        return True
    if can_list:
        async for key in place.store.list_prefix(as_folder(place.path)):
            if key.rpartition("/")[2] not in _HARMLESS:
                if await _has_node_file(place):
                    return True  # Another writer has just created it.
                raise FileExistsError(
                    f"Refusing to replace or remove {place}: it is not a Zarr array or group, "
                    f"and holds other data, such as {key!r}. Choose another path, or remove it yourself."
                )
    return False


async def holds_unfinished_copy(files: Files) -> bool:
    """Whether a place has the chunks of a node whose copy stopped before its metadata was written."""
    with contextlib.suppress(ValueError):
        return str((await files.document(RECORD) or {}).get("job")).startswith(NODE_JOB)
    return False


async def holds_data(place: StorePath) -> bool:
    """Whether a place is a key, or a folder with keys."""
    # A store that takes only Zarr's own keys, as Icechunk does, refuses to be asked about others.
    with contextlib.suppress(ValueError):
        if await place.exists():
            return True
    return not await place.is_empty()


async def _has_node_file(place: StorePath) -> bool:
    return any(await map_concurrently(lambda file: (place / file).exists(), NODE_FILES))


def can_remove(store: Store) -> bool:
    """Whether a kind of store can remove a node."""
    return store.supports_deletes and store.supports_listing


def check_removable(place: StorePath) -> None:
    """Raise ValueError if the store is read-only, and NotImplementedError if it cannot remove a node."""
    place.store._check_writable()
    if not can_remove(place.store):
        raise NotImplementedError(f"Cannot remove {place}: the store cannot list and delete keys.")


async def remove_node(place: StorePath) -> None:
    """Remove a node and all in its folder: first the data, then the metadata from the bottom up.

    What an interruption leaves is therefore still a node, which can be overwritten or removed again.
    """
    check_removable(place)
    freshness.note_change(place)
    if (folder := plain_folder(place)) is None:
        await _delete_keys(place)
    elif not (place.path and os.path.islink(folder)):
        await offload(_unlink_files, folder)
    await place.delete_dir()
    freshness.note_change()


def _unlink_files(top: str) -> None:
    for folder, _, files in os.walk(top, topdown=False):
        for file in sorted(files, key=_MARKS.__contains__):
            checkpoint()
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, file))


async def _delete_keys(place: StorePath) -> None:
    rounds: defaultdict[tuple[bool, int], list[str]] = defaultdict(list)
    for key in await place.store._keys_to_delete(place.path):
        marks_node = key.rpartition("/")[2] in _MARKS
        rounds[marks_node, -key.count("/") if marks_node else 0].append(key)
    for turn in sorted(rounds):
        await place.store.delete_many(rounds[turn])
