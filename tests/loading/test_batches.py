"""`zarr.batches`, against indexing the same values in NumPy."""

import asyncio
import collections
import tracemalloc
import warnings

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.layouts import arrays, quick
from support.watched import WatchedStore

import zarr
from zarr.api import asynchronous
from zarr.engine import batching
from zarr.errors import CorruptChunkError, StaleArrayError
from zarr.storage import MemoryStore

ROWS = np.arange(1200 * 8, dtype="f4").reshape(1200, 8) + 1
NUMBERS = np.arange(1200)

# Most tests give little memory, to have many buffers.
pytestmark = pytest.mark.filterwarnings("ignore:A batch takes its rows from only")


def watched(data, **layout):
    store = WatchedStore(MemoryStore())
    array = zarr.create_array(store, data=data, **layout)
    store.forget()
    return array


def chunk_reads(array):
    return collections.Counter(key for key in array.store.log["reads"] if key.startswith("c/"))


def order_of(array, batch_size=50, **options):
    return [
        batch["row"].tolist() for batch in zarr.batches({"x": array, "row": NUMBERS}, batch_size, **options)
    ]


@quick(50)
@given(st.data(), arrays(min_dims=1), st.booleans(), st.booleans(), st.integers(1, 3), st.integers(1, 7))
def test_any_layout_in_any_memory(data, drawn, shuffle, drop_last, world, batch_size):
    array, model = drawn
    count = len(model)
    numbers = zarr.create_array({}, data=np.arange(count), chunks=(data.draw(st.integers(1, 9)),))
    chunk = np.prod(array.chunks if array._chunk_grid.is_regular else model.shape) * model.itemsize
    least = max(chunk, np.prod(model.shape[1:]) * model.itemsize + 8, 72)
    options = {"max_mem": int(least * data.draw(st.floats(1, 8))), "drop_last": drop_last, "seed": 3}
    assume(drop_last or -(-count // (world * batch_size)) <= count // world)

    def epoch(rank, start=0):
        source = {"x": array, "row": numbers}
        return zarr.batches(source, batch_size, shuffle, part=(rank, world), start=start, **options)

    parts = [list(epoch(rank)) for rank in range(world)]
    assert {len(part) for part in parts} == {len(epoch(0))}
    for batch in (batch for part in parts for batch in part):
        np.testing.assert_array_equal(batch["x"], model[batch["row"]].astype(array.dtype), strict=True)
    sizes = [[len(batch["row"]) for batch in part] for part in parts]
    assert all(
        set(some[:-2]) <= {batch_size} and set(some) <= set(range(1, batch_size + 1)) for some in sizes
    )
    seen = [int(row) for part in parts for batch in part for row in batch["row"]]
    if drop_last:
        assert sizes == [[batch_size] * (count // world // batch_size)] * world
        assert len(set(seen)) == len(seen)
    else:
        assert sorted(seen) == list(range(count))
    assert shuffle or seen == sorted(seen)
    start = data.draw(st.integers(0, len(parts[-1])))
    resumed = [batch["row"].tolist() for batch in epoch(world - 1, start)]
    assert resumed == [batch["row"].tolist() for batch in parts[-1][start:]]


@quick(15)
@given(st.integers(0, 1200), st.integers(1, 90), st.integers(1, 90), st.integers(1, 5), st.integers(12, 16))
def test_many_windows_hold_each_row_once(count, x_chunk, y_chunk, world, power):
    assume(not 0 < count < world)
    x = zarr.create_array({}, data=ROWS[:count], chunks=(x_chunk + 9, 8), compressors=None)
    y = zarr.create_array({}, data=NUMBERS[:count], chunks=(y_chunk + 9,), compressors=None)
    parts = [list(zarr.batches({"x": x, "y": y}, 40, True, 1, (n, world), 1 << power)) for n in range(world)]
    assert len({len(part) for part in parts}) == 1
    assert sorted(row for part in parts for batch in part for row in batch["y"]) == list(range(count))
    assert all(np.array_equal(batch["x"], ROWS[batch["y"]]) for part in parts for batch in part)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    ("x_chunks", "y_chunks", "columns", "max_mem"),
    [
        pytest.param((20, 3), 10, 8, 20_000, id="y divides x"),
        pytest.param((21, 8), 500, 1, 10_000, id="y is kept"),
        pytest.param((2, 8), 3, 7, 40_000, id="common multiple"),
        pytest.param((300, 2), 300, 1, 20_000, id="room for one buffer"),
        pytest.param((101, 8), 97, 8, 95_000, id="all fits"),
    ],
)
def test_each_chunk_is_read_once(x_chunks, y_chunks, columns, max_mem, shuffle):
    x = watched(ROWS, chunks=x_chunks)
    y = watched(np.ones((1200, columns), "u1" if columns == 1 else "u2"), chunks=(y_chunks, columns))
    assert (
        sum(len(batch["y"]) for batch in zarr.batches({"x": x, "y": y}, 64, shuffle, max_mem=max_mem)) == 1200
    )
    for array in x, y:
        assert list(chunk_reads(array).values()) == [1] * array.nchunks


@pytest.mark.parametrize("rows_per_chunk", [3, 150], ids=["listed rows", "ranges"])
@pytest.mark.parametrize("sharded", [False, True])
def test_short_and_long_chunks_are_shuffled_alike(rows_per_chunk, sharded):
    a = zarr.create_array({}, data=ROWS, chunks=(rows_per_chunk, 5), shards=(300, 10) if sharded else None)
    epoch = list(zarr.batches({"x": a, "row": NUMBERS}, 64, True, 0, max_mem=52_000))
    rows = np.concatenate([batch["row"] for batch in epoch])
    assert sorted(rows) == NUMBERS.tolist()
    np.testing.assert_array_equal(np.concatenate([batch["x"] for batch in epoch]), ROWS[rows])


def test_the_seed_decides_the_order():
    a = zarr.create_array({}, data=ROWS, chunks=(20, 8))
    orders = [order_of(a, shuffle=True, seed=seed, max_mem=30_000) for seed in (1, 1, 2, (1, 1), None, None)]
    assert orders[0] == orders[1]
    assert len({str(order) for order in orders}) == 5


def test_a_batch_mixes_many_chunks_from_all_over_the_array():
    a = zarr.create_array({}, data=ROWS, chunks=(10, 8))
    for batch in order_of(a, shuffle=True, seed=0, max_mem=30_000):
        assert len({row // 10 for row in batch}) >= 15 and np.ptp(batch) > 600
        assert np.mean(np.diff(batch) == 1) < 0.1


def test_a_buffer_of_few_chunks_gives_a_warning():
    a = zarr.create_array({}, data=ROWS, chunks=(100, 8))
    with pytest.warns(UserWarning, match="only about 2 chunks.*Raise max_mem") as caught:
        zarr.batches(a, 50, shuffle=True, max_mem=30_000)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        zarr.batches(a, 50, shuffle=True)
        zarr.batches(a, 50, max_mem=30_000)
        zarr.batches(zarr.create_array({}, data=ROWS, chunks=(10, 8)), 50, shuffle=True, max_mem=30_000)


def test_resuming_does_not_read_the_earlier_windows():
    a = watched(ROWS, chunks=(10, 8))
    rest = zarr.batches(a, 50, shuffle=True, seed=0, max_mem=12_000, start=22)
    assert len(rest) == len(list(rest)) == 2
    assert 10 <= len(chunk_reads(a)) <= 20


def test_a_part_that_is_a_row_short_has_as_many_batches():
    a = zarr.array(np.arange(9), chunks=(2,))
    parts = [[batch.tolist() for batch in zarr.batches(a, 2, part=(n, 2))] for n in range(2)]
    assert parts == [[[0, 1], [2], [3]], [[4, 5], [6, 7], [8]]]


def test_batches_are_the_consumers_own():
    a = zarr.create_array({}, data=ROWS, chunks=(20, 8))
    epoch = list(zarr.batches(a, 20, max_mem=2000))
    assert all(batch.flags.owndata and batch.flags.c_contiguous for batch in epoch)
    np.testing.assert_array_equal(np.concatenate(epoch), ROWS)


def test_a_group_of_text_structs_and_unwritten_chunks():
    group = zarr.create_group({})
    group.create_array("name", data=np.array(["a" * n for n in range(30)], "T"), chunks=(7,))
    group.create_array("pair", data=np.array([(n, -n) for n in range(30)], "i2,f4"), chunks=(4,))
    group.create_array("blank", shape=(30, 2), dtype="u1", chunks=(5, 1), fill_value=9)
    epoch = list(zarr.batches(dict(group.arrays()), 8, shuffle=True, max_mem=1000))
    assert sorted(len(name) for batch in epoch for name in batch["name"]) == list(range(30))
    for batch in epoch:
        assert [len(name) for name in batch["name"]] == batch["pair"]["f0"].tolist()
        assert (batch["blank"] == 9).all()


def test_memory_stays_near_the_bound(tmp_path, monkeypatch):
    a = zarr.create_array(tmp_path, data=np.ones((5120, 1024), "f4"), chunks=(8, 1024), compressors=None)
    # The engine's working memory is not part of the bound, and would hide it at this size.
    monkeypatch.setattr(batching, "BATCH_BYTES", 64 << 10)
    next(zarr.batches(a, 1, True, max_mem="64KiB"))
    tracemalloc.start()
    try:
        with zarr.config.set({"threading.max_workers": 1, "async.concurrency": 1}):
            assert sum(len(batch) for batch in zarr.batches(a, 8, True, 0, max_mem=a.nbytes // 10)) == len(a)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * a.nbytes // 10


def test_an_epoch_of_very_many_chunks_is_planned_in_little_memory():
    a = zarr.create_array({}, shape=(10**11,), chunks=(1,), dtype="u1", fill_value=3)
    epoch = zarr.batches(a, 4, shuffle=True, seed=0, max_mem="8MiB")
    assert len(epoch) == 25 * 10**9


def test_nothing_is_read_before_the_first_batch_or_after_closing():
    a = watched(ROWS, chunks=(10, 8))
    epoch = zarr.batches(a, 10, max_mem=3200)
    assert not chunk_reads(a)
    next(epoch)
    epoch.close()
    assert a.store.log["running"] == 0 and len(chunk_reads(a)) <= 10
    assert list(epoch) == []


async def test_the_next_window_is_read_while_the_consumer_works():
    store = WatchedStore(MemoryStore())
    a = await asynchronous.create_array(store, data=ROWS, chunks=(10, 8))
    store.forget()
    epoch = asynchronous.batches(a, 10, max_mem=3200)
    await anext(epoch)
    async with asyncio.timeout(30):
        while len(chunk_reads(a)) < 10:
            await asyncio.sleep(0.001)
    await epoch.aclose()
    assert len(chunk_reads(a)) == 10


async def test_the_asynchronous_form_gives_the_same(tmp_path):
    a = zarr.create_array(tmp_path, data=ROWS, chunks=(20, 8), shards=(100, 8))
    options = {"shuffle": True, "seed": 5, "part": (1, 2), "max_mem": 10_000, "start": 1}
    epoch = asynchronous.batches({"x": a.async_array, "row": NUMBERS}, 50, **options)
    batches = [batch async for batch in epoch]
    assert len(epoch) == len(batches) and [b["row"].tolist() for b in batches] == order_of(a, **options)
    assert all(np.array_equal(batch["x"], ROWS[batch["row"]]) for batch in batches)


def test_damage_and_shrinking_are_raised(tmp_path):
    a = zarr.create_array(tmp_path, data=ROWS, chunks=(100, 8))
    (tmp_path / "c/11/0").write_bytes(b"junk")
    epoch = zarr.batches(a, 100, max_mem=6400)
    np.testing.assert_array_equal([next(epoch) for _ in range(11)], ROWS[:1100].reshape(11, 100, 8))
    with pytest.raises(CorruptChunkError, match="c/11/0"):
        next(epoch)
    epoch = zarr.batches(a, 100)
    zarr.open_array(tmp_path).resize((50, 8))
    with pytest.raises(StaleArrayError):
        next(epoch)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ({"batch_size": 2.0}, TypeError, "batch_size must be an integer"),
        ({"batch_size": 1, "part": (0, 7)}, ValueError, "drop_last=True"),
        ({"part": (2, 2)}, ValueError, "0 <= rank < world"),
        ({"part": 2}, TypeError, "part must be two integers"),
        ({"part": (0, 2), "shuffle": True}, ValueError, "needs a seed"),
        ({"start": 1, "shuffle": True}, ValueError, "needs a seed"),
        ({"start": 121}, ValueError, "only 120 batches"),
        ({"start": -1}, ValueError, "start must be at least 0"),
        ({"seed": -1}, ValueError, "seed must be"),
        ({"seed": "one"}, TypeError, "seed must be"),
        ({"max_mem": "lots"}, ValueError, "max_mem must be"),
        ({"max_mem": 7}, ValueError, r"one chunk of source\['x'\] takes 8"),
        ({"max_mem": 31}, ValueError, "one row takes 32"),
        ({"device": "tpu"}, ValueError, "device must be"),
        ({"y": NUMBERS[1:]}, ValueError, r"source\['x'\] has 1200 rows, source\['y'\] has 1199"),
        ({"y": [1, 2]}, TypeError, r"source\['y'\] is a list"),
        ({"y": np.array(1)}, ValueError, r"source\['y'\] has no axes"),
        ({"source": {}}, ValueError, "no Zarr array"),
        ({"source": "a.zarr"}, TypeError, "source is a str"),
    ],
)
def test_bad_input_is_refused_by_the_call(change, error, message):
    x = zarr.create_array({}, shape=ROWS.shape, dtype="f4", chunks=(1, 2))
    arguments = {"batch_size": 10, **change}
    arguments.setdefault("source", {"x": x, "y": arguments.pop("y", NUMBERS)})
    with pytest.raises(error, match=message):
        zarr.batches(**arguments)
