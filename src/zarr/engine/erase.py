"""Putting parts of an array back to the fill value, at a cost that follows what is stored there."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator

import numpy as np

from zarr.buffer import cpu
from zarr.codecs.chain import DamageError
from zarr.codecs.shard_format import ABSENT, Index, ShardFormat
from zarr.engine.engine import Engine
from zarr.engine.layout import Layout
from zarr.engine.objects.blocking import retrying
from zarr.engine.objects.interface import AbsentError, Objects
from zarr.engine.shards.reading import Shard
from zarr.indexing.grid import FixedDimension, iter_grid
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import box
from zarr.runtime.concurrent import concurrency, for_each_concurrently, map_concurrently
from zarr.runtime.driver import offload
from zarr.typedefs import Shape

# Up to this many places are asked for one by one. For more, one listing is cheaper.
_MOST_PROBES = 2048
_BYTES_PER_READ = 16 << 20


async def erase_outside(engine: Engine, keep: Shape) -> None:
    """Erase all of the array's stored objects but the part within the shape `keep`."""
    dimensions = engine.metadata.grid.dimensions
    ends = [
        d.chunk_offset(d.nchunks - 1) + d.chunk_size(d.nchunks - 1) if d.nchunks else 0 for d in dimensions
    ]
    for axis, length in enumerate(keep):
        if length < engine.metadata.shape[axis]:
            await erase(engine, tuple(length if i == axis else 0 for i in range(len(keep))), tuple(ends))


async def erase(engine: Engine, starts: Shape, stops: Shape) -> None:
    """Erase a box. Objects wholly in it are deleted; others are rewritten if they hold values there."""
    if any(stop <= start for start, stop in zip(starts, stops)):
        return
    engine = engine.with_config(read_missing_chunks=True)
    dimensions = engine.metadata.grid.dimensions
    whole: list[str] = []
    partial: list[tuple[str, Shape, Shape]] = []
    for coordinates, key in await _stored_in(engine, starts, stops):
        low = tuple(d.chunk_offset(chunk) for d, chunk in zip(dimensions, coordinates))
        high = tuple(a + d.chunk_size(chunk) for a, d, chunk in zip(low, dimensions, coordinates))
        part = tuple(map(max, low, starts)), tuple(map(min, high, stops))
        if part == (low, high):
            whole.append(key)
        else:
            partial.append((key, *part))
    await engine.store_path.store.delete_many(whole)
    limit = concurrency(_BYTES_PER_READ)
    await for_each_concurrently(lambda part: _erase_part(engine, *part), partial, limit=limit)


async def _stored_in(engine: Engine, starts: Shape, stops: Shape) -> list[tuple[Shape, str]]:
    store, dimensions = engine.store_path.store, engine.metadata.grid.dimensions
    firsts = [d.index_to_chunk(start) for d, start in zip(dimensions, starts)]
    counts = [d.index_to_chunk(stop - 1) + 1 - first for d, stop, first in zip(dimensions, stops, firsts)]

    def is_wanted(place: Shape) -> bool:
        return all(0 <= chunk - first < count for chunk, first, count in zip(place, firsts, counts))

    listed: dict[Shape, str] = {}
    if math.prod(counts) > _MOST_PROBES and store.supports_listing:
        listed = {place: key async for place, key in engine.stored_objects() if is_wanted(place)}
        places = [*filter(is_wanted, await _behind_broken_links(engine, firsts) - listed.keys())]
    else:
        await engine.settle_keys()
        places = [tuple(map(sum, zip(firsts, place))) for place in iter_grid(tuple(counts))]
    keys = list(map(engine.layout().key, places))
    found = await map_concurrently(store.exists, keys)
    return [*listed.items(), *itertools.compress(zip(places, keys), found)]


async def _behind_broken_links(engine: Engine, firsts: list[int]) -> set[Shape]:
    """For each link that a listing omits, a place to ask for. A link to a folder is completed by `firsts`."""
    if (access := engine.store_path.store.traits.blocking) is None:
        return set()
    path = engine.store_path.path
    links = await offload(access.broken_links, path)
    numbers = [[*map(int, re.findall(r"\d+", link[len(path) :]))] for link in links]
    return {(*known, *firsts[len(known) :])[: len(firsts)] for known in numbers}


async def _erase_part(engine: Engine, key: str, starts: Shape, stops: Shape) -> None:
    layout = engine.layout()
    piece = plan(box(starts, stops), layout.dimensions)
    if layout.sharded:
        if (corners := await _around_inner_chunks(engine, key, piece, starts, stops)) is None:
            return None
        starts, stops = corners
    fill = layout.chain(piece).fill
    for corner, far_corner in _slabs(starts, stops, fill.array.itemsize):
        found = np.empty([b - a for a, b in zip(corner, far_corner)], fill.array.dtype)
        await engine.read(box(corner, far_corner), found, cpu.buffer_prototype)
        if not fill.fills(found):
            values = np.broadcast_to(fill.array, [b - a for a, b in zip(starts, stops)])
            return await engine.write(box(starts, stops), values, cpu.buffer_prototype)


async def _around_inner_chunks(
    engine: Engine, key: str, piece: Batch, starts: Shape, stops: Shape
) -> tuple[Shape, Shape] | None:
    """The least part of a box in one shard that has all of its stored inner chunks. None if it has none."""
    layout = engine.layout()
    format = layout.shard_format(piece)
    index = await stored_index(engine, format, key)
    if index is None:
        return None
    origin = [d.chunk_offset(chunk) for d, chunk in zip(layout.dimensions, piece.first())]
    axes = list(zip(origin, format.chain.shape, starts, stops))
    window = tuple(slice((a - at) // n, (b - at - 1) // n + 1) for at, n, a, b in axes)
    present = (index != ABSENT).any(axis=1).reshape(format.counts)[window].nonzero()
    if not len(present[0]):
        return None
    lows, highs = [], []
    for (at, n, a, b), part, chunks in zip(axes, window, present):
        lows.append(max(a, at + (part.start + int(chunks.min())) * n))
        highs.append(min(b, at + (part.start + int(chunks.max()) + 1) * n))
    return tuple(lows), tuple(highs)


async def stored_index(engine: Engine, format: ShardFormat, key: str) -> Index | None:
    """The index of the shard at a key, or None if that is absent. Raises CorruptChunkError."""
    return await engine.on_objects(
        lambda objects: retrying(objects, _index_of, objects, engine.layout(), format, key)
    )


async def _index_of(objects: Objects, layout: Layout, format: ShardFormat, key: str) -> Index | None:
    if (stored := objects.open(key, assumes=False)) is None:
        return None
    try:
        return (await Shard.open(format, stored)).index
    except AbsentError:
        return None
    except DamageError as damage:
        raise layout.corrupt([key], damage) from damage.__cause__
    finally:
        stored.close()


def _slabs(starts: Shape, stops: Shape, itemsize: int) -> Iterator[tuple[Shape, Shape]]:
    """A box, as boxes of a bounded size."""
    budget, lengths = _BYTES_PER_READ // max(itemsize, 1), []
    for start, stop in zip(reversed(starts), reversed(stops)):
        lengths.append(max(min(stop - start, budget), 1))
        budget //= lengths[-1]
    dimensions = [FixedDimension(n, b - a) for n, a, b in zip(reversed(lengths), starts, stops)]
    for place in iter_grid(tuple(d.nchunks for d in dimensions)):
        corner = tuple(a + d.chunk_offset(i) for a, d, i in zip(starts, dimensions, place))
        yield corner, tuple(a + d.data_size(i) for a, d, i in zip(corner, dimensions, place))
