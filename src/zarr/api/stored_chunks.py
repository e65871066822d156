"""Asking what is stored for an array. Each answer costs one listing, however large the grid is."""

from __future__ import annotations

from typing import Any

from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray


def _async(array: Array[Any] | AsyncArray[Any]) -> AsyncArray[Any]:
    return array.async_array if isinstance(array, Array) else array


def chunks_initialized(array: Array[Any] | AsyncArray[Any]) -> tuple[str, ...]:
    """The stored keys, relative to the array and in C order. With sharding, these are shards."""
    return array.store_path.run(_async(array).chunks_initialized())


def shards_initialized(array: Array[Any] | AsyncArray[Any]) -> tuple[str, ...]:
    """The keys of the stored shards: the same as `chunks_initialized`."""
    return chunks_initialized(array)


def nchunks_initialized(array: Array[Any] | AsyncArray[Any]) -> int:
    """The number of stored chunks. A stored shard counts as full."""
    return array.store_path.run(_async(array).nchunks_initialized())


def nshards_initialized(array: Array[Any] | AsyncArray[Any]) -> int:
    """The number of stored shards, or of stored chunks if the array has no shards."""
    return array.store_path.run(_async(array).nshards_initialized())
