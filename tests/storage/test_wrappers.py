import asyncio
import gc
import io
import logging
import pickle

import obstore.store
import pytest
from support.stores import append, get, in_forks, in_processes, listed, put, resolve
from support.watched import WatchedStore, files_in

from zarr.abc.atomic import watch_version
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu
from zarr.experimental.cache_store import CacheStore
from zarr.runtime.driver import collect, sync
from zarr.storage import LocalStore, LoggingStore, ManagedMemoryStore, MemoryStore, ObjectStore, WrapperStore
from zarr.testing.store import LatencyStore

PROTOTYPE = cpu.buffer_prototype
buffer = cpu.Buffer.from_bytes


class Prefixing(WrapperStore):
    """Stores a mark before each value, and keeps a record of deletes. A bypass shows in the bytes."""

    def __init__(self, store):
        super().__init__(store)
        self.deleted = []

    async def get(self, key, prototype, byte_range=None):
        value = await super().get(key, prototype)
        return value and (value[1:][byte_range.start : byte_range.end] if byte_range else value[1:])

    async def set(self, key, value):
        await super().set(key, buffer(b"!") + value)

    async def delete(self, key):
        self.deleted.append(key)
        await super().delete(key)


def test_no_operation_bypasses_an_override():
    inner = MemoryStore()
    store, part = Prefixing(inner), RangeByteRequest(0, 1)
    sync(store.set_many({"a": buffer(b"1")}))
    sync(store.set_if_not_exists("b", buffer(b"2")))
    store.set_sync("c", buffer(b"3"))
    append(store, "d/e", b"4")
    append(store, "d/e", b"5")
    assert [get(inner, key) for key in listed(inner.list())] == [b"!1", b"!2", b"!3", b"!45"]
    values = [*sync(store.get_many(["a"])), *sync(store.get_partial_values(PROTOTYPE, [("a", part)]))]
    values += [store.get_sync("a"), store.get_ranges_sync("a", [part], prototype=PROTOTYPE)[0][1]]
    values += [sync(collect(store.get_ranges("a", [part], prototype=PROTOTYPE, max_gap_bytes=0)))[0][0][1]]
    assert [value.to_bytes() for value in values] == [b"1"] * 5
    assert (sync(store.getsize("a")), sync(store.getsize_prefix(""))) == (1, 9)
    store.delete_sync("a")
    for deleting in (store.delete_many(["b"]), store.delete_dir("d"), store.clear()):
        sync(deleting)
    assert store.deleted == ["a", "b", "d/e", "c"]
    assert store.traits.blocking is None
    assert type(store.with_read_only(True)) is Prefixing


def test_updates_through_a_wrapper_exclude_other_processes(tmp_path):
    def child():
        for _ in range(20):
            append(Prefixing(LocalStore(tmp_path)), "key", b"+")

    assert in_processes(child, child) == [None, None]
    assert (tmp_path / "key").read_bytes() == b"!" + b"+" * 40
    assert WrapperStore(LocalStore(tmp_path)).lock_scope == LocalStore(tmp_path).lock_scope


def test_calls_are_logged_and_counted():
    stream = io.StringIO()
    store = LoggingStore(MemoryStore(), log_handler=logging.StreamHandler(stream))
    put(store, "a", b"1")
    sync(store.get_many(["a", "b"]))
    store.get_sync("a")
    listed(store.list_dir(""))
    assert store.counter == {"set": 1, "get": 3, "list_dir": 1}
    assert stream.getvalue().startswith("Calling MemoryStore.set(a)\nFinished MemoryStore.set(a) [")
    assert pickle.loads(pickle.dumps(store)).counter == store.counter


def test_the_log_goes_to_standard_output_by_default(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    get(LoggingStore(LocalStore(tmp_path)), "key")
    assert "Calling LocalStore.get(key)" in capsys.readouterr().out


def test_a_latency_is_drawn_afresh_and_never_negative():
    store = LatencyStore(MemoryStore(), get_latency=(0, 1), set_latency=0.5)
    draws = {store.get_latency for _ in range(100)}
    assert (min(draws), store.set_latency) == (0, 0.5)
    assert len(draws) > 2


def test_a_managed_store_lives_as_long_as_any_of_its_name():
    store = ManagedMemoryStore()
    put(store, "a/key", b"1")
    below, url, pickled = ManagedMemoryStore.from_url(f"{store}/a"), str(store), pickle.dumps(store)
    del store
    gc.collect()
    assert get(below, "key") == get(pickle.loads(pickled), "a/key") == b"1"
    assert len(below._store_dict) == 1
    assert "another process" in str(in_forks(lambda: pickle.loads(pickled))[0])
    del below
    gc.collect()
    with pytest.raises(ValueError, match="not found"):
        ManagedMemoryStore.from_url(url)
    with pytest.raises(ValueError, match="memory://"):
        ManagedMemoryStore.from_url("s3://bucket")
    with pytest.raises(ValueError, match="path"):
        ManagedMemoryStore("a/b")


def cached(source=None, **arguments):
    source = LoggingStore(source or MemoryStore(), log_level="ERROR")
    return source, CacheStore(source, **{"cache_store": MemoryStore(), **arguments})


def test_the_least_recently_used_leaves_a_full_cache():
    source, store = cached(max_size=10)
    for key, size in {"a": 4, "b": 4, "c": 4, "huge": 11}.items():
        put(source, key, bytes(size))
    for key in ("a", "b", "a", "c", "huge", "a"):
        get(store, key)
    assert listed(store._cache.list()) == ["a", "c"]
    assert (source.counter["get"], store.cache_info()["current_size"]) == (4, 8)
    assert store.cache_stats() == {
        "hits": 2,
        "misses": 4,
        "evictions": 1,
        "total_requests": 6,
        "hit_rate": 1 / 3,
    }
    sync(store.clear_cache())
    assert (listed(store._cache.list()), store.cache_info()["current_size"]) == ([], 0)
    assert sync(store.exists("a"))


@pytest.mark.parametrize(("age", "seen"), [(0, b"new"), (1000, b"old"), ("infinity", b"old")])
def test_a_copy_is_served_until_it_expires(age, seen):
    source, store = cached(max_age_seconds=age)
    put(store, "key", b"old")
    put(source, "key", b"new")
    assert get(store, "key") == seen


def test_an_update_starts_from_the_source():
    source, store = cached()
    put(store, "key", b"old")
    put(source, "key", b"new")
    append(store, "key", b"+")
    assert get(store, "key") == get(source, "key") == b"new+"


@pytest.mark.parametrize("cache_set_data", [True, False])
def test_a_write_drops_cached_ranges(cache_set_data):
    source, store = cached(cache_set_data=cache_set_data)
    put(source, "key", b"old")
    assert [get(store, "key", RangeByteRequest(0, 1)) for _ in range(2)] == [b"o", b"o"]
    put(store, "key", b"new")
    assert get(store, "key", RangeByteRequest(0, 1)) == b"n"
    assert source.counter["get"] == (1 if cache_set_data else 2)


async def test_ranges_of_two_versions_are_never_served_side_by_side(http):
    async def read(start):
        with watch_version() as watch:
            value = await store.get("key", PROTOTYPE, RangeByteRequest(start, start + 1))
        return value.to_bytes(), watch.version

    _, store = cached(resolve(http.url))
    (http.root / "key").write_bytes(b"ab")
    old = await read(0)
    assert await read(0) == old
    (http.root / "key").write_bytes(b"AB")
    (second, version), first = await read(1), await read(0)
    assert (second, first) == (b"B", (b"A", version))
    assert version != old[1]


async def test_a_slow_read_does_not_cache_what_a_write_has_replaced():
    class Slow(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            value = await super().get(key, prototype, byte_range)
            fetched.set()
            await written.wait()
            return value

    fetched, written = asyncio.Event(), asyncio.Event()
    source, store = cached(Slow(MemoryStore()))
    await source.set("key", buffer(b"old"))
    reading = asyncio.ensure_future(store.get("key", PROTOTYPE))
    await fetched.wait()
    await store.set("key", buffer(b"new"))
    written.set()
    assert [value.to_bytes() for value in (await reading, await store.get("key", PROTOTYPE))] == [
        b"old",
        b"new",
    ]


def test_a_cache_on_disk_serves_a_later_run(tmp_path):
    put(cached(cache_store=LocalStore(tmp_path))[1], "a/key", b"123")
    source, store = cached(cache_store=LocalStore(tmp_path))
    assert (get(store, "a/key"), source.counter["get"], store.cache_info()["current_size"]) == (b"123", 0, 3)
    sync(store.delete_dir("a"))
    assert get(store, "a/key") is None


@pytest.mark.parametrize(
    "arguments", [{"max_age_seconds": "long"}, {"max_size": -1}, {"cache_store": MemoryStore(read_only=True)}]
)
def test_a_bad_cache_is_refused(arguments):
    with pytest.raises(ValueError, match="must"):
        cached(**arguments)


def test_listing_sizes_fetches_no_value():
    store = WatchedStore(MemoryStore())
    put(store, "a/key", b"123")
    assert (listed(store.list_sizes("a/")), sync(store.getsize_prefix(""))) == ([("a/key", 3)], 3)
    assert store.log["reads"] == []


def test_a_wrapper_that_measures_values_itself_is_asked():
    class Measuring(Prefixing):
        async def getsize(self, key):
            return await self._store.getsize(key) - 1

    store = Measuring(MemoryStore())
    put(store, "key", b"123")
    assert listed(store.list_sizes("")) == [("key", 3)]


LINK_FOLLOWERS = {
    "wrapper": lambda root: Prefixing(LocalStore(root)),
    "two wrappers": lambda root: Prefixing(LoggingStore(LocalStore(root), log_level="ERROR")),
    "obstore": lambda root: ObjectStore(obstore.store.LocalStore(root)),
}


@pytest.mark.parametrize("prefix", ["", "a", "a/link/"])
@pytest.mark.parametrize("kind", LINK_FOLLOWERS)
def test_deleting_a_folder_removes_links_and_not_what_they_lead_to(tmp_path, kind, prefix):
    put(LocalStore(tmp_path), "elsewhere/key", b"precious")
    put(LocalStore(tmp_path), "root/a/linked", b"own")
    (tmp_path / "root/a/link").symlink_to(tmp_path / "elsewhere")
    sync(LINK_FOLLOWERS[kind](tmp_path / "root").delete_dir(prefix))
    assert files_in(tmp_path / "elsewhere") == {"key": b"precious"}
    assert listed(LocalStore(tmp_path / "root").list()) == (["a/linked"] if "link" in prefix else [])
