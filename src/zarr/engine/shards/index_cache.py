"""Shard indexes that were read before. An entry is only used once its version has been proved current."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable

from zarr.codecs.shard_format import Index
from zarr.runtime.cancel import brief_lock
from zarr.runtime.forks import after_fork

_MOST_BYTES = 64 << 20
_ENTRY_OVERHEAD = 512


class IndexCache:
    """The most recently read indexes, up to a size."""

    def __init__(self) -> None:
        self._lock = brief_lock()
        self._entries: OrderedDict[Hashable, tuple[Hashable, Index]] = OrderedDict()
        self._size = 0

    def get(self, name: Hashable) -> tuple[Hashable, Index] | None:
        """The version of the shard and its index, if they are here."""
        return self._entries.get(name)

    def put(self, name: Hashable, version: Hashable, index: Index) -> None:
        """Keep an index, in place of the oldest."""
        with self._lock:
            if (old := self._entries.pop(name, None)) is not None:
                self._size -= old[1].nbytes + _ENTRY_OVERHEAD
            self._entries[name] = version, index
            self._size += index.nbytes + _ENTRY_OVERHEAD
            self._evict()

    def _evict(self) -> None:
        while self._size > _MOST_BYTES and self._entries:
            self._size -= self._entries.popitem(last=False)[1][1].nbytes + _ENTRY_OVERHEAD


indexes = IndexCache()

after_fork(indexes.__init__)  # type: ignore[misc]
