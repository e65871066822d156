"""Whether values survive a cast to another NumPy type. NumPy itself wraps and cuts in silence."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray


def same_values(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    """Equality of each pair of values, in which NaN and NaT equal themselves."""
    if first.dtype.names and first.dtype.names == second.dtype.names:
        fields = [same_values(first[name], second[name]) for name in first.dtype.names]
        return np.asarray(np.all([field.reshape(*first.shape, -1).all(-1) for field in fields], 0))
    if "O" in (first.dtype.kind, second.dtype.kind):
        return np.asarray(
            np.frompyfunc(_same_object, 2, 1)(first.astype(object), second.astype(object)), bool
        )
    return np.asarray((first == second) | ((first != first) & (second != second)))


def _same_object(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        first, second = np.asarray(first), np.asarray(second)
        return first.shape == second.shape and bool(same_values(first, second).all())
    return bool(first == second or (first != first and second != second))


def always_fits(given: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Whether every value of one type has a place in the other."""
    # NumPy calls a finer unit of time safe, though it has a smaller range.
    return dtype.kind in "OT" or np.can_cast(given, dtype, "equiv" if dtype.kind in "mMV" else "safe")


def misfits(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[np.bool_]:
    """Where a cast changes a value by more than rounding it to a float's precision."""
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
        return _misfits(values, values.astype(dtype))


def _misfits(values: NDArray[Any], cast: NDArray[Any]) -> NDArray[Any]:
    if values.dtype.names and cast.dtype.names:
        fields = [_misfits(values[a], cast[b]) for a, b in zip(values.dtype.names, cast.dtype.names)]
        return np.asarray(np.any([field.reshape(*values.shape, -1).any(-1) for field in fields], 0))
    if cast.dtype.kind in "SU":
        whole = values.astype(object) if values.dtype.kind == "T" else values
        return np.asarray(cast != whole.astype(cast.dtype.kind))
    if values.dtype.kind in "SUT":
        return np.zeros(values.shape, bool)  # Text that cannot be parsed has raised.
    if cast.dtype.kind in "fc" or "float" in cast.dtype.name:
        wide, near = values.astype(complex), cast.astype(complex)
        # Some of the small floats saturate, where the others give infinity.
        saturated = (np.abs(wide) > 1) & (np.abs(near - wide) > np.abs(wide) / 3)
        lost_part = (wide.imag != 0) & (cast.dtype.kind != "c")
        return np.asarray((np.isfinite(wide) != np.isfinite(near)) | saturated | lost_part)
    changed = ~same_values(cast.astype(values.dtype), values)
    if values.dtype.kind in "iuf" and cast.dtype.kind in "iu":
        # A cast that wraps or saturates may be undone by the one back.
        info = np.iinfo(cast.dtype)
        wide = values.astype(np.float64) if values.dtype.kind == "f" else values
        changed |= (wide < info.min) | (wide >= info.max + 1)
    return changed


def check_fit(values: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """Raise ValueError, naming a value, unless all of them survive the cast."""
    if not always_fits(values.dtype, dtype) and (wrong := misfits(values, dtype)).any():
        raise ValueError(f"The value {values[wrong].flat[0]!s:.80} does not fit in {dtype}.")
