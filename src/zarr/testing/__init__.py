"""Help with testing stores, codecs and other code that is built on this library.

Each module needs only its own packages: `store` needs pytest, and `strategies` and `stateful` Hypothesis.
"""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zarr.testing.store import StoreTests
    from zarr.testing.utils import assert_bytes_equal

__all__ = ["StoreTests", "assert_bytes_equal"]

_MODULES = {"StoreTests": "store", "assert_bytes_equal": "utils"}

if "pytest" in sys.modules:
    sys.modules["pytest"].register_assert_rewrite(f"{__name__}.store", f"{__name__}.utils")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
