"""Writing the levels of a pyramid. The first is a copy, and each other shrinks the one before."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zarr.engine.engine import Engine
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata
from zarr.nodes.paths import takes_any_key
from zarr.nodes.replacing.removal import check_removable
from zarr.ome.factors import Step
from zarr.storage.path import StorePath
from zarr.tools.copying.array_copy import ArrayCopy, kind_at
from zarr.tools.copying.node_copy import NodeCopy
from zarr.tools.copying.options import Options
from zarr.tools.images.labels import Listing
from zarr.tools.images.layout import smaller_level
from zarr.tools.images.second_level import SecondLevel
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.opening import Source, SourceGroup
from zarr.views.downsampled import Downsampled
from zarr.views.view import View, view_of


class _Written:
    """A level as a view reads it. An ordinary handle would notice that it is not stored yet."""

    def __init__(self, array: StoredArray) -> None:
        self._array, self.metadata, self.store_path = array, array.metadata, array.place

    @functools.cached_property
    def engine(self) -> Engine:
        return self._array.engine()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Written, (self._array,)


def shrunk(above: StoredArray, step: Step, method: str) -> View:
    """The values of the level below one. Raises ValueError or TypeError for a method that is of no use."""
    return view_of(_Written(above)).downsample(step.factors, method)[tuple(map(slice, step.shape))]


def check_method(level: StoredArray, method: str) -> None:
    """Raise what `shrunk` would, even if no level needs the method."""
    view_of(_Written(level)).downsample(1, method)


class _Shrunk(ViewSource):
    """The source of a level. Whether the image has changed is a question for the whole pyramid."""

    @property
    def version(self) -> str:
        return self.identity


class Pyramid(NamedTuple):
    """A new image: its source, the metadata of its first level, its other levels, and its attributes."""

    source: StoredArray | ArrayLike
    first: ArrayMetadata
    steps: Sequence[Step]
    method: str
    attributes: dict[str, Any]


class _Levels(SourceGroup):
    """The source of each level of a pyramid at a place, by path, and the metadata that it gets."""

    def __init__(self, pyramid: Pyramid, place: StorePath) -> None:
        super().__init__(pyramid.attributes)
        self._sources: dict[str, Source] = {"0": pyramid.source}
        self.targets = {"0": pyramid.first}
        check_method(above := StoredArray(pyramid.first, place / "0"), pyramid.method)
        for path, step in enumerate(pyramid.steps, 1):
            self._sources[str(path)] = _Shrunk(shrunk(above, step, pyramid.method))
            above = StoredArray(smaller_level(above, step.shape), place / str(path))
            self.targets[str(path)] = above.metadata

    @property
    def attributes(self) -> dict[str, Any]:
        return dict(self.group)

    def members(self, deep: bool) -> dict[str, Source]:
        return self._sources


class PyramidCopy(NodeCopy):
    """The copy of a group whose arrays depend on each other, and so are written in order, and all or none.

    With a `listing` it is a label image, which is listed once its group is stored.
    """

    def __init__(self, pyramid: Pyramid, place: StorePath, options: Options, listing: Listing | None) -> None:
        self._pyramid, self._levels, self._listing = pyramid, _Levels(pyramid, place), listing
        super().__init__(self._levels, place, options)
        self._arrays["0"].check_apart(place)

    def _sources_for(self, site: StorePath) -> Mapping[str, Source]:
        return {**self._sources, **_Levels(self._pyramid, site).members(deep=True)}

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
                "Choose another place, or pass overwrite=True or --overwrite."
            )
        check_removable(place)
        return "replace"

    def _copy_arrays(self, copies: Mapping[str, ArrayCopy]) -> None:
        if self._listing is not None:
            self._listing.prepare()
        if copies.keys() >= {"0", "1"} and self._options.runner.is_sequential and takes_any_key(self._place):
            source = copies["1"].source
            if isinstance(source, ViewSource) and isinstance(shrinking := source.mapped.source, Downsampled):
                SecondLevel.attach(copies["0"], copies["1"], shrinking)
        for path, copy in copies.items():
            super()._copy_arrays({path: copy})

    def _write_group(self, path: str) -> None:
        super()._write_group(path)
        if self._listing is not None:
            self._listing.announce()


class LevelCopy(NodeCopy):
    """The copy of a view as one more level of a stored image."""

    def __init__(self, values: View, level: StoredArray, options: Options) -> None:
        self._level = level
        super().__init__(ViewSource(values), level.place, options)

    def _target(self, path: str, array: StoredArray | ArrayLike, changes: Mapping[str, Any]) -> ArrayMetadata:
        return self._level.metadata
