"""The order of an epoch, worked out without reading anything.

The first axis is cut between chunks into *blocks*. These are put in order, and each part of the epoch takes
an equal stretch of that order. A *window* is as many of a part's blocks as one buffer holds. Its rows are
given out in an order of their own, and a batch may take rows from several windows.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.indexing.grid import FixedDimension

Rows: TypeAlias = NDArray[np.int64]
# Chunks of one length, or else the first row of each chunk and the number of rows.
Axis: TypeAlias = FixedDimension | Rows

# These two bound the memory that the order of the blocks, and the plan for reading a window, take.
_MOST_BLOCKS = 1 << 19
_MOST_IN_WINDOW = 1 << 12
# Blocks are made longer to suit a second array only while this many still fit in the buffers.
_FEWEST_TO_MIX = 64
# For each row of a shuffled window: its place in the order, its number, and a step on the way to that.
_ORDER_BYTES = 24


class Column(NamedTuple):
    """What the order depends on of one array: the chunks along its first axis, and the size of a row."""

    axis: Axis
    row_bytes: int


class Blocks(NamedTuple):
    """How an epoch fits in memory.

    Attributes:
        edges: The first row of each block, and the number of rows.
        kept: The positions of the small arrays that are read whole, since blocks would cut their chunks.
        max_rows: How many rows all buffers together may hold.
    """

    edges: Rows
    kept: frozenset[int]
    max_rows: int


class Window(NamedTuple):
    """Ranges of rows, in rising order, and how many rows of the part come before them."""

    number: int
    starts: Rows
    stops: Rows
    first: int
    size: int

    def rows(self) -> Rows:
        """The number of each of its rows."""
        lengths = self.stops - self.starts
        rows: Rows = np.repeat(self.stops - np.cumsum(lengths), lengths)
        rows += np.arange(self.size)
        return rows


def cut_into_blocks(columns: Sequence[Column], max_mem: int, shuffle: bool) -> Blocks:
    """Blocks that follow the chunks of the largest array, and those of the others where memory allows."""
    largest, *others = sorted(range(len(columns)), key=lambda at: -columns[at].row_bytes)
    edges = _chunk_edges(columns[largest].axis)
    count = int(edges[-1])
    row_bytes = sum(column.row_bytes for column in columns) + shuffle * _ORDER_BYTES
    free, kept = max_mem, set()
    for at in others:
        axis, nbytes = columns[at].axis, columns[at].row_bytes * count
        cuts = edges % axis.size != 0 if isinstance(axis, FixedDimension) else ~np.isin(edges, axis)
        shared = edges[~cuts | (edges == count)]
        if len(shared) == len(edges):
            continue
        if free - nbytes >= max_mem * 3 // 4:
            free, row_bytes = free - nbytes, row_bytes - columns[at].row_bytes
            kept.add(at)
        elif _longest(shared) * row_bytes * (_FEWEST_TO_MIX if shuffle else 1) <= free:
            edges = shared
    max_rows = max(free // max(row_bytes, 1), 1)
    return Blocks(_no_longer_than(max_rows, edges), frozenset(kept), max_rows)


def _chunk_edges(axis: Axis) -> Rows:
    if isinstance(axis, FixedDimension):
        together = max(-(-axis.nchunks // _MOST_BLOCKS), 1)
        return np.append(np.arange(0, axis.extent, axis.size * together, dtype=np.int64), axis.extent)
    return np.append(axis[: -1 : -(-len(axis) // _MOST_BLOCKS)], axis[-1])


def _longest(edges: Rows) -> int:
    return int(np.diff(edges).max(initial=1))


def _no_longer_than(most: int, edges: Rows) -> Rows:
    lengths = np.diff(edges)
    pieces = -(-lengths // most)
    block = np.repeat(np.arange(len(lengths)), pieces)
    piece = np.arange(len(block)) - (np.cumsum(pieces) - pieces)[block]
    return np.append(edges[block] + piece * lengths[block] // pieces[block], edges[-1])


class Schedule:
    """The windows and the batches of one part of an epoch.

    Args:
        blocks: From `cut_into_blocks`.
        seed: The entropy of a `numpy.random.SeedSequence`, or None to keep the stored order.

    Attributes:
        count: The number of batches, which is the same for all parts.
        buffers: 2 if a window can be read while the one before is in use, and otherwise 1.
        capacity: The most rows in a window.

    Raises:
        ValueError: The parts cannot have the same number of batches.
    """

    def __init__(
        self,
        blocks: Blocks,
        batch_size: int,
        seed: int | Sequence[int] | None,
        part: tuple[int, int],
        drop_last: bool,
    ) -> None:
        self._edges, self._batch_size, self._seed = blocks.edges, batch_size, seed
        (self._rank, world), total = part, int(blocks.edges[-1])
        self._begin = total * self._rank // world
        self._size = total * (self._rank + 1) // world - self._begin
        fewest, most = total // world, -(-total // world)
        self.count = fewest // batch_size if drop_last else -(-most // batch_size)
        if self.count > fewest:
            raise ValueError(
                f"{total} rows cannot be shared among {world} parts with the same number of batches of at "
                f"most {batch_size}. Pass drop_last=True, a larger batch_size, or fewer parts."
            )
        overlaps = self._size > blocks.max_rows >= 2 * _longest(blocks.edges)
        self.buffers = 2 if overlaps else 1
        self.capacity = min(blocks.max_rows // self.buffers, self._size)

    @property
    def blocks_mixed(self) -> float | None:
        """About how many blocks the rows of a window come from. None if one window holds the whole part."""
        if self.capacity == self._size:
            return None
        lengths = np.diff(self._edges).astype(float)
        # The length of the block that a row chosen at random is in.
        return float(max(self.capacity * lengths.sum() // (lengths @ lengths), 1))

    def rows_before(self, batch: int) -> int:
        """How many rows the earlier batches hold. A part that is a row short saves one for its last."""
        return min(batch * self._batch_size, self._size - (self.count - batch))

    def _random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=purpose))

    def order(self, window: Window) -> Rows | None:
        """The order in which a window's rows are given out. None for that in which they are stored."""
        return (
            None if self._seed is None else self._random(self._rank, window.number).permutation(window.size)
        )

    def windows(self, first_batch: int) -> Iterator[Window]:
        """Those that hold rows of this batch or of later ones."""
        starts, ends = self._blocks()
        lengths = np.diff(ends, prepend=0)
        wanted = range(self.rows_before(first_batch), self.rows_before(self.count))
        is_one_range = self._seed is None or self.capacity == self._edges[-1]
        number = block = first = 0
        while first < wanted.stop:
            # Windows are of about equal size, since a small last window would be poorly mixed.
            left = self._size - first
            even = left // -(-left // self.capacity)
            end = min(
                int(np.searchsorted(ends, first + even)) + 1,
                int(np.searchsorted(ends, first + self.capacity, "right")),
                len(ends) if is_one_range else block + _MOST_IN_WINDOW,
            )
            size = int(ends[end - 1]) - first
            if first + size > wanted.start:
                yield Window(number, *_joined(starts[block:end], lengths[block:end]), first, size)
            number, block, first = number + 1, end, first + size

    def _blocks(self) -> tuple[Rows, Rows]:
        """The first row of each of the part's blocks, and how many of the part's rows it completes."""
        starts, lengths = self._edges[:-1], np.diff(self._edges)
        if self._seed is not None:
            order = self._random().permutation(len(starts))
            starts, lengths = starts[order], lengths[order]
        ends = np.cumsum(lengths) - self._begin
        mine = (ends > 0) & (ends - lengths < self._size)
        return (starts + np.maximum(lengths - ends, 0))[mine], np.minimum(ends, self._size)[mine]


def _joined(starts: Rows, lengths: Rows) -> tuple[Rows, Rows]:
    """The starts and stops of the fewest ranges that hold these."""
    order = np.argsort(starts)
    starts, stops = starts[order], (starts + lengths)[order]
    apart = starts[1:] != stops[:-1]
    return starts[np.append(True, apart)], stops[np.append(apart, True)]
