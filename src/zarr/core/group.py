"""Re-exports, for packages written for zarr-python."""

from zarr.metadata import ConsolidatedMetadata, GroupMetadata
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.group import Group

__all__ = ["AsyncGroup", "ConsolidatedMetadata", "Group", "GroupMetadata"]
