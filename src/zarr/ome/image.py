"""The levels of an image, from and to the "multiscales" of its group."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zarr.ome.axes import Axes, Axis
from zarr.ome.versions import Attributes, ome_of


class Level(NamedTuple):
    """One resolution: the path of its array in the image's group, and its axes."""

    path: str
    axes: Axes


def levels_in(multiscale: Attributes) -> list[Level]:
    """The levels of one entry of "multiscales". Raises ValueError if it cannot be understood."""
    try:
        axes = [Axis(axis["name"], axis.get("type"), axis.get("unit")) for axis in multiscale["axes"]]
        levels = [Level(each["path"].strip("/"), _placed(axes, each)) for each in multiscale["datasets"]]
        scales = [axis.scale for level in levels for axis in in_space(multiscale, level.axes)]
        if not (scales and all(0 < scale < math.inf for scale in scales)):
            raise ValueError("it needs at least one level, and positive scales")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"its 'multiscales' is not valid: {cause}") from None
    return levels


def _placed(axes: Sequence[Axis], dataset: Attributes) -> Axes:
    steps = {step["type"]: step for step in dataset["coordinateTransformations"]}
    scale = steps["scale"]["scale"]
    translation = steps["translation"]["translation"] if "translation" in steps else [0] * len(axes)
    return tuple(
        axis._replace(scale=float(size), translation=float(shift))
        for axis, size, shift in zip(axes, scale, translation, strict=True)
    )


def with_levels(multiscale: Attributes, levels: Sequence[Level]) -> dict[str, Any]:
    """An entry of "multiscales" with these levels. What else it says, also of an axis, stays."""
    old = {axis["name"]: axis for axis in multiscale.get("axes", ())}

    def described(axis: Axis) -> dict[str, Any]:
        fields = {**old.get(axis.name, {}), "name": axis.name, "type": axis.type, "unit": axis.unit}
        return {key: value for key, value in fields.items() if value is not None}

    def dataset(level: Level) -> dict[str, Any]:
        scale = {"type": "scale", "scale": [axis.scale for axis in level.axes]}
        translation = {"type": "translation", "translation": [axis.translation for axis in level.axes]}
        return {"path": level.path, "coordinateTransformations": [scale, translation]}

    return {
        **multiscale,
        "axes": list(map(described, levels[0].axes)),
        "datasets": list(map(dataset, levels)),
    }


def shared_transformations(multiscale: Attributes, kept: Sequence[int]) -> dict[str, Any]:
    """The part of an entry that places all its levels at once, if any, for the axes at these positions."""
    steps = [
        {key: [value[at] for at in kept] if isinstance(value, list) else value for key, value in step.items()}
        for step in multiscale.get("coordinateTransformations") or ()
    ]
    return {"coordinateTransformations": steps} if steps else {}


def in_space(multiscale: Attributes, axes: Axes) -> Axes:
    """The axes of one of an entry's levels, after the transformations that all its levels share."""
    if not multiscale.get("coordinateTransformations"):
        return axes
    return tuple(
        axis._replace(scale=axis.scale * by.scale, translation=axis.translation * by.scale + by.translation)
        for axis, by in zip(axes, _placed(axes, multiscale))
    )


def described_method(method: str) -> dict[str, Any]:
    """The part of an entry that says how its levels were made."""
    return {"type": method, "metadata": {"method": "zarr.pyramid", "kwargs": {"method": method}}}


def is_from_this_library(multiscale: Attributes) -> bool:
    """Whether an entry has what `described_method` gives."""
    return isinstance(how := multiscale.get("metadata"), dict) and how.get("method") == "zarr.pyramid"


def with_method(multiscale: Attributes, method: str) -> dict[str, Any]:
    """An entry whose levels after the first are made anew. If it is another writer's, it stays that."""
    others = {key: value for key, value in multiscale.items() if key != "metadata"}
    return others | (described_method(method) if is_from_this_library(multiscale) else {"type": method})


def declared_paths(attributes: Attributes, path: str) -> list[str]:
    """The members that the group at a path names, or that an image may have. Others are not known."""
    ome = ome_of(attributes) or (attributes if path.rpartition("/")[2] == "labels" else {})
    try:
        lists = [multiscale["datasets"] for multiscale in ome.get("multiscales", ())]
        lists += [ome[key][listed] for key, listed in (("plate", "wells"), ("well", "images")) if key in ome]
        names = [each["path"] for entries in lists for each in entries]
        return [*map(str, [*names, *ome.get("labels", ())]), *["labels"] * ("multiscales" in ome)]
    except (KeyError, TypeError):
        return []


def names_by_level(groups: Mapping[str, Attributes]) -> dict[str, list[str]]:
    """The names of the axes of each level in a hierarchy, by path, given the attributes of its groups."""
    found: dict[str, list[str]] = {}
    for path, attributes in groups.items():
        # A copy must not fail for metadata that only viewers need.
        with contextlib.suppress(KeyError, TypeError):
            for multiscale in ome_of(attributes).get("multiscales", ()):
                names = [str(axis["name"]) for axis in multiscale["axes"]]
                found |= {f"{path}/{each['path']}".strip("/"): names for each in multiscale["datasets"]}
    return found
