"""`pyramid`: an image at several resolutions. The first is a copy, and each other shrinks the one before."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from zarr.codecs.chain import split_codecs
from zarr.engine.engine import Engine
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata
from zarr.nodes.async_group import AsyncGroup
from zarr.nodes.group import Group
from zarr.nodes.new_array import ChunksLike, ShardsLike
from zarr.nodes.paths import member_path
from zarr.nodes.removal import check_removable
from zarr.nodes.sources import layout_of
from zarr.nodes.stored import read_metadata
from zarr.storage.path import StorePath
from zarr.tools import multiscales
from zarr.tools.array_copy import ArrayCopy, kind_at
from zarr.tools.array_like import ArrayLike, ViewSource
from zarr.tools.codec_checks import is_portable
from zarr.tools.listing import StoredArray
from zarr.tools.locations import writing_to
from zarr.tools.named_chunks import by_name, check_names
from zarr.tools.node_copy import NodeCopy
from zarr.tools.options import Options
from zarr.tools.sources import Source, SourceGroup, as_array, dimension_names_of, open_source
from zarr.tools.stream import DEFAULT_MAX_MEM, Runner
from zarr.tools.target import target_metadata
from zarr.typedefs import Shape
from zarr.views.view import View

# The side of a chunk, for two spatial axes and for three, if the image has no chunks to keep.
_CHUNK_SIDES = {2: 512, 3: 128}


def pyramid(
    image: Any,
    dest: Any,
    levels: int | None = None,
    method: str = "mean",
    *,
    axes: Sequence[str] | Mapping[str, str] | None = None,
    scales: Sequence[float] | Mapping[str, float] | None = None,
    units: str | Mapping[str, str] | None = None,
    factors: int | Mapping[str, int] = 2,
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
    """Write a multiscale OME-Zarr 0.5 image, reading the source once. Repeat the call to resume it.

    Args:
        image: An array or a view, or any other array that `copy` takes.
        dest: A store, path or URL, such as that of an .ozx file; or a group, together with `name`.
        levels: How many resolutions, with the full one. By default until no axis that shrinks exceeds 256.
        method: As for `View.downsample`. For labels use "mode", which makes up no values.
        axes: The name of each axis, in place of the image's dimension names. "z", "y" and "x" are in
            space, "t" is time and "c" is the channel. For other names, map each to its type.
        scales: The size of a pixel at full resolution, for each axis or for some by name. By default 1.
        units: Those of the scales, such as "micrometer": one for all spatial axes, or some by name.
        factors: By how much the spatial axes shrink at each level. Those that a mapping leaves out halve.
        chunks: As for `rechunk`. By default those of the image, if it has any.
        shards: As for `rechunk`. By default those of the image, unless `chunks` are given.
        compressors: As for `create_array`. By default those of the image, if other readers have them.
        name: The pyramid's path below `dest`.
        overwrite: Replace a node that is in the way, with all its members, once the pyramid is complete.
        max_mem: As for `copy`.
        executor: As for `copy`.
        progress: As for `copy`.
        temp_store: As for `copy`.
        storage_options: The options of `dest`, if that is a URL.

    Returns:
        The group, whose arrays "0", "1" and so on are the levels.

    Raises:
        ValueError: The axes are unknown or not those of an image, or another argument is invalid.
        TypeError: The image is a group, or the method has no meaning for its data type.
        CopyError: A node is in the way. Nothing was changed.

    Examples:
        >>> image = zarr.pyramid(np.ones((64, 64), "u1"), "image.ome.zarr", levels=3, axes=["y", "x"])
        >>> image["2"].shape
        (16, 16)
    """
    with open_source(image) as source:
        if isinstance(source, SourceGroup):
            raise TypeError(
                "A pyramid is made from an array, but the image is a group. Pass one of its arrays."
            )
        if hasattr(dest, "store_path") and name is None:
            raise TypeError("The destination is a node. Pass a location, or a group and name=.")
        shape = source.shape if isinstance(source, ArrayLike) else source.metadata.shape
        types = multiscales.axis_types(dimension_names_of(source) if axes is None else axes, len(shape))
        steps = multiscales.plan_steps(shape, types, factors, levels)
        attributes = multiscales.attributes(types, steps, method, scales, units)
        first = _first_level(source, types, {"chunks": chunks, "shards": shards, "compressors": compressors})
        runner = Runner(max_mem, executor, progress)
        options = Options(
            runner,
            {"zarr_format": 3},
            "replace" if overwrite else "raise",
            temp_store=temp_store,
            read_once=True,
        )
        with writing_to(dest, storage_options) as place:
            place = place if name is None else place / member_path(name)
            levels_at = functools.partial(_Levels, source, first, steps, method, attributes)
            _PyramidCopy(levels_at, place, options).run("pyramid")
    return Group(AsyncGroup(place.run(read_metadata(place, 3)), place))  # type: ignore[arg-type]


def _first_level(
    source: StoredArray | ArrayLike, types: Mapping[str, str | None], changes: dict[str, Any]
) -> ArrayMetadata:
    if by_name(changes):
        check_names(changes, dimension_names_of(source))
    if isinstance(source, ArrayLike):
        shape, has_chunks = source.shape, source.description(False)["chunks"] != "auto"
    else:
        shape, has_chunks = source.metadata.shape, source.metadata.grid.is_regular
    changes = {
        name: value for name, value in changes.items() if not isinstance(value, str) or value != "keep"
    }
    if not has_chunks and "chunks" not in changes:
        side = _CHUNK_SIDES[list(types.values()).count("space")]
        changes["chunks"] = [min(side, n) if kind == "space" else 1 for n, kind in zip(shape, types.values())]
    metadata = target_metadata(source, 3, {**changes, "dimension_names": list(types)}, True)
    if defaults := _portable_codecs(metadata, changes):
        metadata = target_metadata(source, 3, {**changes, **defaults, "dimension_names": list(types)}, True)
    if not metadata.grid.is_regular:
        raise ValueError("Viewers of OME-Zarr need chunks and shards of one shape. Pass such chunks.")
    return metadata


def _portable_codecs(metadata: ArrayMetadata, changes: Mapping[str, Any]) -> dict[str, str]:
    """The default codecs in place of those of the image that viewers lack."""
    sharding = getattr(metadata, "sharding_codec", None)
    filters, serializer, compressors = split_codecs((sharding or metadata).codecs)  # type: ignore[union-attr]
    defaults = {} if is_portable([*filters, serializer]) else {"filters": "auto", "serializer": "auto"}
    # A serializer of its own may have done the compressing.
    if "compressors" not in changes and not is_portable([serializer, *compressors]):
        defaults["compressors"] = "auto"
    return defaults


def _smaller_level(above: StoredArray, shape: Shape) -> ArrayMetadata:
    """Like the level above, but with no chunk or shard that is longer than it need be."""
    layout = layout_of(as_array(above), 3)
    chunks, shards = tuple(map(min, layout["chunks"], shape)), layout.get("shards")
    if shards is not None:
        shards = tuple(math.ceil(min(pair) / side) * side for *pair, side in zip(shards, shape, chunks))
    resized = above._replace(metadata=above.metadata.update_shape(shape))
    return target_metadata(resized, 3, {"chunks": chunks, "shards": shards}, True)


class _Written:
    """A level as a view reads it. An ordinary handle would notice that it is not stored yet."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self.metadata, self.store_path = array, array.metadata, array.place

    @functools.cached_property
    def _engine(self) -> Engine:
        return self._array.engine()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Written, (self._array,)


class _Shrunk(ViewSource):
    """The source of a level. Whether the image has changed is a question for the whole pyramid."""

    @property
    def version(self) -> str:
        return self.identity


class _Levels(SourceGroup):
    """The source of each level, by path, and the metadata that it gets."""

    def __init__(
        self,
        image: StoredArray | ArrayLike,
        first: ArrayMetadata,
        steps: Sequence[Shape],
        method: str,
        attributes: dict[str, Any],
        place: StorePath,
    ) -> None:
        super().__init__(attributes)
        self._sources: dict[str, Source] = {"0": image}
        self.targets = {"0": first}
        above = StoredArray(first, place / "0")
        # A bad method is refused even if no level needs it.
        View._of(_Written(above)).downsample(1, method)
        for level, step in enumerate(steps, 1):
            view = View._of(_Written(above)).downsample(step, method)
            above = StoredArray(_smaller_level(above, view.shape), place / str(level))
            self._sources[str(level)], self.targets[str(level)] = _Shrunk(view), above.metadata

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self.group)

    def members(self, deep: bool) -> dict[str, Source]:
        return self._sources


class _PyramidCopy(NodeCopy):
    """The copy of a group whose arrays depend on each other, and so are written in order, and all or none."""

    def __init__(self, levels_at: Callable[[StorePath], _Levels], place: StorePath, options: Options) -> None:
        self._levels_at, self._levels = levels_at, levels_at(place)
        super().__init__(self._levels, place, options)
        self._arrays["0"].check_apart(place)

    def _sources_for(self, site: StorePath) -> Mapping[str, Source]:
        return {**self._sources, **self._levels_at(site).members(deep=True)}

    def _target(self, path: str, array: StoredArray | ArrayLike, changes: Mapping[str, Any]) -> ArrayMetadata:
        return self._levels.targets[path]

    def _decide_by_what_is_there(self, path: str) -> str:
        place, record = self._place, self._record
        if path or record.says(**self._identity):
            return super()._decide_by_what_is_there(path)
        if kind_at(place) is None and not record.owns_place:
            return super()._decide_by_what_is_there(path)
        if self._options.if_exists != "replace" and not record.says(job=self._identity["job"]):
            raise CopyError(
                f"A node, or an unfinished copy of something else, already exists at {place}. "
                "Choose another place, or ask for it to be overwritten."
            )
        check_removable(place)
        return "replace"

    def _copy_arrays(self, copies: Mapping[str, ArrayCopy]) -> None:
        for path, copy in copies.items():
            super()._copy_arrays({path: copy})
