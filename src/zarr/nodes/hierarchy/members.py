"""Finding the members of a group, in the store or in its consolidated metadata.

Consolidated metadata is a copy, which other libraries leave stale. Where the members' own documents are cheap
to read, in a store with direct access, they are read instead. So they are if the copy is marked as stale.
"""

from __future__ import annotations

import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeAlias

from zarr.metadata import ConsolidatedMetadata, GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.stale_copies import is_marked
from zarr.nodes.hierarchy.stored import Files, StoredNode
from zarr.nodes.paths import METADATA_FILES, join
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.driver import collect
from zarr.storage.address import address
from zarr.storage.path import StorePath, UnstorableKey, parents
from zarr.typedefs import ZarrFormat

# Gives a member's metadata, or raises the ValueError that says why it cannot be read.
Loader: TypeAlias = Callable[[], NodeMetadata]

# By the address of a group in a consolidated hierarchy: when this process last changed a node below it.
_changed_at: dict[str, float] = {}


async def find_member(place: StorePath, group: GroupMetadata, path: str) -> Loader | None:
    """The member at a normalised path below a group, or None if there is none."""
    if (consolidated := trusted_copy(place, group)) is not None:
        return _find_copy(consolidated, path)
    node = await _read(place / path, group.zarr_format)
    return (
        None
        if node is None
        else partial(_load, node, group, path, place.store.supports_consolidated_metadata)
    )


async def find_members(
    place: StorePath, group: GroupMetadata, max_depth: int | None, use_consolidated_for_children: bool = True
) -> dict[str, Loader]:
    """The members by relative path, sorted, each group followed by its own members."""
    if max_depth is not None and max_depth < 0:
        raise ValueError(f"max_depth must be None or >= 0, got {max_depth}.")
    found: dict[str, Loader] = {}
    if (consolidated := trusted_copy(place, group)) is not None:
        found.update(_walk_copies(consolidated, "", max_depth))
    else:
        keep_copies = use_consolidated_for_children and place.store.supports_consolidated_metadata
        shortcut = keep_copies and _trusts_copies(place)

        def has_copy(node: StoredNode) -> bool:
            is_usable = shortcut and node.zarr_format == 3 and not is_marked(node.document, 3)
            return is_usable and bool(node.document.get("consolidated_metadata"))

        stale = group.consolidated_metadata
        known = list(stale.flattened_metadata) if stale is not None and stale.is_stale else None
        for path, node in (await walk_store(place, group.zarr_format, max_depth, has_copy, known)).items():
            found[path] = partial(_load, node, group, path, keep_copies)
            if isinstance(node, StoredNode) and node.kind == "group" and has_copy(node):
                found.update(_walk_below(found[path], path, max_depth))
    return {path: found[path] for path in sorted(found, key=lambda path: path.split("/"))}


async def has_members(place: StorePath) -> bool:
    """Whether a group that is not empty is at a place."""
    node = await _read(place, None)
    if not isinstance(node, StoredNode) or node.kind != "group":
        return False
    return not place.store.supports_listing or bool(await walk_store(place, node.zarr_format, 0))


def trusted_copy(place: StorePath, group: GroupMetadata) -> ConsolidatedMetadata | None:
    """The consolidated metadata that answers for a group's members, or None if the store does."""
    consolidated = group.consolidated_metadata
    if consolidated is None or consolidated.is_stale or not _trusts_copies(place):
        return None
    is_outdated = _changed_at and _changed_at.get(address(place), 0) >= consolidated.read_at
    return None if is_outdated and place.store.supports_listing else consolidated


def pass_on_read_time(group: GroupMetadata, member: NodeMetadata) -> float | None:
    """When a group's consolidated copy was read, if it has one. A member's own copy is dated the same."""
    if group.consolidated_metadata is None:
        return None
    if isinstance(member, GroupMetadata) and member.consolidated_metadata is not None:
        member.consolidated_metadata.date_like(group.consolidated_metadata)
    return group.consolidated_metadata.read_at


def distrust_copies(group: StorePath, paths: Iterable[str]) -> None:
    """Note that nodes below a group have changed, so that open handles stop answering from their copies."""
    top, now = address(group), time.time()
    _changed_at.update({join(top, parent): now for path in paths for parent in parents(path)})


def _trusts_copies(place: StorePath) -> bool:
    return place.store.traits.blocking is None or not place.store.supports_listing


async def walk_store(
    place: StorePath,
    zarr_format: ZarrFormat,
    max_depth: int | None = None,
    skip: Callable[[StoredNode], bool] = lambda _: False,
    known: list[str] | None = None,
) -> dict[str, StoredNode | ValueError]:
    """The stored nodes below a group, in two round trips a level. Groups to `skip` are not entered.

    The paths in `known` stand in for a listing that the store cannot give.
    """
    if not place.store.supports_listing and known is None:
        raise ValueError(
            f"Cannot list the members of {place}: the store cannot list its keys. "
            "Open members by name, or consolidate the metadata where the data is written."
        )

    async def children(folder: str) -> list[str]:
        names: Sequence[str] = ()
        with contextlib.suppress(*() if known is None else (OSError, NotImplementedError)):
            if place.store.supports_listing:
                names = await collect(place.store.list_dir(join(place.path, folder)))
        if known is not None and not names:
            warn(
                f"The consolidated metadata of {place} is marked as stale, and the store cannot be listed, "
                "so members that were added lately may be missing. Consolidate it where the data is written."
            )
            return [path for path in known if path.rpartition("/")[0] == folder]
        # A name with a backslash cannot be a node's, because paths are normalised.
        return [join(folder, n) for n in names if n and n not in METADATA_FILES and "\\" not in n]

    found: dict[str, StoredNode | ValueError] = {}
    folders, depth = [""], 0
    while folders and (max_depth is None or depth <= max_depth):
        paths = [path for listing in await map_concurrently(children, folders) for path in listing]
        nodes = await map_concurrently(lambda path: _read(place / path, zarr_format), paths)
        level = {path: node for path, node in zip(paths, nodes) if node is not None}
        folders = [
            p for p, n in level.items() if isinstance(n, StoredNode) and n.kind == "group" and not skip(n)
        ]
        found |= level
        depth += 1
    return found


async def _read(place: StorePath, zarr_format: ZarrFormat | None) -> StoredNode | ValueError | None:
    try:
        return await Files(place).node(zarr_format)
    except UnstorableKey:
        return None
    except ValueError as error:
        return error


def _load(node: StoredNode | ValueError, group: GroupMetadata, path: str, consolidated: bool) -> NodeMetadata:
    if isinstance(node, ValueError):
        raise node
    metadata = node.parse(consolidated=consolidated)
    if not isinstance(metadata, GroupMetadata) or group.consolidated_metadata is None:
        return metadata
    # A subgroup of a consolidated group is consolidated too, whichever way it was read.
    below = _copies_below(_find_copy(group.consolidated_metadata, path))
    is_stale = group.consolidated_metadata.is_stale
    if below is None or (is_stale and metadata.consolidated_metadata is not None):
        return metadata
    return dataclasses.replace(metadata, consolidated_metadata=below.marked_if(is_stale))


def _find_copy(consolidated: ConsolidatedMetadata, path: str) -> Loader | None:
    name, _, rest = path.partition("/")
    if name not in consolidated.metadata:
        return None
    load = partial(consolidated.metadata.__getitem__, name)
    if not rest:
        return load
    below = _copies_below(load)
    return None if below is None else _find_copy(below, rest)


def _copies_below(load: Loader | None) -> ConsolidatedMetadata | None:
    with contextlib.suppress(ValueError):
        if load is not None and isinstance(metadata := load(), GroupMetadata):
            return metadata.consolidated_metadata
    return None


def _walk_copies(
    consolidated: ConsolidatedMetadata, folder: str, max_depth: int | None
) -> Iterator[tuple[str, Loader]]:
    for name in consolidated.metadata:
        path, load = join(folder, name), partial(consolidated.metadata.__getitem__, name)
        yield path, load
        yield from _walk_below(load, path, max_depth)


def _walk_below(load: Loader, path: str, max_depth: int | None) -> Iterator[tuple[str, Loader]]:
    if (max_depth is None or path.count("/") < max_depth) and (below := _copies_below(load)) is not None:
        yield from _walk_copies(below, path, max_depth)
