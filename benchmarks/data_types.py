"""Time writing and reading a million strings and a 256 MiB struct array on the local disk.

    python benchmarks/data_types.py [--peer PYTHON] [--repeats N]

With --peer, the same runs under another interpreter, with whichever `zarr` that one has.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time

import numpy as np

import zarr
from zarr.codecs import ZstdCodec


def strings():
    numbers = np.random.default_rng(0).integers(0, 10**9, 10**6)
    return np.array([f"sample-{n}-{'é' * (n % 8)}" for n in numbers.tolist()], "T"), 50_000


def records():
    data = np.empty(2**24, [("id", "<i4"), ("mass", "<f4"), ("time", "<i8")])
    data["id"] = np.arange(len(data))
    data["mass"] = np.random.default_rng(0).random(len(data), "f4")
    data["time"] = data["id"] // 100
    return data, 2**18


def measure(repeats):
    """The best time of each case, in seconds."""
    best = {}
    for name, make in (("a million strings", strings), ("256 MiB of structs", records)):
        data, chunk = make()
        writes, reads = [], []
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as folder:
                # The codec is spelled out, because the default differs between implementations.
                array = zarr.create_array(
                    folder,
                    shape=data.shape,
                    dtype=data.dtype,
                    chunks=(chunk,),
                    compressors=ZstdCodec(level=0, checksum=False),
                )
                start = time.perf_counter()
                array[:] = data
                written = time.perf_counter()
                result = zarr.open_array(folder, mode="r")[:]
                reads.append(time.perf_counter() - written)
                writes.append(written - start)
            if not np.array_equal(result, data):
                sys.exit(f"{name}: what was read is not what was written")
        best |= {f"write {name}": min(writes), f"read {name}": min(reads)}
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter to compare with")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each case; the best counts")
    parser.add_argument("--json", action="store_true", help="print the times as JSON")
    options = parser.parse_args()
    ours = measure(options.repeats)
    if options.json:
        print(json.dumps(ours))
        return
    theirs = {}
    if options.peer:
        command = [options.peer, __file__, "--json", f"--repeats={options.repeats}"]
        theirs = json.loads(subprocess.check_output(command))
    for case, seconds in ours.items():
        line = f"{case:26} {seconds * 1000:7.0f} ms"
        if theirs:
            line += f"   peer {theirs[case] * 1000:7.0f} ms   {theirs[case] / seconds:.2f}x its speed"
        print(line)


if __name__ == "__main__":
    main()
