"""Writing a store that must be awaited: encoding on the pool, many requests at once on the event loop."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from numpy.typing import NDArray

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer
from zarr.abc.direct import BytesDraft, BytesSnapshot
from zarr.codecs.batches import encode_batch
from zarr.engine.editing import edit_object, replaces_whole
from zarr.engine.layout import Layout
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region
from zarr.runtime.concurrent import concurrency, for_each_concurrently, uninterrupted
from zarr.runtime.driver import offload
from zarr.runtime.locks import NamedLock
from zarr.runtime.scratch import Scratch


async def write(layout: Layout, region: Region, values: NDArray[Any]) -> None:
    """Store `values` in a region."""
    store, buffer = layout.store, layout.prototype.buffer

    def encode(piece: Batch, old: Buffer | None, keep_empty: bool) -> Buffer | None:
        snapshot = None if old is None else BytesSnapshot(old.as_buffer_like())
        data = edit_object(layout, piece, values, lambda: nullcontext(BytesDraft(snapshot)), keep_empty).value
        return None if data is None else buffer.from_bytes(data)

    def encode_whole(piece: Batch) -> Buffer | None:
        if layout.sharded:
            return encode(piece, None, False)
        with Scratch() as scratch:
            keep_empty = layout.config.write_empty_chunks
            (data,) = encode_batch(layout.chain(piece), piece, None, values, scratch, keep_empty)
            return None if data is None else buffer.from_bytes(bytes(data))

    async def write_object(piece: Batch) -> None:
        async def change(old: Buffer | None, attempt: Update) -> Buffer | None:
            # A delete that is not conditional could remove what another writer has just added.
            return await offload(encode, piece, old, old is not None and not attempt.can_delete)

        key = layout.key(piece.first())
        with layout.naming(key):
            if not replaces_whole(layout, piece, values):
                return await store.update(key, change, layout.prototype)
            new = await offload(encode_whole, piece)
            async with NamedLock((store.lock_scope, key)):
                await uninterrupted(store.delete(key) if new is None else store.set(key, new))

    everything = plan(region, layout.dimensions)
    size = (layout.shard_format(everything) if layout.sharded else layout.chain(everything)).nbytes
    await for_each_concurrently(write_object, everything.cut(1), limit=concurrency(size))
