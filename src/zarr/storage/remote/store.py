"""The base of stores that are reached by requests: ranges, versions, conditional writes and retries."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import warnings
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from zarr.abc.atomic import current_update, report_version
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, as_folder
from zarr.abc.traits import Traits, overrides
from zarr.errors import WriteConflictError, ZarrUserWarning
from zarr.runtime.concurrent import for_each_concurrently, map_concurrently
from zarr.runtime.locks import pauses
from zarr.settings import setting
from zarr.storage.path import check_key
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused, explained
from zarr.types import BytesLike

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
_ANY_SIZE = 1 << 63
_DELETES_AT_ONCE = 8
# By whether the store is shared.
_CONDITIONAL = {shared: Traits(None, "condition", shared) for shared in (True, False)}
_LOCKED = {True: Traits(None, "storage lock"), False: Traits(shared=False)}


class Stamp(NamedTuple):
    """What a response says of the whole object. A file system may say nothing."""

    size: int | None = None
    etag: str | None = None
    generation: str | None = None
    modified: Hashable = None

    @property
    def strong(self) -> bool:
        """Whether equal stamps prove equal bytes."""
        return bool(self.generation or (self.etag and not self.etag.startswith("W/")))

    @property
    def version(self) -> Hashable:
        """What tells this object from another under the same key, as far as anything does."""
        if self.strong:
            return self.etag, self.generation
        return None if self.size is None else tuple(self)


# A put is unconditional, or needs the key to be absent, or to have a stamp.
Condition: TypeAlias = Stamp | Literal["absent"] | None
Page: TypeAlias = Sequence[tuple[str, int | None]]


class RemoteStore(Store):
    """A subclass makes the requests, and raises a Fault for each that fails."""

    # Where the store is, without a secret.
    _url: str
    # Whether `_put` takes a condition.
    _conditional = False
    # Whether other processes can reach it.
    _shared = True
    # How many keys `_remove` takes at once.
    _batch = 1

    @abstractmethod
    async def _fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        """A value, or a range that is not empty. May raise RangeIgnored or RangeRefused."""

    @abstractmethod
    async def _stat(self, key: str) -> Stamp:
        """The stamp of a value, with its size."""

    @abstractmethod
    async def _put(self, key: str, data: memoryview, condition: Condition) -> None:
        """Store a value."""

    @abstractmethod
    async def _remove(self, keys: Sequence[str]) -> None:
        """Delete keys. An absent one may be a Fault only if it is alone."""

    @abstractmethod
    def _pages(self, folder: str) -> AsyncIterator[Page]:
        """The keys below a folder (given with its slash), each with its size if the listing has that."""

    @abstractmethod
    async def _children(self, folder: str) -> Iterable[str]:
        """The bare names in a folder (given with its slash)."""

    def _is_absent(self, fault: Fault) -> bool:
        return fault.kind is FileNotFoundError and not fault.no_bucket

    @property
    def supports_writes(self) -> bool:
        return True

    @property
    def supports_deletes(self) -> bool:
        return True

    @property
    def supports_listing(self) -> bool:
        return True

    @property
    def traits(self) -> Traits:
        return _CONDITIONAL[self._shared] if self._conditional else _LOCKED[self._shared]

    @property
    def lock_scope(self) -> Hashable:
        return self._url

    async def _patiently(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Make a request, again and again within a bound while its faults are transient."""
        self._is_open, retries, waits = True, 0, None
        while True:
            try:
                return await request(*args)
            except Fault as fault:
                if not fault.transient or retries >= setting("storage", "retries"):
                    raise
            retries, waits = retries + 1, waits or pauses(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(next(waits))

    async def _unless_absent(self, request: Callable[..., Awaitable[T]], *args: Any) -> T | None:
        try:
            return await self._patiently(request, *args)
        except Fault as fault:
            if self._is_absent(fault):
                return None
            raise

    # Reading

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        with explained("read", key, self._url):
            found = await self._unless_absent(self._read, check_key(key), byte_range)
        update = current_update()
        if update is not None and self._conditional and (found is None or found[1].strong):
            update.claims.setdefault((self._url, key), "absent" if found is None else found[1])
            update.optimistic, update.can_delete = True, False
        if found is None:
            return None
        data, stamp = found
        report_version(stamp.version, strong=stamp.strong)
        return prototype.buffer.from_bytes(data)

    async def _read(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        start, stop = resolve_range(byte_range, _ANY_SIZE)
        try:
            if start < stop:
                with contextlib.suppress(RangeRefused):
                    return await self._fetch(key, byte_range)
            return await self._read_by_size(key, byte_range)
        except RangeIgnored:
            data, stamp = await self._fetch(key, None)
            return memoryview(data)[slice(*resolve_range(byte_range, len(data)))], stamp

    async def _read_by_size(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        """Ask for the size first, and then for a plain range, unless that is empty."""
        stamp = await self._stat(key)
        if stamp.size is None:
            raise RangeIgnored("its size is unknown")
        start, stop = resolve_range(byte_range, stamp.size)
        if start == stop:
            return b"", stamp
        with contextlib.suppress(RangeRefused):
            data, current = await self._fetch(key, RangeByteRequest(start, stop))
            if current.size in (None, stamp.size):
                return data, current
        raise Fault("it kept changing while it was read", transient=True)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    async def _stamp_of(self, key: str) -> Stamp | None:
        with explained("look up", key, self._url):
            return await self._unless_absent(self._stat, check_key(key))

    async def exists(self, key: str) -> bool:
        return await self._stamp_of(key) is not None

    async def getsize(self, key: str) -> int:
        stamp = await self._stamp_of(key)
        if stamp is None:
            raise FileNotFoundError(f"There is no key {key!r} in {self._url}.")
        return await super().getsize(key) if stamp.size is None else stamp.size

    # Writing

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        if not isinstance(value, Buffer):
            raise TypeError(f"{type(self).__name__}.set() takes a Buffer, got {type(value).__name__}.")
        update = current_update()
        condition = None if update is None else update.claims.pop((self._url, key), None)
        with explained("write", key, self._url):
            await self._write(check_key(key), value.as_buffer_like(), condition)

    async def _write(self, key: str, data: memoryview, condition: Condition) -> None:
        try:
            await self._patiently(self._put, key, data, condition)
        except Fault as fault:
            if condition is None:
                raise
            # 409: two conditional puts met. 404: the version that was read has been deleted.
            if fault.status in (409, 412) or (fault.status == 404 and not fault.no_bucket):
                raise Fault("another writer came first", WriteConflictError) from None
            if fault.status != 501:
                raise
            self._conditional = False
            warnings.warn(
                f"{self._url} has no conditional writes, so processes that write to one chunk or shard "
                "at once can lose values. Give each process its own.",
                ZarrUserWarning,
                stacklevel=2,
            )
            await self._patiently(self._put, key, data, None)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await self._delete_batch([key])

    async def _delete_batch(self, keys: Sequence[str]) -> None:
        with explained("delete", keys[0] if len(keys) == 1 else f"{keys[0]}, ...", self._url):
            await self._unless_absent(self._remove, [check_key(key) for key in keys])

    async def delete_many(self, keys: Iterable[str]) -> None:
        self._check_writable()
        if self._batch == 1 or overrides(self, {"delete"}):
            return await super().delete_many(keys)
        keys = [*keys]
        batches = (keys[start : start + self._batch] for start in range(0, len(keys), self._batch))
        return await for_each_concurrently(self._delete_batch, batches, limit=_DELETES_AT_ONCE, writes=True)

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        doomed: builtins.list[str] = []
        async for key in self.list_prefix(as_folder(prefix)):
            doomed.append(key)
            if len(doomed) == 1000 * _DELETES_AT_ONCE:
                await self.delete_many(doomed)
                doomed = []
        await self.delete_many(doomed)

    # Listing

    async def _matching_pages(self, prefix: str) -> AsyncIterator[Page]:
        # As on disk, a prefix is a folder: the services that obstore reaches list nothing else.
        folder = as_folder(check_key(prefix.lstrip("/")))
        with explained("list", folder, self._url):
            async for page in self._pages(folder):
                yield [(key, size) for key, size in page if key.startswith(folder) and key != folder]

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        async for page in self._matching_pages(prefix):
            for key, _ in page:
                yield key

    async def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        async for page in self._matching_pages(prefix):
            unknown = [key for key, size in page if size is None]
            sizes = dict(zip(unknown, await map_concurrently(self.getsize, unknown))) if unknown else {}
            for key, size in page:
                yield key, sizes[key] if size is None else size

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = as_folder(check_key(prefix.lstrip("/")))
        with explained("list", folder, self._url):
            names = await self._patiently(self._children, folder)
        for name in dict.fromkeys(names):
            if name:
                yield name
