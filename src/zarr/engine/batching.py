"""How the interpreted executor cuts work into batches, and shares it among threads.

The constants follow from a few costs, measured on a recent x86 server. How long a codec takes for a byte is
stated by the codec.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from zarr.codecs.chain import CodecChain
from zarr.indexing.plan import Batch, Plan
from zarr.runtime.pool import pool_size

# Waking another thread and waiting for it takes about this long, so no task is given less to do.
HANDOVER_SECONDS = 150e-6
# Threads that each hand the GIL over more often than this spend more time on that than they save.
LEAST_SHARED_SECONDS = 20e-6
# Threads that have several shards to share split one only into tasks that take at least this long.
SHARD_TASK_SECONDS = 500e-6
# Encoding takes about this many times as long as decoding, and making a file this long.
_ENCODING_FACTOR, NEW_FILE_SECONDS = 3, 50e-6
# Reading this many unwanted bytes from the page cache takes as long as one more system call does.
SYSTEM_CALL_BYTES = 8 << 10
# The Python steps for reading a chunk by ranges take as long as reading this many bytes does.
BY_RANGES_BYTES = 64 << 10
# This much stays in a core's cache between being decoded, or read, and being copied.
CACHE_BYTES = 512 << 10
# A batch is at most this large, and all threads' together at most `_BYTES_IN_ALL`.
BATCH_BYTES, _BYTES_IN_ALL = 4 << 20, 64 << 20
# One request or one system call fetches at most this much.
REQUEST_BYTES = 16 << 20
# Beyond this many chunks, a larger batch saves nothing for each. Files cost more each, so fewer will do.
_MOST_CHUNKS, _MOST_FILES = 1024, 128
# A batch on a service is decoded once all of its answers are there, so it should not wait for many.
REQUESTS_PER_BATCH = 32
# Each thread holds at most this many chunks open, to stay within the limit on descriptors.
MOST_OPEN = 4
# A shard of which this share is wanted is fetched in one request, without waiting for its index.
NEARLY_ALL = 0.9
# Chunks up to this size are decoded and copied as a stack, in a few calls.
LARGEST_STACKED = 128 << 10
# Up to this size, chunks are decoded and then copied, even if they could be decoded into the result.
LARGEST_COPIED = 32 << 10
# Memory is slow to fill in pieces of up to this size, each far from the last.
_SHORT_ROW_BYTES = 512
# Listing chunks one by one is quicker to set up than a plan of spans, and slower for each chunk. It is the
# quicker way for up to this many chunks.
_MOST_LISTED = 32
# The cache looks at each chunk anyway, so there only the listing's memory sets a bound.
_MOST_LISTED_IF_CACHED = 4096
# A row of so many chunks may be stored with its folder.
_FEWEST_IN_A_ROW, _MOST_IN_A_ROW = 6, 4096


def fetch_bytes(wanted_bytes: int) -> int:
    """How much of a shard on a service to fetch with one request, of so many decoded bytes in all.

    One connection to a bucket carries about 100 MB a second, so a small read is cut finer to use several.
    """
    return min(max(wanted_bytes // REQUESTS_PER_BATCH, BATCH_BYTES // 4), 2 * BATCH_BYTES)


def encode_seconds(chain: CodecChain) -> float:
    """About how long it takes to encode a chunk."""
    return chain.seconds * _ENCODING_FACTOR


def is_worth_sharing(count: int, seconds_each: float) -> bool:
    """Whether two threads do these chunks sooner than one."""
    return count * seconds_each > 2 * HANDOVER_SECONDS


def is_brief(chain: CodecChain, count: int, *, encodes: bool = False) -> bool:
    """Whether an event loop codes these chunks itself, since a thread's answer would take longer to come."""
    seconds = encode_seconds(chain) if encodes else chain.seconds
    return chain.plain and not (chain.has_foreign_compressor or is_worth_sharing(count, seconds))


def are_shards_shared(shards: int, chunks: int, chain: CodecChain) -> bool:
    """Whether two threads read some chunks of several shards sooner than one."""
    return chunks * chain.seconds > HANDOVER_SECONDS * max(shards, 2)


def most_listed(cached: bool) -> int:
    """Up to how many chunks a box is listed, chunk by chunk."""
    return _MOST_LISTED_IF_CACHED if cached else _MOST_LISTED


def chunks_per_task(
    count: int,
    chain: CodecChain,
    seconds_each: float,
    files: bool = False,
    least_seconds: float = HANDOVER_SECONDS,
) -> int:
    """How many of `count` chunks one thread takes at a time: as a rule for no less than `least_seconds`."""
    if count == 1:
        return 1
    threads, least = pool_size(), int(least_seconds / seconds_each) + 1
    share = -(-count // threads)
    # With much to do, each thread gets several tasks, so that all finish at about the same time.
    if threads > 1:
        share = min(share, max(share // 4, int(20 * HANDOVER_SECONDS / seconds_each), least))
    most = min(BATCH_BYTES, _BYTES_IN_ALL // threads) // (chain.nbytes or 1)
    return max(min(share if count >= 2 * least else count, most, _MOST_FILES if files else _MOST_CHUNKS), 1)


def row_length(wanted: Plan, chain: CodecChain) -> int:
    """How many large chunks side by side to copy together, since their own rows are short. Mostly 1."""
    if not (isinstance(wanted, Batch) and wanted.whole and wanted.spans and chain.plain):
        return 1
    across, threads = len(wanted.spans[-1].chunks), pool_size()
    fits = CACHE_BYTES < across * chain.nbytes <= min(REQUEST_BYTES, _BYTES_IN_ALL // threads)
    short = chain.shape[-1] * chain.strides[-1] <= _SHORT_ROW_BYTES
    return across if fits and short and 4 * threads * across <= wanted.count else 1


def row_to_store(wanted: Plan, chain: CodecChain) -> int:
    """How many chunks lie side by side, and so in one folder. 1 if they are too many for one batch."""
    across = len(wanted.spans[-1].chunks) if isinstance(wanted, Batch) and wanted.runs else 1
    rows_at_once = min(wanted.count // across, pool_size())
    # Each row is held twice: as it is, and encoded.
    fits = 2 * across * chain.nbytes * rows_at_once <= _BYTES_IN_ALL
    return across if fits and _FEWEST_IN_A_ROW <= across <= _MOST_IN_A_ROW else 1


def spread(wanted: Plan, length: int) -> Iterator[Plan]:
    """Batches of a plan, lazily, in an order in which those that run at the same time are not neighbours.

    Threads that touch the same fresh page each clear one, and those that write to one folder queue up.
    """
    batches, lanes = wanted.cut(length), pool_size()
    if wanted.count <= length * lanes:
        return batches
    windows = iter(lambda: list(itertools.islice(batches, min(16 * lanes, 256))), [])
    return (batch for window in windows for batch in _interleaved(window, -(-len(window) // lanes)))


def _interleaved(batches: list[Plan], step: int) -> Iterator[Plan]:
    return itertools.chain.from_iterable(batches[first::step] for first in range(step))
