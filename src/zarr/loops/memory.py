"""The least memory that a loop can work in."""

from __future__ import annotations

import math

from zarr.indexing.grid import ChunkGrid, FixedDimension


def check_room(room: int, chunks: ChunkGrid, itemsize: int, name: str) -> None:
    """Raise ValueError unless `room` bytes hold the largest chunk of the array called `name`."""
    needed = itemsize * math.prod(
        axis.size if isinstance(axis, FixedDimension) else max(length for length, _ in axis.edges.runs)
        for axis in chunks.dimensions
    )
    if needed > room:
        raise ValueError(
            f"max_mem is {room:,} bytes, but one chunk of {name} takes {needed:,}. Raise max_mem."
        )
