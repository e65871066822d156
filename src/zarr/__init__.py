"""Chunked, compressed N-dimensional arrays: Zarr formats 2 and 3."""

from zarr._version import __version__
from zarr.settings import config

__all__ = ["__version__", "config"]
