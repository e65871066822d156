"""Writing on mounts. They are simulated: the table of mounts, `flock` and Windows' refusals are patched."""

import contextlib
import contextvars
import errno
import gc
import io
import os
import random
import shutil
import signal
import sys
import threading
import time
import warnings

import numpy as np
import pytest
from support.effort import scaled
from support.faults import eventually, in_threads, leftovers
from support.stores import append, in_forks, listed, put
from support.systems import WINDOWS, needs_flock, needs_fork, not_on_windows
from support.watched import files_in

import zarr
from zarr.abc.atomic import LeaseLostError
from zarr.engine.compiled.records import READ_FILES
from zarr.storage import LocalStore, ZipStore
from zarr.storage.local import lease, mounts, posix

CLAIM = "0123456789abcdef-40ms"


@pytest.fixture
def mount_as(monkeypatch):
    def mount_as(kind, options="rw"):
        monkeypatch.setattr(mounts, "_table", lambda: mounts.parse_linux(f"server:/x / {kind} {options} 0 0"))
        monkeypatch.setattr(mounts, "_recent", {})

    return mount_as


@pytest.fixture
def nfs(mount_as, monkeypatch, tmp_path):
    """A store on a mount where `flock` always succeeds, as if each writer had a machine of its own."""
    mount_as("nfs4")
    if not WINDOWS:
        monkeypatch.setattr(posix.fcntl, "flock", lambda *_: None)
    with zarr.config.set({"storage.lease_seconds": 2}):
        yield LocalStore(tmp_path)


def break_claims(folder):
    if WINDOWS:
        pytest.skip("removes a file that is open")
    for claim in folder.glob("**/*.zarr-partial/*"):
        claim.unlink()


@not_on_windows("Windows has no table of mounts")
def test_mounts_are_told_apart_by_their_paths(monkeypatch):
    linux = "/dev/a / ext4 rw 0 0\nx /mnt/my\\040data xfs rw 0 0\ns:/ /mnt/my\\040data nfs rw,nolock 0 0\n"
    bsd = "/dev/disk3 on / (apfs, local, journaled)\n//me@s/x on /Volumes/my (old) data (smbfs, nodev)\n"
    monkeypatch.setattr(mounts, "_table", lambda: mounts.parse_linux(linux))
    assert [mounts._row_of(path)[1] for path in ("/mnt/my data/a", "/mnt/my data2")] == ["nfs", "ext4"]
    assert [row[:2] for row in mounts.parse_bsd(bsd)] == [("/", "apfs"), ("/Volumes/my (old) data", "smbfs")]


@needs_flock
@pytest.mark.parametrize("code", [None, 38, 95, 524], ids=["local to each machine", "38", "95", "524"])
def test_processes_lose_nothing_without_a_shared_flock(mount_as, monkeypatch, tmp_path, code):
    def flock(*_):
        if code:
            raise OSError(code, "no locks")

    mount_as("ext4" if code else "lustre")
    monkeypatch.setattr(posix.fcntl, "flock", flock)
    assert (
        in_forks(*[lambda: any(append(LocalStore(tmp_path), "a/key", b"+") for _ in range(15))] * 3)
        == [False] * 3
    )
    assert files_in(tmp_path) == {"a/key": b"+" * 45} and not leftovers(tmp_path)


@needs_flock
def test_a_flock_and_a_lease_keep_each_other_out(mount_as, tmp_path):
    stores = []
    for kind in ("ext4", "nfs"):
        mount_as(kind)
        stores.append(LocalStore(tmp_path))
        append(stores[-1], "key", b"")

    def add(number):
        for _ in range(25):
            with stores[number].traits.blocking.edit("key") as draft:
                draft.append([draft.old.read(0, draft.old.size), b"+"])
                draft.commit()

    in_threads(2, add)
    assert files_in(tmp_path) == {"key": b"+" * 50}


@pytest.mark.parametrize("left", ["claim", "folder", "deletion", "file"])
def test_a_killed_holder_holds_nobody_up_and_a_listing_removes_nothing(nfs, tmp_path, left):
    place = tmp_path / "key.zarr-partial"
    place.touch() if left == "file" else place.mkdir()
    if left == "claim":
        (place / CLAIM).write_bytes(b"half")
    if left == "deletion":
        (place / CLAIM / "old").mkdir(parents=True)
    os.utime(place, (0, 0))
    assert listed(nfs.list()) == listed(nfs.list_dir("")) == [] and place.exists()
    with zarr.config.set({"storage.lease_seconds": 0.05}):
        append(nfs, "key", b"new")
    assert os.listdir(tmp_path) == ["key"]


def test_a_holder_that_works_for_longer_than_a_lifetime_keeps_its_lease(nfs, tmp_path):
    with zarr.config.set({"storage.lease_seconds": 0.5}), nfs.traits.blocking.edit("key") as draft:
        waiter = threading.Thread(target=append, args=(nfs, "key", b" second"))
        waiter.start()
        time.sleep(0.7)
        draft.append([b"first"])
        draft.commit()
    waiter.join()
    assert files_in(tmp_path) == {"key": b"first second"}


@pytest.mark.parametrize("before", [None, b"old"])
@pytest.mark.parametrize("finish", ["commit", "remove"])
def test_a_holder_whose_claim_was_broken_changes_nothing(nfs, tmp_path, before, finish):
    access = nfs.traits.blocking
    if before:
        put(nfs, "key", before)
    with zarr.config.set({"storage.lease_seconds": 0.2}), access.edit("key") as paused:
        paused.append([b"late"])
        break_claims(tmp_path)
        append(nfs, "key", b"+")
        with access.edit("key") as next_holder:
            next_holder.append([b"half"])
            with pytest.raises(LeaseLostError, match="key.*not stored"):
                getattr(paused, finish)()
    assert files_in(tmp_path) == {"key": (before or b"") + b"+"}


@needs_fork
def test_an_append_whose_lease_was_broken_starts_again_after_the_other(nfs, tmp_path, monkeypatch):
    array, take, cues = zarr.create_array(nfs, data=np.array([1, 2]), chunks=2), lease.FileLease.try_take, [1]

    def overtake_before_the_rows(self):
        if self._path.endswith("c/1") and cues and cues.pop():
            break_claims(tmp_path)
            other = zarr.open_array(tmp_path)
            assert in_forks(lambda: contextvars.Context().run(other.append, [5, 6])) == [(4,)]
        return take(self)

    monkeypatch.setattr(lease.FileLease, "try_take", overtake_before_the_rows)
    with zarr.config.set({"storage.lease_seconds": 0.2}):
        assert array.append([3, 4]) == (6,)
    assert array[:].tolist() == [1, 2, 5, 6, 3, 4]


@pytest.mark.parametrize("finish", ["commit", "remove"])
def test_a_whole_value_that_takes_no_lease_is_not_undone_by_a_draft(nfs, tmp_path, finish):
    with nfs.traits.blocking.edit("key") as draft:
        assert draft.old is None
        put(nfs, "key", b"whole")
        draft.append([b"part, among fill values"])
        with pytest.raises(LeaseLostError) if finish == "commit" else contextlib.nullcontext():
            getattr(draft, finish)()
    assert files_in(tmp_path) == {"key": b"whole"} and not leftovers(tmp_path)


def test_a_whole_value_waits_for_a_draft_of_the_file_that_it_replaces(nfs, tmp_path, monkeypatch):
    put(nfs, "key", b"old")
    tries, take = [], lease.FileLease.try_take
    with nfs.traits.blocking.edit("key") as draft:
        draft.append([draft.old.read(0, 3), b"+"])
        monkeypatch.setattr(lease.FileLease, "try_take", lambda self: tries.append(1) or take(self))
        whole = threading.Thread(target=put, args=(nfs, "key", b"whole"))
        whole.start()
        eventually(lambda: len(tries) > 1)
        draft.commit()
    whole.join()
    assert files_in(tmp_path) == {"key": b"whole"}


@pytest.mark.parametrize("meanwhile", [False, True])
def test_files_come_with_their_new_folder_unless_another_writer_is_there(
    nfs, tmp_path, monkeypatch, meanwhile
):
    def rename_folder(*paths):
        renamed.append(paths[1])
        if meanwhile:
            zarr.open_array(tmp_path)[0, 6] = 9
        rename(*paths)

    array = zarr.create_array(nfs, shape=(1, 7), chunks=(1, 2), dtype="u1", compressors=None)
    rename, renamed = os.rename, []
    monkeypatch.setattr(os, "rename", rename_folder)
    present = nfs.traits.blocking.add_many([f"c/0/{n}" for n in range(4)], [b"\1\1"] * 4)
    assert present == ["c/0/3"] * meanwhile
    assert renamed == [str(tmp_path / "c/0")] and not leftovers(tmp_path)
    assert array[0].tolist() == [1] * 6 + [9 if meanwhile else 1]


@pytest.mark.parametrize(
    "layout", [{"chunks": (2, 3)}, {"chunks": (2, 3), "shards": (4, 6)}, {"chunks": (20, 1)}]
)
def test_a_new_array_takes_no_lease_and_an_old_one_keeps_what_is_not_written(
    nfs, tmp_path, monkeypatch, layout
):
    array, taken, take = (
        zarr.create_array(nfs, shape=(9, 31), dtype="i4", **layout),
        [],
        lease.FileLease.try_take,
    )
    monkeypatch.setattr(lease.FileLease, "try_take", lambda self: taken.append(self) or take(self))
    array[:] = values = np.arange(1, 280, dtype="i4").reshape(9, 31)
    assert not taken
    array[1:, 2:] = values[1:, 2:] = -values[1:, 2:]
    array[:4] = values[:4] = 0
    assert taken and np.array_equal(zarr.open_array(tmp_path)[:], values) and not leftovers(tmp_path)


def test_a_folder_that_is_removed_behind_a_stores_back_is_made_again(nfs, tmp_path):
    array = zarr.create_array(nfs, shape=(2, 8), chunks=(1, 1), dtype="i4")
    for key in (np.s_[:], np.s_[0, 0], np.s_[:]):
        shutil.rmtree(tmp_path / "c", ignore_errors=True)
        array[key] = 1
        assert array[:].sum() == array[key].size and not leftovers(tmp_path)


@pytest.mark.parametrize("compressors", [None, "auto"])
def test_the_compiled_loop_reads_from_a_mount(compiled, nfs, tmp_path, compressors):
    values = np.arange(1, 1201, dtype="i4").reshape(30, 40)
    values[:3, :4] = 0
    zarr.create_array(nfs, data=values, chunks=(3, 4), compressors=compressors)
    array = zarr.open_array(tmp_path)
    for key in (np.s_[:], np.s_[5, 5], np.s_[::7, 1:9], np.s_[[3, 29, 0], 5:]):
        compiled.clear()
        assert np.array_equal(array[key], values[key])
        assert [(task, outcome >= 0) for task, outcome in compiled] == [(READ_FILES, True)]
    (tmp_path / "c/2/2").write_bytes(b"short")
    with pytest.raises(zarr.errors.CorruptChunkError, match="c/2/2"):
        array[:]


def test_a_mount_without_hard_links_is_written(nfs, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no links")

    monkeypatch.setattr(os, "link", refuse)
    array = zarr.create_array(nfs, data=np.arange(1, 8).reshape(7, 1), chunks=(2, 1))
    array[2:4] = 0
    assert array[:, 0].tolist() == [1, 2, 0, 0, 5, 6, 7] and not leftovers(tmp_path)


@pytest.mark.parametrize("key", ["key", "new"])
def test_a_quota_that_is_reported_on_closing_keeps_the_old_value(nfs, tmp_path, monkeypatch, key):
    class OverQuota(io.FileIO):
        def close(self):
            was_written = not self.closed and self.writable() and self.tell()
            super().close()
            if was_written:
                raise OSError(errno.EDQUOT, "Disk quota exceeded")

    put(nfs, "key", b"old")
    monkeypatch.setattr(io, "FileIO", OverQuota)
    for write in (put, append):
        with pytest.raises(OSError, match=f"quota.*{key}"):
            write(nfs, key, b"lost")
    assert files_in(tmp_path) == {"key": b"old"} and not leftovers(tmp_path)


def test_a_file_that_is_open_on_windows_is_replaced_once_it_is_closed(nfs, tmp_path, monkeypatch):
    def refuse_while_open(*paths):
        if refusals:
            error = OSError(refusals.pop(), "The file is being used by another process")
            error.winerror = 32
            raise error
        replace(*paths)

    put(nfs, "key", b"old")
    replace, refusals = os.replace, [errno.EACCES] * 3
    monkeypatch.setattr(os, "replace", refuse_while_open)
    append(nfs, "key", b"+")
    assert not refusals
    refusals.append(errno.EACCES)
    monkeypatch.setattr(posix, "_IN_USE_SECONDS", -1)
    with pytest.raises(PermissionError, match="have the file open"):
        append(nfs, "key", b"!")
    assert files_in(tmp_path) == {"key": b"old+"}


def test_a_zip_has_one_writer_on_a_mount_too(nfs, tmp_path):
    with zarr.config.set({"storage.lease_seconds": 1}), ZipStore(tmp_path / "a.zip", mode="w") as store:
        put(store, "key", b"1")
        (error,) = in_forks(lambda: put(ZipStore(tmp_path / "a.zip", mode="a"), "key", b"2"))
    assert "Another process is writing" in str(error) and os.listdir(tmp_path) == ["a.zip"]


def test_a_lifetime_that_cannot_work_is_refused(nfs):
    with zarr.config.set({"storage.lease_seconds": 0}), pytest.raises(ValueError, match="lease_seconds"):
        append(nfs, "key", b"+")


@pytest.mark.parametrize("kind", ["ext4", "nfs"])
def test_ctrl_c_at_any_moment_leaves_no_file_open_and_no_lock(mount_as, tmp_path, kind):
    def open_files():
        return sum(os.path.isfile(f"/dev/fd/{number}") for number in os.listdir("/dev/fd"))

    def child():
        # A coverage tracer is not made to be interrupted while it holds its own lock.
        sys.settrace(None)
        warnings.simplefilter("ignore", ResourceWarning)
        sys.unraisablehook = lambda _: None
        access, moments = LocalStore(tmp_path).traits.blocking, random.Random(0)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        gc.collect()
        before = open_files()

        async def write(turn):
            for number in range(20):
                access.put(f"{turn}/{number % 3}", b"value")

        for turn in range(scaled(200)):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-3))
                zarr.runtime.driver.run(write(turn))
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
        return open_files() - before, [*map(str, tmp_path.glob("*/*.zarr-partial/*"))]

    mount_as(kind)
    assert in_forks(child) == [(0, [])]
