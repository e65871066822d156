"""Assigning a large lazy array-like piece by piece, so that it need not fit in memory."""

from __future__ import annotations

import itertools
import math
import pickle
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.codecs.casts import always_fits
from zarr.engine.engine import Engine
from zarr.engine.values import fitted, is_lazy, load, on_host, prepare
from zarr.indexing.plan import plan
from zarr.indexing.region import Run
from zarr.indexing.selection import Selection
from zarr.nodes.writing.origins import may_read
from zarr.runtime.driver import offload

# An array-like of more than this is read and written in pieces of about this size.
_STREAM_BYTES = 64 << 20


def can_stream(engine: Engine, selection: Selection, value: Any) -> bool:
    """Whether `value` is lazy and large, and its pieces are those of the selection."""
    return (
        is_lazy(value)
        and tuple(value.shape) == selection.shape == selection.aligned_shape
        and math.prod(selection.shape) * _item_size(engine, value) > _STREAM_BYTES
        and all(isinstance(part, Run) for part in selection.region)
        and not selection.flipped
    )


async def stream(
    engine: Engine, selection: Selection, source: Any, prototype: BufferPrototype, *, is_new: bool = False
) -> None:
    """Assign `source`. Nothing shows until all of it is known to fit, and it never sees its own results.

    `is_new` says that nobody sees the selection unless the call succeeds, as in an append or a creation.
    """
    dimensions = engine.metadata.grid.dimensions
    object_bytes = math.prod(d.chunk_size(0) for d in dimensions) * _item_size(engine, source)
    batches = plan(selection.region, dimensions).cut(max(_STREAM_BYTES // object_bytes, 1))
    pieces: list[list[Any]] = [[span.part for span in batch.spans] for batch in batches]

    async def read(runs: list[Run]) -> NDArray[Any]:
        values = await load(source, tuple(slice(run.at, run.at + run.size) for run in runs))
        return await prepare(values, tuple(run.size for run in runs), engine.metadata.dtype)

    async def write(runs: list[Run], values: NDArray[Any]) -> None:
        await engine.write(tuple(run._replace(at=0) for run in runs), values, prototype)

    if is_new or not await may_read(source, engine):
        if not is_new:
            await check_castable(source, engine.dtype)
        for runs in pieces:
            await write(runs, await read(runs))
        return
    with tempfile.TemporaryFile() as file:
        for runs in pieces:
            await offload(pickle.dump, await read(runs), file, pickle.HIGHEST_PROTOCOL)
        file.seek(0)
        for runs in pieces:
            await write(runs, await offload(pickle.load, file))


def _item_size(engine: Engine, source: Any) -> int:
    return max(engine.dtype.itemsize, int(source.dtype.itemsize), 1)


async def check_castable(data: Any, dtype: np.dtype[Any]) -> None:
    """Raise what assigning `data` to an array of `dtype` would raise. This may have to read it."""
    # dask shows the class of its pieces in `_meta`.
    is_masked = np.ma.isMaskedArray(getattr(data, "_meta", data))
    may_hold_none = data.dtype.kind == "O" and dtype.kind != "O"
    if not (is_masked or may_hold_none) and always_fits(data.dtype, dtype, exact=False):
        return
    if not is_lazy(data):
        await offload(fitted, await on_host(data), dtype)
        return
    for key in _keys_of_pieces(data):
        await offload(fitted, await load(data, key), dtype)


def _keys_of_pieces(data: Any) -> Iterator[tuple[slice, ...]]:
    """Keys that cover an array-like, each of whole chunks if it has any."""
    shape = [max(length, 1) for length in data.shape]
    chunks = getattr(data, "read_chunk_sizes", None) or getattr(data, "chunks", None) or [1] * len(shape)
    piece = [max(int(np.max(sizes, initial=1)), 1) for sizes in chunks]
    for axis in reversed(range(len(shape))):
        size = math.prod(map(min, piece, shape)) * max(data.dtype.itemsize, 1)
        piece[axis] *= max(_STREAM_BYTES // size, 1)
    axes = [[slice(at, at + side) for at in range(0, length, side)] for length, side in zip(shape, piece)]
    return itertools.product(*axes)
