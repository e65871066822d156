"""Re-exports, for packages written for zarr-python."""

from zarr.compat.chunk_transform import ChunkTransform

__all__ = ["ChunkTransform"]
