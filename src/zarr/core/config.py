"""Re-exports, for packages written for zarr-python."""

from zarr.settings import BadConfigError, config

__all__ = ["BadConfigError", "config"]
