"""Re-exports, for packages written for zarr-python."""

from zarr.core.dtype import common as common
from zarr.dtype import *  # noqa: F403
from zarr.dtype import __all__ as __all__
