"""Which Zarr arrays a lazy array-like reads, and whether the array being written may be one of them."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from zarr.engine.engine import Engine
from zarr.nodes.paths import local_folder, overlap
from zarr.nodes.replacing.unfinished import can_mark
from zarr.runtime.driver import offload
from zarr.storage.address import innermost
from zarr.storage.path import RECORD, StorePath

# Packages whose code reads only the arrays that its objects refer to.
_FOLLOWED = {"builtins", "collections", "functools", "_operator", "operator"}
_FOLLOWED |= {"cytoolz", "dask", "numpy", "toolz", "xarray"}
# Packages whose objects refer to no Zarr array.
_NOT_FOLLOWED = {"_thread", "datetime", "h5py", "inspect", "ml_dtypes", "pandas"}
_PLAIN_VALUES = (str, int, float, slice, type(None), np.ndarray, np.generic, np.dtype)


class Origins(NamedTuple):
    """The handles that were found. They are not `complete` if other code takes part, which may read more."""

    arrays: list[Any]
    complete: bool


def origins_of(data: Any) -> Origins:
    """The Zarr arrays behind `data`: itself, or those of a view, a dask graph or an xarray variable."""
    arrays, complete = [], True
    # It holds the objects, so that their ids are not used again.
    seen: dict[int, Any] = {}
    pending = [data]
    while pending:
        value = pending.pop()
        if isinstance(value, _PLAIN_VALUES) or id(value) in seen:
            continue
        seen[id(value)] = value
        # The class is asked, because dask's Delayed has every attribute.
        if hasattr(type(value), "engine") and "store_path" in getattr(value, "__dict__", ()):
            arrays.append(value)
        elif (parts := _parts_of(value)) is None:
            complete = False
        else:
            pending += parts
    return Origins(arrays, complete)


def is_view(data: Any) -> bool:
    """Whether `data` is a lazy view. This does not import views, so that `import zarr` is quick."""
    return issubclass(type(data), getattr(sys.modules.get("zarr.views.view"), "View", ()))


def _parts_of(value: Any) -> list[Any] | None:
    """What an object gets its values from, or None if that cannot be told."""
    kind = type(value)
    if hasattr(kind, "async_array"):
        return [value.async_array]
    if is_view(value):
        return list(value.mapped.source.arrays)
    is_code = isinstance(value, type | types.FunctionType | types.ModuleType)
    module = value.__name__ if kind is types.ModuleType else (value if is_code else kind).__module__ or ""
    package = module.partition(".")[0]
    if package not in _FOLLOWED:
        return [] if package in _NOT_FOLLOWED else None
    if isinstance(value, types.FunctionType):
        opens_by_path = module.startswith("xarray.backends") or "zarr" in value.__name__
        return None if opens_by_path else [value.__closure__, value.__defaults__]
    if is_code:
        return []
    if package == "xarray" and hasattr(kind, "dims") and hasattr(kind, "dtype"):
        # An xarray object also refers to its coordinates and its whole group, which its values do not come
        # from.
        return [getattr(value, "variable", value)._data]
    return [value.__dask_graph__()] if hasattr(kind, "__dask_graph__") else gc.get_referents(value)


def places_read_by(data: Any) -> Iterator[StorePath]:
    """Where the Zarr arrays are that `data` is known to read from."""
    return (array.store_path for array in origins_of(data).arrays)


async def may_read(data: Any, engine: Engine) -> bool:
    """Whether `data` reads the engine's array. If that cannot be told, whether the array has any chunks."""
    place, (arrays, complete) = engine.store_path, await offload(origins_of, data)
    if any(overlap(array.store_path, place) for array in arrays):
        return True
    # The same array may be reached by another address, but not with other codecs or chunks.
    alike = [array.store_path for array in arrays if array.metadata.same_layout(engine.metadata)]
    if complete and not alike:
        return False
    if not place.store.supports_listing:
        return True
    async for coordinates, _ in engine.stored_objects():
        return not complete or await _leads_to(alike, place, engine.metadata.encode_chunk_key(coordinates))
    return False


async def _leads_to(others: list[StorePath], place: StorePath, chunk_key: str) -> bool:
    """Whether any of the other places may be `place`, which has a chunk of that key."""
    folder, folders = local_folder(place), list(map(local_folder, others))
    if folder is not None and None not in folders:
        return any(_is_same_file(f"{folder}/{chunk_key}", f"{other}/{chunk_key}") for other in folders)
    # Two URLs may name one place. A key that is stored through one then shows through the other.
    store, name = place.store, f"{RECORD}.{os.urandom(8).hex()}"
    # An archive would show the key to others only after it was rewritten.
    if not can_mark(place) or hasattr(innermost(store), "flush"):
        return True
    try:
        await (place / name).set_bytes(b"")
        for other in others:
            await other.ready()
            if await (other / name).exists():
                return True
    except OSError:
        return True  # Some servers answer 403 for a key that is absent.
    finally:
        with contextlib.suppress(OSError):
            await place.store.delete((place / name).path)
    return False


def _is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
