"""The single requests that a service takes, and retrying them. Each client library has a subclass."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterable, Sequence
from typing import Any, TypeAlias, TypeVar

from zarr.abc.store import ByteRequest
from zarr.runtime.locks import pauses
from zarr.settings import setting
from zarr.storage.remote.faults import Fault
from zarr.storage.remote.services import services
from zarr.storage.remote.stamps import Condition, Stamp
from zarr.typedefs import BytesLike

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 5.0
ANY_SIZE = 1 << 63
Page: TypeAlias = Sequence[tuple[str, Stamp]]


class Backend(ABC):
    """Makes the requests of a RemoteStore, and raises a Fault for each that fails."""

    # Where the store is, without a secret.
    url: str
    # Whether `put` takes a condition.
    conditional = False
    # If the service is not known to obey conditions: a name for it, under which a probe's result is kept.
    doubted_as: Hashable = None
    # The most bytes that one put takes. More go in parts.
    largest_put = ANY_SIZE
    # Whether other processes can reach it.
    shared = True
    # How many keys `remove` takes at once.
    batch = 1

    @abstractmethod
    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        """A value, or a range that is not empty. May raise RangeIgnored or RangeRefused."""

    @abstractmethod
    async def stat(self, key: str) -> Stamp:
        """The stamp of a value, with its size."""

    @abstractmethod
    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        """Store a value. A put without a condition returns the new ETag, if the client tells it."""

    async def put_in_parts(self, key: str, data: memoryview, condition: Condition) -> None:
        """Store a value that is larger than `largest_put`."""
        raise NotImplementedError

    async def remove_folder(self, folder: str) -> None:
        """Remove a folder if it is empty, where folders exist by themselves."""

    @abstractmethod
    async def remove(self, keys: Sequence[str]) -> None:
        """Delete keys. An absent one may be a Fault only if it is alone."""

    @abstractmethod
    def pages(self, folder: str) -> AsyncIterator[Page]:
        """The keys below a folder (given with its slash), each with what the listing says of it."""

    @abstractmethod
    async def children(self, folder: str) -> Iterable[str]:
        """The bare names in a folder (given with its slash)."""

    def is_absent(self, fault: Fault) -> bool:
        """Whether a fault says that the key is absent."""
        return fault.kind is FileNotFoundError and not fault.no_bucket

    async def with_retries(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Make a request, and retry it after a transient fault, as often as the settings allow."""
        retries, waits, began = 0, None, time.monotonic()
        while True:
            try:
                return await services.window_for(self.url).send(request, *args)
            except Fault as fault:
                if fault.is_throttling:
                    services.window_for(self.url).back_off()
                if not self._is_worth_retrying(fault, retries, began):
                    raise
            retries, waits = retries + 1, waits or pauses(FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            await asyncio.sleep(next(waits))

    def _is_worth_retrying(self, fault: Fault, retries: int, began: float) -> bool:
        # A bucket says 503 while it adapts to the load. From a web server, that means that it is down.
        throttled = fault.is_throttling and not (fault.status == 503 and self.url.startswith("http"))
        if throttled and time.monotonic() - began < setting("storage", "throttled_seconds"):
            return bool(setting("storage", "retries"))
        return fault.transient and retries < setting("storage", "retries")

    async def unless_absent(self, request: Callable[..., Awaitable[T]], *args: Any) -> T | None:
        """Like `with_retries`, but None if the key is absent."""
        try:
            return await self.with_retries(request, *args)
        except Fault as fault:
            if self.is_absent(fault):
                return None
            raise
