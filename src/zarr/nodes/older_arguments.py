"""The arguments that the functions which open and create have kept from zarr-python 2."""

from __future__ import annotations

import builtins
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

import numpy as np

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store, as_folder
from zarr.nodes.caller_warnings import warn
from zarr.nodes.paths import METADATA_FILES, join
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.types import AccessModeLiteral

OLDER_ARGUMENTS = ("chunk_store", "synchronizer", "cache_attrs", "cache_metadata", "meta_array")


async def open_place(
    store: StoreLike | None,
    path: str | None,
    mode: AccessModeLiteral | None,
    storage_options: Mapping[str, Any] | None,
    **older: Any,
) -> StorePath:
    """`make_store_path`, with the `OLDER_ARGUMENTS`. A synchronizer has nothing to add to the locks."""
    for name in ("cache_attrs", "cache_metadata"):
        if older.get(name) is False:
            warn(f"{name}=False has no effect. To see what others have stored, open the node again.")
    if older.get("meta_array") is not None and not isinstance(older["meta_array"], np.ndarray):
        raise TypeError(
            "meta_array can only be a NumPy array. For CuPy results, call zarr.config.enable_gpu()."
        )
    if older.get("chunk_store") is None:
        return await make_store_path(store, path=path, mode=mode, storage_options=storage_options)
    options = [
        storage_options if isinstance(s, str) and "://" in s else None for s in (store, older["chunk_store"])
    ]
    documents = await make_store_path(store, mode="a" if mode == "w-" else mode, storage_options=options[0])
    chunks = await make_store_path(
        older["chunk_store"], mode="a" if mode == "w-" else mode, storage_options=options[1]
    )
    unused = None if any(options) else storage_options
    return await make_store_path(SplitStore(documents, chunks), path=path, mode=mode, storage_options=unused)


class SplitStore(Store):
    """Metadata in one place and chunks in another, under the same keys."""

    def __init__(self, documents: StorePath, chunks: StorePath) -> None:
        super().__init__(read_only=documents.read_only or chunks.read_only)
        self._parts = (documents, chunks)

    def _place(self, key: str) -> StorePath:
        return self._parts[key.rpartition("/")[2] not in METADATA_FILES] / key

    def with_read_only(self, read_only: bool = False) -> SplitStore:
        return SplitStore(*(StorePath(p.store.with_read_only(read_only), p.path) for p in self._parts))

    def close(self) -> None:
        super().close()
        for part in self._parts:
            part.store.close()

    @property
    def supports_writes(self) -> bool:
        return all(part.store.supports_writes for part in self._parts)

    @property
    def supports_deletes(self) -> bool:
        return all(part.store.supports_deletes for part in self._parts)

    @property
    def supports_listing(self) -> bool:
        return all(part.store.supports_listing for part in self._parts)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        return await self._place(key).get(prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> builtins.list[Buffer | None]:
        return await self.get_many(key_ranges, prototype)

    async def exists(self, key: str) -> bool:
        return await self._place(key).exists()

    async def set(self, key: str, value: Buffer) -> None:
        await self._place(key).set(value)

    async def delete(self, key: str) -> None:
        await self._place(key).delete()

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for part in self._parts:
            folder = as_folder(part.path)
            async for stored_key in part.store.list_prefix(folder + prefix):
                key = stored_key.removeprefix(folder)
                if (key.rpartition("/")[2] in METADATA_FILES) == (part is self._parts[0]):
                    yield key

    async def _linked_folders(self, prefix: str) -> builtins.list[str]:
        # Deleting a link's name goes to the chunks' store, so a link among the documents stays.
        return [
            link.removeprefix(as_folder(part.path))
            for part in self._parts
            for link in await part.store._linked_folders(join(part.path, prefix))
            if link != part.path
        ]

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        names = [name for part in self._parts async for name in part.store.list_dir(join(part.path, prefix))]
        for name in dict.fromkeys(names):
            yield name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SplitStore) and self._parts == other._parts

    def __str__(self) -> str:
        return str(self._parts[0])
