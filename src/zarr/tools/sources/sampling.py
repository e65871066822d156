"""What a source offers to be sampled. Of a stored array, only chunks that are there are read."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from zarr.codecs.shard_format import ABSENT
from zarr.engine.engine import Engine
from zarr.engine.erase import stored_index
from zarr.indexing.plan import plan
from zarr.indexing.region import box
from zarr.runtime.concurrent import map_concurrently
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.listing import CANNOT_LIST, StoredArray, item_size
from zarr.tools.tasks.transfer import read_block
from zarr.tuning.samples import MOST_TRIES, Sampled, spread
from zarr.typedefs import Shape

# If fewer of the places that are asked for hold anything, the array is sparse, and is listed up to a bound.
_FEWEST_FOUND, _MOST_LISTED = 4, 10_000


def sampled(source: StoredArray | ArrayLike) -> Sampled:
    """The way to read pieces of a source."""
    size = item_size(source.native_dtype)
    if isinstance(source, ArrayLike):
        return Sampled(source.read, source.shape, source.chunks or (1,) * len(source.shape), size)
    return Sampled(
        partial(read_block, source), source.metadata.shape, source.decoded_shape, size, _corners(source)
    )


def _corners(source: StoredArray) -> Iterator[Shape]:
    engine = source.engine()
    places = source.place.run(_stored_places(engine))
    dimensions, layout = source.metadata.grid.dimensions, engine.layout()
    for place in places:
        corner = [dimension.chunk_offset(at) for dimension, at in zip(dimensions, place)]
        if not layout.sharded:
            yield tuple(corner)
            continue
        format = layout.shard_format(plan(box(corner, [at + 1 for at in corner]), dimensions))
        if (index := source.place.run(stored_index(engine, format, layout.key(place)))) is not None:
            present = (
                np.argwhere((index[:, 0] != ABSENT).reshape(format.counts)) * format.chain.shape + corner
            )
            present = present[(present < source.metadata.shape).all(axis=1)]
            for (at,) in spread((len(present),), MOST_TRIES // len(places)):
                yield tuple(present[at].tolist())


async def _stored_places(engine: Engine) -> list[Shape]:
    """Some places in the grid at which an object is stored, far apart."""
    await engine.settle_keys()
    store, counts = engine.store_path.store, engine.metadata.grid.grid_shape
    asked = list(spread(counts))
    found = await map_concurrently(store.exists, map(engine.layout().key, asked))
    places = [place for place, exists in zip(asked, found) if exists]
    if len(places) >= _FEWEST_FOUND or len(asked) == math.prod(counts) or not store.supports_listing:
        return places
    listed = set(places)
    with contextlib.suppress(*CANNOT_LIST):
        async for place, _ in engine.stored_objects():
            if all(map(int.__lt__, place, counts)):
                listed.add(place)
            if len(listed) >= _MOST_LISTED:
                break
    places = sorted(listed)
    return [places[at] for (at,) in spread((len(places),))]
