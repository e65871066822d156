"""Assigning through a writer: values are gathered in blocks, which are stored once they are full.

A block is a whole number of chunks or shards. It knows which of its elements were given, and only those are
stored, so what others write to the same chunks is kept.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Engine, Handle
from zarr.engine.layout import Layout
from zarr.errors import StaleArrayError
from zarr.indexing.copying import Part, copy_in
from zarr.indexing.grid import FixedDimension
from zarr.indexing.listing import Listing, Wanted
from zarr.indexing.plan import plan
from zarr.indexing.region import Region, Run, box, fits
from zarr.indexing.spans import Dimension
from zarr.nodes.writer.background import Background, Job
from zarr.nodes.writer.shard_stream import ShardStream, in_batches, most_streams, store_streams
from zarr.typedefs import Shape

# Chunks that are written together, as by a frame, share a block of up to this size, and so one copy.
_MOST_JOINED = 16 << 20
_BOOL = np.dtype(bool)


class _Block:
    """The values given so far: a box of them, or once they form no box, those in `mask`."""

    def __init__(self, corner: Shape, buffer: NDArray[Any], shape: Shape) -> None:
        self.corner, self.buffers, self.values = corner, [buffer], buffer.reshape(shape)
        self.low = self.high = (0,) * len(shape)
        self.mask: NDArray[np.bool] | None = None
        self.filled = 0
        # The shape of the array when the block was last written to.
        self.within: Shape = ()
        self.job: _Blocks | None = None

    @property
    def size(self) -> int:
        """How many of its elements are in the array."""
        return math.prod(
            [min(n, end - at) for n, end, at in zip(self.values.shape, self.within, self.corner)]
        )

    def put(self, part: Part, background: Background) -> None:
        """Copy a part of the caller's array, and note that its elements are given."""
        copy_in(part, self.values)
        _, _, inside, is_box = part
        if self.mask is None:
            if is_box and self._grow_box([item for item in inside if item is not ...]):
                return
            buffer = background.take(self.values.size, _BOOL, None)
            self.buffers.append(buffer)
            mask = buffer.reshape(self.values.shape)
            mask[...] = False
            mask[tuple(map(slice, self.low, self.high))] = True
            self.mask = mask
        if is_box:
            window = self.mask[inside]
            new = window.size - int(np.count_nonzero(window))
            window[...] = True
            self.filled += new
        else:
            self.mask[inside] = True
            self.filled = int(np.count_nonzero(self.mask))

    def _grow_box(self, inside: Sequence[slice]) -> bool:
        if any(item.step not in (None, 1) for item in inside):
            return False
        low, high = tuple([item.start for item in inside]), tuple([item.stop for item in inside])
        filled = _volume(low, high)
        if self.filled:
            filled += self.filled - _volume(tuple(map(max, low, self.low)), tuple(map(min, high, self.high)))
            low, high = tuple(map(min, low, self.low)), tuple(map(max, high, self.high))
            if filled != _volume(low, high):
                return False
        self.low, self.high, self.filled = low, high, filled
        return True

    def chunks(self, layout: Layout) -> Iterator[tuple[Shape, Shape, Part, int]]:
        """For each chunk with values: its stored object, its place, its part, and how many."""
        mask, low, high = self.mask, self.low, self.high
        if mask is not None:
            low, high = (0,) * mask.ndim, mask.shape
        window: Any = (*map(slice, low, high), ...)
        values = self.values[window]
        region = box(map(int.__add__, self.corner, low), map(int.__add__, self.corner, high))
        for stored in plan(region, layout.dimensions, values).cut(1):
            chunks = stored.inside(layout.shard_format(stored).dimensions) if layout.sharded else stored
            for place, (part,) in zip(chunks.coordinates(), chunks.parts()):
                count = size = values[part[1]].size
                if mask is not None and 0 < (count := int(np.count_nonzero(mask[part[1]]))) < size:
                    part = _masked_part(values[part[1]], mask[part[1]], count)
                if count:
                    yield stored.first(), place, part, count


def _volume(low: Shape, high: Shape) -> int:
    return math.prod([max(b - a, 0) for a, b in zip(low, high)])


class _Blocks(Job):
    def __init__(self, work: Callable[[Any], None], blocks: list[_Block]) -> None:
        super().__init__(work)
        self.blocks = blocks


class Tiles:
    """The assignments of one writer. The first one, to `region`, decides the shape of the blocks."""

    def __init__(self, array: Handle, region: Region, background: Background, evict: Callable[[], bool]):
        self._array, self._background, self._evict = array, background, evict
        engine = array.engine
        background.run(engine.settle_keys())
        layout, shape = engine.layout(), engine.metadata.shape
        self._streams_shards = False
        self._block_shape: Shape | None = None
        if layout.is_regular:
            unit = engine.metadata.grid.chunk_shape
            count, nbytes = plan(region, layout.dimensions).count, math.prod(unit) * engine.dtype.itemsize
            too_large = (count if count <= most_streams() else 1) * nbytes > background.most_gathered
            if layout.sharded and too_large:
                self._streams_shards, unit = True, layout.chain(None).shape
            most = min(_MOST_JOINED, background.max_mem // 8) // max(engine.dtype.itemsize, 1)
            self._block_shape = _joined(unit, region, shape, most)
        # Used by the producers: the open blocks, and how much has been stored early of those that are
        # unfinished.
        self._blocks: dict[Shape, _Block] = {}
        self._stored_early: Counter[Shape] = Counter()
        # Used by the background thread: the open shards, and how many elements each unfinished one has been
        # given.
        self._streams: dict[Shape, ShardStream] = {}
        self._counts: Counter[Shape] = Counter()

    # For producers

    def assign(self, region: Region, values: NDArray[Any]) -> None:
        """Copy `values`, which are aligned with a region of the array."""
        engine, background = self._array.engine, self._background
        shape = engine.metadata.shape
        dimensions: Sequence[Dimension] = engine.metadata.grid.dimensions
        if self._block_shape is not None:
            dimensions = list(map(FixedDimension, self._block_shape, shape))
        for batch in plan(region, dimensions, values).cut(256):
            for place, (part,) in zip(batch.coordinates(), batch.parts()):
                background.wait_for_memory(self._evict)
                if (block := self._blocks.get(place)) is not None and block.job is not None:
                    background.submit(block.job)  # Ctrl-C came while it was handed over.
                    block = None
                if block is None:
                    lengths = tuple([d.chunk_size(index) for d, index in zip(dimensions, place)])
                    corner = tuple([d.chunk_offset(index) for d, index in zip(dimensions, place)])
                    buffer = background.take(math.prod(lengths), engine.dtype, self._evict)
                    block = self._blocks[place] = _Block(corner, buffer, lengths)
                block.within = shape
                block.put(part, background)
                if block.filled + self._stored_early[place] >= block.size:
                    self._stored_early.pop(place, None)
                    self._submit([place])

    def _submit(self, places: Sequence[Shape]) -> None:
        job = _Blocks(self._store, [])
        for block in map(self._blocks.__getitem__, places):
            if block.job is None:
                job.blocks.append(block)
                block.job = job
            elif block.job is not job:
                self._background.submit(block.job)
        self._background.submit(job)
        for place in places:
            del self._blocks[place]

    def _submit_early(self, places: Sequence[Shape]) -> None:
        for place in places:
            self._stored_early[place] += self._blocks[place].filled
        self._submit(places)

    def evict(self) -> bool:
        """Queue the fullest quarter of the open blocks. Returns whether there were any."""

        def fullness(place: Shape) -> float:
            return (self._blocks[place].filled + self._stored_early[place]) / self._blocks[place].size

        places = sorted(self._blocks, key=fullness, reverse=True)
        if places:
            self._submit_early(places[: -(-len(places) // 4)])
        return bool(places)

    def hand_over(self) -> None:
        """Queue all values to be stored."""
        self._submit_early([*self._blocks])
        self._background.submit(Job(self._store_all_streams))

    # For the thread

    def _store(self, jobs: Sequence[_Blocks]) -> None:
        engine = self._array.engine
        layout, shape = engine.layout(), engine.metadata.shape
        wanted: Wanted = {}
        regions: list[Region] = []
        due: set[Shape] = set()
        for job in jobs:
            for block in job.blocks:
                job.buffers += block.buffers
                if not block.filled:
                    continue
                ends = map(
                    int.__add__, block.corner, block.high if block.mask is None else block.values.shape
                )
                regions.append(box(block.corner, map(min, ends, block.within)))
                if not fits(regions[-1], shape):
                    raise StaleArrayError(
                        f"The array at {engine.store_path} was cut to {shape} while its writer held values "
                        "outside that. Flush a writer before you shrink its array."
                    )
                for stored, place, part, count in block.chunks(layout):
                    chunks = wanted.setdefault(stored, {}) if layout.sharded else wanted
                    chunks.setdefault(place, []).append(part)
                    if self._streams_shards:
                        self._counts[stored] += count
                        # A mask would have to stay in memory for as long as its shard is open.
                        if not part[3]:
                            due.add(stored)
            job.blocks = []
        if self._streams_shards:
            self._stream(engine, wanted, due)
        elif wanted:
            self._background.run(engine.write_plan(Listing.of(wanted), lambda: regions, cpu.buffer_prototype))

    def _stream(self, engine: Engine, wanted: Wanted, due: set[Shape]) -> None:
        layout, places = engine.layout(), sorted(wanted)
        for at in range(0, len(places), most := most_streams()):
            shards = {place: Listing.of(wanted[place]) for place in places[at : at + most]}
            others = sorted(self._streams.keys() - shards, key=self._counts.__getitem__)
            again = [p for p in shards if p in self._streams and self._streams[p].has_any(shards[p])]
            self._store_streams([*again, *others[most - len(shards) :]])
            for place in shards.keys() - self._streams:
                self._streams[place] = ShardStream(layout, place)
            in_batches(layout, [(self._streams[p], chunks) for p, chunks in shards.items()], ShardStream.add)
            for place in shards:
                if self._counts[place] >= math.prod(
                    [d.data_size(i) for d, i in zip(layout.dimensions, place)]
                ):
                    due.add(place)
                    del self._counts[place]
            self._store_streams([place for place in shards if place in due])

    def _store_all_streams(self, _: object) -> None:
        self._store_streams([*self._streams])

    def _store_streams(self, places: Sequence[Shape]) -> None:
        if not places:
            return
        engine = self._array.engine
        dimensions = engine.metadata.grid.dimensions
        lasts = [[d.chunk_offset(i) + max(d.data_size(i), 1) for d, i in zip(dimensions, p)] for p in places]
        regions = [box([0] * len(last), last) for last in lasts]
        self._background.run(engine.check(lambda: regions, must_be_present=True))
        self._background.run(store_streams(engine, [self._streams[place] for place in places]))
        for place in places:
            self._streams.pop(place).close()

    def close(self) -> None:
        """Drop all that is not stored."""
        self._blocks.clear()
        while self._streams:
            self._streams.popitem()[1].close()


def _masked_part(values: NDArray[Any], mask: NDArray[np.bool], count: int) -> Part:
    """The part of a chunk that has the `count` elements of a mask: a box if they form one, as at an edge."""
    axes = range(mask.ndim)
    used = [np.flatnonzero(mask.any(tuple(other for other in axes if other != axis))) for axis in axes]
    inside = tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in used)
    return (values, inside, inside, True) if mask[inside].size == count else (values, (mask,), (mask,), False)


def _joined(unit: Shape, region: Region, shape: Shape, most: int) -> Shape:
    """Units side by side, up to `most` elements, along the axes that a region spans from end to end."""
    lengths = list(unit)
    for part in reversed(region):
        if isinstance(part, Run) and part.size == shape[part.axis]:
            across = -(-part.size // unit[part.axis])
            lengths[part.axis] *= max(min(across, most // math.prod(lengths)), 1)
    return tuple(lengths)
