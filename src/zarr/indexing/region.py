"""Regions: which elements of an array a call touches, and where they are in the caller's array.

Whatever the user wrote, the caller's array is seen with as many axes as the stored one. Points lie
along the first of the axes that they index; the others have length one.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Indices: TypeAlias = NDArray[np.intp]


class Run(NamedTuple):
    """`size` evenly spaced, rising indices on one axis, which go to the places from `at` on."""

    axis: int
    start: int
    step: int
    size: int
    at: int = 0

    @property
    def last(self) -> int:
        """The highest index."""
        return self.start + (self.size - 1) * self.step


class Points(NamedTuple):
    """Points with one coordinate for each of `axes`, in any order, which go to the places `at`."""

    axes: tuple[int, ...]
    coordinates: tuple[Indices, ...]
    at: Indices

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self.at)


# The outer product of its parts, which cover each axis once and are ordered by their first axis.
Region: TypeAlias = tuple[Run | Points, ...]


def box(starts: Iterable[int], stops: Iterable[int]) -> tuple[Run, ...]:
    """The region between two corners."""
    return tuple(Run(axis, a, 1, max(b - a, 0)) for axis, (a, b) in enumerate(zip(starts, stops)))


def fits(region: Region, shape: tuple[int, ...]) -> bool:
    """Whether a region that is not empty lies within `shape`."""
    return all(
        part.last < shape[part.axis]
        if isinstance(part, Run)
        else all(values.max() < shape[axis] for axis, values in zip(part.axes, part.coordinates))
        for part in region
    )
