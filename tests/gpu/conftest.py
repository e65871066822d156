import importlib
import sys

import pytest
from support import fake_cupy

import zarr
from zarr.testing.utils import has_cupy

ON_HARDWARE = [pytest.mark.gpu, pytest.mark.skipif(not has_cupy(), reason="needs CuPy and a CUDA device")]


@pytest.fixture
def machine(monkeypatch):
    """Puts the stand-in in CuPy's place, and gives its records."""
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    return fake_cupy.reset()


@pytest.fixture(params=["stand-in", pytest.param("cupy", marks=ON_HARDWARE)])
def cp(request):
    """CuPy, or its stand-in."""
    if request.param == "stand-in":
        request.getfixturevalue("machine")
    return importlib.import_module("cupy")


@pytest.fixture(params=["one copy", "staged"])
def either_path(request):
    """Runs a test on both ways to the device. The buffers are so small that there are many slabs."""
    with zarr.config.set({"gpu.staged_reads": request.param == "staged", "gpu.staging_bytes": 96}):
        yield
