"""Buffers in host memory (`cpu`) and in device memory (`gpu`)."""

from zarr.abc.buffer import default_buffer_prototype
from zarr.buffer import cpu, gpu

__all__ = ["cpu", "default_buffer_prototype", "gpu"]
