"""Generated chains of indexing, transposing, joining and casting, with NumPy as the oracle."""

import pickle

import numpy as np
import pytest
from support.effort import scaled

import zarr
from zarr.indexing.grid import FixedDimension
from zarr.views.mapping import IndexMap


def random_key(rng, shape):
    """Anything that NumPy takes. The index arrays of one key can be broadcast together."""
    items, axis, count = [], 0, int(rng.integers(1, 5))
    has_dots = has_mask = has_array = False
    while axis < len(shape) and rng.random() < 0.9:
        length, choice = shape[axis], rng.random()
        if choice < 0.08:
            items.append(None)
            continue
        if choice < 0.14 and not has_dots:
            items.append(...)
            axis, has_dots = axis + int(rng.integers(len(shape) - axis + 1)), True
            continue
        if choice < 0.26 and length:
            items.append(int(rng.integers(-length, length)))
        elif choice < 0.48 and length and not has_mask:
            block = [(count,), (count,), (1,), (2, 1), (2, count)][rng.integers(5)]
            items.append(rng.integers(-length, length, block))
            has_array = True
        elif choice < 0.55 and not (has_mask or has_array):
            items.append(rng.random(shape[axis : axis + int(rng.integers(1, 3))]) < 0.7)
            axis, has_mask = axis + items[-1].ndim - 1, True
        else:
            ends = [None if rng.random() < 0.7 else int(rng.integers(-length - 1, length + 2)) for _ in "ab"]
            items.append(slice(*ends, int(rng.choice([1, 1, 1, -1, 2, -2, 3]))))
        axis += 1
    items += [slice(None)] * (len(shape) - axis) * has_dots
    return tuple(items)


def at(values, key):
    return np.asarray(values[key])


def test_a_map_of_indices_composes_as_numpy_does():
    rng = np.random.default_rng(0)
    for _ in range(scaled(600)):
        shape = tuple(rng.integers(1, 7, rng.integers(5)).tolist())
        source = expected = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        mapping = IndexMap.identity(shape)
        for _ in range(4):
            if rng.random() < 0.25:
                axes = rng.permutation(expected.ndim).tolist()
                mapping, expected = mapping.transposed(axes), expected.transpose(axes)
            else:
                key = random_key(rng, expected.shape)
                mapping, expected = mapping[key], at(expected, key)
            assert mapping.shape == expected.shape
            if not expected.size:
                break
            assert np.array_equal(mapping.take(source), expected)
        else:
            covered = np.zeros(expected.shape, int)
            for piece in mapping.split({axis: FixedDimension(2, n) for axis, n in enumerate(shape)}):
                covered[piece.key] += 1
                assert np.array_equal(piece.mapping.take(source), expected[piece.key])
                for axis, cell in piece.cell.items():
                    assert np.all(piece.mapping.indices(axis) // 2 == cell)
            assert (covered == 1).all()


def random_view(rng, casts):
    """A view, its values, and the arrays behind it. Each stored value is its place among all of theirs."""
    arrays = []

    def new(shape):
        start, chunks = sum(a.size for a in arrays), tuple(rng.integers(1, 5, len(shape)).tolist())
        values = np.arange(start, start + np.prod(shape, dtype=int), dtype="i4").reshape(shape)
        shards = tuple(2 * n for n in chunks) if shape and rng.random() < 0.3 else None
        arrays.append(zarr.create_array({}, data=values, chunks=chunks, shards=shards, compressors=None))
        return arrays[-1].lazy, values

    view, expected = new(tuple(rng.integers(2, 7, rng.integers(5)).tolist()))
    for choice in rng.random(4):
        if choice < 0.15:
            axes = rng.permutation(view.ndim)
            view, expected = view.transpose(axes), expected.transpose(axes)
        elif choice < 0.35 and view.ndim < 5 and view.size < 200:
            name = "concatenate" if view.ndim and rng.random() < 0.6 else "stack"
            axis, (other, values) = int(rng.integers(view.ndim + (name == "stack"))), new(view.shape)
            view = getattr(zarr, name)([other, view], axis)
            expected = getattr(np, name)([values, expected], axis)
        elif choice < 0.42 and casts:
            view, expected = view.astype("f8"), expected.astype("f8")
        else:
            key = random_key(rng, view.shape)
            view, expected = view[key], at(expected, key)
    return view, expected, arrays


@pytest.mark.parametrize("seed", range(scaled(2)))
def test_a_chain_reads_what_numpy_gives(seed, monkeypatch):
    monkeypatch.setattr("zarr.views.cast._TILE_BYTES", 64)
    rng = np.random.default_rng(seed)
    for _ in range(80):
        view, expected, _ = random_view(rng, casts=True)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(view)).result(), expected, strict=True)
        assert len(view.chunks) == len(view.dimension_names) == view.ndim


@pytest.mark.parametrize("seed", range(scaled(2)))
def test_a_chain_writes_to_its_own_elements_and_no_others(seed):
    rng = np.random.default_rng(seed)
    for _ in range(60):
        view, places, arrays = random_view(rng, casts=False)
        expected = np.arange(sum(array.size for array in arrays))
        view[...] = expected[places] = -1 - places
        assert np.array_equal(np.concatenate([np.ravel(array[...]) for array in arrays]), expected)


def test_any_part_of_a_downsampled_chain_is_that_part_of_the_whole():
    tensorstore, rng = pytest.importorskip("tensorstore"), np.random.default_rng(0)
    for _ in range(scaled(100)):
        view, values, _ = random_view(rng, casts=True)
        if view.size and view.ndim:
            factors, offset = rng.integers(1, 4, (2, view.ndim)).tolist()
            moved = tensorstore.array(values).translate_to[offset]
            expected = tensorstore.downsample(moved, factors, "max").read().result()
            key = random_key(rng, expected.shape)
            got = view.downsample(factors, "max", offset=offset)[key].result()
            np.testing.assert_array_equal(got, at(expected, key), strict=True)
