"""The metadata of groups of both formats, and the consolidated metadata of all that is below one."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, Literal, Self, TypeAlias

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.metadata import Metadata
from zarr.errors import MetadataValidationError
from zarr.metadata import tolerance
from zarr.metadata.documents import ZARR_JSON, ZARRAY, ZATTRS, ZGROUP, ZMETADATA, dump_document
from zarr.metadata.fields import (
    Reading,
    check_kind,
    is_optional_extension,
    parse_attributes,
    parse_extra_fields,
)
from zarr.metadata.v2 import ArrayV2Metadata
from zarr.metadata.v3 import ArrayV3Metadata
from zarr.settings import MAX_METADATA_DEPTH
from zarr.typedefs import ZarrFormat

ArrayMetadata: TypeAlias = ArrayV2Metadata | ArrayV3Metadata
NodeMetadata: TypeAlias = "ArrayV2Metadata | ArrayV3Metadata | GroupMetadata"

# The key that marks consolidated metadata as out of date.
STALE = "stale"

_KEYS = frozenset(("zarr_format", "node_type", "attributes", "consolidated_metadata"))


def node_file(metadata: ArrayMetadata | GroupMetadata) -> str:
    """The name of the file that makes a folder this node."""
    if metadata.zarr_format == 3:
        return ZARR_JSON
    return ZGROUP if isinstance(metadata, GroupMetadata) else ZARRAY


def parse_node(document: dict[str, Any], path: str | None = None) -> NodeMetadata:
    """The array or group that a `zarr.json` describes, or a `.zarray` or `.zgroup` with its "attributes".

    Raises MetadataValidationError, naming `path`, and UnknownCodecError.
    """
    if not tolerance.is_array(document):
        return GroupMetadata.from_dict(document, path=path)
    return (ArrayV2Metadata if tolerance.format_of(document) == 2 else ArrayV3Metadata).from_dict(
        document, path=path
    )


@dataclasses.dataclass(frozen=True, init=False)
class GroupMetadata(Metadata):
    """The metadata of a group. `extra_fields` are format 3 extensions that need not be understood.

    Raises TypeError for attributes that are not a mapping with string keys, and ValueError for the rest.
    """

    attributes: dict[str, Any]
    zarr_format: ZarrFormat
    consolidated_metadata: ConsolidatedMetadata | None
    node_type: Literal["group"] = dataclasses.field(default="group", init=False)
    extra_fields: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __init__(
        self,
        attributes: Mapping[str, Any] | None = None,
        zarr_format: ZarrFormat = 3,
        consolidated_metadata: ConsolidatedMetadata | None = None,
        extra_fields: Mapping[str, Any] | None = None,
    ) -> None:
        if zarr_format not in (2, 3):
            raise ValueError(f"zarr_format must be 2 or 3, got {zarr_format!r:.50}.")
        self.__dict__.update(
            attributes=parse_attributes(attributes),
            zarr_format=zarr_format,
            consolidated_metadata=consolidated_metadata,
            extra_fields=parse_extra_fields(extra_fields, _KEYS),
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any], *, path: str | None = None) -> Self:
        """Read a `zarr.json`, or a `.zgroup` with `.zattrs` under "attributes".

        Raises MetadataValidationError, naming `path`, and NodeTypeValidationError for an array.
        """
        zarr_format = tolerance.format_of(data)
        with Reading.file(path, ZGROUP if zarr_format == 2 else ZARR_JSON):
            data = tolerance.repair_node(data)
            check_kind({"node_type": "array"} if tolerance.is_array(data) else data, "group", 3, 2)
            stored, consolidated = data.get("consolidated_metadata"), None
            # Consolidated metadata of a kind other than "inline" is treated like any other unknown extension.
            if stored and not (is_optional_extension(stored) and stored.get("kind", "inline") != "inline"):
                with Reading("consolidated_metadata"):
                    consolidated = ConsolidatedMetadata.from_dict(stored)
            extensions = None if zarr_format == 2 else tolerance.extensions(data, _KEYS)
            return cls(data["attributes"], zarr_format, consolidated, extensions)

    def to_own_dict(self) -> dict[str, Any]:
        own = {"attributes": self.attributes, "zarr_format": self.zarr_format, "node_type": "group"}
        return {**own, **self.extra_fields}

    def to_dict(self) -> dict[str, Any]:
        """The `zarr.json`. A format 2 group has the same keys."""
        if self.consolidated_metadata is None:
            return self.to_own_dict()
        return {**self.to_own_dict(), "consolidated_metadata": self.consolidated_metadata.to_dict()}

    def to_buffer_dict(self, prototype: BufferPrototype) -> dict[str, Buffer]:
        """The files to store, by name. Raises TypeError for attributes that JSON cannot hold."""
        files = {ZARR_JSON: self.to_dict()} if self.zarr_format == 3 else _files_v2("", self.to_own_dict())
        if self.zarr_format == 2 and self.consolidated_metadata is not None:
            entries = dict(files)
            for path, document in self.consolidated_metadata.documents.items():
                entries.update(_files_v2(f"{path}/", document))
            files[ZMETADATA] = {"metadata": entries, "zarr_consolidated_format": 1}
            if self.consolidated_metadata.is_stale:
                files[ZMETADATA][STALE] = True
        return {name: prototype.buffer.from_bytes(dump_document(value)) for name, value in files.items()}


def _files_v2(prefix: str, document: dict[str, Any]) -> dict[str, Any]:
    own = {key: value for key, value in document.items() if key not in _KEYS}
    name = ZARRAY if tolerance.is_array(document) else ZGROUP
    return {prefix + name: {**own, "zarr_format": 2}, prefix + ZATTRS: document.get("attributes") or {}}


class _Member:
    """One node of a consolidated hierarchy. A stored document is parsed when it is first asked for."""

    __slots__ = ("children", "document", "node", "path")

    def __init__(self, path: str, document: Any = None, node: NodeMetadata | None = None) -> None:
        self.path, self.document, self.node = path, document, node
        below = getattr(node, "consolidated_metadata", None)
        self.children: dict[str, _Member] = {} if below is None else below.metadata.entries

    def parsed(self) -> NodeMetadata:
        if self.node is None:
            if not isinstance(self.document, dict):
                raise MetadataValidationError(
                    f"The consolidated metadata of {self.path!r} is not a JSON object."
                )
            node = parse_node(self.stored(), self.path)
            if isinstance(node, GroupMetadata):
                node = dataclasses.replace(
                    node, consolidated_metadata=ConsolidatedMetadata(Members(self.children))
                )
            self.node = node
        return self.node

    def stored(self) -> Any:
        """The node's own document: as it was spelled, if it was read from one."""
        if isinstance(self.document, dict):
            return {key: value for key, value in self.document.items() if key != "consolidated_metadata"}
        if self.node is None:
            return self.document
        return self.node.to_own_dict() if isinstance(self.node, GroupMetadata) else self.node.to_dict()


class Members(MutableMapping[str, NodeMetadata]):
    """Metadata by name. Getting an unreadable member raises its error, and the others are unaffected."""

    def __init__(self, members: dict[str, _Member]) -> None:
        self.entries = members

    def __getitem__(self, name: str) -> NodeMetadata:
        return self.entries[name].parsed()

    def __setitem__(self, name: str, node: NodeMetadata) -> None:
        self.entries[name] = _Member(name, node=node)

    def __delitem__(self, name: str) -> None:
        del self.entries[name]

    def __contains__(self, name: object) -> bool:
        return name in self.entries

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __repr__(self) -> str:
        return f"Members({list(self.entries)})"


def level_order(path: str) -> tuple[int, list[str]]:
    """Sorts paths level by level, with siblings together: other readers build their tree so."""
    return path.count("/"), path.split("/")


def _walk(members: dict[str, _Member], prefix: str = "") -> Iterator[tuple[str, _Member]]:
    for name, member in members.items():
        yield prefix + name, member
        yield from _walk(member.children, f"{prefix}{name}/")


@dataclasses.dataclass(frozen=True, init=False)
class ConsolidatedMetadata:
    """The metadata of all that is below a group.

    `metadata` holds the children by name. Each child group has consolidated metadata of its own.
    """

    metadata: Members
    kind: Literal["inline"] = "inline"
    must_understand: Literal[False] = False
    # Whether its writer has marked it as out of date, so that the members' own metadata must be read.
    is_stale: ClassVar[bool] = False
    # When it was read, which tells whether this process has changed the members since. By default, long ago.
    read_at: ClassVar[float] = 1.0

    def __init__(
        self,
        metadata: Mapping[str, NodeMetadata],
        kind: Literal["inline"] = "inline",
        must_understand: Literal[False] = False,
    ) -> None:
        if kind != "inline":
            raise MetadataValidationError(f"Consolidated metadata of the kind {kind!r:.50} is not supported.")
        if not isinstance(metadata, Members):
            metadata = Members({name: _Member(name, node=node) for name, node in metadata.items()})
        self.__dict__.update(metadata=metadata, read_at=time.time())

    def date_like(self, other: ConsolidatedMetadata) -> None:
        """Take over the `read_at` of the copy that this one is a part of."""
        self.__dict__.update(read_at=other.read_at)

    def marked_if(self, is_stale: bool) -> Self:
        """This metadata, or if `is_stale` a copy of it that is marked as out of date."""
        if not is_stale:
            return self
        marked = type(self)(self.metadata)
        vars(marked).update(is_stale=True)
        return marked

    def discard(self, path: str) -> None:
        """Take out the descendant at a path from the group, with all below it, if it is here."""
        members, (*above, name) = self.metadata.entries, path.split("/")
        for parent in above:
            members = members[parent].children if parent in members else {}
        members.pop(name, None)

    @property
    def flattened_metadata(self) -> Mapping[str, NodeMetadata]:
        """The metadata of all descendants, by their paths from the group."""
        return Members(dict(_walk(self.metadata.entries)))

    @property
    def documents(self) -> dict[str, Any]:
        """The unparsed documents of all descendants, by path, the shallowest first."""
        members = sorted(_walk(self.metadata.entries), key=lambda item: level_order(item[0]))
        return {path: member.stored() for path, member in members}

    @classmethod
    def from_documents(cls, documents: Mapping[str, Any]) -> Self:
        """From unparsed documents by relative path, as `parse_node` takes them.

        A group that is only implied by a path is added, and a path that leads out of the group or into
        an array is passed over. Raises MetadataValidationError for a path that is nested past the limit.
        """
        top: dict[str, _Member] = {}
        for path in sorted(documents, key=lambda path: path.strip("/").count("/")):
            document, names = documents[path], path.strip("/").split("/")
            if len(names) > MAX_METADATA_DEPTH:
                raise MetadataValidationError(
                    f"{path!r:.100} is nested more than {MAX_METADATA_DEPTH} levels deep."
                )
            if not {"", ".", ".."}.intersection(names):
                _insert(top, names, document)
        return cls(Members(top))

    @classmethod
    def from_zmetadata(cls, document: Mapping[str, Any]) -> Self:
        """From a `.zmetadata`, leaving out the group's own files. Raises MetadataValidationError."""
        with Reading.file(None, ZMETADATA):
            if (version := document.get("zarr_consolidated_format", 1)) != 1:
                raise ValueError(f"zarr_consolidated_format is {version!r:.50}, where 1 was expected.")
            files = tolerance.zmetadata_entries(_entries(document))
            documents = {}
            for key, value in files.items():
                path, _, name = key.rpartition("/")
                if name == ZARRAY or (name == ZGROUP and f"{path}/{ZARRAY}" not in files):
                    if isinstance(value, dict):
                        kind = {"node_type": "array" if name == ZARRAY else "group", "zarr_format": 2}
                        value = {**kind, **value, "attributes": files.get(f"{path}/{ZATTRS}")}
                    documents[path] = value
            return cls.from_documents(documents).marked_if(document.get(STALE) is True)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """From the `consolidated_metadata` of a group's `zarr.json`. Raises MetadataValidationError."""
        parsed = cls(cls.from_documents(_entries(data)).metadata, data.get("kind", "inline"))
        return parsed.marked_if(data.get(STALE) is True)

    def to_dict(self) -> dict[str, Any]:
        """The `consolidated_metadata` of a group's `zarr.json`."""
        documents = self.documents
        for document in documents.values():
            if isinstance(document, dict) and not tolerance.is_array(document):
                # Tells zarr-python that a group without listed children has none.
                document["consolidated_metadata"] = {
                    "kind": "inline",
                    "must_understand": False,
                    "metadata": {},
                }
        mark = {STALE: True} if self.is_stale else {}
        return {**mark, "kind": "inline", "must_understand": False, "metadata": documents}


def _entries(document: Any) -> Mapping[str, Any]:
    entries = document.get("metadata") if isinstance(document, Mapping) else None
    if not isinstance(entries, Mapping):
        raise MetadataValidationError("Consolidated metadata must have an object under the key 'metadata'.")
    return entries


def _insert(members: dict[str, _Member], names: list[str], document: Any) -> None:
    for depth, name in enumerate(names[:-1], 1):
        if name not in members:
            zarr_format = tolerance.format_of(document) if isinstance(document, dict) else 3
            implied = {"zarr_format": zarr_format, "node_type": "group"}
            members[name] = _Member("/".join(names[:depth]), implied)
        parent = members[name]
        if not isinstance(parent.document, dict) or tolerance.is_array(parent.document):
            return
        members = parent.children
    members[names[-1]] = _Member("/".join(names), document)
