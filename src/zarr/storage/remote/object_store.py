"""A store on S3, Google Cloud Storage, Azure or HTTP, through obstore."""

from __future__ import annotations

import builtins
import copy
from typing import Generic, Self, TypeVar

from zarr.abc.store import Store
from zarr.storage.local.store import LocalStore
from zarr.storage.remote.obstore_backend import ObstoreBackend
from zarr.storage.remote.store import RemoteStore

T_Store = TypeVar("T_Store")

_SERVICES = ("S3Store", "GCSStore", "AzureStore", "HTTPStore", "LocalStore", "MemoryStore")


def _backend_of(store: object) -> ObstoreBackend:
    from obstore import store as stores

    service = next((name for name in _SERVICES if isinstance(store, getattr(stores, name))), None)
    if service is None:
        raise TypeError(f"ObjectStore takes one of obstore's stores, got a {type(store).__name__}.")
    return ObstoreBackend(store, service)


class ObjectStore(RemoteStore, Generic[T_Store]):
    """Any of obstore's stores. It can be used from any thread, event loop or forked child.

    On S3, Google Cloud Storage and Azure, writers in different processes exclude each other by
    conditional puts, and elsewhere by leases. Retries and time-outs are those that `store` was made with.

    Args:
        store: An S3Store, GCSStore, AzureStore, HTTPStore, LocalStore or MemoryStore of `obstore.store`.
        read_only: Refuse every change with a ValueError.

    Raises:
        TypeError: `store` is none of these.
    """

    _backend: ObstoreBackend

    def __init__(self, store: T_Store, *, read_only: bool = False) -> None:
        super().__init__(_backend_of(store), read_only=read_only)

    @property
    def store(self) -> T_Store:
        """The obstore store."""
        store: T_Store = self._backend.store
        return store

    @store.setter
    def store(self, store: T_Store) -> None:
        self._backend = _backend_of(store)

    def with_read_only(self, read_only: bool = False) -> Self:
        twin = copy.copy(self)
        twin._read_only, twin._is_open = read_only, False
        return twin

    async def symlinked_folders_in(self, prefix: str) -> builtins.list[str]:
        if self._backend.service != "LocalStore":
            return []
        return await LocalStore(self._backend.url.removeprefix("file://") or "/").symlinked_folders_in(prefix)

    async def delete_dir(self, prefix: str) -> None:
        # On disk there may be links, which only the general way looks for.
        await (Store if self._backend.service == "LocalStore" else RemoteStore).delete_dir(self, prefix)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectStore) and (self.read_only, self.store) == (
            other.read_only,
            other.store,
        )

    def __str__(self) -> str:
        return self._backend.url

    def __repr__(self) -> str:
        return f"ObjectStore('{self}')"
