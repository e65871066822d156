"""All that a source holds: its members, the nodes that no walk of its groups meets, and other files."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from zarr.metadata import GroupMetadata
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import (
    METADATA_FILES,
    NODE_FILES,
    STAGED,
    join,
    local_folder,
    takes_any_key,
)
from zarr.nodes.replacing.removal import HARMLESS
from zarr.storage.lease import PARTIAL_SUFFIX
from zarr.storage.path import RECORD, StorePath, parents
from zarr.tools.sources.listing import Listing, StoredArray, list_key, list_place, lists_node, names_in
from zarr.tools.sources.misplaced import dangling_links
from zarr.tools.sources.opening import Source, SourceGroup, zarr_source
from zarr.tools.tasks.parallel import parallel_map
from zarr.typedefs import ZarrFormat


class Contents(NamedTuple):
    """What is below a group, by relative path.

    Attributes:
        members: The nodes, each group before its own members.
        files: The size of each other file outside the arrays, or 0 if that is not known.
        implied: The members that are only folders in the source, with nodes below them.
        dangling: The files that are links, and lead nowhere.
        left_out: For each folder that is neither of those, why not.
        is_whole: False if the source cannot be listed, and so may hold more.
    """

    members: dict[str, Source]
    files: dict[str, int]
    implied: frozenset[str] = frozenset()
    dangling: frozenset[str] = frozenset()
    left_out: Mapping[str, str] = {}
    is_whole: bool = True


def contents_of(source: Source) -> Contents:
    """All below a source, but for unfinished work and for linked folders that are not members."""
    if not isinstance(source, SourceGroup):
        return Contents({}, {})
    members, place = source.members(deep=True), source.place
    if place is None or not takes_any_key(place):
        return Contents(members, {})
    if not lists_node(place, source.group):
        return Contents(members, {}, is_whole=False)
    groups = ["", *(path for path, member in members.items() if isinstance(member, SourceGroup))]
    sizes, dangling, links = _list_others(place, groups, members)
    unfinished = _folders_with({RECORD}, sizes) - _folders_with(NODE_FILES, sizes.keys() - dangling)
    left_out = dict.fromkeys(sorted(unfinished), "a copy, a creation or a removal is not finished there")
    left_out |= dict.fromkeys(sorted(links), "it is a link to a folder that is no array or group")
    keys = [key for key in sizes if not _is_ours(key) and left_out.keys().isdisjoint(parents(key))]
    found = _read_nodes(place, _folders_with(NODE_FILES, set(keys) - dangling), source.group.zarr_format)
    arrays = {path for path, node in found.items() if not isinstance(node, SourceGroup)}
    files = {
        key: sizes[key]
        for key in keys
        if arrays.isdisjoint(parents(key)) and not _is_no_loss(key, parents(key)[-1] in found)
    }
    implied = {above for path in found for above in parents(path)} - {"", *members, *found}
    bare = GroupMetadata(zarr_format=source.group.zarr_format)
    members |= found | {path: SourceGroup(bare, place / path) for path in implied}
    members = {path: members[path] for path in sorted(members, key=lambda path: path.split("/"))}
    return Contents(members, files, frozenset(implied), frozenset(dangling & files.keys()), left_out)


def files_among_chunks(array: StoredArray, listing: Listing | None) -> dict[str, int]:
    """The size of each file in an array's folder that is not Zarr's.

    A chunk that lies outside the array is no such file, since it might lie inside the copy.
    """
    names = [name for name in (listing.sizes if listing else ()) if not _is_ours(name)]
    # A key encoding from another package may be unable to tell its own keys.
    with contextlib.suppress(NotImplementedError):
        if listing is not None:
            others = [name for name in array.non_chunks(names) if not _is_no_loss(name, "/" not in name)]
            return {name: listing.sizes[name] for name in others}
    return {}


def warn_of_left_out(place: StorePath, contents: Contents) -> None:
    """Name each folder below a place that a copy or a migration leaves out."""
    for folder, reason in contents.left_out.items():
        warn(f"{place / folder} is left out: {reason}.")


def _list_others(
    place: StorePath, groups: list[str], members: Collection[str]
) -> tuple[dict[str, int], set[str], set[str]]:
    """The size of each key in the groups that is in none of their members, the links that dangle, and those
    that lead to folders.
    """

    def broken(group: str) -> list[str]:
        folder = local_folder(place / group)
        return [join(group, name) for name in dangling_links(folder, deep=False)] if folder else []

    def others(group: str) -> list[str]:
        names = (name for name in names_in(place / group) if name not in METADATA_FILES)
        return [path for name in names if (path := join(group, name)) not in members and not _is_ours(name)]

    def links_at(path: str) -> list[str]:
        found = place.run(place.store.symlinked_folders_in(join(place.path, path)))
        return [link[len(place.path) :].lstrip("/") for link in found]

    def below(path: str) -> tuple[dict[str, int], list[str]]:
        if "\\" in path:  # No path leads there, so it is kept for whoever must refuse it.
            return {path: 0}, []
        if (listing := list_place(place / path)) is None:
            raise PermissionError(f"{place / path} may not be listed. Copy the other members one by one.")
        if not listing.sizes:
            return ({} if (size := list_key(place / path)) is None else {path: size}), []
        sizes = {join(path, name): size for name, size in listing.sizes.items()}
        return sizes, [join(path, name) for name in listing.dangling]

    dangling = {path for group in groups for path in broken(group)}
    sizes = dict.fromkeys(dangling, 0)
    paths = {path for paths in parallel_map(others, groups) for path in paths} - dangling
    linked = {link for links in parallel_map(links_at, paths) for link in links}
    for more, links in parallel_map(below, paths - linked):
        sizes |= more
        dangling.update(links)
    return dict(sorted(sizes.items())), dangling, linked


def _folders_with(names: Collection[str], keys: Iterable[str]) -> set[str]:
    return {folder for folder, _, name in (key.rpartition("/") for key in keys) if name in names}


def _read_nodes(place: StorePath, folders: Collection[str], preferred: ZarrFormat) -> dict[str, Source]:
    """The nodes in some folders, in either format, but for those inside an array."""

    def read(path: str) -> Source | None:
        for zarr_format in (preferred, None):
            # What only has the name of a metadata file, or cannot be read as one, is a file like any other.
            with contextlib.suppress(ValueError):
                if (metadata := place.run(read_metadata(place / path, zarr_format, False))) is not None:
                    return zarr_source(place / path, metadata)
        return None

    nodes = {path: node for path, node in zip(folders, parallel_map(read, folders)) if node is not None}
    arrays = {path for path, node in nodes.items() if not isinstance(node, SourceGroup)}
    return {path: node for path, node in nodes.items() if arrays.isdisjoint(parents(path))}


def _is_ours(key: str) -> bool:
    """Whether a key is a record, a draft or an intermediate of work in progress."""
    return any(part.startswith((RECORD, STAGED)) or part.endswith(PARTIAL_SUFFIX) for part in key.split("/"))


def _is_no_loss(key: str, in_node: bool) -> bool:
    """Whether a key is a desktop's litter, or metadata that the copy of its node has in its own way."""
    name = key.rpartition("/")[2]
    return in_node if name in METADATA_FILES else name in HARMLESS
