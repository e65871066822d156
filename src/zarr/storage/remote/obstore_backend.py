"""Requests through obstore, and what its errors mean."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import AsyncIterator, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.shutdown import shutdown
from zarr.storage.remote import obstore_calls, obstore_relay
from zarr.storage.remote.backend import Backend, Page
from zarr.storage.remote.faults import TRANSIENT_CODES, Fault, RangeIgnored, RangeRefused, without_secrets
from zarr.storage.remote.obstore_state import obstore_state
from zarr.storage.remote.stamps import LARGEST_S3_PUT, WRITES, Condition, Stamp
from zarr.typedefs import BytesLike

_Entries = list[tuple[str, int, str | None]]

_STATUS = re.compile(r"Server returned non-2xx status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w{1,64})</Code>")
_BAD_RANGE = ("Invalid range: ", "Requested range was invalid", "not support suffix range")
_LOST_COMPLETION = re.compile(r"POST \S+\?uploadId=.* - HTTP error: |Got invalid multipart response")
_KEYS_PER_PAGE = 1000
# One of obstore's threads may still want the GIL after it has handed over its last answer. If Python is
# shutting down by then, the process aborts. On a busy machine, 12 of 200 scripts that ended with a read from
# a web server did so without this pause, and none of 200 with it.
_EXIT_PAUSE_SECONDS = 0.05
# The errors of obstore that stand for one status. Its GenericError has the status only in its text.
_STATUS_OF = {"PreconditionError": 412, "UnauthenticatedError": 401, "PermissionDeniedError": 403}


class WrongRegion(Fault):
    """S3 has the bucket in another region."""


class OddAnswer(Fault):
    """A header that obstore needs is missing from the response, or is not in its standard form."""


def _fault(kind_name: str, text: str) -> Fault:
    """What one of obstore's errors means."""
    summary, _, debug = text.partition("\n\nDebug source:")
    # Only by its type: a 404 in the text may be that of a request for credentials.
    kind = FileNotFoundError if kind_name in ("FileNotFoundError", "NotFoundError") else OSError
    code = match[1] if (match := _CODE.search(summary)) else ""
    if kind_name == "UnauthenticatedError" and not _STATUS.search(summary):
        return Fault("the credentials could not be renewed. Log in again", PermissionError)
    if kind_name in _STATUS_OF:
        return Fault(status=_STATUS_OF[kind_name], code=code, transient=code in TRANSIENT_CODES)
    if status := _STATUS.search(summary):
        special = RangeRefused if status[1] == "416" else WrongRegion if "<Region>" in summary else Fault
        # obstore has retried 408, 429 and 5xx already. It does not retry other statuses, whatever their code.
        transient = code in TRANSIENT_CODES and int(status[1]) < 500 and status[1] not in ("408", "429")
        # obstore calls a web server's 405 "not found" too.
        kind = kind if status[1] == "404" else OSError
        return special(kind=kind, status=int(status[1]), code=code, transient=transient)
    if _LOST_COMPLETION.search(summary):
        return Fault("the answer to the completion of its upload was lost", ConnectionError, transient=True)
    if "redirect without LOCATION" in summary:
        return WrongRegion("the bucket is in another region. Name it in the store's options")
    if kind_name == "AlreadyExistsError":
        return Fault(status=412)
    if kind is FileNotFoundError or "Not a directory" in summary:
        return Fault("it is absent", FileNotFoundError)
    if any(words in summary for words in _BAD_RANGE):
        return RangeRefused(summary)
    if "Range request not supported" in summary or "non-partial response" in summary:
        return RangeIgnored(summary)
    if odd := re.search(r"(?i)[\w-]+(?= Header missing)|Content.Range|last modified", summary):
        return OddAnswer(f"the response has no usable {odd[0]} header. Use FsspecStore for this server")
    transient = kind_name == "BodyError"
    if "kind: Timeout" in debug or "TimedOut" in debug:
        return Fault("the request timed out", TimeoutError, transient=transient)
    if "HTTP error: " in summary:
        # The innermost cause says what happened: a refusal, a reset, a name or certificate that is wrong.
        causes = re.findall(r'(?:message|error): "([^"\n]+)"|(Incomplete\w+|InvalidCertificate)', debug)
        cause = "".join(causes[-1]) if causes else summary.rpartition("HTTP error: ")[2]
        return Fault(f"the connection failed ({cause})", ConnectionError, transient=transient)
    return Fault(summary.splitlines()[0] if summary else kind_name)


def _range_option(byte_range: ByteRequest | None) -> Any:
    match byte_range:
        case RangeByteRequest(start, end):
            return int(start), int(end)
        case OffsetByteRequest(offset):
            return {"offset": int(offset)}
        case SuffixByteRequest(suffix):
            return {"suffix": int(suffix)}
    return None


def _url_of(store: Any, service: str) -> str:
    if service == "HTTPStore":
        return without_secrets(store.url).rstrip("/")
    if service == "LocalStore":
        return f"file://{store.prefix or ''}"
    if service == "MemoryStore":
        return f"memory://{id(store)}"
    scheme = {"S3Store": "s3", "GCSStore": "gs", "AzureStore": "az"}[service]
    bucket = store.config.get("container_name" if scheme == "az" else "bucket")
    return f"{scheme}://{bucket}/{store.prefix or ''}".rstrip("/")


def _other_s3(store: Any) -> Hashable:
    """The endpoint and the bucket, for a service that speaks S3 but may not be Amazon's. Otherwise None."""
    given = store.config.get("endpoint") or store.config.get("s3_endpoint")
    endpoints = (given, *map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")))
    return (*endpoints, store.config.get("bucket")) if any(endpoints) else None


class ObstoreBackend(Backend):
    """The requests of an obstore store, whose class has the name `service`."""

    # What the keys start with in the obstore store that makes the requests.
    _start = ""

    def __init__(self, store: Any, service: str) -> None:
        self.store = store
        self._describe(store, service)

    def _describe(self, store: Any, service: str) -> None:
        """Note where an obstore store is, and what its service can do."""
        self.service, self.url = service, _url_of(store, service)
        self.conditional = service not in ("HTTPStore", "LocalStore")
        self.shared = service != "MemoryStore"
        if service == "S3Store":
            self.doubted_as = _other_s3(store)
        if service in ("S3Store", "AzureStore"):
            self.largest_put = LARGEST_S3_PUT
        # In obstore's other stores, deleting many keys stops at the first that is absent.
        self.batch = 1000 if service in ("S3Store", "MemoryStore") else 1

    def _client(self, name: str) -> AbstractContextManager[Any]:
        """The obstore store for one call of `obstore_calls`."""
        return contextlib.nullcontext(self.store)

    def _client_to_pickle(self, name: str) -> object:
        """What unpickles as that store."""
        return self.store

    async def _call(self, name: str, *args: Any) -> Any:
        if obstore_state.is_inherited:
            failure, result = await obstore_relay.call(self._client_to_pickle(name), name, args)
            if failure is None:
                return result
            raise _fault(*failure)
        shutdown.pause_at_end(_EXIT_PAUSE_SECONDS)
        with self._client(name) as client:
            try:
                return await getattr(obstore_calls, name)(client, *args)
            except Exception as error:
                raise _fault(*obstore_calls.describe(error)) from None

    def _stamp(self, values: tuple[Any, ...]) -> Stamp:
        size, etag, generation, modified, attributes = values
        self._check_encoding(attributes.get("Content-Encoding"))
        # On disk, the ETag is made of the inode, the time and the size.
        etag = f"W/{etag}" if self.service == "LocalStore" else etag
        return Stamp(size, etag, generation, modified, attributes.get(WRITES, ""))

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        data, stamp = await self._call("fetch", self._start + key, _range_option(byte_range))
        return memoryview(data), self._stamp(stamp)

    def _check_encoding(self, encoding: str | None) -> None:
        """Values are the stored bytes, whatever their Content-Encoding."""

    async def stat(self, key: str) -> Stamp:
        return self._stamp(await self._call("stat", self._start + key))

    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        mode: Any = "overwrite" if condition is None else "create"
        if condition is not None and (over := condition.over) is not None:
            mode = {"e_tag": over.etag, "version": over.generation}
            mode = {name: value for name, value in mode.items() if value is not None}
        metadata = condition.metadata if condition else None
        etag: str | None = await self._call("put", self._start + key, data, mode, metadata or None)
        return etag

    async def put_in_parts(self, key: str, data: memoryview, condition: Condition) -> None:
        etag = condition.over and condition.over.etag
        await self._call("put_in_parts", self._start + key, data, etag, condition.metadata)

    async def remove_folder(self, folder: str) -> None:
        if self.service == "LocalStore":
            with contextlib.suppress(OSError):
                os.rmdir(f"{self.url.removeprefix('file://')}/{folder}")

    async def remove(self, keys: Sequence[str]) -> None:
        await self._call("remove", [self._start + key for key in keys])

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        folder = self._start + folder
        if obstore_state.is_inherited:
            yield await self._page(await self.with_retries(self._call, "list_all", folder))
            return
        stream, last = None, None

        async def next_page() -> _Entries | None:
            nonlocal stream
            with self._client("list_all") as client:
                if stream is None:
                    stream = client.list(folder, offset=last, chunk_size=_KEYS_PER_PAGE)
                try:
                    return obstore_calls.entries(await anext(stream))
                except StopAsyncIteration:
                    return None
                except Exception as error:
                    stream = None
                    raise _fault(*obstore_calls.describe(error)) from None

        while page := await self.with_retries(next_page):
            last = page[-1][0]
            yield await self._page(page)

    async def _page(self, entries: _Entries) -> Page:
        """Without the empty object "a/" by which consoles mark a folder, and which obstore lists as "a"."""
        start = self._start
        page = [
            (key[len(start) :], Stamp(size, etag)) for key, size, etag in entries if key.startswith(start)
        ]
        if self.service not in ("S3Store", "GCSStore", "AzureStore"):
            return page
        empty = [key for key, stamp in page if stamp.size == 0]
        stamps = (
            await map_concurrently(lambda key: self.unless_absent(self.stat, key), empty) if empty else []
        )
        markers = {key for key, stamp in zip(empty, stamps) if stamp is None or stamp.size}
        return [(key, stamp) for key, stamp in page if stamp.size or key not in markers]

    async def children(self, folder: str) -> Iterable[str]:
        folder = self._start + folder
        names = await self._call("list_level", folder)
        return [name[len(folder) :] for name in names if name.startswith(folder)]
