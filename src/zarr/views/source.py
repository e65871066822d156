"""What a view gets its values from."""

from __future__ import annotations

import abc
import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from zarr.engine.engine import Handle
from zarr.indexing.grid import FixedDimension
from zarr.loading.reads import Reads
from zarr.metadata.meaning import Meaning
from zarr.runtime.pool import for_each
from zarr.typedefs import Shape
from zarr.views.mapping import IndexMap, Line, Piece

Names: TypeAlias = tuple[str | None, ...]


class Cuts(NamedTuple):
    """Along one axis, chunks have this `size`, and the first element lies `phase` into its chunk."""

    size: int
    phase: int = 0
    chunks_per_shard: int = 1


class Source(abc.ABC):
    """A stored array, or something that is computed from other views, which are its `bases`."""

    shape: Shape
    dtype: np.dtype[Any]
    names: Names
    cuts: tuple[Cuts, ...]
    bases: tuple[Mapped, ...] = ()
    # What it does to its bases, in words that leave no setting out.
    operation: str

    @property
    @abc.abstractmethod
    def meaning(self) -> Meaning:
        """How its values are to be read. Raises ValueError if a cast has turned missing data into values."""

    @abc.abstractmethod
    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        """Put the values that a map names in `out`, which has the map's shape and is not empty."""

    @abc.abstractmethod
    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        """Like `read`, but the values arrive when `reads` runs, together with those of other selections."""

    @abc.abstractmethod
    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        """The calls that store `values`, the reverse of `read`. Raises ValueError if any would be refused."""

    def tiles(self, mapping: IndexMap, tile: Sequence[int]) -> Iterator[Piece]:
        """A map, cut into tiles of this shape. They begin where chunks do, if they are whole chunks long."""
        phases = {axis: cuts.phase for axis, cuts in enumerate(self.cuts)}
        grid = {axis: FixedDimension(tile[axis], self.shape[axis] + phase) for axis, phase in phases.items()}
        for piece in mapping.shifted(phases).split(grid):
            yield piece._replace(mapping=piece.mapping.shifted({axis: -by for axis, by in phases.items()}))

    @property
    def arrays(self) -> list[Handle]:
        """The stored arrays that it is computed from, in order, and as often as they occur."""
        return [array for base in self.bases for array in base.source.arrays]

    def walk(self) -> Iterator[Source]:
        """This source, and all that it is computed from."""
        yield self
        for base in self.bases:
            yield from base.source.walk()


class Mapped(NamedTuple):
    """A source, seen through a map."""

    source: Source
    mapping: IndexMap

    @classmethod
    def whole(cls, source: Source) -> Mapped:
        """All of a source."""
        return cls(source, IndexMap.identity(source.shape))

    def read(self, part: IndexMap, out: NDArray[Any]) -> None:
        """Like `Source.read`."""
        self.source.read(self.mapping.then(part), out)

    def plan(self, part: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        """Like `Source.plan`."""
        self.source.plan(self.mapping.then(part), out, reads)

    def recipe(self) -> Iterator[object]:
        """Plain values that are equal for two views if they do the same to their arrays."""
        yield self.source.operation, len(self.source.bases), self.mapping.shape
        for entry in self.mapping.entries:
            yield (entry.shape, entry.tobytes()) if isinstance(entry, np.ndarray) else entry
        for base in self.source.bases:
            yield from base.recipe()

    def axis(self, axis: int | str) -> int:
        """The position of an axis that is given by number or by name. Raises ValueError if there is none."""
        if not isinstance(axis, str):
            return normalize_axis_index(axis, len(self.mapping.shape))
        if (names := self.names).count(axis) != 1:
            raise ValueError(f"{axis!r} does not name one axis. The names are {names}.")
        return names.index(axis)

    @property
    def names(self) -> Names:
        """An axis keeps its name while it alone runs along that axis of the source, and along no other."""
        found = collections.defaultdict(list)
        for axis, name in enumerate(self.source.names):
            for at in (axes := self.mapping.view_axes(axis)):
                found[at].append(name if len(axes) == 1 else None)
        return tuple(found[at][0] if len(found[at]) == 1 else None for at in range(len(self.mapping.shape)))

    @property
    def cuts(self) -> tuple[Cuts, ...]:
        """Where the chunks of the source lie in the view: exactly for a crop, and otherwise roughly."""
        cuts = [Cuts(1)] * len(self.mapping.shape)
        for axis, (entry, (size, phase, per_shard)) in enumerate(zip(self.mapping.entries, self.source.cuts)):
            if isinstance(entry, Line):
                into, step = (phase + entry.start) % size, abs(entry.step)
                into = into if entry.step > 0 else size - 1 - into
                cuts[entry.axis] = Cuts(-(-size // step), into // step, per_shard)
            elif axes := self.mapping.view_axes(axis):
                cuts[axes[-1]] = Cuts(size)
        return tuple(cuts)


def read_pieces(
    read: Callable[[Piece, NDArray[Any]], None], pieces: Iterable[Piece], out: NDArray[Any], most: int
) -> None:
    """Have `read` fill the place of each piece in `out`, up to `most` of them side by side."""

    def fill(piece: Piece) -> None:
        if piece.is_scattered:
            read(piece, values := np.empty(piece.mapping.shape, out.dtype))
            out[piece.key] = values
        else:
            read(piece, out[piece.key])

    for_each(fill, pieces, most)
