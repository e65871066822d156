"""A program that reads in worker processes, after its own process has read.

python in_workers.py pool|torch START_METHOD URL OPTIONS

The array at the URL holds the number of each row. For each of the three calls, it prints the rows that came.
"""

import json
import multiprocessing
import sys

import zarr

WORKERS = 2


def read_part(arrays, worker):
    """Pairs of a call's name and some rows, from each array."""
    for place, array in arrays.items():
        mine = [slice(at, at + 10) for at in range(10 * worker, len(array), 10 * WORKERS)]
        calls = {
            "read_many": array.read_many(mine),
            "read_ahead": array.read_ahead(mine, max_mem=400),
            "batches": zarr.batches(array, 16, True, 0, (worker, WORKERS), max_mem=2000),
        }
        yield from ((f"{name} {place}", rows) for name, results in calls.items() for rows in results)


def list_part(arrays, worker):
    return list(read_part(arrays, worker))


if sys.argv[1] == "torch":
    from torch.utils import data

    class Parts(data.IterableDataset):
        def __init__(self, arrays):
            self.arrays = arrays

        def __iter__(self):
            return read_part(self.arrays, data.get_worker_info().id)


def main(kind, method, url, options):
    bucket = zarr.open_array(url, mode="r", storage_options=json.loads(options))
    arrays = {"bucket": bucket, "folder": zarr.create_array("copy", data=bucket[...], chunks=bucket.chunks)}
    # These are unfinished when the workers start, and when the program ends.
    unfinished = [zarr.batches(array, 1, max_mem=400) for array in arrays.values()]
    assert [next(epoch).tolist() for epoch in unfinished] == [[0], [0]]
    if kind == "torch":
        pairs = data.DataLoader(Parts(arrays), None, num_workers=WORKERS, multiprocessing_context=method)
    else:
        with multiprocessing.get_context(method).Pool(WORKERS) as pool:
            parts = pool.starmap(list_part, [(arrays, worker) for worker in range(WORKERS)])
        pairs = [pair for part in parts for pair in part]
    seen = {}
    for name, rows in pairs:
        seen.setdefault(name, []).extend(rows.tolist())
    print(json.dumps(seen))
    return unfinished


if __name__ == "__main__":
    kept_until_exit = main(*sys.argv[1:])
