"""A store that keeps its values in the memory of a GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from zarr.abc.buffer import Buffer
from zarr.buffer import gpu
from zarr.storage.memory import MemoryStore


class GpuMemoryStore(MemoryStore):
    """A MemoryStore whose values are `zarr.buffer.gpu.Buffer`s, whatever kind of buffer was stored.

    Codecs run on the host, so each value crosses the bus when it is written and when it is read.
    """

    def _buffer_class(self) -> type[Buffer]:
        return gpu.Buffer

    @classmethod
    def from_dict(cls, store_dict: Mapping[str, Buffer]) -> Self:
        """A store with a new dict of these values. Those that are on the host are copied to the device."""
        return cls({key: gpu.Buffer.from_buffer(value) for key, value in store_dict.items()})

    def __str__(self) -> str:
        return f"gpumemory://{id(self._mapping)}"
