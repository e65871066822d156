"""Finding out whether a service that speaks S3 obeys conditional puts. Some take the header and ignore it.

A process probes each service once, beside its first write there.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from concurrent.futures import Future

from zarr.runtime.concurrent import map_concurrently, uninterrupted
from zarr.runtime.locks import NamedLock
from zarr.storage.lease import PARTIAL_SUFFIX
from zarr.storage.remote.backend import Backend
from zarr.storage.remote.faults import TRANSIENT_CODES, Fault
from zarr.storage.remote.services import services
from zarr.storage.remote.stamps import Condition, Stamp

_NO_SUCH_VERSION = Stamp(etag=f'"{"0" * 32}"')
_BYTE = memoryview(b".")
# After this long, a waiter probes too. The other probe may run on an event loop that the waiter blocks.
_LONGEST_WAIT_SECONDS = 2.0


def may_obey(backend: Backend) -> bool:
    """Whether a backend can send conditions, and its service has not been found to ignore them."""
    return backend.conditional and services.obeys_conditions.get(backend.doubted_as, True)


def is_needed(backend: Backend) -> bool:
    """Whether `may_obey` can still change."""
    return (
        backend.conditional
        and bool(backend.doubted_as)
        and backend.doubted_as not in services.obeys_conditions
    )


@contextlib.asynccontextmanager
async def beside(backend: Backend, key: str) -> AsyncIterator[None]:
    """Probe near a key while the block runs, if that is needed and no other probe is under way."""
    name, result = backend.doubted_as, Future[None]()
    if not is_needed(backend) or services.probes.setdefault(name, result) is not result:
        yield
        return
    result.set_running_or_notify_cancel()

    def announce(_: object = None) -> None:
        if services.probes.get(name) is result:
            del services.probes[name]
            result.set_result(None)

    async def probe() -> None:
        # After a fault, `finished` probes again and raises it.
        with contextlib.suppress(Fault):
            async with _probed(backend, key):
                announce()

    task = asyncio.ensure_future(probe())
    task.add_done_callback(announce)
    try:
        yield
    finally:
        await uninterrupted(task)


async def finished(backend: Backend, key: str) -> None:
    """Wait until `may_obey` is final. Raises Fault."""
    if is_needed(backend) and (other := services.probes.get(backend.doubted_as)) is not None:
        await asyncio.wait([asyncio.wrap_future(other)], timeout=_LONGEST_WAIT_SECONDS)

    async def probe() -> None:
        async with _probed(backend, key):
            pass

    if is_needed(backend):
        async with NamedLock(("probe", backend.doubted_as)):
            if is_needed(backend):
                await uninterrupted(probe())


@contextlib.asynccontextmanager
async def _probed(backend: Backend, near: str) -> AsyncIterator[None]:
    """Find out whether both kinds of condition are obeyed, and remove the probe's object after the block."""
    key = f"{near}{PARTIAL_SUFFIX}/probe-{os.urandom(8).hex()}"

    async def refusal(over: Stamp | None) -> int | None:
        try:
            await backend.with_retries(put_once, backend, key, _BYTE, Condition(over))
        except Fault as fault:
            is_absent = over is not None and fault.status == 404 and not fault.no_bucket
            if not (is_absent or fault.status in (400, 412, 501)) or fault.code in TRANSIENT_CODES:
                raise
            return fault.status
        return None

    try:
        # In one round trip: only one of two creations can succeed, and no version has that ETag.
        *creations, update = await map_concurrently(refusal, [None, None, _NO_SUCH_VERSION], writes=True)
        obeys = can_create = {*creations} <= {None, 412}
        if can_create and not (412 in creations and update in (404, 412)):
            # Some services are not atomic, or heed If-Match only for an object that exists.
            obeys = await map_concurrently(refusal, [None, _NO_SUCH_VERSION], writes=True) == [412, 412]
        if not obeys:
            # A 400 may have nothing to do with the condition, as when a token has expired.
            await backend.with_retries(backend.put, key, _BYTE, None)
        services.obeys_conditions[backend.doubted_as] = obeys
        yield
    finally:
        with contextlib.suppress(Fault):
            await backend.with_retries(backend.remove, [key])


async def put_once(backend: Backend, key: str, data: memoryview, condition: Condition) -> None:
    """Make a conditional put. Raises Fault, which is transient if the put may be tried again."""
    try:
        await (backend.put if len(data) <= backend.largest_put else backend.put_in_parts)(
            key, data, condition
        )
    except Fault as fault:
        # Clients do not repeat a conditional put that may have arrived. 409: two of them met.
        fault.transient |= fault.kind in (ConnectionError, TimeoutError) or fault.status == 409
        raise
