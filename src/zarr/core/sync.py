"""Re-exports, for packages written for zarr-python."""

from zarr.runtime.blocking import SyncMixin, collect_aiterator
from zarr.runtime.driver import collect as _collect_aiterator
from zarr.runtime.driver import sync

__all__ = ["SyncMixin", "_collect_aiterator", "collect_aiterator", "sync"]
