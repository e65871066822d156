"""The prepared path for small calls: from a key straight to a plan, for the one read and the one write.

It saves checking the key, making a region of it and cutting that into spans. It steps aside for these
reasons, and the general path then does the work or raises the error:

- The grid is rectilinear, or the array has no axes.
- The key is not just integers within bounds and slices with a step of 1, or it selects nothing.
- It touches more than `batching.MOST_LISTED` chunks.
"""

from __future__ import annotations

import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from zarr.engine import batching
from zarr.engine.layout import Layout
from zarr.indexing.listing import Listing
from zarr.indexing.spans import cut_run
from zarr.types import Shape

# The tests turn this off, to compare with the general path.
enabled = True
_ALL = slice(None)


class Box(NamedTuple):
    """The elements at a key. For each axis: the chunks, their windows, and what is wanted inside each."""

    axes: list[tuple[Any, Any, Any]]
    # The shape of the caller's array, and the same with a 1 for each axis that the key gives an integer for.
    shape: Shape
    aligned_shape: Shape


class SmallCalls:
    """What is prepared for one array."""

    def __init__(self, layout: Layout) -> None:
        shape = layout.metadata.shape
        self._axes: list[tuple[int, int]] = []
        self._chunks_per_shard: Shape | None = None
        if layout.is_regular and shape:
            self._axes = list(zip(shape, layout.chain(None).shape))
            self._chunks_per_shard = layout.shard_format(None).counts if layout.sharded else None

    def find(self, key: Any) -> Box | None:
        """The box at a key, or None to step aside."""
        items = key if type(key) is tuple else (key,)
        missing = len(self._axes) - len(items)
        if missing < 0 or not self._axes or not enabled:
            return None
        axes, shape, aligned, count = [], [], [], 1
        for item, (length, size) in zip(items + (_ALL,) * missing, self._axes):
            if type(item) is slice:
                try:
                    start, stop, step = item.indices(length)
                except (TypeError, ValueError):
                    return None
                if step != 1 or stop <= start:
                    return None
                shape.append(wanted := stop - start)
            elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
                start, wanted = int(item) % length, 1
            else:
                return None
            aligned.append(wanted)
            chunk, first = divmod(start, size)
            axis: tuple[Any, Any, Any]
            if first + wanted <= size:
                axis = (chunk,), (slice(0, wanted),), (slice(first, first + wanted, 1),)
            else:
                chunks = range(chunk, (start + wanted - 1) // size + 1)
                if (count := count * len(chunks)) > batching.MOST_LISTED:
                    return None
                axis = chunks, *cut_run(start, 1, wanted, 0, chunks, size)
            axes.append(axis)
        return tuple.__new__(Box, (axes, tuple(shape), tuple(aligned)))

    def plan(self, box: Box, array: Any) -> Listing:
        """The plan of a box, for an array of its `aligned_shape`."""
        chunks, windows, insides = zip(*box.axes)
        places = list(itertools.product(*chunks))
        cells = zip(itertools.product(*windows), itertools.product(*insides))
        parts = [((array, window, inside, True),) for window, inside in cells]
        if (counts := self._chunks_per_shard) is None:
            return Listing(places, parts)
        shards: dict[Shape, Listing] = {}
        for place, of_chunk in zip(places, parts):
            shard, inside = (
                tuple(map(operator.floordiv, place, counts)),
                tuple(map(operator.mod, place, counts)),
            )
            if shard in shards:
                shards[shard].append(inside, of_chunk)
            else:
                shards[shard] = Listing([inside], [of_chunk])
        return Listing(list(shards), list(shards.values()))
