"""Plans: a region, cut into batches of chunks that are each fetched, decoded and copied as one.

The chunks of a batch are decoded into a stack, an array of shape (chunks, *chunk shape). A few NumPy
calls then move the wanted elements between the stack and the caller's array, however many chunks it has.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from zarr.indexing.grid import FixedDimension
from zarr.indexing.region import Region, Run
from zarr.indexing.spans import Dimension, Move, PointSpan, RunSpan, Span
from zarr.types import Shape


class Batch:
    """The chunks that a region touches: the outer product of one span for each of its parts."""

    __slots__ = ("count", "dimensions", "spans")

    def __init__(self, spans: Sequence[Span], dimensions: Sequence[Dimension]) -> None:
        self.spans, self.dimensions = spans, dimensions
        self.count: int = math.prod([len(span.chunks) for span in spans])

    @property
    def whole(self) -> bool:
        """Whether every element of every chunk is wanted."""
        return all([span.whole for span in self.spans])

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
        if all([type(span) is RunSpan for span in spans]):
            return list(itertools.product(*[span.chunks for span in spans]))
        axes = [axis for span in spans for axis in _axes(span)]
        rows = [[[c] for c in s.chunks] if isinstance(s, RunSpan) else s.chunks.tolist() for s in spans]
        joined = rows[0] if len(rows) == 1 else [[*itertools.chain(*row)] for row in itertools.product(*rows)]
        if axes == sorted(axes):
            return list(map(tuple, joined))
        order = sorted(range(len(axes)), key=axes.__getitem__)
        return [tuple(row[i] for i in order) for row in joined]

    def positions(self, strides: Shape) -> list[int]:
        """Like `coordinates`, but as positions in a flat grid with these strides."""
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
        """For a batch of one chunk, the region counted from that chunk's corner."""
        return tuple([span.local() for span in self.spans])

    def gather(self, stack: NDArray[Any], array: NDArray[Any]) -> None:
        """Copy the wanted elements from the stack to their places in the caller's array."""
        for window, in_window, chunks, in_chunks in self._pairs(stack, array):
            window[in_window] = chunks[in_chunks]

    def scatter(self, array: NDArray[Any], stack: NDArray[Any]) -> None:
        """Copy the wanted elements from the caller's array to their places in the stack."""
        for window, in_window, chunks, in_chunks in self._pairs(stack, array):
            chunks[in_chunks] = window[in_window]

    def as_stack(self, array: NDArray[Any], chunk_shape: Shape) -> NDArray[Any] | None:
        """A view of the caller's array that is the stack, if the chunks are whole and lie there in a row."""
        if not self.whole or any([len(span.chunks) > 1 for span in self.spans[1:]]):
            return None
        runs: list[Any] = [span.part for span in self.spans]
        in_array: Any = (*[slice(run.at, run.at + run.size) for run in runs], ...)
        window: NDArray[Any] = array[in_array]
        return window.reshape(self.count, *chunk_shape) if window.flags.c_contiguous else None

    def _pairs(self, stack: NDArray[Any], array: NDArray[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
        ndim = array.ndim
        if self.count == 1 and all([type(span) is RunSpan for span in self.spans]):
            runs: list[Any] = [span.local() for span in self.spans]
            in_array = (*[slice(at, at + size) for _, _, _, size, at in runs], ...)
            in_stack = (0, *[slice(a, a + (size - 1) * step + 1, step) for _, a, step, size, _ in runs], ...)
            yield array, in_array, stack, in_stack
            return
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
