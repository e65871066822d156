"""Ctrl-C, a failure and a cancellation each end a call that would take hours, and nothing lands later."""

import asyncio
import contextlib
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from support.effort import scaled
from support.faults import PLACES, HookedStore, eventually, leftovers
from support.stores import in_forks, listed
from support.systems import needs_flock
from support.watched import files_in

import zarr
from zarr.runtime import cancel, locks
from zarr.storage import LocalStore, MemoryStore
from zarr.storage.local import posix

LAYOUTS = {"chunks": {}, "shards": {"shards": (8,)}}


@pytest.fixture(params=PLACES)
def store(request, tmp_path):
    with zarr.config.set({"async.concurrency": 8}):
        yield PLACES[request.param](tmp_path)


@pytest.fixture(params=LAYOUTS)
def endless(request, store):
    return zarr.create_array(store, shape=(10**11,), chunks=(4,), dtype="u1", **LAYOUTS[request.param])


def assert_nothing_lands(store, folder):
    keys = listed(store.with_read_only(True).list())
    time.sleep(0.03)
    assert leftovers(folder) == []
    assert listed(store.list()) == keys


def test_ctrl_c(endless, store, tmp_path):
    def press():
        eventually(lambda: store.get_sync("c/3") is not None)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def child():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=press).start()
            endless[:] = 1
        assert_nothing_lands(store, tmp_path)

    assert in_forks(child) == [None]


async def test_cancellation(endless, store, tmp_path):
    task = asyncio.ensure_future(endless.async_array.setitem(..., 1))
    while not await store.exists("c/3"):
        await asyncio.sleep(0.001)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.to_thread(assert_nothing_lands, store, tmp_path)


def test_a_failed_chunk(endless, store, tmp_path):
    store.set_sync("c/20", zarr.buffer.cpu.Buffer.from_bytes(b"torn"))
    with pytest.raises(zarr.errors.CorruptChunkError, match="c/20"):
        endless[::2] = 1
    assert_nothing_lands(store, tmp_path)


class DetachedStore(HookedStore):
    """As on a network, a write that has been sent lands even if its sender is cancelled."""

    async def set(self, key, value):
        async def travel():
            await self.before("send", key)
            await asyncio.sleep(0.005)
            await self._store.set(key, value)

        await asyncio.shield(travel())


@pytest.mark.parametrize(
    ("key", "change", "outcome"),
    [
        ("c/0", lambda array: array.setitem(0, 9), [9, 2, 3]),
        ("c/0", lambda array: array.setitem(slice(2), 9), [9, 9, 3]),
        ("zarr.json", lambda array: array.update_attributes({"a": 1}), [1, 2, 3]),
        ("zarr.json", lambda array: array.resize(4), [1, 2, 3, 0]),
        ("zarr.json", lambda array: array.append([4, 5, 6]), [1, 2, 3, 4, 5, 6]),
        ("c/2", lambda array: array.append([4, 5, 6]), [1, 2, 3]),
    ],
    ids=["part", "whole", "attributes", "resize", "appended shape", "appended rows"],
)
async def test_a_write_that_was_sent_lands_before_the_cancellation(key, change, outcome):
    values = {}
    store = DetachedStore(MemoryStore(values))
    array = await zarr.api.asynchronous.create_array(store, data=np.array([1, 2, 3]), chunks=2)
    cues = [("send", key)]

    async def cancel_once(*call):
        if call in cues:
            cues.clear()
            task.cancel()

    store.before = cancel_once
    task = asyncio.ensure_future(change(array))
    with pytest.raises(asyncio.CancelledError):
        await task
    then = dict(values)
    await asyncio.sleep(0.02)
    assert all(values[key] is then.get(key) for key in values)
    assert zarr.open_array(MemoryStore(values))[:].tolist() == outcome


@pytest.mark.parametrize("place", ["disk", "wrapped disk"])
async def test_a_write_that_waits_for_a_lock_can_be_cancelled(tmp_path, place):
    array = zarr.create_array(PLACES[place](tmp_path), data=np.arange(1, 5), chunks=2)
    before = files_in(tmp_path)
    with LocalStore(tmp_path).traits.blocking.edit("c/0"):
        task = asyncio.ensure_future(array.async_array.setitem(0, 9))
        await asyncio.sleep(0.05)
        task.cancel()
        await asyncio.wait([task], timeout=10)
        assert task.cancelled()
    assert files_in(tmp_path) == before


@pytest.mark.parametrize("place", PLACES)
def test_ctrl_c_at_any_moment_leaves_no_lock_held(tmp_path, place):
    def child():
        # A coverage tracer is not made to be interrupted while it holds its own lock.
        sys.settrace(None)
        threading.settrace(None)
        store, moments = PLACES[place](tmp_path), random.Random(0)
        plain = zarr.create_array(store, name="plain", shape=(8,), chunks=(4,), dtype="i4")
        sharded = zarr.create_array(store, name="sharded", shape=(8,), chunks=(2,), shards=(8,), dtype="i4")
        # Its chunks are large enough to be shared out among the pool's threads.
        shared = zarr.create_array(store, name="shared", shape=(3, 8192), chunks=(1, 8192), dtype="i4")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for turn in range(scaled(60)):
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, moments.uniform(1e-5, 3e-3))
                # Python drops an interrupt that arrives in a finaliser, so this must end by itself too.
                for number in range(50):
                    plain[2:] = sharded[3] = number % 2
                    plain.attrs["turn"] = [turn, number]
                    shared[:, :2] = shared[:, 1:3] + 1
                signal.setitimer(signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, 0)
            assert (locks._holders, leftovers(tmp_path), cancel.current.scope) == ({}, [], None), turn

    assert in_forks(child) == [None]


@needs_flock
def test_ctrl_c_just_after_a_file_is_locked_leaves_nothing(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=np.arange(1, 5), chunks=2)
    try_lock = posix.try_lock

    def interrupted(file):
        monkeypatch.undo()
        try_lock(file)
        raise KeyboardInterrupt

    monkeypatch.setattr(posix, "try_lock", interrupted)
    with pytest.raises(KeyboardInterrupt):
        array[0] = 9
    assert leftovers(tmp_path) == [] and array[0] == 1
