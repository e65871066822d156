"""A view as the rows of an epoch. Joins and lists of rows are resolved once, and not for each buffer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.indexing.grid import FixedDimension
from zarr.loading.reads import Reads
from zarr.loading.rows import Part, StoredRows, chunk_starts
from zarr.loading.schedule import Rows
from zarr.views.cast import Cast
from zarr.views.joined import Joined
from zarr.views.mapping import IndexMap, Line
from zarr.views.raw import Raw
from zarr.views.source import Mapped
from zarr.views.stored import Stored, largest_chunk_in


class _ViewPart(NamedTuple):
    """Rows that are more than a box of an array, such as transposed or downsampled ones."""

    view: Mapped

    @property
    def length(self) -> int:
        return self.view.mapping.shape[0]

    def chunk_starts(self) -> Rows:
        size, phase, _ = self.view.cuts[0]
        return chunk_starts(FixedDimension(size, phase + self.length), phase, self.length)

    def plan(self, rows: slice | Rows, out: NDArray[Any], reads: Reads) -> None:
        if out.size:
            self.view.source.plan(self.view.mapping[rows], out, reads)


def rows_of(view: Mapped) -> StoredRows:
    """The rows along the first axis of a view."""
    cast, view = view.source.dtype, _without_raw(view)
    # A cast is made as each batch is gathered.
    if isinstance(view.source, Cast):
        view = _through(view)
    parts, picked = _parts_of(view) if view.mapping.shape[0] else ([], None)
    return StoredRows(
        parts, picked, view.mapping.shape, view.source.dtype, cast, largest_chunk_in(view.source)
    )


def _through(view: Mapped) -> Mapped:
    """The same elements of the base of a source that keeps them in their places."""
    base = view.source.bases[0]
    return Mapped(base.source, base.mapping.then(view.mapping))


def _without_raw(view: Mapped) -> Mapped:
    return _without_raw(_through(view)) if isinstance(view.source, Raw) else view


def _parts_of(view: Mapped) -> tuple[Sequence[Part], Rows | None]:
    """The parts of a view that has rows, and which of their rows it has, unless it has all in their order."""
    source, mapping = view = _without_raw(view)
    axes = [axis for axis in range(len(source.shape)) if 0 in mapping.view_axes(axis)]
    if len(axes) != 1 or mapping.view_axes(axis := axes[0]) != (0,) or 0 in mapping.shape:
        return [_ViewPart(view)], None
    if not (isinstance(entry := mapping.entries[axis], Line) and entry.step == 1):
        start, stop = mapping.bounds(axis)
        entries = (*mapping.entries[:axis], Line(0, start), *mapping.entries[axis + 1 :])
        parts, inner = _parts_of(Mapped(source, IndexMap((stop - start, *mapping.shape[1:]), entries)))
        picked = np.ravel(mapping.indices(axis)).astype(np.int64) - start
        return parts, picked if inner is None else inner[picked]
    if isinstance(source, Joined) and source.axis == axis:
        return _end_to_end([_parts_of(part) for part in source.parts(mapping)])
    return [(source.as_rows(mapping) if isinstance(source, Stored) else None) or _ViewPart(view)], None


def _end_to_end(pieces: Sequence[tuple[Sequence[Part], Rows | None]]) -> tuple[Sequence[Part], Rows | None]:
    parts = [part for own, _ in pieces for part in own]
    if all(picked is None for _, picked in pieces):
        return parts, None
    tables, offset = [], 0
    for own, picked in pieces:
        length = sum(part.length for part in own)
        tables.append(offset + (np.arange(length) if picked is None else picked))
        offset += length
    return parts, np.concatenate(tables)
