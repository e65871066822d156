"""Re-exports, for packages written for zarr-python."""

from zarr.metadata import (
    ArrayV3Metadata,
    ChunkGridMetadata,
    RectilinearChunkGridMetadata,
    RegularChunkGridMetadata,
    parse_dimension_names,
    parse_shapelike,
)

__all__ = [
    "ArrayV3Metadata",
    "ChunkGridMetadata",
    "RectilinearChunkGridMetadata",
    "RegularChunkGridMetadata",
    "parse_dimension_names",
    "parse_shapelike",
]
