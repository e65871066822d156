"""Run the GPU tests, time every way to and from a GPU, and time the host on 1 to 16 cores. Linux only.

python benchmarks/gpu.py [--mib 1024] [--seconds 540] [--out gpu-results.md] [--stand-in]

It writes one table, which is on disk after each step, and uses no network. Each step is a process with a time
limit, so one that fails or hangs costs only its own rows; the exit status is then 1. Each figure is decoded
GiB a second, the best of a few rounds, with the files in the page cache and without fsync. The last result of
each kind is compared with the data. The arrays need five times --mib in the folder for temporary files.
"""

import argparse
import contextlib
import functools
import importlib
import importlib.util
import itertools
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

import zarr
from zarr.buffer import cuda
from zarr.engine import batching
from zarr.engine.compiled import loader
from zarr.runtime.machine import CORES

ROOT = Path(__file__).resolve().parents[1]
MIB = 1 << 20
# A plane of the data is 1 MiB.
LAYOUTS = {
    "zstd, 1 MiB": {"chunks": (1, 512, 512)},
    "uncompressed, 1 MiB": {"chunks": (1, 512, 512), "compressors": None},
    "zstd, 32 KiB in shards": {"chunks": (1, 64, 128), "shards": (64, 512, 512)},
}
STAGING_MIB, BATCH_MIB, CORE_COUNTS = (16, 64, 256), (1, 4, 16), (1, 2, 4, 8, 16)
PLANES_IN_BATCH = 32
# Rounds are repeated until they have taken this long, and no step may take more than this share of the time.
ENOUGH_SECONDS, LARGEST_SHARE = 1.5, 0.25
HEADINGS = ("Work", "Chunks", "Setting", "GiB/s", "Beside", "Its GiB/s", "Ratio")


def report(work, chunks, setting, speed, beside="", other=None):
    """Send a row of the table to the process that writes it."""
    compared = [beside, f"{other:.2f}", f"{speed / other:.2f}"] if other else ["", "", ""]
    print(json.dumps([work, chunks, setting, f"{speed:.2f}", *compared]), flush=True)


def best_speed(nbytes, rounds, work, before):
    """GiB a second, and the last result. `before` is not timed, and gets the result of the round before."""
    seconds, result = [], None
    # The first round fills pools and compiles kernels, so there is a second unless it took very long.
    while len(seconds) < rounds and sum(seconds) < ENOUGH_SECONDS * (3 if len(seconds) == 1 else 1):
        before(result)
        result = None
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return nbytes / min(seconds) / 2**30, result


def require_equal(got, expected):
    if not np.array_equal(got, expected):
        raise SystemExit("A result differs from the data.")


def place_of(folder, chunks):
    return Path(folder, str(list(LAYOUTS).index(chunks)))


def write_speed(folder, chunks, data, rounds, writer):
    """`writer` gets the path of an empty array, and gives the function that fills it."""
    path, write = Path(folder, "written"), None

    def empty(_):
        nonlocal write
        shutil.rmtree(path, ignore_errors=True)
        zarr.create_array(path, shape=data.shape, dtype=data.dtype, **LAYOUTS[chunks])
        write = writer(path)

    speed, _ = best_speed(data.nbytes, rounds, lambda: write(), empty)
    # Every seventh plane, since this may be on one core.
    require_equal(zarr.open_array(path)[::7], data[::7])
    return speed


def assigner(values):
    return lambda path: functools.partial(zarr.open_array(path).__setitem__, ..., values)


def batch_size(mib):
    """The engine's batches at this size. Its bound on all threads' batches together would undo that."""
    in_all = max(batching._BYTES_IN_ALL, mib * MIB * CORES)
    return mock.patch.multiple(batching, BATCH_BYTES=mib * MIB, _BYTES_IN_ALL=in_all)


def device_rows(folder, chunks, rounds):
    cupy, data = cuda.cupy(), np.load(Path(folder, "data.npy"))
    array = zarr.open_array(place_of(folder, chunks), mode="r")

    def spoil(parts):
        # CuPy hands this memory out again, and old values must not pass for new ones.
        for part in parts or ():
            part.fill(-1)
        cuda.device().synchronize()

    def speed(read, order=None):
        def finished():
            parts = read()
            cuda.device().synchronize()
            return parts

        figure, parts = best_speed(data.nbytes, rounds, finished, spoil)
        ends = list(itertools.accumulate(len(part) for part in parts))
        require_equal(ends[-1], len(data))
        for part, start, stop in zip(parts, [0, *ends], ends):
            require_equal(part.get(), data[start:stop] if order is None else data[order[start:stop]])
        spoil(parts)
        return figure

    pinned = cuda.Queue().pinned(data.nbytes).view(data.dtype).reshape(data.shape)
    pinned[...] = data
    on_device = cupy.empty(data.shape, data.dtype)
    bus = speed(lambda: on_device.set(pinned) or [on_device])
    by_hand = speed(lambda: [cupy.asarray(array[...])])
    report("cupy.asarray(a[...])", chunks, "", by_hand, "a plain pinned copy", bus)
    row = functools.partial(report, beside="cupy.asarray(a[...])", other=by_hand)

    row("read, one copy", chunks, "", speed(lambda: [array.read(device="cuda")]))
    staged = []
    for staging, batch in itertools.product(STAGING_MIB, BATCH_MIB):
        with (
            zarr.config.set({"gpu.staged_reads": True, "gpu.staging_bytes": staging * MIB}),
            batch_size(batch),
        ):
            figure = speed(lambda: [array.read(device="cuda")])
        staged.append((figure, f"staging {staging} MiB, batches {batch} MiB"))
        row("read, staged", chunks, staged[-1][1], figure)
    report("read, staged, the best", chunks, max(staged)[1], max(staged)[0], "a plain pinned copy", bus)

    keys = [slice(at, at + PLANES_IN_BATCH) for at in range(0, len(data), PLANES_IN_BATCH)]
    each = f"{PLANES_IN_BATCH} MiB each"
    row("read_many", chunks, each, speed(lambda: array.read_many(keys, device="cuda")))
    row("read_ahead", chunks, each, speed(lambda: list(array.read_ahead(keys, device="cuda"))))
    source, epoch = {"x": array, "row": np.arange(len(data))}, {"shuffle": True, "seed": 0}
    order = np.concatenate([batch["row"] for batch in zarr.batches(source, PLANES_IN_BATCH, **epoch)])
    shuffled = speed(lambda: list(zarr.batches(array, PLANES_IN_BATCH, device="cuda", **epoch)), order)
    row("batches, shuffled", chunks, each, shuffled)

    on_device.set(pinned)
    cuda.device().synchronize()
    from_host, from_device = (
        write_speed(folder, chunks, data, rounds, assigner(v)) for v in (data, on_device)
    )
    report("write from the device", chunks, "", from_device, "a write from the host", from_host)


def host_rows(folder, rounds):
    data, cores = np.load(Path(folder, "data.npy")), f"cores: {CORES}"
    tensorstore = importlib.util.find_spec("tensorstore") and importlib.import_module("tensorstore")

    def peer(path):
        context = {"file_io_sync": False, "data_copy_concurrency": {"limit": CORES}}
        spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(path)}, "context": context}
        return tensorstore.open(spec).result()

    def peer_reader(path):
        array = peer(path)
        return lambda: array.read().result()

    def peer_writer(path):
        array = peer(path)
        return lambda: array.write(data, can_reference_source_data_indefinitely=True).result()

    def read_speed(read):
        figure, values = best_speed(data.nbytes, rounds, read, lambda old: old is None or old.fill(-1))
        require_equal(values, data)
        return figure

    for chunks in LAYOUTS:
        path = place_of(folder, chunks)
        ours = read_speed(zarr.open_array(path, mode="r").read)
        theirs = tensorstore and read_speed(peer_reader(path))
        report("host read", chunks, cores, ours, "TensorStore", theirs)
    for chunks in list(LAYOUTS)[:2]:
        ours = write_speed(folder, chunks, data, rounds, assigner(data))
        theirs = tensorstore and write_speed(folder, chunks, data, rounds, peer_writer)
        report("host write", chunks, cores, ours, "TensorStore", theirs)


def store_data(folder, mib):
    # Ten random bits in each value, so that zstd has work to do and something to gain.
    data = np.random.default_rng(0).integers(0, 1024, (mib, 512, 512), "i4")
    np.save(Path(folder, "data.npy"), data)
    for chunks, layout in LAYOUTS.items():
        zarr.create_array(place_of(folder, chunks), data=data, **layout)


@contextlib.contextmanager
def on_cores(count):
    """Processes that are started in this block may use only so many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


class Table:
    """Runs the steps, and keeps the file up to date with their rows."""

    def __init__(self, arguments, title):
        self.arguments, self.title, self.rows, self.failed = arguments, title, [], False
        self.deadline = time.monotonic() + arguments.seconds

    def run(self, *command):
        """The lines that Python prints for these arguments, and what went wrong, if anything."""
        limit = min(self.deadline - time.monotonic(), LARGEST_SHARE * self.arguments.seconds)
        if limit <= 0:
            return [], "no time was left"
        try:
            run = subprocess.run([sys.executable, *command], cwd=ROOT, stdout=subprocess.PIPE, timeout=limit)
            output, fault = run.stdout, run.returncode and f"exit status {run.returncode}"
        except subprocess.TimeoutExpired as late:
            output, fault = late.stdout or b"", f"stopped after {limit:.0f} s"
        return output.decode().splitlines(), fault

    def test(self):
        chosen = ["-k", "stand-in"] if self.arguments.stand_in else ["-m", "gpu"]
        lines, fault = self.run("-m", "pytest", "--quiet", "--tb=short", *chosen, self.arguments.tests)
        if fault:
            print(*lines, sep="\n", file=sys.stderr)
        self.add([["tests", "", " ".join(lines[-1:])]], "tests", fault)

    def step(self, label, function, *given):
        flags = ["--stand-in"] * self.arguments.stand_in
        lines, fault = self.run(__file__, *flags, "--call", json.dumps([function.__name__, *given]))
        self.add([json.loads(line) for line in lines if line.startswith('["')], label, fault)

    def add(self, rows, label, fault=None):
        print(f"{label}: {fault or 'done'}", file=sys.stderr, flush=True)
        self.rows += rows + ([[label, "", f"FAILED: {fault}"]] if fault else [])
        self.failed |= bool(fault)
        self.arguments.out.write_text(self.text(), encoding="utf-8")

    def text(self):
        rows = [[*row, *[""] * (len(HEADINGS) - len(row))] for row in [HEADINGS, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*rows)]
        rows.insert(1, ["-" * width for width in widths])
        lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
        return "\n".join([self.title, "", *lines, ""])


def describe_device(stand_in):
    if stand_in:
        return "THE STAND-IN, NOT A GPU: these figures only show that the command works"
    cupy, number = cuda.cupy(), cuda.device().id
    name = cupy.cuda.runtime.getDeviceProperties(number)["name"].decode()
    return f"{name}, CuPy {cupy.__version__}, CUDA {cupy.cuda.runtime.runtimeGetVersion()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mib", type=int, help="the size of the data: 1024, or 2 on the stand-in")
    parser.add_argument("--rounds", type=int, default=4, help="the most rounds for one figure")
    parser.add_argument("--seconds", type=float, default=540, help="the time for all steps together")
    parser.add_argument("--cores", type=int, nargs="+", default=CORE_COUNTS, help="for the host's rows")
    parser.add_argument("--tests", default="tests/gpu", help="the folder or the file of the tests")
    parser.add_argument("--out", type=Path, default=Path("gpu-results.md"), help="the file for the table")
    parser.add_argument("--stand-in", action="store_true", help="use the tests' stand-in for CuPy")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.stand_in:
        sys.path.insert(0, str(ROOT / "tests"))
        sys.modules["cupy"] = importlib.import_module("support.fake_cupy")
        cuda.cupy().reset()
    if arguments.call:
        name, *given = json.loads(arguments.call)
        return globals()[name](*given)

    try:
        device = describe_device(arguments.stand_in)
    except (ImportError, RuntimeError) as error:
        parser.exit(1, f"{error}\nTo try this command without a GPU, pass --stand-in.\n")
    mib = arguments.mib or (2 if arguments.stand_in else 1024)
    if not arguments.stand_in:
        # Otherwise the first steps would run interpreted, beside the compiler.
        with contextlib.suppress(ImportError):
            loader.build()
    host = f"{CORES} cores, Python {platform.python_version()}, {loader.executor_in_use().split(',')[0]}"
    table = Table(arguments, f"{device}. {host}, {mib} MiB of int32.")
    table.test()
    with tempfile.TemporaryDirectory() as folder:
        table.step("storing the data", store_data, folder, mib)
        for chunks in LAYOUTS:
            table.step(f"device, {chunks}", device_rows, folder, chunks, arguments.rounds)
        # The most cores first, so that a slow step on one core cannot take their time.
        for count in sorted(arguments.cores, reverse=True):
            if count > CORES:
                table.add(
                    [["host", "", f"cores: {count}: this machine has fewer"]], f"skipping {count} cores"
                )
                continue
            with on_cores(count):
                table.step(f"host, cores: {count}", host_rows, folder, arguments.rounds)
    print(table.text())
    return int(table.failed)


if __name__ == "__main__":
    sys.exit(main())
