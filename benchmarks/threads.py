"""Time many threads that each read or write single small chunks of one array.

    python benchmarks/threads.py [--threads N ...] [--seconds S]

Run it on a Python with the GIL and on a free-threaded one. It prints the calls per second of all threads.
"""

import argparse
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import zarr

CHUNKS, SIZE = 512, 1024
VALUES = np.random.default_rng(0).integers(0, 100, (CHUNKS, SIZE), "i4")


def read(array, row):
    if array[row].tobytes() != VALUES[row].tobytes():
        raise AssertionError(f"row {row} was misread")


def write(array, row):
    array[row] = VALUES[row]


def calls_per_second(call, array, threads, seconds):
    start = threading.Barrier(threads)

    def work(number):
        rows = range(number, CHUNKS, threads)
        start.wait()
        began, calls = time.perf_counter(), 0
        while time.perf_counter() - began < seconds:
            call(array, rows[calls % len(rows)])
            calls += 1
        return calls, began, time.perf_counter()

    with ThreadPoolExecutor(threads) as pool:
        calls, began, ended = zip(*pool.map(work, range(threads)))
    return sum(calls) / (max(ended) - min(began))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2, 4, 16])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    options = parser.parse_args()
    print(f"{'4 KiB chunks, threads:':24}" + "".join(f"{threads:>9}" for threads in options.threads))
    with tempfile.TemporaryDirectory() as folder:
        layout = {"data": VALUES, "chunks": (1, SIZE)}
        memory = zarr.create_array(zarr.storage.MemoryStore(), **layout)
        files = zarr.create_array(f"{folder}/files", **layout)
        shards = zarr.create_array(f"{folder}/shards", shards=(64, SIZE), **layout)
        for name, call, array in [
            ("read memory", read, memory),
            ("read files", read, files),
            ("read shards", read, shards),
            ("write memory", write, memory),
            ("write files", write, files),
        ]:
            rates = [calls_per_second(call, array, threads, options.seconds) for threads in options.threads]
            np.testing.assert_array_equal(array[:], VALUES)
            print(f"{name:24}" + "".join(f"{rate:9,.0f}" for rate in rates))
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    print(f"Python {sys.version.split()[0]}, GIL {'on' if has_gil else 'off'}")


if __name__ == "__main__":
    main()
