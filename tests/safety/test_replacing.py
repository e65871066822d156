"""A node is whole or absent, whatever stops its creation, its replacement or its removal."""

import asyncio
import contextlib
import errno
import gc
import itertools
import json
import os
import pickle
import re
import stat

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from support.faults import in_threads
from support.stores import in_forks, in_processes, listed
from support.systems import WINDOWS, not_on_windows
from support.tasks import Counting, Interrupted
from support.watched import WatchedStore, files_in

import zarr
from zarr.engine import freshness
from zarr.errors import ContainsArrayError, CopyError, StaleArrayError, WriteConflictError, ZarrUserWarning
from zarr.storage import LocalStore, MemoryStore, WrapperStore, ZipStore
from zarr.storage.local import mounts, posix, swap

OLD, NEW = np.arange(1, 17).reshape(4, 4), np.arange(21, 37, dtype="f4").reshape(4, 4)

REPLACEMENTS = {
    "create_array": lambda group, data: group.create_array("a", data=data, chunks=(2, 4), overwrite=True),
    "setitem": lambda group, data: group.__setitem__("a", data),
    "save_group": lambda group, data: zarr.save_group(group.store, path="a", **{"0": data}),
    "copy": lambda group, data: zarr.copy(data, group, "a", if_exists="replace", chunks=(2, 4)),
    "pyramid": lambda group, data: zarr.pyramid(data, group, 2, name="a", overwrite=True),
}


class Source:
    """An array-like that calls a function when it is read."""

    shape, chunks, dtype, ndim = NEW.shape, (2, 4), NEW.dtype, 2

    def __init__(self, on_read):
        self.on_read = on_read

    def __getitem__(self, key):
        self.on_read()
        return NEW[key]


def lose_file():
    raise OSError("a TIFF is missing")


class OwnIndex(WrapperStore):
    """Like Icechunk's store, it takes only the chunks of arrays that it knows."""

    supports_consolidated_metadata = False

    async def set(self, key, value):
        assert key.endswith("zarr.json") or await self.exists(key.partition("/c/")[0] + "/zarr.json")
        await super().set(key, value)


STORES = {
    "folder": lambda path: LocalStore(path),
    "wrapped folder": lambda path: WatchedStore(LocalStore(path)),
    "memory": lambda path: MemoryStore(),
    "zip": lambda path: ZipStore(path / "a.zip", mode="w"),
    "own index": lambda path: OwnIndex(MemoryStore()),
}


@pytest.fixture(params=STORES)
def store(request, tmp_path):
    with STORES[request.param](tmp_path) as store:
        yield store


@pytest.fixture
def nfs(monkeypatch):
    monkeypatch.setattr(mounts, "_table", lambda: mounts.parse_linux("server:/x / nfs4 rw 0 0"))
    monkeypatch.setattr(mounts, "_recent", {})


def with_old(store, **options):
    group = zarr.create_group(store, **options)
    group.create_array("a", data=OLD, chunks=(2, 4))
    return group


def held(store, path="a"):
    """The values of the array at a path, or of the first in the group there. None if there is no node."""
    with contextlib.suppress(FileNotFoundError):
        node = zarr.open(store, path=path, mode="r")
        return (node["0"] if isinstance(node, zarr.Group) else node)[...].tolist()
    return None


@pytest.mark.parametrize("how", REPLACEMENTS)
def test_the_old_array_stays_until_the_new_one_is_whole(store, how):
    group = with_old(store)
    keys = listed(store.list())
    with pytest.raises(OSError, match="TIFF"):
        REPLACEMENTS[how](group, Source(lose_file))
    assert held(store) == OLD.tolist() and listed(store.list()) == keys
    REPLACEMENTS[how](group, NEW)
    assert held(store) == NEW.tolist() and not zarr.verify(store).problems


@pytest.mark.parametrize("data", [Source(lose_file), np.ma.masked_equal(OLD, 16), OLD * 100])
def test_a_failed_creation_leaves_nothing(store, data):
    zarr.create_group(store)
    with pytest.raises((OSError, ValueError), match="TIFF|masked|does not fit|range"):
        zarr.create_array(store, name="a", data=data, dtype="u1")
    assert listed(store.list()) == ["zarr.json"]


def test_a_failed_creation_among_other_files_removes_only_its_own(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    store = WatchedStore(LocalStore(tmp_path))
    store.fails = lambda operation, key: key == "zarr.json" and operation == "set"
    with pytest.raises(PermissionError):
        zarr.create_array(store, data=Source((tmp_path / "log.txt").touch))
    assert sorted(files_in(tmp_path)) == ["log.txt", "notes.txt"]


def test_a_failed_creation_in_an_empty_folder_spares_what_another_program_put_there(tmp_path):
    with pytest.raises(OSError, match="TIFF"):
        zarr.create_array(tmp_path, data=Source(lambda: ((tmp_path / "log.txt").touch(), lose_file())))
    assert os.listdir(tmp_path) == ["log.txt"]


@pytest.mark.parametrize("other", [".DS_Store", "q/.DS_Store"])
def test_a_failed_group_among_other_files_leaves_no_chunks_without_a_marker(tmp_path, other):
    (tmp_path / other).parent.mkdir(exist_ok=True)
    (tmp_path / other).touch()
    with pytest.raises(OSError, match="TIFF"):
        zarr.save_group(tmp_path, q=OLD, r=Source(lose_file))
    left = set(files_in(tmp_path))
    assert left >= {other, ".zarr-unfinished"} if other.startswith("q/") else left == {other}


def test_a_writer_that_may_not_delete_can_create_an_array_that_verifies_and_copies():
    store = WatchedStore(MemoryStore())
    store.fails = lambda operation, _: operation == "delete"
    zarr.create_array(store, name="a", data=NEW)
    zarr.copy_store(store, copy := {})
    assert held(copy) == NEW.tolist() and not zarr.verify(zarr.open_group(store)).problems


def after_each_outage(change, **options):
    """The store and the error, for each request at which the store can go away for good during a change."""
    for last in itertools.count():
        store = WatchedStore(memory := MemoryStore())
        group, writes = with_old(store, **options), itertools.count()
        zarr.consolidate_metadata(store)
        store.fails = lambda operation, _, n=last, writes=writes: operation != "get" and next(writes) >= n
        try:
            change(group)
        except PermissionError as error:
            yield memory, error
        else:
            if next(writes) <= last:
                assert last > 4
                return


@pytest.mark.filterwarnings("ignore:The consolidated metadata")
@pytest.mark.parametrize("how", ["create_array", "copy"])
def test_after_an_outage_the_array_is_old_or_new_or_the_error_says_where_the_new_one_is(how):
    seen = set()
    for store, error in after_each_outage(lambda group: REPLACEMENTS[how](group, NEW)):
        if (values := held(store)) is None:
            site = re.search(r"complete at \S*?/(a/\S*):", " ".join(error.__notes__))[1]
            assert held(store, site) == NEW.tolist()
            with pytest.raises(ContainsArrayError, match="not finished"):
                zarr.create_array(store, name="a", shape=(4, 4), dtype="i8", chunks=(2, 4))
        assert values in (None, OLD.tolist(), NEW.tolist())
        seen.add(str(values))
        REPLACEMENTS[how](zarr.open_group(store), NEW)
        assert held(store) == NEW.tolist() and not zarr.verify(store).problems
    assert seen >= {"None", str(OLD.tolist())}


@pytest.mark.filterwarnings("ignore:The consolidated metadata")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("whole_group", [False, True])
def test_an_interrupted_removal_leaves_no_holes_and_can_be_finished(zarr_format, whole_group):
    def remove(group):
        zarr.open_group(group.store, mode="w") if whole_group else group.__delitem__("a")

    for store, _ in after_each_outage(remove, zarr_format=zarr_format):
        assert held(store) in (None, OLD.tolist())
        if held(store) is None and re.search(r"a/(c/)?\d", " ".join(listed(store.list()))):
            assert not zarr.verify(store).ok
            with pytest.raises(ContainsArrayError, match="not finished"):
                zarr.create_array(store, name="a", shape=(4, 4), dtype="i8", zarr_format=zarr_format)
        remove(zarr.Group.from_store(store, overwrite=True) if whole_group else zarr.open_group(store))
        assert not any(key.startswith("a/") or "unfinished" in key for key in listed(store.list()))


@pytest.mark.filterwarnings("ignore:The consolidated metadata")
def test_an_interrupted_creation_is_no_array_and_lends_its_chunks_to_no_other():
    for store, _ in after_each_outage(lambda group: group.create_array("b", data=NEW, chunks=(1, 4))):
        assert held(store, "b") in (None, NEW.tolist())
        if held(store, "b") is None and listed(store.list_prefix("b/")):
            with pytest.raises(FileNotFoundError, match="not finished"):
                zarr.open_array(store, path="b", mode="r")
            with zarr.config.set({"storage.lease_seconds": 0.01}), pytest.raises(ContainsArrayError):
                zarr.open_array(store, path="b", shape=(4, 4), dtype="f4")


def killed_at(n, change):
    """Whether a child was killed just before the nth call of `change` that renames or deletes."""
    if child := os.fork():
        return bool(os.waitpid(child, 0)[1])
    calls = itertools.count()
    for owner, name in [(os, "rename"), (os, "replace"), (os, "unlink"), (os, "rmdir"), (posix, "_rename")]:
        function = getattr(owner, name)
        setattr(owner, name, lambda *a, f=function, **k: os._exit(1) if next(calls) == n else f(*a, **k))
    try:
        change()
    finally:
        os._exit(0)


@pytest.mark.skipif(not posix.can_rename_to_new(), reason="needs Linux's renameat2")
@pytest.mark.parametrize("how", ["create_array", "copy", "del"])
def test_after_a_kill_a_folder_holds_the_old_array_or_the_new(tmp_path, how):
    def change(folder):
        group = zarr.open_group(folder)
        group.__delitem__("a") if how == "del" else REPLACEMENTS[how](group, NEW)

    expected = None if how == "del" else NEW.tolist()
    for n in itertools.count():
        with_old(folder := tmp_path / str(n))
        killed = killed_at(n, lambda: change(folder))
        assert held(folder) in (OLD.tolist(), expected)
        change(folder)
        assert list(zarr.open_group(folder)) == ["a"] * (how != "del") and held(folder) == expected
        assert not list(folder.rglob("*.zarr-partial"))
        if not killed:
            break
    assert n > 3


def test_a_full_disk_keeps_the_old_array_and_still_lets_it_be_removed(tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    group = with_old(tmp_path)
    before = files_in(tmp_path)
    for name in ("write" if WINDOWS else "writev", "mkdir"):
        monkeypatch.setattr(os, name, full)
        with pytest.raises(OSError, match="No space"):
            group["a"] = NEW
        assert files_in(tmp_path) == before
    del group["a"]
    assert os.listdir(tmp_path) == ["zarr.json"]


@pytest.mark.parametrize("refused", [["exchange"], ["exchange", "rename"]])
def test_a_file_system_that_refuses_to_rename_folders_is_served_all_the_same(tmp_path, monkeypatch, refused):
    for name in refused:
        monkeypatch.setattr(swap, name, lambda *_: False)
    group = with_old(tmp_path)
    group["a"] = NEW
    assert held(tmp_path) == NEW.tolist() and sorted(os.listdir(tmp_path)) == ["a", "zarr.json"]
    del group["a"]
    assert os.listdir(tmp_path) == ["zarr.json"]


@pytest.mark.parametrize("data", [None, NEW])
def test_a_root_keeps_its_permissions_its_link_and_those_who_stand_in_it(tmp_path, monkeypatch, data):
    def overwrite(path):
        zarr.create_array(path, shape=(4, 4), dtype="f4", data=data, overwrite=True)

    zarr.create_array(real := tmp_path / "real", data=OLD)
    real.chmod(0o750)
    (tmp_path / "link").symlink_to(real)
    overwrite(tmp_path / "link")
    assert (tmp_path / "link").is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o750
    monkeypatch.chdir(real)
    overwrite(".")
    assert "zarr.json" in os.listdir(".") and zarr.open_array(real).dtype == "f4"
    assert sorted(os.listdir(tmp_path)) == ["link", "real"]


@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore])
def test_a_member_that_is_a_link_is_replaced_and_not_followed(tmp_path, wrap):
    zarr.create_array(tmp_path / "elsewhere", data=OLD)
    before, group = files_in(tmp_path / "elsewhere"), zarr.create_group(wrap(LocalStore(tmp_path / "g")))
    (tmp_path / "g/a").symlink_to(tmp_path / "elsewhere")
    group["a"] = NEW
    assert held(tmp_path / "g") == NEW.tolist() and files_in(tmp_path / "elsewhere") == before


@pytest.mark.parametrize("store", ["folder", "wrapped folder", "memory", "zip"], indirect=True)
def test_writers_that_race_leave_one_whole_array(store):
    group = zarr.create_group(store)
    options = {"shape": (4, 4), "chunks": (1, 4)}
    in_threads(3, lambda n: group.require_array("a", data=np.full((4, 4), n + 1), **options))
    assert len(np.unique(held(store))) == 1
    in_threads(3, lambda n: group.create_array("a", data=np.full((4, 4), n + 4), overwrite=True, **options))
    assert np.unique(held(store)).tolist() in ([4], [5], [6])


def test_a_replacement_whose_group_is_overwritten_meanwhile_stores_nothing(tmp_path):
    group = with_old(tmp_path / "g")
    with pytest.raises(WriteConflictError, match="was not stored" if WINDOWS else "removed or replaced"):
        group["a"] = Source(lambda: in_processes(lambda: zarr.open_group(tmp_path / "g", mode="w").path))
    assert list(group) == []


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("how", ["setitem", "copy"])
@pytest.mark.parametrize("stopped", ["posix.sync_folder", "swap.delete"])
def test_ctrl_c_after_the_swap_leaves_consolidated_metadata_right(tmp_path, monkeypatch, how, stopped):
    def stop(*_):
        if held(tmp_path) == NEW.tolist():
            monkeypatch.undo()
            raise KeyboardInterrupt

    group = with_old(tmp_path)
    zarr.consolidate_metadata(tmp_path)
    monkeypatch.setattr(f"zarr.storage.local.{stopped}", stop)
    with pytest.raises(KeyboardInterrupt):
        REPLACEMENTS[how](group, NEW)
    copy = json.loads((tmp_path / "zarr.json").read_text())["consolidated_metadata"]
    assert copy["metadata"]["a"]["data_type"] == "float32"


def test_a_cancellation_between_the_old_keys_and_the_new_waits_for_the_new(tmp_path, monkeypatch):
    async def replace():
        async def cancel(_):
            task.cancel()
            await asyncio.sleep(0.01)

        monkeypatch.setattr(freshness, "sleep", cancel)
        task = asyncio.current_task()
        await zarr.api.asynchronous.create_array(store, name="a", data=NEW, overwrite=True)

    with_old(store := WatchedStore(LocalStore(tmp_path)))
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(replace())
    assert held(store) == NEW.tolist() and not zarr.verify(store).problems


def test_opening_and_creating_name_the_staged_array_and_the_advice_works():
    group = with_old(store := WatchedStore(MemoryStore()))
    store.fails = lambda operation, key: operation == "set" and key.startswith("a/c/")
    with pytest.raises(PermissionError):
        group["a"] = NEW
    store.fails = lambda *_: False
    with pytest.raises(ContainsArrayError, match="complete at"):
        group.create_array("a", shape=(1,), dtype="i1")
    with pytest.raises(FileNotFoundError, match="data=staged, overwrite=True") as error:
        zarr.open_array(store, path="a", mode="r")
    site = re.search(r"complete at \S*?/(a/\S*):", str(error.value))[1]
    group.create_array("a", data=zarr.open_array(store, path=site, mode="r"), overwrite=True)
    assert held(store) == NEW.tolist() and not zarr.verify(store).problems


# Repeated and racing copies


@pytest.mark.skipif(not posix.can_rename_to_new(), reason="needs Linux's renameat2")
def test_a_copy_that_was_killed_at_any_step_can_be_repeated(tmp_path):
    source = zarr.create_array(tmp_path / "source", data=NEW, chunks=(2, 4))
    for n in itertools.count():
        group = with_old(folder := tmp_path / str(n))
        killed = killed_at(n, lambda group=group: REPLACEMENTS["copy"](group, source))
        REPLACEMENTS["copy"](group, source)
        assert held(folder) == NEW.tolist()
        if not killed:
            break
    assert n > 3


def test_a_site_that_was_partly_discarded_is_not_resumed(tmp_path):
    class Failing(WrapperStore):
        async def delete_dir(self, prefix):
            if ".zarr-staged/" in prefix:
                await self.delete(prefix + "/node/c/0/0")
                raise OSError("503")
            await super().delete_dir(prefix)

    group, source = with_old(Failing(MemoryStore())), zarr.create_array(tmp_path, data=NEW)
    for _ in range(2):
        REPLACEMENTS["copy"](group, source)
        assert held(group.store) == NEW.tolist()


@pytest.mark.parametrize("store", ["folder", "memory"], indirect=True)
@pytest.mark.parametrize("rival", ["same", "same, twice", "other", "removal"])
@pytest.mark.parametrize("chunks", [(1, 64), (64, 1)], ids=["one pass", "two passes"])
def test_a_copy_that_a_rival_overtakes_publishes_no_part_of_an_array(store, rival, chunks):
    def copy(executor=None):
        zarr.copy(source, group, "a", if_exists="replace", chunks=chunks, max_mem=6000, executor=executor)

    def overtake():
        if rival == "removal":
            del group["a"]
            group["a"] = values
        elif rival == "other":
            zarr.copy(values, group, "a", if_exists="replace")
        else:
            copy()
        if rival == "same, twice":
            with pytest.raises(Interrupted):
                copy(Counting(0))

    class Overtaken(Counting):
        def submit(self, *args, **kwargs):
            if self.count == moment:
                overtake()
            return super().submit(*args, **kwargs)

    values = np.arange(1, 64 * 64 + 1, dtype="i4").reshape(64, 64)
    group, source = with_old(store), zarr.create_array({}, data=values, chunks=(1, 64), compressors=None)
    copy(whole := Counting())
    for moment in (2, whole.count - 3):  # noqa: B007
        group["a"] = OLD
        with pytest.raises((WriteConflictError, CopyError)):
            copy(Overtaken())
        assert held(store) == values.tolist()


# Saving a dataset over itself


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_lazy_dataset_that_is_saved_over_itself_is_kept_where_the_error_says(tmp_path, chunks):
    dataset = xr.Dataset({"v": (("y", "x"), NEW)})
    dataset.to_zarr(tmp_path / "d", consolidated=False)
    with pytest.raises(StaleArrayError) as error:
        xr.open_zarr(tmp_path / "d", chunks=chunks, consolidated=False).to_zarr(
            tmp_path / "d", mode="w", consolidated=False
        )
    kept = re.search(r"kept in (\S+)", str(error.value))[1]
    del error
    gc.collect()
    assert xr.open_zarr(kept, consolidated=False).identical(dataset)


@pytest.mark.parametrize("spelling", ["link", "relative", "dask"])
def test_an_array_that_is_saved_over_itself_by_another_name_is_kept(tmp_path, monkeypatch, spelling):
    monkeypatch.chdir(tmp_path)
    xr.Dataset({"v": (("y", "x"), NEW)}).to_zarr("real/d", consolidated=False)
    os.symlink("real", "link")
    with pytest.raises(StaleArrayError) as error:
        if spelling == "dask":
            (da.from_zarr("real/d/v") + 1).to_zarr("real/d/v", overwrite=True)
        else:
            source = "link/d" if spelling == "link" else LocalStore("real/d", read_only=True)
            xr.open_zarr(source, consolidated=False).to_zarr("real/d", mode="w", consolidated=False)
    assert held(re.search(r"kept in (\S+)", str(error.value))[1], "v" * (spelling != "dask")) == NEW.tolist()


@pytest.mark.parametrize("source", [lambda a: a, lambda a: a.lazy[::-1]], ids=["array", "view"])
@pytest.mark.parametrize("name", [None, "source"])
def test_a_writable_array_that_dask_saves_over_itself_is_kept(tmp_path, source, name):
    array = zarr.create_array(tmp_path / "a", data=NEW)
    assert array[0, 0] == NEW[0, 0]
    with pytest.raises(StaleArrayError) as error:
        (da.from_array(source(array), name=name) + 1).to_zarr(str(tmp_path / "a"), overwrite=True)
    assert held(re.search(r"kept in (\S+)", str(error.value))[1], "") == NEW.tolist()


def test_no_old_folder_waits_for_an_array_that_was_only_pickled_or_written_by_dask(tmp_path):
    handles = []
    for name in "abc":
        array = zarr.open_group(tmp_path / "g", mode="w").create_array(name, shape=NEW.shape, dtype=NEW.dtype)
        da.from_array(NEW).to_zarr(array)
        da.store(da.from_array(NEW), array)
        handles += [array, pickle.loads(pickle.dumps(array)), array[2:2]]
    assert os.listdir(tmp_path) == ["g"]


def test_a_handle_of_an_overwritten_folder_does_not_read_the_new_values(tmp_path):
    zarr.create_array(tmp_path / "a", data=OLD)
    reader = zarr.open_array(tmp_path / "a", mode="r")
    assert reader[0, 0] == 1
    zarr.create_array(tmp_path / "a", shape=OLD.shape, dtype=OLD.dtype, overwrite=True)[...] = 7
    with pytest.raises(StaleArrayError, match="kept in"):
        reader[0, 0]


def test_removing_a_link_leaves_the_handles_of_its_target_alone(tmp_path):
    sparse, group = zarr.zeros(3, store=tmp_path / "target"), zarr.create_group(tmp_path / "g")
    (tmp_path / "g/a").symlink_to(tmp_path / "target")
    del group["a"]
    assert sparse[...].tolist() == [0, 0, 0]


@pytest.mark.parametrize("sound", [{}, {"u": ("z", [1.0])}])
def test_a_save_that_fails_before_it_reads_keeps_the_old_folder_and_warns(tmp_path, sound):
    dataset = xr.Dataset({**sound, "v": (("y", "x"), NEW)})
    dataset.to_zarr(tmp_path / "d", consolidated=False)
    with pytest.warns(ZarrUserWarning, match="kept in") as caught:
        with pytest.raises(ValueError, match="chunks"):
            xr.open_zarr(tmp_path / "d", consolidated=False).chunk(3).to_zarr(
                tmp_path / "d", mode="w", consolidated=False
            )
        gc.collect()
    kept = re.search(r"kept in (\S+)", str(caught.pop(ZarrUserWarning).message))[1]
    assert xr.open_zarr(kept, consolidated=False).identical(dataset)


def test_an_overwritten_folder_goes_with_its_last_reader_unless_one_reads(tmp_path):
    for reads in (False, True):
        zarr.create_array(tmp_path / "a", data=OLD, overwrite=True)
        reader = zarr.open_array(tmp_path / "a", mode="r").with_config({"order": "F"})
        zarr.open_array(tmp_path / "a", mode="w", shape=(2,), dtype="f4")
        assert len(os.listdir(tmp_path)) == 2
        if reads:
            (error,) = in_forks(lambda: pickle.loads(pickle.dumps(reader))[...])  # noqa: B023, F821
            assert held(re.search(r"kept in (\S+)", str(error))[1], "") == OLD.tolist()
        del reader
        gc.collect()
        assert len(os.listdir(tmp_path)) == 1 + reads


# Handles in other processes


@pytest.fixture
def other_process(monkeypatch):
    """Runs a function as another process would, whose changes this one does not hear of."""
    monkeypatch.setattr(freshness, "FRESH_SECONDS", 0.4)

    def run(function):
        assert in_forks(lambda: function() and None) == [None]

    return run


@pytest.mark.waits_for_handles
@pytest.mark.parametrize("how", ["overwrite", "mode w", "del", "copy", "move"])
def test_a_handle_on_a_service_never_takes_a_replacement_for_its_own(tmp_path, other_process, how):
    def replace():
        group = zarr.open_group(store, mode="w" if how == "mode w" else "r+")
        if how in ("del", "move"):
            group.__delitem__("a") if how == "del" else group.move("a", "b")
        REPLACEMENTS["copy" if how == "copy" else "create_array"](group, OLD.astype("f8"))

    store = WrapperStore(LocalStore(tmp_path))
    writer, reader = with_old(store)["a"], zarr.open_array(store, path="a", mode="r")
    writer[...] = reader[...]
    other_process(replace)
    with pytest.raises(StaleArrayError):
        writer[...] = 7
    with pytest.raises(StaleArrayError):
        reader[...]
    assert held(store) == OLD.tolist()


@pytest.mark.parametrize("rows", [None, 0])
def test_a_write_into_a_removed_or_shrunk_array_leaves_no_chunk(tmp_path, other_process, monkeypatch, rows):
    class LateMetadata(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            await asyncio.sleep(0.05 * key.endswith("a/zarr.json"))
            return await super().get(key, prototype, byte_range)

    monkeypatch.setattr(freshness, "FRESH_SECONDS", 60)
    with_old(tmp_path)
    array = zarr.open_array(LateMetadata(LocalStore(tmp_path)), path="a")
    array[...] = 1
    group = zarr.open_group(tmp_path)
    other_process(lambda: group.__delitem__("a") if rows is None else group["a"].resize((rows, OLD.shape[1])))
    with pytest.raises(StaleArrayError):
        array[...] = 7
    assert set(files_in(tmp_path)) - {"a/zarr.json"} == {"zarr.json"}


@pytest.mark.parametrize("left", ["chunks", "chunks of the group", "nothing"])
def test_a_read_that_meets_a_removal_on_a_service_gives_no_holes(tmp_path, left):
    class Removed(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            if key == "a/c/1/0":
                await asyncio.sleep(0.02)
                for name in ("a/zarr.json", key, *["a/c/0/0"] * (left == "nothing")):
                    (tmp_path / name).unlink()
                if left != "nothing":
                    (tmp_path / ("a" if left == "chunks" else "") / ".zarr-unfinished").write_text("{}")
            return await super().get(key, prototype, byte_range)

    with_old(tmp_path)
    with pytest.raises(StaleArrayError):
        zarr.open_array(Removed(LocalStore(tmp_path)), path="a")[...]


def test_a_slow_local_disk_is_still_checked_in_every_call(tmp_path, other_process):
    array = with_old(tmp_path)["a"]
    array[...] = OLD
    other_process(lambda: REPLACEMENTS["create_array"](zarr.open_group(tmp_path), NEW))
    array.store.traits.blocking.latencies[0].is_slow = True
    with pytest.raises(StaleArrayError):
        array[...] = 7


@not_on_windows("Windows has no table of mounts")
def test_on_a_mount_another_layout_waits_for_the_handles_and_can_be_stopped(tmp_path, nfs, monkeypatch):
    async def stop(seconds):
        assert 1 < seconds <= freshness.FRESH_SECONDS
        with pytest.raises(FileNotFoundError, match=r"rename .*a\.replaced"):
            await zarr.api.asynchronous.open_array(tmp_path, path="a", mode="r")
        raise KeyboardInterrupt

    group = with_old(tmp_path)
    monkeypatch.setattr(freshness, "sleep", stop)
    REPLACEMENTS["create_array"](group, OLD + 1)
    with pytest.raises(KeyboardInterrupt):
        group["a"] = NEW
    assert held(tmp_path) == (OLD + 1).tolist() and sorted(os.listdir(tmp_path)) == ["a", "zarr.json"]
