"""`Array.read_ahead`: selections are read in groups, one group while the consumer has the one before."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Engine
from zarr.engine.results import Fields, dtype_of
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.region import Points
from zarr.indexing.selection import Selection, numpy_selection, split_fields
from zarr.loops.ahead import Job, Jobs, Steps
from zarr.loops.delivery import Delivery
from zarr.loops.memory import check_room
from zarr.settings import parse_size
from zarr.typedefs import MemoryOrder

# A larger group would keep no more requests in flight, and its first result would come later.
_MOST_IN_GROUP = 256
_MOST_GROUPS = 2


class _Item(NamedTuple):
    selection: Selection
    fields: Fields
    dtype: np.dtype[Any]
    nbytes: int


@dataclasses.dataclass
class _Group:
    """Selections that are read together, and the error, if any, that comes after the last of them."""

    items: list[_Item] = dataclasses.field(default_factory=list)
    nbytes: int = 0
    error: Exception | None = None


class ReadAhead:
    """One call of `Array.read_ahead`, whose arguments are checked at once.

    Args:
        engine: The array's.
        chunks: The grid of the chunks that are decoded.
        order: The memory order of results.
        as_result: Makes of an array what indexing would give, such as a scalar.
    """

    def __init__(
        self,
        engine: Engine,
        chunks: ChunkGrid,
        order: MemoryOrder,
        as_result: Callable[[Any], Any],
        keys: Iterable[Any],
        max_mem: int | str,
        device: Any,
    ) -> None:
        self._engine, self._order, self._as_result, self._keys = engine, order, as_result, iter(keys)
        self._room, self._delivery = parse_size(max_mem, "max_mem"), Delivery(device)
        check_room(self._room, chunks, engine.dtype.itemsize, "the array")

    def steps(self, jobs: Jobs) -> Steps:
        """The results, in order."""
        groups, waiting = self._groups(), None
        started: deque[tuple[_Group, Job]] = deque()
        while True:
            while len(started) < _MOST_GROUPS and (waiting := waiting or next(groups, None)):
                if started and waiting.nbytes + sum(group.nbytes for group, _ in started) > self._room:
                    break
                started.append((waiting, jobs.start(self._read(waiting.items))))
                waiting = None
            if not started:
                return
            yield from self._results(jobs, *started.popleft())

    def _results(self, jobs: Jobs, group: _Group, job: Job) -> Steps:
        try:
            ready = yield from job.result()
        except Exception:
            if len(group.items) == 1:
                raise
            # Reading them one by one finds out whose error it is.
            ready = None
        for item in group.items:
            values = (ready or (yield from jobs.start(self._read([item])).result())).popleft()
            values = values[item.fields] if item.fields and isinstance(item.fields, str) else values
            yield self._as_result((yield from self._delivery.hand_over(jobs, values)))
        if group.error is not None:
            raise group.error

    def _groups(self) -> Iterator[_Group]:
        group = _Group()
        try:
            for position, key in enumerate(self._keys):
                item = self._item(position, key)
                if group.items and group.nbytes + item.nbytes > self._room // _MOST_GROUPS:
                    yield group
                    group = _Group()
                group.items.append(item)
                group.nbytes += item.nbytes
                if len(group.items) == _MOST_IN_GROUP:
                    yield group
                    group = _Group()
        except Exception as error:
            group.error = error
        if group.items or group.error is not None:
            yield group

    def _item(self, position: int, key: Any) -> _Item:
        try:
            key, fields = split_fields(key)
            selection = numpy_selection(key, self._engine.metadata.shape)
            dtype = dtype_of(self._engine.dtype, fields)
            self._delivery.check(dtype[fields].base if fields and isinstance(fields, str) else dtype)
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"Selection {position}: {error}") from None
        nbytes = math.prod(selection.shape) * dtype.itemsize
        if points := [part for part in selection.region if isinstance(part, Points)]:
            # The source may fill the same index array again for its next selection.
            selection, fields = copy.deepcopy((selection, fields))
            nbytes += sum(part.at.nbytes * (1 + len(part.axes)) for part in points)
        return _Item(selection, fields, dtype, nbytes)

    async def _read(self, items: list[_Item]) -> deque[NDArray[Any]]:
        results = deque(
            np.empty(item.selection.shape, item.dtype, self._order if item.selection.is_outer else "C")
            for item in items
        )
        targets = [(item.selection.region, item.selection.align(out)) for item, out in zip(items, results)]
        await self._engine.read_many(targets, cpu.buffer_prototype)
        return results
