"""Re-exports, for packages written for zarr-python."""

from zarr.metadata import ArrayV2Metadata

__all__ = ["ArrayV2Metadata"]
