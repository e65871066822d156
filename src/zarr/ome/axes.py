"""The axes of an image: their names and types, and where its pixels lie along them."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from zarr.ome.units import METERS, checked_unit, standard_unit
from zarr.typedefs import Shape

_TYPES = {"t": "time", "time": "time", "c": "channel", "channel": "channel", **dict.fromkeys("zyx", "space")}
# Only with these numbers of axes does the specification leave no choice.
_IMPLIED_NAMES = {2: "yx", 5: "tczyx"}
# The attribute in which an array that is not part of an image has the size of its pixels.
PIXEL_SIZE = "pixel_size"


class Axis(NamedTuple):
    """One axis of one resolution. The centre of pixel `i` is at `translation + i * scale`."""

    name: str | None = None
    type: str | None = None
    unit: str | None = None
    scale: float = 1.0
    translation: float = 0.0

    @property
    def kind(self) -> str | None:
        """Its type, or else the one that its name implies."""
        return self.type or _TYPES.get((self.name or "").lower())

    def shrunk(self, factor: int, method: str) -> Axis:
        """The axis of the next level. A stride keeps the first pixel, and so its place."""
        shift = (factor - 1) / 2 * self.scale * (method != "stride")
        return self._replace(scale=self.scale * factor, translation=self.translation + shift)


Axes: TypeAlias = tuple[Axis, ...]


def axes_of_array(names: Sequence[str | None], attributes: Mapping[str, Any]) -> Axes:
    """The axes of an array, with the sizes that `pixel_size_attribute` has stored, if any."""
    try:
        stored = zip(names, attributes[PIXEL_SIZE]["units"], attributes[PIXEL_SIZE]["scales"], strict=True)
        return tuple(Axis(name, None, unit, float(scale)) for name, unit, scale in stored)
    except (KeyError, TypeError, ValueError):
        return tuple(map(Axis, names))


def pixel_size_attribute(axes: Axes) -> dict[str, Any]:
    """The attributes that keep the scales and units of these axes with an array. Empty if they have none."""
    if all((axis.scale, axis.unit) == (1, None) for axis in axes):
        return {}
    return {PIXEL_SIZE: {"scales": [axis.scale for axis in axes], "units": [axis.unit for axis in axes]}}


def named(known: Axes, given: Sequence[str] | Mapping[str, str] | None, shape: Shape) -> Axes:
    """The axes of a source with a name and a type each. Raises ValueError unless they are an image's."""
    names = [axis.name for axis in known] if given is None else list(given)
    if not any(names) and len(known) in _IMPLIED_NAMES:
        names = list(_IMPLIED_NAMES[len(known)])
    if not len(names) == len({name for name in names if isinstance(name, str) and name}) == len(known):
        example = "tczyx"[-len(known) :] if 2 <= len(known) <= 5 else "czyx"
        raise ValueError(
            f"A pyramid needs a different name for each axis of the shape {shape}, to know which are in "
            f"space, but has {names}. Give the array dimension names, or pass axes such as {example!r}. "
            "Positions or wells are no axis: make a pyramid of each."
        )

    def renamed(axis: Axis, name: Any) -> Axis:
        own = axis.type if name == axis.name else None
        kind = given[name] if isinstance(given, Mapping) else own or _TYPES.get(name.lower())
        # The spacing of planes that were taken for z says nothing about times or channels.
        if axis.kind not in (None, kind):
            return Axis(name, kind)
        unit = axis.unit and (standard_unit(axis.unit, kind) or axis.unit)
        return axis._replace(name=name, type=kind, unit=unit)

    axes = tuple(map(renamed, known, names))
    ranks = list(map(_rank, axes))
    if ranks.count(2) not in (2, 3) or ranks.count(0) > 1 or ranks.count(1) > 1:
        raise ValueError(
            "An OME-Zarr image has two or three axes in space (z, y, x), and at most one of time (t) and one "
            f"other (c), but the axes are {names}. Pass other names as axes, or a mapping to their types."
        )
    return axes


def _rank(axis: Axis) -> int:
    return {"time": 0, "space": 2}.get(axis.kind or "", 1)


def channel_axis(axes: Axes) -> int | None:
    """The position of the axis of channels, if there is one."""
    return next((at for at, axis in enumerate(axes) if axis.kind == "channel"), None)


def ome_order(axes: Axes) -> list[int]:
    """The positions of the axes, in the order that OME-Zarr needs: time, channel and space."""
    return sorted(range(len(axes)), key=lambda at: _rank(axes[at]))


def check_order(axes: Axes) -> None:
    """Raise ValueError unless the axes are in OME's order."""
    if (order := ome_order(axes)) != sorted(order):
        raise ValueError(
            f"OME-Zarr needs the axes {[axis.name for axis in axes]} in the order "
            f"{tuple(axes[at].name for at in order)}. Transpose the image first: a Zarr array with "
            "lazy.transpose."
        )


def only_of_axes(given: Mapping[Any, Any], what: str, axes: Sequence[Axis]) -> Mapping[Any, Any]:
    """`given`, if it names only these axes. Raises ValueError, which calls it `what`."""
    names = [axis.name for axis in axes]
    if unknown := [name for name in given if name not in names]:
        raise ValueError(f"{what} names {unknown}, but can name only the axes {names}.")
    return given


def calibrated(axes: Axes, scales: Any, units: Any, translation: Any) -> Axes:
    """The axes with these arguments of `zarr.pyramid`. None changes nothing. Raises ValueError."""
    sizes = _numbers(scales, "scales", axes, [axis.scale for axis in axes], 0)
    shifts = _numbers(translation, "translation", axes, [axis.translation for axis in axes], -math.inf)
    if isinstance(units, str):
        units = {axis.name: units for axis in axes if axis.type == "space"}
    units = units or {}
    if not isinstance(units, Mapping) or not all(isinstance(unit, str) for unit in units.values()):
        raise ValueError(f"units must be a name such as 'micrometer', or some by axis, got {units!r}.")
    only_of_axes(units, "units", axes)

    def changed(axis: Axis, scale: float, shift: float) -> Axis:
        unit = checked_unit(units[axis.name], str(axis.name), axis.type) if axis.name in units else axis.unit
        is_scaled = scales is not None and (not isinstance(scales, Mapping) or axis.name in scales)
        if axis.unit not in (None, unit) and not is_scaled:
            raise ValueError(
                f"The pixels are {axis.scale} {axis.unit} along {axis.name!r}, and units would make that "
                f"{axis.scale} {unit}. Give scales for that axis too."
            )
        return axis._replace(unit=unit, scale=scale, translation=shift)

    return tuple(map(changed, axes, sizes, shifts))


def recalibrated(axes: Axes, old: Axes, new: Axes) -> Axes:
    """The axes of another level or of labels, kept aligned with a level that goes from `old` to `new`."""
    changes = {before.name: (before, after) for before, after in zip(old, new) if before != after}

    def moved(axis: Axis, before: Axis, after: Axis) -> Axis:
        if axis.unit in METERS and before.unit in METERS:
            ratio = METERS[str(axis.unit)] / METERS[str(before.unit)]
            axis = axis._replace(scale=axis.scale * ratio, translation=axis.translation * ratio)
        shift = (axis.translation - before.translation) / before.scale * after.scale
        scale = axis.scale / before.scale * after.scale
        return axis._replace(unit=after.unit, scale=scale, translation=after.translation + shift)

    return tuple(moved(axis, *changes[axis.name]) if axis.name in changes else axis for axis in axes)


def _numbers(given: Any, what: str, axes: Axes, old: list[float], above: float) -> list[float]:
    """A number for each axis, from a sequence or from some by name."""
    if given is None:
        return old
    if isinstance(given, Mapping):
        given = [only_of_axes(given, what, axes).get(axis.name, value) for axis, value in zip(axes, old)]
    values = list(given) if hasattr(given, "__len__") and not isinstance(given, str) else [given]
    if len(values) != len(axes) or not all(
        isinstance(value, numbers.Real) and above < float(value) < math.inf for value in values
    ):
        raise ValueError(
            f"{what} needs a {'positive ' * (above == 0)}number for each of the axes "
            f"{[axis.name for axis in axes]}, or some by name, got {values}."
        )
    return list(map(float, values))
