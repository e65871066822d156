"""The one read: the chunks of a plan, from the store or from the cache, into the caller's arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.cache import CachedRead
from zarr.engine.coding import decode_batch
from zarr.engine.gpu import Staging
from zarr.engine.layout import Layout
from zarr.engine.objects import AbsentError, Objects, OpenObject, ReplacedError, Stored
from zarr.engine.raw import Located, read_raw, suits_ranges
from zarr.engine.shard import Shard
from zarr.indexing.plan import Plan
from zarr.runtime.scratch import Scratch

# After this many versions of an object have gone by, it is fetched in one request, which cannot mix two.
_TRIES_BY_RANGES = 3
# A shard of which this share is wanted is fetched in one request, without waiting for its index.
_NEARLY_ALL = 0.9


class Chunks(Protocol):
    """Where the chunks of a plan are: in an open shard, or each under its own key."""

    chain: CodecChain

    def locate(self, batch: Plan) -> list[Located | None]: ...
    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored: ...
    def damaged(self, batch: Plan, damage: DamageError) -> DamageError: ...


class _OpenChunks:
    """The chunks of one batch, each an open object: a shard of one, without an index."""

    def __init__(self, chain: CodecChain, opened: Sequence[OpenObject | None]) -> None:
        self.chain, self._opened = chain, opened

    def locate(self, batch: Plan) -> list[Located | None]:
        return [(stored, 0, None) if stored else None for stored in self._opened]

    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored:
        return [
            await stored.read_all(self.chain.max_stored_size) if stored else None for stored in self._opened
        ]

    def damaged(self, batch: Plan, damage: DamageError) -> DamageError:
        return damage


class Read:
    """One call. Afterwards, `found` and `absent` say whether any stored object was there, and any was not."""

    def __init__(
        self, layout: Layout, objects: Objects, cache: CachedRead | None, staging: Staging | None
    ) -> None:
        self.layout, self.objects, self.cache, self.staging = layout, objects, cache, staging
        self.found = self.absent = False

    async def run(self, wanted: Plan) -> None:
        """Read a plan of stored objects. Raises CorruptChunkError or ChunkNotFoundError."""
        layout, objects = self.layout, self.objects
        chain = layout.chain(wanted)
        self._by_ranges = not (layout.sharded or self.cache) and suits_ranges(
            chain, wanted, objects.blocks, False
        )
        opens = layout.sharded or self._by_ranges or self.cache is not None
        work = self._read_opened if opens else self._read_keyed
        if wanted.count == 1:
            self._per_task = 1
            return await work(wanted)
        count, seconds = wanted.count, chain.seconds
        if layout.sharded:
            count, length, nbytes = (
                wanted.chunks_inside(chain.shape),
                1,
                layout.shard_format(wanted).index_size,
            )
        elif opens:
            length = (
                min(batching.row_length(wanted, chain), batching.MOST_OPEN)
                if objects.blocks and not self.cache
                else 1
            )
            nbytes, seconds = (
                0,
                seconds * min(wanted.size / count / chain.size * 8, 1) if self._by_ranges else seconds,
            )
        else:
            self._per_task, length = self._batch_lengths(wanted, chain, files=True)
            nbytes = length * chain.nbytes
        batches = wanted.cut(length if layout.is_regular else 1)
        if objects.blocks and wanted.count > length * 2:
            batches = batching.spread(batches)
        if layout.sharded and not objects.blocks and self._suits_one_request(wanted):
            nbytes = layout.shard_format(wanted).nbytes
        await objects.each(
            work, batches, nbytes, shared=batching.is_worth_sharing(count, seconds), nests=opens
        )

    def _batch_lengths(self, wanted: Plan, chain: CodecChain, files: bool) -> tuple[int, int]:
        """How many chunks are decoded together, and how many are fetched together."""
        per_task = batching.chunks_per_task(wanted.count, chain, chain.seconds, files)
        if self.objects.blocks:
            per_task = max(per_task, batching.row_length(wanted, chain))
            return per_task, per_task
        if files:
            return per_task, min(per_task, batching.REQUESTS_PER_BATCH)
        return per_task, max(per_task, self.objects.fetch_bytes // (chain.nbytes or 1))

    async def _read_keyed(self, batch: Plan) -> None:
        """Whole chunks, each under its own key."""
        if self.staging is not None and not self.staging.is_on_host(batch):
            return await self.staging.through_host(self.objects, batch, self._read_keyed)
        keys, chain = self.layout.keys(batch), self.layout.chain(batch)
        with Scratch() as scratch:
            stored = await self.objects.fetch(keys, chain, scratch)
            self._note(keys, stored)
            try:
                return await self.objects.compute(decode_batch, chain, batch, stored, self._per_task)
            except DamageError as damage:
                raise self.layout.corrupt(keys, damage) from damage.__cause__

    async def _read_opened(self, batch: Plan) -> None:
        """One shard or a few chunks, which are opened, so that all parts come from one version."""
        keys, is_absent = self.layout.keys(batch), False
        whole = not self.objects.blocks and self.layout.sharded and self._suits_one_request(batch)
        for tries in range(_TRIES_BY_RANGES + 2):
            opened: list[OpenObject | None] = []
            try:
                for key in keys:
                    whole = whole or tries >= _TRIES_BY_RANGES
                    opened.append(
                        None if is_absent else self.objects.open(key, whole=whole, assumes=not tries)
                    )
                await self._read_from(opened, batch)
                return self._note(keys, opened)
            except AbsentError:
                is_absent = True
            except ReplacedError:
                continue
            except DamageError as damage:
                raise self.layout.corrupt(keys, damage) from damage.__cause__
            finally:
                for stored in filter(None, opened):
                    stored.close()

    def _suits_one_request(self, shards: Plan) -> bool:
        format = self.layout.shard_format(shards)
        if not getattr(self.layout.store, "serves_ranges", True):
            return True
        if format.nbytes > batching.REQUEST_BYTES or self.cache is not None:
            return False
        touched = (
            shards.inside(format.dimensions).count
            if shards.count == 1
            else shards.chunks_inside(format.chain.shape)
        )
        return touched >= _NEARLY_ALL * format.count * shards.count

    async def _read_from(self, opened: list[OpenObject | None], batch: Plan) -> None:
        stored, objects = opened[0], self.objects
        if not self.layout.sharded:
            await self._read_batch(_OpenChunks(self.layout.chain(batch), opened), self._by_ranges, 1, batch)
        else:
            format = self.layout.shard_format(batch)
            shard = Shard(format) if stored is None else await Shard.open(format, stored)
            wanted, chain = batch.inside(format.dimensions), format.chain
            by_ranges = (
                stored is not None and not self.cache and suits_ranges(chain, wanted, objects.blocks, True)
            )
            if wanted.count == 1 and objects.blocks:
                await self._read_batch(shard, by_ranges, 1, wanted)
            else:
                per_task, length = self._batch_lengths(wanted, chain, files=False)
                if by_ranges and not objects.blocks:
                    length = 1
                elif self.cache is not None:
                    length = max(length, batching.BATCH_BYTES // (chain.nbytes or 1))
                work = functools.partial(self._read_batch, shard, by_ranges, per_task)
                await objects.each(
                    work,
                    wanted.cut(length),
                    min(length, wanted.count) * chain.nbytes,
                    shared=wanted.count > length,
                )
        if stored is not None and not (self.cache and self.cache.trusts(stored)):
            await stored.confirm()
            if self.cache is not None:
                self.cache.note_confirmed(stored)

    async def _read_batch(self, chunks: Chunks, by_ranges: bool, per_task: int, batch: Plan) -> None:
        if self.staging is not None and not self.staging.is_on_host(batch):
            read = functools.partial(self._read_batch, chunks, by_ranges, per_task)
            return await self.staging.through_host(self.objects, batch, read)
        try:
            if self.cache is not None:
                await self.cache.read(self.objects, chunks, batch)
            elif by_ranges:
                await read_raw(self.objects, chunks.chain, batch, chunks.locate(batch))
            else:
                with Scratch() as scratch:
                    stored = await chunks.fetch(batch, scratch)
                    await self.objects.compute(decode_batch, chunks.chain, batch, stored, per_task)
        except DamageError as damage:
            raise chunks.damaged(batch, damage) from damage.__cause__

    def _note(self, keys: Sequence[str], stored: Sequence[object]) -> None:
        absent = [key for key, data in zip(keys, stored) if data is None] if type(stored) is list else []
        self.found = self.found or len(absent) < len(keys)
        if absent:
            self.absent = True
            self.layout.note_absent(absent[0])
