"""Re-exports, for packages written for zarr-python."""

from zarr.dtype import DTypeSpec_V2, check_dtype_spec_v2
from zarr.errors import DataTypeValidationError, UnstableSpecificationWarning
from zarr.types import DTypeConfig_V2, DTypeJSON

__all__ = [
    "DTypeConfig_V2",
    "DTypeJSON",
    "DTypeSpec_V2",
    "DataTypeValidationError",
    "UnstableSpecificationWarning",
    "check_dtype_spec_v2",
]
