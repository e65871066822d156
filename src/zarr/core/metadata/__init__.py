"""Re-exports, for packages written for zarr-python."""

from zarr.core.metadata import v2, v3
from zarr.metadata import ArrayMetadata, ArrayV2Metadata, ArrayV3Metadata

__all__ = ["ArrayMetadata", "ArrayV2Metadata", "ArrayV3Metadata", "v2", "v3"]
