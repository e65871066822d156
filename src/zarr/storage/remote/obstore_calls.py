"""The requests that are made with obstore, with plain values in and out.

Run as a program, it makes them on behalf of a forked child (see `obstore_relay`). It does not
import zarr, so that it starts quickly.
"""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import os
import pickle
import sys
from typing import Any

# Larger values are uploaded in parts of this size, or of more where that would make too many.
PART_BYTES = 8 << 20
_MOST_PARTS = 10_000


def part_size(size: int) -> int:
    """How large the parts of an upload are."""
    return max(PART_BYTES, -(-size // _MOST_PARTS))


def _stamp(response: Any) -> tuple[Any, ...]:
    meta = response.meta
    # obstore gives the start of 1970 where there is no Last-Modified.
    modified = meta["last_modified"].timestamp() or None
    return meta["size"], meta["e_tag"], meta["version"], modified, response.attributes


class PreconditionError(Exception):
    """The object changed during an upload in parts. Its name is that of obstore's error for a 412."""


class BodyError(Exception):
    """The body of a response broke off, and obstore did not try to resume it, for want of an ETag."""


async def fetch(store: Any, key: str, byte_range: Any) -> tuple[Any, tuple[Any, ...]]:
    """The bytes and the stamp."""
    response = await store.get_async(key, options=None if byte_range is None else {"range": byte_range})
    meta, stamp = response.meta, _stamp(response)
    try:
        return await response.bytes_async(), stamp
    except Exception as error:
        if meta["e_tag"] is None:
            raise BodyError(str(error)) from None
        raise


async def stat(store: Any, key: str) -> tuple[Any, ...]:
    """The stamp."""
    return _stamp(await store.get_async(key, options={"head": True}))


async def put(store: Any, key: str, data: Any, mode: Any, metadata: dict[str, str] | None) -> Any:
    """Store a value, if obstore's `mode` allows, and return its ETag. Only "overwrite" goes up in parts."""
    size = part_size(len(data))
    return (await store.put_async(key, data, mode=mode, attributes=metadata, chunk_size=size))["e_tag"]


async def put_in_parts(store: Any, key: str, data: Any, etag: str | None, metadata: dict[str, str]) -> None:
    """Store a value if the key has that ETag, or for None is absent, once all parts are on their way.

    obstore cannot make the request that completes an upload conditional.
    """
    size, view, changed = part_size(len(data)), memoryview(data), False

    async def parts() -> Any:
        nonlocal changed
        for start in range(0, len(view), size):
            yield view[start : start + size]
        try:
            now = (await store.head_async(key))["e_tag"].strip('"')
        except FileNotFoundError:
            now = None
        if changed := now != (etag and etag.strip('"')):
            raise PreconditionError

    try:
        await store.put_async(key, parts(), attributes=metadata, chunk_size=size)
    except Exception:
        if changed:
            raise PreconditionError from None
        raise


async def remove(store: Any, keys: list[str]) -> None:
    """Delete keys."""
    await store.delete_async(keys)


def entries(objects: Any) -> list[tuple[str, int, str | None]]:
    """The keys, sizes and ETags in a page of a listing."""
    return [(meta["path"], meta["size"], meta["e_tag"]) for meta in objects]


async def list_all(store: Any, folder: str) -> list[tuple[str, int, str | None]]:
    """The keys, sizes and ETags below a folder."""
    return entries(await store.list(folder).collect_async())


async def list_level(store: Any, folder: str) -> list[str]:
    """The whole names of the keys and folders directly in a folder."""
    listing = await store.list_with_delimiter_async(folder)
    return [*listing["common_prefixes"], *(meta["path"] for meta in listing["objects"])]


def describe(error: Exception) -> tuple[str, str]:
    """The name of an error's class, and its text."""
    return type(error).__name__, str(error)


async def _serve() -> None:
    """Answer each (number, pickled store, function name, arguments) with (number, failure, result)."""
    requests, answers, loop = sys.stdin.buffer, sys.stdout.buffer, asyncio.get_running_loop()
    sys.stdout = sys.stderr
    path, most_connections = pickle.load(requests)
    sys.path.append(os.path.dirname(__file__))
    clients = importlib.import_module("obstore_clients").Clients(lambda: most_connections)
    sys.path[:] = path
    running: set[object] = set()

    async def answer(number: int, store: bytes, name: str, args: tuple[Any, ...]) -> None:
        try:
            with clients.use(store, pickle.loads) as client:
                result = await globals()[name](client, *args)
            if name == "fetch":
                result = bytes(result[0]), result[1]
            reply = pickle.dumps((number, None, result))
        except Exception as error:
            reply = pickle.dumps((number, describe(error), None))
        with contextlib.suppress(BrokenPipeError):
            answers.write(reply)
            answers.flush()

    def read_requests() -> None:
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                task = asyncio.run_coroutine_threadsafe(answer(*pickle.load(requests)), loop)
                running.add(task)
                task.add_done_callback(running.discard)

    await asyncio.to_thread(read_requests)
    # The child has ended, so nobody is waiting for what is still in flight.
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(_serve())
