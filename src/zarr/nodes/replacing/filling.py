"""Writing a new node in its place, key by key: a marker first, then the chunks, and the metadata last."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import TypeAlias

from zarr.abc.store import as_folder
from zarr.buffer import cpu
from zarr.engine import freshness
from zarr.errors import BaseZarrError, ContainsArrayError, ContainsGroupError
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import METADATA_FILES, NODE_FILES, OPENING_FILES, takes_any_key
from zarr.nodes.replacing.removal import can_remove, delete_member, has_node_file
from zarr.nodes.replacing.unfinished import CREATION, mark, unmark
from zarr.runtime.concurrent import concurrency, for_each_concurrently
from zarr.runtime.driver import collect
from zarr.storage.path import RECORD, StorePath

# Stores the keys of a node at a place, in the order of `write_order`.
Fill: TypeAlias = Callable[[StorePath], Awaitable[None]]

# The first segment of a chunk's key, in the key encodings of the specification.
_starts_chunk_key = re.compile(r"c|(c\.)?\d+(\.\d+)*").fullmatch


async def fill_in_place(place: StorePath, fill: Fill, own: Collection[str]) -> None:
    """Create a node where there is none. If that fails, what it stored is deleted again.

    `own` are the node's names directly in the place. Metadata files and the usual chunk keys need no mention.

    Raises ContainsArrayError or ContainsGroupError if another writer has come first.
    """
    await freshness.wait_for_handles(place)
    await mark(place, CREATION, replace=False)
    before = None
    try:
        names = await _names_in(place)
        if await has_node_file(place) if names is None else names & NODE_FILES:
            raise await taken(place)
        before = names
        await fill(place)
    except BaseException:
        # If this fails too, the marker stays.
        with contextlib.suppress(Exception):
            await _undo(place, before, own)
        raise
    await unmark(place)


async def _names_in(place: StorePath) -> set[str] | None:
    """The keys and folders directly in a place, or None if they cannot be listed and deleted."""
    with contextlib.suppress(PermissionError):
        if can_remove(place.store):
            return set(await collect(place.store.list_dir(place.path))) - {RECORD, ""}
    return None


async def _undo(place: StorePath, before: set[str] | None, own: Collection[str]) -> None:
    if before is not None and not takes_any_key(place):
        await place.delete_dir()
    elif before is not None:
        # Other programs may use this folder too.
        added = {
            name
            for name in (await _names_in(place) or set()) - before
            if name in own or name in METADATA_FILES or _starts_chunk_key(name)
        }
        for names in (added & NODE_FILES, added - NODE_FILES):
            await for_each_concurrently(lambda name: delete_member(place / name), names, writes=True)
        # A folder that was there before may have got some of the chunks.
        for name in before.intersection(own) - METADATA_FILES:
            if not await (place / name).is_empty():
                return
    elif not await has_node_file(place):
        return
    await unmark(place)


async def taken(
    place: StorePath, advice: str = "Open it, or pass overwrite=True to replace it."
) -> BaseZarrError:
    """The error for a node that is in the way."""
    node = await Files(place).node(None, attributes=False)
    is_group = node is not None and node.kind == "group"
    error, what = (ContainsGroupError, "A group") if is_group else (ContainsArrayError, "An array")
    return error(f"{what} exists in store {place.store} at path {place.path!r}. {advice}")


def write_order(names: Iterable[str], place: StorePath) -> list[list[str]]:
    """The keys of a node in rounds: the data first, then the files that let a node open, from the bottom up.

    A store that indexes its own nodes takes no chunk of an unknown array, and gets the reverse.
    """
    rounds: dict[tuple[int, ...], list[str]] = {}
    for name in names:
        opens_node = name.rpartition("/")[2] in OPENING_FILES
        rounds.setdefault((-name.count("/"),) if opens_node else (), []).append(name)
    return [rounds[turn] for turn in sorted(rounds, reverse=not takes_any_key(place))]


async def copy_in_place(source: StorePath, dest: StorePath) -> None:
    """`fill_in_place`, with the keys of a node."""
    await fill_in_place(dest, lambda _: copy_keys(source, dest), await _names_in(source) or ())


async def copy_keys(source: StorePath, dest: StorePath) -> None:
    """Copy all keys of a node to a free place. Raises FileNotFoundError if one vanishes meanwhile."""
    prefix = as_folder(source.path)
    sizes = {key.removeprefix(prefix): size for key, size in await collect(source.store.list_sizes(prefix))}

    async def copy(name: str) -> None:
        if (value := await source.store.get(prefix + name, prototype=cpu.buffer_prototype)) is not None:
            await dest.store.set(as_folder(dest.path) + name, value)
        # A bucket also lists the empty objects that mark folders, and a copy's record is not its values.
        elif sizes[name] and RECORD not in name:
            raise FileNotFoundError(f"{source / name} was removed while it was being copied to {dest}.")

    limit = concurrency(max(sizes.values(), default=0))
    for names in write_order(sizes, dest):
        await for_each_concurrently(copy, names, limit=limit, writes=True)
