"""Strategies for chunks and shards. Import them from `zarr.testing.strategies`."""

from __future__ import annotations

import itertools
from typing import Any

from hypothesis import strategies as st
from numpy.typing import NDArray

from zarr.metadata import ChunkGridMetadata, RectilinearChunkGridMetadata, RegularChunkGridMetadata
from zarr.settings import setting
from zarr.testing.strategies_values import numpy_arrays
from zarr.typedefs import Shape

_NUMPY_ARRAYS = numpy_arrays()


def chunk_shapes(*, shape: Shape) -> st.SearchStrategy[Shape]:
    """Chunk shapes that are no larger than the array, where it is not empty."""
    return st.tuples(*[st.integers(1, max(length, 1)) for length in shape])


@st.composite
def shard_shapes(draw: st.DrawFn, *, shape: Shape, chunk_shape: Shape) -> Shape:
    """Whole multiples of `chunk_shape` that are no larger than the array, unless one chunk is."""
    return tuple(c * draw(st.integers(1, max(length // c, 1))) for length, c in zip(shape, chunk_shape))


@st.composite
def np_array_and_chunks(
    draw: st.DrawFn, *, arrays: st.SearchStrategy[NDArray[Any]] = _NUMPY_ARRAYS
) -> tuple[NDArray[Any], Shape]:
    """A NumPy array, and a chunk shape for it."""
    values = draw(arrays)
    return values, draw(chunk_shapes(shape=values.shape))


@st.composite
def rectilinear_dim_edges(draw: st.DrawFn, *, extent: int, max_chunks: int = 20) -> list[int]:
    """At most `max_chunks` chunk lengths that sum to `extent`. An empty axis gets one chunk."""
    if extent < 2:
        return [1]
    cuts = draw(st.sets(st.integers(1, extent - 1), max_size=max_chunks - 1))
    return [stop - start for start, stop in itertools.pairwise([0, *sorted(cuts), extent])]


def rectilinear_chunks(*, shape: Shape) -> st.SearchStrategy[list[list[int]]]:
    """For each axis, the lengths of its chunks."""
    return st.tuples(*[rectilinear_dim_edges(extent=length) for length in shape]).map(list)


@st.composite
def rectilinear_chunk_shape_declarations(draw: st.DrawFn, *, shape: Shape) -> list[Any]:
    """The JSON of `chunk_shapes`: for each axis one length, or lengths and `[length, count]` pairs."""
    axes: list[Any] = []
    for extent, edges in zip(shape, draw(rectilinear_chunks(shape=shape))):
        runs = [[length, len(list(same))] for length, same in itertools.groupby(edges)]
        axes.append(draw(st.sampled_from([edges, runs]) | st.integers(1, max(extent, 1))))
    return axes


def rectilinear_chunk_grids(*, shape: Shape) -> st.SearchStrategy[RectilinearChunkGridMetadata]:
    """Rectilinear grids that cover `shape`."""
    declarations = rectilinear_chunk_shape_declarations(shape=shape)
    return declarations.map(lambda axes: RectilinearChunkGridMetadata(chunk_shapes=axes))


@st.composite
def chunk_grids(draw: st.DrawFn, *, shape: Shape) -> ChunkGridMetadata:
    """Regular grids, and also rectilinear ones while the setting `array.rectilinear_chunks` allows them."""
    if shape and setting("array", "rectilinear_chunks") and draw(st.booleans()):
        return draw(rectilinear_chunk_grids(shape=shape))
    return RegularChunkGridMetadata(chunk_shape=draw(chunk_shapes(shape=shape)))


def chunks_param_from_rectilinear(meta: RectilinearChunkGridMetadata) -> list[int | list[int]]:
    """A rectilinear grid, as `chunks=` takes it."""
    return [axis if isinstance(axis, int) else list(axis) for axis in meta.chunk_shapes]
