"""What each store says that it can do, and what overriding its I/O takes away."""

import functools

import obstore.store
import pytest

from zarr.storage import FsspecStore, LocalStore, LoggingStore, MemoryStore, ObjectStore, WrapperStore

KINDS = {
    "folder": (LocalStore, True, "storage lock", True),
    "wrapped folder": (lambda path: LoggingStore(LocalStore(path)), False, "storage lock", True),
    "memory": (lambda _: MemoryStore(), True, "process lock", False),
    "wrapped memory": (lambda _: WrapperStore(MemoryStore()), False, "process lock", False),
    "fsspec's memory": (lambda _: FsspecStore.from_url("memory://traits"), False, "process lock", False),
    "obstore's memory": (lambda _: ObjectStore(obstore.store.MemoryStore()), False, "condition", False),
}


@pytest.mark.parametrize(("make", "blocks", "updates", "shared"), KINDS.values(), ids=KINDS)
def test_a_store_says_what_it_can_do(tmp_path, make, blocks, updates, shared):
    traits = make(tmp_path).traits
    assert (traits.blocking is not None, traits.updates, traits.shared) == (blocks, updates, shared)


@pytest.mark.parametrize("how", ["subclass", "class", "instance"])
def test_overriding_takes_only_blocking_access_away(monkeypatch, how):
    @functools.wraps(MemoryStore.get)
    async def get(*_):
        return None

    store = MemoryStore()
    assert store.traits.blocking is not None
    if how == "subclass":
        store = type("Custom", (MemoryStore,), {"get": get})()
    else:
        monkeypatch.setattr(MemoryStore if how == "class" else store, "get", get)
    assert store.traits.blocking is None and not store.traits.shared
