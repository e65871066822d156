"""From format 2 to format 3 in place, by writing metadata beside the chunks; and removing either format's."""

from __future__ import annotations

import dataclasses
import logging
from typing import Any

import numpy as np

from zarr.abc.store import as_folder
from zarr.buffer import cpu
from zarr.engine.keys import ChunkKeys
from zarr.errors import ContainsArrayError, ContainsGroupError
from zarr.indexing.region import box
from zarr.metadata import ArrayV2Metadata, ArrayV3Metadata, GroupMetadata
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZGROUP, ZMETADATA, dump_document
from zarr.metadata.group import NodeMetadata
from zarr.nodes.hierarchy.consolidated import consolidate, update_consolidated
from zarr.nodes.hierarchy.enclosing import check_outside_arrays
from zarr.nodes.hierarchy.stored import Files, StoredNode, not_found, read_metadata
from zarr.nodes.paths import METADATA_FILES
from zarr.nodes.replacing.removal import check_removable
from zarr.ome.image import names_by_level
from zarr.ome.versions import converted
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently
from zarr.runtime.driver import collect
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.tools.migrating.conversion import convert_array_metadata
from zarr.tools.sources.contents import Contents, contents_of, warn_of_left_out
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.locations import place_of, writing_to
from zarr.tools.sources.opening import SourceGroup
from zarr.typedefs import ZarrFormat

logger = logging.getLogger(__name__)


def migrate_v2_to_v3(
    *, input_store: StoreLike, output_store: StoreLike | None = None, dry_run: bool = False
) -> None:
    """Give each node of a format 2 hierarchy a `zarr.json`. The chunks and the old metadata stay.

    All is checked before the first write, and the root is written last, so an interrupted call can be
    repeated. The first stored chunk of each array is read under both descriptions.

    Args:
        input_store: The hierarchy, or one array.
        output_store: Where the new files go, if not beside the old ones.
        dry_run: Check, but write nothing.

    Raises:
        ValueError: A node is unreadable, or cannot be described in format 3.
        ContainsArrayError: Format 3 metadata is in the way.
        ContainsGroupError: The same.
    """
    with writing_to(input_store if output_store is None else output_store) as place:
        migrate(place if output_store is None else place_of(input_store, "r"), place, dry_run=dry_run)


def migrate_to_v3(zarr_v2: Any, output_path: StorePath, dry_run: bool = False) -> None:
    """Like `migrate_v2_to_v3`, for an open array or group, and the place where its new metadata goes."""
    migrate(zarr_v2.store_path, place_of(output_path, None), dry_run=dry_run)


def migrate(source: StorePath, dest: StorePath, *, dry_run: bool, overwrite: bool = False) -> list[str]:
    """Do what `migrate_v2_to_v3` says, and return the paths of the nodes, relative to `source`."""
    source.run(source.ready())
    root = source.run(read_metadata(source, 2, False))
    contents = contents_of(SourceGroup(root, source)) if isinstance(root, GroupMetadata) else Contents({}, {})
    warn_of_left_out(source, contents)
    return dest.run(_migrate(source, dest, contents, dry_run, overwrite))


async def _migrate(
    source: StorePath, dest: StorePath, contents: Contents, dry_run: bool, overwrite: bool
) -> list[str]:
    if (root := await Files(source).node(2)) is None:
        raise await not_found(source, "group", 2)
    await check_outside_arrays(dest.store, dest.path)
    found = await map_concurrently(lambda path: Files(source / path).node(2), contents.members)
    # A folder with nodes below it becomes a group. A node that has only format 3 stays as it is.
    nodes: dict[str, StoredNode | None] = {"": root}
    nodes |= {path: node for path, node in zip(contents.members, found) if node or path in contents.implied}

    groups = {path: node.parse().attributes for path, node in nodes.items() if node and node.kind == "group"}
    images = converted(groups, 3)
    names = names_by_level(images)

    async def convert(path: str) -> bytes:
        node = nodes[path]
        metadata = GroupMetadata(zarr_format=3) if node is None else await _converted(node, source / path)
        if path in images:
            metadata = GroupMetadata(images[path], 3)
        elif isinstance(metadata, ArrayV3Metadata) and path in names and len(names[path]) == metadata.ndim:
            metadata = dataclasses.replace(metadata, dimension_names=tuple(names[path]))
        data = dump_document(metadata.to_dict())
        old = None if overwrite else await (dest / path / ZARR_JSON).get_bytes()
        if old is not None and (not path or bytes(old) != data):
            error = ContainsGroupError if isinstance(metadata, GroupMetadata) else ContainsArrayError
            raise error(f"Format 3 metadata already exists at {dest / path}. Remove or overwrite it.")
        return data

    async def write(path: str) -> None:
        logger.info("%s %s", "Would write" if dry_run else "Writing", dest / path / ZARR_JSON)
        if not dry_run:
            await (dest / path / ZARR_JSON).set_bytes(documents[path])

    documents = dict(zip(nodes, await map_concurrently(convert, nodes, limit=8)))
    for depth in sorted({_depth(path) for path in nodes}, reverse=True):
        await for_each_concurrently(write, [path for path in nodes if _depth(path) == depth], writes=True)
    if not dry_run and dest.store.supports_consolidated_metadata and await (source / ZMETADATA).exists():
        await consolidate(dest, 3)
    if not dry_run:
        await update_consolidated(dest, zarr_format=3, members=True)
    return sorted(nodes)


def _depth(path: str) -> int:
    return path.count("/") + bool(path)


async def _converted(node: StoredNode, place: StorePath) -> NodeMetadata:
    metadata = node.parse()
    if not isinstance(metadata, ArrayV2Metadata):
        return GroupMetadata(metadata.attributes, 3)
    old, keys = StoredArray(metadata, place).engine(), ChunkKeys(metadata, place)
    await keys.settle()
    try:
        described = dataclasses.replace(
            convert_array_metadata(metadata), chunk_key_encoding=keys.candidates[0]
        )
        new = StoredArray(described, place).engine()
        async for coordinates, key in old.stored_objects():
            if (chunk := metadata.grid[coordinates]) is not None:
                region = box(*([getattr(s, end) for s in chunk.slices] for end in ("start", "stop")))
                before, after = np.empty(chunk.shape, old.dtype), np.empty(chunk.shape, old.dtype)
                await old.read(region, before, cpu.buffer_prototype)
                await new.read(region, after, cpu.buffer_prototype)
                if not (np.array_equal(before, after) or before.tobytes() == after.tobytes()):
                    raise ValueError(f"the chunk {key!r} would read differently.")
                break
    except ValueError as error:
        raise ValueError(
            f"The array at {place} cannot be migrated, so nothing was written: {error} "
            "Copy it with zarr_format=3 instead."
        ) from error
    return described


async def remove_metadata(
    store: StoreLike, zarr_format: ZarrFormat, force: bool = False, dry_run: bool = False
) -> list[str]:
    """Remove all the metadata files of one format, and return their keys. Chunks stay.

    Args:
        store: The hierarchy.
        zarr_format: 2 or 3.
        force: Also where a node has no metadata of the other format, and so can no longer be opened.
        dry_run: Check, but remove nothing.

    Raises:
        ValueError: A node would be left without metadata, or the store cannot list and delete.
    """
    place = await make_store_path(store, mode="r+")
    if zarr_format not in (2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, got {zarr_format!r}.")
    check_removable(place)
    doomed_names = {ZARR_JSON} if zarr_format == 3 else METADATA_FILES - {ZARR_JSON}
    other_names = (ZARRAY, ZGROUP) if zarr_format == 3 else (ZARR_JSON,)
    keys = set(await collect(place.store.list_prefix(as_folder(place.path))))
    doomed = sorted(key for key in keys if key.rpartition("/")[2] in doomed_names)
    for key in () if force else doomed:
        if not any(as_folder(key.rpartition("/")[0]) + name in keys for name in other_names):
            raise ValueError(
                f"Nothing was removed: {key!r} in {place.store} has no format {5 - zarr_format} metadata "
                "beside it, so that node could no longer be opened. Migrate it first, or force the removal."
            )
    for key in doomed:
        logger.info("%s %s", "Would remove" if dry_run else "Removing", key)
    if not dry_run:
        await place.store.delete_many(doomed)
        await update_consolidated(place, zarr_format=zarr_format, members=True)
    return doomed
