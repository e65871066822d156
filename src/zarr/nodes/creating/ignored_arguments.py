"""The arguments that zarr-python's signatures still have, and that have no effect there or here."""

from __future__ import annotations

import contextlib
from typing import Any

from zarr.errors import ZarrDeprecationWarning
from zarr.nodes.caller_warnings import warn
from zarr.storage.resolve import make_store_path

# Each ignored argument, with what to do instead.
_IGNORED = {
    "cache_attrs": "To see what others have stored, open the node again.",
    "cache_metadata": "To see what others have stored, open the node again.",
    "chunk_store": "Chunks are kept in the same store as their metadata.",
    "meta_array": "For CuPy results, call zarr.config.enable_gpu().",
    "object_codec": "Put the codec first in filters=.",
    "read_only": "Open the array with mode='r'.",
    "synchronizer": "Writers exclude each other without one.",
}


async def drop_ignored(arguments: dict[str, Any]) -> None:
    """Take the ignored arguments out, and warn of each that was given.

    Raises ValueError for a `chunk_store` that holds data, since without it arrays would read as empty.
    """
    given = {name: value for name in _IGNORED if (value := arguments.pop(name, None)) is not None}
    if "chunk_store" in given and await _holds_data(given["chunk_store"]):
        raise ValueError(
            "chunk_store is not supported, and this one holds data. Move that beside its metadata, with "
            "zarr.copy_store(chunk_store, store), and leave the argument out."
        )
    for name in given:
        warn(f"{name} is ignored. {_IGNORED[name]}", ZarrDeprecationWarning)


async def _holds_data(store: Any) -> bool:
    with contextlib.suppress(TypeError):  # It is no store at all.
        return not await (await make_store_path(store)).is_empty()
    return False
