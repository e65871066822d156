"""Working memory that each thread reuses, so that chunks cost no allocation and no page faults."""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import NDArray

# Larger requests are rare and slow anyway; keeping them would pin too much for each thread.
_LARGEST_KEPT = 32 << 20


class _Spare(threading.local):
    def __init__(self) -> None:
        self.blocks: list[NDArray[np.uint8]] = []


_spare = _Spare()


class Scratch:
    """Hands out uninitialised bytes that stay valid until the end of its `with` block."""

    __slots__ = ("_blocks",)

    def __init__(self) -> None:
        self._blocks: list[NDArray[np.uint8]] = []

    def take(self, size: int) -> NDArray[np.uint8]:
        """`size` bytes that nobody else is using."""
        if size > _LARGEST_KEPT:
            return np.empty(size, np.uint8)
        spare = _spare.blocks
        block = spare.pop() if spare else None
        if block is None or block.size < size:
            block = np.empty(size + size // 8, np.uint8)
        self._blocks.append(block)
        return block[:size]

    def __enter__(self) -> Scratch:
        return self

    def __exit__(self, *_: object) -> None:
        if self._blocks:
            # Reversed, so that the same sequence of requests meets the same blocks next time.
            _spare.blocks += self._blocks[::-1]
            self._blocks.clear()


class Fresh(Scratch):
    """Hands out memory that the taker keeps."""

    def take(self, size: int) -> NDArray[np.uint8]:
        return np.empty(size, np.uint8)
