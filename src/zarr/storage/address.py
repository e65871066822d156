"""Telling that two store objects lead to one place."""

from __future__ import annotations

import os

from zarr.abc.store import Store
from zarr.storage.local.store import LocalStore, access_of
from zarr.storage.path import StorePath
from zarr.storage.wrapper import WrapperStore, inner_store


def innermost(store: Store) -> Store:
    """A store without its wrappers. For fsspec's local file system, that is a LocalStore."""
    while isinstance(store, WrapperStore):
        store = inner_store(store)
    return store


def direct_local_store(store: Store) -> LocalStore | None:
    """The LocalStore behind a store, if no wrapper or subclass would miss what is done to its folder."""
    inner = innermost(store)
    return inner if isinstance(inner, LocalStore) and store.traits.blocking is not None else None


def address(place: StorePath) -> str:
    """A name for a place that is the same through whichever store object or link it is reached.

    For a folder, this asks the file system about each part of its path.
    """
    store = innermost(place.store)
    if isinstance(store, LocalStore):
        folder = os.path.realpath(os.path.join(access_of(store).folder, place.path))
        return folder.replace(os.sep, "/").rstrip("/")
    # A name that is no URL may be that of every store of its class.
    root = name.rstrip("/") if "://" in (name := str(store)) else id(store)
    return f"{root}/{place.path}".rstrip("/")
