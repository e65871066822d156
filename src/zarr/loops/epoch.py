"""Reading an epoch: windows go into buffers that take turns, and each batch is gathered from there."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Engine
from zarr.indexing.region import Points, Region, Run, box
from zarr.loops.ahead import Job, Jobs, Steps
from zarr.loops.delivery import Delivery
from zarr.loops.schedule import Rows, Schedule, Window
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import offload

# An array in a store, or one in memory.
Source: TypeAlias = Engine | NDArray[Any]
Targets: TypeAlias = list[tuple[Region, NDArray[Any]]]

# Ranges up to this size are read as one list of rows. That copies them once more, but spares a plan for each.
_MOST_LISTED_ROWS, _MOST_LISTED_BYTES = 128, 64 << 10


class _Loaded(NamedTuple):
    """A window that has been read. For each array, the values and where in them its rows are, in order."""

    window: Window
    columns: list[tuple[NDArray[Any], Rows | None]]

    def gather(self, start: int, stop: int, batch: Sequence[NDArray[Any]], at: int) -> None:
        """Copy the part's rows from `start` to `stop` to a batch, from its row `at` on."""
        rows = slice(start - self.window.first, stop - self.window.first)
        for (values, order), whole in zip(self.columns, batch):
            out = whole[at : at + stop - start]
            if order is None:
                out[...] = values[rows]
            elif values.flags.c_contiguous and not values.dtype.hasobject:
                # In its default mode, `take` goes through a copy of `out`.
                values.take(order[rows], 0, out, "clip")
            else:
                out[...] = values[order[rows]]


def row_bytes(engine: Engine) -> int:
    """The size of one item along the first axis."""
    return math.prod(engine.metadata.shape[1:]) * engine.dtype.itemsize


def _empty(source: Source, rows: int) -> NDArray[Any]:
    shape = source.metadata.shape if isinstance(source, Engine) else source.shape
    return np.empty((rows, *shape[1:]), source.dtype)


def _targets(window: Window, buffer: NDArray[Any]) -> Targets:
    """The regions of a window, whose ranges go into the buffer one after the other."""
    others = box([0] * buffer.ndim, buffer.shape)[1:]
    count, rows = len(window.starts), buffer[: window.size]
    if count > 1 and window.size <= count * _MOST_LISTED_ROWS and rows.nbytes <= count * _MOST_LISTED_BYTES:
        return [((Points((0,), (window.rows(),), np.arange(window.size)), *others), rows)]
    at = 0
    return [
        ((Run(0, start, 1, stop - start), *others), buffer[at : (at := at + stop - start)])
        for start, stop in zip(window.starts.tolist(), window.stops.tolist())
    ]


class Epoch:
    """The batches of a schedule, from the batch `first` on.

    Args:
        sources: The arrays.
        kept: Those of them that are read whole, with the first window.
        pack: Makes what the consumer gets of a list with the rows of each array.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        kept: Sequence[Engine],
        schedule: Schedule,
        first: int,
        delivery: Delivery,
        pack: Callable[[list[Any]], Any],
    ) -> None:
        self._sources, self._kept, self._schedule, self._first = sources, kept, schedule, first
        self._delivery, self._pack = delivery, pack

    def __len__(self) -> int:
        return self._schedule.count - self._first

    def steps(self, jobs: Jobs) -> Steps:
        """The batches."""
        schedule = self._schedule
        windows, loaded = _Windows(self._sources, self._kept, schedule, self._first), None
        for number in range(self._first, schedule.count):
            start, stop = schedule.rows_before(number), schedule.rows_before(number + 1)
            batch, row = [_empty(source, stop - start) for source in self._sources], start
            while row < stop:
                if loaded is None or row == loaded.window.first + loaded.window.size:
                    loaded = None
                    loaded = yield from windows.next(jobs)
                end = min(stop, loaded.window.first + loaded.window.size)
                yield from jobs.call(loaded.gather, row, end, batch, row - start)
                row = end
            for at, values in enumerate(batch):
                batch[at] = yield from self._delivery.hand_over(jobs, values)
            yield self._pack(batch)


class _Windows:
    """Reads one window at a time, and so holds no more requests in flight than one read does."""

    def __init__(
        self, sources: Sequence[Source], kept: Sequence[Engine], schedule: Schedule, first_batch: int
    ) -> None:
        self._sources, self._schedule, self._windows = sources, schedule, schedule.windows(first_batch)
        self._unread = {engine: _empty(engine, engine.metadata.shape[0]) for engine in kept}
        self._whole = [self._unread.get(each) if isinstance(each, Engine) else each for each in sources]
        self._ahead: Job | None = None
        self._buffers = itertools.cycle(
            [
                _empty(source, schedule.capacity * (whole is None))
                for source, whole in zip(sources, self._whole)
            ]
            for _ in range(schedule.buffers)
        )

    def next(self, jobs: Jobs) -> Generator[Job, None, _Loaded]:
        """For `yield from`: the next window. The one before it is overwritten."""
        loaded: _Loaded = yield from (self._ahead or jobs.start(self._load())).result()
        self._ahead = jobs.start(self._load()) if self._schedule.buffers > 1 else None
        return loaded

    async def _load(self) -> _Loaded | None:
        loaded, reads = await offload(self._prepare)
        await for_each_concurrently(lambda read: read(cpu.buffer_prototype), reads)
        return loaded

    def _prepare(self) -> tuple[_Loaded | None, list[Any]]:
        if (window := next(self._windows, None)) is None:
            return None, []
        order, rows = self._schedule.order(window), None
        if any(whole is not None for whole in self._whole):
            rows = window.rows() if order is None else window.rows()[order]
        wanted: list[tuple[Engine, Targets]] = [
            (engine, [(box([0] * out.ndim, out.shape), out)]) for engine, out in self._unread.items()
        ]
        self._unread, columns = {}, []
        for source, whole, buffer in zip(self._sources, self._whole, next(self._buffers)):
            if whole is not None:
                columns.append((whole, rows))
            elif isinstance(source, Engine):
                wanted.append((source, _targets(window, buffer)))
                columns.append((buffer, order))
        reads = [functools.partial(engine.read_many, targets) for engine, targets in wanted]
        return _Loaded(window, columns), reads
