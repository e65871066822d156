"""A store on any fsspec file system."""

from __future__ import annotations

import re
from typing import Any, Self

from zarr.abc.buffer import Buffer
from zarr.abc.store import Store
from zarr.abc.traits import Traits, overrides
from zarr.registry import require
from zarr.runtime.concurrent import concurrency
from zarr.storage.local.store import LocalStore
from zarr.storage.remote.faults import without_secrets
from zarr.storage.remote.fsspec_backend import FsspecBackend, is_a
from zarr.storage.remote.fsspec_gcs import GcsBackend
from zarr.storage.remote.fsspec_http import HttpBackend, new_session
from zarr.storage.remote.fsspec_s3 import S3Backend
from zarr.storage.remote.store import RemoteStore
from zarr.storage.wrapper import WrapperStore

Errors = tuple[type[Exception], ...]

ALLOWED_EXCEPTIONS: Errors = (FileNotFoundError, IsADirectoryError, NotADirectoryError)


def _unwrapped(fs: Any, path: str) -> tuple[Any, str]:
    """The file system behind wrappers that add nothing, and the folder as that one spells it."""
    if is_a(fs, "AsyncFileSystemWrapper"):
        return _unwrapped(fs.sync_fs, path)
    if type(fs).__name__ == "DirFileSystem":
        return _unwrapped(fs.fs, fs._join(path.strip("/")))
    return fs, fs._strip_protocol(path)


def _is_local(fs: Any) -> bool:
    from fsspec.implementations.local import LocalFileSystem

    return type(fs) is LocalFileSystem


def _backend(fs: Any, root: str, absent: Errors) -> FsspecBackend:
    """The backend that makes the most of a file system."""
    if is_a(fs, "S3FileSystem") and hasattr(fs, "_call_s3"):
        return S3Backend(fs, root, absent)
    if is_a(fs, "GCSFileSystem"):
        return GcsBackend(fs, root, absent)
    if is_a(fs, "HTTPFileSystem") and fs.async_impl:
        return HttpBackend(fs, root, absent)
    backend = FsspecBackend(fs, root, absent)
    if is_a(fs, "CachingFileSystem") and not _is_local((origin := _unwrapped(fs.fs, root))[0]):
        backend.origin = _backend(*origin, absent)
    return backend


def _inner_store(fs: Any, path: str, absent: Errors, read_only: bool) -> Store:
    fs, root = _unwrapped(fs, path)
    if _is_local(fs):
        return LocalStore(root, read_only=read_only)
    return RemoteStore(_backend(fs, root, absent), read_only=read_only)


def http_backend(url: str, options: dict[str, Any]) -> HttpBackend:
    """Requests to a folder on a web server, with the options of fsspec's HTTP."""
    import fsspec

    require("aiohttp", "remote", f"Listing or reading {without_secrets(url)}")
    fs, root = fsspec.url_to_fs(url, **_with_defaults(url, options))
    return HttpBackend(fs, root, ALLOWED_EXCEPTIONS)


def _with_defaults(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """`options`, and enough connections for all the requests that may be in flight."""
    scheme = "" if FsspecStore.is_chained(url) else url.partition("://")[0]
    if scheme in ("http", "https"):
        return {"get_client": new_session, **options}
    if scheme in ("s3", "s3a"):
        from fsspec.config import conf

        configured = conf.get("s3", {})
        given = options.get("config_kwargs") or configured.get("config_kwargs") or {}
        return {**options, "config_kwargs": {"max_pool_connections": concurrency(), **given}}
    if (options.get("remote_options") or {}).get("asynchronous"):
        # A reference file system must be of the same kind as those that it refers to.
        return {"asynchronous": True, **options}
    return options


class FsspecStore(WrapperStore[Store]):
    """A folder of an fsspec file system, blocking or async, for use from any event loop or forked child.

    A local folder is as quick, and as safe for concurrent writers, as with LocalStore. On S3 and GCS, writers
    exclude each other by conditional puts. Elsewhere, they take leases.

    Args:
        fs: The file system.
        read_only: Refuse every change with a ValueError.
        path: The folder.
        allowed_exceptions: The file system's errors that mean that a key is absent.

    Raises:
        TypeError: `fs` is not a file system.
    """

    def __init__(
        self,
        fs: Any,
        read_only: bool = False,
        path: str = "/",
        allowed_exceptions: Errors = ALLOWED_EXCEPTIONS,
    ) -> None:
        if not is_a(fs, "AbstractFileSystem"):
            raise TypeError(
                f"FsspecStore takes a file system, got a {type(fs).__name__}. For a URL, use from_url."
            )
        self.fs, self.path, self.allowed_exceptions = fs, path, allowed_exceptions
        super().__init__(_inner_store(fs, path, tuple(allowed_exceptions), read_only))

    @staticmethod
    def is_chained(url: str) -> bool:
        """Whether a URL has several parts, as in "zip::s3://bucket/a.zip"."""
        return "::" in re.sub(r"\[[\da-fA-F:]+\]|\?.*", "", url)

    @classmethod
    def from_url(
        cls,
        url: str,
        storage_options: dict[str, Any] | None = None,
        read_only: bool = False,
        allowed_exceptions: Errors = ALLOWED_EXCEPTIONS,
    ) -> Self:
        """The store at a path, a URL or a chain of URLs. `storage_options` go to the file system."""
        import fsspec

        fs, path = fsspec.url_to_fs(url, **_with_defaults(str(url), dict(storage_options or {})))
        return cls(fs, read_only=read_only, path=path, allowed_exceptions=allowed_exceptions)

    @classmethod
    def from_mapper(
        cls, fs_map: Any, read_only: bool = False, allowed_exceptions: Errors = ALLOWED_EXCEPTIONS
    ) -> Self:
        """The store for what `fsspec.get_mapper` returns."""
        return cls(fs_map.fs, read_only=read_only, path=fs_map.root, allowed_exceptions=allowed_exceptions)

    @classmethod
    def from_upath(
        cls, upath: Any, read_only: bool = False, allowed_exceptions: Errors = ALLOWED_EXCEPTIONS
    ) -> Self:
        """The store for a `upath.UPath`, with its storage options."""
        return cls(upath.fs, read_only=read_only, path=upath.path, allowed_exceptions=allowed_exceptions)

    @classmethod
    async def open(cls, *args: Any, **kwargs: Any) -> Self:
        """Construct a store and open it."""
        store = cls(*args, **kwargs)
        await store._open()
        return store

    async def _open(self) -> None:
        # The inner store's `_open` is skipped, since it may refuse a folder that does not exist yet.
        await Store._open(self)

    async def _ensure_open(self) -> None:
        await Store._ensure_open(self)

    @property
    def _read_only(self) -> bool:
        return self._store._read_only

    @_read_only.setter
    def _read_only(self, value: bool) -> None:
        self._store._read_only = value

    def with_read_only(self, read_only: bool = False) -> Self:
        return self._with_store(_inner_store(self.fs, self.path, tuple(self.allowed_exceptions), read_only))

    @property
    def traits(self) -> Traits:
        return super().traits if overrides(self) else self._store.traits

    async def set(self, key: str, value: Buffer, byte_range: tuple[int, int] | None = None) -> None:
        """Store a value. Raises ValueError for a `byte_range`: values are replaced whole."""
        if byte_range is not None:
            raise ValueError(f"Cannot write a part of {key!r} in {self}. Pass the whole value.")
        await super().set(key, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_store": self.read_only}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._store = _inner_store(self.fs, self.path, tuple(self.allowed_exceptions), state["_store"])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, type(self)):
            return False
        return (self.path, self.read_only) == (other.path, other.read_only) and _same(self.fs, other.fs)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}({type(self.fs).__name__}, {without_secrets(self.path)})>"

    __str__ = __repr__


def _same(one: Any, other: Any) -> bool:
    """Whether two file systems were made alike. Their own `==` also compares threads and processes."""
    return one is other or one.__reduce__() == other.__reduce__()
