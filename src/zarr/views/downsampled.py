"""A view with one value for each block of another. It is computed in tiles, side by side on the pool."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.loading.reads import Reads
from zarr.metadata.meaning import Meaning
from zarr.runtime.pool import for_each, pool_size
from zarr.runtime.scratch import Scratch
from zarr.typedefs import Shape
from zarr.views.mapping import IndexMap, Line, Piece
from zarr.views.reduction import reduce_blocks, working_type
from zarr.views.source import Cuts, Mapped, Source, read_pieces

# Small chunks are read together up to this size, so that the steps of a call to the engine count for little
# and the values are still in the shared cache when they are reduced. But each thread gets several tiles.
_TILE_BYTES, _TILES_EACH = 16 << 20, 4
# Where blocks lie across chunks, so do tiles, and the chunks at their borders are decoded twice. Then a tile
# is up to this many chunks long and this large.
_MOST_CHUNKS_ACROSS, _LARGEST_TILE_BYTES = 4, 32 << 20
# While tiles wait for a service, more are started, up to this size in all.
_BYTES_IN_FLIGHT = 64 << 20


class Downsampled(Source):
    """Blocks of `factors`, of which the first lacks `phases` elements. Raises TypeError for a bad type."""

    def __init__(self, base: Mapped, factors: Shape, phases: Shape, method: str) -> None:
        self.bases, self.dtype, self.names = (base,), base.source.dtype, base.names
        if working_type(self.dtype).kind not in ("biuf" if method in ("max", "min") else "biufc"):
            raise TypeError(f"Values of {self.dtype} have no {method}. Use 'stride', or astype first.")
        self.factors, self.phases, self._method = factors, phases, method
        self.operation = f"{method} of {factors}" + (f" from {phases}" if any(phases) else "")
        self.shape = tuple(n and -(-(n + p) // f) for n, f, p in zip(base.mapping.shape, factors, phases))
        self._meaning = base.source.meaning
        opposite = {"max": "min", "min": "max"}.get(method, method)
        self._reduction = opposite if self._meaning.is_reversed else method
        self._markers = self._meaning.markers.view(self._meaning.read_as)
        self._base_cuts = base.cuts
        self._aligned = list(map(_common_cuts, self._base_cuts, factors, phases))
        rough = (Cuts(-(-cuts.size // factor)) for cuts, factor in zip(self._base_cuts, factors))
        self.cuts = tuple(exact or other for exact, other in zip(self._aligned, rough))

    @property
    def meaning(self) -> Meaning:
        return self._meaning

    def read(self, mapping: IndexMap, out: NDArray[Any]) -> None:
        tile = self._tile(mapping)
        most = max(_BYTES_IN_FLIGHT // self._bytes_of(tile), pool_size())
        read_pieces(self._read_tile, self.tiles(mapping, tile), out, most)

    def _bytes_of(self, tile: list[int]) -> int:
        """What is read for a tile."""
        sides = (min(n * f, length) for n, f, length in zip(tile, self.factors, self.bases[0].mapping.shape))
        return math.prod(sides) * self.dtype.itemsize

    def _tile(self, mapping: IndexMap) -> list[int]:
        """The shape of a tile of results. It grows only along axes on which no chunk is skipped."""
        tile = [cuts.size for cuts in self.cuts]
        dense = [axis for axis, e in enumerate(mapping.entries) if isinstance(e, Line) and abs(e.step) == 1]
        while self._bytes_of(tile) > _LARGEST_TILE_BYTES:
            # A tile that ends where both a chunk and a block do is too large, so give that up.
            spans = [n * f // cuts.size * (n > 1) for n, f, cuts in zip(tile, self.factors, self._base_cuts)]
            if max(spans) < 2:
                break
            axis = spans.index(max(spans))
            tile[axis] = -(-tile[axis] // 2)
        for axis in [a for a in dense if self._aligned[a] is None] * int(math.log2(_MOST_CHUNKS_ACROSS)):
            if 2 * self._bytes_of(tile) <= _LARGEST_TILE_BYTES:
                tile[axis] *= 2
        share = math.prod(mapping.shape) * math.prod(self.factors) * self.dtype.itemsize // _TILES_EACH
        target = min(max(min(share, _BYTES_IN_FLIGHT) // pool_size(), _TILE_BYTES // 8), _TILE_BYTES)
        # Whole shards first, as far as they fit, since each tile opens all the shards that it touches.
        for axis in reversed(dense):
            size, _, per_shard = self._base_cuts[axis]
            wanted = max(size * per_shard // (tile[axis] * self.factors[axis]), 1)
            budget = max(min(2 * target, _TILE_BYTES) // self._bytes_of(tile), 1)
            tile[axis] *= math.ceil(wanted / math.ceil(wanted / budget))
        for axis in reversed(dense):
            # Tiles of about one length, so that no sliver is left over.
            count, most = -(-self.shape[axis] // tile[axis]), max(target // self._bytes_of(tile), 1)
            tile[axis] *= math.ceil(count / math.ceil(count / most))
        return tile

    def plan(self, mapping: IndexMap, out: NDArray[Any], reads: Reads) -> None:
        box = self._box(mapping)
        # The box around scattered blocks would take in chunks that are not wanted.
        is_dense = math.prod(box.shape) <= out.size * math.prod(self.factors)
        if is_dense and reads.reserve(math.prod(box.shape) * self.dtype.itemsize):
            self.bases[0].plan(box, values := np.empty(box.shape, self.dtype), reads)
            reads.afterwards(lambda: self._reduce(mapping, values, out))
        else:
            reads.add_separate(lambda: self.read(mapping, out))

    def shrink(self, values: NDArray[Any], out: NDArray[Any]) -> None:
        """Reduce a box of the base that is in memory, and starts where a block does, on all cores."""
        axis = next((axis for axis, count in enumerate(out.shape) if count >= pool_size()), 0)
        step, before = -(-out.shape[axis] // (pool_size() * _TILES_EACH)), (slice(None),) * axis
        values, out, factor = (
            values.view(self._markers.dtype),
            out.view(self._markers.dtype),
            self.factors[axis],
        )

        def reduce(at: int) -> None:
            slab, results = values[*before, at * factor : (at + step) * factor], out[*before, at : at + step]
            reduce_blocks(slab, self.factors, (0,) * out.ndim, self._reduction, self._markers, results)

        for_each(reduce, range(0, out.shape[axis], step))

    def _read_tile(self, piece: Piece, out: NDArray[Any]) -> None:
        box = self._box(piece.mapping)
        with Scratch() as scratch:
            size = math.prod(box.shape) * self.dtype.itemsize
            self.bases[0].read(box, values := scratch.take(size).view(self.dtype).reshape(box.shape))
            self._reduce(piece.mapping, values, out)

    def _box(self, mapping: IndexMap) -> IndexMap:
        """The box of the base around the blocks that a map names."""
        starts, stops = [], []
        for axis, (factor, phase, length) in enumerate(
            zip(self.factors, self.phases, self.bases[0].mapping.shape)
        ):
            low, high = mapping.bounds(axis)
            starts.append(max(low * factor - phase, 0))
            stops.append(min(high * factor - phase, length))
        return IndexMap.box(starts, stops)

    def _reduce(self, mapping: IndexMap, values: NDArray[Any], out: NDArray[Any]) -> None:
        """Put in `out` what a map names, given the values of its `_box`."""
        bounds = [mapping.bounds(axis) for axis in range(len(self.shape))]
        phases = tuple(0 if low else phase for (low, _), phase in zip(bounds, self.phases))
        results = out if mapping.is_in_order else np.empty([high - low for low, high in bounds], self.dtype)
        values, reduced = values.view(self._markers.dtype), results.view(self._markers.dtype)
        reduce_blocks(values, self.factors, phases, self._reduction, self._markers, reduced)
        if results is not out:
            out[...] = mapping.shifted({axis: -low for axis, (low, _) in enumerate(bounds)}).take(results)

    def writes(self, mapping: IndexMap, values: NDArray[Any]) -> list[Callable[[], None]]:
        raise ValueError(
            f"Each value of a downsampled view is the {self._method} of several, so it cannot be written. "
            "Write to the array itself."
        )


def _common_cuts(chunks: Cuts, factor: int, phase: int) -> Cuts | None:
    """In units of blocks, where both a chunk and a block begin. None if that is never, or rarely."""
    period = math.lcm(chunks.size, factor)
    if period > _MOST_CHUNKS_ACROSS * max(chunks.size, factor):
        return None
    step, first = max((chunks.size, -chunks.phase), (factor, -phase))
    for start in range(first, first + period, step):
        if (start + chunks.phase) % chunks.size == (start + phase) % factor == 0:
            return Cuts(period // factor, -(start + phase) % period // factor)
    return None
