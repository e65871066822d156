"""Writing consolidated metadata, and keeping it up to date.

A *copy* is a group's consolidated metadata. It is made of the stored documents as they are, odd spellings
included. A change to a node is followed by one atomic update of each copy that covers the node.

A copy can only be replaced whole, so a long run of changes under a large one would take quadratic time.
There the copy is marked as *stale*, and written once when the run pauses. Our readers pass over a stale copy
and ask the store, so neither that interval nor a crash in it shows them old metadata.
"""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TypeAlias

from zarr.errors import ContainsArrayError, GroupNotFoundError, MetadataValidationError
from zarr.metadata import ConsolidatedMetadata
from zarr.metadata.documents import ZARR_JSON, ZATTRS, ZGROUP
from zarr.metadata.group import level_order
from zarr.metadata.tolerance import zmetadata_entries
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.enclosing import folders_above
from zarr.nodes.hierarchy.members import distrust_copies, walk_store
from zarr.nodes.hierarchy.stale_copies import COPY_FILE, is_marked, is_still_marked, marked, pending_refreshes
from zarr.nodes.hierarchy.stored import Document, Files, StoredNode, change_document, kind_of, not_found
from zarr.nodes.paths import join
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently
from zarr.runtime.driver import is_inline
from zarr.storage.address import address, innermost
from zarr.storage.deferred import Deferred
from zarr.storage.path import StorePath, parents
from zarr.typedefs import ZarrFormat

# Consolidated metadata is marked as stale, and no longer rewritten for each change, once it has this many
# entries and has been rewritten this often without a pause.
_MANY_ENTRIES, _MANY_REWRITES = 128, 20
# Fewer rewrites are enough for that if they took this long together.
_FEW_REWRITES, _LONG_SECONDS = 3, 0.25
# A pause lasts this long, or ten times as long as a rewrite: slower changes spend little on rewriting.
_PAUSE_SECONDS = 1.0
# By the address of a large copy's group: the rewrites since the last pause, the seconds that they took,
# and when the next pause is over.
_runs: dict[str, tuple[int, float, float]] = {}

# The stored nodes by their paths from a group. None for a path whose node is gone.
_Nodes: TypeAlias = Mapping[str, StoredNode | None]


async def consolidate(place: StorePath, zarr_format: ZarrFormat | None) -> ZarrFormat:
    """Copy the documents of all below a group into the group's own. Returns the group's format."""
    if not place.store.supports_consolidated_metadata:
        raise TypeError(f"{type(place.store).__name__} does not support consolidated metadata, nor need it.")
    root = await Files(place).node(zarr_format, attributes=False)
    if root is None:
        raise await not_found(place, "group", zarr_format)
    if root.kind == "array":
        raise ContainsArrayError(f"{place} is an array. Only a group has metadata to consolidate.")
    await _write_copy(place, root.zarr_format, strict=True)
    _runs.pop(address(place), None)
    return root.zarr_format


async def update_consolidated(
    *places: StorePath,
    zarr_format: ZarrFormat | None,
    members: bool = False,
    removed: StorePath | None = None,
    own_copy: bool = False,
) -> None:
    """Bring every copy that covers some nodes up to date, after they were changed, created or removed.

    Each copy is rewritten once, so a bulk operation makes one call at its end. Do not call it from within
    a `Store.update`.

    Args:
        places: Where the nodes are, or were, all in one store.
        zarr_format: The nodes' format. None for both.
        members: Whether what lies below the nodes may have changed too.
        removed: A node to take out although it is still there, since its chunks are about to be removed.
        own_copy: Whether the nodes are groups. In format 2, a group's own copy has its attributes too.
    """
    by_path = {place.path: place for place in (*places, removed) if place is not None}
    if members:
        by_path = {path: at for path, at in by_path.items() if not any(up in by_path for up in parents(path))}
    if not by_path or not next(iter(by_path.values())).store.supports_consolidated_metadata:
        return

    async def read(place: StorePath, zarr_format: ZarrFormat) -> _Nodes:
        return {"": None} if place is removed else await _read_nodes(place, zarr_format, members=members)

    async def update(copy: _Copy) -> None:
        try:
            await _update_copy(copy, read, members)
        except PermissionError as error:
            warn(f"The consolidated metadata of {copy.group} is out of date, and cannot be written: {error}")
        except Exception as error:
            error.add_note(f"This came from updating the consolidated metadata of {copy.group}.")
            raise

    formats: tuple[ZarrFormat, ...] = (2, 3) if zarr_format is None else (zarr_format,)
    found = await map_concurrently(partial(_find_copies, by_path, own_copy), formats)
    await for_each_concurrently(update, [copy for copies in found for copy in copies], writes=True)


async def forget_consolidated(place: StorePath, zarr_format: ZarrFormat | None) -> None:
    """Take a node out of every copy, before its chunks are removed."""
    await update_consolidated(removed=place, zarr_format=zarr_format)


async def refresh_consolidated(place: StorePath) -> None:
    """Write a group's stale copy now, if this process was going to."""
    for deferred in pending_refreshes(place):
        if is_inline():
            deferred.finish()
        else:  # Not on the pool, which the work itself needs.
            await asyncio.to_thread(deferred.finish)


@dataclasses.dataclass(frozen=True)
class _Copy:
    """A group's copy, and the changed nodes that it covers by their paths from the group."""

    group: StorePath
    zarr_format: ZarrFormat
    changed: dict[str, StorePath]


_Reader: TypeAlias = Callable[[StorePath, ZarrFormat], Awaitable[_Nodes]]


async def _find_copies(places: dict[str, StorePath], own_copy: bool, zarr_format: ZarrFormat) -> list[_Copy]:
    """The copies in the groups above the nodes: in their store, and above its root as far as groups go."""
    store = next(iter(places.values())).store
    inside: dict[str, dict[str, StorePath]] = {}
    for path, place in places.items():
        for group in [*parents(path), *[path] * (own_copy and zarr_format == 2)]:
            inside.setdefault(group, {})[path[len(group) :].lstrip("/")] = place
    copies: list[_Copy] = []

    async def find_copy(group: StorePath, changed: dict[str, StorePath]) -> bool:
        """Note a copy, if there is one. In format 3, returns whether there is a group."""
        for deferred in pending_refreshes(group):
            deferred.put_off()
        if await is_still_marked(group, zarr_format):
            distrust_copies(group, changed)
            return True
        document = await _document_if_readable(group, COPY_FILE[zarr_format])
        if _entries(document, zarr_format) is not None:
            distrust_copies(group, changed)
            copies.append(_Copy(group, zarr_format, changed))
        return document is not None and kind_of(document) == "group"

    async def find_copies_above_store() -> None:
        for group, root in folders_above(store):
            if zarr_format == 2 and await _document_if_readable(group, ZGROUP) is None:
                return
            is_group = await find_copy(group, {join(root, path): place for path, place in places.items()})
            if zarr_format == 3 and not is_group:
                return

    async def find(path: str | None) -> None:
        await (find_copies_above_store() if path is None else find_copy(StorePath(store, path), inside[path]))

    await for_each_concurrently(find, [*inside, None])
    return copies


async def _document_if_readable(group: StorePath, file: str) -> Document | None:
    with contextlib.suppress(MetadataValidationError, PermissionError):
        return await Files(group).document(file)
    return None


async def _update_copy(copy: _Copy, read: _Reader, members: bool) -> None:
    written: _Nodes = {}
    size, has_gaps, is_stale, started = 0, False, False, 0.0

    async def read_all() -> _Nodes:
        found = await map_concurrently(lambda place: read(place, copy.zarr_format), copy.changed.values())
        return {
            join(top, path): node for top, nodes in zip(copy.changed, found) for path, node in nodes.items()
        }

    # The nodes are read as part of the atomic change, so that an earlier state never replaces a later one.
    async def patch(document: Document | None) -> Document | None:
        nonlocal written, size, has_gaps, is_stale, started
        written, is_stale, started = {}, is_marked(document, copy.zarr_format), time.monotonic()
        if document is None or is_stale or (old := _entries(document, copy.zarr_format)) is None:
            return None
        nodes = await read_all()
        if nodes.get("", True) is None:  # The copy goes with its own group.
            return None
        gone = {path for path, node in nodes.items() if members or node is None}
        new = _patched(old, nodes, gone, copy.zarr_format)
        suffix = "" if copy.zarr_format == 3 else f"/{ZGROUP}"
        above = {up for path, node in nodes.items() if node is not None for up in parents(path)[1:]}
        written, size, has_gaps = nodes, len(new), any(up + suffix not in new for up in above)
        return None if has_gaps else _with_entries(document, new, copy.zarr_format)

    key = copy.group / COPY_FILE[copy.zarr_format]
    # Read the nodes again afterwards. If another writer has just undone the change, it found the copy
    # right and stored nothing, so our write met no conflict although it was out of date.
    while (stored := await change_document(key, patch)) and _raw(written) != _raw(await read_all()):
        pass
    if not copy.group.store.supports_listing:
        return
    pause = max(_PAUSE_SECONDS, 10 * (time.monotonic() - started))
    if is_stale:  # The process that marked it may be gone.
        _refresh_later(copy, pause)
    elif has_gaps:  # Another library has added groups.
        await _write_copy(copy.group, copy.zarr_format)
    elif stored and size >= _MANY_ENTRIES and _is_long_run(copy.group, started, pause):
        await _mark_as_stale(copy, pause)


def _raw(nodes: _Nodes) -> str:
    # As text, because NaN does not equal itself.
    return repr({path: node and (node.document, node.attributes) for path, node in nodes.items()})


def _is_long_run(group: StorePath, started: float, pause: float) -> bool:
    """Count a rewrite of a large copy, and return whether there were many or long ones without a pause."""
    rewrites, seconds, run_ends = _runs.pop(name := address(group), (0, 0.0, 0.0))
    if started >= run_ends:
        rewrites, seconds = 0, 0.0
    rewrites, seconds = rewrites + 1, seconds + time.monotonic() - started
    if rewrites >= _MANY_REWRITES or (rewrites >= _FEW_REWRITES and seconds >= _LONG_SECONDS):
        return True
    _runs[name] = rewrites, seconds, time.monotonic() + pause
    return False


async def _mark_as_stale(copy: _Copy, pause: float) -> None:
    async def mark(document: Document | None) -> Document | None:
        has_copy = document is not None and _entries(document, copy.zarr_format) is not None
        return marked(document, copy.zarr_format) if document and has_copy else None

    try:
        await change_document(copy.group / COPY_FILE[copy.zarr_format], mark)
    finally:
        _refresh_later(copy, pause)


def _refresh_later(copy: _Copy, pause: float) -> None:
    group, zarr_format = copy.group, copy.zarr_format

    async def refresh() -> None:
        if is_marked(await Files(group).document(COPY_FILE[zarr_format]), zarr_format):
            await _write_copy(group, zarr_format)

    def refresh_or_warn() -> None:
        try:
            group.run(refresh())
        except GroupNotFoundError:
            pass
        except Exception as error:
            warn(f"Could not write the consolidated metadata of {group} again: {error}. Consolidate it.")

    # If Python has shut down already, the mark stays until the next change.
    with contextlib.suppress(RuntimeError):
        Deferred(innermost(group.store), address(group), pause, refresh_or_warn)


async def _write_copy(place: StorePath, zarr_format: ZarrFormat, *, strict: bool = False) -> None:
    """Write a whole copy. A member whose document is not JSON is left out, or if `strict` is an error."""
    was_stale = True

    # The walk is part of the atomic change, so that an earlier walk never replaces a later one.
    async def summarise(document: Document | None) -> Document:
        nonlocal was_stale
        was_stale = is_marked(document, zarr_format)
        nodes = await _read_nodes(place, zarr_format, members=True, strict=strict)
        if (top := nodes[""]) is None or top.kind != "group":
            raise await not_found(place, "group", zarr_format)
        rest = document if document and zarr_format == 3 else {}
        return _with_entries(rest, _patched({}, nodes, set(), zarr_format), zarr_format)

    # Asked first, because taking a lock makes the folder.
    if not await (place / (ZARR_JSON if zarr_format == 3 else ZGROUP)).exists():
        raise await not_found(place, "group", zarr_format)
    # A writer that changed a node while the copy was marked as stale did not update the copy, so the
    # hierarchy is walked once more.
    while was_stale:
        await change_document(place / COPY_FILE[zarr_format], summarise, repair=zarr_format == 2)


async def _read_nodes(
    place: StorePath, zarr_format: ZarrFormat, *, members: bool, strict: bool = False
) -> _Nodes:
    top = await Files(place).node(zarr_format)
    nodes = {"": top}
    if members and top is not None and top.kind == "group" and (strict or place.store.supports_listing):
        for path, node in (await walk_store(place, zarr_format)).items():
            if not isinstance(node, ValueError):
                nodes[path] = node
            elif strict:
                raise node
    return nodes


def _entries(document: Document | None, zarr_format: ZarrFormat) -> Document | None:
    copy = (document or {}).get("consolidated_metadata") if zarr_format == 3 else document
    entries = copy.get("metadata") if isinstance(copy, dict) else None
    if not isinstance(entries, dict):
        return None
    return (
        {path.strip("/"): e for path, e in entries.items()}
        if zarr_format == 3
        else zmetadata_entries(entries)
    )


def _patched(entries: Document, nodes: _Nodes, gone: set[str], zarr_format: ZarrFormat) -> Document:
    """A copy's entries with those of `nodes`, and without the old ones at or below the paths in `gone`."""
    below = tuple(path and f"{path}/" for path in gone if not gone.intersection(parents(path)))
    new = {key: entry for key, entry in entries.items() if not f"{key}/".startswith(below)}
    for path, node in nodes.items():
        if node is not None and zarr_format == 2:
            new |= {join(path, node.file): node.document, join(path, ZATTRS): node.attributes or {}}
        elif node is not None and path:
            new[path] = node.document
    return new


def _with_entries(document: Document, entries: Document, zarr_format: ZarrFormat) -> Document:
    if zarr_format == 3:
        return {**document, "consolidated_metadata": ConsolidatedMetadata.from_documents(entries).to_dict()}
    ordered = {key: entries[key] for key in sorted(entries, key=level_order)}
    return {"zarr_consolidated_format": 1, **document, "metadata": ordered}
