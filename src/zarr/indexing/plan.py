"""Plans: which chunks a call touches, which parts of each, and where those are in the caller's arrays.

A plan is cut into batches, which are plans too. The chunks of a batch are decoded into a stack, an array of
shape (chunks, *chunk shape), and the batch moves the wanted elements between that and the caller's arrays.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, product, repeat
from typing import Any

from numpy.typing import NDArray

from zarr.indexing.copying import Part, copy_in, copy_out, copy_picked, copy_rows, fields_of
from zarr.indexing.grid import FixedDimension
from zarr.indexing.region import Region, Run
from zarr.indexing.spans import Dimension, Move, PointSpan, RunSpan, Span
from zarr.typedefs import Shape

# Setting up one copy for many chunks of a stack costs as much as copying this many one by one.
_CHUNKS_PER_COPY, _LEAST_IN_A_ROW = 3, 1 << 16
# A stack is indexed with two axes for each of the array's, and NumPy takes 64 at most.
_MOST_STACKED_AXES = 16


class Plan(ABC):
    """Some of the chunks, or the shards, of a grid, in C order. It is never empty."""

    __slots__ = ()
    count: int
    # The caller's array, or one of them.
    array: Any

    @property
    @abstractmethod
    def size(self) -> int:
        """How many elements are wanted."""

    @property
    @abstractmethod
    def is_box(self) -> bool:
        """Whether the elements are wanted by slices, and so each at most once."""

    @abstractmethod
    def chunks_inside(self, chunk_shape: Shape) -> int:
        """For a plan of shards, about how many of their chunks it touches."""

    @abstractmethod
    def cut(self, most: int) -> Iterator[Plan]:
        """Batches of at most `most` chunks, lazily and in order."""

    @abstractmethod
    def first(self) -> Shape:
        """Where the first chunk is in the grid."""

    @abstractmethod
    def coordinates(self) -> list[Shape]:
        """Where each chunk is in the grid."""

    @abstractmethod
    def positions(self, strides: Shape) -> list[int]:
        """Like `coordinates`, but as positions in a flat grid with these strides."""

    @abstractmethod
    def inside(self, dimensions: Sequence[Dimension]) -> Plan:
        """For one shard, the plan of its chunks."""

    @abstractmethod
    def parts(self) -> Iterable[Any]:
        """For each chunk, the sequence of the parts that are wanted of it."""

    @abstractmethod
    def first_part(self) -> Part:
        """A part that is wanted of the first chunk."""

    @abstractmethod
    def edges_apart(self, chunk_size: int) -> Sequence[Plan]:
        """This plan as several, so that whole chunks come first, and apart from partly wanted ones."""

    def covers(self, chunk_size: int) -> bool:
        """Whether every element is wanted of chunks that have `chunk_size` each."""
        return self.size == self.count * chunk_size and self.is_box

    def gather(self, stack: NDArray[Any]) -> None:
        """Copy the wanted elements from the stack to the caller's arrays."""
        for position, parts in enumerate(self.parts()):
            for part in parts:
                copy_out(stack[position, ...], part)

    def scatter(self, stack: NDArray[Any]) -> None:
        """Copy the wanted elements from the caller's arrays to the stack."""
        for position, parts in enumerate(self.parts()):
            for part in parts:
                copy_in(part, stack[position, ...])

    def fill_around(self, stack: NDArray[Any], fill: NDArray[Any]) -> None:
        """Put `fill` in all of the stack that `scatter` does not write, and perhaps in more."""
        stack[...] = fill

    def as_stack(self, chunk_shape: Shape) -> NDArray[Any] | None:
        """A view of the caller's array that is the stack, if the chunks are whole and lie there in a row."""
        if self.count == 1:
            ((part, *others),) = self.parts()
            if part[3] and not others:
                window: NDArray[Any] = part[0][part[1]]
                if window.shape == chunk_shape and window.flags.c_contiguous:
                    return window[None]
        return None


class Batch(Plan):
    """The plan of one region: the outer product of one span for each of its parts.

    It takes no memory for each chunk, and a few NumPy calls copy a stack however many chunks that has.
    """

    __slots__ = ("array", "count", "dimensions", "runs", "spans", "whole")

    def __init__(self, spans: Sequence[Span], dimensions: Sequence[Dimension], array: Any) -> None:
        self.spans, self.dimensions, self.array = spans, dimensions, array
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
    def size(self) -> int:
        return math.prod([span.part.size for span in self.spans])

    @property
    def is_box(self) -> bool:
        return self.runs is not None

    def covers(self, chunk_size: int) -> bool:
        return self.whole

    def chunks_inside(self, chunk_shape: Shape) -> int:
        touched = 1
        for span in self.spans:
            part = span.part
            if isinstance(part, Run):
                touched *= min(part.size, (part.last - part.start) // chunk_shape[part.axis] + 1)
            else:
                touched *= part.size
        return max(touched, self.count)

    def first_part(self) -> Part:
        ((part,),) = Batch([span.first() for span in self.spans], self.dimensions, self.array).parts()
        return part

    @property
    def is_row(self) -> bool:
        """Whether this is a batch of runs whose chunks lie side by side along the last axis."""
        return bool(self.runs) and len(self.spans[-1].chunks) == self.count

    def edges_apart(self, chunk_size: int) -> list[Batch]:
        if self.whole or self.count == 1:
            return [self]
        choices: list[Sequence[Span]] = [span.ends_apart() for span in self.spans]
        parts = [Batch(spans, self.dimensions, self.array) for spans in product(*choices)]
        return sorted(parts, key=lambda part: not part.whole)

    def cut(self, most: int) -> Iterator[Batch]:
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
        return (Batch(spans, self.dimensions, self.array) for spans in _lazy_product(self.spans, lengths))

    def first(self) -> Shape:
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
        spans = self.spans
        if self.runs is not None:
            return list(product(*[span.chunks for span in self.runs]))
        axes = [axis for span in spans for axis in _axes(span)]
        rows = [[[c] for c in s.chunks] if isinstance(s, RunSpan) else s.chunks.tolist() for s in spans]
        joined = rows[0] if len(rows) == 1 else [[*chain(*row)] for row in product(*rows)]
        if axes == sorted(axes):
            return list(map(tuple, joined))
        order = sorted(range(len(axes)), key=axes.__getitem__)
        return [tuple(row[i] for i in order) for row in joined]

    def positions(self, strides: Shape) -> list[int]:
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

    def inside(self, dimensions: Sequence[Dimension]) -> Batch:
        return Batch([span.inner(dimensions) for span in self.spans], dimensions, self.array)

    def parts(self) -> Iterable[Sequence[Part]]:
        array = self.array
        if not self.spans:
            return [[(array, (...,), (...,), True)]]
        # A list that picks one row of each chunk can also be copied by slices.
        if self.runs is not None or all([span.wants_boxes for span in self.spans]):
            windows, insides = zip(*[span.boxes() for span in self.spans])
            return zip(zip(repeat(array), product(*windows), product(*insides), repeat(True)))
        axes = [axis for span in self.spans for axis in _axes(span)]
        order = sorted(range(len(axes)), key=axes.__getitem__)
        by_span = [
            span.picks(self.spread(span))
            if isinstance(span, PointSpan)
            else [((window,), (inside,)) for window, inside in zip(*span.boxes())]
            for span in self.spans
        ]
        keys = ([sum(items, ()) for items in zip(*cell)] for cell in product(*by_span))
        return [
            ((array, tuple([window[i] for i in order]), tuple([inside[i] for i in order]), False),)
            for window, inside in keys
        ]

    def spread(self, span: PointSpan) -> Shape:
        """The shape in which a span's index arrays form an outer product with those of the others."""
        return tuple([-1 if other is span else 1 for other in self.spans if type(other) is PointSpan])

    def moved_to(self, array: Any) -> Batch:
        """For a box, the same batch for an array that holds just its window."""
        assert self.runs is not None
        spans = [RunSpan(span.part._replace(at=0), span.dimension, span.chunks) for span in self.runs]
        return Batch(spans, self.dimensions, array)

    def window(self) -> Any:
        """For a box, its view of the caller's array."""
        assert self.runs is not None
        return self.array[(*[span.window for span in self.runs], ...)]

    def _copies_as_stack(self) -> bool:
        if self.count == 1 or len(self.dimensions) > _MOST_STACKED_AXES:
            return False
        # A row of chunks fills the caller's array in longer runs.
        if self.runs is None or (self.is_row and self.size >= _LEAST_IN_A_ROW):
            return True
        # The chunks at either end of a span, and those between, take a copy each.
        copies = math.prod([1 if span.whole else min(len(span.chunks), 3) for span in self.runs])
        return self.count > _CHUNKS_PER_COPY * (copies + 1)

    def gather(self, stack: NDArray[Any]) -> None:
        if not self._copies_as_stack():
            return super().gather(stack)
        for window, in_window, chunks, in_chunks in self._moves(fields_of(stack, self.array)):
            if self.runs is None:
                copy_picked(chunks, in_chunks, window, in_window)
            else:
                copy_rows(chunks[in_chunks], window[in_window])

    def scatter(self, stack: NDArray[Any]) -> None:
        if not self._copies_as_stack():
            return super().scatter(stack)
        for window, in_window, chunks, in_chunks in self._moves(fields_of(stack, self.array)):
            if self.runs is None:
                copy_picked(window, in_window, chunks, in_chunks)
            else:
                copy_rows(window[in_window], chunks[in_chunks])

    def fill_around(self, stack: NDArray[Any], fill: NDArray[Any]) -> None:
        if (
            self.runs is None
            or not self._copies_as_stack()
            or any([span.part.step > 1 for span in self.runs])
        ):
            return super().fill_around(stack, fill)
        chunks = stack.reshape(*[len(span.chunks) for span in self.runs], *stack.shape[1:])
        for axis, span in enumerate(self.runs):
            others: Any = (slice(None),) * axis
            if span.inside.start:
                chunks[(*others, 0)] = fill
            if span.inside.stop % stack.shape[axis + 1]:
                chunks[(*others, -1)] = fill
        return None

    def as_stack(self, chunk_shape: Shape) -> NDArray[Any] | None:
        if not self.whole or (self.spans and len(self.spans[0].chunks) != self.count):
            return None
        window: NDArray[Any] = self.window()
        return window.reshape(self.count, *chunk_shape) if window.flags.c_contiguous else None

    def _moves(self, stack: NDArray[Any]) -> Iterator[tuple[Any, Any, Any, Any]]:
        array = self.array
        ndim = array.ndim
        counts = [1] * ndim
        choices: list[list[Move]] = [[]] * ndim
        for span in self.spans:
            counts[_axes(span)[0]] = len(span.chunks)
            if isinstance(span, RunSpan):
                choices[span.part.axis] = span.moves()
                continue
            for axis, move in zip(span.part.axes, span.moves(array.shape, self.spread(span))):
                choices[axis] = [move]
        chunks = stack.reshape(*counts, *stack.shape[1:]).transpose(_interleaved(ndim))
        for moves in product(*choices):
            window, pairs, in_window, in_chunks = zip(*moves)
            yield array[window].reshape(sum(pairs, ())), sum(in_window, ()), chunks, sum(in_chunks, ())


def plan(region: Region, dimensions: Sequence[Dimension], array: Any = None) -> Batch:
    """All the chunks that a region touches, which must not be empty. `array` is aligned with the region."""
    return Batch(
        [
            RunSpan(part, dimensions[part.axis]) if isinstance(part, Run) else PointSpan(part, dimensions)
            for part in region
        ],
        dimensions,
        array,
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
        return product(*[span.cut(most) for span, most in zip(spans, lengths)])
    return (
        (head, *rest) for head in spans[0].cut(lengths[0]) for rest in _lazy_product(spans[1:], lengths[1:])
    )


@functools.cache
def _interleaved(ndim: int) -> Shape:
    return tuple(axis + half for axis in range(ndim) for half in (0, ndim))
