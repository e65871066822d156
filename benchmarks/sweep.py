"""Time each feature on a small and a large input, beside zarr-python or the plainest other way.

    python benchmarks/sweep.py [--peer PYTHON] [--seed N] [--large 256MiB] [--folder DIR] [WORD...]

PYTHON has zarr-python, xarray and dask. DIR picks the file system. With words, only the rows whose names have
one of them run. The libraries take turns, and each figure is the best of the repeats.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import features


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def serve():
    """Run the row that each line of the input names, once, and print its times."""
    warnings.simplefilter("ignore")
    inputs = {}
    for line in sys.stdin:
        name, sizes, folder = json.loads(line)
        given = inputs.setdefault(str(sizes), features.Input(*sizes))
        work = (features.SHARED | features.OWN)[name](given, Path(folder))
        times = [seconds(work)] if callable(work) else [seconds(work[0]), seconds(work[1]), work[2]]
        features.remove(folder)
        print(json.dumps(times), flush=True)


def start(python):
    process = subprocess.Popen(
        [python, __file__, "--serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )

    def ask(*job):
        print(json.dumps(job), file=process.stdin, flush=True)
        return json.loads(process.stdout.readline() or sys.exit(f"{job[0]!r} failed under {python}"))

    return ask


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--large", default="256MiB")
    parser.add_argument("--folder", metavar="DIR")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    from zarr.settings import parse_size

    ours, peer = start(sys.executable), options.peer and start(options.peer)
    inputs = [
        (2 << 20, 16 << 10, options.seed),
        (parse_size(options.large, "--large"), 1 << 20, options.seed),
    ]
    print(f"| Work | Beside | 2 MiB: ms | Times as fast | {options.large}: ms | Times as fast |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        for name in features.SHARED | features.OWN:
            if options.words and not any(word in name for word in options.words):
                continue
            cells, beside = [], ""
            for sizes in inputs:
                runs = []
                for _ in range(options.repeats):
                    runs.append(ours(name, sizes, f"{folder}/array"))
                    if peer and name in features.SHARED:
                        runs[-1] += [*peer(name, sizes, f"{folder}/array"), "zarr-python"]
                own, *other = map(min, zip(*runs))
                cells += [f"{own * 1e3:.0f}", f"{other[0] / own:.1f}" if other else ""]
                beside = other[1] if other else ""
            print("|", " | ".join([name, beside, *cells]), "|", flush=True)


if __name__ == "__main__":
    serve() if sys.argv[1:] == ["--serve"] else main()
