"""Many selections of a view, read together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.loading.delivery import Delivery
from zarr.loading.readers import Reader, Selected
from zarr.loading.reads import Reads
from zarr.runtime import driver
from zarr.views.source import Mapped
from zarr.views.stored import largest_chunk_in


def view_reader(view: Mapped) -> Reader:
    """The reader of a view, for `read_ahead`."""
    source = view.source

    def select(key: Any) -> Selected:
        mapping = view.mapping[key]
        tables = sum(entry.nbytes for entry in mapping.entries if isinstance(entry, np.ndarray))

        def plan(reads: Reads) -> NDArray[Any]:
            if (out := np.empty(mapping.shape, source.dtype)).size:
                source.plan(mapping, out, reads)
            return out

        return Selected(source.dtype, math.prod(mapping.shape) * source.dtype.itemsize + tables, plan)

    return Reader(view.mapping.shape, largest_chunk_in(source), select)


def read_many(view: Mapped, keys: Sequence[Any], out: Any, device: Any) -> list[Any]:
    """The values at each key, in its place in `out` if that is given. An error names its key's position."""
    source, reads, delivery = view.source, Reads(), Delivery(device)
    if out is None:
        delivery.check(source.dtype)
    elif device is not None:
        raise ValueError("A view reads into an out on the host only. Pass either out or device.")
    elif len(out) != len(keys):
        raise ValueError(f"out has room for {len(out)} results, but there are {len(keys)} selections.")
    results = []
    for position, key in enumerate(keys):
        try:
            mapping = view.mapping[key]
            values = (
                np.empty(mapping.shape, source.dtype) if out is None else _place(out, position, mapping.shape)
            )
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"Selection {position}: {error}") from None
        results.append(values)
        if values.size and values.dtype == source.dtype:
            source.plan(mapping, values, reads)
        elif values.size:
            source.plan(mapping, unconverted := np.empty(mapping.shape, source.dtype), reads)
            reads.copy_afterwards(unconverted, values)
    driver.sync(reads.run())
    return results if out is not None else list(map(delivery.now, results))


def _place(out: Any, position: int, shape: tuple[int, ...]) -> NDArray[Any]:
    target = out[position, ...] if hasattr(out, "shape") else out[position]
    if not isinstance(target, np.ndarray):
        raise TypeError(f"out must hold NumPy arrays, got {type(target).__name__}. Use np.empty.")
    if target.shape != shape:
        raise ValueError(f"out has the shape {target.shape}, but the selection has {shape}.")
    if not target.flags.writeable:
        raise ValueError("out is read-only. Pass an array that can be changed.")
    return np.asarray(target)
