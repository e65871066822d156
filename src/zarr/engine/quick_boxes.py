"""What the shortcuts for small reads and writes share: finding the few chunks that a plain key touches.

A shortcut makes no plan. Whatever is unusual, be it the key or damage, makes it give up, and the general
path then does the work, or raises the error.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from zarr.engine.layout import Layout
from zarr.indexing.plan import plan
from zarr.indexing.region import box
from zarr.runtime.pool import for_each
from zarr.types import Shape

_LARGEST_CHUNK = 512 << 10
# A smaller chunk is not worth waking another thread for.
_SMALLEST_SHARED = 16 << 10
_ALL = slice(None)


class Box(NamedTuple):
    """The elements at a key. `reach` is counted from the chunk at `first`, and goes on into the next ones."""

    first: Shape
    reach: tuple[slice, ...]
    chunks: int  # how many it touches
    shape: Shape  # of the caller's array, which lacks the axes that the key gives an integer for


class Boxes:
    """The chunks of one array, or the inner chunks if it has shards."""

    def __init__(self, layout: Layout) -> None:
        metadata = layout.metadata
        # The length of each axis, and of a chunk along it. Empty if the array does not suit.
        self._axes: list[tuple[int, int]] = []
        if not metadata.grid.is_regular or getattr(metadata, "order", layout.config.order) != "C":
            return
        first = plan(box([0] * metadata.ndim, [1] * metadata.ndim), layout.dimensions)
        self.shards = layout.shard_format(first) if layout.sharded else None
        self.chain = chain = layout.chain(first) if self.shards is None else self.shards.chain
        if chain.plain and chain.dtype == metadata.dtype.to_native_dtype() and chain.nbytes <= _LARGEST_CHUNK:
            self._axes = list(zip(metadata.shape, chain.shape))

    def find(self, key: Any) -> Box | None:
        """The box at integers and slices of step 1. None for any other key, or if it is empty."""
        items = key if type(key) is tuple else (key,)
        missing = len(self._axes) - len(items)
        if missing < 0 or not self._axes:
            return None
        first, reach, shape, chunks = [], [], [], 1
        for item, (length, size) in zip(items + (_ALL,) * missing, self._axes):
            if type(item) is slice:
                try:
                    start, stop, step = item.indices(length)
                except (TypeError, ValueError):
                    return None
                if step != 1 or stop <= start:
                    return None
                shape.append(stop - start)
            elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
                start = int(item) % length
                stop = start + 1
            else:
                return None
            chunk = start // size
            chunks *= (stop - 1) // size + 1 - chunk
            first.append(chunk)
            reach.append(slice(start - chunk * size, stop - chunk * size))
        return tuple.__new__(Box, (tuple(first), tuple(reach), chunks, tuple(shape)))

    def places(self, box: Box) -> list[range]:
        """Along each axis, the chunks that a box touches."""
        axes = zip(box.first, box.reach, self.chain.shape)
        return [range(first, first - -reach.stop // size) for first, reach, size in axes]

    def cells(self, box: Box) -> tuple[Iterator[Any], Iterator[Any]]:
        """In C order, each chunk's window in an array of the box with all axes, and the part of it wanted."""
        windows, insides = zip(*map(_cut, box.reach, self.chain.shape))
        return itertools.product(*windows), itertools.product(*insides)

    def for_each(self, function: Callable[[Any], None], cells: Iterable[Any]) -> None:
        """Call `function` on each cell, with the pool's help if that pays."""
        if self.chain.nbytes >= _SMALLEST_SHARED:
            for_each(function, cells)
        else:
            for cell in cells:
                function(cell)


def _cut(reach: slice, size: int) -> tuple[list[slice], list[slice]]:
    start, stop = reach.start, reach.stop
    windows, insides = [slice(size - start)], [reach]
    for corner in range(size, stop, size):
        windows.append(slice(corner - start, corner + size - start))
        insides.append(slice(stop - corner))
    return windows, insides
