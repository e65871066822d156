"""What `zarr` exports of views. It imports them on first use."""

from zarr.views.joining import concatenate, stack
from zarr.views.view import View

__all__ = ["View", "concatenate", "stack"]
