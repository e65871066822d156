"""The shortcut for the most frequent small reads: a box that touches a few chunks. It needs no coroutine."""

from __future__ import annotations

import itertools
import operator
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.codecs.batches import decode_into, reads_by_range
from zarr.codecs.shard_format import Extent, Index, ShardFormat
from zarr.engine.direct import index_of
from zarr.engine.layout import Layout
from zarr.engine.quick_boxes import Box, Boxes
from zarr.types import BytesLike, Shape

# For more chunks than this, batches are faster.
_MOST_CHUNKS = 32

_Shard = tuple[Snapshot, Index]
# The shards that one read has opened, by their place. None for one that is absent.
_Opened = dict[Shape, _Shard | None]
# A chunk's key, or its shard and its extent in that. None if it is known to be absent.
_Source = str | tuple[Snapshot, Extent] | None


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
        chain = self._boxes.chain
        source: _Source = None
        if (format := self._boxes.shards) is None:
            source = self._key(box.first)
        elif shard := self._open(
            access, opened, format, tuple(map(operator.floordiv, box.first, format.counts))
        ):
            position = sum(map(operator.mul, map(operator.mod, box.first, format.counts), format.strides))
            source = _locate(format, shard, [position])[0]
        if (data := self._fetch(access, source)) is None:
            return np.full(box.shape, chain.fill.array)
        memory = np.empty(chain.nbytes, np.uint8)
        decode_into(chain, data, memory.data, 0, box.reach)
        values: NDArray[Any] = chain.view(memory, 1)[0][box.reach]
        return values if values.nbytes == chain.nbytes and values.flags.c_contiguous else values.copy()

    def _read_several(self, access: DirectAccess, opened: _Opened, box: Box) -> NDArray[Any]:
        boxes, chain = self._boxes, self._boxes.chain
        out = np.empty([part.stop - part.start for part in box.reach], chain.dtype)
        rooms: dict[int, tuple[memoryview, NDArray[Any]]] = {}

        def read_cell(cell: tuple[_Source, Any, Any]) -> None:
            source, window, inside = cell
            if (data := self._fetch(access, source)) is None:
                out[window] = chain.fill.array
                return
            if (room := rooms.get(thread := threading.get_ident())) is None:
                memory = np.empty(chain.nbytes, np.uint8)
                room = rooms[thread] = memory.data, chain.view(memory, 1)[0]
            chain.decompress([data], room[0])
            out[window] = room[1][inside]

        boxes.for_each(read_cell, zip(self._sources(access, opened, boxes.places(box)), *boxes.cells(box)))
        return out

    def _sources(self, access: DirectAccess, opened: _Opened, places: list[range]) -> list[_Source]:
        if (format := self._boxes.shards) is None:
            return list(map(self._key, itertools.product(*places)))
        axes = list(zip(places, format.counts, format.strides))
        shards = itertools.product(*[[chunk // count for chunk in chunks] for chunks, count, _ in axes])
        steps = itertools.product(
            *[[chunk % count * step for chunk in chunks] for chunks, count, step in axes]
        )
        sources: list[_Source] = []
        for place, neighbours in itertools.groupby(shards):
            positions = [sum(next(steps)) for _ in neighbours]
            shard = self._open(access, opened, format, place)
            sources += _locate(format, shard, positions) if shard else [None] * len(positions)
        return sources

    def _open(
        self, access: DirectAccess, opened: _Opened, format: ShardFormat, place: Shape
    ) -> _Shard | None:
        if place not in opened:
            key, opened[place] = self._key(place), None
            if (snapshot := access.open(key)) is not None:
                try:
                    opened[place] = snapshot, index_of(format, key, snapshot)
                except BaseException:
                    snapshot.close()
                    raise
        return opened[place]

    def _fetch(self, access: DirectAccess, source: _Source) -> BytesLike | None:
        if isinstance(source, tuple):
            return source[0].read(*source[1])
        chain = self._boxes.chain
        data = None if source is None else access.read_many([source], chain.max_stored_size, chain.nbytes)[0]
        if data is None and not self._fills_absent:
            raise LookupError("an absent chunk is for the general path to judge")
        return data


def _locate(format: ShardFormat, shard: _Shard, positions: list[int]) -> list[_Source]:
    snapshot, index = shard
    return [extent and (snapshot, extent) for extent in format.locate(index, positions, snapshot.size)]
