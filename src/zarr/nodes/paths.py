"""Where nodes are: their names, the groups above them, and the folder on disk behind a store."""

from __future__ import annotations

import os
from pathlib import PurePath

from zarr.metadata.documents import ZATTRS, ZMETADATA
from zarr.storage.address import address, direct_local_store, innermost
from zarr.storage.lease import PARTIAL_SUFFIX
from zarr.storage.local import swap
from zarr.storage.local.store import LocalStore, access_of
from zarr.storage.path import NODE_FILES as NODE_FILES
from zarr.storage.path import StorePath, normalize_path

# The files that make a folder a node, those through which one opens, and all that describe one.
OPENING_FILES = NODE_FILES | {ZMETADATA}
METADATA_FILES = NODE_FILES | {ZATTRS, ZMETADATA}
# The "job" of a `RECORD` starts with this if the work owns the whole folder, which may then be removed.
NODE_JOB = "node-"
# The folder inside a node in which its replacement is built, if that cannot be done beside it.
STAGED = ".zarr-staged"
# The new node's name in a staging place, beside the marker that shows that nothing of it was deleted.
SITE = "node"
# Added to the name of a folder, for the one beside it in which a copy that can be resumed is built.
STAGED_COPY = ".unfinished-copy" + PARTIAL_SUFFIX


def join(*paths: str) -> str:
    """Normalised paths, one below the other."""
    return "/".join(filter(None, paths))


def is_within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return not folder or path == folder or path.startswith(folder + "/")


def relative_path(name: str) -> str:
    """A member's name as a normalised path, or "" for the group itself. Raises TypeError or ValueError."""
    if not isinstance(name, str | bytes | PurePath):
        raise TypeError(
            f"This is a group, not an array: it is indexed by a member's name, got {name!r:.50}. "
            "Get an array first, as in group['name'][:]. list(group) gives the names."
        )
    return normalize_path(name)


def member_path(name: str) -> str:
    """The normalised path of a member. Raises ValueError if it means the group itself, or leaves it."""
    if path := relative_path(name):
        return path
    raise ValueError(f"The name {name!r} means the group itself. Give the name of a member.")


def check_new_path(path: str) -> None:
    """Raise ValueError if a node at `path` would take the place of a metadata file."""
    for segment in path.split("/"):
        # Windows and macOS do not tell "Zarr.json" from "zarr.json".
        if segment.lower() in METADATA_FILES:
            raise ValueError(
                f"Cannot create {path!r}: {segment!r} is the name of a metadata file. Rename it."
            )


def is_live_root(place: StorePath) -> bool:
    """Whether a place is the top of a store whose folder, if it has one, is still there."""
    folder = local_folder(place)
    return not place.path and (folder is None or os.path.isdir(folder))


def local_folder(place: StorePath) -> str | None:
    """The folder of a place in a LocalStore, wrapped or not. None for other stores."""
    store = innermost(place.store)
    return os.path.join(store.root, *filter(None, [place.path])) if isinstance(store, LocalStore) else None


def plain_folder(place: StorePath) -> str | None:
    """The folder of a place, if no wrapper or subclass would miss what is done to it directly."""
    is_plain = isinstance(place.store, LocalStore) and place.store.traits.blocking is not None
    return local_folder(place) if is_plain else None


def swappable_folder(place: StorePath) -> str | None:
    """The folder of a place, if renames can replace it. A link at a store's root is followed."""
    if (store := direct_local_store(place.store)) is None:
        return None
    folder = os.path.join(os.path.realpath(access_of(store).folder), *filter(None, place.path.split("/")))
    return folder if swap.can_swap(folder) else None


def is_link(place: StorePath) -> bool:
    """Whether a place below a store's root is a symbolic link."""
    return bool(place.path) and (folder := local_folder(place)) is not None and os.path.islink(folder)


def takes_any_key(place: StorePath) -> bool:
    """False for a store such as Icechunk's, which indexes the nodes itself and wants their metadata first."""
    return place.store.supports_consolidated_metadata


def is_in_ozx(place: StorePath) -> bool:
    """Whether a place lies in an archive that is named as OME-Zarr in a single file."""
    return bool(getattr(innermost(place.store), "is_ozx", False))


def overlap(first: StorePath, second: StorePath) -> bool:
    """Whether one place may lie within the other, even if different store objects lead to them."""
    # Two objects of a store without a URL have different addresses, but may still share their keys.
    one, other = (
        address(place)
        if local_folder(place)
        else str(StorePath(innermost(place.store), place.path)).rstrip("/")
        for place in (first, second)
    )
    return is_within(one, other) or is_within(other, one)
