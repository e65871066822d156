"""Types whose values differ in size, so that a codec of their own turns them into bytes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from zarr.dtype.common import BuiltInType, to_python
from zarr.typedefs import JSON, DTypeJSON, ZarrFormat


class ObjectType(BuiltInType):
    """The base of the variable-length types, which format 2 spells `|O`.

    Attributes:
        object_codec_id: The codec that stores the values. It tells these types apart in format 2.
    """

    dtype_cls: ClassVar[Any] = np.dtypes.ObjectDType
    object_codec_id: ClassVar[str]

    def object_codec_config(self) -> dict[str, JSON]:
        """The format 2 filter for a new array. Raises ValueError if the type does not say enough."""
        return {"id": self.object_codec_id}

    def _make_native(self) -> np.dtype[Any]:
        return np.dtype(object)

    @classmethod
    def _from_json_v2(cls, data: DTypeJSON) -> Self:
        if data != {"name": "|O", "object_codec_id": cls.object_codec_id}:
            raise cls._not_mine(data)
        return cls()

    def _to_json_v2(self) -> Any:
        return {"name": "|O", "object_codec_id": self.object_codec_id}


class Format2ObjectType(ObjectType):
    """The base of the object types that only format 2 has. The name is just their key in the registry."""

    @classmethod
    def _from_json_v3(cls, data: DTypeJSON) -> Self:
        raise cls._not_mine(data)

    def _to_json_v3(self) -> Any:
        raise ValueError(f"Format 3 has no data type for {self.object_codec_id} objects. Use zarr_format=2.")

    def default_scalar(self) -> Any:
        return None

    def cast_scalar(self, data: object) -> Any:
        value = to_python(data)
        if not isinstance(value, str | int | float | None):
            raise self._wrong_kind(data, "None, a number or a string")
        return value

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        return self.cast_scalar(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> Any:
        return self.cast_scalar(data)


@dataclass(frozen=True, kw_only=True)
class VariableLengthArray(Format2ObjectType):
    """Ragged data: each value is a one-dimensional array.

    Attributes:
        item_dtype: The NumPy dtype of the numbers in a value, from which a new array gets its filter.
            It is None for an opened array, whose filter has it.
    """

    _zarr_v3_name = object_codec_id = "vlen-array"

    item_dtype: str | None = field(default=None, compare=False)

    def object_codec_config(self) -> dict[str, JSON]:
        if self.item_dtype is None:
            raise ValueError("A ragged array needs the type of its numbers, as in dtype='array:i4'.")
        return {"id": self.object_codec_id, "dtype": np.dtype(self.item_dtype).str}


class JSONObject(Format2ObjectType):
    """Any value that JSON can spell."""

    _zarr_v3_name = object_codec_id = "json2"


class MsgPackObject(Format2ObjectType):
    """Any value that MessagePack can spell."""

    _zarr_v3_name = object_codec_id = "msgpack2"


class PickledObject(Format2ObjectType):
    """Any Python object. Reading one can run any code, so the pickle codec has to be allowed first."""

    _zarr_v3_name = object_codec_id = "pickle"


class Categorical(Format2ObjectType):
    """Strings from a fixed list of labels, stored as their positions in it."""

    _zarr_v3_name = object_codec_id = "categorize"

    def object_codec_config(self) -> dict[str, JSON]:
        raise ValueError("Categories need their labels: pass filters=[numcodecs.Categorize(labels, object)].")

    def default_scalar(self) -> str:
        return ""
