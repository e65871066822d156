"""A zip archive that is a value in another store, such as a bucket or a web server, read by ranges."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Callable, Hashable, Iterable
from typing import Any, Self, TypeVar

from zarr.abc.atomic import observed_by, report_version, watch_version
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, RangeByteRequest, Store
from zarr.abc.traits import Traits
from zarr.buffer import cpu
from zarr.errors import BaseZarrError
from zarr.runtime.driver import offload
from zarr.storage.path import StorePath
from zarr.storage.zip.directory import TAIL_BYTES, Directory, read_directory
from zarr.storage.zip.format import Entry
from zarr.storage.zip.sources import NotFetched, Part, Replaced

T = TypeVar("T")

# Fetched beyond an entry, for the extra fields of its header. Longer ones cost a second request.
_EXTRA_BYTES = 128


class _Version:
    """One version of the archive, with what has been learnt about it."""

    def __init__(self, place: StorePath, size: int) -> None:
        self._place, self.size = place, size
        self.directory = Directory()
        self.data_offsets: dict[int, int] = {}
        self.version: Hashable | None = None
        self.strong = False
        # All of it, if the store below would send all of it for each range.
        self._whole: Part | None = None

    async def fetch(self, start: int, stop: int) -> Part:
        """A part that covers a range. Raises Replaced if this version is gone."""
        if self._whole is not None:
            return self._whole
        ranged = self._place.store.traits.serves_ranges
        start, stop = (min(max(start, 0), self.size), min(stop, self.size)) if ranged else (0, self.size)
        with watch_version() as watch:
            value = await self._place.get(cpu.buffer_prototype, RangeByteRequest(start, stop))
        if self.version is None:
            self.version, self.strong = watch.version, watch.strong
        if value is None or len(value) != stop - start or watch.version != self.version:
            raise Replaced("the archive keeps changing")
        part = Part(value.as_buffer_like(), start, self.size)
        if not ranged:
            self._whole = part
        return part

    async def use(self, function: Callable[[Part], T], start: int, stop: int) -> T:
        """Call a function with a range, which is widened for as long as it asks for more."""
        while True:
            part = await self.fetch(start, stop)
            try:
                return await offload(function, part)
            except NotFetched as lack:
                start, stop = min(start, lack.start), max(stop, lack.stop)

    async def read(self, entry: Entry, start: int, stop: int) -> bytes:
        """A range of an entry's value. Raises ValueError."""
        header_end = entry.offset + entry.least_header_size
        if not entry.is_plain or stop - start == entry.size:
            end = header_end + _EXTRA_BYTES + entry.stored_size
            value = await self.use(lambda part: entry._replace(source=part).read(), entry.offset, end)
            return value[start:stop]
        if entry.offset not in self.data_offsets:
            header = await self.fetch(entry.offset, header_end)
            self.data_offsets[entry.offset] = entry._replace(source=header).data_offset()
        first = self.data_offsets[entry.offset] + start
        return (await self.fetch(first, first + stop - start)).read(first, stop - start)


class RemoteZipStore(Store):
    """The archive at `place`, for reading only. Its directory is fetched once for each version."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, place: StorePath) -> None:
        super().__init__(read_only=True)
        self._place = place
        self._version: _Version | None = None
        # False once a range of a compressed entry has been asked for, since that fetches all of it.
        self._serves_ranges = True

    @property
    def traits(self) -> Traits:
        return Traits(serves_ranges=self._serves_ranges)

    def with_read_only(self, read_only: bool = False) -> Self:
        if not read_only:
            raise ValueError(f"{self} can only be read. Write a local archive, and upload that.")
        return self

    async def _open(self) -> None:
        await self._current()
        self._is_open = True

    async def _current(self) -> _Version:
        if (version := self._version) is None:
            with observed_by(None):
                size = await self._place.store.getsize(self._place.path)
            version = _Version(self._place, size)
            version.directory = await version.use(
                lambda part: read_directory(part, size, str(self._place)), size - TAIL_BYTES, size
            )
            self._version = version
        return version

    async def _entry(self, key: str) -> Entry | None:
        directory = (await self._current()).directory
        return directory.entries.get(directory.name_of(key))

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            try:
                data = await self._read(key, byte_range)
            except Replaced:
                self._version = None
                data = await self._read(key, byte_range)
        except ValueError as error:
            raise BaseZarrError(f"Cannot read {key!r} in {self}: {error}.") from error
        return None if data is None else prototype.buffer.from_bytes(data)

    async def _read(self, key: str, byte_range: ByteRequest | None) -> bytes | None:
        version = await self._current()
        if (entry := version.directory.entries.get(version.directory.name_of(key))) is None:
            return None
        if byte_range is not None and not entry.is_plain:
            self._serves_ranges = False
        start, stop = resolve_range(byte_range, entry.size)
        data = await version.read(entry, start, stop) if start < stop else b""
        report_version(
            (version.version, entry.offset, entry.crc, entry.size), strong=version.strong, size=entry.size
        )
        return data

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    async def exists(self, key: str) -> bool:
        return await self._entry(key) is not None

    async def getsize(self, key: str) -> int:
        if (entry := await self._entry(key)) is None:
            raise FileNotFoundError(f"There is no key {key!r} in {self}.")
        return entry.size

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in (await self._current()).directory.keys(prefix):
            yield key

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in (await self._current()).directory.children(prefix):
            yield name

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_version": None}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RemoteZipStore) and self._place == other._place

    def __str__(self) -> str:
        return f"{self._place}|zip:"

    def __repr__(self) -> str:
        return f"{type(self).__name__}('{self}')"
