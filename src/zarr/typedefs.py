"""The type aliases that all layers share. `zarr.types` offers the public ones."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, Literal, TypeAlias, TypeVar

from typing_extensions import TypedDict

JSON: TypeAlias = str | int | float | bool | Mapping[str, "JSON"] | Sequence["JSON"] | None
ZarrFormat: TypeAlias = Literal[2, 3]
AccessModeLiteral: TypeAlias = Literal["r", "r+", "a", "w", "w-"]
MemoryOrder: TypeAlias = Literal["C", "F"]
BytesLike: TypeAlias = bytes | bytearray | memoryview
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = Iterable[int] | int
DTypeJSON: TypeAlias = str | int | float | Sequence["DTypeJSON"] | Mapping[str, object] | None

_Name = TypeVar("_Name")
_CodecId = TypeVar("_CodecId")


class DTypeConfig_V2(TypedDict, Generic[_Name, _CodecId]):
    """A format 2 data type: the `dtype` field, and for object arrays the codec that gives it meaning."""

    name: _Name
    object_codec_id: _CodecId
