import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import tensorstore
from support.tasks import Counting, Interrupted
from support.watched import WatchedStore, files_in

import zarr
from zarr.errors import CopyError, NodeNotFoundError
from zarr.storage import LocalStore, WrapperStore
from zarr.tools.tasks import transfer

MAPS = np.arange(1, 24 * 12 * 12 + 1, dtype="f4").reshape(24, 12, 12)


def job_of(function, source, **options):
    return lambda root, dest, **more: function(source(root), dest, **{"max_mem": 6000} | options | more)


JOBS = {
    "bytes": job_of(zarr.copy, lambda root: root["a"]),
    "values": job_of(zarr.copy, lambda root: root["a"], chunks=(2, 6, 6)),
    "intermediate": job_of(zarr.copy, lambda root: root["a"], chunks=(24, 2, 2)),
    "hierarchy": job_of(zarr.copy, lambda root: root),
    "keys": job_of(zarr.copy_store, lambda root: root.store),
}


@pytest.fixture
def root(tmp_path):
    root = zarr.create_group(tmp_path / "source")
    for name in ("a", "g/b"):
        root.create_array(name, data=MAPS, chunks=(1, 12, 12), compressors=None)
    return root


def interrupt(job, root, dest, after=3, **more):
    with pytest.raises(Interrupted):
        JOBS[job](root, dest, executor=Counting(after), **more)


@pytest.mark.parametrize("job", JOBS)
def test_an_interrupted_copy_does_not_open_and_resumes_without_redoing_work(root, tmp_path, job):
    JOBS[job](root, tmp_path / "whole", executor=(whole := Counting()))
    for after in (0, 3, whole.count // 2 + 1, whole.count - 1):
        dest = tmp_path / str(after)
        interrupt(job, root, dest, after)
        with pytest.raises(NodeNotFoundError):
            zarr.open(dest, mode="r")
        assert "unfinished" in {problem.kind for problem in zarr.verify(dest).damage}
        JOBS[job](root, dest, executor=(rest := Counting()))
        assert rest.count == whole.count - after
        assert files_in(dest) == files_in(tmp_path / "whole")


@pytest.mark.parametrize("job", ["values", "intermediate"])
@pytest.mark.parametrize("wrap", [LocalStore, lambda path: WatchedStore(LocalStore(path))])
def test_an_interrupted_replacement_resumes_too(root, tmp_path, job, wrap):
    old = zarr.create_array(dest := wrap(tmp_path / "dest"), data=[1, 2])
    JOBS[job](root, tmp_path / "whole", executor=(whole := Counting()))
    interrupt(job, root, dest, if_exists="replace")
    assert old[...].tolist() == [1, 2]
    JOBS[job](root, dest, executor=(rest := Counting()), if_exists="replace")
    assert rest.count == whole.count - 3 and files_in(tmp_path / "dest") == files_in(tmp_path / "whole")


KILLED = """
import os, signal, sys, zarr
from zarr.tools.tasks import job
job._SAVE_SECONDS, left = 0, int(sys.argv[3])

def or_die(store):
    def call(*paths, **options):
        global left
        if (left := left - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        store(*paths, **options)
    return call

os.replace, os.link = or_die(os.replace), or_die(os.link)
zarr.rechunk(sys.argv[1], sys.argv[2], chunks=(24, 2, 2), max_mem=6000)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
@pytest.mark.parametrize("writes", [40, 125])
def test_killing_a_copy_and_resuming_it_gives_the_same_values(root, tmp_path, writes):
    source, dest = tmp_path / "source/a", tmp_path / "dest"
    killed = subprocess.run([sys.executable, "-c", KILLED, source, dest, str(writes)])
    assert killed.returncode == -signal.SIGKILL
    with pytest.raises(ValueError, match="NOT_FOUND"):
        tensorstore.open({"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{dest}/"}}).result()
    options = {"chunks": (24, 2, 2), "max_mem": 6000}
    zarr.rechunk(source, tmp_path / "whole", **options, executor=(whole := Counting()))
    np.testing.assert_array_equal(zarr.rechunk(source, dest, **options, executor=(rest := Counting())), MAPS)
    assert 0 < rest.count < whole.count
    assert files_in(dest) == files_in(tmp_path / "whole")


@pytest.mark.parametrize("job", ["bytes", "values", "intermediate"])
def test_a_changed_source_is_copied_from_the_start(root, tmp_path, job):
    interrupt(job, root, tmp_path / "dest")
    root["a"][0], root["a"][1] = -1, 0
    JOBS[job](root, tmp_path / "dest")
    np.testing.assert_array_equal(zarr.open(tmp_path / "dest")[...], root["a"][...])


@pytest.mark.parametrize("other", ["values", "hierarchy"])
def test_another_job_does_not_take_over_unless_told_to(root, tmp_path, other):
    interrupt("bytes", root, tmp_path / "dest")
    with pytest.raises(CopyError, match="unfinished"):
        JOBS[other](root, tmp_path / "dest")
    with pytest.raises(CopyError, match="unfinished"):
        zarr.copy_store(tmp_path / "dest", {})
    JOBS[other](root, tmp_path / "dest", if_exists="replace")
    JOBS[other](root, tmp_path / "whole")
    assert files_in(tmp_path / "dest") == files_in(tmp_path / "whole")


def test_an_array_made_in_the_meantime_is_left_alone(root, tmp_path):
    interrupt("bytes", root, tmp_path / "dest")
    # As another implementation would, which knows nothing of the copy.
    zarr.create_array(tmp_path / "other", shape=(2,), dtype="i1")
    shutil.copy(tmp_path / "other/zarr.json", tmp_path / "dest")
    with pytest.raises(CopyError, match="exists"):
        JOBS["bytes"](root, tmp_path / "dest")


def test_a_lost_intermediate_is_made_again(root, tmp_path):
    interrupt("intermediate", root, tmp_path / "dest", temp_store=tmp_path / "temp")
    shutil.rmtree(tmp_path / "temp")
    JOBS["intermediate"](root, tmp_path / "dest", temp_store=tmp_path / "temp")
    np.testing.assert_array_equal(zarr.open(tmp_path / "dest")[...], MAPS)


def test_keys_that_are_being_replaced_do_not_open_as_a_mixture(root, tmp_path):
    JOBS["keys"](root, tmp_path / "dest")
    root["a"][...] = -MAPS
    interrupt("keys", root, tmp_path / "dest", if_exists="replace")
    with pytest.raises(NodeNotFoundError):
        zarr.open(tmp_path / "dest/a", mode="r")
    JOBS["keys"](root, tmp_path / "dest", if_exists="replace")
    assert files_in(tmp_path / "dest") == files_in(tmp_path / "source")


@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["renamed", "by keys"])
@pytest.mark.parametrize("job", ["bytes", "intermediate", "hierarchy"])
def test_an_interrupted_replacement_keeps_the_old_arrays_and_resumes(root, tmp_path, job, wrap):
    dest, paths = wrap(LocalStore(tmp_path / "out/dest")), ["a", "g/b"] if job == "hierarchy" else [""]
    JOBS[job](root, dest)
    root["a"][...] = root["g/b"][...] = -MAPS
    JOBS[job](root, tmp_path / "whole/dest", executor=(whole := Counting()))
    interrupt(job, root, dest, whole.count - 1, if_exists="replace")
    for path in paths:
        np.testing.assert_array_equal(zarr.open_array(dest, path=path, mode="r")[...], MAPS)
    assert {problem.kind for problem in zarr.verify(dest).problems} <= {"stray", "unfinished"}
    JOBS[job](root, dest, if_exists="replace", executor=(rest := Counting()))
    assert rest.count == 1
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")


def test_a_file_resumes_but_memory_starts_again(tmp_path):
    np.save(tmp_path / "a.npy", MAPS)
    options = {"chunks": (3, 12, 12), "max_mem": 6000}
    for name, source, remaining in [("file", tmp_path / "a.npy", 5), ("memory", MAPS, 8)]:
        with pytest.raises(Interrupted):
            zarr.copy(source, tmp_path / name, **options, executor=Counting(3))
        zarr.copy(source, tmp_path / name, **options, executor=(rest := Counting()))
        assert rest.count == remaining
        np.testing.assert_array_equal(zarr.open(tmp_path / name)[...], MAPS)


def test_a_source_that_changed_without_a_change_of_size_is_copied_from_the_start(root, tmp_path):
    os.utime(tmp_path / "source/a/c/0/0/0", (0, 0))  # The clock may not tick during this test.
    interrupt("bytes", root, tmp_path / "dest")
    root["a"][0] = -1
    JOBS["bytes"](root, tmp_path / "dest")
    np.testing.assert_array_equal(zarr.open(tmp_path / "dest")[...], root["a"][...])


@pytest.mark.parametrize("wrap", [lambda store: store, zarr.storage.WrapperStore], ids=["direct", "awaited"])
def test_a_chunk_that_vanishes_during_a_copy_is_an_error(root, tmp_path, wrap):
    def remove_a_chunk(_):
        (tmp_path / "source/a/c/5/0/0").unlink(missing_ok=True)

    with pytest.raises(CopyError, match="a/c/5/0/0' vanished"):
        zarr.copy(root["a"], wrap(zarr.storage.LocalStore(tmp_path / "dest")), log=remove_a_chunk)
    assert not (tmp_path / "dest/zarr.json").exists()


@pytest.mark.parametrize("max_mem", [3000, 5000, 60_000])
@pytest.mark.parametrize("job", JOBS)
def test_a_copy_resumes_under_another_max_mem(root, tmp_path, job, max_mem):
    JOBS[job](root, tmp_path / "whole", executor=(whole := Counting()))
    for after in (1, whole.count // 2 + 1, whole.count - 1):
        interrupt(job, root, dest := tmp_path / str(after), after)
        JOBS[job](root, dest, max_mem=max_mem, executor=(rest := Counting()))
        # An array that was not begun gets tasks of the new size.
        assert rest.count == whole.count - after or (job, after) == ("hierarchy", 1)
        assert files_in(dest) == files_in(tmp_path / "whole")


@pytest.mark.parametrize("job", ["values", "intermediate"])
def test_a_resumed_copy_keeps_to_its_smaller_memory(root, tmp_path, job, monkeypatch):
    interrupt(job, root, tmp_path / "dest")
    sizes, prepare = [], transfer.prepare
    monkeypatch.setattr(transfer, "prepare", lambda v, *a, **k: sizes.append(v.nbytes) or prepare(v, *a, **k))
    JOBS[job](root, tmp_path / "dest", max_mem=3000)
    assert 0 < max(sizes) <= 1000


@pytest.mark.parametrize("if_exists", ["raise", "replace"])
def test_tasks_that_cannot_be_taken_over_start_again_and_leave_nothing(tmp_path, if_exists):
    np.save(source := tmp_path / "a.npy", MAPS)
    if if_exists == "replace":
        zarr.create_array(tmp_path / "out/dest", data=[1, 2])
    options = {"chunks": (1, 12, 12), "if_exists": if_exists}
    with pytest.raises(Interrupted):
        zarr.copy(source, tmp_path / "out/dest", **options, max_mem=9000, executor=Counting(2))
    zarr.copy(source, tmp_path / "out/dest", **options, max_mem=2000, executor=(rest := Counting()))
    zarr.copy(source, tmp_path / "whole/dest", **options)
    assert rest.count == 24 and files_in(tmp_path / "out") == files_in(tmp_path / "whole")


def test_a_change_to_one_array_keeps_the_others_that_are_finished(root, tmp_path):
    for name in ("kept", "in the way"):
        interrupt("hierarchy", root, tmp_path / name, 15)
    root["g/b"][0] = 0
    JOBS["hierarchy"](root, tmp_path / "kept", executor=(rest := Counting()))
    assert rest.count == 12 and zarr.verify(tmp_path / "kept", source=root).ok
    root["a"][0] = 0
    with pytest.raises(CopyError, match="exists"):
        JOBS["hierarchy"](root, tmp_path / "in the way")
