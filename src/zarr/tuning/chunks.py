"""The chunk shape that suits some reads. Pure: no I/O."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from zarr.metadata.chunking import choose_grid
from zarr.typedefs import Shape


class Costs(NamedTuple):
    """For one kind of place: the decoded bytes that one more chunk costs, and the sizes to aim at."""

    per_chunk: int
    smallest: int
    largest: int


ON_DISK, ON_A_SERVICE = Costs(32 << 10, 32 << 10, 4 << 20), Costs(512 << 10, 256 << 10, 8 << 20)
# More files than this are slow to list, copy and delete.
_MOST_OBJECTS = 4096


def chunks_touched(shape: Shape, chunks: Shape, read: Shape) -> float:
    """How many chunks a read of this shape touches, on average over where it may start."""
    return math.prod(
        min(1 + (n - 1) / side, -(-length // side)) for length, side, n in zip(shape, chunks, read)
    )


def chunks_for(shape: Shape, item_size: int, reads: Sequence[Shape], costs: Costs) -> Shape:
    """The chunks under which the reads, which count alike, take the least time.

    From single values on, the axis that helps most is lengthened, and the best shape of a useful size wins.
    """
    shape = tuple(max(length, 1) for length in shape)

    def cost(chunks: Shape) -> float:
        each = costs.per_chunk + math.prod(chunks) * item_size
        return round(sum(math.log(chunks_touched(shape, chunks, read) * each) for read in reads), 9)

    def lengthened(chunks: Shape, axis: int) -> Shape:
        length, side = shape[axis], 2 * chunks[axis]
        if all(read[axis] >= length for read in reads):
            # Equal parts of the axis, so that no chunk is mostly padding.
            parts = [-(-length >> halvings) for halvings in range(length.bit_length())]
            side = min(part for part in parts if part > chunks[axis])
        return (*chunks[:axis], min(side, length), *chunks[axis + 1 :])

    tried = [(1,) * len(shape)]
    while True:
        # Of equal choices, the shortest side grows, and of those the last.
        axes = sorted(range(len(shape)), key=lambda axis: (tried[-1][axis], -axis))
        longer = [lengthened(tried[-1], axis) for axis in axes if tried[-1][axis] < shape[axis]]
        if not (longer := [chunks for chunks in longer if math.prod(chunks) * item_size <= costs.largest]):
            break
        tried.append(min(longer, key=cost))
    return min([c for c in tried if math.prod(c) * item_size >= costs.smallest] or tried[-1:], key=cost)


def chunks_without_reads(shape: Shape, item_size: int, present: Shape | None, costs: Costs) -> Shape:
    """The `present` chunks if they are of a useful size, or else the automatic ones."""
    if present is not None and costs.smallest // 2 <= math.prod(present) * item_size <= 4 * costs.largest:
        return present
    # With automatic shards, chunks are kept small.
    is_large = math.prod(shape) * item_size > _MOST_OBJECTS * costs.largest
    grid, inner = choose_grid(shape, item_size, "auto", "auto" if is_large else None)
    return inner or grid.largest_chunk


def shards_for(shape: Shape, item_size: int, chunks: Shape) -> Shape | None:
    """Automatic shards, if the chunks would be too many files."""
    if math.prod(-(-length // side) for length, side in zip(shape, chunks)) <= _MOST_OBJECTS:
        return None
    return choose_grid(shape, item_size, chunks, "auto")[0].largest_chunk
