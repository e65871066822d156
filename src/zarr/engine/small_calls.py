"""The short way for a key of integers and slices, where the general one would cost more than the data.

It serves a store with direct access, on a regular grid, once the metadata has been seen in its present
version. It only plans: the compiled loop takes any such read or write, and without that, a read of a few
chunks is listed for the chunk cache or for `Read`. In all other cases, and on anything unusual, the call
steps aside, and the general way does the work or raises the error.
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from itertools import product, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess
from zarr.engine import batching
from zarr.engine.cache import cache_capacity, cached_box, fill_box, fits_easily, note_write
from zarr.engine.compiled import direct, executor
from zarr.engine.compiled.executor import Coder
from zarr.engine.compiled.loader import loaded_loop
from zarr.engine.compiled.records import ABSENT, FOUND
from zarr.engine.freshness import Guard
from zarr.engine.layout import Layout
from zarr.engine.objects.blocking import BlockingObjects
from zarr.engine.profiling import profiles
from zarr.engine.read import Read
from zarr.errors import ChunkNotFoundError, CorruptChunkError
from zarr.indexing.slices import Slices, parse_slices
from zarr.indexing.spans import cut_run
from zarr.runtime import cancel
from zarr.runtime.driver import is_inline, step
from zarr.runtime.scratch import Fresh
from zarr.typedefs import MemoryOrder, Shape

# The tests turn this off, to compare with the general way.
enabled = True
_ZEROS = repeat(0)
# From fewer cached chunks, NumPy has copied before the loop could be told where they are.
_FEWEST_COPIED_BY_LOOP = 8


class SmallCalls:
    """What is prepared for one array on a regular grid, whose results have the memory order `order`."""

    def __init__(self, layout: Layout, guard: Guard, order: MemoryOrder) -> None:
        self._layout, self._guard, self._order = layout, guard, order
        self._shape, self._dtype = layout.metadata.shape, layout.metadata.dtype.to_native_dtype()
        self._chain = layout.chain(None)
        self._coder: Coder | None = None
        # Whether a chunk has been found absent. The loop does not say which, and absent ones are not cached.
        self._is_sparse = False

    def is_brief(self, key: Any) -> bool:
        """Whether reading a key takes no longer than handing it to another thread would."""
        if (slices := parse_slices(key, self._shape)) is None:
            return True
        return not batching.is_worth_sharing(slices.count_chunks(self._chain.shape), self._chain.seconds)

    def read(self, key: Any) -> NDArray[Any] | None:
        """The values at a key, or None to step aside. It blocks."""
        access, version = self._layout.store.traits.blocking, self._guard.intact_version
        if (
            access is None
            or version is None
            or profiles.open
            or (slices := parse_slices(key, self._shape)) is None
        ):
            return None
        is_cached = cache_capacity()
        if not (is_cached or access.is_networked) and (coder := self._layout.file_coder(access)) is not None:
            coder.expect(version)
            values, outcome = direct.read(coder, slices, self._order)
            return None if outcome < 0 or (outcome & ABSENT and self._guard.may_be_replaced) else values
        chain, count = self._chain, slices.count_chunks(self._chain.shape)
        if count > batching.most_listed(bool(is_cached)) or not (
            chain.plain and access.latencies[0].is_quick
        ):
            return None
        out = np.empty(slices.counts, self._dtype, self._order)
        try:
            is_done = (self._copy_cached if is_cached else self._read_listed)(access, slices, out)
        except KeyboardInterrupt:
            if not is_inline():
                cancel.release_locks()
            raise
        if not is_done or access.version(self._guard.key) != version:
            return None
        return out if len(slices.shape) == out.ndim else out.reshape(slices.shape, order=self._order)

    def write(self, key: Any, values: NDArray[Any]) -> bool:
        """Store values of the key's shape and the array's type. False to step aside. It blocks."""
        access, version = self._layout.store.traits.blocking, self._guard.intact_version
        if access is None or version is None or (coder := self._layout.file_coder(access)) is None:
            return False
        slices, rules = parse_slices(key, self._shape), access.file_rules()
        if slices is None or list(values.shape) != slices.shape or not (coder.can_write and rules):
            return False
        coder.expect(version)
        try:
            return direct.write(coder, slices, values, rules)
        finally:
            note_write()

    def _read_listed(self, access: DirectAccess, slices: Slices, out: NDArray[Any]) -> bool:
        starts, counts, steps, _ = slices
        read = Read(self._layout, BlockingObjects(access))
        try:
            step(read.read_interpreted(self._layout.list_box((starts, steps, counts, _ZEROS), out)))
        except (CorruptChunkError, ChunkNotFoundError):
            return False
        return not (read.absent and self._guard.may_be_replaced)

    def _copy_cached(self, access: DirectAccess, slices: Slices, out: NDArray[Any]) -> bool:
        (starts, counts, steps, _), layout, began = slices, self._layout, time.perf_counter()
        ranges, windows, insides = zip(*map(cut_run, starts, steps, counts, _ZEROS, self._chain.shape))
        box = cached_box(layout.identity, ranges, layout.locate, access.version)
        access.latencies[0].note(time.perf_counter() - began, math.prod(map(len, ranges)))
        if box is None and (missed := self._fill_cache(access, ranges)):
            box = cached_box(layout.identity, ranges, layout.locate, access.version, missed)
        if box is None:
            return False
        if len(box.chunks) >= _FEWEST_COPIED_BY_LOOP and (coder := self._cache_coder()) is not None:
            if not box.notes:
                kept: list[Any] = []
                box.notes.append((coder.table_of(box.chunks, kept), kept))
            if direct.copy(coder, slices, box.notes[0][0], out):
                return True
        for chunk, window, inside in zip(box.chunks, product(*windows), product(*insides)):
            out[window] = chunk[inside]
        return True

    def _fill_cache(self, access: DirectAccess, ranges: Sequence[Sequence[int]]) -> int:
        """Have the compiled loop decode the chunks of a box that the cache lacks. Returns how many."""
        layout, chain = self._layout, self._chain
        coder = None if access.is_networked or self._is_sparse else layout.file_coder(access)
        if (
            coder is None
            or chain.dtype != self._dtype
            or not fits_easily(math.prod(map(len, ranges)), chain.nbytes)
        ):
            return 0

        def decode(places: list[Shape]) -> list[NDArray[Any]] | None:
            chunks = [chain.blank(1, Fresh())[0] for _ in places]
            outcome = direct.read_chunks(coder, places, chunks)
            self._is_sparse = outcome >= 0 and bool(outcome & ABSENT)
            return chunks if outcome == FOUND else None

        return fill_box(layout.identity, ranges, layout.locate, access.version, decode)

    def _cache_coder(self) -> Coder | None:
        if self._coder is None or loaded_loop() is not self._coder.loop:
            self._coder = executor.for_decoded(self._chain)
        return self._coder
