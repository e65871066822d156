"""A shortcut for the most frequent small read: integers and slices that stay within one chunk.

It makes no plan and needs no coroutine. Whatever is unusual, be it the key, an absent chunk or damage,
makes it give up, and the general path then does the read, or raises the error.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess
from zarr.codecs.batches import reads_by_range
from zarr.codecs.shard_format import ShardFormat
from zarr.engine.direct import index_of
from zarr.engine.layout import Layout
from zarr.indexing.plan import plan
from zarr.indexing.region import box
from zarr.types import BytesLike

_LARGEST_CHUNK = 512 << 10
_ALL = slice(None)


class QuickReader:
    """The shortcut for one array."""

    def __init__(self, layout: Layout) -> None:
        metadata = layout.metadata
        self._key = layout.key
        # The length of each axis, and of a chunk along it. Empty if the array does not suit.
        self._axes: list[tuple[int, int]] = []
        if not metadata.grid.is_regular or getattr(metadata, "order", layout.config.order) != "C":
            return
        first = plan(box([0] * metadata.ndim, [1] * metadata.ndim), layout.dimensions)
        self._shards = layout.shard_format(first) if layout.sharded else None
        self._chain = chain = layout.chain(first) if self._shards is None else self._shards.chain
        native = chain.dtype == metadata.dtype.to_native_dtype()
        if chain.plain and native and chain.nbytes <= _LARGEST_CHUNK and not reads_by_range(chain):
            self._axes = list(zip(metadata.shape, chain.shape))

    def read(self, access: DirectAccess, key: Any) -> NDArray[Any] | None:
        """The values at `key`, or None if the general path must get them."""
        items = key if type(key) is tuple else (key,)
        missing = len(self._axes) - len(items)
        if missing < 0 or not self._axes:
            return None
        place: list[int] = []
        inside: list[Any] = []
        try:
            for item, (length, size) in zip(items + (_ALL,) * missing, self._axes):
                if type(item) is slice:
                    start, stop, step = item.indices(length)
                    chunk, first = divmod(start, size)
                    if step != 1 or not 0 < stop - start <= size - first:
                        return None
                    inside.append(slice(first, first + stop - start))
                elif (type(item) is int or isinstance(item, np.integer)) and -length <= item < length:
                    chunk, first = divmod(int(item) % length, size)
                    inside.append(first)
                else:
                    return None
                place.append(chunk)
            chain = self._chain
            if self._shards is None:
                (data,) = access.read_many([self._key(tuple(place))], chain.max_stored_size, chain.nbytes)
            else:
                data = self._read_inner(access, self._shards, place)
            if data is None:
                return None
            whole = chain.decode_new(data)
        except Exception:
            return None
        inside.append(...)
        values: NDArray[Any] = whole[tuple(inside)]
        return values if values.size == whole.size and values.flags.c_contiguous else values.copy()

    def _read_inner(self, access: DirectAccess, format: ShardFormat, place: list[int]) -> BytesLike | None:
        position = 0
        for axis, count in enumerate(format.counts):
            place[axis], inner = divmod(place[axis], count)
            position = position * count + inner
        key = self._key(tuple(place))
        shard = access.open(key)
        if shard is None:
            return None
        with shard:
            (extent,) = format.locate(index_of(format, key, shard), [position], shard.size)
            return extent and shard.read(*extent)
