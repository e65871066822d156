"""`pyramid`: an image at several resolutions."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

from zarr.abc.store import Store
from zarr.metadata import GroupMetadata
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.creating.new_array import ChunksLike, ShardsLike
from zarr.nodes.group import Group
from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import member_path
from zarr.storage.path import StorePath
from zarr.tools.copying.options import Options
from zarr.tools.images.in_place import add_levels
from zarr.tools.images.new_image import write_pyramid
from zarr.tools.images.request import Request
from zarr.tools.sources.locations import node_at, writing_to
from zarr.tools.sources.opening import is_file_source, open_source
from zarr.tools.tasks.runner import DEFAULT_MAX_MEM, Runner

Factors: TypeAlias = int | Mapping[str, int] | Literal["auto"]


def pyramid(
    image: Any,
    dest: Any = None,
    levels: int | None = None,
    method: str | None = None,
    *,
    axes: Sequence[str] | Mapping[str, str] | None = None,
    scales: Sequence[float] | Mapping[str, float] | None = None,
    units: str | Mapping[str, str] | None = None,
    translation: Sequence[float] | Mapping[str, float] | None = None,
    channels: Sequence[str | Mapping[str, Any]] | Mapping[str, Any] | None = None,
    factors: Factors | Sequence[Factors] | None = None,
    version: Literal["0.4", "0.5"] | None = None,
    chunks: ChunksLike | Mapping[str, int] | Literal["keep"] = "keep",
    shards: ShardsLike | Literal["keep"] = "keep",
    compressors: Any = "keep",
    name: str | None = None,
    overwrite: bool = False,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    temp_store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Group:
    """Write a multiscale OME-Zarr image, or add levels to one. Repeat an interrupted call to resume it.

    What is not given comes from the source, if that is an OME-Zarr image, a level or a view of one, or TIFF.
    A pyramid below an image's "labels" is listed there, and gets that image's axes, scales and levels.

    Args:
        image: An OME-Zarr image; TIFF files; or any array or view that `copy` takes.
        dest: A store, path or URL, such as that of an .ozx file; or a group, together with `name`. Without
            it, `image` is a group, which gets further levels in place.
        levels: How many resolutions, with the full one. By default until no axis that shrinks exceeds 256.
        method: As for `View.downsample`. By default "mean", and for labels "mode", which makes up no values.
        axes: The name of each axis of the source. "z", "y" and "x" are in space, "t" is time and "c" is the
            channel. For other names, map each to its type. An axis that TIFF files name stays what it is.
        scales: The size of a pixel at full resolution, for each axis or for some by name. By default 1.
        units: Those of the scales, such as "micrometer" or "um": one for all spatial axes, or some by name.
        translation: Where the centre of the first pixel is, in those units. It is given like `scales`.
        channels: For each channel its name, or a dict with any of "name", "color" and "contrast"; or a dict
            from names to colors. A contrast is a low and a high value, and is measured if it is not given.
        factors: By how much the spatial axes shrink at each level: a number, by default 2; some by name, of
            which the others halve; "auto", which halves the finest axes first; or a list of any of these,
            with one for each level after the first.
        version: "0.4", which is stored in format 2, or "0.5". By default that of a group above, or "0.5".
        chunks: As for `rechunk`. By default those of the image, or ones that suit `shards`.
        shards: As for `rechunk`. By default those of the image, unless `chunks` are given.
        compressors: As for `create_array`. By default those of the image, if other readers have them.
        name: The pyramid's path below `dest`.
        overwrite: Replace a node that is in the way, with all its members, once the pyramid is complete.
            In place, compute the levels after the first anew, also those of the image's labels.
        max_mem: As for `copy`.
        executor: As for `copy`.
        progress: As for `copy`.
        temp_store: As for `copy`.
        storage_options: The options of the URL that is written to.

    Returns:
        The group, whose arrays "0", "1" and so on are the levels.

    Raises:
        ValueError: The axes are unknown or not those of an image, labels do not fit their image, a TIFF
            file does not fit the others, or another argument is invalid. Nothing was changed.
        TypeError: The source needs a `dest`, is a group but no image, or has an unsuitable data type.
        CopyError: A node is in the way. Nothing was changed.

    Examples:
        >>> image = zarr.pyramid(np.ones((64, 64), "u1"), "image.ome.zarr", levels=3, axes=["y", "x"])
        >>> zarr.pyramid(np.eye(64, dtype="u4"), image, name="labels/cells")["2"].shape
        (16, 16)
    """
    runner, if_exists = Runner(max_mem, executor, progress), "replace" if overwrite else "raise"
    options = Options(runner, {}, if_exists, temp_store=temp_store, read_once=True)
    layout = {"chunks": chunks, "shards": shards, "compressors": compressors}
    request = Request(
        levels, method, axes, scales, units, translation, channels, factors, version, layout, options
    )
    if dest is None:
        place = _in_place(image, name, storage_options, request)
    elif hasattr(dest, "store_path") and name is None:
        raise TypeError("The destination is a node. Pass a location, or a group and name=.")
    else:
        with open_source(image) as source, writing_to(dest, storage_options) as place:
            place = place if name is None else place / member_path(name)
            write_pyramid(source, place, request)
    return Group(AsyncGroup(place.run(read_metadata(place, None)), place))  # type: ignore[arg-type]


def _in_place(image: Any, name: str | None, storage_options: Any, request: Request) -> StorePath:
    needs_dest = TypeError(
        "The destination is missing. Pass a dest; or, to add levels in place, only the group of an image."
    )
    is_location = isinstance(image, str | os.PathLike | Store | StorePath | Mapping)
    if name is not None or not (hasattr(image, "store_path") or is_location) or is_file_source(image):
        raise needs_dest
    with writing_to(image, storage_options, "r+") as place:
        if not isinstance(group := node_at(place)[1], GroupMetadata):
            raise needs_dest
        add_levels(place, group, request)
    if isinstance(image, Group | AsyncGroup):
        # The caller's handle learns of the new attributes.
        handle = image._async_group if isinstance(image, Group) else image
        place.run(handle.change_attributes(dict))
    return place
