"""Requests to Google Cloud Storage through gcsfs's client, since its file interface gives no generations."""

from __future__ import annotations

import json
import os
from typing import Any

from zarr.abc.atomic import current_update
from zarr.abc.store import ByteRequest
from zarr.storage.remote.faults import Fault
from zarr.storage.remote.fsspec_backend import FsspecBackend, fault_of
from zarr.storage.remote.stamps import WRITES, Condition, Stamp
from zarr.typedefs import BytesLike


class GcsBackend(FsspecBackend):
    """A `gcsfs.GCSFileSystem`, with all its options. Its puts can depend on an object's generation."""

    conditional = True

    def _place(self, key: str) -> tuple[str, str]:
        bucket, _, name = (self._start + key).lstrip("/").partition("/")
        return bucket, name

    async def stat(self, key: str) -> Stamp:
        about = await self._call("call", "GET", "b/{}/o/{}", *self._place(key), json_out=True)
        writes = about.get("metadata", {}).get(WRITES, "")
        return Stamp(int(about["size"]), None, about["generation"], writes=writes)

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        if current_update() is None:
            return await super().fetch(key, byte_range)
        # A download has no user metadata. The stamp comes first: bytes that are newer only fail the put.
        stamp = await self.stat(key)
        return (await super().fetch(key, byte_range))[0], stamp

    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        if condition is None:
            return await super().put(key, data, None)
        (bucket, name), boundary = self._place(key), os.urandom(16).hex()
        about = json.dumps({"name": name, "metadata": condition.metadata})
        start = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{about}\r\n"
            f"--{boundary}\r\nContent-Type: application/octet-stream\r\n\r\n"
        )

        async def upload(fs: Any) -> None:
            try:
                await fs._call(
                    "POST",
                    f"{fs._location}/upload/storage/v1/b/{bucket}/o",
                    uploadType="multipart",
                    # No object has the generation 0, so that stands for an absent one.
                    ifGenerationMatch="0" if condition.over is None else condition.over.generation,
                    headers={"Content-Type": f"multipart/related; boundary={boundary}"},
                    data=b"".join([start.encode(), data, f"\r\n--{boundary}--\r\n".encode()]),
                )
            except Exception as error:
                # gcsfs raises the first for a 412, and keeps other statuses in `code`.
                status = 412 if isinstance(error, FileExistsError) else getattr(error, "code", None)
                raise (Fault(status=status) if isinstance(status, int) else fault_of(error)) from None
            fs.invalidate_cache(self._start + key)

        await self._run(upload)
        return None
