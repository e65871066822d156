"""Adapters for packages that were written against zarr-python's internals. `zarr.core` re-exports them."""
