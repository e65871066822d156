"""Reading a store that must be awaited: many requests at once on the event loop, decoding on the pool."""

from __future__ import annotations

import asyncio
from collections.abc import Hashable, Iterator
from typing import Any

from numpy.typing import NDArray

from zarr.abc.atomic import VersionWatch, watch_version
from zarr.abc.direct import BytesSnapshot
from zarr.abc.ranges import ByteRequest, RangeByteRequest, SuffixByteRequest, merge_ranges
from zarr.codecs.batches import DamageError, batches_of, fill_batch, read_batch
from zarr.codecs.shard_format import Extent, Index, ShardFormat
from zarr.codecs.shard_io import read_inner, read_shard
from zarr.engine.index_cache import indexes
from zarr.engine.layout import Layout
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region
from zarr.runtime.concurrent import ByteBudget, concurrency, for_each_concurrently, map_concurrently
from zarr.runtime.driver import offload
from zarr.runtime.pool import for_each
from zarr.settings import setting
from zarr.types import BytesLike

_CHUNKS_PER_BATCH = 32
# A shard of up to this size is fetched in one request, without its index, when nearly all is wanted.
_LARGEST_WHOLE_SHARD = 16 << 20
# Larger ones come in pieces of this size, so that one is decoded while the next arrives.
_GROUP_BYTES = 4 << 20
_TRIES_BY_RANGES = 3

# Inner chunks that are fetched together: each batch with the extents of its chunks.
_Group = list[tuple[Batch, list[Extent | None]]]


class _ReplacedError(Exception):
    """The shard is no longer the one that the index came from."""


async def read(layout: Layout, region: Region, out: NDArray[Any]) -> None:
    """Put the values of a region in `out`."""
    reader = _Reader(layout, out)
    await for_each_concurrently(reader.read_objects, layout.batches(region, _CHUNKS_PER_BATCH))


class _Reader:
    """One call's requests, and the bounds that they share."""

    def __init__(self, layout: Layout, out: NDArray[Any]) -> None:
        self.layout, self.out = layout, out
        self.requests = asyncio.Semaphore(concurrency())
        self.budget = ByteBudget()
        # However small, only twice as many chunks as requests get in: a semaphore with a long queue is slow.
        self.least_share = setting("async", "max_bytes_in_flight") // (
            2 * max(concurrency(), _CHUNKS_PER_BATCH)
        )

    async def get(self, key: str, byte_range: ByteRequest | None = None) -> BytesLike | None:
        async with self.requests:
            with self.layout.naming(key):
                value = await self.layout.store.get(
                    key, prototype=self.layout.prototype, byte_range=byte_range
                )
        return None if value is None else value.as_buffer_like()

    async def get_range(self, key: str, byte_range: ByteRequest) -> tuple[BytesLike | None, VersionWatch]:
        with watch_version() as watch:
            return await self.get(key, byte_range), watch

    async def read_objects(self, batch: Batch) -> None:
        keys = self.layout.keys(batch)
        try:
            if self.layout.sharded:
                await self.read_shard(keys[0], batch)
            else:
                await self.read_chunks(keys, batch)
        except DamageError as damage:
            raise self.layout.corrupt(keys, damage) from damage.__cause__

    async def read_chunks(self, keys: list[str], batch: Batch) -> None:
        chain = self.layout.chain(batch)
        async with self.budget.hold(batch.count * max(chain.nbytes, self.least_share)):
            stored = await map_concurrently(self.get, keys)
            self.layout.note_fetched(keys, stored)
            await offload(read_batch, chain, batch, stored, self.out)

    async def read_shard(self, key: str, piece: Batch) -> None:
        format, region = self.layout.shard_format(piece), piece.local_region()
        wanted = plan(region, format.dimensions)
        if wanted.count < 0.9 * format.count or format.nbytes > _LARGEST_WHOLE_SHARD:
            if await self.read_with_cached_index(format, key, wanted):
                return None
            for _ in range(_TRIES_BY_RANGES):
                try:
                    return await self.read_with_new_index(format, key, piece, wanted)
                except _ReplacedError:
                    continue
        # One request cannot mix two versions, so this also serves a shard that keeps changing.
        async with self.budget.hold(format.nbytes):
            data = await self.get(key)
            if data is None:
                return await self.fill_absent(format, key, piece)
            shard = BytesSnapshot(data)
            await offload(lambda: read_shard(format, shard, format.read_index(shard), region, self.out))

    async def fill_absent(self, format: ShardFormat, key: str, piece: Batch) -> None:
        self.layout.note_absent(key)
        await offload(fill_batch, format.chain, format.shape, piece, self.out)

    async def read_with_cached_index(self, format: ShardFormat, key: str, wanted: Batch) -> bool:
        """Whether it worked. Only an answer to a request proves the index current, so one must be made."""
        cached = indexes.get((format.name, key))
        try:
            return cached is not None and await self.read_ranges(format, key, wanted, *cached) > 0
        except (_ReplacedError, DamageError):
            return False

    async def read_with_new_index(self, format: ShardFormat, key: str, piece: Batch, wanted: Batch) -> None:
        size = format.index_size
        request = RangeByteRequest(0, size) if format.index_at_start else SuffixByteRequest(size)
        async with self.budget.hold(size):
            data, watch = await self.get_range(key, request)
        if data is None:
            return await self.fill_absent(format, key, piece)
        index = format.decode_index(data)
        if watch.strong:
            indexes.put((format.name, key), watch.version, index)
        await self.read_ranges(format, key, wanted, watch.version, index)

    async def read_ranges(
        self, format: ShardFormat, key: str, wanted: Batch, version: Hashable, index: Index
    ) -> int:
        """Fetch and decode inner chunks, and return the number of requests that it took."""
        config, requests = self.layout.config, 0

        async def fetch(extent: tuple[int, int, list[int]]) -> memoryview:
            start, stop, _ = extent
            data, watch = await self.get_range(key, RangeByteRequest(start, stop))
            if data is None or watch.version != version:
                raise _ReplacedError
            if len(data) != stop - start:
                raise DamageError(f"the index puts a chunk at bytes {start} to {stop}, past the shard's end")
            return memoryview(data)

        async def read_group(group: _Group) -> None:
            nonlocal requests
            ranges = [extent for _, extents in group for extent in extents if extent]
            gap, most = config.sharding_coalesce_max_gap_bytes, config.sharding_coalesce_max_bytes
            merged = merge_ranges(ranges, gap, most)
            requests += len(merged)
            async with self.budget.hold(sum(stop - start for start, stop, _ in merged)):
                chunks = {
                    ranges[member]: data[ranges[member][0] - start : ranges[member][1] - start]
                    for (start, _, members), data in zip(merged, await map_concurrently(fetch, merged))
                    for member in members
                }

                def decode(item: tuple[Batch, list[Extent | None]]) -> None:
                    read_inner(format, item[0], [extent and chunks[extent] for extent in item[1]], self.out)

                await offload(for_each, decode, group)

        await for_each_concurrently(
            read_group, _groups(format, index, wanted, min(config.sharding_coalesce_max_bytes, _GROUP_BYTES))
        )
        return requests


def _groups(format: ShardFormat, index: Index, wanted: Batch, most_bytes: int) -> Iterator[_Group]:
    group: _Group = []
    size = 0
    for batch in batches_of(wanted, format.chain):
        extents = format.locate(index, batch.positions(format.strides), None)
        more = sum(stop - start for start, stop in filter(None, extents))
        if group and size + more > most_bytes:
            yield group
            group, size = [], 0
        group.append((batch, extents))
        size += more
    yield group
