"""Data types: how a NumPy dtype and its values are spelled in each format."""

from typing import Any

from zarr.abc.dtype import ZDType, has_byte_order
from zarr.dtype.binary import NullTerminatedBytes, RawBits, RawBytes, VariableLengthBytes
from zarr.dtype.floats import Complex64, Complex128, Float16, Float32, Float64
from zarr.dtype.integers import Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64
from zarr.dtype.lookup import DataTypeRegistry, data_type_registry
from zarr.dtype.ml import ML_TYPES
from zarr.dtype.objects import Categorical, JSONObject, MsgPackObject, PickledObject, VariableLengthArray
from zarr.dtype.parse import ZDTypeLike, parse_data_type, parse_dtype
from zarr.dtype.spellings import (
    DateTime64JSON_V2,
    DateTime64JSON_V3,
    DTypeSpec_V2,
    FixedLengthUTF32JSON_V2,
    FixedLengthUTF32JSON_V3,
    NullterminatedBytesJSON_V2,
    NullTerminatedBytesJSON_V3,
    RawBytesJSON_V2,
    RawBytesJSON_V3,
    StructJSON_V3,
    StructuredJSON_V2,
    StructuredJSON_V3,
    TimeDelta64JSON_V2,
    TimeDelta64JSON_V3,
    VariableLengthBytesJSON_V2,
    VariableLengthUTF8JSON_V2,
    check_dtype_spec_no_object_codec_v2,
    check_dtype_spec_v2,
)
from zarr.dtype.strings import FixedLengthUTF32, VariableLengthUTF8
from zarr.dtype.structs import Struct, Structured, Subarray
from zarr.dtype.times import DateTime64, TimeDelta64
from zarr.errors import DataTypeValidationError

__all__ = [
    "Bool",
    "Categorical",
    "Complex64",
    "Complex128",
    "DTypeSpec_V2",
    "DataTypeRegistry",
    "DataTypeValidationError",
    "DateTime64",
    "DateTime64JSON_V2",
    "DateTime64JSON_V3",
    "FixedLengthUTF32",
    "FixedLengthUTF32JSON_V2",
    "FixedLengthUTF32JSON_V3",
    "Float16",
    "Float32",
    "Float64",
    "Int8",
    "Int16",
    "Int32",
    "Int64",
    "JSONObject",
    "MsgPackObject",
    "NullTerminatedBytes",
    "NullTerminatedBytesJSON_V3",
    "NullterminatedBytesJSON_V2",
    "PickledObject",
    "RawBits",
    "RawBytes",
    "RawBytesJSON_V2",
    "RawBytesJSON_V3",
    "Struct",
    "StructJSON_V3",
    "Structured",
    "StructuredJSON_V2",
    "StructuredJSON_V3",
    "Subarray",
    "TimeDelta64",
    "TimeDelta64JSON_V2",
    "TimeDelta64JSON_V3",
    "UInt8",
    "UInt16",
    "UInt32",
    "UInt64",
    "VariableLengthArray",
    "VariableLengthBytes",
    "VariableLengthBytesJSON_V2",
    "VariableLengthUTF8",
    "VariableLengthUTF8JSON_V2",
    "ZDType",
    "ZDTypeLike",
    "check_dtype_spec_no_object_codec_v2",
    "check_dtype_spec_v2",
    "data_type_registry",
    "has_byte_order",
    "parse_data_type",
    "parse_dtype",
]

_BUILT_IN: tuple[type[ZDType[Any, Any]], ...] = (
    *(Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64),
    *(Float16, Float32, Float64, Complex64, Complex128, DateTime64, TimeDelta64, Struct),
    *(FixedLengthUTF32, VariableLengthUTF8, NullTerminatedBytes, RawBytes, RawBits, VariableLengthBytes),
    *(VariableLengthArray, JSONObject, MsgPackObject, PickledObject, Categorical),
    *ML_TYPES,
)
for _cls in _BUILT_IN:
    data_type_registry.register(_cls._zarr_v3_name, _cls)
