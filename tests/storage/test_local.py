"""The locking protocol on disk, its portable fallback, and durability."""

import errno
import os
import pickle
import signal
import stat
import threading
import time

import numpy as np
import pytest
from support.faults import eventually, in_threads, leftovers
from support.stores import append, get, in_forks, listed, put
from support.systems import WINDOWS, needs_flock, needs_fork, not_on_windows
from support.watched import files_in

import zarr
from zarr.abc.atomic import watch_version
from zarr.abc.store import SuffixByteRequest
from zarr.runtime.driver import sync
from zarr.storage import CacheStore, LocalStore, MemoryStore
from zarr.storage.local import files as local_files
from zarr.storage.local import posix as local_posix


@pytest.fixture(params=["portable"] if WINDOWS else ["posix", "portable"])
def system(request, monkeypatch):
    monkeypatch.setattr(local_posix, "available", request.param == "posix")


def test_updates_exclude_each_other_through_any_path(system, tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    stores = [LocalStore(tmp_path / name) for name in ("real", "link", "link/../real")]
    in_threads(3, lambda number: [append(stores[number], "a/key", b"+") for _ in range(30)])
    assert files_in(tmp_path / "real") == {"a/key": b"+" * 90}


@needs_flock
def test_a_file_system_without_locks_is_still_written(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(local_posix.fcntl, "flock", unsupported)
    in_threads(3, lambda _: [append(LocalStore(tmp_path), "key", b"+") for _ in range(10)])
    assert files_in(tmp_path) == {"key": b"+" * 30}


@pytest.mark.parametrize("location", ["start", "end"])
def test_shards_are_changed_and_emptied(system, tmp_path, location):
    shards = {"shape": (8,), "index_location": location}
    array = zarr.create_array(tmp_path, data=np.arange(1, 17), chunks=(2,), shards=shards, compressors=None)
    array[3] = -1
    array[8:] = 0
    assert array[:].tolist() == [1, 2, 3, -1, 5, 6, 7, 8] + [0] * 8
    assert sorted(files_in(tmp_path)) == ["c/0", "zarr.json"]


def test_a_draft_is_invisible_and_is_not_cleaned_up(system, tmp_path):
    store = LocalStore(tmp_path)
    put(store, "key", b"old")
    with store.traits.blocking.edit("key") as draft:
        draft.append([b"new"])
        assert listed(store.list()) == listed(store.list_dir("")) == ["key"]
        assert get(store, "key") == b"old"
        draft.commit()
    assert files_in(tmp_path) == {"key": b"new"}


@not_on_windows("replaces a file that is open")
def test_a_reader_keeps_the_version_that_it_opened(tmp_path):
    store = LocalStore(tmp_path)
    put(store, "key", b"old")
    with store.traits.blocking.open("key") as snapshot:
        put(store, "key", b"newer")
        assert bytes(snapshot.read(0, snapshot.size)) == b"old"


@not_on_windows("replaces a file that is open")
def test_versions_differ_even_where_timestamps_are_coarse(tmp_path, monkeypatch):
    # All of it happens within one tick of the clock, however slow the machine is.
    now = time.time_ns()
    monkeypatch.setattr(time, "time_ns", lambda: now)

    def coarse(descriptor, fstat=os.fstat):
        return os.stat_result(fstat(descriptor), {"st_mtime_ns": now, "st_ctime_ns": now})

    def watched_read():
        with watch_version() as watch:
            store.get_sync("key", byte_range=SuffixByteRequest(1))
        return watch

    monkeypatch.setattr(os, "fstat", coarse)
    store, watches = LocalStore(tmp_path), []
    for number in range(6):
        put(store, "key", bytes([number]))
        watches.append(watched_read())
        assert watches[-1].version == watched_read().version
    assert len({watch.version for watch in watches}) == 6


@not_on_windows("counts descriptors in /dev")
def test_reading_young_shards_through_a_cache_keeps_no_file_open(tmp_path):
    zarr.create_array(tmp_path, data=np.arange(400), chunks=(2,), shards=(8,))
    array = zarr.open_array(CacheStore(LocalStore(tmp_path), cache_store=MemoryStore()))
    before = len(os.listdir("/dev/fd"))
    assert array[::8].tolist() == list(range(0, 400, 8))
    assert len(os.listdir("/dev/fd")) < before + 10


@needs_flock
def test_leftovers_go_with_the_next_write_or_listing(tmp_path):
    for name in ("written", "listed"):
        (tmp_path / f"{name}.zarr-partial").write_bytes(b"half of a long value")
    assert listed(LocalStore(tmp_path, read_only=True).list()) == []
    put(LocalStore(tmp_path), "written", b"new")
    assert leftovers(tmp_path) == ["listed.zarr-partial"]
    assert listed(LocalStore(tmp_path).list()) == ["written"]
    assert files_in(tmp_path) == {"written": b"new"}


def as_a_plain_user(folder, work):
    """The result of `work(store)` in a process that file permissions apply to."""

    def child():
        descriptor = os.open(folder, os.O_RDONLY)
        if not os.getuid():
            os.chroot(folder)
            os.setuid(65534)
        return work(LocalStore("/" if os.path.samestat(os.stat("/"), os.fstat(descriptor)) else folder))

    return in_forks(child)[0]


def test_the_leftover_of_another_user_blocks_no_one(tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "key.zarr-partial").write_bytes(b"half")
    (tmp_path / "key.zarr-partial").chmod(0o444)
    assert as_a_plain_user(tmp_path, lambda store: store.traits.blocking.put("key", b"new")) is None
    assert files_in(tmp_path) == {"key": b"new"}


def test_a_folder_that_cannot_be_written_gives_an_error(tmp_path):
    tmp_path.chmod(0o555)
    error = as_a_plain_user(tmp_path, lambda store: store.traits.blocking.put("key", b"new"))
    tmp_path.chmod(0o755)
    assert isinstance(error, PermissionError) and "key" in str(error)


def test_a_temporary_file_that_is_a_link_is_not_followed(tmp_path):
    (tmp_path / "store").mkdir()
    (tmp_path / "precious").write_bytes(b"only copy")
    (tmp_path / "store/key.zarr-partial").symlink_to(tmp_path / "precious")
    with pytest.raises(OSError, match="key"):
        put(LocalStore(tmp_path / "store"), "key", b"new")
    assert (tmp_path / "precious").read_bytes() == b"only copy"


@pytest.mark.parametrize("key", ["../out", "a/../../out", "/out", "key.zarr-partial", "folder/", ""])
def test_keys_that_cannot_be_files_in_the_folder_are_refused(tmp_path, key):
    with pytest.raises(ValueError, match="key"):
        put(LocalStore(tmp_path / "store"), key, b"x")
    assert list(tmp_path.iterdir()) == []


@needs_fork
def test_a_child_forked_while_a_lock_is_held_waits_for_it_and_no_longer(tmp_path):
    store, held = LocalStore(tmp_path), threading.Event()

    def hold():
        with store.traits.blocking.edit("key") as draft:
            held.set()
            eventually((tmp_path / "forked").exists)
            draft.append([b"parent"])
            draft.commit()

    def child():
        (tmp_path / "forked").touch()
        append(store, "key", b", child")

    holder = threading.Thread(target=hold)
    holder.start()
    held.wait()
    assert in_forks(child) == [None]
    holder.join()
    assert get(store, "key") == b"parent, child"


@needs_fork
def test_the_child_of_a_killed_writer_does_not_keep_its_lock(tmp_path):
    store, (test_is_over, keep_open) = LocalStore(tmp_path), os.pipe()
    if not (writer := os.fork()):
        try:
            os.close(keep_open)
            with store.traits.blocking.edit("key"):
                if not os.fork():
                    os.read(test_is_over, 1)
                    os._exit(0)
                os.kill(os.getpid(), signal.SIGKILL)
        finally:
            os._exit(1)
    try:
        assert os.waitstatus_to_exitcode(os.waitpid(writer, 0)[1]) == -signal.SIGKILL
        sync(store.set("key", zarr.buffer.cpu.Buffer.from_bytes(b"next")), timeout=20)
    finally:
        os.close(keep_open)
        os.close(test_is_over)
    assert files_in(tmp_path) == {"key": b"next"}


@pytest.fixture
def steps(monkeypatch, tmp_path):
    """Each fsync and rename, in order. The link that gives a new file its name counts as a rename."""
    log, fsync = [], os.fsync

    def logged_fsync(descriptor):
        status = os.fstat(descriptor)
        (path,) = [p for p in [tmp_path, *tmp_path.rglob("*")] if os.path.samestat(p.stat(), status)]
        name = path.relative_to(tmp_path).as_posix()
        log.append(f"sync {name}" + ("/" if stat.S_ISDIR(status.st_mode) else f" of {status.st_size}"))
        fsync(descriptor)

    def logged(rename):
        return lambda *paths, **options: log.append("rename") or rename(*paths, **options)

    monkeypatch.setattr(os, "fsync", logged_fsync)
    monkeypatch.setattr(local_posix, "is_macos", False)
    monkeypatch.setattr(os, "replace", logged(os.replace))
    monkeypatch.setattr(local_posix, "rename_to_new", logged(local_posix.rename_to_new))
    monkeypatch.setattr(local_files, "link_new", logged(local_files.link_new))
    return log


@not_on_windows("Windows syncs no folder")
@pytest.mark.parametrize("how", ["argument", "setting", "twin", "pickle"])
def test_fsync_covers_the_data_then_its_name(tmp_path, steps, how):
    store = LocalStore(tmp_path, fsync=None if how == "setting" else True)
    store = {"twin": store.with_read_only(False), "pickle": pickle.loads(pickle.dumps(store))}.get(how, store)
    with zarr.config.set({"storage.fsync": how == "setting"}):
        put(store, "a/b/key", b"123")
        assert steps == ["sync ./", "sync a/", "sync a/b/key.zarr-partial of 3", "rename", "sync a/b/"]
        sync(store.delete("a/b/key"))
    assert steps[5:] == ["sync a/b/"]


@not_on_windows("Windows syncs no folder")
@pytest.mark.parametrize("layout", [{}, {"shards": (4,)}], ids=["chunks", "shards"])
@pytest.mark.parametrize("fsync", [True, "never"])
def test_fsync_covers_every_file_of_an_array_or_none(tmp_path, steps, monkeypatch, layout, fsync):
    # Other threads would go on with the next files while one waits for the disk, and mix their steps.
    monkeypatch.setattr("zarr.engine.objects.blocking.for_each", lambda work, items, *_: [*map(work, items)])
    with zarr.config.set({"storage.fsync": fsync is not True, "threading.max_workers": 1}):
        array = zarr.create_array(LocalStore(tmp_path, fsync=fsync), data=np.arange(8), chunks=(2,), **layout)
        array[1] = 5
        array.append([1, 2, 3])
    renames = [number for number, step in enumerate(steps) if step == "rename"]
    assert len(renames) >= 6
    if fsync is True:
        assert all(".zarr-partial" in steps[n - 1] and steps[n + 1].endswith("/") for n in renames)
    else:
        assert len(steps) == len(renames)
