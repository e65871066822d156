"""Stores without direct access, for tests of what is asked of a store and when."""

import asyncio

from zarr.storage import WrapperStore


class WatchedStore(WrapperStore):
    """Records its reads and deletes. `round_trips` counts the reads that began while none was running."""

    def __init__(self, store):
        super().__init__(store)
        self.log = {"reads": [], "deletes": [], "running": 0, "round_trips": 0}
        self.fails = lambda operation, key: False

    @property
    def round_trips(self):
        return self.log["round_trips"]

    def forget(self):
        self.log.update(reads=[], deletes=[], round_trips=0)

    def _maybe_fail(self, operation, key):
        if self.fails(operation, key):
            raise PermissionError(f"{operation} of {key} is denied")

    async def get(self, key, prototype, byte_range=None):
        self.log["reads"].append(key)
        self.log["round_trips"] += not self.log["running"]
        self.log["running"] += 1
        try:
            for _ in range(20):
                await asyncio.sleep(0)
            self._maybe_fail("get", key)
            return await super().get(key, prototype, byte_range)
        finally:
            self.log["running"] -= 1

    async def set(self, key, value):
        self._maybe_fail("set", key)
        await super().set(key, value)

    async def delete(self, key):
        self._maybe_fail("delete", key)
        self.log["deletes"].append(key)
        await super().delete(key)


class UnlistableStore(WatchedStore):
    """Like a plain web server, it cannot list."""

    supports_listing = False


def files_in(folder):
    """The content of each file below a folder, by relative path."""
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
