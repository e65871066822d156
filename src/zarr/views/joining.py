"""`concatenate` and `stack`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from zarr.metadata.meaning import Meaning
from zarr.views.joined import Joined
from zarr.views.source import Mapped
from zarr.views.view import View


def concatenate(arrays: Iterable[Any], axis: int | str = 0) -> View:
    """A view of arrays end to end. Nothing is read.

    Args:
        arrays: Zarr arrays and views. Different types are promoted as by NumPy.
        axis: The axis along which they follow each other, by number or by name.

    Raises:
        ValueError: There are no arrays or no such axis, the shapes differ along another axis, or two arrays
            have a dimension name in different places, or differ in packing, units, calendar or the marker of
            missing data.
        TypeError: An item is not a Zarr array or a view, or there is no common type.
    """
    views = _views(arrays)
    axis = views[0].mapped.axis(axis)
    _check_match(views, axis, f"Shapes may differ only along axis {axis}.")
    return _joined(views, axis, any_units=False)


def stack(arrays: Iterable[Any], axis: int = 0) -> View:
    """A view of arrays of one shape along a new axis, which has no name. Nothing is read.

    Args:
        arrays: Zarr arrays and views. Different types are promoted as by NumPy.
        axis: The place of the new axis.

    Raises:
        ValueError: There are no arrays or no such axis, the shapes differ, or two arrays have a dimension
            name in different places, or differ in packing, units of time, calendar or the marker of missing
            data.
        TypeError: An item is not a Zarr array or a view, or there is no common type.
    """
    views = _views(arrays)
    axis = normalize_axis_index(axis, views[0].ndim + 1)
    _check_match(views, None, "Only arrays of one shape can be stacked. See also concatenate.")
    return _joined([view[(*[slice(None)] * axis, None)] for view in views], axis, any_units=True)


def _views(arrays: Iterable[Any]) -> list[View]:
    if hasattr(arrays, "shape"):
        raise TypeError("Pass a list of arrays, and not one array.")
    views = []
    for position, array in enumerate(arrays):
        if not isinstance(view := getattr(array, "lazy", array), View):
            raise TypeError(
                f"Item {position} is of type {type(array).__name__}, not a Zarr array or a view. "
                "Open it, or put values in one with zarr.array."
            )
        views.append(view)
    if not views:
        raise ValueError("There are no arrays to join.")
    return views


def _check_match(views: list[View], free_axis: int | None, advice: str) -> None:
    def named(position: int) -> str:
        return _named(position, views[position])

    first, first_names = views[0].shape, views[0].dimension_names
    for position, view in enumerate(views):
        pairs = enumerate(zip(view.shape, first))
        if view.ndim != len(first) or any(a != b and axis != free_axis for axis, (a, b) in pairs):
            raise ValueError(
                f"The shape of {named(position)} is {view.shape}, but that of {named(0)} is {first}. {advice}"
            )
        names = view.dimension_names
        if any(name and name != own and name in first_names for name, own in zip(names, first_names)):
            raise ValueError(
                f"The dimensions of {named(position)} are {names}, but those of {named(0)} are "
                f"{first_names}. Put them in one order with lazy.transpose."
            )


def _joined(views: list[View], axis: int, *, any_units: bool) -> View:
    dtypes = list(dict.fromkeys(view.dtype for view in views))
    dtype = dtypes[0] if len(dtypes) == 1 else np.result_type(*dtypes)
    parts = {position: view.astype(dtype) for position, view in enumerate(views) if view.shape[axis]}
    if not parts:
        return views[0].astype(dtype)
    meaning = _common_meaning(parts, any_units)
    return View(Mapped.whole(Joined([part.mapped for part in parts.values()], axis, meaning)))


def _common_meaning(parts: dict[int, View], any_units: bool) -> Meaning:
    meanings = {position: part.mapped.source.meaning for position, part in parts.items()}
    # All parts are compared with one, which has units if any part has.
    first = max(meanings, key=lambda position: "units" in meanings[position].coding)
    common = meanings[first]
    for position, meaning in meanings.items():
        if conflict := meaning.conflict(meanings[first], any_units=any_units):
            what, own, other = conflict
            raise ValueError(
                f"The arrays differ in their {what}: {_named(position, parts[position])} has {own!r}, and "
                f"{_named(first, parts[first])} has {other!r}. Decode them before you join them, as xarray "
                "does, or join the stored numbers with lazy.raw()."
            )
        common = common.shared_with(meaning)
    return common


def _named(position: int, view: View) -> str:
    return f"item {position} ({view.mapped.source.arrays[0].store_path})"
