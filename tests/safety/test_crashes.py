"""Writers that are killed, and a disk that is full."""

import errno
import itertools
import os
import random
import signal
import time

import numpy as np
import pytest
from support.effort import scaled
from support.faults import leftovers
from support.stores import in_forks, listed
from support.watched import files_in

import zarr
from zarr.storage import LocalStore

resource = pytest.importorskip("resource")  # Windows has none, nor a fork.

OLD = np.arange(1, 11)
LAYOUTS = {"chunks": {}, "shards": {"shards": (8,)}, "format 2": {"zarr_format": 2}}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def start(work):
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def was_killed(child):
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return bool(code)


def die_at_call(n):
    """Kill this process just before its nth call that changes the disk."""
    calls = itertools.count()

    def guarded(function):
        def call(*args, **options):
            if next(calls) == n:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*args, **options)

        return call

    for name in ("write", "writev", "replace", "rename", "unlink", "rmdir"):
        setattr(os, name, guarded(getattr(os, name)))


def after_each_kill(tmp_path, layout, change):
    """The group, once for each point at which `change(group)` can be killed, and once when it is not."""
    for n in itertools.count():
        folder = tmp_path / str(n)
        zarr.create_array(folder, name="a", data=OLD, chunks=(4,), attributes={"old": 1}, **layout)
        group = zarr.open_group(folder)
        killed = was_killed(start(lambda: (die_at_call(n), change(group))))  # noqa: B023
        assert not any("partial" in key for key in listed(LocalStore(folder, read_only=True).list()))
        yield group
        listed(LocalStore(folder).list())
        assert leftovers(folder) == []
        if not killed:
            assert n > 1
            return


@layouts
def test_a_killed_append_never_surfaces(tmp_path, layout):
    shapes = set()
    for group in after_each_kill(tmp_path, layout, lambda group: group["a"].append(np.arange(11, 19))):
        array = group["a"]
        shapes.add(array.shape)
        kept = list(range(1, array.shape[0] + 1))
        array.append([-1])
        array.resize((20,))
        assert array[:].tolist() == [*kept, -1] + [0] * (19 - len(kept))
    assert shapes == {(10,), (18,)}


@layouts
def test_what_a_killed_shrink_cut_off_never_comes_back(tmp_path, layout):
    outcomes = set()
    for group in after_each_kill(tmp_path, layout, lambda group: group["a"].resize((3,))):
        group["a"].resize((10,))
        outcomes.add(tuple(group["a"][:]))
    assert outcomes == {tuple(OLD), (1, 2, 3, 0, 0, 0, 0, 0, 0, 0)}


@layouts
def test_attributes_are_old_or_new_and_the_next_writer_goes_ahead(tmp_path, layout):
    outcomes = set()
    for group in after_each_kill(tmp_path, layout, lambda group: group["a"].attrs.update(new=2)):
        group["a"].attrs["next"] = 3
        outcomes.add(tuple(group["a"].attrs))
    assert outcomes == {("old", "next"), ("old", "new", "next")}


@layouts
def test_a_killed_overwrite_can_be_run_again(tmp_path, layout):
    options = {"shape": 10, "dtype": OLD.dtype, "chunks": (4,), "shards": layout.get("shards")}
    for group in after_each_kill(tmp_path, layout, lambda g: g.create_array("a", overwrite=True, **options)):
        assert not group.create_array("a", overwrite="a" in group, **options)[:].any()


@layouts
def test_kills_at_random_moments_leave_each_chunk_old_or_new(tmp_path, layout):
    layout = {**layout, "shards": (4, 8000)} if "shards" in layout else layout
    array = zarr.create_array(tmp_path, data=np.ones((8, 8000), "i4"), chunks=(1, 8000), **layout)
    moments, (started, announce) = random.Random(0), os.pipe()

    def rewrite():
        os.write(announce, b".")
        for turn in itertools.count(2):
            array[turn % 2 :] = turn

    for _ in range(scaled(4)):
        child = start(rewrite)
        os.read(started, 1)
        time.sleep(moments.uniform(0, 0.02))
        os.kill(child, signal.SIGKILL)
        assert was_killed(child)
        assert all(row.min() == row.max() > 0 for row in array[:])
    os.close(started)
    os.close(announce)
    array[:] = -1
    assert leftovers(tmp_path) == []


NOISE = np.random.default_rng(0).integers(1, 2**62, 1500)


@layouts
@pytest.mark.parametrize(
    "change",
    [
        lambda array: array.__setitem__(..., NOISE[::-1]),
        lambda array: array.__setitem__(5, 1),
        lambda array: array.append(NOISE),
        lambda array: array.attrs.update(history="x" * 5000),
    ],
    ids=["all", "one value", "append", "attributes"],
)
def test_a_full_disk_gives_an_error_and_keeps_the_old_data(tmp_path, layout, change):
    layout = {"shards": (2000,)} if "shards" in layout else layout
    array = zarr.create_array(tmp_path, data=NOISE, chunks=(1000,), **layout)
    before = files_in(tmp_path)

    def with_little_room():
        # As on a full disk, a write is first cut short, and the next one fails.
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        change(array)

    (error,) = in_forks(with_little_room)
    assert isinstance(error, OSError) and error.errno == errno.EFBIG and str(tmp_path) in str(error)
    assert files_in(tmp_path) == before
