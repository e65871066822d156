"""A view of the stored numbers, without what the attributes say about them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from zarr.loading.reads import Reads
from zarr.metadata.meaning import Meaning
from zarr.views.mapping import IndexMap
from zarr.views.source import Mapped, Source


class Raw(Source):
    """The same values, with no marker of missing data, no packing and no units."""

    operation = "raw"

    def __init__(self, base: Mapped) -> None:
        self.bases, self.dtype = (base,), base.source.dtype
        self.shape, self.names, self.cuts = base.mapping.shape, base.names, base.cuts

    @property
    def meaning(self) -> Meaning:
        return Meaning(self.dtype)

    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        self.bases[0].read(mapping, out)

    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        self.bases[0].plan(mapping, out, reads)

    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        base = self.bases[0]
        return base.source.writes(base.mapping.then(mapping), values)
