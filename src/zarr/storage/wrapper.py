"""A store that passes every call on to another, as a base for stores that change a few of them."""

from __future__ import annotations

import builtins
import copy
import dataclasses
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from typing import Any, Generic, Self, TypeVar, cast

from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.store import ByteRequest, Store, SupportsDeleteSync, SupportsGetSync, SupportsSetSync
from zarr.abc.traits import Traits, overrides
from zarr.runtime.driver import sync

T_Store = TypeVar("T_Store", bound=Store)


def inner_store(wrapper: WrapperStore[Any]) -> Store:
    """The store that a wrapper passes its calls on to."""
    store: Store = wrapper._store  # noqa: SLF001
    return store


class WrapperStore(Store, Generic[T_Store]):
    """Passes every call on to `store`. Subclass it and override what should differ.

    An overridden `get`, `set`, `delete` or `list_prefix` is called for everything that is built on it,
    such as `get_many`, `update` and `delete_dir`. Atomic updates hold as they do on `store`. The sizes in a
    listing are those in `store`, so that no value is fetched for them, unless `getsize` or `list_prefix` is
    overridden.

    Args:
        store: The store that holds the data.
    """

    _store: T_Store
    # Whether this class has a `get`, `set` and `delete` of its own, as the wrappers in this package do.
    _intercepts = False

    def __init__(self, store: T_Store) -> None:
        self._store = store

    @classmethod
    async def open(cls, store_cls: type[T_Store], *args: Any, **kwargs: Any) -> Self:
        """Open a `store_cls` with the other arguments, and wrap it."""
        return cls(await store_cls.open(*args, **kwargs))

    def _with_store(self, store: T_Store) -> Self:
        """This wrapper, with the same settings, around another store."""
        twin: Self = copy.copy(self)
        twin._store = store
        return twin

    def _passes_on(self, name: str) -> bool:
        """Whether `get`, `set` or `delete` does nothing but call the inner store."""
        return not (self._intercepts or overrides(self, {name}))

    def _route(self, *built_on: str) -> Store:
        """Who does a compound operation: the inner store, unless that would bypass an override."""
        return cast(Store, super()) if overrides(self, {*built_on}) else self._store

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WrapperStore) and type(other) is type(self) and self._store == other._store

    def __str__(self) -> str:
        return f"wrapping-{self._store}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({type(self._store).__name__}, '{self._store}')"

    # State

    @property
    def _is_open(self) -> bool:
        return self._store._is_open

    @_is_open.setter
    def _is_open(self, value: bool) -> None:
        self._store._is_open = value

    async def _open(self) -> None:
        await self._store._open()

    async def _ensure_open(self) -> None:
        await self._store._ensure_open()

    def close(self) -> None:
        self._store.close()

    def __enter__(self) -> Self:
        self._store.__enter__()
        return self

    def __exit__(self, *raised: object) -> None:
        # A zip archive keeps its old content if the block fails, and so must hear of that.
        if raised and raised[0] is not None:
            self._store.__exit__(*raised)
        self.close()

    @property
    def read_only(self) -> bool:
        return self._store.read_only

    def with_read_only(self, read_only: bool = False) -> Self:
        return self._with_store(cast(T_Store, self._store.with_read_only(read_only)))

    @property
    def supports_writes(self) -> bool:
        return self._store.supports_writes

    @property
    def supports_deletes(self) -> bool:
        return self._store.supports_deletes

    @property
    def supports_listing(self) -> bool:
        return self._store.supports_listing

    @property
    def supports_consolidated_metadata(self) -> bool:
        return self._store.supports_consolidated_metadata

    @property
    def traits(self) -> Traits:
        inner = self._store.traits
        return inner if inner.blocking is None else dataclasses.replace(inner, blocking=None)

    @property
    def lock_scope(self) -> Hashable:
        return self._store.lock_scope

    # Reading

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await self._store.get(key, prototype=prototype, byte_range=byte_range)

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """`get`, blocking."""
        if isinstance(self._store, SupportsGetSync) and self._passes_on("get"):
            return self._store.get_sync(key, prototype=prototype, byte_range=byte_range)
        return sync(self.get(key, prototype=prototype or default_buffer_prototype(), byte_range=byte_range))

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    def get_ranges(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        max_concurrency: int | None = None,
        max_gap_bytes: int | None = None,
        max_coalesced_bytes: int | None = None,
    ) -> AsyncIterator[Sequence[tuple[int, Buffer | None]]]:
        limits = {
            "max_concurrency": max_concurrency,
            "max_gap_bytes": max_gap_bytes,
            "max_coalesced_bytes": max_coalesced_bytes,
        }
        given = {name: limit for name, limit in limits.items() if limit is not None}
        store = self._store if self._passes_on("get") else cast(Store, super())
        return store.get_ranges(key, byte_ranges, prototype=prototype, **given)

    async def exists(self, key: str) -> bool:
        return await self._store.exists(key)

    async def getsize(self, key: str) -> int:
        return await self._route("get").getsize(key)

    # Writing

    async def set(self, key: str, value: Buffer) -> None:
        await self._store.set(key, value)

    def set_sync(self, key: str, value: Buffer) -> None:
        """`set`, blocking."""
        if isinstance(self._store, SupportsSetSync) and self._passes_on("set"):
            self._store.set_sync(key, value)
        else:
            sync(self.set(key, value))

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        await self._route("set").set_if_not_exists(key, value)

    async def delete(self, key: str) -> None:
        await self._store.delete(key)

    def delete_sync(self, key: str) -> None:
        """`delete`, blocking."""
        if isinstance(self._store, SupportsDeleteSync) and self._passes_on("delete"):
            self._store.delete_sync(key)
        else:
            sync(self.delete(key))

    async def delete_many(self, keys: Iterable[str]) -> None:
        await self._route("delete").delete_many(keys)

    async def delete_dir(self, prefix: str) -> None:
        await self._route("delete", "list_prefix").delete_dir(prefix)

    async def symlinked_folders_in(self, prefix: str) -> builtins.list[str]:
        return await self._store.symlinked_folders_in(prefix)

    async def clear(self) -> None:
        await self._route("delete", "delete_dir", "list_prefix").clear()

    # Listing

    def list(self) -> AsyncIterator[str]:
        return self._store.list()

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._store.list_prefix(prefix)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._store.list_dir(prefix)

    def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        return self._route("getsize", "list_prefix").list_sizes(prefix)

    def list_change_tokens(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        return self._route("getsize", "list_prefix", "list_sizes").list_change_tokens(prefix)

    async def is_empty(self, prefix: str) -> bool:
        return await self._route("list_prefix").is_empty(prefix)
