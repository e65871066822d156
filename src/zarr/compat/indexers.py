"""Indexers, which tell a selection one chunk at a time, and reading what any indexer selects."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype, NDBuffer
from zarr.errors import NegativeStepError
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.projections import ChunkProjection, DimIndexer, outer_product, squeezed_axes
from zarr.indexing.selection import basic_selection, items_by_axis, orthogonal_selection
from zarr.nodes.async_array import AsyncArray
from zarr.typedefs import Shape

BasicSelection: TypeAlias = int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
Selector: TypeAlias = int | slice | EllipsisType | Sequence[int] | NDArray[Any]
Selection: TypeAlias = Selector | tuple[Selector, ...]
SelectorTuple: TypeAlias = tuple[Selector, ...] | slice | NDArray[Any]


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


class OrthogonalIndexer(Indexer):
    """An orthogonal selection. Iterating gives a ChunkProjection for each chunk that it touches.

    Args:
        selection: For each axis an integer, a slice, or a 1-d integer or Boolean array.
        shape: The shape of the array.
        chunk_grid: Its chunks.

    Attributes:
        shape: The shape of the result.
        dim_indexers: A DimIndexer for each axis.
        drop_axes: The axes to squeeze out of `chunk[chunk_selection]`.

    Raises:
        IndexError: The selection is of another kind, is out of bounds, or runs backwards.
    """

    _select = staticmethod(orthogonal_selection)

    def __init__(self, selection: Any, shape: Shape, chunk_grid: ChunkGrid) -> None:
        selected, items = self._select(selection, shape), items_by_axis(selection, len(shape))
        if selected.flipped:
            raise NegativeStepError(f"An indexer takes only slices with a positive step, got {selection!r}.")
        if len(items) != len(shape):
            raise IndexError(f"An indexer cannot add axes, got {selection!r}.")
        self.shape = selected.shape
        self.dim_indexers = [
            DimIndexer(part, dimension, dropped=isinstance(item, int))
            for part, dimension, item in zip(selected.region, chunk_grid.dimensions, items, strict=True)
        ]
        self.drop_axes = squeezed_axes(self.dim_indexers)

    def __iter__(self) -> Iterator[ChunkProjection]:
        return outer_product(self.dim_indexers)


class BasicIndexer(OrthogonalIndexer):
    """An OrthogonalIndexer that takes only integers and slices."""

    _select = staticmethod(basic_selection)


async def read_indexer(
    array: AsyncArray[Any], indexer: Indexer, prototype: BufferPrototype, out: NDBuffer | None
) -> Any:
    """The values that an indexer selects, in `out` or a new array, by one `read_many`.

    Raises ValueError if `out` has another shape, and IndexError for a chunk outside the array.
    """
    if out is None:
        out = prototype.nd_buffer.empty(indexer.shape, array.dtype, array.order)
    result: Any = out.as_ndarray_like()
    if result.shape != indexer.shape:
        raise ValueError(f"out has the shape {result.shape}, but the selection has {indexer.shape}.")
    keys, places, views = [], [], []
    for coordinates, in_chunk, in_out, _ in indexer:
        if (chunk := array._chunk_grid[coordinates]) is None:
            raise IndexError(f"The array has no chunk at {coordinates}.")
        keys.append(tuple(_in_array(key, span) for key, span in zip(in_chunk, chunk.slices, strict=True)))
        places.append(in_out if isinstance(in_out, tuple) else (in_out,))
        is_view = not indexer.drop_axes and all(isinstance(key, slice) for key in places[-1])
        views.append(result[(*places[-1], ...)] if is_view else None)
    for place, view, values in zip(places, views, await array._read_many(keys, views, None)):
        if view is None:
            result[place] = values.squeeze(indexer.drop_axes)
    return result


def _in_array(key: Any, span: slice) -> Any:
    """A key along one axis of a chunk, as a key of the array in which the chunk covers `span`."""
    if isinstance(key, slice):
        start, stop, step = key.indices(span.stop - span.start)
        return slice(span.start + start, span.start + stop, step)
    indices = np.asarray(key)
    return span.start + (np.flatnonzero(indices) if indices.dtype == bool else indices.astype(np.intp))
