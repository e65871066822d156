"""How a service makes an update atomic: by a conditional put where it obeys those, and otherwise by a lease.

The answer to a put can be lost, and the next try then fails because of the first. So each conditional put
stores an id, followed by those of the puts before it, and a writer whose put is refused looks for its own.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable

from zarr.abc.atomic import (
    LeaseLostError,
    Update,
    attempts,
    check_leases,
    current_update,
    fenced_by,
    report_version,
    under_lease,
)
from zarr.errors import WriteConflictError
from zarr.storage.remote import probing
from zarr.storage.remote.backend import Backend
from zarr.storage.remote.faults import Fault
from zarr.storage.remote.lease import NoLease, RemoteLease
from zarr.storage.remote.probing import may_obey, put_once
from zarr.storage.remote.services import services
from zarr.storage.remote.stamps import Condition, Stamp
from zarr.typedefs import BytesLike

_Found = tuple[BytesLike, Stamp] | None

# S3 allows 2 KB of user metadata.
_IDS_KEPT = 32


class _Claim:
    """What an update holds on one key."""

    def __init__(self) -> None:
        self.leased = self.conditional = False
        # Whether the key was taken to be absent, without a request.
        self.is_assumed = False
        self.read: Stamp | None = None


async def read_for(
    update: Update, backend: Backend, key: str, read: Callable[[], Awaitable[_Found]]
) -> _Found:
    """What `read` gives, with all that is needed to replace it atomically noted in `update`."""
    claim: _Claim = update.claims.setdefault((backend.url, key), _Claim())
    if update.exclusive or not may_obey(backend):
        await _lease(update, claim, backend, key)
    await update.cleanup.enter_async_context(probing.beside(backend, key))
    claim.is_assumed = update.assumes_absent and may_obey(backend)
    found = None if claim.is_assumed else await read()
    if not claim.is_assumed:
        await probing.finished(backend, key)
    claim.conditional = may_obey(backend) and (found is None or found[1].strong)
    if not claim.conditional and await _lease(update, claim, backend, key):
        found = await read()
    claim.read = None if found is None else found[1]
    if claim.conditional:
        update.optimistic, update.can_delete = True, False
    return found


async def _lease(update: Update, claim: _Claim, backend: Backend, key: str) -> bool:
    """Take the lease, unless it is held or no other process can write. Returns whether it was taken."""
    if claim.leased or not backend.shared:
        return False
    await RemoteLease(backend, key, update).take()
    claim.leased = True
    return True


def check_all_leases() -> None:
    """Raise LeaseLostError if the running update, or one that it is part of, has lost a lease."""
    check_leases()
    update = current_update()
    for check in () if update is None else update.leases:
        check()


async def write(backend: Backend, key: str, data: memoryview) -> None:
    """Store a value. In an update, it raises a Fault for a WriteConflictError if another came first."""
    update = current_update()
    claim: _Claim | None = None if update is None else update.claims.get((backend.url, key))
    if update is not None and claim is not None and claim.conditional:
        if not await _put_if_unchanged(update, claim, backend, key, data):
            raise Fault("another writer came first", WriteConflictError)
    elif claim is None and under_lease() and may_obey(backend):
        # These are appended rows. The put is conditional, so that if it arrives late it cannot replace the
        # rows of the lease's next holder.
        over = None
        while not await _put_over(backend, key, data, over):
            over = await backend.unless_absent(backend.stat, key)
    elif not _may_need_lease(backend, key):
        await _put_over_anything(backend, key, data, settle=claim is not None)
    else:
        # Nearly all services obey, so the put does not wait for the probe. If this one does not, an update
        # may have undone the put, which is therefore repeated under the lease.
        if may_obey(backend):
            async with probing.beside(backend, key):
                await _put_over_anything(backend, key, data, settle=False)
                await probing.finished(backend, key)
        if not may_obey(backend):
            await with_lease(backend, key, lambda: _put_over_anything(backend, key, data, settle=True))


async def _put_if_unchanged(
    update: Update, claim: _Claim, backend: Backend, key: str, data: memoryview
) -> bool:
    if claim.is_assumed:
        await probing.finished(backend, key)
        if not may_obey(backend):
            return False
    # A put in parts may keep no condition, so all who change an object near that size take the lease.
    if max(len(data), 2 * ((claim.read or Stamp()).size or 0)) > backend.largest_put:
        await _lease(update, claim, backend, key)
    return await _put_over(backend, key, data, claim.read, may_repeat=claim.is_assumed)


def _may_need_lease(backend: Backend, key: str) -> bool:
    update = current_update()
    if under_lease() or (update is not None and (backend.url, key) in update.claims):
        return False
    has_leases = backend.shared and backend.url not in services.without_leases
    return has_leases and (probing.is_needed(backend) or not may_obey(backend))


async def needs_lease(backend: Backend, key: str) -> bool:
    """Whether a plain delete needs `with_lease`, as no condition would stop an update from undoing it."""
    if not _may_need_lease(backend, key):
        return False
    await probing.finished(backend, key)
    return not may_obey(backend)


async def with_lease(backend: Backend, key: str, request: Callable[[], Awaitable[None]]) -> None:
    """Make a request under the key's lease. Where there are none, updates are refused, so it needs none."""
    try:
        for attempt in attempts():
            with attempt:
                update = Update(leases_lost=attempt.leases_lost)
                async with update.cleanup:
                    await RemoteLease(backend, key, update).take()
                    with fenced_by(update):
                        return await request()
    except NoLease:
        services.without_leases.add(backend.url)
        return await request()


async def _put_over_anything(backend: Backend, key: str, data: memoryview, *, settle: bool) -> None:
    tries = 0

    async def put() -> None:
        nonlocal tries
        check_all_leases()
        tries += 1
        try:
            report_version(await backend.put(key, data, None))
        except Fault as fault:
            # The client repeated the completion of an upload in parts, having lost the first answer.
            fault.transient |= fault.code == "NoSuchUpload"
            raise

    try:
        await backend.with_retries(put)
    except LeaseLostError:
        if not (settle and tries and await _holds(backend, key, data)):
            raise


async def _put_over(
    backend: Backend, key: str, data: memoryview, over: Stamp | None, may_repeat: bool = False
) -> bool:
    """Store a value if the key has the stamp `over`, or for None is absent. Returns whether it was stored.

    If the caller `may_repeat` its change without harm, a refusal is believed without a further request.
    """
    own = os.urandom(6).hex()
    earlier = [] if over is None or not over.writes else over.writes.split(".")
    condition, tries = Condition(over, ".".join([own, *earlier][:_IDS_KEPT])), 0

    async def put(bare: bool) -> None:
        nonlocal tries
        check_all_leases()
        tries += 1
        spelled = over._replace(etag=over.etag.strip('"')) if bare and over and over.etag else over
        await put_once(backend, key, data, condition._replace(over=spelled))

    usual = backend.doubted_as in services.wants_bare_etags
    for bare in (usual, not usual):
        lost: LeaseLostError | None = None
        try:
            await backend.with_retries(put, bare)
            (services.wants_bare_etags.add if bare else services.wants_bare_etags.discard)(backend.doubted_as)
            return True
        except LeaseLostError as error:
            if not tries:
                raise
            lost = error
        except Fault as fault:
            # 404: the version that was read has been deleted.
            if fault.status not in (404, 409, 412) or fault.no_bucket:
                raise
            if may_repeat:
                return False
        now = await backend.unless_absent(backend.stat, key)
        if now is not None and await _is_own(backend, key, data, own, now):
            return True
        if lost is not None:
            raise lost
        if not (backend.doubted_as and over and now and now.version == over.version):
            break
    return False


async def _is_own(backend: Backend, key: str, data: memoryview, own: str, now: Stamp) -> bool:
    if now.writes:
        return own in now.writes.split(".")
    # A service may keep no user metadata. Then only the bytes can tell.
    return now.size == len(data) and await _holds(backend, key, data)


async def _holds(backend: Backend, key: str, data: memoryview) -> bool:
    found = await backend.unless_absent(backend.fetch, key, None)
    return found is not None and memoryview(found[0]) == data
