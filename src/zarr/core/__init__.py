"""Import paths that packages written for zarr-python use. Only re-exports, which we never import."""

from zarr.compat.pipeline import BatchedCodecPipeline
from zarr.core import (
    array,
    array_spec,
    attributes,
    buffer,
    chunk_grids,
    chunk_key_encodings,
    codec_pipeline,
    common,
    config,
    dtype,
    group,
    indexing,
    metadata,
    sync,
)
from zarr.core.buffer import Buffer, NDBuffer

__all__ = [
    "BatchedCodecPipeline",
    "Buffer",
    "NDBuffer",
    "array",
    "array_spec",
    "attributes",
    "buffer",
    "chunk_grids",
    "chunk_key_encodings",
    "codec_pipeline",
    "common",
    "config",
    "dtype",
    "group",
    "indexing",
    "metadata",
    "sync",
]
