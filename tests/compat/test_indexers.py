import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from zarr.core.indexing import BasicIndexer, OrthogonalIndexer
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
