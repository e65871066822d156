"""How viewers show the channels of an image: the "omero" key."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# In the order in which channels without a colour get them.
_HUES = {
    "green": "00FF00",
    "magenta": "FF00FF",
    "cyan": "00FFFF",
    "yellow": "FFFF00",
    "red": "FF0000",
    "blue": "0000FF",
    "orange": "FF8000",
}
_COLORS = _HUES | dict.fromkeys(("white", "gray", "grey"), "FFFFFF")
_FIELDS = ("name", "color", "contrast")
# A few hot or dead pixels must not decide the contrast.
_PERCENTILES = (0.1, 99.9)
# The attribute in which an array that is not part of an image has its channels, as `zarr.pyramid` takes them.
CHANNELS = "channels"


def parse_channels(given: Any, count: int) -> list[dict[str, Any]]:
    """The argument `channels` as entries of "omero", which may lack keys. Raises ValueError."""
    if isinstance(given, Mapping):
        given = [
            {"name": name, **(value if isinstance(value, Mapping) else {"color": value})}
            for name, value in given.items()
        ]
    entries = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if len(entries) != count:
        raise ValueError(
            f"channels has {len(entries)} entries, but the image has {count}. Give one for each."
        )
    return list(map(_parsed, entries))


def _parsed(entry: Any) -> dict[str, Any]:
    fields = {"name": entry} if isinstance(entry, str) else entry
    if (
        not isinstance(fields, Mapping)
        or fields.keys() - _FIELDS
        or not isinstance(fields.get("name", ""), str)
    ):
        raise ValueError(f"A channel is a name, or a dict with some of the keys {_FIELDS}. Got {entry!r}.")
    channel: dict[str, Any] = {"label": fields["name"]} if "name" in fields else {}
    if (color := fields.get("color")) is not None:
        channel["color"] = _COLORS.get(str(color).lower(), str(color).removeprefix("#").upper())
        if not (isinstance(color, str) and re.fullmatch("[0-9A-F]{6}", channel["color"])):
            raise ValueError(f"A color is like '#00FF00', or one of {[*_COLORS]}. Got {color!r}.")
    if (contrast := fields.get("contrast")) is not None:
        limits = list(contrast) if np.iterable(contrast) else []
        are_numbers = all(isinstance(limit, numbers.Real) and math.isfinite(limit) for limit in limits)
        if not (len(limits) == 2 and are_numbers and limits[0] < limits[1]):
            raise ValueError(f"A contrast is a low and a higher value, got {contrast!r}.")
        channel["window"] = dict(zip(("start", "end"), map(float, limits)))
    return channel


def channels_in(omero: Any) -> list[dict[str, Any]]:
    """The entries of an "omero" key, or none if it has no valid list of them."""
    entries = omero.get("channels") if isinstance(omero, Mapping) else None
    is_valid = isinstance(entries, list) and all(
        isinstance(entry, dict) and isinstance(entry.get("window", {}), dict) for entry in entries
    )
    return list(entries or ()) if is_valid else []


def with_channels(
    omero: Mapping[str, Any], given: Sequence[Mapping[str, Any]], sample: Callable[[int], NDArray[Any]]
) -> dict[str, Any]:
    """The "omero" key with what `parse_channels` gave. What neither has is chosen, or measured.

    `sample` gives some values of the channel that has a number.
    """
    known = channels_in(omero)
    known = known if len(known) == len(given) else [{} for _ in given]
    colors = [*_HUES.values()] if len(given) > 1 else [_COLORS["white"]]
    described = []
    for number, (old, new) in enumerate(zip(known, given)):
        window = {**old.get("window", {}), **new.get("window", {})}
        if not window.keys() >= {"min", "max", "start", "end"}:
            window = _window(sample(number)) | window
        window |= {"min": min(window["min"], window["start"]), "max": max(window["max"], window["end"])}
        defaults = {"label": f"channel {number}", "color": colors[number % len(colors)], "active": True}
        described.append({**defaults, **old, **new, "window": window})
    return {**omero, "channels": described}


def _window(values: NDArray[Any]) -> dict[str, float]:
    """The range of a viewer's slider, and where it stands."""
    if values.dtype.kind == "c":
        raise ValueError("Viewers cannot show complex numbers, so they have no channels. Leave those out.")
    found = values.astype("f8")
    found = found[np.isfinite(found)]
    low, high = (float(found.min()), float(found.max())) if found.size else (0.0, 1.0)
    start, end = np.percentile(found, _PERCENTILES).tolist() if found.size else (low, high)
    if start == end:
        start, end = (low, high) if low < high else (min(low, 0), max(high, 0) if high else 1)
    if values.dtype.kind in "iu":
        low, high = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
        start, end = (math.floor(start), math.ceil(end)) if found.size else (low, high)
    return {"min": low, "max": high, "start": start, "end": end}
