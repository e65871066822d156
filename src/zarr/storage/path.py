"""A place in a store, and the rules for keys and node paths."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import PurePath
from typing import Any, ClassVar, Self, TypeVar, get_args

from zarr.abc.buffer import Buffer, BufferPrototype, default_buffer_prototype
from zarr.abc.direct import DirectAccess
from zarr.abc.store import ByteRequest, Change, Store, SupportsDeleteSync, SupportsGetSync, SupportsSetSync
from zarr.buffer import cpu
from zarr.runtime import driver
from zarr.runtime.concurrent import map_concurrently
from zarr.settings import MAX_METADATA_BYTES
from zarr.typedefs import AccessModeLiteral, BytesLike, ZarrFormat

T = TypeVar("T")

# The file that marks unfinished work at a place. `zarr.copy` also records its progress there.
RECORD = ".zarr-unfinished"
# The files of which one makes a folder a node.
NODE_FILES = frozenset({"zarr.json", ".zarray", ".zgroup"})
# Most paths: no segment is empty, starts with a dot, or has a backslash.
_is_normal = re.compile(r"[^./\\][^/\\]*(?:/[^./\\][^/\\]*)*").fullmatch


class UnstorableKey(ValueError):
    """The store cannot have a key of this name, so there is no such node either."""


def check_key(key: str) -> str:
    """`key`, if it stays inside a store. Raises ValueError otherwise."""
    if key.startswith(("/", "\\")) or (".." in key and ".." in key.replace("\\", "/").split("/")):
        raise ValueError(f"The key {key!r} would leave the store. Use a relative key without '..'.")
    return key


def normalize_path(path: str | bytes | PurePath | None) -> str:
    """A node's path, with single forward slashes and none at the ends. Raises ValueError for '.' and '..'."""
    if path is None:
        return ""
    if type(path) is str and _is_normal(path):
        return path
    if not isinstance(path, str | bytes | PurePath):
        raise TypeError(f"A path must be a string, got {path!r}.")
    text = path.decode() if isinstance(path, bytes) else str(path)
    segments = [segment for segment in text.replace("\\", "/").split("/") if segment]
    if "." in segments or ".." in segments:
        raise ValueError(f"The path {text!r} is invalid: it contains '.' or '..' segments. Spell it out.")
    return "/".join(segments)


def parents(path: str) -> list[str]:
    """The paths of the groups above a node, from the root down."""
    segments = path.split("/") if path else []
    return ["/".join(segments[:depth]) for depth in range(len(segments))]


class StorePath:
    """A store, and a key or folder in it. `/` leads further down."""

    store: Store
    path: str
    # The format that the last stage of a URL pipeline asked for, if that led here.
    zarr_format: ZarrFormat | None = None

    def __init__(self, store: Store, path: str = "") -> None:
        self.store = store
        self.path = normalize_path(path)

    @classmethod
    async def open(cls, store: Store, path: str, mode: AccessModeLiteral | None = None) -> Self:
        """Open the store for a mode. Nothing is deleted, not even for "w".

        Raises:
            ValueError: The mode is unknown, or needs to write to a read-only store.
            FileExistsError: The mode is "w-" and the path holds data.
        """
        if mode is not None and mode not in get_args(AccessModeLiteral):
            raise ValueError(f"Invalid mode {mode!r}. Expected one of {get_args(AccessModeLiteral)}.")
        if store.read_only and mode not in (None, "r"):
            raise ValueError(f"Store is read-only but mode is {mode!r}. Use mode 'r', or a writable store.")
        if mode == "r" and not store.read_only:
            try:
                store = store.with_read_only(True)
            except NotImplementedError as error:
                message = f"Store is not read-only but mode is 'r', and {store} cannot make a read-only twin."
                raise ValueError(f"{message} Pass a read-only store.") from error
        self = cls(store, path)
        await self.ready()
        await store._ensure_open()
        if mode == "w-" and not await self.is_empty():
            raise FileExistsError(f"Cannot create {self} with mode 'w-': it holds data. Use 'w' or 'a'.")
        return self

    @property
    def read_only(self) -> bool:
        """Whether the store refuses changes."""
        return self.store.read_only

    def format_for(self, asked: ZarrFormat | None) -> ZarrFormat | None:
        """The format that an argument or the URL pipeline asks for. Raises ValueError if they differ."""
        if asked and self.zarr_format and asked != self.zarr_format:
            raise ValueError(
                f"zarr_format={asked} conflicts with the stage 'zarr{self.zarr_format}:' of the URL of "
                f"{self}. Pass zarr_format={self.zarr_format}, or change the stage."
            )
        return self.zarr_format or asked

    async def ready(self) -> None:
        """Move the awaiting coroutine to an event loop, if the store needs one."""
        if self.store.traits.blocking is None:
            await driver.use_loop()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block for the result of a coroutine that uses this store."""
        return driver.sync(coroutine) if self.store.traits.blocking is None else driver.run(coroutine)

    async def get(
        self, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """The value or a range of it, or None if it is absent."""
        prototype = prototype or default_buffer_prototype()
        return await self.store.get(self.path, prototype=prototype, byte_range=byte_range)

    async def get_bytes(self) -> BytesLike | None:
        """A metadata document's bytes, or None. Where that is free, they end just past the size limit."""
        if (direct := self.store.traits.blocking) is not None:
            return await driver.offload(read_document, direct, self.path)
        value = None if self._is_foreign_to_store else await self.get(cpu.buffer_prototype)
        return None if value is None else value.as_buffer_like()

    @property
    def _is_foreign_to_store(self) -> bool:
        """A store that indexes its own nodes has no RECORD, and Icechunk 1 raises if it is asked for one."""
        return self.path.endswith(RECORD) and not self.store.supports_consolidated_metadata

    async def get_json(self, *, byte_range: ByteRequest | None = None) -> Any:
        """The value parsed as JSON, or None if it is absent."""
        value = await self.get(cpu.buffer_prototype, byte_range)
        return None if value is None else json.loads(value.to_bytes())

    async def set(self, value: Buffer) -> None:
        """Store a value."""
        await self.store.set(self.path, value)

    async def set_bytes(self, data: BytesLike) -> None:
        """Store bytes that are on the host."""
        await self.set(cpu.Buffer.from_bytes(data))

    async def set_if_not_exists(self, default: Buffer) -> None:
        """Store a value unless there is one."""
        await self.store.set_if_not_exists(self.path, default)

    async def update(self, change: Change, *, exclusive: bool = False) -> None:
        """Change the value atomically, in host memory. See `Store.update`."""
        await self.store.update(self.path, change, cpu.buffer_prototype, exclusive=exclusive)

    # Set by `zarr.nodes.replacing.removal`, which also takes a node out of consolidated metadata.
    _remove_node: ClassVar[Callable[[StorePath], Awaitable[None]]]

    async def delete(self) -> None:
        """Remove the key or, if this is the place of an array or a group, that node with all in it."""
        await (StorePath._remove_node(self) if await self._is_node() else self.store.delete(self.path))

    async def _is_node(self) -> bool:
        is_document = self.path.rpartition("/")[2].startswith((".z", "zarr.json"))
        return not is_document and self.store.supports_listing and await self.has_node_file()

    async def has_node_file(self) -> bool:
        """Whether this place has the metadata of a node, readable or not."""
        return any(await map_concurrently(lambda file: (self / file).exists(), NODE_FILES))

    async def delete_dir(self) -> None:
        """Remove all keys in this folder."""
        await self.store.delete_dir(self.path)

    async def exists(self) -> bool:
        """Whether the key has a value."""
        try:
            return not self._is_foreign_to_store and await self.store.exists(self.path)
        except KeyError:  # How Icechunk answers for the files of format 2.
            return False

    async def is_empty(self) -> bool:
        """Whether this folder has no keys."""
        return await self.store.is_empty(self.path)

    def get_sync(
        self, *, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        """Like `get`, but blocking. Raises TypeError if the store has no `get_sync`."""
        store = self._store_with(SupportsGetSync)
        value: Buffer | None = store.get_sync(self.path, prototype=prototype, byte_range=byte_range)
        return value

    def set_sync(self, value: Buffer) -> None:
        """Like `set`, but blocking. Raises TypeError if the store has no `set_sync`."""
        self._store_with(SupportsSetSync).set_sync(self.path, value)

    def delete_sync(self) -> None:
        """Like `delete`, but blocking. Raises TypeError if the store has no `delete_sync`."""
        store = self._store_with(SupportsDeleteSync)
        if self.run(self._is_node()):
            self.run(self.delete())
        else:
            store.delete_sync(self.path)

    def _store_with(self, protocol: type) -> Any:
        if not isinstance(self.store, protocol):
            raise TypeError(f"{type(self.store).__name__} has no blocking methods. Use the async ones.")
        return self.store

    def __truediv__(self, other: str) -> Self:
        return type(self)(self.store, f"{self.path}/{other}" if self.path else f"{other}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StorePath) and self.path == other.path and self.store == other.store

    def __str__(self) -> str:
        root = str(self.store)
        return f"{root.removesuffix('/')}/{self.path}" if self.path else root

    def __repr__(self) -> str:
        return f"StorePath({type(self.store).__name__}, '{self}')"


def remove_nodes_with(remove: Callable[[StorePath], Awaitable[None]]) -> None:
    """Have `StorePath.delete` call a function of a higher layer for the place of an array or a group."""
    StorePath._remove_node = remove  # noqa: SLF001


class KeyPath(StorePath):
    """The place of one value, such as a chunk. Deleting it takes no requests to see whether it is a node."""

    async def _is_node(self) -> bool:
        return False


def read_document(direct: DirectAccess, key: str) -> BytesLike | None:
    """The bytes of a metadata document, cut off just past the size limit, or None if it is absent."""

    def read() -> BytesLike | None:
        if (snapshot := direct.open(key)) is None:
            return None
        with snapshot:
            return snapshot.read(0, min(snapshot.size, MAX_METADATA_BYTES + 1))

    return direct.retrying(read)
