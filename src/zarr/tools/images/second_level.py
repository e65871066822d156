"""Computing the second level from blocks of the first while those are in memory.

That spares fetching and decoding the first level, which is most of a pyramid. Nothing records it: whatever is
not written here, as after an interruption, is computed from the stored first level like any other level.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.tools.copying.array_copy import ArrayCopy
from zarr.tools.sources.listing import StoredArray
from zarr.tools.tasks.transfer import copy_block
from zarr.typedefs import Shape
from zarr.views.downsampled import Downsampled

# The second level's block is held beside the first level's, in the memory that downsampling may take.
_LARGEST_BLOCK_BYTES = 64 << 20


class SecondLevel:
    """Gathers one block of the second level at a time. Its two methods stand in for `copy_block`."""

    def __init__(self, copy: ArrayCopy, block: Shape, shrinking: Downsampled) -> None:
        self._dest, self._block, self._shrinking = copy.dest, block, shrinking
        self._written: set[tuple[Shape, Shape]] = set()
        self._corners: tuple[Shape, Shape] | None = None
        self._values: NDArray[Any] = np.empty(0)
        self._missing = 0

    @classmethod
    def attach(cls, first: ArrayCopy, second: ArrayCopy, shrinking: Downsampled) -> None:
        """Have the copy of the first level write the second too, if their blocks allow it."""
        if (
            first.block is None
            or (block := second.block) is None
            or shrinking.shape != second.dest.metadata.shape
        ):
            return
        span = tuple(side * factor for side, factor in zip(block, shrinking.factors))
        axes = zip(first.block, span, shrinking.factors, first.dest.metadata.shape)
        do_nest = all(
            (own >= length or own % factor == 0) and (whole >= length or whole % own == 0)
            for own, whole, factor, length in axes
        )
        if do_nest and math.prod(block) * second.dest.native_dtype.itemsize <= _LARGEST_BLOCK_BYTES:
            self = cls(second, block, shrinking)
            first.write_with(self.copy_and_shrink, together=span)
            second.write_with(self.copy_unless_written)
            # Without a record, the chunks that an interruption leaves there would be taken for a stranger's.
            second.job.record.save(job=second.job.name)

    def copy_and_shrink(
        self, read: Callable[[], NDArray[Any]], dest: StoredArray, starts: Shape, stops: Shape
    ) -> None:
        """Write a block of the first level, and the block of the second that this completes."""
        values = read()
        copy_block(lambda: values, dest, starts, stops)
        factors, shape = self._shrinking.factors, self._dest.metadata.shape
        edges = zip(starts, stops, factors, dest.metadata.shape)
        if any(start % factor or (stop % factor and stop < length) for start, stop, factor, length in edges):
            return
        lows = [start // factor for start, factor in zip(starts, factors)]
        highs = [-(-stop // factor) for stop, factor in zip(stops, factors)]
        first = tuple(low // side * side for low, side in zip(lows, self._block))
        last = tuple(min(at + side, length) for at, side, length in zip(first, self._block, shape))
        if self._corners != (first, last):
            self._corners, self._values = (
                (first, last),
                np.empty(np.subtract(last, first), self._dest.native_dtype),
            )
            self._missing = self._values.size
        out = self._values[tuple(slice(low - at, high - at) for low, high, at in zip(lows, highs, first))]
        self._shrinking.shrink(values.astype(out.dtype, copy=False), out)
        self._missing -= out.size
        if not self._missing:
            copy_block(lambda: self._values, self._dest, first, last)
            self._written.add((first, last))
            self._corners, self._values = None, np.empty(0)

    def copy_unless_written(
        self, read: Callable[[], NDArray[Any]], dest: StoredArray, starts: Shape, stops: Shape
    ) -> None:
        """Write a block of the second level from the stored first one, unless it is there."""
        self._values = np.empty(0)
        if (starts, stops) not in self._written:
            copy_block(read, dest, starts, stops)
