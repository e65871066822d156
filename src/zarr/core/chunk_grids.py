"""Re-exports, for packages written for zarr-python."""

from zarr.indexing.grid import ChunkGrid, ChunkSpec, FixedDimension, VaryingDimension

__all__ = ["ChunkGrid", "ChunkSpec", "FixedDimension", "VaryingDimension"]
