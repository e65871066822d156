"""Plans: a region, cut into batches of chunks that are each fetched, decoded and copied as one.

The chunks of a batch are decoded into a stack, an array of shape (chunks, *chunk shape). A few NumPy
calls then move the wanted elements between the stack and the caller's array, however many chunks it has.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from zarr.indexing.copying import copy_rows
from zarr.indexing.grid import FixedDimension
from zarr.indexing.region import Region, Run
from zarr.indexing.spans import Dimension, Move, PointSpan, RunSpan, Span
from zarr.types import Shape


class Batch:
    """The chunks that a region touches: the outer product of one span for each of its parts."""

    __slots__ = ("count", "dimensions", "runs", "spans", "whole")

    def __init__(self, spans: Sequence[Span], dimensions: Sequence[Dimension]) -> None:
        self.spans, self.dimensions = spans, dimensions
        count, whole, has_points = 1, True, False
        for span in spans:
            count *= len(span.chunks)
            if not span.whole:
                whole = False
                has_points = has_points or type(span) is PointSpan
        self.count = count
        # Whether every element of every chunk is wanted.
        self.whole = whole
        # The spans again, unless one of them is of points.
        self.runs: Sequence[RunSpan] | None = None if has_points else spans  # type: ignore[assignment]

    @property
    def is_row(self) -> bool:
        """Whether this is a batch of runs whose chunks lie side by side along the last axis."""
        return bool(self.runs) and len(self.spans[-1].chunks) == self.count

    def edges_apart(self) -> list[Batch]:
        """This batch as several, so that whole chunks come first, and apart from partly wanted ones."""
        if self.whole or self.count == 1:
            return [self]
        choices: list[Sequence[Span]] = [span.ends_apart() for span in self.spans]
        parts = [Batch(spans, self.dimensions) for spans in itertools.product(*choices)]
        return sorted(parts, key=lambda part: not part.whole)

    def cut(self, most: int) -> Iterator[Batch]:
        """Batches of at most `most` chunks of one shape, lazily, in C order."""
        if self.count == 1:
            return iter([self])
        if not all([type(dimension) is FixedDimension for dimension in self.dimensions]):
            most = 1
        if self.count <= most:
            return iter([self])
        lengths = []
        for span in reversed(self.spans):
            lengths.append(_even(len(span.chunks), most))
            most //= lengths[-1]
        lengths.reverse()
        return (Batch(spans, self.dimensions) for spans in _lazy_product(self.spans, lengths))

    def first(self) -> Shape:
        """Where the first chunk is in the grid."""
        if self.runs is not None:
            return tuple([span.chunks[0] for span in self.runs])
        coordinates = [0] * len(self.dimensions)
        for span in self.spans:
            if isinstance(span, RunSpan):
                coordinates[span.part.axis] = span.chunks[0]
            else:
                for axis, chunk in zip(span.part.axes, span.chunks[0].tolist()):
                    coordinates[axis] = chunk
        return tuple(coordinates)

    def coordinates(self) -> list[Shape]:
        """Where each chunk is in the grid, in the order of the stack."""
        spans = self.spans
        if self.runs is not None:
            return list(itertools.product(*[span.chunks for span in self.runs]))
        axes = [axis for span in spans for axis in _axes(span)]
        rows = [[[c] for c in s.chunks] if isinstance(s, RunSpan) else s.chunks.tolist() for s in spans]
        joined = rows[0] if len(rows) == 1 else [[*itertools.chain(*row)] for row in itertools.product(*rows)]
        if axes == sorted(axes):
            return list(map(tuple, joined))
        order = sorted(range(len(axes)), key=axes.__getitem__)
        return [tuple(row[i] for i in order) for row in joined]

    def positions(self, strides: Shape) -> list[int]:
        """Like `coordinates`, but as positions in a flat grid with these strides."""
        if self.count == 1 and self.runs is not None:
            return [sum([span.chunks[0] * stride for span, stride in zip(self.runs, strides)])]
        positions = [0]
        for span in self.spans:
            if isinstance(span, RunSpan):
                stride = strides[span.part.axis]
                steps = [chunk * stride for chunk in span.chunks]
            else:
                steps = (span.chunks @ [strides[axis] for axis in span.part.axes]).tolist()
            positions = [position + step for position in positions for step in steps]
        return positions

    def local_region(self) -> Region:
        """For one chunk, or a batch of runs, the region counted from the first chunk's corner."""
        return tuple([span.local() for span in self.spans])

    def corners(self) -> tuple[list[int], list[int]]:
        """The lowest and the highest index of `local_region` along each axis."""
        lows, highs = [0] * len(self.dimensions), [0] * len(self.dimensions)
        for part in self.local_region():
            if isinstance(part, Run):
                lows[part.axis], highs[part.axis] = part.start, part.last
            else:
                for axis, values in zip(part.axes, part.coordinates):
                    lows[axis], highs[axis] = int(values.min()), int(values.max())
        return lows, highs

    def cells(self) -> Iterable[tuple[Any, Any]]:
        """For a batch of runs, each chunk's window in the caller's array, and what is wanted of the chunk."""
        assert self.runs is not None
        windows, insides = zip(*[span.cells() for span in self.runs])
        return zip(itertools.product(*windows), itertools.product(*insides))

    def gather(self, stack: NDArray[Any], array: NDArray[Any]) -> None:
        """Copy the wanted elements from the stack to their places in the caller's array."""
        for window, in_window, chunks, in_chunks in self._pairs(stack, array):
            if self.runs is None:
                window[in_window] = chunks[in_chunks]
            else:
                copy_rows(chunks[in_chunks], window[in_window])

    def scatter(self, array: NDArray[Any], stack: NDArray[Any]) -> None:
        """Copy the wanted elements from the caller's array to their places in the stack."""
        for window, in_window, chunks, in_chunks in self._pairs(stack, array):
            if self.runs is None:
                chunks[in_chunks] = window[in_window]
            else:
                copy_rows(window[in_window], chunks[in_chunks])

    def as_stack(self, array: NDArray[Any], chunk_shape: Shape) -> NDArray[Any] | None:
        """A view of the caller's array that is the stack, if the chunks are whole and lie there in a row."""
        if not self.whole or self.runs is None or (self.runs and len(self.runs[0].chunks) != self.count):
            return None
        in_array: Any = (*[span.window for span in self.runs], ...)
        window: NDArray[Any] = array[in_array]
        return window.reshape(self.count, *chunk_shape) if window.flags.c_contiguous else None

    def _pairs(self, stack: NDArray[Any], array: NDArray[Any]) -> Iterable[tuple[Any, Any, Any, Any]]:
        if self.count > 1 or self.runs is None:
            return self._pairs_by_moves(stack, array)
        in_array = (*[span.window for span in self.runs], ...)
        return ((array, in_array, stack, (0, *[span.inside for span in self.runs], ...)),)

    def _pairs_by_moves(
        self, stack: NDArray[Any], array: NDArray[Any]
    ) -> Iterator[tuple[Any, Any, Any, Any]]:
        ndim = array.ndim
        counts = [1] * ndim
        choices: list[list[Move]] = [[]] * ndim
        point_spans = [span for span in self.spans if isinstance(span, PointSpan)]
        for span in self.spans:
            counts[_axes(span)[0]] = len(span.chunks)
            if isinstance(span, RunSpan):
                choices[span.part.axis] = span.moves()
                continue
            spread = tuple(-1 if other is span else 1 for other in point_spans)
            for axis, move in zip(span.part.axes, span.moves(array.shape, spread)):
                choices[axis] = [move]
        chunks = stack.reshape(*counts, *stack.shape[1:]).transpose(_interleaved(ndim))
        for moves in itertools.product(*choices):
            window, pairs, in_window, in_chunks = zip(*moves)
            yield array[window].reshape(sum(pairs, ())), sum(in_window, ()), chunks, sum(in_chunks, ())


def plan(region: Region, dimensions: Sequence[Dimension]) -> Batch:
    """All the chunks that a region touches, which must not be empty. `cut` makes batches of it."""
    return Batch(
        [
            RunSpan(part, dimensions[part.axis]) if isinstance(part, Run) else PointSpan(part, dimensions)
            for part in region
        ],
        dimensions,
    )


def _axes(span: Span) -> tuple[int, ...]:
    return (span.part.axis,) if isinstance(span, RunSpan) else span.part.axes


def _even(count: int, most: int) -> int:
    """The length of the pieces when `count` is cut into the fewest even ones of at most `most`."""
    pieces = -(-count // most)
    return -(-count // pieces)


def _lazy_product(spans: Sequence[Span], lengths: Sequence[int]) -> Iterator[tuple[Span, ...]]:
    """Like `itertools.product` of the cut spans, but it never holds a long axis in memory."""
    if all(len(span.chunks) <= 1024 * most for span, most in zip(spans, lengths)):
        return itertools.product(*[span.cut(most) for span, most in zip(spans, lengths)])
    return (
        (head, *rest) for head in spans[0].cut(lengths[0]) for rest in _lazy_product(spans[1:], lengths[1:])
    )


@functools.cache
def _interleaved(ndim: int) -> Shape:
    return tuple(axis + half for axis in range(ndim) for half in (0, ndim))
