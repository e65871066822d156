"""Small helpers for tests."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any, TypeVar

from zarr.abc.buffer import Buffer
from zarr.typedefs import BytesLike

__all__ = ["assert_bytes_equal", "gpu_test", "has_cupy"]

F = TypeVar("F", bound=Callable[..., Any])


def assert_bytes_equal(b1: Buffer | BytesLike | None, b2: Buffer | BytesLike | None) -> None:
    """Assert that two buffers or byte strings hold the same bytes, or that both are None."""
    one, other = (value.to_bytes() if isinstance(value, Buffer) else value for value in (b1, b2))
    assert one == other


def has_cupy() -> bool:
    """Whether CuPy is installed and finds a device."""
    try:
        return bool(importlib.import_module("cupy").cuda.runtime.getDeviceCount())
    except (ImportError, RuntimeError):
        return False


def gpu_test(func: F) -> F:
    """Give a pytest test, or class of tests, the mark `gpu`, and skip it without CuPy and a device."""
    import pytest

    skip = pytest.mark.skipif(not has_cupy(), reason="needs CuPy and a CUDA device")
    marked: F = pytest.mark.gpu(skip(func))
    return marked
