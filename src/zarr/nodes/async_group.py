"""A group, for async callers. `Group` is its blocking facade."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from zarr.abc.spec import ArrayConfigLike
from zarr.display.info import GroupInfo
from zarr.display.tree import Tree
from zarr.dtype import parse_dtype
from zarr.errors import ArrayNotFoundError, ContainsArrayError, ContainsGroupError, GroupNotFoundError
from zarr.metadata import GroupMetadata
from zarr.metadata.creation import DEFAULT_FILL_VALUE
from zarr.metadata.documents import plain_json
from zarr.metadata.group import NodeMetadata
from zarr.nodes.async_array import AsyncArray, as_read
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating import shorthands
from zarr.nodes.creating.creation import choose_format, create_nodes, parse_hierarchy
from zarr.nodes.creating.new_array import (
    ChunksLike,
    CodecsLike,
    DimensionNames,
    ShardsLike,
    is_auto,
    merge_compressor,
    new_array,
    passed_on,
)
from zarr.nodes.hierarchy.consolidated import forget_consolidated, refresh_consolidated, update_consolidated
from zarr.nodes.hierarchy.members import (
    Loader,
    find_member,
    find_members,
    has_members,
    pass_on_read_time,
    trusted_copy,
)
from zarr.nodes.hierarchy.outline import outline
from zarr.nodes.hierarchy.stored import Document, change_attributes, not_found, read_metadata
from zarr.nodes.node_base import NodeBase
from zarr.nodes.paths import is_live_root, member_path, relative_path
from zarr.nodes.replacing.moving import move_node
from zarr.nodes.replacing.removal import check_removable, holds_node, remove_node
from zarr.nodes.replacing.unfinished import wait_for_creation
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.locks import NamedLock
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import JSON, MemoryOrder, ShapeLike, ZarrFormat

T = TypeVar("T")
AsyncNode: TypeAlias = "AsyncArray[Any] | AsyncGroup"


def make_node(
    metadata: NodeMetadata,
    place: StorePath,
    config: ArrayConfigLike | None = None,
    read_at: float | None = None,
) -> AsyncNode:
    """The handle for a node whose metadata was in the store just now, or else at the time `read_at`."""
    if isinstance(metadata, GroupMetadata):
        return AsyncGroup(metadata, place)
    return as_read(AsyncArray(metadata, place, config), read_at)


async def new_group(
    place: StorePath,
    zarr_format: ZarrFormat | None,
    attributes: Mapping[str, Any] | None,
    *,
    overwrite: bool,
    group: str | None = None,
) -> AsyncGroup:
    """Create a group in an open store. `group` is as for `Creation`."""
    metadata = GroupMetadata(plain_json(dict(attributes or {})), await choose_format(place, zarr_format))
    await create_nodes(place.store, {place.path: metadata}, overwrite=overwrite, group=group)
    return AsyncGroup(metadata, place)


@dataclasses.dataclass(frozen=True)
class AsyncGroup(NodeBase):
    """A group of arrays and other groups. A member's name may be a path, such as "run/1/t".

    Get one from `zarr.api.asynchronous.open_group` or `create_group`.
    """

    metadata: GroupMetadata
    store_path: StorePath

    @classmethod
    async def from_store(
        cls,
        store: StoreLike,
        *,
        attributes: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        zarr_format: ZarrFormat = 3,
    ) -> Self:
        """Create a group. Arguments and errors are those of `zarr.create_group`."""
        group = await new_group(await make_store_path(store), zarr_format, attributes, overwrite=overwrite)
        return cls(group.metadata, group.store_path)

    @classmethod
    async def open(
        cls, store: StoreLike, zarr_format: ZarrFormat | None = 3, use_consolidated: bool | str | None = None
    ) -> Self:
        """Open a group that exists. Arguments and errors are those of `zarr.open_group`."""
        place = await make_store_path(store)
        if use_consolidated:
            await refresh_consolidated(place)
        metadata = await read_metadata(place, zarr_format, use_consolidated, warns=True)
        if metadata is None:
            raise await not_found(place, "group", zarr_format)
        if not isinstance(metadata, GroupMetadata):
            raise ContainsArrayError(f"{place} is an array, not a group. Use open_array, or open.")
        return cls(metadata, place)

    @classmethod
    def from_dict(cls, store_path: StorePath, data: dict[str, Any]) -> Self:
        """A handle for a group with this metadata document. Nothing is read or written."""
        return cls(GroupMetadata.from_dict(data), store_path)

    @property
    def synchronizer(self) -> None:
        """Always None: writers exclude each other without one."""
        return None

    def __repr__(self) -> str:
        return f"<AsyncGroup {self.store_path}>"

    # Attributes

    @property
    def attrs(self) -> dict[str, JSON]:
        """The attributes, as this handle saw them last. Change them with `update_attributes`."""
        return self.metadata.attributes

    async def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Set attributes in one atomic write, keep the others, and return this group."""
        await self.change_attributes(lambda stored: {**stored, **new_attributes})
        return self

    async def change_attributes(self, change: Callable[[Document], Document]) -> None:
        """See `Array.change_attributes`."""
        # Threads that share this handle must leave it with the last result, not with an earlier one.
        async with NamedLock(("attributes", id(self))):
            is_root = is_live_root(self.store_path)  # Asked first, because taking a lock makes the folder.
            try:
                attributes = await change_attributes(self.store_path, self.metadata, change)
            except GroupNotFoundError:
                # A store that was cleared still has its root. anndata goes on writing to it.
                if not (is_root and await self.store_path.is_empty()):
                    raise
                bare = GroupMetadata(zarr_format=self.metadata.zarr_format)
                await create_nodes(self.store, {"": bare}, overwrite=False)
                attributes = await change_attributes(self.store_path, bare, change)
            self._remember(attributes=attributes)
        await update_consolidated(self.store_path, zarr_format=self.metadata.zarr_format, own_copy=True)

    def _remember(self, **fields: Any) -> None:
        object.__setattr__(self, "metadata", dataclasses.replace(self.metadata, **fields))

    # One member

    async def getitem(self, key: str, *, _found: Loader | None = None) -> AsyncNode:
        """The member. Raises KeyError if there is none, and ValueError if it cannot be read."""
        # xarray's tests patch this method to count handles, so `members` makes its handles here too.
        path = relative_path(key)
        if not path:
            return self
        load = _found or await find_member(self.store_path, self.metadata, path)
        if load is not None:
            metadata = load()
            return make_node(
                metadata, self.store_path / path, None, pass_on_read_time(self.metadata, metadata)
            )
        if trusted_copy(self.store_path, self.metadata) is None:
            raise KeyError(key)
        raise KeyError(
            f"{key!r} is not in the consolidated metadata of {self.store_path}. If it was added since, "
            "open the group again, with use_consolidated=False if another library added it."
        )

    async def get(self, key: str, default: T | None = None) -> AsyncNode | T | None:
        """The member, or `default` if there is none."""
        try:
            return await self.getitem(key)
        except KeyError:
            return default

    async def get_array(self, path: str) -> AsyncArray[Any]:
        """The member array. Raises ArrayNotFoundError if there is none, ContainsGroupError for a group."""
        node = await self.get(path)
        if node is None:
            raise ArrayNotFoundError(self.store, (self.store_path / path).path)
        if isinstance(node, AsyncGroup):
            raise ContainsGroupError(f"{node.store_path} is a group, not an array. Use get_group.")
        return node

    async def get_group(self, path: str) -> AsyncGroup:
        """The subgroup. Raises GroupNotFoundError if there is none, and ContainsArrayError for an array."""
        node = await self.get(path)
        if node is None:
            raise GroupNotFoundError(self.store, (self.store_path / path).path)
        if not isinstance(node, AsyncGroup):
            raise ContainsArrayError(f"{node.store_path} is an array, not a group. Use get_array.")
        return node

    async def contains(self, member: str) -> bool:
        """Whether there is such a member, readable or not."""
        path = relative_path(member)
        return not path or await find_member(self.store_path, self.metadata, path) is not None

    # All members

    async def members(
        self, max_depth: int | None = 0, *, use_consolidated_for_children: bool = True
    ) -> AsyncIterator[tuple[str, AsyncNode]]:
        """The members with their paths, sorted. One that cannot be read is left out, with a warning.

        Args:
            max_depth: How many levels of subgroups to enter. None for all.
            use_consolidated_for_children: Use the consolidated metadata that subgroups have of their own.

        Raises:
            ValueError: The store cannot list its keys, and the group has no consolidated metadata.
        """
        found = await find_members(self.store_path, self.metadata, max_depth, use_consolidated_for_children)
        for path in list(found):
            try:
                # Each document is let go once it is parsed, or the garbage collector would keep visiting it.
                node = await self.getitem(path, _found=found.pop(path))
            except (ValueError, ImportError) as error:
                warn(f"Leaving out the member {path!r} of {self.store_path}, which cannot be read: {error}")
            else:
                yield path, node

    async def nmembers(self, max_depth: int | None = 0) -> int:
        """The number of members, readable or not, down to `max_depth` levels of subgroups."""
        return len(await find_members(self.store_path, self.metadata, max_depth))

    async def keys(self) -> AsyncIterator[str]:
        """The names of the members, readable or not, sorted."""
        for name in await find_members(self.store_path, self.metadata, 0):
            yield name

    def arrays(self) -> AsyncIterator[tuple[str, AsyncArray[Any]]]:
        """The member arrays with their names."""
        return ((name, node) async for name, node in self.members() if isinstance(node, AsyncArray))

    def array_keys(self) -> AsyncIterator[str]:
        """The names of the member arrays."""
        return (name async for name, _ in self.arrays())

    def array_values(self) -> AsyncIterator[AsyncArray[Any]]:
        """The member arrays."""
        return (array async for _, array in self.arrays())

    def groups(self) -> AsyncIterator[tuple[str, AsyncGroup]]:
        """The subgroups with their names."""
        return ((name, node) async for name, node in self.members() if isinstance(node, AsyncGroup))

    def group_keys(self) -> AsyncIterator[str]:
        """The names of the subgroups."""
        return (name async for name, _ in self.groups())

    def group_values(self) -> AsyncIterator[AsyncGroup]:
        """The subgroups."""
        return (group async for _, group in self.groups())

    # Showing

    @property
    def info(self) -> GroupInfo:
        """A summary to print. The store is not asked: see `info_complete`."""
        return GroupInfo(self)

    async def info_complete(self) -> GroupInfo:
        """`info`, with the numbers of arrays and groups at any depth below."""
        kinds = [type(node) async for _, node in self.members(None)]
        return GroupInfo(self, (kinds.count(AsyncArray), kinds.count(AsyncGroup)))

    async def tree(
        self,
        expand: bool | None = None,
        level: int | None = None,
        *,
        max_nodes: int = 500,
        plain: bool = False,
    ) -> Tree:
        """The hierarchy, to print or to show in a notebook. Raises ValueError if it cannot be listed.

        Args:
            expand: Whether subgroups start unfolded in a notebook. By default they do in a small tree.
            level: How many levels of subgroups to enter. None for all.
            max_nodes: The most members to read and show. Those nearest the top come first.
            plain: No bold names, even in a terminal.
        """
        root = await outline(self.store_path, self.metadata, level, max_nodes)
        return Tree(root, max_nodes, expand=expand, plain=plain)

    def _repr_html_(self) -> str:
        return self.info.html_with(None)

    # Creating members

    def _place_to_change(self, name: str) -> StorePath:
        place = self.store_path / member_path(name)
        self.store._check_writable()
        if trusted_copy(self.store_path, self.metadata) is not None and self.store.supports_listing:
            # The consolidated metadata is about to change. From now on this handle asks the store.
            self._remember(consolidated_metadata=None)
        return place

    async def create_group(
        self, name: str, *, overwrite: bool = False, attributes: Mapping[str, Any] | None = None
    ) -> AsyncGroup:
        """Create a subgroup, and any groups missing above it. Errors are those of `zarr.create_group`."""
        place = self._place_to_change(name)
        return await new_group(
            place, self.metadata.zarr_format, attributes, overwrite=overwrite, group=self.path
        )

    async def require_group(self, name: str, overwrite: bool = False) -> AsyncGroup:
        """The subgroup, created if it is absent or with `overwrite`. Raises TypeError for an array."""
        if overwrite:
            return await self.create_group(name, overwrite=overwrite)
        node = await self._get_or_create(name, lambda: self.create_group(name))
        if not isinstance(node, AsyncGroup):
            raise TypeError(f"Incompatible object: {node.store_path} exists, and is an array, not a group.")
        return node

    async def require_groups(self, *names: str) -> tuple[AsyncGroup, ...]:
        """`require_group` for each name."""
        return tuple(await map_concurrently(self.require_group, names, writes=True))

    async def _get_or_create(self, name: str, create: Callable[[], Awaitable[AsyncNode]]) -> AsyncNode:
        if (node := await self.get(name)) is not None:
            return node
        try:
            return await create()
        except (ContainsArrayError, ContainsGroupError):
            # Another writer may have come first.
            await wait_for_creation(self.store_path / name)
            if (node := await self.get(name)) is None:
                raise
            return node

    async def create_array(
        self,
        name: str,
        *,
        shape: ShapeLike | None = None,
        dtype: Any = None,
        data: Any = None,
        chunks: ChunksLike = "auto",
        shards: ShardsLike = None,
        filters: CodecsLike = "auto",
        compressors: CodecsLike = "auto",
        compressor: CodecsLike = "auto",
        serializer: CodecsLike = "auto",
        fill_value: Any = DEFAULT_FILL_VALUE,
        order: MemoryOrder | None = None,
        attributes: Mapping[str, Any] | None = None,
        chunk_key_encoding: Any = None,
        dimension_names: DimensionNames = None,
        storage_options: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        config: ArrayConfigLike | None = None,
        write_data: bool = True,
    ) -> AsyncArray[Any]:
        """Create a member array in the group's format. The rest is as for `zarr.create_array`."""
        options = passed_on(locals(), but=("self", "name", "storage_options"))
        if storage_options:
            raise TypeError("storage_options has no effect on a group, whose store is open. Leave it out.")
        zarr_format = self.metadata.zarr_format
        merge_compressor(options)
        if zarr_format == 3 and not is_auto(compressor):
            warn("The `compressor` argument is deprecated. Use `compressors` instead.")
        if zarr_format == 2 and is_auto(options["compressors"]):
            # As in zarr-python, so that the readers of what xarray writes need no new codec.
            options["compressors"] = {"id": "blosc"}
        return await new_array(
            self._place_to_change(name), group=self.path, zarr_format=zarr_format, **options
        )

    async def require_array(
        self,
        /,
        name: str,
        *,
        shape: ShapeLike,
        dtype: Any = None,
        exact: bool = False,
        config: ArrayConfigLike | None = None,
        **kwargs: Any,
    ) -> AsyncArray[Any]:
        """The member array, created with the arguments of `create_array` if it is absent.

        Raises TypeError if the member is a group, has another shape, or has a dtype that cannot be cast
        safely to `dtype` (with `exact`, that is not `dtype`).
        """
        shape = (int(shape),) if isinstance(shape, int | np.integer) else tuple(shape)
        options = {"shape": shape, "dtype": dtype, "config": config, **kwargs}
        node = await self._get_or_create(name, lambda: self.create_array(name, **options))
        if isinstance(node, AsyncGroup):
            raise TypeError(f"Incompatible object: {node.store_path} exists, and is a group, not an array.")
        if node.shape != shape:
            raise TypeError(f"Incompatible shape: {node.store_path} has {node.shape}, not {shape}.")
        if dtype is not None:
            wanted = parse_dtype(dtype, zarr_format=self.metadata.zarr_format).to_native_dtype()
            if not np.can_cast(node.dtype, wanted, "equiv" if exact else "safe"):
                raise TypeError(f"Incompatible dtype: {node.store_path} has {node.dtype}, not {wanted}.")
        return node if config is None else node.with_config(config)

    async def setitem(self, key: str, value: Any) -> None:
        """Store an array or a list as a member, in place of any array of that name.

        Raises:
            TypeError: The value is a single number or the like.
            ContainsGroupError: A group with members has that name.
        """
        if np.isscalar(value) or not (hasattr(value, "shape") or isinstance(value, Sequence)):
            raise TypeError(
                f"group[{key!r}] = ... replaces the member by a new array, and {value!r:.50} is no array. "
                f"To set the values of an array, assign to group[{key!r}][...]."
            )
        place = self._place_to_change(key)
        if await has_members(place):
            raise ContainsGroupError(f"{place} is a group with members. To replace it, delete it first.")
        await self._create(shorthands.array, key, value, overwrite=True)

    async def _create(
        self, function: Callable[..., Awaitable[T]], name: str, /, *args: Any, **kwargs: Any
    ) -> T:
        zarr_format = kwargs.pop("zarr_format", None) or self.metadata.zarr_format
        if zarr_format != self.metadata.zarr_format:
            raise ValueError(
                f"A member has its group's zarr_format, {self.metadata.zarr_format}. Leave it out."
            )
        return await function(*args, store=self._place_to_change(name), zarr_format=zarr_format, **kwargs)

    async def empty(self, /, *, name: str, shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.empty`, as a member."""
        return await self._create(shorthands.empty, name, shape, **kwargs)

    async def zeros(self, /, *, name: str, shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.zeros`, as a member."""
        return await self._create(shorthands.zeros, name, shape, **kwargs)

    async def ones(self, /, *, name: str, shape: ShapeLike, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.ones`, as a member."""
        return await self._create(shorthands.ones, name, shape, **kwargs)

    async def full(
        self, /, *, name: str, shape: ShapeLike, fill_value: Any, **kwargs: Any
    ) -> AsyncArray[Any]:
        """`zarr.full`, as a member."""
        return await self._create(shorthands.full, name, shape, fill_value, **kwargs)

    async def empty_like(self, /, *, name: str, data: Any, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.empty_like`, as a member."""
        return await self._create(shorthands.empty_like, name, data, **kwargs)

    async def zeros_like(self, /, *, name: str, data: Any, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.zeros_like`, as a member."""
        return await self._create(shorthands.zeros_like, name, data, **kwargs)

    async def ones_like(self, /, *, name: str, data: Any, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.ones_like`, as a member."""
        return await self._create(shorthands.ones_like, name, data, **kwargs)

    async def full_like(self, /, *, name: str, data: Any, **kwargs: Any) -> AsyncArray[Any]:
        """`zarr.full_like`, as a member."""
        return await self._create(shorthands.full_like, name, data, **kwargs)

    async def create_hierarchy(
        self, nodes: Mapping[str, NodeMetadata], *, overwrite: bool = False
    ) -> AsyncIterator[tuple[str, AsyncNode]]:
        """`zarr.create_hierarchy`, with paths relative to this group, and nodes of its format."""
        parsed = {self._place_to_change(path).path: node for path, node in parse_hierarchy(nodes).items()}
        if any(node.zarr_format != self.metadata.zarr_format for node in parsed.values()):
            raise ValueError(f"The nodes must have their group's zarr_format, {self.metadata.zarr_format}.")
        created = await create_nodes(self.store, parsed, overwrite=overwrite, group=self.path)
        for path in sorted(created):
            if len(path) > len(self.path):
                yield (
                    path[len(self.path) :].lstrip("/"),
                    make_node(created[path], StorePath(self.store, path)),
                )

    # Removing and moving members

    async def delitem(self, key: str) -> None:
        """Remove a member and all in it, if it is there.

        Raises:
            FileExistsError: The name is that of a folder with files but no Zarr node.
            ValueError: The store is read-only.
            NotImplementedError: The store cannot list and delete.
        """
        place = self.store_path / member_path(key)
        self.store._check_writable()
        check_removable(place)
        is_there = await holds_node(place)
        await forget_consolidated(place, None)
        self._forget_member(key)
        if is_there:
            await remove_node(place)

    def _forget_member(self, name: str) -> None:
        if self.metadata.consolidated_metadata is not None:
            self.metadata.consolidated_metadata.discard(member_path(name))

    async def move(self, source: str, dest: str) -> None:
        """Give a member another path, and create any groups missing above that.

        Raises:
            NodeNotFoundError: There is no such member.
            ContainsArrayError: An array is at `dest` or above it.
            ContainsGroupError: A group is at `dest`.
            ValueError: `dest` lies inside `source`, or the store is read-only.
        """
        await move_node(self._place_to_change(source), self._place_to_change(dest))
        self._forget_member(source)
