"""Blocking helpers for other packages that wrap an async store."""

from __future__ import annotations

from collections.abc import AsyncIterable, Awaitable
from typing import TypeVar

from zarr.runtime.driver import collect, sync

T = TypeVar("T")


def collect_aiterator(data: AsyncIterable[T]) -> tuple[T, ...]:
    """Block for all that an async iterator yields."""
    return sync(collect(data))


class SyncMixin:
    """Gives a class the means to block for coroutines and async iterators, on the background loop."""

    def _sync(self, coroutine: Awaitable[T]) -> T:
        return sync(coroutine)

    def _sync_iter(self, async_iterator: AsyncIterable[T]) -> list[T]:
        return list(collect_aiterator(async_iterator))
