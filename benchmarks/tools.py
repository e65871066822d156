"""Rechunking daily maps into time series beside dask, and copying them beside `cp -r`.

    python benchmarks/tools.py [--size 4GiB] [--max-mem 512MiB] [--peer PYTHON] [--folder DIR] [--repeat N]

PYTHON is an interpreter with zarr-python and dask. Each contender runs in a fresh process, whose start
is part of its time, and its result is compared with the source. Peak memory is the largest resident set.
It needs POSIX, and three times the size on disk.

    python benchmarks/tools.py --only small [--arrays 2000] [--late 0.02]

copies a hierarchy of small arrays to a bucket on loopback, each of whose answers comes so many seconds late.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DAYS = 730
SERIES = (DAYS, 10, 10)

# Linux counts the parent's memory into a child's peak, so this process never loads any values.
MAKE = """
import math, sys, numpy as np, zarr
from zarr.tools.tasks.runner import parse_size
days = int(sys.argv[3])
side = math.ceil(math.sqrt(parse_size(sys.argv[2]) / (4 * days)))
maps = zarr.create_array(sys.argv[1], shape=(days, side, side), chunks=(1, side, side), dtype="f4")
rng, axis = np.random.default_rng(0), np.linspace(0, 6, side, dtype="f4")
climate = 280 + 20 * np.sin(axis)[:, None] * np.cos(axis)
for day in range(days):
    weather = 10 * math.sin(day / 58) + rng.standard_normal((side, side), "f4")
    maps[day] = np.round(climate + weather, 2)
print(f"{maps.shape} float32, {maps.nbytes / 2**30:.2f} GiB, {maps.nbytes_stored() / 2**30:.2f} GiB stored")
"""
DASK = """
import sys, dask.array as da, zarr
source, chunks = zarr.open_array(sys.argv[1], mode="r"), tuple(map(int, sys.argv[3].split(",")))
dest = zarr.create_array(
    sys.argv[2], shape=source.shape, dtype=source.dtype, chunks=chunks, compressors=source.compressors
)
block = int(sys.argv[4])
da.store(da.from_zarr(source).rechunk((chunks[0], block, block)), dest, lock=False)
"""
COMPARE = """
import sys, numpy as np, zarr
old, new = (zarr.open_array(path, mode="r") for path in sys.argv[1:])
assert old.shape == new.shape
rows = -(-old.shape[1] // 40) * 10
for row in range(0, old.shape[1], rows):
    assert np.array_equal(old[:, row : row + rows], new[:, row : row + rows]), row
"""


def measure(command):
    """The seconds, the CPU seconds and the peak MiB of a command."""
    os.sync()
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"{command[0]} failed with status {process.returncode}")
    peak = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return seconds, usage.ru_utime + usage.ru_stime, peak


def contest(contenders, source, dest, repeat):
    """Print the best run of each, with its time relative to the first's, and its highest peak."""
    runs = {name: [] for name in contenders}
    for turn in range(repeat):
        for name, command in contenders.items():
            runs[name].append(measure(command))
            if turn == 0:
                subprocess.run([sys.executable, "-c", COMPARE, source, dest], check=True)
            shutil.rmtree(dest)
    first = min(next(iter(runs.values())))[0]
    for name, results in runs.items():
        (seconds, cpu, _), peak = min(results), max(result[2] for result in results)
        print(f"{name:<36}{seconds:8.2f} s{cpu:8.2f} s CPU{peak:7.0f} MiB{seconds / first:7.2f}x", flush=True)


def copy_small_arrays(count, late):
    """Print the time and the requests, after checking that the bucket holds what the source does."""
    import urllib.request

    import numpy as np

    import zarr

    # The machine's own settings could choose another client, or another route.
    for name in [name for name in os.environ if name.startswith("AWS_") or name.upper().endswith("_PROXY")]:
        del os.environ[name]
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    command = [sys.executable, Path(__file__).with_name("late_bucket.py"), str(late)]
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server,
    ):
        endpoint = f"http://127.0.0.1:{int(server.stdout.readline())}"
        group = zarr.create_group(folder)
        for number in range(count):
            group.create_array(f"g{number % 20}/a{number}", data=np.arange(1, 101) + number)
        options = {"endpoint_url": endpoint, "key": "dummy", "secret": "dummy"}
        start = time.perf_counter()
        zarr.copy(group, "s3://bucket/copy", storage_options=options, progress=False)
        seconds = time.perf_counter() - start
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{endpoint}/") as answer:
            requests, stored = json.load(answer)
        files = {
            f"copy/{path.relative_to(folder)}": path for path in Path(folder).rglob("*") if path.is_file()
        }
        assert stored == {key: path.read_bytes().hex() for key, path in files.items()}
    print(f"{count} arrays in {seconds:.1f} s")
    print(f"each: {seconds / count * 1e3:.1f} ms, {requests / count:.1f} requests")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", default="4GiB")
    parser.add_argument("--max-mem", default="512MiB")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--folder")
    parser.add_argument("--repeat", type=int, default=1)
    parser.add_argument("--only", choices=("rechunk", "copy", "small"))
    parser.add_argument("--arrays", type=int, default=2000)
    parser.add_argument("--late", type=float, default=0.02)
    arguments = parser.parse_args()
    if arguments.only == "small":
        copy_small_arrays(arguments.arrays, arguments.late)
        return
    ours, chunks = [sys.executable, "-m", "zarr"], ",".join(map(str, SERIES))
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, dest = Path(folder, "maps"), Path(folder, "result")
        subprocess.run([sys.executable, "-c", MAKE, source, arguments.size, str(DAYS)], check=True)
        options = ["--max-mem", arguments.max_mem, "--no-progress"]
        rechunks = {"zarr rechunk": [*ours, "rechunk", source, dest, "--chunks", chunks, *options]}
        # A dask task for each chunk is what one writes first; larger tasks are what dask advises.
        for block in (10, 200) if arguments.peer else ():
            command = [arguments.peer, "-c", DASK, source, dest, chunks, str(block)]
            rechunks[f"dask on zarr-python, {block}x{block} a task"] = command
        copies = {"cp -r": ["cp", "-r", source, dest], "zarr copy": [*ours, "copy", source, dest, *options]}
        for name, contenders in {"rechunk": rechunks, "copy": copies}.items():
            if arguments.only in (None, name):
                contest(contenders, source, dest, arguments.repeat)


if __name__ == "__main__":
    main()
