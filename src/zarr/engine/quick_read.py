"""The shortcut for the most frequent small reads: a box that touches a few chunks. It needs no coroutine."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.codecs.batches import decode_into, reads_by_range
from zarr.codecs.shard_format import Extent, Index
from zarr.engine.direct import index_of
from zarr.engine.layout import Layout
from zarr.engine.quick_boxes import SMALLEST_SHARED, Box, Boxes
from zarr.runtime.pool import for_each
from zarr.types import BytesLike, Shape

# For more chunks than this, batches are faster.
_MOST_CHUNKS = 32

# The shards that one read has opened, by key. None for one that is absent.
_Opened = dict[str, tuple[Snapshot, Index] | None]


class QuickReader:
    """The shortcut for one array. With `fills_absent`, an absent chunk is no reason to give up."""

    def __init__(self, layout: Layout, boxes: Boxes, fills_absent: bool) -> None:
        self._key, self._boxes, self._fills_absent = layout.key, boxes, fills_absent

    def read(self, access: DirectAccess, key: Any) -> NDArray[Any] | None:
        """The values at `key`, or None if the general path must get them."""
        box = self._boxes.find(key)
        if box is None or box.chunks > _MOST_CHUNKS or reads_by_range(self._boxes.chain):
            return None
        opened: _Opened = {}
        try:
            read = self._read_one if box.chunks == 1 else self._read_several
            return read(access, opened, box).reshape(box.shape)
        except Exception:
            return None
        finally:
            for shard in opened.values():
                if shard is not None:
                    shard[0].close()

    def _read_one(self, access: DirectAccess, opened: _Opened, box: Box) -> NDArray[Any]:
        chain, data = self._boxes.chain, self._fetch(access, self._locate(access, opened, box.first))
        if data is None:
            return np.full(box.shape, chain.fill.array)
        memory = np.empty(chain.nbytes, np.uint8)
        decode_into(chain, data, memory.data, 0, box.reach)
        values: NDArray[Any] = chain.view(memory, 1)[0][box.reach]
        return values if values.nbytes == chain.nbytes and values.flags.c_contiguous else values.copy()

    def _read_several(self, access: DirectAccess, opened: _Opened, box: Box) -> NDArray[Any]:
        chain = self._boxes.chain
        out = np.empty([part.stop - part.start for part in box.reach], chain.dtype)
        cells = [(self._locate(access, opened, place), *rest) for place, *rest in self._boxes.cells(box)]
        rooms: dict[int, tuple[memoryview, NDArray[Any]]] = {}

        def read_cell(cell: tuple[Any, ...]) -> None:
            source, window, inside = cell
            if (data := self._fetch(access, source)) is None:
                out[window] = chain.fill.array
                return
            if (room := rooms.get(thread := threading.get_ident())) is None:
                memory = np.empty(chain.nbytes, np.uint8)
                room = rooms[thread] = memory.data, chain.view(memory, 1)[0]
            chain.decompress([data], room[0])
            out[window] = room[1][inside]

        if chain.nbytes >= SMALLEST_SHARED:
            for_each(read_cell, cells)
        else:
            for cell in cells:
                read_cell(cell)
        return out

    def _locate(
        self, access: DirectAccess, opened: _Opened, place: Shape
    ) -> str | tuple[Snapshot, Extent] | None:
        """A chunk's key, or its shard and its extent in that. None if it is known to be absent."""
        if (format := self._boxes.shards) is None:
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
        chain = self._boxes.chain
        data = None if source is None else access.read_many([source], chain.max_stored_size, chain.nbytes)[0]
        if data is None and not self._fills_absent:
            raise LookupError("an absent chunk is for the general path to judge")
        return data
