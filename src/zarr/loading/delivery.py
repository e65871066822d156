"""Handing values that were read on the host to the consumer, in the memory that it asked for."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import default_buffer_prototype
from zarr.buffer import cpu, cuda, gpu
from zarr.engine.gpu import chosen
from zarr.loading.ahead import Job, Jobs


class Delivery:
    """The kind of memory, and the GPU, that `device` stands for now. It raises what `Array.read` does."""

    def __init__(self, device: Any) -> None:
        with chosen(device) as prototype:
            self._kind = (prototype or default_buffer_prototype()).nd_buffer
            self._gpu: int | None = cuda.device().id if issubclass(self._kind, gpu.NDBuffer) else None

    def check(self, dtype: np.dtype[Any]) -> None:
        """Raise TypeError if the memory cannot hold such values."""
        if self._gpu is not None:
            cuda.device_dtype(dtype)

    def hand_over(self, jobs: Jobs, values: NDArray[Any]) -> Generator[Job, None, Any]:
        """For `yield from`: the values in that memory. A GPU gets them on the consumer's current stream."""
        if self._gpu is not None:
            return (yield from jobs.call(self._copy, cuda.Queue(self._gpu), values))
        return self.now(values)

    def now(self, values: NDArray[Any]) -> Any:
        """Like `hand_over`, for a caller that blocks."""
        if self._gpu is not None:
            return self._copy(cuda.Queue(self._gpu), values)
        return values if self._kind is cpu.NDBuffer else self._kind.from_numpy_array(values).as_ndarray_like()

    def _copy(self, queue: cuda.Queue, values: NDArray[Any]) -> Any:
        order: Any = "F" if values.flags.fnc else "C"
        with queue.current():
            result = self._kind.empty(values.shape, cuda.device_dtype(values.dtype), order).as_ndarray_like()
        queue.copy(values, result)
        return result
