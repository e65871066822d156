"""Re-exports, for packages written for zarr-python."""

from zarr.compat.pipeline import BatchedCodecPipeline, FusedCodecPipeline

__all__ = ["BatchedCodecPipeline", "FusedCodecPipeline"]
