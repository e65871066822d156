"""A selection cut into cells: one for each chunk that it touches on a regular grid, across all shards.

Cells are plain tuples, and as a rule `itertools` makes them without a Python step for each.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zarr.indexing.plan import Batch
from zarr.indexing.spans import PointSpan, cut_run
from zarr.typedefs import Shape

# The place of the stored object, the chunk's position in that if it is a shard, the window in the caller's
# array, and what is wanted inside the chunk.
Cell: TypeAlias = tuple[Shape, int, Any, Any]


class Cells(NamedTuple):
    """An outer product of cells. For each axis: the chunks, their windows, and what is wanted inside each."""

    chunks: Sequence[Sequence[int]]
    windows: Sequence[Sequence[Any]]
    insides: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, runs: Iterable[tuple[int, int, int]], chunk_shape: Shape) -> Cells:
        """The cells of a box that has, for each axis, a start, a size, and a place in the caller's array."""
        chunks: list[Sequence[int]] = []
        windows: list[Sequence[slice]] = []
        insides: list[Sequence[slice]] = []
        for (start, size, at), length in zip(runs, chunk_shape):
            chunk, first = divmod(start, length)
            if first + size <= length:
                chunks.append((chunk,))
                windows.append((slice(at, at + size),))
                insides.append((slice(first, first + size, 1),))
            else:
                chunks.append(range(chunk, (start + size - 1) // length + 1))
                in_array, in_chunks = cut_run(start, 1, size, at, chunks[-1], length)
                windows.append(in_array)
                insides.append(in_chunks)
        return tuple.__new__(cls, (chunks, windows, insides))

    def each(self) -> Iterator[tuple[Any, Any, Any]]:
        """The place, the window and the inside of each chunk, in C order."""
        return zip(product(*self.chunks), product(*self.windows), product(*self.insides))

    def each_in_shards(self, counts: Shape) -> Iterator[tuple[Any, Any, Any, Any]]:
        """Like `each`, but with the place of the shard, and then that of the chunk within it."""
        shards = [[chunk // count for chunk in chunks] for chunks, count in zip(self.chunks, counts)]
        places = [[chunk % count for chunk in chunks] for chunks, count in zip(self.chunks, counts)]
        return zip(product(*shards), product(*places), product(*self.windows), product(*self.insides))

    def listed(self, counts: Shape | None) -> list[Cell]:
        """The cells in C order, on a grid whose shards, if it has any, have `counts` chunks."""
        windows, insides = product(*self.windows), product(*self.insides)
        if counts is None:
            return list(zip(product(*self.chunks), repeat(0), windows, insides))
        shards, positions = [], [0]
        for chunks, count in zip(self.chunks, counts):
            shards.append([chunk // count for chunk in chunks])
            positions = [position * count + chunk % count for position in positions for chunk in chunks]
        return list(zip(product(*shards), positions, windows, insides))


def are_boxes(batch: Batch) -> bool:
    """Whether a box is wanted of each chunk, as also when a list picks a single row of each."""
    return len(batch.spans) == len(batch.dimensions) and all(
        [type(span) is not PointSpan or span.part.size == len(span.chunks) for span in batch.spans]
    )


def cells_of(batch: Batch, counts: Shape | None) -> list[Cell]:
    """The cells of a plan of chunks. Their keys have an item for each axis: all slices, if `are_boxes`."""
    if len(batch.spans) < len(batch.dimensions):
        _, windows, insides, _ = zip(*[part for (part,) in batch.parts()])
        return list(zip(*_places(np.array(batch.coordinates()), counts), windows, insides))
    axes: list[Any] = []
    as_boxes = are_boxes(batch)
    for span in batch.spans:
        if isinstance(span, PointSpan) and as_boxes:
            _, (firsts,), places = span.local()
            keys = ([slice(first, first + 1, 1) for first in row.tolist()] for row in (places, firsts))
            axes.append((span.chunks[:, 0].tolist(), *keys))
        elif isinstance(span, PointSpan):
            windows, insides = zip(*[(w, i) for (w,), (i,) in span.cells(batch.spread(span))])
            axes.append((span.chunks[:, 0].tolist(), windows, insides))
        else:
            axes.append((span.chunks, *span.cells()))
    return Cells(*zip(*axes)).listed(counts)


def flat_cells_of(span: PointSpan, steps: Sequence[int], counts: Shape | None) -> list[Cell]:
    """The cells of points that have all axes, for a flat result and flat chunks.

    `steps` says how many elements apart the neighbours along each axis are in a chunk.
    """
    axes = zip(span.part.coordinates, span.dimensions, steps)
    offsets: Any = sum([values * step for values, _, step in axes])
    corners = span.chunks @ [d.chunk_size(0) * step for d, step in zip(span.dimensions, steps)]
    offsets -= np.repeat(corners, span.bounds[1:] - span.bounds[:-1])
    cuts = [slice(*pair) for pair in pairwise(span.bounds.tolist())]
    windows, insides = map(span.part.at.__getitem__, cuts), map(offsets.__getitem__, cuts)
    return list(zip(*_places(span.chunks, counts), windows, insides))


def _places(chunks: Any, counts: Shape | None) -> tuple[Iterable[Shape], Iterable[int]]:
    """For rows of chunk coordinates, the places of the stored objects and the positions in those."""
    if counts is None:
        return map(tuple, chunks.tolist()), repeat(0)
    shards, within = np.divmod(chunks, counts)
    return map(tuple, shards.tolist()), np.ravel_multi_index(tuple(within.T), counts).tolist()
