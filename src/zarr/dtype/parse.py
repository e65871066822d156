"""From whatever a user passes as `dtype=` to a data type."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from zarr.abc.dtype import ZDType, is_format_2
from zarr.dtype.lookup import AnyType, data_type_registry
from zarr.dtype.objects import Format2ObjectType, VariableLengthArray
from zarr.dtype.structs import Struct
from zarr.typedefs import ZarrFormat

ZDTypeLike: TypeAlias = Any


def parse_dtype(dtype_spec: ZDTypeLike, *, zarr_format: ZarrFormat) -> AnyType:
    """The data type for a new array.

    Args:
        dtype_spec: A ZDType; anything that `numpy.dtype` takes; a type's name or JSON in either format;
            `str` or `bytes` for variable-length values; or for format 2 objects, "array:i4" and the like
            or the id of their codec, such as "json2".
        zarr_format: The array's format, 2 or 3.

    Raises:
        TypeError: `dtype_spec` is none of these.
        ValueError: No data type stands for it, or more than one does, as for NumPy's `object`.
    """
    is_format_2(zarr_format)
    found = dtype_spec if isinstance(dtype_spec, ZDType) else _find(dtype_spec, zarr_format)
    return found.modernised() if isinstance(found, Struct) else found


def parse_data_type(dtype_spec: ZDTypeLike, *, zarr_format: ZarrFormat) -> AnyType:
    """Another name for `parse_dtype`."""
    return parse_dtype(dtype_spec, zarr_format=zarr_format)


def _find(spec: Any, zarr_format: ZarrFormat) -> AnyType:
    if spec is str or spec is bytes:
        spec = spec.__name__
    if isinstance(spec, str) and (named := _find_named(spec)) is not None:
        return named
    if isinstance(spec, Mapping) and isinstance(spec.get("name"), str | list):
        return data_type_registry.match_json(spec, zarr_format=2 if "object_codec_id" in spec else 3)
    if isinstance(spec, list) and spec and all(isinstance(field, list) for field in spec):
        return data_type_registry.match_json({"name": spec, "object_codec_id": None}, zarr_format=2)
    try:
        dtype = np.dtype(spec)
    except TypeError as error:
        # Only now is it worth loading the entry points, and a plug-in may have a name in one format only.
        json = {"name": spec, "object_codec_id": None} if zarr_format == 2 else spec
        if found := data_type_registry.types_for_json(json, zarr_format):
            return found[0]
        raise TypeError(
            f"Unknown data type {spec!r}: it is neither a NumPy dtype nor a registered Zarr data type."
        ) from error
    return data_type_registry.match_dtype(dtype)


def _find_named(name: str) -> AnyType | None:
    """The type with this name, where NumPy does not know the name or means something else by it."""
    if name.startswith("array:"):
        return VariableLengthArray(item_dtype=np.dtype(name.removeprefix("array:")).str)
    cls = data_type_registry.contents.get(name)
    if cls is not None and issubclass(cls, Format2ObjectType):
        return cls()
    found = data_type_registry.types_for_json("string" if name == "str" else name, 3, load=False)
    return found[0] if found else None
