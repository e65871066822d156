"""A group, for callers that block: a facade on `AsyncGroup`, without logic of its own."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeVar, cast

from zarr.display.info import GroupInfo
from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.attributes import Attributes
from zarr.nodes.hierarchy.stored import Document
from zarr.nodes.node_base import NodeBase
from zarr.runtime import driver
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike
from zarr.typedefs import ZarrFormat

P = ParamSpec("P")
T = TypeVar("T")
Node: TypeAlias = "Array[Any] | Group"
Awaits: TypeAlias = Coroutine[Any, Any, T]


def facade(result: Any) -> Any:
    """What a coroutine returned, with the blocking facade on each node in it."""
    if isinstance(result, AsyncArray):
        return Array(result)
    if isinstance(result, AsyncGroup):
        return Group(result)
    return tuple(map(facade, result)) if isinstance(result, tuple) else result


def take_after(
    twin: Callable[..., Any], function: Callable[..., Any], *, module: str, owner: str = ""
) -> None:
    """Give a blocking function the name, docstring and parameters of its async twin.

    `functools.wraps` would also make it look like a coroutine function to those who unwrap it.
    """
    twin.__name__, twin.__qualname__ = function.__name__, owner + function.__name__
    twin.__module__, twin.__doc__ = module, function.__doc__
    signature = inspect.signature(function)
    returns = signature.return_annotation.replace("Async", "")
    twin.__dict__["__signature__"] = signature.replace(return_annotation=returns)


def _blocking(method: Callable[Concatenate[AsyncGroup, P], Awaits[T]]) -> Callable[Concatenate[Group, P], T]:
    """The method of Group that blocks for one of AsyncGroup."""
    name = method.__name__

    def twin(self: Group, /, *args: Any, **kwargs: Any) -> Any:
        return self._run(getattr(self._async_group, name)(*args, **kwargs))

    take_after(twin, method, module=__name__, owner="Group.")
    return twin


def _for_array(
    method: Callable[Concatenate[AsyncGroup, P], Awaits[AsyncArray[Any]]],
) -> Callable[Concatenate[Group, P], Array[Any]]:
    return cast("Callable[Concatenate[Group, P], Array[Any]]", _blocking(method))


def _for_group(
    method: Callable[Concatenate[AsyncGroup, P], Awaits[AsyncGroup]],
) -> Callable[Concatenate[Group, P], Group]:
    return cast("Callable[Concatenate[Group, P], Group]", _blocking(method))


@dataclasses.dataclass(frozen=True)
class Group(NodeBase):
    """A group of arrays and other groups, used like a dict. A name may be a path, such as "run/1/t".

    Get one from `zarr.open_group` or `zarr.create_group`. It can be shared between threads, and pickled.

    Examples:
        >>> root = zarr.create_group("survey.zarr")
        >>> depth = root.create_array("north/depth", shape=(100,), dtype="f4")
        >>> list(root), "north/depth" in root
        (['north'], True)
    """

    _async_group: AsyncGroup

    def _run(self, coroutine: Awaits[Any]) -> Any:
        return facade(self.store_path.run(coroutine))

    def _iterate(self, items: AsyncIterator[Any]) -> Iterator[Any]:
        return map(facade, self.store_path.run(driver.collect(items)))

    @classmethod
    def from_store(
        cls,
        store: StoreLike,
        *,
        attributes: Mapping[str, Any] | None = None,
        zarr_format: ZarrFormat = 3,
        overwrite: bool = False,
    ) -> Self:
        """Create a group. Arguments and errors are those of `zarr.create_group`."""
        creating = AsyncGroup.from_store(
            store, attributes=attributes, zarr_format=zarr_format, overwrite=overwrite
        )
        return cls(driver.run(creating))

    @classmethod
    def open(cls, store: StoreLike, zarr_format: ZarrFormat | None = 3) -> Self:
        """Open a group that exists. Arguments and errors are those of `zarr.open_group`."""
        return cls(driver.run(AsyncGroup.open(store, zarr_format)))

    @property
    def metadata(self) -> GroupMetadata:
        """The metadata, as this handle saw it last."""
        return self._async_group.metadata

    @property
    def store_path(self) -> StorePath:
        """The store, and the path in it."""
        return self._async_group.store_path

    @property
    def synchronizer(self) -> None:
        """Always None: writers exclude each other without one."""
        return self._async_group.synchronizer

    def __repr__(self) -> str:
        return f"<Group {self.store_path}>"

    # Attributes

    @property
    def attrs(self) -> Attributes:
        """The attributes, as a mapping that writes its changes to the store."""
        return Attributes(self)

    def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Set attributes in one atomic write, keep the others, and return this group."""
        self._run(self._async_group.update_attributes(new_attributes))
        return self

    async def update_attributes_async(self, new_attributes: Mapping[str, Any]) -> Self:
        """Replace all attributes, as zarr-python does here. `AsyncGroup.update_attributes` keeps others."""
        await self._async_group.change_attributes(lambda _: dict(new_attributes))
        return self

    def change_attributes(self, change: Callable[[Document], Document]) -> None:
        """See `Array.change_attributes`."""
        self._run(self._async_group.change_attributes(change))

    # One member

    def __getitem__(self, path: str) -> Node:
        node: Node = self._run(self._async_group.getitem(path))
        return node

    def get(self, path: str, default: T | None = None) -> Node | T | None:
        """The member, or `default` if there is none."""
        try:
            return self[path]
        except KeyError:
            return default

    get_array = _for_array(AsyncGroup.get_array)
    get_group = _for_group(AsyncGroup.get_group)
    __contains__ = _blocking(AsyncGroup.contains)

    # All members

    def members(
        self, max_depth: int | None = 0, *, use_consolidated_for_children: bool = True
    ) -> tuple[tuple[str, Node], ...]:
        """The members with their paths, sorted. One that cannot be read is left out, with a warning.

        Args:
            max_depth: How many levels of subgroups to enter. None for all.
            use_consolidated_for_children: Use the consolidated metadata that subgroups have of their own.

        Raises:
            ValueError: The store cannot list its keys, and the group has no consolidated metadata.
        """
        found = self._async_group.members(
            max_depth, use_consolidated_for_children=use_consolidated_for_children
        )
        return tuple(self._iterate(found))

    nmembers = _blocking(AsyncGroup.nmembers)

    def __len__(self) -> int:
        return self.nmembers()

    def __iter__(self) -> Iterator[str]:
        return self.keys()

    def keys(self) -> Iterator[str]:
        """The names of the members, readable or not, sorted."""
        yield from self._iterate(self._async_group.keys())

    def _ipython_key_completions_(self) -> list[str]:
        return list(self.keys())

    def arrays(self) -> Iterator[tuple[str, Array[Any]]]:
        """The member arrays with their names."""
        yield from self._iterate(self._async_group.arrays())

    def array_keys(self) -> Iterator[str]:
        """The names of the member arrays."""
        yield from self._iterate(self._async_group.array_keys())

    def array_values(self) -> Iterator[Array[Any]]:
        """The member arrays."""
        yield from self._iterate(self._async_group.array_values())

    def groups(self) -> Iterator[tuple[str, Group]]:
        """The subgroups with their names."""
        yield from self._iterate(self._async_group.groups())

    def group_keys(self) -> Iterator[str]:
        """The names of the subgroups."""
        yield from self._iterate(self._async_group.group_keys())

    def group_values(self) -> Iterator[Group]:
        """The subgroups."""
        yield from self._iterate(self._async_group.group_values())

    # Showing

    @property
    def info(self) -> GroupInfo:
        """A summary to print. The store is not asked: see `info_complete`."""
        return self._async_group.info

    info_complete = _blocking(AsyncGroup.info_complete)
    tree = _blocking(AsyncGroup.tree)

    def _repr_html_(self) -> str:
        try:
            return self.info.html_with(self.tree())
        except (ValueError, OSError) as error:
            return self.info.html_with(error)

    # Creating, removing and moving members

    def require_groups(self, *names: str) -> tuple[Group, ...]:
        """`require_group` for each name."""
        return tuple(self._run(self._async_group.require_groups(*names)))

    def create_hierarchy(
        self, nodes: Mapping[str, NodeMetadata], *, overwrite: bool = False
    ) -> Iterator[tuple[str, Node]]:
        """`zarr.create_hierarchy`, with paths relative to this group, and nodes of its format."""
        return self._iterate(self._async_group.create_hierarchy(nodes, overwrite=overwrite))

    create_group = _for_group(AsyncGroup.create_group)
    require_group = _for_group(AsyncGroup.require_group)
    create_array = create = _for_array(AsyncGroup.create_array)
    require_array = _for_array(AsyncGroup.require_array)
    empty = _for_array(AsyncGroup.empty)
    zeros = _for_array(AsyncGroup.zeros)
    ones = _for_array(AsyncGroup.ones)
    full = _for_array(AsyncGroup.full)
    empty_like = _for_array(AsyncGroup.empty_like)
    zeros_like = _for_array(AsyncGroup.zeros_like)
    ones_like = _for_array(AsyncGroup.ones_like)
    full_like = _for_array(AsyncGroup.full_like)
    move = _blocking(AsyncGroup.move)
    __setitem__ = _blocking(AsyncGroup.setitem)
    __delitem__ = _blocking(AsyncGroup.delitem)
