"""Noticing that the array behind a handle has been removed, replaced or shrunk.

With direct access, every read and write looks at the version of the metadata: in a folder, one `stat`. On a
service, the metadata is fetched beside a call's other requests, so that it costs no round trip of its own.

On a service or a slow mount, a handle trusts its last revalidation for `FRESH_SECONDS`. That is safe because
whoever removes a node there waits as long before it stores a new one in its place: see `wait_for_handles`.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

from zarr.abc.store import Store, as_folder
from zarr.engine.changes import changes
from zarr.engine.keys import ChunkKeys
from zarr.engine.objects.awaited import AwaitedObjects
from zarr.engine.objects.blocking import BlockingObjects, read_whole
from zarr.engine.objects.interface import Objects
from zarr.engine.old_values import Reader
from zarr.engine.read import Read, Targets
from zarr.engine.write import Write
from zarr.errors import ChunkNotFoundError, CorruptChunkError, StaleArrayError
from zarr.indexing.plan import Plan
from zarr.indexing.region import Region, fits
from zarr.metadata import ArrayMetadata, GroupMetadata, parse_node
from zarr.metadata.documents import parse_document
from zarr.metadata.group import node_file
from zarr.runtime.cancel import brief_lock
from zarr.runtime.concurrent import beside, map_concurrently
from zarr.runtime.locks import sleep
from zarr.settings import MAX_METADATA_BYTES
from zarr.storage.path import RECORD, StorePath, parents
from zarr.typedefs import Shape

# The regions of a call. They are needed only if the array turns out to have shrunk.
Regions: TypeAlias = Callable[[], Iterable[Region]]

# For this long after a check, a service is trusted to still hold the same array.
FRESH_SECONDS = 2.0

# Makes each update of a Guard's fields atomic.
_lock = brief_lock()


def is_trusted(store: Store) -> bool:
    """Whether other processes may use an array in this store without revalidating it in each call."""
    if (access := store.traits.blocking) is not None:
        return access.is_networked
    # A store that indexes its own nodes, as Icechunk's does, shows its changes only when they are committed.
    return store.traits.shared and store.supports_consolidated_metadata


async def wait_for_handles(*places: StorePath) -> None:
    """Before storing at some places: wait until no handle trusts an array that this process removed there."""
    for place in places:
        if (
            is_trusted(place.store)
            and (left := changes.last_removal(place)[1] + FRESH_SECONDS - time.monotonic()) > 0
        ):
            await sleep(left)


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
        opened_after: `changes.last` when the handle was opened, or -1 if it is known to have been removed.
        was_stored: False if the handle's metadata need not be in the store.
        read_at: The `time.time()` at which the handle's metadata came from the store, or 0.
        is_from_own_file: Whether it came from the array's own file, and not from a consolidated copy.
        reader: What stands for the handle, if the array is in a folder.
    """

    def __init__(
        self,
        metadata: ArrayMetadata,
        place: StorePath,
        opened_after: int,
        was_stored: bool,
        read_at: float,
        is_from_own_file: bool,
        reader: Reader | None = None,
    ) -> None:
        self._metadata, self._place, self._opened_after = metadata, place, opened_after
        self._was_stored, self._read_at, self._reader = was_stored, read_at, reader
        self._is_from_own_file = is_from_own_file
        # The last change that is known not to have removed the array. Finding that out costs system calls.
        self._outlived = opened_after
        self.key = (place / node_file(metadata)).path
        # As of the last revalidation: the stored shape, or None if the metadata was absent.
        self.shape: Shape | None = metadata.shape
        # The version of the metadata, if it can be told, and its bytes.
        self.version: Hashable | None = None
        self._document: bytes | None = None
        self._revalidated_at, self._revalidated_after = 0.0, -1
        # Whether reads have found chunks, and whether they have missed any, after which each is checked.
        self.has_chunks = self.is_sparse = False
        # Whether the array has turned out to live without metadata of its own.
        self._is_bare = False
        # Equal to `version` if the stored array is the one that was opened and covers all of its shape, and
        # otherwise None.
        self.intact_version: Hashable | None = None

    @property
    def _fresh_until(self) -> float:
        """The `time.monotonic()` up to which the last revalidation holds, if it passed."""
        is_valid = self._revalidated_after == changes.last and self._holds_all
        return self._revalidated_at + FRESH_SECONDS if is_valid else -math.inf

    @property
    def is_fresh(self) -> bool:
        """Whether a recent revalidation passed, and this process has removed or shrunk no array since."""
        return time.monotonic() < self._fresh_until

    @property
    def _readable_until(self) -> float:
        """Like `_fresh_until`, but the opening counts as a revalidation."""
        age = time.time() - self._read_at
        if self._opened_after == changes.last and 0 <= age < FRESH_SECONDS:
            return time.monotonic() + FRESH_SECONDS - age
        return self._fresh_until

    @property
    def _writable_until(self) -> float:
        """Earlier than for a read, since a write that is sent then has yet to arrive.

        A consolidated copy does not count, since it may list an array that was removed long ago.
        """
        return (self._readable_until if self._is_from_own_file else self._fresh_until) - FRESH_SECONDS / 2

    @property
    def may_be_replaced(self) -> bool:
        """Whether this process has removed the handle's array, so that an absent chunk is no fill value."""
        return changes.was_removed_since(self._place, self._opened_after)

    @property
    def _holds_all(self) -> bool:
        return self.shape is not None and all(map(int.__ge__, self.shape, self._metadata.shape))

    @property
    def _was_overwritten(self) -> bool:
        return self._reader is not None and self._reader.old is not None

    async def read(self, read: Read, targets: Targets) -> None:
        """Do a read. Raises StaleArrayError if its values may not be the array's."""
        try:
            if self._was_overwritten:
                raise stale_error(self._place, "removed or replaced")
            await self._read(read, targets)
        except StaleArrayError as error:
            raise self.with_old_values(error) from None

    def expect_later_reads(self) -> None:
        """If the array's folder is overwritten while this handle lives, have the old values wait for it."""
        if self._reader is not None:
            self._reader.register()

    def with_old_values(self, error: StaleArrayError) -> StaleArrayError:
        """The error, saying where the array's old values are, if they were waiting for this handle."""
        old = None if self._reader is None else self._reader.old
        if old is None or (kept := old.keep()) is None:
            return error
        return StaleArrayError(
            f"{error} All that was overwritten is kept in {kept} until you delete it. To save data over "
            "itself, load it into memory first."
        )

    async def _read(self, read: Read, targets: Targets) -> None:
        objects = read.objects
        try:
            if isinstance(objects, BlockingObjects):
                await read.run(targets)
                # A mount may answer a `stat` from its cache, but not an `open`.
                must_revalidate = read.absent or self._may_have_changed(objects, self._readable_until)
            elif (until := self._readable_until) < time.monotonic() or self.is_sparse:
                until = time.monotonic() + FRESH_SECONDS
                await beside(read.run(targets), self._revalidate_if_allowed(objects))
                must_revalidate = (read.absent and not self.is_fresh) or until < time.monotonic()
            else:
                await read.run(targets)
                must_revalidate = read.absent or until < time.monotonic()
        except (CorruptChunkError, ChunkNotFoundError):
            # The chunk may be undamaged, and belong to an array that has replaced this one.
            await self._revalidate_if_allowed(objects)
            if read.absent:
                await self._check_absent_chunks()
            raise
        if must_revalidate:
            await self._revalidate_if_allowed(objects)
        if self.shape != self._metadata.shape:
            self.check_shape(lambda: [region for region, _ in targets])
        self.has_chunks |= read.found
        if read.absent:
            await self._check_absent_chunks()

    async def write(self, write: Write, wanted: Plan, regions: Regions) -> None:
        """Do a write. Raises StaleArrayError: before it stores anything, unless the handle `is_fresh`."""
        objects = write.objects
        if not isinstance(objects, AwaitedObjects):
            if not self._holds_all or self._may_have_changed(objects, self._writable_until):
                await self._check_for_writing(objects, regions)
            return await write.run(wanted)
        objects.unchecked_until = self._writable_until
        objects.check = asyncio.ensure_future(self._check_for_writing(objects, regions))
        try:
            await beside(write.run(wanted), objects.check)
        except StaleArrayError:
            # Delete the chunks that were written outside the array. The next array at this place, or this one
            # once it has grown, would take them for its own.
            if objects.store.supports_deletes:
                await objects.store.delete_many(filter(self._is_outside, objects.stored_unchecked))
            raise

    def _is_outside(self, key: str) -> bool:
        """Whether the last check found no array, or one that has shrunk away from all of this chunk."""
        if self.shape is None:
            return True
        at = ChunkKeys(self._metadata, self._place).coordinates(key[len(as_folder(self._place.path)) :])
        counts = self._metadata.update_shape(self.shape).grid.grid_shape
        return at is not None and any(map(int.__ge__, at, counts))

    def _may_have_changed(self, objects: Any, trusted_until: float) -> bool:
        if objects.is_far:
            # A mount answers `stat` from a cache, and a revalidation is several round trips.
            if trusted_until < time.monotonic():
                return True
            if self.version is None:
                return False
        return self.version is None or objects.access.version(self.key) != self.version

    async def _check_for_writing(self, objects: Objects, regions: Regions) -> None:
        await self.revalidate(objects)
        self.check_present()
        self.check_shape(regions)

    async def _revalidate_if_allowed(self, objects: Objects) -> None:
        # A server may refuse the files whose names start with a dot, and serve the chunks.
        with contextlib.suppress(PermissionError):
            await self.revalidate(objects)

    async def revalidate(self, objects: Objects) -> None:
        """Read the stored metadata. Raises StaleArrayError if it is that of another array."""
        began, change = time.monotonic(), changes.last
        data, version = await read_whole(objects, self.key, MAX_METADATA_BYTES)
        self._read_at = 0.0
        document = None if data is None else bytes(data)
        with _lock:
            shape, known = self.shape, self._document
        if document is None:
            shape = None
        elif document != known or shape is None:
            self.version, self.intact_version, self._revalidated_after = None, None, -1
            parsed = parse_document(document, f"{self._place}/{node_file(self._metadata)}")
            shape = same_array(self._place, self._metadata, parsed).shape
        with _lock:
            self.shape, self._document = shape, document or self._document
            self.version, self._revalidated_at, self._revalidated_after = version, began, change
            self.intact_version = version if self._holds_all and not self._was_overwritten else None

    def check_shape(self, regions: Regions) -> None:
        """Raise StaleArrayError if the last revalidation found the array too small for these regions."""
        shape, mine = self.shape, self._metadata.shape
        if shape is not None and not self._holds_all and not all(fits(region, shape) for region in regions()):
            raise StaleArrayError(
                f"The array at {self._place} has shrunk from {mine} to {shape}, and the selection reaches "
                "outside it. Open it again."
            )

    def check_present(self) -> None:
        """Raise StaleArrayError if the last revalidation found no metadata."""
        if self.shape is None and self._was_stored:
            raise stale_error(self._place, "removed")

    async def _check_absent_chunks(self) -> None:
        """Raise StaleArrayError unless the array still lives, so that its absent chunks are fill values."""
        self.is_sparse = True
        change = changes.last
        if changes.was_removed_since(self._place, self._outlived):
            raise stale_error(self._place, "removed" if self.shape is None else "replaced")
        self._outlived = change
        if self.shape is not None or not self._was_stored:
            return
        if self._document is not None or not (self._is_bare or await self._lives_without_metadata()):
            raise stale_error(self._place, "removed")
        self._is_bare = True

    async def _lives_without_metadata(self) -> bool:
        """Some stores keep an array's metadata only in the consolidated copy. It lives if it has chunks."""
        place, store = self._place, self._place.store
        # An array that is being removed key by key looks the same, but for the marker.
        with contextlib.suppress(PermissionError, ValueError):
            markers = [StorePath(store, path) / RECORD for path in (*parents(place.path), place.path)]
            if any(await map_concurrently(StorePath.exists, markers)):
                return False
        with contextlib.suppress(NotImplementedError, OSError):
            # The metadata is asked for last, since the chunks may be those of the next array.
            return not await place.is_empty() and not await StorePath(store, self.key).exists()
        return self.has_chunks
