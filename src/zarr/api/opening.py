"""Opening arrays and groups in the five modes, and creating groups."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial
from typing import Any, cast

from zarr.abc.spec import ArrayConfigLike
from zarr.errors import ContainsArrayError, ContainsGroupError, NodeTypeValidationError
from zarr.metadata.group import NodeMetadata
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup, AsyncNode, make_node, new_group
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.creation import create_nodes, parse_hierarchy
from zarr.nodes.creating.ignored_arguments import drop_ignored
from zarr.nodes.creating.new_array import passed_on
from zarr.nodes.creating.shorthands import create, like, with_write_empty_chunks
from zarr.nodes.hierarchy.consolidated import consolidate, refresh_consolidated
from zarr.nodes.hierarchy.stored import Kind, not_found, read_metadata
from zarr.nodes.replacing.unfinished import wait_for_creation
from zarr.nodes.writing.origins import is_view
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import AccessModeLiteral, ZarrFormat

_ARRAY_ARGUMENTS = frozenset(inspect.signature(create).parameters)
_GROUP_ARGUMENTS = frozenset({"attributes", "use_consolidated"})


async def _open(
    place: StorePath,
    mode: AccessModeLiteral,
    kind: Kind,
    zarr_format: ZarrFormat | None,
    create: Callable[[], Awaitable[AsyncNode]] | None,
    use_consolidated: bool | str | None = None,
    config: ArrayConfigLike | None = None,
) -> AsyncNode:
    """The node at a place, whatever its kind, or the one that `create` makes if the mode asks for one."""
    if mode not in ("w", "w-"):
        if use_consolidated or (mode == "r" and use_consolidated is None):
            await refresh_consolidated(place)
        if (metadata := await read_metadata(place, zarr_format, use_consolidated, warns=True)) is not None:
            return make_node(metadata, place, config)
        if mode != "a" or use_consolidated or create is None:
            raise await not_found(place, kind, zarr_format)
    if use_consolidated:
        raise ValueError(f"Mode {mode!r} makes a new group, which has no consolidated metadata. Use 'r+'.")
    if create is None:
        raise TypeError(f"Mode {mode!r} creates an array, which needs shape=.")
    try:
        return await create()
    except (ContainsArrayError, ContainsGroupError):
        # Another writer may have come first.
        if mode != "a":
            raise
        await wait_for_creation(place)
        if (metadata := await read_metadata(place, zarr_format, use_consolidated)) is None:
            raise
        return make_node(metadata, place, config)


def _warn_of_unknown(kwargs: Mapping[str, Any]) -> None:
    # Not an error: zarr-python ignores these arguments when the node exists, and programs rely on that.
    if unknown := kwargs.keys() - _ARRAY_ARGUMENTS - _GROUP_ARGUMENTS:
        warn(f"Ignoring the unknown argument {min(unknown)!r}.")


async def open(
    store: StoreLike | None = None,
    *,
    mode: AccessModeLiteral | None = None,
    zarr_format: ZarrFormat | None = None,
    path: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
    config: ArrayConfigLike | None = None,
    **kwargs: Any,
) -> AsyncNode:
    """Open an array or a group, whichever is there. With `shape=` it is an array, as in `open_array`.

    Where the mode creates a node and no shape is given, that is a group. The mode is "a" by default, or
    "r" for a read-only store. The other arguments, and the errors, are those of `open_group`.

    Examples:
        >>> zarr.open("a.zarr", mode="w", shape=(3,), dtype="i4")[:] = 7
        >>> zarr.open("a.zarr", mode="r")[:].tolist()
        [7, 7, 7]
    """
    if (shape := kwargs.pop("shape", None)) is not None:
        return await open_array(
            store,
            shape=shape,
            mode=mode,
            zarr_format=zarr_format,
            path=path,
            storage_options=storage_options,
            config=config,
            **kwargs,
        )
    await drop_ignored(kwargs)
    place = await make_store_path(store, path=path, mode=mode, storage_options=storage_options)
    mode = mode or ("r" if place.read_only else "a")
    config = with_write_empty_chunks(config, kwargs.pop("write_empty_chunks", None))

    async def create_a_group() -> AsyncGroup:
        if others := kwargs.keys() - _GROUP_ARGUMENTS:
            raise TypeError(f"A new group takes no {min(others)}=. To create an array, pass shape= too.")
        return await new_group(place, zarr_format, kwargs.get("attributes"), overwrite=mode == "w")

    node = await _open(
        place, mode, "group", zarr_format, create_a_group, kwargs.get("use_consolidated"), config
    )
    _warn_of_unknown(kwargs)
    if isinstance(node, AsyncGroup):
        given = {name for name, value in {**kwargs, "config": config or None}.items() if value is not None}
        if for_arrays := given & _ARRAY_ARGUMENTS - _GROUP_ARGUMENTS:
            warn(
                f"Ignoring {min(for_arrays)}=, which is for arrays: {place} is a group. "
                "Pass it when you open or create one of its arrays."
            )
    return node


async def open_array(
    store: StoreLike | None = None,
    *,
    zarr_format: ZarrFormat | None = None,
    path: str | None = "",
    storage_options: Mapping[str, Any] | None = None,
    config: ArrayConfigLike | None = None,
    mode: AccessModeLiteral | None = None,
    **kwargs: Any,
) -> AsyncArray[Any]:
    """Open an array, or create one.

    Args:
        store: A path, a URL, a Store or a dict. By default a new store in memory. A lazy view, without other
            arguments, is returned as it is.
        zarr_format: Look for this format only. By default either is found, and format 3 wins.
        path: The array's path in the store.
        storage_options: For a URL, the options of its file system.
        config: Settings for this handle, such as `{"write_empty_chunks": True}`.
        mode: As in `open_group`. By default "a", or "r" for a read-only store.
        kwargs: The arguments of `create`, for when the array is created. That needs `shape`.

    Raises:
        ArrayNotFoundError: There is no array, and none is to be created.
        NodeTypeValidationError: The node is a group.
        FileNotFoundError: The folder does not exist, and the mode needs it.
        FileExistsError: The mode is "w-" and the path holds data, or "w" and it holds other data than Zarr.

    Examples:
        >>> zarr.save_array("a.zarr", np.arange(4))
        >>> zarr.open_array("a.zarr", mode="r+")[0] = 9
        >>> zarr.open_array("a.zarr", mode="r")[:].tolist()
        [9, 1, 2, 3]
    """
    # napari gives any array of this package to dask's `from_zarr`, which opens all that is not an Array.
    if is_view(store) and not (path or kwargs or mode or zarr_format or config):
        return cast("AsyncArray[Any]", store)
    await drop_ignored(kwargs)
    place = await make_store_path(store, path=path, mode=mode, storage_options=storage_options)
    mode = mode or ("r" if place.read_only else "a")
    config = with_write_empty_chunks(config, kwargs.pop("write_empty_chunks", None))
    creator = None
    if kwargs.get("shape") is not None or kwargs.get("data") is not None:
        options = {"shape": None, **kwargs, "overwrite": mode == "w" or kwargs.get("overwrite", False)}
        creator = partial(create, store=place, zarr_format=zarr_format, config=config, **options)
    node = await _open(place, mode, "array", zarr_format, creator, False, config)
    if isinstance(node, AsyncGroup):
        raise NodeTypeValidationError(f"{place} is a group, not an array. Use open_group, or open.")
    _warn_of_unknown(kwargs)
    return node


async def open_like(
    a: Any, path: str, *, zarr_format: ZarrFormat | None = None, **kwargs: Any
) -> AsyncArray[Any]:
    """`open_array` at `path` in `store=`. If the array is created, it is like `a`, as by `empty_like`."""
    options = like(a, zarr_format, kwargs)
    if zarr_format is None and options.get("mode") not in ("w", "w-"):
        # The format of `a` is for a new array. One that exists may have either.
        found = {
            name: kwargs[name] for name in kwargs.keys() & {"store", "storage_options", "config", "mode"}
        }
        try:
            return await open_array(path=path, **found)
        except FileNotFoundError:
            pass
    return await open_array(path=path, **options)


async def open_group(
    store: StoreLike | None = None,
    *,
    mode: AccessModeLiteral = "a",
    cache_attrs: bool | None = None,
    synchronizer: Any = None,
    path: str | None = None,
    chunk_store: StoreLike | None = None,
    storage_options: Mapping[str, Any] | None = None,
    zarr_format: ZarrFormat | None = None,
    meta_array: Any = None,
    attributes: Mapping[str, Any] | None = None,
    use_consolidated: bool | str | None = None,
) -> AsyncGroup:
    """Open a group, or create one.

    Args:
        store: A path, a URL, a Store or a dict. By default a new store in memory.
        mode: "r" reads only. "r+" reads and writes what exists. "a" also creates the group if it is absent.
            "w" creates it in place of any node. "w-" creates it, and demands an empty path.
        path: The group's path in the store.
        storage_options: For a URL, the options of its file system.
        zarr_format: Look for this format only. By default either is found, and format 3 wins.
        attributes: The attributes of the group, if it is created.
        use_consolidated: None uses consolidated metadata if there is any, True demands it, and False ignores
            it. In format 2, a string names the file to use in place of ".zmetadata".
        cache_attrs: Ignored, with a warning. So are `synchronizer`, `chunk_store` and `meta_array`.

    Raises:
        GroupNotFoundError: There is no group, and none is to be created.
        ContainsArrayError: The node is an array.
        FileNotFoundError: The folder does not exist, and the mode needs it.
        FileExistsError: The mode is "w-" and the path holds data, or "w" and it holds other data than Zarr.
        ValueError: The mode writes to a read-only store, or consolidated metadata is demanded in vain.

    Examples:
        >>> root = zarr.open_group("survey.zarr", mode="a")
        >>> root["north/depth"] = np.array([4.5, 7.0])
        >>> zarr.open_group("survey.zarr", mode="r")["north/depth"][:].tolist()
        [4.5, 7.0]
    """
    await drop_ignored(dict(locals()))
    place = await make_store_path(store, path=path, mode=mode, storage_options=storage_options)
    mode = mode or ("r" if place.read_only else "a")
    creator = partial(new_group, place, zarr_format, attributes, overwrite=mode == "w")
    node = await _open(place, mode, "group", zarr_format, creator, use_consolidated)
    if not isinstance(node, AsyncGroup):
        raise ContainsArrayError(f"{place} is an array, not a group. Use open_array, or open.")
    return node


async def open_consolidated(*args: Any, use_consolidated: bool | str = True, **kwargs: Any) -> AsyncGroup:
    """`open_group`, demanding consolidated metadata. Raises ValueError if there is none."""
    if not use_consolidated:
        raise TypeError("open_consolidated always uses consolidated metadata. To do without, use open_group.")
    kwargs.setdefault("mode", None)  # Whatever the store allows.
    return await open_group(*args, use_consolidated=use_consolidated, **kwargs)


async def group(
    store: StoreLike | None = None,
    *,
    overwrite: bool = False,
    chunk_store: StoreLike | None = None,
    cache_attrs: bool | None = None,
    synchronizer: Any = None,
    path: str | None = None,
    zarr_format: ZarrFormat | None = None,
    meta_array: Any = None,
    attributes: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> AsyncGroup:
    """`open_group` in mode "a", or with `overwrite` in mode "w"."""
    options = passed_on(locals(), but=("overwrite",))
    return await open_group(mode="w" if overwrite else "a", **options)


async def create_group(
    store: StoreLike | None,
    *,
    path: str | None = None,
    zarr_format: ZarrFormat | None = None,
    overwrite: bool = False,
    attributes: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> AsyncGroup:
    """Create a group, and any groups missing above it.

    Args:
        store: A path, a URL, a Store or a dict.
        path: The group's path in the store. By default the root.
        zarr_format: 2 or 3. By default that of the groups above, or the setting `default_zarr_format`.
        overwrite: Replace a node that is there, with all that is in it.
        attributes: JSON values by name.
        storage_options: For a URL, the options of its file system.

    Raises:
        ContainsArrayError: An array is at the path or above it.
        ContainsGroupError: A group is at the path.
        FileExistsError: `overwrite` was given for a folder that holds files but no Zarr node.
        TypeError: An attribute is not JSON.
        ValueError: The path is invalid, or the store is read-only.

    Examples:
        >>> root = zarr.create_group("survey.zarr", attributes={"ship": "Aranda"})
        >>> root.attrs["ship"]
        'Aranda'
    """
    place = await make_store_path(store, path=path, mode="a", storage_options=storage_options)
    return await new_group(place, zarr_format, attributes, overwrite=overwrite)


async def create_hierarchy(
    *, store: StoreLike, nodes: Mapping[str, NodeMetadata], overwrite: bool = False
) -> AsyncIterator[tuple[str, AsyncNode]]:
    """Create many nodes concurrently, and any groups missing above them. Gives each with its path.

    Args:
        store: A path, a URL, a Store or a dict.
        nodes: Array and group metadata by path, all of one format.
        overwrite: Replace the nodes that are at these paths. Groups that are only above them stay.

    Raises:
        ContainsArrayError: An array is at one of the paths, or above it. Nothing has been created.
        ContainsGroupError: A group is at one of the paths. Nothing has been created.
        ValueError: The nodes mix formats, share a path, or lie inside an array.
    """
    parsed = parse_hierarchy(nodes)
    top = await make_store_path(store, mode="a")
    created = await create_nodes(
        top.store, {(top / p).path: node for p, node in parsed.items()}, overwrite=overwrite
    )
    for path in sorted(created):
        if len(path) >= len(top.path):
            yield path[len(top.path) :].lstrip("/"), make_node(created[path], StorePath(top.store, path))


async def consolidate_metadata(
    store: StoreLike,
    path: str | None = None,
    zarr_format: ZarrFormat | None = None,
    *,
    storage_options: Mapping[str, Any] | None = None,
) -> AsyncGroup:
    """Copy the metadata of all that is in a group into one document, so that one request opens it all.

    Returns the group. Later changes through this library keep the copy up to date. Format 3
    gives a ZarrUserWarning.

    Args:
        store: A store, a path or a URL.
        path: Where the group is in the store.
        zarr_format: The group's format. By default, the one that is found.
        storage_options: For a URL, the options of its file system.

    Raises:
        GroupNotFoundError: There is no group at `path`.
        ContainsArrayError: The node is an array.
        TypeError: The store does not support consolidated metadata.
        ValueError: The store is read-only or cannot list, or a member's document is not JSON.

    Examples:
        >>> zarr.save_group("survey.zarr", depth=np.arange(3), zarr_format=2)
        >>> root = zarr.consolidate_metadata("survey.zarr")
        >>> list(zarr.open_consolidated("survey.zarr", mode="r"))
        ['depth']
    """
    place = await make_store_path(store, path=path, storage_options=storage_options)
    place.store._check_writable()
    zarr_format = await consolidate(place, zarr_format)
    if zarr_format == 3:
        # anndata filters this warning by its first words, and xarray by "Zarr format 3 specification".
        warn(
            "Consolidated metadata is optional in the Zarr format 3 specification: other tools may ignore "
            "it, or leave it stale."
        )
    return await AsyncGroup.open(place, zarr_format, use_consolidated=True)
