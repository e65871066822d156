"""The `zarr.json` of a format 3 array."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.codec import Codec
from zarr.codecs.chain import codec_from_json, fit_codecs
from zarr.codecs.sharding import ShardingCodec
from zarr.dtype import Structured, ZDType, data_type_registry
from zarr.errors import MetadataValidationError
from zarr.indexing.grid import ChunkGrid, EdgeLengths
from zarr.metadata import tolerance
from zarr.metadata.array import (
    BaseArrayMetadata,
    as_data_type,
    cast_fill_value,
    check_axes,
    fitting_spec,
    read_fill_value,
)
from zarr.metadata.chunk_grids import (
    ChunkGridMetadata,
    RectilinearChunkGridMetadata,
    RegularChunkGridMetadata,
    parse_chunk_grid,
)
from zarr.metadata.chunk_keys import ChunkKeyEncoding, ChunkKeyEncodingLike, parse_chunk_key_encoding
from zarr.metadata.documents import ZARR_JSON, dump_document
from zarr.metadata.fields import (
    Reading,
    check_kind,
    is_optional_extension,
    parse_attributes,
    parse_dimension_names,
    parse_extra_fields,
    parse_shapelike,
)
from zarr.metadata.recent import Lookup, RecentDocuments, nested_codecs
from zarr.registry import get_chunk_key_encoding_class, get_codec_class
from zarr.typedefs import Shape, ShapeLike

_REQUIRED_KEYS = ("shape", "data_type", "chunk_grid", "chunk_key_encoding", "fill_value", "codecs")
_KEYS = frozenset(
    (*_REQUIRED_KEYS, "zarr_format", "node_type", "attributes", "dimension_names", "storage_transformers")
)


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class ArrayV3Metadata(BaseArrayMetadata):
    """The metadata of a format 3 array. Each argument is an object, or its JSON.

    The codecs are fitted to the array. Raises TypeError or ValueError, naming the field that is wrong.
    """

    shape: Shape
    data_type: ZDType[Any, Any]
    chunk_grid: ChunkGridMetadata
    chunk_key_encoding: ChunkKeyEncoding
    fill_value: Any
    codecs: tuple[Codec, ...]
    attributes: dict[str, Any]
    dimension_names: tuple[str | None, ...] | None
    zarr_format: Literal[3] = dataclasses.field(default=3, init=False)
    node_type: Literal["array"] = dataclasses.field(default="array", init=False)
    storage_transformers: tuple[dict[str, Any], ...] = ()
    extra_fields: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __init__(
        self,
        *,
        shape: ShapeLike,
        data_type: Any,
        chunk_grid: ChunkGridMetadata | Mapping[str, Any],
        chunk_key_encoding: ChunkKeyEncodingLike,
        fill_value: Any,
        codecs: Iterable[Codec | dict[str, Any] | str],
        attributes: Mapping[str, Any] | None,
        dimension_names: Iterable[str | None] | None,
        storage_transformers: Iterable[dict[str, Any]] | None = None,
        extra_fields: Mapping[str, Any] | None = None,
    ) -> None:
        shape, chunk_grid = parse_shapelike(shape), parse_chunk_grid(chunk_grid)
        check_axes("chunk_grid", chunk_grid.ndim, shape)
        if isinstance(chunk_grid, RectilinearChunkGridMetadata):
            self.__dict__["grid"] = chunk_grid.over(shape)  # Made now, since that checks the cover.
        if (dimension_names := parse_dimension_names(dimension_names)) is not None:
            check_axes("dimension_names", len(dimension_names), shape)
        data_type = as_data_type(data_type, 3)
        fill_value = cast_fill_value(fill_value, data_type)
        spec = fitting_spec(chunk_grid.largest_chunk, data_type, fill_value)
        self.__dict__.update(
            shape=shape,
            data_type=data_type,
            chunk_grid=chunk_grid,
            chunk_key_encoding=parse_chunk_key_encoding(chunk_key_encoding),
            fill_value=fill_value,
            codecs=fit_codecs(tuple(map(codec_from_json, codecs)), spec, shape, chunk_grid),
            attributes=parse_attributes(attributes),
            dimension_names=dimension_names,
            storage_transformers=tuple(storage_transformers or ()),
            extra_fields=parse_extra_fields(extra_fields, _KEYS),
        )

    @property
    def dtype(self) -> ZDType[Any, Any]:
        """The same as `data_type`."""
        return self.data_type

    @property
    def codec_chain(self) -> tuple[Codec, ...]:
        """The same as `codecs`."""
        return self.codecs

    @property
    def sharding_codec(self) -> ShardingCodec | None:
        """The sharding codec, if it is the only codec: then chunks can be read on their own."""
        first = self.codecs[0]
        return first if len(self.codecs) == 1 and isinstance(first, ShardingCodec) else None

    @property
    def inner_codecs(self) -> tuple[Codec, ...]:
        """The codecs of one chunk, inside its shard if it is in one."""
        return self.codecs if (sharding := self.sharding_codec) is None else tuple(sharding.codecs)

    @property
    def chunks(self) -> Shape:
        """The shape of a chunk. Raises NotImplementedError if it varies."""
        return (
            self._stored_shape("chunks")
            if (sharding := self.sharding_codec) is None
            else sharding.chunk_shape
        )

    @property
    def shards(self) -> Shape | None:
        """The shape of a shard, or None if there are none. Raises NotImplementedError if it varies."""
        return None if self.sharding_codec is None else self._stored_shape("shards")

    def _stored_shape(self, what: str) -> Shape:
        if isinstance(self.chunk_grid, RectilinearChunkGridMetadata):
            raise NotImplementedError(
                f"The {what} of a rectilinear grid vary in shape. See the array's write_chunk_sizes."
            )
        return self.chunk_grid.chunk_shape

    def _new_grid(self) -> ChunkGrid:
        return self.chunk_grid.over(self.shape)

    def update_shape(self, shape: ShapeLike) -> Self:
        resized = super().update_shape(shape)
        if isinstance(self.chunk_grid, RegularChunkGridMetadata):
            return resized
        inner = first.chunk_shape if isinstance(first := self.codecs[0], ShardingCodec) else None
        return resized.with_fields(
            chunk_grid=self.chunk_grid.update_shape(self.shape, resized.shape, multiple_of=inner)
        )

    def same_layout(self, other: BaseArrayMetadata) -> bool:
        """Whether stored chunks mean the same under both. Either may be the other resized."""
        if not (isinstance(other, ArrayV3Metadata) and self._same_chunk_format(other)):
            return False
        mine, theirs = self.chunk_grid, other.chunk_grid
        if isinstance(mine, RectilinearChunkGridMetadata) and isinstance(
            theirs, RectilinearChunkGridMetadata
        ):
            return mine.ndim == theirs.ndim and all(map(_agree, mine.chunk_shapes, theirs.chunk_shapes))
        return mine == theirs

    def _chunk_fields(self) -> list[Any]:
        data_type = _described(self.data_type)
        fill_value = self.data_type.to_json_scalar(self.fill_value, zarr_format=3)
        parts = [part.to_dict() for part in (self.chunk_key_encoding, *self.codecs)]
        return [data_type, fill_value, parts, self.storage_transformers]

    def _identity(self) -> tuple[Any, ...]:
        return self.chunk_grid, self.dimension_names, self.extra_fields

    @classmethod
    def from_dict(cls, data: dict[str, Any], *, path: str | None = None) -> Self:
        """Read a stored document, with the repairs of `zarr.metadata.tolerance`.

        Raises MetadataValidationError, naming `path` and the field; NodeTypeValidationError for a
        group; UnknownCodecError.
        """
        with Reading.file(path, ZARR_JSON):
            data = tolerance.repair_node(data)
            if cls is not ArrayV3Metadata:
                return cls._parse(data)
            parsed: Self = _recent.parse(data)
            parsed.__dict__["extra_fields"] = dict(parsed.extra_fields)
            return parsed

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        check_kind(data, "array", 3)
        data = tolerance.repair_shapes(data)
        shape, stored_type, stored_grid = (
            parse_shapelike(data["shape"]),
            data["data_type"],
            data["chunk_grid"],
        )
        with Reading("data_type"):
            dtype = data_type_registry.match_json(tolerance.repair_data_type(stored_type), zarr_format=3)
        with Reading("chunk_grid"):
            grid = parse_chunk_grid(stored_grid)
        with Reading("codecs"):
            chain = tolerance.repair_codecs(data.get("codecs"), dtype, len(shape))
            codecs = [codec_from_json(codec) for codec in chain]
        with Reading("fill_value"):
            fill_value = read_fill_value(_in_codec_order(data.get("fill_value"), dtype, chain), dtype, 3)
        return cls(
            shape=shape,
            data_type=dtype,
            chunk_grid=grid,
            chunk_key_encoding=data["chunk_key_encoding"],
            fill_value=fill_value,
            codecs=codecs,
            attributes=data["attributes"],
            dimension_names=tolerance.repair_dimension_names(data.get("dimension_names")),
            storage_transformers=_skippable(data.get("storage_transformers") or ()),
            extra_fields=tolerance.extensions(data, _KEYS),
        )

    def to_dict(self) -> dict[str, Any]:
        """The document. A legacy `structured` type keeps the spelling in which it was read."""
        codecs = tuple(codec.to_dict() for codec in self.codecs)
        fill_value = self.data_type.to_json_scalar(self.fill_value, zarr_format=3)
        return {
            "shape": self.shape,
            "data_type": self.data_type.to_json(zarr_format=3),
            "chunk_grid": self.chunk_grid.to_dict(),
            "chunk_key_encoding": self.chunk_key_encoding.to_dict(),
            "fill_value": _in_codec_order(fill_value, self.data_type, codecs),
            "codecs": codecs,
            "attributes": self.attributes,
            **({} if self.dimension_names is None else {"dimension_names": self.dimension_names}),
            "zarr_format": 3,
            "node_type": "array",
            "storage_transformers": self.storage_transformers,
            **self.extra_fields,
        }

    def to_buffer_dict(self, prototype: BufferPrototype) -> dict[str, Buffer]:
        """The file to store, by name. Raises TypeError for attributes that JSON cannot hold."""
        return {ZARR_JSON: prototype.buffer.from_bytes(dump_document(self.to_dict()))}


def _described(value: Any) -> Any:
    """A data type, or a part of one, without its byte order, which is that of memory and is not stored.

    Not its JSON, which may warn. Nor its repr, which stays "..." once Ctrl-C has struck it.
    """
    if isinstance(value, ZDType):
        names = [f.name for f in dataclasses.fields(value) if f.repr and f.name != "endianness"]
        return [type(value).__qualname__, *[_described(getattr(value, name)) for name in names]]
    return list(map(_described, value)) if isinstance(value, tuple) else repr(value)


def _agree(first: int | EdgeLengths, second: int | EdgeLengths) -> bool:
    """Whether two axes have the same chunks, as far as both go."""
    if isinstance(first, int) or isinstance(second, int):
        return first == second
    shorter, longer = sorted((first, second), key=lambda edges: edges.total)
    *same, (length, count) = shorter.runs
    *others, (other_length, other_count) = longer.runs[: len(shorter.runs)]
    return same == others and length == other_length and count <= other_count


def _in_codec_order(fill_value: Any, dtype: ZDType[Any, Any], codecs: Iterable[Any]) -> Any:
    """A record in base64 follows the `bytes` codec, while its type takes it as little-endian."""
    if not isinstance(dtype, Structured):
        return fill_value
    endians = ((codec.get("configuration") or {}).get("endian") for codec in nested_codecs(codecs))
    return (
        dtype.swap_packed_fill_value(fill_value) if next(filter(None, endians), None) == "big" else fill_value
    )


def _skippable(transformers: Any) -> Any:
    if not all(map(is_optional_extension, transformers)):
        raise MetadataValidationError(f"storage_transformers are not supported, got {transformers!r:.200}.")
    return transformers


def _lookup_for(document: dict[str, Any], metadata: ArrayV3Metadata) -> Lookup:
    chain = tolerance.repair_codecs(document.get("codecs"), metadata.dtype, metadata.ndim)
    names = [codec["name"] for codec in nested_codecs(chain)]
    encoding = document["chunk_key_encoding"]
    encoding_name = encoding if isinstance(encoding, str) else encoding["name"]
    return lambda: [*map(get_codec_class, names), get_chunk_key_encoding_class(encoding_name)]


_recent: RecentDocuments[Any] = RecentDocuments(ArrayV3Metadata._parse, _lookup_for)  # noqa: SLF001
