"""The prepared path for small calls does what the general path does, and keeps its promises."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.layouts import AwaitedStore, quick
from support.watched import files_in

import zarr
from zarr.codecs import BloscCodec, TransposeCodec
from zarr.engine import small_calls
from zarr.errors import CorruptChunkError, StaleArrayError
from zarr.storage import MemoryStore

same = np.testing.assert_array_equal
ONES = np.ones(4, "i4")


@pytest.fixture
def taken(monkeypatch):
    """The calls that were offered to the prepared path."""
    calls = []
    for name in ("read", "write"):
        real = getattr(small_calls.SmallCalls, name)

        def noting(*arguments, real=real, name=name):
            calls.append(name)
            return real(*arguments)

        monkeypatch.setattr(small_calls.SmallCalls, name, noting)
    monkeypatch.setattr(small_calls, "enabled", True)
    return calls


def used(store, **options):
    array = zarr.create_array(store, **{"shape": (10,), "chunks": (4,), "dtype": "i4", **options})
    array[...] = 7
    return array


def part_of(length):
    starts = st.integers(0, length - 1)
    return starts | starts.flatmap(
        lambda start: st.integers(start + 1, length).map(lambda n: slice(start, n))
    )


@quick(60)
@given(
    writes=st.lists(
        st.tuples(part_of(7), part_of(5), st.integers(0, 2), st.booleans()), min_size=1, max_size=6
    ),
    options=st.sampled_from(
        [
            {},
            {"compressors": None},
            {"shards": (6, 3)},
            {"zarr_format": 2, "order": "F"},
            {"compressors": BloscCodec(), "fill_value": 1},
            {"filters": [TransposeCodec(order=(1, 0))]},
            {"config": {"write_empty_chunks": True}},
            {"zarr_format": 2, "fill_value": None},
        ]
    ),
)
def test_the_same_keys_and_values_are_stored(compiled, tmp_path_factory, taken, writes, options):
    stores = tmp_path_factory.mktemp("a"), tmp_path_factory.mktemp("b")
    layout = {"shape": (7, 5), "chunks": (3, 3), **options}
    fast, general = (used(store, **layout) for store in stores)
    taken.clear()
    for *key, top, flipped in writes:
        shape = np.empty((7, 5))[tuple(key)].shape
        value = np.asarray(np.arange(np.prod(shape, dtype=int), dtype="i4").reshape(shape) % (top + 1))
        value = np.asarray(np.flip(value)) if flipped else value
        fast[tuple(key)] = value
        with zarr.config.set({"compiled.enabled": False}):
            general.set_basic_selection(tuple(key), value)
        got, expected = fast[tuple(key)], general.oindex[tuple(key)]
        same(got, expected, strict=True)
        assert got.flags.f_contiguous == expected.flags.f_contiguous
    assert len(taken) == 2 * len(writes)
    assert files_in(stores[0]).keys() == files_in(stores[1]).keys()
    same(fast[...], general[...])


@pytest.mark.both_executors
def test_a_replaced_removed_or_shrunk_array_is_noticed(tmp_path, taken):
    array = used(tmp_path)
    array[4:8] = ONES
    zarr.open_array(tmp_path).resize((5,))
    with pytest.raises(StaleArrayError, match="shrunk"):
        array[4:8] = ONES
    array = used(tmp_path, overwrite=True)
    zarr.create_array(tmp_path, shape=(10,), dtype="f8", overwrite=True)
    with pytest.raises(StaleArrayError, match="replaced"):
        array[4:8] = ONES
    array = used(tmp_path, overwrite=True)
    (tmp_path / "zarr.json").unlink()
    with pytest.raises(StaleArrayError, match="removed"):
        array[4:8] = ONES
    assert len(taken) == 4


@pytest.mark.both_executors
def test_a_damaged_chunk_is_reported_unless_all_of_it_is_replaced(tmp_path, taken):
    array = used(tmp_path)
    for key in "12":
        (tmp_path / "c" / key).write_bytes(b"junk")
    with pytest.raises(CorruptChunkError, match="c/1"):
        array[4:6] = ONES[:2]
    assert (tmp_path / "c/1").read_bytes() == b"junk"
    array[4:8], array[8:] = ONES, ONES[:2]
    same(array[...], [7] * 4 + [1] * 6)
    assert taken.count("write") == 3


@pytest.mark.both_executors
def test_threads_that_share_chunks_keep_each_others_values(tmp_path, taken):
    array = used(tmp_path, shape=(40, 8192), chunks=(20, 4096))
    model = np.arange(40 * 8192, dtype="i4").reshape(40, 8192)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: array.__setitem__(row, model[row]), range(40)))
    same(array[...], model)
    assert taken.count("write") == 40


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
async def test_it_serves_await_too(taken, store):
    array = (await asyncio.to_thread(used, store())).async_array
    await array.setitem(slice(2, 6), ONES)
    for _ in range(3):
        assert (await array.getitem(slice(1, 4))).tolist() == [7, 1, 1]
    assert len(taken) == (4 if store is MemoryStore else 0)


async def test_a_loop_of_brief_reads_lets_other_tasks_run():
    array, other = used({}).async_array, asyncio.Event()
    await array.getitem(0)
    asyncio.get_running_loop().call_later(0.005, other.set)
    while not other.is_set():
        assert await array.getitem(0) == 7


@pytest.mark.parametrize("shards", [None, (64, 192)])
@pytest.mark.parametrize("compressors", [None, "auto", BloscCodec()], ids=["raw", "zstd", "blosc"])
@pytest.mark.parametrize("filters", [None, [TransposeCodec(order=(1, 0))]], ids=["C", "F"])
def test_a_listed_box_is_read_without_the_general_way(
    tmp_path, monkeypatch, taken, shards, compressors, filters
):
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_NS", -1)
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_ELSEWHERE_NS", -1)
    monkeypatch.setattr("zarr.runtime.latency.LONG_WAIT_SECONDS", 100)
    model = np.arange(1, 1 + 128 * 300, dtype="f8").reshape(128, 300)
    options = {"chunks": (32, 96), "shards": shards, "compressors": compressors, "filters": filters}
    array = zarr.create_array(tmp_path, data=model, **options)
    prepared = array.async_array.engine.small_calls
    array.oindex[...]
    for key in np.s_[
        (5, 7), 40, (slice(None), 299), (slice(32, 64), slice(96)), (slice(20, 110), slice(90, 200))
    ]:
        same(prepared.read(key), model[key])
    zarr.open_array(tmp_path)[:64, :192] = 0
    assert prepared.read((5, 7)) == 0
