"""Finding and changing the OME-Zarr images that are stored."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from zarr.metadata import GroupMetadata
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.enclosing import folders_above
from zarr.nodes.hierarchy.stored import change_attributes, read_array_metadata, read_metadata
from zarr.nodes.paths import join
from zarr.ome.factors import Step, factors_between
from zarr.ome.image import Level, in_space, is_from_this_library, levels_in
from zarr.ome.versions import ome_of, with_ome
from zarr.storage.path import StorePath, parents
from zarr.tools.sources.listing import StoredArray
from zarr.tools.tasks.parallel import parallel_map
from zarr.typedefs import ZarrFormat

# How far above a level, or above labels, their image is looked for.
_MOST_FOLDERS_UP = 4


class Image(NamedTuple):
    """The group of an image: its keys of OME, the first entry of "multiscales", and the levels of that."""

    place: StorePath
    zarr_format: ZarrFormat
    ome: dict[str, Any]
    multiscale: dict[str, Any]
    levels: list[Level]

    def array(self, level: Level) -> StoredArray:
        """The array of a level. Raises ValueError if it has other axes than the image says."""
        place = self.place / level.path
        metadata = place.run(read_array_metadata(place, self.zarr_format))
        if metadata.ndim != len(level.axes):
            raise ValueError(
                f"{place} has {metadata.ndim} axes, but its image lists {len(level.axes)}. Mend the image's "
                "'multiscales'."
            )
        return StoredArray(metadata, place)

    @property
    def zero_is_data(self) -> bool:
        """Whether a marker of missing data is ignored if it is zero.

        Other writers of version 0.4 leave one behind by naming the axes for xarray, and means would then pass
        over the background.
        """
        return "image-label" in self.ome or not is_from_this_library(self.multiscale)

    def in_space(self) -> Image:
        """The same image, with the transformations that its levels share made part of each."""
        entry = {key: value for key, value in self.multiscale.items() if key != "coordinateTransformations"}
        levels = [level._replace(axes=in_space(self.multiscale, level.axes)) for level in self.levels]
        return self._replace(multiscale=entry, levels=levels)

    def steps(self) -> list[Step]:
        """The levels after the first, with the shapes that they have now."""
        arrays = parallel_map(self.array, self.levels[1:])
        return [
            Step(factors_between(above.axes, level.axes), array.metadata.shape, level.axes)
            for above, level, array in zip(self.levels, self.levels[1:], arrays)
        ]


def group_at(place: StorePath, zarr_format: ZarrFormat | None = None) -> GroupMetadata | None:
    """The metadata of the group at a place, or None if there is no group."""
    metadata = place.run(read_metadata(place, zarr_format, False))
    return metadata if isinstance(metadata, GroupMetadata) else None


def image_in(place: StorePath, group: GroupMetadata | None, level: str | None = None) -> Image | None:
    """A group as an image, if it is one, and has a level at the path `level`, if that is given.

    Raises ValueError if its "multiscales" cannot be understood.
    """
    if group is None or not isinstance(entries := (ome := ome_of(group.attributes)).get("multiscales"), list):
        return None
    for multiscale in entries:
        try:
            levels = levels_in(multiscale)
        except ValueError as error:
            raise ValueError(
                f"The image at {place} cannot be used, since {error}. Mend that attribute."
            ) from None
        if level is None or level in (each.path for each in levels):
            return Image(place, group.zarr_format, ome, multiscale, levels)
    return None


def places_above(place: StorePath) -> Iterator[tuple[StorePath, str]]:
    """The nearest folders above a place, also outside its store, each with the path from it to the place."""
    inside = [(StorePath(place.store, up), place.path[len(up) :].lstrip("/")) for up in parents(place.path)]
    yield from inside[::-1][:_MOST_FOLDERS_UP]
    if (more := _MOST_FOLDERS_UP - len(inside)) > 0:
        for folder, path in folders_above(place.store, on_web=True)[:more]:
            yield folder, join(path, place.path)


def image_of_level(array: StoredArray) -> tuple[Image, Level] | None:
    """The image of which an array is a level, and that level."""
    for above, path in places_above(array.place):
        group = None
        # A folder above may be closed to this user, or hold something else.
        with contextlib.suppress(PermissionError, ValueError):
            group = group_at(above, array.metadata.zarr_format)
        try:
            image = image_in(above, group, path)
        except ValueError as error:
            warn(f"If {array.place} is a level, its scales are not taken over. {error}")
            return None
        if image is not None:
            level = next(level for level in image.levels if level.path == path)
            return (image, level) if len(level.axes) == array.metadata.ndim else None
    return None


def change_ome(
    place: StorePath, zarr_format: ZarrFormat, change: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    """Give a group the keys of OME that `change` makes of its stored attributes. Its other keys stay."""

    def changed(attributes: dict[str, Any]) -> dict[str, Any]:
        return with_ome(attributes, ome_of(attributes) | change(attributes), zarr_format)

    place.run(change_attributes(place, GroupMetadata(zarr_format=zarr_format), changed))
    place.run(update_consolidated(place, zarr_format=zarr_format, own_copy=True))
