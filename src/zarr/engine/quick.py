"""A shortcut for the most frequent small reads: integers and plain slices that touch a few chunks.

It makes no plan and needs no coroutine. Whatever is unusual, be it the key or damage, makes it give up,
and the general path then does the read, or raises the error.
"""

from __future__ import annotations

import itertools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.codecs.batches import reads_by_range
from zarr.codecs.shard_format import Extent, Index
from zarr.engine.direct import index_of
from zarr.engine.layout import Layout
from zarr.indexing.plan import plan
from zarr.indexing.region import box
from zarr.runtime.pool import for_each
from zarr.types import BytesLike, Shape

_LARGEST_CHUNK = 512 << 10
# For more chunks than this, batches are faster.
_MOST_CHUNKS = 32
# A smaller chunk is not worth waking another thread for.
_SMALLEST_SHARED = 16 << 10
_ALL = slice(None)

# The shards that one read has opened, by key. None for one that is absent.
_Opened = dict[str, tuple[Snapshot, Index] | None]


class QuickReader:
    """The shortcut for one array. With `fills_absent`, an absent chunk is no reason to give up."""

    def __init__(self, layout: Layout, fills_absent: bool) -> None:
        metadata = layout.metadata
        self._key, self._fills_absent = layout.key, fills_absent
        # The length of each axis, and of a chunk along it. Empty if the array does not suit.
        self._axes: list[tuple[int, int]] = []
        if not metadata.grid.is_regular or getattr(metadata, "order", layout.config.order) != "C":
            return
        first = plan(box([0] * metadata.ndim, [1] * metadata.ndim), layout.dimensions)
        self._shards = layout.shard_format(first) if layout.sharded else None
        self._chain = chain = layout.chain(first) if self._shards is None else self._shards.chain
        native = chain.dtype == metadata.dtype.to_native_dtype()
        if chain.plain and native and chain.nbytes <= _LARGEST_CHUNK and not reads_by_range(chain):
            self._axes = list(zip(metadata.shape, chain.shape))

    def read(self, access: DirectAccess, key: Any) -> NDArray[Any] | None:
        """The values at `key`, or None if the general path must get them."""
        items = key if type(key) is tuple else (key,)
        missing = len(self._axes) - len(items)
        if missing < 0 or not self._axes:
            return None
        place: list[int] = []
        inside: list[slice] = []
        shape: list[int] = []
        count = 1
        opened: _Opened = {}
        try:
            for item, (length, size) in zip(items + (_ALL,) * missing, self._axes):
                if type(item) is slice:
                    start, stop, step = item.indices(length)
                    if step != 1 or stop <= start:
                        return None
                    shape.append(stop - start)
                elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
                    start = int(item) % length
                    stop = start + 1
                else:
                    return None
                chunk = start // size
                count *= (stop - 1) // size + 1 - chunk
                place.append(chunk)
                inside.append(slice(start - chunk * size, stop - chunk * size))
            if count > _MOST_CHUNKS:
                return None
            read = self._read_one if count == 1 else self._read_several
            return read(access, opened, tuple(place), tuple(inside)).reshape(shape)
        except Exception:
            return None
        finally:
            for shard in opened.values():
                if shard is not None:
                    shard[0].close()

    def _read_one(self, access: DirectAccess, opened: _Opened, place: Shape, inside: Any) -> NDArray[Any]:
        chain, data = self._chain, self._fetch(access, self._locate(access, opened, place))
        if data is None:
            return np.full([part.stop - part.start for part in inside], chain.fill.array)
        memory = np.empty(chain.nbytes, np.uint8)
        chain.decompress([data], memory.data)
        values: NDArray[Any] = chain.view(memory, 1)[0][inside]
        return values if values.nbytes == chain.nbytes and values.flags.c_contiguous else values.copy()

    def _read_several(self, access: DirectAccess, opened: _Opened, place: Shape, reach: Any) -> NDArray[Any]:
        """`reach` is counted from the chunk at `place`, and goes on into the next ones."""
        chain = self._chain
        out = np.empty([part.stop - part.start for part in reach], chain.dtype)
        chunks, windows, insides = zip(*map(_cells, place, reach, chain.shape))
        sources = [self._locate(access, opened, chunk) for chunk in itertools.product(*chunks)]
        rooms: dict[int, tuple[memoryview, NDArray[Any]]] = {}

        def read_cell(cell: tuple[Any, Any, Any]) -> None:
            source, window, inside = cell
            if (data := self._fetch(access, source)) is None:
                out[window] = chain.fill.array
                return
            if (room := rooms.get(thread := threading.get_ident())) is None:
                memory = np.empty(chain.nbytes, np.uint8)
                room = rooms[thread] = memory.data, chain.view(memory, 1)[0]
            chain.decompress([data], room[0])
            out[window] = room[1][inside]

        cells = zip(sources, itertools.product(*windows), itertools.product(*insides))
        if chain.nbytes >= _SMALLEST_SHARED:
            for_each(read_cell, cells)
        else:
            for cell in cells:
                read_cell(cell)
        return out

    def _locate(
        self, access: DirectAccess, opened: _Opened, place: Shape
    ) -> str | tuple[Snapshot, Extent] | None:
        """A chunk's key, or its shard and its extent in that. None if it is known to be absent."""
        if (format := self._shards) is None:
            return self._key(place)
        position, shard_place = 0, []
        for chunk, count in zip(place, format.counts):
            shard_place.append(chunk // count)
            position = position * count + chunk % count
        key = self._key(tuple(shard_place))
        if key not in opened:
            opened[key] = None
            if (snapshot := access.open(key)) is not None:
                try:
                    opened[key] = snapshot, index_of(format, key, snapshot)
                except BaseException:
                    snapshot.close()
                    raise
        if (shard := opened[key]) is None:
            return None
        (extent,) = format.locate(shard[1], [position], shard[0].size)
        return None if extent is None else (shard[0], extent)

    def _fetch(self, access: DirectAccess, source: str | tuple[Snapshot, Extent] | None) -> BytesLike | None:
        if isinstance(source, tuple):
            return source[0].read(*source[1])
        chain = self._chain
        data = None if source is None else access.read_many([source], chain.max_stored_size, chain.nbytes)[0]
        if data is None and not self._fills_absent:
            raise LookupError("an absent chunk is for the general path to judge")
        return data


def _cells(first: int, reach: slice, size: int) -> tuple[range, list[slice], list[slice]]:
    """Along one axis: the chunks, each one's window in the result, and what is wanted of it."""
    start, stop = reach.start, reach.stop
    corners = range(0, stop, size)
    windows = [slice(max(corner - start, 0), corner + size - start) for corner in corners]
    insides = [slice(max(start - corner, 0), stop - corner) for corner in corners]
    return range(first, first + len(corners)), windows, insides
