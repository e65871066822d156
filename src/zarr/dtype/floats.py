"""Real and complex floating-point numbers."""

from __future__ import annotations

import contextlib
import math
import numbers
import re
from typing import Any, ClassVar

import numpy as np

from zarr.dtype.common import NumberType, OrderedType, to_python, unwrap
from zarr.typedefs import JSON, ZarrFormat


class FloatType(NumberType):
    """The base of the real types. A fill value is rounded to the nearest value, but never overflows."""

    def cast_scalar(self, data: object) -> Any:
        scalar = unwrap(data)
        if type(scalar) is self._native.type:
            return scalar  # untouched, so that a NaN keeps its payload
        value = to_python(scalar)
        if isinstance(value, str):
            if value.startswith("0x"):
                return self._from_hex(value)
            with contextlib.suppress(ValueError):
                value = float(value)
        if not isinstance(value, numbers.Real) or isinstance(value, np.timedelta64):
            raise self._wrong_kind(data, "a real number")
        try:
            number = float(value)
        except OverflowError:
            raise self._misfit(data, "it is out of range") from None
        with np.errstate(all="ignore"):
            # The sign that arithmetic gives a NaN depends on the processor, so it is not kept.
            result = self._native.type(math.nan if math.isnan(number) else number)
        if not self._is_rounding(number, float(result)):
            raise self._misfit(data, "it is out of range")
        return result

    def _is_rounding(self, wanted: float, got: float) -> bool:
        """Whether a conversion did no more than round."""
        if math.isfinite(wanted):
            return math.isfinite(got)
        return got == wanted or (math.isnan(wanted) and math.isnan(got))

    def _from_hex(self, text: str) -> Any:
        digits = 2 * self.item_size
        if not re.fullmatch(rf"0x[0-9a-fA-F]{{{digits}}}", text) or int(text, 16) >> self.item_bits:
            raise self._misfit(text, f"expected {self.item_bits} bits as {digits} hexadecimal digits")
        return np.array([int(text, 16)], f"u{self.item_size}").view(self._native.type)[0]

    def _to_hex(self, scalar: Any) -> str:
        return f"0x{np.array(scalar).view(f'u{self.item_size}').item():0{2 * self.item_size}x}"

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        if isinstance(data, bool):
            raise self._wrong_kind(data, "a real number")
        return self.cast_scalar(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> float | str:
        scalar = self.cast_scalar(data)
        with np.errstate(invalid="ignore"):
            value = float(scalar)
        if math.isnan(value):
            bits = self._to_hex(scalar)
            # Format 2 has one spelling for every NaN.
            return "NaN" if zarr_format == 2 or bits == self._to_hex(self.cast_scalar(math.nan)) else bits
        return {math.inf: "Infinity", -math.inf: "-Infinity"}.get(value, value)


class Float16(FloatType, OrderedType):
    """An IEEE 754 half-precision number."""

    dtype_cls = np.dtypes.Float16DType
    _zarr_v3_name = "float16"


class Float32(FloatType, OrderedType):
    """An IEEE 754 single-precision number."""

    dtype_cls = np.dtypes.Float32DType
    _zarr_v3_name = "float32"


class Float64(FloatType, OrderedType):
    """An IEEE 754 double-precision number."""

    dtype_cls = np.dtypes.Float64DType
    _zarr_v3_name = "float64"


class ComplexType(NumberType, OrderedType):
    """The base of the complex types: two values of a real type, each spelled as that type spells it."""

    _part: ClassVar[FloatType]

    def _join(self, parts: list[Any]) -> Any:
        return np.array(parts, self._part.to_native_dtype().type).view(self._native.type)[0]

    def cast_scalar(self, data: object) -> Any:
        scalar = unwrap(data)
        if type(scalar) is self._native.type:
            return scalar
        value = to_python(scalar)
        if isinstance(value, str):
            with contextlib.suppress(ValueError):
                value = complex(value)
        if not isinstance(value, numbers.Complex) or isinstance(value, np.timedelta64):
            raise self._wrong_kind(data, "a complex number")
        return self._join([self._part.cast_scalar(part) for part in (value.real, value.imag)])

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        if not isinstance(data, list | tuple) or len(data) != 2:
            raise self._wrong_kind(data, "a real and an imaginary part")
        return self._join([self._part.from_json_scalar(part, zarr_format=zarr_format) for part in data])

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> JSON:
        parts = np.array([self.cast_scalar(data)]).view(self._part.to_native_dtype().type)
        return tuple(self._part.to_json_scalar(part, zarr_format=zarr_format) for part in parts)


class Complex64(ComplexType):
    """A complex number of two 32-bit parts."""

    dtype_cls = np.dtypes.Complex64DType
    _zarr_v3_name = "complex64"
    _other_v3_names = ("complex_float32",)
    _part = Float32()


class Complex128(ComplexType):
    """A complex number of two 64-bit parts."""

    dtype_cls = np.dtypes.Complex128DType
    _zarr_v3_name = "complex128"
    _other_v3_names = ("complex_float64",)
    _part = Float64()
