"""The ObjectStores that URLs lead to. They share their connections, and make up for what obstore lacks."""

from __future__ import annotations

import asyncio
import functools
import os
import re
import urllib.error
import urllib.request
from collections.abc import AsyncIterator, Iterable
from datetime import timedelta
from typing import Any

from zarr.abc.store import ByteRequest
from zarr.registry import require
from zarr.settings import setting
from zarr.storage.remote.cloud_options import Recipe
from zarr.storage.remote.faults import without_secrets
from zarr.storage.remote.object_store import NoLength, ObjectStore, WrongRegion
from zarr.storage.remote.store import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS, Page, RemoteStore, Stamp
from zarr.types import BytesLike

# obstore's own limit, of 30 s for a whole request, is too short for a large shard on a slow line.
_LONGEST_REQUEST = timedelta(hours=1)
_VARIABLES = re.compile(r"AWS_|GOOGLE_|AZURE_|SSL_|.*_PROXY$", re.IGNORECASE)

# The regions that have been found out, by endpoint and bucket.
_regions: dict[tuple[str | None, str], str] = {}


def connect(recipe: Recipe, *, for_uploads: bool = False) -> Any:
    """An obstore store. While all that goes into it is the same, so is the store, with its connections."""
    config, client_options = dict(recipe.config), {**recipe.client_options, "timeout": _LONGEST_REQUEST}
    if recipe.service == "S3Store" and (region := _regions.get((config.get("endpoint"), recipe.location))):
        config["region"] = region
    if not for_uploads:
        # Its clock runs until the response starts, so it would count an upload as silence.
        client_options["read_timeout"] = timedelta(seconds=setting("storage", "timeout"))
    backoff = {
        "init_backoff": timedelta(seconds=FIRST_PAUSE_SECONDS),
        "max_backoff": timedelta(seconds=LONGEST_PAUSE_SECONDS),
    }
    retry_config = {"max_retries": setting("storage", "retries"), "backoff": backoff}
    arguments = {**config, "client_options": client_options, "retry_config": retry_config}
    environment = tuple((name, os.environ[name]) for name in os.environ if _VARIABLES.match(name))
    return _connect(recipe.service, recipe.location, _Arguments(arguments), environment)


class _Arguments(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


@functools.lru_cache(32)
def _connect(service: str, location: str, arguments: _Arguments, environment: object) -> Any:
    store_class = getattr(require("obstore.store", "remote", "Opening a URL"), service)
    try:
        return store_class(location, **arguments)
    except Exception as error:
        reason = str(error).partition("\n")[0]
    for value in arguments.values():
        reason = reason.replace(value, "...") if isinstance(value, str) and len(value) > 7 else reason
    raise ValueError(without_secrets(f"Cannot open {location}: {reason}. Check the storage_options."))


class UrlStore(ObjectStore[Any]):
    """A bucket, opened by its URL."""

    def __init__(self, recipe: Recipe, *, read_only: bool = False) -> None:
        super().__init__(connect(recipe), read_only=read_only)
        self._recipe = recipe
        self._uploader: Any = None

    def _client(self, name: str) -> Any:
        if name != "put":
            return self.store
        if self._uploader is None:
            self._uploader = connect(self._recipe, for_uploads=True)
        return self._uploader

    async def _call(self, name: str, *args: Any) -> Any:
        used = self.store
        try:
            return await super()._call(name, *args)
        except WrongRegion:
            if not await self._follow_region(used):
                raise
        return await super()._call(name, *args)

    async def _pages(self, folder: str) -> AsyncIterator[Page]:
        used = self.store
        try:
            async for page in super()._pages(folder):
                yield page
        except WrongRegion:
            if not await self._follow_region(used):
                raise
            async for page in super()._pages(folder):
                yield page

    async def _follow_region(self, used: Any) -> bool:
        """Ask S3 where the bucket is, as boto does, and go there. False if that is no other place."""
        place = self._recipe.config.get("endpoint"), self._recipe.location
        if self._service == "S3Store" and self.store is used:
            if region := await asyncio.to_thread(_ask_region, *place):
                _regions[place] = region
            self.store, self._uploader = connect(self._recipe), None
        return self.store is not used

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "store": None, "_uploader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, store=connect(state["_recipe"]))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, UrlStore):
            return False
        return self.read_only == other.read_only and vars(self._recipe) == vars(other._recipe)


def _ask_region(endpoint: str | None, bucket: str) -> str | None:
    """S3 names the region in its answer to HeadBucket, even when that is a refusal."""
    request = urllib.request.Request(f"{endpoint or 'https://s3.amazonaws.com'}/{bucket}", method="HEAD")
    try:
        response = urllib.request.urlopen(request, timeout=setting("storage", "timeout"))
    except urllib.error.HTTPError as error:
        response = error
    except OSError:
        return None
    with response:
        region = response.headers.get("x-amz-bucket-region", "")
    return region if re.fullmatch(r"[a-z0-9-]+", region) else None


class WebStore(UrlStore):
    """A folder on a web server. fsspec lists it, and reads it if the responses are beyond obstore."""

    _is_odd = False

    @property
    def _fallback(self) -> RemoteStore:
        from zarr.storage.remote.fsspec_store import FsspecStore

        headers = self._recipe.client_options.get("default_headers")
        store = FsspecStore.from_url(self._recipe.location, {"headers": headers} if headers else {})
        assert isinstance(store._store, RemoteStore)
        return store._store

    def _check_encoding(self, encoding: str | None) -> None:
        if encoding not in (None, "identity"):
            raise NoLength("the response is compressed for the transfer")

    async def _fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        if not self._is_odd:
            try:
                return await super()._fetch(key, byte_range)
            except NoLength:
                self._is_odd = True
        return await self._fallback._fetch(key, byte_range)

    async def _stat(self, key: str) -> Stamp:
        try:
            return await super()._stat(key)
        except NoLength:
            return await self._fallback._stat(key)

    def _pages(self, folder: str) -> AsyncIterator[Page]:
        return self._fallback._pages(folder)

    async def _children(self, folder: str) -> Iterable[str]:
        return await self._fallback._children(folder)
