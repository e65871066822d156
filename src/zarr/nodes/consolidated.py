"""Writing consolidated metadata. It is made of the stored documents as they are, odd spellings included."""

from __future__ import annotations

import itertools

from zarr.errors import ContainsArrayError, MetadataValidationError
from zarr.metadata import ConsolidatedMetadata
from zarr.metadata.documents import ZARR_JSON, ZATTRS, ZGROUP, ZMETADATA
from zarr.metadata.group import level_order
from zarr.nodes.members import walk_store
from zarr.nodes.places import is_within, join, parents
from zarr.nodes.stored import Document, Files, StoredNode, change_document, kind_of, not_found
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently
from zarr.storage.path import StorePath
from zarr.types import ZarrFormat

_SUMMARY_FILE = {3: ZARR_JSON, 2: ZMETADATA}


async def consolidate(place: StorePath, zarr_format: ZarrFormat | None) -> ZarrFormat:
    """Copy the documents of all below a group into the group's own. Returns the group's format."""
    if not place.store.supports_consolidated_metadata:
        raise TypeError(f"{type(place.store).__name__} does not support consolidated metadata, nor need it.")
    root = await Files(place).node(zarr_format, attributes=False)
    if root is None:
        raise await not_found(place, "group", zarr_format)
    if root.kind == "array":
        raise ContainsArrayError(f"{place} is an array. Only a group has metadata to consolidate.")

    # The walk is part of the atomic change, so that an earlier walk never replaces a later one.
    async def summarise_v3(document: Document | None) -> Document:
        if document is None or kind_of(document) != "group":
            raise await not_found(place, "group", 3)
        documents = {path: node.document for path, node in await _nodes_below(place, 3)}
        return {**document, "consolidated_metadata": ConsolidatedMetadata.from_documents(documents).to_dict()}

    async def summarise_v2(_: Document | None) -> Document:
        top = await Files(place).node(2)
        if top is None or top.file != ZGROUP:
            raise await not_found(place, "group", 2)
        entries = {}
        for path, node in [("", top), *await _nodes_below(place, 2)]:
            entries[join(path, node.file)] = node.document
            entries[join(path, ZATTRS)] = node.attributes or {}
        return {"zarr_consolidated_format": 1, "metadata": entries}

    if root.zarr_format == 3:
        await change_document(place / ZARR_JSON, summarise_v3)
    else:
        await change_document(place / ZMETADATA, summarise_v2, from_scratch=True)
    return root.zarr_format


async def _nodes_below(place: StorePath, zarr_format: ZarrFormat) -> list[tuple[str, StoredNode]]:
    nodes = []
    for path, node in (await walk_store(place, zarr_format)).items():
        if isinstance(node, ValueError):
            raise node
        nodes.append((path, node))
    return sorted(nodes, key=lambda pair: level_order(pair[0]))


async def forget_consolidated(place: StorePath, zarr_format: ZarrFormat) -> None:
    """Take a node that is being removed out of the consolidated metadata of the groups above it."""

    async def forget(group: StorePath) -> None:
        path = place.path[len(group.path) :].lstrip("/")

        async def without_node(document: Document | None) -> Document | None:
            entries = _entries(document, zarr_format) or {}
            doomed = [key for key in entries if is_within(key, path)]
            for key in doomed:
                del entries[key]
            return document if doomed else None

        await change_document(group / _SUMMARY_FILE[zarr_format], without_node)

    await for_each_concurrently(forget, await _consolidated_above(place, zarr_format), writes=True)


async def refresh_consolidated(place: StorePath, zarr_format: ZarrFormat) -> None:
    """Consolidate again each group above a node that has consolidated metadata."""
    for group in await _consolidated_above(place, zarr_format):
        await consolidate(group, zarr_format)


async def _consolidated_above(place: StorePath, zarr_format: ZarrFormat) -> list[StorePath]:
    async def is_consolidated(group: StorePath) -> bool:
        try:
            return _entries(await Files(group).document(_SUMMARY_FILE[zarr_format]), zarr_format) is not None
        except MetadataValidationError:
            return False

    if not place.store.supports_consolidated_metadata:
        return []
    groups = [StorePath(place.store, path) for path in parents(place.path)]
    return list(itertools.compress(groups, await map_concurrently(is_consolidated, groups)))


def _entries(document: Document | None, zarr_format: ZarrFormat) -> Document | None:
    summary = (document or {}).get("consolidated_metadata") if zarr_format == 3 else document
    entries = summary.get("metadata") if isinstance(summary, dict) else None
    return entries if isinstance(entries, dict) else None
