"""Noticing that the array behind a handle has been removed, replaced or shrunk.

With direct access, every read and write looks at the version of the metadata: in a folder, one `stat`. On a
service, the metadata is fetched beside a call's other requests, so that it costs no round trip of its own.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from zarr.abc.store import Store
from zarr.engine.awaited_objects import AwaitedObjects
from zarr.engine.blocking_objects import BlockingObjects
from zarr.engine.objects import AbsentError, Objects
from zarr.engine.read import Read
from zarr.engine.write import Write
from zarr.errors import ChunkNotFoundError, CorruptChunkError, StaleArrayError
from zarr.indexing.plan import Plan
from zarr.indexing.region import Region, fits
from zarr.metadata import ArrayMetadata, GroupMetadata, parse_node
from zarr.metadata.documents import parse_document
from zarr.metadata.group import node_file
from zarr.runtime.cancel import brief_lock
from zarr.runtime.concurrent import beside
from zarr.settings import MAX_METADATA_BYTES
from zarr.storage.path import StorePath
from zarr.typedefs import Shape

# The regions of a call. They are needed only if the array turns out to have shrunk.
Regions: TypeAlias = Callable[[], Iterable[Region]]

# For this long after a check, a service is trusted to still hold the same array.
FRESH_SECONDS = 2.0
_MOST_REMOVALS = 4096

# What this process removes or shrinks, it knows at once. Each such change gets the next number.
_last_change = 0
_removals: dict[str, int] = {}
# Guards those, and keeps the parts of what a Guard has seen together.
_lock = brief_lock()


def _after_fork() -> None:
    global _lock
    _lock = brief_lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _address(store: Store, path: str) -> str:
    """Equal for two places only if they are the same one, even in stores with different roots."""
    name = str(store)
    return f"{name.rstrip('/') if '://' in name else id(store)}/{path}".rstrip("/")


def last_change() -> int:
    """The number of the last removal or shrinking that this process made."""
    return _last_change


def note_change(removed: StorePath | None = None) -> None:
    """Called before and after this process shrinks an array, or removes all at and below a place."""
    global _last_change
    address = None if removed is None else _address(removed.store, removed.path)
    with _lock:
        _last_change += 1
        if address is not None:
            if len(_removals) >= _MOST_REMOVALS:
                for old in list(_removals)[: _MOST_REMOVALS // 2]:
                    del _removals[old]
            _removals[address] = _last_change


def was_removed_since(place: StorePath, change: int) -> bool:
    """Whether this process has removed a place, or a group above it, after the change with this number."""
    address = _address(place.store, place.path) if change < _last_change else ""
    while address:
        if _removals.get(address, change) > change:
            return True
        address = address.rpartition("/")[0]
    return change < 0


def stale_error(place: StorePath, what: str) -> StaleArrayError:
    """The error for an array that was "removed" or "replaced"."""
    return StaleArrayError(
        f"The array at {place} was {what} after this handle, or the consolidated metadata that it came from, "
        "was read. Open it again."
    )


def same_array(place: StorePath, mine: ArrayMetadata, document: dict[str, object] | None) -> ArrayMetadata:
    """The metadata in the stored `document`. Raises StaleArrayError if it is not that of the same array."""
    if document is None:
        raise stale_error(place, "removed")
    stored = parse_node(document, str(place))
    if isinstance(stored, GroupMetadata) or not mine.same_layout(stored):
        raise stale_error(place, "replaced")
    return stored


class Guard:
    """Compares one handle with what is stored.

    Args:
        metadata: The handle's.
        place: Where the array is.
        opened_after: `last_change()` when the handle was opened, or -1 if it is known to have been removed.
        was_stored: False if the handle's metadata need not be in the store.
        read_at: The `time.time()` at which the handle's metadata came from the store, or 0.
    """

    def __init__(
        self, metadata: ArrayMetadata, place: StorePath, opened_after: int, was_stored: bool, read_at: float
    ) -> None:
        self._metadata, self._place, self._opened_after = metadata, place, opened_after
        self._was_stored, self._read_at = was_stored, read_at
        self.key = (place / node_file(metadata)).path
        # As of the last look: the stored shape, or None if the metadata was absent.
        self.shape: Shape | None = metadata.shape
        # The version of the metadata, if it can be told, and its bytes.
        self.version: Hashable | None = None
        self._document: bytes | None = None
        self._looked_at, self._looked_after = 0.0, -1
        # Whether reads have found chunks, and whether they have missed any, after which each is checked.
        self.has_chunks = self.is_sparse = False
        # The same version, if all of the handle's array was there.
        self.intact_version: Hashable | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the last look is recent and found nothing amiss, and this process has cut nothing since."""
        is_recent = self._looked_after == _last_change and time.monotonic() - self._looked_at < FRESH_SECONDS
        return is_recent and self._holds_all

    @property
    def _was_just_opened(self) -> bool:
        """Whether the opening can stand for the first look. That will do for a read, which harms nothing."""
        return self._opened_after == _last_change and 0 <= time.time() - self._read_at < FRESH_SECONDS

    @property
    def _holds_all(self) -> bool:
        return self.shape is not None and all(map(int.__ge__, self.shape, self._metadata.shape))

    async def read(self, read: Read, wanted: Plan, regions: Regions) -> None:
        """Do a read. Raises StaleArrayError if its values may not be the array's."""
        objects = read.objects
        try:
            if isinstance(objects, BlockingObjects):
                await read.run(wanted)
                # A mount may answer a `stat` from its cache, but not an `open`.
                must_look = read.absent or self._may_have_changed(objects)
            elif self.is_sparse or not (self.is_fresh or self._was_just_opened):
                await beside(read.run(wanted), self._look_if_allowed(objects))
                must_look = read.absent and not self.is_fresh
            else:
                await read.run(wanted)
                must_look = read.absent
        except (CorruptChunkError, ChunkNotFoundError):
            # The bytes may be sound, and those of another array.
            await self._look_if_allowed(objects)
            if read.absent:
                await self._check_absent_chunks()
            raise
        if must_look:
            await self._look_if_allowed(objects)
        if self.shape != self._metadata.shape:
            self.check_shape(regions)
        self.has_chunks |= read.found
        if read.absent:
            await self._check_absent_chunks()

    async def write(self, write: Write, wanted: Plan, regions: Regions) -> None:
        """Do a write. Raises StaleArrayError: before it stores anything, unless the last look `is_fresh`."""
        objects = write.objects
        if isinstance(objects, AwaitedObjects):
            objects.may_replace_early = self.is_fresh
            objects.check = asyncio.ensure_future(self._check_for_writing(objects, regions))
            return await beside(write.run(wanted), objects.check)
        if not self._holds_all or self._may_have_changed(objects):
            await self._check_for_writing(objects, regions)
        return await write.run(wanted)

    def _may_have_changed(self, objects: Any) -> bool:
        if objects.is_far and (self.version is None or not self.is_fresh):
            # A mount answers `stat` from a cache, and each look is several round trips, as on a service.
            return not self.is_fresh
        return self.version is None or objects.access.version(self.key) != self.version

    async def _check_for_writing(self, objects: Objects, regions: Regions) -> None:
        await self.look(objects)
        self.check_present()
        self.check_shape(regions)

    async def _look_if_allowed(self, objects: Objects) -> None:
        # A server may refuse the files whose names start with a dot, and serve the chunks.
        with contextlib.suppress(PermissionError):
            await self.look(objects)

    async def look(self, objects: Objects) -> None:
        """Read the stored metadata. Raises StaleArrayError if it is that of another array."""
        began, change, document, version = time.monotonic(), _last_change, None, None
        self._read_at = 0.0
        if (stored := objects.open(self.key)) is not None:
            try:
                with contextlib.suppress(AbsentError):
                    document, version = bytes(await stored.read_all(MAX_METADATA_BYTES)), stored.version
            finally:
                stored.close()
        with _lock:
            shape, known = self.shape, self._document
        if document is None:
            shape = None
        elif document != known or shape is None:
            self.version, self.intact_version, self._looked_after = None, None, -1
            parsed = parse_document(document, f"{self._place}/{node_file(self._metadata)}")
            shape = same_array(self._place, self._metadata, parsed).shape
        with _lock:
            self.shape, self._document = shape, document or self._document
            self.version, self._looked_at, self._looked_after = version, began, change
            self.intact_version = version if self._holds_all else None

    def check_shape(self, regions: Regions) -> None:
        """Raise StaleArrayError if the last look showed the array to have shrunk away from these regions."""
        shape, mine = self.shape, self._metadata.shape
        if shape is not None and not self._holds_all and not all(fits(region, shape) for region in regions()):
            raise StaleArrayError(
                f"The array at {self._place} has shrunk from {mine} to {shape}, and the selection reaches "
                "outside it. Open it again."
            )

    def check_present(self) -> None:
        """Raise StaleArrayError if the last look found no metadata."""
        if self.shape is None and self._was_stored:
            raise stale_error(self._place, "removed")

    async def _check_absent_chunks(self) -> None:
        """Raise StaleArrayError unless the array still lives, so that its absent chunks are fill values."""
        self.is_sparse = True
        if was_removed_since(self._place, self._opened_after):
            raise stale_error(self._place, "removed" if self.shape is None else "replaced")
        if self.shape is not None or not self._was_stored:
            return
        # Some stores keep an array's metadata only in the consolidated copy. It lives if it has chunks.
        if self._document is not None or not (self.has_chunks or await self._lists_any()):
            raise stale_error(self._place, "removed")

    async def _lists_any(self) -> bool:
        with contextlib.suppress(NotImplementedError, OSError):
            self.has_chunks = not await self._place.is_empty()
        return self.has_chunks
