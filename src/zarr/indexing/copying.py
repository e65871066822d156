"""Copying between strided views."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

_LEAST_ROWS = 256
_LONGEST_ROW = 1024


def copy_rows(source: NDArray[Any], destination: NDArray[Any]) -> None:
    """`destination[...] = source`, for views of one shape.

    NumPy spends as long on each short row as on its bytes. Seen as single items, rows copy twice as fast.
    """
    if source.ndim > 1 and source.size >= _LEAST_ROWS * source.shape[-1]:
        dtype = source.dtype
        row = source.shape[-1] * dtype.itemsize
        contiguous = source.strides[-1] == destination.strides[-1] == dtype.itemsize
        if contiguous and 0 < row <= _LONGEST_ROW and dtype == destination.dtype and dtype.kind in "biufcmM":
            source, destination = source.view(f"V{row}"), destination.view(f"V{row}")
    destination[...] = source
