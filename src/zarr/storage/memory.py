"""Stores that keep their values in a dict."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, MutableMapping
from typing import Any, Self, TypeVar

from zarr.abc.buffer import Buffer
from zarr.abc.direct import BytesSnapshot, DirectAccess, Snapshot
from zarr.abc.store import as_folder
from zarr.buffer import cpu
from zarr.storage.direct_store import BlockingStore, children_among
from zarr.storage.key_tree import KeyTree
from zarr.typedefs import BytesLike

T = TypeVar("T")


class _Value(cpu.Buffer):
    """A stored value that knows its version, so that a reader of ranges can tell it from the next."""

    def __init__(self, array_like: Any) -> None:
        super().__init__(array_like)
        self.version = object()


class DictAccess(DirectAccess):
    """Direct access to a folder of a mapping from keys to buffers. It also reads plain bytes."""

    _folder = ""

    def __init__(self, mapping: MutableMapping[str, Any], buffer: type[Buffer], folder: str) -> None:
        self._mapping, self._buffer, self._folder = mapping, buffer, folder

    @property
    def lock_scope(self) -> Hashable:  # type: ignore[override]
        return id(self._mapping), self._folder

    def read(self, key: str) -> BytesLike | None:
        value = self._mapping.get(self._folder + key)
        return value.as_buffer_like() if isinstance(value, Buffer) else value

    def open(self, key: str) -> Snapshot | None:
        value = self._mapping.get(self._folder + key)
        if value is None:
            return None
        snapshot = BytesSnapshot(value.as_buffer_like() if isinstance(value, Buffer) else value)
        snapshot.version = getattr(value, "version", None)
        return snapshot

    def put(self, key: str, data: BytesLike) -> None:
        self._mapping[self._folder + key] = self._buffer.from_bytes(bytes(data))

    def discard(self, key: str) -> None:
        self._mapping.pop(self._folder + key, None)


class MemoryStore(BlockingStore):
    """A store in this process's memory.

    Args:
        store_dict: The mapping to keep the values in. Since others may change it at any time, each
            listing looks at all its keys. The default, a new dict, is indexed by folder.
        read_only: Refuse every change with a ValueError.
    """

    # What all this store's keys start with in the mapping.
    _folder = ""

    def __init__(
        self, store_dict: MutableMapping[str, Buffer] | None = None, *, read_only: bool = False
    ) -> None:
        super().__init__(read_only=read_only)
        self._store_dict = KeyTree() if store_dict is None else store_dict

    @property
    def _store_dict(self) -> MutableMapping[str, Buffer]:
        return self._mapping

    @_store_dict.setter
    def _store_dict(self, mapping: MutableMapping[str, Buffer]) -> None:
        self._mapping = mapping
        self._access = DictAccess(mapping, self._buffer_class(), self._folder)

    def _buffer_class(self) -> type[Buffer]:
        return _Value

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(store_dict=self._store_dict, read_only=read_only)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return function(*args)

    def _size(self, key: str) -> int | None:
        value = self._mapping.get(self._folder + key)
        return None if value is None else len(value)

    def _keys(self, prefix: str) -> Iterable[str]:
        if isinstance(self._mapping, KeyTree):
            return (key[len(self._folder) :] for key in self._mapping.starting_with(self._folder + prefix))
        return [key for key in [*self._mapping] if key.startswith(prefix)]

    def _children(self, prefix: str) -> list[str]:
        if isinstance(self._mapping, KeyTree):
            return self._mapping.children(self._folder + as_folder(prefix.strip("/")))
        return children_among([*self._mapping], prefix)

    async def set(self, key: str, value: Buffer, byte_range: tuple[int, int] | None = None) -> None:
        """Store a value or, with `byte_range` (start, stop), replace that part of a stored one."""
        self._check_value(value)
        if byte_range is not None:
            changed = bytearray(self._access.read(key) or b"")
            memoryview(changed)[slice(*byte_range)] = value.as_buffer_like()
            value = cpu.Buffer.from_bytes(changed)
        self._set(key, value)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and self.read_only == other.read_only
            and (self._mapping is other._mapping or self._mapping == other._mapping)
        )

    def __str__(self) -> str:
        return f"memory://{id(self._mapping)}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self}')"
