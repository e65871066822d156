"""Running any numcodecs codec on a chunk, without trusting the chunk or the metadata."""

from __future__ import annotations

import importlib
import itertools
import json
import math
import pickle
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.numcodec import Numcodec
from zarr.abc.spec import ArraySpec
from zarr.codecs.host import check_size
from zarr.codecs.host_array import flat_native, raw_bytes
from zarr.codecs.libraries.zfp import decode_with_header
from zarr.codecs.numcodecs.compressors import builtin_id, host_codec
from zarr.codecs.numcodecs.losses import encode_checked
from zarr.codecs.numcodecs.value_types import TYPE_OPTIONS, stated_types
from zarr.codecs.vlen_utf8 import check_count
from zarr.errors import PickleCodecDisabledError
from zarr.settings import MAX_CHUNK_BYTES, MAX_DIMENSIONS, decompressed_limit, setting
from zarr.typedefs import BytesLike, MemoryOrder

# The types that json2 and msgpack2 write. NumPy's own parser also takes records, whose size can overflow.
_SIMPLE_TYPE = re.compile(r"[<>|=]?(?:[biuf]\d{1,2}|[SU]\d{1,8}|O|[mM]8(?:\[\d{0,9}[a-zA-Z]{1,2}\])?)")


def refuse_pickle(config: object) -> None:
    """Raise PickleCodecDisabledError if a numcodecs configuration holds pickle, unless that is allowed."""
    if _holds_pickle(config) and setting("array", "allow_unsafe_pickle_decode") is not True:
        raise PickleCodecDisabledError(
            "The pickle codec runs whatever code the data holds. If you trust the data, open and "
            "read it within zarr.config.set({'array.allow_unsafe_pickle_decode': True})."
        )


def _holds_pickle(value: object) -> bool:
    # A third-party codec may wrap others, so the whole configuration counts.
    if isinstance(value, Mapping):
        return value.get("id") == "pickle" or any(map(_holds_pickle, value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_pickle, value))


def encode_steps(codecs: Sequence[Numcodec], values: NDArray[Any], fill_value: object) -> BytesLike:
    """Pass a contiguous array through each codec in turn. Raises ValueError if one would ruin a value."""
    data: Any = values
    for position, codec in enumerate(codecs):
        host, name = host_codec(codec, getattr(data, "itemsize", 1)), builtin_id(codec)
        if host is not None:
            data = host.encode_bytes(raw_bytes(data))
        elif name in ("pcodec", "zfpy") and isinstance(data, np.ndarray):
            # These store numbers, in the machine's byte order. Memory order is kept, as for bytes.
            if position and not data.dtype.isnative:
                raise ValueError(f"After a filter, {name} needs the machine's byte order, not {data.dtype}.")
            data = np.atleast_1d(data if data.flags.c_contiguous else data.T)
            data = encode_checked(codec, flat_native(data).reshape(data.shape), fill_value)
        else:
            data = encode_checked(codec, np.atleast_1d(data) if name == "msgpack2" else data, fill_value)
            # A filter that keeps the shape, as bitround does, may still have changed the memory order.
            if isinstance(data, np.ndarray) and data.shape == values.shape and values.flags.fnc:
                data = np.asfortranarray(data)
    return raw_bytes(data)


def decode_steps(codecs: Sequence[Numcodec], data: Any, spec: ArraySpec, order: MemoryOrder) -> NDArray[Any]:
    """Undo `encode_steps` for a chunk that was laid out in `order`. Raises if `data` is damaged."""
    dtype, count = spec.dtype.to_native_dtype(), math.prod(spec.shape)
    # Filters may widen values or spell them out, so only a generous bound holds between the steps.
    limit = MAX_CHUNK_BYTES if dtype.hasobject else count * (4 * dtype.itemsize + 32) + (1 << 20)
    for position, codec in reversed(list(enumerate(codecs))):
        name = builtin_id(codec)
        if host := host_codec(codec):
            data = host.decode_bytes(raw_bytes(data), min(limit, decompressed_limit()))
        elif name in ("json2", "msgpack2"):
            data = raw_bytes(data)
            most = min(limit, 1024 * len(data) + (16 << 20)) if dtype.hasobject else limit
            data = _decode_nested_lists(codec, data, most, count if position == 0 else None)
        elif name == "pickle":
            data = pickle.loads(raw_bytes(data))  # Callers pass their codecs through `refuse_pickle`.
        elif name == "zfpy":
            data = decode_with_header(raw_bytes(data), limit).reshape(-1)
        elif name == "pcodec" and (given := _type_after(codecs[:position], dtype)) is not None:
            data = _decode_pcodec(raw_bytes(data), count, given)
        else:
            if name in ("vlen-array", "vlen-bytes", "vlen-utf8"):
                check_count(raw_bytes(data), count)
            data = codec.decode(data)
    if codecs and builtin_id(codecs[0]) in ("pcodec", "zfpy") and data.itemsize == dtype.itemsize:
        data = data.view(dtype.newbyteorder("=")).astype(dtype, copy=False)
    return _as_chunk(data, spec, order)


def _type_after(filters: Sequence[Numcodec], dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """The type of what these filters give, if they give one value for each value."""
    for codec in filters:
        if builtin_id(codec) not in TYPE_OPTIONS or stated_types(codec)[0].itemsize != dtype.itemsize:
            return None
        dtype = stated_types(codec)[1]
    return dtype


def _as_chunk(data: Any, spec: ArraySpec, order: MemoryOrder) -> NDArray[Any]:
    dtype, count = spec.dtype.to_native_dtype(), math.prod(spec.shape)
    # zarr-python 3.0 gave strings of a fixed length the codecs of variable ones.
    are_strings = dtype.kind in "SUV" and isinstance(data, np.ndarray) and data.dtype == object
    if dtype.hasobject or are_strings:
        # Bytes viewed as objects would be followed as pointers.
        are_objects = isinstance(data, np.ndarray) and (data.dtype.kind in "OTUS" or data.dtype == dtype)
        if not are_objects or data.size != count:
            raise ValueError(f"the filters did not give {count} objects")
    elif not isinstance(data, np.ndarray) or data.dtype != dtype or data.size != count:
        data = np.frombuffer(check_size(raw_bytes(data), count * dtype.itemsize), dtype)
    # A codec that restores the shape has put each value in its place, whatever the memory order.
    # Image codecs leave out the axes of length 1.
    in_place = data.squeeze().shape == tuple(length for length in spec.shape if length != 1)
    chunk: NDArray[Any] = (
        data.reshape(spec.shape) if in_place else data.ravel("A").reshape(spec.shape, order=order)
    )
    return chunk


def _decode_nested_lists(codec: Any, data: memoryview, limit: int, count: int | None) -> NDArray[Any]:
    """Decode json2 or msgpack2, whose own decoders allocate whatever shape the chunk states."""
    if codec.codec_id == "json2":
        config = codec.get_config()
        *items, type_name, shape = json.loads(str(data, config["encoding"]), strict=config["strict"])
    else:
        unpack = importlib.import_module("msgpack").unpackb
        *items, type_name, shape = unpack(data, raw=codec.raw, strict_map_key=False)
        type_name = type_name.decode() if isinstance(type_name, bytes) else type_name
    if not (isinstance(type_name, str) and _SIMPLE_TYPE.fullmatch(type_name)):
        raise ValueError(f"the {codec.codec_id} data states the type {type_name!r:.80}, which it cannot hold")
    is_shape = isinstance(shape, list) and len(shape) <= MAX_DIMENSIONS
    if not (is_shape and all(type(n) is int and n > 0 for n in shape) and math.prod(shape[:1]) == len(items)):
        raise ValueError(f"the {codec.codec_id} data does not have the shape {shape!r:.80} that it states")
    for length in shape[1:]:
        if not all(isinstance(row, list) and len(row) == length for row in items):
            raise ValueError(f"the {codec.codec_id} data does not have the shape {shape} that it states")
        items = list(itertools.chain.from_iterable(items))
    dtype = np.dtype(type_name)
    if count not in (None, len(items)) or len(items) * dtype.itemsize > limit:
        raise ValueError(f"the {codec.codec_id} data holds {len(items)} items of {dtype}, unlike the chunk")
    return np.fromiter(items, dtype, len(items)).reshape(shape)


def _decode_pcodec(data: memoryview, count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Decode into a buffer of the chunk's size. numcodecs would not say if the data is short or long."""
    values = np.empty(count, "i8" if dtype.kind in "mM" else dtype.newbyteorder("="))
    progress = importlib.import_module("pcodec.standalone").simple_decompress_into(bytes(data), values)
    if progress.n_processed != count or not progress.finished:
        raise ValueError(f"the pcodec data does not hold exactly {count} values")
    return values
