"""The addresses of buffers, for C functions."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


def pointer(data: Any) -> Any:
    """What ctypes takes as the address of a contiguous buffer. The caller keeps `data` alive."""
    if type(data) is bytes:
        return data
    try:
        return _address_of(_first_byte(data))
    except (TypeError, ValueError):  # Read-only or empty. NumPy takes those too, but more slowly.
        return np.frombuffer(data, np.uint8).ctypes.data


def address_of(data: Any) -> int:
    """The address of a contiguous buffer or NumPy array, as a number. The caller keeps `data` alive."""
    try:
        return _address_of(_first_byte(data))
    except (TypeError, ValueError):  # Read-only, empty, in Fortran order, or of dates.
        array = data if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        address: int = array.__array_interface__["data"][0]
        return address


def extent_of(array: NDArray[Any]) -> tuple[int, int, int]:
    """The offset of an array's first element in the memory that it spans, and its address and size."""
    if array.flags.c_contiguous:
        return 0, address_of(array), array.nbytes
    low, high = byte_bounds(array)
    return array.__array_interface__["data"][0] - low, low, high - low
