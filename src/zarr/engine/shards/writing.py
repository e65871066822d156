"""Drafting the next version of a shard."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from queue import Empty, SimpleQueue

from zarr.abc.direct import Draft, Snapshot
from zarr.codecs.chain import DamageError
from zarr.codecs.shard_format import ShardBuilder, ShardFormat
from zarr.engine import batching
from zarr.engine.interpreted.coding import encode_batch, replaces_whole
from zarr.engine.objects.blocking import OpenSnapshot
from zarr.engine.shards.reading import Shard
from zarr.indexing.plan import Plan
from zarr.runtime.cancel import checkpoint
from zarr.runtime.driver import step
from zarr.runtime.latency import Latency
from zarr.runtime.pool import blocked, for_each, pool_size
from zarr.runtime.scratch import Scratch


def write_shard(
    format: ShardFormat,
    old: Snapshot | None,
    draft: Draft,
    must_keep: bool,
    touched: list[int],
    add: Callable[[ShardBuilder, Shard], None],
) -> bool:
    """Commit a draft of a shard's next version. Returns False instead if it is empty, unless `must_keep`.

    Args:
        format: The shard's.
        old: Its present version, if any. The chunks that stay are copied from it, still encoded.
        draft: Where to.
        must_keep: Whether an empty shard is stored too.
        touched: The positions of the chunks that do not stay.
        add: Adds their successors to a builder, given the present version.

    Raises:
        DamageError: The old index is damaged, or a chunk that `add` needs.
    """
    shard, builder = Shard(format), ShardBuilder(format, draft)
    if old is not None:
        index = format.read_index(old)
        shard = Shard(format, OpenSnapshot("", old, Latency()), index)
        builder.keep_others(old, index, touched)
    add(builder, shard)
    if builder.is_empty and not must_keep:
        return False
    builder.finish()
    return True


def encode_into(wanted: Plan, builder: ShardBuilder, shard: Shard) -> None:
    """Add the chunks of a plan, written over those of `shard`. Raises DamageError.

    Batches take turns, so that the same values always give the same bytes, and none waits in memory.
    """
    chain, strides = shard.chain, shard.format.strides
    turns: dict[int, SimpleQueue[None]] = {}

    def wait_for_turn(number: int) -> None:
        # Batches start in order, so the batch that must be written next is running, unless the write has
        # stopped.
        if not number:
            return
        turn = turns.setdefault(number, SimpleQueue())
        # The batch whose turn it is may need the pool, for a codec that awaits.
        with contextlib.nullcontext() if turn.qsize() else blocked():
            _wait_for_token(turn)
        del turns[number]

    def encode(numbered: tuple[int, Plan]) -> None:
        number, batch = numbered
        with Scratch() as scratch:
            try:
                old = None if replaces_whole(chain, batch) else step(shard.fetch(batch, scratch))
                encoded = encode_batch(chain, batch, old, False, scratch)
            except DamageError as damage:
                raise shard.damaged(batch, damage) from damage.__cause__
            wait_for_turn(number)
            builder.add(batch.positions(strides), encoded)
        turns.setdefault(number + 1, SimpleQueue()).put(None)

    per_task = batching.chunks_per_task(wanted.count, chain, batching.encode_seconds(chain))
    for_each(encode, enumerate(wanted.cut(per_task)), pool_size())


def _wait_for_token(tokens: SimpleQueue[None]) -> None:
    while True:
        with contextlib.suppress(Empty):
            return tokens.get(timeout=0.02)
        checkpoint()
