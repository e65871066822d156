"""Warnings about a new array that is valid, but probably not what its creator expects."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarr.abc.codec import BytesBytesCodec
from zarr.codecs.sharding import ShardingCodec
from zarr.metadata import ArrayMetadata, ArrayV3Metadata
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.sources import zarr_source


def warn_of_padding(dtype: Any, metadata: ArrayMetadata) -> None:
    """Warn if the records that `dtype` spells have padding, which is not stored."""
    if isinstance(dtype, Mapping) and "names" in dtype:
        with contextlib.suppress(TypeError, ValueError):
            dtype = np.dtype(dtype)  # type: ignore[call-overload]
    if not isinstance(dtype, np.dtype) or not dtype.names:
        return
    if dtype.itemsize != (packed := metadata.dtype.to_native_dtype()).itemsize:
        warn(
            f"The structured dtype is stored without its padding, as {packed}: a record takes "
            f"{packed.itemsize} bytes, not {dtype.itemsize}. The values are kept. Pass that dtype to say so."
        )


def warn_of_codec_around_shard(metadata: ArrayMetadata) -> None:
    """Warn if a compressor or a checksum takes each shard as a whole."""
    codecs = metadata.codecs if isinstance(metadata, ArrayV3Metadata) else ()
    if any(isinstance(codec, ShardingCodec) for codec in codecs) and isinstance(codecs[-1], BytesBytesCodec):
        # Programs filter this warning by its first words.
        warn(
            f"Combining a `sharding_indexed` codec with {type(codecs[-1]).__name__} around it makes every "
            "read fetch and decode whole shards. Pass shards= and compressors=, or put the compressor among "
            "the ShardingCodec's codecs and pass compressors=None."
        )


def warn_of_lost_order(data: Any, metadata: ArrayMetadata) -> None:
    """Warn if `data` is a format 2 array in F order, and the new array's format does not store that."""
    source = zarr_source(data)
    if metadata.zarr_format == 3 and source is not None and getattr(source.metadata, "order", None) == "F":
        warn(
            f"The 'order' of {source.store_path} is 'F', which format 3 does not store, so the new array "
            "gives its results in C order. Choose with config={'order': ...}."
        )
