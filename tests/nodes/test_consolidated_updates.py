"""Every change to a node reaches the consolidated metadata above it."""

import json
import multiprocessing
import os
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.stores import in_processes
from support.systems import WINDOWS, needs_fork
from support.watched import UnlistableStore, WatchedStore

import zarr
from zarr.errors import ContainsArrayError, ZarrUserWarning
from zarr.metadata import GroupMetadata
from zarr.metadata.migrate_v3 import migrate_v2_to_v3
from zarr.nodes.hierarchy import consolidated
from zarr.storage import FsspecStore, LocalStore, ManagedMemoryStore, MemoryStore, WrapperStore, ZipStore
from zarr.storage.deferred import waiting

FILE = {2: ".zmetadata", 3: "zarr.json"}


@pytest.fixture(params=[2, 3])
def zarr_format(request):
    return request.param


def build(store, zarr_format, **options):
    root = zarr.create_group(store, zarr_format=zarr_format, **options)
    root.create_array("run/t", data=np.arange(4), chunks=(2,))
    zarr.consolidate_metadata(root.store, "run")
    return zarr.consolidate_metadata(root.store)


def copied(store, **options):
    group = zarr.open_consolidated(store, mode="r", **options)
    return group.metadata.consolidated_metadata.flattened_metadata


class Writes(WrapperStore):
    def __init__(self, store):
        super().__init__(store)
        self.sizes = []

    async def set(self, key, value):
        if key in FILE.values():
            self.sizes.append(len(value))
        await super().set(key, value)


CHANGES = {
    "attributes": lambda root: root["run/t"].attrs.update(units="K", nan=float("nan")),
    "group's attributes": lambda root: root["run"].attrs.update(a=1),
    "root's attributes": lambda root: root.attrs.update(a=1),
    "append": lambda root: root["run/t"].append([1, 2, 3]),
    "shrink": lambda root: root["run/t"].resize((1,)),
    "create": lambda root: root.create_array("run/a/b/c", data=[1]),
    "overwrite": lambda root: root.create_array("run/t", data=[1.5], overwrite=True),
    "overwrite a group": lambda root: root.create_array("run", data=[1.5], overwrite=True),
    "delete": lambda root: root.__delitem__("run/t"),
    "move": lambda root: root.move("run/t", "new/u"),
    "copy": lambda root: zarr.copy(root["run/t"], root, name="run/deep/u"),
    "hierarchy": lambda root: root.create_hierarchy(
        {f"run/{n}": GroupMetadata(zarr_format=root.metadata.zarr_format) for n in "abc"}
    ),
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("wrapped", [False, True])
def test_a_change_leaves_what_consolidating_would_write(tmp_path, zarr_format, name, wrapped):
    store = Writes(LocalStore(tmp_path)) if wrapped else LocalStore(tmp_path)
    root = build(store, zarr_format)
    store.sizes = []
    CHANGES[name](root)
    # A node that is replaced key by key is taken out of the copy first.
    assert len(store.sizes) == wrapped * (1 + name.startswith("overwrite"))
    for group in [""] if name == "overwrite a group" else ["run", ""]:
        file = tmp_path / group / FILE[zarr_format]
        kept = file.read_text()
        zarr.consolidate_metadata(tmp_path, group)
        assert kept == file.read_text()


@pytest.fixture(params=["folder", "s3", "s3fs", "fsspec", "named memory", "obstore folder"])
def at(request, tmp_path):
    """Gives a store whose root is a path in one and the same place."""
    if request.param == "folder":
        return lambda path: LocalStore(tmp_path / path)
    if request.param == "named memory":
        whole = ManagedMemoryStore()
        return lambda path: ManagedMemoryStore(whole.name, path=path)
    if request.param == "fsspec":
        return lambda path: FsspecStore.from_url(f"memory://{tmp_path.name}/{path}")
    if request.param == "obstore folder":
        stores = pytest.importorskip("obstore.store")
        return lambda path: zarr.storage.ObjectStore(stores.LocalStore(tmp_path / path, mkdir=True))
    s3 = request.getfixturevalue("s3")
    if request.param == "s3fs":
        return lambda path: FsspecStore.from_url(f"{s3.url}/{path}", s3.options)
    from support.stores import resolve

    return lambda path: resolve(f"{s3.url}/{path}", storage_options=s3.options)


def test_a_node_that_is_opened_by_its_own_path_lies_in_its_hierarchy(at, zarr_format):
    build(at("data/g"), zarr_format)
    array = zarr.open_array(at("data/g/run/t"))
    array.append([4])
    zarr.create_group(at("data/g/run/new"), zarr_format=zarr_format)
    assert copied(at("data/g"))["run/t"].shape == (5,)
    assert list(copied(at("data/g/run"))) == ["new", "t"]
    for path, mode in [("c", "a"), ("c", "w"), ("c/7/8", "w-")]:
        with pytest.raises(ContainsArrayError, match="inside the array"):
            zarr.open(at(f"data/g/run/t/{path}"), mode=mode)
    assert array[:].tolist() == [0, 1, 2, 3, 4]


def test_a_folder_that_is_no_group_ends_the_hierarchy(tmp_path, zarr_format):
    build(tmp_path, zarr_format)
    zarr.create_array(tmp_path / "plain" / "a", data=[1], zarr_format=zarr_format).attrs["a"] = 1
    assert list(copied(tmp_path)) == ["run", "run/t"]


def test_groups_that_another_library_added_are_taken_in_with_their_members(tmp_path, zarr_format):
    root = build(tmp_path, zarr_format)
    before = (tmp_path / FILE[zarr_format]).read_bytes()
    array = root.create_group("late", attributes={"a": 1}).create_array("x", data=[1])
    (tmp_path / FILE[zarr_format]).write_bytes(before)
    array.resize((2,))
    assert copied(tmp_path)["late"].attributes == {"a": 1} and copied(tmp_path)["late/x"].shape == (2,)


def test_an_open_group_sees_what_this_process_changed(zarr_format):
    root = build(WatchedStore(MemoryStore()), zarr_format)
    run = root["run"]
    run["t"].append([4])
    assert root["run/t"].shape == run["t"].shape == (5,)


def test_writers_in_several_processes_all_reach_the_copy(tmp_path, zarr_format):
    build(tmp_path, zarr_format)

    def write(name):
        array = zarr.create_array(tmp_path / "run" / name, data=[0], zarr_format=zarr_format)
        for _ in range(4):
            array.append([1])
            zarr.open_array(tmp_path / "run/t").append([1])

    assert in_processes(*(lambda name=name: write(name) for name in "abc")) == [None] * 3
    shapes = {path: node.shape for path, node in copied(tmp_path / "run").items()}
    assert shapes == {"a": (5,), "b": (5,), "c": (5,), "t": (16,)}


def test_a_copy_that_may_not_be_written_is_reported(zarr_format):
    store = WatchedStore(MemoryStore())
    array = build(store, zarr_format)["run/t"]
    store.fails = lambda operation, key: operation == "set" and "/" not in key
    with pytest.warns(ZarrUserWarning, match="out of date"):
        array.append([4])
    assert zarr.open_array(store, path="run/t").shape == (5,)


def test_folders_above_the_root_need_not_be_readable(s3):
    for key in ("zarr.json", ".zarray", ".zgroup"):
        s3.fail("GET", key, 403, "AccessDenied")
    root = zarr.create_group(f"{s3.url}/mine", storage_options=s3.options)
    root.attrs["a"] = 1
    assert zarr.open_group(root.store).attrs == {"a": 1}


def test_migrating_and_copying_keys_reach_the_copy(tmp_path):
    build(tmp_path / "new", 3)
    build(tmp_path / "old", 2)
    migrate_v2_to_v3(input_store=LocalStore(tmp_path / "old"), output_store=LocalStore(tmp_path / "new/a"))
    zarr.copy_store(tmp_path / "new/run", tmp_path / "new/b")
    assert {"a/run/t", "b/t"} <= copied(tmp_path / "new").keys()
    with pytest.raises(ContainsArrayError):
        migrate_v2_to_v3(
            input_store=LocalStore(tmp_path / "old"), output_store=LocalStore(tmp_path / "new/run/t/x")
        )
    for copy in (zarr.copy_store, zarr.copy):
        with pytest.raises(ContainsArrayError):
            copy(tmp_path / "new/b", tmp_path / "new/run/t/c")


def test_a_pause_ends_the_run(zarr_format, short_runs, monkeypatch):
    root = build(MemoryStore(), zarr_format)
    monkeypatch.setattr(consolidated, "_MANY_REWRITES", 1)
    monkeypatch.setattr(consolidated, "_PAUSE_SECONDS", 0.01)
    root.require_groups(*"abcd")
    deadline = time.monotonic() + 30
    while waiting() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert "d" in zarr.open_group(root.store).metadata.consolidated_metadata.metadata


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(consolidated, "_MANY_ENTRIES", 5)
    monkeypatch.setattr(consolidated, "_MANY_REWRITES", 3)
    monkeypatch.setattr(consolidated, "_PAUSE_SECONDS", 30)


def test_a_long_run_of_changes_writes_the_copy_once_at_its_end(zarr_format, short_runs):
    files = {}
    store = Writes(MemoryStore(files))
    root = build(store, zarr_format)
    store.sizes.clear()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda n: root.create_array(f"a{n}", shape=(1,), dtype="i1"), range(100)))
    assert b'"stale": true' in files[FILE[zarr_format]].to_bytes()
    assert len(root) == 101 and len(copied(store._store)) == 102
    assert len(store.sizes) < 12


def test_a_few_slow_rewrites_mark_the_copy_too(zarr_format, short_runs, monkeypatch):
    monkeypatch.setattr(consolidated, "_MANY_REWRITES", 1000)
    monkeypatch.setattr(consolidated, "_LONG_SECONDS", 0)
    root = build(MemoryStore(files := {}), zarr_format)
    root.require_groups(*"abcdefgh")
    assert b'"stale": true' in files[FILE[zarr_format]].to_bytes()
    assert "h" in copied(root.store)


def leave_stale(folder, zarr_format):
    """A consolidated hierarchy whose last writer was killed in a run of changes."""
    build(folder, zarr_format)

    def change_and_die():
        root = zarr.open_group(folder)
        root.require_groups(*"abcdefgh")
        root["run/t"].attrs["done"] = True
        root["run"].create_group("late")
        del root["a"]

    if WINDOWS:
        pytest.skip("needs fork")
    process = multiprocessing.get_context("fork").Process(target=lambda: (change_and_die(), os._exit(0)))
    process.start()
    process.join()
    assert '"stale": true' in (folder / FILE[zarr_format]).read_text()


def test_a_killed_run_leaves_a_copy_that_readers_pass_over(tmp_path, zarr_format, short_runs):
    leave_stale(tmp_path, zarr_format)
    root = zarr.open_consolidated(WatchedStore(LocalStore(tmp_path)), mode="r")
    assert list(root) == [*"bcdefgh", "run"] and "a" not in root
    assert list(root["run"]) == ["late", "t"]
    assert root["run/t"].attrs["done"] and root["run"]["t"].attrs["done"]
    assert {problem.kind for problem in zarr.verify(tmp_path).problems} == {"consolidated"}
    # The next change, from whichever process, brings it up to date.
    zarr.open_array(tmp_path / "run/t").append([4])
    assert copied(tmp_path)["run/t"].shape == (5,) and zarr.verify(tmp_path).ok
    assert "stale" not in (tmp_path / FILE[zarr_format]).read_text()


def test_a_stale_copy_gives_the_names_where_nothing_can_be_listed(tmp_path, zarr_format, short_runs):
    leave_stale(tmp_path, zarr_format)
    root = zarr.open_consolidated(UnlistableStore(LocalStore(tmp_path)), mode="r")
    with pytest.warns(ZarrUserWarning, match="may be missing"):
        members = dict(root.members(None))
    assert members["run/t"].attrs["done"] and "a" not in members and "h" in root


def test_changes_under_a_stale_copy_do_not_read_it(tmp_path, zarr_format, short_runs):
    class Reads(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            whole.append(key == FILE[zarr_format] and byte_range is None)
            return await super().get(key, prototype, byte_range)

    whole = []
    root = build(Reads(LocalStore(tmp_path)), zarr_format)
    for name in "abcdefgh":
        root.create_group(name)
    whole.clear()
    root.create_array("new", data=[1]).attrs["a"] = 1
    assert whole and not any(whole)
    # Once another writer has made the copy true again, it is kept so.
    assert in_processes(lambda: zarr.consolidate_metadata(tmp_path).path) == [""]
    root["new"].attrs["a"] = 2
    assert '"a": 2' in (tmp_path / FILE[zarr_format]).read_text()
    assert copied(tmp_path)["new"].attributes == {"a": 2}


def label_all(folder):
    for name in "abcdefgh":
        zarr.open_group(folder / name).attrs["done"] = True


@needs_fork
def test_the_end_of_a_pool_ends_the_run(tmp_path, zarr_format, short_runs):
    build(tmp_path, zarr_format).require_groups(*"abcdefgh")
    zarr.consolidate_metadata(tmp_path)
    with multiprocessing.get_context("fork").Pool(1, label_all, [tmp_path]) as pool:
        pool.apply(os.getpid)
    assert zarr.verify(tmp_path).ok and copied(tmp_path)["h"].attributes == {"done": True}


def test_closing_an_archive_ends_the_run(tmp_path, zarr_format, short_runs):
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        build(store, zarr_format).require_groups(*"abcdefghijkl")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        document = json.loads(archive.read(FILE[zarr_format]))
    assert {"l", "l/.zgroup"} & document.get("consolidated_metadata", document)["metadata"].keys()


def test_the_end_of_the_process_ends_the_run(s3):
    build(f"{s3.url}/g", 3, storage_options=s3.options)
    program = f"""
import zarr
from zarr.nodes.hierarchy import consolidated
consolidated._MANY_ENTRIES, consolidated._MANY_REWRITES, consolidated._PAUSE_SECONDS = 1, 1, 1000
zarr.open_group("{s3.url}/g", storage_options={s3.options}).require_groups("a", "b", "c")
"""
    # Not the exit status: obstore's threads now and then abort an interpreter that ends just after a request.
    subprocess.run([sys.executable, "-c", program], check=False, timeout=60)
    assert list(copied(f"{s3.url}/g", storage_options=s3.options)) == ["a", "b", "c", "run", "run/t"]
