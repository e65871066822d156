"""A view in another data type."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zarr.loading.reads import Reads
from zarr.metadata.meaning import Meaning
from zarr.views.mapping import IndexMap
from zarr.views.source import Mapped, Source, read_pieces

# The old type may be the wider one, so its values are held only in tiles of about this size.
_TILE_BYTES, _TILES_AT_ONCE = 16 << 20, 2


class Cast(Source):
    """Converts as NumPy's `astype` does. Raises TypeError if that cannot be done piece by piece."""

    def __init__(self, base: Mapped, dtype: DTypeLike) -> None:
        old, asked = base.source.dtype, np.dtype(dtype)
        # NumPy would choose a length or a unit from the values, which have not been read.
        lacks_length = asked.kind in "SUV" and not asked.itemsize and old.kind in "OT"
        lacks_unit = asked.kind in "mM" and "[" not in asked.str and old.kind in "OSTU"
        if lacks_length or lacks_unit or asked.shape:
            raise TypeError(
                f"A view of {old} cannot become {asked}. Give a type of single values with its length or "
                "its unit, such as 'U20' or 'datetime64[s]'."
            )
        self.bases, self.dtype = (base,), np.empty(0, old).astype(asked).dtype
        self.shape, self.names, self.cuts = base.mapping.shape, base.names, base.cuts
        self.operation = f"astype {self.dtype}"

    @property
    def meaning(self) -> Meaning:
        meaning = self.bases[0].source.meaning
        try:
            return meaning.astype(self.dtype)
        except ValueError as error:
            raise ValueError(
                f"{error} To convert the stored numbers anyway, call raw() before astype."
            ) from None

    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        most = _TILE_BYTES // (self.bases[0].source.dtype.itemsize or 1)
        if out.size <= most:
            self._convert(mapping, out)
            return
        tile = [cuts.size for cuts in self.cuts]
        extents = [stop - start for start, stop in map(mapping.bounds, range(len(tile)))]
        for axis in reversed(range(len(tile))):
            tile[axis] *= max(most // math.prod(map(min, tile, extents)), 1)
        pieces = self.tiles(mapping, tile)
        read_pieces(lambda piece, part: self._convert(piece.mapping, part), pieces, out, _TILES_AT_ONCE)

    def _convert(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        base = self.bases[0]
        base.read(mapping, values := np.empty(out.shape, base.source.dtype))
        out[...] = values

    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        base = self.bases[0]
        if reads.reserve(out.size * base.source.dtype.itemsize):
            base.plan(mapping, values := np.empty(out.shape, base.source.dtype), reads)
            reads.copy_afterwards(values, out)
        else:
            reads.add_separate(lambda: self.read(mapping, out))

    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        raise ValueError(
            f"This view converts {self.bases[0].source.dtype} to {self.dtype}, so what is written to it "
            "might not read back the same. Write to a view that has the array's own type."
        )
