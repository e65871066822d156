"""The one way in which an array is created, and its two main spellings."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from zarr.abc.buffer import default_buffer_prototype
from zarr.abc.spec import ArrayConfigLike, parse_array_config
from zarr.buffer import cuda
from zarr.codecs.casts import number_kind
from zarr.dtype import parse_data_type
from zarr.engine.engine import Engine
from zarr.engine.values import computed, write_selection
from zarr.errors import StaleArrayError, ZarrRuntimeWarning
from zarr.indexing.selection import numpy_selection
from zarr.metadata import ArrayMetadata
from zarr.metadata.creation import DEFAULT_FILL_VALUE, new_array_metadata
from zarr.metadata.meaning import spelled
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.creation import Creation, choose_format
from zarr.nodes.creating.creation_warnings import (
    warn_of_codec_around_shard,
    warn_of_lost_order,
    warn_of_padding,
)
from zarr.nodes.creating.sources import as_source, description_of, layout_of
from zarr.nodes.writing.origins import is_view
from zarr.nodes.writing.streaming import can_stream, stream
from zarr.registry import get_pipeline_class
from zarr.runtime.driver import offload
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import MemoryOrder, Shape, ShapeLike, ZarrFormat

# A length for all axes, one for each, or for a rectilinear grid the lengths of all chunks along each.
ChunksLike: TypeAlias = int | Iterable[int | Iterable[int]] | Literal["auto"]
ShardsLike: TypeAlias = ChunksLike | Mapping[str, Any] | None
# Codecs, numcodecs objects, their JSON or their names; one or several; None; or "auto".
CodecsLike: TypeAlias = Any
DimensionNames: TypeAlias = Iterable[str | None] | None


class NewArray:
    """An array whose arguments have all been checked, and which is not stored yet.

    Args:
        data: The source of the values, or None.
        write_data: Whether to store the values of `data`, or only take after it.
        config: The settings of the handle.
        options: What `new_array_metadata` takes. What is left open comes from `data`.
    """

    def __init__(
        self,
        *,
        data: Any = None,
        write_data: bool = True,
        config: ArrayConfigLike | None = None,
        **options: Any,
    ) -> None:
        if data is not None:
            data = as_source(data, options.get("dtype"))
            options = _completed(options, data)
        for name in ("shape", "dtype"):
            if options.get(name) is None:
                raise ValueError(f"An array needs a {name}. Pass {name}=, or data= to take it from.")
        self.config = parse_array_config(config)
        if (order := options.pop("order", None)) is not None:
            # Format 2 stores the order. In format 3 it is the order of the results, a setting of the handle.
            self.config = dataclasses.replace(self.config, order=order)
            if options["zarr_format"] == 3:
                warn(
                    "The `order` keyword argument has no effect on how a format 3 array is stored. "
                    "For the order of results, pass config={'order': ...}.",
                    ZarrRuntimeWarning,
                )
        if options["zarr_format"] == 2:
            options["order"] = self.config.order
        if is_tuned(options.get("compressors")):
            options["compressors"] = "auto"
            options["compressors"] = _tuned(new_array_metadata(**options), data)
        self.metadata = new_array_metadata(**options)
        if data is not None and tuple(data.shape) != self.metadata.shape:
            raise ValueError(
                f"shape is {self.metadata.shape}, but data has shape {data.shape}. Leave shape out."
            )
        warn_of_padding(options["dtype"], self.metadata)
        warn_of_codec_around_shard(self.metadata)
        if (
            self.config.order != "F"
            and order is None
            and not (isinstance(config, Mapping) and "order" in config)
        ):
            warn_of_lost_order(data, self.metadata)
        self.data = data if write_data else None

    async def store_values(self, site: StorePath) -> None:
        """Store the chunks at a place that need not have the metadata."""
        engine = Engine(self.metadata, site, self.config, get_pipeline_class())
        everything = numpy_selection(..., self.metadata.shape)
        if can_stream(engine, everything, self.data):
            await stream(engine, everything, self.data, default_buffer_prototype(), is_new=True)
        else:
            await write_selection(engine, everything, self.data, default_buffer_prototype())


def _tuned(like: ArrayMetadata, data: Any) -> CodecsLike:
    from zarr.tuning.samples import Sampled
    from zarr.tuning.trials import tuned_compressors

    if data is None:
        raise ValueError(
            "compressors='tuned' needs values to try. Pass data=, or take options from zarr.tune."
        )
    data = Array(data) if isinstance(data, AsyncArray) else data
    unit = layout_of(data, None).get("chunks") or (1,) * len(data.shape)

    def read(starts: Shape, stops: Shape) -> Any:
        key = tuple(map(slice, starts, stops))
        return cuda.to_host(data[key]) if cuda.is_foreign(data) else computed(data, key)

    size = max(like.dtype.to_native_dtype().itemsize, 1)
    return tuned_compressors(
        like, Sampled(read, tuple(data.shape), tuple(int(np.max(n)) for n in unit), size)
    )


def description_for(data: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """`description_of(data)`, less a fill value that does not suit the dtype among the `given` arguments."""
    known = description_of(data)
    fill_value, dtype = known.get("fill_value"), given.get("dtype")
    is_wanted = given.get("fill_value", DEFAULT_FILL_VALUE) is DEFAULT_FILL_VALUE
    if fill_value is None or dtype is None or not is_wanted:
        return known
    with contextlib.suppress(TypeError, ValueError):
        old, new = (parse_data_type(each, zarr_format=3) for each in (known["dtype"], dtype))
        # Text would take the number 0 as "0".
        if bool(number_kind(old.to_native_dtype())) == bool(number_kind(new.to_native_dtype())):
            return known | {"fill_value": new.cast_scalar(fill_value)}
    if fill_value:
        warn(f"The fill value {fill_value} does not fit {dtype}, so it is not taken over. Pass fill_value=.")
    del known["fill_value"]
    return known


def _completed(options: dict[str, Any], data: Any) -> dict[str, Any]:
    known = description_for(data, options)
    if options["zarr_format"] == 2:
        names = known.pop("dimension_names", None)
        if is_view(data) and names and None not in names:
            like = new_array_metadata(shape=(), dtype=options.get("dtype") or known["dtype"], zarr_format=2)
            known |= spelled(names, data.mapped.source.meaning, like, 2)
    if is_view(data) and options.get("attributes"):
        # A view's only attributes say how its values are read, so the caller's attributes are added to them.
        options = options | {"attributes": {**known["attributes"], **options["attributes"]}}
    unset = {name: DEFAULT_FILL_VALUE if name == "fill_value" else None for name in known}
    return options | {name: known[name] for name in known if options.get(name, unset[name]) is unset[name]}


async def new_array(
    place: StorePath,
    *,
    overwrite: bool = False,
    group: str | None = None,
    zarr_format: ZarrFormat | None = None,
    **options: Any,
) -> AsyncArray[Any]:
    """Create an array in an open store. `group` is as for `Creation`, `options` as for `NewArray`."""
    make = functools.partial(NewArray, zarr_format=await choose_format(place, zarr_format), **options)
    array = await offload(make) if is_tuned(options.get("compressors")) else make()
    creation = Creation(place.store, {place.path: array.metadata}, overwrite=overwrite, group=group)
    await creation.check()
    if array.data is None:
        await creation.write()
    else:
        await creation.write_with_values(place.path, array.store_values)
    handle: AsyncArray[Any] = AsyncArray(array.metadata, place, array.config)
    if array.data is not None and place.store.traits.blocking is not None:
        # Revalidating now is cheap, and lets the first read take the short path of `SmallCalls`.
        with contextlib.suppress(StaleArrayError):
            await handle.engine.check()
    return handle


def passed_on(arguments: Mapping[str, Any], *, but: Iterable[str]) -> dict[str, Any]:
    """The `locals()` of a function that has only just begun, less those that it deals with itself."""
    return {name: value for name, value in arguments.items() if name not in but}


def is_auto(value: object) -> bool:
    """Whether an argument was left for the library to choose."""
    return isinstance(value, str) and value == "auto"


def is_tuned(value: object) -> bool:
    """Whether the compressors are to be chosen by trials on the values."""
    return isinstance(value, str) and value == "tuned"


def merge_compressor(options: dict[str, Any]) -> None:
    """Turn the argument `compressor`, which is format 2's word, into `compressors`."""
    if is_auto(compressor := options.pop("compressor", "auto")):
        return
    if not is_auto(options.get("compressors", "auto")):
        raise ValueError("Both compressor and compressors were given. Pass compressors alone.")
    options["compressors"] = compressor


async def create_array(
    store: StoreLike | None,
    *,
    name: str | None = None,
    shape: ShapeLike | None = None,
    dtype: Any = None,
    data: Any = None,
    chunks: ChunksLike = "auto",
    shards: ShardsLike = None,
    filters: CodecsLike = "auto",
    compressors: CodecsLike = "auto",
    serializer: CodecsLike = "auto",
    fill_value: Any = DEFAULT_FILL_VALUE,
    order: MemoryOrder | None = None,
    zarr_format: ZarrFormat | None = 3,
    attributes: Mapping[str, Any] | None = None,
    chunk_key_encoding: Any = None,
    dimension_names: DimensionNames = None,
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    config: ArrayConfigLike | None = None,
    write_data: bool = True,
) -> AsyncArray[Any]:
    """Create an array, and any groups missing above it.

    Args:
        store: A path, a URL, a Store or a dict.
        name: The array's path in the store. By default the root.
        shape: The length of each axis. By default that of `data`.
        dtype: A NumPy dtype or a ZDType. By default that of `data`, which is cast as by assignment.
        data: Values to store: a list, or any array. Zarr, dask and h5py arrays are read piece by piece.
        chunks: The shape of the pieces that are compressed, and so the least that a read decodes.
        shards: The shape of the stored objects, a multiple of `chunks`, or "auto". Format 3 only.
        filters: Codecs from array to array, applied first.
        compressors: Codecs from bytes to bytes, applied last. None for no compression. "tuned" tries
            some on `data`, as `zarr.tune` does.
        serializer: The codec from array to bytes. Format 3 only.
        fill_value: The value of elements that were never written. By default the dtype's zero.
        order: "C" or "F": the memory order of a format 2 array's chunks, and of its results.
        zarr_format: 2 or 3. None means that of the groups above, or the setting `default_zarr_format`.
        attributes: JSON values by name.
        chunk_key_encoding: How chunks are named, such as `{"name": "v2", "separator": "."}`.
        dimension_names: A name, or None, for each axis. Format 3 only.
        storage_options: For a URL, the options of its file system.
        overwrite: Replace a node that is there. With `data`, it stays whole until the new array is.
        config: Settings for this handle, such as `{"write_empty_chunks": True}`. They are not stored.
        write_data: With False, `data` only gives the shape and the dtype.

    Raises:
        ContainsArrayError: An array is at the path or above it.
        ContainsGroupError: A group is at the path.
        FileExistsError: `overwrite` was given for a folder that holds files but no Zarr node.
        ValueError: An argument is invalid, or the store is read-only.
        TypeError: An argument has the wrong type, or an attribute is not JSON.

    Examples:
        >>> a = zarr.create_array("a.zarr", shape=(400, 600), dtype="f4", chunks=(50, 50), shards=(200, 200))
        >>> a[0, :3] = [1, 2, 3]
        >>> a[0, :4].tolist()
        [1.0, 2.0, 3.0, 0.0]
    """
    options = passed_on(locals(), but=("store", "name", "storage_options"))
    place = await make_store_path(store, path=name, mode="a", storage_options=storage_options)
    return await new_array(place, **options)


async def from_array(
    store: StoreLike | None,
    *,
    data: Any,
    write_data: bool = True,
    name: str | None = None,
    chunks: ChunksLike | Literal["keep"] = "keep",
    shards: ShardsLike | Literal["keep"] = "keep",
    filters: CodecsLike = "keep",
    compressors: CodecsLike = "keep",
    serializer: CodecsLike = "keep",
    fill_value: Any = DEFAULT_FILL_VALUE,
    order: MemoryOrder | None = None,
    zarr_format: ZarrFormat | None = None,
    attributes: Mapping[str, Any] | None = None,
    chunk_key_encoding: Any = None,
    dimension_names: DimensionNames = None,
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    config: ArrayConfigLike | None = None,
) -> AsyncArray[Any]:
    """Create an array that takes after `data`, and copy the values piece by piece.

    Arguments and errors are those of `create_array`. What is "keep" or None comes from `data`: all of it
    from a Zarr array, and the chunks from a dask or h5py array. Between formats the codecs are the defaults.

    Examples:
        >>> old = zarr.create_array("old.zarr", data=np.arange(6), chunks=(2,))
        >>> new = zarr.from_array("new.zarr", data=old)
        >>> new.chunks, new[-2:].tolist()
        ((2,), [4, 5])
    """
    options = passed_on(locals(), but=("store",))
    options["data"] = data = as_source(data)
    kept = {"chunks": "auto", "shards": None, **layout_of(data, zarr_format)}
    for key in ("chunks", "shards", "filters", "compressors", "serializer"):
        if isinstance(options[key], str) and options[key] == "keep":
            options[key] = kept.get(key, "auto")
    for key in ("order", "zarr_format", "chunk_key_encoding"):
        if options[key] is None:
            options[key] = kept.get(key)
    return await create_array(store, **options)
