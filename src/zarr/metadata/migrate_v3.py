"""Migration from format 2 to format 3, under the names that other packages import."""

from zarr.tools.migrating.conversion import convert_array_metadata as _convert_array_metadata
from zarr.tools.migrating.migration import migrate_to_v3, migrate_v2_to_v3, remove_metadata

__all__ = ["_convert_array_metadata", "migrate_to_v3", "migrate_v2_to_v3", "remove_metadata"]
