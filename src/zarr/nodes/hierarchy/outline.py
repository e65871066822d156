"""The top of a hierarchy, for showing it. Only the members that are shown are read."""

from __future__ import annotations

import collections
from typing import NamedTuple

from zarr.display.tree import Branch
from zarr.metadata import GroupMetadata
from zarr.nodes.hierarchy.members import find_member, find_members, trusted_copy
from zarr.nodes.paths import METADATA_FILES
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.driver import collect
from zarr.storage.path import StorePath


class _Folder(NamedTuple):
    """A group in the outline, and the names in it that have not been looked at."""

    branch: Branch
    place: StorePath
    metadata: GroupMetadata
    names: collections.deque[str]


async def outline(place: StorePath, metadata: GroupMetadata, level: int | None, max_nodes: int) -> Branch:
    """A group with at most `max_nodes` members, a level at a time. The groups of a level take turns."""
    if max_nodes < 1 or (level is not None and level < 0):
        raise ValueError(
            f"max_nodes must be at least 1, and level None or >= 0, got {max_nodes} and {level}."
        )
    root = Branch(f"/{place.path}", metadata)
    folders, budget, depth = [_Folder(root, place, metadata, collections.deque())], max_nodes, 0
    while folders and budget and (level is None or depth <= level):
        await map_concurrently(_list, folders)
        while turns := _take_turns(folders, budget):
            for (folder, _), member in zip(turns, await map_concurrently(_read, turns)):
                if member is not None:
                    folder.branch.members.append(member)
                    budget -= 1
        for folder in folders:
            folder.branch.left_out = len(folder.names)
        folders = [
            _Folder(member, folder.place / member.name, member.metadata, collections.deque())
            for folder in folders
            for member in folder.branch.members
            if isinstance(member.metadata, GroupMetadata)
        ]
        depth += 1
    if level is None or depth <= level:
        for folder in folders:
            folder.branch.left_out = None
    return root


async def _list(folder: _Folder) -> None:
    place = folder.place
    if place.store.supports_listing and trusted_copy(place, folder.metadata) is None:
        # `find_members` would read every member's document.
        names = await collect(place.store.list_dir(place.path))
    else:
        names = tuple(await find_members(place, folder.metadata, 0))
    folder.names.extend(sorted(n for n in names if n and n not in METADATA_FILES and "\\" not in n))


def _take_turns(folders: list[_Folder], most: int) -> list[tuple[_Folder, str]]:
    turns: list[tuple[_Folder, str]] = []
    while len(turns) < most and (folders := [folder for folder in folders if folder.names]):
        turns += [(folder, folder.names.popleft()) for folder in folders[: most - len(turns)]]
    return turns


async def _read(turn: tuple[_Folder, str]) -> Branch | None:
    folder, name = turn
    try:
        load = await find_member(folder.place, folder.metadata, name)
        return None if load is None else Branch(name, load())
    except (ValueError, ImportError) as error:
        return Branch(name, error)
