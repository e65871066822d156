"""The functions that open, create, save and load, for callers that block. `zarr` exports them all."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ParamSpec, TypeVar, overload

from zarr.api import asynchronous
from zarr.metadata.group import NodeMetadata
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup, AsyncNode
from zarr.nodes.group import Awaits, Group, Node, facade, take_after
from zarr.runtime import driver
from zarr.storage.resolve import StoreLike

__all__ = [
    "array",
    "consolidate_metadata",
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
    "save",
    "save_array",
    "save_group",
    "tree",
    "zeros",
    "zeros_like",
]

P = ParamSpec("P")
T = TypeVar("T")


@overload
def blocking(function: Callable[P, Awaits[AsyncArray[Any]]]) -> Callable[P, Array[Any]]: ...
@overload
def blocking(function: Callable[P, Awaits[AsyncGroup]]) -> Callable[P, Group]: ...
@overload
def blocking(function: Callable[P, Awaits[AsyncNode]]) -> Callable[P, Node]: ...
@overload
def blocking(function: Callable[P, Awaits[T]]) -> Callable[P, T]: ...
def blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    """The twin of an async function that blocks, and returns Array and Group."""

    def twin(*args: Any, **kwargs: Any) -> Any:
        return facade(driver.run(function(*args, **kwargs)))

    take_after(twin, function, module=__name__)
    return twin


array = blocking(asynchronous.array)
consolidate_metadata = blocking(asynchronous.consolidate_metadata)
create = blocking(asynchronous.create)
create_array = blocking(asynchronous.create_array)
create_group = blocking(asynchronous.create_group)
empty = blocking(asynchronous.empty)
empty_like = blocking(asynchronous.empty_like)
from_array = blocking(asynchronous.from_array)
full = blocking(asynchronous.full)
full_like = blocking(asynchronous.full_like)
group = blocking(asynchronous.group)
load = blocking(asynchronous.load)
ones = blocking(asynchronous.ones)
ones_like = blocking(asynchronous.ones_like)
open = blocking(asynchronous.open)
open_array = blocking(asynchronous.open_array)
open_consolidated = blocking(asynchronous.open_consolidated)
open_group = blocking(asynchronous.open_group)
open_like = blocking(asynchronous.open_like)
save = blocking(asynchronous.save)
save_array = blocking(asynchronous.save_array)
save_group = blocking(asynchronous.save_group)
tree = blocking(asynchronous.tree)
zeros = blocking(asynchronous.zeros)
zeros_like = blocking(asynchronous.zeros_like)


def create_hierarchy(
    *, store: StoreLike, nodes: Mapping[str, NodeMetadata], overwrite: bool = False
) -> Iterator[tuple[str, Node]]:
    """Create many nodes at once, and any groups missing above them. Gives each with its path.

    Arguments and errors are those of `zarr.api.asynchronous.create_hierarchy`.
    """
    created = asynchronous.create_hierarchy(store=store, nodes=nodes, overwrite=overwrite)
    return map(facade, driver.run(driver.collect(created)))
