"""The ObjectStores that URLs lead to. They make up for what obstore lacks."""

from __future__ import annotations

import asyncio
import dataclasses
import functools
from collections.abc import AsyncIterator, Iterable
from typing import Any
from urllib.parse import quote

from zarr.abc.store import ByteRequest, RangeByteRequest
from zarr.settings import setting
from zarr.storage.remote.cloud_options import Recipe
from zarr.storage.remote.connections import connect, find_region, provider_of, region_of, tls_context
from zarr.storage.remote.credentials import AwsCredentials, signed_headers
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused
from zarr.storage.remote.fsspec_http import HttpBackend
from zarr.storage.remote.fsspec_store import FsspecStore
from zarr.storage.remote.object_store import ObjectStore, OddAnswer, WrongRegion
from zarr.storage.remote.store import Page, Stamp
from zarr.typedefs import BytesLike

# The codes of the 400 with which S3 turns away requests for a bucket in an opt-in region. A HEAD has none.
_REGION_CODES = ("", "IllegalLocationConstraintException", "AuthorizationHeaderMalformed")


def _http_client(url: str, options: dict[str, Any]) -> HttpBackend:
    backend = FsspecStore.from_url(url, options)._store
    assert isinstance(backend, HttpBackend)
    return backend


class UrlStore(ObjectStore[Any]):
    """A bucket, opened by its URL. Once obstore cannot make sense of an answer, fsspec's client reads."""

    def __init__(self, recipe: Recipe, *, read_only: bool = False) -> None:
        super().__init__(connect(recipe), read_only=read_only)
        self._recipe = recipe
        self._uploader: Any = None
        self._reader: HttpBackend | None = None

    def _client(self, name: str) -> Any:
        if name != "put":
            return self.store
        if self._uploader is None:
            self._uploader = connect(self._recipe, for_uploads=True)
        return self._uploader

    def whole_bucket(self) -> UrlStore:
        """The store at the top of the same bucket."""
        url, options = self._recipe.passed
        config = {name: value for name, value in self._recipe.config.items() if name != "prefix"}
        top = "/".join(url.split("/")[:3])
        return UrlStore(dataclasses.replace(self._recipe, config=config, passed=(top, options)))

    def _is_absent(self, fault: Fault) -> bool:
        if fault.status == 403 and fault.code in ("", "AccessDenied") and self.read_only:
            return bool(setting("storage", "forbidden_is_absent"))
        return super()._is_absent(fault)

    # Regions

    async def _call(self, name: str, *args: Any) -> Any:
        used = self.store
        try:
            return await super()._call(name, *args)
        except Fault as fault:
            if not await self._follow_region(fault, used):
                raise
        return await super()._call(name, *args)

    async def _pages(self, folder: str) -> AsyncIterator[Page]:
        used, began = self.store, False
        try:
            async for page in super()._pages(folder):
                began = True
                yield page
        except Fault as fault:
            if began or not await self._follow_region(fault, used):
                raise
            async for page in super()._pages(folder):
                yield page

    async def _follow_region(self, fault: Fault, used: Any) -> bool:
        """If a fault may mean so, ask S3 where the bucket is, as boto does. True if the store has moved."""
        suspect = isinstance(fault, WrongRegion) or (fault.status == 400 and fault.code in _REGION_CODES)
        if self._service != "S3Store" or not suspect:
            return False
        if self.store is used:
            if isinstance(fault, WrongRegion) or region_of(self._recipe) is None:
                await asyncio.to_thread(find_region, self._recipe)
            self.store, self._uploader = connect(self._recipe), None
        return self.store is not used

    # Answers that obstore does not take

    def _new_reader(self) -> HttpBackend | None:
        """A plain client for the same place. None where we cannot sign its requests."""
        recipe, config = self._recipe, self._recipe.config
        path, anonymous = quote(f"{recipe.location}/{config.get('prefix', '')}"), "skip_signature" in config
        if self._service == "GCSStore" and anonymous:
            endpoint = config.get("base_url", "https://storage.googleapis.com")
        elif self._service == "S3Store" and "endpoint" in config:
            endpoint = config["endpoint"]
        else:
            return None
        # In a bucket, values are the stored bytes, whatever their Content-Encoding.
        options = {"encoded": True, "client_kwargs": {"auto_decompress": False}}
        reader = _http_client(f"{endpoint}/{path}", options | {"ssl": tls_context(recipe)})
        if not anonymous:
            region = region_of(recipe) or config.get("region", "us-east-1")
            payer = {"x-amz-request-payer": "requester"} if "request_payer" in config else {}
            provider = provider_of(recipe) or AwsCredentials(None)
            reader.sign = functools.partial(signed_headers, provider, region, payer)
        return reader

    def _reader_after(self, fault: OddAnswer) -> HttpBackend:
        self._reader = self._reader or self._new_reader()
        if self._reader is None:
            raise fault
        return self._reader

    async def _fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        fetch = super()._fetch if self._reader is None else self._reader._fetch
        try:
            return await fetch(key, byte_range)
        except OddAnswer as fault:
            return await self._reader_after(fault)._fetch(key, byte_range)

    async def _stat(self, key: str) -> Stamp:
        stat = super()._stat if self._reader is None else self._reader._stat
        try:
            return await stat(key)
        except OddAnswer as fault:
            return await self._reader_after(fault)._stat(key)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "store": None, "_uploader": None, "_reader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, store=connect(state["_recipe"]))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UrlStore) and (self.read_only, self._recipe) == (
            other.read_only,
            other._recipe,
        )


class WebStore(UrlStore):
    """A folder on a web server. fsspec's client lists it."""

    def _new_reader(self) -> HttpBackend:
        headers = self._recipe.client_options.get("default_headers")
        return _http_client(self._recipe.location, {"headers": headers} if headers else {})

    def _check_encoding(self, encoding: str | None) -> None:
        if encoding not in (None, "identity"):
            raise OddAnswer("the response is compressed for the transfer")

    async def _stat(self, key: str) -> Stamp:
        try:
            return await super()._stat(key)
        except Fault as fault:
            # Not every server takes HEAD, and a signed URL is good for one method only.
            if fault.status not in (403, 405, 501):
                raise
        try:
            stamp = (await self._fetch(key, RangeByteRequest(0, 1)))[1]
        except (RangeIgnored, RangeRefused):
            stamp = Stamp()
        return (await self._fetch(key, None))[1] if stamp.size is None else stamp

    def _pages(self, folder: str) -> AsyncIterator[Page]:
        return self._new_reader()._pages(folder)

    async def _children(self, folder: str) -> Iterable[str]:
        return await self._new_reader()._children(folder)
