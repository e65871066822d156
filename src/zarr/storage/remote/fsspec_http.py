"""Requests to a web server through fsspec's session.

Its file interface would not do: it has no ETags, trusts that a range was honoured, and takes a 403 or a
500 for a missing file.
"""

from __future__ import annotations

import contextlib
import html
import io
import ipaddress
import re
import urllib.request
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

from zarr.abc.ranges import resolve_range
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.registry import require
from zarr.runtime.concurrent import map_concurrently
from zarr.settings import setting
from zarr.storage.remote.backend import Page
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused
from zarr.storage.remote.fsspec_backend import TRANSIENT_STATUSES, FsspecBackend, range_header
from zarr.storage.remote.stamps import Condition, Stamp
from zarr.typedefs import BytesLike

_CONTENT_RANGE = re.compile(r"bytes (\d+)-(\d+)/(\d+|\*)")
_LINK = re.compile(r"""<a\s[^>]*?href=["']([^"']+)""", re.IGNORECASE)
_DEEPEST_FOLDER = 64


def cut_to_range(
    body: bytes, content_range: str | None, byte_range: ByteRequest | None
) -> tuple[BytesLike, int | None]:
    """The bytes that were asked for, out of a whole or partial response; and the whole value's size."""
    if content_range is None:
        return memoryview(body)[slice(*resolve_range(byte_range, len(body)))], len(body)
    if not content_range and byte_range is not None:
        # Only the length tells what this is. If that proves nothing, the size must be asked for first.
        start, stop = resolve_range(byte_range, 1 << 63)
        if isinstance(byte_range, RangeByteRequest | SuffixByteRequest) and len(body) >= stop - start:
            if len(body) > stop - start:
                raise RangeIgnored("it sent more than was asked for")
            return body, None
        raise RangeRefused("the server does not say which range it sent")
    if match := _CONTENT_RANGE.fullmatch(content_range):
        first, end = int(match[1]), int(match[2]) + 1
        size = None if match[3] == "*" else int(match[3])
        start, stop = resolve_range(byte_range, end if size is None else size)
        if first <= start and stop <= end and end - first == len(body):
            return memoryview(body)[start - first : stop - first], size
    raise Fault("the server sent another range than was asked for")


def _stamp(response: Any, size: int | None) -> Stamp:
    return Stamp(size, response.headers.get("ETag"), None, response.headers.get("Last-Modified"))


def proxy_for(url: str) -> str | None:
    """The environment's proxy for a URL, as obstore chooses it.

    aiohttp's `trust_env` would also send the passwords in ~/.netrc, and knows no networks in NO_PROXY.
    """
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    for exempt in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(parts.hostname or "") in ipaddress.ip_network(exempt.strip(), False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


async def new_session(**arguments: Any) -> Any:
    """fsspec's `get_client`, without aiohttp's limits of 100 connections and 5 minutes for a request."""
    aiohttp = require("aiohttp", "remote", "Reading over HTTP with fsspec")
    if "connector" not in arguments:
        arguments["connector"] = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(**{"timeout": aiohttp.ClientTimeout(total=None), **arguments})


class HttpBackend(FsspecBackend):
    """An `HTTPFileSystem`. A query in the URL, such as a signature, goes with every request."""

    # Gives further headers for a method and a URL.
    sign: Callable[[str, str], Mapping[str, str]] | None = None

    async def _request(
        self, method: str, key: str, headers: Mapping[str, str] | None = None, data: bytes | None = None
    ) -> tuple[Any, bytes]:
        async def send(fs: Any) -> tuple[Any, bytes]:
            aiohttp, yarl = (require(name, "remote", "HTTP") for name in ("aiohttp", "yarl"))
            base, mark, query = self._root.partition("?")
            url = f"{str(fs.encode_url(base)).rstrip('/')}/{quote(key)}{mark}{query}"
            options = {name: value for name, value in fs.kwargs.items() if name != "batch_size"}
            options["headers"] = {**options.get("headers", {}), **(headers or {})}
            if self.sign is not None:
                options["headers"].update(self.sign(method, url))
            if "timeout" not in fs.client_kwargs and data is None:
                silence = setting("storage", "timeout")
                options.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=silence, sock_read=silence))
            session = await fs.set_session()
            async with session.request(method, yarl.URL(url, encoded=True), data=data, **options) as response:
                if (status := response.status) >= 300:
                    kind = FileNotFoundError if status == 404 else OSError
                    special = RangeRefused if status == 416 else Fault
                    raise special(kind=kind, status=status, transient=status in TRANSIENT_STATUSES)
                if status != 206 and "Range" in (headers or {}):
                    raise RangeIgnored("the server would send the whole value")
                if status == 206 and self._is_decoded(response):
                    raise RangeIgnored("a part of an encoded value cannot be decoded")
                return response, await response.read()

        return await self._run(send)

    def _is_decoded(self, response: Any) -> bool:
        """Whether the value differs from the bytes that are sent, which lengths and ranges count."""
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        return bool(is_encoded and self._fs.client_kwargs.get("auto_decompress", True))

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        # A range of a response that is compressed for the transfer would be of no use.
        headers = {"Accept-Encoding": "identity"}
        if byte_range is not None:
            headers["Range"] = range_header(byte_range)
        response, body = await self._request("GET", key, headers)
        content_range = response.headers.get("Content-Range", "") if response.status == 206 else None
        data, size = cut_to_range(body, content_range, byte_range)
        stamp = _stamp(response, size)
        # Without a size or a strong ETag, nothing would tell this version from the next.
        return data, stamp if stamp.version is not None else await self.stat(key)

    async def stat(self, key: str) -> Stamp:
        response, _ = await self._request("HEAD", key, {"Accept-Encoding": "identity"})
        if self._is_decoded(response):
            return _stamp(response, None)
        if response.content_length is None:
            return (await self.fetch(key, None))[1]
        return _stamp(response, response.content_length)

    async def put(self, key: str, data: memoryview, condition: Condition | None) -> str | None:
        await self._request("PUT", key, data=bytes(data))
        return None

    async def remove(self, keys: Sequence[str]) -> None:
        await self._request("DELETE", keys[0])

    async def _links(self, folder: str) -> list[str]:
        """What the index page of a folder links to directly below it. Folders keep their slash."""
        try:
            response, body = await self._request("GET", folder)
        except Fault as fault:
            if fault.status not in (403, 404, 405):
                raise
            if fault.status == 404 and folder:
                # It is absent, if the server can list at all.
                await self._links("")
                return []
        else:
            page = urlsplit(str(response.url))
            start = unquote(page.path).rstrip("/") + "/"
            links = (
                urlsplit(urljoin(page.geturl(), html.unescape(link)))
                for link in _LINK.findall(body.decode(errors="replace"))
            )
            paths = (unquote(link.path) for link in links if link.netloc == page.netloc)
            names = (path[len(start) :] for path in paths if path.startswith(start))
            found = [name for name in names if name.strip("./") and "/" not in name.removesuffix("/")]
            if found or folder:
                return [*dict.fromkeys(found)]
        advice = "Ask for members by name, or consolidate the metadata before publishing it"
        raise Fault(f"the server does not list its folders. {advice}", io.UnsupportedOperation)

    async def children(self, folder: str) -> Iterable[str]:
        return [name.rstrip("/") for name in await self._links(folder)]

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        folders = [folder]
        for _ in range(_DEEPEST_FOLDER):
            pages = await map_concurrently(lambda parent: self.with_retries(self._links, parent), folders)
            paths = [parent + name for parent, names in zip(folders, pages) for name in names]
            yield [(path, Stamp()) for path in paths if not path.endswith("/")]
            if not (folders := [path for path in paths if path.endswith("/")]):
                return
        raise Fault(f"its folders are nested more than {_DEEPEST_FOLDER} deep")
