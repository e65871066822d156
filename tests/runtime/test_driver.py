import asyncio
import contextvars
import itertools
import threading
import time

import pytest
from support.stores import in_forks

import zarr
from zarr.runtime import cancel, driver
from zarr.runtime.concurrent import ByteBudget, for_each_concurrently, map_concurrently, uninterrupted
from zarr.runtime.driver import offload, run, sync, use_loop
from zarr.runtime.locks import NamedLock


async def thread_name():
    return threading.current_thread().name


def test_a_coroutine_stays_on_the_callers_thread_until_it_needs_a_loop():
    variable = contextvars.ContextVar("variable")

    async def travel():
        variable.set("kept")
        before = await offload(threading.current_thread)
        await use_loop()
        await asyncio.sleep(0)
        return before, await thread_name(), await offload(variable.get)

    assert run(travel()) == (threading.current_thread(), "zarr-loop", "kept")
    assert variable.get(None) is None


def test_suspending_without_a_loop_is_an_error():
    with pytest.raises(RuntimeError, match="use_loop"):
        run(asyncio.sleep(0))


def test_blocking_on_the_loop_from_within_it_is_an_error():
    async def reenter():
        return sync(thread_name())

    with pytest.raises(RuntimeError, match="async API"):
        sync(reenter())


async def test_blocking_calls_work_inside_another_loop():
    assert (run(thread_name()), sync(thread_name())) == (await thread_name(), "zarr-loop")


def test_a_forked_child_gets_its_own_loop():
    assert sync(thread_name()) == "zarr-loop"
    assert in_forks(lambda: sync(thread_name())) == ["zarr-loop"]
    assert sync(thread_name()) == "zarr-loop"


async def sleep_then_tidy(log):
    try:
        log.append("started")
        await asyncio.sleep(60)
    finally:
        await asyncio.sleep(0.01)
        log.append("tidied")


def test_a_timeout_is_raised_once_the_coroutine_has_stopped():
    log = []
    with zarr.config.set({"async.timeout": 0.2}), pytest.raises(TimeoutError, match="async.timeout"):
        sync(sleep_then_tidy(log))
    assert log in ([], ["started", "tidied"])


@pytest.mark.parametrize("handed_over", [False, True])
def test_ctrl_c_while_a_coroutine_is_handed_to_the_loop_leaves_nothing_running(monkeypatch, handed_over):
    loop, log = driver.background_loop(), []

    def interrupted(*args):
        monkeypatch.undo()
        if handed_over:
            loop.call_soon_threadsafe(*args)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "call_soon_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sync(sleep_then_tidy(log))
    sync(asyncio.sleep(0))
    assert log in ([], ["started", "tidied"])


async def test_cancelling_an_offloaded_call_stops_it_and_waits_for_it():
    log = []

    def endless():
        try:
            log.append("started")
            while True:
                cancel.checkpoint()
                time.sleep(0.001)
        finally:
            time.sleep(0.02)
            log.append("tidied")

    task = asyncio.ensure_future(offload(endless))
    while not log:
        await asyncio.sleep(0.001)
    while task.cancel():
        await asyncio.sleep(0.001)
    assert task.cancelled() and log == ["started", "tidied"]


@pytest.mark.parametrize("drive", [run, sync])
def test_results_come_in_order_and_errors_as_they_are(drive):
    assert drive(map_concurrently(lambda n: offload(str, n), range(5))) == list("01234")
    with pytest.raises(ZeroDivisionError):
        drive(map_concurrently(lambda n: offload(divmod, 1, n), [1, 0, 2]))


async def test_no_more_run_at_once_than_the_limit():
    running, counts = set(), []

    async def work(item):
        running.add(item)
        await asyncio.sleep(0)
        counts.append(len(running))
        running.discard(item)

    with zarr.config.set({"async.concurrency": 3}):
        await for_each_concurrently(work, range(20))
    assert (max(counts), len(counts)) == (3, 20)


@pytest.mark.parametrize("writes", [False, True])
async def test_after_an_error_reads_are_cancelled_and_writes_finish(writes):
    finished = []

    async def work(item):
        if item == 2:
            raise ValueError
        await asyncio.sleep(0.01 if writes else 60)
        finished.append(item)

    with pytest.raises(ValueError):
        await for_each_concurrently(work, itertools.count(), limit=4, writes=writes)
    assert sorted(finished) == ([0, 1] if writes else [])


@pytest.mark.parametrize("fails", [False, True])
async def test_a_cancellation_waits_for_a_write(fails):
    log = []

    async def write():
        task.cancel()
        await asyncio.sleep(0.01)
        log.append("answered")
        if fails:
            raise OSError

    task = asyncio.ensure_future(uninterrupted(write()))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert log == ["answered"]


async def test_the_byte_budget_holds_and_lets_a_larger_need_run_alone():
    held, seen = [], []

    async def work(size):
        async with budget.hold(size):
            held.append(size)
            await asyncio.sleep(0)
            seen.append(sorted(held))
            held.remove(size)

    with zarr.config.set({"async.max_bytes_in_flight": 10}):
        budget = ByteBudget()
    await for_each_concurrently(work, [4, 5, 6, 50, 3])
    assert [4, 5] in seen and [sizes for sizes in seen if sum(sizes) > 10] == [[50]]


async def test_a_named_lock_excludes_threads_and_tasks_alike():
    count = 0

    def on_thread():
        nonlocal count
        with NamedLock("count"):
            seen = count
            time.sleep(0.001)
            count = seen + 1

    async def on_loop():
        nonlocal count
        async with NamedLock("count"):
            seen = count
            await asyncio.sleep(0.001)
            count = seen + 1

    await asyncio.gather(*[work for _ in range(8) for work in (asyncio.to_thread(on_thread), on_loop())])
    assert count == 16
