"""Type aliases for annotating code that uses this library."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar

from typing_extensions import TypedDict

if TYPE_CHECKING:
    from zarr.metadata import ArrayV2Metadata, ArrayV3Metadata
    from zarr.nodes.array import Array
    from zarr.nodes.async_array import AsyncArray

JSON: TypeAlias = str | int | float | bool | Mapping[str, "JSON"] | Sequence["JSON"] | None
ZarrFormat: TypeAlias = Literal[2, 3]
AccessModeLiteral: TypeAlias = Literal["r", "r+", "a", "w", "w-"]
MemoryOrder: TypeAlias = Literal["C", "F"]
BytesLike: TypeAlias = bytes | bytearray | memoryview
Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = Iterable[int] | int
DTypeJSON: TypeAlias = str | int | float | Sequence["DTypeJSON"] | Mapping[str, object] | None

AnyArray: TypeAlias = "Array[Any]"
ArrayV2: TypeAlias = "Array[ArrayV2Metadata]"
ArrayV3: TypeAlias = "Array[ArrayV3Metadata]"
AnyAsyncArray: TypeAlias = "AsyncArray[Any]"
AsyncArrayV2: TypeAlias = "AsyncArray[ArrayV2Metadata]"
AsyncArrayV3: TypeAlias = "AsyncArray[ArrayV3Metadata]"

_Name = TypeVar("_Name")
_CodecId = TypeVar("_CodecId")


class DTypeConfig_V2(TypedDict, Generic[_Name, _CodecId]):
    """A format 2 data type: the `dtype` field, and for object arrays the codec that gives it meaning."""

    name: _Name
    object_codec_id: _CodecId
