"""`chunks=` and `shards=` by the names of dimensions, such as `{"time": -1, "lat": 10}`."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zarr.metadata.chunking import choose_grid
from zarr.nodes.creating.new_array import is_auto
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
            if length is None or (field == "chunks" and is_auto(length)):
                continue
            if not isinstance(length, numbers.Integral) or (int(length) < 1 and length != -1):
                auto = ', or "auto"' * (field == "chunks")
                raise ValueError(
                    f"{field}[{name!r}] must be positive, or -1 for the whole axis{auto}. Got {length!r}."
                )


def concerns(changes: Mapping[str, Any], names: Sequence[str | None]) -> bool:
    """Whether an array has one of the dimensions that lengths are given for, or none are given by name."""
    named = by_name(changes)
    return not named or any(name in lengths for lengths in named.values() for name in names)


def for_array(
    changes: Mapping[str, Any],
    names: Sequence[str | None],
    shape: Shape,
    chunks: Sequence[Any],
    item_size: int,
) -> dict[str, Any]:
    """The changes with a length for each axis.

    An axis that is not named keeps the lengths of its `chunks`, and has one chunk in a shard.
    """
    named, changes = by_name(changes), dict(changes)
    if "chunks" in named:
        wanted = named["chunks"]
        chunks = [
            _within(wanted[name], max(extent, 1)) if name in wanted else old
            for name, extent, old in zip(names, shape, chunks)
        ]
        chunks = changes["chunks"] = _without_auto(chunks, shape, item_size)
    if "shards" in named:
        if uneven := [name for name, chunk in zip(names, chunks) if np.ndim(chunk)]:
            raise ValueError(f"The chunks in a shard have one shape. Give chunks a length for {uneven}.")
        wanted = named["shards"]
        changes["chunks"] = tuple(chunks)
        changes["shards"] = tuple(
            _within(wanted[name], max(-(-extent // chunk), 1) * chunk) if name in wanted else chunk
            for name, extent, chunk in zip(names, shape, chunks)
        )
    return changes


def _within(length: Any, whole: int) -> Any:
    if is_auto(length):
        return length
    return whole if length is None or length == -1 else min(length, whole)


def _without_auto(chunks: Sequence[Any], shape: Shape, item_size: int) -> tuple[Any, ...]:
    """Lengths in place of "auto". They are chosen as for an array whose items are the rest of a chunk."""
    free = tuple(extent for extent, chunk in zip(shape, chunks) if is_auto(chunk))
    if not free:
        return tuple(chunks)
    rest = item_size * math.prod(int(np.max(chunk)) for chunk in chunks if not is_auto(chunk))
    chosen = iter(choose_grid(free, rest, "auto", None)[0].largest_chunk)
    return tuple(next(chosen) if is_auto(chunk) else chunk for chunk in chunks)
