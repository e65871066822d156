"""The answer to each request: a key's bytes, or a range of them."""

from __future__ import annotations

import asyncio
import contextlib
import hmac
import os
from pathlib import Path

from aiohttp import web

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.abc.store import RangeByteRequest
from zarr.buffer import cpu
from zarr.nodes.paths import METADATA_FILES, local_folder
from zarr.storage.path import StorePath
from zarr.typedefs import BytesLike

# A value is sent in pieces of this size, so that a large shard takes no more memory than a small one.
_PIECE_BYTES = 512 << 10
_METHODS = ("GET", "HEAD", "OPTIONS")
# Any page may read, since only those that were given the secret get this far. A viewer takes a 404 without
# these headers for a failure, and not for an absent chunk.
_HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Methods": ", ".join(_METHODS),
    "Access-Control-Allow-Headers": "*",
    "Access-Control-Allow-Private-Network": "true",
    "Access-Control-Expose-Headers": "Accept-Ranges, Content-Length, Content-Range",
    "Access-Control-Max-Age": "7200",
    "Accept-Ranges": "bytes",
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
}


class Responses:
    """Serves the keys below a place at "/`secret`/key". `front_page` is the text at "/`secret`"."""

    def __init__(self, place: StorePath, secret: str) -> None:
        self._place, self._secret, self.front_page = place, secret.encode(), ""
        self._folder = None if (folder := local_folder(place)) is None else os.path.realpath(folder)

    async def respond(self, request: web.BaseRequest) -> web.StreamResponse:
        """The handler of aiohttp's server."""
        secret, _, key = request.path.removeprefix("/").partition("/")
        if not hmac.compare_digest(secret.encode(errors="replace"), self._secret):
            return web.Response(status=404)
        if request.method not in _METHODS:
            return _plain(405, "This server only reads.", Allow=", ".join(_METHODS))
        if request.method == "OPTIONS" or not key:
            return _plain(200, self.front_page)
        if {"", ".", ".."} & {*key.split("/")} or "\\" in key or "\0" in key:
            return _plain(404)
        place, access = self._place / key, self._place.store.traits.blocking
        try:
            if access is None:
                return await self._from_store(request, place, key)
            found = await asyncio.to_thread(access.retrying, self._open, access, request, place, key)
        except PermissionError:
            return _plain(403, "This key may not be read, or is a link that leaves the root.")
        except (OSError, ValueError) as error:
            # The message may name a path, or a signed URL.
            return _plain(502, f"The store failed with {type(error).__name__}.")
        return _plain(404) if found is None else await _stream(request, *found)

    def _check_inside(self, key: str) -> None:
        if self._folder and not Path(os.path.realpath(os.path.join(self._folder, key))).is_relative_to(
            self._folder
        ):
            raise PermissionError(key)

    def _open(
        self, access: DirectAccess, request: web.BaseRequest, place: StorePath, key: str
    ) -> tuple[Snapshot, BytesLike] | None:
        """A key's snapshot and the first piece of the answer, which is mostly all of it."""
        self._check_inside(key)
        if (snapshot := access.open(place.path)) is None:
            return None
        try:
            wanted = _wanted(request, snapshot.size)[:_PIECE_BYTES]
            return snapshot, snapshot.read(
                wanted.start, wanted.stop
            ) if wanted and request.method == "GET" else b""
        except BaseException:
            snapshot.close()
            raise

    async def _from_store(self, request: web.BaseRequest, place: StorePath, key: str) -> web.StreamResponse:
        """By one `get`, since several might meet different versions of the value."""
        if self._folder:
            await asyncio.to_thread(self._check_inside, key)
        size, byte_range = None, None
        if request.method == "HEAD" or _range_of(request) is not None:
            try:
                size = await place.store.getsize(place.path)
            except FileNotFoundError:
                return _plain(404)
            if request.method == "HEAD" or not (wanted := _wanted(request, size)):
                return _start(request, size)
            byte_range = RangeByteRequest(wanted.start, wanted.stop)
        if (value := await place.get(cpu.buffer_prototype, byte_range)) is None:
            return _plain(404)
        response = _start(request, len(value) if size is None else size)
        if response.content_length != len(value):
            return _plain(503, "The value has just changed. Ask again.")
        with contextlib.suppress(ConnectionError):
            await response.prepare(request)
            await response.write(memoryview(value.as_buffer_like()))
        return response


def _plain(status: int, text: str = "", **headers: str) -> web.Response:
    return web.Response(status=status, text=text, headers=_HEADERS | headers)


def _range_of(request: web.BaseRequest) -> slice | None:
    """HTTP lets a server ignore a Range that it does not understand, such as a list of several."""
    try:
        return request.http_range if "Range" in request.headers else None
    except ValueError:
        return None


def _wanted(request: web.BaseRequest, size: int) -> range:
    return range(size)[_range_of(request) or slice(None)]


def _start(request: web.BaseRequest, size: int) -> web.StreamResponse:
    """The status and the headers for a value of this size."""
    response, wanted = web.StreamResponse(headers=_HEADERS), _wanted(request, size)
    is_json = request.path.rpartition("/")[2] in METADATA_FILES
    response.content_type = "application/json" if is_json else "application/octet-stream"
    response.content_length = len(wanted)
    if _range_of(request) is not None:
        response.set_status(206 if wanted else 416)
        response.headers["Content-Range"] = f"bytes {f'{wanted[0]}-{wanted[-1]}' if wanted else '*'}/{size}"
    return response


async def _stream(request: web.BaseRequest, snapshot: Snapshot, piece: BytesLike) -> web.StreamResponse:
    # Viewers drop their requests whenever the view moves on.
    with snapshot, contextlib.suppress(ConnectionError):
        response, rest = _start(request, snapshot.size), _wanted(request, snapshot.size)
        await response.prepare(request)
        while len(piece):
            await response.write(memoryview(piece))
            rest = rest[len(piece) :]
            stop = min(rest.start + _PIECE_BYTES, rest.stop)
            piece = await asyncio.to_thread(snapshot.read, rest.start, stop) if rest else b""
    return response
