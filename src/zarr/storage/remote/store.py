"""The base of stores that are reached by requests: ranges, versions, conditional writes and retries."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import functools
import time
from abc import abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from zarr.abc.atomic import current_update, report_version, report_whole, under_lease
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest, as_folder
from zarr.abc.traits import Traits, overrides
from zarr.runtime.concurrent import concurrency, for_each_concurrently, map_concurrently
from zarr.runtime.locks import pauses
from zarr.settings import setting
from zarr.storage.lease import PARTIAL_SUFFIX
from zarr.storage.path import check_key
from zarr.storage.remote import updates
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused, explained
from zarr.storage.remote.lease import is_claim_key
from zarr.storage.remote.stamps import Condition as Condition
from zarr.storage.remote.stamps import Stamp as Stamp
from zarr.storage.remote.window import window_for
from zarr.typedefs import BytesLike

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
_ANY_SIZE = 1 << 63
_DELETES_AT_ONCE = 8
Page: TypeAlias = Sequence[tuple[str, Stamp]]
_traits = functools.cache(Traits)


class RemoteStore(Store):
    """A subclass makes the requests, and raises a Fault for each that fails."""

    # Where the store is, without a secret.
    _url: str
    # Whether `_put` takes a condition.
    _conditional = False
    # If the service is not known to obey conditions: a name for it, under which a probe's result is kept.
    _doubted_as: Hashable = None
    # The most bytes that one put takes. More go in parts.
    _largest_put = _ANY_SIZE
    # Whether other processes can reach it.
    _shared = True
    # How many keys `_remove` takes at once.
    _batch = 1
    # False once the server has ignored a range. From then on, any range costs the whole value.
    _serves_ranges = True
    _serves_suffixes = True

    @abstractmethod
    async def _fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        """A value, or a range that is not empty. May raise RangeIgnored or RangeRefused."""

    @abstractmethod
    async def _stat(self, key: str) -> Stamp:
        """The stamp of a value, with its size."""

    @abstractmethod
    async def _put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        """Store a value. A put without a condition returns the new ETag, if the client tells it."""

    async def _put_in_parts(self, key: str, data: memoryview, condition: Condition) -> None:
        """Store a value that is larger than `_largest_put`."""
        raise NotImplementedError

    async def _remove_folder(self, folder: str) -> None:
        """Remove a folder if it is empty, where folders exist by themselves."""

    @abstractmethod
    async def _remove(self, keys: Sequence[str]) -> None:
        """Delete keys. An absent one may be a Fault only if it is alone."""

    @abstractmethod
    def _pages(self, folder: str) -> AsyncIterator[Page]:
        """The keys below a folder (given with its slash), each with what the listing says of it."""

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
        updates = "condition" if self._conditional else "storage lock" if self._shared else "process lock"
        return _traits(None, updates, self._shared, self._serves_ranges)

    @property
    def lock_scope(self) -> Hashable:
        return self._url

    @property
    def _creates_unread(self) -> bool:
        return self._conditional and not overrides(self)

    async def _with_retries(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Make a request, and retry it after a transient fault, as often as the settings allow."""
        self._is_open, retries, waits, began = True, 0, None, time.monotonic()
        while True:
            try:
                return await window_for(self._url).send(request, *args)
            except Fault as fault:
                if fault.is_throttling:
                    window_for(self._url).back_off()
                if not self._is_worth_retrying(fault, retries, began):
                    raise
            retries, waits = retries + 1, waits or pauses(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(next(waits))

    def _is_worth_retrying(self, fault: Fault, retries: int, began: float) -> bool:
        # A bucket says 503 while it adapts to the load. From a web server, that means that it is down.
        throttled = fault.is_throttling and not (fault.status == 503 and self._url.startswith("http"))
        if throttled and time.monotonic() - began < setting("storage", "throttled_seconds"):
            return bool(setting("storage", "retries"))
        return fault.transient and retries < setting("storage", "retries")

    async def _unless_absent(self, request: Callable[..., Awaitable[T]], *args: Any) -> T | None:
        try:
            return await self._with_retries(request, *args)
        except Fault as fault:
            if self._is_absent(fault):
                return None
            raise

    # Reading

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        async def read() -> tuple[BytesLike, Stamp] | None:
            return await self._unless_absent(self._read, key, byte_range)

        update = current_update()
        with explained("read", check_key(key), self._url):
            if update is None or self.read_only:
                found = await read()
            else:
                found = await updates.read_for(update, self, key, read)
        if found is None:
            return None
        data, stamp = found
        # Servers that are built for load send an ETag. One like Python's own is slow because it is busy, and
        # drops the connections that it has no room for, each of which then costs up to a time-out.
        if stamp.etag is None and stamp.size is not None and self._url.startswith("http://"):
            window_for(self._url).note_small_server()
        report_version(stamp.version, strong=stamp.strong, size=stamp.size)
        return prototype.buffer.from_bytes(data)

    async def _read(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        if byte_range is not None and self._serves_ranges:
            with contextlib.suppress(RangeIgnored):
                return await self._read_range(key, byte_range)
        try:
            data, stamp = await self._fetch(key, None)
        except RangeIgnored:
            # obstore resumes a response that broke off by asking for the rest.
            raise Fault("the connection broke off", ConnectionError, transient=True) from None
        start, stop = resolve_range(byte_range, len(data))
        # Any server may answer a range that covers everything with the whole value.
        if 0 < stop - start < len(data):
            self._serves_ranges = False
            report_whole(data)
        return memoryview(data)[start:stop], stamp

    async def _read_range(self, key: str, byte_range: ByteRequest) -> tuple[BytesLike, Stamp]:
        start, stop = resolve_range(byte_range, _ANY_SIZE)
        is_suffix = start < stop and isinstance(byte_range, SuffixByteRequest)
        if start < stop and (self._serves_suffixes or not is_suffix):
            try:
                return await self._fetch(key, byte_range)
            except Fault as fault:
                # Some servers, such as Azure's, ignore or refuse a suffix and serve all other ranges.
                no_suffix = is_suffix and (isinstance(fault, RangeIgnored) or fault.status in (400, 501))
                if not (no_suffix or isinstance(fault, RangeRefused)):
                    raise
        data, stamp = await self._read_by_size(key, byte_range)
        if is_suffix and len(data) == stop - start:
            self._serves_suffixes = False
        return data, stamp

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
        # A range counts the bytes as they are stored, which are fewer if they have a Content-Encoding.
        if (await self._stat(key)).size == stamp.size:
            raise RangeIgnored("its ranges do not agree with its size")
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

    async def _stamp_of_present(self, key: str) -> Stamp:
        if (stamp := await self._stamp_of(key)) is None:
            raise FileNotFoundError(f"There is no key {key!r} in {self._url}.")
        return stamp

    async def _measure(self, key: str) -> tuple[int, Hashable]:
        """The size and the version of a value."""
        stamp = await self._stamp_of_present(key)
        return await super().getsize(key) if stamp.size is None else stamp.size, stamp.telling_version

    async def getsize(self, key: str) -> int:
        return (await self._measure(key))[0]

    async def _version_of(self, key: str) -> Hashable:
        return (await self._stamp_of_present(key)).telling_version

    # Writing

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        if not isinstance(value, Buffer):
            raise TypeError(f"{type(self).__name__}.set() takes a Buffer, got {type(value).__name__}.")
        with explained("write", check_key(key), self._url):
            await updates.write(self, key, value.as_buffer_like())

    async def delete(self, key: str) -> None:
        self._check_writable()
        with explained("delete", check_key(key), self._url):
            takes_turns = await updates.must_take_turns(self, key)
        # A request that is late could delete what the lease's next holder has written, so send none in vain.
        if (takes_turns or under_lease()) and not await self.exists(key):
            return None
        if not takes_turns:
            return await self._delete_batch([key])
        with explained("delete", key, self._url):
            return await updates.in_turn(self, key, lambda: self._delete_batch([key]))

    async def _delete_batch(self, keys: Sequence[str]) -> None:
        async def remove() -> None:
            updates.check_all_leases()
            await self._remove([check_key(key) for key in keys])

        with explained("delete", keys[0] if len(keys) == 1 else f"{keys[0]}, ...", self._url):
            await self._unless_absent(remove)

    async def delete_many(self, keys: Iterable[str]) -> None:
        self._check_writable()
        if overrides(self, {"delete"}) or (self._batch == 1 and under_lease()):
            return await super().delete_many(keys)
        keys = [*keys]
        batches = (keys[start : start + self._batch] for start in range(0, len(keys), self._batch))
        limit = concurrency() if self._batch == 1 else _DELETES_AT_ONCE
        return await for_each_concurrently(self._delete_batch, batches, limit=limit, writes=True)

    async def delete_dir(self, prefix: str) -> None:
        self._check_writable()
        doomed: builtins.list[str] = []
        async for page in self._all_pages(prefix):
            doomed += (key for key, _ in page)
            if len(doomed) >= 1000 * _DELETES_AT_ONCE:
                await self.delete_many(doomed)
                doomed = []
        await self.delete_many(doomed)

    # Listing

    async def _matching_pages(self, prefix: str) -> AsyncIterator[Page]:
        async for page in self._all_pages(prefix):
            yield [entry for entry in page if not is_claim_key(entry[0])]

    async def _all_pages(self, prefix: str) -> AsyncIterator[Page]:
        # As on disk, a prefix is a folder: the services that obstore reaches list nothing else.
        folder = as_folder(check_key(prefix.lstrip("/")))
        with explained("list", folder, self._url):
            async for page in self._pages(folder):
                yield [(key, stamp) for key, stamp in page if key.startswith(folder) and key != folder]

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        async for page in self._matching_pages(prefix):
            for key, _ in page:
                yield key

    async def list_sizes(self, prefix: str) -> AsyncIterator[tuple[str, int]]:
        async for key, size, _ in self._measured_keys(prefix):
            yield key, size

    def _list_versions(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        is_customised = overrides(self, {"list_sizes"})
        return super()._list_versions(prefix) if is_customised else self._measured_keys(prefix)

    async def _measured_keys(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        async for page in self._matching_pages(prefix):
            unknown = [key for key, stamp in page if stamp.size is None]
            found = dict(zip(unknown, await map_concurrently(self._measure, unknown))) if unknown else {}
            for key, stamp in page:
                size, version = found[key] if stamp.size is None else (stamp.size, stamp.telling_version)
                yield key, size, version

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = as_folder(check_key(prefix.lstrip("/")))
        with explained("list", folder, self._url):
            names = await self._with_retries(self._children, folder)
        for name in dict.fromkeys(names):
            if name and not name.endswith(PARTIAL_SUFFIX):
                yield name
