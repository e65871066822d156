"""Reads of several arrays that are planned first and made together, so that no chunk is decoded twice."""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from numpy.typing import NDArray

from zarr.buffer import cpu
from zarr.engine.engine import Engine
from zarr.indexing.region import Region
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import offload, step
from zarr.runtime.pool import for_each, pool_size

# The memory for values that wait to be cast or downsampled.
_TEMPORARY_BYTES = 64 << 20


class Reads:
    """What is to be read from each array, and what is then done with it."""

    def __init__(self) -> None:
        self._targets: dict[Engine, list[tuple[Region, NDArray[Any]]]] = {}
        self._separate: list[Callable[[], None]] = []
        self._finishers: list[Callable[[], None]] = []
        self._free = _TEMPORARY_BYTES

    def add(self, engine: Engine, region: Region, out: NDArray[Any]) -> None:
        """Have a region put in `out`, which is aligned with it."""
        self._targets.setdefault(engine, []).append((region, out))

    def add_separate(self, read: Callable[[], None]) -> None:
        """Have a blocking function called that reads by itself."""
        self._separate.append(read)

    def afterwards(self, finish: Callable[[], None]) -> None:
        """Have a function called once all is read, after those that were added before it."""
        self._finishers.append(finish)

    def copy_afterwards(self, values: NDArray[Any], out: NDArray[Any], key: Any = ...) -> None:
        """Like `afterwards`, for `out[key] = values`."""
        self.afterwards(functools.partial(out.__setitem__, key, values))

    def reserve(self, nbytes: int) -> bool:
        """Take memory for a temporary array. False if too little is left."""
        fits = nbytes <= self._free
        self._free -= nbytes * fits
        return fits

    async def run(self) -> None:
        """Read. Await this on an event loop."""
        local = [engine for engine in self._targets if _is_local(engine)]
        calls: list[Callable[[], Awaitable[None]]] = [
            functools.partial(self._read, engine) for engine in self._targets if not _is_local(engine)
        ]
        if local:
            # A turn of the event loop for each array would take longer than reading a few of its chunks.
            calls.append(lambda: offload(for_each, lambda each: step(self._read(each)), local, pool_size()))
        await for_each_concurrently(lambda call: call(), calls)
        # Each of these reads keeps the cores busy and holds memory of its own, so they run one at a time.
        for read in self._separate:
            await offload(read)
        if self._finishers:
            await offload(lambda: [finish() for finish in self._finishers])

    async def _read(self, engine: Engine) -> None:
        await engine.read_many(self._targets[engine], cpu.buffer_prototype)


def _is_local(engine: Engine) -> bool:
    """Whether reading an array needs no event loop, and waits for no server."""
    access = engine.store_path.store.traits.blocking
    return access is not None and not access.is_networked and not engine.is_foreign
