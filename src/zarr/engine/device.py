"""Reading into the memory of a GPU in lanes: each decodes a slab into its own buffer, and copies it."""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.abc.direct import BytesSnapshot, Snapshot
from zarr.buffer import cpu, cuda, gpu
from zarr.codecs.batches import DamageError
from zarr.codecs.shard_format import Index, ShardFormat
from zarr.codecs.shard_io import read_shard
from zarr.engine.direct import index_of
from zarr.engine.engine import Engine
from zarr.engine.handover import OWN_PIPELINES
from zarr.engine.layout import Layout
from zarr.indexing.grid import Dimension
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region, Run
from zarr.indexing.selection import Selection
from zarr.runtime import driver
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import offload
from zarr.runtime.pool import for_each, pool_size
from zarr.settings import BadConfigError, setting

# A lane on an event loop has many requests in flight, and the whole pool decodes for it.
_AWAITED_LANES = 2
# Up to this size, getting pinned memory costs more than the faster copy saves.
_LARGEST_UNSTAGED = 256 << 10


@contextlib.contextmanager
def chosen(device: Any) -> Iterator[BufferPrototype | None]:
    """Make the device that `Array.read` was given the current one, and give its prototype."""
    if device is None or device == "cpu":
        yield device and cpu.buffer_prototype
        return
    try:
        if isinstance(device, str):
            number = None if device == "cuda" else int(device.partition("cuda:")[2])
        else:
            number = operator.index(getattr(device, "id", device))
    except (TypeError, ValueError):
        raise ValueError(
            f"device must be 'cpu', 'cuda', 'cuda:N', a number or a cupy.cuda.Device, got {device!r}."
        ) from None
    with cuda.device(number):
        yield gpu.buffer_prototype


def _staging_bytes() -> int:
    nbytes = setting("gpu", "staging_bytes")
    if not isinstance(nbytes, int) or nbytes < 1:
        raise BadConfigError(f"The setting gpu.staging_bytes must be a positive integer, got {nbytes!r}.")
    return nbytes


def should_stage(selection: Selection, nbytes: int) -> bool:
    """Whether whole chunks make up boxes of the result, and staging is switched on and pays for its size."""
    return bool(
        selection.is_outer
        and math.prod(selection.shape) > 1
        and all(isinstance(part, Run) for part in selection.region)
        and setting("gpu", "staged_reads")
        and nbytes > min(_LARGEST_UNSTAGED, _staging_bytes())
    )


class Lanes:
    """The host buffers of one read of `nbytes`, for about `count` slabs at a time.

    Together they pin at most twice `gpu.staging_bytes`. Any more are ordinary memory, so that a large
    chunk, which cannot be cut, costs a slower copy and not an idle core.
    """

    def __init__(self, queue: cuda.Queue, count: int, nbytes: int) -> None:
        self._queue, self._lock = queue, threading.Lock()
        self._may_pin = 2 * _staging_bytes()
        self._free: list[NDArray[np.uint8]] = []
        # CuPy pins powers of two.
        share = 1 << (self._may_pin // max(count, 2) or 1).bit_length() - 1
        self.slab_bytes = min(share, nbytes)

    @contextlib.contextmanager
    def buffer(self, nbytes: int) -> Iterator[NDArray[np.uint8]]:
        """Memory for one slab. Its copy must be complete at the end of the block."""
        with self._lock:
            memory = self._free.pop() if self._free else None
        if memory is None or memory.size < nbytes:
            memory = self._allocate(max(nbytes, self.slab_bytes))
        yield memory[:nbytes]
        self._free.append(memory)

    def _allocate(self, nbytes: int) -> NDArray[np.uint8]:
        rounded = 1 << (nbytes - 1).bit_length()
        with self._lock:
            if pinned := rounded <= self._may_pin:
                self._may_pin -= rounded
        return self._queue.pinned(rounded) if pinned else np.empty(nbytes, np.uint8)


@contextlib.contextmanager
def _open_shard(layout: Layout, piece: Batch) -> Iterator[tuple[ShardFormat, Snapshot, Index]]:
    """One version of a shard, in a store with direct access. An absent one has no chunks."""
    access, key, format = layout.store.direct_access, layout.key(piece.first()), layout.shard_format(piece)
    assert access is not None
    if (shard := access.open(key)) is None:
        layout.note_absent(key)
        yield format, BytesSnapshot(b""), format.blank_index()
        return
    with shard:
        yield format, shard, index_of(format, key, shard)


async def read_staged(engine: Engine, runs: Sequence[Run], queue: cuda.Queue, aligned: Any) -> None:
    """Put the values of a box in a device array that is aligned with it."""
    layout, itemsize = engine.layout(), aligned.dtype.itemsize
    # Whether a thread of the pool can read the array without an event loop.
    on_pool = layout.store.direct_access is not None and engine.pipeline_class in OWN_PIPELINES
    lanes = Lanes(queue, pool_size() if on_pool else _AWAITED_LANES, _size(runs) * itemsize)
    most = lanes.slab_bytes // itemsize
    order: Any = "F" if aligned.flags.fnc else "C"
    read_objects = functools.partial(engine.read, prototype=cpu.buffer_prototype)

    async def send(
        slab: Sequence[Run], read: Callable[[Region, Any], Awaitable[None]] = read_objects
    ) -> None:
        window = aligned[tuple([slice(run.at, run.at + run.size) for run in slab])]
        with contextlib.ExitStack() as stack:
            # Pinning new memory takes milliseconds, too long for an event loop.
            memory = await offload(stack.enter_context, lanes.buffer(window.nbytes))
            values = memory.view(window.dtype).reshape(window.shape, order=order)
            await read(tuple([run._replace(at=0) for run in slab]), values)
            await offload(queue.copy, values, window)

    def send_on_pool(slab: Sequence[Run]) -> None:
        if not layout.sharded or _size(slab) <= most:
            driver.run(send(slab))
            return
        # A large shard is cut up only while it is open, so that all its slabs come from one version.
        piece = plan(tuple(slab), layout.dimensions)
        inside: Any = piece.local_region()
        try:
            with _open_shard(layout, piece) as (format, shard, index):
                read = functools.partial(offload, read_shard, format, shard, index)
                for_each(lambda part: driver.run(send(part, read)), _slabs(inside, format.dimensions, most))
        except DamageError as damage:
            raise layout.corrupt(layout.keys(piece), damage) from damage.__cause__

    slabs = _slabs(runs, layout.dimensions, most)
    if on_pool:
        await offload(for_each, send_on_pool, slabs)
    else:
        await for_each_concurrently(send, slabs, limit=_AWAITED_LANES)


def _size(runs: Sequence[Run]) -> int:
    return math.prod([run.size for run in runs])


def _slabs(
    runs: Sequence[Run], dimensions: Sequence[Dimension], most: int, axis: int = 0
) -> Iterator[Sequence[Run]]:
    """A box, cut between chunks into pieces of at most `most` elements, or of one chunk if that is more.

    `Batch.cut` would give the chunks of a rectilinear grid one by one, and count them as if fully selected.
    """
    total = _size(runs)
    if total <= most or axis == len(runs):
        yield runs
        return
    (_, start, step, left, at), dimension = runs[axis], dimensions[axis]
    rows = max(most // (total // left), 1)
    while left:
        size = left
        if left > rows:
            chunk = dimension.index_to_chunk(start + rows * step)
            border = dimension.chunk_offset(chunk)
            if border <= start:
                border += dimension.chunk_size(chunk)
            size = min(-((start - border) // step), left)
        piece = (*runs[:axis], Run(axis, start, step, size, at), *runs[axis + 1 :])
        yield from _slabs(piece, dimensions, most, axis + 1)
        start, left, at = start + size * step, left - size, at + size
