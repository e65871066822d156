"""Marking a group's consolidated metadata as stale, during a run of changes that it does not follow.

The mark is the first key of the document, so a writer can test for it without reading all of a large copy.
"""

from __future__ import annotations

import contextlib
import re

from zarr.abc.ranges import RangeByteRequest
from zarr.buffer import cpu
from zarr.metadata.documents import ZARR_JSON, ZMETADATA
from zarr.metadata.group import STALE
from zarr.nodes.hierarchy.stored import Document
from zarr.storage.address import address
from zarr.storage.deferred import Deferred, waiting
from zarr.storage.path import StorePath
from zarr.typedefs import ZarrFormat

COPY_FILE = {3: ZARR_JSON, 2: ZMETADATA}

_starts_with_mark = re.compile(rb'\{\s*("consolidated_metadata": \{\s*)?"%b": true' % STALE.encode()).match
_HEAD = RangeByteRequest(0, 128)


def is_marked(document: Document | None, zarr_format: ZarrFormat) -> bool:
    """Whether the copy in a group's `COPY_FILE` is marked as stale."""
    copy = (document or {}).get("consolidated_metadata") if zarr_format == 3 else document
    return isinstance(copy, dict) and copy.get(STALE) is True


def marked(document: Document, zarr_format: ZarrFormat) -> Document:
    """The document in a group's `COPY_FILE`, with its copy marked as stale."""
    if zarr_format == 2:
        return {STALE: True} | document | {STALE: True}
    copy = marked(document["consolidated_metadata"], 2)
    return {"consolidated_metadata": copy} | document | {"consolidated_metadata": copy}


def pending_refreshes(group: StorePath) -> list[Deferred]:
    """The rewrites of a group's stale copy that this process has yet to finish."""
    pending = waiting()
    name = address(group) if pending else None
    return [deferred for deferred in pending if deferred.name == name]


async def is_still_marked(group: StorePath, zarr_format: ZarrFormat) -> bool:
    """Whether this process is to refresh a group's copy, and nobody else has done so yet."""
    with contextlib.suppress(PermissionError):
        if pending_refreshes(group):
            head = await (group / COPY_FILE[zarr_format]).get(cpu.buffer_prototype, _HEAD)
            return head is not None and bool(_starts_with_mark(head.to_bytes()))
    return False
