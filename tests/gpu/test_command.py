"""What `python dev.py gpu` runs, tried without a GPU so that no time on one goes into repairing it."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it sets which cores a process may use")


def run(out, *arguments):
    command = [sys.executable, ROOT / "benchmarks/gpu.py", "--stand-in", "--out", out, *arguments]
    finished = subprocess.run(command, capture_output=True, text=True)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.read_text().splitlines()[4:]]
    return finished, rows


def test_it_writes_one_table_of_every_way(tmp_path):
    tests = "tests/gpu/test_loops.py::test_batches"
    finished, rows = run(tmp_path / "t.md", "--mib=1", "--rounds=1", "--cores", "1", "9999", "--tests", tests)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.strip() == (tmp_path / "t.md").read_text().strip()
    assert "NOT A GPU" in finished.stdout and "2 passed" in rows[0][2]
    measured = [row for row in rows if row[3]]
    ways = {"read, one copy", "read_many", "read_ahead", "batches, shuffled", "write from the device"}
    assert {row[0] for row in measured} > ways
    assert len({(row[1], row[2]) for row in measured if row[0] == "read, staged"}) == 27
    assert [row[2] for row in measured if row[4] == "TensorStore"] == ["cores: 1"] * 5


def test_steps_that_run_out_of_time_are_named(tmp_path):
    finished, rows = run(tmp_path / "t.md", "--seconds=0.02", "--cores", "1")
    assert finished.returncode == 1
    assert [row[2].startswith("FAILED") for row in rows] == [False] + [True] * 6
