"""The least memory that a loop can work in."""

from __future__ import annotations

import math

from zarr.indexing.grid import ChunkGrid, FixedDimension


def largest_chunk_bytes(chunks: ChunkGrid, itemsize: int) -> int:
    """The decoded size of the largest chunk of a grid."""
    return itemsize * math.prod(
        axis.size if isinstance(axis, FixedDimension) else max(length for length, _ in axis.edges.runs)
        for axis in chunks.dimensions
    )


def check_max_mem(max_mem: int, chunk_bytes: int, name: str) -> None:
    """Raise ValueError unless `max_mem` holds a chunk of the array called `name`."""
    if chunk_bytes > max_mem:
        raise ValueError(
            f"max_mem is {max_mem:,} bytes, but one chunk of {name} takes {chunk_bytes:,}. Raise max_mem."
        )
