"""Runs this project's tasks, with nothing installed but Python 3.11 or later.

    python dev.py example           write a sharded, compressed array and read it back
    python dev.py test [ARGS]       run the tests; ARGS go to pytest
    python dev.py lint              ruff, mypy, the import layers and the manual
    python dev.py lowest [ARGS]     run the tests on the oldest dependencies that are declared
    python dev.py windows [ARGS]    run the tests on Python for Windows, under Wine; see CONTRIBUTING.md
    python dev.py ecosystem [ARGS]  run other packages' jobs on this one
    python dev.py bench NAME [ARGS] run benchmarks/NAME.py
    python dev.py gpu [ARGS]        test and time on a GPU, in under ten minutes; see docs/gpu.md

Each task sets up what it needs in a .venv-* folder here, with uv if that is on the PATH, or else with pip.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
EXTRAS = ["fast", "remote", "ml", "codecs", "hdf5", "tiff", "serve", "distributed"]
WINDOWS_TOOLS = ["wine", "wineserver", "x86_64-w64-mingw32-ld", "micromamba", "uv"]
# Under Wine 8 the byte by which one thread wakes another's event loop was now and then lost, so loops poll.
WINE_SITE = """
from asyncio.windows_events import IocpProactor

select = IocpProactor.select
IocpProactor.select = lambda self, timeout=None: select(self, 0.1 if timeout is None else min(timeout, 0.1))
"""


def run(*command: object) -> None:
    """Run a command in the checkout, and stop if it fails."""
    if status := subprocess.run(list(map(str, command)), cwd=ROOT).returncode:
        sys.exit(status)


def environment(name: str, extras: list[str], groups: list[str], pins: tuple[str, ...] = ()) -> Path:
    """The Python of an environment that has the project, these extras and these dependency groups."""
    folder = ROOT / f".venv-{name}-{sys.version_info.major}.{sys.version_info.minor}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = ["--editable", f".[{','.join(extras)}]" if extras else ".", *pins]
    wanted += [package for group in groups for package in PROJECT["dependency-groups"][group]]
    stamp, state = folder / "installed.txt", repr((wanted, PROJECT["project"]))
    if not stamp.exists() or stamp.read_text() != state:
        print(f"Setting up {folder.name} ...", flush=True)
        if uv := shutil.which("uv"):
            run(sys.executable, "-m", "venv", "--without-pip", folder)
            # The ecosystem is large, and its jobs import little of it.
            compiling = [] if name == "ecosystem" else ["--compile-bytecode"]
            run(uv, "pip", "install", "--quiet", *compiling, "--python", python, *wanted)
        else:
            run(sys.executable, "-m", "venv", folder)
            run(python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *wanted)
        stamp.write_text(state)
    return python


def lowest_pins() -> tuple[str, ...]:
    """Each dependency, also of the extras, at the version that pyproject.toml gives as its lowest."""
    project = PROJECT["project"]
    declared = [*project["dependencies"], *(p for e in EXTRAS for p in project["optional-dependencies"][e])]
    return tuple(re.sub(r">=([\w.]+)[^;]*", r"==\1", package) for package in declared)


def windows_python() -> Path:
    """conda-forge's Python for Windows, with the project as it is now and all that the tests need."""
    if missing := [name for name in WINDOWS_TOOLS if not shutil.which(name)]:
        sys.exit(f"This task needs {', '.join(missing)} on the PATH. CONTRIBUTING.md says where to get them.")
    folder, version = ROOT / ".venv-windows", "3.11"  # Later ones call functions that Wine 8 lacks.
    if not (folder / "python.exe").exists():
        channel = ("--override-channels", "--channel", "conda-forge", "--platform", "win-64")
        run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, f"python={version}")
    # Extensions in Rust, such as obstore, need ProcessPrng. Wine 8 has that function only by its older name.
    exports = folder / "bcryptprimitives.def"
    exports.write_text("EXPORTS\nProcessPrng=advapi32.SystemFunction036\n")
    run("x86_64-w64-mingw32-ld", "-shared", exports, "-o", exports.with_suffix(".dll"))
    run(
        *("uv", "pip", "install", "--quiet", "--target", folder / "Lib/site-packages"),
        *("--python-platform", "windows", "--python-version", version, "--python", sys.executable),
        *("--reinstall-package", "zarr", "--group", "test", f".[{','.join(EXTRAS)}]"),
    )
    (folder / "Lib/site-packages/sitecustomize.py").write_text(WINE_SITE)
    return folder / "python.exe"


def run_under_wine(python: Path, *arguments: str) -> None:
    """Run a Python for Windows in the checkout, on a new installation of Wine, and stop if it fails."""
    with tempfile.TemporaryDirectory() as prefix:
        os.environ.update(
            WINEPREFIX=prefix,
            WINEDEBUG="-all",
            # Microsoft's C library comes with this Python. Without the other two, Wine downloads nothing.
            WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=",
            WINEPATH=f"Z:{python.parent / 'Library/bin'}",
        )
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # The tests start many interpreters.
        try:
            run("wine", "winecfg", "-v", "win10")
            # Under Wine, Python does not start if its output is a file, so it gets pipes.
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            with subprocess.Popen(["wine", python, *arguments], cwd=ROOT, **pipes) as process:
                while output := process.stdout.read1():
                    sys.stdout.buffer.write(output)
                    sys.stdout.flush()
        finally:
            subprocess.run(["wineserver", "--kill"])
    if process.returncode:
        sys.exit(process.returncode)


def main(task: str = "", *arguments: str) -> None:
    """Run one of the tasks above."""
    pytest = ("-m", "pytest", "--numprocesses=auto", "--maxprocesses=8", *arguments)
    if task == "example":
        run(environment("base", ["fast"], []), "examples/quickstart.py", *arguments)
    elif task == "test":
        run(environment("dev", EXTRAS, ["test", "lint", "docs"]), *pytest)
    elif task == "lowest":
        run(environment("lowest", EXTRAS, ["test"], lowest_pins()), *pytest)
    elif task == "windows":
        run_under_wine(windows_python(), *pytest)
    elif task == "ecosystem":
        # They are installed together with this project, which so meets their requirement of zarr.
        python = environment(
            "ecosystem", [], ["ecosystem"], ("--constraint", "tests/ecosystem/constraints.txt")
        )
        run(python, "-m", "pytest", "tests/ecosystem", *arguments)
    elif task == "bench" and arguments:
        run(
            environment("dev", EXTRAS, ["test", "lint", "docs"]),
            f"benchmarks/{arguments[0]}.py",
            *arguments[1:],
        )
    elif task == "gpu":
        if "--stand-in" in arguments:
            python = environment("dev", EXTRAS, ["test", "lint", "docs"])
        else:
            python = environment("gpu", ["gpu", "fast"], ["test"])
        run(python, "benchmarks/gpu.py", *arguments)
    elif task == "lint":
        python = environment("dev", EXTRAS, ["test", "lint", "docs"])
        run(python, "-m", "ruff", "check")
        run(python, "-m", "ruff", "format", "--check")
        run(python, "-m", "mypy")
        run(python.with_name("lint-imports"))
        run(python, "-m", "mkdocs", "build", "--strict", "--quiet")
    else:
        sys.exit(__doc__)


if __name__ == "__main__":
    main(*sys.argv[1:])
