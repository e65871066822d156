"""A service is sent as many requests at once as it takes to hide its latency, if it can bear them."""

import asyncio
import collections
import contextlib
import subprocess
import sys
import time
import types

import numpy as np
import pytest
from support.systems import not_on_windows

import zarr
from zarr.storage.remote import window
from zarr.storage.remote.services import services


@pytest.fixture
def clock(monkeypatch):
    """For the window, time passes only where a request says so, however busy the machine is."""
    clock = types.SimpleNamespace(now=1000.0, monotonic=lambda: clock.now, process_time=lambda: 0)
    monkeypatch.setattr(window, "time", clock)
    return clock


async def most_at_once(gate, seconds, count):
    running, most = 0, 0

    async def request():
        nonlocal running, most
        running += 1
        most = max(most, running)
        await asyncio.sleep(seconds)
        window.time.now += seconds
        running -= 1

    await asyncio.gather(*[gate.send(request) for _ in range(count)])
    return most


async def test_services_that_are_busy_at_once_share_the_descriptors(clock, monkeypatch):
    monkeypatch.setattr(window, "spare_descriptors", lambda: 10)
    busy = set()
    answered = asyncio.Event()
    others = asyncio.gather(*(window.Window(busy).send(answered.wait) for _ in range(2)))
    await asyncio.sleep(0)
    assert await most_at_once(window.Window(busy), 0.001, 20) == 2
    answered.set()
    await others
    assert await most_at_once(window.Window(busy), 0.001, 20) == 6


async def test_a_near_service_gets_few_and_a_far_one_many(clock, monkeypatch):
    monkeypatch.setattr(window, "_SILENCE_SECONDS", 100)
    near, far = window.Window(set()), window.Window(set())
    await most_at_once(near, 0, 50)
    await most_at_once(far, 0.02, 20)
    assert (await most_at_once(near, 0, 100), await most_at_once(far, 0.02, 100)) == (4, 100)


async def test_silence_makes_room_and_overload_takes_it_away(clock):
    gate, started, everyone = window.Window(set()), [], asyncio.Event()
    await most_at_once(gate, 0, 50)

    async def request():
        started.append(None)
        if len(started) == 16:
            gate.back_off()
            everyone.set()
        await everyone.wait()

    await asyncio.gather(*[gate.send(request) for _ in range(16)])
    assert await most_at_once(gate, 0, 16) <= 11


async def test_a_connection_that_fails_at_once_does_not_make_a_service_near(clock):
    async def reset():
        raise ConnectionResetError

    gate = window.Window(set())
    with contextlib.suppress(ConnectionResetError):
        await gate.send(reset)
    await most_at_once(gate, 0.02, 20)
    assert await most_at_once(gate, 0.02, 100) == 100


async def test_a_slow_start_does_not_make_a_service_far(clock, monkeypatch):
    monkeypatch.setattr(window, "_SILENCE_SECONDS", 100)
    near, very_far = window.Window(set()), window.Window(set())
    await most_at_once(near, 0.03, 1)
    await most_at_once(very_far, 0.2, 1)
    assert await most_at_once(near, 0, 100) <= 6
    assert await most_at_once(very_far, 0.02, 100) == 100


@pytest.mark.parametrize("is_busy", [False, True])
async def test_a_few_answers_are_believed_if_this_process_only_waited(clock, monkeypatch, is_busy):
    monkeypatch.setattr(window, "_SILENCE_SECONDS", 100)
    clock.process_time, gate = lambda: clock.now * is_busy, window.Window(set())
    await most_at_once(gate, 0.03, 4)
    assert await most_at_once(gate, 0.02, 10) == (6 if is_busy else 10)


async def test_a_cancelled_request_gives_its_turn_back(clock, monkeypatch):
    monkeypatch.setattr(window, "_SILENCE_SECONDS", 100)
    gate = window.Window(set())
    await most_at_once(gate, 0, 50)
    tasks = [asyncio.ensure_future(gate.send(asyncio.sleep, 100)) for _ in range(10)]
    await asyncio.sleep(0)
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert await most_at_once(gate, 0, 10) == 4


def test_a_server_that_ignores_ranges_sends_each_shard_once(http):
    values = np.arange(1, 4097).reshape(8, 512)
    zarr.create_array(http.root, data=values, chunks=(1, 8), shards=(2, 512))
    http.ignores_range = True
    array = zarr.open_array(http.url, mode="r").with_config({"sharding_coalesce_max_gap_bytes": 0})
    for _ in range(2):
        np.testing.assert_array_equal(array[:, ::64], values[:, ::64])
        sent = collections.Counter(r.key for r in http.take_requests() if r.method == "GET" and not r.range)
        assert [sent[f"c/{n}/0"] for n in range(4)] == [1] * 4


@pytest.mark.parametrize("etag", ["strong", None])
def test_a_slow_server_without_etags_is_taken_to_be_small(http, monkeypatch, etag):
    zarr.create_array(http.root, data=np.ones(30, "i4"), chunks=(1,))
    http.etag, handler, running, counts = etag, http.RequestHandlerClass, set(), []

    def late(self, get=handler.do_GET):
        running.add(self)
        counts.append(len(running))
        time.sleep(0.15)
        running.discard(self)
        get(self)

    monkeypatch.setattr(services, "_windows", {})
    monkeypatch.setattr(handler, "do_GET", late)
    assert zarr.open_array(http.url, mode="r")[:].sum() == 30
    assert (max(counts) <= 6) == (etag is None)


FEW_DESCRIPTORS = """
import resource, sys, zarr

resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
zarr.config.set({"storage.retries": 0})
assert zarr.open_array(sys.argv[1], mode="r")[:].sum() == 300
"""


@not_on_windows("needs a limit on descriptors")
def test_connections_stay_within_the_limit_on_descriptors(http, monkeypatch):
    zarr.create_array(http.root, data=np.ones(300, "i4"), chunks=(1,))
    handler = http.RequestHandlerClass
    monkeypatch.setattr(handler, "do_GET", lambda self, get=handler.do_GET: time.sleep(0.05) or get(self))
    # Not in a fork, which would inherit the sockets of earlier tests' servers.
    subprocess.run([sys.executable, "-c", FEW_DESCRIPTORS, http.url], check=True)
