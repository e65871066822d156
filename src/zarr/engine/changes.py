"""The arrays that this process has removed or shrunk. Its handles know of those without asking the store."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator

from zarr.runtime.cancel import brief_lock
from zarr.storage.address import address
from zarr.storage.path import StorePath

_MOST_REMOVALS = 4096


def _removed_address(place: StorePath) -> str:
    """The address of what a removal takes away. A member that is a link goes, and its target stays."""
    parent, _, name = place.path.rpartition("/")
    return f"{address(StorePath(place.store, parent))}/{name}".rstrip("/")


class Changes:
    """Each removal or shrinking gets the next number, and `last` is the highest so far."""

    def __init__(self) -> None:
        self.last = 0
        # By address: the number of the last removal there, and its `time.monotonic()`.
        self._removals: dict[str, tuple[int, float]] = {}
        self._lock = brief_lock()

    def note(self, removed: StorePath | None = None) -> None:
        """Called when this process shrinks an array, or removes all at and below a place."""
        name = None if removed is None else _removed_address(removed)
        with self._lock:
            self.last += 1
            if name is not None:
                if len(self._removals) >= _MOST_REMOVALS:
                    for old in list(self._removals)[: _MOST_REMOVALS // 2]:
                        del self._removals[old]
                self._removals.pop(name, None)
                self._removals[name] = self.last, time.monotonic()

    @contextlib.contextmanager
    def removing(self, place: StorePath) -> Iterator[None]:
        """Around the step in which the nodes at and below a place stop being readable."""
        self.note(place)
        try:
            yield
        finally:
            self.note(place)

    def last_removal(self, place: StorePath) -> tuple[int, float]:
        """The number and the time of the last removal of a place, or of a group above it."""
        name, last = address(place) if self._removals else "", (0, -math.inf)
        while name:
            last, name = max(last, self._removals.get(name, last)), name.rpartition("/")[0]
        return last

    def was_removed_since(self, place: StorePath, change: int) -> bool:
        """Whether a place, or a group above it, has been removed after the change with this number."""
        return change < 0 or (change < self.last and self.last_removal(place)[0] > change)


changes = Changes()
