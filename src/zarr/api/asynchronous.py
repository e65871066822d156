"""The functions that open, create, save and load, as coroutines. They never block the event loop."""

import importlib
from typing import TYPE_CHECKING

from zarr.api.opening import (
    consolidate_metadata,
    create_group,
    create_hierarchy,
    group,
    open,
    open_array,
    open_consolidated,
    open_group,
    open_like,
)
from zarr.api.saving import load, save, save_array, save_group
from zarr.api.showing import tree
from zarr.nodes.creating.new_array import create_array, from_array
from zarr.nodes.creating.shorthands import (
    array,
    create,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)

if TYPE_CHECKING:
    from zarr.api.epochs import async_batches as batches
    from zarr.api.selections import async_read_ahead as read_ahead
    from zarr.tools.awaitable import copy, copy_all, copy_store, pyramid, rechunk, serve, tune, verify

__all__ = [
    "array",
    "batches",
    "consolidate_metadata",
    "copy",
    "copy_all",
    "copy_store",
    "create",
    "create_array",
    "create_group",
    "create_hierarchy",
    "empty",
    "empty_like",
    "from_array",
    "full",
    "full_like",
    "group",
    "load",
    "ones",
    "ones_like",
    "open",
    "open_array",
    "open_consolidated",
    "open_group",
    "open_like",
    "pyramid",
    "read_ahead",
    "rechunk",
    "save",
    "save_array",
    "save_group",
    "serve",
    "tree",
    "tune",
    "verify",
    "zeros",
    "zeros_like",
]


def __getattr__(name: str) -> object:
    # The tools are loaded on first use, which keeps `import zarr` quick.
    if name == "batches":
        return importlib.import_module("zarr.api.epochs").async_batches
    if name == "read_ahead":
        return importlib.import_module("zarr.api.selections").async_read_ahead
    if name in __all__:
        return getattr(importlib.import_module("zarr.tools.awaitable"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
