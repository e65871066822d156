"""A store that is reached by requests: its ranges, versions, writes and listings."""

from __future__ import annotations

import builtins
import contextlib
import functools
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager

from zarr.abc.atomic import current_update, report_version, report_whole, under_lease
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, RangeByteRequest, Store, SuffixByteRequest, as_folder
from zarr.abc.traits import Traits, overrides
from zarr.runtime.concurrent import concurrency, for_each_concurrently, map_concurrently
from zarr.storage.lease import PARTIAL_SUFFIX
from zarr.storage.path import check_key
from zarr.storage.remote import updates
from zarr.storage.remote.backend import ANY_SIZE, Backend, Page
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused, explained
from zarr.storage.remote.lease import is_claim_key
from zarr.storage.remote.services import services
from zarr.storage.remote.stamps import Stamp
from zarr.typedefs import BytesLike

_DELETES_AT_ONCE = 8
_traits = functools.cache(Traits)


class RemoteStore(Store):
    """The methods of a store, built from the requests of a Backend."""

    # False once the server has ignored a range. From then on, any range costs the whole value.
    _serves_ranges = True
    _serves_suffixes = True

    def __init__(self, backend: Backend, *, read_only: bool = False) -> None:
        super().__init__(read_only=read_only)
        self._backend = backend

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
        backend = self._backend
        updates = "condition" if backend.conditional else "storage lock" if backend.shared else "process lock"
        return _traits(None, updates, backend.shared, self._serves_ranges)

    @property
    def lock_scope(self) -> Hashable:
        return self._backend.url

    @property
    def _creates_unread(self) -> bool:
        return self._backend.conditional and not overrides(self)

    def _requests(self, action: str, key: str) -> AbstractContextManager[None]:
        """Around the requests for an action: opens the store, and turns a Fault into a user's error."""
        self._is_open = True
        return explained(action, key, self._backend.url)

    # Reading

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        async def read() -> tuple[BytesLike, Stamp] | None:
            return await self._backend.unless_absent(self._read, key, byte_range)

        update = current_update()
        with self._requests("read" if update is None else "update", check_key(key)):
            if update is None or self.read_only:
                found = await read()
            else:
                found = await updates.read_for(update, self._backend, key, read)
        if found is None:
            return None
        data, stamp = found
        # Servers that are built for load send an ETag. One like Python's own is slow because it is busy, and
        # drops the connections that it has no room for, each of which then costs up to a time-out.
        if stamp.etag is None and stamp.size is not None and self._backend.url.startswith("http://"):
            services.window_for(self._backend.url).note_small_server()
        report_version(stamp.version, strong=stamp.strong, size=stamp.size)
        return prototype.buffer.from_bytes(data)

    async def _read(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        if byte_range is not None and self._serves_ranges:
            with contextlib.suppress(RangeIgnored):
                return await self._read_range(key, byte_range)
        try:
            data, stamp = await self._backend.fetch(key, None)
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
        start, stop = resolve_range(byte_range, ANY_SIZE)
        is_suffix = start < stop and isinstance(byte_range, SuffixByteRequest)
        if start < stop and (self._serves_suffixes or not is_suffix):
            try:
                return await self._backend.fetch(key, byte_range)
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
        stamp = await self._backend.stat(key)
        if stamp.size is None:
            raise RangeIgnored("its size is unknown")
        start, stop = resolve_range(byte_range, stamp.size)
        if start == stop:
            return b"", stamp
        with contextlib.suppress(RangeRefused):
            data, current = await self._backend.fetch(key, RangeByteRequest(start, stop))
            if current.size in (None, stamp.size):
                return data, current
        # A range counts the bytes as they are stored, which are fewer if they have a Content-Encoding.
        if (await self._backend.stat(key)).size == stamp.size:
            raise RangeIgnored("its ranges do not agree with its size")
        raise Fault("it kept changing while it was read", transient=True)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    async def _stamp_of(self, key: str) -> Stamp | None:
        with self._requests("look up", key):
            return await self._backend.unless_absent(self._backend.stat, check_key(key))

    async def exists(self, key: str) -> bool:
        return await self._stamp_of(key) is not None

    async def _stamp_of_present(self, key: str) -> Stamp:
        if (stamp := await self._stamp_of(key)) is None:
            raise FileNotFoundError(f"There is no key {key!r} in {self._backend.url}.")
        return stamp

    async def _measure(self, key: str) -> tuple[int, Hashable]:
        """The size and the version of a value."""
        stamp = await self._stamp_of_present(key)
        return await super().getsize(key) if stamp.size is None else stamp.size, stamp.telling_version

    async def getsize(self, key: str) -> int:
        return (await self._measure(key))[0]

    async def change_token_of(self, key: str) -> Hashable:
        return (await self._stamp_of_present(key)).telling_version

    # Writing

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()
        if not isinstance(value, Buffer):
            raise TypeError(f"{type(self).__name__}.set() takes a Buffer, got {type(value).__name__}.")
        with self._requests("write", check_key(key)):
            await updates.write(self._backend, key, value.as_buffer_like())

    async def delete(self, key: str) -> None:
        self._check_writable()
        with self._requests("delete", check_key(key)):
            needs_lease = await updates.needs_lease(self._backend, key)
        # A request that is late could delete what the lease's next holder has written, so send none in vain.
        if (needs_lease or under_lease()) and not await self.exists(key):
            return None
        if not needs_lease:
            return await self._delete_batch([key])
        with self._requests("delete", key):
            return await updates.with_lease(self._backend, key, lambda: self._delete_batch([key]))

    async def _delete_batch(self, keys: Sequence[str]) -> None:
        async def remove() -> None:
            updates.check_all_leases()
            await self._backend.remove([check_key(key) for key in keys])

        with self._requests("delete", keys[0] if len(keys) == 1 else f"{keys[0]}, ..."):
            await self._backend.unless_absent(remove)

    async def delete_many(self, keys: Iterable[str]) -> None:
        self._check_writable()
        if overrides(self, {"delete"}) or (self._backend.batch == 1 and under_lease()):
            return await super().delete_many(keys)
        keys = [*keys]
        batches = (
            keys[start : start + self._backend.batch] for start in range(0, len(keys), self._backend.batch)
        )
        limit = concurrency() if self._backend.batch == 1 else _DELETES_AT_ONCE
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
        with self._requests("list", folder):
            async for page in self._backend.pages(folder):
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

    def list_change_tokens(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        is_customised = overrides(self, {"list_sizes"})
        return super().list_change_tokens(prefix) if is_customised else self._measured_keys(prefix)

    async def _measured_keys(self, prefix: str) -> AsyncIterator[tuple[str, int, Hashable]]:
        async for page in self._matching_pages(prefix):
            unknown = [key for key, stamp in page if stamp.size is None]
            found = dict(zip(unknown, await map_concurrently(self._measure, unknown))) if unknown else {}
            for key, stamp in page:
                size, version = found[key] if stamp.size is None else (stamp.size, stamp.telling_version)
                yield key, size, version

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        folder = as_folder(check_key(prefix.lstrip("/")))
        with self._requests("list", folder):
            names = await self._backend.with_retries(self._backend.children, folder)
        for name in dict.fromkeys(names):
            if name and not name.endswith(PARTIAL_SUFFIX):
                yield name
