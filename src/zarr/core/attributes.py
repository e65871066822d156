"""Re-exports, for packages written for zarr-python."""

from zarr.nodes.attributes import Attributes

__all__ = ["Attributes"]
