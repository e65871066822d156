"""Creating nodes, and the groups above them. Nothing is changed until all has been checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.buffer import cpu
from zarr.engine.freshness import wait_for_handles
from zarr.errors import ContainsGroupError
from zarr.metadata import ArrayV2Metadata, ArrayV3Metadata, GroupMetadata
from zarr.metadata.documents import ZARR_JSON, ZATTRS, ZGROUP, parse_document
from zarr.metadata.group import NodeMetadata, node_file
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.enclosing import check_outside_arrays, inside_array
from zarr.nodes.hierarchy.stale_copies import is_still_marked
from zarr.nodes.hierarchy.stored import Document, Files, change_document, check_format
from zarr.nodes.paths import check_new_path, is_in_ozx, is_within, join, takes_any_key
from zarr.nodes.replacing.filling import Fill, taken, write_order
from zarr.nodes.replacing.removal import can_remove, forget_and_remove, holds_node
from zarr.nodes.replacing.staging import build_node
from zarr.nodes.replacing.unfinished import (
    CREATION,
    REMOVAL,
    check_not_half_removed,
    unfinished_error,
    unfinished_job,
)
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently
from zarr.settings import setting
from zarr.storage.path import RECORD, StorePath, normalize_path, parents
from zarr.typedefs import ZarrFormat


async def choose_format(
    place: StorePath, zarr_format: ZarrFormat | None, default: ZarrFormat | None = None
) -> ZarrFormat:
    """The format for a new node: the one asked for, else that of the groups above it, else the default."""
    if (asked := place.format_for(check_format(zarr_format))) == 2 and is_in_ozx(place):
        raise ValueError(
            f"{place.store} is named as OME-Zarr in a single file, which is always format 3 and version 0.5. "
            "Leave zarr_format or version out, or name it .zip."
        )
    if asked is not None:
        return asked
    above = [StorePath(place.store, path) for path in parents(place.path)]
    for files in reversed(await map_concurrently(_node_files, above)):
        if files:
            return 3 if ZARR_JSON in files else 2
    chosen: ZarrFormat = 3 if is_in_ozx(place) else default or setting("default_zarr_format")
    return chosen


async def _node_files(place: StorePath) -> list[str]:
    present = await map_concurrently(lambda file: (place / file).exists(), (ZARR_JSON, ZGROUP))
    return [file for file, is_there in zip((ZARR_JSON, ZGROUP), present) if is_there]


class Creation:
    """Nodes to be created in one store.

    Args:
        store: An open store.
        nodes: The metadata by normalised path, all of one format.
        overwrite: Replace nodes that are in the way, with all that is in them.
        group: The path of a group that the caller has open. The groups from it upwards need fewer checks.
    """

    def __init__(
        self, store: Store, nodes: Mapping[str, NodeMetadata], *, overwrite: bool, group: str | None = None
    ) -> None:
        if isinstance(overwrite, str) and overwrite:
            raise TypeError(f"overwrite must be True or False, got {overwrite!r}.")
        self._store, self._nodes, self._overwrite, self._group = store, nodes, overwrite, group
        self._format: ZarrFormat = next(iter(nodes.values())).zarr_format
        self._parents = {parent for path in nodes for parent in parents(path)} - nodes.keys()
        self._bare = GroupMetadata(zarr_format=self._format)
        self._new_parents: set[str] = set()
        self._in_the_way: set[str] = set()

    async def check(self) -> None:
        """Raise whatever would stop the creation. Changes nothing."""
        self._store._check_writable()
        for path in self._nodes:
            check_new_path(path)
        self._files = {path: node.to_buffer_dict(cpu.buffer_prototype) for path, node in self._nodes.items()}
        # What lies below a node that is overwritten goes with it.
        replaced = self._nodes if self._overwrite else {}
        paths = [*self._parents, *self._nodes]
        covered = {path for path in paths if any(parent in replaced for parent in parents(path))}
        self._new_parents = self._parents & covered
        # None stands for the folders above the store's root.
        above = [None] if self._group is None else []
        # The refusal furthest up is the cause, whichever answer comes first.
        for refusal in await map_concurrently(self._refusal_at, [*above, *sorted(set(paths) - covered)]):
            if refusal is not None:
                raise refusal
        self._files |= dict.fromkeys(self._new_parents, self._bare.to_buffer_dict(cpu.buffer_prototype))

    async def _refusal_at(self, path: str | None) -> Exception | None:
        try:
            await self._check_path(path)
        except (FileExistsError, ValueError) as error:
            return error
        return None

    async def _check_path(self, path: str | None) -> None:
        place = StorePath(self._store, path or "")
        if path is None:
            await check_outside_arrays(self._store)
        elif path in self._parents:
            await self._check_parent(place)
        elif not self._overwrite:
            files = Files(place)
            if await files.node(None, attributes=False, also=(RECORD,)) is not None:
                raise await taken(place)
            # The members that an unfinished copy has written are whole, so a group may take them in.
            job = await unfinished_job(files)
            if job in (CREATION, REMOVAL) or (job and not isinstance(self._nodes[path], GroupMetadata)):
                raise await unfinished_error(place, job)
        elif await holds_node(place):
            if not can_remove(self._store):
                raise await taken(place, "The store cannot list and delete keys, so choose another path.")
            self._in_the_way.add(path)

    async def _check_parent(self, place: StorePath) -> None:
        is_open = self._group is not None and is_within(self._group, place.path)
        if is_open and self._format == 2 and await (place / ZGROUP).exists():
            return
        if self._format == 3 and await is_still_marked(place, 3):
            return  # Only a group has the mark, and its document is large.
        files = Files(place)
        node = await files.node(3) if is_open and self._format == 3 else None
        node = node or await files.node(None, attributes=False)
        if node is None:
            await check_not_half_removed(files)
        if node is not None and node.kind == "array":
            raise inside_array(place)
        if node is not None and node.zarr_format < self._format:
            raise ContainsGroupError(
                f"Cannot create a format 3 node inside the format 2 group {place}: "
                "a zarr.json there would hide the group's other members. Pass zarr_format=2."
            )
        if node is None or (node.zarr_format > self._format and await files.document(ZGROUP) is None):
            self._new_parents.add(place.path)

    async def write(self) -> dict[str, NodeMetadata]:
        """Create the nodes, after `check`. Returns them, with the groups that were added, by path."""
        for path in self._in_the_way:
            await forget_and_remove(StorePath(self._store, path), keep_for_readers=True)
        await wait_for_handles(*(StorePath(self._store, path) for path in self._nodes))
        await self._write_nodes({*self._nodes, *self._new_parents})
        await self._update_consolidated({*self._nodes, *self._new_parents})
        return {**self._nodes, **dict.fromkeys(self._new_parents, self._bare)}

    async def write_parents(self) -> list[StorePath]:
        """Create only the missing groups, and return where. The caller updates consolidated metadata."""
        await self._write_nodes(self._new_parents)
        return [StorePath(self._store, path) for path in self._new_parents]

    async def write_with_values(self, top: str, store_values: Fill) -> None:
        """Like `write`, for the node at `top` and nodes below it, which appear once they have their values.

        `store_values` stores the chunks below the place that it is given, which stands for `top`.
        """
        inside = {path for path in (*self._nodes, *self._new_parents) if is_within(path, top)}
        documents = {
            join(path[len(top) :].lstrip("/"), name): data
            for path in inside
            for name, data in self._files[path].items()
        }

        async def fill(site: StorePath) -> None:
            if takes_any_key(site):
                await store_values(site)
            await self._write_nodes(self._new_parents - inside)
            for names in write_order(documents, site):
                await for_each_concurrently(lambda n: (site / n).set(documents[n]), names, writes=True)
            if not takes_any_key(site):
                await store_values(site)

        own = {name.partition("/")[0] for name in documents}
        if not isinstance(node := self._nodes[top], GroupMetadata):
            own.add(node.encode_chunk_key((0,) * len(node.shape)).partition("/")[0])
        await build_node(
            StorePath(self._store, top),
            fill,
            own,
            lambda: self._update_consolidated({top, *self._new_parents}),
            overwrite=self._overwrite,
            in_the_way=bool(self._in_the_way),
        )

    async def _update_consolidated(self, paths: Iterable[str]) -> None:
        # What was replaced may have been of the other format.
        zarr_format = None if self._in_the_way else self._format
        places = [StorePath(self._store, path) for path in paths]
        await update_consolidated(*places, zarr_format=zarr_format, members=True)

    async def _write_nodes(self, paths: Iterable[str]) -> None:
        # From the top down, so that no node is ever without its parent.
        levels: dict[int, list[str]] = {}
        for path in sorted(paths):
            levels.setdefault(path.count("/") + bool(path), []).append(path)
        for depth in sorted(levels):
            await for_each_concurrently(self._write_node, levels[depth], writes=True)

    async def _write_node(self, path: str) -> None:
        place, files = StorePath(self._store, path), self._files[path]
        main = node_file(self._nodes.get(path, self._bare))
        if path in self._parents:
            # Another writer may be creating this group too, perhaps with attributes.
            for file in sorted(files, key=lambda file: file != main):
                await (place / file).set_if_not_exists(files[file])
        elif self._overwrite:
            for file in sorted(files, key=lambda file: file != main):
                await (place / file).set(files[file])
        else:
            await _write_first(place, main, files)


async def _write_first(place: StorePath, main: str, files: dict[str, Buffer]) -> None:
    """Write a node's files, unless another writer creates a node there first."""

    async def claim(old: Buffer | None, _: Update) -> Buffer:
        if old is None:
            return files[main]
        raise await taken(place)

    async def add_attributes(stored: Document | None) -> Document:
        # The node is visible already, so another writer may have set some.
        return (stored or {}) | parse_document(files[ZATTRS].as_buffer_like(), ZATTRS)

    await (place / main).update(claim)
    for file in files.keys() - {main}:
        key = place / file
        await (change_document(key, add_attributes) if file == ZATTRS else key.set(files[file]))


async def create_nodes(
    store: Store, nodes: Mapping[str, NodeMetadata], *, overwrite: bool, group: str | None = None
) -> dict[str, NodeMetadata]:
    """Check and write a `Creation`. Returns what was created, by path."""
    if not nodes:
        return {}
    creation = Creation(store, nodes, overwrite=overwrite, group=group)
    await creation.check()
    return await creation.write()


def parse_hierarchy(nodes: Mapping[str, NodeMetadata]) -> dict[str, NodeMetadata]:
    """The nodes by normalised path. Raises TypeError or ValueError if they cannot form one hierarchy."""
    parsed: dict[str, NodeMetadata] = {}
    for name, metadata in nodes.items():
        if not isinstance(metadata, GroupMetadata | ArrayV2Metadata | ArrayV3Metadata):
            raise TypeError(
                f"The node {name!r} must be array or group metadata, got {type(metadata).__name__}."
            )
        if (path := normalize_path(name)) in parsed:
            raise ValueError(f"Two names mean the path {path!r}. Give each node once.")
        parsed[path] = metadata
    if len({metadata.zarr_format for metadata in parsed.values()}) > 1:
        raise ValueError("The nodes mix formats 2 and 3. Give them all the same zarr_format.")
    for path in parsed:
        for parent in parents(path):
            if parent in parsed and not isinstance(parsed[parent], GroupMetadata):
                raise ValueError(
                    f"The node {path!r} lies inside the array {parent!r}: only groups have members."
                )
    return parsed
