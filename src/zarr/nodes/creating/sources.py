"""What a new array takes over from an existing array-like."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from zarr.buffer import cuda
from zarr.dtype import parse_data_type
from zarr.engine.values import fitted
from zarr.metadata import ArrayV3Metadata
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.writing.origins import is_view
from zarr.typedefs import ZarrFormat

if TYPE_CHECKING:
    from zarr.views.view import View


def as_source(data: Any, dtype: Any = None) -> Any:
    """`data` if it is an array, which can be read piece by piece. Else a NumPy array, of `dtype` if given."""
    if isinstance(getattr(data, "dtype", None), np.dtype) and not isinstance(data, np.generic):
        return data
    try:
        native = None if dtype is None else parse_data_type(dtype, zarr_format=3).to_native_dtype()
    except ValueError:
        # `object` has a meaning only together with its codec.
        native = np.dtype(object)
    data = cuda.to_host(data) if cuda.is_foreign(data) else data
    return np.asarray(data if native is None else fitted(data, native), native)


def zarr_source(data: Any) -> AsyncArray[Any] | None:
    """The async array behind `data`, if it is a Zarr array."""
    return data.async_array if isinstance(data, Array) else data if isinstance(data, AsyncArray) else None


def description_of(data: Any) -> dict[str, Any]:
    """The arguments of `create_array` that say what the values of `data` are and mean."""
    if is_view(data):
        return description_of_view(data, with_attributes=True)
    if (array := zarr_source(data)) is None:
        return {"shape": tuple(data.shape), "dtype": data.dtype}
    metadata = array.metadata
    return {
        "shape": metadata.shape,
        "dtype": metadata.dtype,
        "fill_value": metadata.fill_value,
        "attributes": metadata.attributes,
        "dimension_names": getattr(metadata, "dimension_names", None),
    }


def description_of_view(view: View, with_attributes: bool) -> dict[str, Any]:
    """Of the attributes, only those that say how values are read hold for every view of an array."""
    names, arrays = view.dimension_names, [array.metadata for array in view.mapped.source.arrays]
    known: dict[str, Any] = {
        "shape": view.shape,
        "dtype": view.dtype,
        "attributes": view.mapped.source.meaning.attributes if with_attributes else {},
        "dimension_names": names if any(names) else None,
    }
    if all(array.dtype.to_native_dtype() == view.dtype for array in arrays):
        known["dtype"] = arrays[0].dtype
        if len({repr(array.fill_value) for array in arrays}) == 1:
            known["fill_value"] = arrays[0].fill_value
    return known


def layout_of(data: Any, zarr_format: ZarrFormat | None) -> dict[str, Any]:
    """The arguments of `create_array` that store values as `data` does, as far as the format allows."""
    if (array := zarr_source(data)) is None:
        # The first is dask's name, the second that of h5py and others.
        chunks = getattr(data, "chunksize", None) or getattr(data, "chunks", None)
        is_shape = isinstance(chunks, tuple) and all(isinstance(n, int) and n > 0 for n in chunks)
        return {"chunks": chunks} if is_shape else {}
    metadata = array.metadata
    stored = tuple(getattr(axis, "edges", None) or axis.size for axis in metadata.grid.dimensions)
    layout: dict[str, Any] = {"chunks": stored, "zarr_format": zarr_format or metadata.zarr_format}
    if isinstance(metadata, ArrayV3Metadata) and metadata.sharding_codec is not None:
        layout["chunks"] = metadata.sharding_codec.chunk_shape
        layout["shards"] = None if zarr_format == 2 else stored
    if layout["zarr_format"] == metadata.zarr_format:
        layout |= {
            "filters": array.filters,
            "compressors": array.compressors,
            "serializer": array.serializer or "auto",
            "order": getattr(metadata, "order", None),
            "chunk_key_encoding": metadata.chunk_key_encoding,
        }
    return layout
