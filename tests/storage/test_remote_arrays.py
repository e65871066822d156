"""Arrays and groups on S3 and HTTP, through the public API: requests, writers and faults."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.stores import everything_said, in_forks, in_processes

import zarr
from zarr.storage import FsspecStore, WrapperStore

DATA = np.random.default_rng(0).integers(1, 1 << 30, 256, dtype="i4")
SHARDED = {"chunks": (8,), "shards": (128,)}


@pytest.fixture(autouse=True)
def _metadata_is_looked_at_once(monkeypatch):
    """Requests are counted, which must not depend on the clock."""
    monkeypatch.setattr("zarr.engine.freshness.FRESH_SECONDS", 1000)


@pytest.fixture(params=["obstore", "fsspec"])
def web(request, http):
    """Opens what is in `http.root`."""

    def web(opener=zarr.open_array, query="", **arguments):
        url = http.url + query
        return opener(url if request.param == "obstore" else FsspecStore.from_url(url), mode="r", **arguments)

    with zarr.config.set({"storage.retries": 1}):
        yield web


def in_one_round_trip(http, action):
    """Runs `action` twice. The second time, nothing is answered until all the requests are there."""
    action()
    keys = sorted(request.key for request in http.take_requests())
    http.barrier = threading.Barrier(len(keys))
    action()
    assert not http.barrier.broken, keys
    http.barrier = None
    return keys


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("opener", [zarr.open, zarr.open_array])
def test_an_array_opens_in_one_round_trip(http, web, opener, zarr_format):
    zarr.create_array(http.root, data=DATA, zarr_format=zarr_format, attributes={"a": 1})
    keys = in_one_round_trip(http, lambda: web(opener).attrs["a"])
    assert len(keys) == len(set(keys)) <= 5


def test_a_known_format_3_array_opens_in_one_request(http, web):
    zarr.create_array(http.root, data=DATA)
    web(zarr_format=3)
    assert [request.key for request in http.take_requests()] == ["zarr.json"]


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_consolidated_hierarchy_opens_in_one_round_trip(http, web, zarr_format):
    root = zarr.create_group(http.root, zarr_format=zarr_format)
    for number in range(10):
        root.create_array(f"g{number % 3}/a{number}", shape=(number,), dtype="i1")
    zarr.consolidate_metadata(http.root)

    def walk():
        group = web(zarr.open_group)
        assert (len(group.members(max_depth=None)), group["g1/a7"].shape) == (13, (7,))

    assert not any("/" in key for key in in_one_round_trip(http, walk))


def test_chunks_are_fetched_at_once(http, web):
    zarr.create_array(http.root, data=DATA, chunks=(4,))
    array = web()
    array[0]
    http.take_requests()
    assert len(in_one_round_trip(http, lambda: assert_array_equal(array[:], DATA))) == 64


def test_a_warm_inner_chunk_costs_one_request(http, web):
    zarr.create_array(http.root, data=DATA, **SHARDED)
    array = web()
    http.take_requests()
    assert array[0] == DATA[0]
    assert len(http.take_requests()) <= 3
    assert array[100] == DATA[100]
    assert [(request.key, bool(request.range)) for request in http.take_requests()] == [("c/0", True)]


def test_neighbouring_inner_chunks_are_one_request(http, web):
    zarr.create_array(http.root, data=DATA, **SHARDED)
    array = web()
    array[0]
    http.take_requests()
    assert_array_equal(array[10:60:16], DATA[10:60:16])
    assert len(http.take_requests()) == 1


@pytest.mark.parametrize("quirk", [{}, {"etag": "weak"}, {"etag": None}, {"ignores_range": True}])
def test_a_replaced_shard_is_noticed(http, web, quirk):
    vars(http).update(quirk)
    writer = zarr.create_array(http.root, data=DATA, **SHARDED)
    array = web()
    assert array[100] == DATA[100]
    # The same size and another layout; then shorter than the old index says; then gone.
    for values in (np.roll(DATA[:128], 8), np.where(np.arange(128) < 96, 0, DATA[:128]), np.zeros(128, "i4")):
        writer[:128] = values
        assert_array_equal(array[96:104], values[96:104])


@pytest.mark.parametrize("layout", [{"chunks": (128,)}, SHARDED], ids=["chunks", "shards"])
@pytest.mark.parametrize("fault", [403, 500, "drop", "cut"])
def test_a_fault_never_becomes_fill_values(http, web, layout, fault):
    zarr.create_array(http.root, data=DATA, **layout)
    (http.root / "c/0").unlink()
    http.fail("c/1", fault)
    with zarr.config.set({"storage.retries": 0}):
        array = web(query="?sig=hush")
        with pytest.raises(OSError, match=f"'c/1' in {http.url}") as caught:
            array[130:140]
    assert "hush" not in everything_said(caught.value) + repr(array)
    assert array[0] == 0


def test_unreadable_metadata_is_not_a_missing_node(http, web):
    zarr.create_array(http.root, data=DATA)
    http.fail("zarr.json", 503)
    with pytest.raises(OSError, match="503"):
        web(zarr.open)


def test_a_server_that_cannot_list_still_serves_members_by_name(http, web):
    zarr.create_group(http.root).create_array("a", data=DATA)
    group = web(zarr.open_group)
    assert_array_equal(group["a"][:], DATA)
    with pytest.raises(OSError, match="consolidate"):
        list(group)
    http.lists = True
    assert list(group) == ["a"]


def test_forked_workers_read_what_the_parent_has_opened(http, web, s3):
    zarr.create_array(http.root, data=DATA, **SHARDED)
    arrays = [web(), zarr.create_array(s3.url, data=DATA, storage_options=s3.options, **SHARDED)]
    assert [array[9] for array in arrays] == [DATA[9]] * 2
    (results,) = in_forks(lambda: [array[5:200] for array in [*arrays, *pickle.loads(pickle.dumps(arrays))]])
    assert_array_equal(results, [DATA[5:200]] * 4)


@pytest.mark.parametrize(
    "layout", [{"chunks": (24,)}, {"chunks": (4,), "shards": (24,)}], ids=["chunk", "shard"]
)
@pytest.mark.parametrize("route", ["url", "wrapper", "fsspec"])
def test_threads_and_processes_that_share_an_object_on_s3_lose_nothing(s3, route, layout):
    store = zarr.create_array(s3.url, shape=(24,), dtype="i4", storage_options=s3.options, **layout).store
    store = {"url": store, "wrapper": WrapperStore(store)}.get(route) or FsspecStore.from_url(
        s3.url, s3.options
    )
    array = zarr.open_array(store, mode="r+")

    def write_every_other(first):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda start: array.__setitem__(slice(start, start + 2), 7), range(first, 24, 4)))

    assert in_processes(lambda: write_every_other(0), lambda: write_every_other(2)) == [None, None]
    assert_array_equal(array[:], np.full(24, 7))


def test_emptying_part_of_a_chunk_on_s3_stores_it_rather_than_deleting(s3):
    array = zarr.create_array(s3.url, shape=(8,), chunks=(8,), dtype="i4", storage_options=s3.options)
    array[0] = 1
    s3.take_requests()
    array[0] = 0
    changes = [(r.method, r.key, bool(r.condition)) for r in s3.take_requests() if r.method != "GET"]
    assert changes == [("PUT", "c/0", True)]


def test_a_large_array_on_s3_is_counted_and_replaced_in_pages(s3):
    array = zarr.create_array(s3.url, shape=(2000,), chunks=(1,), dtype="i1", storage_options=s3.options)
    s3.fill([f"c/{number}" for number in range(1100)])
    s3.take_requests()
    assert array.nchunks_initialized == 1100
    assert len(s3.take_requests()) == 2
    array = zarr.create_array(s3.url, shape=(3,), dtype="i1", storage_options=s3.options, overwrite=True)
    assert len(s3.take_requests()) < 25
    assert array.nchunks_initialized == 0
