"""Warnings that point at the caller's line, however deep in the library they arise."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from zarr.errors import ZarrUserWarning


def warn(message: str, category: type[Warning] = ZarrUserWarning) -> None:
    """Warn, naming the first frame outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("zarr."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
