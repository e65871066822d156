"""Memory that may be on the host or on a device: bytes (Buffer) and arrays (NDBuffer)."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike as NumPyArrayLike
from numpy.typing import DTypeLike, NDArray

from zarr.registry import get_buffer_class, get_ndbuffer_class
from zarr.typedefs import BytesLike, MemoryOrder, Shape

__all__ = ["ArrayLike", "Buffer", "BufferPrototype", "NDArrayLike", "NDBuffer", "default_buffer_prototype"]


@runtime_checkable
class ArrayLike(Protocol):
    """What a Buffer needs of the array that it wraps."""

    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...


@runtime_checkable
class NDArrayLike(ArrayLike, Protocol):
    """What an NDBuffer needs of the array that it wraps."""

    @property
    def shape(self) -> Shape: ...
    def reshape(self, shape: Any, /) -> Any: ...
    def astype(self, dtype: Any, /) -> Any: ...
    def transpose(self, axes: Any, /) -> Any: ...
    def fill(self, value: Any, /) -> None: ...
    def copy(self) -> Any: ...


class Buffer(ABC):
    """A contiguous run of bytes. Raises ValueError unless `array_like` is 1-d, with one-byte items."""

    def __init__(self, array_like: ArrayLike) -> None:
        if array_like.ndim != 1 or array_like.dtype.itemsize != 1:
            raise ValueError(f"A Buffer wraps 1-d bytes, not {array_like.ndim}-d {array_like.dtype}.")
        self._data: Any = array_like

    @classmethod
    @abstractmethod
    def create_zero_length(cls) -> Self:
        """An empty buffer."""

    @classmethod
    def from_array_like(cls, array_like: ArrayLike) -> Self:
        """Wrap a 1-d array of bytes."""
        return cls(array_like)

    @classmethod
    @abstractmethod
    def from_buffer(cls, buffer: Buffer) -> Self:
        """The bytes of a buffer of any kind, copied only if they are in other memory."""

    @classmethod
    @abstractmethod
    def from_bytes(cls, bytes_like: BytesLike) -> Self:
        """A buffer of bytes that are on the host."""

    def as_array_like(self) -> Any:
        """The wrapped array, never copied."""
        return self._data

    @abstractmethod
    def as_numpy_array(self) -> NDArray[Any]:
        """The bytes on the host, copied if they are elsewhere."""

    def as_buffer_like(self) -> memoryview:
        """The bytes on the host, as a memoryview."""
        return np.ascontiguousarray(self.as_numpy_array()).view(np.uint8).data

    def to_bytes(self) -> bytes:
        """A copy of the bytes."""
        return self.as_numpy_array().tobytes()

    @abstractmethod
    def combine(self, others: Iterable[Buffer]) -> Self:
        """This buffer followed by the others, as a new one."""

    def __add__(self, other: Buffer) -> Self:
        return self.combine([other])

    def __getitem__(self, key: slice) -> Self:
        return type(self)(self._data[_contiguous(key)])

    def __setitem__(self, key: slice, value: Any) -> None:
        self._data[_contiguous(key)] = value._data if isinstance(value, Buffer) else value

    def __len__(self) -> int:
        return int(self._data.size)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Buffer) and self.as_buffer_like() == other.as_buffer_like()


def _contiguous(key: slice) -> slice:
    if not isinstance(key, slice):
        raise TypeError(f"A Buffer is indexed by a slice, not by {key!r}.")
    if key.step not in (None, 1):
        raise ValueError(f"A slice of a Buffer must be contiguous, got the step {key.step}.")
    return key


class NDBuffer:
    """An N-dimensional array."""

    def __init__(self, array: NDArrayLike) -> None:
        self._data: Any = array

    @classmethod
    @abstractmethod
    def create(
        cls, *, shape: Iterable[int], dtype: DTypeLike, order: MemoryOrder = "C", fill_value: Any = None
    ) -> Self:
        """A new array that holds `fill_value`, or zeros."""
        raise NotImplementedError

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, order: MemoryOrder = "C") -> Self:
        """A new array whose values may be anything."""
        return cls.create(shape=shape, dtype=dtype, order=order)

    @classmethod
    def from_ndarray_like(cls, ndarray_like: NDArrayLike) -> Self:
        """Wrap an array."""
        return cls(ndarray_like)

    @classmethod
    @abstractmethod
    def from_numpy_array(cls, array_like: NumPyArrayLike) -> Self:
        """An array of values that are on the host."""
        raise NotImplementedError

    def as_ndarray_like(self) -> Any:
        """The wrapped array, never copied."""
        return self._data

    @abstractmethod
    def as_numpy_array(self) -> NDArray[Any]:
        """The values on the host, copied if they are elsewhere."""
        raise NotImplementedError

    def as_scalar(self) -> Any:
        """The only value. Raises ValueError if there is not exactly one."""
        if self._data.size != 1:
            raise ValueError(f"An array of shape {self.shape} is not a single value.")
        return self.as_numpy_array().reshape(())[()]

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the values."""
        dtype: np.dtype[Any] = self._data.dtype
        return dtype

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return tuple(self._data.shape)

    @property
    def byteorder(self) -> Literal["little", "big"]:
        """The byte order of the values."""
        order = self.dtype.byteorder
        return "little" if order == "<" else "big" if order == ">" else sys.byteorder

    def reshape(self, newshape: Shape | int) -> Self:
        """The same values in another shape."""
        return type(self)(self._data.reshape(newshape))

    def squeeze(self, axis: Shape) -> Self:
        """The same values without the given axes, which have length one."""
        return self.reshape(tuple(n for i, n in enumerate(self.shape) if i not in axis))

    def transpose(self, axes: Iterable[int] | None) -> Self:
        """The same values with the axes permuted."""
        return type(self)(self._data.transpose(axes))

    def astype(self, dtype: DTypeLike, order: Literal["K", "A", "C", "F"] = "K") -> Self:
        """A copy, cast to `dtype`."""
        return type(self)(self._data.astype(dtype, order=order))

    def copy(self) -> Self:
        """A copy."""
        return type(self)(self._data.copy())

    def fill(self, value: Any) -> None:
        """Set every value."""
        self._data.fill(value)

    def all_equal(self, other: Any, equal_nan: bool = True) -> bool:
        """Whether every value equals `other`. Floating-point zeros of different sign differ."""
        if other is None:
            return False
        data = self.as_numpy_array()
        expected = np.broadcast_to(other, data.shape)
        # An integer zero has no sign, so it equals both.
        if data.dtype.kind in "fc" and expected.dtype.kind in "fc":
            for ours, theirs in ((data.real, expected.real), (data.imag, expected.imag)):
                if np.any((np.signbit(ours) != np.signbit(theirs)) & (ours == 0)):
                    return False
        return np.array_equal(data, expected, equal_nan=equal_nan and data.dtype.kind in "fcmM")

    def __getitem__(self, key: Any) -> Self:
        key = key if isinstance(key, tuple) else (key,)
        # The ellipsis makes a single value a 0-d array instead of a scalar.
        return type(self)(self._data[key if any(part is ... for part in key) else (*key, ...)])

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data[key] = value._data if isinstance(value, NDBuffer) else value

    def __len__(self) -> int:
        return len(self._data)

    def __repr__(self) -> str:
        return f"<NDBuffer shape={self.shape} dtype={self.dtype} {self._data!r}>"


class BufferPrototype(NamedTuple):
    """The classes in which one call wants its bytes and its arrays."""

    buffer: type[Buffer]
    nd_buffer: type[NDBuffer]


def default_buffer_prototype() -> BufferPrototype:
    """The classes that the settings `buffer` and `ndbuffer` name: NumPy's, unless changed."""
    return BufferPrototype(get_buffer_class(), get_ndbuffer_class())
