"""The loops in other processes, and the guide for PyTorch. What needs PyTorch is skipped without it."""

import importlib.util
import json
import multiprocessing
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import zarr

GUIDE = Path(__file__).parents[2] / "docs/guides/pytorch.md"
METHODS = [method for method in ("fork", "spawn") if method in multiprocessing.get_all_start_methods()]
needs_torch = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")


def output_of(folder, *command):
    run = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True, timeout=100)
    assert run.returncode == 0, run.stderr
    return run.stdout


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", ["pool", pytest.param("torch", marks=needs_torch)])
def test_workers_share_out_the_rows_of_a_bucket_and_a_folder(s3, tmp_path, kind, method):
    url = f"{s3.url}/a"
    zarr.create_array(url, data=np.arange(100), chunks=(25,), storage_options=s3.options)
    program = Path(__file__).with_name("in_workers.py")
    seen = json.loads(output_of(tmp_path, program, kind, method, url, json.dumps(s3.options)))
    assert [sorted(rows) for rows in seen.values()] == [list(range(100))] * 6


@pytest.mark.skipif("fork" not in METHODS, reason="needs fork")
def test_an_iterator_that_was_started_before_a_fork_raises_there_and_goes_on_here():
    epoch = zarr.batches(zarr.array(np.arange(100), chunks=(10,)), 10, max_mem=160)
    results = zarr.array(np.arange(100), chunks=(1,)).read_ahead(range(100), 32)
    first = next(epoch), next(results)

    def in_child():
        for iterator in epoch, results:
            with pytest.raises(RuntimeError, match="before the process was forked"):
                list(iterator)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    assert np.concatenate([first[0], *epoch]).tolist() == [first[1], *results] == list(range(100))


@needs_torch
def test_the_guide_trains_a_model(tmp_path, no_cloud):
    program = re.search(r"(?ms)^```python$(.*?)^```$", GUIDE.read_text(encoding="utf-8"))[1]
    (tmp_path / "train.py").write_text(program, encoding="utf-8")
    assert float(output_of(tmp_path, "train.py").split()[-1]) > 0.95
