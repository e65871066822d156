"""What an array means: the names of its axes, the values that mark missing data, its packing and units, and
whether it is a coordinate. Tools and views ask here, for both formats and for HDF5.

The attributes are CF's. The spellings are xarray's, which GDAL and netCDF share in part:

    format 2    the attribute `_ARRAY_DIMENSIONS`    `fill_value`, unless it is null
    format 3    `dimension_names`                    the attribute `_FillValue`, with floats in base64
"""

from __future__ import annotations

import base64
import contextlib
import re
import struct
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.casts import check_fit, number_kind
from zarr.metadata import ArrayMetadata
from zarr.typedefs import ZarrFormat

DIMENSIONS = "_ARRAY_DIMENSIONS"
MISSING = "_FillValue"
_ALSO_MISSING = "missing_value"
# How a stored number becomes a quantity, each with what holds if it is not stated. xarray notes in `dtype`
# that numbers are booleans or durations.
_DECODING = {"scale_factor": 1, "add_offset": 0, "calendar": "standard", "_Unsigned": None, "dtype": None}
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
CODING = (*_DECODING, "units", _ALSO_MISSING)
# These name other arrays, which say where values lie.
_REFERENCES = ("coordinates", "bounds", "climatology", "grid_mapping")
_VALID = ("valid_min", "valid_max", "valid_range")
# All the attributes that are looked at here.
ATTRIBUTES = (MISSING, *CODING, *_REFERENCES, *_VALID, "axis")


class Meaning(NamedTuple):
    """How values of a type are to be read.

    `missing` is the marker that each format spells in its own way, or None. `coding` has the attributes that
    give the packing, the units and further markers.
    """

    dtype: np.dtype[Any]
    missing: Any = None
    coding: Mapping[str, Any] = {}

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that say all this in format 3."""
        attributes, missing = dict(self.coding), self.missing
        if isinstance(missing, np.generic) and number_kind(missing.dtype):
            attributes[MISSING] = _to_json(missing.item())
        elif isinstance(missing, str) and not number_kind(self.dtype):
            # xarray refuses a `_FillValue` of text in format 3, and this attribute masks just as well.
            attributes.setdefault(_ALSO_MISSING, str(missing))
        return attributes

    @property
    def markers(self) -> NDArray[Any]:
        """The numbers that mark missing data. One that the type does not hold marks nothing."""
        stated = [self.missing, *self._also_missing] if number_kind(self.dtype) not in ("", "b") else []
        # xarray stores a missing date or duration as the bits of NaT, and does not say so.
        if self.dtype.str[1:] == "i8" and (self.is_time or "timedelta" in str(self.coding.get("dtype"))):
            stated.append(np.iinfo("i8").min)
        held = [self.as_held(value) for value in stated if value is not None]
        return np.array([value for value in held if value is not None], self.dtype)

    @property
    def read_as(self) -> np.dtype[Any]:
        """The type that the bits have. netCDF-3 has no unsigned integers, and marks signed ones as such."""
        kind = {"true": "u", "false": "i"}.get(str(self.coding.get("_Unsigned")).lower())
        if kind is None or self.dtype.kind not in "iu":
            return self.dtype
        return np.dtype(f"{self.dtype.byteorder}{kind}{self.dtype.itemsize}")

    @property
    def is_reversed(self) -> bool:
        """Whether a larger stored number stands for a smaller quantity."""
        factor = _single(self.coding.get("scale_factor"))
        return isinstance(factor, int | float) and factor < 0

    @property
    def is_time(self) -> bool:
        """Whether the numbers count from a date."""
        return " since " in str(self.coding.get("units"))

    @property
    def _also_missing(self) -> list[Any]:
        stated = self.coding.get(_ALSO_MISSING, [])
        return [_from_json(value, self.dtype) for value in (stated if isinstance(stated, list) else [stated])]

    @property
    def _distinct_markers(self) -> list[Any]:
        """The markers of any type, in order. NaN and NaT are missing whether or not that is stated."""
        if number_kind(self.dtype):
            return sorted({value for value in self.markers.tolist() if value == value}, key=str)
        stated = [self.missing, *self._also_missing]
        return sorted({str(value) for value in stated if value is not None and value == value})

    def as_held(self, marker: Any) -> Any:
        """A marker as it is stored among the values, or None if it cannot be."""
        for dtype in () if isinstance(marker, list) else (self.dtype, self.read_as):
            with contextlib.suppress(ValueError, TypeError):
                return _as_type(marker, dtype).view(self.dtype)[0]
        return None

    def astype(self, dtype: np.dtype[Any]) -> Meaning:
        """The meaning of the same values in another type. Raises ValueError if it would be lost."""
        if dtype == self.dtype:
            return self
        if not (number_kind(dtype) or number_kind(self.dtype)):
            return self._replace(dtype=dtype)
        if not (number_kind(dtype) and number_kind(self.dtype)):
            if markers := self._distinct_markers:
                raise ValueError(f"The value {markers[0]!r} marks missing data, and would not in {dtype}.")
            return Meaning(dtype)
        if self.read_as != self.dtype and dtype != self.read_as:
            raise ValueError(
                f"The attribute '_Unsigned' makes these values {self.read_as}, so choose that type."
            )

        def cast(marker: Any) -> Any:
            if marker is None or (marker := self.as_held(marker)) is None:
                return None
            if marker != marker and number_kind(dtype) in "bi":
                return None  # It is the cast of a NaN among the values that fails, if there is one.
            try:
                return _as_type(np.array([marker], self.dtype).view(self.read_as)[0], dtype)[0]
            except ValueError:
                raise ValueError(
                    f"The value {marker!s} does not fit in {dtype}. It marks missing data, so choose a type "
                    "that holds it."
                ) from None

        coding = dict(self.coding)
        others = [marker.item() for marker in map(cast, self._also_missing) if marker is not None]
        if others and others != self._also_missing:
            coding[_ALSO_MISSING] = others if len(others) > 1 else others[0]
        return Meaning(dtype, cast(self.missing), coding)

    def conflict(self, other: Meaning, *, any_units: bool) -> tuple[str, Any, Any] | None:
        """What keeps the values of the two from being read as one array, and how each has it."""
        for name, default in _DECODING.items():
            first, second = (_single(each.coding.get(name, default)) for each in (self, other))
            if name == "calendar":
                first, second = (_CALENDARS.get(key := str(each).lower(), key) for each in (first, second))
            if first != second:
                return name, first, second
        first, second = self.coding.get("units"), other.coding.get("units")
        if first != second and (self.is_time or other.is_time or (first and second and not any_units)):
            return "units", first, second
        first, second = self._distinct_markers, other._distinct_markers
        return None if first == second else ("marker of missing data", first or None, second or None)

    def shared_with(self, other: Meaning) -> Meaning:
        """What holds for the values of both, which have no conflict."""
        has_units = self.coding.get("units") == other.coding.get("units")
        fuller = max(self, other, key=lambda meaning: len(meaning.markers))
        return fuller._replace(coding={k: v for k, v in fuller.coding.items() if has_units or k != "units"})


def stated_meaning(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> Meaning:
    """What attributes, as JSON, say about values of a type."""
    meaning = Meaning(dtype, None, {name: attributes[name] for name in CODING if name in attributes})
    missing = _from_json(attributes.get(MISSING), dtype)
    if missing is not None and number_kind(dtype):
        missing = meaning.as_held(missing)
    return meaning._replace(missing=missing)


def valid_range(attributes: Mapping[str, Any]) -> tuple[float, float]:
    """The least and the greatest valid value. netCDF's readers take those outside for missing."""
    pair = attributes.get("valid_range")
    if not (isinstance(pair, list | tuple) and len(pair) == 2):
        pair = [_single(attributes.get(name)) for name in _VALID[:2]]
    low, high = (end if isinstance(end, int | float) else sign * np.inf for end, sign in zip(pair, (-1, 1)))
    return low, high


def meaning_of(metadata: ArrayMetadata) -> Meaning:
    """What an array's metadata says. In format 2, the fill value is a marker if the axes all have names."""
    meaning = stated_meaning(metadata.attributes, metadata.dtype.to_native_dtype())
    if metadata.zarr_format == 2 and metadata.fill_value is not None and _names(metadata) is not None:
        return meaning._replace(missing=metadata.fill_value)
    return meaning


def dimension_names(metadata: ArrayMetadata) -> list[str | None]:
    """The name of each axis, or None. In format 2 they are in the attribute that xarray writes."""
    names = getattr(metadata, "dimension_names", None) or metadata.attributes.get(DIMENSIONS)
    if not isinstance(names, list | tuple) or len(names) != metadata.ndim:
        return [None] * metadata.ndim
    return [name if isinstance(name, str) else None for name in names]


def _names(metadata: ArrayMetadata) -> list[str] | None:
    """The names, if every axis has one in the way of the array's own format."""
    names = [name for name in dimension_names(metadata) if name is not None]
    if metadata.zarr_format == 2:
        is_stated = metadata.attributes.get(DIMENSIONS) == names
    else:
        is_stated = list(getattr(metadata, "dimension_names", None) or ()) == names
    return names if is_stated and len(names) == metadata.ndim else None


class Variable(NamedTuple):
    """An array whose axes all have names. `missing` is None if it has no such marker."""

    names: list[str]
    missing: Any


def variable_of(metadata: ArrayMetadata) -> Variable | None:
    """What an array's metadata says, or None if an axis has no name."""
    names = _names(metadata)
    return None if names is None else Variable(names, meaning_of(metadata).missing)


def spelled(
    names: Sequence[str], meaning: Meaning, like: ArrayMetadata, zarr_format: ZarrFormat
) -> dict[str, Any]:
    """The `attributes` and the `fill_value` that say this in a format, for an array like the given one.

    Raises ValueError if a marker does not fit its data type.
    """
    meaning, fill_value = meaning.astype(like.dtype.to_native_dtype()), like.fill_value
    attributes = without_conventions(like.attributes)
    if zarr_format == 3:
        # No attribute can hold a marker of bytes, so the fill value does.
        fill_value = meaning.missing if isinstance(meaning.missing, bytes) else fill_value
        return {"attributes": attributes | meaning.attributes, "fill_value": fill_value}
    # Any fill value hides the data that equals it. NaN hides nothing more than it does anyway, but xarray
    # writes to no array whose fill value is not its `missing_value`.
    is_nan = meaning.dtype.kind in "fcmM" and fill_value != fill_value
    stays = meaning.missing is None and is_nan and _ALSO_MISSING not in meaning.coding
    return {
        "attributes": {DIMENSIONS: list(names), **attributes, **meaning.coding},
        "fill_value": fill_value if stays else meaning.missing,
    }


def follows_conventions(metadata: ArrayMetadata) -> bool:
    """Whether an array has an attribute that only the variables of xarray and netCDF have."""
    return not {DIMENSIONS, MISSING, "coordinates"}.isdisjoint(metadata.attributes)


def coordinates_among(nodes: Mapping[str, tuple[Sequence[str | None], Mapping[str, Any]]]) -> set[str]:
    """The paths of the arrays that say where or when, given each node's dimension names and attributes.

    They are those that are called like a dimension, that a node refers to, or that hold dates or degrees of
    latitude or longitude. Names count in the whole hierarchy, since a group inherits coordinates.
    """
    called: set[str | None] = set()
    for names, attributes in nodes.values():
        references = " ".join(str(attributes[key]) for key in _REFERENCES if key in attributes)
        called |= {*names, *(name.rpartition("/")[2] for name in re.findall(r"[^\s:,'\[\]]+", references))}
    return {
        path
        for path, (_, attributes) in nodes.items()
        if path.rpartition("/")[2] in called
        or "axis" in attributes
        or re.search(r" since |^degrees?_?(north|east|N|E)$", str(attributes.get("units")))
    }


def _as_type(marker: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """An array of that one value. Raises ValueError if it does not fit."""
    values = np.asarray([marker])
    # JSON does not tell 1e20 from a whole number, and a marker is rounded as the values were.
    check_fit(values, dtype, exact=number_kind(dtype) not in "fc")
    return values.astype(dtype)


def _single(value: Any) -> Any:
    """HDF5 often has a list of one in place of a value."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def without_conventions(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that mean the same in both formats. netCDF's own describe a format 2 layout."""
    return {
        name: value
        for name, value in attributes.items()
        if name not in (DIMENSIONS, MISSING) and not name.lower().startswith("_nczarr")
    }


def _to_json(number: Any) -> Any:
    if isinstance(number, complex):
        return [_to_json(number.real), _to_json(number.imag)]
    return base64.b64encode(struct.pack("<d", number)).decode() if isinstance(number, float) else number


def _from_json(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, list) and dtype.kind == "c":
        return complex(*(_from_json(part, np.dtype("f8")) for part in value))
    if isinstance(value := _single(value), str):
        # Writers other than xarray spell the value out.
        with contextlib.suppress(ValueError, struct.error):
            if number_kind(dtype) in ("f", "c"):
                return struct.unpack("<d", base64.b64decode(value, validate=True))[0]
            if dtype.kind == "S":
                return base64.b64decode(value, validate=True)
    return value
