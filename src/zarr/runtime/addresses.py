"""The addresses of buffers, for C functions."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

_address_of, _first_byte = ctypes.addressof, ctypes.c_char.from_buffer


def pointer(data: Any) -> Any:
    """What ctypes takes as the address of a contiguous buffer. The caller keeps `data` alive."""
    if type(data) is bytes:
        return data
    try:
        return _address_of(_first_byte(data))
    except (TypeError, ValueError):  # Read-only or empty. NumPy takes those too, but more slowly.
        return np.frombuffer(data, np.uint8).ctypes.data
