"""The functions that open, create, save and load, for callers that block. `zarr` exports them all."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from zarr.api import asynchronous
from zarr.metadata.group import NodeMetadata
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup, AsyncNode
from zarr.nodes.group import Awaits, Group, Node, facade, take_after
from zarr.runtime import driver
from zarr.storage.resolve import StoreLike

if TYPE_CHECKING:
    from zarr.tools.exports import copy, copy_all, copy_store, pyramid, rechunk, tune, verify

__all__ = [
    "array",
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
    "rechunk",
    "save",
    "save_array",
    "save_group",
    "tree",
    "tune",
    "verify",
    "zeros",
    "zeros_like",
]

P = ParamSpec("P")
T = TypeVar("T")


def blocking(function: Callable[P, Awaits[T]]) -> Callable[P, T]:
    """The twin of an async function that blocks. Nodes in the result get their blocking face."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        return facade(driver.run(function(*args, **kwargs)))

    take_after(twin, function, module=__name__)
    return twin


def for_array(function: Callable[P, Awaits[AsyncArray[Any]]]) -> Callable[P, Array[Any]]:
    """`blocking`, for a function that gives an array."""
    return cast("Callable[P, Array[Any]]", blocking(function))


def for_group(function: Callable[P, Awaits[AsyncGroup]]) -> Callable[P, Group]:
    """`blocking`, for a function that gives a group."""
    return cast("Callable[P, Group]", blocking(function))


def for_node(function: Callable[P, Awaits[AsyncNode]]) -> Callable[P, Node]:
    """`blocking`, for a function that gives either."""
    return cast("Callable[P, Node]", blocking(function))


array = for_array(asynchronous.array)
consolidate_metadata = for_group(asynchronous.consolidate_metadata)
create = for_array(asynchronous.create)
create_array = for_array(asynchronous.create_array)
create_group = for_group(asynchronous.create_group)
empty = for_array(asynchronous.empty)
empty_like = for_array(asynchronous.empty_like)
from_array = for_array(asynchronous.from_array)
full = for_array(asynchronous.full)
full_like = for_array(asynchronous.full_like)
group = for_group(asynchronous.group)
load = blocking(asynchronous.load)
ones = for_array(asynchronous.ones)
ones_like = for_array(asynchronous.ones_like)
open = for_node(asynchronous.open)
open_array = for_array(asynchronous.open_array)
open_consolidated = for_group(asynchronous.open_consolidated)
open_group = for_group(asynchronous.open_group)
open_like = for_array(asynchronous.open_like)
save = blocking(asynchronous.save)
save_array = blocking(asynchronous.save_array)
save_group = blocking(asynchronous.save_group)
tree = blocking(asynchronous.tree)
zeros = for_array(asynchronous.zeros)
zeros_like = for_array(asynchronous.zeros_like)


def create_hierarchy(
    *, store: StoreLike, nodes: Mapping[str, NodeMetadata], overwrite: bool = False
) -> Iterator[tuple[str, Node]]:
    """Create many nodes at once, and any groups missing above them. Gives each with its path.

    Arguments and errors are those of `zarr.api.asynchronous.create_hierarchy`.
    """
    created = asynchronous.create_hierarchy(store=store, nodes=nodes, overwrite=overwrite)
    return map(facade, driver.run(driver.collect(created)))


def __getattr__(name: str) -> object:
    # The tools are loaded on first use, which keeps `import zarr` quick.
    if name in __all__:
        return getattr(importlib.import_module("zarr.tools.exports"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
