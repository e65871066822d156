"""S3's passing errors, lost answers to uploads in parts, and buckets that are a host of their own."""

import itertools
import pickle
import threading

import pytest
from support.small_cloud import Reply, SmallCloud, refusal
from support.stores import append, get, listed, put, resolve

import zarr
from zarr.runtime.driver import sync
from zarr.storage import FsspecStore
from zarr.storage.remote import backend as remote_backend
from zarr.storage.remote import connections, obstore_calls
from zarr.storage.remote.cloud_options import translate

KEYS = {"key": "dummy-key", "secret": "dummy-secret"}


@pytest.fixture
def cloud(no_cloud, monkeypatch):
    for module in (remote_backend, connections):
        monkeypatch.setattr(module, "FIRST_PAUSE_SECONDS", 0.001)
    cloud = SmallCloud()
    yield cloud
    cloud.stop()


@pytest.mark.parametrize("answer", [(400, "RequestTimeout"), (400, "Throttling"), (403, "RequestThrottled")])
def test_each_request_is_repeated_after_a_passing_error(cloud, answer):
    refused = set()

    def refuse_once(request, carry_out):
        if (kind := (request.method, request.key)) in refused or request.method == "HEAD":
            return carry_out()
        refused.add(kind)
        return refusal(*answer)

    cloud.hook, store = refuse_once, resolve(cloud.url, storage_options=cloud.options)
    put(store, "whole", b"1")
    append(store, "updated", b"2")
    assert (get(store, "whole"), get(store, "updated")) == (b"1", b"2")
    assert listed(store.list()) == ["updated", "whole"]


def test_a_probe_that_keeps_timing_out_does_not_count_as_a_refusal_of_conditions(cloud):
    store = resolve(cloud.url, storage_options=cloud.options)
    cloud.hook = lambda request, answer: (
        refusal(400, "RequestTimeout") if "if-none-match" in request.headers else answer()
    )
    with zarr.config.set({"storage.retries": 1}), pytest.raises(OSError, match="RequestTimeout"):
        put(store, "key", b"1")
    cloud.hook = lambda request, answer: answer()
    append(store, "other", b"1")
    assert all("if-none-match" in request.headers for request in cloud.requests if request.puts("other"))
    assert cloud.objects["other"].data == b"1"


LOST = {
    "hung up": None,
    "cut short": Reply(200, b" ", {"Content-Length": 100, "Connection": "close"}),
    "blank": Reply(200, b" "),
}


@pytest.mark.parametrize(
    ("how", "write", "client"),
    [*itertools.product(LOST, [put, append], ["obstore"]), ("hung up", append, "s3fs")],
)
def test_an_upload_in_parts_lands_once_if_the_answer_to_its_completion_is_lost(
    cloud, monkeypatch, how, write, client
):
    completed = []

    def lose_the_first(request, answer):
        if request.method != "POST" or (upload := request.query.get("uploadId")) is None:
            return answer()
        if upload in completed:
            return refusal(404, "NoSuchUpload")
        completed.append(upload)
        reply = answer()
        return reply if len(completed) > 1 else LOST[how]

    monkeypatch.setattr(obstore_calls, "PART_BYTES", 40)
    cloud.hook, store = lose_the_first, resolve(cloud.url, storage_options=cloud.options)
    if client == "s3fs":
        store = FsspecStore.from_url(
            cloud.url, {**cloud.options, "config_kwargs": {"retries": {"max_attempts": 0}}}
        )
    getattr(store, "_store", store)._backend.largest_put = 100
    write(store, "key", b"+" * 150)
    assert {key: stored.data for key, stored in cloud.objects.items()} == {"key": b"+" * 150}
    assert write is put or len(completed) == 1


@pytest.mark.parametrize(
    ("virtual_hosted", "folder"), [(True, ""), (True, "a"), (True, "a/b"), (False, ""), (False, "a/b")]
)
def test_a_path_on_a_host_is_read_listed_and_deleted_whichever_is_the_bucket(cloud, virtual_hosted, folder):
    url = (
        f"s3+{cloud.endpoint}/{folder}" if virtual_hosted else f"s3+{cloud.endpoint}/{cloud.bucket}/{folder}"
    )
    # The stand-in takes all that follows this name for the key.
    cloud.bucket = "/" if virtual_hosted else cloud.bucket
    store, start = resolve(url, storage_options=KEYS), folder and f"{folder}/"
    for key in ("x/1", "x/2", "y"):
        put(store, key, b"1")
    assert sorted(cloud.objects) == [f"{start}x/1", f"{start}x/2", f"{start}y"]
    sync(store.delete("x/2"))
    assert listed(store.list_dir("")) == ["x", "y"]
    assert listed(store.list()) == listed(pickle.loads(pickle.dumps(store)).list()) == ["x/1", "y"]
    sync(store.delete_dir("x"))
    assert [*cloud.objects] == [f"{start}y"]


def test_a_host_that_refuses_a_listing_does_not_look_empty(cloud):
    cloud.hook = lambda request, answer: refusal(403, "AccessDenied")
    with pytest.raises(OSError, match="AccessDenied"):
        listed(resolve(f"s3+{cloud.endpoint}/a/b", storage_options=KEYS).list())


@pytest.mark.parametrize(
    ("host", "bucket", "folder"),
    [
        ("my.data.s3.eu-west-1.amazonaws.com", "my.data", "a/b"),
        ("data.s3.amazonaws.com", "data", "a/b"),
        ("s3.eu-west-1.amazonaws.com", "a", "b"),
    ],
)
def test_amazons_host_names_say_which_is_the_bucket(no_cloud, host, bucket, folder):
    recipe = translate(f"s3+https://{host}/a/b", KEYS)
    assert (recipe.location, recipe.folder, recipe.config["endpoint"]) == (bucket, folder, f"https://{host}")


def test_s3fs_takes_the_first_name_for_the_bucket(no_cloud):
    options = {**KEYS, "s3_additional_kwargs": {"ACL": "private"}}
    store = resolve("s3+http://127.0.0.1:1/b/a", storage_options=options)
    assert (store.fs.endpoint_url, store.path) == ("http://127.0.0.1:1", "b/a")
    with pytest.raises(ValueError, match="names no bucket"):
        resolve("s3+http://127.0.0.1:1", storage_options=options)


def test_the_first_put_does_not_wait_for_the_probe(cloud):
    def hold_the_probe(request, answer):
        if "probe-" in request.key:
            assert stored.wait(30)
        reply = answer()
        if request.puts("key"):
            stored.set()
        return reply

    stored, cloud.hook = threading.Event(), hold_the_probe
    put(resolve(cloud.url, storage_options=cloud.options), "key", b"1")
    assert [*cloud.objects] == ["key"] and sum(request.puts("key") for request in cloud.requests) == 1


@pytest.mark.parametrize("ignored", [("if-match",), ("if-none-match",), ("if-match", "if-none-match")])
def test_a_service_that_ignores_a_condition_gets_the_first_put_again_under_a_lease(cloud, ignored):
    def ignoring(request, answer):
        request.headers = {name: value for name, value in request.headers.items() if name not in ignored}
        return answer()

    cloud.hook = ignoring
    put(resolve(cloud.url, storage_options=cloud.options), "key", b"1")
    puts = [r.key for r in cloud.requests if r.method == "PUT" and "probe-" not in r.key]
    assert [key.partition("/")[0] for key in puts] == ["key", "key.zarr-partial", "key"]
    assert [*cloud.objects] == ["key"]


@pytest.mark.parametrize("obeys", [True, False])
def test_a_ragged_edge_is_created_unread_and_keeps_what_another_has_appended(cloud, obeys):
    def ignoring(request, answer):
        request.headers = {
            name: value for name, value in request.headers.items() if obeys or name[:3] != "if-"
        }
        return answer()

    cloud.hook, options = ignoring, {"storage_options": cloud.options}
    array = zarr.create_array(cloud.url, shape=(3,), chunks=(4,), dtype="i4", **options)
    array[:] = 1
    assert [request.method for request in cloud.requests if request.key == "c/0"] == ["GET"] * (not obeys) + [
        "PUT"
    ]
    array.append([2])
    for value in (5, 0):
        stale = zarr.Array(zarr.AsyncArray(array.metadata.update_shape((3,)), array.store_path))
        stale[:] = value
        assert array[:].tolist() == [value] * 3 + [2]
