"""A shuffled epoch over a join of many arrays, and over a split of it, beside one array of the same rows.

    python benchmarks/joins.py [--arrays 100] [--mib 512] [--repeats 7]

The arrays differ in length, and are in the page cache. They take turns, and each figure is a median.
"""

import argparse
import statistics
import tempfile
import time

import numpy as np

import zarr

BLOSC = zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
# The shape of a row, the rows in a chunk, whether there are shards, and the codec.
LAYOUTS = {
    "images, chunks of 1.5 MiB, zstd": ((3, 64, 64), 32, False, "zstd"),
    "tables, chunks of 128 KiB in shards, blosc": ((512,), 64, True, BLOSC),
    "tables, chunks of 256 KiB, raw": ((64,), 1024, False, None),
    "tables, chunks of 16 KiB in shards, zstd": ((128,), 32, True, "zstd"),
}


def store(path, values, rows, is_sharded, codec):
    shards = (32 * rows, *values.shape[1:]) if is_sharded else None
    zarr.create_array(path, data=values, chunks=(rows, *values.shape[1:]), shards=shards, compressors=codec)
    return zarr.open_array(path, mode="r")


def seconds_for(source, seed, expected):
    start = time.perf_counter()
    firsts = [batch.reshape(len(batch), -1)[:, 0].copy() for batch in zarr.batches(source, 256, True, seed)]
    seconds = time.perf_counter() - start
    if not np.array_equal(np.sort(np.concatenate(firsts)), np.sort(expected)):
        raise SystemExit("An epoch does not hold each row once.")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arrays", type=int, default=100)
    parser.add_argument("--mib", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=7)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    print(f"{'':44}{'one array':>12}{'the join':>12}{'80% of it':>12}")
    for name, (row, *layout) in LAYOUTS.items():
        count = (options.mib << 20) // (4 * np.prod(row))
        values = rng.integers(0, 16, (count, *row), "u1").astype("f4")
        values.reshape(count, -1)[:, 0] = every = np.arange(count)
        ends = np.cumsum(rng.uniform(0.5, 1.5, options.arrays))
        parts = np.split(values, (ends[:-1] / ends[-1] * count).astype(int))
        with tempfile.TemporaryDirectory() as folder:
            joined = zarr.concatenate([store(f"{folder}/{n}", part, *layout) for n, part in enumerate(parts)])
            split = rng.permutation(count)[: count * 4 // 5]
            sources = [
                (store(f"{folder}/one", values, *layout), every),
                (joined, every),
                (joined[split], split),
            ]
            runs = [
                [seconds_for(a, seed, rows) for a, rows in sources] for seed in range(options.repeats + 1)
            ]
        one, *others = map(statistics.median, zip(*runs[1:]))
        print(f"{name:44}{one:10.3f} s", *(f"{seconds / one:10.2f}x" for seconds in others), flush=True)


if __name__ == "__main__":
    main()
