"""Re-exports, for packages written for zarr-python."""

from zarr.abc.buffer import (
    ArrayLike,
    Buffer,
    BufferPrototype,
    NDArrayLike,
    NDBuffer,
    default_buffer_prototype,
)
from zarr.buffer.cpu import numpy_buffer_prototype
from zarr.core.buffer import core, cpu

__all__ = [
    "ArrayLike",
    "Buffer",
    "BufferPrototype",
    "NDArrayLike",
    "NDBuffer",
    "core",
    "cpu",
    "default_buffer_prototype",
    "numpy_buffer_prototype",
]
