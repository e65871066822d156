"""Views that lie end to end along an axis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.indexing.grid import VaryingDimension
from zarr.loading.reads import Reads
from zarr.metadata.meaning import Meaning
from zarr.views.mapping import IndexMap, Piece
from zarr.views.source import Cuts, Mapped, Source, read_pieces

# Enough to hide the round trips of a service, when each part is small.
_PARTS_AT_ONCE = 64


class Joined(Source):
    """Parts of one type, whose shapes differ only along `axis`, and none of which is empty along it."""

    def __init__(self, parts: Sequence[Mapped], axis: int, meaning: Meaning) -> None:
        self._meaning = meaning
        # Joining one array at a time, as a loop does, must not nest ever deeper.
        self.bases = tuple(inner for part in parts for inner in _unnested(part, axis))
        first, lengths = self.bases[0], [part.mapping.shape[axis] for part in self.bases]
        self.axis, self._dimension = axis, VaryingDimension(lengths, sum(lengths))
        self.shape = (*first.mapping.shape[:axis], sum(lengths), *first.mapping.shape[axis + 1 :])
        self.dtype, self.operation = first.source.dtype, f"join along axis {axis}"
        given = [set(names) - {None} for names in zip(*(part.names for part in parts))]
        self.names = tuple(names.pop() if len(names) == 1 else None for names in given)
        cuts = list(first.cuts)
        cuts[axis] = cuts[axis] if cuts[axis].size <= max(lengths) else Cuts(max(lengths))
        self.cuts = tuple(cuts)

    @property
    def meaning(self) -> Meaning:
        return self._meaning

    def _within(self, piece: Piece) -> tuple[Source, IndexMap]:
        """The source of the part that a piece lies in, and the piece's map of that."""
        number = piece.cell[self.axis]
        local = piece.mapping.shifted({self.axis: -self._dimension.chunk_offset(number)})
        return self.bases[number].source, self.bases[number].mapping.then(local)

    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        def read(piece: Piece, values: NDArray[Any]) -> None:
            source, inner = self._within(piece)
            source.read(inner, values)

        read_pieces(read, mapping.split({self.axis: self._dimension}), out, _PARTS_AT_ONCE)

    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        for piece in mapping.split({self.axis: self._dimension}):
            source, inner = self._within(piece)
            if piece.is_scattered:
                source.plan(inner, values := np.empty(inner.shape, out.dtype), reads)
                reads.copy_afterwards(values, out, piece.key)
            else:
                source.plan(inner, out[piece.key], reads)

    def parts(self, mapping: IndexMap) -> list[Mapped]:
        """What a map that is not empty has of each part that it crosses."""
        if mapping.is_in_order and mapping.shape == self.shape:
            return list(self.bases)
        return [Mapped(*self._within(piece)) for piece in mapping.split({self.axis: self._dimension})]

    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        calls = []
        for piece in mapping.split({self.axis: self._dimension}):
            source, inner = self._within(piece)
            calls += source.writes(inner, values[piece.key])
        return calls


def _unnested(part: Mapped, axis: int) -> Sequence[Mapped]:
    source, mapping = part
    is_whole = mapping.is_in_order and mapping.shape == source.shape
    return source.bases if isinstance(source, Joined) and source.axis == axis and is_whole else [part]
