"""Metadata documents of both formats, as frozen and validated objects."""

from zarr.metadata.chunk_grids import (
    ChunkGridMetadata,
    RectilinearChunkGridMetadata,
    RegularChunkGridMetadata,
)
from zarr.metadata.chunk_keys import (
    ChunkKeyEncoding,
    ChunkKeyEncodingLike,
    DefaultChunkKeyEncoding,
    V2ChunkKeyEncoding,
)
from zarr.metadata.fields import parse_dimension_names, parse_shapelike
from zarr.metadata.group import ArrayMetadata, ConsolidatedMetadata, GroupMetadata, parse_node
from zarr.metadata.v2 import ArrayV2Metadata
from zarr.metadata.v3 import ArrayV3Metadata

__all__ = [
    "ArrayMetadata",
    "ArrayV2Metadata",
    "ArrayV3Metadata",
    "ChunkGridMetadata",
    "ChunkKeyEncoding",
    "ChunkKeyEncodingLike",
    "ConsolidatedMetadata",
    "DefaultChunkKeyEncoding",
    "GroupMetadata",
    "RectilinearChunkGridMetadata",
    "RegularChunkGridMetadata",
    "V2ChunkKeyEncoding",
    "parse_dimension_names",
    "parse_node",
    "parse_shapelike",
]
