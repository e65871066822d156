"""The part of `verify` that finds datasets whose variables disagree on the length of a dimension."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping

from zarr.metadata import ArrayMetadata, GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.metadata.meaning import dimension_names, follows_conventions
from zarr.nodes.paths import join
from zarr.storage.path import StorePath, parents
from zarr.tools.report import Problem, Report

# A group with one of these is an image, whose levels give one name to axes of several lengths.
_IMAGE_ATTRIBUTES = {"ome", "multiscales"}


def check_dimensions(place: StorePath, nodes: Mapping[str, NodeMetadata], report: Report) -> None:
    """Add to a report what is wrong with the dimensions of each group among the nodes below a place."""
    groups: dict[str, dict[str, ArrayMetadata]] = collections.defaultdict(dict)
    for path, node in nodes.items():
        if path and not isinstance(node, GroupMetadata):
            groups[parents(path)[-1]][path.rpartition("/")[2]] = node
    for path, arrays in groups.items():
        if path not in nodes or not _IMAGE_ATTRIBUTES.isdisjoint(nodes[path].attributes):
            continue
        key, conflicts = join(place.path, path), dict(_conflicts(arrays))
        for name, lengths in conflicts.items():
            found = f"the dimension {name!r} has " + ", and ".join(
                f"the length {length} in {', '.join(map(repr, lengths[length]))}"
                for length in sorted(lengths)
            )
            # An append changes one dimension. Several without coordinates are an image at several sizes.
            if name in arrays or (len(conflicts) == 1 and _is_dataset(arrays)):
                advice = _way_back(arrays, name, min(lengths))
                report.problems.append(Problem("dimension", key, f"{found}. {advice}"))
            else:
                report.limits.append(f"In /{key} {found}. That is a fault only if the group is one dataset.")


def _conflicts(arrays: Mapping[str, ArrayMetadata]) -> Iterator[tuple[str, dict[int, list[str]]]]:
    """Each dimension on which arrays disagree, with the arrays by its length."""
    found: dict[str, dict[int, list[str]]] = collections.defaultdict(dict)
    for member, array in arrays.items():
        for name, length in dict(zip(dimension_names(array), array.shape)).items():
            if name:
                found[name].setdefault(length, []).append(member)
    return ((name, lengths) for name, lengths in found.items() if len(lengths) > 1)


def _is_dataset(arrays: Mapping[str, ArrayMetadata]) -> bool:
    return any(
        dimension_names(array) == [member] or follows_conventions(array) for member, array in arrays.items()
    )


def _way_back(arrays: Mapping[str, ArrayMetadata], name: str, length: int) -> str:
    calls = []
    for member, array in arrays.items():
        shape = tuple(length if axis == name else n for axis, n in zip(dimension_names(array), array.shape))
        if shape != array.shape:
            calls.append(f"group[{member!r}].resize({shape})")
    return (
        "If an array is left over, remove it. If an append was interrupted, go back to the last complete "
        f"step, and append again. This discards all after that step: {'; '.join(calls)}"
    )
