"""Downsampling, with TensorStore as the oracle."""

import collections
import tracemalloc

import numpy as np
import pytest
from support.watched import WatchedStore

import zarr
from zarr.storage import MemoryStore

tensorstore = pytest.importorskip("tensorstore")

METHODS = ["mean", "max", "min", "mode", "stride"]
TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SHAPE = (7, 10, 41)


def oracle(values, factors, method, key=...):
    return tensorstore.downsample(tensorstore.array(values)[key], list(factors), method).read().result()


def hard_values(dtype):
    """Few different values, so that there are ties, and for integers those at which sums overflow."""
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.choice(np.array([low, low + 1, 2, 3, high - 1, high], dtype), SHAPE)
        values[:2], values[-3:] = high, low
        return values
    choices = rng.standard_normal(5) + (1j * rng.standard_normal(5) if dtype.kind == "c" else 0)
    return rng.random(SHAPE) < 0.5 if dtype.kind == "b" else rng.choice(choices, SHAPE).astype(dtype)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", TYPES)
def test_every_method_and_type(dtype, method):
    values = hard_values(dtype)
    view = zarr.create_array({}, data=values, chunks=(4, 5, 16)).lazy
    if values.dtype.kind == "c" and method in ("max", "min"):
        with pytest.raises(TypeError, match=f"have no {method}"):
            view.downsample(2, method)
        return
    for factors in [(2, 2, 2), (1, 3, 2), (1, 1, 1), (1, 2, 20), (9, 10, 30)]:
        got, expected = view.downsample(factors, method).result(), oracle(values, factors, method)
        if method == "mean" and values.dtype.kind in "fc" and np.prod(factors) > 64:
            # Large blocks are added up in double precision, which TensorStore does not do.
            np.testing.assert_allclose(got, expected, atol=100 * np.finfo(dtype).eps, strict=True)
        else:
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_the_types_of_machine_learning(name, method):
    dtype = getattr(pytest.importorskip("ml_dtypes"), name)
    values = (np.random.default_rng(0).integers(-7, 8, (9, 11)) * 0.9).astype(dtype)
    got = zarr.create_array({}, data=values, chunks=(4, 4)).lazy.downsample((2, 3), method).result()
    assert got.dtype == dtype
    np.testing.assert_array_equal(got.astype("f4"), oracle(values, (2, 3), method).astype("f4"))


@pytest.mark.parametrize("method", METHODS)
def test_values_that_are_not_finite(method):
    choices = [np.nan, np.inf, -np.inf, 1, 2, 3e38]
    values = np.array([[a, b] for a in choices for b in choices], "f4")
    got = zarr.array(values).lazy.downsample((1, 2), method).result()
    np.testing.assert_array_equal(got, oracle(values, (1, 2), method), strict=True)


def test_nan_is_the_mode_only_of_a_block_with_nothing_else():
    values = np.array([np.nan, np.nan, 1, np.nan, np.nan, np.nan])
    np.testing.assert_array_equal(zarr.array(values).lazy.downsample(3, "mode"), [1, np.nan])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i8", "u8"])
def test_sums_that_only_just_fit(dtype):
    limits = np.iinfo(dtype)
    for unused in (0, 1, 2, 3, 4, limits.bits - 2, limits.bits - 1):
        for top in {limits.max >> unused, limits.min >> unused}:
            values = np.full(400, top, dtype)
            values[200::3] = top - 1 if top > 0 else top + 1
            view = zarr.array(values).lazy
            for factor in (2, 7, 8, 64, 127, 200):
                np.testing.assert_array_equal(view.downsample(factor), oracle(values, [factor], "mean"))


def test_another_byte_order():
    values = hard_values("u2")
    view = zarr.create_array({}, data=values.astype(">u2"), zarr_format=2).lazy
    np.testing.assert_array_equal(view.downsample(2), oracle(values, (2, 2, 2), "mean"))


@pytest.mark.parametrize("method", METHODS)
def test_blocks_start_at_the_corner_of_a_crop_or_at_its_offset(method):
    values, key, factors = hard_values("u1"), np.s_[1:6, 3:, 5:39], (2, 4, 3)
    crop = zarr.create_array({}, data=values, chunks=(4, 5, 16)).lazy[key]
    np.testing.assert_array_equal(crop.downsample(factors, method), oracle(values[key], factors, method))
    kept = crop.downsample(factors, method, offset=(1, 3, 5))
    np.testing.assert_array_equal(kept, oracle(values, factors, method, key))


@pytest.mark.parametrize("key", [..., np.s_[8:, 20:], np.s_[::-1]], ids=["whole", "crop", "flipped"])
def test_each_chunk_is_fetched_once(key, monkeypatch):
    monkeypatch.setattr("zarr.views.downsampled._TILE_BYTES", 1000)
    store, values = WatchedStore(MemoryStore()), np.arange(1, 3601, dtype="i4").reshape(60, 60)
    view = zarr.create_array(store, data=values, chunks=(10, 15)).lazy[key].downsample(2)
    store.forget()
    np.testing.assert_array_equal(view, oracle(values[key], (2, 2), "mean"))
    assert set(collections.Counter(key for key in store.log["reads"] if "c/" in key).values()) == {1}


def test_scattered_results_need_only_their_chunks():
    store = WatchedStore(MemoryStore())
    view = zarr.create_array(store, data=np.ones((60, 60)), chunks=(10, 10)).lazy.downsample(2)
    store.forget()
    assert view[[0, 29], [29, 0]].result().tolist() == [1, 1] and view[::25, 0].result().tolist() == [1, 1]
    assert {key for key in store.log["reads"] if "c/" in key} == {"c/0/5", "c/5/0", "c/0/0"}


@pytest.mark.parametrize("chunks", [(500, 500), (1001, 1003)])
def test_memory_does_not_grow_with_the_source(chunks):
    array = zarr.create_array({}, shape=(8000, 8000), chunks=chunks, dtype="f8", fill_value=3)
    tracemalloc.start()
    try:
        with zarr.config.set({"threading.max_workers": 2}):
            assert (array.lazy.downsample((100, 3), "max").result() == 3).all()
        assert tracemalloc.get_traced_memory()[1] < array.nbytes / 5
    finally:
        tracemalloc.stop()


def test_factors_by_name_and_what_is_refused():
    view = zarr.create_array({}, shape=(3, 9, 0), dtype="u1", dimension_names=["c", "y", "x"]).lazy
    small = view.downsample({"y": 2, "x": 2})
    assert (small.result().shape, small.dimension_names) == ((3, 5, 0), ("c", "y", "x"))
    for arguments, error, words in [
        (((2, 2),), ValueError, "each axis"),
        ((0,), ValueError, "positive"),
        ((1.5,), TypeError, "integers"),
        (({"z": 2},), ValueError, "'z' does not name"),
        ((2, "median"), ValueError, "method must be one of"),
    ]:
        with pytest.raises(error, match=words):
            view.downsample(*arguments)
    text = zarr.array(np.array(["a", "b", "c"], "T")).lazy
    assert text.downsample(2, "stride").result().tolist() == ["a", "c"]
    with pytest.raises(TypeError, match="have no mean"):
        text.downsample(2)
