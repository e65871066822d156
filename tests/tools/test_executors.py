import os
import signal
import sys
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from support.systems import not_under_wine

import zarr
from zarr.cli.main import main
from zarr.display import progress
from zarr.errors import CopyError
from zarr.tools.tasks.runner import Runner, Stage

MAPS = np.arange(1, 48 * 12 * 12 + 1, dtype="f4").reshape(48, 12, 12)


@pytest.fixture
def maps(tmp_path):
    return zarr.create_array(tmp_path / "maps", data=MAPS, chunks=(1, 12, 12))


def test_a_billion_tasks_are_made_as_they_are_needed():
    made = []

    def make(number):
        made.append(number)
        return int

    with ThreadPoolExecutor(2) as executor:
        results = Runner(1, executor, False).run(Stage(10**9, make, window=8))
        for _ in range(100):
            next(results)
        results.close()
    assert 100 <= len(made) <= 108


def test_threads_may_write_to_memory(maps):
    with ThreadPoolExecutor(3) as executor:
        series = zarr.rechunk(maps, {}, chunks=(48, 2, 2), max_mem=6000, executor=executor)
    np.testing.assert_array_equal(series[...], MAPS)


class Elsewhere(Executor):
    """Its workers do not have the source's metadata file."""

    def __init__(self, hidden):
        self.hidden = hidden

    def submit(self, task):
        self.hidden.unlink(missing_ok=True)
        with ThreadPoolExecutor(1) as thread:
            future: Future = thread.submit(task)
        return future


def test_workers_that_cannot_reach_the_stores_are_an_error_and_not_fill_values(maps, tmp_path):
    executor = Elsewhere(tmp_path / "maps/zarr.json")
    for private in ({}, tmp_path / "a.zip"):
        with pytest.raises(ValueError, match="Other processes cannot write"):
            zarr.copy(maps, private, executor=executor)
    with pytest.raises(CopyError, match="cannot see"):
        zarr.rechunk(maps, tmp_path / "series", chunks=(48, 2, 2), executor=executor)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_cluster_finishes_although_a_worker_is_killed(maps, tmp_path, no_cloud):
    distributed = pytest.importorskip("distributed")

    class DiesOnce(distributed.WorkerPlugin):
        """Kills the first worker that finishes its fourth task, before it can say so."""

        def __init__(self, flag):
            self.flag, self.finished = flag, 0

        def transition(self, key, start, finish, **_):
            self.finished += finish == "memory"
            if self.finished == 4 and not os.path.exists(self.flag):
                open(self.flag, "w").close()
                os.kill(os.getpid(), signal.SIGKILL)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(
            **options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}, local_directory=str(tmp_path)
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(DiesOnce(str(tmp_path / "killed")))
        series = zarr.rechunk(
            maps, tmp_path / "series", chunks=(48, 2, 2), max_mem=6000, executor=client.get_executor()
        )
        assert (tmp_path / "killed").exists()
        np.testing.assert_array_equal(series[...], MAPS)
        np.save(tmp_path / "a.npy", MAPS)
        from_file = zarr.rechunk(tmp_path / "a.npy", tmp_path / "npy", chunks=(48, 6, 6), executor=client)
        np.testing.assert_array_equal(from_file[...], MAPS)
        on_cluster = ["--scheduler", cluster.scheduler_address]
        assert main(["copy", str(tmp_path / "series"), str(tmp_path / "twin"), *on_cluster]) == 0
        assert main(["verify", str(tmp_path / "twin"), *on_cluster]) == 0
    assert not zarr.verify(series).problems


@not_under_wine("distributed waits for ever to see Windows' coarse clock")
def test_a_result_that_dask_loses_after_fetching_it_is_made_again(tmp_path, no_cloud, monkeypatch):
    distributed = pytest.importorskip("distributed")
    fetch, lost = distributed.Future._result, []

    async def fetch_and_lose(future, **options):
        result = await fetch(future, **options)
        if future.status == "finished" and repr(result) not in lost:
            lost.append(repr(result))
            future._state.lose()
        return result

    results = [None, {"a": 1}, {"a": 1, "b": 2, "c": 3}]
    options = {"processes": False, "dashboard_address": None, "local_directory": str(tmp_path)}
    with distributed.Client(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as client:
        monkeypatch.setattr(distributed.Future, "_result", fetch_and_lose)
        runner, made = Runner("1MiB", client, False), []
        assert dict(runner.run(Stage(3, lambda at: lambda: results[at]))) == dict(enumerate(results))
        assert len(lost) == 3
        # A task's own error is not a lost result.
        with pytest.raises(TypeError, match="has no len"):
            list(runner.run(Stage(1, lambda at: made.append(at) or (lambda: len(at)))))
        assert made == [0]


def test_the_bar_shows_in_a_terminal_and_not_in_a_pipe(maps, capsys, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    zarr.copy(maps, {})
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    zarr.rechunk(maps, {}, chunks=(48, 2, 2), max_mem=6000)
    assert "rechunk: 100%" in capsys.readouterr().err
    monkeypatch.setattr(progress, "DELAY_SECONDS", 3600)
    zarr.copy(maps, {})
    assert capsys.readouterr().err == ""
