"""Zip archives that several processes use, and `with` blocks that fail."""

import io
import os
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile

import numpy as np
import pytest
from support.stores import get, in_forks, in_processes, listed, put
from support.systems import WINDOWS, not_on_windows

import zarr
from zarr.errors import StaleArrayError
from zarr.storage import ZipStore
from zarr.storage.local import posix
from zarr.storage.zip import archive
from zarr.storage.zip.sources import ReopenedSource

OLD, NEW = [1, 2, 3, 4], [5, 6, 7, 8]


@pytest.fixture
def path(tmp_path):
    zarr.create_array(tmp_path / "a.zip", data=OLD, chunks=(2,)).store.close()
    return tmp_path / "a.zip"


def in_file(path):
    """What the file holds, whatever is pending in this process."""
    return zarr.open_array(ZipStore(io.BytesIO(path.read_bytes())), mode="r")[:].tolist()


def in_another_process(change):
    def changed_and_closed():
        change().store.close()

    assert in_processes(changed_and_closed) == [None]


def assign(path, values):
    array = zarr.open_array(path, mode="r+")
    array[: len(values)] = values
    return array


def full_disk(*_, **__):
    raise OSError(28, "No space left on device")


@pytest.mark.parametrize("name", ["a.zip", "a.ozx"])
def test_a_pickled_array_brings_its_unflushed_values_and_does_not_empty_the_archive(tmp_path, name):
    root = zarr.create_group(ZipStore(tmp_path / name, mode="w"))
    root.create_array("other", data=OLD)
    array = root.create_array("a", data=OLD)
    assert array[:].tolist() == OLD
    code = "import pickle, sys; a = pickle.load(sys.stdin.buffer); a[:] = a[:] + 4"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(array), check=True)
    assert (array[:].tolist(), pickle.loads(pickle.dumps(root))["other"][:].tolist()) == (NEW, OLD)


def test_pickling_a_reader_flushes_what_another_handle_has_written(path):
    writer = assign(path, NEW)
    pickle.dumps(zarr.open_array(path, mode="r"))
    assert in_file(path) == writer[:].tolist() == NEW


@pytest.mark.parametrize("selection", [slice(None), [0, 1, 2, 3]], ids=["slice", "list"])
@pytest.mark.parametrize("mode", ["r", "r+"])
def test_a_handle_reads_what_another_process_has_stored(path, mode, selection):
    array = zarr.open_array(path, mode=mode)
    assert array[selection].tolist() == array[selection].tolist() == OLD
    in_another_process(lambda: assign(path, NEW))
    assert array[selection].tolist() == NEW


def test_a_group_lists_what_another_process_has_added(tmp_path):
    root = zarr.create_group(tmp_path / "g.zip")
    root.store.flush()
    in_another_process(lambda: zarr.open_group(tmp_path / "g.zip").create_group("new"))
    assert "new" in listed(root.store.list_dir("")) and list(root) == ["new"]


def test_an_old_handle_neither_reads_nor_writes_a_replacement(path):
    old = zarr.open_array(path, mode="r+")
    old[:]
    in_another_process(lambda: zarr.create_array(path, data=np.full(4, 0.5), chunks=(2,), overwrite=True))
    with pytest.raises(StaleArrayError):
        old[:2] = np.array([7, 7])
    with pytest.raises(StaleArrayError):
        old[:]
    old.store.close()
    assert in_file(path) == [0.5] * 4


def test_a_removed_archive_makes_its_handles_stale(path):
    array = zarr.open_array(path, mode="r")
    array[:]
    path.unlink()
    with pytest.raises(StaleArrayError):
        array[:]


def test_a_child_writes_once_the_parent_that_it_was_forked_from_has_flushed(path):
    array, (forked, tell_forked), (flushed, tell_flushed) = assign(path, [5]), os.pipe(), os.pipe()

    def parent():
        os.read(forked, 1)
        array[1] = 6
        array.store.flush()
        os.write(tell_flushed, b"1")

    def child():
        inherited = array[:].tolist()
        os.write(tell_forked, b"1")
        os.read(flushed, 1)
        array[2:] = [7, 8]
        return inherited

    (thread := threading.Thread(target=parent)).start()
    assert in_forks(child) == [[5, 2, 3, 4]]
    thread.join()
    for descriptor in (forked, tell_forked, flushed, tell_flushed):
        os.close(descriptor)
    assert in_file(path) == NEW


@pytest.mark.parametrize("step", ["opens", "closes"])
def test_a_child_that_is_forked_while_a_thread_is_in_the_archive_can_read_it(path, monkeypatch, step):
    array, inside, go_on, parent = assign(path, NEW), threading.Event(), threading.Event(), os.getpid()
    if step == "opens":
        array.store.close()

    def read_directory(*args, real=archive.read_directory):
        if os.getpid() == parent:
            inside.set()
            go_on.wait()
        return real(*args)

    def child():
        array.store.close()
        return array[:].tolist()

    monkeypatch.setattr(archive, "read_directory", read_directory)
    thread = threading.Thread(target=array.store.close if step == "closes" else lambda: array[0])
    thread.start()
    try:
        assert inside.wait(30) and in_forks(child) == [NEW]
    finally:
        go_on.set()
        thread.join()


@pytest.mark.parametrize("pickled", [None, "with links", "without links"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, SystemExit(1)])
def test_an_exception_in_a_block_of_mode_w_leaves_the_old_archive(path, monkeypatch, error, pickled):
    before = path.read_bytes()
    if pickled == "without links":
        monkeypatch.setattr(os, "link", full_disk)
    with pytest.raises((ValueError, KeyboardInterrupt, SystemExit)), ZipStore(path, mode="w") as store:
        array = zarr.create_array(store, data=NEW)
        if pickled:
            pickle.dumps(array)
            assert in_file(path) == NEW
            array[0] = 0
        raise error
    with pytest.raises(ValueError, match="Open a new store"):
        array[0] = 0
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, ["a.zip"])
    assert zarr.open_array(store)[:].tolist() == OLD


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize("mode", ["w", "x"])
def test_an_exception_leaves_no_new_archive(tmp_path, mode, pickled):
    with pytest.raises(ZeroDivisionError), ZipStore(tmp_path / "a.zip", mode=mode) as store:
        put(store, "key", b"1")
        if pickled:
            pickle.dumps(store)
        raise ZeroDivisionError
    assert not os.listdir(tmp_path)


def test_an_exception_leaves_the_old_archive_in_a_file_object(path):
    file = io.BytesIO(path.read_bytes())
    with pytest.raises(ZeroDivisionError), ZipStore(file, mode="w") as store:
        put(store, "key", b"1")
        raise ZeroDivisionError
    assert (file.getvalue(), get(store, "key")) == (path.read_bytes(), None)


def test_a_failed_replacement_keeps_what_another_handle_had_not_flushed(path):
    array = assign(path, NEW)
    with pytest.raises(ZeroDivisionError), ZipStore(path, mode="w") as store:
        put(store, "key", b"1")
        raise ZeroDivisionError
    assert in_file(path) == array[:].tolist() == NEW


@pytest.mark.parametrize(
    ("mode", "step", "error"),
    [("a", id, ValueError()), ("w", ZipStore.flush, ValueError()), ("w", pickle.dumps, SystemExit(0))],
    ids=["mode a", "flushed", "sys.exit(0)"],
)
def test_changes_that_an_exception_does_not_drop(path, mode, step, error):
    with pytest.raises(type(error)), ZipStore(path, mode=mode) as store:
        zarr.create_array(store, data=NEW, overwrite=True)
        step(store)
        raise error
    assert (in_file(path), os.listdir(path.parent)) == (NEW, ["a.zip"])


@pytest.mark.parametrize("pickled", [False, True])
def test_a_full_disk_at_the_end_of_a_block_leaves_the_old_archive(path, monkeypatch, pickled):
    with pytest.raises(OSError, match="space"), ZipStore(path, mode="w") as store:
        array = zarr.create_array(store, data=NEW)
        if pickled:
            pickle.dumps(array)
            array[0] = 0
        monkeypatch.setattr(posix, "write_all", full_disk)
    # On Windows a temporary file has a name while it is open, and the traceback still holds the spool.
    assert in_file(path) == OLD and (WINDOWS or os.listdir(path.parent) == ["a.zip"])
    monkeypatch.undo()
    store.close()


def test_an_old_archive_that_cannot_be_put_back_is_named(path, monkeypatch):
    with pytest.raises(OSError, match="space") as failure, ZipStore(path, mode="w") as store:
        pickle.dumps(zarr.create_array(store, data=NEW))
        monkeypatch.setattr(os, "replace", full_disk)
        raise ZeroDivisionError
    (kept,) = path.parent.glob("*.zarr-partial")
    assert str(kept) in failure.value.__notes__[0] and in_file(kept) == OLD


@not_on_windows("replaces a file that is open")
def test_a_flush_whose_rename_failed_does_not_later_undo_another_writer(path, tmp_path, monkeypatch):
    shutil.copy(path, tmp_path / "theirs")
    array = assign(path, NEW)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="space"):
        patch.setattr(os, "replace", full_disk)
        array.store.flush()
    os.replace(tmp_path / "theirs", path)
    with pytest.raises(OSError, match="Another process"):
        array.store.flush()
    assert in_file(path) == OLD
    path.unlink()
    array.store.close()


def test_changes_outlive_a_touch_of_the_archive_where_readers_reopen_it(path, monkeypatch):
    monkeypatch.setattr(archive, "open_source", ReopenedSource)
    array = assign(path, [5])
    os.utime(path, (5, 5))
    assert array[:].tolist() == [5, 2, 3, 4]
    array.store.close()
    assert in_file(path) == [5, 2, 3, 4]


def test_the_whole_archive_is_synced_before_it_replaces_the_old(path, monkeypatch):
    synced, draft = [], path.with_suffix(".zip.zarr-partial")

    def sync_before_rename(descriptor, *_):
        with zipfile.ZipFile(draft if draft.is_file() else next(draft.iterdir())) as new:
            synced.append((new.testzip(), in_file(path)))

    monkeypatch.setattr("zarr.storage.local.files.sync_before_rename", sync_before_rename)
    assign(path, NEW).store.close()
    assert (synced, in_file(path)) == ([(None, OLD)], NEW)
