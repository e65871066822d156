"""Blocking access to a store that needs no event loop. Pool workers use it to do a chunk start to finish."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Literal, NamedTuple, Self, TypeVar

from zarr.abc.atomic import LeaseLostError
from zarr.abc.ranges import Extent
from zarr.runtime.cancel import checkpoint
from zarr.runtime.latency import Latency
from zarr.runtime.locks import NamedLock
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike

T = TypeVar("T")


class Snapshot(ABC):
    """One version of a stored object, which stays readable even if the key is replaced."""

    size: int
    # Equal for two snapshots of a key only if their bytes are equal. None if that cannot be told.
    version: Hashable | None = None

    @abstractmethod
    def read(self, start: int, stop: int) -> BytesLike:
        """The bytes of a range that lies within `size`. They must not be changed."""

    def prefetch(self, start: int, stop: int) -> None:
        """Announce that a range is about to be read, from a place that is slow to answer."""

    def read_ranges(self, ranges: Sequence[Extent], scratch: Scratch) -> list[BytesLike]:
        """Like `read` for several ranges, which may be put in the memory of `scratch`."""
        return [self.read(start, stop) for start, stop in ranges]

    def read_joined(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        """Ranges, one after the other: perhaps in `into`, a buffer of just their size."""
        found = [self.read(start, start + size) for start, size in zip(starts, sizes)]
        return found[0] if len(found) == 1 else b"".join(found)

    def close(self) -> None:
        """Release what keeps this version readable."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class BytesSnapshot(Snapshot):
    """A snapshot of bytes that are in memory."""

    def __init__(self, data: BytesLike) -> None:
        self._data = memoryview(data)
        self.size = len(self._data)

    def read(self, start: int, stop: int) -> BytesLike:
        return self._data[start:stop]


class Draft(ABC):
    """The next value of a key, built piece by piece. It is stored only if `commit` is called."""

    # The value that this one will replace, or None if the key is absent.
    old: Snapshot | None

    @abstractmethod
    def append(self, parts: Sequence[BytesLike]) -> None:
        """Add bytes at the end. The caller may reuse them afterwards."""

    @abstractmethod
    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        """Add a range of a stored value, such as the old one, at the end."""

    @abstractmethod
    def overwrite_start(self, data: BytesLike) -> None:
        """Replace the first bytes of what was appended."""

    @abstractmethod
    def clear(self) -> None:
        """Drop all that was appended."""

    @abstractmethod
    def commit(self) -> None:
        """Make this the key's value."""

    @abstractmethod
    def remove(self) -> None:
        """Delete the key instead."""


class BytesDraft(Draft):
    """A draft in memory. Once `finished`, `value` is what to store, or None to delete."""

    def __init__(self, old: Snapshot | None) -> None:
        self.old = old
        self.finished = False
        self.value: bytes | None = None
        self._parts: list[BytesLike] = []

    def append(self, parts: Sequence[BytesLike]) -> None:
        self._parts.append(b"".join(parts))

    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        self._parts.append(source.read(start, stop))

    def overwrite_start(self, data: BytesLike) -> None:
        self._parts[0] = bytes(data) + self._parts[0][len(data) :]

    def clear(self) -> None:
        self._parts = []

    def commit(self) -> None:
        self.finished, self.value, self._parts = True, b"".join(self._parts), []

    def remove(self) -> None:
        self.finished, self.value = True, None


class FileRules(NamedTuple):
    """What comes before and after the rename that replaces a file on a `device`.

    Attributes:
        wait: The call that waits for the draft's data, if any is needed.
        keeps_old: Whether the old file keeps a second name until its folder has been synced.
    """

    device: int
    wait: Literal["sync_file_range", "fdatasync"] | None
    keeps_old: bool


class DirectAccess(ABC):
    """Blocking access to a store. Methods may be called from many threads at once.

    `read`, `put` and `discard` are enough; the rest then works in memory, under in-process locks.
    """

    # The `lock_scope` of the store, so that these locks also exclude `Store.update`.
    lock_scope: Hashable

    @functools.cached_property
    def latencies(self) -> tuple[Latency, Latency]:
        """The latency of operations on keys, and that of reads from open snapshots.

        On a mount an open file may answer from the page cache, though opening it never does.
        """
        return Latency(self.is_networked), Latency(self.is_networked)

    @property
    def is_networked(self) -> bool:
        """Whether the data lies on a server, so that asking whether it has changed is a round trip."""
        return False

    @property
    def is_near(self) -> bool:
        """Whether a write is known to wait for no server and no disk."""
        return not self.latencies[0].is_slow

    def retrying(self, operation: Callable[..., T], *args: Any) -> T:
        """Call an operation that opens snapshots or drafts and closes them, again after a transient fault."""
        return operation(*args)

    def local_path(self, key: str) -> str | None:
        """The file of a key, if others may read it directly."""
        return None

    def file_rules(self) -> FileRules | None:
        """How others may write the files at `local_path` just now, or None if they may not."""
        return None

    def broken_links(self, prefix: str) -> list[str]:
        """The links in the folder `prefix`, at any depth, whose targets are absent. Listings omit them."""
        return []

    @abstractmethod
    def read(self, key: str) -> BytesLike | None:
        """The value, or None if the key is absent. It must not be changed."""

    @abstractmethod
    def put(self, key: str, data: BytesLike) -> None:
        """Store a value atomically. The caller may reuse `data` afterwards."""

    @abstractmethod
    def discard(self, key: str) -> None:
        """Delete a key, if it is there."""

    def read_chunks(
        self, keys: Sequence[str], typical: int, most: int, scratch: Scratch
    ) -> Sequence[BytesLike | None]:
        """The values of several keys, perhaps in the memory of `scratch`.

        Few have more than `typical` bytes. One that has more than `most` may be cut off.
        """
        return [self.read(key) for key in keys]

    def version(self, key: str) -> Hashable | None:
        """The `version` that a snapshot of the key would have."""
        if (snapshot := self.open(key)) is None:
            return None
        with snapshot:
            return snapshot.version

    def forget(self, key: str) -> bool:
        """Drop what was remembered or assumed of a key that seemed damaged. False if nothing was."""
        return False

    def open(self, key: str) -> Snapshot | None:
        """The current version of a key, or None if it is absent."""
        data = self.read(key)
        return None if data is None else BytesSnapshot(data)

    def open_chunk(self, key: str) -> Snapshot | None:
        """Like `open`, for a key at which nothing but a value belongs. Raises OSError for anything else."""
        return self.open(key)

    def seems_absent(self, key: str) -> bool:
        """Whether a key is absent. That may be out of date, and only chooses what a write tries first."""
        if (stored := self.retrying(self.open_chunk, key)) is not None:
            stored.close()
        return stored is None

    def starts_folder(self, key: str) -> bool:
        """Whether the values that differ from this key in the last part alone are best stored in one call."""
        return False

    def replace_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> None:
        """Store values, or delete for None, each while no `edit` of its key is under way."""
        for key, data in zip(keys, values):
            with NamedLock((self.lock_scope, key)):
                self._put_or_discard(key, data)

    def add_many(self, keys: Sequence[str], values: Sequence[BytesLike | None]) -> list[str]:
        """Like `replace_many`, but only where the key is absent. Returns the keys that are not."""
        return [key for key, data in zip(keys, values) if not self.retrying(self._add, key, data)]

    def _add(self, key: str, data: BytesLike | None) -> bool:
        checkpoint()
        with suppress(LeaseLostError), self.edit(key) as draft:
            if draft.old is None and data is not None:
                draft.append([data])
                draft.commit()
            return draft.old is None
        return False

    def edit(self, key: str) -> AbstractContextManager[Draft]:
        """Lock a key against other writers, and draft its next value."""
        return self._edit_in_memory(key)

    def edit_if_new(self, key: str) -> AbstractContextManager[Draft] | None:
        """Like `edit` without the lock, if that is dear and the key seems absent.

        Finishing the draft raises LeaseLostError if the key is there.
        """
        return None

    @contextmanager
    def _edit_in_memory(self, key: str) -> Iterator[Draft]:
        with NamedLock((self.lock_scope, key)):
            draft = BytesDraft(self.open(key))
            try:
                yield draft
            finally:
                if draft.old is not None:
                    draft.old.close()
            if draft.finished:
                self._put_or_discard(key, draft.value)

    def _put_or_discard(self, key: str, data: BytesLike | None) -> None:
        if data is None:
            self.discard(key)
        else:
            self.put(key, data)
