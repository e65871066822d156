"""A write that stores nothing, to find out first whether a codec refuses any of its values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from zarr.abc.direct import BytesDraft, BytesSnapshot
from zarr.engine.objects.blocking import read_whole
from zarr.engine.objects.interface import Edit, Encode, Kept, Objects
from zarr.runtime.scratch import Fresh


class DryRun(Objects):
    """Reads as other objects do, and encodes all that it is given to write."""

    each = compute = fetch = open = None  # type: ignore[assignment]

    def __init__(self, real: Any) -> None:
        self.blocks, self.fetch_bytes = real.blocks, real.fetch_bytes
        vars(self).update(each=real.each, compute=real.compute, fetch=real.fetch, open=real.open)
        self._real: Objects = real

    async def replace(self, keys: Sequence[str], encode: Encode) -> None:
        await self._real.compute(encode, Fresh())

    async def update(self, key: str, edit: Edit, keeps: Kept) -> None:
        data = (await read_whole(self._real, key, 1 << 62))[0] if keeps != "nothing" else None
        old = None if data is None else BytesSnapshot(data)
        await self._real.compute(edit, BytesDraft(old), False)
