"""Re-exports, for packages written for zarr-python."""

from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path

__all__ = ["StoreLike", "StorePath", "make_store_path"]
