"""The interface of a store: a mapping from keys to bytes."""

from __future__ import annotations

import asyncio
import builtins
import zlib
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, Protocol, Self, TypeAlias, runtime_checkable

from zarr.abc.atomic import (
    LeaseLostError,
    Update,
    attempts,
    fenced_by,
    observed_by,
    watch_version,
)
from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.ranges import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest, merge_ranges
from zarr.abc.traits import Traits, note_methods
from zarr.errors import WriteConflictError
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently, uninterrupted
from zarr.runtime.driver import collect, use_loop
from zarr.runtime.locks import NamedLock, pauses

__all__ = [
    "ByteGetter",
    "ByteRequest",
    "ByteSetter",
    "OffsetByteRequest",
    "RangeByteRequest",
    "Store",
    "SuffixByteRequest",
    "SupportsDeleteSync",
    "SupportsGetSync",
    "SupportsSetSync",
    "SupportsSyncStore",
    "SyncByteGetter",
    "SyncByteSetter",
    "set_or_delete",
]

# Gets the stored value (None if absent) and the attempt. Returns the value to store, None to delete
# the key, or the very object that it got to leave the key alone.
Change: TypeAlias = Callable[[Buffer | None, Update], Awaitable[Buffer | None]]
RangeResults: TypeAlias = list[tuple[int, Buffer | None]]

_MAX_CONFLICTS = 200
_PLAIN = Traits()


class Store(ABC):
    """Keys, which look like relative paths, and their bytes.

    Args:
        read_only: Refuse every change with a ValueError.
    """

    _read_only: bool = False
    _is_open: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        note_methods(cls)

    def __init__(self, *, read_only: bool = False) -> None:
        self._is_open = False
        self._read_only = read_only

    @classmethod
    async def open(cls, *args: Any, **kwargs: Any) -> Self:
        """Construct a store and open it."""
        store = cls(*args, **kwargs)
        await store._open()
        return store

    async def _open(self) -> None:
        if self._is_open:
            raise ValueError("store is already open")
        self._is_open = True

    async def _ensure_open(self) -> None:
        if not self._is_open:
            await self._open()

    def close(self) -> None:
        """Release what the store holds."""
        self._is_open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def read_only(self) -> bool:
        """Whether changes are refused."""
        return self._read_only

    def with_read_only(self, read_only: bool = False) -> Store:
        """A new store for the same data. Raises NotImplementedError if the class cannot make one."""
        raise NotImplementedError(f"with_read_only is not implemented for the {type(self)} store type.")

    def _check_writable(self) -> None:
        if self.read_only:
            raise ValueError(
                "store was opened in read-only mode and does not support writing. "
                "Open it with mode='r+', or use store.with_read_only(False)."
            )

    @property
    @abstractmethod
    def supports_writes(self) -> bool:
        """Whether this kind of store can be written."""

    @property
    @abstractmethod
    def supports_deletes(self) -> bool:
        """Whether this kind of store can delete keys."""

    @property
    @abstractmethod
    def supports_listing(self) -> bool:
        """Whether this kind of store can list its keys."""

    @property
    def supports_partial_writes(self) -> bool:
        """Always False: values are replaced whole."""
        return False

    @property
    def supports_consolidated_metadata(self) -> bool:
        """Whether consolidated metadata may be written and used."""
        return True

    @property
    def traits(self) -> Traits:
        """What the store can do."""
        return _PLAIN

    @property
    def lock_scope(self) -> Hashable:
        """Equal for all stores in this process that may hold the same data."""
        return type(self)

    # Reading

    @abstractmethod
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """The value or a range of it, as a `prototype.buffer`. None means absent, and nothing else."""

    @abstractmethod
    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        """Ranges of several keys, in the order asked for."""

    @abstractmethod
    async def exists(self, key: str) -> bool:
        """Whether the key has a value."""

    async def get_many(
        self,
        requests: Iterable[str | tuple[str, ByteRequest | None]],
        prototype: BufferPrototype | None = None,
    ) -> builtins.list[Buffer | None]:
        """The values of keys, or of (key, range) pairs, fetched concurrently, in the order asked for."""
        chosen = prototype or default_buffer_prototype()

        async def get(request: str | tuple[str, ByteRequest | None]) -> Buffer | None:
            key, byte_range = (request, None) if isinstance(request, str) else request
            return await self.get(key, prototype=chosen, byte_range=byte_range)

        return await map_concurrently(get, requests)

    async def _get_many(
        self, requests: Iterable[tuple[str, BufferPrototype, ByteRequest | None]]
    ) -> AsyncIterator[tuple[str, Buffer | None]]:
        requests = tuple(requests)
        for request, value in zip(requests, await map_concurrently(lambda r: self.get(*r), requests)):
            yield request[0], value

    async def get_ranges(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        max_concurrency: int = 10,
        max_gap_bytes: int = 1 << 20,
        max_coalesced_bytes: int = 16 << 20,
    ) -> AsyncIterator[Sequence[tuple[int, Buffer | None]]]:
        """Ranges of one key, with neighbours fetched together.

        Yields, for each request made, the (position in `byte_ranges`, bytes) pairs that it answered.
        Raises FileNotFoundError if the key is absent.
        """
        plan = _merged_requests(byte_ranges, max_gap_bytes, max_coalesced_bytes)
        values = await map_concurrently(lambda r: self.get(key, prototype, r[0]), plan, limit=max_concurrency)
        for (_, cuts), value in zip(plan, values):
            yield _cut(key, value, cuts)

    def get_ranges_sync(
        self,
        key: str,
        byte_ranges: Sequence[ByteRequest | None],
        *,
        prototype: BufferPrototype,
        max_gap_bytes: int = 1 << 20,
        max_coalesced_bytes: int = 16 << 20,
    ) -> RangeResults:
        """Like `get_ranges`, but blocking and as one list. Raises TypeError without `get_sync`."""
        if not isinstance(self, SupportsGetSync):
            raise TypeError(f"{type(self).__name__} has no get_sync. Use get_ranges.")
        return [
            result
            for request, cuts in _merged_requests(byte_ranges, max_gap_bytes, max_coalesced_bytes)
            for result in _cut(key, self.get_sync(key, prototype=prototype, byte_range=request), cuts)
        ]

    async def getsize(self, key: str) -> int:
        """The size of a value in bytes. Raises FileNotFoundError if the key is absent."""
        value = await self.get(key, prototype=default_buffer_prototype())
        if value is None:
            raise FileNotFoundError(key)
        return len(value)

    async def change_token_of(self, key: str) -> Hashable:
        """What changes when a key's bytes do, and means the same in another process. None if unknown.

        Raises FileNotFoundError if the key is absent.
        """

        async def get(byte_range: ByteRequest | None) -> Buffer:
            if (value := await self.get(key, default_buffer_prototype(), byte_range)) is None:
                raise FileNotFoundError(key)
            return value

        with watch_version() as watch:
            await get(RangeByteRequest(0, 0))
        if watch.version is not None and _is_plain(watch.version):
            return watch.version
        is_quick_to_read = self.traits.blocking is not None or not self.traits.shared
        return zlib.crc32((await get(None)).as_buffer_like()) if is_quick_to_read else None

    async def getsize_prefix(self, prefix: str) -> int:
        """The size in bytes of all values in the folder `prefix`."""
        return sum([size async for _, size in self.list_sizes(as_folder(prefix))])

    # Writing

    @abstractmethod
    async def set(self, key: str, value: Buffer) -> None:
        """Store a value, atomically. Raises ValueError if the store is read-only."""

    @abstractmethod
    async def delete(self, key: str) -> None:
        """Remove a key, if it is there. Raises ValueError if the store is read-only."""

    async def set_many(self, values: Mapping[str, Buffer] | Iterable[tuple[str, Buffer]]) -> None:
        """Store several values concurrently. Each is atomic; together they are not."""
        pairs = values.items() if isinstance(values, Mapping) else values
        await for_each_concurrently(lambda pair: self.set(*pair), pairs, writes=True)

    async def _set_many(self, values: Iterable[tuple[str, Buffer]]) -> None:
        await self.set_many(values)

    async def delete_many(self, keys: Iterable[str]) -> None:
        """Remove several keys concurrently."""
        await for_each_concurrently(self.delete, keys, writes=True)

    async def update(
        self,
        key: str,
        change: Change,
        prototype: BufferPrototype | None = None,
        *,
        exclusive: bool = False,
        expects_absent: bool = False,
    ) -> None:
        """Replace a value by a function of it, so that no other writer's change is lost.

        `zarr.abc.atomic` describes what a store does to make this hold across processes.

        Args:
            key: The key.
            change: `change(old, update)` gets the stored value, or None. It returns the new value, None to
                delete the key, or `old` itself to leave it alone. After a conflict it is called again.
            prototype: What kind of buffer `change` gets.
            exclusive: Keep other exclusive updates of the key out, so that `change` may write other keys.
                Between two calls of `change` with the same `update`, no other exclusive update has run.
            expects_absent: Try a conditional creation before reading the key. `change` may then be applied
                twice, so it must be one for which that does no harm.

        Raises:
            ValueError: The store is read-only.
            WriteConflictError: Other writers came first on every one of many attempts.
            OSError: The storage has nothing that could keep writers apart.
        """
        self._check_writable()
        prototype = prototype or default_buffer_prototype()
        async with NamedLock((self.lock_scope, key)):
            for attempt in attempts():
                with attempt:
                    update = Update(exclusive=exclusive, leases_lost=attempt.leases_lost)
                    update.assumes_absent = expects_absent and self._creates_unread
                    async with update.cleanup:
                        return await self._update_in(update, key, change, prototype)

    @property
    def _creates_unread(self) -> bool:
        """Whether `get` heeds `Update.assumes_absent`, and no other code could take that for an answer."""
        return False

    async def _update_in(self, update: Update, key: str, change: Change, prototype: BufferPrototype) -> None:
        async def write(new: Buffer | None) -> None:
            with observed_by(update):
                await (self.delete(key) if new is None else self.set(key, new))
            update.stored = True

        waits = pauses(0.005, 1.0)
        for _ in range(_MAX_CONFLICTS):
            with observed_by(update):
                old = await self.get(key, prototype=prototype)
            with fenced_by(update):
                new = await change(old, update)
            was_assumed, update.assumes_absent = update.assumes_absent and old is None, False
            try:
                if new is not old:
                    return await uninterrupted(write(new))
                if not was_assumed:
                    return None
            except LeaseLostError:
                raise
            except WriteConflictError:
                await use_loop()
                await asyncio.sleep(0 if was_assumed else next(waits))
        raise WriteConflictError(f"{key!r} in {self} kept changing. Give writers their own chunks or shards.")

    async def set_if_not_exists(self, key: str, value: Buffer) -> None:
        """Store a value unless the key has one."""

        async def keep_or_set(old: Buffer | None, _: Update) -> Buffer:
            return value if old is None else old

        await self.update(key, keep_or_set)

    async def delete_dir(self, prefix: str) -> None:
        """Remove all keys in the folder `prefix`. Raises NotImplementedError without deletes or listing."""
        if not (self.supports_deletes and self.supports_listing):
            raise NotImplementedError(f"{self} cannot remove a folder: that takes listing and deleting.")
        self._check_writable()
        await self.delete_many(await self.keys_and_links_in(prefix))

    async def keys_and_links_in(self, prefix: str) -> builtins.list[str]:
        """The keys in a folder. A link stands for itself: what it leads to is listed, but lies elsewhere."""
        links = await self.symlinked_folders_in(prefix)
        elsewhere = tuple(map(as_folder, links))
        keys = await collect(self.list_prefix(as_folder(prefix)))
        return [*links, *(key for key in keys if not key.startswith(elsewhere))]

    async def symlinked_folders_in(self, prefix: str) -> builtins.list[str]:
        """The symbolic links to folders, at or below `prefix`, that a listing would follow."""
        return []

    async def clear(self) -> None:
        """Remove all keys."""
        await self.delete_dir("")

    # Listing

    @abstractmethod
    def list(self) -> AsyncIterator[str]:
        """All keys."""

    @abstractmethod
    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """The whole keys that start with `prefix`. End it with "/": some stores take it as a folder."""

    @abstractmethod
    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        """The bare names of the keys and folders directly in the folder `prefix`."""

    async def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        """The keys that start with `prefix`, each with its size in bytes."""
        keys = await collect(self.list_prefix(prefix))
        for pair in zip(keys, await map_concurrently(self.getsize, keys)):
            yield pair

    async def list_change_tokens(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        """Like `list_sizes`, and each key's version where the listing has it, or else None."""
        async for key, size in self.list_sizes(prefix):
            yield key, size, None

    async def is_empty(self, prefix: str) -> bool:
        """Whether the folder `prefix` has no keys. Raises NotImplementedError without listing."""
        if not self.supports_listing:
            raise NotImplementedError(f"{self} cannot list its keys.")
        async for _ in self.list_prefix(as_folder(prefix)):
            return False
        return True


def as_folder(prefix: str) -> str:
    """The start that all keys in the folder `prefix` share."""
    return prefix if not prefix or prefix.endswith("/") else prefix + "/"


def _is_plain(value: object) -> bool:
    """Whether a value is made of numbers and text, and so is not known only by its address."""
    if isinstance(value, tuple):
        return all(map(_is_plain, value))
    return value is None or isinstance(value, int | float | str | bytes)


def _merged_requests(
    byte_ranges: Sequence[ByteRequest | None], max_gap: int, max_size: int
) -> list[tuple[ByteRequest | None, list[tuple[int, slice]]]]:
    """The requests to make, each with the position and the slice of every range that it answers."""
    bounded = [(i, r) for i, r in enumerate(byte_ranges) if isinstance(r, RangeByteRequest)]
    plan: list[tuple[ByteRequest | None, list[tuple[int, slice]]]] = [
        (r, [(i, slice(None))]) for i, r in enumerate(byte_ranges) if not isinstance(r, RangeByteRequest)
    ]
    for start, stop, members in merge_ranges([(r.start, r.end) for _, r in bounded], max_gap, max_size):
        cuts = [(i, slice(r.start - start, r.end - start)) for i, r in (bounded[m] for m in members)]
        plan.append((RangeByteRequest(start, stop), cuts))
    return plan


def _cut(key: str, value: Buffer | None, cuts: list[tuple[int, slice]]) -> RangeResults:
    if value is None:
        raise FileNotFoundError(key)
    return [(position, value[part]) for position, part in cuts]


@runtime_checkable
class SupportsGetSync(Protocol):
    """A store that can be read without an event loop."""

    def get_sync(
        self, key: str, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None: ...


@runtime_checkable
class SupportsSetSync(Protocol):
    """A store that can be written without an event loop."""

    def set_sync(self, key: str, value: Buffer) -> None: ...


@runtime_checkable
class SupportsDeleteSync(Protocol):
    """A store that can delete without an event loop."""

    def delete_sync(self, key: str) -> None: ...


@runtime_checkable
class SupportsSyncStore(SupportsGetSync, SupportsSetSync, SupportsDeleteSync, Protocol):
    """A store that can read, write and delete without an event loop."""


@runtime_checkable
class ByteGetter(Protocol):
    """One key of a store, for reading."""

    async def get(
        self, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None: ...


@runtime_checkable
class ByteSetter(ByteGetter, Protocol):
    """One key of a store, for reading and writing."""

    async def set(self, value: Buffer) -> None: ...
    async def delete(self) -> None: ...
    async def set_if_not_exists(self, default: Buffer) -> None: ...


@runtime_checkable
class SyncByteGetter(Protocol):
    """One key of a store, for reading without an event loop."""

    def get_sync(
        self, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None: ...


@runtime_checkable
class SyncByteSetter(SyncByteGetter, Protocol):
    """One key of a store, for reading and writing without an event loop."""

    def set_sync(self, value: Buffer) -> None: ...
    def delete_sync(self) -> None: ...


async def set_or_delete(byte_setter: ByteSetter, value: Buffer | None) -> None:
    """Store `value`, or delete the key if it is None."""
    await (byte_setter.delete() if value is None else byte_setter.set(value))
