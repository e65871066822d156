"""Stores that fail or pause on cue, and the places where the promises are tested."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from zarr.storage import LocalStore, MemoryStore, WrapperStore


class HookedStore(WrapperStore):
    """Awaits `before(operation, key)` ahead of each call, and `after` once a change has been made."""

    async def before(self, operation, key):
        pass

    async def after(self, operation, key):
        pass

    async def get(self, key, prototype, byte_range=None):
        await self.before("get", key)
        return await super().get(key, prototype, byte_range)

    async def exists(self, key):
        await self.before("exists", key)
        return await super().exists(key)

    async def set(self, key, value):
        await self.before("set", key)
        await super().set(key, value)
        await self.after("set", key)

    async def delete(self, key):
        await self.before("delete", key)
        await super().delete(key)
        await self.after("delete", key)

    async def list_prefix(self, prefix):
        await self.before("list", prefix)
        async for key in super().list_prefix(prefix):
            yield key

    async def list_dir(self, prefix):
        await self.before("list", prefix)
        async for name in super().list_dir(prefix):
            yield name


class YieldingStore(HookedStore):
    """Lets other tasks run before each call, as a network would."""

    async def before(self, operation, key):
        await asyncio.sleep(0)


PLACES = {
    "disk": LocalStore,
    "memory": lambda _: MemoryStore(),
    "wrapped disk": lambda folder: YieldingStore(LocalStore(folder)),
    "wrapped memory": lambda _: YieldingStore(MemoryStore()),
}


def in_threads(count, work):
    """The results of `work(number)` on threads that start together."""
    barrier = threading.Barrier(count)

    def run(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(run, range(count)))


def eventually(condition):
    """Block until `condition()` is true."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.001)


def leftovers(folder):
    return sorted(path.name for path in folder.rglob("*.zarr-partial"))
