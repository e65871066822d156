"""The channels of a new or a changed image, with a contrast that is measured on a few pieces of each."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.ome.axes import Axes, channel_axis
from zarr.ome.channels import channels_in, parse_channels, with_channels
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.sampling import sampled
from zarr.tuning.samples import take_pieces
from zarr.typedefs import Shape

_PIECE_SIDE = 512


def described_channels(
    source: StoredArray | ArrayLike, axes: Axes, known: Mapping[str, Any], given: Any, *, always: bool = False
) -> dict[str, Any]:
    """The key "omero", from the `known` one and the argument `channels`. Raises ValueError.

    It is left out if neither says anything, unless `always`.
    """
    whole, position = sampled(source), channel_axis(axes)
    count = 1 if position is None else whole.shape[position]
    if given is None and len(channels_in(known)) != count and not always:
        return {}
    meaning = source.meaning

    def sample(number: int) -> NDArray[Any]:
        offset = [number * (at == position) for at in range(len(axes))]

        def read(starts: Shape, stops: Shape) -> NDArray[Any]:
            return whole.read(*(tuple(map(operator.add, corner, offset)) for corner in (starts, stops)))

        shape = tuple(1 if at == position else length for at, length in enumerate(whole.shape))
        piece = (*[1] * (len(axes) - 2), _PIECE_SIDE, _PIECE_SIDE)
        pieces = take_pieces(whole._replace(read=read, shape=shape, corners=None), piece, _is_blank)
        values = np.concatenate([np.empty(0, source.native_dtype), *map(np.ravel, pieces)])
        return values[~np.isin(values, meaning.markers)]

    return {
        "omero": with_channels(known, parse_channels([{}] * count if given is None else given, count), sample)
    }


def _is_blank(values: NDArray[Any]) -> bool:
    return not values.any()
