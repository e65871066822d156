"""The `.zarray` and `.zattrs` of a format 2 array."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

import zarr.codecs
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.codec import Codec
from zarr.abc.numcodec import Numcodec
from zarr.abc.spec import ArrayConfig, ArraySpec
from zarr.codecs.chain import fit_codecs
from zarr.dtype import ZDType, data_type_registry
from zarr.dtype.pickled_records import PickledRecords, records_dtype
from zarr.indexing.grid import ChunkGrid
from zarr.metadata import tolerance
from zarr.metadata.array import (
    BaseArrayMetadata,
    as_data_type,
    cast_fill_value,
    check_axes,
    fitting_spec,
    read_fill_value,
)
from zarr.metadata.chunk_grids import RegularChunkGridMetadata
from zarr.metadata.chunk_keys import Separator, V2ChunkKeyEncoding, parse_separator
from zarr.metadata.documents import ZARRAY, ZATTRS, dump_document
from zarr.metadata.fields import Reading, check_kind, parse_attributes, parse_lengths, parse_shapelike
from zarr.metadata.recent import Lookup, RecentDocuments
from zarr.registry import import_numcodecs
from zarr.typedefs import MemoryOrder, Shape, ShapeLike

_OBJECT_CODEC_IDS = ("vlen-utf8", "vlen-bytes", "vlen-array", "json2", "msgpack2", "pickle")
_KEY_ENCODINGS = {".": V2ChunkKeyEncoding("."), "/": V2ChunkKeyEncoding("/")}


@dataclasses.dataclass(frozen=True, init=False, eq=False)
class ArrayV2Metadata(BaseArrayMetadata):
    """The metadata of a format 2 array. `compressor` and `filters` are numcodecs objects, or their JSON.

    A `fill_value` of None means that the array has none: absent chunks then read as zeros.
    Raises TypeError or ValueError, naming the field that is wrong.
    """

    shape: Shape
    chunks: Shape
    dtype: ZDType[Any, Any]
    fill_value: Any
    order: MemoryOrder
    filters: tuple[Numcodec, ...] | None
    dimension_separator: Separator
    compressor: Numcodec | None
    attributes: dict[str, Any]
    zarr_format: Literal[2] = dataclasses.field(default=2, init=False)

    def __init__(
        self,
        *,
        shape: ShapeLike,
        dtype: Any,
        chunks: ShapeLike,
        fill_value: Any,
        order: MemoryOrder,
        dimension_separator: Separator = ".",
        compressor: Any = None,
        filters: Iterable[Any] | None = None,
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        shape, chunks = parse_shapelike(shape), parse_lengths(chunks, "chunks", 1)
        check_axes("chunks", len(chunks), shape)
        if order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', got {order!r:.50}.")
        dtype = as_data_type(dtype, 2)
        fill_value = None if fill_value is None else cast_fill_value(fill_value, dtype)
        filters = tuple(_numcodec(codec, dtype) for codec in filters or ()) or None
        compressor = None if compressor is None else _numcodec(compressor, dtype)
        chain = zarr.codecs._v2.codecs_for_v2(
            dtype=dtype, ndim=len(shape), order=order, filters=filters, compressor=compressor
        )
        spec = fitting_spec(chunks, dtype, dtype.default_scalar() if fill_value is None else fill_value)
        self.__dict__.update(
            shape=shape,
            chunks=chunks,
            dtype=dtype,
            fill_value=fill_value,
            order=order,
            filters=filters,
            dimension_separator=parse_separator(dimension_separator),
            compressor=compressor,
            attributes=parse_attributes(attributes),
            chunk_key_encoding=_KEY_ENCODINGS[dimension_separator],
            _chain=fit_codecs(chain, spec, shape, RegularChunkGridMetadata(chunk_shape=chunks)),
        )

    @property
    def codec_chain(self) -> tuple[Codec, ...]:
        """The format 3 codecs that do what the order, the filters and the compressor do."""
        chain: tuple[Codec, ...] = self.__dict__["_chain"]
        return chain

    @property
    def separator_declared(self) -> bool:
        """False if the `.zarray` that was read has no `dimension_separator`. Chunks may then be nested."""
        return "_no_separator" not in self.__dict__

    @property
    def shards(self) -> None:
        """Format 2 has no shards."""

    @property
    def chunk_grid(self) -> ChunkGrid:
        """The same as `grid`."""
        return self.grid

    def _new_grid(self) -> ChunkGrid:
        return ChunkGrid.from_sizes(self.shape, self.chunks)

    def get_chunk_spec(
        self, _chunk_coords: Shape, array_config: ArrayConfig, prototype: BufferPrototype
    ) -> ArraySpec:
        """What a codec is told about a chunk. All chunks are alike."""
        return ArraySpec(self.chunks, self.dtype, self.fill_value, array_config, prototype)

    def same_layout(self, other: BaseArrayMetadata) -> bool:
        """Whether stored chunks mean the same under both. A separator that is not declared matches either."""
        if not (isinstance(other, ArrayV2Metadata) and self._same_chunk_format(other)):
            return False
        both_declared = self.separator_declared and other.separator_declared
        return self.dimension_separator == other.dimension_separator or not both_declared

    def _chunk_fields(self) -> list[Any]:
        document = self.to_dict()
        return [document[key] for key in ("dtype", "fill_value", "chunks", "order", "filters", "compressor")]

    def _identity(self) -> tuple[Any, ...]:
        return (self.dimension_separator,)

    @classmethod
    def from_dict(cls, data: dict[str, Any], *, path: str | None = None) -> Self:
        """Read a `.zarray`, with `.zattrs` under "attributes" and the repairs of `zarr.metadata.tolerance`.

        Raises MetadataValidationError, naming `path` and the field; UnknownCodecError;
        PickleCodecDisabledError.
        """
        with Reading.file(path, ZARRAY):
            data = tolerance.repair_node(data)
            if cls is not ArrayV2Metadata:
                return cls._parse(data)
            parsed: Self = _recent.parse(data)
        # numcodecs objects can be changed in place.
        filters = parsed.filters and tuple(map(copy.copy, parsed.filters))
        parsed.__dict__.update(filters=filters, compressor=copy.copy(parsed.compressor))
        return parsed

    @classmethod
    def _parse(cls, data: dict[str, Any]) -> Self:
        check_kind(data, "array", 2)
        data = tolerance.repair_shapes(data)
        chunks = parse_lengths(data["chunks"], "chunks", 1)
        filters = tolerance.repair_filters(data.get("filters"))
        name = tolerance.repair_string_dtype(tolerance.repair_dtype_v2(data["dtype"]), filters)
        compressor = tolerance.repair_numcodec(data.get("compressor"))
        with Reading("dtype"):
            dtype = _data_type(name, [*filters, compressor])
        with Reading("filters"):
            filters = [_numcodec(codec, dtype) for codec in tolerance.repair_element_size(filters, dtype)]
        with Reading("compressor"):
            compressor = None if compressor is None else _numcodec(compressor, dtype)
        stored_fill, separator = data.get("fill_value"), data.get("dimension_separator")
        with Reading("fill_value"):
            fill_value = None if stored_fill is None else read_fill_value(stored_fill, dtype, 2)
        metadata = cls(
            shape=data["shape"],
            dtype=dtype,
            chunks=chunks,
            fill_value=fill_value,
            order=tolerance.repair_order(data.get("order"), chunks),
            dimension_separator="." if separator is None else separator,
            compressor=compressor,
            filters=filters,
            attributes=data["attributes"],
        )
        if separator is None:
            metadata.__dict__["_no_separator"] = True
        return metadata

    def to_dict(self) -> dict[str, Any]:
        """The `.zarray`, with the attributes under "attributes"."""
        fill_value = self.fill_value
        return {
            "shape": self.shape,
            "chunks": self.chunks,
            "dtype": self.dtype.to_json(zarr_format=2)["name"],
            "fill_value": None
            if fill_value is None
            else self.dtype.to_json_scalar(fill_value, zarr_format=2),
            "order": self.order,
            "filters": None if self.filters is None else [_configuration(codec) for codec in self.filters],
            "dimension_separator": self.dimension_separator,
            "compressor": None if self.compressor is None else _configuration(self.compressor),
            "attributes": self.attributes,
            "zarr_format": 2,
        }

    def to_buffer_dict(self, prototype: BufferPrototype) -> dict[str, Buffer]:
        """The files to store, by name. Raises TypeError for attributes that JSON cannot hold."""
        zarray = self.to_dict()
        if not self.separator_declared:
            del zarray["dimension_separator"]  # Declaring "." would hide chunks that are nested.
        documents = {ZARRAY: zarray, ZATTRS: zarray.pop("attributes")}
        return {name: prototype.buffer.from_bytes(dump_document(value)) for name, value in documents.items()}


def object_codec_id(codecs: Iterable[Any]) -> str | None:
    """The id of the codec that turns the objects of a `|O` array into bytes, if there are codecs."""
    ids = [c.get("id") if isinstance(c, Mapping) else getattr(c, "codec_id", None) for c in codecs]
    return next((name for name in ids if name in _OBJECT_CODEC_IDS), ids[0] if ids else None)


def _data_type(name: Any, codecs: list[Any]) -> ZDType[Any, Any]:
    codec_id = object_codec_id(codecs)
    if isinstance(name, list) and codec_id == "pickle":
        zarr.codecs.numcodecs.steps.refuse_pickle(codecs)
        if (records := records_dtype(name)).hasobject:
            return PickledRecords(records=records)
    spelling: Any = {"name": name, "object_codec_id": codec_id if name == "|O" else None}
    return data_type_registry.match_json(spelling, zarr_format=2)


def _numcodec(value: Any, dtype: ZDType[Any, Any]) -> Numcodec:
    if isinstance(value, dict) and not isinstance(value.get("id", value.get("name")), str):
        raise ValueError(f"A format 2 codec needs its name under the key 'id', got {value!r:.200}.")
    if isinstance(value, dict) and value.get("id") == "blosc" and isinstance(value.get("shuffle"), str):
        value = tolerance.repair_numcodec(value)  # VirtualiZarr passes on the words of format 3.
    codec = zarr.codecs.convert.to_numcodec(value, dtype)
    if codec.codec_id == "shuffle" and getattr(codec, "elementsize", None) == 0:
        raise ValueError(
            "A shuffle with elementsize 0 means no shuffle to some writers and the size of a value to "
            "others. State the size."
        )
    return codec


def _configuration(codec: Numcodec) -> dict[str, Any]:
    """A codec's JSON, without the recent options that TensorStore and older numcodecs refuse."""
    configuration = dict(codec.get_config())
    if codec.codec_id == "zstd" and not configuration.get("checksum"):
        configuration.pop("checksum", None)
    if codec.codec_id == "blosc":
        configuration.pop("typesize", None)
    return configuration


def _lookup_for(_: dict[str, Any], metadata: ArrayV2Metadata) -> Lookup:
    ids = [codec.codec_id for codec in (*(metadata.filters or ()), metadata.compressor) if codec is not None]
    return lambda: [import_numcodecs().registry.codec_registry.get(name) for name in ids]


_recent: RecentDocuments[Any] = RecentDocuments(ArrayV2Metadata._parse, _lookup_for)  # noqa: SLF001
