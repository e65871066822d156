"""Reading into the memory of a GPU in stages: a slab crosses the bus while the next one is decoded."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.buffer import cpu, cuda, gpu
from zarr.engine.engine import Engine
from zarr.indexing.grid import ChunkGrid, Dimension
from zarr.indexing.region import Run
from zarr.indexing.selection import Selection
from zarr.runtime.driver import offload
from zarr.settings import BadConfigError, setting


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


def can_stage(selection: Selection) -> bool:
    """Whether staging is switched on, and whole chunks make up boxes of the result."""
    return bool(
        setting("gpu", "staged_reads")
        and selection.is_outer
        and math.prod(selection.shape) > 1
        and all(isinstance(part, Run) for part in selection.region)
    )


class _Stage:
    """A pinned buffer, and the event that tells when the device has finished reading it."""

    memory: NDArray[Any] | None = None
    copied: Any = None

    def wait(self) -> None:
        if self.copied is not None:
            self.copied.synchronize()

    def reuse(self, queue: cuda.Queue, like: Any) -> NDArray[Any]:
        self.wait()
        if self.memory is None or self.memory.size < like.nbytes:
            self.memory = queue.pinned(like.nbytes)
        values: NDArray[Any] = self.memory[: like.nbytes].view(like.dtype).reshape(like.shape)
        return values

    def send(self, queue: cuda.Queue, values: NDArray[Any], window: Any) -> None:
        self.copied = queue.start_copy(values, window)


async def read_staged(engine: Engine, selection: Selection, queue: cuda.Queue, result: Any) -> None:
    """Fill a device array of the selection's shape, through two pinned buffers that take turns."""
    nbytes = setting("gpu", "staging_bytes")
    if not isinstance(nbytes, int) or nbytes < 1:
        raise BadConfigError(f"The setting gpu.staging_bytes must be a positive integer, got {nbytes!r}.")
    metadata = engine.metadata
    grid = ChunkGrid.from_sizes(metadata.shape, metadata.chunks) if engine.layout().sharded else metadata.grid
    aligned, stages = selection.align(result), (_Stage(), _Stage())
    runs: Any = selection.region
    try:
        for turn, slab in enumerate(_slabs(runs, grid.dimensions, nbytes // result.dtype.itemsize)):
            stage, window = stages[turn % 2], aligned[tuple(slice(r.at, r.at + r.size) for r in slab)]
            values = await offload(stage.reuse, queue, window)
            await engine.read(tuple(run._replace(at=0) for run in slab), values, cpu.buffer_prototype)
            await offload(stage.send, queue, values, window)
        for stage in stages:
            await offload(stage.wait)
    finally:
        # After an error too: a buffer that is let go is handed out again at once.
        for stage in stages:
            stage.wait()


def _slabs(
    runs: Sequence[Run], dimensions: Sequence[Dimension], most: int, axis: int = 0
) -> Iterator[Sequence[Run]]:
    """A box, cut between chunks into pieces of at most `most` elements, or of one chunk if that is more.

    `Batch.cut` would give the chunks of a rectilinear grid one by one, and count them as if fully selected.
    """
    total = math.prod(run.size for run in runs)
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
