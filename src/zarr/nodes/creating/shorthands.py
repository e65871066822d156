"""Creating arrays in the manner of NumPy: `create`, `array`, `zeros` and their kin."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np

from zarr.abc.spec import ArrayConfigLike, parse_array_config
from zarr.errors import ZarrRuntimeWarning, ZarrUserWarning
from zarr.metadata.creation import DEFAULT_FILL_VALUE
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.creation import choose_format
from zarr.nodes.creating.ignored_arguments import drop_ignored
from zarr.nodes.creating.new_array import (
    ChunksLike,
    CodecsLike,
    DimensionNames,
    ShardsLike,
    description_for,
    is_auto,
    merge_compressor,
    new_array,
    passed_on,
)
from zarr.nodes.creating.sources import as_source, layout_of
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import AccessModeLiteral, MemoryOrder, ShapeLike, ZarrFormat

# If the caller gives one of these arguments, those listed with it are not taken over from the other array.
_DISPLACES = {
    "chunk_shape": ("chunks", "shards"),
    "chunks": ("shards",),
    "codecs": ("filters", "compressors", "serializer", "shards"),
    "compressor": ("compressors",),
    "dimension_separator": ("chunk_key_encoding",),
    "dtype": ("filters", "serializer"),
}


async def create(
    shape: ShapeLike,
    *,
    chunks: ChunksLike | bool | None = None,
    dtype: Any = None,
    compressor: CodecsLike = "auto",
    fill_value: Any = DEFAULT_FILL_VALUE,
    order: MemoryOrder | None = None,
    store: StoreLike | None = None,
    synchronizer: Any = None,
    overwrite: bool = False,
    path: str | None = None,
    chunk_store: StoreLike | None = None,
    filters: CodecsLike = None,
    cache_metadata: bool | None = None,
    cache_attrs: bool | None = None,
    read_only: bool | None = None,
    object_codec: Any = None,
    dimension_separator: Literal[".", "/"] | None = None,
    write_empty_chunks: bool | None = None,
    zarr_format: ZarrFormat | None = None,
    meta_array: Any = None,
    attributes: Mapping[str, Any] | None = None,
    chunk_shape: ChunksLike | None = None,
    chunk_key_encoding: Any = None,
    codecs: Iterable[Any] | None = None,
    dimension_names: DimensionNames = None,
    storage_options: Mapping[str, Any] | None = None,
    config: ArrayConfigLike | None = None,
    mode: AccessModeLiteral | None = None,
    data: Any = None,
    shards: ShardsLike = None,
    compressors: CodecsLike = "auto",
    serializer: CodecsLike = "auto",
) -> AsyncArray[Any]:
    """Create an array, by default in memory and of float64. New code is better served by `create_array`.

    Errors, and the arguments that are not described here, are those of `create_array`.

    Args:
        chunks: Also None or True to have them chosen, and False for a single chunk.
        dtype: By default float64, also for `data` that it holds exactly. Other `data` keeps its own.
        path: The array's path in the store.
        mode: "w" replaces what is there, and "w-" demands an empty path.
        chunk_shape: Another name for `chunks`.
        codecs: The whole format 3 chain, in place of `filters`, `serializer`, `compressors` and `shards`.
        compressor: The one compressor of a format 2 array.
        dimension_separator: What separates the indices in the keys of a format 2 array's chunks.
        write_empty_chunks: The setting of that name in `config`. Deprecated.
        synchronizer: Ignored, with a warning. So are `cache_attrs`, `cache_metadata`, `chunk_store`,
            `meta_array`, `object_codec` and `read_only`.
    """
    options = passed_on(locals(), but=("store", "path", "mode", "storage_options"))
    await drop_ignored(options)
    place = await make_store_path(store, path=path, mode=mode or "a", storage_options=storage_options)
    options["overwrite"] = overwrite or mode == "w"
    options["zarr_format"] = await choose_format(place, zarr_format)
    return await new_array(place, **_for_new_array(options))


def _fits_float64(data: Any) -> bool:
    """Whether `data` has real numbers that float64 holds exactly. One that is not in memory is not read."""
    if data.dtype.kind not in "biuf":
        return False
    if not isinstance(data, np.ndarray) or data.dtype.itemsize < 8:
        return bool(data.dtype.itemsize < 8 or data.dtype == "f8")
    if data.dtype.kind == "f":
        return bool(data.dtype.itemsize == 8)
    return not data.size or max(-int(data.min()), int(data.max())) <= 1 << 53


def _for_new_array(options: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `new_array` for those of `create`."""
    if options["zarr_format"] == 3:
        if not is_auto(options["compressor"]):
            raise ValueError("compressor is for format 2. In format 3, pass compressors= or codecs=.")
        if options["dimension_separator"] is not None:
            raise ValueError("dimension_separator is for format 2. In format 3, pass chunk_key_encoding=.")
    merge_compressor(options)
    chunks, chunk_shape = options["chunks"], options.pop("chunk_shape")
    if chunks is not None and chunk_shape is not None:
        raise ValueError("Both chunks and chunk_shape were given. They mean the same: pass one.")
    chunks = chunk_shape if chunks is None else chunks
    options["chunks"] = "auto" if chunks is None or chunks is True else -1 if chunks is False else chunks
    if options["shape"] is None and options["data"] is None:
        raise TypeError("An array needs a shape, got None. Pass shape=, or data= to take it from.")
    if options["dtype"] is None and options["shape"] is not None:
        data = options["data"] = None if options["data"] is None else as_source(options["data"])
        if data is None or _fits_float64(data):
            options["dtype"] = "float64"
    if options["filters"] is None:
        options["filters"] = "auto"
    encoding, separator = options["chunk_key_encoding"], options.pop("dimension_separator")
    if separator is not None:
        if encoding is not None:
            raise ValueError("Both dimension_separator and chunk_key_encoding were given. Pass one.")
        encoding = ("v2", separator)
    if isinstance(encoding, tuple):
        options["chunk_key_encoding"] = {"name": encoding[0], "configuration": {"separator": encoding[1]}}
    options["config"] = with_write_empty_chunks(options["config"], options.pop("write_empty_chunks"))
    return options


def with_write_empty_chunks(config: ArrayConfigLike | None, wanted: bool | None) -> ArrayConfigLike | None:
    """`config`, with the separate argument `write_empty_chunks` worked in."""
    if wanted is None:
        return config
    warn(
        "The `write_empty_chunks` keyword argument is deprecated. Pass config={'write_empty_chunks': ...}.",
        ZarrRuntimeWarning,
    )
    if config is not None:
        warn("Both write_empty_chunks and config were given. The former wins.", ZarrUserWarning)
    return dataclasses.replace(parse_array_config(config), write_empty_chunks=wanted)


def like(a: Any, zarr_format: ZarrFormat | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `create` for an array like `a`, but for those that are given."""
    a = as_source(a)
    given = {name: value for name, value in given.items() if name != "dtype" or value is not None}
    taken = {"zarr_format": zarr_format, **layout_of(a, zarr_format), **description_for(a, given)}
    displaced = [
        "attributes",
        "dimension_names",
        *(name for key in given for name in _DISPLACES.get(key, ())),
    ]
    if "shape" in given and np.size(given["shape"]) != len(a.shape):
        displaced += ["chunks", "shards", "filters", "serializer"]
    return {**{name: value for name, value in taken.items() if name not in displaced}, **given}


async def array(data: Any, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array that holds `data` and is chunked like it. Takes the arguments of `create`."""
    if "name" in kwargs:
        kwargs["path"] = kwargs.pop("name")
    data = as_source(data, kwargs.get("dtype"))
    return await create(data=data, **like(data, kwargs.pop("zarr_format", None), kwargs))


async def empty(shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array with the default fill value. Takes the arguments of `create`."""
    return await create(shape, **kwargs)


async def zeros(shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array whose fill value is 0. Takes the arguments of `create`."""
    return await create(shape, fill_value=0, **kwargs)


async def ones(shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array whose fill value is 1. Takes the arguments of `create`."""
    return await create(shape, fill_value=1, **kwargs)


async def full(shape: ShapeLike, fill_value: Any, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array with a fill value. Takes the arguments of `create`."""
    return await create(shape, fill_value=fill_value, **kwargs)


async def empty_like(a: Any, *, zarr_format: ZarrFormat | None = None, **kwargs: Any) -> AsyncArray[Any]:
    """Create an array with the shape, dtype, layout and fill of `a`. Takes the arguments of `create`."""
    return await create(**like(a, zarr_format, kwargs))


async def zeros_like(a: Any, *, zarr_format: ZarrFormat | None = None, **kwargs: Any) -> AsyncArray[Any]:
    """Like `empty_like`, with the fill value 0."""
    return await empty_like(a, zarr_format=zarr_format, fill_value=0, **kwargs)


async def ones_like(a: Any, *, zarr_format: ZarrFormat | None = None, **kwargs: Any) -> AsyncArray[Any]:
    """Like `empty_like`, with the fill value 1."""
    return await empty_like(a, zarr_format=zarr_format, fill_value=1, **kwargs)


async def full_like(a: Any, *, zarr_format: ZarrFormat | None = None, **kwargs: Any) -> AsyncArray[Any]:
    """Like `empty_like`, with `fill_value`. Raises TypeError without one, unless `a` is a Zarr array."""
    options = like(a, zarr_format, kwargs)
    if "fill_value" not in options:
        raise TypeError("full_like needs fill_value=, since there is none to take over.")
    return await create(**options)
