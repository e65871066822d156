"""What the codecs of a new array must be fit for. Stored arrays are opened without these checks."""

from __future__ import annotations

import math
from collections.abc import Iterable

import zarr.codecs
from zarr.abc.codec import ArrayArrayCodec, Codec
from zarr.abc.spec import ArraySpec
from zarr.codecs.sharding import ShardingCodec
from zarr.metadata.array import fitting_spec
from zarr.metadata.v2 import ArrayV2Metadata
from zarr.metadata.v3 import ArrayV3Metadata
from zarr.typedefs import Shape

# The most bytes that each of these formats takes at once.
_LARGEST_INPUT = {"blosc": 2**31 - 17, "lz4": 0x7E000000}
# zfp's header shares these bits out among the lengths of the axes.
_ZFP_SHAPE_BITS = 48


def check_codecs_v2(metadata: ArrayV2Metadata) -> None:
    """Raise ValueError if the filters and the compressor cannot store the array's chunks."""
    value_types, dtype = zarr.codecs.numcodecs.value_types, metadata.dtype.to_native_dtype()
    steps = [*filter(None, (*(metadata.filters or ()), metadata.compressor))]
    value_types.check_filters(steps, dtype)
    value_types.check_order(steps, metadata.chunks, metadata.order)
    item_size: float = 4 if dtype.hasobject else dtype.itemsize
    for step in steps:
        _check_size(step.codec_id, metadata.chunks, item_size)
        if zarr.codecs.numcodecs.compressors.builtin_id(step) in value_types.TYPE_OPTIONS:
            item_size = value_types.stated_types(step)[1].itemsize
        elif step.codec_id == "packbits":
            item_size = 1 / 8


def check_codecs_v3(metadata: ArrayV3Metadata) -> None:
    """Raise ValueError if the codecs cannot store the array's chunks."""
    spec = fitting_spec(metadata.chunk_grid.largest_chunk, metadata.dtype, metadata.fill_value)
    _check_chain(metadata.codecs, spec)


def _check_chain(codecs: Iterable[Codec], spec: ArraySpec) -> None:
    for codec in codecs:
        dtype = spec.dtype.to_native_dtype()
        if isinstance(codec, ShardingCodec):
            _check_chain(codec.codecs, fitting_spec(codec.chunk_shape, spec.dtype, spec.fill_value))
        elif isinstance(codec, ArrayArrayCodec) and isinstance(codec, zarr.codecs.numcodecs.NumcodecsCodec):
            zarr.codecs.numcodecs.value_types.check_filters([codec.numcodec], dtype, swaps_bytes=True)
        name = getattr(codec, "codec_name", "").removeprefix("numcodecs.")
        _check_size(name, spec.shape, 4 if dtype.hasobject else dtype.itemsize)
        spec = codec.resolve_metadata(spec)


def _check_size(name: str, shape: Shape, item_size: float) -> None:
    if (size := int(math.prod(shape) * item_size)) > _LARGEST_INPUT.get(name, size):
        raise ValueError(
            f"A chunk of shape {shape} takes {size:,} bytes, too large for {name}, whose limit is "
            f"{_LARGEST_INPUT[name]:,}. Choose smaller chunks, or zstd."
        )
    if name == "zfpy" and 0 < len(shape) <= 4 and max(shape) > (most := 1 << _ZFP_SHAPE_BITS // len(shape)):
        raise ValueError(
            f"A chunk of shape {shape} is too large for zfpy, whose limit is {most:,} along each of "
            f"{len(shape)} axes. Choose smaller chunks."
        )
