"""Label images: the segmentations that an image lists in its group "labels"."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from zarr.buffer import cpu
from zarr.metadata import GroupMetadata
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.ome.axes import Axes, recalibrated
from zarr.ome.factors import Step, follows, plan_steps, step_from
from zarr.ome.versions import ome_of
from zarr.storage.path import StorePath, parents
from zarr.tools.images.stored import Image, change_ome, group_at, image_in, places_above
from zarr.typedefs import Shape, ZarrFormat

_GROUP = "labels"


class Listing(NamedTuple):
    """An image, and the path of a label image in its group "labels"."""

    image: Image
    name: str

    def prepare(self) -> None:
        """Create the groups above the label image, and the list, without which the image is not valid."""
        self._add()

    def announce(self) -> None:
        """Add the name to the list."""
        self._add(self.name)

    def _add(self, *names: str) -> None:
        zarr_format, labels = self.image.zarr_format, self.image.place / _GROUP
        for place in (labels / path for path in parents(self.name)):
            if group_at(place, zarr_format) is None:
                # Another process may be adding its own labels.
                for name, data in GroupMetadata({}, zarr_format).to_buffer_dict(cpu.buffer_prototype).items():
                    place.run((place / name).set_if_not_exists(data))
                place.run(update_consolidated(place, zarr_format=zarr_format, members=True))
        change_ome(labels, zarr_format, lambda old: {_GROUP: [*dict.fromkeys([*_names_in(old), *names])]})

    @property
    def source(self) -> dict[str, Any]:
        """The part of "image-label" that leads to the image."""
        return {"source": {"image": "../" * (len(parents(self.name)) + 1)}}


def _names_in(attributes: dict[str, Any]) -> list[str]:
    names = (ome_of(attributes) or attributes).get(_GROUP)
    return list(map(str, names)) if isinstance(names, list) else []


def check_label_method(method: str) -> None:
    """Raise ValueError for a method that makes up values."""
    if method == "mean":
        raise ValueError("The mean of two labels is no label. Leave method out, which gives the mode.")


def listing_for(place: StorePath) -> Listing | None:
    """Where a pyramid at a place is to be listed, if that place is among the labels of an image."""
    for above, path in places_above(place):
        group, _, name = path.partition("/")
        if group == _GROUP and (image := image_in(above, group_at(above))):
            if not name:
                raise ValueError(f"{place} is the group of all labels. Add a name, as in 'labels/nuclei'.")
            return Listing(image, name)
    return None


def label_paths(place: StorePath, zarr_format: ZarrFormat) -> list[str]:
    """The paths of the label images that the image at a place lists."""
    group = group_at(place / _GROUP, zarr_format)
    return [f"{_GROUP}/{name}" for name in _names_in(dict(group.attributes) if group else {})]


def labels_of(image: Image) -> list[Image]:
    """The label images that an image lists, as far as they are there."""
    places = [image.place / path for path in label_paths(image.place, image.zarr_format)]
    return list(filter(None, (image_in(place, group_at(place, image.zarr_format)) for place in places)))


class Match(NamedTuple):
    """The level of an image that labels have the shape of.

    Attributes:
        kept: The positions of the image's axes that the labels have.
        axes: Those axes, at that level.
        steps: The image's further levels, along those axes.
    """

    kept: list[int]
    axes: Axes
    steps: list[Step]


def match(levels: Sequence[Step], shape: Shape, names: Sequence[str | None]) -> Match | None:
    """Find labels of a shape among all levels of an image. They may lack its channels and its times."""
    for number, level in enumerate(levels):
        for lacking in (), ("channel",), ("time",), ("channel", "time"):
            kept = [at for at, axis in enumerate(level.axes) if (axis.type or "channel") not in lacking]
            if len(kept) == len(shape) and all(
                name in (None, level.axes[at].name)
                and (length == level.shape[at] or (length == 1 and level.axes[at].type != "space"))
                for at, length, name in zip(kept, shape, names)
            ):
                first, *others = (_along(each, kept, shape) for each in levels[number:])
                return Match(kept, first.axes, others)
    return None


def _along(level: Step, kept: Sequence[int], shape: Shape) -> Step:
    factors, lengths, axes = (tuple(part[at] for at in kept) for part in level)
    return Step(factors, tuple(map(min, lengths, shape)), axes)  # type: ignore[arg-type]


def steps_like(found: Match, shape: Shape, axes: Axes, count: int, method: str) -> list[Step]:
    """Up to `count` levels after the first, like the image's, for labels of this shape and these axes."""
    steps: list[Step] = []
    above = Step((), shape, axes)
    for step in found.steps[:count]:
        if follows(above.shape, step.factors, step.shape):
            above = step._replace(axes=recalibrated(step.axes, found.axes, axes))
        else:
            above = step_from(above.shape, above.axes, step.factors, method)
        steps.append(above)
    # Labels that start at a coarser level go on below the image's last, while they can.
    while len(steps) < count:
        try:
            steps = plan_steps(shape, axes, method, None, len(steps) + 2, steps)
        except ValueError:
            break
    return steps
