"""What a pyramid takes over from its source: where the pixels lie, and how viewers show them."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

import numpy as np

from zarr.nodes.caller_warnings import warn
from zarr.ome.axes import Axes, Axis, axes_of_array, channel_axis
from zarr.ome.channels import CHANNELS, channels_in, parse_channels
from zarr.ome.image import Level, in_space
from zarr.tools.images.stored import Image, image_of_level
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.opening import dimension_names_of
from zarr.tools.tasks.parallel import parallel_map
from zarr.views.downsampled import Downsampled
from zarr.views.joined import Joined
from zarr.views.mapping import Line
from zarr.views.source import Mapped, Source
from zarr.views.stored import Stored


class Inherited(NamedTuple):
    """The axes of a source, its keys "omero" and "image-label", and more that its image may say."""

    axes: Axes
    ome: dict[str, Any]
    name: str = "image"
    zero_is_data: bool = False

    @property
    def channels(self) -> list[dict[str, Any]]:
        """The entries of "omero"."""
        return channels_in(self.ome.get("omero"))

    def with_channels(self, channels: list[dict[str, Any]]) -> Inherited:
        """The same with other entries of "omero". Without any, that key goes."""
        others = {key: value for key, value in self.ome.items() if key != "omero"}
        omero = {"omero": {**self.ome.get("omero", {}), "channels": channels}} if channels else {}
        return self._replace(ome=others | omero)


def inherited_from(source: StoredArray | ArrayLike) -> Inherited:
    """What is known of a source: from the image that it is a level of, or else from its own attributes."""
    if isinstance(source, ViewSource):
        return _of_view(source.mapped)
    if isinstance(source, StoredArray) and (found := image_of_level(source)):
        return of_level(*found)
    attributes = source.metadata.attributes if isinstance(source, StoredArray) else source.attributes
    known = Inherited(axes_of_array(dimension_names_of(source), attributes), {})
    if isinstance(channels := attributes.get(CHANNELS), list):
        # The attribute may be one of the user's own.
        with contextlib.suppress(ValueError):
            return known.with_channels(parse_channels(channels, len(channels)))
    return known


def of_level(image: Image, level: Level) -> Inherited:
    """What an image says of one of its levels."""
    ome = {key: image.ome[key] for key in ("omero", "image-label") if isinstance(image.ome.get(key), dict)}
    name = str(image.multiscale.get("name") or "image")
    return Inherited(in_space(image.multiscale, level.axes), ome, name, image.zero_is_data)


def _of_view(view: Mapped) -> Inherited:
    known, mapping = _of_source(view.source), view.mapping
    axes = list(map(Axis, view.names))
    for at, (axis, entry) in enumerate(zip(known.axes, mapping.entries)):
        if isinstance(entry, Line):
            first = axis.translation + mapping.bounds(at)[0] * axis.scale
            axes[entry.axis] = axis._replace(scale=axis.scale * abs(entry.step), translation=first)
        elif len(along := mapping.view_axes(at)) == 1:
            axes[along[0]] = _picked(axis, np.ravel(entry))
    if (position := channel_axis(known.axes)) is not None:
        channels = known.channels if len(known.channels) == view.source.shape[position] else []
        known = known.with_channels(channels and [channels[n] for n in np.ravel(mapping.indices(position))])
    return known._replace(axes=tuple(axes))


def _picked(axis: Axis, indices: Any) -> Axis:
    """An axis of which a list of indices was taken. It has a scale only if they are evenly spaced."""
    steps = set(np.diff(indices).tolist())
    if axis.kind == "channel" or len(steps) != 1 or 0 in steps:
        return Axis(axis.name, axis.type)
    first = axis.translation + int(indices.min()) * axis.scale
    return axis._replace(scale=axis.scale * abs(steps.pop()), translation=first)


def _of_source(source: Source) -> Inherited:
    if isinstance(source, Stored):
        return inherited_from(StoredArray(source.array.metadata, source.array.store_path))
    first, *others = parallel_map(_of_view, source.bases)
    if isinstance(source, Downsampled):
        axes = tuple(
            axis._replace(translation=axis.translation - phase * axis.scale).shrunk(factor, "mean")
            for axis, factor, phase in zip(first.axes, source.factors, source.phases)
        )
        return first._replace(axes=axes)
    if not isinstance(source, Joined):
        return first
    if len({tuple((axis.scale, axis.unit) for axis in part.axes) for part in (first, *others)}) > 1:
        warn("The joined images differ in the size of their pixels, so none is taken over. Pass scales.")
        first = first._replace(axes=tuple(Axis(axis.name, axis.type) for axis in first.axes))
    first = first._replace(axes=tuple(a._replace(name=n or a.name) for a, n in zip(first.axes, source.names)))
    joined, parts = first.axes[source.axis], [part.channels for part in (first, *others)]
    # A new axis, as `stack` makes it, may turn out to be that of the channels.
    if joined.kind == "channel" or (joined.name is None and channel_axis(first.axes) is None):
        return first.with_channels(_told_apart([channel for part in parts for channel in part]))
    if len({tuple(channel.get("label") for channel in part) for part in parts}) > 1:
        warn("The joined images differ in the names of their channels, so none is taken over. Pass channels.")
        return first.with_channels([])
    return first


def _told_apart(channels: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without a name or a color that all have, as images of one channel do by default."""
    shared = [key for key in ("label", "color") if len({str(channel.get(key)) for channel in channels}) == 1]
    return [{key: value for key, value in channel.items() if key not in shared} for channel in channels]
