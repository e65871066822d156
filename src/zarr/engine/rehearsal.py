"""A write that stores nothing, to find out first whether a codec refuses any of its values."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from zarr.abc.direct import BytesDraft, BytesSnapshot
from zarr.engine.objects import AbsentError, Edit, Encode, Objects
from zarr.runtime.scratch import Fresh


class Rehearsal(Objects):
    """Reads as other objects do, and encodes all that it is given to write."""

    each = compute = fetch = open = None  # type: ignore[assignment]

    def __init__(self, real: Any) -> None:
        self.blocks, self.fetch_bytes = real.blocks, real.fetch_bytes
        vars(self).update(each=real.each, compute=real.compute, fetch=real.fetch, open=real.open)
        self._real: Objects = real

    async def replace(self, keys: Sequence[str], encode: Encode) -> None:
        await self._real.compute(encode, Fresh())

    async def update(self, key: str, edit: Edit, *, reads_old: bool = True) -> None:
        old = None
        if reads_old and (stored := self._real.open(key)) is not None:
            with contextlib.closing(stored), contextlib.suppress(AbsentError):
                old = BytesSnapshot(await stored.read_all(1 << 62))
        await self._real.compute(edit, BytesDraft(old), False)
