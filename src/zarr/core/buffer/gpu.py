"""Re-exports, for packages written for zarr-python."""

from zarr.buffer.gpu import Buffer, NDBuffer, buffer_prototype

__all__ = ["Buffer", "NDBuffer", "buffer_prototype"]
