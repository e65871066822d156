"""The objects of a store that must be awaited: requests on the event loop, the codecs on the pool."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from zarr.abc.atomic import Update, VersionWatch, watch_version
from zarr.abc.buffer import Buffer
from zarr.abc.direct import BytesDraft, BytesSnapshot
from zarr.abc.ranges import (
    ByteRequest,
    Extent,
    OffsetByteRequest,
    RangeByteRequest,
    SuffixByteRequest,
    resolve_range,
)
from zarr.abc.traits import overrides
from zarr.codecs.chain import CodecChain
from zarr.engine import batching
from zarr.engine.layout import Layout
from zarr.engine.objects.interface import (
    AbsentError,
    Edit,
    Encode,
    Kept,
    Objects,
    OpenObject,
    ReplacedError,
    Stored,
)
from zarr.runtime.concurrent import (
    ByteBudget,
    concurrency,
    for_each_concurrently,
    map_concurrently,
    uninterrupted,
)
from zarr.runtime.driver import offload
from zarr.runtime.locks import NamedLock
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike

T = TypeVar("T")

_LARGEST_IN_ONE_PUT = 4 * 10**9


class AwaitedObjects(Objects):
    """One call's requests, and the bounds that they share."""

    blocks, fetch_bytes = False, batching.fetch_bytes(1 << 62)

    def __init__(self, layout: Layout) -> None:
        self.layout, self.store = layout, layout.store
        self._requests, self._budget = asyncio.Semaphore(concurrency()), ByteBudget()
        # A value that goes up in parts cannot be conditional, so all who update such a shard take a lease.
        self._exclusive = layout.sharded and layout.shard_format(None).nbytes > _LARGEST_IN_ONE_PUT
        # A check that runs beside a write. No update is stored before it has passed, and no whole value
        # either after `unchecked_until`, a time of `time.monotonic`.
        self.check: asyncio.Future[None] | None = None
        self.unchecked_until = -math.inf
        self.stored_unchecked: list[str] = []

    async def each(
        self,
        work: Callable[[T], Coroutine[Any, Any, None]],
        items: Iterable[T],
        nbytes: int,
        *,
        shared: bool = True,
        nests: bool = False,
    ) -> None:
        async def within_budget(item: T) -> None:
            async with self._budget.hold(nbytes):
                await work(item)

        # A task that held its share of the budget while its subtasks waited for theirs could deadlock.
        await for_each_concurrently(work if nests else within_budget, items, limit=concurrency(nbytes))

    async def compute(self, function: Callable[..., T], *args: Any, is_brief: bool = False) -> T:
        return function(*args) if is_brief else await offload(function, *args)

    async def _encode(self, count: int, function: Callable[..., T], *args: Any) -> T:
        """Call a function that encodes `count` stored objects."""
        layout = self.layout
        is_brief = (
            layout.is_regular
            and not layout.sharded
            and batching.is_brief(layout.chain(None), count, encodes=True)
        )
        return await self.compute(function, *args, is_brief=is_brief)

    async def get(self, key: str, byte_range: ByteRequest | None = None) -> BytesLike | None:
        """A value or a range of it, or None if it is absent."""
        async with self._requests:
            began = time.perf_counter()
            try:
                value = await self.store.get(key, prototype=self.layout.prototype, byte_range=byte_range)
            except Exception as error:
                self.layout.add_note(error, key)
                raise
        data = None if value is None else value.as_buffer_like()
        if self.counts is not None:
            self.counts.note_fetch(began, [data])
        return data

    async def fetch(self, keys: Sequence[str], chain: CodecChain, scratch: Scratch) -> Stored:
        return await map_concurrently(self.get, keys)

    def open(self, key: str, *, whole: bool = False, assumes: bool = True) -> OpenObject:
        return _Requested(self, key, whole, assumes)

    async def replace(self, keys: Sequence[str], encode: Encode) -> None:
        def encode_to_keep() -> list[Buffer | None]:
            with Scratch() as scratch:
                return [None if data is None else self._wrap(bytes(data)) for data in encode(scratch)]

        values = await self._encode(len(keys), encode_to_keep)
        await for_each_concurrently(lambda pair: self._put(*pair), zip(keys, values), writes=len(keys) > 1)

    def _wrap(self, data: bytes) -> Buffer:
        return self.layout.prototype.buffer.from_bytes(data)

    async def _wait_for_check(self, key: str) -> None:
        """Before a key is stored: wait for `check`, unless the last one is recent."""
        if self.check is not None:
            if self.check.done() or self.unchecked_until < time.monotonic():
                await asyncio.shield(self.check)
            else:
                self.stored_unchecked.append(key)

    async def _put(self, key: str, value: Buffer | None) -> None:
        await self._wait_for_check(key)
        async with self._requests, NamedLock((self.store.lock_scope, key)):
            with self.layout.naming(key):
                await uninterrupted(self.store.delete(key) if value is None else self.store.set(key, value))

    async def update(self, key: str, edit: Edit, keeps: Kept) -> None:
        def edited(old: Buffer | None, must_keep: bool) -> Buffer | None:
            draft = BytesDraft(None if old is None else BytesSnapshot(old.as_buffer_like()))
            edit(draft, must_keep)
            return None if draft.value is None else self._wrap(draft.value)

        async def change(old: Buffer | None, attempt: Update) -> Buffer | None:
            if keeps == "edge":
                layout.edges_seem_absent = old is None and (
                    layout.edges_seem_absent or not attempt.assumes_absent
                )
            if old is None and attempt.assumes_absent:
                new = await self._encode(1, edited, None, False)
                await self._wait_for_check(key)
                return new
            if self.check is not None:
                await asyncio.shield(self.check)
            return await self._encode(1, edited, old, attempt.must_keep(old))

        layout = self.layout
        if keeps == "nothing":
            return await self._put(key, await self._encode(1, edited, None, False))
        # A ragged edge is mostly part of a new array, so a creation is tried first. That saves a round trip.
        expects_absent = (
            keeps == "edge" and layout.edges_seem_absent and not overrides(self.store, {"update"})
        )
        options = {"expects_absent": True} if expects_absent else {}
        with layout.naming(key):
            return await self.store.update(
                key, change, layout.prototype, exclusive=self._exclusive, **options
            )


class _Requested(OpenObject):
    """Opening it costs nothing. Each answer is compared with the first, or with what was assumed."""

    def __init__(self, objects: AwaitedObjects, key: str, whole: bool, assumes: bool) -> None:
        self._objects, self.key, self._wants_whole, self._assumes = objects, key, whole, assumes
        self.size = self.version = None
        config = objects.layout.config
        self.gap, self.most_merged = (
            config.sharding_coalesce_max_gap_bytes,
            config.sharding_coalesce_max_bytes,
        )
        self._answer: VersionWatch | None = None
        self._whole: memoryview | None = None
        self._fetching_whole = asyncio.Lock()

    async def _get(self, byte_range: ByteRequest | None) -> BytesLike:
        if (
            byte_range is not None
            and not self._wants_whole
            and self._whole is None
            and self._objects.store.traits.serves_ranges
        ):
            data = await self._request(byte_range)
            start, stop = resolve_range(byte_range, 1 << 62)
            if len(data) <= stop - start:
                return data
            # Another package's store has sent more than was asked for. Only the size can tell which bytes
            # those are. Where it does not, the whole value is fetched.
            if len(data) == self.size:
                self._whole = memoryview(data)
            elif start + len(data) == self.size:
                return memoryview(data)[: stop - start]
        async with self._fetching_whole:
            if self._whole is None:
                self._whole = memoryview(await self._request(None))
                self.size = len(self._whole)
        return self._whole[slice(*resolve_range(byte_range, len(self._whole)))]

    async def _request(self, byte_range: ByteRequest | None) -> BytesLike:
        with watch_version() as answer:
            data = await self._objects.get(self.key, byte_range)
        if self._answer is None and self.version is None:
            if data is None:
                raise AbsentError
        elif data is None or answer.version != (self._answer.version if self._answer else self.version):
            raise ReplacedError
        self._answer, self.size = answer, answer.size
        self.version = answer.version if answer.strong else None
        # A wrapper may have changed the bytes, so only the store's own are used.
        if answer.whole is not None and not overrides(self._objects.store, {"get"}):
            self._whole = memoryview(answer.whole)
        return data

    async def read(self, ranges: Sequence[Extent], scratch: Scratch) -> Sequence[BytesLike]:
        return await map_concurrently(self._get, [RangeByteRequest(*extent) for extent in ranges])

    async def read_end(self, size: int) -> BytesLike:
        return await self._get(SuffixByteRequest(size))

    async def read_all(self, most: int) -> BytesLike:
        return await self._get(None)

    async def has_size(self, size: int) -> bool:
        if self.size is not None:
            return self.size == size
        # Some stores refuse a range that reaches past the end, so this one is left open.
        found = len(await self._get(OffsetByteRequest(size - 1)))
        # A store that ignores ranges sends all of it.
        return found == 1 or (found == size and len(await self._get(None)) == size)

    def assume(self, version: Hashable) -> bool:
        if self._assumes and self._answer is None and self.version is None:
            self.version = version
        return version == self.version

    async def confirm(self) -> None:
        if self._answer is None and self.version is not None:
            await self._request(RangeByteRequest(0, 0))
