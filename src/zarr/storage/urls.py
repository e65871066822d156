"""Which store opens a URL. That depends on the URL and its options, and never on what is installed.

obstore serves S3, GCS, Azure and HTTP, unless an option is one that only fsspec's package has. fsspec serves
all other schemes.
"""

from __future__ import annotations

import contextlib
import difflib
import importlib.util
import re
from typing import Any
from urllib.parse import unquote

from zarr.abc.store import RangeByteRequest, Store
from zarr.storage import managed
from zarr.storage.local_paths import paths_into_archives
from zarr.storage.path import StorePath
from zarr.storage.remote.cloud_options import TRANSLATORS, NeedsFsspec, translate
from zarr.storage.remote.faults import without_secrets
from zarr.storage.remote.fsspec_store import FsspecStore
from zarr.storage.remote.url_store import UrlStore
from zarr.typedefs import AccessModeLiteral


class UnknownScheme(ValueError):
    """Nothing opens URLs of this kind."""


async def open_url(url: str, options: dict[str, Any], mode: AccessModeLiteral | None) -> StorePath:
    """The place at a URL: a folder or, if it is named like one and is one, a zip archive or a path in it."""
    base, mark, query = url.partition("?")
    scheme, sign, rest = base.partition("://")
    host, _, path = rest.partition("/")
    is_web = scheme.lower() in ("http", "https")
    for name, inside in (
        paths_into_archives(f"{path}/") if scheme.lower() in TRANSLATORS and "::" not in path else ()
    ):
        place, start = file_at(f"{scheme}{sign}{host}/{name}{mark}{query}", options), None
        await place.ready()
        with contextlib.suppress(PermissionError):
            start = await place.get(byte_range=RangeByteRequest(0, 2))
        is_archive = start is not None and start.to_bytes() == b"PK"
        if is_archive or (name == path and name.lower().endswith(".ozx") and mode in ("a", "w", "w-")):
            return StorePath(await open_archive(place, mode), unquote(inside) if is_web else inside)
    return StorePath(store_from_url(url, options, read_only=mode == "r"))


def file_at(url: str, options: dict[str, Any]) -> StorePath:
    """The file at a URL, as a key of its folder, for reading."""
    is_web = url.lower().startswith(("http:", "https:"))
    base, mark, query = url.partition("?") if is_web else (url, "", "")
    folder, _, name = base.rpartition("/")
    if folder.endswith(":/") or not name:
        raise ValueError(f"{without_secrets(url)} is a folder. Give the URL of the archive itself.")
    store = store_from_url(folder + mark + query, options, read_only=True)
    return StorePath(store, unquote(name) if is_web else name)


async def open_archive(place: StorePath, mode: AccessModeLiteral | None) -> Store:
    """The zip archive that is stored at a place. Raises ValueError if the mode is to write."""
    from zarr.storage.zip.remote import RemoteZipStore

    if mode not in (None, "r"):
        raise ValueError(
            f"The archive {place} can only be read, and the mode is {mode!r}. Pass mode='r', or write "
            "a local archive and upload that."
        )
    return RemoteZipStore(place)


def _check_scheme(scheme: str) -> None:
    known = [*TRANSLATORS, "file", "memory"]
    if scheme in known or _fsspec_knows(scheme):
        return
    similar = difflib.get_close_matches(scheme, known, 1, 0.7)
    advice = f"Did you mean '{similar[0]}://'?" if similar else "Install the fsspec package that adds it."
    raise UnknownScheme(f"Unknown URL scheme '{scheme}://'. {advice}")


def _fsspec_knows(scheme: str) -> bool:
    import fsspec

    return scheme in fsspec.registry or scheme in fsspec.available_protocols()


def store_from_url(url: str, options: dict[str, Any], *, read_only: bool) -> Store:
    """The store at a URL. `options` are those of the protocol's fsspec file system.

    Raises ImportError if the URL, or an option, needs a package that is not installed.
    """
    scheme = url.partition("://")[0].lower()
    if not FsspecStore.is_chained(url):
        _check_scheme(scheme)
    if scheme == "memory" and not options:
        name, path = managed.split_url(url)
        if managed.is_in_use(name):
            return managed.ManagedMemoryStore(name, path=path, read_only=read_only)
    if scheme in TRANSLATORS and not FsspecStore.is_chained(url):
        try:
            recipe = translate(url, options)
        except NeedsFsspec as need:
            if importlib.util.find_spec(package := TRANSLATORS[scheme][1]) is None:
                raise ModuleNotFoundError(
                    f"Opening {without_secrets(url)} with {need} needs {package}. "
                    f"Install it with: pip install {package}",
                    name=package,
                ) from None
        else:
            return UrlStore(recipe, read_only=read_only)
    if hosted := re.fullmatch(r"s3\+(https?://[^/]+)/*(.*)", url):
        if not hosted[2]:
            raise ValueError(
                f"{without_secrets(url)} names no bucket, which s3fs needs. Pass only the options "
                "that obstore takes, or use 's3://bucket' with an 'endpoint_url'."
            )
        url, options = f"s3://{hosted[2]}", {**options, "endpoint_url": hosted[1]}
    return FsspecStore.from_url(url, options, read_only=read_only)
