"""Requests to any fsspec file system, blocking or not, from any event loop and process."""

from __future__ import annotations

import asyncio
import contextlib
import os
import posixpath
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.runtime.driver import keep_executor_at_exit
from zarr.storage.remote.backend import Backend, Page
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused, without_secrets
from zarr.storage.remote.stamps import Condition, Stamp
from zarr.typedefs import BytesLike

T = TypeVar("T")

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})
_CONNECTION_ERRORS = ("ConnectionError", "ClientConnectionError", "ClientPayloadError", "HTTPClientError")
# fsspec has no common name for what changes with a file's bytes. These are the names that file systems use.
_SIGNS_OF_CHANGE = (
    *("etag", "ETag", "generation", "sha", "blob_id", "CRC"),
    *("mtime", "modify", "modified", "last_modified", "LastModified", "modificationTime"),
)


def is_a(value: object, *names: str) -> bool:
    """Whether a value's class, or a base of it, has one of these names. That needs no import."""
    return any(base.__name__ in names for base in type(value).__mro__)


def range_header(byte_range: ByteRequest) -> str:
    """The value of HTTP's Range header."""
    if isinstance(byte_range, SuffixByteRequest):
        return f"bytes=-{byte_range.suffix}"
    if isinstance(byte_range, OffsetByteRequest):
        return f"bytes={byte_range.offset}-"
    return f"bytes={byte_range.start}-{byte_range.end - 1}"


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def fault_of(error: Exception) -> Fault:
    """What a file system's error means. Its causes decide: some call every failure FileNotFoundError."""
    kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
    for cause in _causes(error):
        # botocore's errors, which come after its own retries; then aiohttp's.
        if isinstance(response := getattr(cause, "response", None), dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            code = response.get("Error", {}).get("Code", "")
            special = RangeRefused if status == 416 else Fault
            return special(
                code, kind if status == 404 else OSError, status=status, code=code.strip("0123456789")
            )
        if isinstance(status := getattr(cause, "status", None), int) and status >= 400:
            special = RangeRefused if status == 416 else Fault
            transient = status in TRANSIENT_STATUSES
            return special("", kind if status == 404 else OSError, status=status, transient=transient)
        if is_a(cause, "TimeoutError", "ReadTimeoutError", "ConnectTimeoutError"):
            return Fault("the request timed out", TimeoutError, transient=True)
        if is_a(cause, *_CONNECTION_ERRORS, "IncompleteReadError"):
            return Fault(f"the connection failed ({type(cause).__name__})", ConnectionError, transient=True)
    if isinstance(error, PermissionError) or is_a(error, "NoCredentialsError"):
        kind = PermissionError
    return Fault(f"{type(error).__name__}: {error}", kind)


def _stamp(info: dict[str, Any]) -> Stamp:
    signs = tuple(str(info[name]) for name in _SIGNS_OF_CHANGE if info.get(name))
    return Stamp(info.get("size"), modified=signs or None)


def _twin(value: Any) -> Any:
    """A new file system like `value`, or a dict or list of such; anything else as it is."""
    if is_a(value, "AbstractFileSystem"):
        options = {
            name: _twin(option) if name == "fs" else option for name, option in value.storage_options.items()
        }
        twin = type(value)(*map(_twin, value.storage_args), **options, skip_instance_cache=True)
        if is_a(value, "ReferenceFileSystem"):
            twin.references = value.references
        return twin
    if isinstance(value, dict) and any(is_a(item, "AbstractFileSystem") for item in value.values()):
        return {name: _twin(item) for name, item in value.items()}
    return value


class FsspecBackend(Backend):
    """The requests that every file system takes. They have no conditions, so updates take leases."""

    # What is behind a caching file system. It is asked whether a key is really absent, since the cache
    # says so after any failure.
    origin: Backend | None = None

    def __init__(self, fs: Any, root: str, absent: tuple[type[Exception], ...]) -> None:
        self._fs, self._absent, self._pid = fs, absent, getattr(fs, "_pid", os.getpid())
        self._root = root
        self._start = root and root.rstrip("/") + "/"
        self.url = without_secrets(fs.unstrip_protocol(root))
        if is_a(fs, "AbstractArchiveFileSystem") and isinstance(file := fs.storage_options.get("fo"), str):
            self.url += f"::{without_secrets(file)}"
        self.shared = not is_a(fs, "MemoryFileSystem", "AbstractArchiveFileSystem", "ReferenceFileSystem")
        self._is_async = is_a(fs, "AsyncFileSystem") and fs.async_impl
        # An archive is one open file, with one position.
        self._lock = threading.Lock() if is_a(fs, "AbstractArchiveFileSystem") else contextlib.nullcontext()

    def _filesystem(self) -> Any:
        """The file system or a twin of it: connections belong to one process and one event loop."""
        fs = self._fs
        if self._is_async and fs.asynchronous:
            place: object = asyncio.get_running_loop()
            if vars(fs).setdefault("_zarr_home", place) is place:
                return fs
        elif (place := os.getpid()) == self._pid:
            return fs
        twins = vars(fs).setdefault("_zarr_twins", {})
        if place not in twins:
            for ended in [loop for loop in [*twins] if not isinstance(loop, int) and loop.is_closed()]:
                twins.pop(ended, None)
            twins[place] = _twin(fs)
        return twins[place]

    async def _run(self, request: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Await `request(fs, *args)` on the file system's own event loop, if it has one."""
        try:
            fs = self._filesystem()
            if self._is_async and not fs.asynchronous:
                keep_executor_at_exit(fs.loop)
                coroutine: Any = request(fs, *args)
                return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, fs.loop))
            return await request(fs, *args)
        except Fault:
            raise
        except Exception as error:
            fault = fault_of(error)
            if isinstance(error, self._absent) and not isinstance(error, FileNotFoundError):
                fault = Fault(str(fault), type(error))
            raise fault from None

    async def _call(self, method: str, *args: Any, **kwargs: Any) -> Any:
        def blocking(fs: Any) -> Any:
            with self._lock:
                return getattr(fs, method)(*args, **kwargs)

        async def call(fs: Any) -> Any:
            if self._is_async:
                return await getattr(fs, f"_{method}")(*args, **kwargs)
            return await asyncio.to_thread(blocking, fs)

        return await self._run(call)

    def is_absent(self, fault: Fault) -> bool:
        return issubclass(fault.kind, self._absent) and not fault.no_bucket

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        limits, most = {}, None
        if isinstance(byte_range, RangeByteRequest):
            limits, most = (
                {"start": byte_range.start, "end": byte_range.end},
                byte_range.end - byte_range.start,
            )
        elif isinstance(byte_range, SuffixByteRequest):
            raise RangeRefused("not every file system takes a negative start")
        elif byte_range is not None:
            limits = {"start": byte_range.offset}
        try:
            data = await self._call("cat_file", self._start + key, **limits)
        except Fault as fault:
            # A zip file system says KeyError.
            if fault.kind is OSError and str(fault).startswith("KeyError"):
                await self.stat(key)
            if fault.kind is FileNotFoundError and self.origin is not None:
                await self.origin.stat(key)
                raise Fault("the cache could not fetch it", transient=True) from None
            raise
        if most is not None and len(data) > most:
            raise RangeIgnored("it sent more than was asked for")
        return data, Stamp()

    async def stat(self, key: str) -> Stamp:
        info = await self._call("info", self._start + key)
        if info["type"] == "directory":
            raise Fault("it is a folder", FileNotFoundError)
        return _stamp(info)

    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        path, value = self._start + key, bytes(data)
        try:
            await self._call("pipe_file", path, value)
        except Fault as fault:
            if fault.kind is not FileNotFoundError or fault.no_bucket:
                raise
            await self._call("makedirs", posixpath.dirname(path), exist_ok=True)
            try:
                await self._call("pipe_file", path, value)
            except Fault as again:
                # The folder of a lease is removed by each writer that leaves it empty.
                again.transient |= again.kind is FileNotFoundError
                raise
        return None

    async def remove_folder(self, folder: str) -> None:
        # An async file system is an object store, which has no folders. There, `rmdir` may delete a bucket.
        if not self._is_async:
            await self._call("rmdir", self._start + folder.rstrip("/"))

    async def remove(self, keys: Sequence[str]) -> None:
        await self._call("rm_file", self._start + keys[0])

    async def _listing(self, method: str, folder: str) -> Iterable[tuple[str, dict[str, Any]]]:
        """The keys and details that `ls` or `find` gives, fresh, not from the file system's cache."""
        self._filesystem().invalidate_cache()
        try:
            found = await self._call(method, (self._start + folder).rstrip("/") or self._root, detail=True)
        except Fault as fault:
            if self.is_absent(fault):
                return []
            raise
        start = self._start.lstrip("/")
        infos = found.items() if isinstance(found, dict) else ((info["name"], info) for info in found)
        paths = ((path.lstrip("/"), info) for path, info in infos)
        return [(path[len(start) :], info) for path, info in paths if path.startswith(start + folder)]

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        found = await self.with_retries(self._listing, "find", folder)
        yield [(key, _stamp(info)) for key, info in found if not key.endswith("/")]

    async def children(self, folder: str) -> Iterable[str]:
        return [key[len(folder) :].rstrip("/") for key, _ in await self._listing("ls", folder)]
