"""Which store opens a URL: obstore where it can do all that is asked, and otherwise fsspec."""

from __future__ import annotations

import importlib
import importlib.util
from typing import Any
from urllib.parse import urlsplit

from zarr.abc.store import Store
from zarr.storage import managed
from zarr.storage.remote.cloud_options import TRANSLATORS, NeedsFsspec, Recipe
from zarr.storage.remote.faults import without_secrets
from zarr.storage.remote.fsspec_store import FsspecStore
from zarr.storage.remote.url_stores import UrlStore, WebStore


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def store_from_url(url: str, options: dict[str, Any], *, read_only: bool) -> Store:
    """The store at a URL. `options` are those of the protocol's fsspec file system.

    Raises ImportError if the URL, or an option, needs a package that is not installed.
    """
    scheme = url.partition("://")[0].lower()
    if scheme == "memory" and not options:
        name, path = managed.split_url(url)
        if managed.is_in_use(name) or not _is_installed("fsspec"):
            return managed.ManagedMemoryStore(name, path=path, read_only=read_only)
    if scheme in TRANSLATORS and not FsspecStore.is_chained(url) and _is_installed("obstore"):
        package = TRANSLATORS[scheme][1]
        try:
            recipe = translate(url, options)
        except NeedsFsspec as need:
            if not _is_installed(package):
                raise ModuleNotFoundError(
                    f"Opening {without_secrets(url)} with {need} needs {package}. "
                    f"Install it with: pip install {package}",
                    name=package,
                ) from None
        else:
            if not (recipe.guesses_credentials and _is_installed(package)):
                return (WebStore if recipe.service == "HTTPStore" else UrlStore)(recipe, read_only=read_only)
    return FsspecStore.from_url(url, options, read_only=read_only)


def translate(url: str, options: dict[str, Any]) -> Recipe:
    """obstore's configuration for a URL. Raises NeedsFsspec if any option would be lost."""
    parts = urlsplit(url)
    rest = {**_configured(parts.scheme), **options}
    # This one says how fsspec is to be called, not what it is to do.
    rest.pop("asynchronous", None)
    recipe = TRANSLATORS[parts.scheme][0](parts, rest)
    if rest:
        raise NeedsFsspec(f"the options {sorted(rest)}")
    return recipe


def _configured(scheme: str) -> dict[str, Any]:
    """The defaults that fsspec's own files and FSSPEC_* variables give this protocol, by any of its names."""
    if not _is_installed("fsspec"):
        return {}
    defaults = importlib.import_module("fsspec.config").conf
    names = [name for name, route in TRANSLATORS.items() if route == TRANSLATORS[scheme]]
    return {option: value for name in names for option, value in defaults.get(name, {}).items()}
