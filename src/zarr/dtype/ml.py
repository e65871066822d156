"""The narrow number types of machine learning, which the ml_dtypes package holds in memory."""

from __future__ import annotations

import math
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from zarr.dtype.common import NumberType, OrderedType
from zarr.dtype.floats import ComplexType, Float16, FloatType
from zarr.dtype.integers import IntegerType
from zarr.registry import require
from zarr.typedefs import DTypeJSON


class _DTypeClass:
    """A `dtype_cls` that imports ml_dtypes only when it is looked at."""

    def __get__(self, instance: object, owner: type[MLType]) -> Any:
        return type(owner().to_native_dtype())


class MLType(NumberType):
    """The base of these types. Using one without ml_dtypes raises ImportError with the way to install it."""

    dtype_cls = _DTypeClass()
    is_fallback = True
    _ml_name: ClassVar[str | None] = None  # where ml_dtypes' name is not the specification's
    _bits: ClassVar[int] = 8

    @property
    def item_bits(self) -> int:
        return self._bits

    @classmethod
    def _ml_dtypes(cls) -> ModuleType:
        return require("ml_dtypes", "ml", f"The data type {cls._zarr_v3_name!r}")

    @classmethod
    def _check_native_dtype(cls, dtype: np.dtype[Any]) -> bool:
        scalar = dtype.type
        return scalar.__module__ == "ml_dtypes" and scalar.__name__ == (cls._ml_name or cls._zarr_v3_name)

    def _make_native(self) -> np.dtype[Any]:
        name = self._ml_name or self._zarr_v3_name
        if not hasattr(module := self._ml_dtypes(), name):
            raise ImportError(
                f"The data type {self._zarr_v3_name!r} needs a newer ml_dtypes. "
                "Install it with: pip install --upgrade ml_dtypes"
            )
        dtype: np.dtype[Any] = np.dtype(getattr(module, name))
        return dtype

    # Format 2 has no spelling for these. TensorStore's is the bare name, which means little-endian.

    @classmethod
    def _from_json_v2(cls, data: DTypeJSON) -> Self:
        if data != {"name": cls._zarr_v3_name, "object_codec_id": None}:
            raise cls._not_mine(data)
        return cls()

    def _to_json_v2(self) -> Any:
        if self != type(self)():
            raise ValueError(f"Format 2 stores {self._zarr_v3_name} only as little-endian. Use format 3.")
        return {"name": self._zarr_v3_name, "object_codec_id": None}


class MLFloatType(MLType, FloatType):
    """The base of the real types."""

    def _is_rounding(self, wanted: float, got: float) -> bool:
        # Types with no infinity and no NaN turn every large number into their largest.
        limits = self._ml_dtypes().finfo(self._native.type)
        largest = float(limits.max)
        half_step = 2.0 ** (math.floor(math.log2(largest)) - limits.nmant - 1)
        overflows = math.isfinite(wanted) and abs(wanted) > largest + half_step
        return not overflows and super()._is_rounding(wanted, got)


class BFloat16(MLFloatType, OrderedType):
    """The upper half of a 32-bit float."""

    _zarr_v3_name = "bfloat16"
    _bits = 16


class ComplexFloat16(MLType, ComplexType):
    """A complex number of two half-precision parts."""

    _zarr_v3_name = "complex_float16"
    _ml_name = "complex32"
    _bits = 32
    _part = Float16()


class ComplexBFloat16(MLType, ComplexType):
    """A complex number of two bfloat16 parts."""

    _zarr_v3_name = "complex_bfloat16"
    _ml_name = "bcomplex32"
    _bits = 32
    _part = BFloat16()


class Float8E3M4(MLFloatType):
    """An 8-bit float with 3 exponent and 4 mantissa bits."""

    _zarr_v3_name = "float8_e3m4"


class Float8E4M3(MLFloatType):
    """An 8-bit float with 4 exponent and 3 mantissa bits."""

    _zarr_v3_name = "float8_e4m3"


class Float8E4M3FN(MLFloatType):
    """An 8-bit float with 4 exponent and 3 mantissa bits, and no infinity."""

    _zarr_v3_name = "float8_e4m3fn"


class Float8E4M3FNUZ(MLFloatType):
    """An 8-bit float with 4 exponent and 3 mantissa bits, no infinity and no negative zero."""

    _zarr_v3_name = "float8_e4m3fnuz"


class Float8E4M3B11FNUZ(MLFloatType):
    """An 8-bit float with the layout of Float8E4M3FNUZ and an exponent bias of 11."""

    _zarr_v3_name = "float8_e4m3b11fnuz"


class Float8E5M2(MLFloatType):
    """An 8-bit float with 5 exponent and 2 mantissa bits."""

    _zarr_v3_name = "float8_e5m2"


class Float8E5M2FNUZ(MLFloatType):
    """An 8-bit float with 5 exponent and 2 mantissa bits, no infinity and no negative zero."""

    _zarr_v3_name = "float8_e5m2fnuz"


class Float8E8M0FNU(MLFloatType):
    """An 8-bit float with only an exponent: a power of two, never zero."""

    _zarr_v3_name = "float8_e8m0fnu"


class Float6E2M3FN(MLFloatType):
    """A 6-bit float with 2 exponent and 3 mantissa bits, always finite."""

    _zarr_v3_name = "float6_e2m3fn"
    _bits = 6


class Float6E3M2FN(MLFloatType):
    """A 6-bit float with 3 exponent and 2 mantissa bits, always finite."""

    _zarr_v3_name = "float6_e3m2fn"
    _bits = 6


class Float4E2M1FN(MLFloatType):
    """A 4-bit float with 2 exponent bits and 1 mantissa bit, always finite."""

    _zarr_v3_name = "float4_e2m1fn"
    _bits = 4


class Int2(MLType, IntegerType):
    """A signed 2-bit integer."""

    _zarr_v3_name = "int2"
    _bits = 2


class Int4(MLType, IntegerType):
    """A signed 4-bit integer."""

    _zarr_v3_name = "int4"
    _bits = 4


class UInt2(MLType, IntegerType):
    """An unsigned 2-bit integer."""

    _zarr_v3_name = "uint2"
    _bits = 2
    _signed = False


class UInt4(MLType, IntegerType):
    """An unsigned 4-bit integer."""

    _zarr_v3_name = "uint4"
    _bits = 4
    _signed = False


ML_TYPES: tuple[type[MLType], ...] = (
    BFloat16,
    ComplexFloat16,
    ComplexBFloat16,
    Float8E3M4,
    Float8E4M3,
    Float8E4M3FN,
    Float8E4M3FNUZ,
    Float8E4M3B11FNUZ,
    Float8E5M2,
    Float8E5M2FNUZ,
    Float8E8M0FNU,
    Float6E2M3FN,
    Float6E3M2FN,
    Float4E2M1FN,
    Int2,
    Int4,
    UInt2,
    UInt4,
)
