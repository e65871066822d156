"""The obstore store for a recipe: one for each bucket or web server, with its options and credentials."""

from __future__ import annotations

import functools
import os
import re
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from zarr.settings import setting
from zarr.storage.remote.backend import FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS
from zarr.storage.remote.cloud_options import UNESCAPED, Recipe
from zarr.storage.remote.credentials import NoCredentials, aws_files, google_file
from zarr.storage.remote.faults import without_secrets
from zarr.storage.remote.obstore_state import obstore_state
from zarr.storage.remote.services import services

# obstore's own limit, of 30 s for a whole request, is too short for a large shard on a slow line.
_LONGEST_REQUEST = timedelta(hours=1)
# A search for credentials that found none holds so long: asking for an absent metadata server takes seconds.
_SEARCH_SECONDS = 300
_VARIABLES = re.compile(r"AWS_|GOOGLE_|AZURE_|SSL_|.*_PROXY$", re.IGNORECASE)
_S3_KEYS = {"access_key_id", "secret_access_key"}


class Connector:
    """Makes an obstore store, and again if that was dropped to close its connections. It unpickles as one."""

    def __init__(self, make: Callable[..., Any], location: str, arguments: dict[str, Any]) -> None:
        self._make, self._location, self._arguments = make, location, arguments

    def client(self) -> AbstractContextManager[Any]:
        """The shared store, for one request. Raises ValueError if obstore refuses the options."""
        return obstore_state.clients.use(self, Connector.new_store)

    def new_store(self, folder: str = "") -> Any:
        """A store with connections of its own. Raises ValueError if obstore refuses the options."""
        if "://" in self._location:
            make = functools.partial(self._make, join_url(self._location, folder), **self._arguments)
        else:
            make = functools.partial(self._make, self._location, prefix=folder or None, **self._arguments)
        try:
            store = make()
        except Exception as error:
            reason = str(error).partition("\n")[0]
        else:
            # obstore cannot load its own pickle of `aws_endpoint_url_s3`.
            store.__reduce_ex__ = lambda _: (make, ())
            return store
        for value in self._arguments.values():
            reason = reason.replace(value, "...") if isinstance(value, str) and len(value) > 7 else reason
        raise ValueError(
            without_secrets(f"Cannot open {self._location}: {reason}. Check the storage_options.")
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(self._make, self._location, **self._arguments), ()


def join_url(url: str, folder: str) -> str:
    """The URL of a folder below a URL, which may have a query."""
    parts = urlsplit(url)
    return parts._replace(path=f"{parts.path}/{quote(folder, UNESCAPED)}".rstrip("/")).geturl()


def connect(recipe: Recipe, *, for_uploads: bool = False) -> Connector:
    """While all that goes into an obstore store is the same, so is the result, whatever the folder."""
    config, client_options = dict(recipe.config), {**recipe.client_options, "timeout": _LONGEST_REQUEST}
    if recipe.service == "S3Store" and (region := region_of(recipe)):
        config["region"] = region
    if recipe.service == "S3Store" and "endpoint" in config:
        # Otherwise the variable of this name would outweigh the endpoint.
        config["aws_endpoint_url_s3"] = config["endpoint"]
    if recipe.ca_bundle:
        client_options["root_certificate"] = Path(recipe.ca_bundle).expanduser().read_bytes()
    if not for_uploads:
        # This timeout runs until the response starts, so it would end a long upload.
        client_options["read_timeout"] = timedelta(seconds=setting("storage", "timeout"))
    backoff = {
        "init_backoff": timedelta(seconds=FIRST_PAUSE_SECONDS),
        "max_backoff": timedelta(seconds=LONGEST_PAUSE_SECONDS),
    }
    retry_config = {"max_retries": setting("storage", "retries"), "backoff": backoff}
    arguments = {**config, "client_options": client_options, "retry_config": retry_config}
    return _connect(
        recipe.service, recipe.location, _Arguments(arguments), recipe.lookup, _surroundings(recipe)
    )


class _Arguments(dict[str, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self))


@functools.lru_cache(256)
def _connect(
    service: str, location: str, arguments: _Arguments, lookup: Any, surroundings: object
) -> Connector:
    import obstore.store

    store_class = getattr(obstore.store, service)
    provider = _provider(service, arguments, lookup, surroundings)
    return Connector(
        store_class, location, {**arguments, **({"credential_provider": provider} if provider else {})}
    )


def provider_of(recipe: Recipe) -> Any:
    """What gives obstore the credentials, or None if it is to find them by itself."""
    return _provider(recipe.service, recipe.config, recipe.lookup, _surroundings(recipe))


def _provider(service: str, config: dict[str, Any], lookup: Any, surroundings: object) -> Any:
    if lookup is not None:
        return _look_up(lookup, surroundings)
    # With a provider, obstore leaves the machine's credentials alone: it would choke on malformed ones, ask
    # a metadata server before an anonymous put, and send another key's session token.
    fixed: Any = functools.partial(dict, expires_at=None)
    if service == "GCSStore" and "skip_signature" in config:
        return functools.partial(fixed, token="")
    if service == "S3Store" and ("skip_signature" in config or config.keys() >= _S3_KEYS):
        keys = {name: config.get(name, "") for name in _S3_KEYS}
        return functools.partial(fixed, **keys, token=config.get("session_token"))
    return None


@functools.lru_cache(32)
def _look_up(lookup: tuple[Any, ...], surroundings: object) -> Any:
    kind, *arguments = lookup
    return kind(*arguments)


def finds_credentials(recipe: Recipe) -> bool:
    """Whether a recipe's lookup finds credentials. Raises PermissionError if they are unusable."""
    return _finds_credentials(recipe.lookup, _surroundings(recipe), time.monotonic() // _SEARCH_SECONDS)


@functools.lru_cache(32)
def _finds_credentials(lookup: tuple[Any, ...], surroundings: object, period: float) -> bool:
    try:
        _look_up(lookup, surroundings)
    except NoCredentials:
        return False
    return True


def _surroundings(recipe: Recipe) -> object:
    """The variables and the ages of the files that decide what a recipe leads to."""
    variables = tuple((name, os.environ[name]) for name in os.environ if _VARIABLES.match(name))
    files = (*aws_files(), google_file()) if recipe.lookup else ()
    return variables, tuple(os.stat(file).st_mtime_ns for file in files if os.path.isfile(file))


def region_of(recipe: Recipe) -> str | None:
    """The region that S3 has named for a bucket: "" if it named none, and None if it was not asked."""
    return services.regions.get((recipe.config.get("endpoint"), recipe.location))


def tls_context(recipe: Recipe) -> ssl.SSLContext:
    """For requests that obstore does not make."""
    bundle = recipe.ca_bundle and os.path.expanduser(recipe.ca_bundle)
    return _tls_context(bundle, bundle and os.stat(bundle).st_mtime_ns, _surroundings(recipe))


# fsspec shares a client, and its connections, only among those who pass the very same context.
@functools.lru_cache(32)
def _tls_context(bundle: str | None, *changes: object) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if bundle:
        context.load_verify_locations(bundle)
    return context


def bucket_url(recipe: Recipe, endpoint: str) -> str:
    """Where the bucket is on an endpoint."""
    return (
        endpoint if "virtual_hosted_style_request" in recipe.config else join_url(endpoint, recipe.location)
    )


def find_region(recipe: Recipe) -> None:
    """S3 names the region in its answer to HeadBucket, even when that is a refusal."""
    endpoint = recipe.config.get("endpoint")
    url = bucket_url(recipe, endpoint or "https://s3.amazonaws.com")
    request, timeout = urllib.request.Request(url, method="HEAD"), setting("storage", "timeout")
    try:
        response = urllib.request.urlopen(request, timeout=timeout, context=tls_context(recipe))
    except urllib.error.HTTPError as error:
        response = error
    except OSError:
        return
    with response:
        region = response.headers.get("x-amz-bucket-region", "")
    services.regions[endpoint, recipe.location] = region if re.fullmatch(r"[a-z0-9-]+", region) else ""
