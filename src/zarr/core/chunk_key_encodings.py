"""Re-exports, for packages written for zarr-python."""

from zarr.metadata.chunk_keys import (
    ChunkKeyEncoding,
    ChunkKeyEncodingLike,
    DefaultChunkKeyEncoding,
    V2ChunkKeyEncoding,
    parse_chunk_key_encoding,
)

__all__ = [
    "ChunkKeyEncoding",
    "ChunkKeyEncodingLike",
    "DefaultChunkKeyEncoding",
    "V2ChunkKeyEncoding",
    "parse_chunk_key_encoding",
]
