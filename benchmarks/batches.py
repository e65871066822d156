"""Time a shuffled epoch of dense rows, beside annbatch, and measure its mixing and its memory.

python benchmarks/batches.py [--annbatch PYTHON] [--mib 320] [--repeats 2]

PYTHON is the interpreter of another environment, made with `pip install "annbatch[zarrs]"`. It brings
zarr-python, so it cannot be this one. annbatch then writes the rows in its own layout, and reads them with
zarrs, as its README recommends. Both read the same files from the page cache, each in a process of its own.

Mixing is 1 / P, where P is the chance that two rows of one batch come from the same stored chunk. It can be
read as the number of chunks that a batch draws on evenly. Memory is how far the peak resident size rose after
the imports. The exit status is 1 if an array ten times `max_mem` took more than `max_mem` plus 128 MiB.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import zarr

COLUMNS, ROWS_PER_CHUNK, BATCH_SIZE = 512, 64, 4096
# (chunk_size, preload_nchunks): those of its README, the same but aligned with the chunks, and its defaults.
ANNBATCH_SETTINGS = [(32, 256), (64, 256), (512, 32)]
MIB = 1 << 20


def use_zarrs():
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})


def write(folder, rows, by_annbatch):
    """Small counts, with the number of each row in its first column."""
    values = np.random.default_rng(0).integers(0, 16, (rows, COLUMNS), "u1").astype("f4")
    values[:, 0] = np.arange(rows)
    if by_annbatch:
        import annbatch
        import anndata

        use_zarrs()
        annbatch.write_sharded(zarr.open_group(folder, mode="w"), anndata.AnnData(values))
    else:
        blosc = zarr.codecs.BloscCodec(cname="lz4", clevel=3, shuffle="shuffle")
        layout = {"chunks": (ROWS_PER_CHUNK, COLUMNS), "shards": values.shape, "compressors": blosc}
        zarr.create_array(f"{folder}/X", data=values, **layout)
    array = zarr.open_array(f"{folder}/X")
    assert array.chunks == (ROWS_PER_CHUNK, COLUMNS), array.chunks
    return f"chunks {array.chunks}, shards {array.shards}"


def ours(folder, repeats, max_mem):
    batches = zarr.batches
    return measure(lambda a, seed: batches(a, BATCH_SIZE, True, seed, max_mem=max_mem), folder, repeats)


def theirs(folder, repeats, chunk_size, preload_nchunks):
    import annbatch
    import zarrs  # noqa: F401

    def epoch(array, seed):
        sizes = {"batch_size": BATCH_SIZE, "chunk_size": chunk_size, "preload_nchunks": preload_nchunks}
        loader = annbatch.Loader(shuffle=True, rng=np.random.default_rng(seed), **sizes)
        return (batch["X"] for batch in loader.add_dataset(array))

    use_zarrs()
    return measure(epoch, folder, repeats)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (MIB if sys.platform == "darwin" else 1024)


def mixing(batches):
    counts = [np.bincount(rows // ROWS_PER_CHUNK) for rows in batches]
    together = sum(int((count * (count - 1)).sum()) for count in counts)
    return sum(len(rows) * (len(rows) - 1) for rows in batches) / together


def measure(epoch, folder, repeats):
    """Median rows a second and CPU seconds, the mixing of the last epoch, and the rise in memory."""
    array, before, walls, cpus = zarr.open_array(f"{folder}/X", mode="r"), peak_mib(), [], []
    # The first epoch warms up.
    for seed in range(repeats + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        batches = [batch[:, 0].astype(np.int64) for batch in epoch(array, seed)]
        walls.append(time.perf_counter() - wall)
        cpus.append(time.process_time() - cpu)
        if not np.array_equal(np.sort(np.concatenate(batches)), np.arange(array.shape[0])):
            raise SystemExit("An epoch does not hold each row once.")
    speed = array.shape[0] / statistics.median(walls[1:])
    return speed, statistics.median(cpus[1:]), mixing(batches), peak_mib() - before


def call(python, function, *arguments):
    """The result of a function of this file, from a new process."""
    is_peer = python != sys.executable
    environment = {
        name: value for name, value in os.environ.items() if not (is_peer and name == "PYTHONPATH")
    }
    command = [python, __file__, "--call", json.dumps([function.__name__, *arguments])]
    run = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(run.stdout.splitlines()[-1])


def show(label, speed, cpu, mixed, memory):
    print(f"{label:48} {speed:12,.0f} {cpu:8.2f} {mixed:8.0f} {memory:8.0f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--annbatch", metavar="PYTHON")
    parser.add_argument("--mib", type=int, default=320, help="the size of the array")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.call:
        name, *given = json.loads(arguments.call)
        return print(json.dumps(globals()[name](*given)))

    rows, peer, repeats = arguments.mib * MIB // (4 * COLUMNS), arguments.annbatch, arguments.repeats
    with tempfile.TemporaryDirectory() as folder:
        layout = call(peer or sys.executable, write, folder, rows, bool(peer))
        print(f"{rows:,} rows of {COLUMNS} float32 in batches of {BATCH_SIZE}; {layout}")
        shuffled = np.array_split(np.random.default_rng(0).permutation(rows), -(-rows // BATCH_SIZE))
        print(f"A perfect shuffle has a mixing of {mixing(shuffled):.0f}.\n")
        print(f"{'':48} {'rows/s':>12} {'CPU s':>8} {'mixing':>8} {'MiB':>8}")
        for size, count in ANNBATCH_SETTINGS if peer else []:
            label = f"annbatch, chunk_size={size}, preload_nchunks={count}"
            show(label, *call(peer, theirs, folder, repeats, size, count))
        tenth = arguments.mib * MIB // 10
        results = {
            room: call(sys.executable, ours, folder, repeats, room) for room in (tenth, 96 * MIB, 256 * MIB)
        }
        for room, result in results.items():
            show(f"zarr.batches, max_mem={room / MIB:.0f}MiB", *result)
    used, allowed = results[tenth][-1], tenth / MIB + 128
    print(f"\nOn an array ten times max_mem, memory rose by {used:.0f} MiB, of {allowed:.0f} allowed.")
    return int(used > allowed)


if __name__ == "__main__":
    sys.exit(main())
