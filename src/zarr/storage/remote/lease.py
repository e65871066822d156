"""A lease on a key of a service. See `zarr.storage.lease`.

The claim is a small object, and its size is what a renewal changes, since every listing gives that. The
holder stops by its own clock, before any waiter can have watched the claim for a whole lifetime. A request
that is already on its way is stopped by its condition, if the service has those.
"""

from __future__ import annotations

import asyncio
import contextlib
import io
import itertools
import time

from zarr.abc.atomic import LeaseLostError, Update
from zarr.runtime.concurrent import uninterrupted
from zarr.runtime.locks import pauses
from zarr.storage.lease import PARTIAL_SUFFIX, RENEWALS_PER_LIFETIME, Watch, is_claim, lifetime, new_claim
from zarr.storage.remote.backend import Backend
from zarr.storage.remote.faults import Fault

# The rest of a lifetime is left for the last request to arrive.
_TRUSTED_SHARE = 0.8
_LONGEST_CLAIM = 256
_MOST_UNLISTED = 5


def is_claim_key(key: str) -> bool:
    """Whether a key is a claim, and so no part of the store."""
    return PARTIAL_SUFFIX in key and key.rpartition("/")[0].endswith(PARTIAL_SUFFIX)


class NoLease(Fault):
    """The service cannot hold a lease."""


def _clocks() -> tuple[float, float]:
    # The monotonic clock stands still while the machine sleeps, and the wall clock can be set back.
    return time.monotonic(), time.time()


class RemoteLease:
    """The lease on `key`, which `take` waits for and holds until `update` ends."""

    def __init__(self, backend: Backend, key: str, update: Update) -> None:
        self._backend, self._key, self._update = backend, key, update
        self._folder = f"{key}{PARTIAL_SUFFIX}/"
        # Each lost lease doubles the lifetime, so that an upload on a slow connection ends at last.
        self._seconds = lifetime() * 2**update.leases_lost
        self._claim: str | None = None
        self._watch = Watch()
        self._renewed = _clocks()
        self._ended = asyncio.Event()
        self._renewing: asyncio.Future[None] | None = None

    async def take(self) -> None:
        """Wait for the lease. Raises NoLease if the service cannot hold one."""
        self._update.cleanup.push_async_callback(lambda: uninterrupted(self._release()))
        waits, unlisted = pauses(0.01, min(0.5, self._seconds / 10)), 0
        while True:
            await uninterrupted(self._backend.with_retries(self._announce))
            claims = await self._living_claims()
            if claims == {self._claim} and self._is_fresh():
                break
            unlisted = 0 if self._claim in claims or not self._is_fresh() else unlisted + 1
            if unlisted == _MOST_UNLISTED:
                raise _no_way("does not list what it has just stored")
            if not self._is_fresh():
                self._seconds = min(self._seconds * 2, 3600)
            await self._withdraw()
            await asyncio.sleep(next(waits))
            while await self._living_claims():
                await asyncio.sleep(next(waits))
        self._renewing = asyncio.ensure_future(self._keep_renewing())
        self._update.leases.append(self.check)

    async def _announce(self) -> None:
        self._claim, self._renewed = self._claim or new_claim(self._seconds), _clocks()
        try:
            await self._backend.put(self._folder + self._claim, memoryview(b"."), None)
        except Fault as fault:
            if fault.status not in (405, 501):
                raise
            self._claim = None
            raise NoLease(
                f"{fault}, so it takes no writes. Check the URL, and open it with mode='r'"
            ) from None

    async def _living_claims(self) -> set[str]:
        """The names of the claims, after breaking those that have expired."""
        asked, start = time.monotonic(), len(self._folder)
        try:
            listed = [entry async for page in self._backend.pages(self._folder) for entry in page]
        except io.UnsupportedOperation:
            raise _no_way("cannot list its keys") from None
        except Fault as fault:
            if fault.status in (401, 403, 405, 501):
                raise _no_way(f"refuses to list its keys ({fault})", fault.kind) from None
            raise
        claims = {key[start:]: stamp.size for key, stamp in listed if is_claim(key[start:])}
        expired = self._watch.expired(claims, asked)
        for name in expired:
            await self._remove(name)
        return claims.keys() - expired

    async def _keep_renewing(self) -> None:
        for count in itertools.count(1):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._ended.wait(), self._seconds / RENEWALS_PER_LIFETIME)
            if self._ended.is_set() or not self._is_fresh():
                return
            sent, body = _clocks(), memoryview(b"." * (1 + count % _LONGEST_CLAIM))
            with contextlib.suppress(Fault):
                await self._backend.put(f"{self._folder}{self._claim}", body, None)
                # A renewal counts only if the lease had not expired. An expired claim may have been broken
                # before this put.
                if self._is_fresh():
                    self._renewed = sent

    def _is_fresh(self) -> bool:
        return all(now - then < self._seconds * _TRUSTED_SHARE for now, then in zip(_clocks(), self._renewed))

    def check(self) -> None:
        """Raise LeaseLostError if the claim has gone unrenewed for so long that it may be broken."""
        if not self._is_fresh():
            raise LeaseLostError.at(f"{self._key!r} in {self._backend.url}")

    async def _release(self) -> None:
        self._ended.set()
        if self._renewing is not None:
            await self._renewing
        await self._withdraw()
        with contextlib.suppress(Fault):
            await self._backend.remove_folder(self._folder)

    async def _withdraw(self) -> None:
        if self._claim is not None:
            await self._remove(self._claim)
            self._claim = None

    async def _remove(self, name: str) -> None:
        # A claim that cannot be removed expires.
        with contextlib.suppress(Fault):
            await self._backend.unless_absent(self._backend.remove, [self._folder + name])


def _no_way(fault: str, kind: type[Exception] = OSError) -> NoLease:
    return NoLease(
        f"this change needs a lease, since no condition can protect it here, and the service {fault}. "
        "So nothing could keep other writers from undoing it. Allow listing, or write elsewhere and upload "
        "the files",
        kind,
    )
