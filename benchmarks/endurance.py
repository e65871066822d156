"""Many writers share a few shards on disk while they are killed at random, and nothing may be lost.

python benchmarks/endurance.py [--processes 8] [--threads 4] [--writes 100000] [--kills 200] [--folder DIR]

Each write sets one element of its own, and neighbours belong to different threads. A thread counts a write
in a memory-mapped file once the call has returned, and a killed process is replaced by one that goes on
from those counts. So no confirmed write is ever repeated, and one that was lost stays lost. After each kill
the whole array is read while the others write. The exit status is 1 if anything is lost, wrong or left over.
"""

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import zarr

SHARDS, CHUNKS_PER_SHARD = 4, 25


def places_of(writer, writers, writes):
    """A writer's elements, in an order that keeps moving between the shards."""
    return np.random.default_rng(writer).permutation(np.arange(writer, writes, writers))


def work(folder, mine):
    array, counts = zarr.open_array(folder / "array", mode="r+"), np.memmap(folder / "counts", "i8")

    def write(writer):
        for place in places_of(writer, len(counts), array.size)[counts[writer] :].tolist():
            array[place] = place + 1
            counts[writer] += 1

    with ThreadPoolExecutor(len(mine)) as threads:
        list(threads.map(write, mine))


def faults(array, counts, places):
    """The elements that lack a confirmed write, and those that hold what nobody wrote."""
    confirmed = np.concatenate([own[:count] for own, count in zip(places, counts.tolist())])
    values = array[:]
    wrong = np.flatnonzero((values != 0) & (values != np.arange(1, array.size + 1)))
    return set(confirmed[values[confirmed] == 0].tolist()), set(wrong.tolist())


def run(folder, processes, threads, writes, kills):
    chunk = -(-writes // (SHARDS * CHUNKS_PER_SHARD))
    layout = {"chunks": (chunk,), "shards": (chunk * CHUNKS_PER_SHARD,)}
    array = zarr.create_array(folder / "array", shape=(writes,), dtype="i4", **layout)
    counts = np.memmap(folder / "counts", "i8", "w+", shape=processes * threads)
    places = [places_of(writer, len(counts), writes) for writer in range(len(counts))]

    def start(number):
        mine = range(number * threads, (number + 1) * threads)
        process = multiprocessing.get_context("fork").Process(target=work, args=(folder, mine), daemon=True)
        process.start()
        return process

    began, chance = time.perf_counter(), random.Random(0)
    running, killed, checks = [start(number) for number in range(processes)], 0, []
    for moment in sorted(chance.uniform(0, 0.95 * writes) for _ in range(kills)):
        while counts.sum() < moment and any(process.is_alive() for process in running):
            time.sleep(0.002)
        if not (alive := [number for number, process in enumerate(running) if process.is_alive()]):
            break
        number = chance.choice(alive)
        running[number].kill()
        running[number].join()
        killed += running[number].exitcode < 0
        running[number] = start(number)
        checks.append(faults(array, counts, places))
    for process in running:
        process.join()
    seconds = time.perf_counter() - began
    lost, wrong = (set().union(*found) for found in zip(faults(array, counts, places), *checks))
    left = list((folder / "array").rglob("*.zarr-partial"))
    print(
        f"{counts.sum()} of {writes} writes by {processes} processes x {threads} threads into {SHARDS} shards"
    )
    print(f"{killed} kills, {seconds:.1f} s, {counts.sum() / seconds:.0f} writes a second")
    print(f"{len(lost)} values lost, {len(wrong)} wrong, {len(left)} temporary files left")
    return counts.sum() == writes and not (lost or wrong or left)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in {"processes": 8, "threads": 4, "writes": 100_000, "kills": 200}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--folder", help="where to make the temporary folder, to try another file system")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory(dir=options.pop("folder")) as folder:
        sys.exit(0 if run(Path(folder), **options) else 1)


if __name__ == "__main__":
    main()
