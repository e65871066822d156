"""The file that holds the compiled loop: where it is, and writing, checking and loading it.

The file is executable code. So it is used only if nobody but this user, or root, can have changed it, and if
it still has the digest that it starts with.
"""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import os
import platform
import stat
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from zarr.engine.compiled import functions
from zarr.runtime.machine import cache_folder
from zarr.settings import setting

ENTRY, ARGUMENTS = "zarr_run", 6
_SOURCE, _IMPORTED_AT = Path(__file__).parent, time.time()


def name(checks_bounds: bool) -> str:
    """A name that differs for other source, versions and architectures.

    Raises:
        ImportError: Numba is not installed.
        OSError: The source has changed since it was imported, so its loop would not fit this process.
    """
    versions = []
    for package in ("numba", "llvmlite"):
        if (spec := importlib.util.find_spec(package)) is None or spec.origin is None:
            raise ModuleNotFoundError(f"{package} is not installed")
        versions.append(Path(spec.origin).with_name("_version.py"))
    # The version of this package stands for the few constants that the loop imports from elsewhere in it.
    sources = [_SOURCE.parents[1] / "_version.py", *sorted(_SOURCE.glob("loop/*.py"))]
    sources += [_SOURCE / file for file in ("records.py", "functions.py", "build.py", "object_file.py")]
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in (*versions, *sources))).hexdigest()
    if any(_IMPORTED_AT < file.stat().st_ctime <= time.time() for file in sources):
        raise OSError("this library was upgraded after it was imported")
    return f"loop-{platform.machine()}-{digest[:20]}{'-checked' * checks_bounds}.o"


def folders() -> list[Path]:
    """Where the file may be, best first. The second is for a home folder that cannot be written."""
    if chosen := setting("compiled", "cache_dir"):
        return [Path(os.path.expanduser(chosen)).absolute()]
    return [*filter(None, [cache_folder()]), Path(tempfile.gettempdir(), f"zarr-{os.geteuid()}")]


def lock_of(file: Path) -> Path:
    """The file that exists while a process builds `file`."""
    return file.with_suffix(".building")


def failure_of(file: Path) -> Path:
    """The file that says why building `file` has failed."""
    return file.with_suffix(".failed")


def is_private(status: os.stat_result) -> bool:
    """Whether only this user and root can change a file or a folder."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def write(file: Path, code: bytes) -> None:
    """Store the code, in one step."""
    with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
        draft.write(hashlib.sha256(code).digest() + code)
    os.chmod(draft.name, 0o644)
    os.replace(draft.name, file)


def read(file: Path) -> bytes | None:
    """The code in a file. None if it is absent or damaged, or if others can write to it or its folder."""
    try:
        with file.open("rb") as opened:
            if not (is_private(os.fstat(opened.fileno())) and is_private(file.parent.stat())):
                return None
            digest, code = opened.read(32), opened.read()
    except OSError:
        return None
    return code if hashlib.sha256(code).digest() == digest else None


def target_machine() -> Any:
    """LLVM's description of the plainest processor of this architecture."""
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(opt=3, reloc="static", codemodel="large", jit=True)


def bind_functions() -> set[int]:
    """Tell LLVM where the loop's C functions are. Returns the codecs that have theirs."""
    from llvmlite import binding

    addresses, codecs = functions.codec_addresses()
    addresses |= functions.system_addresses()
    for function in functions.SIGNATURES:
        binding.add_symbol(functions.SYMBOL_PREFIX + function, addresses.get(function, addresses["abort"]))
    return codecs


def load(code: bytes) -> tuple[Callable[..., int], set[int]]:
    """The loop's entry, and the codecs that it can use. The code stays in memory until the process ends."""
    from llvmlite import binding

    binding.check_jit_execution()
    codecs, machine = bind_functions(), target_machine()
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = engine.get_function_address(ENTRY)
    # Helper threads are still inside the code when Python shuts down.
    engine.detach()
    # The loop lets go of the GIL itself, and may leave an exception set.
    pointer, number = ctypes.c_void_p, ctypes.c_int64
    return ctypes.PYFUNCTYPE(number, pointer, pointer, pointer, pointer, pointer, pointer)(address), codecs
