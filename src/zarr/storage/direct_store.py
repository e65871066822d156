"""The base of stores that can answer without an event loop."""

from __future__ import annotations

import builtins
import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Iterator
from typing import Any, TypeVar

from zarr.abc.atomic import report_version
from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.direct import DirectAccess
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, Store
from zarr.abc.traits import Traits, overrides
from zarr.runtime.driver import offload

T = TypeVar("T")

_KEYS_PER_PAGE = 4096


class BlockingStore(Store):
    """A store built on a DirectAccess, which a subclass puts in `_access`, and on blocking listings."""

    _access: DirectAccess
    # The traits other than direct access, which `traits` adds on first use.
    _traits = Traits(shared=False)

    @property
    def traits(self) -> Traits:
        if overrides(self):
            return dataclasses.replace(self._traits, blocking=None)
        if self._traits.blocking is not self._access:
            self._traits = dataclasses.replace(self._traits, blocking=self._access)
        return self._traits

    @property
    def lock_scope(self) -> Hashable:
        return self._access.lock_scope

    @property
    def supports_writes(self) -> bool:
        return True

    @property
    def supports_deletes(self) -> bool:
        return True

    @property
    def supports_listing(self) -> bool:
        return True

    @abstractmethod
    def _keys(self, prefix: str) -> Iterable[str]:
        """What `list_prefix` yields."""

    @abstractmethod
    def _children(self, prefix: str) -> Iterable[str]:
        """What `list_dir` yields."""

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        """Call one of the blocking methods. A store that never waits may call it on the spot."""
        return await offload(function, *args)

    def _get(
        self, key: str, prototype: BufferPrototype | None, byte_range: ByteRequest | None
    ) -> Buffer | None:
        self._is_open = True
        snapshot = self._access.open(key)
        if snapshot is None:
            return None
        with snapshot:
            report_version(snapshot.version, size=snapshot.size)
            data = snapshot.read(*resolve_range(byte_range, snapshot.size))
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    def _set(self, key: str, value: Buffer) -> None:
        self._access.put(key, value.as_buffer_like())

    def _delete(self, key: str) -> None:
        self._access.discard(key)

    def _size(self, key: str) -> int | None:
        snapshot = self._access.open(key)
        if snapshot is None:
            return None
        with snapshot:
            return snapshot.size

    def _check_value(self, value: object) -> None:
        self._check_writable()
        if not isinstance(value, Buffer):
            raise TypeError(f"{type(self).__name__}.set() takes a Buffer, got {type(value).__name__}.")
        self._is_open = True

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Like `get`, but blocking."""
        return self._get(key, prototype, byte_range)

    def set_sync(self, key: str, value: Buffer) -> None:
        """Like `set`, but blocking."""
        self._check_value(value)
        self._set(key, value)

    def delete_sync(self, key: str) -> None:
        """Like `delete`, but blocking."""
        self._check_writable()
        self._delete(key)

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await self._call(self._get, key, prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    async def exists(self, key: str) -> bool:
        return await self._call(self._size, key) is not None

    async def getsize(self, key: str) -> int:
        size = await self._call(self._size, key)
        if size is None:
            raise FileNotFoundError(f"There is no key {key!r} in {self}.")
        return size

    async def set(self, key: str, value: Buffer) -> None:
        self._check_value(value)
        await self._call(self._set, key, value)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await self._call(self._delete, key)

    def list(self) -> AsyncIterator[str]:
        return self._in_pages(lambda: self._keys(""))

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._in_pages(lambda: self._keys(prefix))

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._in_pages(lambda: self._children(prefix))

    def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        def sizes() -> Iterator[tuple[str, int]]:
            return ((key, size) for key in self._keys(prefix) if (size := self._size(key)) is not None)

        return self._in_pages(sizes)

    async def _in_pages(self, listing: Callable[[], Iterable[T]]) -> AsyncIterator[T]:
        def lazily() -> Iterator[T]:
            yield from listing()

        # The first page is short, for callers who only ask whether there is anything.
        items, count = lazily(), 16
        while True:
            page = await self._call(tuple, itertools.islice(items, count))
            for item in page:
                yield item
            if len(page) < count:
                return
            count = _KEYS_PER_PAGE


def children_among(keys: Iterable[str], prefix: str) -> builtins.list[str]:
    """The bare names directly in the folder `prefix`, for a store that has only whole keys."""
    folder = f"{prefix.rstrip('/')}/".lstrip("/")
    return [*dict.fromkeys(key[len(folder) :].partition("/")[0] for key in keys if key.startswith(folder))]
