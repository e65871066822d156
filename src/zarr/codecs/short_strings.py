"""vlen-utf8 for many short strings, through a matrix with a row of bytes for each.

That makes no Python object for each string, and mostly runs without the GIL. Both functions give None
for what they cannot do well, and the caller then takes the general path.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

# Past these bounds, the general path is as quick.
_FEWEST = 1000
_MOST_CHARACTERS = 32
_WIDEST = 96


def encode(strings: NDArray[Any]) -> bytes | None:
    """The chunk that holds a flat StringDType array."""
    count = len(strings)
    if count < _FEWEST or np.strings.str_len(strings[:: count // 100]).max() > _MOST_CHARACTERS:
        return None
    # Rows are padded with NULs. A mark at the end keeps a string's own NULs apart from those.
    marked = np.strings.add(strings, "|")
    if (characters := int(np.strings.str_len(marked).max())) > _MOST_CHARACTERS:
        return None
    padded = marked.astype(f"V{4 * characters}")
    lengths = np.strings.str_len(padded.view(f"S{padded.itemsize}")) - 1
    width = int(lengths.max())
    rows = np.empty((count, 4 + width), np.uint8)
    rows[:, :4].view("<u4")[:, 0] = lengths
    rows[:, 4:] = padded.view(np.uint8).reshape(count, -1)[:, :width]
    return b"".join((count.to_bytes(4, "little"), rows[_prefixes(4 + lengths, 4 + width)].data))


def decode(data: memoryview, count: int) -> NDArray[Any] | None:
    """The `count` strings of a chunk, if it is sound and they are all short and free of NULs."""
    body = np.frombuffer(data, np.uint8)[4:]
    if count < _FEWEST or len(body) > count * _WIDEST // 2:
        return None
    # In such a chunk, exactly three zeros in a row are the high bytes of a length that is not 0.
    used = body != 0
    headers = np.flatnonzero((used[:-4] & used[4:]) > (used[1:-3] | used[2:-2] | used[3:-1]))
    lengths = body[headers].astype(np.intp)
    # What lies between those strings must be the lengths of empty ones, four zeros each.
    gaps = np.append(headers, len(body)) - np.append(0, headers + 4 + lengths)
    empty_count, width = gaps.sum() // 4, int(lengths.max(initial=0)) + 1
    if gaps.min() < 0 or (gaps & 3).any() or len(headers) + empty_count != count or width > _WIDEST:
        return None
    windows: NDArray[Any] = np.ndarray(len(body), f"V{width}", bytes(body) + bytes(width), strides=(1,))
    padded = windows[headers + 4]
    rows = padded.view(np.uint8).reshape(-1, width)
    rows *= _prefixes(lengths, width)
    if not np.count_nonzero(rows) == lengths.sum() == np.count_nonzero(used) - len(headers):
        return None
    str(padded.view(np.uint8).data, "utf-8")  # Raises unless each row is UTF-8, since each ends with a NUL.
    if empty_count:
        padded, filled = np.zeros(count, padded.dtype), padded
        padded[np.cumsum(gaps[:-1] // 4 + 1) - 1] = filled
    return padded.astype(np.dtypes.StringDType())


def _prefixes(lengths: NDArray[np.intp], width: int) -> NDArray[np.bool_]:
    """A mask with a row for each length, which selects so many columns."""
    masks: NDArray[np.bool_] = np.tri(width + 1, width, -1, np.bool_).take(lengths, axis=0)
    return masks
