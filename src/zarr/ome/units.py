"""The units that OME-Zarr allows, and the other ways in which people write them."""

from __future__ import annotations

import difflib
import unicodedata

# Each prefix, with its symbol and its power of ten.
_PREFIXES = {
    "yocto": ("y", -24),
    "zepto": ("z", -21),
    "atto": ("a", -18),
    "femto": ("f", -15),
    "pico": ("p", -12),
    "nano": ("n", -9),
    "micro": ("u", -6),
    "milli": ("m", -3),
    "centi": ("c", -2),
    "deci": ("d", -1),
    "": ("", 0),
    "hecto": ("h", 2),
    "kilo": ("k", 3),
    "mega": ("M", 6),
    "giga": ("G", 9),
    "tera": ("T", 12),
    "peta": ("P", 15),
    "exa": ("E", 18),
    "zetta": ("Z", 21),
    "yotta": ("Y", 24),
}
# The length of each unit of space, in meters.
METERS = {f"{prefix}meter": 10.0**power for prefix, (_, power) in _PREFIXES.items()} | {
    "angstrom": 1e-10,
    "inch": 0.0254,
    "foot": 0.3048,
    "yard": 0.9144,
    "mile": 1609.344,
    "parsec": 3.0857e16,
}
_UNITS = {"space": [*METERS], "time": [*(f"{prefix}second" for prefix in _PREFIXES), "minute", "hour", "day"]}
_SYMBOLS = {
    **{
        f"{symbol}{unit[0]}": prefix + unit
        for prefix, (symbol, _) in _PREFIXES.items()
        for unit in ("meter", "second")
    },
    "Å": "angstrom",
    "in": "inch",
    "ft": "foot",
    "yd": "yard",
    "mi": "mile",
    "pc": "parsec",
    "sec": "second",
    "msec": "millisecond",
    "min": "minute",
    "h": "hour",
    "hr": "hour",
    "d": "day",
}


def standard_unit(text: str, axis_type: str | None) -> str | None:
    """OME's name for a unit, such as "micrometer" for "um". None if it has none for this type of axis."""
    if axis_type not in _UNITS:
        return text
    # Unicode has two signs for micro, and two for angstrom.
    text = unicodedata.normalize("NFKC", text).strip().replace("\N{GREEK SMALL LETTER MU}", "u")
    word = text.lower().removesuffix("s").replace("metre", "meter").replace("micron", "micrometer")
    return next((unit for unit in (_SYMBOLS.get(text), word) if unit in _UNITS[axis_type]), None)


def checked_unit(text: str, axis: str, axis_type: str | None) -> str:
    """Like `standard_unit`, but raises ValueError for an unknown one."""
    if (unit := standard_unit(text, axis_type)) is not None:
        return unit
    close = difflib.get_close_matches(text.lower(), _UNITS[str(axis_type)], 1, 0.75)
    example = "micrometer" if axis_type == "space" else "second"
    advice = f"Did you mean {close[0]!r}?" if close else f"Give one such as {example!r}, or leave it out."
    raise ValueError(f"OME-Zarr has no unit {text!r} for {axis_type}, as the axis {axis!r} needs. {advice}")
