"""The one read: the chunks of a plan, from the store or from the cache, into the caller's arrays."""

from __future__ import annotations

from collections.abc import Awaitable, Iterator, Sequence
from functools import partial
from types import NoneType
from typing import Any, TypeAlias

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.cache import CachedRead, cache_capacity
from zarr.engine.compiled.records import ABSENT, FOUND
from zarr.engine.gpu import Staging
from zarr.engine.interpreted.chunks import Chunks, OpenChunks
from zarr.engine.interpreted.coding import decode_batch
from zarr.engine.interpreted.cuts import Cut, bytes_per_shard, cut_chunks, suits_one_request
from zarr.engine.interpreted.raw import read_raw
from zarr.engine.layout import Layout
from zarr.engine.objects.blocking import retrying
from zarr.engine.objects.interface import AbsentError, Objects, OpenObject, ReplacedError, Stored
from zarr.engine.shards.reading import Shard
from zarr.indexing import listing
from zarr.indexing.plan import Plan, plan
from zarr.indexing.region import Region, Run
from zarr.runtime.scratch import Scratch

# Regions, each with the array that is aligned with it.
Targets: TypeAlias = Sequence[tuple[Region, Any]]

# After this many versions of an object have gone by, it is fetched in one request, which cannot mix two.
_TRIES_BY_RANGES = 3


class Read:
    """One call. Afterwards, `found` and `absent` say whether any stored object was there, and any was not."""

    found = absent = False
    cache: CachedRead | None = None
    _least_task_seconds = batching.HANDOVER_SECONDS

    def __init__(self, layout: Layout, objects: Objects, staging: Staging | None = None) -> None:
        self.layout, self.objects, self.staging = layout, objects, staging

    async def run(self, targets: Targets) -> None:
        """Read regions into their arrays. Raises CorruptChunkError or ChunkNotFoundError."""
        layout, (region, out), capacity = self.layout, targets[0], cache_capacity()
        if not capacity and self.objects.counts is None and self._read_compiled(targets):
            return None
        wanted: Plan
        if len(targets) > 1:
            wanted = await self.objects.compute(_merged, layout, targets)
        else:
            wanted = plan(region, layout.dimensions, out)
        if capacity:
            if len(targets) == 1 and self.staging is None and _is_small_box(layout, wanted):
                wanted = _merged(layout, targets)
            self.cache = layout.cached_read(wanted, capacity)
        return await self.read_interpreted(wanted)

    def _read_compiled(self, targets: Targets) -> bool:
        coder = self.layout.file_coder(access := self.objects.access)
        if access is None or coder is None or not all([coder.takes(out) for _, out in targets]):
            return False
        if (outcome := coder.read(targets, access.is_networked)) >= 0:
            self.found, self.absent = bool(outcome & FOUND), bool(outcome & ABSENT)
        return outcome >= 0

    async def read_interpreted(self, wanted: Plan) -> None:
        """Read a plan of stored objects, in batches. Raises as `run` does."""
        layout, objects, is_cached = self.layout, self.objects, self.cache is not None
        if layout.sharded:
            if not objects.blocks:
                chain = layout.chain(wanted)
                objects.fetch_bytes = batching.fetch_bytes(wanted.chunks_inside(chain.shape) * chain.nbytes)
            return await (
                self._read_objects(None, wanted) if wanted.count == 1 else self._read_shards(wanted)
            )
        cut = cut_chunks(wanted, layout.chain(wanted), objects, False, is_cached)
        length = cut.length if layout.is_regular else 1
        if wanted.count <= length:
            return await self._read_objects(cut, wanted)
        nbytes = min(length * layout.largest_nbytes, batching.REQUEST_BYTES if cut.by_ranges else 1 << 62)
        work, nests = partial(self._read_objects, cut), cut.by_ranges or is_cached
        return await objects.each(work, self._batches(wanted, length), nbytes, shared=cut.shared, nests=nests)

    async def _read_shards(self, wanted: Plan) -> None:
        layout, chain = self.layout, self.layout.chain(wanted)
        self._least_task_seconds = batching.SHARD_TASK_SECONDS
        await self.objects.each(
            partial(self._read_objects, None),
            self._batches(wanted, 1),
            bytes_per_shard(wanted, layout, self.objects),
            shared=batching.are_shards_shared(wanted.count, wanted.chunks_inside(chain.shape), chain),
            nests=True,
        )

    def _batches(self, wanted: Plan, length: int) -> Iterator[Plan]:
        return batching.spread(wanted, length) if self.objects.blocks else wanted.cut(length)

    async def _read_objects(self, cut: Cut | None, batch: Plan, is_last_try: bool = False) -> None:
        """One shard, or else a batch of chunks that were cut by `cut`."""
        if cut is not None and self.staging is not None and not self.staging.is_on_host(batch):
            return await self.staging.through_host(self.objects, batch, partial(self._read_objects, cut))
        layout, objects = self.layout, self.objects
        keys = layout.keys(batch)
        try:
            if cut is None or cut.by_ranges or self.cache is not None:
                return await retrying(objects, self._read_opened, cut, batch, keys)
            with Scratch() as scratch:
                stored = await objects.fetch(keys, chain := layout.chain(batch), scratch)
                self._note(keys, stored)
                return await self._decode(chain, batch, stored, cut, scratch)
        except DamageError as damage:
            if is_last_try or not objects.may_have_misread(keys):
                raise layout.corrupt(keys, damage) from damage.__cause__
        return await self._read_objects(cut, batch, True)

    async def _read_opened(self, cut: Cut | None, batch: Plan, keys: Sequence[str]) -> None:
        """Read objects in parts, all of which must come from one version."""
        is_absent = False
        for tries in range(_TRIES_BY_RANGES + 2):
            whole = tries >= _TRIES_BY_RANGES or (cut is None and self._wants_whole(batch))
            opened: list[OpenObject | None] = []
            try:
                for key in keys:
                    opened.append(
                        None if is_absent else self.objects.open(key, whole=whole, assumes=not tries)
                    )
                if cut is None:
                    await self._read_shard(opened[0], batch)
                else:
                    await self._read_batch(OpenChunks(self.layout.chain(batch), opened), cut, batch)
                if opened[0] is not None and not self.objects.blocks:
                    await (opened[0].confirm() if self.cache is None else self.cache.confirm(opened[0]))
                return self._note(keys, opened)
            except AbsentError:
                is_absent = True
            except ReplacedError:
                continue
            finally:
                for stored in opened:
                    if stored is not None:
                        stored.close()

    def _wants_whole(self, shards: Plan) -> bool:
        return not self.objects.blocks and suits_one_request(
            shards, self.layout, self.objects, self.cache is not None
        )

    async def _read_shard(self, stored: OpenObject | None, piece: Plan) -> None:
        format = self.layout.shard_format(piece)
        shard = Shard(format) if stored is None else await Shard.open(format, stored)
        wanted, objects = piece.inside(format.dimensions), self.objects
        cut = cut_chunks(
            wanted, format.chain, objects, True, self.cache is not None, self._least_task_seconds
        )
        if wanted.count <= cut.length and objects.blocks:
            return await self._read_batch(shard, cut, wanted)
        work, nbytes = (
            partial(self._read_batch, shard, cut),
            min(cut.length, wanted.count) * shard.chain.nbytes,
        )
        return await objects.each(work, wanted.cut(cut.length), nbytes, shared=cut.shared)

    async def _read_batch(self, chunks: Chunks, cut: Cut, batch: Plan) -> None:
        if self.staging is not None and not self.staging.is_on_host(batch):
            return await self.staging.through_host(
                self.objects, batch, partial(self._read_batch, chunks, cut)
            )
        try:
            if self.cache is not None:
                await self.cache.read(self.objects, chunks, batch)
            elif cut.by_ranges:
                await read_raw(self.objects, chunks.chain, batch, chunks.locate(batch))
            else:
                with Scratch() as scratch:
                    stored = await chunks.fetch(batch, scratch)
                    await self._decode(chunks.chain, batch, stored, cut, scratch)
        except DamageError as damage:
            raise chunks.damaged(batch, damage) from damage.__cause__

    def _decode(
        self, chain: CodecChain, batch: Plan, stored: Stored, cut: Cut, scratch: Scratch
    ) -> Awaitable[None]:
        is_brief = (
            not self.objects.blocks and batch.count <= cut.per_task and batching.is_brief(chain, batch.count)
        )
        arguments: tuple[Any, ...] = decode_batch, chain, batch, stored, cut.per_task, scratch
        if (counts := self.objects.counts) is not None:
            arguments = counts.decoding, sum(data is not None for data in stored), chain.nbytes, *arguments
        return self.objects.compute(*arguments, is_brief=is_brief)

    def _note(self, keys: Sequence[str], stored: Sequence[object]) -> None:
        if type(stored) is not list or NoneType not in map(type, stored):
            self.found = True
            return
        absent = [key for key, data in zip(keys, stored) if data is None]
        self.absent, self.found = True, self.found or len(absent) < len(keys)
        self.layout.note_absent(absent[0])


def _is_small_box(layout: Layout, objects: Plan) -> bool:
    """Whether a plan is better listed for the cache, which looks at each chunk anyway."""
    count = objects.chunks_inside(layout.chain(objects).shape) if layout.sharded else objects.count
    return layout.is_regular and objects.is_box and count <= batching.most_listed(True)


def _merged(layout: Layout, targets: Targets) -> Plan:
    """One plan for several regions, which names each chunk once."""
    wanted: listing.Wanted = {}
    for region, out in targets:
        runs = [part[1:] for part in region if isinstance(part, Run)]
        if layout.is_regular and runs and len(runs) == len(region):
            listing.add(wanted, layout.list_box(zip(*runs), out))
            continue
        objects = plan(region, layout.dimensions, out)
        if not layout.sharded:
            listing.add(wanted, objects)
            continue
        for shard in objects.cut(1):
            listing.add(
                wanted.setdefault(shard.first(), {}), shard.inside(layout.shard_format(shard).dimensions)
            )
    return listing.Listing.of(wanted)
