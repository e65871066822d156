"""`verify`: reading all that is stored for a node, and saying what is wrong with it."""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from zarr.indexing.grid import iter_grid
from zarr.metadata import ArrayMetadata, ConsolidatedMetadata, GroupMetadata
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA, parse_document, plain_json
from zarr.metadata.group import NodeMetadata, node_file
from zarr.nodes.paths import METADATA_FILES, NODE_FILES, RECORD, join, parents
from zarr.nodes.stored import StoredNode, not_found, read_metadata
from zarr.runtime.concurrent import for_each_concurrently
from zarr.storage.path import StorePath
from zarr.tools.chunk_checks import check_objects, has_checksum
from zarr.tools.listing import StoredArray, list_place
from zarr.tools.locations import place_of
from zarr.tools.report import Problem, Report
from zarr.tools.stream import DEFAULT_MAX_MEM, Runner, Stage, runs_of


def verify(
    node: Any,
    *,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Decode all that is stored for an array or a hierarchy, and report what is wrong. Changes nothing.

    Args:
        node: An array or a group; or a store, path or URL, which also serves if the node does not open.
        max_mem: As for `copy`.
        executor: As for `copy`.
        progress: As for `copy`.
        storage_options: The options of `node`, if that is a URL.

    Raises:
        NodeNotFoundError: There is nothing of Zarr's there.
    """
    runner, survey = Runner(max_mem, executor, progress), _Survey(place_of(node, "r", storage_options))
    report, stages = survey.report, survey.chunk_stages(runner.max_mem)
    with runner.showing(sum(stage.nbytes for stage, _ in stages), "verify"):
        for stage, landmark in stages:
            for _, part in sorted(runner.run(stage, landmarks=[landmark]), key=lambda result: result[0]):
                report.problems += part.problems
                report.chunks += part.chunks
                report.nbytes += part.nbytes
    return report


class _Survey:
    """The keys and the metadata below a place, and what is wrong with them. Paths are relative to it."""

    def __init__(self, place: StorePath) -> None:
        self._place, self.report = place, Report()
        self._documents: dict[str, dict[str, Any]] = {}
        # By folder and format. A migrated node has both.
        self._nodes: dict[tuple[str, int], NodeMetadata] = {}
        listing = list_place(place)
        self._listed = listing is not None and any(_name(k) in {*NODE_FILES, RECORD} for k in listing.sizes)
        self._sizes = listing.sizes if listing is not None and self._listed else self._guess_keys()
        place.run(for_each_concurrently(self._read, [k for k in self._sizes if _name(k) in METADATA_FILES]))
        for key in sorted(self._documents):
            if _name(key) in NODE_FILES:
                self._parse(key)
        for (folder, _), metadata in self._nodes.items():
            if isinstance(metadata, GroupMetadata):
                self._check_consolidated(folder, metadata)
        self._others = self._sort_keys()

    def _note(self, kind: Any, name: str, message: object) -> None:
        self.report.problems.append(Problem(kind, join(self._place.path, name), str(message)))

    def _guess_keys(self) -> dict[str, int]:
        """The metadata files that there should be, where there is no listing."""
        place, paths = self._place, [""]
        root: object = "unreadable"
        with contextlib.suppress(ValueError):
            root = place.run(read_metadata(place, None))
        if root is None:
            raise place.run(not_found(place, "group", None))
        if isinstance(root, GroupMetadata) and root.consolidated_metadata is not None:
            paths += root.consolidated_metadata.flattened_metadata
        self.report.limits.append(
            "The store cannot be listed, so stray keys, and members that are not consolidated, are not seen."
        )
        return {join(path, name): 0 for path in paths for name in sorted(METADATA_FILES)}

    async def _read(self, key: str) -> None:
        try:
            if (data := await (self._place / key).get_bytes()) is not None:
                self._documents[key] = parse_document(data, _name(key))
        except ValueError as error:
            self._note("metadata", key, error)
        except PermissionError:
            # Some servers answer so for a key that is absent.
            if self._listed:
                raise

    def _parse(self, key: str) -> None:
        folder, _, file = key.rpartition("/")
        attributes = None if file == ZARR_JSON else self._documents.get(join(folder, ZATTRS))
        node = StoredNode(str(self._place / folder), file, self._documents[key], attributes)
        if file == ZGROUP and join(folder, ZARRAY) in self._documents:
            self._note("metadata", key, "an array is here too, and hides this group")
            return
        try:
            self._nodes[folder, node.zarr_format] = node.parse()
        except ValueError as error:
            self._note("metadata", key, error)

    def _check_consolidated(self, folder: str, group: GroupMetadata) -> None:
        key = join(folder, ZARR_JSON if group.zarr_format == 3 else ZMETADATA)
        copies = group.consolidated_metadata
        try:
            if group.zarr_format == 2 and key in self._documents:
                copies = ConsolidatedMetadata.from_zmetadata(self._documents[key])
        except ValueError as error:
            self._note("metadata", key, error)
        if copies is None:
            return
        copied, stored = copies.flattened_metadata, self._members(folder, group.zarr_format)
        for path in sorted({*stored, *copied}):
            if path not in copied:
                self._note("consolidated", key, f"the node {path!r} is missing from it")
            elif path in stored:
                if not _agrees(copied, path, stored[path]):
                    self._note("consolidated", key, f"its copy of {path!r} is out of date")
            elif not (self._listed and any(join(folder, path, f) in self._sizes for f in NODE_FILES)):
                self._note("consolidated", key, f"it has {path!r}, which is not stored")

    def _members(self, folder: str, zarr_format: int) -> dict[str, NodeMetadata]:
        """The nodes that a walk down from a group meets, by their path from it."""
        start = len(folder) + bool(folder)
        return {
            path[start:]: metadata
            for (path, format), metadata in self._nodes.items()
            if format == zarr_format
            and folder in (above := parents(path))
            and all(isinstance(self._nodes.get((p, format)), GroupMetadata) for p in above if len(p) >= start)
        }

    def _sort_keys(self) -> dict[str, list[str]]:
        """The keys that are not metadata, relative to the nearest node or unfinished copy above them."""
        folders = {key.rpartition("/")[0] for key in self._sizes if _name(key) in {*NODE_FILES, RECORD}}
        owned = defaultdict(list)
        for key in self._sizes if self._listed else ():
            folder = key.rpartition("/")[0]
            if _name(key) == RECORD:
                self._note("unfinished", key, "a copy to here did not finish. Repeat it.")
            elif not (_name(key) in METADATA_FILES and folder in folders):
                while folder and folder not in folders:
                    folder = folder.rpartition("/")[0]
                owned[folder].append(key[len(folder) + bool(folder) :])
        return owned

    def chunk_stages(self, max_mem: int) -> list[tuple[Stage, StorePath]]:
        """The work for each array, with its metadata's key. Notes the keys that belong to no array."""
        stages = []
        for folder in sorted({*self._others, *(folder for folder, _ in self._nodes)}):
            names = self._others.get(folder, [])
            metadata = self._nodes.get((folder, 3)) or self._nodes.get((folder, 2))
            if metadata is None and any(join(folder, f) in self._sizes for f in (*NODE_FILES, RECORD)):
                self.report.limits.append(
                    f"/{join(self._place.path, folder)} does not open: its data is unchecked."
                )
            elif metadata is None or isinstance(metadata, GroupMetadata):
                for name in names:
                    self._note("stray", join(folder, name), "it belongs to no array")
            else:
                stage = self._array_stage(folder, metadata, names, max_mem)
                stages.append((stage, self._place / folder / node_file(metadata)))
        return stages

    def _array_stage(self, folder: str, metadata: ArrayMetadata, names: list[str], max_mem: int) -> Stage:
        array = StoredArray(metadata, self._place / folder)
        self.report.arrays += 1
        if not has_checksum(_codecs_as_json(metadata)):
            self.report.limits.append(f"/{array.place.path} has no checksums: a changed value may go unseen.")
        if self._listed:
            places = array.objects(names)
            for name in names:
                if name not in places:
                    self._note("stray", join(folder, name), "it is no chunk of the array, or lies outside it")
        else:
            places = {metadata.encode_chunk_key(p): p for p in iter_grid(metadata.grid.grid_shape)}
        objects = [
            (join(array.place.path, name), place, self._sizes.get(join(folder, name), 0))
            for name, place in places.items()
        ]
        guess = array.object_bytes
        runs, total = runs_of([size or guess for _, _, size in objects], max_mem)
        return Stage(len(runs), lambda number: partial(check_objects, array, objects[runs[number]]), total)


def _codecs_as_json(metadata: ArrayMetadata) -> list[Any]:
    if metadata.zarr_format == 3:
        # Not the whole document: spelling some data types warns that they are being written.
        return [codec.to_dict() for codec in metadata.codec_chain]
    document: dict[str, Any] = metadata.to_dict()
    return [*filter(None, [*(document["filters"] or ()), document["compressor"]])]


def _name(key: str) -> str:
    return key.rpartition("/")[2]


def _agrees(copied: Mapping[str, NodeMetadata], path: str, stored: NodeMetadata) -> bool:
    def text(metadata: NodeMetadata) -> str:
        return json.dumps(metadata.attributes, sort_keys=True, default=plain_json)

    try:
        copy = copied[path]
    except ValueError:
        return False
    if isinstance(stored, GroupMetadata):
        return isinstance(copy, GroupMetadata) and text(copy) == text(stored)
    return bool(copy == stored)
