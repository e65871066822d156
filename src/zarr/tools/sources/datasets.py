"""The variables of an xarray dataset, as `to_zarr` would store them."""

from __future__ import annotations

import importlib
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.metadata.documents import plain_json
from zarr.metadata.meaning import ATTRIBUTES, Meaning, stated_meaning
from zarr.tools.sources.array_like import ArrayLike
from zarr.typedefs import Shape

# An `encoding=` takes the place of a variable's own, so it must repeat how the values are packed.
_PACKING = (
    "dtype",
    "scale_factor",
    "add_offset",
    "_FillValue",
    "missing_value",
    "_Unsigned",
    "units",
    "calendar",
)


def is_dataset(source: Any) -> bool:
    """Whether a source is an xarray dataset."""
    return hasattr(type(source), "data_vars") and hasattr(type(source), "variables")


class EncodedVariable(ArrayLike):
    """One variable. Its values are read in their stored type, with their marker of missing data."""

    def __init__(self, variable: Any) -> None:
        super().__init__(variable)
        self._variable = variable
        self.packing = {name: variable.encoding[name] for name in _PACKING if name in variable.encoding}
        chunks = [max(sides) for sides in variable.chunks] if variable.chunks else None
        chunks = chunks or variable.encoding.get("chunks") or variable.encoding.get("chunksizes")
        # The file's chunks no longer apply once an axis has been dropped.
        fits = chunks is not None and len(chunks) == variable.ndim and 0 not in chunks
        self.chunks = tuple(map(int, chunks)) if fits else None
        self._empty = self._encoded((slice(0),) * variable.ndim) if variable.dtype.kind in "biufc" else None
        self.dtype = self.native_dtype

    def _encoded(self, key: tuple[slice, ...]) -> Any:
        # `to_zarr` will give the same warnings.
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("xarray.conventions").encode_cf_variable(
                self._variable[key].compute()
            )

    @property
    def is_sampled(self) -> bool:
        """False for dates and text, whose stored form xarray works out from all of their values."""
        return self._empty is not None

    def read(self, starts: Shape, stops: Shape) -> NDArray[Any]:
        return np.asarray(self._encoded(tuple(map(slice, starts, stops))).values)

    @property
    def native_dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self._variable.dtype if self._empty is None else self._empty.dtype
        return dtype

    @property
    def conventions(self) -> dict[str, Any]:
        attributes = {
            **self._variable.encoding,
            **(self._variable if self._empty is None else self._empty).attrs,
        }
        return {
            name: plain_json(attributes[name])
            for name in ATTRIBUTES
            if name != "dtype" and attributes.get(name) is not None
        }

    @property
    def meaning(self) -> Meaning:
        return stated_meaning(self.conventions, self.native_dtype)
