"""The tools that `zarr` exports. It imports them on first use."""

from zarr.tools.copying.functions import copy, copy_all, rechunk
from zarr.tools.copying.store_copy import copy_store
from zarr.tools.images.pyramids import pyramid
from zarr.tools.serving.server import serve
from zarr.tools.tuning import tune
from zarr.tools.verifying.verification import verify

__all__ = ["copy", "copy_all", "copy_store", "pyramid", "rechunk", "serve", "tune", "verify"]
