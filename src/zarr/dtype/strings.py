"""Text, of fixed or variable length."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zarr.dtype.common import MAX_ITEM_SIZE, BuiltInType, OrderedType, check_count, to_python
from zarr.dtype.objects import ObjectType
from zarr.typedefs import JSON, ZarrFormat


class TextType(BuiltInType):
    """The base of the string types."""

    def cast_scalar(self, data: object) -> str:
        value = to_python(data)
        if isinstance(value, bytes):
            try:
                return value.decode()
            except UnicodeDecodeError:
                raise self._misfit(data, "it is not UTF-8") from None
        if not isinstance(value, str | int | float):
            raise self._wrong_kind(data, "a string")
        return str(value)

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> str:
        # Format 2 string arrays often have the number 0, which zarr-python reads as "0".
        if zarr_format != 2 and not isinstance(data, str):
            raise self._wrong_kind(data, "a string")
        return self.cast_scalar(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> str:
        return str(self.cast_scalar(data))


@dataclass(frozen=True, kw_only=True, repr=False)
class FixedLengthUTF32(TextType, OrderedType):
    """NumPy's `U` strings: four bytes a code point, padded with zeros.

    Attributes:
        length: The most code points that a value holds, at least 1.
    """

    dtype_cls = np.dtypes.StrDType
    _zarr_v3_name = "fixed_length_utf32"
    _configuration_keys = ("length_bytes",)
    code_point_bytes: ClassVar[int] = 4

    length: int

    def __post_init__(self) -> None:
        super().__post_init__()
        limit = MAX_ITEM_SIZE // self.code_point_bytes
        object.__setattr__(self, "length", check_count("length", self.length, limit))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(length={self.length}, endianness={self.endianness!r})"

    def _make_native(self) -> np.dtype[Any]:
        return np.dtype(f"U{self.length}")

    @classmethod
    def _parameters_of(cls, dtype: np.dtype[Any]) -> dict[str, Any]:
        return {**super()._parameters_of(dtype), "length": dtype.itemsize // cls.code_point_bytes}

    @classmethod
    def _parameters_from(cls, configuration: Mapping[str, Any]) -> dict[str, Any]:
        size = check_count("length_bytes", configuration["length_bytes"], MAX_ITEM_SIZE)
        if size % cls.code_point_bytes:
            raise ValueError(f"The length_bytes of {cls._zarr_v3_name} must be a multiple of 4, got {size}.")
        return {"length": size // cls.code_point_bytes, "endianness": sys.byteorder}

    def _configuration(self) -> dict[str, Any]:
        return {"length_bytes": self.item_size}

    def cast_scalar(self, data: object) -> np.str_:
        text = super().cast_scalar(data).rstrip("\0")
        if len(text) > self.length:
            raise self._misfit(data, f"it has more than {self.length} characters")
        return np.str_(text)


class VariableLengthUTF8(TextType, ObjectType):
    """Strings of any length, held in NumPy's StringDType and stored as UTF-8."""

    dtype_cls = np.dtypes.StringDType
    _zarr_v3_name = "string"
    object_codec_id = "vlen-utf8"

    def _make_native(self) -> np.dtype[Any]:
        return np.dtypes.StringDType()

    @classmethod
    def _parameters_of(cls, dtype: np.dtype[Any]) -> dict[str, Any]:
        if hasattr(dtype, "na_object"):
            raise ValueError(
                f"Zarr strings have no marker for a missing value, so {dtype} cannot be stored. "
                "Replace the missing values and use dtype=str."
            )
        return {}

    def default_scalar(self) -> str:
        return ""
