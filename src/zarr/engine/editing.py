"""Changing one stored object, given a draft of it. The same code serves every kind of store."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from numpy.typing import NDArray

from zarr.abc.direct import Draft
from zarr.codecs.batches import DamageError, encode_batch, takes_all_fields
from zarr.codecs.chain import CodecChain
from zarr.codecs.shard_io import write_shard
from zarr.engine.layout import Layout
from zarr.indexing.plan import Batch
from zarr.indexing.region import covers
from zarr.runtime.scratch import Scratch
from zarr.types import BytesLike

D = TypeVar("D", bound=Draft)


def replaces_whole(layout: Layout, batch: Batch, values: NDArray[Any]) -> bool:
    """Whether nothing of the stored objects is kept, so that they need not be read.

    One that reaches past the array's edge is never whole: another handle may have appended there.
    """
    return batch.whole and _all_fields(layout, batch, values)


def _all_fields(layout: Layout, batch: Batch, values: NDArray[Any]) -> bool:
    return takes_all_fields(
        layout.shard_format(batch).chain if layout.sharded else layout.chain(batch), values
    )


def edit_object(
    layout: Layout,
    piece: Batch,
    values: NDArray[Any],
    open_draft: Callable[[], AbstractContextManager[D]],
    keep_empty: bool = False,
) -> D:
    """Write `values` into the one stored object of `piece`, and return the finished draft.

    With `keep_empty`, an object that ends up as fill values is stored, not removed.

    Raises:
        CorruptChunkError: The old object is damaged, and not all of its values are replaced.
    """
    try:
        with open_draft() as draft:
            _edit(layout, piece, values, draft, False, keep_empty)
    except DamageError as damage:
        in_bounds = [d.data_size(chunk) for d, chunk in zip(layout.dimensions, piece.first())]
        if not (covers(piece.local_region(), in_bounds) and _all_fields(layout, piece, values)):
            raise layout.corrupt(layout.keys(piece), damage) from damage.__cause__
        with open_draft() as draft:
            _edit(layout, piece, values, draft, True, keep_empty)
    return draft


def _edit(
    layout: Layout, piece: Batch, values: NDArray[Any], draft: Draft, ignore_old: bool, keep_empty: bool
) -> None:
    if layout.sharded:
        format, region = layout.shard_format(piece), piece.local_region()
        write_shard(format, draft, region, values, ignore_old=ignore_old, keep_empty=keep_empty)
        return
    chain = layout.chain(piece)
    stored = None if ignore_old else read_old(chain, draft)
    with Scratch() as scratch:
        keep_empty = keep_empty or layout.config.write_empty_chunks
        store_chunk(draft, encode_batch(chain, piece, [stored], values, scratch, keep_empty)[0])


def read_old(chain: CodecChain, draft: Draft) -> BytesLike | None:
    """The chunk that a draft replaces, cut off just past the most that it can be. None if it is absent."""
    old = draft.old
    return None if old is None else old.read(0, min(old.size, chain.max_stored_size + 1))


def store_chunk(draft: Draft, encoded: BytesLike | None) -> None:
    """Finish a draft with an encoded chunk. None removes the key."""
    if encoded is None:
        draft.remove()
    else:
        draft.append([encoded])
        draft.commit()
