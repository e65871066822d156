"""What a call costs besides time: memory, growth with size, the share of the GIL, and the import.

python dev.py bench costs memory [GIB...]   peak memory beyond the caller's array (Linux)
python dev.py bench costs scaling           the time for ten times the chunks, or points
python dev.py bench costs gil [WORDS...]    the share of one thread's time that holds the GIL (py-spy)
python dev.py bench costs import            `import zarr` beside `import numpy, numcodecs`
"""

import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cases import CASES, Layout

import zarr


def status_mib(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def extra_mib(call):
    """How far the process's resident memory rises during a call."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mib("VmRSS")
    call()
    return status_mib("VmHWM") - before


def memory_of(gib, kind):
    planes = int(float(gib) * 1024)
    shape = (planes, 512, 1024)
    layout = {
        "chunks": Layout(shape, (64, 128, 128), "uint16", "blosc"),
        "shards": Layout(shape, (32, 32, 32), "uint16", "blosc", (256, 256, 256)),
        "one-shard": Layout(shape, (32, 32, 32), "uint16", None, shape),
    }[kind]
    values = np.empty(shape, "uint16")
    values.reshape(-1, 32, 512, 1024)[:] = layout._replace(shape=(32, 512, 1024)).values()
    with tempfile.TemporaryDirectory() as folder:
        array = layout.create(folder)
        rises = [
            extra_mib(lambda: array.set_basic_selection(..., values)),
            extra_mib(lambda: array.get_basic_selection(..., out=values)),
            extra_mib(lambda: array.set_basic_selection(np.s_[:32, :32, :32], 7)),
        ]
    print(f"| {gib} GiB, {kind} |", " | ".join(f"{rise:.0f}" for rise in rises), "|")


def memory(*sizes):
    print(
        "| MiB beyond the caller's array | Write | Read | Update one chunk |\n|---|--:|--:|--:|", flush=True
    )
    for gib in sizes or ("1", "2", "10"):
        for kind in ("chunks", "shards", "one-shard")[: 3 if float(gib) <= 2 else 2]:
            subprocess.run([sys.executable, __file__, "memory_of", gib, kind], check=True)


def best_of(count, call):
    def once():
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return min(once() for _ in range(count))


def scaling():
    def times(factor):
        layout = Layout((640 * factor, 3200), (32, 32))
        values = layout.values()
        points = tuple(np.random.default_rng(0).integers(0, (640, 3200), (100_000 * factor, 2)).T)
        with tempfile.TemporaryDirectory() as folder:
            fresh = (layout.create(Path(folder, str(number))) for number in range(4))
            array = next(fresh)
            array[...] = values
            return {
                "write chunks": best_of(3, lambda: next(fresh).set_basic_selection(..., values)),
                "read chunks": best_of(5, lambda: array[...]),
                "count chunks": best_of(5, lambda: array.nchunks_initialized),
                "read points": best_of(5, lambda: array.vindex[points]),
            }

    small, large = times(1), times(10)
    for name in small:
        print(f"10× {name}: {large[name] / small[name]:.1f}× the time")


def gil_work(name):
    zarr.config.set({"threading.max_workers": 1})
    case = CASES[name]
    values = case.layout.values()
    keys = case.keys(values.shape)

    def measured(array):
        for key in keys:
            array[key] if case.verb == "read" else array.__setitem__(key, values[key])

    with tempfile.TemporaryDirectory() as folder:
        array = case.layout.create(Path(folder, "full"))
        array[...] = values
        seconds = 0
        while seconds < 1.5:
            if case.verb == "write":
                shutil.rmtree(Path(folder, "new"), ignore_errors=True)
                array = case.layout.create(Path(folder, "new"))
            seconds += best_of(1, lambda array=array: measured(array))
    print("seconds", seconds)


def gil(*words):
    spy, rate = shutil.which("py-spy", path=Path(sys.executable).parent) or "py-spy", 500
    for name, case in CASES.items():
        if case.where != "disk" or not any(word in name for word in words or [""]):
            continue
        with tempfile.NamedTemporaryFile("r") as stacks:
            record = [
                spy,
                "record",
                "--gil",
                "--nonblocking",
                "-f",
                "raw",
                "-r",
                str(rate),
                "-o",
                stacks.name,
            ]
            run = subprocess.run(
                [*record, "--", sys.executable, __file__, "gil_work", name], capture_output=True
            )
            samples = sum(int(line.split()[-1]) for line in stacks if "measured" in line)
        seconds = float(re.search(rb"seconds (\S+)", run.stdout)[1])
        kib = np.prod(case.layout.chunks) * np.dtype(case.layout.dtype).itemsize / 1024
        print(f"| {name} | {kib:.0f} KiB | {samples / rate / seconds:.0%} |", flush=True)


def import_time():
    def seconds(modules):
        code = (
            f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
        )
        return float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)

    ours, floor = np.min([(seconds("zarr"), seconds("numpy, numcodecs")) for _ in range(25)], axis=0)
    print(f"import zarr: {ours * 1e3:.0f} ms, {ours / floor:.2f}× that of numpy and numcodecs")


if __name__ == "__main__":
    tasks = {task.__name__: task for task in (memory, memory_of, scaling, gil, gil_work)} | {
        "import": import_time
    }
    if len(sys.argv) < 2 or sys.argv[1] not in tasks:
        sys.exit(__doc__)
    tasks[sys.argv[1]](*sys.argv[2:])
