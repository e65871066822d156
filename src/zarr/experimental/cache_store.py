"""Where zarr-python has `zarr.storage.CacheStore`."""

from zarr.storage.cache import CacheStore

__all__ = ["CacheStore"]
