"""Choosing the blocks in which values move from one chunking to another. Pure: no I/O."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from zarr.indexing.grid import ChunkGrid
from zarr.typedefs import Shape

# A task holds its block, and at worst as much again of decoded chunks and of encoded ones.
_COPIES = 3
# A larger block is no faster, and more is lost when it is interrupted.
_AMPLE_BYTES = 64 << 20
# Decoding the source this often costs about as much as going through an intermediate.
_MOST_READS = 2.0
# To keep what an interrupted copy has done, it is worth decoding the rest this often.
_MOST_PARTS = 8


def plan_passes(
    shape: Shape, source: Shape, dest: Shape, item_size: int, max_mem: int, read_once: bool = False
) -> list[Shape]:
    """The shape of the blocks: one for a direct copy, or two, for into and out of an intermediate.

    `source` is what is decoded at once, and `dest` what is stored at once. A block never
    writes part of the latter, and with `read_once` never reads part of the former. Raises ValueError
    if either does not fit in `max_mem`.
    """
    source, dest = (tuple(max(min(pair), 1) for pair in zip(unit, shape)) for unit in (source, dest))
    most = max_mem // (_COPIES * item_size)
    if math.prod(largest := max(source, dest, key=math.prod)) > most:
        raise ValueError(
            f"A chunk, shard or strip of shape {largest} needs max_mem="
            f"{math.prod(largest) * item_size * _COPIES} bytes, but it is {max_mem}. Raise it, or use "
            "smaller ones."
        )
    ample = min(most, _AMPLE_BYTES // item_size)
    written = _widened(shape, _grown(shape, dest, source, most), ample)
    if math.prod(map(_reads, shape, written, source)) <= (1 if read_once else _MOST_READS):
        return [written]
    return [_widened(shape, _grown(shape, source, dest, most), ample), written]


def plan_parts(block: Shape, whole: Shape, other: Shape, item_size: int, max_mem: int) -> Shape | None:
    """The parts in which a block moves that was planned for more memory. None if it is better planned anew.

    A part consists of `whole` units, and may cut through the `other` ones.
    """
    if math.prod(block) * item_size * _COPIES <= max_mem:
        return block
    try:
        *detour, part = plan_passes(block, other, whole, item_size, max_mem)
    except ValueError:
        return None
    return None if detour and math.prod(block) > _MOST_PARTS * math.prod(part) else part


def parts_of(starts: Shape, stops: Shape, part: Shape) -> list[tuple[Shape, Shape]]:
    """Where each part of a block starts and stops."""
    corners = itertools.product(*map(range, starts, stops, part))
    return [(at, tuple(min(a + n, stop) for a, n, stop in zip(at, part, stops))) for at in corners]


def _reads(extent: int, block: int, chunk: int) -> float:
    """Along one axis, how many blocks a chunk is in, on average."""
    blocks, chunks, shared = (-(-extent // n) for n in (block, chunk, math.lcm(block, chunk)))
    return (blocks + chunks - shared) / chunks if extent else 1.0


def _grown(shape: Shape, unit: Shape, other: Shape, most: int) -> Shape:
    """Whole units, up to `most` values, that cut through as few of the `other` chunks as possible."""
    aligned = [min(math.lcm(a, b), max(extent, 1)) for extent, a, b in zip(shape, unit, other)]
    block = list(unit)
    growing = set(range(len(shape)))
    while growing and math.prod(aligned) > most:
        axis = max(sorted(growing), key=lambda axis: _reads(shape[axis], block[axis], other[axis]))
        budget = most // (math.prod(block) // block[axis])
        wanted = min(2 * block[axis], aligned[axis])
        length = wanted if wanted <= budget else budget - budget % unit[axis]
        if length <= block[axis]:
            growing.remove(axis)
        block[axis] = max(block[axis], length)
    return tuple(aligned if math.prod(aligned) <= most else block)


def _widened(shape: Shape, block: Shape, most: int) -> Shape:
    """Several blocks side by side, up to `most` values. The last axes go first: they are contiguous."""
    lengths = list(block)
    for axis in reversed(range(len(shape))):
        lengths[axis] = min(lengths[axis] * max(most // math.prod(lengths), 1), max(shape[axis], 1))
    return tuple(lengths)


def common_edges(extent: int, first: int, second: int) -> list[int]:
    """The lengths of the pieces of an axis that is cut into blocks of both these lengths."""
    cuts = sorted({*range(0, extent, first), *range(0, extent, second), extent})
    return [stop - start for start, stop in itertools.pairwise(cuts)]


class Blocks:
    """The blocks of an array that have values, numbered in C order.

    Args:
        shape: The array's.
        block: The shape of a block.
        stored: Grids, each with the places in it that have values. None if all may have.
    """

    def __init__(
        self, shape: Shape, block: Shape, stored: Iterable[tuple[ChunkGrid, Iterable[Shape]]] | None
    ) -> None:
        self._shape, self._block = shape, block
        self._counts = [-(-extent // length) for extent, length in zip(shape, block)]
        self._places = (
            None if stored is None else sorted({p for pair in stored for p in self._touched(*pair)})
        )
        self.count = math.prod(self._counts) if self._places is None else len(self._places)

    def _touched(self, grid: ChunkGrid, places: Iterable[Shape]) -> set[Shape]:
        def span(axis: int, chunk: int) -> range:
            dimension, length = grid.dimensions[axis], self._block[axis]
            start = dimension.chunk_offset(chunk)
            return range(start // length, (start + dimension.data_size(chunk) - 1) // length + 1)

        spans = {tuple(itertools.starmap(span, enumerate(place))) for place in places}
        return {place for ranges in spans for place in itertools.product(*ranges)}

    def corners(self, number: int) -> tuple[Shape, Shape]:
        """Where a block starts and stops."""
        place = unravel(number, self._counts) if self._places is None else self._places[number]
        starts = tuple(i * length for i, length in zip(place, self._block))
        return starts, tuple(min(a + n, extent) for a, n, extent in zip(starts, self._block, self._shape))


def unravel(number: int, counts: Sequence[int]) -> Shape:
    """The place in a grid that has this number in C order. The grid may be too large for NumPy."""
    place = []
    for count in reversed(counts):
        number, index = divmod(number, count)
        place.append(index)
    return tuple(reversed(place))
