"""Re-exports, for packages written for zarr-python."""

from zarr.api.asynchronous import create_array, from_array
from zarr.metadata.creation import DEFAULT_FILL_VALUE
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.creating.new_array import ShardsLike

__all__ = ["DEFAULT_FILL_VALUE", "Array", "AsyncArray", "ShardsLike", "create_array", "from_array"]
