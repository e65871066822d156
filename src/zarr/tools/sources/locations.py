"""Opening what the tools are given, and what they must know about where it is."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from zarr.abc.store import Store
from zarr.metadata import GroupMetadata
from zarr.metadata.group import NodeMetadata
from zarr.nodes.hierarchy.stored import not_found, read_metadata
from zarr.nodes.paths import local_folder, overlap, takes_any_key
from zarr.runtime import driver
from zarr.storage.address import innermost
from zarr.storage.path import RECORD, StorePath
from zarr.storage.resolve import make_store_path
from zarr.tools.sources.hdf5 import is_hdf5_file
from zarr.tools.sources.tiff.finding import has_tiff_suffix
from zarr.typedefs import AccessModeLiteral


def place_of(
    location: Any, mode: AccessModeLiteral | None, storage_options: Mapping[str, Any] | None = None
) -> StorePath:
    """Where a node or a store is. A store that is passed for reading is used as it is."""
    location = getattr(location, "store_path", location)
    if mode == "r" and is_hdf5_file(location):
        raise ValueError(f"{location} is an HDF5 or netCDF-4 file, not Zarr. Convert it with `zarr copy`.")
    if mode == "r" and isinstance(location, str) and has_tiff_suffix(location) and os.path.isfile(location):
        raise ValueError(
            f"{location} is a TIFF file, not Zarr. Convert it with `zarr pyramid` or `zarr copy`."
        )
    is_made = isinstance(location, Store | StorePath)
    mode = None if is_made and mode == "r" else mode
    return driver.run(make_store_path(location, mode=mode, storage_options=storage_options))


@contextlib.contextmanager
def writing_to(
    location: Any, storage_options: Mapping[str, Any] | None = None, mode: AccessModeLiteral = "a"
) -> Iterator[StorePath]:
    """Like `place_of`. An archive that was given by its path is complete once the block ends."""
    place = place_of(location, mode, storage_options)
    if (folder := local_folder(place)) and os.path.isfile(folder):
        raise FileExistsError(f"The destination {folder} is a file that is not Zarr's. Choose another name.")
    try:
        yield place
    finally:
        if not isinstance(location, Store | StorePath) and hasattr(place.store, "flush"):
            place.store.flush()


def node_at(source: Any) -> tuple[StorePath, NodeMetadata]:
    """The place of a node or a location, and its metadata as it is now. Raises NodeNotFoundError."""
    place, known = place_of(source, "r"), getattr(source, "metadata", None)
    zarr_format = getattr(known, "zarr_format", None)
    try:
        metadata = place.run(read_metadata(place, zarr_format))
    except ValueError:
        # A group may have been opened without its consolidated metadata because that is unreadable.
        if not isinstance(known, GroupMetadata):
            raise
        metadata = place.run(read_metadata(place, zarr_format, False))
    if metadata is None:
        raise place.run(not_found(place, "group" if isinstance(known, GroupMetadata) else "array", None))
    return place, metadata


def _unwrapped(place: StorePath) -> StorePath:
    return StorePath(innermost(place.store), place.path)


def is_private(place: StorePath) -> bool:
    """Whether only this process sees what it writes to a place, as in memory or in an open archive."""
    return not place.store.traits.shared


@contextlib.contextmanager
def probe_key(place: StorePath) -> Iterator[StorePath]:
    """A key below a place that nobody else knows, and that is deleted when the block ends."""
    key = place / f"{RECORD}.{os.urandom(8).hex()}"
    try:
        yield key
    finally:
        key.run(key.delete())


def address(place: StorePath) -> str:
    """A name for a place that does not depend on the working directory."""
    folder = local_folder(place)
    return str(place) if folder is None else os.path.realpath(folder)


def check_apart(source: StorePath, dest: StorePath) -> None:
    """Raise ValueError if one place lies within the other."""
    if overlap(source, dest) and _share_storage(_unwrapped(source), _unwrapped(dest)):
        raise ValueError(f"The source {source} and the destination {dest} overlap. Choose another place.")


def _share_storage(source: StorePath, dest: StorePath) -> bool:
    """Whether two places whose names overlap are on one service.

    Two services may have one URL, and one service may have two endpoints, so a key is written to find out.
    """
    can_be_tried = dest.store.supports_deletes and takes_any_key(dest) and not dest.store.read_only
    if local_folder(dest) is not None or is_private(dest) or source.store == dest.store or not can_be_tried:
        return True
    inner = max(str(source).rstrip("/"), str(dest).rstrip("/"), key=len)
    source, dest = (place / inner[len(str(place).rstrip("/")) :] for place in (source, dest))
    with probe_key(dest) as key:
        key.run(key.set_bytes(b"{}"))
        # S3 denies a key that is absent to a reader who may not list.
        with contextlib.suppress(PermissionError):
            return source.run((source / key.path.rpartition("/")[2]).exists())
    return False
