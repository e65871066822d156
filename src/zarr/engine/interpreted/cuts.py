"""How a read is cut up, by the costs in `zarr.engine.batching`."""

from __future__ import annotations

import math
from typing import NamedTuple

from zarr.codecs.chain import CodecChain
from zarr.codecs.shard_format import ShardFormat
from zarr.engine import batching
from zarr.engine.interpreted.ranges import ranges_of
from zarr.engine.layout import Layout
from zarr.engine.objects.interface import Objects
from zarr.indexing.plan import Batch, Plan


class Cut(NamedTuple):
    """How the chunks of a plan are read."""

    # How many are fetched together, and how many of those one thread decodes.
    length: int
    per_task: int
    # Whether only the wanted bytes of each are read, and whether there is work for several threads.
    by_ranges: bool
    shared: bool


_ONE_CHUNK = Cut(1, 1, False, False)


def cut_chunks(
    wanted: Plan,
    chain: CodecChain,
    objects: Objects,
    in_shard: bool,
    cached: bool,
    least_seconds: float = batching.HANDOVER_SECONDS,
) -> Cut:
    """The cut for some chunks, which are in one shard or else each under its own key."""
    count = wanted.count
    if chain.raw and not cached and (cost := _cost_by_ranges(wanted, chain, objects.blocks, in_shard)):
        # Threads that read little at a time would only queue for the GIL.
        seconds = chain.seconds * cost / chain.nbytes
        shared = seconds > batching.LEAST_SHARED_SECONDS and batching.is_worth_sharing(count, seconds)
        length = 1 if shared or not objects.blocks else batching.MOST_OPEN
        return Cut(length, 1, True, shared)
    if count == 1:
        return _ONE_CHUNK
    length = per_task = batching.chunks_per_task(count, chain, chain.seconds, not in_shard, least_seconds)
    if cached:
        # Hits cost too little to share out, so the cache shares out its misses itself.
        length = max(batching.BATCH_BYTES // (chain.nbytes or 1), 1) if in_shard else 1
    elif objects.blocks:
        if chain.raw:
            # The stored bytes are the stack, which should still be in the cache when it is copied from.
            per_task = min(per_task, 2 * batching.CACHE_BYTES // chain.nbytes)
        length = per_task = max(per_task, batching.row_length(wanted, chain))
    elif in_shard:
        length = max(objects.fetch_bytes // (chain.nbytes or 1), 1)
    else:
        length = min(per_task, batching.REQUESTS_PER_BATCH)
    return Cut(length, per_task, False, batching.is_worth_sharing(count, chain.seconds))


def _cost_by_ranges(wanted: Plan, chain: CodecChain, blocks: bool, in_shard: bool) -> int:
    """What an uncompressed chunk costs by ranges, in bytes, to judge by the first. 0 to read it whole."""
    # On a service, a range of a chunk costs no more than all of it, unless it could share a request.
    overhead = batching.BY_RANGES_BYTES * (1 if in_shard else 3) if blocks else chain.nbytes // 2
    if in_shard and not blocks and wanted.count > 1:
        overhead = batching.CACHE_BYTES
    # A chunk that is too large to read whole must be read by ranges.
    must = chain.nbytes > (batching.BATCH_BYTES if blocks else batching.REQUEST_BYTES)
    if not chain.shape or not (must or chain.nbytes > overhead):
        return 0
    if not wanted.is_box:
        return chain.nbytes if must else 0
    ranges = ranges_of(chain, wanted.first_part()[2], batching.SYSTEM_CALL_BYTES if blocks else chain.nbytes)
    cost = ranges.nbytes + (ranges.nbytes // ranges.length - 1) * batching.SYSTEM_CALL_BYTES
    # The first chunk may be at an edge of the selection, so the average counts if it is larger.
    cost = max(cost, wanted.size * chain.dtype.itemsize // wanted.count)
    return cost if must or cost + overhead < chain.nbytes else 0


def suits_one_request(shards: Plan, layout: Layout, objects: Objects, cached: bool) -> bool:
    """Whether shards on a service are better fetched whole than by their index and ranges."""
    if not layout.store.traits.serves_ranges:
        return True
    format = layout.shard_format(shards)
    if cached or format.nbytes > _largest_whole(objects):
        return False
    one = shards.count == 1
    touched = shards.inside(format.dimensions).count if one else shards.chunks_inside(format.chain.shape)
    return touched >= batching.NEARLY_ALL * format.count * shards.count


def _largest_whole(objects: Objects) -> int:
    """Fetching a shard in parts costs a round trip for its index, in which a few parts would have come."""
    return min(4 * objects.fetch_bytes, batching.REQUEST_BYTES)


def bytes_per_shard(shards: Plan, layout: Layout, objects: Objects) -> int:
    """The memory that each of these shards takes while it is open: its index, or on a service perhaps all."""
    format = layout.shard_format(shards)
    if objects.blocks:
        return format.index_size
    if not layout.store.traits.serves_ranges:
        return layout.largest_nbytes
    may_be_whole = format.nbytes <= _largest_whole(objects) and _may_suit_one_request(shards, format)
    return min(layout.largest_nbytes, batching.REQUEST_BYTES) if may_be_whole else format.index_size


def _may_suit_one_request(shards: Plan, format: ShardFormat) -> bool:
    """Whether `suits_one_request` may hold for some of these shards, on a service that serves ranges."""
    if not (isinstance(shards, Batch) and shards.runs):
        return shards.chunks_inside(format.chain.shape) >= batching.NEARLY_ALL * format.count
    axes = zip(shards.runs, format.chain.shape, format.counts)
    touched = [
        min(span.part.size, (span.part.last - span.part.start) // size + 2, n) for span, size, n in axes
    ]
    return math.prod(touched) >= batching.NEARLY_ALL * format.count
