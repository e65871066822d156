"""How many operations are in flight follows how long the place takes to answer."""

import asyncio
import os
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from support.effort import scaled
from support.stores import in_forks

import zarr
from zarr.runtime import machine
from zarr.storage import LocalStore

VALUES = np.arange(1, 1 + 48 * 8).reshape(48, 8)


@pytest.fixture
def late(monkeypatch):
    """Makes a method of a store's files wait, as on a mount. Gives the most calls that overlapped."""

    def make_late(store, *names):
        running, most = set(), [0]
        for name in names:
            real = getattr(store.traits.blocking, name)

            def call(*arguments, real=real):
                running.add(threading.get_ident())
                time.sleep(0.01)
                most[0] = max(most[0], len(running))
                running.discard(threading.get_ident())
                return real(*arguments)

            monkeypatch.setattr(store.traits.blocking, name, call)
        return most

    with zarr.config.set({"threading.max_workers": 2}):
        yield make_late


@pytest.mark.parametrize("layout", [{}, {"shards": (2, 8)}], ids=["chunks", "shards"])
def test_a_slow_folder_gets_more_operations_than_there_are_cores(tmp_path, late, layout):
    zarr.create_array(tmp_path, shape=VALUES.shape, dtype="i8", chunks=(1, 8), **layout)
    array = zarr.open_array(store := LocalStore(tmp_path))
    most = late(store, "open_chunk", "read_chunks", "replace_many", "edit", "edit_if_new")
    for key in np.s_[..., (slice(None), 3)]:
        array[key] = VALUES[key]
        assert most.pop() > 4 and not most.append(0)
        np.testing.assert_array_equal(array[key], VALUES[key])
        assert most.pop() > 4 and not most.append(0)
    with zarr.config.set({"async.concurrency": 3}):
        array[...]
    assert most[0] <= 3 + 2


async def test_an_await_leaves_a_slow_folder_to_the_pool(tmp_path, late, monkeypatch):
    zarr.create_array(tmp_path, data=VALUES, chunks=(1, 8))
    array, threads = zarr.open_array(store := LocalStore(tmp_path)).async_array, set()
    late(store, "open_chunk", "read_chunks")
    monkeypatch.setattr(
        time, "sleep", lambda s, real=time.sleep: threads.add(threading.get_ident()) or real(s)
    )
    for row in range(4):
        assert await array.getitem((row, 0)) == VALUES[row, 0]
    assert threads and threading.get_ident() not in threads


@pytest.mark.skipif(sys.platform != "linux", reason="it counts what is in /proc")
@pytest.mark.parametrize("layout", [{}, {"shards": (2, 1 << 15)}], ids=["chunks", "shards"])
def test_ctrl_c_at_any_moment_of_a_read_jams_nothing_and_leaks_nothing(tmp_path, layout):
    array = zarr.create_array(tmp_path, data=np.ones((8, 1 << 15), "i4"), chunks=(1, 1 << 15), **layout)

    def child():
        sys.settrace(None)
        threading.settrace(None)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        moments, before = random.Random(0), len(os.listdir("/proc/self/fd"))
        for _ in range(scaled(150)):
            try:
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 1e-3))
                for _ in range(20):
                    array[...], array[0, 0]
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                pass
            signal.setitimer(signal.ITIMER_REAL, 0)
        leaked = len(os.listdir("/proc/self/fd")) - before
        return leaked, int(asyncio.run(array.async_array.getitem(...)).min())

    assert in_forks(child) == [(0, 1)]


@pytest.mark.parametrize(
    ("membership", "files", "quotas"),
    [
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, [3]),
        (
            "4:memory:/\n3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [1],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, membership, files, quotas):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine.cpu_quotas(membership, tmp_path) == quotas
