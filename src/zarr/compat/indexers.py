"""Indexers, which tell a selection one chunk at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

from numpy.typing import NDArray

from zarr.errors import NegativeStepError
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.projections import ChunkProjection, DimIndexer, Indexer, outer_product, squeezed_axes
from zarr.indexing.selection import basic_selection, items_by_axis, orthogonal_selection
from zarr.typedefs import Shape

BasicSelection: TypeAlias = int | slice | EllipsisType | tuple[int | slice | EllipsisType, ...]
Selector: TypeAlias = int | slice | EllipsisType | Sequence[int] | NDArray[Any]
Selection: TypeAlias = Selector | tuple[Selector, ...]
SelectorTuple: TypeAlias = tuple[Selector, ...] | slice | NDArray[Any]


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
