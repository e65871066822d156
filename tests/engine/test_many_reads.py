"""`read_many` and the chunk cache give what a plain loop gives, and do each chunk's work once."""

import asyncio
import collections
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support.layouts import AwaitedStore, arrays, quick

import zarr
from zarr.codecs import ZstdCodec
from zarr.errors import CorruptChunkError
from zarr.storage import MemoryStore

same = np.testing.assert_array_equal
VOLUME = np.arange(1, 1 + 8 * 12 * 10, dtype="i4").reshape(8, 12, 10)
LAYOUTS = pytest.mark.parametrize("layout", [{}, {"shards": (4, 12, 10)}], ids=["chunks", "shards"])


def keys_for(shape):
    fancy = npst.integer_array_indices(shape) if shape and all(shape) else st.nothing()
    return npst.basic_indices(shape, allow_newaxis=True) | fancy | npst.arrays(bool, shape).filter(np.ndim)


@pytest.fixture
def cache():
    zarr.clear_cache()
    with zarr.config.set({"cache.max_bytes": "1MiB"}):
        yield


@pytest.mark.parametrize("max_bytes", [0, 2000, "1MiB"])
@quick(40)
@given(st.data(), arrays())
def test_any_selections_of_any_layout(max_bytes, data, drawn):
    array, model = drawn
    keys = data.draw(st.lists(keys_for(model.shape), max_size=5))
    with zarr.config.set({"cache.max_bytes": max_bytes}):
        for _ in range(2):
            results = array.read_many(keys)
            assert len(results) == len(keys)
            for key, result in zip(keys, results):
                same(result, model[key])
                same(array[key], model[key])
                if np.ndim(result):
                    result[...] = 0
            for key in keys[:1]:
                array[key] = model[key] = 5


@LAYOUTS
def test_each_chunk_is_fetched_once_and_neighbours_together(http, layout):
    zarr.create_array(http.root, data=VOLUME, chunks=(2, 4, 5), **layout)
    array = zarr.open_array(http.url, mode="r")
    keys = [np.s_[1:3, 2], np.s_[0, :5], np.s_[[0, 1], [1, 7], 2], np.s_[1:3, 2]]
    results = array.read_many(keys)
    counts = collections.Counter(r.key for r in http.take_requests() if r.key.startswith("c/"))
    assert set(counts.values()) == {2 if layout else 1}
    assert not np.shares_memory(results[0], results[3])
    for key, result in zip(keys, results):
        same(result, VOLUME[key])


def test_out_is_filled():
    array, keys = (
        zarr.create_array({}, data=VOLUME, chunks=(3, 5, 4)),
        [np.s_[n, n : n + 4] for n in range(5)],
    )
    for out in (np.empty((5, 4, 10), "f8"), [np.empty((4, 10), "i4", order="F") for _ in keys]):
        assert array.read_many(iter(keys), out=out) is out
        same(out, [VOLUME[key] for key in keys])
    same(array.read_many([(0, 0, 0), (1, 1, 1)], out=np.empty(2)), [1, VOLUME[1, 1, 1]])
    assert asyncio.run(array.async_array.read_many([(1, 1, 1)])) == [VOLUME[1, 1, 1]]


def test_fields_are_selected():
    records = np.array([(1, 2.0), (3, 4.0)], [("a", "i4"), ("b", "f8")])
    a, b, both = zarr.create_array({}, data=records, zarr_format=2).read_many(["a", ("b", 1), slice(None)])
    assert (a.tolist(), b, both.tolist()) == ([1, 3], 4.0, records.tolist())


def test_bad_input_is_refused_by_position_before_anything_is_read():
    array, out = zarr.create_array({}, data=VOLUME), np.zeros((2, 12, 10))
    with pytest.raises(IndexError, match="Selection 1: index out of bounds"):
        array.read_many([0, 8], out=out)
    with pytest.raises(ValueError, match="Selection 1: out has the shape"):
        array.read_many([0, slice(2)], out=out)
    with pytest.raises(ValueError, match="room for 2 results, but there are 3"):
        array.read_many([0, 1, 2], out=out)
    assert not out.any()


@LAYOUTS
@pytest.mark.parametrize("kind", ["folder", "memory", "awaited"])
def test_the_cache_decodes_once_and_sees_every_change(cache, tmp_path, kind, layout):
    store = {"folder": tmp_path, "memory": MemoryStore(), "awaited": AwaitedStore()}[kind]
    array = zarr.create_array(store, data=VOLUME, chunks=(4, 6, 10), **layout)
    for z in range(8):
        same(array[z], VOLUME[z])
    assert zarr.cache_info()[:3] == (12, 4, 4)
    for value in (-1, -2, 0):
        zarr.open_array(store)[3] = value
        assert (array[3] == value).all()
    zarr.open_array(store)[...] = 0
    assert not array[...].any()


def test_handles_of_one_folder_share_the_cache_but_not_across_arrays(cache, tmp_path):
    zarr.create_array(tmp_path, data=VOLUME)[...]
    zarr.open_array(tmp_path, mode="r")[...]
    assert zarr.cache_info()[:2] == (1, 1)
    stored = (tmp_path / "c/0/0/0").read_bytes()
    other = zarr.create_array(tmp_path, data=VOLUME.view("f4"), overwrite=True)
    assert (tmp_path / "c/0/0/0").read_bytes() == stored
    same(other[...], VOLUME.view("f4"), strict=True)


@LAYOUTS
def test_a_service_is_asked_for_the_version_unless_an_age_is_allowed(cache, http, layout):
    writer = zarr.create_array(http.root, data=VOLUME, chunks=(4, 12, 10), **layout)
    array = zarr.open_array(http.url, mode="r")

    def methods_for_a_plane():
        http.take_requests()
        same(array[1], writer[1])
        return [r.method for r in http.take_requests() if r.key.startswith("c/")]

    array[0]
    assert methods_for_a_plane() == ["HEAD"]
    with zarr.config.set({"cache.max_age_seconds": 1000}):
        assert methods_for_a_plane() == []
        writer[1] = -1
        assert "GET" in methods_for_a_plane()


def test_threads_that_miss_the_same_chunk_share_one_decoding(cache, monkeypatch):
    array, decode, decoded = zarr.create_array({}, data=VOLUME), ZstdCodec.decode_exact, []
    together = threading.Barrier(4)

    def slowly(*arguments):
        decoded.append(threading.Event().wait(0.02))
        return decode(*arguments)

    monkeypatch.setattr(ZstdCodec, "decode_exact", slowly)
    with ThreadPoolExecutor(4) as threads:
        same(list(threads.map(lambda z: (together.wait(), array[z])[1], range(4))), VOLUME[:4])
    assert len(decoded) == 1


@pytest.mark.parametrize("scan", [lambda a: a[...], lambda a: [a[n] for n in range(len(a))]])
def test_a_scan_does_not_empty_the_cache(cache, scan):
    used, large = (
        zarr.create_array({}, data=np.ones((n, 1 << 14), "i4"), chunks=(1, 1 << 14)) for n in (4, 64)
    )
    used[...], used[...]
    scan(large)
    before = zarr.cache_info()
    used[...]
    assert zarr.cache_info()[:2] == (before.hits + 4, before.misses)
    assert before.nbytes <= before.max_bytes == 1 << 20


def test_a_new_working_set_takes_over_and_switching_off_frees_it(cache):
    first, second = (
        zarr.create_array({}, data=np.ones((10, 1 << 14), "i4"), chunks=(1, 1 << 14)) for _ in "12"
    )
    for array in [first] * 2 + [second] * 4:
        before = zarr.cache_info().misses
        array[:, 0]
    assert zarr.cache_info().misses == before
    with zarr.config.set({"cache.max_bytes": 0}):
        first[0]
        assert zarr.cache_info().nbytes == 0


def test_damage_is_named_and_a_bad_size_refused(cache, tmp_path):
    array = zarr.create_array(tmp_path, data=VOLUME, chunks=(2, 12, 10))
    (tmp_path / "c/2/0/0").write_bytes(b"junk")
    with pytest.raises(CorruptChunkError, match="c/2/0/0"):
        array[...]
    with zarr.config.set({"cache.max_bytes": "plenty"}), pytest.raises(ValueError, match="cache.max_bytes"):
        array[0]


class Paused(MemoryStore):
    """The first answer for a chunk is held back until `resume` is set."""

    reached = resume = None

    async def get(self, key, prototype=None, byte_range=None):
        value = await super().get(key, prototype, byte_range)
        if key == "c/0" and self.reached and not self.reached.is_set():
            self.reached.set()
            await self.resume.wait()
        return value


async def paused_read():
    array = await zarr.api.asynchronous.create_array(store := Paused(), data=np.ones(4, "i4"))
    store.reached, store.resume = asyncio.Event(), asyncio.Event()
    reading = asyncio.ensure_future(array.getitem(...))
    await store.reached.wait()
    return array, reading


async def test_a_write_during_a_read_is_seen_whatever_the_allowed_age(cache):
    with zarr.config.set({"cache.max_age_seconds": 1000}):
        array, reading = await paused_read()
        await array.setitem(..., 2)
        array.store.resume.set()
        await reading
        assert (await array.getitem(...)).tolist() == [2] * 4


async def test_a_blocking_read_does_not_wait_for_ever_for_a_task_of_its_own_loop(cache, monkeypatch):
    monkeypatch.setattr("zarr.engine.cache._LONGEST_WAIT_SECONDS", 0.01)
    array, reading = await paused_read()
    assert zarr.Array(array)[...].tolist() == [1] * 4
    array.store.resume.set()
    await reading


def test_shards_that_are_fetched_whole_stay_within_the_bound_on_bytes():
    class Counting(MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            whole = byte_range is None and key.startswith("c/")
            running.append(running[-1] + whole)
            await asyncio.sleep(0.001)
            running.append(running[-1] - whole)
            return await super().get(key, prototype, byte_range)

    running = [0]
    array = zarr.create_array(Counting(), data=np.ones((160, 64), "i8"), chunks=(8, 8), shards=(8, 32))
    with zarr.config.set({"async.max_bytes_in_flight": 3 * 8 * 32 * 8}):
        assert array[:, :40].all()
    assert 0 < max(running) <= 3


@pytest.mark.both_executors
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "key",
    [
        lambda i: np.s_[:, i % 7, i % 9],
        lambda i: np.s_[i % 5, 1:6:2, -1 - i % 9],
        lambda i: np.s_[::-1, np.int16(i % 7)],
        lambda i: np.s_[i % 5, i % 7, i % 9],
        lambda i: np.s_[i % 5],
        lambda i: np.s_[1:3, :0, i % 9],
        lambda i: np.s_[i % 5 :, 2],
        lambda i: np.s_[:, 2:4],
    ],
)
def test_many_selections_that_differ_in_their_integers(tmp_path, key, order):
    values, keys = np.arange(315).reshape(5, 7, 9), [key(i) for i in range(40)]
    array = zarr.create_array(tmp_path, data=values, chunks=(2, 3, 4), config={"order": order})
    results = array.read_many(keys)
    for each, result in zip(keys, results, strict=True):
        assert type(result) is type(values[each]) and np.array_equal(result, values[each])
        assert result.flags[order] and not np.may_share_memory(
            result, results[0] if result is not results[0] else 0
        )
    with pytest.raises(IndexError, match="Selection 40"):
        array.read_many([np.s_[:, 1, 1]] * 40 + [np.s_[:, 1, 9]])


@pytest.mark.both_executors
@pytest.mark.parametrize(
    "layout", [{}, {"shards": (8, 6, 6)}, {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))]}]
)
def test_scrolling_through_cached_chunks_sees_each_change(tmp_path, layout, monkeypatch):
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_NS", 0)
    values = np.arange(1, 961, dtype=">i4").reshape(8, 12, 10)
    array = zarr.create_array(tmp_path, data=values, chunks=(4, 3, 3), **layout)
    zarr.clear_cache()
    with zarr.config.set({"cache.max_bytes": "1MiB"}):
        for _ in range(2):
            for z in range(8):
                assert np.array_equal(array[z, 1:, ::2], values[z, 1:, ::2])
            assert zarr.cache_info().hits >= 6 * 12
            time.sleep(0.02)
            zarr.open_array(tmp_path)[7, 5, 4] = values[7, 5, 4] = -values[7, 5, 4]
            assert np.array_equal(array[7, 1:, ::2], values[7, 1:, ::2])


@pytest.mark.both_executors
@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "layout", [{}, {"shards": (8, 6, 6)}, {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))]}]
)
def test_scrolling_decodes_each_chunk_once(cache, tmp_path, layout, is_sparse, monkeypatch):
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_NS", 0)
    values = np.arange(1, 1201, dtype="i4").reshape(12, 10, 10)
    values[4:8, :3, :3] *= not is_sparse
    array = zarr.create_array(tmp_path, data=values, chunks=(4, 3, 3), **layout)
    for z in range(12):
        for key in np.s_[z, :4], np.s_[z]:
            assert np.array_equal(array[key], values[key])
    # An absent chunk of a shard may be cached too.
    hits, misses, held, *_ = zarr.cache_info()
    assert array.nchunks - is_sparse <= misses == held <= array.nchunks
    assert 12 * (8 + 16) - 8 * is_sparse <= hits + misses <= 12 * (8 + 16)
