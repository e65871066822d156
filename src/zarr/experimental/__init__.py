"""Names that zarr-python keeps under `experimental`. Only re-exports."""

from zarr.indexing.grid import ChunkGrid, ChunkSpec

__all__ = ["ChunkGrid", "ChunkSpec"]
