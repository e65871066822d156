"""A node's documents as they are stored: reading them, and changing the attributes in them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal, TypeAlias

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer
from zarr.buffer import cpu
from zarr.errors import (
    ArrayNotFoundError,
    GroupNotFoundError,
    MetadataValidationError,
    NodeNotFoundError,
    NodeTypeValidationError,
)
from zarr.metadata import ArrayMetadata, ConsolidatedMetadata, GroupMetadata, parse_node
from zarr.metadata.documents import (
    ZARR_JSON,
    ZARRAY,
    ZATTRS,
    ZGROUP,
    ZMETADATA,
    dump_document,
    parse_document,
    plain_json,
)
from zarr.metadata.group import NodeMetadata, node_file
from zarr.metadata.tolerance import is_array
from zarr.nodes.caller_warnings import warn
from zarr.nodes.paths import NODE_FILES, SITE, STAGED, join, local_folder, takes_any_key
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import collect, offload
from zarr.storage.local.swap import REPLACED_SUFFIX
from zarr.storage.path import RECORD, StorePath, read_document
from zarr.typedefs import BytesLike, ZarrFormat

Document: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["array", "group"]

_CANDIDATES = {3: (ZARR_JSON,), 2: (ZARRAY, ZGROUP), None: (ZARR_JSON, ZARRAY, ZGROUP)}


def kind_of(document: Document) -> Kind:
    """What a `zarr.json` describes."""
    return "array" if is_array(document) else "group"


class StoredNode:
    """The raw JSON of a node: the `document` in `file`, and in format 2 also that of .zattrs."""

    __slots__ = ("attributes", "document", "file", "kind", "where")

    def __init__(self, where: str, file: str, document: Document, attributes: Document | None) -> None:
        self.where, self.file, self.document, self.attributes = where, file, document, attributes
        self.kind = kind_of(document) if file == ZARR_JSON else "array" if file == ZARRAY else "group"

    @property
    def zarr_format(self) -> ZarrFormat:
        return 3 if self.file == ZARR_JSON else 2

    def parse(self, *, consolidated: bool = True) -> NodeMetadata:
        """The metadata, with or without a consolidated copy of the members. ValueError if unreadable."""
        document = self.document
        if self.file != ZARR_JSON:
            document = {"zarr_format": 2, **document, "attributes": self.attributes or {}}
        if self.kind == "array":
            return parse_node(document, self.where)
        if self.file == ZGROUP or not consolidated:
            document = {key: value for key, value in document.items() if key != "consolidated_metadata"}
        return GroupMetadata.from_dict(document, path=self.where)


class Files:
    """The metadata files at one place.

    Where each request is a round trip, all that may be needed are fetched at once. With direct access
    they are read one by one, as they are asked for.
    """

    def __init__(self, place: StorePath) -> None:
        self.place, self._where, self._direct = place, str(place), place.store.traits.blocking
        self._fetched: dict[str, BytesLike | Exception | None] = {}

    async def node(
        self, zarr_format: ZarrFormat | None, *, attributes: bool = True, also: tuple[str, ...] = ()
    ) -> StoredNode | None:
        """The node here, if any. Format 3 wins. The files named in `also` are fetched along."""
        candidates = _CANDIDATES[check_format(zarr_format)]
        attributes = attributes and zarr_format != 3
        if self._direct is None and zarr_format != 3:
            await for_each_concurrently(self._fetch, (*candidates, *[ZATTRS] * attributes, *also))
            self._take_refusals_for_absence()
        for file in candidates:
            if (document := await self.document(file)) is not None:
                zattrs = await self.document(ZATTRS) if attributes and file != ZARR_JSON else None
                return StoredNode(self._where, file, document, zattrs)
        return None

    def _take_refusals_for_absence(self) -> None:
        """No node has both .zarray and .zgroup. If one is served and one refused, absent keys are refused."""
        refused = {file for file, data in self._fetched.items() if isinstance(data, PermissionError)}
        for one, other in ((ZARRAY, ZGROUP), (ZGROUP, ZARRAY)):
            if other in refused and not isinstance(self._fetched[one], Exception | None):
                self._fetched.update(dict.fromkeys(refused))

    async def _fetch(self, file: str) -> None:
        # A failure counts only if the file turns out to matter: some servers answer 403 for absent keys.
        try:
            self._fetched[file] = await self._read(file)
        except Exception as error:
            self._fetched[file] = error

    async def document(self, file: str) -> Document | None:
        """The JSON in a file, or None if it is absent."""
        data = self._fetched[file] if file in self._fetched else await self._read(file)
        if isinstance(data, Exception):
            raise data
        return None if data is None else parse_document(data, f"{self._where}/{file}")

    async def has(self, file: str) -> bool:
        """Whether a file is there and can be fetched."""
        if file not in self._fetched:
            await self._fetch(file)
        return not isinstance(self._fetched[file], Exception | None)

    async def _read(self, file: str) -> BytesLike | None:
        if self._direct is None:
            return await (self.place / file).get_bytes()
        # This skips normalising the path again, which a walk would pay for at every member.
        return await offload(read_document, self._direct, join(self.place.path, file))


def check_format(zarr_format: ZarrFormat | None) -> ZarrFormat | None:
    """`zarr_format`, if it is 2, 3 or None. Raises a ValueError otherwise."""
    if zarr_format not in (2, 3, None):
        raise MetadataValidationError("zarr_format", "2, 3 or None", zarr_format)
    return zarr_format


async def read_metadata(
    place: StorePath,
    zarr_format: ZarrFormat | None,
    use_consolidated: bool | str | None = None,
    *,
    warns: bool = False,
) -> NodeMetadata | None:
    """The metadata of the node at a place, in one round trip, or None if there is none.

    `use_consolidated` is as in `open_group`. Raises ValueError if it demands what a group does not have.
    With `warns`, a node that has both formats gives a warning, unless one of them was asked for.
    """
    if use_consolidated and not place.store.supports_consolidated_metadata:
        raise ValueError(
            f"{type(place.store).__name__} does not support consolidated metadata. Leave it out."
        )
    wanted = use_consolidated is not False and place.store.supports_consolidated_metadata
    summary = use_consolidated if isinstance(use_consolidated, str) else ZMETADATA
    files = Files(place)
    zarr_format = place.format_for(zarr_format)
    node = await files.node(zarr_format, also=(summary,) if wanted else ())
    if node is None:
        return None
    other = ZARRAY if node.kind == "array" else ZGROUP
    if warns and zarr_format is None and node.zarr_format == 3 and await files.has(other):
        warn(
            f"Both zarr.json (Zarr format 3) and {other} (format 2) are at {place}, and format 3 is used. "
            "Choose with zarr_format=, or remove one with `zarr remove-metadata`."
        )
    metadata = node.parse(consolidated=wanted)
    if not isinstance(metadata, GroupMetadata):
        return metadata
    if isinstance(use_consolidated, str) and node.zarr_format == 3:
        raise TypeError(
            f"use_consolidated names a file only in format 2, and {place} is format 3. Pass True."
        )
    if wanted and node.zarr_format == 2:
        consolidated = await _read_summary(files, summary, required=bool(use_consolidated))
        metadata = dataclasses.replace(metadata, consolidated_metadata=consolidated)
    if use_consolidated and metadata.consolidated_metadata is None:
        raise ValueError(
            f"Consolidated metadata was requested, but {place} has none. "
            "Write it with zarr.consolidate_metadata, or open the group without use_consolidated."
        )
    return metadata


async def _read_summary(files: Files, file: str, *, required: bool) -> ConsolidatedMetadata | None:
    try:
        document = await files.document(file)
        return None if document is None else ConsolidatedMetadata.from_zmetadata(document)
    except ValueError as error:
        if required:
            raise
        warn(f"Ignoring the consolidated metadata of {files.place}, which cannot be read: {error}")
        return None


async def read_array_metadata(store_path: StorePath, zarr_format: ZarrFormat | None) -> ArrayMetadata:
    """The metadata of the array at a place.

    Raises:
        ArrayNotFoundError: There is no node.
        NodeTypeValidationError: The node is a group.
    """
    metadata = await read_metadata(store_path, zarr_format, use_consolidated=False, warns=True)
    if metadata is None:
        raise await not_found(store_path, "array", zarr_format)
    if isinstance(metadata, GroupMetadata):
        raise NodeTypeValidationError(f"{store_path} is a group, not an array. Use open_group, or open.")
    return metadata


async def not_found(place: StorePath, kind: Kind, zarr_format: ZarrFormat | None) -> NodeNotFoundError:
    """The error for an absent node. Where looking is cheap, it says what is there instead."""
    message = f"No {kind} found in store {place.store} at path {place.path!r}."
    with contextlib.suppress(ValueError, OSError):
        if place.store.traits.blocking is not None:
            message += await _what_is_there(place, zarr_format)
        elif place.store.supports_deletes and takes_any_key(place):
            message += await _what_is_unfinished(place)
    return (ArrayNotFoundError if kind == "array" else GroupNotFoundError)(message)


async def _what_is_there(place: StorePath, zarr_format: ZarrFormat | None) -> str:
    if (folder := local_folder(place)) is not None and not os.path.exists(folder):
        if os.path.isdir(aside := os.path.abspath(folder) + REPLACED_SUFFIX):
            return (
                f" It is being replaced. If that was interrupted, rename {aside} to have the old node back."
            )
        return f" The folder {folder} does not exist."
    if unfinished := await _what_is_unfinished(place):
        return unfinished
    if (zarr_format or place.zarr_format) and (other := await Files(place).node(None, attributes=False)):
        return f" It holds a format {other.zarr_format} {other.kind}: leave zarr_format out."
    if place.store.supports_listing:
        names = sorted([name async for name in place.store.list_dir(place.path)])[:20]
        nodes = [name for name in names if any([await (place / name / f).exists() for f in NODE_FILES])]
        if nodes:
            return f" There are nodes below it, such as {(place / nodes[0]).path!r}: pass one as path."
    return ""


async def _what_is_unfinished(place: StorePath) -> str:
    if not await (place / RECORD).exists():
        return ""
    what = " A copy, a creation or a removal is not finished there. If it was interrupted, repeat it."
    return what + await staged_advice(place)


async def staged_advice(place: StorePath) -> str:
    """For an error: where an interrupted replacement has left its new node, if it has."""
    with contextlib.suppress(ValueError, OSError, NotImplementedError):
        for name in await collect(place.store.list_dir((place / STAGED).path)):
            own = place / STAGED / name
            if await (own / RECORD).exists() and await Files(own / SITE).node(None, attributes=False):
                return f" {recovery_advice(own / SITE)}"
    return ""


def recovery_advice(site: StorePath) -> str:
    """For an error: how to get back the new node that is at a staging place."""
    return (
        f"The new node is complete at {site}: open it there, and store it with create_array(..., "
        "data=staged, overwrite=True). If it is a group, copy it to another path first."
    )


async def change_document(
    key: StorePath,
    change: Callable[[Document | None], Awaitable[Document | None]],
    *,
    repair: bool = False,
) -> bool:
    """Atomically replace a JSON document by a function of it. Returns whether that changed it.

    `change` gets None if the key is absent, and returns None to leave it alone. With `repair` it also
    gets None for a damaged document, which can so be replaced.
    """

    last = Update()

    async def change_bytes(old: Buffer | None, attempt: Update) -> Buffer | None:
        nonlocal last
        last = attempt
        stored = None
        with contextlib.suppress(*[MetadataValidationError] * repair):
            stored = None if old is None else parse_document(old.as_buffer_like(), str(key))
        document = await change(stored)
        if document is None:
            return old
        data = dump_document(document)
        return old if old is not None and old.to_bytes() == data else cpu.Buffer.from_bytes(data)

    await key.update(change_bytes)
    return last.stored


async def change_attributes(
    store_path: StorePath,
    metadata: NodeMetadata,
    change: Callable[[Document], Document],
    check: Callable[[Document | None], object] = lambda _: None,
) -> Document:
    """Atomically replace a node's stored attributes by a function of them, and return the new ones.

    In format 3, `check` first gets the node's stored document, or None, and may refuse by raising.

    Raises:
        NodeNotFoundError: The node has been removed, or replaced by one of another kind.
        TypeError: A value is not JSON.
        ValueError: The store is read-only.
    """
    kind: Kind = "group" if isinstance(metadata, GroupMetadata) else "array"
    changed: Document = {}

    def apply(stored: object) -> Document:
        nonlocal changed
        if not isinstance(new := change(dict(stored) if isinstance(stored, dict) else {}), Mapping):
            raise TypeError(
                f"The function that changes the attributes of {store_path} gave a {type(new).__name__}. "
                "Return all of the new attributes, as a dict."
            )
        result: Document = plain_json(dict(new))
        changed = result
        return result

    def gone() -> NodeNotFoundError:
        error = ArrayNotFoundError if kind == "array" else GroupNotFoundError
        return error(
            f"Cannot change attributes: the {kind} at {store_path} no longer exists. Create it again."
        )

    async def change_v3(document: Document | None) -> Document:
        check(document)
        if document is None or kind_of(document) != kind:
            raise gone()
        return {**document, "attributes": apply(document.get("attributes"))}

    async def change_v2(document: Document | None) -> Document:
        if not await (store_path / node_file(metadata)).exists():
            raise gone()
        return apply(document)

    if metadata.zarr_format == 3:
        await change_document(store_path / ZARR_JSON, change_v3)
    else:
        await change_document(store_path / ZATTRS, change_v2)
    return changed
