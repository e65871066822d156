"""Many small jobs at once, each of which mostly waits for a store."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from zarr.runtime.cancel import checkpoint
from zarr.runtime.pool import for_each

T = TypeVar("T")
R = TypeVar("R")

# A job's requests follow each other, so this many hide a round trip of tens of milliseconds.
LANES = 64


def parallel_map(function: Callable[[T], R], items: Iterable[T], lanes: int = LANES) -> list[R]:
    """The results of `function` for the items, of which up to `lanes` run at once.

    A thread that waits for a store lends its place in the pool, so only a slow store brings in more
    threads than there are cores. The first error stops the rest, and is raised once nothing is running.
    """
    waiting = collections.deque(enumerate(items))
    results: list[Any] = [None] * len(waiting)

    def take() -> tuple[int, T] | None:
        with contextlib.suppress(IndexError):
            return waiting.popleft()
        return None

    def lane(_: int) -> None:
        for position, item in iter(take, None):
            checkpoint()
            results[position] = function(item)

    for_each(lane, range(min(lanes, len(waiting))))
    return results
