"""The rows of an epoch: which array each lies in, and how ranges of them are read."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from zarr.engine.engine import Engine
from zarr.indexing.grid import Dimension, FixedDimension
from zarr.indexing.region import Points, Region, Run
from zarr.loading.reads import Reads
from zarr.loading.schedule import Column, Rows, Window
from zarr.typedefs import Shape

# Ranges up to this size are read as one list of rows. That copies them once more, but spares a plan for each.
_MOST_LISTED_ROWS, _MOST_LISTED_BYTES = 128, 64 << 10


class Part(Protocol):
    """Rows that lie one after the other in one array."""

    @property
    def length(self) -> int:
        """How many there are."""

    def chunk_starts(self) -> Rows:
        """The first row of each chunk, from 0 on."""

    def plan(self, rows: slice | Rows, out: NDArray[Any], reads: Reads) -> None:
        """Have a range or a list of rows put in `out`, which is contiguous."""


def chunk_starts(chunks: Dimension, first: int, length: int) -> Rows:
    """Where chunks begin among `length` rows from the row `first` on, counted from that one."""
    if isinstance(chunks, FixedDimension):
        starts = np.arange(-(first % chunks.size), length, chunks.size, dtype=np.int64)
    else:
        starts = (
            chunks.offsets[chunks.index_to_chunk(first) : chunks.index_to_chunk(first + length - 1) + 1]
            - first
        )
    return np.maximum(starts, 0)


class ArrayPart(NamedTuple):
    """Rows of a stored array from the row `first` on. `others` is what they have of its other axes."""

    engine: Engine
    chunks: Dimension
    first: int
    length: int
    others: Region

    def chunk_starts(self) -> Rows:
        """See `Part`."""
        return chunk_starts(self.chunks, self.first, self.length)

    def plan(self, rows: slice | Rows, out: NDArray[Any], reads: Reads) -> None:
        """See `Part`."""
        if out.ndim != 1 + len(self.others):
            out = out.reshape(len(out), *(part.size for part in self.others))
        if isinstance(rows, slice):
            reads.add(self.engine, (Run(0, self.first + rows.start, 1, len(out)), *self.others), out)
        else:
            reads.add(
                self.engine, (Points((0,), (self.first + rows,), np.arange(len(out))), *self.others), out
            )


@dataclasses.dataclass(eq=False)
class StoredRows:
    """The rows of an array or a view.

    Attributes:
        parts: They lie end to end.
        picked: For each row, its number among those of the parts. None if it has them all, in order.
        shape: That of all rows together.
        dtype: The type in which they are read.
        cast: The type in which they are given out.
        chunk_bytes: The decoded size of the largest chunk.
    """

    parts: Sequence[Part]
    picked: Rows | None
    shape: Shape
    dtype: np.dtype[Any]
    cast: np.dtype[Any]
    chunk_bytes: int

    @functools.cached_property
    def _offsets(self) -> Rows:
        return np.cumsum([0, *(part.length for part in self.parts)], dtype=np.int64)

    @property
    def row_bytes(self) -> int:
        """The size of one row, as it is read."""
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def column(self) -> Column:
        """Where one chunk's rows end and another's begin."""
        first, count = next(iter(self.parts), None), self.shape[0]
        is_one_array = self.picked is None and len(self.parts) == 1
        chunks = first.chunks if is_one_array and isinstance(first, ArrayPart) and not first.first else None
        if isinstance(chunks, FixedDimension):
            return Column(FixedDimension(chunks.size, count), self.row_bytes)
        if not count:
            return Column(FixedDimension(1, 0), self.row_bytes)
        starts = np.concatenate([part.chunk_starts() + at for part, at in zip(self.parts, self._offsets)])
        if self.picked is not None:
            starts = np.flatnonzero(np.diff(np.searchsorted(starts, self.picked, "right"), prepend=0))
        return Column(np.append(starts, count), self.row_bytes)

    def stored_order(self) -> Rows | None:
        """The order that brings the rows of each chunk together. None if they are in it."""
        return None if self.picked is None else _sorting(self.picked)

    def reordered(self, order: Rows) -> StoredRows:
        """The same rows in another order."""
        return dataclasses.replace(self, picked=order if self.picked is None else self.picked[order])

    def plan(self, window: Window, buffer: NDArray[Any], reads: Reads) -> Rows | None:
        """Have a window's rows put in a buffer. Returns where each will be, or None if in their order."""
        count = len(window.starts)
        are_short = window.size <= count * _MOST_LISTED_ROWS
        are_small = window.size * self.row_bytes <= count * _MOST_LISTED_BYTES
        if self.picked is None and not (count > 1 and are_short and are_small):
            self._plan_ranges(window.starts, window.stops, buffer, reads)
            return None
        rows = window.rows() if self.picked is None else self.picked[window.rows()]
        order = _sorting(rows)
        rows = rows if order is None else rows[order]
        ends = np.searchsorted(rows, self._offsets).tolist()
        for part, offset, start, stop in zip(self.parts, self._offsets, ends, ends[1:]):
            if start < stop:
                part.plan(rows[start:stop] - offset, buffer[start:stop], reads)
        return None if order is None else _sorting(order)

    def _plan_ranges(self, starts: Rows, stops: Rows, buffer: NDArray[Any], reads: Reads) -> None:
        offsets, at = self._offsets.tolist(), 0
        numbers = np.searchsorted(self._offsets, starts, "right") - 1
        for start, stop, number in zip(starts.tolist(), stops.tolist(), numbers.tolist()):
            while start < stop:
                end, offset = min(stop, offsets[number + 1]), offsets[number]
                self.parts[number].plan(
                    slice(start - offset, end - offset), buffer[at : at + end - start], reads
                )
                start, at, number = end, at + end - start, number + 1


def _sorting(rows: Rows) -> Rows | None:
    """The stable order that sorts rows, on which all parts of an epoch agree. None if they are sorted."""
    if not (rows[1:] < rows[:-1]).any():
        return None
    bits = len(rows).bit_length()
    if int(rows.max()).bit_length() + bits > 63:
        return np.argsort(rows, kind="stable")
    # Sorting numbers that carry their position is several times as fast as a stable `argsort`.
    order: Rows = np.sort(rows << bits | np.arange(len(rows))) & (1 << bits) - 1
    return order
