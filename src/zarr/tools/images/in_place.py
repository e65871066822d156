"""Adding levels to a stored image, and to its labels. The first level is only read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from zarr.errors import CopyError
from zarr.metadata import GroupMetadata
from zarr.metadata.documents import ZARR_JSON
from zarr.nodes.consolidated import update_consolidated
from zarr.nodes.removal import check_removable, forget_and_remove
from zarr.nodes.stored import change_document
from zarr.ome.axes import Axes, check_order, named, recalibrated
from zarr.ome.factors import Step, follows, plan_steps, step_from
from zarr.ome.image import Level, described_method, levels_in, with_levels
from zarr.ome.versions import ome_of
from zarr.storage.path import StorePath
from zarr.tools.array_copy import kind_at
from zarr.tools.images.contrast import described_channels
from zarr.tools.images.inherited import inherited_from
from zarr.tools.images.labels import labels_of, match, steps_like
from zarr.tools.images.layout import first_level, smaller_level
from zarr.tools.images.levels import LevelCopy, check_method, shrunk
from zarr.tools.images.request import Request
from zarr.tools.images.stored import Image, change_ome, image_in
from zarr.tools.listing import StoredArray
from zarr.tools.sources import SourceGroup, dimension_names_of
from zarr.views.reduction import METHODS


def add_levels(place: StorePath, group: GroupMetadata, request: Request) -> None:
    """Check everything, and then write one level after the other. Each is listed once it is whole."""
    request.zarr_format(group.zarr_format)
    image = image_in(place, group) or _plain_group(place, group, request)
    first, old = image.array(image.levels[0]), image.levels[0].axes
    if request.axes is not None and list(request.axes) != [axis.name for axis in old]:
        raise ValueError(
            f"The image has the axes {[axis.name for axis in old]}. Leave axes out, or give a dest."
        )
    axes, shape, method = request.calibrated(old), first.metadata.shape, request.method or _method_of(image)
    present = _moved(image.steps(), old, axes)
    if request.overwrite:
        # The factors stay, unless others are given.
        again = [] if request.factors is not None else present[: (request.levels or len(image.levels)) - 1]
        present = _recomputed(Step((), shape, axes), again, method)
    else:
        _check_present(image, shape, present, request)
    steps = plan_steps(shape, axes, method, request.factors, request.levels, present)
    ome = described_channels(first, axes, image.ome.get("omero", {}), request.channels)
    changes = [_Change.of(image, axes, steps, method, ome, request)]
    levels = [Step((1,) * len(shape), shape, axes), *steps]
    for labels in labels_of(image):
        changes.append(_follow(labels, levels, old, request))
    _name_axes(first, axes)
    for change in changes:
        change.run(request)


def _plain_group(place: StorePath, group: GroupMetadata, request: Request) -> Image:
    """A group that is to become an image, with its array "0", or its only one, as the first level."""
    members = SourceGroup(group, place).members(deep=False)
    arrays = {path: member for path, member in members.items() if isinstance(member, StoredArray)}
    path = "0" if "0" in arrays or len(arrays) != 1 else next(iter(arrays))
    if path not in arrays or "ome" in group.attributes or "multiscales" in group.attributes:
        raise ValueError(
            f"{place} is no OME-Zarr image of version 0.4 or 0.5, and no plain group with one array or one "
            "called '0'. Pass such a group, or an array and a dest."
        )
    known = inherited_from(arrays[path])
    check_order(axes := named(known.axes, request.axes))
    names = dimension_names_of(arrays[path])
    if group.zarr_format == 3 and any(names) and names != [axis.name for axis in axes]:
        raise ValueError(f"The axes must be the array's dimension names, {names}. Give those, or a dest.")
    return Image(place, group.zarr_format, known.ome, {"name": "image"}, [Level(path, axes)])


def _name_axes(level: StoredArray, axes: Axes) -> None:
    """Version 0.5 needs the names on each array too."""

    async def add(document: Any) -> Any:
        return document and {**document, "dimension_names": [axis.name for axis in axes]}

    if level.metadata.zarr_format == 3 and not any(dimension_names_of(level)):
        level.place.run(change_document(level.place / ZARR_JSON, add))
        level.place.run(update_consolidated(level.place, zarr_format=3))


def _method_of(image: Image) -> str:
    stated = image.multiscale.get("type")
    known = [method for method in (*METHODS, "stride") if method == stated]
    if "image-label" in image.ome:
        return next((method for method in known if method != "mean"), "mode")
    return known[0] if known else "mean"


def _moved(steps: Sequence[Step], old: Axes, new: Axes) -> list[Step]:
    return [step._replace(axes=recalibrated(step.axes, old, new)) for step in steps]


def _recomputed(above: Step, steps: Sequence[Step], method: str) -> list[Step]:
    """The same factors, from a first level whose shape may have changed."""
    return [above := step_from(above.shape, above.axes, step.factors, method) for step in steps]


def _check_present(image: Image, shape: tuple[int, ...], present: Sequence[Step], request: Request) -> None:
    advice = "Ask for the levels after the first to be overwritten."
    if request.levels is not None and 0 < request.levels < len(image.levels):
        raise CopyError(f"The image at {image.place} has {len(image.levels)} levels already. {advice}")
    for level, step in zip(image.levels[1:], present):
        if not follows(shape, step.factors, step.shape):
            raise CopyError(
                f"{image.place / level.path} has the shape {step.shape}, which does not follow from {shape}, "
                f"the shape of the level before it. {advice}"
            )
        shape = step.shape


def _follow(labels: Image, levels: Sequence[Step], old: Axes, request: Request) -> _Change:
    """The change that keeps labels in step with all the levels of their image."""
    axes = recalibrated(labels.levels[0].axes, old, levels[0].axes)
    shape, method = labels.array(labels.levels[0]).metadata.shape, _method_of(labels)
    steps = _moved(labels.steps(), old, levels[0].axes)
    if found := match(levels, shape, [axis.name for axis in axes]):
        wanted = steps_like(found, shape, axes, len(levels) - 1, method)
        if request.overwrite:
            return _Change.of(labels, axes, wanted, method, {}, request._replace(layout={}))
        if [step.shape for step in steps] == [step.shape for step in wanted[: len(steps)]]:
            steps += wanted[len(steps) :]
    return _Change.of(labels, axes, steps, method, {}, request._replace(layout={}), keep_all=True)


class _Change(NamedTuple):
    """What becomes of one image.

    Attributes:
        image: As it is now.
        levels: All that it has in the end.
        new: The last of these, which are written, each with the array that it is made from, and its step.
        method: How they are made.
        ome: Keys besides "multiscales" that the group gets.
    """

    image: Image
    levels: list[Level]
    new: list[tuple[StoredArray, Step, StoredArray]]
    method: str
    ome: dict[str, Any]

    @classmethod
    def of(
        cls,
        image: Image,
        axes: Axes,
        steps: Sequence[Step],
        method: str,
        ome: dict[str, Any],
        request: Request,
        *,
        keep_all: bool = False,
    ) -> _Change:
        """Plan it. Raises CopyError if a node is in the way of a level."""
        kept = 1 if request.overwrite and not keep_all else len(image.levels)
        paths = [level.path for level in image.levels]
        while len(paths) <= len(steps):
            paths.append(_next_path(paths))
            if not request.overwrite and kind_at(image.place / paths[-1]):
                raise CopyError(
                    f"{image.place / paths[-1]} exists, but is no level of the image. Remove it, or ask for "
                    "the levels after the first to be overwritten."
                )
        if paths[kept : len(image.levels)]:
            check_removable(image.place)
        above, new = image.array(image.levels[kept - 1]), []
        like = above._replace(
            metadata=first_level(above, axes, image.zarr_format, request.layout, zero_is_data=True)
        )
        # It is read with the marker of missing data that the new levels get.
        above = above._replace(metadata=above.metadata.update_attributes(dict(like.metadata.attributes)))
        check_method(above, method)
        for path, step in zip(paths[kept:], steps[kept - 1 :]):
            like = StoredArray(smaller_level(like, step.shape), image.place / path)
            new.append((above, step, like))
            above = like
        levels = list(map(Level, paths, [axes, *(step.axes for step in steps)]))
        return cls(image, levels, new, method, ome)

    def run(self, request: Request) -> None:
        """Write and list the levels, and remove those that the image has no more."""
        place, kept = self.image.place, len(self.levels) - len(self.new)
        self._list(kept)
        for level in self.image.levels[len(self.levels) :]:
            place.run(forget_and_remove(place / level.path))
        for count, (above, step, array) in enumerate(self.new, kept + 1):
            options = request.options_for(self.image.zarr_format)
            LevelCopy(shrunk(above, step, self.method), array, options).run("pyramid")
            self._list(count)

    def _list(self, count: int) -> None:
        is_all_new = len(self.new) == len(self.levels) - 1 > 0
        multiscale = with_levels(self.image.multiscale, self.levels[:count])
        multiscale |= described_method(self.method) if is_all_new else {}

        def change(attributes: dict[str, Any]) -> dict[str, Any]:
            stored, *others = ome_of(attributes).get("multiscales") or [None]
            is_same = stored is not None and levels_in(stored) == self.levels[:count] and not is_all_new
            return {"multiscales": [stored if is_same else multiscale, *others], **self.ome}

        change_ome(self.image.place, self.image.zarr_format, change)


def _next_path(paths: Sequence[str]) -> str:
    """A path like the last, with the next number: such as "scale3/image" after "scale2/image"."""
    before, number, after = (
        found.groups() if (found := re.fullmatch(r"(.*?)(\d+)(\D*)", paths[-1])) else ("", "0", "")
    )
    numbered = (f"{before}{n:0{len(number)}}{after}" for n in itertools.count(int(number) + 1))
    return next(path for path in numbered if path not in paths)
