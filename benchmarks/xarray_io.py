"""Time xarray's `to_zarr` and `open_zarr(...).load()` on disk, with and without dask.

python benchmarks/xarray_io.py [--variables 50] [--peer PYTHON]

Variables are float32, with the default codecs. Small ones (62 kB in 8 chunks) measure the work per array and
per chunk. With large ones (7.8 MB in 40 chunks), most of the time of a write goes to zstd.
With --peer, the same runs under another interpreter's `zarr`, and the ratios are printed. That interpreter
needs xarray and dask. Each figure is the best of the repeats.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import warnings

import numpy as np
import xarray as xr

AXES = ("time", "lat", "lon")
# The shape of a variable, and that of its chunks.
CASES = {"small": ((24, 18, 36), (12, 9, 18)), "large": ((120, 90, 180), (12, 45, 90))}


def make_dataset(count, shape):
    """Smooth fields with noise, kept to two decimals as measurements are."""
    sizes = dict(zip(AXES, shape))
    rng = np.random.default_rng(0)
    time_, lat, lon = np.ix_(*[np.arange(size, dtype="f4") for size in sizes.values()])
    field = 280 + 5 * np.sin(time_ / 9) + 20 * np.sin(lat / 29) + 3 * np.cos(lon / 13)
    variables = {
        f"v{number}": (tuple(sizes), (field + rng.random(field.shape, "f4")).round(2), {"units": "K"})
        for number in range(count)
    }
    return xr.Dataset(variables, {name: np.arange(size) for name, size in sizes.items()})


def measure(dataset, chunk_shape):
    encoding = {name: {"chunks": chunk_shape} for name in dataset.data_vars}
    seconds = {}
    lazy = dataset.chunk(dict(zip(AXES, chunk_shape)))
    for suffix, source, chunks in [("", dataset, None), (", dask", lazy, {})]:
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            source.to_zarr(folder, encoding=encoding)
            written = time.perf_counter()
            loaded = xr.open_zarr(folder, chunks=chunks).load()
            seconds["to_zarr" + suffix] = written - began
            seconds["open_zarr.load" + suffix] = time.perf_counter() - written
        xr.testing.assert_identical(loaded, dataset)
    return seconds


def under(python, options):
    command = [python, __file__, "--json", f"--variables={options.variables}", f"--repeats={options.repeats}"]
    return json.loads(subprocess.check_output(command))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--variables", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer", metavar="PYTHON", help="an interpreter that has another zarr")
    parser.add_argument("--json", action="store_true", help="print only this interpreter's seconds")
    options = parser.parse_args()
    if options.json:
        warnings.simplefilter("ignore")
        best = {}
        for case, (shape, chunk_shape) in CASES.items():
            dataset = make_dataset(options.variables, shape)
            runs = [measure(dataset, chunk_shape) for _ in range(options.repeats)]
            best |= {f"{case}: {label}": min(run[label] for run in runs) for label in runs[0]}
        print(json.dumps(best))
        return
    ours = under(sys.executable, options)
    peer = under(options.peer, options) if options.peer else None
    title = f"{options.variables} variables"
    print(f"{title:34}{'ms':>8}" + (f"{'peer ms':>10}{'speed-up':>10}" if peer else ""))
    for label, seconds in ours.items():
        beside = f"{peer[label] * 1e3:10.0f}{peer[label] / seconds:9.1f}x" if peer else ""
        print(f"{label:34}{seconds * 1e3:8.0f}{beside}")


if __name__ == "__main__":
    main()
