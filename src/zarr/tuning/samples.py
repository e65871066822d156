"""Taking a few pieces of an array that stand for its future chunks, at a bounded cost."""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.runtime.cancel import checkpoint
from zarr.typedefs import Shape

# Compressors look no further back than _LARGEST_PIECE. The pieces of a sample come to about _SAMPLE_BYTES.
_LARGEST_PIECE, _SAMPLE_BYTES = 2 << 20, 4 << 20
_FEWEST_PIECES, _MOST_PIECES, MOST_TRIES = 3, 16, 64
# How many bytes of the source may be decoded for one piece, and for all. One chunk always may be, whatever
# its size.
_DECODED_FOR_A_PIECE, _DECODED_IN_ALL = 32 << 20, 256 << 20


class Sampled(NamedTuple):
    """An array to take pieces of.

    Attributes:
        read: Gives the values between two corners.
        shape: The array's.
        unit: The shape that is decoded at once: its present chunks, or ones.
        item_size: The memory of one value.
        corners: Where units start that are known to hold values. None if any may.
    """

    read: Callable[[Shape, Shape], NDArray[Any]]
    shape: Shape
    unit: Shape
    item_size: int
    corners: Iterable[Shape] | None = None


def spread(counts: Shape, most: int = MOST_TRIES) -> Iterator[Shape]:
    """Up to `most` places of a grid, each once. However few are taken, they lie far apart."""
    total = math.prod(counts)
    # Steps of the golden ratio.
    step = total * 618_034 // 1_000_000 + 1
    while math.gcd(step, total) > 1:
        step += 1
    for number in range(min(total, most)):
        at, place = (total // 2 + number * step) % total, []
        for count in reversed(counts):
            at, index = divmod(at, count)
            place.append(index)
        yield tuple(reversed(place))


def take_pieces(
    source: Sampled, chunks: Shape, is_empty: Callable[[NDArray[Any]], bool]
) -> list[NDArray[Any]]:
    """Pieces of one shape, and of about the size of `chunks`. The same source gives the same ones."""
    if not source.shape or 0 in source.shape:
        return []
    piece = list(map(min, chunks, source.shape))
    while math.prod(piece) * source.item_size > _LARGEST_PIECE and max(piece) > 1:
        axis = next(axis for axis, side in enumerate(piece) if side > 1)
        piece[axis] = -(-piece[axis] // 2)
    tile, repeats = _affordable(source, piece)
    block = list(map(operator.mul, tile, repeats))
    cell = tuple(map(max, block, source.unit))
    corners = source.corners
    if corners is None:
        counts = tuple(-(-length // side) for length, side in zip(source.shape, cell))
        corners = (tuple(map(operator.mul, place, cell)) for place in spread(counts))
    shortened = max(range(len(piece)), key=lambda axis: piece[axis] / tile[axis])
    pieces: list[NDArray[Any]] = []
    chance, seen = random.Random(0), set()
    for corner in corners:
        checkpoint()
        axes = zip(corner, block, cell, source.shape)
        starts = tuple(
            min(at // side * side + n * chance.randrange(side // n), end - n) for at, n, side, end in axes
        )
        if starts in seen:
            continue
        seen.add(starts)
        if not is_empty(values := source.read(starts, tuple(map(operator.add, starts, block)))):
            for axis, count in enumerate(repeats):
                values = np.concatenate(np.split(values, count, axis), shortened) if count > 1 else values
            pieces.append(values)
        is_enough = (
            len(pieces) >= _FEWEST_PIECES and len(pieces) * values.size * source.item_size >= _SAMPLE_BYTES
        )
        if is_enough or len(pieces) == _MOST_PIECES or len(seen) * _decoded(source, block) >= _DECODED_IN_ALL:
            break
    return pieces


def _decoded(source: Sampled, box: list[int]) -> int:
    return math.prod(-(-n // side) * side for n, side in zip(box, source.unit)) * source.item_size


def _affordable(source: Sampled, piece: list[int]) -> tuple[list[int], list[int]]:
    """As much of a piece as can be read at once, and how many such tiles along each axis make up its size.

    A chunk of time series would take every one of the present chunks of maps. Short series from a few of
    them, joined end to end, compress much as it would.
    """
    tile, repeats = list(piece), [1] * len(piece)
    while _decoded(source, tile) > _DECODED_FOR_A_PIECE:
        axis = max(range(len(tile)), key=lambda axis: tile[axis] / source.unit[axis])
        if tile[axis] <= source.unit[axis]:
            break
        tile[axis] = max(tile[axis] // 2, source.unit[axis])
    for axis in reversed(range(len(tile))):
        missing = math.prod(piece) // (math.prod(tile) * math.prod(repeats))
        repeats[axis] = max(min(missing, min(source.unit[axis], source.shape[axis]) // tile[axis]), 1)
    return tile, repeats
