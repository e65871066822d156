"""`verify`: reading all that is stored for a node, and saying what is wrong with it."""

from __future__ import annotations

import contextlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any

from zarr.indexing.grid import iter_grid
from zarr.metadata import ArrayMetadata, ConsolidatedMetadata, GroupMetadata
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA, parse_document, plain_json
from zarr.metadata.group import NodeMetadata, node_file
from zarr.nodes.hierarchy.stored import StoredNode, not_found, read_metadata
from zarr.nodes.paths import METADATA_FILES, NODE_FILES, STAGED, join
from zarr.nodes.replacing.unfinished import unfinished_records
from zarr.runtime.concurrent import for_each_concurrently
from zarr.storage.path import RECORD, StorePath, parents
from zarr.tools.report import Problem, Report
from zarr.tools.sources.declared import declared_members
from zarr.tools.sources.listing import StoredArray, list_place
from zarr.tools.sources.locations import place_of
from zarr.tools.sources.misplaced import in_place_of_folders, is_spelled_otherwise
from zarr.tools.sources.opening import as_array, open_source
from zarr.tools.tasks.runner import DEFAULT_MAX_MEM, Runner, Stage, runs_of
from zarr.tools.verifying.chunk_checks import absent_regions, check_objects, has_checksum
from zarr.tools.verifying.comparison import compare, disagreements
from zarr.tools.verifying.dimension_checks import check_dimensions


def verify(
    node: Any,
    *,
    source: Any = None,
    tolerance: float | Mapping[str, float] | None = None,
    require_all_chunks: bool = False,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Report:
    """Decode all that is stored for an array or a hierarchy, and report what is wrong. Changes nothing.

    Args:
        node: An array or a group; or a store, path or URL, which also serves if the node does not open.
        source: What the node is a copy of, as for `copy`. All that it has must be there, with equal values,
            dimension names, attributes and other files. Chunks, codecs and the format may differ.
            An array, or TIFF files, are compared with the first level of an image.
        tolerance: How far a value may be from the source's, as for `tune`. Coordinates must be exact, and
            the same values must be missing.
        require_all_chunks: Whether a chunk that is not stored is a problem. It is listed in any case.
        max_mem: As for `copy`.
        executor: As for `copy`.
        progress: As for `copy`.
        storage_options: The options of `node`, if that is a URL.

    Raises:
        NodeNotFoundError: There is nothing of Zarr's there.
        ValueError: `tolerance` comes without a `source`, or names an array that is not in it.

    Examples:
        >>> a = zarr.create_array("a.zarr", data=np.arange(1, 9), chunks=(4,))
        >>> zarr.verify("a.zarr").ok
        True
        >>> open("a.zarr/c/1", "wb").close()
        >>> [problem.key for problem in zarr.verify("a.zarr").problems]
        ['c/1']
    """
    if tolerance is not None and source is None:
        raise ValueError("A tolerance is for the comparison with a source. Pass source= too.")
    runner, place = Runner(max_mem, executor, progress), place_of(node, "r", storage_options)
    inventory = _Inventory(place)
    arrays = inventory.chunk_stages(runner.max_mem)
    check_dimensions(place, inventory.nodes(), inventory.report)
    if source is None:
        return _check(inventory, arrays, [], runner, require_all_chunks)
    with open_source(source) as opened:
        comparisons = compare(opened, place, inventory.nodes(), tolerance, runner.max_mem, inventory.report)
        return _check(inventory, arrays, comparisons, runner, require_all_chunks)


def _check(
    inventory: _Inventory,
    arrays: Mapping[str, Stage],
    comparisons: list[Stage],
    runner: Runner,
    require_all_chunks: bool,
) -> Report:
    """Run the checks of each array's chunks, and the comparisons with a source."""
    report = inventory.report

    def results(stage: Stage, *probe_keys: StorePath) -> list[Any]:
        return [
            part for _, part in sorted(runner.run(stage, probe_keys=probe_keys), key=lambda pair: pair[0])
        ]

    with runner.showing(sum(stage.nbytes for stage in [*arrays.values(), *comparisons]), "verify"):
        for path, stage in arrays.items():
            array = inventory.array(path)
            absent = count = as_array(array).nchunks
            parts = results(stage, array.place / node_file(array.metadata))
            for part in parts:
                report.problems += part.problems
                report.chunks += part.chunks
                report.nbytes += part.nbytes
                absent -= part.covered
            report.absent += absent
            if absent:
                report.absent_regions[array.place.path] = absent_regions(array, parts)
            if require_all_chunks and absent:
                reason = f"{absent:,} of its {count:,} chunks are not stored"
                report.problems.append(Problem("absent", array.place.path, reason))
        for stage in comparisons:
            report.problems += itertools.chain.from_iterable(results(stage))
    return report


class _Inventory:
    """The keys and the metadata below a place, and what is wrong with them. Paths are relative to it."""

    def __init__(self, place: StorePath) -> None:
        self._place, self.report = place, Report()
        self._documents: dict[str, dict[str, Any]] = {}
        # By folder and format. A migrated node has both.
        self._nodes: dict[tuple[str, int], NodeMetadata] = {}
        listing = list_place(place)
        self._listed = listing is not None and any(_name(k) in {*NODE_FILES, RECORD} for k in listing.sizes)
        self._sizes = listing.sizes if listing is not None and self._listed else self._guess_keys()
        self._drop_staged()
        self._dangling = frozenset() if listing is None else listing.dangling
        for key in sorted(self._dangling):
            self._note("metadata" if _name(key) in METADATA_FILES else "chunk", key, "it is a dangling link")
        files = [key for key in self._sizes if _name(key) in METADATA_FILES and key not in self._dangling]
        place.run(for_each_concurrently(self._read, files))
        for key in sorted(self._documents):
            if _name(key) in NODE_FILES:
                self._parse(key)
        self._misplaced = self._drop_nodes_in_arrays()
        for (folder, zarr_format), metadata in self._nodes.items():
            if isinstance(metadata, GroupMetadata):
                self._check_consolidated(folder, metadata)
            if (
                zarr_format == 3
                and (old := self._nodes.get((folder, 2)))
                and (fields := disagreements(old, metadata))
            ):
                self._note(
                    "metadata",
                    join(folder, ZARR_JSON),
                    f"it and {node_file(old)} disagree on {', '.join(fields)}",
                )
        self._others = self._sort_keys()

    def nodes(self) -> dict[str, NodeMetadata]:
        """The nodes that a reader sees, by path. Format 3 wins."""
        return {folder: self._nodes[folder, zarr_format] for folder, zarr_format in sorted(self._nodes)}

    def array(self, folder: str) -> StoredArray:
        """The array that a reader sees at a path."""
        metadata: Any = self._nodes.get((folder, 3)) or self._nodes[folder, 2]
        return StoredArray(metadata, self._place / folder)

    def _drop_staged(self) -> None:
        """Report and forget the replacements that are being built. The old nodes around them are whole."""
        staged = {
            key: f"/{key}".partition(f"/{STAGED}/")[0][1:]
            for key in self._sizes
            if STAGED in key.split("/")[:-1]
        }
        for folder in sorted(set(staged.values())):
            self._note("stray", join(folder, STAGED), "it holds a replacement that was not finished")
        self._sizes = {key: size for key, size in self._sizes.items() if key not in staged}

    def _drop_nodes_in_arrays(self) -> set[str]:
        """Report and forget the metadata files among an array's chunks, so that those are still checked."""
        arrays = {path for path, node in self.nodes().items() if not isinstance(node, GroupMetadata)}
        files = [key for key in self._sizes if _name(key) in METADATA_FILES] if self._listed else []
        inside = [key for key in files if not arrays.isdisjoint(parents(key)[:-1])]
        for key in inside:
            if _name(key) in NODE_FILES:
                self._note(
                    "metadata", key, "it makes a node among an array's chunks. Delete this file alone."
                )
                self._nodes.pop((parents(key)[-1], 3 if _name(key) == ZARR_JSON else 2), None)
        return set(inside)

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
        elif isinstance(root, GroupMetadata):
            paths += place.run(declared_members(place, root))
        self.report.limits.append(
            "The store cannot be listed, so stray keys, and members that no metadata names, are not seen."
        )
        return {join(path, name): 0 for path in paths for name in sorted(METADATA_FILES)}

    async def _read(self, key: str) -> None:
        try:
            if (data := await (self._place / key).get_bytes()) is not None:
                self._documents[key] = parse_document(data, _name(key))
        except ValueError as error:
            self._note("metadata", key, error)
        except OSError as error:
            # Some servers deny a key that is absent.
            if self._listed or not isinstance(error, PermissionError):
                self._note("metadata", key, f"it cannot be read: {error}")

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
        keys = [key for key in self._sizes if key not in self._misplaced] if self._listed else []
        folders = {key.rpartition("/")[0] for key in keys if _name(key) in {*NODE_FILES, RECORD}}
        for key in self._place.run(unfinished_records(self._place, dict.fromkeys(keys))):
            self._note("unfinished", key, "a copy, a creation or a removal did not finish. Repeat it.")
        owned = defaultdict(list)
        for key in keys:
            folder = key.rpartition("/")[0]
            if _name(key) != RECORD and not (_name(key) in METADATA_FILES and folder in folders):
                while folder and folder not in folders:
                    folder = folder.rpartition("/")[0]
                owned[folder].append(key[len(folder) + bool(folder) :])
        return owned

    def chunk_stages(self, max_mem: int) -> dict[str, Stage]:
        """The work for each array, by its path. Notes the keys that belong to no array."""
        stages = {}
        for folder in sorted({*self._others, *(folder for folder, _ in self._nodes)}):
            names = self._others.get(folder, [])
            metadata = self._nodes.get((folder, 3)) or self._nodes.get((folder, 2))
            if metadata is None and any(join(folder, f) in self._sizes for f in (*NODE_FILES, RECORD)):
                self.report.limits.append(
                    f"/{join(self._place.path, folder)} does not open: its data is unchecked."
                )
            elif metadata is None or isinstance(metadata, GroupMetadata):
                for key in (join(folder, name) for name in names):
                    if key not in self._dangling:
                        self._note("stray", key, "it belongs to no array")
            else:
                stages[folder] = self._array_stage(folder, metadata, names, max_mem)
        return stages

    def _array_stage(self, folder: str, metadata: ArrayMetadata, names: list[str], max_mem: int) -> Stage:
        array = StoredArray(metadata, self._place / folder)
        self.report.arrays += 1
        if not has_checksum(_codecs_as_json(metadata)):
            self.report.limits.append(f"/{array.place.path} has no checksums: a changed value may go unseen.")
        if self._listed:
            places = array.objects(names)
            others = [
                name for name in names if name not in places and join(folder, name) not in self._dangling
            ]
            hiding = in_place_of_folders(metadata, others, places)
            for name in others:
                if name in hiding:
                    self._note("chunk", join(folder, name), "it is a file where a folder of chunks belongs")
                elif is_spelled_otherwise(metadata, name):
                    reason = (
                        "no reader finds this chunk: the metadata declares another separator or key encoding"
                    )
                    self._note("chunk", join(folder, name), reason)
                else:
                    self._note("stray", join(folder, name), "it is no chunk of the array, or lies outside it")
        else:
            places = {metadata.encode_chunk_key(p): p for p in iter_grid(metadata.grid.grid_shape)}
        objects = [
            (join(array.place.path, name), place, self._sizes.get(join(folder, name), 0))
            for name, place in places.items()
            if join(folder, name) not in self._dangling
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
