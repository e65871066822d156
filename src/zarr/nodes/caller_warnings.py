"""Warnings that point at the caller's line, however deep in the library they arise."""

from __future__ import annotations

import sys
import warnings
from types import FrameType

from zarr.errors import ZarrDeprecationWarning, ZarrUserWarning


def warn(message: str, category: type[Warning] = ZarrUserWarning) -> None:
    """Warn, naming the first frame outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("zarr."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_renamed(old: str, new: str) -> None:
    """Say what a spelling from zarr-python 2 is called today."""
    warn(f"{old} is deprecated. Use {new} instead.", ZarrDeprecationWarning)
