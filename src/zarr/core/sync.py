"""Re-exports, for packages written for zarr-python."""

from zarr.compat.sync import SyncMixin, collect_aiterator
from zarr.runtime.driver import background_loop as _get_loop
from zarr.runtime.driver import collect as _collect_aiterator
from zarr.runtime.driver import sync

__all__ = ["SyncMixin", "_collect_aiterator", "_get_loop", "collect_aiterator", "sync"]
