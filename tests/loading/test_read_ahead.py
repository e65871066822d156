"""`Array.read_ahead`, against the plain loop."""

import asyncio
import itertools
import math
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from support.layouts import arrays, quick
from support.watched import WatchedStore

import zarr
from zarr.api import asynchronous
from zarr.errors import CorruptChunkError
from zarr.storage import MemoryStore, WrapperStore

DATA = np.arange(40 * 25, dtype="i4").reshape(40, 25) + 1


def keys_for(shape):
    kinds = [npst.basic_indices(shape, allow_newaxis=True), npst.arrays(bool, shape).filter(np.ndim)]
    if shape and all(shape):
        kinds += [
            npst.integer_array_indices(shape),
            st.lists(st.integers(-shape[0], shape[0] - 1), min_size=1),
        ]
    return st.lists(st.one_of(kinds), max_size=8)


class StuckStore(WrapperStore):
    """Never answers for a chunk but the first, until it is `opened`."""

    def __init__(self, store):
        super().__init__(store)
        self.asked, self.cancelled, self.opened = threading.Event(), threading.Event(), threading.Event()

    async def get(self, key, prototype, byte_range=None):
        try:
            while key.startswith("c/") and key != "c/0/0" and not self.opened.is_set():
                self.asked.set()
                await asyncio.sleep(0.001)
        except asyncio.CancelledError:
            self.cancelled.set()
            raise
        return await super().get(key, prototype, byte_range)


@pytest.fixture
def stuck():
    store = MemoryStore()
    zarr.create_array(store, data=DATA, chunks=(1, 25))
    return zarr.open_array(StuckStore(store))


@quick(40)
@given(st.data(), arrays(), st.sampled_from([1, 1000]))
def test_any_selections_of_any_layout(data, drawn, chunks_of_room):
    array, model = drawn
    keys = data.draw(keys_for(model.shape))
    chunk = array.chunks if array._chunk_grid.is_regular else model.shape
    results = list(array.read_ahead(iter(keys), chunks_of_room * math.prod(chunk) * model.itemsize))
    assert len(results) == len(keys)
    for got, key in zip(results, keys):
        np.testing.assert_array_equal(got, array.read(key), strict=True)
        np.testing.assert_array_equal(got, model[key])
        assert type(got) is type(array.read(key))
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(results, 2))


@pytest.mark.parametrize(("max_mem", "most_ahead"), [(100, 3), (1000, 16), ("1GiB", 512)])
def test_an_endless_source_is_taken_only_as_far_as_the_bound(max_mem, most_ahead):
    a, taken = zarr.create_array({}, data=DATA, chunks=(1, 25)), itertools.count()
    results = a.read_ahead((n * 7 % 40 for n in taken), max_mem)
    np.testing.assert_array_equal(list(itertools.islice(results, 50)), DATA[np.arange(50) * 7 % 40])
    assert 50 < next(taken) <= 50 + most_ahead


def test_selections_of_one_group_share_their_chunks():
    store = WatchedStore(MemoryStore())
    a = zarr.create_array(store, data=DATA, chunks=(20, 25))
    store.forget()
    np.testing.assert_array_equal(list(a.read_ahead(range(40))), DATA)
    assert sorted(key for key in store.log["reads"] if key.startswith("c/")) == ["c/0/0", "c/1/0"]


def test_a_selection_larger_than_the_bound_is_not_read_ahead(stuck):
    results = stuck.read_ahead([0, slice(None), 3], 200)
    np.testing.assert_array_equal(next(results), DATA[0])
    assert not stuck.store.asked.wait(0.05)
    stuck.store.opened.set()
    assert [part.tolist() for part in results] == [DATA.tolist(), DATA[3].tolist()]


def test_a_source_may_reuse_its_index_array():
    def keys():
        rows = np.zeros(2, np.intp)
        for first in range(5):
            rows[:] = first, first + 9
            yield rows

    results = zarr.create_array({}, data=DATA, chunks=(4, 5)).read_ahead(keys())
    np.testing.assert_array_equal(list(results), [DATA[[first, first + 9]] for first in range(5)])


def test_fields_are_selected():
    values = np.array([(n, n / 2) for n in range(6)], [("n", "i2"), ("half", "f4")])
    a = zarr.create_array({}, data=values, chunks=(4,), zarr_format=2)
    halves, one = a.read_ahead(["half", (3, "n")])
    assert halves.tolist() == values["half"].tolist() and one == 3


def test_leaving_the_loop_cancels_what_is_being_read(stuck):
    for _ in stuck.read_ahead(range(40), 200):
        assert stuck.store.asked.wait(30)
        break
    assert stuck.store.cancelled.wait(30)


def test_closing_waits_for_the_end_of_the_reads(stuck):
    results = stuck.read_ahead(range(40), 200)
    next(results)
    assert stuck.store.asked.wait(30)
    results.close()
    assert stuck.store.cancelled.is_set()


async def test_leaving_an_asynchronous_loop_cancels_too(stuck):
    async with asyncio.timeout(30):
        async for _ in stuck.async_array.read_ahead(range(40), 200):
            while not stuck.store.asked.is_set():
                await asyncio.sleep(0.001)
            break
        while not stuck.store.cancelled.is_set():
            await asyncio.sleep(0.001)


async def test_a_wait_that_times_out_loses_no_result(stuck):
    results = stuck.async_array.read_ahead([5, 6])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(results), 0.01)
    stuck.store.opened.set()
    np.testing.assert_array_equal([part async for part in results], DATA[5:7])


def failing_source():
    yield from range(3)
    raise KeyError("the source")


ERRORS = [
    (lambda: [0, 1, 2, 40, 3], IndexError, "Selection 3: .*40"),
    (lambda: [0, 1, 2, 1.5], IndexError, "Selection 3"),
    (lambda: [0, 1, 2, 39, 3], CorruptChunkError, "c/9/0"),
    (failing_source, KeyError, "the source"),
]


@pytest.fixture
def damaged(tmp_path):
    array = zarr.create_array(tmp_path, data=DATA, chunks=(4, 25))
    (tmp_path / "c/9/0").write_bytes(b"junk")
    return array


@pytest.mark.parametrize("max_mem", [400, 600, "1MiB"])
@pytest.mark.parametrize(("source", "error", "message"), ERRORS)
def test_an_error_comes_at_its_own_item(damaged, source, error, message, max_mem):
    results = damaged.read_ahead(source(), max_mem)
    np.testing.assert_array_equal([next(results) for _ in range(3)], DATA[:3])
    with pytest.raises(error, match=message):
        next(results)
    assert list(results) == []


@pytest.mark.parametrize(("source", "error", "message"), ERRORS)
async def test_an_error_comes_at_its_own_item_when_awaited(damaged, tmp_path, source, error, message):
    results = (await asynchronous.open_array(tmp_path)).read_ahead(source())
    np.testing.assert_array_equal([await anext(results) for _ in range(3)], DATA[:3])
    with pytest.raises(error, match=message):
        await anext(results)


def test_bad_arguments_are_refused_by_the_call():
    a = zarr.create_array({}, data=DATA, chunks=(4, 25))
    with pytest.raises(ValueError, match="max_mem is 399 bytes, but one chunk of the array takes 400"):
        a.read_ahead([0], 399)
    with pytest.raises(ValueError, match="device must be"):
        a.read_ahead([0], device="tpu")
    with pytest.raises(TypeError, match="not iterable"):
        a.read_ahead(3)
