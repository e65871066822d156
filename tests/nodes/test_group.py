import asyncio
import json
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.watched import UnlistableStore, WatchedStore, files_in

import zarr
from zarr.errors import (
    ArrayNotFoundError,
    ContainsArrayError,
    ContainsGroupError,
    GroupNotFoundError,
    ZarrUserWarning,
)
from zarr.metadata import GroupMetadata
from zarr.storage import LocalStore, MemoryStore


@pytest.fixture(params=[2, 3])
def zarr_format(request):
    return request.param


@pytest.fixture(params=["direct", "awaited"])
def root(request, tmp_path, zarr_format):
    store = LocalStore(tmp_path) if request.param == "direct" else WatchedStore(LocalStore(tmp_path))
    group = zarr.create_group(store, zarr_format=zarr_format)
    group.create_array("run/1/t", data=np.arange(4), chunks=2)
    group.create_array("x", data=[1.5])
    return group


def test_names_and_paths(root):
    run = root["run/1"]
    assert (root.path, root.name, root.basename) == ("", "/", "")
    assert (run.path, run.name, run.basename) == ("run/1", "/run/1", "1")
    assert repr(run) == f"<Group {run.store_path}>"
    assert repr(run._async_group) == f"<AsyncGroup {run.store_path}>"
    assert run.store is root.store and not run.read_only and run.synchronizer is None
    assert root["/run//1/"] == run and root["/"] == root


def test_it_is_used_like_a_dict(root):
    assert (list(root), len(root)) == (["run", "x"], 2)
    assert root._ipython_key_completions_() == ["run", "x"]
    assert "run/1/t" in root and "y" not in root and "x/0" not in root
    assert root.get("y", 7) == 7 and root.get("x")[0] == 1.5
    with pytest.raises(KeyError, match="y"):
        root["y"]
    root["x"] = np.arange(3)
    assert root["x"][:].tolist() == [0, 1, 2]
    del root["run"], root["never there"]
    assert list(root) == ["x"]


def test_members_by_depth_and_kind(root):
    assert [name for name, _ in root.members(None)] == ["run", "run/1", "run/1/t", "x"]
    assert [root.nmembers(depth) for depth in (0, 1, 2, None)] == [2, 3, 4, 4]
    assert list(root.array_keys()) == [name for name, _ in root.arrays()] == ["x"]
    assert list(root.group_keys()) == [name for name, _ in root.groups()] == ["run"]
    assert [type(node) for node in (*root.array_values(), *root.group_values())] == [zarr.Array, zarr.Group]
    with pytest.raises(ValueError, match="max_depth"):
        root.members(-1)


def test_getting_a_member_of_one_kind(root):
    assert root.get_array("x").path == "x" and root.get_group("run").path == "run"
    for call, name, error in [
        (root.get_array, "y", ArrayNotFoundError),
        (root.get_array, "run", ContainsGroupError),
        (root.get_group, "y", GroupNotFoundError),
        (root.get_group, "x", ContainsArrayError),
    ]:
        with pytest.raises(error, match=name):
            call(name)


def test_require_group(root):
    assert list(root.require_group("run")) == ["1"]
    assert [group.path for group in root.require_groups("run", "new/deep")] == ["run", "new/deep"]
    assert list(root.require_group("run", overwrite=True)) == []
    with pytest.raises(TypeError, match="is an array"):
        root.require_group("x")
    with pytest.raises(ContainsArrayError, match="only groups have members"):
        root.require_group("x/below")


def test_require_array(root):
    assert root.require_array("run/1/t", shape=4, dtype="f8")[3] == 3
    assert root.require_array("new", shape=(2,), dtype="u1", fill_value=5)[0] == 5
    assert root.require_array("x", shape=1, config={"write_empty_chunks": True}).config.write_empty_chunks
    for name, options, cause in [
        ("run", {"shape": 1}, "is a group"),
        ("x", {"shape": 2}, "shape"),
        ("x", {"shape": 1, "dtype": "i8"}, "dtype"),
        ("new", {"shape": 2, "dtype": "u2", "exact": True}, "dtype"),
    ]:
        with pytest.raises(TypeError, match=cause):
            root.require_array(name, **options)


def test_shorthands_create_members_of_the_groups_format(root, zarr_format):
    like = np.ones(2, "i2")
    made = [
        root.empty(name="a", shape=2),
        root.zeros(name="b", shape=2),
        root.ones(name="c", shape=2),
        root.full(name="d", shape=2, fill_value=7),
        root.empty_like(name="e", data=like),
        root.zeros_like(name="f", data=like),
        root.ones_like(name="g", data=like),
        root.full_like(name="h", data=like, fill_value=7),
    ]
    assert [root[array.path][0] for array in made] == [0, 0, 1, 7] * 2
    assert [array.dtype for array in made] == ["f8"] * 4 + ["i2"] * 4
    with pytest.raises(ValueError, match="zarr_format"):
        root.zeros(name="z", shape=1, zarr_format=5 - zarr_format)


@pytest.mark.parametrize("name", ["", "/", "..", "a/../../b", "zarr.json", "a/.zarray", ".ZATTRS/b"])
def test_names_that_could_do_harm_are_refused(root, tmp_path, name):
    before = files_in(tmp_path)
    with pytest.raises(ValueError, match="name|path"):
        root.create_group(name, overwrite=True)
    with pytest.raises(ValueError, match="name|path"):
        root.create_array(name, data=[1], overwrite=True)
    assert files_in(tmp_path) == before


def test_the_group_itself_cannot_be_deleted_as_a_member(root):
    with pytest.raises(ValueError, match="group itself"):
        del root["/"]


def test_slips_at_the_keyboard_destroy_nothing():
    root = zarr.group()
    root["run/t"] = [1, 2]
    for slip, error, words in [
        (lambda: root[:], TypeError, "a group, not an array"),
        (lambda: root.__setitem__(..., [0]), TypeError, "a group, not an array"),
        (lambda: root.__delitem__(None), TypeError, "member's name"),
        (lambda: root.__setitem__("run/t", 0), TypeError, "set the values"),
        (lambda: root.__setitem__("run/t", np.float32(0)), TypeError, "set the values"),
        (lambda: root.__setitem__("run", [0]), ValueError, "group with members"),
        (lambda: root.require_group("run", "other"), TypeError, "overwrite must be"),
        (lambda: root.create_group("run", overwrite="no"), TypeError, "overwrite must be"),
        (lambda: root.__setitem__("run/t/c", [0]), ValueError, "inside the array"),
    ]:
        with pytest.raises(error, match=words):
            slip()
    assert root["run/t"][:].tolist() == [1, 2]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_group_that_an_array_has_replaced_takes_no_members(zarr_format):
    root = zarr.group(zarr_format=zarr_format)
    old = root.create_group("g")
    root.create_array("g", data=[1], overwrite=True)
    with pytest.raises(ValueError, match="inside the array"):
        old.create_group("c", overwrite=True)
    assert root["g"][0] == 1


def test_arguments_of_a_member_array():
    group = zarr.group()
    with pytest.warns(ZarrUserWarning, match="compressors"):
        assert group.create_array("c", data=[1], compressor=None).compressors == ()
    with pytest.raises(ValueError, match="compressors alone"):
        group.create_array("d", data=[1], compressor=None, compressors=None)
    with pytest.raises(TypeError, match="storage_options"):
        group.create_array("d", data=[1], storage_options={"anon": True})


def test_format_2_members_are_compressed_with_blosc_by_default():
    assert zarr.group(zarr_format=2).create("a", data=[1]).compressors[0].codec_id == "blosc"


def test_an_unreadable_member_hides_no_sibling_and_litter_is_passed_over(tmp_path):
    group = zarr.create_group(tmp_path)
    for name in "abc":
        group.create_array(name, data=[1])
    document = json.loads((tmp_path / "a/zarr.json").read_text())
    (tmp_path / "a/zarr.json").write_text(json.dumps(document | {"data_type": "posit32"}))
    (tmp_path / "b/zarr.json").write_text("{")
    (tmp_path / ".DS_Store").write_text("")
    (tmp_path / "__MACOSX").mkdir()
    assert list(group) == ["a", "b", "c"] and "b" in group
    with pytest.warns(ZarrUserWarning) as caught:
        assert list(dict(group.members())) == ["c"]
    assert len(caught) == 2
    for name, cause in [("a", "posit32"), ("b", "zarr.json")]:
        with pytest.raises(ValueError, match=cause):
            group[name]


def test_a_failing_store_is_not_taken_for_an_unreadable_member():
    store = WatchedStore(MemoryStore())
    group = zarr.create_group(store)
    group.create_group("a")
    store.fails = lambda operation, key: key == "a/zarr.json"
    with pytest.raises(PermissionError):
        group.members()


def test_members_are_fetched_in_one_round_trip_a_level(zarr_format):
    memory = MemoryStore()
    group = zarr.create_group(memory, zarr_format=zarr_format)
    for number in range(8):
        group.create_array(f"g{number % 2}/a{number}", shape=1, dtype="i1")
    store = WatchedStore(memory)
    group = zarr.open_group(store)
    store.forget()
    assert group.nmembers(None) == 10
    assert store.round_trips == 2


def test_a_store_that_cannot_list_opens_members_by_name(root):
    group = zarr.open_group(UnlistableStore(root.store))
    assert group["run/1/t"][3] == 3
    with pytest.raises(ValueError, match="cannot list"):
        group.members()
    with pytest.raises(ValueError, match="cannot list"):
        group.create_group("run", overwrite=True)
    assert group.create_group("new", overwrite=True).path == "new"


def test_create_hierarchy(root, zarr_format):
    array = root["x"].metadata
    nodes = {"a/b/c": array, "/d": GroupMetadata({"k": 1}, zarr_format)}
    created = dict(root["run"].create_hierarchy(nodes))
    assert {name: node.path for name, node in created.items()} == {
        name: f"run/{name}" for name in ("a", "a/b", "a/b/c", "d")
    }
    assert root["run/d"].attrs["k"] == 1 and root["run/a/b/c"].shape == (1,)
    with pytest.raises(ContainsGroupError):
        root.create_hierarchy({"fresh": array, "run/d": array})
    assert "fresh" not in root
    root.create_hierarchy({"run/a": nodes["/d"], "run/a/b/e": array}, overwrite=True)
    assert list(dict(root["run"].members(None))) == ["1", "1/t", "a", "a/b", "a/b/e", "d"]
    with pytest.raises(ValueError, match="zarr_format"):
        root.create_hierarchy({"other": GroupMetadata(zarr_format=5 - zarr_format)})


def test_creating_in_a_removed_group_brings_back_the_groups_above(root):
    handle = root["run/1"]
    del root["run"]
    handle.create_group("again")
    assert list(dict(root["run"].members(None))) == ["1", "1/again"]


def test_threads_that_create_the_same_groups_keep_each_others_work(tmp_path, zarr_format):
    root = zarr.create_group(tmp_path, zarr_format=zarr_format)

    def work(number):
        for turn in range(10):
            root.create_array(f"{turn}/shared/{number}", shape=1, dtype="i1")
            root.require_group(f"{turn}/own").attrs[f"k{number}"] = number
            zarr.open_group(tmp_path, path=f"{turn}/shared").attrs[f"k{number}"] = number

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    for _, group in root.groups():
        assert (len(group["shared"]), len(group["shared"].attrs), len(group["own"].attrs)) == (4, 4, 4)


def test_only_one_of_several_creators_of_a_node_succeeds(zarr_format):
    async def main():
        group = await zarr.AsyncGroup.from_store(WatchedStore(MemoryStore()), zarr_format=zarr_format)
        attempts = [group.create_array("a", shape=n, dtype="i1", attributes={"n": n}) for n in range(4)]
        return await asyncio.gather(*attempts, return_exceptions=True), await group.getitem("a")

    results, stored = asyncio.run(main())
    (winner,) = [result for result in results if not isinstance(result, ContainsArrayError)]
    assert (stored.shape, stored.attrs) == (winner.shape, winner.attrs)


@pytest.mark.filterwarnings("ignore:Consolidated metadata is optional")
def test_a_group_pickles(tmp_path):
    zarr.create_array(tmp_path, name="a/b", data=[3])
    group = pickle.loads(pickle.dumps(zarr.consolidate_metadata(tmp_path)))
    assert group["a/b"][0] == 3 and group == zarr.open_group(tmp_path)


async def test_a_group_blocks_inside_a_running_event_loop(root):
    assert root.create_group("new").create_array("a", data=[1])[0] == 1


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_a_group_works_after_fork(root):
    child = multiprocessing.get_context("fork").Process(target=root.create_group, args=["child"])
    child.start()
    child.join(30)
    assert child.exitcode == 0 and "child" in root


@pytest.mark.parametrize("fmt", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated metadata is optional")
def test_a_hierarchy_on_s3(s3, fmt):
    root = zarr.open_group(f"{s3.url}/data", mode="w", storage_options=s3.options, zarr_format=fmt)
    root.create_array("run/t", data=np.arange(4), chunks=2).attrs["units"] = "K"
    root.move("run", "old/run")
    root.create_group("run")
    zarr.consolidate_metadata(root.store)
    s3.take_requests()
    group = zarr.open_group(root.store, zarr_format=fmt)
    assert list(dict(group.members(None))) == ["old", "old/run", "old/run/t", "run"]
    assert len(s3.take_requests()) == {2: 4, 3: 1}[fmt]
    assert group["old/run/t"][:].tolist() == [0, 1, 2, 3] and group["old/run/t"].attrs == {"units": "K"}
    assert list(zarr.open_group(root.store, mode="w")) == []


def test_the_class_methods(tmp_path):
    with pytest.raises(GroupNotFoundError):
        zarr.Group.open(tmp_path)
    group = zarr.Group.from_store(tmp_path, attributes={"a": 1})
    assert zarr.Group.open(tmp_path) == group
    assert zarr.AsyncGroup.from_dict(group.store_path, group.metadata.to_dict()).attrs == {"a": 1}
    group.create_array("x", data=[1])
    with pytest.raises(ContainsArrayError):
        zarr.Group.open(tmp_path / "x")


def test_none_is_no_name():
    group = zarr.group()
    for call in (group.get, group.__contains__):
        with pytest.raises(TypeError, match="None"):
            call(None)
