"""Reading large uncompressed chunks: only the wanted bytes, in slabs that stay in the cache."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import Snapshot
from zarr.codecs.batches import DamageError, fill_batch, place_stack
from zarr.codecs.chain import CodecChain
from zarr.indexing.grid import FixedDimension
from zarr.indexing.plan import Batch, plan
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch

_SLAB_BYTES = 512 << 10

# A stored object, and where a chunk starts and stops in it.
Source: TypeAlias = tuple[Snapshot, int, int]


def read_raw(chain: CodecChain, batch: Batch, sources: Sequence[Source | None], out: NDArray[Any]) -> None:
    """Put what a batch wants of its chunks in `out`. None stands for an absent one. Raises DamageError."""
    for position, source in enumerate(sources):
        if source is not None and (size := source[2] - source[1]) != chain.nbytes:
            raise DamageError(f"expected {chain.nbytes} bytes, found {size}", position)
    in_files = [source for source in sources if source is not None and not source[0].in_memory]
    if len(in_files) == len(sources):
        in_place = batch.as_stack(out, chain.shape)
        if in_place is not None and chain.is_stored_form(in_place):
            memory, size = chain.bytes_of(in_place), chain.nbytes
            for position, (snapshot, start, _) in enumerate(in_files):
                _read_into(snapshot, start, memory[position * size : (position + 1) * size])
            return
        shape = _slab_shape(chain)
        if batch.count == 1 or (batch.is_row and shape[-1] == chain.shape[-1]):
            _read_slabs(chain, batch, shape, in_files, out)
            return
    if batch.count > 1:
        for piece, source in zip(batch.cut(1), sources):
            read_raw(chain, piece, [source], out)
    elif (source := sources[0]) is None:
        fill_batch(chain, chain.shape, batch, out)
    else:
        place_stack(batch, chain.view(source[0].read(*source[1:]), 1), out)


def _read_slabs(
    chain: CodecChain, row: Batch, shape: list[int], sources: list[Source], out: NDArray[Any]
) -> None:
    """Read the same slab of each chunk in a row, so that `out` is written in long runs."""
    count, strides = row.count, chain.strides
    size = max(_SLAB_BYTES, chain.dtype.itemsize)

    def read_slab(slab: Batch) -> None:
        corner, (lows, highs) = list(map(operator.mul, slab.first(), shape)), slab.corners()
        if count > 1:
            corner[-1], lows[-1], highs[-1] = 0, 0, shape[-1] - 1
        offset, (low, high) = sum(map(operator.mul, corner, strides)), chain.byte_range((lows, highs))
        with Scratch() as scratch:
            memory = scratch.take(count * size).data
            for at, (snapshot, start, _) in zip(range(0, len(memory), size), sources):
                _read_into(snapshot, start + offset + low, memory[at + low : at + high])
            place_stack(slab, np.ndarray((count, *shape), chain.dtype, memory, 0, (size, *strides)), out)

    for_each(read_slab, plan(row.local_region(), list(map(FixedDimension, shape, chain.shape))).cut(count))


def _slab_shape(chain: CodecChain) -> list[int]:
    """The largest box whose bytes are contiguous, and fit in a slab."""
    return [max(min(n, _SLAB_BYTES // stride), 1) for n, stride in zip(chain.shape, chain.strides)]


def _read_into(source: Snapshot, start: int, into: memoryview) -> None:
    if (data := source.read_into(start, into)) is not into:
        into[:] = data
