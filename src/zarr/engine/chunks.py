"""Where the chunks of a batch are: each under its own key, or in an open shard (`zarr.engine.shard`)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine.objects import Objects, OpenObject, Stored
from zarr.indexing.plan import Plan
from zarr.runtime.scratch import Scratch

# An open object, and where a chunk starts and stops in it. It stops at None if it is all of the object.
Located: TypeAlias = tuple[OpenObject, int, int | None]


class Chunks:
    """The stored chunks of some batches. The methods raise DamageError."""

    chain: CodecChain

    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored:
        """Their stored form, perhaps in the memory of `scratch`."""
        raise NotImplementedError

    def locate(self, batch: Plan) -> list[Located | None]:
        """Where each one is, or None if it is absent. Only open chunks can tell."""
        raise NotImplementedError

    def damaged(self, batch: Plan, damage: DamageError) -> DamageError:
        """The error that names the chunk in which damage was found, if its key does not."""
        return damage


class KeyedChunks(Chunks):
    """The chunks of one batch, fetched whole by their keys. `note` is told what was found."""

    def __init__(
        self,
        chain: CodecChain,
        objects: Objects,
        keys: Sequence[str],
        note: Callable[[Sequence[str], Stored], None],
    ) -> None:
        self.chain, self._objects, self._keys, self._note = chain, objects, keys, note

    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored:
        stored = await self._objects.fetch(self._keys, self.chain, scratch)
        self._note(self._keys, stored)
        return stored


class OpenChunks(Chunks):
    """The chunks of one batch, each an open object: a shard of one, without an index."""

    def __init__(self, chain: CodecChain, opened: Sequence[OpenObject | None]) -> None:
        self.chain, self._opened = chain, opened

    async def fetch(self, batch: Plan, scratch: Scratch) -> Stored:
        most = self.chain.max_stored_size
        return [None if stored is None else await stored.read_all(most) for stored in self._opened]

    def locate(self, batch: Plan) -> list[Located | None]:
        return [None if stored is None else (stored, 0, None) for stored in self._opened]
