"""Adding levels to a stored image, and to its labels. The first level is only read."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from zarr.errors import CopyError
from zarr.metadata import GroupMetadata
from zarr.metadata.documents import ZARR_JSON
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.stored import change_document
from zarr.nodes.replacing.removal import check_removable, forget_and_remove
from zarr.ome.axes import Axes, check_order, named, recalibrated
from zarr.ome.factors import Step, factors_between, follows, plan_steps, repeated
from zarr.ome.image import Level, described_method, levels_in, with_levels, with_method
from zarr.ome.versions import ome_of
from zarr.storage.path import StorePath
from zarr.tools.copying.array_copy import kind_at
from zarr.tools.copying.target import is_keep
from zarr.tools.images.contrast import described_channels
from zarr.tools.images.inherited import inherited_from
from zarr.tools.images.labels import check_label_method, labels_of, match, steps_like
from zarr.tools.images.layout import first_level, smaller_level
from zarr.tools.images.levels import LevelCopy, check_method, shrunk
from zarr.tools.images.request import Request
from zarr.tools.images.stored import Image, change_ome, image_in
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.opening import SourceGroup, dimension_names_of
from zarr.views.reduction import METHODS

_OVERWRITE = "To compute the levels after the first anew, pass overwrite=True or --overwrite."


def add_levels(place: StorePath, group: GroupMetadata, request: Request) -> None:
    """Check everything, and then write one level after the other. Each is listed once it is whole."""
    request.zarr_format(group.zarr_format)
    image = image_in(place, group) or _plain_group(place, group, request)
    images = [each.in_space() if request.is_calibrating else each for each in (image, *labels_of(image))]
    image, *labels = images
    first, old = image.array(image.levels[0]), image.levels[0].axes
    if request.axes is not None and list(request.axes) != [axis.name for axis in old]:
        raise ValueError(
            f"The image has the axes {[axis.name for axis in old]}. Leave axes out, or give a dest."
        )
    axes, shape, method = request.calibrated(old), first.metadata.shape, request.method or _method_of(image)
    if "image-label" in image.ome:
        check_label_method(method)
    present = _moved(image.steps(), old, axes)
    if request.overwrite:
        present = repeated(present, shape, axes, method, request.levels) if request.factors is None else []
    else:
        _check_present(image, shape, present, request)
    steps = plan_steps(shape, axes, method, request.factors, request.levels, present)
    ome = described_channels(first, axes, image.ome.get("omero", {}), request.channels)
    own, levels = (
        _Change.of(image, axes, steps, method, ome, request),
        [Step((1,) * len(shape), shape, axes), *steps],
    )
    following = [_follow(each, levels, old, request._replace(layout={})) for each in labels]
    if not own.new:
        _warn_of_unused(image, request)
    _name_axes(first, axes)
    # The image's old scales say how to change those of its labels, so a repeat needs them until last.
    for change in (*following, own):
        change.begin()
    for change in (own, *following):
        change.write(request)


def _warn_of_unused(image: Image, request: Request) -> None:
    given = {"method": request.method, "factors": request.factors}
    given |= {name: True for name, value in request.layout.items() if not is_keep(value)}
    if unused := [name for name, value in given.items() if value is not None]:
        warn(f"{image.place} gets no new level, so {' and '.join(unused)} had no effect. {_OVERWRITE}")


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
    check_order(axes := named(known.axes, request.axes, arrays[path].metadata.shape))
    names = dimension_names_of(arrays[path])
    if group.zarr_format == 3 and any(names) and names != [axis.name for axis in axes]:
        raise ValueError(f"The axes must be the array's dimension names, {names}. Give those, or a dest.")
    return Image(
        place,
        group.zarr_format,
        known.ome,
        {"name": "image", **described_method("mean")},
        [Level(path, axes)],
    )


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


def _check_present(image: Image, shape: tuple[int, ...], present: Sequence[Step], request: Request) -> None:
    if request.levels is not None and 0 < request.levels < len(image.levels):
        raise CopyError(f"The image at {image.place} has {len(image.levels)} levels already. {_OVERWRITE}")
    for level, step in zip(image.levels[1:], present):
        if not follows(shape, step.factors, step.shape):
            raise CopyError(
                f"{image.place / level.path} has the shape {step.shape}, which does not follow from {shape}, "
                f"the shape of the level before it. {_OVERWRITE}"
            )
        shape = step.shape


def _follow(labels: Image, levels: Sequence[Step], old: Axes, request: Request) -> _Change:
    """The change that keeps labels in step with all the levels of their image."""
    axes, new = labels.levels[0].axes, levels[0].axes
    shape, method, steps = labels.array(labels.levels[0]).metadata.shape, _method_of(labels), labels.steps()
    found = match(levels, shape, [axis.name for axis in axes])
    # An interrupted call may have moved them already.
    if found is None or found.axes != axes:
        axes, steps = recalibrated(axes, old, new), _moved(steps, old, new)
    if found is None:
        return _Change.of(labels, axes, steps, method, {}, request.without_overwriting())
    wanted = steps_like(found, shape, axes, len(levels) - 1, method)
    if request.overwrite:
        steps = wanted
    elif [step.shape for step in steps] == [step.shape for step in wanted[: len(steps)]]:
        steps += wanted[len(steps) :]
    return _Change.of(labels, axes, steps, method, {}, request)


class _Change(NamedTuple):
    """What becomes of one image.

    Attributes:
        image: As it is now.
        levels: All that it has in the end.
        listed: How many of them are listed from the start, since they are stored with the right factors.
        new: The last levels, which are written: the array that each is made from, its step, and its array.
        method: How they are made.
        ome: Keys besides "multiscales" that the group gets.
    """

    image: Image
    levels: list[Level]
    listed: int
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
    ) -> _Change:
        """Plan it. Raises CopyError if a node is in the way of a level."""
        kept, paths = 1 if request.overwrite else len(image.levels), [level.path for level in image.levels]
        while len(paths) <= len(steps):
            paths.append(_next_path(paths))
            if not request.overwrite and kind_at(image.place / paths[-1]):
                raise CopyError(
                    f"{image.place / paths[-1]} exists, but is no level of the image. {_OVERWRITE}"
                )
        if kept < len(image.levels):
            check_removable(image.place)
            if len(image.ome["multiscales"]) > 1:
                raise CopyError(f"{image.place} has several pyramids, which may share levels. Give a dest.")
        above, new = image.array(image.levels[kept - 1]), []
        metadata = first_level(
            above, axes, image.zarr_format, request.layout, zero_is_data=image.zero_is_data
        )
        like = above._replace(metadata=metadata)
        # The level above is read with the marker of missing data that the new levels get.
        above = above._replace(metadata=above.metadata.update_attributes(dict(metadata.attributes)))
        check_method(above, method)
        for path, step in zip(paths[kept:], steps[kept - 1 :]):
            like = StoredArray(smaller_level(like, step.shape), image.place / path)
            new.append((above, step, like))
            above = like
        stored = itertools.starmap(factors_between, itertools.pairwise(level.axes for level in image.levels))
        same = itertools.takewhile(bool, (factors == step.factors for factors, step in zip(stored, steps)))
        levels = list(map(Level, paths, [axes, *(step.axes for step in steps)]))
        return cls(image, levels, max(1 + len([*same]), kept), new, method, ome)

    def begin(self) -> None:
        """Change the metadata, and remove the levels that the image has no more."""
        self._list(self.listed)
        for level in self.image.levels[len(self.levels) :]:
            self.image.place.run(forget_and_remove(self.image.place / level.path))

    def write(self, request: Request) -> None:
        """Write and list the new levels."""
        options = request.options_for(self.image.zarr_format)
        for count, (above, step, array) in enumerate(self.new, len(self.levels) - len(self.new) + 1):
            LevelCopy(shrunk(above, step, self.method), array, options).run("pyramid")
            if count > self.listed:
                self._list(count)

    def _list(self, count: int) -> None:
        entry = self.image.multiscale
        if len(self.new) == len(self.levels) - 1 > 0:
            entry = with_method(entry, self.method)

        def change(attributes: dict[str, Any]) -> dict[str, Any]:
            stored, *others = ome_of(attributes).get("multiscales") or [None]
            # An entry that says the same keeps its own spelling.
            is_same = stored == entry and levels_in(entry) == self.levels[:count]
            return {
                "multiscales": [entry if is_same else with_levels(entry, self.levels[:count]), *others],
                **self.ome,
            }

        change_ome(self.image.place, self.image.zarr_format, change)


def _next_path(paths: Sequence[str]) -> str:
    """A path like the last, with the next number: such as "scale3/image" after "scale2/image"."""
    before, number, after = (
        found.groups() if (found := re.fullmatch(r"(.*?)(\d+)(\D*)", paths[-1])) else ("", "0", "")
    )
    numbered = (f"{before}{n:0{len(number)}}{after}" for n in itertools.count(int(number) + 1))
    return next(path for path in numbered if path not in paths)
