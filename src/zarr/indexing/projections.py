"""Selections told one chunk at a time, as NumPy keys. They are for other packages' pipelines."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from zarr.indexing.region import Indices, Points, Region, Run
from zarr.indexing.spans import Dimension, PointSpan, RunSpan
from zarr.typedefs import Shape


class ChunkProjection(NamedTuple):
    """`chunk[chunk_selection]` corresponds to `out[out_selection]`, for the chunk at `chunk_coords`."""

    chunk_coords: Shape
    chunk_selection: Any
    out_selection: Any
    # Whether that is all of the chunk that lies inside the array.
    is_complete_chunk: bool


class ChunkDimProjection(NamedTuple):
    """A ChunkProjection along one axis. `dim_out_sel` is None if the result lacks that axis."""

    dim_chunk_ix: int
    dim_chunk_sel: Any
    dim_out_sel: Any
    is_complete_chunk: bool


class DimIndexer:
    """What is selected along one axis. Iterating gives a ChunkDimProjection for each chunk touched."""

    def __init__(self, part: Run | Points, dimension: Dimension, dropped: bool = False) -> None:
        self.part, self.dimension, self.dropped = part, dimension, dropped
        self.nitems, self.dim_len, self.nchunks = part.size, dimension.extent, dimension.nchunks

    def __iter__(self) -> Iterator[ChunkDimProjection]:
        if not self.nitems:
            return
        if isinstance(self.part, Points):
            for points in PointSpan(self.part._replace(axes=(0,)), [self.dimension]).cut(1):
                _, (inside,), at = points.local()
                yield ChunkDimProjection(int(points.chunks[0, 0]), inside, _as_slice(at), False)
            return
        for span in RunSpan(self.part, self.dimension).cut(1):
            chunk, run = span.chunks[0], span.local()
            complete = run.start == 0 and run.size == self.dimension.data_size(chunk)
            if self.dropped:
                yield ChunkDimProjection(chunk, run.start, None, complete)
            else:
                within = slice(run.start, run.last + 1, run.step)
                yield ChunkDimProjection(chunk, within, slice(run.at, run.at + run.size), complete)


def is_outer(region: Region) -> bool:
    """Whether each axis of a region is selected on its own."""
    return all(isinstance(part, Run) or len(part.axes) == 1 for part in region)


def project(region: Region, dimensions: Sequence[Dimension]) -> Iterator[ChunkProjection]:
    """A region that is not empty, by chunk. `out` is aligned with it, and flattened unless `is_outer`."""
    if is_outer(region):
        yield from outer_product([DimIndexer(*pair) for pair in zip(region, dimensions)])
        return
    for span in PointSpan(_as_points(region), dimensions).cut(1):
        _, inside, at = span.local()
        yield ChunkProjection(tuple(span.chunks[0].tolist()), inside, _as_slice(at), False)


def _as_points(region: Region) -> Points:
    """Every element of a region, in the order of the caller's array."""
    places = np.indices([part.size for part in region]).reshape(len(region), -1)
    by_axis: dict[int, Indices] = {}
    for part, place in zip(region, places):
        if isinstance(part, Run):
            by_axis[part.axis] = part.start + part.step * place
        else:
            picked = part.at.argsort()[place]
            by_axis.update((axis, values[picked]) for axis, values in zip(part.axes, part.coordinates))
    axes = tuple(sorted(by_axis))
    return Points(axes, tuple(by_axis[axis] for axis in axes), np.arange(places.shape[1]))


def squeezed_axes(axes: Sequence[DimIndexer]) -> Shape:
    """The axes of integers that stand beside an array: they are spelled as arrays too, and so are kept."""
    has_arrays = any(isinstance(axis.part, Points) for axis in axes)
    return tuple(position for position, axis in enumerate(axes) if has_arrays and axis.dropped)


def outer_product(axes: Sequence[DimIndexer]) -> Iterator[ChunkProjection]:
    """A ChunkProjection for each chunk that these axes touch together."""
    # NumPy would pair up several arrays, or an array and an integer, element by element.
    needs_mesh = sum(isinstance(axis.part, Points) for axis in axes) > 1 or bool(squeezed_axes(axes))
    for parts in itertools.product(*axes):
        in_chunk = tuple(part.dim_chunk_sel for part in parts)
        in_out = tuple(part.dim_out_sel for part in parts if part.dim_out_sel is not None)
        if needs_mesh:
            in_chunk = _mesh(in_chunk)
            in_out = in_out if all(isinstance(key, slice) for key in in_out) else _mesh(in_out)
        complete = all(part.is_complete_chunk for part in parts)
        yield ChunkProjection(tuple(part.dim_chunk_ix for part in parts), in_chunk, in_out, complete)


def _mesh(keys: Sequence[Any]) -> tuple[Any, ...]:
    return np.ix_(*[np.r_[key] for key in keys])


def _as_slice(places: Indices) -> Indices | slice:
    """Rising places as a slice, if they have no gaps."""
    first, last = int(places[0]), int(places[-1])
    return slice(first, last + 1) if last - first + 1 == len(places) else places


@runtime_checkable
class Indexer(Protocol):
    """A selection: the shape of its result, and a ChunkProjection for each chunk that it touches."""

    shape: Shape
    drop_axes: Shape

    def __iter__(self) -> Iterator[ChunkProjection]: ...

    @classmethod
    def __subclasshook__(cls, other: type) -> Any:
        # A protocol with attributes refuses `issubclass`, unless it has a hook of its own.
        return NotImplemented
