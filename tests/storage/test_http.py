import asyncio
import gzip
import io
import pickle
import sys
import threading

import numpy as np
import obstore.store
import pytest
from support.stores import everything_said, get, in_forks, listed, put, resolve

import zarr
from zarr.abc.atomic import watch_version
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import cpu
from zarr.runtime.driver import sync
from zarr.storage import FsspecStore, ObjectStore
from zarr.storage.remote.faults import Fault
from zarr.storage.remote.fsspec_http import cut_to_range
from zarr.storage.remote.obstore_state import obstore_state

DATA = bytes(range(200))
RANGES = [
    (None, DATA),
    (RangeByteRequest(5, 9), DATA[5:9]),
    (RangeByteRequest(190, 900), DATA[190:]),
    (RangeByteRequest(300, 900), b""),
    (OffsetByteRequest(150), DATA[150:]),
    (SuffixByteRequest(7), DATA[-7:]),
    (SuffixByteRequest(900), DATA),
]


@pytest.fixture(params=["obstore", "fsspec"])
def connect(request, http):
    (http.root / "d").mkdir()
    (http.root / "d/key").write_bytes(DATA)

    def connect(query="", **options):
        url = f"{http.url}/d{query}"
        store = (
            resolve(url, storage_options=options)
            if request.param == "obstore"
            else FsspecStore.from_url(url, options)
        )
        assert isinstance(store, ObjectStore) == (request.param == "obstore")
        return store

    with zarr.config.set({"storage.retries": 2, "storage.throttled_seconds": 0}):
        yield connect


@pytest.mark.parametrize(
    "quirk",
    [
        {},
        {"ignores_range": True},
        {"states_length": False},
        {"etag": None},
        {"states_range": False},
        {"states_range": False, "etag": None},
        {"time_zone": "UTC"},
        *({"answer_to_suffix": status} for status in (200, 400, 416)),
    ],
    ids=str,
)
def test_ranges_are_right_whatever_the_server_leaves_out(http, connect, quirk):
    vars(http).update(quirk)
    store = connect()
    assert (sync(store.getsize("key")), sync(store.exists("absent"))) == (len(DATA), False)
    for byte_range, expected in RANGES:
        assert get(store, "key", byte_range) == expected
        assert get(store, "absent", byte_range) is None


def test_a_server_that_ignores_ranges_is_remembered(http, connect):
    http.ignores_range, store = True, connect()
    assert (get(store, "key", RangeByteRequest(0, 200)), store.traits.serves_ranges) == (DATA, True)
    assert (get(store, "key", SuffixByteRequest(7)), store.traits.serves_ranges) == (DATA[-7:], False)
    http.take_requests()
    assert get(store, "key", RangeByteRequest(5, 9)) == DATA[5:9]
    assert [(r.method, r.range) for r in http.take_requests()] == [("GET", None)]


@pytest.mark.parametrize("status", [200, 400, 416])
def test_a_server_that_takes_no_suffix_is_asked_for_one_once(http, connect, status):
    http.answer_to_suffix, store = status, connect()
    assert get(store, "key", SuffixByteRequest(7)) == get(store, "key", SuffixByteRequest(7)) == DATA[-7:]
    assert [r.range for r in http.take_requests()] == ["bytes=-7", *[None, "bytes=193-199"] * 2]
    assert store.traits.serves_ranges


@pytest.mark.parametrize("status", [403, 405])
@pytest.mark.parametrize("ignores_range", [False, True])
def test_sizes_are_found_where_head_is_refused(http, status, ignores_range):
    http.answer_to_head, http.ignores_range, store = status, ignores_range, resolve(http.url)
    (http.root / "key").write_bytes(DATA)
    (http.root / "empty").touch()
    assert (sync(store.getsize("key")), sync(store.getsize("empty"))) == (200, 0)
    assert not sync(store.exists("absent"))


@pytest.mark.parametrize("quirk", [{"time_zone": "UTC"}, {"states_length": False}, {"states_range": False}])
@pytest.mark.parametrize("keys", [{"anon": True}, {"key": "k", "secret": "s", "requester_pays": True}])
def test_a_bucket_whose_headers_are_odd_is_read(http, quirk, keys):
    vars(http).update(quirk)
    (http.root / "b/p q").mkdir(parents=True)
    (http.root / "b/p q/key").write_bytes(DATA)
    store = resolve("s3://b/p q", storage_options={"endpoint_url": http.url, **keys})
    assert sync(store.getsize("key")) == 200
    assert [get(store, "key", part) for part, _ in RANGES] == [expected for _, expected in RANGES]
    assert get(pickle.loads(pickle.dumps(store)), "absent") is None
    signed = {"Credential=k/" in r.headers.get("authorization", "") for r in http.take_requests()}
    assert signed == {"key" in keys}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_where_absent_keys_are_forbidden_nodes_open_but_no_chunk_is_guessed(http, zarr_format):
    group = zarr.create_group(http.root / "g", zarr_format=zarr_format)
    group.create_array("a", shape=(4,), chunks=(2,), dtype="i4")[:2] = 7
    (http.root / "g/a/.zattrs").unlink(missing_ok=True)
    http.answer_to_absent = 403
    array = zarr.open_group(f"{http.url}/g", mode="r")["a"]
    assert array[:2].tolist() == zarr.open(f"{http.url}/g/a", mode="r")[:2].tolist() == [7, 7]
    with pytest.raises(PermissionError, match="forbidden_is_absent"):
        array[:]
    with pytest.raises(PermissionError):
        zarr.open(f"{http.url}/absent", mode="r")
    with zarr.config.set({"storage.forbidden_is_absent": True}):
        assert array[:].tolist() == [7, 7, 0, 0]
        with pytest.raises(PermissionError):
            get(resolve(http.url, mode="a"), "absent")


@pytest.mark.parametrize("file", [".zattrs", "zarr.json"])
def test_a_document_that_alone_is_forbidden_is_not_taken_for_absent(http, file):
    zarr.create_array(http.root / "a", shape=(4,), dtype="i4", zarr_format=2, attributes={"scale": 2})
    http.fail(f"a/{file}", 403)
    with pytest.raises(PermissionError, match=file):
        zarr.open(f"{http.url}/a", mode="r")


def test_an_archive_on_a_server_that_ignores_ranges_is_not_fetched_for_each_entry(http):
    zarr.create_array(http.root / "a.zip", data=np.arange(9), chunks=(1,)).store.close()
    http.ignores_range = True
    array = zarr.open(f"{http.url}/a.zip")
    http.take_requests()
    assert (array[:].tolist(), http.take_requests()) == ([*range(9)], [])


def test_a_read_is_one_request(http, connect):
    store = connect()
    get(store, "key", SuffixByteRequest(7)), get(store, "absent")
    assert [(r.method, r.key, r.range) for r in http.take_requests()] == [
        ("GET", "d/key", "bytes=-7"),
        ("GET", "d/absent", None),
    ]


def test_a_value_that_is_compressed_for_the_transfer_is_inflated(http, connect):
    (http.root / "d/key").write_bytes(gzip.compress(DATA))
    http.headers = {"Content-Encoding": "gzip"}
    assert get(connect(), "key") == DATA


@pytest.mark.parametrize("answer_to_head", [None, 405])
def test_ranges_and_sizes_of_a_value_that_is_stored_compressed_are_those_of_the_value(
    http, connect, answer_to_head
):
    data = bytes(1000) + DATA
    (http.root / "d/key").write_bytes(gzip.compress(data))
    http.headers = {"Content-Encoding": "gzip"}
    # fsspec's client alone does not do without HEAD.
    http.answer_to_head = answer_to_head if isinstance(connect(), ObjectStore) else None
    assert get(connect(), "key", RangeByteRequest(5, 9)) == data[5:9]
    assert get(connect(), "key", RangeByteRequest(1100, 1109)) == data[1100:1109]
    assert get(connect(), "key", SuffixByteRequest(7)) == data[-7:]
    assert sync(connect().getsize("key")) == len(data)


@pytest.mark.parametrize("content_range", ["bytes 6-9/200", "bytes 5-7/200", "bytes 5-20/200", "lines"])
def test_another_range_than_was_asked_for_is_refused(content_range):
    with pytest.raises(Fault, match="another range"):
        cut_to_range(b"1234", content_range, RangeByteRequest(5, 9))


@pytest.mark.parametrize("etag", ["strong", "weak", None])
async def test_only_a_strong_etag_is_a_strong_version(http, connect, etag):
    http.etag, store, watches = etag, connect(), []
    for start in range(3):
        if start == 2:
            (http.root / "d/key").write_bytes(DATA * 2)
        with watch_version() as watch:
            await store.get("key", cpu.buffer_prototype, RangeByteRequest(start, 9))
        watches.append(watch)
    assert watches[0].version == watches[1].version != watches[2].version
    assert {watch.strong for watch in watches} == {etag == "strong"}


@pytest.mark.parametrize(
    ("fault", "kind", "requests"),
    [
        (401, PermissionError, 1),
        (403, PermissionError, 1),
        (405, OSError, 1),
        (410, OSError, 1),
        (429, OSError, 3),
        (500, OSError, 3),
        (503, OSError, 3),
        ("cut", ConnectionError, 3),
        # aiohttp repeats a dropped request once by itself.
        ("drop", ConnectionError, 6),
        ("stall", TimeoutError, 3),
    ],
)
def test_a_fault_is_an_error_with_the_key_and_no_secret(http, connect, fault, kind, requests):
    http.fail("d/key", fault)
    with zarr.config.set({"storage.timeout": 0.3 if fault == "stall" else 30}):
        store = connect("?sig=hush-hush", headers={"Authorization": "hush-hush"})
        with pytest.raises(kind, match=f"'key' in {http.url}/d") as caught:
            get(store, "key")
    assert not isinstance(caught.value, FileNotFoundError)
    assert "hush" not in everything_said(caught.value) + str(store) + repr(store)
    seen = http.take_requests()
    # A busy server may not have seen the last request that the client gave up on.
    assert min(requests, 2 if fault == "stall" else 3) <= len(seen) <= requests
    assert {(r.query, r.headers["authorization"]) for r in seen} == {("sig=hush-hush", "hush-hush")}


def test_a_refusal_does_not_mean_that_a_key_is_absent(http, connect):
    http.fail("d/key", 403)
    with pytest.raises(PermissionError):
        sync(connect().exists("key"))


@pytest.mark.parametrize("quirk", [{}, {"etag": None}, {"ignores_range": True}])
@pytest.mark.parametrize("fault", [503, "drop", "cut"])
def test_a_passing_fault_is_retried(http, connect, fault, quirk):
    vars(http).update(quirk)
    http.fail("d/key", fault, times=1)
    assert get(connect(), "key") == DATA


def test_a_server_that_is_gone_is_an_error(http, connect):
    http.stop()
    with pytest.raises(ConnectionError, match="'key'"):
        get(connect(), "key")


def test_errors_that_the_user_allows_mean_absent(http):
    http.fail("key", 403)
    store = FsspecStore.from_url(http.url, allowed_exceptions=(FileNotFoundError, PermissionError))
    assert get(store, "key") is None


def test_a_cache_in_the_chain_does_not_turn_a_refusal_into_a_missing_key(http, tmp_path):
    (http.root / "key").write_bytes(DATA)
    (http.root / "secret").write_bytes(DATA)
    http.fail("secret", 403)
    options = {"simplecache": {"cache_storage": str(tmp_path / "cache")}}
    store = resolve(f"simplecache::{http.url}", storage_options=options)
    assert (get(store, "key", SuffixByteRequest(3)), get(store, "absent")) == (DATA[-3:], None)
    with pytest.raises(PermissionError):
        get(store, "secret")


def test_a_password_in_the_url_is_sent_and_never_shown(http):
    http.fail("key", 500)
    store = resolve(http.url.replace("://", "://me:hush@"))
    with zarr.config.set({"storage.retries": 0}), pytest.raises(OSError, match="500") as caught:
        get(store, "key")
    assert http.take_requests()[0].headers["authorization"] == "Basic bWU6aHVzaA=="
    assert "hush" not in everything_said(caught.value) + repr(store)


def test_index_pages_are_listed(http, connect):
    http.lists = True
    (http.root / "d/a b/c").mkdir(parents=True)
    (http.root / "d/a b/c/0").write_bytes(b"12")
    store = connect()
    assert listed(store.list_dir("")) == ["a b", "key"]
    assert listed(store.list_sizes("")) == [("a b/c/0", 2), ("key", 200)]
    assert listed(store.list_dir("absent")) == []


@pytest.mark.parametrize("folder", ["", "below"])
def test_a_server_that_cannot_list_does_not_look_empty(connect, folder):
    with pytest.raises(io.UnsupportedOperation, match="consolidate"):
        listed(connect().list_dir(folder))


def test_a_server_that_takes_no_writes_says_so(connect):
    with pytest.raises(OSError, match="write 'key'.*405"):
        put(connect(), "key", b"1")
    with pytest.raises(OSError, match="delete 'key'.*405"):
        sync(connect().delete("key"))


def test_a_key_cannot_leave_the_root(connect):
    with pytest.raises(ValueError, match="leave"):
        get(connect(), "../d/key")


def test_the_client_allows_as_many_requests_as_the_setting(http, connect):
    http.barrier = threading.Barrier(zarr.config.get("async.concurrency"))
    values = sync(connect().get_many(["key"] * http.barrier.parties))
    assert not http.barrier.broken
    assert {value.to_bytes() for value in values} == {DATA}


def test_opening_a_url_again_reuses_the_connection(http, connect):
    first = connect()
    ports = []
    for store in (first, connect(), pickle.loads(pickle.dumps(first))):
        assert store == first
        # Several: a connection returns to the pool a moment after its response.
        assert [get(store, "key") for _ in range(4)] == [DATA] * 4
        ports.append({request.client_port for request in http.take_requests()})
    assert ports[0] & ports[1] and (ports[0] | ports[1]) & ports[2]


@pytest.mark.parametrize("options", [{}, {"asynchronous": True}])
def test_one_store_serves_several_event_loops(connect, options):
    store = connect(**options)
    for run in (asyncio.run, sync, asyncio.run, sync):
        assert run(store.get("key", cpu.buffer_prototype)).to_bytes() == DATA


def test_forked_children_read_through_old_and_new_handles(http, connect):
    http.fail("d/secret", 403)
    store = connect()
    assert get(store, "key") == DATA

    def child():
        grandchild = in_forks(lambda: get(store, "key", SuffixByteRequest(2)))
        return get(store, "key"), get(connect(), "key"), get(store, "absent"), *grandchild

    good, refused = in_forks(child, lambda: get(store, "secret"))
    assert good == (DATA, DATA, None, DATA[-2:])
    assert isinstance(refused, PermissionError)
    assert get(store, "key") == DATA


async def test_a_relay_that_dies_is_an_error_and_is_replaced(http, monkeypatch):
    monkeypatch.setattr(obstore_state, "is_inherited", True)
    (http.root / "key").write_bytes(DATA)
    http.fail("key", "stall", times=1)
    store = resolve(http.url)
    waiting = asyncio.ensure_future(store.get("key", cpu.buffer_prototype))
    while not http.requests:
        await asyncio.sleep(0.01)
    obstore_state.relay._process.kill()
    with pytest.raises(OSError, match="has ended"):
        await waiting
    assert get(store, "key") == DATA
    process, obstore_state.relay = obstore_state.relay._process, None
    process.stdin.close()
    assert process.wait(30) == 0


def test_a_store_that_cannot_work_in_a_forked_child_says_so():
    store = ObjectStore(obstore.store.MemoryStore())
    put(store, "key", DATA)
    (error,) = in_forks(lambda: get(store, "key"))
    assert isinstance(error, OSError)
    assert "spawn" in str(error)


def test_a_handmade_object_store_names_the_way_round_a_missing_length(http):
    http.states_length = False
    (http.root / "key").write_bytes(DATA)
    store = ObjectStore(obstore.store.HTTPStore(http.url, client_options={"allow_http": True}))
    with pytest.raises(OSError, match="FsspecStore"):
        get(store, "key")


def test_creating_on_a_server_that_takes_no_writes_says_what_to_do(http):
    with pytest.raises(OSError, match="takes no writes.*mode='r'"):
        zarr.open(f"{http.url}/mistyped")


def test_listing_without_aiohttp_names_the_extra(http, monkeypatch):
    monkeypatch.setitem(sys.modules, "aiohttp", None)
    with pytest.raises(ImportError, match="`remote` extra"):
        listed(resolve(http.url).list())
