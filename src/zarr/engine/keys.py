"""Which keys hold an array's chunks."""

from __future__ import annotations

from collections.abc import AsyncIterator

from zarr.abc.store import as_folder
from zarr.metadata import ArrayMetadata, ChunkKeyEncoding, V2ChunkKeyEncoding
from zarr.storage.path import StorePath
from zarr.typedefs import Shape

_NESTED = V2ChunkKeyEncoding(separator="/")


class ChunkKeys:
    """The spelling of an array's keys.

    Some writers of format 2 nest their chunks in folders without saying so. For an array that does not
    declare its separator there are two `candidates`, until a chunk has been found under one of them.
    """

    def __init__(self, metadata: ArrayMetadata, store_path: StorePath) -> None:
        self._ndim, self._store_path = metadata.ndim, store_path
        self.candidates: tuple[ChunkKeyEncoding, ...] = (metadata.chunk_key_encoding,)
        if metadata.ndim > 1 and not getattr(metadata, "separator_declared", True):
            self.candidates += (_NESTED,)

    async def settle(self) -> None:
        """Choose among the candidates by the first chunk that a listing shows."""
        if len(self.candidates) > 1:
            if self._store_path.store.supports_listing:
                async for _ in self.stored():
                    return
            self.candidates = self.candidates[:1]

    async def stored(self) -> AsyncIterator[tuple[Shape, str]]:
        """The place and the key of each stored object, from one listing. Some may lie outside the array."""
        folder = as_folder(self._store_path.path)
        async for key in self._store_path.store.list_prefix(folder):
            for encoding in self.candidates:
                if (coordinates := self.coordinates(key[len(folder) :], encoding)) is not None:
                    self.candidates = (encoding,)
                    yield coordinates, key
                    break

    def coordinates(self, name: str, encoding: ChunkKeyEncoding | None = None) -> Shape | None:
        """The place in the grid that a key, relative to the array, stands for. None for any other file."""
        encoding = encoding or self.candidates[0]
        try:
            coordinates = tuple(encoding.decode_chunk_key(name)) if self._ndim else ()
        except ValueError:
            return None
        exact = len(coordinates) == self._ndim and encoding.encode_chunk_key(coordinates) == name
        return coordinates if exact and min(coordinates, default=0) >= 0 else None
