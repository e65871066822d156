"""Time creating, opening and walking many small arrays on disk.

python benchmarks/hierarchy.py [--arrays 2000] [--peer PYTHON]

With --peer, the same runs under another interpreter's `zarr`, and the ratios are printed. Each figure is
the best of the repeats. The last column is the time for all arrays over the time for a tenth of them.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings


def measure(count, zarr_format):
    import zarr

    names = [f"a{number}" for number in range(count)]
    seconds = {}

    def timed(label, work):
        began = time.perf_counter()
        results = work()
        seconds[label] = time.perf_counter() - began
        assert len(results) == count

    def walk(consolidated):
        group = zarr.open_group(folder, mode="r", use_consolidated=consolidated)
        return [array.shape for _, array in group.members(max_depth=None)]

    with tempfile.TemporaryDirectory() as folder:
        root = zarr.create_group(folder, zarr_format=zarr_format)
        layout = {"shape": (100, 100), "chunks": (10, 10), "dtype": "f4"}
        timed(
            "create", lambda: [root.create_array(name, attributes={"name": name}, **layout) for name in names]
        )
        timed("open each", lambda: [zarr.open_array(folder, path=name, mode="r") for name in names])
        timed("walk", lambda: walk(False))
        zarr.consolidate_metadata(folder)
        timed("walk, consolidated", lambda: walk(True))
    return seconds


def best_of(repeats, count, zarr_format):
    runs = [measure(count, zarr_format) for _ in range(repeats)]
    return {label: min(run[label] for run in runs) for label in runs[0]}


def under(python, options, count):
    command = [python, __file__, "--json", f"--arrays={count}", f"--repeats={options.repeats}"]
    return json.loads(subprocess.check_output([*command, f"--format={options.format}"]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--arrays", type=int, default=2000)
    parser.add_argument("--format", type=int, choices=(2, 3), default=3)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has another zarr")
    parser.add_argument("--json", action="store_true", help="print only this interpreter's seconds")
    options = parser.parse_args()
    if options.json:
        warnings.simplefilter("ignore")
        print(json.dumps(best_of(options.repeats, options.arrays, options.format)))
        return
    ours, tenth = (under(sys.executable, options, count) for count in (options.arrays, options.arrays // 10))
    peer = under(options.peer, options, options.arrays) if options.peer else None
    title = f"{options.arrays} arrays, format {options.format}"
    print(f"{title:24}{'ms':>8}" + (f"{'peer ms':>10}{'speed-up':>10}" if peer else "") + f"{'growth':>10}")
    for label, seconds in ours.items():
        beside = f"{peer[label] * 1e3:10.0f}{peer[label] / seconds:9.1f}x" if peer else ""
        print(f"{label:24}{seconds * 1e3:8.0f}{beside}{seconds / tenth[label]:9.1f}x")


if __name__ == "__main__":
    main()
