"""A stored array as the source of a view: from a map of indices to a region of the engine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Handle
from zarr.errors import BoundsCheckError
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.region import Points, Region, Run, fits
from zarr.loading.memory import largest_chunk_bytes
from zarr.loading.reads import Reads
from zarr.loading.rows import ArrayPart
from zarr.metadata.meaning import Meaning, dimension_names, meaning_of
from zarr.views.mapping import IndexMap, Line
from zarr.views.source import Cuts, Source


class Stored(Source):
    """An array, with the shape that it had when the view was made."""

    operation = "array"

    def __init__(self, array: Handle) -> None:
        metadata = array.metadata
        self.array, self.shape, self.dtype = array, metadata.shape, metadata.dtype.to_native_dtype()
        self.names = tuple(dimension_names(metadata))
        sharding = getattr(metadata, "sharding_codec", None)
        stored = [max(dimension.chunk_size(0), 1) for dimension in metadata.grid.dimensions]
        sizes = sharding.chunk_shape if sharding else stored
        self.cuts = tuple(Cuts(size, 0, max(outer // size, 1)) for size, outer in zip(sizes, stored))

    @property
    def arrays(self) -> list[Handle]:
        return [self.array]

    @property
    def meaning(self) -> Meaning:
        return meaning_of(self.array.metadata)

    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        region, aligned, finish = self._destination(mapping, out)
        self.array.store_path.run(self.array.engine.read(region, aligned, cpu.buffer_prototype))
        if finish is not None:
            finish()

    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        region, aligned, finish = self._destination(mapping, out)
        reads.add(self.array.engine, region, aligned)
        if finish is not None:
            reads.afterwards(finish)

    def _destination(
        self, mapping: IndexMap, out: NDArray[Any]
    ) -> tuple[Region, NDArray[Any], Callable[[], None] | None]:
        """The region, an array for the engine to fill, and what then completes `out`, if anything must."""
        region, arranged, shape, repeated = self._aligned(mapping, out)
        aligned = arranged.reshape(shape)
        is_copy = not np.may_share_memory(aligned, arranged)

        def finish() -> None:
            if is_copy:
                arranged[...] = aligned.reshape(arranged.shape)
            for axis in repeated:
                copies = np.moveaxis(out, axis, 0)
                copies[:-1] = copies[-1:]

        return region, aligned, finish if is_copy or repeated else None

    @functools.cached_property
    def chunks(self) -> ChunkGrid:
        """The grid of the chunks that are decoded."""
        return ChunkGrid.of_decoded_chunks(self.array.metadata)

    def as_rows(self, mapping: IndexMap) -> ArrayPart | None:
        """A map as rows of the array, if it has no tables, and keeps the order and direction of the axes."""
        lines = [entry for entry in mapping.entries if not isinstance(entry, int)]
        if len(lines) != len(mapping.shape) or isinstance(mapping.entries[0], int):
            return None
        if not all(
            isinstance(line, Line) and line.axis == at and line.step > 0 for at, line in enumerate(lines)
        ):
            return None
        first, *others = region = tuple(_part(mapping, [axis]) for axis in range(len(self.shape)))
        self._check_fits(region)
        start = mapping.bounds(0)[0]
        return ArrayPart(self.array.engine, self.chunks.dimensions[0], start, first.size, tuple(others))

    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        place = self.array.store_path
        place.store._check_writable()
        region, arranged, shape, _ = self._aligned(mapping, values)
        engine = self.array.engine
        return [lambda: place.run(engine.write(region, arranged.reshape(shape), cpu.buffer_prototype))]

    def _aligned(
        self, mapping: IndexMap, values: NDArray[Any]
    ) -> tuple[Region, NDArray[Any], list[int], list[int]]:
        """The region, a view of `values` in its order, and the shape that this has for the engine.

        Last come the axes along which one element is repeated. The view has only the last of the copies.
        """
        region: list[Run | Points] = []
        order: list[int] = []
        shape = [1] * len(self.shape)
        key: list[Any] = [slice(-1, None)] * values.ndim
        for axes, view_axes in _independent_groups(mapping):
            part = _part(mapping, axes)
            region.append(part)
            order += view_axes
            shape[axes[0]] = part.size
            entry = mapping.entries[axes[0]]
            for axis in view_axes:
                key[axis] = slice(None, None, -1 if isinstance(entry, Line) and entry.step < 0 else 1)
        self._check_fits(tuple(region))
        unused = [axis for axis in range(values.ndim) if axis not in order]
        arranged = values[(*key, ...)].transpose(order + unused)
        return tuple(region), arranged, shape, [axis for axis in unused if values.shape[axis] > 1]

    def _check_fits(self, region: Region) -> None:
        if not fits(region, now := self.array.metadata.shape):
            raise BoundsCheckError(
                f"{self.array.store_path} has shrunk from {self.shape} to {now}. Make the view again."
            )


def largest_chunk_in(source: Source) -> int:
    """The decoded size of the largest chunk of the arrays that a source is computed from."""
    arrays = (each for each in source.walk() if isinstance(each, Stored))
    return max(largest_chunk_bytes(array.chunks, array.dtype.itemsize) for array in arrays)


def _independent_groups(mapping: IndexMap) -> list[tuple[list[int], list[int]]]:
    """The axes of the source that vary together, each with the axes of the view that they depend on."""
    groups: list[tuple[list[int], list[int]]] = []
    for axis in range(len(mapping.entries)):
        axes, view_axes = [axis], set(mapping.view_axes(axis))
        for group in [group for group in groups if view_axes.intersection(group[1])]:
            groups.remove(group)
            axes += group[0]
            view_axes.update(group[1])
        groups.append((sorted(axes), sorted(view_axes)))
    return sorted(groups)


def _part(mapping: IndexMap, axes: list[int]) -> Run | Points:
    entry = mapping.entries[axis := axes[0]]
    if isinstance(entry, int):
        return Run(axis, entry, 1, 1)
    if isinstance(entry, Line):
        size = mapping.shape[entry.axis]
        return Run(axis, mapping.bounds(axis)[0], abs(entry.step) if size > 1 else 1, size)
    coordinates = tuple(table.ravel() for table in np.broadcast_arrays(*map(mapping.indices, axes)))
    return Points(tuple(axes), coordinates, np.arange(len(coordinates[0])))
