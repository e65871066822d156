"""Converting numbers between real types by value, with a chosen rounding and no silent overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.extensions.numbers import is_integer, is_numpy_own, limits


def _round_half_away(values: NDArray[Any]) -> NDArray[Any]:
    whole: NDArray[Any] = np.trunc(values)
    is_half: NDArray[np.bool] = np.abs(values - whole) == 0.5
    rounded: NDArray[Any] = np.where(is_half, whole + np.sign(values), np.rint(values))
    return rounded


ROUNDINGS: dict[str, Callable[[NDArray[Any]], NDArray[Any]]] = {
    "nearest-even": np.rint,
    "towards-zero": np.trunc,
    "towards-positive": np.ceil,
    "towards-negative": np.floor,
    "nearest-away": _round_half_away,
}


def cast(
    values: NDArray[Any], target: np.dtype[Any], rounding: str, out_of_range: str | None
) -> NDArray[Any]:
    """Flat `values` as `target`. Raises ValueError for a value that the rules do not provide for."""
    if not is_numpy_own(values.dtype) or values.dtype == np.float16:
        values = values.astype(np.int8 if is_integer(values.dtype) else np.float32)
    with np.errstate(all="ignore"):
        if not is_integer(target):
            return _to_float(values, target, rounding, out_of_range)
        if values.dtype.kind == "f":
            _refuse(values, ~np.isfinite(values), target, "Map it with scalar_map.")
            values = ROUNDINGS[rounding](values)
        return _to_integer(values, target, out_of_range)


def _refuse(values: NDArray[Any], bad: NDArray[np.bool_], target: np.dtype[Any], way_out: str) -> None:
    if bad.any():
        raise ValueError(f"The value {values[bad][0]} cannot be cast to {target}. {way_out}")


def _to_integer(values: NDArray[Any], target: np.dtype[Any], out_of_range: str | None) -> NDArray[Any]:
    info = limits(target)
    low, high = int(info.min), int(info.max)
    # Floats hold `high + 1`, a power of two, exactly. They may not hold `high`.
    below, above = values < low, values >= high + 1
    outside = below | above
    if not outside.any():
        return values.astype(target)
    if out_of_range is None:
        _refuse(values, outside, target, "Set out_of_range to 'clamp' or 'wrap', or use a wider type.")
    if out_of_range == "clamp":
        result = np.where(outside, 0, values).astype(target)
        result[below], result[above] = low, high
        return result
    if values.dtype.kind == "f":
        magnitude = np.fmod(np.abs(values), 2.0**64).astype(np.uint64)
        values = np.where(values < 0, -magnitude, magnitude)
    if info.bits < 8:
        values = ((values.astype(np.int8) - np.int8(low)) & (high - low)) + np.int8(low)
    return values.astype(target)


def _to_float(
    values: NDArray[Any], target: np.dtype[Any], rounding: str, out_of_range: str | None
) -> NDArray[Any]:
    if rounding == "nearest-even" and values.dtype.kind == "f" and is_numpy_own(target):
        result = values.astype(target)
        if out_of_range == "clamp" or not np.isinf(result).any():
            return result
    info = limits(target)
    exact = (
        values.astype(np.float64) if values.dtype.kind == "f" else _shorten(values, info.nmant + 1, rounding)
    )
    # Scaled so that the target's last digit is the units' place, a value is rounded to a whole number.
    last_digit = np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(ROUNDINGS[rounding](np.ldexp(exact, -last_digit)), last_digit)
    has_nan = np.isnan(np.array(np.nan).astype(target).astype(np.float64))
    has_infinity = np.isinf(np.array(np.inf).astype(target).astype(np.float64))
    unknown = (np.isnan(exact) & ~has_nan) | (np.isinf(exact) & ~has_infinity)
    _refuse(values, unknown, target, "Map it with scalar_map.")
    low, high = float(info.min), float(info.max)
    outside = np.isfinite(exact) & ((rounded < low) | (rounded > high))
    if out_of_range != "clamp":
        _refuse(values, outside, target, "Set out_of_range to 'clamp', or use a wider type.")
    clamped = np.copysign(np.inf, rounded) if has_infinity else np.clip(rounded, low, high)
    np.copyto(rounded, clamped, where=outside)
    return np.asarray(rounded, target)


def _shorten(values: NDArray[Any], digits: int, rounding: str) -> NDArray[np.float64]:
    """Integers rounded to so many binary digits. Going through float64 would round long ones twice."""
    if values.itemsize < 8:
        return values.astype(np.float64)
    one, sign = np.uint64(1), np.where(values < 0, -1.0, 1.0)
    magnitude = np.abs(values).view(np.uint64)
    # Without its 11 low bits a magnitude is exact as a float, whose exponent then gives its length.
    upper = magnitude >> np.uint64(11)
    length = np.where(
        upper, np.frexp(upper.astype(np.float64))[1] + 11, np.frexp(magnitude.astype(np.float64))[1]
    )
    shift = np.maximum(length - digits, 0).astype(np.uint64)
    kept, unit = magnitude >> shift, one << shift
    twice_lost = (magnitude & (unit - one)) << one
    # Every rounding depends only on the sign, the last digit kept, and how the rest compares with half.
    odd = (kept & one).astype(np.float64)
    fraction = 0.25 * (twice_lost > 0) + 0.25 * (twice_lost >= unit) + 0.25 * (twice_lost > unit)
    carry = np.abs(ROUNDINGS[rounding](sign * (odd + fraction))) - odd
    shortened: NDArray[np.float64] = sign * np.ldexp(kept.astype(np.float64) + carry, shift.astype(np.int32))
    return shortened
