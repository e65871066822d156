"""What every handle, of an array or a group, can tell about its place."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zarr.abc.store import Store
from zarr.storage.path import StorePath


class NodeBase:
    """The names of a node, and its store."""

    if TYPE_CHECKING:

        @property
        def store_path(self) -> StorePath: ...

    @property
    def store(self) -> Store:
        """The store that holds the node."""
        return self.store_path.store

    @property
    def path(self) -> str:
        """Where the node is in its store, without a leading slash: "" for the root."""
        return self.store_path.path

    @property
    def name(self) -> str:
        """The path with a leading slash, as in h5py."""
        return f"/{self.path}"

    @property
    def basename(self) -> str:
        """The last part of the path."""
        return self.path.rpartition("/")[2]

    @property
    def read_only(self) -> bool:
        """Whether the store refuses changes."""
        return self.store_path.read_only
