"""What a source holds, from one listing."""

from __future__ import annotations

import io
import itertools
import math
import os
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from zarr.abc.spec import ArrayConfig
from zarr.abc.store import Store, as_folder
from zarr.abc.traits import overrides
from zarr.engine.engine import Engine
from zarr.errors import CopyError
from zarr.indexing.grid import FixedDimension
from zarr.metadata import ArrayMetadata
from zarr.metadata.group import NodeMetadata, node_file
from zarr.metadata.meaning import Meaning, meaning_of
from zarr.nodes.paths import local_folder
from zarr.runtime.concurrent import map_concurrently
from zarr.runtime.driver import collect
from zarr.storage.path import StorePath
from zarr.storage.wrapper import WrapperStore, inner_store
from zarr.tools.sources.misplaced import dangling_links
from zarr.tools.sources.versions import digest as digest
from zarr.tools.sources.versions import version_of
from zarr.typedefs import Shape

# What a string or another object is taken to need.
_OBJECT_BYTES = 128
CANNOT_LIST = (NotImplementedError, PermissionError, io.UnsupportedOperation)


def item_size(dtype: np.dtype[Any]) -> int:
    """The memory of one value."""
    return _OBJECT_BYTES if dtype.hasobject else dtype.itemsize or 1


class Listing(NamedTuple):
    """The size of each key below a place, by sorted relative name."""

    place: StorePath
    sizes: dict[str, int]
    # For each key: its ETag, its time or the like, or None if the listing did not have that.
    versions: list[Hashable]
    dangling: frozenset[str] = frozenset()

    @property
    def version(self) -> str | None:
        """Changes when a key or its bytes do. None if that cannot be told. It may look up each key."""
        unknown = [name for name, version in zip(self.sizes, self.versions) if version is None]
        rest = self.place.run(version_of(self.place, unknown)) if unknown else "none"
        return rest and digest([*self.sizes.items(), self.versions, rest])

    def check_links(self, place: StorePath) -> None:
        """Raise CopyError if a key is a link that leads nowhere."""
        if self.dangling:
            raise CopyError(
                f"{place / min(self.dangling)} is a dangling link. Fetch or restore its target first."
            )


def _knows_sizes(store: Store) -> bool:
    """False for a store that would fetch each value to measure it, or whose `get` may give other lengths."""
    kind = type(store)
    if isinstance(store, WrapperStore):
        may_change_values = overrides(store, {"get"}) and not overrides(store, {"getsize"})
        return not may_change_values and _knows_sizes(inner_store(store))
    return kind.getsize is not Store.getsize or kind.list_sizes is not Store.list_sizes


def list_place(place: StorePath, *, measure: bool = False) -> Listing | None:
    """All keys below a place, or None if the store cannot or may not list them.

    Sizes that cost a read are given as 0, unless `measure`. Links that lead nowhere are among the keys,
    so that nothing takes them for absent chunks.
    """
    store, prefix, folder = place.store, as_folder(place.path), local_folder(place)
    if not store.supports_listing:
        return None
    if folder is not None and ((dangling := dangling_links(folder)) or store.traits.blocking is not None):
        sizes = {}
        changed: list[Hashable] = []
        for name in sorted(
            {*dangling, *(k[len(prefix) :] for k in place.run(collect(store.list_prefix(prefix))))}
        ):
            status = os.stat(f"{folder}/{name}", follow_symlinks=name not in dangling)
            sizes[name] = status.st_size
            changed.append(status.st_mtime_ns)
        return Listing(place, sizes, changed, dangling)
    try:
        if measure or _knows_sizes(store):
            listed = place.run(_measured_keys(store, prefix))
        else:
            listed = [(key, 0, None) for key in place.run(collect(store.list_prefix(prefix)))]
    except CANNOT_LIST:
        return None
    found = {key[len(prefix) :]: (size, version) for key, size, version in listed}
    names = sorted(found)
    return Listing(place, {name: found[name][0] for name in names}, [found[name][1] for name in names])


def list_key(key: StorePath) -> int | None:
    """The size of one key as `list_place` gives it, or None if it is absent."""
    if not key.run(key.exists()):
        return None
    return key.run(key.store.getsize(key.path)) if _knows_sizes(key.store) else 0


async def _measured_keys(store: Store, prefix: str) -> list[tuple[str, int, Hashable]]:
    """Without the empty objects that mark folders in a bucket: obstore lists "a/" as "a", which is no key."""
    listed = await collect(store.list_change_tokens(prefix))
    empty = [key for key, size, _ in listed if not size]
    markers = {key for key, exists in zip(empty, await map_concurrently(store.exists, empty)) if not exists}
    return [entry for entry in listed if entry[0] not in markers]


def names_in(place: StorePath) -> list[str]:
    """The keys and folders directly in a place."""
    return [name for name in place.run(collect(place.store.list_dir(place.path))) if name]


def lists_node(place: StorePath, metadata: NodeMetadata) -> bool:
    """Whether a listing of a node's folder can be believed. A web server may answer with too few names."""
    try:
        return place.store.supports_listing and node_file(metadata) in names_in(place)
    except CANNOT_LIST:
        return False


class StoredArray(NamedTuple):
    """An array whose metadata need not be stored yet. Unlike an engine, it can be sent to a worker."""

    metadata: ArrayMetadata
    place: StorePath
    keep_empty: bool = False

    def engine(self) -> Engine:
        """An engine for which absent chunks hold the fill value, whatever the settings say."""
        config = ArrayConfig(order="C", write_empty_chunks=self.keep_empty, read_missing_chunks=True)
        return Engine(self.metadata, self.place, config)

    @property
    def object_shape(self) -> Shape:
        """A shape that holds any stored object."""
        axes = self.metadata.grid.dimensions
        return tuple(axis.size if isinstance(axis, FixedDimension) else max(axis.edges) for axis in axes)

    @property
    def decoded_shape(self) -> Shape:
        """A shape that holds any chunk, which is what is decoded at once."""
        sharding = getattr(self.metadata, "sharding_codec", None)
        return self.object_shape if sharding is None else tuple(sharding.chunk_shape)

    @property
    def meaning(self) -> Meaning:
        """How its values are read, as for an `ArrayLike`."""
        return meaning_of(self.metadata)

    @property
    def native_dtype(self) -> np.dtype[Any]:
        """The type of its values."""
        dtype: np.dtype[Any] = self.metadata.dtype.to_native_dtype()
        return dtype

    @property
    def object_bytes(self) -> int:
        """The decoded size of a stored object, which stands in for a stored size that is not known."""
        return math.prod(self.object_shape) * item_size(self.native_dtype)

    def objects(self, names: Iterable[str]) -> dict[str, Shape]:
        """The place in the grid of each of these relative keys that is a chunk or a shard of the array."""
        engine, counts = self.engine(), self.metadata.grid.grid_shape
        self.place.run(engine.settle_keys())
        places = ((name, engine.keys.coordinates(name)) for name in names)
        return {
            name: place
            for name, place in places
            if place is not None and all(i < count for i, count in zip(place, counts))
        }

    def non_chunks(self, names: Iterable[str]) -> list[str]:
        """Those of these relative keys that name no chunk or shard, whether inside the array or outside."""
        engine = self.engine()
        self.place.run(engine.settle_keys())
        return [name for name in names if engine.keys.coordinates(name) is None]

    def listing(self) -> Listing | None:
        """The array's keys, or None if they cannot be known. A web server may answer with too few."""
        listing = list_place(self.place)
        return listing if listing is not None and node_file(self.metadata) in listing.sizes else None

    def version(self, listing: Listing | None) -> str | None:
        """Changes when the metadata or a chunk does. None if that cannot be told.

        Without a listing, each key of the grid is looked up.
        """
        if listing is not None:
            stored = listing.version
        else:
            encodings = self.engine().keys.candidates
            places = itertools.product(*map(range, self.metadata.grid.grid_shape))
            keys = (encoding.encode_chunk_key(place) for place in places for encoding in encodings)
            stored = self.place.run(version_of(self.place, [node_file(self.metadata)], keys))
        return stored and digest([self.metadata.to_dict(), stored])
