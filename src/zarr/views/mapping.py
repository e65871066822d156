"""Which element of a source each element of a view is. Pure: no I/O."""

from __future__ import annotations

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.errors import ArrayIndexError, BoundsCheckError
from zarr.indexing.grid import Dimension
from zarr.indexing.region import Indices
from zarr.indexing.selection import items_by_axis
from zarr.typedefs import Shape


class Line(NamedTuple):
    """Index `i` on `axis` of the view is index `start + step * i` of the source."""

    axis: int
    start: int = 0
    step: int = 1


# A table has as many axes as the view, and a length of one on those that it does not depend on.
Entry: TypeAlias = int | Line | Indices


class Piece(NamedTuple):
    """The elements at `key` of a view, which lie in one cell of a grid over its source."""

    cell: dict[int, int]
    key: tuple[Any, ...]
    mapping: IndexMap

    @property
    def is_scattered(self) -> bool:
        """Whether `key` has index arrays, with which NumPy gives a copy and not a view."""
        return any(isinstance(item, np.ndarray) for item in self.key)


@dataclasses.dataclass(frozen=True, eq=False)
class IndexMap:
    """The `shape` of a view, and for each axis of its source a fixed index, a line or a table of indices.

    An axis of the view belongs to one line, or to any number of tables, or to nothing.
    """

    shape: Shape
    entries: tuple[Entry, ...]

    @classmethod
    def identity(cls, shape: Shape) -> IndexMap:
        """The map of a source onto itself."""
        return cls(shape, tuple(map(Line, range(len(shape)))))

    @classmethod
    def box(cls, starts: Sequence[int], stops: Sequence[int]) -> IndexMap:
        """The map of what lies between two corners."""
        shape = tuple(stop - start for start, stop in zip(starts, stops))
        return cls(shape, tuple(itertools.starmap(Line, enumerate(starts))))

    @property
    def is_in_order(self) -> bool:
        """Whether the view is a box of its source, with the same axes in the same directions."""
        return len(self.shape) == len(self.entries) and all(
            isinstance(entry, Line) and (entry.axis, entry.step) == (axis, 1)
            for axis, entry in enumerate(self.entries)
        )

    def __getitem__(self, key: Any) -> IndexMap:
        """The map of the view at a key, by NumPy's rules. Raises IndexError."""
        return self.then(_map_of_key(key, self.shape))

    def transposed(self, axes: Sequence[int]) -> IndexMap:
        """The map of the view whose axis `i` is `axes[i]` of this one."""
        lines = tuple(Line(axes.index(axis)) for axis in range(len(axes)))
        return self.then(IndexMap(tuple(self.shape[axis] for axis in axes), lines))

    def then(self, outer: IndexMap) -> IndexMap:
        """The map of a view whose source is this view."""

        def composed(entry: Entry) -> Entry:
            if isinstance(entry, int):
                return entry
            if isinstance(entry, Line):
                inner = outer.entries[entry.axis]
                if isinstance(inner, Line):
                    return Line(inner.axis, entry.start + entry.step * inner.start, entry.step * inner.step)
                return _simplified(entry.start + entry.step * inner)
            key = [0 if length == 1 else outer.indices(axis) for axis, length in enumerate(entry.shape)]
            return _simplified(entry[tuple(key)])

        return IndexMap(outer.shape, tuple(map(composed, self.entries)))

    def shifted(self, offsets: Mapping[int, int]) -> IndexMap:
        """The map with an offset added to the indices on some axes of the source."""
        entries = list(self.entries)
        for axis, by in offsets.items():
            entry = entries[axis]
            entries[axis] = entry._replace(start=entry.start + by) if isinstance(entry, Line) else entry + by
        return IndexMap(self.shape, tuple(entries))

    def indices(self, axis: int) -> int | Indices:
        """The indices on an axis of the source, in a form that broadcasts to the view's shape."""
        if not isinstance(entry := self.entries[axis], Line):
            return entry
        lengths = [length if at == entry.axis else 1 for at, length in enumerate(self.shape)]
        return (entry.start + entry.step * np.arange(self.shape[entry.axis])).reshape(lengths)

    def view_axes(self, axis: int) -> tuple[int, ...]:
        """The axes of the view on which the index on an axis of the source depends."""
        entry = self.entries[axis]
        if isinstance(entry, Line):
            return (entry.axis,)
        return tuple(at for at, length in enumerate(np.shape(entry)) if length != 1)

    def bounds(self, axis: int) -> tuple[int, int]:
        """Where a view that is not empty starts and stops on an axis of the source."""
        entry = self.entries[axis]
        if isinstance(entry, Line):
            last = entry.start + entry.step * (self.shape[entry.axis] - 1)
            return min(entry.start, last), max(entry.start, last) + 1
        return int(np.min(entry)), int(np.max(entry)) + 1

    def take(self, values: NDArray[Any]) -> NDArray[Any]:
        """The view of a source that is in memory."""
        return np.broadcast_to(values[(*map(self.indices, range(len(self.entries))), ...)], self.shape)

    def split(self, grid: Mapping[int, Dimension]) -> Iterator[Piece]:
        """A view that is not empty, cut where its source is cut along some axes. No piece is empty."""
        choices: list[list[tuple[dict[int, int], dict[int, Any]]]] = []
        tables: dict[int, Indices] = {}
        for axis, dimension in grid.items():
            entry = self.entries[axis]
            if isinstance(entry, int):
                choices.append([({axis: dimension.index_to_chunk(entry)}, {})])
            elif isinstance(entry, Line):
                runs = _runs(entry, self.shape[entry.axis], dimension)
                choices.append([({axis: cell}, {entry.axis: run}) for cell, run in runs])
            else:
                tables[axis] = dimension.indices_to_chunks(entry)
        if tables:
            choices.append(list(_groups(tables)))
        for choice in itertools.product(*choices):
            items = {axis: item for _, part in choice for axis, item in part.items()}
            key = (*(items.get(axis, slice(None)) for axis in range(len(self.shape))), ...)
            yield Piece({axis: at for cell, _ in choice for axis, at in cell.items()}, key, self[key])


def _simplified(indices: Any) -> int | Indices:
    return int(np.ravel(indices)[0]) if np.size(indices) == 1 else indices


def _runs(line: Line, length: int, dimension: Dimension) -> Iterator[tuple[int, slice]]:
    """Each cell that a line crosses, and the part of the line that is in it."""
    at = 0
    while at < length:
        index = line.start + line.step * at
        cell = dimension.index_to_chunk(index)
        edge = dimension.chunk_offset(cell) + (dimension.data_size(cell) - 1 if line.step > 0 else 0)
        stop = at + (edge - index) // line.step + 1
        yield cell, slice(at, stop)
        at = stop


def _groups(tables: Mapping[int, Indices]) -> Iterator[tuple[dict[int, int], dict[int, Any]]]:
    """Each cell that tables of cells name together, and the points of the view that are in it."""
    spread = np.broadcast_arrays(*tables.values())
    shape, cells = spread[0].shape, np.stack([table.ravel() for table in spread])
    order = np.lexsort(cells)
    changes = np.flatnonzero(np.diff(cells[:, order]).any(axis=0)) + 1
    for members in np.split(order, changes):
        points = enumerate(np.unravel_index(members, shape))
        yield (
            dict(zip(tables, cells[:, members[0]].tolist())),
            {axis: indices for axis, indices in points if shape[axis] != 1},
        )


def _checked(indices: Any, axis: int, length: int) -> Any:
    """An index or an array of them, counted from the start."""
    for index in (int(np.min(indices)), int(np.max(indices))) if np.size(indices) else ():
        if not -length <= index < length:
            raise BoundsCheckError(f"Index {index} is out of bounds for axis {axis}, of length {length}.")
    return (indices if isinstance(indices, int) else indices.astype(np.intp)) % (length or 1)


def _map_of_key(key: Any, shape: Shape) -> IndexMap:
    entries: list[Entry] = []
    lengths: list[int] = []
    arrays: dict[int, Indices] = {}
    block_at = 0
    for item in items_by_axis(key, len(shape)):
        axis = len(entries)
        if item is None:
            lengths.append(1)
            continue
        if isinstance(item, slice):
            indices = range(shape[axis])[item]
            entries.append(Line(len(lengths), indices.start, indices.step if len(indices) > 1 else 1))
            lengths.append(len(indices))
            continue
        block_at = len(lengths)
        if isinstance(item, int):
            entries.append(_checked(item, axis, shape[axis]))
        elif item.dtype.kind != "b":
            arrays[axis] = _checked(item, axis, shape[axis])
            entries.append(0)
        elif item.shape == (expected := shape[axis : axis + item.ndim]):
            arrays.update(enumerate(item.nonzero(), axis))
            entries += [0] * item.ndim
        else:
            raise ArrayIndexError(f"The mask on axis {axis} has shape {item.shape}, not {expected}.")
    if not arrays:
        return IndexMap(tuple(lengths), tuple(entries))
    return _with_arrays(lengths, entries, arrays, block_at if _has_one_block(key) else 0)


def _has_one_block(key: Any) -> bool:
    """Whether the integers and arrays of a key are neighbours. If not, NumPy puts their axes first."""
    items = key if isinstance(key, tuple) else (key,)
    places = [at for at, item in enumerate(items) if not (item is None or item is ... or type(item) is slice)]
    return places[-1] - places[0] + 1 == len(places)


def _with_arrays(lengths: list[int], entries: list[Entry], arrays: dict[int, Indices], at: int) -> IndexMap:
    """The map in which index arrays, broadcast together, make a block of axes at `at`."""
    shapes = [array.shape for array in arrays.values()]
    try:
        block = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArrayIndexError(f"Index arrays of shapes {shapes} cannot be broadcast together.") from None
    for axis, entry in enumerate(entries):
        if isinstance(entry, Line) and entry.axis >= at:
            entries[axis] = entry._replace(axis=entry.axis + len(block))
    for axis, array in arrays.items():
        before, after = (1,) * (at + len(block) - array.ndim), (1,) * (len(lengths) - at)
        # As a line, a list of one index keeps the name of its axis.
        is_single = len(arrays) == len(block) == math.prod(block) == 1
        entries[axis] = Line(at, array.item()) if is_single else array.reshape(before + array.shape + after)
    return IndexMap((*lengths[:at], *block, *lengths[at:]), tuple(entries))
