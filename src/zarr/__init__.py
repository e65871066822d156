"""Chunked, compressed N-dimensional arrays: Zarr formats 2 and 3."""

import importlib
from typing import TYPE_CHECKING

from zarr import types as types
from zarr._version import __version__
from zarr.api.diagnostics import print_debug_info, set_format, set_log_level
from zarr.api.stored_chunks import (
    chunks_initialized,
    nchunks_initialized,
    nshards_initialized,
    shards_initialized,
)
from zarr.api.synchronous import (
    array,
    consolidate_metadata,
    create,
    create_array,
    create_group,
    create_hierarchy,
    empty,
    empty_like,
    from_array,
    full,
    full_like,
    group,
    load,
    ones,
    ones_like,
    open,
    open_array,
    open_consolidated,
    open_group,
    open_like,
    save,
    save_array,
    save_group,
    tree,
    zeros,
    zeros_like,
)
from zarr.engine.cache import cache_info, clear_cache
from zarr.indexing.grid import iter_grid
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.group import Group
from zarr.settings import config

if TYPE_CHECKING:
    from zarr.api.epochs import batches
    from zarr.api.profiles import profile
    from zarr.api.selections import read_ahead
    from zarr.tools.exports import copy, copy_all, copy_store, pyramid, rechunk, serve, tune, verify
    from zarr.views.exports import View, concatenate, stack

__all__ = [
    "Array",
    "AsyncArray",
    "AsyncGroup",
    "Group",
    "View",
    "__version__",
    "array",
    "batches",
    "cache_info",
    "chunks_initialized",
    "clear_cache",
    "concatenate",
    "config",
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
    "iter_grid",
    "load",
    "nchunks_initialized",
    "nshards_initialized",
    "ones",
    "ones_like",
    "open",
    "open_array",
    "open_consolidated",
    "open_group",
    "open_like",
    "print_debug_info",
    "profile",
    "pyramid",
    "read_ahead",
    "rechunk",
    "save",
    "save_array",
    "save_group",
    "serve",
    "set_format",
    "set_log_level",
    "shards_initialized",
    "stack",
    "tree",
    "tune",
    "verify",
    "zeros",
    "zeros_like",
]


def __getattr__(name: str) -> object:
    # Code written for zarr-python reaches these after a bare `import zarr`.
    if name in ("core", "experimental"):
        return importlib.import_module(f"{__name__}.{name}")
    if name == "batches":
        return importlib.import_module("zarr.api.epochs").batches
    if name == "read_ahead":
        return importlib.import_module("zarr.api.selections").read_ahead
    if name == "profile":
        return importlib.import_module("zarr.api.profiles").profile
    if name in ("View", "concatenate", "stack"):
        return getattr(importlib.import_module("zarr.views.exports"), name)
    if name in __all__:
        return getattr(importlib.import_module("zarr.tools.exports"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
