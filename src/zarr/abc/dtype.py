"""What a data type implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np

from zarr.typedefs import JSON, DTypeJSON, ZarrFormat

DType = TypeVar("DType", bound="np.dtype[Any]", covariant=True)
Scalar = TypeVar("Scalar", covariant=True)


@dataclass(frozen=True, kw_only=True)
class ZDType(ABC, Generic[DType, Scalar]):
    """A Zarr data type: a NumPy dtype, with the JSON that spells it and its values in each format.

    Instances are frozen, hashable values. The three class methods that build one raise
    DataTypeValidationError to say "not mine", and the registry then asks the next class.

    Attributes:
        dtype_cls: The class of the NumPy dtype that holds the values.
        _zarr_v3_name: The type's name in format 3.
    """

    dtype_cls: ClassVar[Any]
    _zarr_v3_name: ClassVar[str]

    @classmethod
    def _check_native_dtype(cls, dtype: np.dtype[Any]) -> bool:
        return type(dtype) is cls.dtype_cls

    @classmethod
    @abstractmethod
    def from_native_dtype(cls, dtype: np.dtype[Any]) -> Self:
        """The type whose values `dtype` holds."""

    @abstractmethod
    def to_native_dtype(self) -> DType:
        """The NumPy dtype that holds the values in memory."""

    @classmethod
    @abstractmethod
    def _from_json_v2(cls, data: DTypeJSON) -> Self:
        """The type for `{"name": <the dtype field>, "object_codec_id": <a codec's id, or None>}`."""

    @classmethod
    @abstractmethod
    def _from_json_v3(cls, data: DTypeJSON) -> Self:
        """The type for the value of the `data_type` field."""

    @classmethod
    def from_json(cls, data: DTypeJSON, *, zarr_format: ZarrFormat) -> Self:
        """The type that `data` spells in a format. Raises ValueError for an unknown format."""
        return cls._from_json_v2(data) if is_format_2(zarr_format) else cls._from_json_v3(data)

    @abstractmethod
    def to_json(self, zarr_format: ZarrFormat) -> Any:
        """The JSON that `from_json` reads. Raises ValueError if the format cannot hold this type."""

    @abstractmethod
    def cast_scalar(self, data: object) -> Scalar:
        """`data` as a value of this type.

        Raises TypeError for another kind of value, and ValueError for one that does not fit.
        """

    @abstractmethod
    def default_scalar(self) -> Scalar:
        """The fill value of an array for which none is given."""

    @abstractmethod
    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Scalar:
        """The value that a `fill_value` field spells. Raises as `cast_scalar` does."""

    @abstractmethod
    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> JSON:
        """The `fill_value` field for a value. Raises as `cast_scalar` does."""


def is_format_2(zarr_format: ZarrFormat) -> bool:
    """Whether the format is 2 rather than 3. Raises ValueError for any other."""
    if zarr_format not in (2, 3):
        raise ValueError(f"zarr_format must be 2 or 3, got {zarr_format!r}.")
    return zarr_format == 2


def has_byte_order(zdtype: ZDType[Any, Any]) -> bool:
    """Whether the stored bytes of a type, or of any of its fields, depend on a byte order."""
    return _has_byte_order(zdtype.to_native_dtype())


def _has_byte_order(dtype: np.dtype[Any]) -> bool:
    dtype = dtype.base
    if dtype.names is not None:
        return any(_has_byte_order(dtype[name]) for name in dtype.names)
    # One-byte types from outside NumPy claim the machine's order.
    return dtype.itemsize > 1 and dtype.byteorder != "|"
