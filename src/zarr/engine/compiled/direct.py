"""From slices straight to the loop, for calls that take only microseconds in it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import FileRules
from zarr.engine.compiled import records
from zarr.engine.compiled.executor import Coder, FileCoder
from zarr.indexing.slices import Slices
from zarr.runtime.addresses import address_of, extent_of
from zarr.runtime.pool import pool_size
from zarr.typedefs import MemoryOrder, Shape

_READ = records.READ_FILES | records.IF_CURRENT


def read(coder: FileCoder, slices: Slices, order: MemoryOrder) -> tuple[NDArray[Any], int]:
    """The values, and the loop's outcome. That is FAILED too unless the metadata has the expected version."""
    starts, counts, steps, shape = slices
    out = np.empty(counts, coder.dtype, order)
    selection = coder.pack(0, 0, *starts, *counts, *steps, *out.strides, address_of(out), out.nbytes)
    outcome = coder.loop.run(coder.address, selection, _READ, pool_size())
    return out if len(shape) == len(counts) else out.reshape(shape, order=order), outcome


def read_chunks(coder: FileCoder, places: Sequence[Shape], chunks: Sequence[NDArray[Any]]) -> int:
    """Decode whole chunks, each into its own array of one layout, and return the loop's outcome."""
    first = chunks[0]
    same = (*first.shape, *[1] * first.ndim, *first.strides)
    selections = [
        coder.pack(0, 0, *map(operator.mul, place, first.shape), *same, address_of(chunk), first.nbytes)
        for place, chunk in zip(places, chunks)
    ]
    return coder.read_selections(selections, [])


def write(coder: FileCoder, slices: Slices, values: NDArray[Any], rules: FileRules) -> bool:
    """Store values of the slices' shape and the array's type. False if any file is left."""
    starts, counts, steps, _ = slices
    if max(steps) > 1:
        return False
    values = values.reshape(counts)
    origin, low, size = extent_of(values)
    selection = coder.pack(origin, 0, *starts, *counts, *steps, *values.strides, low, size)
    return coder.write_selection(selection, rules, records.IF_CURRENT, None) == 0


def copy(coder: Coder, slices: Slices, chunks: bytes, out: NDArray[Any]) -> bool:
    """Copy from decoded chunks, which `Coder.table_of` has listed in C order. False if the loop cannot."""
    starts, counts, steps, _ = slices
    selection = coder.pack(0, 0, *starts, *counts, *steps, *out.strides, address_of(out), out.nbytes)
    return coder.loop.run(coder.address, selection, records.DECODE, pool_size(), chunks) >= 0
