"""Reading an epoch: windows go into buffers that take turns, and each batch is gathered from there."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.loading.ahead import Job, Jobs, Steps
from zarr.loading.delivery import Delivery
from zarr.loading.reads import Reads
from zarr.loading.rows import StoredRows
from zarr.loading.schedule import Rows, Schedule, Window
from zarr.runtime.driver import offload


class InMemory(NamedTuple):
    """Values that are at hand, and where in them each row of the epoch is, unless they are in its order."""

    values: NDArray[Any]
    places: Rows | None = None


Source: TypeAlias = StoredRows | InMemory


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
            elif values.flags.c_contiguous and not values.dtype.hasobject and values.dtype == out.dtype:
                # In its default mode, `take` goes through a copy of `out`.
                values.take(order[rows], 0, out, "clip")
            else:
                out[...] = values[order[rows]]


def _new_batch(source: Source, rows: int) -> NDArray[Any]:
    if isinstance(source, InMemory):
        return np.empty((rows, *source.values.shape[1:]), source.values.dtype)
    return np.empty((rows, *source.shape[1:]), source.cast)


def _new_buffer(source: StoredRows, rows: int) -> NDArray[Any]:
    return np.empty((rows, *source.shape[1:]), source.dtype)


def _composed(places: Rows | None, order: Rows | None) -> Rows | None:
    return order if places is None else places if order is None else places[order]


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
        kept: Sequence[StoredRows],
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
            batch, row = [_new_batch(source, stop - start) for source in self._sources], start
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
        self, sources: Sequence[Source], kept: Sequence[StoredRows], schedule: Schedule, first_batch: int
    ) -> None:
        self._sources, self._unread = list(sources), kept
        self._schedule, self._windows = schedule, schedule.windows(first_batch)
        self._ahead: Job | None = None
        buffered = [source for source in sources if isinstance(source, StoredRows) and source not in kept]
        self._buffers = itertools.cycle(
            {source: _new_buffer(source, schedule.capacity) for source in buffered}
            for _ in range(schedule.buffers)
        )

    def next(self, jobs: Jobs) -> Generator[Job, None, _Loaded]:
        """For `yield from`: the next window. The one before it is overwritten."""
        loaded: _Loaded = yield from (self._ahead or jobs.start(self._load())).result()
        self._ahead = jobs.start(self._load()) if self._schedule.buffers > 1 else None
        return loaded

    async def _load(self) -> _Loaded | None:
        loaded = await offload(self._plan, reads := Reads())
        await reads.run()
        return loaded

    def _plan(self, reads: Reads) -> _Loaded | None:
        if (window := next(self._windows, None)) is None:
            return None
        for source in self._unread:
            values = _new_buffer(source, count := source.shape[0])
            everything = Window(0, np.array([0]), np.array([count]), 0, count)
            self._sources[self._sources.index(source)] = InMemory(
                values, source.plan(everything, values, reads)
            )
        self._unread = ()
        order, buffers, rows, columns = self._schedule.order(window), next(self._buffers), None, []
        for each in self._sources:
            if isinstance(each, InMemory):
                rows = _composed(window.rows(), order) if rows is None else rows
                columns.append((each.values, _composed(each.places, rows)))
            else:
                columns.append((buffers[each], _composed(each.plan(window, buffers[each], reads), order)))
        return _Loaded(window, columns)
