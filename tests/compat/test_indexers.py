import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import zarr
from zarr.core.buffer import default_buffer_prototype
from zarr.core.indexing import BasicIndexer, OrthogonalIndexer
from zarr.core.sync import sync
from zarr.errors import NegativeStepError
from zarr.experimental import ChunkGrid
from zarr.testing import strategies as zst

GRID = ChunkGrid.from_sizes((10, 7), (4, 3))


def assembled(indexer, values, grid):
    out = np.full(indexer.shape, -1)
    for coordinates, in_chunk, in_out, complete in indexer:
        chunk = values[(*grid[coordinates].slices, ...)]
        out[in_out] = np.squeeze(chunk[in_chunk], indexer.drop_axes)
        assert not complete or np.size(chunk[in_chunk]) == chunk.size
    return out


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.data(), npst.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=7))
def test_the_projections_make_up_the_selection(data, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    grid = ChunkGrid.from_sizes(
        shape, data.draw(zst.chunk_shapes(shape=shape) | zst.rectilinear_chunks(shape=shape))
    )
    key = data.draw(zst.basic_indices(shape=shape))
    np.testing.assert_array_equal(assembled(BasicIndexer(key, shape, grid), values, grid), values[key])
    key, numpy_key = data.draw(zst.orthogonal_indices(shape=shape))
    indexer = OrthogonalIndexer(key, shape, grid)
    np.testing.assert_array_equal(assembled(indexer, values, grid), values[numpy_key])


def read(array, indexer, out=None):
    prototype = default_buffer_prototype()
    out = None if out is None else prototype.nd_buffer(out)
    return sync(array._async_array._get_selection(indexer, prototype=prototype, out=out))


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.data(), npst.array_shapes(min_dims=0, max_dims=3, max_side=7))
def test_an_array_reads_what_an_indexer_selects(data, shape):
    values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    array = zarr.create_array({}, data=values, chunks=data.draw(zst.chunk_shapes(shape=shape)))
    key = data.draw(zst.basic_indices(shape=shape))
    np.testing.assert_array_equal(read(array, BasicIndexer(key, shape, array._chunk_grid)), values[key])
    key, numpy_key = data.draw(zst.orthogonal_indices(shape=shape))
    indexer = OrthogonalIndexer(key, shape, array._chunk_grid)
    np.testing.assert_array_equal(read(array, indexer), values[numpy_key])


def test_an_indexer_is_read_into_out_if_that_fits():
    values = np.arange(70).reshape(10, 7)
    array = zarr.create_array({}, data=values, chunks=(2, 3), shards=(4, 3))
    indexer, out = BasicIndexer((slice(3, 9), ...), (10, 7), array._chunk_grid), np.zeros((6, 7), int)
    read(array, indexer, out)
    np.testing.assert_array_equal(out, values[3:9])
    with pytest.raises(ValueError, match="shape"):
        read(array, indexer, out[1:])
    with pytest.raises(IndexError, match="no chunk"):
        read(array, BasicIndexer(19, (20, 7), ChunkGrid.from_sizes((20, 7), (4, 3))))


def test_an_edge_chunk_is_complete_up_to_the_edge():
    indexer = BasicIndexer((slice(6, None), 6), (10, 7), GRID)
    assert [(p.chunk_coords, p.is_complete_chunk) for p in indexer] == [((1, 2), False), ((2, 2), True)]
    assert [axis.nitems for axis in indexer.dim_indexers] == [4, 1]


@pytest.mark.parametrize(
    ("key", "error"),
    [(slice(None, None, -1), NegativeStepError), (None, IndexError), ([1], IndexError), (10, IndexError)],
)
def test_what_is_refused(key, error):
    with pytest.raises(error):
        BasicIndexer(key, (10, 7), GRID)
