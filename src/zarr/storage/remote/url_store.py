"""The ObjectStore that a URL leads to."""

from __future__ import annotations

import dataclasses
from typing import Any, Self

from zarr.storage.remote.cloud_options import Recipe
from zarr.storage.remote.object_store import ObjectStore
from zarr.storage.remote.store import RemoteStore
from zarr.storage.remote.url_backends import backend_for


class UrlStore(ObjectStore[Any]):
    """A folder in a bucket or on a web server. Its requests share connections with others on that service."""

    def __init__(self, recipe: Recipe, *, read_only: bool = False) -> None:
        RemoteStore.__init__(self, backend_for(recipe, read_only=read_only), read_only=read_only)
        self._recipe = recipe

    def with_read_only(self, read_only: bool = False) -> Self:
        twin: Self = super().with_read_only(read_only)
        twin._backend = backend_for(self._recipe, read_only=read_only)
        return twin

    def whole_bucket(self) -> tuple[UrlStore, str] | None:
        """The store at the top of the same bucket or web server, and this one's folder there, if any."""
        recipe, (url, options) = self._recipe, self._recipe.passed
        if not recipe.folder:
            return None
        top = url.rstrip("/").removesuffix(recipe.folder)
        return type(self)(dataclasses.replace(recipe, folder="", passed=(top, options))), recipe.folder

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and (self.read_only, self._recipe) == (
            other.read_only,
            other._recipe,
        )
