"""Time reading an array on disk into the memory of a GPU. Needs CuPy and a CUDA device.

python benchmarks/gpu.py [--mib 1024] [--repeats 5] [--workers 4]

Each figure is decoded GiB a second, the best of the repeats, with the files in the page cache. A plain
copy from pinned memory is the limit. The last result of each kind is compared with the data.
"""

import argparse
import math
import tempfile
import time

import numpy as np

import zarr
from zarr.buffer import cuda

LAYOUTS = {
    "zstd, 1 MiB": {"chunks": (1, 512, 512)},
    "zstd, 64 KiB in shards": {"chunks": (1, 128, 128), "shards": (64, 512, 512)},
    "uncompressed, 1 MiB": {"chunks": (1, 512, 512), "compressors": None},
}


def speed(read, expected, repeats):
    best = math.inf
    # The first round fills CuPy's pools and compiles its kernels.
    for turn in range(repeats + 1):
        began = time.perf_counter()
        result = read()
        cuda.device().synchronize()
        best = min(best, time.perf_counter() - began) if turn else best
        same = turn < repeats or bool((result == expected).all())
        # CuPy hands this memory out again, and old values must not pass for new ones.
        result.fill(-1)
        cuda.device().synchronize()
    if not same:
        raise SystemExit("A result differs from the data.")
    return expected.nbytes / best / 2**30


def pinned_speed(data, expected, repeats):
    pinned = cuda.Queue().pinned(data.nbytes).view(data.dtype).reshape(data.shape)
    pinned[...] = data
    result = cuda.cupy().empty(data.shape, data.dtype)
    return speed(lambda: result.set(pinned) or result, expected, repeats)


def read_speeds(array, expected, repeats):
    speeds = [speed(lambda: cuda.cupy().asarray(array[...]), expected, repeats)]
    for staged in (False, True):
        with zarr.config.set({"gpu.staged_reads": staged}):
            speeds.append(speed(lambda: array.read(device="cuda"), expected, repeats))
    return speeds


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mib", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--workers", type=int, help="threads that read; by default one for each core")
    arguments = parser.parse_args()
    try:
        cuda.device()
    except (ImportError, RuntimeError) as error:
        parser.exit(1, f"{error}\n")

    # Ten random bits in each value, so that zstd has work to do and something to gain.
    data = np.random.default_rng(0).integers(0, 1024, (arguments.mib, 512, 512), "i4")
    expected = cuda.cupy().asarray(data)
    limit = pinned_speed(data, expected, arguments.repeats)
    print(f"pinned copy: {limit:.2f} GiB/s\n")
    columns = ("asarray(a[...])", "one copy", "staged", "staged/asarray", "staged/pinned")
    print(" " * 22, *(f"{column:>15}" for column in columns))
    for label, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as folder:
            array = zarr.create_array(folder, data=data, **layout)
            with zarr.config.set({"threading.max_workers": arguments.workers}):
                by_hand, one_copy, staged = read_speeds(array, expected, arguments.repeats)
        figures = (by_hand, one_copy, staged, staged / by_hand, staged / limit)
        print(f"{label:22}", *(f"{figure:15.2f}" for figure in figures))


if __name__ == "__main__":
    main()
