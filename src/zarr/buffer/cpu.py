"""Buffers in host memory, backed by NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from zarr.abc import buffer as base
from zarr.settings import DEFAULTS, setting
from zarr.typedefs import BytesLike, MemoryOrder, Shape

__all__ = ["Buffer", "NDBuffer", "as_numpy_array_wrapper", "buffer_prototype", "numpy_buffer_prototype"]


class Buffer(base.Buffer):
    """Bytes in host memory."""

    @classmethod
    def create_zero_length(cls) -> Self:
        return cls(np.empty(0, np.uint8))

    @classmethod
    def from_buffer(cls, buffer: base.Buffer) -> Self:
        return cls.from_array_like(buffer.as_numpy_array())

    @classmethod
    def from_bytes(cls, bytes_like: BytesLike) -> Self:
        return cls.from_array_like(np.frombuffer(bytes_like, np.uint8))

    def as_numpy_array(self) -> NDArray[Any]:
        array: NDArray[Any] = np.asanyarray(self._data)
        return array

    def combine(self, others: Iterable[base.Buffer]) -> Self:
        parts: list[base.Buffer] = [self, *others]
        return type(self)(np.concatenate([part.as_numpy_array().view(np.uint8) for part in parts]))


class NDBuffer(base.NDBuffer):
    """An array in host memory."""

    @classmethod
    def create(
        cls, *, shape: Iterable[int], dtype: DTypeLike, order: MemoryOrder = "C", fill_value: Any = None
    ) -> Self:
        array = np.zeros(tuple(shape), dtype, order)
        if fill_value is not None:
            array.fill(fill_value)
        return cls(array)

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, order: MemoryOrder = "C") -> Self:
        return cls(np.empty(shape, dtype, order))

    @classmethod
    def from_numpy_array(cls, array_like: ArrayLike) -> Self:
        return cls.from_ndarray_like(np.asanyarray(array_like))

    def as_numpy_array(self) -> NDArray[Any]:
        array: NDArray[Any] = np.asanyarray(self._data)
        return array


buffer_prototype = base.BufferPrototype(Buffer, NDBuffer)


def numpy_buffer_prototype() -> base.BufferPrototype:
    """The prototype for host memory, whatever the settings say."""
    return buffer_prototype


def as_numpy_array_wrapper(
    func: Callable[[NDArray[Any]], BytesLike], buf: base.Buffer, prototype: base.BufferPrototype
) -> base.Buffer:
    """Apply `func`, which works on host bytes, to a buffer of any kind."""
    return prototype.buffer.from_bytes(func(buf.as_numpy_array()))


def host_prototype(prototype: base.BufferPrototype) -> base.BufferPrototype:
    """`prototype` if it stands for host memory, and otherwise the NumPy one."""
    on_host = issubclass(prototype.buffer, Buffer) and issubclass(prototype.nd_buffer, NDBuffer)
    return prototype if on_host else buffer_prototype


def is_default() -> bool:
    """Whether the settings ask for plain NumPy memory."""
    return bool(setting("ndbuffer") == DEFAULTS["ndbuffer"] and setting("buffer") == DEFAULTS["buffer"])
