"""Reading a large uncompressed chunk: only the wanted bytes, in slabs that stay in the cache."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import Snapshot
from zarr.codecs.batches import DamageError, place_stack
from zarr.codecs.chain import CodecChain
from zarr.indexing.grid import FixedDimension
from zarr.indexing.plan import Batch, plan
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch

_SLAB_BYTES = 512 << 10


def read_raw(
    chain: CodecChain, batch: Batch, source: Snapshot, extent: tuple[int, int], out: NDArray[Any]
) -> None:
    """Put what a batch wants of its one chunk, at `extent` in `source`, in `out`. Raises DamageError."""
    start, stop = extent
    if stop - start != chain.nbytes:
        raise DamageError(f"expected {chain.nbytes} bytes, found {stop - start}")
    if source.in_memory:
        place_stack(batch, chain.view(source.read(start, stop), 1), out)
        return
    in_place = batch.as_stack(out, chain.shape)
    if in_place is not None and chain.is_stored_form(in_place):
        _read_into(source, start, chain.bytes_of(in_place))
        return
    shape = _slab_shape(chain)

    def read_slab(slab: Batch) -> None:
        corner = [i * n for i, n in zip(slab.first(), shape)]
        offset = start + chain.byte_range((corner, corner))[0]
        low, high = chain.byte_range(slab.corners())
        with Scratch() as scratch:
            memory = scratch.take(max(_SLAB_BYTES, chain.dtype.itemsize))
            _read_into(source, offset + low, memory[low:high].data)
            place_stack(slab, np.ndarray((1, *shape), chain.dtype, memory, strides=(0, *chain.strides)), out)

    for_each(read_slab, plan(batch.local_region(), list(map(FixedDimension, shape, chain.shape))).cut(1))


def _slab_shape(chain: CodecChain) -> list[int]:
    """The largest box whose bytes are contiguous, and fit in a slab."""
    return [max(min(n, _SLAB_BYTES // stride), 1) for n, stride in zip(chain.shape, chain.strides)]


def _read_into(source: Snapshot, start: int, into: memoryview) -> None:
    if (data := source.read_into(start, into)) is not into:
        into[:] = data
