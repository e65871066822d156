"""A pyramid at a new place: an image of its own, or the labels of one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zarr.nodes.array import Array
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.creation import choose_format
from zarr.ome.axes import Axes, Axis, check_order, named, ome_order
from zarr.ome.factors import Step, plan_steps, repeated
from zarr.ome.image import Level, described_method, shared_transformations, with_levels
from zarr.ome.versions import with_ome
from zarr.storage.path import StorePath
from zarr.tools.images.contrast import described_channels
from zarr.tools.images.inherited import Inherited, inherited_from, of_level
from zarr.tools.images.labels import (
    Listing,
    Match,
    check_label_method,
    labels_of,
    listing_for,
    match,
    steps_like,
)
from zarr.tools.images.layout import first_level
from zarr.tools.images.levels import Pyramid, PyramidCopy
from zarr.tools.images.request import Request
from zarr.tools.images.stored import image_in
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.opening import Source, SourceGroup, as_array, shape_of
from zarr.tools.sources.tiff.source import TiffSource


class _Plan(NamedTuple):
    """A pyramid's source in OME's order, its levels, and more keys of its "multiscales" entry and group."""

    source: StoredArray | ArrayLike
    axes: Axes
    steps: list[Step]
    method: str
    entry: dict[str, Any]
    ome: dict[str, Any]


def write_pyramid(source: Source, place: StorePath, request: Request) -> None:
    """Check everything, and then write."""
    array, known, present = _full_resolution(source)
    if isinstance(array, TiffSource) and request.axes is not None:
        known = inherited_from(array := array.in_order_of(list(request.axes)))
    listing, layout = listing_for(place), request.layout
    zarr_format = place.run(
        choose_format(place, request.zarr_format(listing and listing.image.zarr_format), 3)
    )
    if listing is None:
        plan = _plan_image(array, known, present, request)
    else:
        plan = _plan_labels(array, known, listing, request)
        # The copy refuses floats that are not whole.
        layout = layout | {"b": {"dtype": "u1"}, "f": {"dtype": "u4"}}.get(array.native_dtype.kind, {})
    zero_is_data = known.zero_is_data or listing is not None
    first = first_level(plan.source, plan.axes, zarr_format, layout, zero_is_data=zero_is_data)
    levels = [Level(str(n), axes) for n, axes in enumerate([plan.axes, *(step.axes for step in plan.steps)])]
    multiscale = with_levels(plan.entry, levels) | described_method(plan.method)
    attributes = with_ome({}, {"multiscales": [multiscale], **plan.ome}, zarr_format)
    pyramid = Pyramid(plan.source, first, plan.steps, plan.method, attributes)
    PyramidCopy(pyramid, place, request.options_for(zarr_format), listing).run("pyramid")


def _full_resolution(source: Source) -> tuple[StoredArray | ArrayLike, Inherited, list[Step]]:
    """The array to start from, what is known of it, and the further levels of a whole image."""
    if not isinstance(source, SourceGroup):
        return source, inherited_from(source), []
    if source.place is None or (image := image_in(source.place, source.group)) is None:
        raise TypeError("The source is a group, but no OME-Zarr image. Pass one of its arrays or images.")
    if labels := labels_of(image):
        warn(
            f"The labels of the image, such as {labels[0].place}, are not part of its new pyramid. Pass each "
            "to pyramid, with the new image and a name such as 'labels/nuclei', or use copy, which keeps all."
        )
    return image.array(image.levels[0]), of_level(image, image.levels[0]), image.steps()


def _in_order(
    source: StoredArray | ArrayLike, known: Axes, request: Request
) -> tuple[StoredArray | ArrayLike, Axes]:
    """The source and its calibrated axes, in OME's order. TIFF files and named arrays are transposed."""
    axes = request.calibrated(named(known, request.axes, shape_of(source)))
    order = ome_order(axes)
    is_named_array = isinstance(source, StoredArray) and request.axes is None
    if order == sorted(order) or not (isinstance(source, TiffSource) or is_named_array):
        check_order(axes)
        return source, axes
    by_position = [each for each in (request.scales, request.translation) if each is not None]
    if request.axes is None and not all(isinstance(each, Mapping) for each in by_position):
        raise ValueError(
            f"The source has the axes {[axis.name for axis in axes]}, which the pyramid reorders. "
            "Give scales and translation by name."
        )
    return _transposed(source, order), tuple(axes[at] for at in order)


def _transposed(source: Any, order: Sequence[int]) -> ArrayLike:
    if isinstance(source, TiffSource):
        return source.transposed(order)
    return ViewSource(Array(as_array(source)).lazy.transpose(order))


def _plan_image(
    source: StoredArray | ArrayLike, known: Inherited, present: list[Step], request: Request
) -> _Plan:
    source, axes = _in_order(source, known.axes, request)
    label, shape = known.ome.get("image-label"), shape_of(source)
    method = request.method or ("mean" if label is None else "mode")
    if label is not None:
        check_label_method(method)
    again = repeated(present, shape, axes, method, request.levels) if request.factors is None else []
    steps = plan_steps(shape, axes, method, request.factors, request.levels, again)
    # Without a contrast, viewers show the 12 bits of a camera as black.
    always = isinstance(source, TiffSource) and source.native_dtype.kind != "c"
    ome = described_channels(source, axes, known.ome.get("omero", {}), request.channels, always=always)
    if label is not None:
        ome["image-label"] = {key: value for key, value in label.items() if key != "source"}
    return _Plan(source, axes, steps, method, {"name": known.name}, ome)


def _plan_labels(
    source: StoredArray | ArrayLike, known: Inherited, listing: Listing, request: Request
) -> _Plan:
    check_label_method(method := request.method or "mode")
    if source.native_dtype.kind not in "biuf":
        raise TypeError(f"Labels are whole numbers, but these are {source.native_dtype}. Convert them first.")
    if request.channels is not None:
        raise ValueError("Labels have no channels. Leave that argument out.")
    image = listing.image.in_space() if request.is_calibrating else listing.image
    first = image.levels[0]
    levels = [Step((1,) * len(first.axes), image.array(first).metadata.shape, first.axes), *image.steps()]
    is_counted = request.levels is not None or isinstance(request.factors, list | tuple)
    count, entry = request.levels if is_counted else len(levels), {"name": listing.name}
    source, found = _matched(source, known.axes, levels, request)
    if found is not None:
        axes = request.calibrated(found.axes)
        entry |= shared_transformations(image.multiscale, found.kept)
    else:
        source, axes = _in_order(
            source, _beside(known.axes, image.in_space().levels[0].axes, source, request), request
        )
    shape = shape_of(source)
    if found is not None and request.factors is None and count:
        steps = steps_like(found, shape, axes, count - 1, method)
        steps = plan_steps(shape, axes, method, None, count, steps) if is_counted else steps
    else:
        steps = plan_steps(shape, axes, method, request.factors, count)
    if len(steps) + 1 != len(levels):
        warn(f"Labels should have the {len(levels)} levels of their image, and these get {len(steps) + 1}.")
    ome = {"image-label": known.ome.get("image-label", {}) | listing.source}
    return _Plan(source, axes, steps, method, entry, ome)


def _matched(
    source: StoredArray | ArrayLike, own: Axes, levels: Sequence[Step], request: Request
) -> tuple[StoredArray | ArrayLike, Match | None]:
    """The labels, and the level of the image that they fit. Raises ValueError without that or scales."""
    names = [axis.name for axis in own] if request.axes is None else list(request.axes)
    tries: list[tuple[StoredArray | ArrayLike, Sequence[str | None]]] = [(source, names)]
    if isinstance(source, TiffSource) and request.axes is None:
        ordered = source.transposed(ome_order(own)) if None not in names else source
        ordered = ordered.in_order_of([axis.name for axis in levels[0].axes])
        # Many programs call the planes of a file z, whatever they are.
        tries = [(ordered, ordered.names), (ordered, [None] * len(own))]
    elif isinstance(source, TiffSource) and not request.is_calibrating:
        order = ome_order(named(own, request.axes, source.shape))
        tries = [(source.transposed(order), [names[at] for at in order])]
    for labels, called in tries:
        if len(called) == len(own) and (found := match(levels, shape_of(labels), called)):
            return labels, found
    if request.scales is None and all(axis.scale == 1 for axis in own):
        raise ValueError(
            f"The labels have the shape {shape_of(source)} and the axes {names}, which fit no level of the "
            f"image, whose first has {levels[0].shape} and {[axis.name for axis in levels[0].axes]}. Make "
            "them fit, or pass their scales."
        )
    return source, None


def _beside(own: Axes, image: Axes, source: StoredArray | ArrayLike, request: Request) -> Axes:
    """The axes of labels that fit no level. By default they get the image's units and its corner."""
    own, theirs = named(own, request.axes, shape_of(source)), {axis.name: axis for axis in image}

    def placed(axis: Axis, scaled: Axis) -> Axis:
        if (other := theirs.get(axis.name)) is None or (scaled.unit or other.unit) != other.unit:
            return axis
        corner = other.translation + (scaled.scale - other.scale) / 2
        return axis._replace(unit=axis.unit or other.unit, translation=axis.translation or corner)

    return tuple(map(placed, own, request.calibrated(own)))
