"""Booleans and integers."""

from __future__ import annotations

import contextlib
from typing import Any, ClassVar

import numpy as np

from zarr.dtype.common import NumberType, OrderedType, is_integer, to_python
from zarr.typedefs import JSON, ZarrFormat


class Bool(NumberType):
    """True or false, in one byte."""

    dtype_cls = np.dtypes.BoolDType
    _zarr_v3_name = "bool"

    def cast_scalar(self, data: object) -> np.bool_:
        value = to_python(data)
        if not isinstance(value, int | float | None):
            raise self._wrong_kind(data, "true or false")
        return np.bool_(value)

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> np.bool_:
        if data not in (False, True):
            raise self._wrong_kind(data, "true or false")
        return np.bool_(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> bool:
        return bool(self.cast_scalar(data))


class IntegerType(NumberType):
    """The base of the integers. A fill value is refused rather than rounded or wrapped around."""

    _signed: ClassVar[bool] = True

    def cast_scalar(self, data: object) -> Any:
        value = to_python(data)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = int(value)
        if not isinstance(value, int | float):
            raise self._wrong_kind(data, "an integer")
        low = -(1 << self.item_bits - 1) if self._signed else 0
        high = low + (1 << self.item_bits) - 1
        if not low <= value <= high or value != int(value):
            raise self._misfit(data, f"it holds whole numbers from {low} to {high}")
        return self._native.type(int(value))

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        if not is_integer(data) and not isinstance(data, float | str):
            raise self._wrong_kind(data, "an integer")
        return self.cast_scalar(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> int:
        return int(self.cast_scalar(data))


class Int8(IntegerType):
    """A signed 8-bit integer."""

    dtype_cls = np.dtypes.Int8DType
    _zarr_v3_name = "int8"


class Int16(IntegerType, OrderedType):
    """A signed 16-bit integer."""

    dtype_cls = np.dtypes.Int16DType
    _zarr_v3_name = "int16"


class Int32(IntegerType, OrderedType):
    """A signed 32-bit integer."""

    dtype_cls = np.dtypes.Int32DType
    _zarr_v3_name = "int32"


class Int64(IntegerType, OrderedType):
    """A signed 64-bit integer."""

    dtype_cls = np.dtypes.Int64DType
    _zarr_v3_name = "int64"


class UInt8(IntegerType):
    """An unsigned 8-bit integer."""

    dtype_cls = np.dtypes.UInt8DType
    _zarr_v3_name = "uint8"
    _signed = False


class UInt16(IntegerType, OrderedType):
    """An unsigned 16-bit integer."""

    dtype_cls = np.dtypes.UInt16DType
    _zarr_v3_name = "uint16"
    _signed = False


class UInt32(IntegerType, OrderedType):
    """An unsigned 32-bit integer."""

    dtype_cls = np.dtypes.UInt32DType
    _zarr_v3_name = "uint32"
    _signed = False


class UInt64(IntegerType, OrderedType):
    """An unsigned 64-bit integer."""

    dtype_cls = np.dtypes.UInt64DType
    _zarr_v3_name = "uint64"
    _signed = False
