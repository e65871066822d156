import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zarr.indexing.grid import ChunkGrid, EdgeLengths, FixedDimension, VaryingDimension, iter_grid


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.integers(1, 3), min_size=1, max_size=8), st.integers(0, 24), st.booleans())
def test_an_axis_agrees_with_a_table_of_every_element(edges, extent, fixed):
    extent = min(extent, sum(edges))
    axis = FixedDimension(edges[0], extent) if fixed else VaryingDimension(edges, extent)
    edges = [edges[0]] * 24 if fixed else edges
    owners = np.repeat(np.arange(len(edges)), edges)[:extent]
    chunks, starts, sizes = (a.tolist() for a in np.unique(owners, return_index=True, return_counts=True))

    assert axis.nchunks == len(chunks)
    assert [axis.index_to_chunk(i) for i in range(extent)] == owners.tolist()
    assert axis.indices_to_chunks(np.arange(extent)).tolist() == owners.tolist()
    assert [axis.chunk_offset(c) for c in chunks] == starts
    assert [axis.data_size(c) for c in chunks] == sizes
    assert [axis.chunk_size(c) for c in chunks] == edges[: len(chunks)]
    assert fixed or axis.offsets.tolist() == starts


def test_edge_lengths_behave_as_the_tuple_of_them():
    edges = EdgeLengths([2, (2, 2), [5, 1], np.int64(1)])
    assert edges.runs == ((2, 3), (5, 1), (1, 1))
    assert edges == (2, 2, 2, 5, 1) and edges != (2, 2)
    assert (len(edges), edges.total, edges[-2], edges[2:4]) == (5, 12, 5, (2, 5))
    assert repr(edges) == "(2, 2, 2, 5, 1)"
    assert hash(edges) == hash(EdgeLengths(edges))


def test_vast_grids_cost_nothing():
    grid = ChunkGrid.from_sizes((10**15, 10**15), ([(1, 10**15 - 7), 7], 1))
    axis = grid.dimensions[0]
    assert grid.get_nchunks() == (10**15 - 6) * 10**15
    assert axis.indices_to_chunks(np.array([5, 10**15 - 1])).tolist() == [5, 10**15 - 7]
    assert axis.chunks_to_offsets(np.array([10**15 - 7])).tolist() == [10**15 - 7]
    assert list(itertools.islice(grid.all_chunk_coords(), 2)) == [(0, 0), (0, 1)]
    assert len(repr(grid)) < 200
    assert list(iter_grid((10**15, 0))) == []


def test_the_chunks_of_a_grid_tile_the_array():
    grid = ChunkGrid.from_sizes((10, 7), ([2, 3, 5, 4], 3))
    counts = np.zeros((10, 7), int)
    for chunk in grid:
        counts[chunk.slices] += 1
    assert (counts == 1).all()
    assert (grid.grid_shape, grid.chunk_sizes) == ((3, 3), ((2, 3, 5), (3, 3, 1)))
    assert (grid[2, 2].shape, grid[2, 2].codec_shape, grid[2, 2].is_boundary) == ((5, 1), (5, 3), True)
    assert grid[3, 0] is None and grid[-1, 0] is None
    assert list(grid.iter_chunk_regions(origin=(2, 2))) == [grid[2, 2].slices]
    assert pickle.loads(pickle.dumps(grid)) in {grid}


def test_only_a_regular_grid_has_a_chunk_shape():
    assert ChunkGrid.from_sizes(10, (4,)).chunk_shape == (4,)
    assert ChunkGrid.from_sizes(10, (4,))[1].slices == (slice(4, 8, 1),)
    with pytest.raises(ValueError, match="rectilinear"):
        _ = ChunkGrid.from_sizes(10, ([5, 5],)).chunk_shape


def test_growing_adds_one_chunk_and_shrinking_removes_none():
    grid = ChunkGrid.from_sizes((10, 7), ([4, 6], 3))
    assert grid.update_shape((15, 9)) == ChunkGrid.from_sizes((15, 9), ([4, 6, 5], 3))
    assert grid.update_shape((1, 1)).update_shape((10, 7)) == grid


@pytest.mark.parametrize("sizes", [(0,), ([4, 4],), ([],), ([0, 10],), ([(5, 0), 10],), (5, 5)])
def test_chunks_that_do_not_cover_the_array_are_refused(sizes):
    with pytest.raises(ValueError, match=r"(?i)chunk"):
        ChunkGrid.from_sizes((10,), sizes)


def test_the_wrong_number_of_axes_is_refused():
    grid = ChunkGrid.from_sizes((4, 4), (2, 2))
    for call in (
        lambda: grid[0],
        lambda: grid.update_shape((4,)),
        lambda: grid.all_chunk_coords(origin=(0,)),
    ):
        with pytest.raises(ValueError, match=r"ax[ie]s|coordinates"):
            call()


def test_iter_grid_selects_a_box():
    assert list(iter_grid(())) == [()]
    assert list(iter_grid((3, 4), origin=(1, 2), selection_shape=(2, 1))) == [(1, 2), (2, 2)]
    assert list(iter_grid((2, 5000))) == list(np.ndindex(2, 5000))
    with pytest.raises(IndexError, match="outside"):
        iter_grid((3, 4), origin=(1, 2), selection_shape=(2, 3))
