"""From a selection to its planned read, for `read_ahead`. Views have a reader of their own."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.engine.engine import Engine
from zarr.engine.results import dtype_of
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.region import Points
from zarr.indexing.selection import numpy_selection, split_fields
from zarr.loading.memory import largest_chunk_bytes
from zarr.loading.reads import Reads
from zarr.typedefs import MemoryOrder, Shape


class Selected(NamedTuple):
    """One selection of one array. `plan` makes its result, which has its values once the reads have run."""

    dtype: np.dtype[Any]
    nbytes: int
    plan: Callable[[Reads], NDArray[Any]]


class Reader(NamedTuple):
    """An array or a view. `select` raises IndexError, TypeError or ValueError for a bad key."""

    shape: Shape
    chunk_bytes: int
    select: Callable[[Any], Selected]


def array_reader(engine: Engine, chunks: ChunkGrid, order: MemoryOrder) -> Reader:
    """The reader of an array. `chunks` are those that are decoded, and `order` is that of results."""
    shape = engine.metadata.shape

    def select(key: Any) -> Selected:
        key, fields = split_fields(key)
        selection, dtype = numpy_selection(key, shape), dtype_of(engine.dtype, fields)
        field = fields if fields and isinstance(fields, str) else None
        nbytes = math.prod(selection.shape) * dtype.itemsize
        if points := [part for part in selection.region if isinstance(part, Points)]:
            # The caller may fill the same index array again for its next selection.
            selection = copy.deepcopy(selection)
            nbytes += sum(part.at.nbytes * (1 + len(part.axes)) for part in points)

        def plan(reads: Reads) -> NDArray[Any]:
            out = np.empty(selection.shape, dtype, order if selection.is_outer else "C")
            reads.add(engine, selection.region, selection.align(out))
            return out if field is None else out[field]

        return Selected(dtype if field is None else dtype[field].base, nbytes, plan)

    return Reader(shape, largest_chunk_bytes(chunks, engine.dtype.itemsize), select)
