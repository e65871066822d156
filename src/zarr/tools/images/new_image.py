"""A pyramid at a new place: an image of its own, or the labels of one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from zarr.nodes.caller_warnings import warn
from zarr.nodes.creation import choose_format
from zarr.ome.axes import Axes, Axis, check_order, named, ome_order
from zarr.ome.factors import Step, plan_steps
from zarr.ome.image import Level, described_method, shared_transformations, with_levels
from zarr.ome.versions import with_ome
from zarr.storage.path import StorePath
from zarr.tools.array_like import ArrayLike
from zarr.tools.images.contrast import described_channels
from zarr.tools.images.inherited import Inherited, inherited_from, of_level
from zarr.tools.images.labels import Listing, labels_of, listing_for, match, steps_like
from zarr.tools.images.layout import first_level
from zarr.tools.images.levels import Pyramid, PyramidCopy
from zarr.tools.images.request import Request
from zarr.tools.images.stored import image_in
from zarr.tools.listing import StoredArray
from zarr.tools.sources import Source, SourceGroup, shape_of
from zarr.tools.tiff.source import TiffSource


class _Plan(NamedTuple):
    """What sets labels apart from an image. `entry` and `ome` are further keys of its entry and its group."""

    source: StoredArray | ArrayLike
    axes: Axes
    steps: list[Step]
    method: str
    entry: dict[str, Any]
    ome: dict[str, Any]


def write_pyramid(source: Source, place: StorePath, request: Request) -> None:
    """Check everything, and then write."""
    array, known = _full_resolution(source)
    listing, layout = listing_for(place), request.layout
    asked = request.zarr_format(listing and listing.image.zarr_format)
    zarr_format = place.run(choose_format(place, asked, 3))
    plan = (
        _plan_image(array, known, request)
        if listing is None
        else _plan_labels(array, known, listing, request)
    )
    if listing is not None and array.native_dtype.kind == "b":
        layout = {**layout, "dtype": "u1"}
    is_ome = known.name is not None or listing is not None
    first = first_level(plan.source, plan.axes, zarr_format, layout, zero_is_data=is_ome)
    levels = [Level(str(n), axes) for n, axes in enumerate([plan.axes, *(step.axes for step in plan.steps)])]
    multiscale = with_levels(plan.entry, levels) | described_method(plan.method)
    attributes = with_ome({}, {"multiscales": [multiscale], **plan.ome}, zarr_format)
    pyramid = Pyramid(plan.source, first, plan.steps, plan.method, attributes)
    copy = PyramidCopy(pyramid, place, request.options_for(zarr_format), listing and listing.announce)
    if listing is not None:
        listing.prepare()
    copy.run("pyramid")


def _full_resolution(source: Source) -> tuple[StoredArray | ArrayLike, Inherited]:
    if not isinstance(source, SourceGroup):
        return source, inherited_from(source)
    if source.place is None or (image := image_in(source.place, source.group)) is None:
        raise TypeError("The source is a group, but no OME-Zarr image. Pass one of its arrays or images.")
    if labels := labels_of(image):
        warn(
            f"The labels of the image, such as {labels[0].place}, are not part of its new pyramid. Pass each "
            "to pyramid, with the new image and a name such as 'labels/nuclei'."
        )
    return image.array(image.levels[0]), of_level(image, image.levels[0])


def _in_order(
    source: StoredArray | ArrayLike, known: Axes, request: Request
) -> tuple[StoredArray | ArrayLike, Axes]:
    """The source and its calibrated axes. TIFF files cannot be transposed by the user, so they are here."""
    axes = request.calibrated(named(known, request.axes))
    if not isinstance(source, TiffSource) or (order := ome_order(axes)) == sorted(order):
        check_order(axes)
        return source, axes
    by_position = [each for each in (request.scales, request.translation) if each is not None]
    if request.axes is None and not all(isinstance(each, Mapping) for each in by_position):
        raise ValueError(
            f"The files have the axes {[axis.name for axis in axes]}, which the pyramid reorders. "
            "Give scales and translation by name."
        )
    return source.transposed(order), tuple(axes[at] for at in order)


def _plan_image(source: StoredArray | ArrayLike, known: Inherited, request: Request) -> _Plan:
    source, axes = _in_order(source, known.axes, request)
    label = known.ome.get("image-label")
    method = request.method or ("mean" if label is None else "mode")
    steps = plan_steps(shape_of(source), axes, method, request.factors, request.levels)
    # Without a contrast, viewers show the 12 bits of a camera as black.
    always = isinstance(source, TiffSource) and source.native_dtype.kind != "c"
    ome = described_channels(source, axes, known.ome.get("omero", {}), request.channels, always=always)
    if label is not None:
        ome["image-label"] = {key: value for key, value in label.items() if key != "source"}
    return _Plan(source, axes, steps, method, {"name": known.name or "image"}, ome)


def _plan_labels(
    source: StoredArray | ArrayLike, known: Inherited, listing: Listing, request: Request
) -> _Plan:
    image, shape, method = listing.image, shape_of(source), request.method or "mode"
    if source.native_dtype.kind not in "biu":
        raise TypeError(f"Labels are integers, but these are {source.native_dtype}. Convert them first.")
    if method == "mean" or request.channels is not None:
        raise ValueError(
            "Labels have no channels, and the mean of two is no label. Leave those arguments out."
        )
    full = Step(
        (1,) * len(image.levels[0].axes), image.array(image.levels[0]).metadata.shape, image.levels[0].axes
    )
    names = [axis.name for axis in known.axes] if request.axes is None else list(request.axes)
    levels, entry = [full, *image.steps()], {"name": listing.name}
    # The planes of a TIFF file are taken for z, whatever they are.
    if isinstance(source, TiffSource) and request.axes is None and not match(levels, shape, names):
        names = [None] * len(shape)
    count = (
        len(levels)
        if request.levels is None and not isinstance(request.factors, list | tuple)
        else request.levels
    )
    if found := match(levels, shape, names) if len(names) == len(shape) else None:
        axes = request.calibrated(found.axes)
        entry |= shared_transformations(image.multiscale, found.kept)
    elif request.scales is not None or any(axis.scale != 1 for axis in known.axes):
        units = {axis.name: axis.unit for axis in full.axes}
        own = named(known.axes, request.axes)
        with_units = tuple(
            axis if axis.unit else Axis(*axis[:2], units.get(axis.name), *axis[3:]) for axis in own
        )
        source, axes = _in_order(source, with_units, request)
    else:
        raise ValueError(
            f"The labels have the shape {shape} and the axes {names}, which fit no level of the image, whose "
            f"first has {full.shape} and {[axis.name for axis in full.axes]}. Make them fit, or pass their "
            "scales."
        )
    if found and request.factors is None and count:
        steps = steps_like(found, shape, axes, count - 1, method)
        steps = steps if request.levels is None else plan_steps(shape, axes, method, None, count, steps)
    else:
        steps = plan_steps(shape_of(source), axes, method, request.factors, count)
    if len(steps) + 1 != len(levels):
        warn(f"Labels should have the {len(levels)} levels of their image, and these get {len(steps) + 1}.")
    ome = {"image-label": known.ome.get("image-label", {}) | listing.source}
    return _Plan(source, axes, steps, method, entry, ome)
