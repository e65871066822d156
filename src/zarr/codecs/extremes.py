"""The few values of an array that show whether a monotonic codec can store all of them."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Values are scanned in blocks of this many, which bounds the memory for masks and copies.
_BLOCK_SIZE = 1 << 18


def extremes(values: NDArray[Any]) -> NDArray[Any]:
    """Of real numbers: the least and the greatest finite ones, and each bit pattern of infinity and NaN."""
    found = [np.empty(0, values.dtype)]
    blocks: Any = [values]
    if values.size > _BLOCK_SIZE:
        blocks = np.nditer(values, ["external_loop", "buffered"], buffersize=_BLOCK_SIZE)
    for block in blocks if values.size else ():
        ends = np.array([block.min(), block.max()], values.dtype)
        if not np.isfinite(ends).all():
            is_finite = np.isfinite(block)
            bits = block[~is_finite].view(f"u{values.itemsize}")
            found.append((bits[:1] if (bits == bits[0]).all() else np.unique(bits)).view(block.dtype))
            ends = extremes(block[is_finite])
        found.append(ends)
    return np.concatenate(found, dtype=values.dtype)
