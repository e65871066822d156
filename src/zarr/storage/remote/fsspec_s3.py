"""Requests to S3 through s3fs's client, since its file interface has neither ETags nor conditions."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from zarr.abc.store import ByteRequest
from zarr.runtime.concurrent import concurrency, map_concurrently
from zarr.storage.remote.backend import Page
from zarr.storage.remote.faults import TRANSIENT_CODES, Fault
from zarr.storage.remote.fsspec_backend import FsspecBackend, range_header
from zarr.storage.remote.fsspec_http import cut_to_range
from zarr.storage.remote.obstore_calls import part_size
from zarr.storage.remote.stamps import LARGEST_S3_PUT, WRITES, Condition, Stamp
from zarr.typedefs import BytesLike


def _stamp(response: dict[str, Any], size: int | None) -> Stamp:
    metadata = {name.lower(): value for name, value in response.get("Metadata", {}).items()}
    return Stamp(size, response.get("ETag"), None, response.get("LastModified"), metadata.get(WRITES, ""))


def _header(condition: Condition) -> dict[str, str | None]:
    return {"IfNoneMatch": "*"} if condition.over is None else {"IfMatch": condition.over.etag}


class S3Backend(FsspecBackend):
    """An `s3fs.S3FileSystem`, with all its options."""

    conditional = True
    batch = 1000
    largest_put = LARGEST_S3_PUT

    def __init__(self, fs: Any, root: str, absent: tuple[type[Exception], ...]) -> None:
        super().__init__(fs, root, absent)
        # Always: botocore finds an endpoint in more places than can be looked at here.
        given = fs.endpoint_url or fs.client_kwargs.get("endpoint_url")
        variables = map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"))
        self.doubted_as = given, *variables, fs.kwargs.get("profile"), root.lstrip("/").partition("/")[0]

    def _place(self, key: str) -> dict[str, str]:
        path = (self._start + key).lstrip("/")
        bucket = self._fs.split_path(path)[0]
        return {"Bucket": bucket, "Key": path[len(bucket) + 1 :]}

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        async def get(fs: Any) -> tuple[BytesLike, Stamp]:
            wanted = {} if byte_range is None else {"Range": range_header(byte_range)}
            response = await fs._call_s3("get_object", **self._place(key), **wanted, **fs.req_kw)
            try:
                body = await response["Body"].read()
            finally:
                response["Body"].close()
            data, size = cut_to_range(body, response.get("ContentRange"), byte_range)
            return data, _stamp(response, size)

        return await self._run(get)

    async def _s3(self, method: str, **arguments: Any) -> Any:
        return await self._call("call_s3", method, **arguments, **self._fs.req_kw)

    async def stat(self, key: str) -> Stamp:
        response = await self._s3("head_object", **self._place(key))
        return _stamp(response, response["ContentLength"])

    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        if condition is None:
            response = await self._call("pipe_file", self._start + key, bytes(data))
            return (response or {}).get("ETag")
        place, header = self._place(key), _header(condition)
        await self._s3("put_object", **place, Body=bytes(data), Metadata=condition.metadata, **header)
        self._fs.invalidate_cache(self._start + key)
        return None

    async def put_in_parts(self, key: str, data: memoryview, condition: Condition) -> None:
        place, size = self._place(key), part_size(len(data))
        started = await self._s3("create_multipart_upload", **place, Metadata=condition.metadata)
        place["UploadId"] = started["UploadId"]

        async def upload(start: int) -> dict[str, Any]:
            number, body = start // size + 1, bytes(data[start : start + size])
            part = await self.with_retries(
                lambda: self._s3("upload_part", **place, PartNumber=number, Body=body)
            )
            return {"PartNumber": number, "ETag": part["ETag"]}

        try:
            parts = await map_concurrently(
                upload, range(0, len(data), size), limit=concurrency(size), writes=True
            )
            await self._s3(
                "complete_multipart_upload", **place, MultipartUpload={"Parts": parts}, **_header(condition)
            )
        except BaseException:
            with contextlib.suppress(Fault):
                await self._s3("abort_multipart_upload", **place)
            raise
        self._fs.invalidate_cache(self._start + key)

    async def remove(self, keys: Sequence[str]) -> None:
        places = [self._place(key) for key in keys]
        doomed = {"Objects": [{"Key": place["Key"]} for place in places], "Quiet": True}
        response = await self._s3("delete_objects", Bucket=places[0]["Bucket"], Delete=doomed)
        self._fs.invalidate_cache()
        for error in response.get("Errors", ()):
            reason = f"the server answered {(code := error.get('Code', ''))} for {error.get('Key')!r}"
            raise Fault(reason, code=code, transient=code in TRANSIENT_CODES)

    async def _responses(self, folder: str, **arguments: Any) -> AsyncIterator[tuple[Any, int]]:
        """The pages of a listing, each with the length of what precedes the store's keys in it."""
        bucket, prefix = self._place(folder).values()
        arguments.update(Bucket=bucket, Prefix=prefix)
        while True:
            response = await self.with_retries(lambda: self._s3("list_objects_v2", **arguments))
            yield response, len(prefix) - len(folder)
            if not response.get("IsTruncated"):
                return
            arguments["ContinuationToken"] = response["NextContinuationToken"]

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        async for response, skip in self._responses(folder):
            objects = [item for item in response.get("Contents", ()) if not item["Key"].endswith("/")]
            yield [(item["Key"][skip:], Stamp(item["Size"], item.get("ETag"))) for item in objects]

    async def children(self, folder: str) -> Iterable[str]:
        names: list[str] = []
        async for response, skip in self._responses(folder, Delimiter="/"):
            paths = [item["Prefix"] for item in response.get("CommonPrefixes", ())]
            paths += [item["Key"] for item in response.get("Contents", ())]
            names += (path[skip + len(folder) :].rstrip("/") for path in paths)
        return names
