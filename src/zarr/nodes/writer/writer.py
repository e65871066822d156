"""`Writer` and `AsyncWriter`: checking their arguments, locking, and closing."""

from __future__ import annotations

import asyncio
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from zarr.engine.engine import Handle
from zarr.engine.values import prepare
from zarr.errors import ZarrUserWarning
from zarr.indexing.region import fits
from zarr.indexing.selection import numpy_selection
from zarr.nodes.writer.background import Background
from zarr.nodes.writer.rows import Rows, with_length
from zarr.nodes.writer.tiles import Tiles
from zarr.runtime import driver, pool
from zarr.settings import parse_size
from zarr.typedefs import Shape

DEFAULT_MAX_MEM = "1GiB"


class _State:
    """All of a writer's state. Its thread refers to this, so that the writer itself can be collected."""

    def __init__(self, array: Handle, max_mem: int | str, loop: asyncio.AbstractEventLoop | None) -> None:
        engine = array.engine
        engine.store_path.store._check_writable()
        self._array, self._place, self._pid = array, engine.store_path, os.getpid()
        self._dtype, self._data_type = engine.dtype, engine.metadata.dtype
        self.background = Background(self._place, parse_size(max_mem, "max_mem"), loop)
        self._lock = threading.Lock()
        self._rows: Rows | None = None
        self._tiles: Tiles | None = None
        self._is_closed = self._is_abandoned = self._is_explained = False

    def start(self) -> None:
        self.background.start(lambda: self.call(self.flush), self.abandon, self._tidy)

    @property
    def shape(self) -> Shape:
        # In this order: the handle has its new shape before the rows count as stored.
        if (rows := self._rows) is None or rows.stored == rows.given:
            return self._array.engine.metadata.shape
        return with_length(self._array.engine.metadata.shape, rows.axis, rows.length)

    def call(self, method: Callable[..., None], *args: Any) -> None:
        """Call one of the methods below, under the writer's lock."""
        self._check_process()
        with self._lock:
            try:
                self.background.check()
                if self._is_closed:
                    raise ValueError(f"The writer of {self._place} is closed. Get another from `writer()`.")
                method(*args)
            except Exception:
                self._explain()
                raise

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError(
                "A writer cannot be used in a forked process. Get another from `writer()` there."
            )

    def _prepared(self, value: Any, shape: Shape | None) -> NDArray[Any]:
        """The value as a host array of `shape`, or of its own. Raises ValueError unless it fits exactly."""
        is_ready = type(value) is np.ndarray and value.dtype == self._dtype and not value.dtype.hasobject
        if is_ready and shape in (None, value.shape):
            return np.asarray(value)
        return driver.run(prepare(value, shape, self._data_type, exact=True))

    def append(self, data: Any, axis: int) -> None:
        shape = self.shape
        if not -len(shape) <= axis < len(shape):
            raise ValueError(f"Cannot append along axis {axis} of an array with {len(shape)} axes.")
        axis %= len(shape)
        data = self._prepared(data, None)
        rows = self._rows
        if (
            rows is None
            or rows.axis != axis
            or with_length(shape, axis, 0) != with_length(rows.shape, axis, 0)
        ):
            if rows is not None:
                self.flush()
            rows = self._rows = Rows(self._array, axis, self.background, self._evict)
        frame = (*rows.shape[:axis], *rows.shape[axis + 1 :])
        if data.shape == frame:
            data = np.expand_dims(data, axis)
        if data.ndim != len(shape) or with_length(data.shape, axis, 0) != with_length(rows.shape, axis, 0):
            raise ValueError(
                f"Cannot append values of shape {data.shape} along axis {axis} of {self._place}: they must "
                f"have the shape {frame}, or be several of those along that axis."
            )
        rows.append(data)

    def assign(self, key: Any, value: Any) -> None:
        selection = numpy_selection(key, self.shape)
        values = selection.align(self._prepared(value, selection.shape))
        if not values.size:
            return
        if self._rows is not None and not fits(selection.region, self._array.engine.metadata.shape):
            # Appended rows have no index until they are stored, since other writers may append too.
            self._rows.hand_over()
            self.background.wait_until_idle()
            selection = numpy_selection(key, self.shape)
            values = selection.align(self._prepared(value, selection.shape))
        if self._tiles is None:
            self._tiles = Tiles(self._array, selection.region, self.background, self._evict)
        self._tiles.assign(selection.region, values)

    @property
    def _parts(self) -> list[Rows | Tiles]:
        return [part for part in (self._rows, self._tiles) if part is not None]

    def _evict(self) -> bool:
        return bool((self._tiles and self._tiles.evict()) or (self._rows and self._rows.hand_over()))

    def _hand_over(self) -> None:
        for part in self._parts:
            part.hand_over()

    def flush(self) -> None:
        self._hand_over()
        self.background.wait_until_idle()

    def close(self, raised: BaseException | None = None) -> None:
        """Store the rest. Raises the failure, unless that is `raised`, or an earlier `close` has done so."""
        self._check_process()
        with self._lock:
            if self._is_closed:
                return
            self._hand_over()
            try:
                self.background.wait_until_idle()
            except Exception as error:
                self._explain()
                if error is not raised:
                    raise
            except BaseException:
                # The thread goes on storing, and nobody is left to hear of a failure.
                self._is_abandoned = True
                raise
            finally:
                self.background.stop()
                self._is_closed = True
            self.background.join()

    def abandon(self) -> None:
        """Store the rest of a writer that nobody will close. It never waits: it may run on any thread."""
        if os.getpid() != self._pid or self._is_closed or not self._lock.acquire(blocking=False):
            return
        try:
            self._is_closed = self._is_abandoned = True
            self._hand_over()
            self.background.stop()
        finally:
            self._lock.release()
        if self._parts:
            _warn(f"A writer of {self._place} was never closed. What it held is being stored. Use `with`.")

    def _explain(self) -> None:
        if (error := self.background.error) is None or self._is_explained:
            return
        self._is_explained = True
        error.add_note(self._what_is_safe())

    def _what_is_safe(self) -> str:
        said = f"The writer of {self._place} has stopped, and takes nothing more."
        if (rows := self._rows) is not None:
            said += (
                f" Of the {rows.given} rows that it took along axis {rows.axis}, the first {rows.stored} are "
                f"stored, and the array's rows up to {rows.end} are safe. Go on from its stored shape."
            )
        if self._tiles is not None:
            said += " What was assigned before the last flush is stored. Assign the rest again."
        return said

    def _tidy(self) -> None:
        for part in self._parts:
            part.close()
        if self._is_abandoned and (error := self.background.error) is not None:
            _warn(f"Storing failed with {error!r}. {self._what_is_safe()}")


def _warn(message: str) -> None:
    warnings.warn(message, ZarrUserWarning, stacklevel=1)


class _WriterBase:
    def __init__(self, array: Handle, max_mem: int | str, loop: asyncio.AbstractEventLoop | None) -> None:
        self._state = _State(array, max_mem, loop)
        # Before the thread starts, so that it also ends if Ctrl-C keeps the writer from its caller.
        weakref.finalize(self, self._state.abandon).atexit = False
        self._state.start()

    @property
    def shape(self) -> Shape:
        """The shape that the array will have once all appended rows are stored."""
        return self._state.shape


class Writer(_WriterBase):
    """Gathers frames and tiles, and stores each chunk and shard once. Get one from `Array.writer`.

    Values are copied, and stored in the background. Threads may share a writer. If storing fails, the next
    call raises that error, with a note on what is safe, and so does each call after it.
    """

    def __init__(self, array: Handle, max_mem: int | str = DEFAULT_MAX_MEM) -> None:
        super().__init__(array, max_mem, None)

    def append(self, data: Any, axis: int = 0) -> None:
        """Add rows at the end of an axis. The array grows as they are stored.

        Args:
            data: Several rows, as for `Array.append`, or one frame, which lacks that axis.
            axis: The axis that grows.

        Raises:
            ValueError: The shape does not match, the writer is closed, or a value does not fit the type
                exactly, as 300 or 1.5 for uint8.
        """
        self._state.call(self._state.append, data, axis)

    def __setitem__(self, selection: Any, value: Any) -> None:
        """Assign to any selection that NumPy takes. Raises IndexError, and what `append` raises."""
        self._state.call(self._state.assign, selection, value)

    def flush(self) -> None:
        """Wait until all that was given so far is stored, and can be read."""
        self._state.call(self._state.flush)

    def close(self) -> None:
        """Flush, and let go of the memory. A second call does nothing."""
        self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._state.close(error)


class AsyncWriter(_WriterBase):
    """A `Writer` for callers that await. Get one from `AsyncArray.writer`. Tasks may share it."""

    def __init__(self, array: Handle, max_mem: int | str = DEFAULT_MAX_MEM) -> None:
        super().__init__(array, max_mem, asyncio._get_running_loop())
        # Tasks wait here, so that no more than one of them takes up a thread.
        self._lock = asyncio.Lock()

    async def _offload(self, function: Callable[..., None], *args: Any) -> None:
        def call() -> None:
            with pool.blocked():
                function(*args)

        async with self._lock:
            await driver.offload(call)

    async def append(self, data: Any, axis: int = 0) -> None:
        """See `Writer.append`."""
        await self._offload(self._state.call, self._state.append, data, axis)

    async def setitem(self, selection: Any, value: Any) -> None:
        """Assign to any selection that NumPy takes. Raises IndexError, and what `append` raises."""
        await self._offload(self._state.call, self._state.assign, selection, value)

    async def flush(self) -> None:
        """Wait until all that was given so far is stored, and can be read."""
        await self._offload(self._state.call, self._state.flush)

    async def close(self) -> None:
        """Flush, and let go of the memory. A second call does nothing."""
        await self._offload(self._state.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await self._offload(self._state.close, error)
