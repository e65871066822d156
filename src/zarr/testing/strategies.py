"""Hypothesis strategies for arrays and their metadata, and for all that they are made of."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any, get_args

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.typing import NDArray

from zarr.abc.codec import Codec
from zarr.abc.store import Store
from zarr.api.synchronous import create_array, open_group
from zarr.codecs import BytesCodec, GzipCodec, ShardingCodec, SubchunkWriteOrder, ZstdCodec
from zarr.errors import UnstableSpecificationWarning
from zarr.metadata import ArrayMetadata, RectilinearChunkGridMetadata, RegularChunkGridMetadata
from zarr.metadata.creation import new_array_metadata
from zarr.nodes.array import Array
from zarr.runtime.driver import sync
from zarr.settings import config
from zarr.storage import MemoryStore, StoreLike
from zarr.testing.strategies_grids import (
    chunk_grids,
    chunk_shapes,
    chunks_param_from_rectilinear,
    np_array_and_chunks,
    rectilinear_chunk_grids,
    rectilinear_chunk_shape_declarations,
    rectilinear_chunks,
    rectilinear_dim_edges,
    shard_shapes,
)
from zarr.testing.strategies_names import (
    array_names,
    attrs,
    chunk_paths,
    dimension_names,
    key_ranges,
    keys,
    node_names,
    paths,
    short_node_names,
    zarr_key_chars,
)
from zarr.testing.strategies_selections import (
    basic_indices,
    block_indices,
    end_slices,
    is_negative_slice,
    orthogonal_indices,
)
from zarr.testing.strategies_values import (
    array_shapes,
    dtypes,
    numpy_arrays,
    safe_unicode_for_dtype,
    scalars,
    structured_dtypes,
    v2_dtypes,
    v3_dtypes,
    zdtypes,
)
from zarr.typedefs import AccessModeLiteral, Shape, ZarrFormat

__all__ = [
    "array_metadata", "array_names", "array_shapes", "arrays", "attrs", "basic_indices", "block_indices",
    "block_test_arrays", "chunk_grids", "chunk_paths", "chunk_shapes", "chunks_param_from_rectilinear",
    "clear_store", "complex_rectilinear_arrays", "compressors", "dimension_names", "dtypes", "end_slices",
    "is_negative_slice", "key_ranges", "keys", "node_names", "np_array_and_chunks", "numpy_arrays",
    "orthogonal_indices", "paths", "rectilinear_arrays", "rectilinear_chunk_grids",
    "rectilinear_chunk_shape_declarations", "rectilinear_chunks", "rectilinear_dim_edges",
    "safe_unicode_for_dtype", "shard_shapes", "sharded_arrays", "sharding_inner_codecs", "short_node_names",
    "simple_arrays", "stores", "structured_dtypes", "subchunk_write_orders", "v2_dtypes", "v3_dtypes",
    "zarr_formats", "zarr_key_chars", "zdtypes",
]  # fmt: skip


def clear_store(x: Store) -> Store:
    """The store, emptied."""
    sync(x.clear())
    return x


stores: st.SearchStrategy[StoreLike] = st.builds(MemoryStore)
zarr_formats: st.SearchStrategy[ZarrFormat] = st.sampled_from([3, 2])
compressors: st.SearchStrategy[Any] = st.sampled_from([None, "default"])
subchunk_write_orders: st.SearchStrategy[SubchunkWriteOrder] = st.sampled_from(get_args(SubchunkWriteOrder))
sharding_inner_codecs: st.SearchStrategy[list[Codec]] = st.sampled_from(
    [(), (ZstdCodec(),), (GzipCodec(level=1),)]
).map(lambda compressors: [BytesCodec(), *compressors])

_PATHS, _SHORT_PATHS = paths(), paths(max_num_nodes=2)
_FILLED_SHAPES = npst.array_shapes(max_dims=3, max_side=8)


@contextlib.contextmanager
def _any_data_type() -> Iterator[None]:
    """Types without a format 3 specification are drawn on purpose."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UnstableSpecificationWarning)
        yield


def _chunks(draw: st.DrawFn, shape: Shape, zarr_format: ZarrFormat) -> Any:
    # Looked up in this module at each draw: other packages' tests replace `chunk_grids` here.
    grid = draw(chunk_grids(shape=shape)) if zarr_format == 3 else None
    if isinstance(grid, RectilinearChunkGridMetadata):
        return chunks_param_from_rectilinear(grid)
    return grid.chunk_shape if isinstance(grid, RegularChunkGridMetadata) else draw(chunk_shapes(shape=shape))


@st.composite
def array_metadata(
    draw: st.DrawFn,
    *,
    array_shapes: Callable[[], st.SearchStrategy[Shape]] = npst.array_shapes,
    zarr_formats: st.SearchStrategy[ZarrFormat] = zarr_formats,
    attributes: st.SearchStrategy[dict[str, Any] | None] = attrs,
) -> ArrayMetadata:
    """The metadata of arrays. `array_shapes` is a function that gives a strategy."""
    zarr_format, shape, dtype = draw(zarr_formats), draw(array_shapes()), draw(dtypes())
    return new_array_metadata(
        shape=shape,
        dtype=dtype,
        chunks=_chunks(draw, shape, zarr_format),
        fill_value=draw(scalars(dtype)),
        zarr_format=zarr_format,
        attributes=draw(attributes),
        dimension_names=draw(dimension_names(ndim=len(shape))) if zarr_format == 3 else None,
    )


def _filled(draw: st.DrawFn, store: StoreLike, values: NDArray[Any], **options: Any) -> Array[Any]:
    with _any_data_type():
        return create_array(store, data=values, fill_value=draw(scalars(values.dtype)), **options)


@st.composite
def arrays(
    draw: st.DrawFn,
    *,
    shapes: st.SearchStrategy[Shape] = array_shapes,
    compressors: st.SearchStrategy[Any] = compressors,
    stores: st.SearchStrategy[StoreLike] = stores,
    paths: st.SearchStrategy[str] = _PATHS,
    array_names: st.SearchStrategy[str] = array_names,
    arrays: st.SearchStrategy[NDArray[Any]] | None = None,
    attrs: st.SearchStrategy[dict[str, Any] | None] = attrs,
    zarr_formats: st.SearchStrategy[ZarrFormat] = zarr_formats,
    subchunk_write_orders: st.SearchStrategy[SubchunkWriteOrder] = subchunk_write_orders,
    open_mode: AccessModeLiteral = "w",
) -> Array[Any]:
    """Stored arrays with values in them. In format 3, some are sharded.

    Args:
        shapes: Their shapes, unless `arrays` is given.
        compressors: None, "default", or what `create_array` takes. A serializer stands for None.
        stores: Where they go.
        paths: The paths of their parents.
        array_names: Their own names.
        arrays: Their values.
        attrs: Their attributes.
        zarr_formats: Their formats.
        subchunk_write_orders: The order of the chunks in their shards.
        open_mode: How the store's root group is opened first. "w" empties it.
    """
    values = draw(numpy_arrays(shapes=shapes) if arrays is None else arrays)
    zarr_format, compressor = draw(zarr_formats), draw(compressors)
    compressor = (
        "auto" if compressor == "default" else None if isinstance(compressor, BytesCodec) else compressor
    )
    chunks = _chunks(draw, values.shape, zarr_format)
    options = {"chunks": chunks, "compressors": compressor, "attributes": draw(attrs)}
    if zarr_format == 3:
        options["dimension_names"] = draw(dimension_names(ndim=values.ndim))
        if chunks and isinstance(chunks, tuple) and not values.dtype.hasobject and draw(st.booleans()):
            inner = new_array_metadata(shape=chunks, dtype=values.dtype, compressors=compressor).codec_chain
            order = draw(subchunk_write_orders)
            options["serializer"] = ShardingCodec(
                chunk_shape=chunks, codecs=inner, subchunk_write_order=order
            )
            options.update(
                chunks=draw(shard_shapes(shape=values.shape, chunk_shape=chunks)), compressors=None
            )
    root = open_group(draw(stores), mode=open_mode, zarr_format=zarr_format)
    name = f"{draw(paths)}/{draw(array_names)}"
    return _filled(draw, root.store_path, values, name=name, zarr_format=zarr_format, **options)


def simple_arrays(*, shapes: st.SearchStrategy[Shape] = array_shapes) -> st.SearchStrategy[Array[Any]]:
    """Like `arrays`, with short paths and no attributes, for tests that are about values."""
    return arrays(shapes=shapes, paths=_SHORT_PATHS, array_names=short_node_names, attrs=st.none())


@st.composite
def sharded_arrays(
    draw: st.DrawFn, *, shapes: st.SearchStrategy[Shape] = _FILLED_SHAPES, nested: bool | None = None
) -> Array[Any]:
    """Sharded arrays in memory. `nested` says whether the shards hold shards; by default some do."""
    values = draw(numpy_arrays(shapes=shapes))
    shape, codecs = draw(chunk_shapes(shape=values.shape)), draw(sharding_inner_codecs)
    for _ in range(1 + (draw(st.booleans()) if nested is None else nested)):
        order = draw(subchunk_write_orders)
        codecs = [ShardingCodec(chunk_shape=shape, codecs=codecs, subchunk_write_order=order)]
        shape = draw(shard_shapes(shape=values.shape, chunk_shape=shape))
    return _filled(draw, MemoryStore(), values, chunks=shape, serializer=codecs[0], compressors=None)


def _rectilinear(draw: st.DrawFn, store: StoreLike, values: NDArray[Any], **options: Any) -> Array[Any]:
    chunks = draw(rectilinear_chunks(shape=values.shape))
    with config.set({"array.rectilinear_chunks": True}):
        return _filled(draw, store, values, chunks=chunks, **options)


@st.composite
def rectilinear_arrays(draw: st.DrawFn, *, shapes: st.SearchStrategy[Shape] = _FILLED_SHAPES) -> Array[Any]:
    """Arrays in memory whose chunks vary in shape."""
    return _rectilinear(draw, MemoryStore(), draw(numpy_arrays(shapes=shapes)))


@st.composite
def complex_rectilinear_arrays(
    draw: st.DrawFn,
    *,
    stores: st.SearchStrategy[StoreLike] = stores,
    paths: st.SearchStrategy[str] = _SHORT_PATHS,
    array_names: st.SearchStrategy[str] = short_node_names,
    attrs: st.SearchStrategy[dict[str, Any] | None] = attrs,
) -> tuple[NDArray[Any], Array[Any]]:
    """Distinct values, and a stored array of them with many chunks of varying shape."""
    shape = draw(npst.array_shapes(max_dims=3, min_side=4, max_side=16))
    values = np.arange(np.prod(shape), dtype="int32").reshape(shape)
    root, name = open_group(draw(stores), mode="w", zarr_format=3), f"{draw(paths)}/{draw(array_names)}"
    return values, _rectilinear(draw, root.store_path, values, name=name, attributes=draw(attrs))


def block_test_arrays() -> st.SearchStrategy[tuple[Array[Any], NDArray[Any]]]:
    """An array that is not empty, on any kind of grid, and its values."""
    kinds = simple_arrays(shapes=_FILLED_SHAPES) | rectilinear_arrays()
    return kinds.map(lambda array: (array, np.asarray(array)))
