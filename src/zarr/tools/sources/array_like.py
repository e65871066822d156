"""Sources that are read by slicing: NumPy's, h5py's and other arrays, and lazy views."""

from __future__ import annotations

import functools
import math
import operator
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.engine.values import computed, refuse_missing
from zarr.metadata.group import node_file
from zarr.metadata.meaning import ATTRIBUTES, MISSING, Meaning, Variable, stated_meaning
from zarr.nodes.creating.sources import as_source, description_of_view, layout_of
from zarr.nodes.writing.origins import places_read_by
from zarr.storage.path import StorePath
from zarr.tools.sources import hdf5
from zarr.tools.sources.listing import StoredArray, digest
from zarr.tools.sources.locations import address, is_private
from zarr.tools.tasks.parallel import parallel_map
from zarr.typedefs import Shape
from zarr.views.source import Mapped
from zarr.views.view import View


class ArrayLike:
    """An array that is read by slicing."""

    # Whether a worker can read it for itself.
    travels = False

    def __init__(self, data: Any) -> None:
        hdf5.refuse_netcdf4_object(data)
        self.data = self._original = as_source(data)
        if self.data.shape is None:
            raise ValueError(f"{data} has no shape, so it cannot be copied.")
        self.shape: Shape = hdf5.netcdf_shape(data) if hdf5.is_netcdf(data) else tuple(self.data.shape)
        self.chunks: Shape | None = layout_of(data, None).get("chunks")
        self.data, self.dtype = hdf5.values_of(self.data)

    def read(self, starts: Shape, stops: Shape) -> NDArray[Any]:
        """The values between two corners."""
        values = computed(self.data, tuple(map(slice, starts, stops)) or ...)
        refuse_missing(values, values.dtype)
        values = np.asarray(values)
        if values.shape == (shape := tuple(map(operator.sub, stops, starts))):
            return values
        padded = np.full(shape, "" if self.dtype is str else self._original.fillvalue, values.dtype)
        padded[tuple(map(slice, values.shape))] = values
        return padded

    @property
    def native_dtype(self) -> np.dtype[Any]:
        """The type of what `read` gives."""
        dtype: np.dtype[Any] = self._original.dtype
        return dtype

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes, as JSON."""
        return hdf5.attributes_of(self._original)

    @functools.cached_property
    def names(self) -> list[str | None]:
        """The name of each axis, or None: xarray's dimensions, or HDF5's labels, or those of its scales."""
        data = self._original
        labels = [str(getattr(axis, "label", axis)) or None for axis in getattr(data, "dims", ())]
        labels = labels if any(labels) else hdf5.names_of_scales(data)
        return labels or [None] * len(self.shape)

    @property
    def variable(self) -> Variable | None:
        """What it is in a dataset, if its axes all have names."""
        if None in self.names or not (self.shape or hdf5.is_netcdf(self._original)):
            return None
        return Variable(list(filter(None, self.names)), self.meaning.missing)

    @property
    def conventions(self) -> dict[str, Any]:
        """Those of the attributes that say what it means. Others may be unfit for JSON."""
        return hdf5.attributes_of(self._original, ATTRIBUTES)

    @property
    def meaning(self) -> Meaning:
        """How its values are to be read."""
        meaning = stated_meaning(self.conventions, self.native_dtype)
        if meaning.missing is not None and self.native_dtype.kind == "S":
            # As JSON these bytes are text, which could be taken for base64.
            return meaning._replace(missing=np.ravel(self._original.attrs[MISSING])[0])
        return meaning

    def description(self, with_attributes: bool) -> dict[str, Any]:
        """The arguments of `new_array_metadata` that say what the values are and mean."""
        data = self._original
        known = {
            "shape": self.shape,
            "dtype": self.dtype,
            "chunks": self.chunks or "auto",
            "attributes": self.attributes if with_attributes else {},
            "dimension_names": self.names if any(self.names) else None,
        }
        if data.dtype.kind in "biufc" and (fill_value := getattr(data, "fillvalue", None)) is not None:
            known["fill_value"] = fill_value
        return known

    @property
    def file(self) -> str | None:
        """The file that holds the values, for a memory map or an HDF5 dataset."""
        data = self._original
        if getattr(data, "mode", None) == "c":  # A copy-on-write map may differ from its file.
            return None
        path = getattr(getattr(data, "file", data), "filename", None)
        return os.path.realpath(path) if path and os.path.isfile(path) else None

    @property
    def identity(self) -> str | None:
        """What it is, whatever its values are now. None if that cannot be told."""
        return self.file

    @property
    def probe_keys(self) -> list[StorePath]:
        """Keys that a worker must see."""
        return []

    @property
    def version(self) -> str | None:
        """Changes when the values do. None if that cannot be told."""
        if (file := self.file) is None:
            return None
        data, status = self._original, os.stat(file)
        part: object = getattr(data, "name", None)
        if isinstance(data, np.ndarray):
            whole = data
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            part = getattr(data, "offset", 0), data.ctypes.data - whole.ctypes.data, data.strides
        return digest([file, status.st_size, status.st_mtime_ns, part])

    def places(self) -> Iterator[StorePath]:
        """The Zarr arrays that it is computed from."""
        return places_read_by(self._original)


class ViewSource(ArrayLike):
    """A lazy view. Its arrays are known, so a copy of it can be resumed, and workers can read it."""

    def __init__(self, view: View) -> None:
        super().__init__(view)
        self._view, self.names = view, list(view.dimension_names)
        arrays = {id(array): array for array in view.mapped.source.arrays}.values()
        self._arrays = [StoredArray(array.metadata, array.store_path) for array in arrays]
        self.travels = not any(is_private(array.place) for array in self._arrays)

    @property
    def attributes(self) -> dict[str, Any]:
        return self.meaning.attributes

    @property
    def meaning(self) -> Meaning:
        return self._view.mapped.source.meaning

    @property
    def mapped(self) -> Mapped:
        """What the view does to its arrays."""
        return self._view.mapped

    def part(self, starts: Shape, stops: Shape) -> View:
        """The view between two corners."""
        return self._view[tuple(map(slice, starts, stops))]

    def description(self, with_attributes: bool) -> dict[str, Any]:
        known = super().description(False) | description_of_view(self._view, with_attributes)
        first = self._arrays[0]
        # A cropped chunk may be tiny, as may a shard's inner chunk. Keeping such chunks would make many
        # files.
        if math.prod(self._view.chunks) < math.prod(map(min, first.object_shape, first.metadata.shape)):
            known["chunks"] = "auto"
        return known

    @property
    def identity(self) -> str:
        return digest(
            [*self.mapped.recipe(), *(address(a.store_path) for a in self._view.mapped.source.arrays)]
        )

    @property
    def probe_keys(self) -> list[StorePath]:
        return [array.place / node_file(array.metadata) for array in self._arrays[:1] if self.travels]

    @property
    def version(self) -> str | None:
        versions = []
        for array, listing in zip(self._arrays, parallel_map(StoredArray.listing, self._arrays)):
            if listing is not None:
                listing.check_links(array.place)
            # Not each key of an array that cannot be listed: the view may be a tiny part of it.
            versions.append(listing and array.version(listing))
        return None if None in versions else digest(versions)
