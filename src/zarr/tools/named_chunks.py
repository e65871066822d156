"""`chunks=` and `shards=` by the names of dimensions, such as `{"time": -1, "lat": 10}`."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zarr.typedefs import Shape

# The keys of the other kind of dict that `shards=` takes.
_SHARD_OPTIONS = {"shape", "index_location"}


def by_name(changes: Mapping[str, Any]) -> dict[str, Mapping[Any, Any]]:
    """Those of `chunks` and `shards` that are given by name."""
    given = {
        field: changes[field] for field in ("chunks", "shards") if isinstance(changes.get(field), Mapping)
    }
    if "shape" in given.get("shards", ()) and given["shards"].keys() <= _SHARD_OPTIONS:
        del given["shards"]
    return given


def check_names(changes: Mapping[str, Any], known: Iterable[str | None]) -> None:
    """Raise ValueError for a name that is not among the known ones, or a length that is none."""
    known = sorted(filter(None, set(known)))
    for field, lengths in by_name(changes).items():
        for name, length in lengths.items():
            if name not in known:
                others = (
                    f"The names are {known}." if known else "None has names: give a length for each axis."
                )
                raise ValueError(f"{field} has {name!r}, but no array has a dimension of that name. {others}")
            if length is not None and (operator.index(length) < 1 and length != -1):
                raise ValueError(
                    f"{field}[{name!r}] must be positive, or -1 for the whole axis. Got {length}."
                )


def for_array(
    changes: Mapping[str, Any], names: Sequence[str | None], shape: Shape, chunks: Sequence[Any]
) -> dict[str, Any]:
    """The changes with a length for each axis. An array that has none of the dimensions stays as it is.

    An axis that is not named keeps the length of its `chunks`, and has one chunk in a shard.
    """
    named, changes = by_name(changes), dict(changes)
    if named and not any(name in lengths for lengths in named.values() for name in names):
        return {field: value for field, value in changes.items() if field not in ("chunks", "shards")}
    if "chunks" in named:
        wanted = named["chunks"]
        chunks = changes["chunks"] = tuple(
            _within(wanted[name], max(extent, 1)) if name in wanted else old
            for name, extent, old in zip(names, shape, chunks)
        )
    if "shards" in named:
        wanted = named["shards"]
        changes["chunks"] = tuple(chunks)
        changes["shards"] = tuple(
            _within(wanted[name], max(-(-extent // chunk), 1) * chunk) if name in wanted else chunk
            for name, extent, chunk in zip(names, shape, chunks)
        )
    return changes


def _within(length: int | None, whole: int) -> int:
    return whole if length is None or length == -1 else min(length, whole)
