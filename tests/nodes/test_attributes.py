import functools
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.faults import in_threads
from support.watched import WatchedStore, files_in

import zarr


@pytest.fixture(params=[("group", 2), ("group", 3), ("array", 2), ("array", 3)], ids=str)
def node(request, tmp_path):
    kind, zarr_format = request.param
    shape = {"shape": 2} if kind == "array" else {}
    return zarr.open(tmp_path / "n", mode="w", zarr_format=zarr_format, attributes={"first": 1}, **shape)


def reopened(node):
    return zarr.open(node.store)


def test_it_is_used_like_a_dict(node):
    attrs = node.attrs
    attrs["a"] = [1]
    attrs.update({"b": 2}, c=3)
    del attrs["first"]
    assert attrs.pop("c") == 3
    assert attrs == attrs.asdict() == reopened(node).attrs == {"a": [1], "b": 2}
    assert (len(attrs), attrs._ipython_key_completions_()) == (2, ["a", "b"])
    assert repr(attrs) == "Attributes({'a': [1], 'b': 2})"
    with pytest.raises(KeyError):
        del attrs["first"]
    attrs.put({"only": True})
    assert node.update_attributes({"more": 1}).attrs == {"only": True, "more": 1}
    attrs.clear()
    assert reopened(node).attrs == {}


def test_a_change_starts_from_what_is_stored(node):
    reopened(node).attrs["theirs"] = 2
    node.attrs["mine"] = 3
    assert node.attrs == reopened(node).attrs == {"first": 1, "theirs": 2, "mine": 3}


def test_threads_lose_nothing(node):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: node.attrs.update({f"k{n}": n}), range(60)))
    assert len(reopened(node).attrs) == 61


def test_numpy_values_become_plain_json_and_nan_stays_nan(node):
    node.attrs.update(n=np.int64(3), grid=np.eye(2, dtype="u1"), gap=np.float32("nan"), pair=(1, 2))
    for attrs in (node.attrs, reopened(node).attrs):
        assert (type(attrs["n"]), attrs["grid"], attrs["pair"]) == (int, [[1, 0], [0, 1]], [1, 2])
        assert math.isnan(attrs["gap"])


def test_a_value_that_is_not_json_changes_nothing(node, tmp_path):
    before = files_in(tmp_path)
    with pytest.raises(TypeError, match="JSON"):
        node.attrs.update(good=1, bad={1, 2})
    assert files_in(tmp_path) == before and node.attrs == {"first": 1}


def test_a_removed_node_is_not_brought_back(node, tmp_path):
    shutil.rmtree(tmp_path / "n")
    with pytest.raises(ValueError, match="no longer exists|removed"):
        node.attrs["a"] = 1
    assert files_in(tmp_path) == {}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_that_became_an_array_is_left_alone(tmp_path, zarr_format):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    zarr.create_array(tmp_path, data=[1], zarr_format=zarr_format, overwrite=True)
    with pytest.raises(FileNotFoundError, match="no longer exists"):
        group.attrs["a"] = 1


def test_the_rest_of_the_document_stays_as_it_is(tmp_path):
    document = {"zarr_format": 3, "node_type": "group", "origin": {"must_understand": False, "by": "me"}}
    (tmp_path / "zarr.json").write_text(json.dumps(document))
    zarr.open_group(tmp_path).attrs["a"] = 1
    assert json.loads((tmp_path / "zarr.json").read_text()) == document | {"attributes": {"a": 1}}


async def test_the_async_spelling_replaces_them_all():
    group = zarr.group(attributes={"old": 0})
    assert await group.update_attributes_async({"a": 1}) is group
    assert reopened(group).attrs == {"a": 1}


def test_setdefault_keeps_what_another_handle_has_stored(node):
    reopened(node).attrs["theirs"] = 1
    assert node.attrs.setdefault("theirs", 2) == reopened(node).attrs["theirs"] == 1
    assert node.attrs.setdefault("history", []) is node.attrs["history"]
    assert reopened(node).attrs["history"] == []


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_an_awaited_change_reads_the_metadata_once_and_still_notices_a_stale_handle(zarr_format):
    store = WatchedStore(zarr.storage.MemoryStore())
    array = zarr.create_array(store, data=[1], zarr_format=zarr_format)
    store.forget()
    array.attrs["a"] = 1
    assert store.log["reads"] == (["zarr.json"] if zarr_format == 3 else [".zarray", ".zattrs"])
    new = zarr.create_array(store, data=[1.5], zarr_format=zarr_format, overwrite=True)
    with pytest.raises(zarr.errors.StaleArrayError, match="replaced"):
        array.attrs["b"] = 2
    assert reopened(new).attrs == {}
    new.store_path.run(store.clear())
    with pytest.raises(zarr.errors.StaleArrayError, match="removed"):
        new.attrs["b"] = 2


@pytest.mark.parametrize("create", [zarr.create_group, functools.partial(zarr.create_array, data=[1])])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_change_starts_from_what_is_stored_and_must_return_a_dict(tmp_path, create, zarr_format):
    def count(_):
        zarr.open(tmp_path).change_attributes(lambda old: old | {"runs": old["runs"] + 1})

    node = create(tmp_path, attributes={"runs": 0}, zarr_format=zarr_format)
    in_threads(4, count)
    with pytest.raises(TypeError, match="NoneType"):
        node.change_attributes(lambda old: old.update(runs=0))
    assert dict(zarr.open(tmp_path).attrs) == {"runs": 4}
