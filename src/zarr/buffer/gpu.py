"""Buffers in the memory of a CUDA device, backed by CuPy. Importing this module does not import CuPy.

Making one raises ImportError without CuPy, RuntimeError without a device, MemoryError if the device is
full, and TypeError for a type that it lacks.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from zarr.abc import buffer as base
from zarr.buffer import cuda
from zarr.typedefs import BytesLike, MemoryOrder, Shape

__all__ = ["Buffer", "NDBuffer", "buffer_prototype"]


def _assignable(value: Any) -> Any:
    if isinstance(value, base.Buffer | base.NDBuffer):
        value = value._data
    return value if np.isscalar(value) else cuda.to_device(value)


class Buffer(base.Buffer):
    """Bytes on a device. An `array_like` that is on the host is copied to the current one."""

    def __init__(self, array_like: base.ArrayLike) -> None:
        super().__init__(cuda.to_device(array_like))

    @classmethod
    def create_zero_length(cls) -> Self:
        return cls.from_bytes(b"")

    @classmethod
    def from_buffer(cls, buffer: base.Buffer) -> Self:
        return cls.from_array_like(buffer.as_array_like())

    @classmethod
    def from_bytes(cls, bytes_like: BytesLike) -> Self:
        return cls.from_array_like(np.frombuffer(bytes_like, np.uint8))

    def as_numpy_array(self) -> NDArray[Any]:
        return cuda.to_host(self._data)

    def combine(self, others: Iterable[base.Buffer]) -> Self:
        with cuda.Queue(self._data.device.id).current():
            parts = [_assignable(part).view(np.uint8) for part in (self, *others)]
            return type(self)(cuda.cupy().concatenate(parts))

    def __setitem__(self, key: slice, value: Any) -> None:
        super().__setitem__(key, _assignable(value))


class NDBuffer(base.NDBuffer):
    """An array on a device. An `array` that is on the host is copied to the current one."""

    def __init__(self, array: base.NDArrayLike) -> None:
        super().__init__(cuda.to_device(array))

    @classmethod
    def create(
        cls, *, shape: Iterable[int], dtype: DTypeLike, order: MemoryOrder = "C", fill_value: Any = None
    ) -> Self:
        buffer = cls.empty(tuple(shape), dtype, order)
        buffer.fill(0 if fill_value is None else fill_value)
        return buffer

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, order: MemoryOrder = "C") -> Self:
        with cuda.Queue().current():
            return cls(cuda.cupy().empty(shape, cuda.device_dtype(dtype), order))

    @classmethod
    def from_numpy_array(cls, array_like: ArrayLike) -> Self:
        return cls(np.asarray(array_like))

    def as_numpy_array(self) -> NDArray[Any]:
        return cuda.to_host(self._data)

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, _assignable(value))


buffer_prototype = base.BufferPrototype(Buffer, NDBuffer)
