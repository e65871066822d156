"""Many chunks in a folder that is not there yet are stored by one rename."""

import errno
import itertools
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from support.faults import eventually, in_threads, leftovers
from support.watched import files_in

import zarr
from zarr.runtime import locks
from zarr.runtime.driver import collect, sync
from zarr.storage import LocalStore
from zarr.storage.local import posix as local_posix

pytestmark = pytest.mark.skipif(not local_posix.can_rename_to_new(), reason="needs renameat2")

same = np.testing.assert_array_equal
DATA = np.arange(1, 6 * 43 + 1, dtype="i4").reshape(6, 43)


@pytest.fixture(autouse=True)
def in_order(monkeypatch):
    """With more threads, a chunk at the edge may get there first, and make the folder."""
    monkeypatch.setattr("zarr.runtime.latency.LONG_WAIT_SECONDS", 100)
    with zarr.config.set({"threading.max_workers": 1}):
        yield


def empty(store):
    return zarr.create_array(store, shape=DATA.shape, dtype="i4", chunks=(2, 4))


def before_renaming_a_folder(monkeypatch, action):
    rename = local_posix.rename_to_new
    monkeypatch.setattr(local_posix, "rename_to_new", lambda *paths: (action(*paths), rename(*paths)))


def test_the_same_files_are_stored_as_one_by_one(tmp_path, monkeypatch):
    renamed, data = [], DATA.copy()
    data[:2, 4:8] = data[4:] = 0
    before_renaming_a_folder(monkeypatch, lambda _, folder: renamed.append(os.path.basename(folder)))
    empty(tmp_path / "fast")[...] = data
    empty(LocalStore(tmp_path / "general", fsync=True))[...] = data
    assert sorted(renamed) == ["0", "1"]
    assert files_in(tmp_path / "fast") == files_in(tmp_path / "general")
    assert not leftovers(tmp_path)
    for name in ("c/0", "c/0/0"):
        assert (tmp_path / "fast" / name).stat().st_mode == (tmp_path / "general" / name).stat().st_mode


@pytest.mark.parametrize(
    ("shape", "chunks", "folders"),
    [((2, 3, 5), (1, 2, 3), ["0", "1"]), ((1, 400), (1, 2), ["0"]), ((1, 7 << 16), (1, 1 << 16), ["0"])],
    ids=["folders within", "a long row", "large chunks"],
)
def test_one_rename_stores_all_below_a_folder(tmp_path, monkeypatch, shape, chunks, folders):
    renamed, data = [], np.arange(1, np.prod(shape) + 1, dtype="i4").reshape(shape)
    before_renaming_a_folder(monkeypatch, lambda _, folder: renamed.append(os.path.basename(folder)))
    with zarr.config.set({"threading.max_workers": 1 if len(folders) > 1 else 2}):
        for store in tmp_path / "fast", LocalStore(tmp_path / "general", fsync=True):
            zarr.create_array(store, shape=shape, dtype="i4", chunks=chunks, compressors=None)[...] = data
    assert sorted(renamed) == folders
    assert files_in(tmp_path / "fast") == files_in(tmp_path / "general")
    assert not leftovers(tmp_path)


def test_a_writer_that_gets_in_between_keeps_its_values(tmp_path, monkeypatch):
    array, model = empty(tmp_path), DATA.copy()

    def get_in_between(_, folder):
        os.mkdir(folder)
        zarr.open_array(tmp_path)[0, 42] = -1

    before_renaming_a_folder(monkeypatch, get_in_between)
    array[:2, :40] = DATA[:2, :40]
    model[2:] = model[:, 40:] = 0
    model[0, 42] = -1
    same(array[...], model)
    assert not leftovers(tmp_path)


def test_a_folder_that_another_has_just_made_is_not_replaced(tmp_path, monkeypatch):
    inodes = []
    before_renaming_a_folder(monkeypatch, lambda _, f: (os.mkdir(f), inodes.append(os.stat(f).st_ino)))
    (array := empty(tmp_path))[:2] = DATA[:2]
    assert inodes == [(tmp_path / "c/0").stat().st_ino]
    same(array[:2], DATA[:2])


def test_a_file_system_that_refuses_is_asked_once(tmp_path, monkeypatch):
    def refuse(*_):
        asked.append(1)
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))

    asked = []
    before_renaming_a_folder(monkeypatch, refuse)
    (array := empty(tmp_path))[...] = DATA
    same(array[...], DATA)
    assert (asked, leftovers(tmp_path)) == ([1], [])


def test_a_listing_removes_no_folder_of_the_user(tmp_path):
    group, names = zarr.create_group(tmp_path), ["a.zarr-partial", "a.zarr-partial.zarr-partial"]
    arrays = [group.create_array(name, data=DATA) for name in names]
    list(group.keys())
    for array in arrays:
        same(array[...], DATA)
    with pytest.raises(ValueError, match="Choose another name"):
        group.create_array("a.zarr-partial.unfinished-folder.zarr-partial", data=DATA)


def test_a_writer_that_comes_later_waits_for_the_folder(tmp_path, monkeypatch):
    array, waiting, model = empty(tmp_path), threading.Event(), DATA[:2].copy()
    monkeypatch.setattr(locks, "pauses", lambda: waiting.set() or itertools.repeat(0.001))
    later = threading.Thread(target=array.__setitem__, args=((0, 0), -1))
    before_renaming_a_folder(monkeypatch, lambda *_: (later.start(), eventually(waiting.is_set)))
    array[:2, :40] = DATA[:2, :40]
    later.join()
    model[0, 0] = -1
    same(array[:2, :40], model[:, :40])


def test_threads_that_write_to_the_same_new_folders_lose_nothing(tmp_path):
    array = zarr.create_array(tmp_path, shape=(30, 98), dtype="i4", chunks=(1, 4))
    columns = [slice(0, 48), slice(48, 96), slice(96, 97), slice(97, 98)]
    model = np.arange(1, 30 * 98 + 1, dtype="i4").reshape(30, 98)
    for row in range(30):
        keys = [(row, part) for part in columns]
        in_threads(4, lambda number, keys=keys: array.__setitem__(keys[number], model[keys[number]]))
    same(array[...], model)
    assert not leftovers(tmp_path)


def test_a_full_disk_is_reported_and_leaves_nothing(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    array = empty(tmp_path)
    monkeypatch.setattr(os, "write", refuse)
    monkeypatch.setattr(os, "writev", refuse)
    with pytest.raises(OSError, match="No space left.*c/0/0"):
        array[:2] = DATA[:2]
    monkeypatch.undo()
    assert list(tmp_path.rglob("c/**/*.*")) == [] and not array[...].any()


@pytest.mark.parametrize("remedy", ["listing", "listing without the lock", "one value", "the same write"])
def test_what_a_killed_writer_left_is_hidden_and_then_removed(tmp_path, remedy):
    array = empty(tmp_path)
    code = """if True:
        import os, zarr
        zarr.storage.local.posix.rename_to_new = lambda *_: os.kill(os.getpid(), 9)
        zarr.config.set({"threading.max_workers": 1})
        zarr.runtime.latency.LONG_WAIT_SECONDS = 100
        zarr.open(".")[:2, :40] = 5
    """
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGKILL
    assert sync(collect(LocalStore(tmp_path, read_only=True).list())) == ("zarr.json",)
    assert len(leftovers(tmp_path)) == 2 and not array[...].any()
    if remedy == "listing without the lock":
        (tmp_path / "c/0.zarr-partial").unlink()
    if remedy.startswith("listing"):
        assert array.nchunks_initialized == 0
    else:
        key = (0, 0) if remedy == "one value" else slice(2)
        array[key] = DATA[key]
        assert array[...].sum() == DATA[key].sum()
    assert not leftovers(tmp_path)
