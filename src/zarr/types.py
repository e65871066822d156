"""Type aliases for annotating code that uses this library."""

from typing import Any, TypeAlias

from zarr.metadata import ArrayV2Metadata, ArrayV3Metadata
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.typedefs import (
    JSON,
    AccessModeLiteral,
    BytesLike,
    DTypeConfig_V2,
    DTypeJSON,
    MemoryOrder,
    Shape,
    ShapeLike,
    ZarrFormat,
)

__all__ = [
    "JSON",
    "AccessModeLiteral",
    "AnyArray",
    "AnyAsyncArray",
    "ArrayV2",
    "ArrayV3",
    "AsyncArrayV2",
    "AsyncArrayV3",
    "BytesLike",
    "DTypeConfig_V2",
    "DTypeJSON",
    "MemoryOrder",
    "Shape",
    "ShapeLike",
    "ZarrFormat",
]

AnyArray: TypeAlias = Array[Any]
ArrayV2: TypeAlias = Array[ArrayV2Metadata]
ArrayV3: TypeAlias = Array[ArrayV3Metadata]
AnyAsyncArray: TypeAlias = AsyncArray[Any]
AsyncArrayV2: TypeAlias = AsyncArray[ArrayV2Metadata]
AsyncArrayV3: TypeAlias = AsyncArray[ArrayV3Metadata]
