"""What the numeric codecs need to know of a type, be it NumPy's own or one from ml_dtypes."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from zarr.dtype import ZDType


def is_integer(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a signed or unsigned integer type."""
    return dtype.name.startswith(("int", "uint"))


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a real floating-point type."""
    return dtype.name.startswith(("float", "bfloat"))


def is_numpy_own(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` is a numeric type of NumPy itself."""
    return issubclass(dtype.type, np.number)


def limits(dtype: np.dtype[Any]) -> Any:
    """The `iinfo` or `finfo` of a real type."""
    module = np if is_numpy_own(dtype) else importlib.import_module("ml_dtypes")
    return module.iinfo(dtype.type) if is_integer(dtype) else module.finfo(dtype.type)


def real_type(codec_name: str, dtype: ZDType[Any, Any]) -> np.dtype[Any]:
    """`dtype` in NumPy, in the machine's byte order. Raises ValueError unless it holds real numbers."""
    native: np.dtype[Any] = dtype.to_native_dtype()
    if not is_integer(native) and not is_float(native):
        raise ValueError(f"The {codec_name} codec takes integers or floats, not {native}.")
    return np.dtype(native.type)


def parse_scalar(name: str, value: int | float | str, dtype: ZDType[Any, Any]) -> Any:
    """The scalar that an option spells as a fill value. Raises ValueError if it is none of `dtype`."""
    native = dtype.to_native_dtype()
    if is_integer(native) and isinstance(value, float) and value.is_integer():
        value = int(value)
    try:
        return dtype.from_json_scalar("Infinity" if value == "+Infinity" else value, zarr_format=3)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} is {value!r}, which is not a value of {native}.") from error
