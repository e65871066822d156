"""The requests that are made with obstore, with plain values in and out.

Run as a program, it makes them on behalf of a forked child (see `obstore_relay`). It imports
nothing of zarr, so that it starts quickly.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import os
import pickle
import sys
from typing import Any

# Larger values are uploaded in parts of this size. A conditional put is always one request.
PART_BYTES = 16 << 20


def _stamp(meta: Any) -> tuple[Any, ...]:
    return meta["size"], meta["e_tag"], meta["version"], meta["last_modified"]


class BodyError(Exception):
    """The body of a response broke off, and obstore did not try to resume it, for want of an ETag."""


async def fetch(store: Any, key: str, byte_range: Any) -> tuple[Any, tuple[Any, ...], str | None]:
    """The bytes, the stamp and the Content-Encoding."""
    response = await store.get_async(key, options=None if byte_range is None else {"range": byte_range})
    meta, encoding = response.meta, response.attributes.get("Content-Encoding")
    try:
        return await response.bytes_async(), _stamp(meta), encoding
    except Exception as error:
        if meta["e_tag"] is None:
            raise BodyError(str(error)) from None
        raise


async def stat(store: Any, key: str) -> tuple[Any, ...]:
    """The stamp."""
    return _stamp(await store.head_async(key))


async def put(store: Any, key: str, data: Any, mode: Any) -> None:
    """Store a value, if obstore's `mode` allows."""
    await store.put_async(key, data, mode=mode, chunk_size=PART_BYTES)


async def remove(store: Any, keys: list[str]) -> None:
    """Delete keys."""
    await store.delete_async(keys)


def sizes(objects: Any) -> list[tuple[str, int]]:
    """The keys and sizes in a page of a listing."""
    return [(meta["path"], meta["size"]) for meta in objects]


async def list_all(store: Any, folder: str) -> list[tuple[str, int]]:
    """The keys and sizes below a folder."""
    return sizes(await store.list(folder).collect_async())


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
    sys.path[:] = pickle.load(requests)
    load_store = functools.lru_cache(32)(pickle.loads)
    running: set[object] = set()

    async def answer(number: int, store: bytes, name: str, args: tuple[Any, ...]) -> None:
        try:
            result = await globals()[name](load_store(store), *args)
            if name == "fetch":
                result = bytes(result[0]), *result[1:]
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
