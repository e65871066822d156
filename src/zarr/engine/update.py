"""The one read-modify-write of a stored object, which also repairs a damaged one that it replaces."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from zarr.abc.direct import Draft, Snapshot
from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine.layout import Layout
from zarr.engine.objects.interface import Objects
from zarr.typedefs import Shape


class Change(ABC):
    """New values for some of one chunk or shard."""

    layout: Layout
    place: Shape
    chain: CodecChain

    @property
    @abstractmethod
    def size(self) -> int:
        """How many elements get a new value, at most."""

    @property
    @abstractmethod
    def keeps_some(self) -> bool:
        """Whether anything of the old object is kept, even if that lies outside the array."""

    @abstractmethod
    def draft(self, old: Snapshot | None, draft: Draft, must_keep: bool) -> None:
        """Finish a draft as `old` with the new values. One that is empty is removed, unless `must_keep`."""

    @abstractmethod
    def replaced(self) -> Iterable[tuple[Shape, Sequence[Any]]]:
        """For each chunk that gets whole values: its place in the object, and the keys of those values."""

    async def store(self, objects: Objects, stored_shape: Callable[[], Shape]) -> None:
        """Apply the change to what is stored. `stored_shape` gives the array's shape in the store.

        Raises CorruptChunkError if the object is damaged, and any of the array's values in it are kept.
        """
        key, keeps_some = self.layout.key(self.place), self.keeps_some

        def edit(draft: Draft, must_keep: bool) -> None:
            try:
                self.draft(draft.old if keeps_some else None, draft, must_keep)
            except DamageError as damage:
                if not self._replaces_all_within(stored_shape()):
                    raise self.layout.corrupt([key], damage) from damage.__cause__
                # The damaged object is replaced within this update, since another writer could otherwise
                # repair it and add to it meanwhile.
                draft.clear()
                self.draft(None, draft, must_keep)

        is_edge = keeps_some and not objects.blocks and self.size >= math.prod(self._inside(stored_shape()))
        await objects.update(key, edit, "edge" if is_edge else "values" if keeps_some else "nothing")

    def _inside(self, array_shape: Shape) -> list[int]:
        """The shape of the part of the object that lies inside the array."""
        axes = zip(self.layout.dimensions, self.place, array_shape)
        return [max(min(d.chunk_size(at), length - d.chunk_offset(at)), 0) for d, at, length in axes]

    def _replaces_all_within(self, array_shape: Shape) -> bool:
        """Whether each element of the object that lies inside the array gets a new value."""
        sides, inside, count = self.chain.shape, self._inside(array_shape), 0
        for chunk, keys in self.replaced():
            is_new = np.zeros(sides, bool)
            for key in keys:
                is_new[key] = True
            within = [slice(max(length - at * side, 0)) for length, at, side in zip(inside, chunk, sides)]
            count += is_new[tuple(within)].sum()
        return bool(count == math.prod(inside))
