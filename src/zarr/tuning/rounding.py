"""The filters that keep every value within an absolute tolerance."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.extremes import extremes
from zarr.codecs.numcodecs import AsType, FixedScaleOffset
from zarr.metadata.meaning import Meaning


class NotRoundedError(Exception):
    """An array must stay exact. The text says why."""


def rounding_filters(
    tolerance: float,
    meaning: Meaning,
    valid: tuple[float, float],
    fill_value: Any,
    pieces: Sequence[NDArray[Any]],
) -> list[Any]:
    """Filters that round to the largest power of two that is at most twice the tolerance.

    Multiplying by a power of two is exact, so the bound holds for any value, and NaN and infinity stay.
    A value that would overflow is refused by the write. Raises NotRoundedError, also if a value could leave
    the `valid` range, or if a marker of missing data is zero or lies near the sampled `pieces`.
    """
    if meaning.dtype.kind != "f" or (dtype := meaning.dtype.newbyteorder("=")) not in ("f4", "f8"):
        raise NotRoundedError("only float32 and float64 are rounded")
    if meaning.coding.get("scale_factor", 1) != 1:
        raise NotRoundedError("its values are packed with a scale_factor")
    step = 2.0 ** min(math.frexp(tolerance)[1], 100)
    with np.errstate(over="ignore"):
        low, high = np.array(valid).astype(dtype).astype("f8") / step
    if np.rint(low) < low or np.rint(high) > high:
        raise NotRoundedError(f"rounding could take a value out of its valid range, {valid[0]} to {valid[1]}")
    found = np.concatenate([np.empty(0, dtype), *(np.ravel(piece) for piece in pieces)], dtype=dtype)
    markers = meaning.markers.astype(dtype)
    markers = markers[np.isfinite(markers)]
    data = extremes(found[np.isfinite(found) & ~np.isin(found, markers)]).tolist()
    if data and 0 < max(data) - min(data) <= tolerance:
        raise NotRoundedError(
            f"its sampled values, from {min(data):.3g} to {max(data):.3g}, differ by less than the tolerance"
        )
    for marker in markers.tolist():
        if math.fmod(marker, step):
            raise NotRoundedError(f"rounding would change {dtype.type(marker)}, which marks missing data")
        margin = max(data) - min(data) + step if data else 0
        if not marker or not data or min(data) - margin <= marker <= max(data) + margin:
            raise NotRoundedError(
                f"a value could be rounded to {dtype.type(marker)}, which marks missing data"
            )
    # netCDF's usual marker is so large that it overflows in float32.
    sizes = [
        abs(value) for value in (1, *data, *markers.tolist(), float(fill_value or 0)) if math.isfinite(value)
    ]
    for wide in (dtype, np.dtype("f8")):
        if max(sizes) / step < float(np.finfo(wide).max):
            widen = [AsType(encode_dtype=wide.str, decode_dtype=dtype.str)] if wide != dtype else []
            return [*widen, FixedScaleOffset(offset=0, scale=1 / step, dtype=wide.str, astype=wide.str)]
    raise NotRoundedError("the tolerance is too fine for its values")
