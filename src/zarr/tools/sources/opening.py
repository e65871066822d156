"""What can be copied: Zarr nodes, h5py's, and any other array-like, behind one interface."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from zarr.abc.store import Store
from zarr.metadata import GroupMetadata
from zarr.metadata.meaning import dimension_names
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.hierarchy.members import find_members
from zarr.ome.image import declared_paths
from zarr.storage.path import StorePath
from zarr.tools.sources import hdf5
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.datasets import is_dataset
from zarr.tools.sources.declared import declared_members
from zarr.tools.sources.listing import StoredArray, lists_node
from zarr.tools.sources.locations import node_at
from zarr.tools.sources.tiff.finding import find_tiffs
from zarr.tools.sources.tiff.opening import open_image
from zarr.tools.sources.tiff.source import TiffSource
from zarr.typedefs import Shape
from zarr.views.view import View


class SourceGroup:
    """A group of Zarr or of HDF5."""

    def __init__(self, group: Any, place: StorePath | None = None) -> None:
        self.group, self.place = group, place
        # Whether a new copy of it gets consolidated metadata.
        self.is_consolidated = getattr(group, "consolidated_metadata", None) is not None

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes, as JSON."""
        return hdf5.attributes_of(self.group) if self.place is None else dict(self.group.attributes)

    def members(self, deep: bool) -> dict[str, Source]:
        """The members by relative path, each group before its own."""
        if self.place is None:
            return {path: _as_source(member) for path, member in hdf5.members_of(self.group, deep)}
        # Consolidated metadata may be out of date, and a copy made from it would silently lack rows.
        listable = lists_node(self.place, self.group)
        if not listable and not self.is_consolidated and declared_paths(self.group.attributes, ""):
            nodes = self.place.run(declared_members(self.place, self.group))
            return {p: zarr_source(self.place / p, node) for p, node in nodes.items() if deep or "/" not in p}
        group = dataclasses.replace(self.group, consolidated_metadata=None) if listable else self.group
        found = self.place.run(find_members(self.place, group, None if deep else 0, not listable))
        return {path: zarr_source(self.place / path, load()) for path, load in found.items()}


Source: TypeAlias = StoredArray | ArrayLike | SourceGroup


class InFile(NamedTuple):
    """The node at a path inside an HDF5 or a netCDF-4 file."""

    file: Any
    inside: str = ""


@contextlib.contextmanager
def open_source(source: Any) -> Iterator[Source]:
    """What `source` is: a node or its location, the path of a .npy or HDF5 file, TIFFs, or an array-like.

    A file that is opened here is closed when the block ends.
    """
    if tiffs := find_tiffs(source):
        yield TiffSource(open_image(tiffs))
        return
    if not (isinstance(source, InFile) or hdf5.is_hdf5_file(source)):
        yield _as_source(source)
        return
    with hdf5.open_file(*source if isinstance(source, InFile) else InFile(source)) as node:
        if isinstance(opened := _as_source(node), SourceGroup):
            opened.is_consolidated = True
        yield opened


def is_file_source(source: Any) -> bool:
    """Whether a source is the path of files that are not Zarr."""
    return _is_npy(source) or hdf5.is_hdf5_file(source) or find_tiffs(source) is not None


def _is_npy(source: Any) -> bool:
    is_path = isinstance(source, str | os.PathLike) and "://" not in str(source)
    return is_path and str(source).lower().endswith(".npy") and not os.path.isdir(os.path.expanduser(source))


def _as_source(source: Any) -> Source:
    if _is_npy(source):
        return ArrayLike(np.load(os.path.expanduser(source), mmap_mode="r"))
    if is_dataset(source):
        raise TypeError(
            "An xarray dataset is no source for this. Use its to_zarr, or pass the path of its file."
        )
    if hasattr(source, "visititems"):
        return SourceGroup(source)
    if hasattr(source, "store_path") or isinstance(source, str | os.PathLike | Store | StorePath | Mapping):
        return zarr_source(*node_at(source))
    return ViewSource(source) if isinstance(source, View) else ArrayLike(source)


def zarr_source(place: StorePath, metadata: Any) -> Source:
    """The array or the group that has this metadata."""
    is_group = isinstance(metadata, GroupMetadata)
    return SourceGroup(metadata, place) if is_group else StoredArray(metadata, place)


def dimension_names_of(source: StoredArray | ArrayLike) -> list[str | None]:
    """The name of each axis, or None."""
    return source.names if isinstance(source, ArrayLike) else dimension_names(source.metadata)


def shape_of(source: StoredArray | ArrayLike) -> Shape:
    """The length of each axis."""
    return source.shape if isinstance(source, ArrayLike) else source.metadata.shape


def as_array(source: StoredArray) -> AsyncArray[Any]:
    """A handle on a stored array."""
    return AsyncArray(source.metadata, source.place)
