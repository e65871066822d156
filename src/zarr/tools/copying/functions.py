"""`copy`, `copy_all` and `rechunk`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Never

from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.creating.new_array import ChunksLike, ShardsLike
from zarr.nodes.group import Group
from zarr.nodes.hierarchy.stored import read_array_metadata, read_metadata
from zarr.nodes.paths import member_path
from zarr.storage.path import StorePath
from zarr.tools.copying.array_copy import kind_at
from zarr.tools.copying.log import Counts, check_call, conclude, logging_to
from zarr.tools.copying.node_copy import NodeCopy
from zarr.tools.copying.node_update import NodeUpdate
from zarr.tools.copying.options import Options, check_changes
from zarr.tools.sources.locations import writing_to
from zarr.tools.sources.opening import Source, SourceGroup, open_source
from zarr.tools.tasks.runner import DEFAULT_MAX_MEM, Runner


def copy(
    source: Any = ...,
    dest: Any = ...,
    name: str | None = None,
    shallow: bool = False,
    without_attrs: bool = False,
    log: Any = None,
    if_exists: str = "raise",
    dry_run: bool = False,
    *surplus: Never,
    encoding: Mapping[str, Mapping[str, Any]] | None = None,
    delete: bool = False,
    without_files: bool = False,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    temp_store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **create_kws: Any,
) -> Counts:
    """Copy an array, or a group with all below it. Repeat an interrupted call to resume it.

    Args:
        source: An array or a group of Zarr or h5py; a store, path or URL with one; the path of a .npy,
            HDF5 or netCDF-4 file; a lazy view; or any other array.
        dest: The group that gets the copy as a member; or a store, path or URL, which becomes the copy.
        name: The copy's path below `dest`. In a group it is by default the source's own name.
        shallow: Of a group, copy only the arrays that are directly in it.
        without_attrs: Leave the attributes behind.
        log: A function, an open file or a path, which gets a line for each node and other file.
        if_exists: For a node or a file in the way: "raise", "replace", "skip", "update", or
            "skip_initialized", which skips an array only if all its chunks are stored. A group is always
            merged into a group. "update" makes an earlier copy equal to the source, and sends only the
            chunks that differ, unless the two differ in their chunk shape or codecs.
        dry_run: Check and log, but write nothing.
        *surplus: Must be empty. The other arguments go by keyword.
        encoding: For some arrays of a group, by path: `create_kws` of their own, as `zarr.tune` gives them.
        delete: In an update, also remove the nodes and files that only the destination has.
        without_files: Leave behind the files that are not Zarr's, such as OME-XML and tables.
        max_mem: The memory for the values of one task: bytes, or text such as "512MiB".
        executor: A `concurrent.futures.Executor` or a dask.distributed Client, to run the tasks.
        progress: Whether to show a bar. By default on long work in a terminal or a notebook.
        temp_store: Where an intermediate goes, if new chunks need one. By default beside those.
        storage_options: The options of `dest`, if that is a URL.
        **create_kws: Arguments of `create_array`, such as `chunks`, in place of the source's own.
            `chunks` and `shards` may go by the names of dimensions, as for `rechunk`. With
            `compressors="tuned"`, each array gets those that do best on a sample of it.

    Returns:
        The number of nodes copied and skipped, and the decoded bytes of the arrays copied. An array that is
        updated counts with the stored bytes that are sent.

    Raises:
        CopyError: A node, a file or another unfinished copy is in the way. Nothing was changed.
        FileExistsError: The destination holds files that are not Zarr's.
        ValueError: The source and the destination overlap, an argument is invalid, or a value does not
            fit the new `dtype`.
        TypeError: The source has no name and none is given, or an argument is unknown.

    Examples:
        >>> zarr.save_group("survey.zarr", depth=np.arange(3))
        >>> copied, skipped, nbytes = zarr.copy("survey.zarr", "survey.zip")
        >>> zarr.open_group("survey.zip", mode="r")["depth"][:].tolist()
        [0, 1, 2]
    """
    check_call(source, dest, surplus)
    runner = Runner(max_mem, executor, progress)
    options = Options(
        runner,
        create_kws,
        if_exists,
        shallow,
        without_attrs,
        temp_store,
        without_files=without_files,
        encoding=encoding,
        delete=delete,
    )
    check_changes(copy, create_kws)
    if _is_group(dest) and name is None:
        name = str(getattr(source, "name", None) or "").rpartition("/")[2]
        if not name:
            raise TypeError("The source has no name. Pass name=, or use copy_all for a group's members.")
    with open_source(source) as opened, writing_to(dest, storage_options) as place:
        place = place if name is None else place / member_path(name)
        return _run(opened, place, options, log, dry_run, count_top=True)


def copy_all(
    source: Any = ...,
    dest: Any = ...,
    shallow: bool = False,
    without_attrs: bool = False,
    log: Any = None,
    if_exists: str = "raise",
    dry_run: bool = False,
    *surplus: Never,
    encoding: Mapping[str, Mapping[str, Any]] | None = None,
    delete: bool = False,
    without_files: bool = False,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    temp_store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **create_kws: Any,
) -> Counts:
    """Copy the members and the attributes of one group into another, which is created if need be.

    Arguments, result and errors are those of `copy`. The two groups themselves are not counted.
    """
    check_call(source, dest, surplus)
    runner = Runner(max_mem, executor, progress)
    options = Options(
        runner,
        create_kws,
        if_exists,
        shallow,
        without_attrs,
        temp_store,
        without_files=without_files,
        encoding=encoding,
        delete=delete,
    )
    check_changes(copy_all, create_kws)
    with open_source(source) as opened, writing_to(dest, storage_options) as place:
        if not isinstance(opened, SourceGroup):
            raise TypeError("copy_all copies the members of a group, but the source is an array. Use copy.")
        if kind_at(place) == "array":
            raise ValueError(f"The destination {place} is an array, which has no members. Pass a group.")
        counts = _run(opened, place, options, log, dry_run, count_top=False)
    if _is_group(dest) and not dry_run:
        # The caller's handle learns of the new attributes.
        place.run(getattr(dest, "_async_group", dest).change_attributes(dict))
    return counts


def rechunk(
    source: Any,
    dest: Any,
    *,
    chunks: ChunksLike | Mapping[str, int] | None = None,
    shards: ShardsLike = None,
    max_mem: int | str = DEFAULT_MAX_MEM,
    name: str | None = None,
    overwrite: bool = False,
    encoding: Mapping[str, Mapping[str, Any]] | None = None,
    without_files: bool = False,
    executor: Any = None,
    progress: bool | None = None,
    temp_store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    **create_kws: Any,
) -> Any:
    """Copy an array or a hierarchy into other chunks, and return the copy. Repeat the call to resume it.

    Each chunk of the source is read once if `max_mem` allows. If it would be read more than twice, the
    values go through an intermediate, as large as the decoded array, which is removed at the end.

    `chunks`, `shards` and `create_kws`, such as `compressors` or `zarr_format`, are as for `create_array`;
    `chunks` may also be "keep". Both may go by the names of dimensions, as in `{"time": -1, "lat": 10}`,
    where -1 is the whole axis. Other axes then keep their chunks, and arrays that have none of the
    dimensions stay as they are. `overwrite` replaces a node that is in the way. The other arguments, and
    the errors, are those of `copy`.

    Examples:
        >>> maps = zarr.create_array("maps.zarr", data=np.ones((30, 8, 8)), chunks=(1, 8, 8))
        >>> zarr.rechunk(maps, "series.zarr", chunks=(30, 2, 2)).chunks
        (30, 2, 2)
    """
    if chunks is None and encoding is None:
        raise TypeError("rechunk needs chunks=, or an encoding= that has them.")
    runner = Runner(max_mem, executor, progress)
    changes = (
        {"chunks": "keep", "shards": shards or "keep"}
        if chunks is None
        else {"chunks": chunks, "shards": shards}
    )
    changes |= create_kws
    options = Options(
        runner,
        changes,
        "replace" if overwrite else "raise",
        temp_store=temp_store,
        without_files=without_files,
        encoding=encoding,
    )
    check_changes(rechunk, create_kws)
    with open_source(source) as opened, writing_to(dest, storage_options) as place:
        if _is_group(dest) and name is None and not isinstance(opened, SourceGroup):
            raise TypeError("The destination is a group. Pass name= for the new array in it.")
        place = place if name is None else place / member_path(name)
        NodeCopy(opened, place, options).run("rechunk")
    if isinstance(opened, SourceGroup):
        return Group(AsyncGroup(place.run(read_metadata(place, None)), place))  # type: ignore[arg-type]
    metadata = place.run(read_array_metadata(place, None))
    return Array(AsyncArray(metadata, place, create_kws.get("config")))


def _is_group(dest: Any) -> bool:
    """Whether the destination is a group, and not a location. Raises ValueError for an array."""
    if isinstance(dest, Array | AsyncArray):
        raise ValueError(f"The destination must be a group or a location, not the array {dest.store_path}.")
    return hasattr(dest, "store_path")


def _run(
    source: Source, place: StorePath, options: Options, log: Any, dry_run: bool, *, count_top: bool
) -> Counts:
    plan = (NodeUpdate if options.if_exists == "update" else NodeCopy)(source, place, options)
    with logging_to(log) as say:
        counts = plan.report(say, count_top=count_top)
        if not dry_run:
            plan.run("copy")
        return conclude(say, counts, dry_run, plan.n_deleted)
