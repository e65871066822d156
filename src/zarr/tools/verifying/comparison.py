"""The part of `verify` that compares: a copy with its source, and a node's metadata in the two formats."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.casts import number_kind, same_values
from zarr.errors import CorruptChunkError
from zarr.metadata import ArrayMetadata, ArrayV2Metadata, ArrayV3Metadata, GroupMetadata
from zarr.metadata.documents import plain_json
from zarr.metadata.group import NodeMetadata
from zarr.metadata.meaning import meaning_of, variable_of, without_conventions
from zarr.nodes.paths import join
from zarr.ome.image import names_by_level
from zarr.ome.versions import comparable
from zarr.storage.path import StorePath
from zarr.tools.copying.exemptions import coordinates_in
from zarr.tools.copying.file_copy import FILES_AT_ONCE, same_file
from zarr.tools.copying.target import same_fill
from zarr.tools.migrating.conversion import convert_array_metadata
from zarr.tools.report import Problem, Report
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.contents import contents_of, files_among_chunks
from zarr.tools.sources.listing import Listing, StoredArray, item_size
from zarr.tools.sources.opening import Source, SourceGroup, dimension_names_of, shape_of
from zarr.tools.sources.tiff.source import TiffSource
from zarr.tools.tasks.blocks import Blocks, plan_passes
from zarr.tools.tasks.parallel import parallel_map
from zarr.tools.tasks.runner import LOADED_TASKS, Stage, Task, runs_of
from zarr.tools.tasks.transfer import read_block
from zarr.tools.verifying.tolerances import tolerances_of
from zarr.typedefs import Shape


def differing_attributes(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """The names of the attributes that differ, apart from those that each format spells in its own way."""
    one, other = (
        {name: json.dumps(value, sort_keys=True, default=plain_json) for name, value in attributes.items()}
        for attributes in map(comparable, map(without_conventions, (first, second)))
    )
    return sorted(name for name in one | other if one.get(name) != other.get(name))


def disagreements(old: NodeMetadata, new: NodeMetadata) -> list[str]:
    """What readers of format 2 and of format 3 see differently in a node that has the metadata of both."""
    if isinstance(old, ArrayV2Metadata) and isinstance(new, ArrayV3Metadata):
        fields = ["the fill value"] * (not same_fill(old, new))
        with contextlib.suppress(ValueError):
            old = convert_array_metadata(old) if old.separator_declared else _with_keys_of(old, new)
        one, other = _storage_of(old), _storage_of(new)
        fields += [field for field in one if one[field] != other[field]]
    elif isinstance(old, GroupMetadata) and isinstance(new, GroupMetadata):
        fields = []
    else:
        return ["whether this is an array"]
    return fields + [f"the attribute {n!r}" for n in differing_attributes(old.attributes, new.attributes)]


def _with_keys_of(old: ArrayV2Metadata, new: ArrayV3Metadata) -> ArrayV3Metadata:
    return dataclasses.replace(convert_array_metadata(old), chunk_key_encoding=new.chunk_key_encoding)


def _storage_of(metadata: Any) -> dict[str, Any]:
    """What decides the values that are read. A compressor's options do not, and writers differ in them."""
    codecs = [codec.to_dict() for codec in getattr(metadata, "codecs", ())]
    names = [codec["name"].removeprefix("numcodecs.") for codec in codecs]
    dtype = metadata.dtype.to_native_dtype()
    return {
        "the shape": metadata.shape,
        "the chunks": metadata.chunk_grid.largest_chunk if metadata.zarr_format == 3 else metadata.chunks,
        "the data type": dtype if dtype.hasobject else dtype.newbyteorder("="),
        "the chunk keys": metadata.encode_chunk_key((0,) * metadata.ndim),
        "the codecs": [
            (
                name,
                codec.get("configuration")
                if name == "transpose" or (name == "bytes" and dtype.itemsize > 1)
                else None,
            )
            for name, codec in zip(names, codecs)
        ],
    }


def compare(
    source: Source,
    place: StorePath,
    nodes: Mapping[str, NodeMetadata],
    tolerance: Any,
    max_mem: int,
    report: Report,
) -> list[Stage]:
    """Report how the metadata of `nodes`, by path below a place, differs. Returns the work for the rest."""
    if not isinstance(source, SourceGroup):
        source, place, nodes = _facing(source, place, nodes)
    contents, stages = contents_of(source), []
    if isinstance(source, SourceGroup) and source.place is not None:
        stages.append(_file_stage(source.place, place, contents.files, max_mem))
    for folder, reason in contents.left_out.items():
        reason = f"the source has a folder here that copies leave out: {reason}"
        report.problems.append(Problem("differs", join(place.path, folder), reason))
    if not contents.is_whole:
        report.limits.append(
            "The source cannot be listed, so only the nodes that its metadata names are compared."
        )
    sources = {"": source, **contents.members}
    tolerances = {} if tolerance is None else tolerances_of(tolerance, sources, coordinates_in(sources))
    for path, original in sources.items():
        if path in contents.implied:
            continue
        copy, reasons = nodes.get(path), []
        if copy is None or isinstance(copy, GroupMetadata) != isinstance(original, SourceGroup):
            reasons.append(
                f"the source has {'a group' if isinstance(original, SourceGroup) else 'an array'} here"
            )
        elif isinstance(original, SourceGroup) or isinstance(copy, GroupMetadata):
            reasons += _attribute_differences(_attributes(original), copy.attributes)
        else:
            array = StoredArray(copy, place / path)
            reasons += _differences(original, array)
            listing = original.listing() if isinstance(original, StoredArray) else None
            if shape_of(original) == copy.shape:
                stages.append(_value_stage(original, listing, array, tolerances.get(path, 0), max_mem))
            if isinstance(original, StoredArray) and (files := files_among_chunks(original, listing)):
                stages.append(_file_stage(original.place, array.place, files, max_mem))
        report.problems += [Problem("differs", (place / path).path, reason) for reason in reasons]
    return stages


def _facing(
    source: StoredArray | ArrayLike, place: StorePath, nodes: Mapping[str, NodeMetadata]
) -> tuple[StoredArray | ArrayLike, StorePath, Mapping[str, NodeMetadata]]:
    """An array and its counterpart: an image's first level, in whose order TIFF files are put."""
    if not isinstance(root := nodes.get(""), GroupMetadata):
        return source, place, nodes
    path, names = next(iter(names_by_level({"": root.attributes}).items()), ("", []))
    if path not in nodes or not names:
        return source, place, nodes
    return (
        source.in_order_of(names) if isinstance(source, TiffSource) else source,
        place / path,
        {"": nodes[path]},
    )


def _file_stage(source: StorePath, copy: StorePath, sizes: Mapping[str, int], max_mem: int) -> Stage:
    files = list(sizes.items())
    runs, total = runs_of(list(sizes.values()), max_mem)
    return Stage(len(runs), lambda number: partial(_compare_files, source, copy, files[runs[number]]), total)


def _compare_files(source: StorePath, copy: StorePath, files: list[tuple[str, int]]) -> list[Problem]:
    def fault(file: tuple[str, int]) -> str | None:
        name, size = file
        try:
            if not copy.run((copy / name).exists()):
                return "the source has a file here"
            return None if same_file(source / name, copy / name, size) else "its bytes are not the source's"
        except (OSError, ValueError) as error:
            return f"it cannot be compared: {error}"

    faults = zip(files, parallel_map(fault, files, FILES_AT_ONCE))
    return [Problem("differs", join(copy.path, name), reason) for (name, _), reason in faults if reason]


def _attributes(source: Source) -> Mapping[str, Any]:
    return source.metadata.attributes if isinstance(source, StoredArray) else source.attributes


def _differences(source: StoredArray | ArrayLike, copy: StoredArray) -> list[str]:
    metadata = copy.metadata
    variable = variable_of(source.metadata) if isinstance(source, StoredArray) else source.variable
    reasons = []
    if shape_of(source) != metadata.shape:
        reasons.append(f"its shape is {metadata.shape}, and that of the source {shape_of(source)}")
    expected, stored = _attributes(source), metadata.attributes
    if isinstance(source, TiffSource):
        # A pyramid keeps the pixel sizes and the channels in its group, so its levels lack those attributes.
        expected = {name: value for name, value in expected.items() if name in stored}
    meaning = source.meaning
    # In another type, a marker is what the values that had it have become.
    with contextlib.suppress(ValueError):
        meaning = meaning.astype(copy.native_dtype)
        expected = {**expected, **meaning.coding}
    names, found = dimension_names_of(source), dimension_names_of(copy)
    # Format 2 has names for all axes, or for none.
    can_hold_names = variable is not None or metadata.zarr_format == 3
    if can_hold_names and any(name and name != other for name, other in zip(names, found)):
        reasons.append(f"the source has the dimensions {names}")
    elif isinstance(meaning.missing, str):
        expected, stored = ({"missing_value": meaning.missing, **each} for each in (expected, stored))
    elif (variable is not None or meaning.missing is not None) and not _marks(metadata, meaning.missing):
        reasons.append(f"missing data is marked by {meaning.missing} in the source")
    return reasons + _attribute_differences(expected, stored)


def _attribute_differences(source: Mapping[str, Any], copy: Mapping[str, Any]) -> list[str]:
    def shown(attributes: Mapping[str, Any], name: str) -> str:
        return f"{attributes[name]!r:.60}" if name in attributes else "none"

    return [
        f"the attribute {name!r} differs: it has {shown(copy, name)}, and the source {shown(source, name)}"
        for name in differing_attributes(source, copy)
    ]


def _marks(copy: ArrayMetadata, missing: Any) -> bool:
    """Whether a copy says of this value what its source does."""
    if _same_missing(missing, meaning_of(copy).missing):
        return True
    # Format 3 has no attribute for a marker of records, bytes or dates. It stays their fill value.
    has_no_attribute = copy.zarr_format == 3 and copy.dtype.to_native_dtype().kind not in "biufc"
    return has_no_attribute and _same_missing(missing, copy.fill_value)


def _same_missing(first: Any, second: Any) -> bool:
    # NaN is missing whether or not that is stated.
    first, second = (None if value is None or value != value else value for value in (first, second))
    return first is second if first is None or second is None else bool(first == second)


def _value_stage(
    source: StoredArray | ArrayLike, listed: Listing | None, copy: StoredArray, tolerance: float, max_mem: int
) -> Stage:
    metadata: ArrayMetadata = copy.metadata
    size, stored = item_size(metadata.dtype.to_native_dtype()), None
    if isinstance(source, StoredArray):
        unit, listings = source.decoded_shape, [(source, listed), (copy, copy.listing())]
        if same_fill(source.metadata, metadata) and all(listing for _, listing in listings):
            stored = [
                (a.metadata.grid, a.objects(listing.sizes).values()) for a, listing in listings if listing
            ]
    else:
        unit = source.chunks or (1,) * metadata.ndim
    block = plan_passes(metadata.shape, unit, copy.decoded_shape, size, max_mem)[-1]
    blocks = Blocks(metadata.shape, block, stored)

    def make(number: int) -> Task:
        corners = blocks.corners(number)
        read = (
            source.read(*corners).view
            if isinstance(source, ArrayLike)
            else partial(read_block, source, *corners)
        )
        return partial(_compare_block, read, copy, tolerance, *corners)

    stage = Stage(blocks.count, make, blocks.count * math.prod(block) * size)
    return stage._replace(window=LOADED_TASKS) if isinstance(source, ArrayLike) else stage


def _compare_block(
    read: Callable[[], NDArray[Any]], copy: StoredArray, tolerance: float, starts: Shape, stops: Shape
) -> list[Problem]:
    try:
        expected, found = read(), read_block(copy, starts, stops)
    except (CorruptChunkError, OSError) as error:
        reason = f"the values from {starts} to {stops} cannot be compared: {error}"
    else:
        wrong = np.array(~same_values(expected, found))
        if tolerance and number_kind(found.dtype) and number_kind(expected.dtype):
            meaning = meaning_of(copy.metadata)
            # The tolerance is for the values as they are unpacked.
            scale = meaning.coding.get("scale_factor")
            stored = tolerance / abs(scale) if scale and isinstance(scale, int | float) else tolerance
            wrong[wrong.copy()] = ~_are_close(expected[wrong], found[wrong], stored, meaning.markers)
        if not wrong.any():
            return []
        at = np.unravel_index(np.argmax(wrong), wrong.shape)
        first = tuple(int(index + start) for index, start in zip(at, starts))
        reason = (
            f"{np.count_nonzero(wrong):,} of the values from {starts} to {stops} differ"
            f"{f' by more than {tolerance}' * bool(tolerance)}. "
            f"At {first} it has {found[at]!s:.40}, and the source {expected[at]!s:.40}"
        )
    return [Problem("differs", copy.place.path, reason)]


def _are_close(
    expected: NDArray[Any], found: NDArray[Any], tolerance: float, markers: NDArray[Any]
) -> NDArray[np.bool]:
    """Of values that differ, which are within a tolerance. A marker of missing data is close to nothing."""
    wide: Any = (
        np.complex128
        if "c" in (expected.dtype.kind, found.dtype.kind)
        else np.longdouble
        if expected.dtype.kind in "iu"
        else np.float64
    )
    first, second, marked = (values.astype(wide) for values in (expected, found, markers))
    with np.errstate(invalid="ignore", over="ignore"):
        close: NDArray[np.bool] = np.abs(first - second) <= tolerance
    return close & ~np.isin(first, marked) & ~np.isin(second, marked)
