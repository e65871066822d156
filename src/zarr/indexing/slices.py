"""The commonest keys, of integers and slices, parsed in as few Python steps as will do."""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from zarr.indexing.region import Region, Run
from zarr.typedefs import Shape

_ALL = slice(None)


class Slices(NamedTuple):
    """A key, as a start, a count and a step for each axis. `shape` lacks the axes that have an integer."""

    starts: list[int]
    counts: list[int]
    steps: list[int]
    shape: list[int]

    @property
    def region(self) -> Region:
        """The same elements, as a region."""
        runs = zip(itertools.count(), self.starts, self.steps, self.counts, itertools.repeat(0))
        return tuple(map(tuple.__new__, itertools.repeat(Run), runs))

    def count_chunks(self, chunk_shape: Shape) -> int:
        """How many chunks of a regular grid they touch."""
        total = 1
        for start, count, step, side in zip(self.starts, self.counts, self.steps, chunk_shape):
            total *= min((start + (count - 1) * step) // side - start // side + 1, count)
        return total


def parse_slices(key: Any, shape: Shape) -> Slices | None:
    """The slices of a key that selects something by integers within bounds and rising slices, or None."""
    items = key if type(key) is tuple else () if key is ... else (key,)
    if (missing := len(shape) - len(items)) < 0:
        return None
    starts, counts, steps, kept = [], [], [], []
    for item, length in zip(items + (_ALL,) * missing if missing else items, shape):
        if type(item) is slice:
            try:
                start, stop, step = item.indices(length)
            except (TypeError, ValueError):
                return None
            if step < 1 or stop <= start:
                return None
            kept.append(count := (stop - start - 1) // step + 1)
        elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
            start, count, step = int(item) % length, 1, 1
        else:
            return None
        starts.append(start)
        counts.append(count)
        steps.append(step if count > 1 else 1)
    return tuple.__new__(Slices, (starts, counts, steps, kept))
