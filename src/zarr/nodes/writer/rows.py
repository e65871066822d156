"""Appending through a writer: rows are gathered in slabs, and stored a layer of chunks or shards at a time.

Nothing is held between layers. Rows are gathered for the place where the array is expected to end, and get
their real place when their layer is stored, as one append. So other appenders wait for one layer at most.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Engine, Handle
from zarr.indexing.grid import FixedDimension, VaryingDimension
from zarr.indexing.plan import plan
from zarr.indexing.region import Region, box
from zarr.nodes.writer.background import Background, Job
from zarr.nodes.writer.shard_stream import ShardStream, in_batches, most_streams, store_streams
from zarr.nodes.writing import array_shape
from zarr.runtime.driver import offload
from zarr.typedefs import Shape

# Thin layers that wait together are stored together up to this size, since each append costs requests.
_MOST_JOINED = 16 << 20


def with_length(shape: Sequence[int], axis: int, length: int) -> Shape:
    """A shape with another length on one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


class _Slab(Job):
    """A buffer for `depth` rows, which are expected to go to `start`."""

    def __init__(self, work: Callable[[Any], None], start: int, depth: int, values: NDArray[Any]) -> None:
        super().__init__(work)
        self.start, self.depth, self.values = start, depth, values
        self.filled, self.is_sealed, self.ends_layer = 0, False, True


class Rows:
    """The appends along one axis. It reads the array's present shape from the store."""

    def __init__(self, array: Handle, axis: int, background: Background, evict: Callable[[], bool]) -> None:
        self._array, self.axis, self._background, self._evict = array, axis, background, evict
        background.run(array.engine.settle_keys())
        document = background.run(array.engine.document_path.get_bytes())
        self._engine = engine = array_shape.engine_as_stored(array.engine, document)
        array.metadata = engine.metadata
        self.shape = engine.metadata.shape
        self._row_size = math.prod(with_length(self.shape, axis, 1))
        row_bytes = max(self._row_size * engine.dtype.itemsize, 1)
        self._most_rows = max(background.max_mem // row_bytes, 1)
        self._most_joined = min(_MOST_JOINED, background.max_mem // 4) // row_bytes
        self._dimension = engine.metadata.grid.dimensions[axis]
        self._layout = layout = engine.layout()
        self._streams_shards = False
        if layout.sharded and layout.is_regular and not engine.is_foreign:
            depth = layout.chain(None).shape[axis]
            self._chunks = FixedDimension(depth, depth)
            self._streams_shards = (
                self._dimension.chunk_size(0) * row_bytes > background.most_gathered
                and self._row_size > 0
                and depth <= self._most_rows
                and math.prod(with_length(engine.metadata.grid.grid_shape, axis, 1)) <= most_streams()
            )
        # Used by the producers: the newest slab, and the number of rows before it.
        self._newest: tuple[_Slab | None, int] = None, 0
        # Used by the background thread: how many rows are stored and where they end, and the layer that is
        # under way.
        self.stored, self.end = 0, self.shape[axis]
        self._others = self.end
        self._streams: dict[Shape, ShardStream] = {}
        self._layer: list[range] = []

    # For producers

    @property
    def given(self) -> int:
        """How many rows have been taken."""
        slab, before = self._newest
        return before + (slab.filled if slab else 0)

    @property
    def length(self) -> int:
        """The length that the axis is expected to get."""
        return self._others + self.given

    def append(self, values: NDArray[Any]) -> None:
        """Copy rows that have the right shape."""
        before, at, count = (slice(None),) * self.axis, 0, values.shape[self.axis]
        while at < count:
            slab = self._newest[0]
            if slab is None or slab.is_sealed or slab.filled == slab.depth:
                self._seal()
                slab = self._next_slab(count - at)
            some = min(count - at, slab.depth - slab.filled)
            slab.values[(*before, slice(slab.filled, slab.filled + some))] = values[
                (*before, slice(at, at + some))
            ]
            slab.filled, at = slab.filled + some, at + some
            if slab.filled == slab.depth:
                self._seal()

    def _box(self, start: int, stop: int) -> Region:
        return box(
            with_length([0] * len(self.shape), self.axis, start), with_length(self.shape, self.axis, stop)
        )

    def _next_slab(self, coming: int) -> _Slab:
        slab, start = self._newest[0], self.length
        if slab is not None and not slab.ends_layer:
            start = slab.start + slab.filled
        slab = self._slab_of_chunks(start) if self._streams_shards else self._slab_of_rows(start, coming)
        self._newest = slab, self.given
        return slab

    def _slab_of_rows(self, start: int, coming: int) -> _Slab:
        stop = _next_edge(self._dimension, start)
        if isinstance(self._dimension, FixedDimension):
            reach = start + min(coming, self._most_joined)
            stop = max(stop, reach - reach % self._dimension.size)
        return self._new_slab(self._store, start, min(stop - start, self._most_rows))

    def _slab_of_chunks(self, start: int) -> _Slab:
        stop = _next_edge(self._chunks, start)
        slab = self._new_slab(self._stream, start, stop - start)
        slab.ends_layer = stop == _next_edge(self._dimension, start)
        return slab

    def _new_slab(self, work: Callable[[Any], None], start: int, depth: int) -> _Slab:
        buffer = self._background.take(depth * self._row_size, self._engine.dtype, self._evict)
        slab = _Slab(work, start, depth, buffer.reshape(with_length(self.shape, self.axis, depth)))
        slab.buffers.append(buffer)
        return slab

    def _seal(self) -> None:
        if (slab := self._newest[0]) is not None and not slab.is_done:
            slab.is_sealed = True
            self._background.submit(slab)

    def hand_over(self) -> bool:
        """Queue all rows to be stored. Returns whether that will free a buffer."""
        frees = (slab := self._newest[0]) is not None and not slab.is_sealed
        self._seal()
        self._background.submit(Job(self._end_layer))
        self._newest = None, self.given
        return frees

    # For the thread

    def _rows_of(self, slab: _Slab) -> NDArray[Any]:
        return slab.values[(*[slice(None)] * self.axis, slice(slab.filled))]

    def _store(self, slabs: Sequence[_Slab]) -> None:
        at = 0
        while at < len(slabs):
            group, count = [slabs[at]], slabs[at].filled
            while (at := at + 1) < len(slabs) and count + slabs[at].filled <= self._most_joined:
                group.append(slabs[at])
                count += slabs[at].filled
            parts = [self._rows_of(slab) for slab in group]
            rows = parts[0] if len(parts) == 1 else np.concatenate(parts, self.axis)
            if count:
                self._note(count, self._background.run(array_shape.append(self._engine, rows, self.axis)))
            for slab in group:
                self._release(slab)

    def _release(self, slab: _Slab) -> None:
        slab.values = np.empty(0)
        self._background.release(slab)

    def _stream(self, slabs: Sequence[_Slab]) -> None:
        for slab in slabs:
            if slab.filled:
                self._encode(slab)
            self._release(slab)
            # No chunk is added to a stream twice, so one that is left unfinished ends the layer too.
            if slab.ends_layer or slab.filled < slab.depth:
                self._end_layer()

    def _encode(self, slab: _Slab) -> None:
        layout, rows = self._layout, range(slab.start, slab.start + slab.filled)
        format = layout.shard_format(None)
        shards = list(map(FixedDimension, format.shape, with_length(self.shape, self.axis, rows.stop)))
        work = []
        for shard in plan(self._box(rows.start, rows.stop), shards, self._rows_of(slab)).cut(1):
            if (place := shard.first()) not in self._streams:
                self._streams[place] = ShardStream(layout, place)
            work.append((self._streams[place], shard.inside(format.dimensions)))
        in_batches(layout, work, ShardStream.add)
        self._layer.append(rows)

    def _end_layer(self, _: object = None) -> None:
        if not self._layer:
            return
        start, stop = self._layer[0].start, self._layer[-1].stop

        async def store(grown: Engine, actual: int) -> None:
            if actual == start:
                await store_streams(grown, self._streams.values())
            else:
                await self._move_layer(grown, actual - start)

        shape = with_length(self.shape, self.axis, stop - start)
        grown = self._background.run(array_shape.extend(self._engine, shape, self.axis, store))
        self._note(stop - start, grown)
        self.close()

    async def _move_layer(self, grown: Engine, shift: int) -> None:
        """Another has appended meanwhile, so the chunks are decoded, and their rows written further on."""
        axis, size = self.axis, self._layout.shard_format(None).shape
        for place, stream in self._streams.items():
            corner = [index * length for index, length in zip(place, size)]
            lengths = [min(length, extent - at) for length, extent, at in zip(size, self.shape, corner)]
            for rows in self._layer:
                values = np.empty(with_length(lengths, axis, len(rows)), grown.dtype)
                inside = with_length([0] * len(size), axis, rows.start - corner[axis])
                await offload(stream.read, inside, values)
                starts = with_length(corner, axis, rows.start + shift)
                stops = [at + length for at, length in zip(starts, values.shape)]
                await grown.write(box(starts, stops), values, cpu.buffer_prototype)

    def _note(self, count: int, grown: Engine) -> None:
        end = grown.metadata.shape[self.axis]
        self._others = end - self.stored - count
        # The handle may have been used meanwhile, to append or to change attributes.
        if (seen := self._array.engine.metadata).shape < grown.metadata.shape:
            self._array.metadata = grown.metadata.update_attributes(seen.attributes)
        # Last, since producers use the handle's shape as soon as all their rows count as stored.
        self.stored, self.end = self.stored + count, end

    def close(self) -> None:
        """Drop the layer that is under way."""
        self._layer.clear()
        while self._streams:
            self._streams.popitem()[1].close()


def _next_edge(dimension: FixedDimension | VaryingDimension, index: int) -> int:
    """Where the chunk that has an index ends. Past the last of varying chunks, more of its size follow."""
    if isinstance(dimension, FixedDimension):
        return index - index % dimension.size + dimension.size
    total, last = dimension.edges.total, dimension.edges[-1]
    if index >= total:
        return int(index - (index - total) % last + last)
    chunk = dimension.resize(total).index_to_chunk(index)
    return dimension.chunk_offset(chunk) + dimension.chunk_size(chunk)
