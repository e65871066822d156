"""The backends that URLs lead to. They make up for what obstore lacks."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractContextManager
from typing import Any
from urllib.parse import quote

from zarr.abc.store import ByteRequest, RangeByteRequest, as_folder
from zarr.settings import setting
from zarr.storage.remote.backend import Page
from zarr.storage.remote.cloud_options import Recipe
from zarr.storage.remote.connections import (
    Connector,
    bucket_url,
    connect,
    find_region,
    finds_credentials,
    join_url,
    provider_of,
    region_of,
    tls_context,
)
from zarr.storage.remote.credentials import AwsCredentials, signed_headers
from zarr.storage.remote.faults import Fault, RangeIgnored, RangeRefused
from zarr.storage.remote.fsspec_http import HttpBackend, proxy_for
from zarr.storage.remote.fsspec_store import http_backend
from zarr.storage.remote.obstore_backend import ObstoreBackend, OddAnswer, WrongRegion
from zarr.storage.remote.stamps import Stamp
from zarr.typedefs import BytesLike

# The codes of the 400 with which S3 turns away requests for a bucket in an opt-in region. A HEAD has none.
_REGION_CODES = ("", "IllegalLocationConstraintException", "AuthorizationHeaderMalformed")


def _http_client(url: str, options: dict[str, Any]) -> HttpBackend:
    if proxy := proxy_for(url):
        options = {**options, "proxy": proxy}
    return http_backend(url, options)


class UrlBackend(ObstoreBackend):
    """A bucket, opened by its URL. Once obstore cannot make sense of an answer, fsspec's client reads."""

    def __init__(self, recipe: Recipe, *, read_only: bool = False) -> None:
        self._read_only = read_only
        self._recipe, self._start = recipe, as_folder(recipe.folder)
        self._reader: HttpBackend | None = None
        self._connect()
        with self._connector.client() as client:
            self._describe(client, recipe.service)
        is_web = recipe.service == "HTTPStore"
        self.url = join_url(self.url, recipe.folder) if is_web else f"{self.url}/{recipe.folder}".rstrip("/")

    def _connect(self) -> None:
        if self._recipe.may_be_anonymous and not finds_credentials(self._recipe):
            self._recipe = self._recipe.anonymous()
        self._connector, self._uploader = connect(self._recipe), connect(self._recipe, for_uploads=True)
        vars(self).pop("store", None)

    @functools.cached_property
    def store(self) -> Any:
        """An obstore store for the same folder. The requests of this store go through a shared one."""
        return self._connector.new_store(self._recipe.folder)

    def _client_to_pickle(self, name: str) -> Connector:
        return self._uploader if name.startswith("put") else self._connector

    def _client(self, name: str) -> AbstractContextManager[Any]:
        return self._client_to_pickle(name).client()

    def is_absent(self, fault: Fault) -> bool:
        if fault.status == 403 and fault.code in ("", "AccessDenied") and self._read_only:
            return bool(setting("storage", "forbidden_is_absent"))
        return super().is_absent(fault)

    # Regions

    async def _call(self, name: str, *args: Any) -> Any:
        used = self._connector
        try:
            return await super()._call(name, *args)
        except Fault as fault:
            if not await self._follow_region(fault, used):
                raise
        return await super()._call(name, *args)

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        used, began = self._connector, False
        try:
            async for page in super().pages(folder):
                began = True
                yield page
        except Fault as fault:
            if began or not await self._follow_region(fault, used):
                raise
            async for page in super().pages(folder):
                yield page

    async def _follow_region(self, fault: Fault, used: Connector) -> bool:
        """If a fault may mean so, ask S3 where the bucket is, as boto does. True if it has moved."""
        suspect = isinstance(fault, WrongRegion) or (fault.status == 400 and fault.code in _REGION_CODES)
        if self.service != "S3Store" or not suspect:
            return False
        if self._connector is used:
            if isinstance(fault, WrongRegion) or region_of(self._recipe) is None:
                await asyncio.to_thread(find_region, self._recipe)
            self._connect()
        return self._connector is not used

    # Answers that obstore does not take

    def _new_reader(self) -> HttpBackend | None:
        """A plain client for the same place. None where we cannot sign its requests."""
        recipe, config = self._recipe, self._recipe.config
        anonymous = "skip_signature" in config
        if self.service == "GCSStore" and anonymous:
            endpoint = config.get("base_url", "https://storage.googleapis.com")
        elif self.service == "S3Store" and "endpoint" in config:
            endpoint = config["endpoint"]
        else:
            return None
        # In a bucket, values are the stored bytes, whatever their Content-Encoding.
        options = {"encoded": True, "client_kwargs": {"auto_decompress": False}}
        reader = _http_client(
            f"{bucket_url(recipe, endpoint)}/{quote(recipe.folder)}", options | {"ssl": tls_context(recipe)}
        )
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

    async def fetch(self, key: str, byte_range: ByteRequest | None) -> tuple[BytesLike, Stamp]:
        fetch = super().fetch if self._reader is None else self._reader.fetch
        try:
            return await fetch(key, byte_range)
        except OddAnswer as fault:
            return await self._reader_after(fault).fetch(key, byte_range)

    async def stat(self, key: str) -> Stamp:
        stat = super().stat if self._reader is None else self._reader.stat
        try:
            return await stat(key)
        except OddAnswer as fault:
            return await self._reader_after(fault).stat(key)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "store": None, "_connector": None, "_uploader": None, "_reader": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()


class S3HostBackend(UrlBackend):
    """A path on an S3 host, whose first name is either the bucket or a folder of a virtual-hosted one.

    Only a listing differs between the two. A virtual-hosted bucket takes it for a read of that name.
    """

    _hosted: UrlBackend | None = None

    def __init__(self, recipe: Recipe, *, read_only: bool = False) -> None:
        super().__init__(recipe, read_only=read_only)
        self.batch = 1

    def _hosted_after(self, fault: Fault) -> UrlBackend:
        if fault.code != "NoSuchKey":
            raise fault
        self._hosted = UrlBackend(self._recipe.virtual_hosted(self._recipe.location))
        return self._hosted

    async def pages(self, folder: str) -> AsyncIterator[Page]:
        pages = super().pages if self._hosted is None else self._hosted.pages
        try:
            async for page in pages(folder):
                yield page
        except Fault as fault:
            async for page in self._hosted_after(fault).pages(folder):
                yield page

    async def children(self, folder: str) -> Iterable[str]:
        children = super().children if self._hosted is None else self._hosted.children
        try:
            return await children(folder)
        except Fault as fault:
            return await self._hosted_after(fault).children(folder)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_hosted": None}


class WebBackend(UrlBackend):
    """A folder on a web server. fsspec's client lists it."""

    def _new_reader(self) -> HttpBackend:
        headers = self._recipe.client_options.get("default_headers")
        url = join_url(self._recipe.location, self._recipe.folder)
        return _http_client(url, {"headers": headers} if headers else {})

    def _check_encoding(self, encoding: str | None) -> None:
        if encoding not in (None, "identity"):
            raise OddAnswer("the response is compressed for the transfer")

    async def stat(self, key: str) -> Stamp:
        try:
            return await super().stat(key)
        except Fault as fault:
            # Not every server takes HEAD, and a signed URL is good for one method only.
            if fault.status not in (403, 405, 501):
                raise
        try:
            stamp = (await self.fetch(key, RangeByteRequest(0, 1)))[1]
        except (RangeIgnored, RangeRefused):
            stamp = Stamp()
        return (await self.fetch(key, None))[1] if stamp.size is None else stamp

    def pages(self, folder: str) -> AsyncIterator[Page]:
        return self._new_reader().pages(folder)

    async def children(self, folder: str) -> Iterable[str]:
        return await self._new_reader().children(folder)


def backend_for(recipe: Recipe, *, read_only: bool) -> UrlBackend:
    """The backend that a recipe describes."""
    if recipe.service == "HTTPStore":
        return WebBackend(recipe, read_only=read_only)
    return (S3HostBackend if recipe.may_be_virtual_hosted else UrlBackend)(recipe, read_only=read_only)
