import contextvars
import itertools
import os
import subprocess
import sys
import threading
import time

import pytest
from support.faults import eventually, in_threads
from support.stores import in_forks

import zarr
from zarr.runtime import cancel, pool
from zarr.runtime.locks import NamedLock
from zarr.runtime.scratch import Scratch


@pytest.fixture(params=[1, 3])
def workers(request):
    with zarr.config.set({"threading.max_workers": request.param}):
        yield request.param


def test_nested_calls_do_each_item_once(workers):
    done = []
    in_threads(
        3, lambda t: pool.for_each(lambda a: pool.for_each(lambda b: done.append((t, a, b)), "xy"), "pqr")
    )
    assert sorted(done) == list(itertools.product(range(3), "pqr", "xy"))


def test_as_many_threads_work_as_the_setting_says(workers):
    barrier, running, counts = threading.Barrier(workers), set(), []

    def work(item):
        running.add(item)
        barrier.wait(20)
        counts.append(len(running))
        running.discard(item)

    pool.for_each(work, range(workers * 5))
    assert max(counts) == workers


def test_workers_see_the_callers_context():
    variable, barrier, seen = contextvars.ContextVar("variable"), threading.Barrier(2), []
    variable.set("mine")
    with zarr.config.set({"threading.max_workers": 2}):
        pool.for_each(lambda _: seen.append((barrier.wait(20), variable.get(None))), range(2))
    assert sorted(seen) == [(0, "mine"), (1, "mine")]


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_stops_endless_work_and_waits_for_what_is_running(workers, error):
    started, finished = [], []

    def work(item):
        if item == 5:
            raise error
        started.append(item)
        time.sleep(0.005)
        finished.append(item)

    with pytest.raises(error):
        pool.for_each(work, itertools.count())
    assert sorted(started) == sorted(finished) and len(started) >= 5


def test_an_error_stops_the_calls_nested_in_other_items():
    nested_runs = threading.Event()

    def work(item):
        if item:
            nested_runs.wait(20)
            raise ValueError("the cause")
        pool.for_each(lambda _: nested_runs.set(), itertools.count())

    with zarr.config.set({"threading.max_workers": 2}), pytest.raises(ValueError, match="the cause"):
        pool.for_each(work, range(2))


def test_an_error_in_the_items_is_raised(workers):
    with pytest.raises(ZeroDivisionError):
        pool.for_each(str, (1 / n for n in range(-5, 5)))


def test_a_worker_that_waits_for_a_lock_lends_its_place():
    order = []

    def wait():
        order.append("waits")
        with NamedLock("place"):
            order.append("has it")

    with zarr.config.set({"threading.max_workers": 1}):
        with NamedLock("place"):
            pool.submit(wait)
            pool.submit(lambda: order.append("runs meanwhile"))
            eventually(lambda: len(order) == 2)
        eventually(lambda: len(order) == 3)
    assert order == ["waits", "runs meanwhile", "has it"]


def test_waiting_for_a_lock_can_be_stopped(monkeypatch):
    monkeypatch.setattr(cancel.current, "scope", cancel.Scope(parent := cancel.Scope()))
    parent.stop_requested = True
    with NamedLock("taken"), pytest.raises(cancel.Stopped), NamedLock("taken"):
        pass
    with NamedLock("taken"):
        pass


def test_a_forked_child_has_its_own_workers_and_no_held_locks():
    def meet():
        barrier, threads = threading.Barrier(2), set()
        pool.for_each(lambda _: (barrier.wait(20), threads.add(threading.get_ident())), range(2))
        return len(threads)

    def child():
        with NamedLock("held at the fork"):
            return meet()

    with zarr.config.set({"threading.max_workers": 2}), NamedLock("held at the fork"):
        assert meet() == 2
        assert in_forks(child) == [2]


def test_the_caller_works_alone_if_no_thread_can_be_started():
    def refuse(_):
        raise RuntimeError("can't start new thread")

    def child():
        threading.Thread.start, done = refuse, []
        pool.for_each(done.append, range(5))
        return done

    with zarr.config.set({"threading.max_workers": 2}):
        assert in_forks(child) == [[0, 1, 2, 3, 4]]


def test_an_array_can_be_written_while_the_interpreter_exits(tmp_path):
    script = "import atexit, sys, numpy, zarr; atexit.register(zarr.save, sys.argv[1], numpy.arange(1e6))"
    environment = {**os.environ, "ZARR_THREADING__MAX_WORKERS": "2"}
    result = subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
    assert zarr.open_array(tmp_path)[-1] == 999_999


def test_scratch_memory_is_reused_but_never_shared():
    with Scratch() as outer:
        first = outer.take(100)
        with Scratch() as inner:
            second = inner.take(100)
        with Scratch() as inner:
            assert inner.take(90).base is second.base is not first.base
