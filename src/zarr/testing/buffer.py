"""Buffer classes of their own, for checking that code uses the prototype that it is given."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest
from zarr.buffer import cpu
from zarr.storage import MemoryStore
from zarr.typedefs import MemoryOrder, Shape

__all__ = ["NDBufferUsingTestNDArrayLike", "StoreExpectingTestBuffer", "TestBuffer", "TestNDArrayLike"]

_METADATA_ENDINGS = (".json", ".zarray", ".zgroup", ".zattrs", ".zmetadata", ".zarr-unfinished")


class TestNDArrayLike(np.ndarray):
    """An array that is not quite NumPy's."""

    __test__ = False


class TestBuffer(cpu.Buffer):
    """A buffer that is not quite the default one."""

    __test__ = False


class NDBufferUsingTestNDArrayLike(cpu.NDBuffer):
    """Makes its arrays as TestNDArrayLike."""

    @classmethod
    def create(
        cls, *, shape: Iterable[int], dtype: DTypeLike, order: MemoryOrder = "C", fill_value: Any = None
    ) -> Self:
        plain = cpu.NDBuffer.create(shape=shape, dtype=dtype, order=order, fill_value=fill_value)
        return cls(plain.as_ndarray_like().view(TestNDArrayLike))

    @classmethod
    def empty(cls, shape: Shape, dtype: DTypeLike, order: MemoryOrder = "C") -> Self:
        return cls.create(shape=shape, dtype=dtype, order=order)


class StoreExpectingTestBuffer(MemoryStore):
    """Asserts that every chunk is written as a TestBuffer, and asked for as one. Metadata is exempt."""

    async def set(self, key: str, value: Buffer, byte_range: tuple[int, int] | None = None) -> None:
        assert key.endswith(_METADATA_ENDINGS) or isinstance(value, TestBuffer), f"{key} is a {type(value)}"
        await super().set(key, value, byte_range)

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        asked = prototype and prototype.buffer
        assert key.endswith(_METADATA_ENDINGS) or asked is TestBuffer, f"{key} was asked for as {asked}"
        return await super().get(key, prototype, byte_range)
