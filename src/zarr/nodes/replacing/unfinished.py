"""The marker of a place whose keys are being written or deleted, and are no node meanwhile.

It is the file `RECORD`, whose "job" says what is going on. If that is interrupted, the marker keeps a new
array from taking the chunks that are left for its own, and lets an overwrite or a removal clear the place.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Collection

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.errors import ContainsArrayError
from zarr.nodes.hierarchy.stored import Files, staged_advice
from zarr.nodes.paths import NODE_FILES, NODE_JOB, join, takes_any_key
from zarr.runtime.locks import pauses, sleep
from zarr.storage.lease import lifetime
from zarr.storage.path import RECORD, StorePath

# Any other job that starts with NODE_JOB is a copy's.
CREATION, REMOVAL = f"{NODE_JOB}creation", f"{NODE_JOB}removal"


def can_mark(place: StorePath) -> bool:
    """Whether a store can hold a marker, and be rid of it again."""
    return place.store.supports_deletes and takes_any_key(place)


async def unfinished_job(files: Files) -> str | None:
    """The job that the marker at a place names, if there is a marker and the job owns the whole place."""
    with contextlib.suppress(ValueError):
        if (job := str((await files.document(RECORD) or {}).get("job"))).startswith(NODE_JOB):
            return job
    return None


async def unfinished_error(place: StorePath, job: str | None) -> ContainsArrayError:
    """The error for a new node at or below a marker."""
    what = {
        CREATION: "a node that is being created, or whose creation was interrupted. To replace them,",
        REMOVAL: "a node whose removal or replacement is not finished. To replace them,",
    }.get(job or "", "an unfinished copy. Repeat it, or")
    advice = await staged_advice(place) if job == REMOVAL else ""
    return ContainsArrayError(
        f"{place} holds the chunks of {what} pass overwrite=True for that path.{advice}"
    )


async def check_not_half_removed(files: Files) -> None:
    """Raise ContainsArrayError if a new node below a folder without metadata might meet old chunks."""
    with contextlib.suppress(PermissionError):
        if (job := await unfinished_job(files)) in (CREATION, REMOVAL):
            raise await unfinished_error(files.place, job)


async def mark(place: StorePath, job: str, *, replace: bool = True) -> None:
    """Store the marker. Without `replace`, raises ContainsArrayError if there is one."""
    # The token tells our own marker from another's, if the answer to storing it was lost.
    data = json.dumps({"job": job, "token": os.urandom(8).hex()}).encode()

    async def claim(old: Buffer | None, _: Update) -> Buffer:
        if old is not None and old.to_bytes() != data:
            raise await unfinished_error(place, await unfinished_job(Files(place)))
        return old or cpu.Buffer.from_bytes(data)

    if can_mark(place):
        await ((place / RECORD).set_bytes(data) if replace else (place / RECORD).update(claim))


async def unmark(place: StorePath) -> None:
    """Delete the marker. A writer that may not delete leaves it beside the metadata, which overrules it."""
    with contextlib.suppress(PermissionError):
        if can_mark(place):
            await (place / RECORD).delete()


async def unfinished_records(place: StorePath, keys: Collection[str]) -> list[str]:
    """The markers among the keys below a place, but for those that a finished creation has left."""

    async def is_finished(key: str) -> bool:
        folder = key.rpartition("/")[0]
        has_node = any(join(folder, file) in keys for file in NODE_FILES)
        return has_node and await unfinished_job(Files(place / folder)) == CREATION

    return [key for key in keys if key.rpartition("/")[2] == RECORD and not await is_finished(key)]


async def wait_for_creation(place: StorePath) -> None:
    """Wait while another writer creates a node at a place, but no longer than for a lease: it may be dead."""
    deadline, waits = time.monotonic() + lifetime(), pauses(0.002, 0.2)
    while await unfinished_job(Files(place)) == CREATION and time.monotonic() < deadline:
        await sleep(next(waits))
