import collections
import math
import tracemalloc

import numcodecs
import numpy as np
import pytest
import tensorstore
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import in_forks
from support.watched import WatchedStore, files_in

import zarr
from zarr.storage import LocalStore, MemoryStore
from zarr.tools.tasks.blocks import plan_passes

MAPS = np.arange(24 * 12 * 12, dtype="f4").reshape(24, 12, 12)


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(0, 14), max_size=3).map(tuple))
    old, new = (tuple(draw(st.sampled_from([1, 2, 3, 5, 16])) for _ in shape) for _ in "12")
    return shape, old, new, draw(st.sampled_from([1, 1, 2, 100]))


@settings(derandomize=True, max_examples=80, deadline=None)
@given(layouts(), st.booleans())
def test_any_chunks_become_any_others(layout, sparse):
    shape, old, new, room = layout
    data = np.arange(math.prod(shape), dtype=">i2").reshape(shape)
    data = np.where(data % 11 == 3, data, 0) if sparse else data
    max_mem = 6 * room * max(math.prod(old), math.prod(new))
    result = zarr.rechunk(zarr.create_array({}, data=data, chunks=old), {}, chunks=new, max_mem=max_mem)
    assert result.chunks == new
    np.testing.assert_array_equal(result[...], data)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.tuples(*[st.integers(1, 3000)] * 3), min_size=1, max_size=4), st.integers(1, 50))
def test_blocks_fit_in_memory_and_never_cut_a_new_chunk(axes, room):
    shape, old, new = zip(*axes)
    max_mem = 3 * room * max(math.prod(map(min, shape, unit)) for unit in (old, new))
    passes = plan_passes(shape, old, new, 1, max_mem)
    assert all(3 * math.prod(block) <= max_mem for block in passes)
    for block, unit in zip(passes, (old, new)[-len(passes) :]):
        assert all(n % size == 0 or n == extent for n, size, extent in zip(block, unit, shape))


@pytest.mark.parametrize(("max_mem", "intermediate"), [("1MiB", False), (6000, True)])
def test_maps_become_time_series_and_each_map_is_read_once(tmp_path, max_mem, intermediate):
    store, out = WatchedStore(MemoryStore()), WatchedStore(LocalStore(tmp_path))
    maps = zarr.create_array(store, data=MAPS, chunks=(1, 12, 12))
    store.forget()
    series = zarr.rechunk(maps, out, chunks=(24, 2, 2), max_mem=max_mem)
    reads = collections.Counter(key for key in store.log["reads"] if key.startswith("c/"))
    assert list(reads.values()) == [1] * 24
    np.testing.assert_array_equal(series[...], MAPS)
    assert not zarr.verify(series).problems
    assert any(".d/c" in key for key in out.log["reads"]) == intermediate


def test_memory_stays_within_the_bound(tmp_path):
    data = np.random.default_rng(0).integers(0, 256, (128, 512, 512), "u1")
    maps = zarr.create_array(tmp_path / "maps", data=data, chunks=(1, 512, 512))
    zarr.rechunk(maps[:2], {}, chunks=(2, 64, 64))

    def measure():
        zarr.config.set({"threading.max_workers": 2, "async.concurrency": 2})
        tracemalloc.start()
        zarr.rechunk(maps, tmp_path / "series", chunks=(128, 32, 32), max_mem="8MiB")
        return tracemalloc.get_traced_memory()[1]

    # In a child, without the threads that earlier tests left in the pool: each keeps its working memory.
    (peak,) = in_forks(measure)
    series = zarr.open_array(tmp_path / "series")
    # Half of the array: the bound, and the engine's own working memory, most of which is never touched.
    assert peak < 16 << 20
    np.testing.assert_array_equal(series[...], data)


def test_shards_and_codecs_change_and_tensorstore_reads_them(tmp_path):
    maps = zarr.create_array({}, data=MAPS, chunks=(1, 12, 12), zarr_format=2, filters=numcodecs.Delta("f4"))
    options = {"chunks": (24, 1, 1), "shards": (24, 4, 4), "compressors": "gzip", "zarr_format": 3}
    series = zarr.rechunk(maps, tmp_path / "a", **options, max_mem=6000, temp_store=tmp_path / "temp")
    assert (series.shards, series.compressors[0].to_dict()["name"]) == ((24, 4, 4), "gzip")
    assert files_in(tmp_path / "temp") == {}
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{tmp_path}/a/"}}
    np.testing.assert_array_equal(tensorstore.open(spec).result().read().result(), MAPS)
    back = zarr.rechunk(series, tmp_path / "b.zip", chunks=(1, 12, 12), max_mem=6000)
    assert back.shards is None
    np.testing.assert_array_equal(zarr.open(tmp_path / "b.zip", mode="r")[...], MAPS)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_text_goes_through_the_intermediate(zarr_format):
    words = np.arange(144).reshape(12, 12).astype("T")
    rows = zarr.create_array({}, data=words, chunks=(1, 12), zarr_format=zarr_format)
    assert zarr.rechunk(rows, {}, chunks=(12, 1), max_mem=5000)[...].tolist() == words.tolist()


def test_uneven_chunks_on_either_side():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        uneven = zarr.rechunk(MAPS, {}, chunks=[[1, 20, 3], [5, 7], [12]])
        np.testing.assert_array_equal(zarr.rechunk(uneven, {}, chunks=(5, 5, 5))[...], MAPS)


def test_refusals():
    group = zarr.create_group({})
    maps = group.create_array("maps", data=MAPS, chunks=(1, 12, 12))
    with pytest.raises(ValueError, match="needs max_mem=1728"):
        zarr.rechunk(maps, {}, chunks=(2, 2, 2), max_mem=1000)
    with pytest.raises(ValueError, match=r"'maps'.*names of dimensions"):
        zarr.rechunk(group, {}, chunks=(2,))
    with pytest.raises(TypeError, match="name="):
        zarr.rechunk(maps, group, chunks=(2, 2, 2))
    with pytest.raises(ValueError, match="overlap"):
        zarr.rechunk(maps, group, name="maps", chunks=(2, 2, 2), overwrite=True)


def test_shards_stay_with_new_chunks_only_on_request():
    group = zarr.create_group({})
    maps = group.create_array("maps", data=MAPS, chunks=(1, 6, 6), shards=(4, 12, 12))
    zarr.copy(maps, group, "plain", chunks=(2, 4, 4))
    zarr.copy(maps, group, "kept", chunks=(2, 4, 4), shards="keep")
    assert (group["plain"].shards, group["kept"].shards) == (None, (4, 12, 12))
    np.testing.assert_array_equal(group["kept"][...], MAPS)
