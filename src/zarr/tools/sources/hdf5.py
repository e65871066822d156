"""What h5py's objects hold, with the bookkeeping of netCDF-4 turned into what it stands for."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import os
import warnings
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from zarr.errors import ZarrUserWarning
from zarr.metadata.documents import plain_json
from zarr.nodes.paths import join
from zarr.registry import require
from zarr.typedefs import Shape

# The signature may follow a block of other bytes, as in MATLAB's files.
_SIGNATURE, _SIGNATURE_OFFSETS = b"\x89HDF\r\n\x1a\n", (0, 512, 1024, 2048, 4096)
# The attributes of HDF5's dimension scales, and those in which netCDF-4 keeps its own books.
_BOOKKEEPING = {
    *("DIMENSION_LIST", "REFERENCE_LIST", "DIMENSION_LABELS"),
    *("_NCProperties", "_Netcdf4Coordinates", "_Netcdf4Dimid", "_nc3_strict"),
}
_EARLY_MEMBERS = 32
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# netCDF puts this before the name of a variable that is called like a dimension, but is not its coordinate.
_NOT_A_COORDINATE = "_nc4_non_coord_"
# The attribute that gets the names of an enum's values. Zarr stores only the numbers.
_ENUM = "enum"
# HDF5 does not check text, and older programs wrote Latin-1. This handler reads what is not UTF-8 as that.
_OR_LATIN_1 = "zarr.latin-1"


def _as_latin_1(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("latin-1"), error.end


codecs.register_error(_OR_LATIN_1, _as_latin_1)


def refuse_netcdf4_object(data: Any) -> None:
    """Raise TypeError, with the way to copy it, for a dataset, group or variable of the netCDF4 package."""
    if hasattr(type(data), "ncattrs"):
        raise TypeError(
            "An object of the netCDF4 package cannot be copied. Pass the path of a netCDF-4 file, "
            "or convert any netCDF file with xarray's to_zarr."
        )


def values_of(data: Any) -> tuple[Any, Any]:
    """What to slice for the values of an array-like, and their data type as `create_array` takes it.

    h5py notes in a type of objects what they are, and gives text as bytes unless it is asked for text.
    """
    item = (data.dtype.metadata or {}).get("vlen") if data.dtype.kind == "O" else None
    if item is str and hasattr(data, "asstr"):
        return data.asstr(errors=_OR_LATIN_1), str
    if item is None or item in (str, bytes):
        return data, item or data.dtype
    return data, f"array:{np.dtype(item).str}"


def is_hdf5_file(path: object) -> bool:
    """Whether this is the path of an HDF5 or a netCDF-4 file. Raises ValueError for one of netCDF-3."""
    if not (isinstance(path, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(path))):
        return False
    with open(path, "rb") as file:
        start = file.read(_SIGNATURE_OFFSETS[-1] + len(_SIGNATURE))
    if start.startswith(b"CDF"):
        raise ValueError(f"{path} is a netCDF-3 file, not Zarr. Convert it with xarray's to_zarr.")
    # A zip may have an HDF5 file as its first member.
    return not start.startswith(b"PK") and any(start.startswith(_SIGNATURE, at) for at in _SIGNATURE_OFFSETS)


@contextlib.contextmanager
def open_file(path: Any, inside: str = "") -> Iterator[Any]:
    """The group or the dataset at a path inside an HDF5 file.

    Raises ImportError without h5py, OSError for a damaged file, and ValueError if there is no such member.
    """
    h5py = require("h5py", "hdf5", f"Reading {path}")
    try:
        file = h5py.File(os.path.expanduser(path), "r")
    except OSError as error:
        raise OSError(f"{path} cannot be read as HDF5 or netCDF-4: {error}") from error
    with file:
        if inside and inside not in file:
            raise ValueError(f"{path} has nothing at the path {inside!r}. Its top has {sorted(file)!s:.300}.")
        yield file[inside or "/"]


def members_of(
    group: Any, deep: bool, folder: str = "", above: tuple[Any, ...] = ()
) -> Iterator[tuple[str, Any]]:
    """The groups and the datasets below a group, by relative path, each group before its own."""
    if group in above:
        raise ValueError(f"The HDF5 group {group.name!r} contains itself. Copy its members one by one.")
    for name in sorted(group, key=_as_text):
        member, path = group.get(name), join(folder, _as_text(name).removeprefix(_NOT_A_COORDINATE))
        if "\\" in path:
            raise ValueError(f"The HDF5 name {path!r} has a backslash, which no key may have. Rename it.")
        if member is None:
            link = group.get(name, getlink=True)
            message = f"The HDF5 link {path!r} is left out, since it leads nowhere: {link!r}."
            warnings.warn(message, ZarrUserWarning, stacklevel=2)
        elif hasattr(member, "visititems"):
            yield path, member
            if deep:
                yield from members_of(member, deep, path, (*above, group))
        elif hasattr(member, "shape") and not _is_only_a_dimension(member):
            yield path, member


def _is_scale(data: Any) -> bool:
    return getattr(data, "is_scale", False) is True


def _is_only_a_dimension(dataset: Any) -> bool:
    return _is_scale(dataset) and _ONLY_A_DIMENSION in str(dataset.attrs.get("NAME"))


def is_netcdf(data: Any) -> bool:
    """Whether this is a group or a dataset of a netCDF-4 file. Early ones do not say so in their root."""
    root: Any = getattr(data, "file", None)
    if not hasattr(root, "visititems"):
        return False
    if "_NCProperties" in root.attrs or "_nc3_strict" in root.attrs:
        return True
    if any("_Netcdf4Dimid" in scale.attrs for scale in scales_of(data) or ()):
        return True
    # Unlike h5py, netCDF always records the order of creation, and writes the dimensions early.
    is_ordered = root["/"].id.get_create_plist().get_attr_creation_order()
    return bool(is_ordered) and any(map(_is_scale, itertools.islice(root.values(), _EARLY_MEMBERS)))


def names_of_scales(data: Any) -> list[str | None]:
    """For each axis of a dataset, the name of its dimension scale, or None. Empty for any other array."""
    if (scales := scales_of(data)) is None:
        scales = [axis[0] if len(axis) else None for axis in data.dims] if hasattr(data, "is_scale") else []
    return [None if scale is None else _as_text(scale.name).rpartition("/")[2] for scale in scales]


def scales_of(data: Any) -> list[Any] | None:
    """For each axis of a dataset, the dimension scale that names it. None unless every axis has one."""
    if not (hasattr(data, "is_scale") and data.shape is not None):
        return None
    if not _is_scale(data):
        return [axis[0] for axis in data.dims] if all(map(len, data.dims)) else None
    if data.ndim == 1:
        return [data]
    # A scale cannot have scales, so netCDF numbers the dimensions of a coordinate with several axes.
    group, by_number = data, dict[int, Any]()
    while group.name != "/":
        group = group.parent
        by_number |= {
            int(m.attrs["_Netcdf4Dimid"]): m
            for m in group.values()
            if _is_scale(m) and "_Netcdf4Dimid" in m.attrs
        }
    numbers = data.attrs.get("_Netcdf4Coordinates", ())
    return [by_number[n] for n in numbers] if len(numbers) and by_number.keys() >= set(numbers) else None


def netcdf_shape(dataset: Any) -> Shape:
    """The shape that netCDF shows. Along an unlimited dimension, every variable is as long as the longest."""

    def length(own: int, most: int | None, scale: Any) -> int:
        if most is not None:
            return own
        users = scale.attrs.get("REFERENCE_LIST", ())
        return int(max(own, len(scale), *(scale.file[user].shape[axis] for user, axis in users)))

    scales = scales_of(dataset)
    return tuple(map(length, dataset.shape, dataset.maxshape, scales) if scales else dataset.shape)


def attributes_of(data: Any, only: Container[str] | None = None) -> dict[str, Any]:
    """The `attrs` of an array-like or a group, or `only` some. Raises TypeError if JSON cannot hold one."""
    attributes, stored, netcdf = {}, getattr(data, "attrs", {}), is_netcdf(data)
    hidden = _BOOKKEEPING | ({"CLASS", "NAME"} if _is_scale(data) else set())
    if _is_scale(data) and not netcdf and stored.get("NAME"):
        hidden -= {"NAME"}
    for name in stored:
        if name not in hidden and (only is None or name in only):
            try:
                value = _as_netcdf_shows(stored[name]) if netcdf else stored[name]
                attributes[_as_text(name)] = plain_json(_as_text(value))
            except TypeError as error:
                raise TypeError(
                    f"The attribute {name!r} of {data} cannot be copied: {error} Or pass without_attrs=True."
                ) from error
    if names := _enum_names(getattr(data, "dtype", None)):
        attributes[f"_{_ENUM}" if _ENUM in attributes else _ENUM] = names
    return attributes


def _enum_names(dtype: Any) -> dict[str, Any]:
    """The number of each name of an enum. For a record, the same for each field that is an enum."""
    if not isinstance(dtype, np.dtype):
        return {}
    if dtype.names:
        return {field: names for field in dtype.names if (names := _enum_names(dtype[field].base))}
    notes: Any = dtype.metadata or {}
    return {_as_text(name): int(number) for name, number in notes.get("enum", {}).items()}


def _as_netcdf_shows(value: Any) -> Any:
    """It stores a single value as a list of one, and nothing as h5py.Empty."""
    if getattr(value, "shape", ()) is None:
        return "" if value.dtype.kind in "SO" else []
    return value[0] if isinstance(value, np.ndarray) and value.shape == (1,) else value


def _as_text(value: Any) -> Any:
    """HDF5 keeps most text as bytes."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "SO":
        value = value.tolist()
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, str):
        # h5py escapes the bytes that are not UTF-8.
        value = value.encode(errors="surrogateescape")
    return value.decode(errors=_OR_LATIN_1) if isinstance(value, bytes) else value
