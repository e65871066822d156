"""Re-exports, for packages written for zarr-python."""

from zarr.core.dtype import common as common
from zarr.dtype import *  # noqa: F403
