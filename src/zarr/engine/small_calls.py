"""The prepared path for small calls, for which the Python steps of the general one cost more than the data.

`find` goes from a key straight to its chunks. It steps aside, and the general path does the work or raises
the error, if the grid is rectilinear, if the array has no axes, if the key is not just integers within bounds
and slices with a step of 1, if it selects nothing, or if it touches more than `batching.MOST_LISTED` chunks.

`read` then gets them in one loop. It steps aside, and the one read gets their `plan`, for these reasons:

- The store must be awaited, or has been slow to answer.
- A chunk is larger than a batch, or the codecs are more than transposes, `bytes` and compressors.
- The chunk cache is on, and lacks one of the chunks.
- The metadata or a shard's index has not been seen in its present version.
- A stored object is absent, damaged, a link, or larger than its decoded chunk.
"""

from __future__ import annotations

import functools
import operator
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.codecs.chain import DamageError
from zarr.codecs.shard_format import ABSENT, Index
from zarr.engine import batching
from zarr.engine.cache import cache_room, copy_if_cached
from zarr.engine.coding import decode_part
from zarr.engine.freshness import Guard
from zarr.engine.index_cache import indexes
from zarr.engine.layout import Layout
from zarr.engine.raw import ranges_of
from zarr.indexing.copying import copy_rows
from zarr.indexing.listing import Cells, Listing, Wanted, add_box
from zarr.runtime import cancel
from zarr.runtime.driver import is_inline
from zarr.runtime.pool import for_each, pool_size
from zarr.runtime.scratch import Scratch
from zarr.typedefs import MemoryOrder, Shape

# The tests turn this off, to compare with the general path.
enabled = True
_ALL = slice(None)
# What compressors and checksums may add to a chunk that does not shrink.
_SLACK = 4096

# A chunk's place in the array's grid of chunks, its window in the caller's array, and what is wanted of it.
_Cell = tuple[Shape, tuple[slice, ...], tuple[slice, ...]]


class Box(NamedTuple):
    """The elements at a key."""

    # The one cell, if there is only one. Otherwise `cut` has them.
    cell: _Cell | None
    cut: Any
    chunks: int
    # The shape of the caller's array, and the same with a 1 for each axis that the key gives an integer for.
    shape: Shape
    aligned_shape: Shape


def _cut(box: Box) -> Cells:
    cell: Any = box.cell
    cut: Cells = box.cut or Cells(*[[[item] for item in items] for items in cell])
    return cut


class _StepAsideError(Exception):
    """The one read must do this call."""


class SmallCalls:
    """What is prepared for one array, whose results have the memory order `order`."""

    def __init__(self, layout: Layout, guard: Guard | None, order: MemoryOrder) -> None:
        self._layout, self._guard, self._order = layout, guard, order
        self._dtype = layout.metadata.dtype.to_native_dtype()
        self._axes: list[tuple[int, int]] = []
        if layout.is_regular and layout.metadata.shape:
            self._chain = layout.chain(None)
            self._format = layout.shard_format(None) if layout.sharded else None
            self._axes = list(zip(layout.metadata.shape, self._chain.shape))

    def find(self, key: Any) -> Box | None:
        """The box at a key, or None to step aside."""
        items = key if type(key) is tuple else (key,)
        missing = len(self._axes) - len(items)
        if missing < 0 or not self._axes or not enabled:
            return None
        firsts, windows, insides, shape, aligned, count = [], [], [], [], [], 1
        for item, (length, size) in zip(items + (_ALL,) * missing, self._axes):
            if type(item) is slice:
                try:
                    start, stop, step = item.indices(length)
                except (TypeError, ValueError):
                    return None
                if step != 1 or stop <= start:
                    return None
                shape.append(wanted := stop - start)
            elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
                start, wanted = int(item) % length, 1
            else:
                return None
            first = start % size
            count *= (first + wanted - 1) // size + 1
            firsts.append(start // size)
            windows.append(slice(0, wanted))
            insides.append(slice(first, first + wanted, 1))
            aligned.append(wanted)
        if count == 1:
            cell = tuple(firsts), tuple(windows), tuple(insides)
            return tuple.__new__(Box, (cell, None, 1, tuple(shape), tuple(aligned)))
        if count > batching.MOST_LISTED and (count > batching.MOST_LISTED_IF_CACHED or not cache_room()):
            return None
        sides = self._chain.shape
        runs = [
            (first * side + part.start, size, 0)
            for first, side, part, size in zip(firsts, sides, insides, aligned)
        ]
        return tuple.__new__(Box, (None, Cells.of(runs, sides), count, tuple(shape), tuple(aligned)))

    def plan(self, box: Box, array: Any) -> Listing:
        """The plan of a box, for an array of its `aligned_shape`."""
        if box.cell is not None and self._format is None:
            return Listing([box.cell[0]], [((array, *box.cell[1:], True),)])
        wanted: Wanted = {}
        add_box(wanted, _cut(box), array, None if self._format is None else self._format.counts)
        return Listing.of(wanted)

    def is_brief(self, box: Box) -> bool:
        """Whether reading a box takes no longer than handing it to another thread would."""
        return not batching.is_worth_sharing(box.chunks, self._chain.seconds)

    def read(self, box: Box) -> NDArray[Any] | None:
        """The values in a box, or None to step aside. It blocks."""
        access, guard, chain = self._layout.store.traits.blocking, self._guard, self._chain
        if access is None or guard is None or not chain.plain or chain.nbytes > batching.BATCH_BYTES:
            return None
        pace, version = access.paces[0], guard.intact_version
        if version is None or not pace.is_quick:
            return None
        out, began = np.empty(box.aligned_shape, self._dtype, self._order), time.perf_counter()
        if not (self._copy_cached if cache_room() else self._read_stored)(access, box, out):
            return None
        pace.note(time.perf_counter() - began - 2 * box.chunks * chain.seconds, box.chunks)
        if access.version(guard.key) != version:
            return None
        return out if box.shape == box.aligned_shape else out.reshape(box.shape, order=self._order)

    def _copy_cached(self, access: DirectAccess, box: Box, out: NDArray[Any]) -> bool:
        key_of, cut = self._layout.key, _cut(box)
        if self._format is None:
            cells: Iterable[Any] = [(place, place, window, inside) for place, window, inside in cut.each()]
        else:
            cells = cut.each_in_shards(self._format.counts)
        return copy_if_cached(
            self._layout.identity, cells, lambda place: (key := key_of(place), access.version(key)), out
        )

    def _read_stored(self, access: DirectAccess, box: Box, out: NDArray[Any]) -> bool:
        cells = [box.cell] if box.cell else list(box.cut.each())
        shards: dict[Shape, tuple[Snapshot, Index]] = {}
        try:
            if self._format is not None:
                self._open_shards(access, cells, shards)
            if len(cells) == 1 or not self._is_worth_sharing(len(cells), out):
                self._read_cells(access, shards, out, cells)
            else:
                # Each thread takes the next cell that is left.
                work = functools.partial(self._read_cells, access, shards, out)
                for_each(work, [iter(cells)] * min(len(cells), pool_size()))
        except (_StepAsideError, DamageError):
            return False
        except KeyboardInterrupt:
            if not is_inline():
                cancel.release_locks()
            raise
        finally:
            for snapshot, _ in shards.values():
                snapshot.close()
        return True

    def _is_worth_sharing(self, count: int, out: NDArray[Any]) -> bool:
        chain = self._chain
        # Of uncompressed chunks, about what is wanted is read.
        share = min(2 * out.nbytes / (count * chain.nbytes), 1) if chain.raw else 1
        return chain.seconds * share > batching.LEAST_SHARED_SECONDS and batching.is_worth_sharing(
            count, chain.seconds * share
        )

    def _open_shards(self, access: DirectAccess, cells: list[_Cell], shards: dict[Shape, Any]) -> None:
        format: Any = self._format
        for place, _, _ in cells:
            if (shard := tuple(map(operator.floordiv, place, format.counts))) not in shards:
                key = self._layout.key(shard)
                if (kept := indexes.get((format.name, key))) is None or (
                    snapshot := access.open(key)
                ) is None:
                    raise _StepAsideError
                shards[shard] = snapshot, kept[1]
                if snapshot.version != kept[0]:
                    raise _StepAsideError

    def _read_cells(
        self, access: DirectAccess, shards: dict[Shape, Any], out: NDArray[Any], cells: Iterable[_Cell]
    ) -> None:
        chain, format, key_of = self._chain, self._format, self._layout.key
        with Scratch() as scratch:
            memory = scratch.take(2 * chain.nbytes + _SLACK).data
            decoded, room = memory[: chain.nbytes], memory[chain.nbytes :]
            for place, window, inside in cells:
                target = out[window]
                if format is not None:
                    snapshot, index = shards[tuple(map(operator.floordiv, place, format.counts))]
                    position = sum(map(operator.mul, map(operator.mod, place, format.counts), format.strides))
                    start, size = index[position].tolist()
                    if start == ABSENT:
                        target[...] = chain.fill.array
                    elif chain.raw:
                        self._read_raw(snapshot, start, size, inside, target, room)
                    elif size <= len(room):
                        decode_part(chain, snapshot.read_into(start, room[:size]), inside, target, decoded)
                    else:
                        raise _StepAsideError
                elif chain.raw and chain.nbytes > batching.BY_RANGES_BYTES:
                    if (snapshot := access.open(key_of(place))) is None:
                        raise _StepAsideError
                    with snapshot:
                        self._read_raw(snapshot, 0, snapshot.size, inside, target, room)
                elif (data := access.read_if_it_fits(key_of(place), room)) is not None:
                    decode_part(chain, data, inside, target, decoded)
                else:
                    raise _StepAsideError

    def _read_raw(
        self, snapshot: Snapshot, start: int, size: int, inside: Any, target: NDArray[Any], room: memoryview
    ) -> None:
        chain = self._chain
        if size != chain.nbytes:
            raise _StepAsideError
        ranges = ranges_of(chain, inside, batching.SYSTEM_CALL_BYTES)
        data = snapshot.read_evenly(ranges.starts(start), ranges.length, room[: ranges.nbytes])
        copy_rows(np.ndarray(ranges.shape, chain.dtype, data, 0, ranges.strides), target)
