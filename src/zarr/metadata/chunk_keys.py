"""Chunk key encodings: from the coordinates of a chunk to its key in a store, and back."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self, TypeAlias

from zarr.abc.metadata import Metadata, parse_named_configuration
from zarr.registry import get_chunk_key_encoding_class
from zarr.typedefs import Shape

Separator: TypeAlias = Literal[".", "/"]


def parse_separator(data: Any) -> Separator:
    """`data`, if it is a separator. Raises ValueError."""
    if data not in (".", "/"):
        raise ValueError(f"The separator of chunk keys must be '.' or '/', got {data!r:.50}.")
    separator: Separator = data
    return separator


class ChunkKeyEncoding(Metadata, ABC):
    """A way to name chunks. A subclass is a frozen dataclass whose fields are its configuration.

    Offer one with `zarr.registry.register_chunk_key_encoding`.
    """

    name: ClassVar[str]

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        _, configuration = parse_named_configuration(data, require_configuration=False)
        return cls(**(configuration or {}))

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "configuration": super().to_dict()}

    @abstractmethod
    def encode_chunk_key(self, chunk_coords: Shape) -> str:
        """The key of a chunk, relative to its array."""

    def decode_chunk_key(self, chunk_key: str) -> Shape:
        """The coordinates that a key stands for. Raises ValueError if it is not the key of a chunk."""
        raise NotImplementedError(f"{type(self).__name__} cannot turn keys back into coordinates.")


@dataclasses.dataclass(frozen=True)
class _JoinedEncoding(ChunkKeyEncoding):
    """Decimal coordinates after a prefix, joined by a separator."""

    _prefix: ClassVar[tuple[str, ...]]
    separator: Separator

    def __post_init__(self) -> None:
        parse_separator(self.separator)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "configuration": {"separator": self.separator}}

    def encode_chunk_key(self, chunk_coords: Shape) -> str:
        return self.separator.join((*self._prefix, *map(str, chunk_coords))) or "0"

    def decode_chunk_key(self, chunk_key: str) -> Shape:
        parts = chunk_key.split(self.separator)[len(self._prefix) :]
        coords = tuple(int(part) for part in parts if part.isdecimal())
        # Only the exact spelling counts, so that a stray file named "01" is not taken for chunk 1.
        if self.encode_chunk_key(coords) != chunk_key:
            raise ValueError(f"{chunk_key!r} is not a chunk key under {self}.")
        return coords


@dataclasses.dataclass(frozen=True)
class DefaultChunkKeyEncoding(_JoinedEncoding):
    """Keys such as `c/1/2`. Raises ValueError unless `separator` is "/" or "."."""

    name: ClassVar[str] = "default"
    _prefix = ("c",)
    separator: Separator = "/"


@dataclasses.dataclass(frozen=True)
class V2ChunkKeyEncoding(_JoinedEncoding):
    """Keys such as `1.2`, as in format 2. Raises ValueError unless `separator` is "." or "/".

    The one chunk of a 0-d array has the key `0`, which decodes to `(0,)`.
    """

    name: ClassVar[str] = "v2"
    _prefix = ()
    separator: Separator = "."


ChunkKeyEncodingLike: TypeAlias = ChunkKeyEncoding | Mapping[str, Any] | str


def parse_chunk_key_encoding(data: ChunkKeyEncodingLike) -> ChunkKeyEncoding:
    """An encoding from its name, its JSON, or `{"name": ..., "separator": ...}`.

    Raises ValueError for an unknown name or a bad separator, and TypeError for another form.
    """
    if isinstance(data, str):
        data = {"name": data}
    elif not isinstance(data, dict | Mapping):
        if isinstance(data, ChunkKeyEncoding):
            return data
        raise TypeError(
            f"chunk_key_encoding must be a name, a dict or a ChunkKeyEncoding, got {data!r:.200}."
        )
    name, configuration = parse_named_configuration(data, require_configuration=False)
    if "separator" in data:
        configuration = {"separator": data["separator"], **(configuration or {})}
    encoding: ChunkKeyEncoding = get_chunk_key_encoding_class(name).from_dict(
        {"name": name, "configuration": configuration or {}}
    )
    return encoding
