"""The axes, levels and attributes of an OME-Zarr 0.5 image. Pure: no I/O."""

from __future__ import annotations

import itertools
import math
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from zarr.typedefs import Shape

# The type of each axis, by name and in order.
Types: TypeAlias = Mapping[str, str | None]

_TYPES = {"t": "time", "time": "time", "c": "channel", "channel": "channel", **dict.fromkeys("zyx", "space")}
# Only with these numbers of axes does the specification leave no choice.
_IMPLIED_NAMES = {2: "yx", 5: "tczyx"}
# By default, levels are added until the image is no longer than this.
_SMALL_ENOUGH = 256


def axis_types(axes: Sequence[str | None] | Mapping[str, str], ndim: int) -> Types:
    """The type of each axis. Raises ValueError unless these are the axes of an image."""
    if not any(axes) and ndim in _IMPLIED_NAMES:
        axes = _IMPLIED_NAMES[ndim]
    names = [name for name in axes if isinstance(name, str) and name]
    if not len(axes) == len(set(names)) == ndim:
        raise ValueError(
            f"A pyramid needs a different name for each of the {ndim} axes, to know which are in space, but "
            f"got {list(axes)}. Give the array dimension names, or pass axes such as 'zyx' or 'cyx'."
        )
    types = {name: axes[name] if isinstance(axes, Mapping) else _TYPES.get(name.lower()) for name in names}
    ranks = [{"time": 0, "space": 2}.get(kind or "", 1) for kind in types.values()]
    if ranks.count(2) not in (2, 3) or ranks.count(0) > 1 or ranks.count(1) > 1:
        raise ValueError(
            "An OME-Zarr image has two or three axes in space (z, y, x), and at most one of time (t) and one "
            f"other (c), but the axes are {names}. Pass other names as axes, or a mapping to their types."
        )
    if ranks != sorted(ranks):
        order = tuple(sorted(names, key=lambda name: ranks[names.index(name)]))
        raise ValueError(
            f"OME-Zarr needs the axes {names} in the order {order}. Transpose the image first: a Zarr array "
            "with lazy.transpose."
        )
    return types


def _by_name(given: Mapping[str, Any], what: str, names: Sequence[str]) -> Mapping[str, Any]:
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{what} names {unknown}, but can name only the axes {list(names)}.")
    return given


def _spatial(types: Types) -> list[str]:
    return [name for name, kind in types.items() if kind == "space"]


def plan_steps(
    shape: Shape, types: Types, factors: int | Mapping[str, int], levels: int | None
) -> list[Shape]:
    """The factors from each level to the next. An axis of length one stays. Raises ValueError."""
    if 0 in shape:
        raise ValueError(f"An image of shape {shape} is empty, so it has no pyramid.")
    if levels is not None and operator.index(levels) < 1:
        raise ValueError(f"levels counts the full resolution too, so it must be at least 1, got {levels}.")
    spatial = _spatial(types)
    given = _by_name(factors, "factors", spatial) if isinstance(factors, Mapping) else {}
    named = dict.fromkeys(spatial, 2 if isinstance(factors, Mapping) else factors) | dict(given)
    if not all(isinstance(factor, numbers.Integral) and int(factor) >= 1 for factor in named.values()):
        raise ValueError(f"factors must be a positive integer, or some by name, got {factors!r}.")
    steps: list[Shape] = []
    while len(steps) + 1 != levels:
        step = tuple(int(named.get(name, 1)) if length > 1 else 1 for name, length in zip(types, shape))
        longest = max((length for length, factor in zip(shape, step) if factor > 1), default=0)
        if levels is None and longest <= _SMALL_ENOUGH:
            break
        if not longest:
            raise ValueError(f"The image cannot shrink below {shape}, so levels is at most {len(steps) + 1}.")
        steps.append(step)
        shape = tuple(-(-length // factor) for length, factor in zip(shape, step))
    return steps


def attributes(
    types: Types,
    steps: Sequence[Shape],
    method: str,
    scales: Sequence[float] | Mapping[str, float] | None,
    units: str | Mapping[str, str] | None,
) -> dict[str, Any]:
    """The attributes of the image's group. Raises ValueError for bad scales or units."""
    names = list(types)
    if scales is None or isinstance(scales, Mapping):
        scales = [_by_name(scales or {}, "scales", names).get(name, 1) for name in names]
    sizes = list(map(float, scales))
    if len(sizes) != len(names) or not all(0 < size < math.inf for size in sizes):
        raise ValueError(f"scales needs a positive number for each of the axes {names}, got {sizes}.")
    units = dict.fromkeys(_spatial(types), units) if isinstance(units, str) else units or {}
    if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
        raise ValueError(f"units must be a name such as 'micrometer', or some by axis, got {units!r}.")
    _by_name(units, "units", names)
    axes = [{"name": name, "type": kind, "unit": units.get(name)} for name, kind in types.items()]

    def dataset(level: int, factors: Shape) -> dict[str, Any]:
        # Coordinates are those of the centres of pixels. A stride keeps the first pixel, and so its place.
        shifts = [(factor - 1) / 2 * size * (method != "stride") for factor, size in zip(factors, sizes)]
        scale = {"type": "scale", "scale": list(map(operator.mul, factors, sizes))}
        translation = {"type": "translation", "translation": shifts}
        return {"path": str(level), "coordinateTransformations": [scale, translation]}

    totals = itertools.accumulate(
        steps, lambda a, b: tuple(map(operator.mul, a, b)), initial=(1,) * len(names)
    )
    image = {
        "name": "image",
        "axes": [{key: value for key, value in axis.items() if value} for axis in axes],
        "datasets": list(itertools.starmap(dataset, enumerate(totals))),
        "type": method,
        "metadata": {"method": "zarr.pyramid", "kwargs": {"method": method}},
    }
    return {"ome": {"version": "0.5", "multiscales": [image]}}
