import os
import pickle

import fsspec
import pytest
from support.stores import append, everything_said, get, in_forks, listed, put, resolve

import zarr
from zarr.abc.store import SuffixByteRequest
from zarr.buffer import cpu
from zarr.runtime.driver import sync
from zarr.storage import CacheStore, FsspecStore, MemoryStore, ObjectStore, WrapperStore
from zarr.storage.remote import obstore_calls


@pytest.fixture(params=["obstore", "fsspec"])
def connect(request, s3):
    def connect(url=f"{s3.url}/p", **more):
        if request.param == "fsspec":
            once = {"config_kwargs": {"retries": {"max_attempts": 1}}}
            return FsspecStore.from_url(url, {**s3.options, **once, **more})
        store = resolve(url, storage_options={**s3.options, **more})
        assert isinstance(store, ObjectStore)
        return store

    with zarr.config.set({"storage.retries": 1}):
        yield connect


def test_many_keys_are_listed_measured_and_deleted_in_pages(s3, connect):
    keys = [f"c/{number:04}" for number in range(1100)]
    s3.fill([f"p/{key}" for key in keys] + ["p/cc", "pp/c/0"])
    store = connect()
    assert listed(store.list_dir("c")) == [key[2:] for key in keys]
    assert sync(store.getsize_prefix("c")) == 1100 * len("p/c/0000")
    assert not sync(store.is_empty("c"))
    assert [request.method for request in s3.take_requests()] == ["GET"] * 5
    sync(store.delete_dir("c"))
    assert [request.method for request in s3.take_requests()] == ["GET", "GET", "POST", "POST"]
    assert listed(connect(s3.url).list()) == ["p/cc", "pp/c/0"]


def test_a_folder_marker_is_not_a_member_of_its_folder(s3, connect):
    s3.fill(["p/", "p/a/", "p/a/x"])
    assert listed(connect().list_dir("")) == ["a"]
    assert listed(connect().list_dir("a")) == listed(connect(f"{s3.url}/p/a").list()) == ["x"]


def test_a_large_value_is_uploaded_in_parts_and_can_be_updated(s3):
    store, data = resolve(s3.url, storage_options=s3.options), os.urandom(obstore_calls.PART_BYTES + 1000)
    put(store, "shard", data)
    assert sum("partNumber" in request.query for request in s3.take_requests()) == 2
    append(store, "shard", b"end")
    assert get(store, "shard", SuffixByteRequest(1004)) == data[-1001:] + b"end"


@pytest.mark.parametrize(
    "wrap", [lambda store: store, WrapperStore, lambda store: CacheStore(store, cache_store=MemoryStore())]
)
@pytest.mark.parametrize(("before", "meanwhile"), [(None, b"B"), (b"A", b"B"), (b"A", None)])
def test_an_update_starts_again_if_another_writer_came_first(connect, wrap, before, meanwhile):
    store, other, seen = wrap(connect()), connect(), []
    if before:
        put(store, "key", before)

    async def change(old, attempt):
        assert attempt.optimistic and not attempt.can_delete
        seen.append(old and old.to_bytes())
        if len(seen) == 1:
            await (other.set("key", cpu.Buffer.from_bytes(meanwhile)) if meanwhile else other.delete("key"))
        return cpu.Buffer.from_bytes((seen[-1] or b"") + b"+")

    sync(store.update("key", change))
    assert seen == [before, meanwhile]
    assert get(store, "key") == get(other, "key") == (meanwhile or b"") + b"+"


def test_conditional_puts_that_meet_are_a_conflict(s3, connect):
    s3.fail("PUT", "p/key", 409, "ConditionalRequestConflict", times=3)
    append(connect(), "key", b"1")
    assert get(connect(), "key") == b"1"


@pytest.mark.parametrize(
    ("status", "code", "kind"), [(403, "AccessDenied", PermissionError), (500, "InternalError", OSError)]
)
@pytest.mark.parametrize(
    ("method", "key", "use"),
    [
        ("GET", "p/key", lambda store: get(store, "key")),
        ("HEAD", "p/key", lambda store: sync(store.exists("key"))),
        ("PUT", "p/key", lambda store: append(store, "key", b"1")),
        ("POST", "", lambda store: sync(store.delete("key"))),
        ("GET", "", lambda store: listed(store.list_prefix("key/"))),
    ],
    ids=["get", "exists", "update", "delete", "list"],
)
def test_a_fault_is_an_error_with_the_key_and_no_secret(s3, connect, status, code, kind, method, key, use):
    s3.fail(method, key, status, code)
    with zarr.config.set({"storage.retries": 0}):
        once = (
            {"config_kwargs": {"retries": {"max_attempts": 0}}} if isinstance(connect(), FsspecStore) else {}
        )
        store = connect(token="dummy-token", **once)
        with pytest.raises(kind, match=f"'key/?' in {s3.url}/p: .*{status}") as caught:
            use(store)
    assert not isinstance(caught.value, FileNotFoundError)
    assert "dummy" not in everything_said(caught.value) + repr(store) + str(store)


def test_a_passing_fault_is_retried(s3, connect):
    s3.fill(["p/key"])
    s3.fail("GET", "p/key", 503, "SlowDown", times=1)
    assert get(connect(), "key") == b"p/key"


def test_a_missing_bucket_is_not_a_missing_key(connect):
    with pytest.raises(FileNotFoundError, match="NoSuchBucket"):
        get(connect("s3://no-such-bucket"), "key")


@pytest.mark.parametrize("listing", [False, True])
@pytest.mark.parametrize("answer", [(301, "PermanentRedirect"), (400, "IllegalLocationConstraintException")])
def test_a_bucket_in_another_region_is_found(s3, listing, answer):
    s3.fill(["key"])
    s3.fail("GET", "" if listing else "key", *answer, times=1)
    s3.fail("HEAD", "", 403, "AccessDenied")
    store = resolve(s3.url, storage_options=s3.options)
    assert listed(store.list()) == ["key"] if listing else get(store, "key") == b"key"
    assert get(resolve(s3.url, storage_options=s3.options), "key") == b"key"
    regions = [request.signer.rpartition("/")[2] for request in s3.take_requests()]
    assert regions == ["us-east-1", "", "eu-north-1", "eu-north-1"]


def test_a_redirect_that_leads_nowhere_is_an_error(s3):
    s3.fail("GET", "key", 301, "PermanentRedirect")
    with pytest.raises(OSError, match="another region"):
        get(resolve(s3.url, storage_options=s3.options), "key")


def test_anonymous_requests_are_not_signed(s3, connect):
    get(connect(anon=True), "key")
    assert [request.signer for request in s3.take_requests()] == [""]


def test_a_changed_environment_is_not_served_by_the_old_client(s3, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    for name in ("first", "second"):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", name)
        get(resolve(s3.url), "key")
    assert [request.signer.partition("/")[0] for request in s3.take_requests()] == ["first", "second"]


def test_forked_children_read_list_and_update(s3, connect):
    store = connect()
    put(store, "key", b"")

    def child():
        for _ in range(3):
            append(store, "key", b"+")
        return listed(pickle.loads(pickle.dumps(store)).list()), listed(connect().list_dir(""))

    assert in_forks(child, child) == [(["key"], ["key"])] * 2
    assert get(store, "key") == b"+" * 6


def test_a_folder_of_an_s3_file_system_keeps_its_conditional_puts(s3):
    fs = fsspec.filesystem("dir", path=f"{s3.name}/p", fs=fsspec.filesystem("s3", **s3.options))
    append(FsspecStore(fs), "key", b"1")
    assert [(r.method, r.key, r.condition) for r in s3.take_requests()][-1] == ("PUT", "p/key", "*")


def test_a_subclass_that_overrides_delete_sees_every_key(s3):
    deleted = []

    class Watching(ObjectStore):
        async def delete(self, key):
            deleted.append(key)
            await super().delete(key)

    s3.fill(["a", "b"])
    sync(Watching(resolve(s3.url, storage_options=s3.options).store).clear())
    assert sorted(deleted) == ["a", "b"]
