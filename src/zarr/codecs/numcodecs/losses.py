"""Encoding with numcodecs' filters, and refusing what they would ruin.

They wrap around, turn NaN into numbers and drop unknown labels in silence. So what they encode is decoded
again, and must be exact or within the loss that the filter's options state. For a monotonic filter, only the
extreme values are.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.casts import always_fits, check_fit, misfits, same_values
from zarr.codecs.extremes import extremes
from zarr.codecs.host_array import raw_bytes
from zarr.codecs.libraries.zfp_bindings import least_rate
from zarr.codecs.numcodecs.compressors import builtin_id
from zarr.codecs.numcodecs.value_types import TYPE_OPTIONS, check_row_type, stated_types

_ZFPY_FIXED_RATE = 2
_WAYS_OUT = {
    "astype": "Use a wider encode_dtype.",
    "bitround": "Keep more bits.",
    "categorize": "Add it to the labels.",
    "delta": "Delta cannot store NaN, a step too large for its astype, or one that must be rounded. "
    "Use a wider astype, or the shuffle in its place.",
    "fixedscaleoffset": "It stores only finite values within the range of its astype. "
    "Change its options, or use ScaleOffset and CastValue, which can reserve a number for NaN.",
    "quantize": "Use fewer digits, or a wider type.",
    "zfpy": "Only its reversible mode stores NaN and infinity, and it keeps a tolerance only for floats.",
}


def encode_checked(codec: Any, data: Any, fill_value: object) -> Any:
    """`codec.encode(data)`. Raises ValueError if a value would not come back."""
    name = builtin_id(codec)
    if name == "vlen-array":
        _check_rows(codec, data)
    if (
        name == "zfpy"
        and codec.mode == _ZFPY_FIXED_RATE
        and 0 <= codec.rate < (least := least_rate(np.asarray(data)))
    ):
        raise ValueError(f"zfpy cannot store these chunks at a rate of {codec.rate}. Use at least {least}.")
    if name not in _WAYS_OUT or _is_exact(codec):
        return codec.encode(data)
    if not is_monotonic(codec) or (values := _as_seen(codec, data)).dtype.kind != "f":
        return _encode_and_compare(codec, data, fill_value)
    _encode_and_compare(codec, extremes(values), fill_value)
    with np.errstate(all="ignore"):
        return codec.encode(data)


def is_monotonic(codec: Any) -> bool:
    """Whether this is a filter of floats that stores every value between two values that it stores."""
    if (name := builtin_id(codec)) not in ("fixedscaleoffset", "quantize"):
        return name == "bitround"
    decoded, encoded = stated_types(codec)
    # A narrow float loses small values, wherever they lie in the range.
    is_wide = encoded.kind in "iu" or (encoded.kind == "f" and encoded.itemsize >= decoded.itemsize)
    return bool(decoded.kind == "f" and decoded.itemsize >= 4 and is_wide)


def _encode_and_compare(codec: Any, data: Any, fill_value: object) -> Any:
    name = codec.codec_id
    with np.errstate(all="ignore"):
        encoded = codec.encode(data)
        before, after = _as_seen(codec, data), np.asarray(codec.decode(encoded))
        if before.shape != after.shape:
            before, after = before.ravel("A"), after.ravel("A")
        ruined = ~same_values(before, after)
        before, after = before[ruined], after[ruined]
        ruined = ~_within_stated_loss(codec, before, after)
    if ruined.any():
        value, result = before[ruined][0], after[ruined][0]
        is_fill = str(value) == str(fill_value)
        hint = " That is the fill value, which pads chunks: choose a fill_value that fits." * is_fill
        raise ValueError(
            f"The value {str(value)!r:.80} does not fit the {name} codec: it would be read as "
            f"{str(result)!r:.80}. {_WAYS_OUT[name]}{hint}"
        )
    return encoded


def _is_exact(codec: Any) -> bool:
    """Whether the options alone show that no value can change."""
    match codec.codec_id:
        case "astype":
            return always_fits(*stated_types(codec))
        case "delta":
            # Differences that wrap around are undone by sums that do.
            return bool(codec.dtype.kind in "iu" and codec.astype == codec.dtype)
        case "zfpy":
            return bool(max(codec.tolerance, codec.rate, codec.precision) < 0)
    return False


def _as_seen(codec: Any, data: Any) -> NDArray[Any]:
    """The values that a filter takes its input for."""
    if codec.codec_id not in TYPE_OPTIONS:
        return np.asarray(data)
    seen = stated_types(codec)[0]
    if isinstance(data, np.ndarray) and (data.dtype == seen or seen.hasobject):
        return data
    return np.frombuffer(raw_bytes(data), seen)


def _within_stated_loss(codec: Any, before: NDArray[Any], after: NDArray[Any]) -> NDArray[Any]:
    """Which of these values, all of which have changed, the codec was asked to change so much."""
    name = codec.codec_id
    if name == "categorize" and before.dtype == object:
        return ~before.astype(bool)  # None and 0 are what other writers leave for no label.
    if name == "astype" and not (before.dtype.kind == "f" and codec.encode_dtype.kind in "iu"):
        return ~misfits(before, codec.encode_dtype)
    if name in ("categorize", "delta") or before.dtype.kind not in "iufc":
        return np.zeros(before.shape, bool)
    wide = before.astype(np.result_type(before.dtype, np.float64))
    error, size = np.abs(after - wide), np.abs(wide)
    allowed: Any
    if name == "astype":
        allowed = 1 - 2.0**-53
    elif name == "bitround":
        allowed = np.maximum(size, np.finfo(before.dtype).smallest_normal) * 2.0 ** -(codec.keepbits + 1)
    elif name == "zfpy":
        allowed = codec.tolerance if codec.tolerance >= 0 else np.inf
    else:
        rounding = 4 * max((np.finfo(t).eps for t in stated_types(codec) if t.kind in "fc"), default=0)
        if name == "quantize":
            allowed = 10.0**-codec.digits + rounding * size
        else:
            # Decoding to integers cuts off a fraction, on top of the rounding to steps.
            cut = before.dtype.kind in "iu" and abs(codec.scale) < 1
            allowed = 0.5 / abs(codec.scale) + cut + rounding * (size + abs(codec.offset))
    return np.asarray(np.isfinite(error) & (error <= allowed))


def _check_rows(codec: Any, rows: NDArray[Any]) -> None:
    check_row_type(codec)
    for row in rows.flat:
        # Anything else stands for an empty row, or is refused by numcodecs.
        if isinstance(row, np.ndarray | list | tuple):
            check_fit(np.asarray(row), codec.dtype)
