"""Re-exports, for packages written for zarr-python."""

from zarr.abc.metadata import parse_named_configuration
from zarr.metadata import parse_shapelike
from zarr.metadata.documents import ZARR_JSON
from zarr.types import JSON, AccessModeLiteral, BytesLike, MemoryOrder, ShapeLike, ZarrFormat

__all__ = [
    "JSON",
    "ZARR_JSON",
    "AccessModeLiteral",
    "BytesLike",
    "MemoryOrder",
    "ShapeLike",
    "ZarrFormat",
    "parse_named_configuration",
    "parse_shapelike",
]
