"""Writes to services as they really answer. Two stores stand for two machines, as they share no lock."""

import asyncio
import contextvars
import copy
import itertools
import os
import socket
import threading

import fsspec.implementations.local
import numpy as np
import obstore.store
import pytest
from support.faults import eventually, in_threads
from support.small_cloud import SmallCloud, Stored, refusal
from support.stores import append, get, listed, put, resolve

import zarr
from zarr.buffer import cpu
from zarr.runtime.driver import sync
from zarr.storage import FsspecStore, ObjectStore, WrapperStore
from zarr.storage.remote import backend as remote_backend
from zarr.storage.remote import obstore_calls

CLAIM = "zarr.json.zarr-partial/0123456789abcdef-50ms"


class Machine(WrapperStore):
    lock_scope = property(id)


@pytest.fixture
def cloud(no_cloud, monkeypatch):
    monkeypatch.setattr(remote_backend, "FIRST_PAUSE_SECONDS", 0.001)
    cloud = SmallCloud()
    yield cloud
    cloud.stop()


def through_obstore(cloud):
    keys = {"access_key_id": "dummy-key", "secret_access_key": "dummy-secret", "endpoint": cloud.endpoint}
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    return ObjectStore(obstore.store.S3Store(cloud.bucket, **keys, **options))


@pytest.fixture
def store(cloud):
    return through_obstore(cloud)


@pytest.fixture(params=["obstore", "s3fs"])
def either(request, cloud):
    if request.param == "obstore":
        return through_obstore(cloud)
    return FsspecStore.from_url(
        cloud.url, {**cloud.options, "config_kwargs": {"retries": {"max_attempts": 0}}}
    )


def once(cloud, matches, bend):
    """Let `bend(answer)` give the reply to the first request that matches. Returns a list of that request."""
    met = []

    def hook(request, answer):
        if met or not matches(request):
            return answer()
        met.append(request)
        return bend(answer)

    cloud.hook = hook
    return met


def without(*names):
    def hook(request, answer):
        request.headers = {k: v for k, v in request.headers.items() if not k.startswith(names)}
        return answer()

    return hook


def values(store):
    return zarr.open_array(store, mode="r")[:].tolist()


def test_a_whole_chunk_costs_one_request_and_an_update_two(cloud, store):
    put(store, "key", b"0")
    assert len(cloud.requests) == 1 + 4  # The probe.
    cloud.requests.clear()
    put(store, "key", b"1")
    assert len(cloud.requests) == 1
    append(store, "key", b"2")
    cloud.requests.clear()
    append(through_obstore(cloud), "key", b"3")
    assert [request.method for request in cloud.requests] == ["GET", "PUT"]
    assert list(cloud.objects) == ["key"]


# Lost answers


@pytest.mark.parametrize("before", [b"", b"+"], ids=["absent", "present"])
@pytest.mark.parametrize("fault", ["cut before", "cut after", "cut after, and overtaken"])
def test_an_update_lands_once(cloud, either, before, fault):
    def bend(answer):
        if fault != "cut before":
            answer()
        if "overtaken" in fault:
            append(Machine(through_obstore(cloud)), "key", b"!")

    if before:
        put(either, "key", before)
    met = once(cloud, lambda request: request.puts("key"), bend)
    append(either, "key", b"+")
    assert met and get(either, "key") == before + b"+" + b"!" * ("overtaken" in fault)


def test_another_writer_with_the_same_bytes_is_not_taken_for_oneself(cloud, store):
    once(cloud, lambda r: r.puts("key"), lambda answer: append(Machine(store), "key", b"+") or answer())
    append(store, "key", b"+")
    assert get(store, "key") == b"++"


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_a_creation_and_an_append_land_once_when_obstore_repeats_them(cloud, keeps_metadata):
    store, puts = resolve(cloud.url, storage_options=cloud.options), itertools.count()

    def lose_each_first_answer(request, answer):
        reply = answer() if keeps_metadata else without("x-amz-meta")(request, answer)
        return refusal(500) if request.puts("zarr.json") and next(puts) % 2 == 0 else reply

    cloud.hook = lose_each_first_answer
    assert zarr.create_array(store, data=np.array([1, 2, 3]), chunks=2).append([4, 5]) == (5,)
    assert values(store) == [1, 2, 3, 4, 5] and next(puts) == 4


@pytest.mark.parametrize("status", [429, 503])
def test_throttling_is_outlasted_but_not_for_ever(cloud, store, status):
    count = itertools.count()
    cloud.hook = lambda request, answer: answer() if next(count) % 6 == 5 else refusal(status, "SlowDown")
    with zarr.config.set({"storage.retries": 1}):
        put(store, "a/key", b"1")
        assert listed(store.list_prefix("a/")) == ["a/key"]
        with zarr.config.set({"storage.throttled_seconds": 0}), pytest.raises(OSError, match=str(status)):
            put(store, "a/key", b"2")


# Odd services


def test_a_service_that_wants_bare_etags_is_found_out_once(cloud, either):
    def as_ceph(request, answer):
        if "if-match" in request.headers:
            request.headers["if-match"] = f'"{request.headers["if-match"]}"'
        return answer()

    cloud.hook = as_ceph
    for _ in range(3):
        cloud.requests.clear()
        append(either, "key", b"+")
    assert get(either, "key") == b"+++" and len(cloud.requests) == 3


def refuse_conditions(request, answer):
    return refusal(501, "NotImplemented") if {"if-match", "if-none-match"} & {*request.headers} else answer()


@pytest.mark.parametrize(
    "hook",
    [without("if-"), without("if-none-match"), refuse_conditions],
    ids=["ignores both", "ignores one", "refuses"],
)
def test_a_service_without_conditions_loses_nothing(cloud, store, hook):
    cloud.hook = hook
    in_threads(3, lambda _: [append(Machine(store), "key", b"+") for _ in range(2)])
    assert {key: stored.data for key, stored in cloud.objects.items()} == {"key": b"+" * 6}
    assert not any({"if-match", "if-none-match"} & {*r.headers} for r in cloud.requests if r.key == "key")


@pytest.mark.parametrize("whole", [b"whole", None], ids=["put", "delete"])
async def test_without_conditions_an_update_does_not_undo_a_whole_value(cloud, store, whole):
    cloud.hook, cloud.objects["key"], others = without("if-"), Stored(b"old", {}), []

    def listings():
        return sum("list-type" in request.query for request in cloud.requests)

    async def change(old, _):
        before = listings()
        write = store.delete("key") if whole is None else store.set("key", cpu.Buffer.from_bytes(whole))
        others.append(asyncio.create_task(write, context=contextvars.Context()))
        await asyncio.to_thread(eventually, lambda: others[0].done() or listings() > before)
        return cpu.Buffer.from_bytes(old.to_bytes() + b"+")

    await store.update("key", change)
    await others[0]
    assert [stored.data for stored in cloud.objects.values()] == ([] if whole is None else [whole])


def test_consolidating_takes_storage_options(cloud):
    zarr.create_group(cloud.url, zarr_format=2, storage_options=cloud.options).create_group("a")
    assert list(zarr.consolidate_metadata(cloud.url, storage_options=cloud.options)) == ["a"]
    assert b"a/.zgroup" in cloud.objects[".zmetadata"].data


@pytest.mark.parametrize("listing", ["refused", "empty"])
def test_an_update_is_refused_where_nothing_keeps_writers_apart(cloud, store, listing):
    def hook(request, answer):
        if "list-type" in request.query:
            request.query["prefix"] = "nothing"
            return refusal(403, "AccessDenied") if listing == "refused" else answer()
        return without("if-")(request, answer)

    cloud.hook = hook
    put(store, "key", b"old")
    with pytest.raises(OSError, match="'key'.*no condition.*list"):
        append(store, "key", b"+")
    assert {key: stored.data for key, stored in cloud.objects.items()} == {"key": b"old"}


def test_an_expired_token_is_not_taken_for_a_refusal_of_conditions(cloud, store):
    cloud.hook = lambda request, answer: refusal(400, "ExpiredToken") if request.puts("") else answer()
    with pytest.raises(OSError, match="ExpiredToken"):
        append(store, "key", b"+")
    cloud.hook = lambda request, answer: answer()
    append(store, "key", b"+")
    assert "if-none-match" in cloud.requests[-1].headers


class Plain(fsspec.implementations.local.LocalFileSystem):
    """Stands for any file system with folders and no conditions, such as SFTP."""


@pytest.mark.parametrize("kind", ["fsspec", "obstore"])
def test_other_file_systems_take_leases(tmp_path, kind):
    plain = kind == "fsspec"
    store = (
        FsspecStore(Plain(), path=str(tmp_path)) if plain else ObjectStore(obstore.store.LocalStore(tmp_path))
    )
    in_threads(3, lambda _: [append(Machine(store), "key", b"+") for _ in range(3)])
    assert os.listdir(tmp_path) == ["key"] and get(store, "key") == b"+" * 9


def test_folder_markers_do_not_stop_an_overwrite(cloud, either):
    cloud.objects.update({key: Stored(b"", {}) for key in ("a/", "a/c/", "empty")})
    for _ in range(2):
        zarr.create_array(either, name="a", data=np.array([1, 2]), overwrite=True)
    assert listed(either.list()) == ["a/c/0", "a/zarr.json", "empty", "zarr.json"]


@pytest.mark.parametrize("before", [b"", b"old"], ids=["absent", "present"])
def test_an_update_too_large_for_one_put_goes_in_parts_and_loses_nothing(cloud, either, monkeypatch, before):
    def overtake(answer):
        cloud.objects["key"] = Stored(before + b"!", {})
        return answer()

    monkeypatch.setattr(obstore_calls, "PART_BYTES", 40)
    getattr(either, "_store", either)._backend.largest_put = 100
    if before:
        put(either, "key", before)
    once(cloud, lambda request: "uploads" in request.query, overtake)
    append(either, "key", b"+" * 150)
    assert {key: stored.data for key, stored in cloud.objects.items()} == {"key": before + b"!" + b"+" * 150}
    assert max(len(request.body) for request in cloud.requests if request.puts("key")) <= 100


# Appending


def test_appends_from_several_machines_all_land(cloud, store):
    zarr.create_array(store, shape=0, chunks=2, dtype="i4")
    in_threads(3, lambda n: [zarr.open_array(Machine(store)).append([n + 1] * 3) for _ in range(2)])
    rows = np.reshape(values(store), (6, 3))
    assert sorted(rows.tolist()) == [[n] * 3 for n in (1, 1, 2, 2, 3, 3)]
    assert not any("partial" in key for key in cloud.objects)


def test_a_change_of_attributes_does_not_make_an_append_write_its_rows_again(cloud, store):
    array = zarr.create_array(store, data=np.array([1, 2]), chunks=2)
    other = zarr.open_array(Machine(store))
    once(cloud, lambda request: request.puts("c/1"), lambda answer: other.attrs.update(units="K") or answer())
    array.append([3, 4])
    assert values(store) == [1, 2, 3, 4] and zarr.open_array(store).attrs["units"] == "K"
    assert sum(request.puts("c/1") for request in cloud.requests) == 1


def test_what_a_killed_append_left_is_hidden_and_holds_nobody_up(cloud, store):
    array = zarr.create_array(store, data=np.arange(1, 9), chunks=2)
    sync(array.async_array.resize((3,), delete_outside_chunks=False))
    cloud.objects[CLAIM] = Stored(b".", {})
    assert listed(store.list_dir("")) == ["c", "zarr.json"] and CLAIM not in listed(store.list())
    array.append([-1, -2, -3])
    array.resize((8,))
    assert values(store) == [1, 2, 3, -1, -2, -3, 0, 0] and CLAIM not in cloud.objects
    cloud.objects[CLAIM] = Stored(b".", {})
    sync(store.clear())
    assert not cloud.objects


def test_an_append_that_stood_still_cannot_overwrite_the_next_one(cloud, store):
    zarr.create_array(store, data=np.array([1, 2]), chunks=2)
    stalled, overtaken, first_claim = threading.Event(), threading.Event(), []

    def stall_the_first_writer(request, answer):
        if request.puts("ms") and not first_claim:
            first_claim.append(request.key)
        elif request.puts("c/1") and not stalled.is_set():
            stalled.set()
            overtaken.wait(30)
        elif stalled.is_set() and [request.key] == first_claim and request.method == "PUT":
            return refusal(500)
        return answer()

    def write(number):
        if number:
            stalled.wait(30)
        end = zarr.open_array(Machine(store)).append([[3, 4], [5, 6]][number])
        overtaken.set()
        return end

    cloud.hook = stall_the_first_writer
    with zarr.config.set({"storage.lease_seconds": 0.3}):
        assert in_threads(2, write) == [(6,), (4,)]
    assert values(store) == [1, 2, 5, 6, 3, 4]


async def test_a_lease_is_renewed_while_its_holder_works(cloud, store):
    def claims():
        return [len(stored.data) for key, stored in copy.copy(cloud.objects).items() if key.endswith("ms")]

    async def change(old, _):
        await asyncio.to_thread(eventually, lambda: claims() > [2])
        return cpu.Buffer.from_bytes(b"new")

    with zarr.config.set({"storage.lease_seconds": 0.5}):
        await store.update("key", change, exclusive=True)
    assert list(cloud.objects) == ["key"]


@pytest.mark.skipif(
    [name for _, name in socket.if_nameindex()] != ["lo"], reason="run it where only loopback can be reached"
)
def test_updates_through_gcsfs_are_conditional(cloud, monkeypatch):
    monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")
    gcsfs = pytest.importorskip("gcsfs")
    store = FsspecStore(gcsfs.GCSFileSystem(token="anon", endpoint_url=cloud.endpoint), path=cloud.bucket)
    in_threads(3, lambda _: [append(Machine(store), "a/key", b"+") for _ in range(3)])
    met = once(cloud, lambda request: request.method == "POST", lambda answer: answer() and None)
    append(store, "a/key", b"!")
    assert met and get(store, "a/key") == b"+" * 9 + b"!"
    assert all("ifGenerationMatch" in request.query for request in cloud.requests if request.method == "POST")
    array = zarr.create_array(store, name="b", data=np.array([1, 2, 3]), chunks=2)
    assert array.append([4, 5]) == (5,) and array[:].tolist() == [1, 2, 3, 4, 5]
    assert not any("partial" in key for key in cloud.objects)
