"""Chunk grids: where each chunk lies in an array. No cost here grows with the number of equal chunks."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.typedefs import Shape

# itertools.product copies its inputs, so longer axes are stepped through instead.
_LONGEST_COPIED_AXIS = 1 << 12
_MOST_EDGES_SHOWN = 100


class EdgeLengths(Sequence[int]):
    """The chunk lengths along one axis, kept as `(length, count)` runs. Equal to the tuple of them.

    `items` are lengths, or `(length, count)` pairs. Raises ValueError unless all are positive.
    """

    runs: tuple[tuple[int, int], ...]

    def __init__(self, items: Iterable[int | Sequence[int]]) -> None:
        runs: list[tuple[int, int]] = []
        for item in items.runs if isinstance(items, EdgeLengths) else items:
            length, count = map(operator.index, item if isinstance(item, Sequence) else (item, 1))
            if length < 1 or count < 1:
                raise ValueError(f"Chunk lengths and their counts must be at least 1, got {item!r}.")
            if runs and runs[-1][0] == length:
                count += runs.pop()[1]
            runs.append((length, count))
        self.runs = tuple(runs)
        # For each run, and for the end: the number of its first chunk, and of its first element.
        self.first_chunks = (0, *itertools.accumulate(count for _, count in runs))
        self.first_indices = (0, *itertools.accumulate(length * count for length, count in runs))

    @property
    def total(self) -> int:
        """The sum of the lengths."""
        return self.first_indices[-1]

    def __len__(self) -> int:
        return self.first_chunks[-1]

    def __getitem__(self, chunk: Any) -> Any:
        chosen = range(self.first_chunks[-1])[chunk]
        if isinstance(chosen, range):
            return tuple(self[each] for each in chosen)
        return self.runs[bisect_right(self.first_chunks, chosen) - 1][0]

    def __iter__(self) -> Iterator[int]:
        return itertools.chain.from_iterable(itertools.starmap(itertools.repeat, self.runs))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, EdgeLengths):
            return self.runs == other.runs
        return isinstance(other, tuple) and len(other) == self.first_chunks[-1] and other == tuple(self)

    def __hash__(self) -> int:
        return hash(self.runs)

    def __repr__(self) -> str:
        return (
            repr(tuple(self)) if self.first_chunks[-1] <= _MOST_EDGES_SHOWN else f"EdgeLengths({self.runs})"
        )


@dataclasses.dataclass(frozen=True)
class FixedDimension:
    """An axis of `extent` elements, cut into chunks of `size`."""

    size: int
    extent: int

    def __post_init__(self) -> None:
        if self.size < 1 or self.extent < 0:
            raise ValueError(f"An axis of length {self.extent} cannot have chunks of length {self.size}.")

    @property
    def nchunks(self) -> int:
        """The number of chunks that hold elements."""
        return -(-self.extent // self.size)

    def index_to_chunk(self, index: int) -> int:
        """The chunk that holds an element."""
        return index // self.size

    def indices_to_chunks(self, indices: NDArray[Any]) -> NDArray[Any]:
        """The chunk that holds each element."""
        chunks: NDArray[Any] = indices // self.size
        return chunks

    def chunk_offset(self, chunk: int) -> int:
        """The first element of a chunk."""
        return chunk * self.size

    def chunk_size(self, chunk: int) -> int:
        """The stored length of a chunk."""
        return self.size

    def data_size(self, chunk: int) -> int:
        """The length of the part of a chunk that lies inside the array."""
        return max(0, min(self.size, self.extent - chunk * self.size))

    def resize(self, extent: int) -> FixedDimension:
        """This axis with another length."""
        return FixedDimension(self.size, extent)


@dataclasses.dataclass(frozen=True, init=False)
class VaryingDimension:
    """An axis of `extent` elements, cut into chunks whose lengths are `edges`. They may reach past it."""

    edges: EdgeLengths
    extent: int

    def __init__(self, edges: Iterable[int | Sequence[int]], extent: int) -> None:
        edges = edges if isinstance(edges, EdgeLengths) else EdgeLengths(edges)
        if not edges.runs or not 0 <= extent <= edges.total:
            raise ValueError(
                f"Chunk lengths that sum to {edges.total} do not cover an axis of length {extent}."
            )
        self.__dict__.update(edges=edges, extent=extent)

    @property
    def nchunks(self) -> int:
        """The number of chunks that hold elements."""
        return self.index_to_chunk(self.extent - 1) + 1 if self.extent else 0

    @functools.cached_property
    def offsets(self) -> NDArray[np.int64]:
        """The first element of each chunk. Unlike `chunks_to_offsets`, this costs memory for all of them."""
        return self.chunks_to_offsets(np.arange(self.nchunks))

    @functools.cached_property
    def _run_table(self) -> NDArray[np.int64]:
        """The lengths, first chunks and first elements of the runs that start inside the array."""
        edges, used = self.edges, bisect_right(self.edges.first_indices, max(self.extent - 1, 0))
        lengths = [length for length, _ in edges.runs[:used]]
        return np.array([lengths, edges.first_chunks[:used], edges.first_indices[:used]], np.int64)

    def index_to_chunk(self, index: int) -> int:
        """The chunk that holds an element."""
        edges = self.edges
        run = bisect_right(edges.first_indices, index, hi=len(edges.runs)) - 1
        return edges.first_chunks[run] + (index - edges.first_indices[run]) // edges.runs[run][0]

    def indices_to_chunks(self, indices: NDArray[Any]) -> NDArray[Any]:
        """The chunk that holds each element."""
        lengths, first_chunks, first_indices = self._run_table
        runs = np.searchsorted(first_indices, indices, side="right") - 1
        chunks: NDArray[Any] = first_chunks[runs] + (indices - first_indices[runs]) // lengths[runs]
        return chunks

    def chunk_offset(self, chunk: int) -> int:
        """The first element of a chunk."""
        edges = self.edges
        run = bisect_right(edges.first_chunks, chunk, hi=len(edges.runs)) - 1
        return edges.first_indices[run] + (chunk - edges.first_chunks[run]) * edges.runs[run][0]

    def chunks_to_offsets(self, chunks: NDArray[Any]) -> NDArray[np.int64]:
        """The first element of each of the given chunks."""
        lengths, first_chunks, first_indices = self._run_table
        runs = np.searchsorted(first_chunks, chunks, side="right") - 1
        offsets: NDArray[np.int64] = first_indices[runs] + (chunks - first_chunks[runs]) * lengths[runs]
        return offsets

    def chunk_size(self, chunk: int) -> int:
        """The stored length of a chunk."""
        return self.edges.runs[bisect_right(self.edges.first_chunks, chunk) - 1][0]

    def data_size(self, chunk: int) -> int:
        """The length of the part of a chunk that lies inside the array."""
        return max(0, min(self.chunk_size(chunk), self.extent - self.chunk_offset(chunk)))

    def resize(self, extent: int) -> VaryingDimension:
        """This axis with another length. Growing past the last chunk adds one chunk for the rest."""
        missing = extent - self.edges.total
        return VaryingDimension((*self.edges.runs, missing) if missing > 0 else self.edges, extent)


Dimension: TypeAlias = FixedDimension | VaryingDimension


class ChunkSpec(NamedTuple):
    """One chunk: the `slices` of the array that it holds, and the `codec_shape` that is stored."""

    slices: tuple[slice, ...]
    codec_shape: Shape

    @property
    def shape(self) -> Shape:
        """The shape of the part that lies inside the array."""
        return tuple(part.stop - part.start for part in self.slices)

    @property
    def is_boundary(self) -> bool:
        """Whether the chunk reaches past the edge of the array."""
        return self.shape != self.codec_shape


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class ChunkGrid:
    """How an array is cut into chunks: one FixedDimension or VaryingDimension for each axis."""

    dimensions: tuple[Dimension, ...]

    @classmethod
    def from_sizes(cls, array_shape: Iterable[int] | int, chunk_sizes: Sequence[int | Sequence[int]]) -> Self:
        """The grid with, for each axis, one chunk length or a list of them. Raises ValueError."""
        shape = (array_shape,) if isinstance(array_shape, int) else tuple(array_shape)
        if len(shape) != len(chunk_sizes):
            raise ValueError(f"The chunks {chunk_sizes} need one entry for each axis of the shape {shape}.")
        return cls(dimensions=tuple(map(_dimension, chunk_sizes, shape)))

    @classmethod
    def from_metadata(cls, metadata: Any) -> Self:
        """The grid of an array's stored objects: its shards, if it has any."""
        return cls(dimensions=metadata.grid.dimensions)

    @classmethod
    def of_decoded_chunks(cls, metadata: Any) -> Self:
        """The grid of the chunks that are decoded one by one: those inside the shards, if there are any."""
        sharding = getattr(metadata, "sharding_codec", None)
        return (
            cls.from_metadata(metadata)
            if sharding is None
            else cls.from_sizes(metadata.shape, sharding.chunk_shape)
        )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.dimensions)

    @functools.cached_property
    def is_regular(self) -> bool:
        """Whether each axis has one chunk length."""
        return all(isinstance(axis, FixedDimension) for axis in self.dimensions)

    @functools.cached_property
    def grid_shape(self) -> Shape:
        """The number of chunks along each axis."""
        return tuple(axis.nchunks for axis in self.dimensions)

    @functools.cached_property
    def chunk_shape(self) -> Shape:
        """The shape of every chunk. Raises ValueError if the grid is not regular."""
        if not self.is_regular:
            raise ValueError("The chunks of a rectilinear grid have no single shape. See `chunk_sizes`.")
        return tuple(axis.chunk_size(0) for axis in self.dimensions)

    @property
    def chunk_sizes(self) -> tuple[Shape, ...]:
        """For each axis, the length of every chunk inside the array, as dask spells chunks."""
        return tuple(tuple(map(axis.data_size, range(axis.nchunks))) for axis in self.dimensions)

    def get_nchunks(self) -> int:
        """The number of chunks."""
        return math.prod(self.grid_shape)

    def update_shape(self, new_shape: Shape) -> Self:
        """The grid of the resized array. Raises ValueError for another number of axes."""
        if len(new_shape) != self.ndim:
            raise ValueError(f"The shape {new_shape} does not have {self.ndim} axes.")
        return type(self)(dimensions=tuple(axis.resize(n) for axis, n in zip(self.dimensions, new_shape)))

    def all_chunk_coords(
        self, *, origin: Sequence[int] | None = None, selection_shape: Sequence[int] | None = None
    ) -> Iterator[Shape]:
        """The coordinates of the chunks, or of a box of them. See `iter_grid`."""
        return iter_grid(self.grid_shape, origin=origin, selection_shape=selection_shape)

    def iter_chunk_regions(
        self, *, origin: Sequence[int] | None = None, selection_shape: Sequence[int] | None = None
    ) -> Iterator[tuple[slice, ...]]:
        """The slices of the array that each chunk holds, in the order of `all_chunk_coords`."""
        return map(self._region, self.all_chunk_coords(origin=origin, selection_shape=selection_shape))

    def _region(self, coords: Shape) -> tuple[slice, ...]:
        return tuple(
            slice(start := axis.chunk_offset(chunk), start + axis.data_size(chunk), 1)
            for axis, chunk in zip(self.dimensions, coords)
        )

    def _spec(self, coords: Shape) -> ChunkSpec:
        return ChunkSpec(
            self._region(coords), tuple(a.chunk_size(c) for a, c in zip(self.dimensions, coords))
        )

    def __getitem__(self, coords: int | Shape) -> ChunkSpec | None:
        """The chunk at `coords`, or None outside the grid. Raises ValueError for too few or too many."""
        coords = tuple(coords) if isinstance(coords, Iterable) else (coords,)
        if len(coords) != self.ndim:
            raise ValueError(f"A chunk of this grid has {self.ndim} coordinates, got {coords}.")
        return self._spec(coords) if all(0 <= c < n for c, n in zip(coords, self.grid_shape)) else None

    def __iter__(self) -> Iterator[ChunkSpec]:
        return map(self._spec, self.all_chunk_coords())

    def __repr__(self) -> str:
        sizes = tuple(
            axis.size if isinstance(axis, FixedDimension) else axis.edges for axis in self.dimensions
        )
        return f"ChunkGrid(chunk_sizes={sizes}, array_shape={tuple(a.extent for a in self.dimensions)})"


def _dimension(sizes: int | Sequence[int], extent: int) -> Dimension:
    if isinstance(sizes, int | np.integer):
        return FixedDimension(int(sizes), extent)
    return VaryingDimension(sizes, extent)


def iter_grid(
    grid_shape: Sequence[int],
    *,
    origin: Sequence[int] | None = None,
    selection_shape: Sequence[int] | None = None,
) -> Iterator[Shape]:
    """The coordinates in a grid, lazily, the last axis changing fastest.

    Args:
        grid_shape: The number of cells along each axis.
        origin: The first coordinates. By default zeros.
        selection_shape: The number of cells to give along each axis. By default all from `origin` on.

    Raises:
        ValueError: `origin` or `selection_shape` has another number of axes.
        IndexError: The selection reaches outside the grid.
    """
    starts = (0,) * len(grid_shape) if origin is None else tuple(origin)
    counts = tuple(map(operator.sub, grid_shape, starts) if selection_shape is None else selection_shape)
    if not len(starts) == len(counts) == len(grid_shape):
        raise ValueError(
            f"origin {origin} and selection_shape {selection_shape} need one entry "
            f"for each axis of the grid {tuple(grid_shape)}."
        )
    if any(start < 0 or not 0 <= count <= n - start for start, count, n in zip(starts, counts, grid_shape)):
        raise IndexError(f"{counts} cells from {starts} on reach outside the grid {tuple(grid_shape)}.")
    return _product([range(start, start + count) for start, count in zip(starts, counts)])


def _product(axes: list[range]) -> Iterator[Shape]:
    if not all(axes):
        return iter(())
    if all(len(axis) <= _LONGEST_COPIED_AXIS for axis in axes):
        return itertools.product(*axes)
    *outer, inner = axes
    return ((*head, last) for head in _product(outer) for last in inner)
