"""The members of an OME-Zarr hierarchy in a store that cannot be listed, as its metadata names them."""

from __future__ import annotations

from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import join
from zarr.ome.image import declared_paths
from zarr.runtime.concurrent import for_each_concurrently
from zarr.storage.path import StorePath, normalize_path, parents


async def declared_members(place: StorePath, group: GroupMetadata) -> dict[str, NodeMetadata]:
    """The levels, labels, wells and images below a group that are there, each group before its own."""
    found: dict[str, NodeMetadata] = {}
    seen = {""}

    async def visit(path: str) -> None:
        if (node := await read_metadata(place / path, group.zarr_format, False)) is not None:
            found[path] = node
            await visit_below(path, node)

    async def visit_below(path: str, node: NodeMetadata) -> None:
        if isinstance(node, GroupMetadata):
            named = [join(path, normalize_path(name)) for name in declared_paths(node.attributes, path)]
            new = {each for name in named for each in (*parents(name), name)} - seen
            seen.update(new)
            await for_each_concurrently(visit, new)

    await visit_below("", group)
    return {path: found[path] for path in sorted(found, key=lambda path: path.split("/"))}
