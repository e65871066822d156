"""Whole arrays to a store and back, in the manner of `numpy.save` and `numpy.load`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from zarr.abc.store import Store
from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.nodes.async_group import AsyncGroup, AsyncNode, make_node
from zarr.nodes.creating.creation import Creation, choose_format, parse_hierarchy
from zarr.nodes.creating.new_array import NewArray
from zarr.nodes.creating.shorthands import array
from zarr.nodes.creating.sources import layout_of
from zarr.nodes.hierarchy.stored import not_found, read_metadata
from zarr.nodes.paths import member_path
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import ZarrFormat


async def save(
    store: StoreLike,
    *args: Any,
    zarr_format: ZarrFormat | None = None,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """`save_array` for one array without a name, and otherwise `save_group`.

    Examples:
        >>> zarr.save("run.zarr", x=np.arange(3), y=np.ones(2))
        >>> zarr.load("run.zarr")["x"].tolist()
        [0, 1, 2]
    """
    function = save_array if len(args) == 1 and not kwargs else save_group
    await function(
        store, *args, zarr_format=zarr_format, path=path, storage_options=storage_options, **kwargs
    )


async def save_array(
    store: StoreLike,
    arr: Any,
    *,
    zarr_format: ZarrFormat | None = None,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Store an array. Takes the arguments of `create`, and has its errors: `mode="w"` replaces a node."""
    _check_array("arr", arr)
    saved = await array(
        arr, store=store, zarr_format=zarr_format, path=path, storage_options=storage_options, **kwargs
    )
    _close_if_ours(store, saved.store)


async def save_group(
    store: StoreLike,
    *args: Any,
    zarr_format: ZarrFormat | None = None,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> None:
    """Store arrays as a group, in place of any node. Those without a name become arr_0, arr_1 and so on.

    Raises:
        TypeError: A value is not an array.
        ValueError: There is no array.
        FileExistsError: The path holds files but no Zarr node.
    """
    named = [*((f"arr_{number}", value) for number, value in enumerate(args)), *kwargs.items()]
    if not named:
        raise ValueError("There is nothing to save: at least one array must be provided.")
    place = await make_store_path(store, path=path, mode="w", storage_options=storage_options)
    chosen = await choose_format(place, zarr_format)
    arrays: dict[str, NewArray] = {}
    for name, value in named:
        _check_array(name, value)
        if (member := (place / member_path(name)).path) in arrays:
            raise ValueError(f"Two arrays would be named {name!r}. Rename one.")
        arrays[member] = NewArray(data=value, **{**layout_of(value, chosen), "zarr_format": chosen})
    nodes: dict[str, NodeMetadata] = {member: new.metadata for member, new in arrays.items()}
    nodes[place.path] = GroupMetadata(zarr_format=chosen)
    creation = Creation(place.store, parse_hierarchy(nodes), overwrite=True)
    await creation.check()

    async def store_values(site: StorePath) -> None:
        for member, new in arrays.items():
            await new.store_values(site / member[len(place.path) :])

    await creation.write_with_values(place.path, store_values)
    _close_if_ours(store, place.store)


def _check_array(name: str, value: object) -> None:
    if not (hasattr(value, "shape") and hasattr(value, "dtype")):
        raise TypeError(
            f"{name!r} must be an array, got {type(value).__name__}. Convert it with numpy.asarray."
        )


def _close_if_ours(given: StoreLike, store: Store) -> None:
    # The caller gets no handle to close, and an archive is complete only once it is closed.
    if not isinstance(given, Store | StorePath):
        store.close()


async def load(store: StoreLike, path: str | None = None, zarr_format: ZarrFormat | None = None) -> Any:
    """All values of an array, or for a group a dict of those of its members, nested as they are.

    Raises FileNotFoundError if there is no node at `path`.
    """
    place = await make_store_path(
        store, path=path, mode=None if isinstance(store, Store | StorePath) else "r"
    )
    metadata = await read_metadata(place, zarr_format, warns=True)
    if metadata is None:
        raise await not_found(place, "array", zarr_format)
    values = await _values(make_node(metadata, place))
    _close_if_ours(store, place.store)
    return values


async def _values(node: AsyncNode) -> Any:
    if isinstance(node, AsyncGroup):
        return {name: await _values(await node.getitem(name)) async for name in node.keys()}  # noqa: SIM118
    return await node.getitem(...)
