import copy
import pickle
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.stores import get, listed, put

import zarr
from zarr.buffer import cpu
from zarr.runtime.driver import sync
from zarr.storage import ManagedMemoryStore, MemoryStore, ZipStore

KEYS = st.text("ab/", max_size=5)
VALUE = cpu.Buffer.from_bytes(b"1")
CHANGES = {
    "set": lambda values, key: values.__setitem__(key, VALUE),
    "update": lambda values, key: values.update({key: VALUE}),
    "setdefault": lambda values, key: values.setdefault(key, VALUE),
    "or": lambda values, key: values.__ior__({key: VALUE}),
    "pop": lambda values, key: values.pop(key, None),
    "del": lambda values, key: key in values and values.__delitem__(key),
    "popitem": lambda values, key: values and values.popitem(),
    "clear": lambda values, key: key or values.clear(),
}


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(sorted(CHANGES)), KEYS.filter(lambda key: "//" not in key))), KEYS)
def test_listings_follow_any_change_to_the_dict(changes, prefix):
    plain, indexed = MemoryStore({}), MemoryStore()
    for name, key in changes:
        for store in (plain, indexed):
            CHANGES[name](store._store_dict, key.lstrip("/"))
    for store in (indexed, pickle.loads(pickle.dumps(indexed)), copy.deepcopy(indexed)):
        assert listed(store.list()) == sorted(plain._store_dict)
        assert listed(store.list_prefix(prefix)) == listed(plain.list_prefix(prefix))
        assert {"", *listed(store.list_dir(prefix))} == {"", *listed(plain.list_dir(prefix))}


def steps_of(function):
    """How many lines and calls this thread runs, which unlike the time does not vary."""
    steps, tracer = [], sys.gettrace()

    def count(*_):
        steps.append(None)
        return count

    sys.settrace(count)
    try:
        function()
    finally:
        sys.settrace(tracer)
    return len(steps)


@pytest.mark.parametrize("kind", ["memory", "managed", "zip"])
def test_counting_and_deleting_a_member_cost_the_same_beside_a_large_one(tmp_path, kind):
    makers = {"memory": MemoryStore, "managed": lambda: ManagedMemoryStore(path="p")}
    store = makers.get(kind, lambda: ZipStore(tmp_path / "a.zip", mode="w"))()
    group, costs = zarr.create_group(store), []
    for others in (0, 5000):
        for number in range(others):
            store.traits.blocking.put(f"large/c/{number}", b"1")
        small = group.create_array("small", shape=(4,), chunks=(1,), dtype="i4")
        small[:] = 1
        costs.append(steps_of(lambda small=small: (small.nchunks_initialized, group.__delitem__("small"))))
    assert costs[1] < costs[0] + 1000


def test_managed_stores_of_one_name_share_one_dict_and_keep_to_their_paths():
    root = ManagedMemoryStore()
    part = ManagedMemoryStore(root.name, path="/p/q/")
    put(part, "k/1", b"1"), put(root, "p/qq", b"2")
    assert part._store_dict is root._store_dict and sorted(root._store_dict) == ["p/q/k/1", "p/qq"]
    assert (listed(part.list()), listed(part.list_dir("")), get(root, "p/q/k/1")) == (["k/1"], ["k"], b"1")
    assert root != part == pickle.loads(pickle.dumps(part))
    sync(part.clear())
    assert listed(root.list()) == ["p/qq"]
