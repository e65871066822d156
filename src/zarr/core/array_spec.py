"""Re-exports, for packages written for zarr-python."""

from zarr.abc.spec import ArrayConfig, ArrayConfigLike, ArraySpec, parse_array_config

__all__ = ["ArrayConfig", "ArrayConfigLike", "ArraySpec", "parse_array_config"]
