"""The summary of an array or a group: as text, as HTML and as JSON."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zarr.display import drawing, markup
from zarr.display.text import counted, printable, scaled, size
from zarr.display.tree import Tree, named_shape
from zarr.indexing.grid import ChunkGrid, FixedDimension
from zarr.metadata.documents import dump_document
from zarr.metadata.meaning import dimension_names
from zarr.storage.path import StorePath
from zarr.typedefs import Shape


def describe(node: Any, complete: bool = False) -> dict[str, Any]:
    """What `node.info` tells, and the attributes, as values that `json.dumps` makes strict JSON of.

    Args:
        node: An array or a group.
        complete: Also ask the store for what `info_complete` adds. This blocks.
    """
    info = node.info_complete() if complete else node.info
    if isinstance(info, ArrayInfo | GroupInfo):
        return info.to_dict()
    awaited: ArrayInfo | GroupInfo = node.store_path.run(info)
    return awaited.to_dict()


class Stored(NamedTuple):
    """What a store holds for an array: its bytes, and the places of its shards, or chunks if it has none."""

    nbytes: int
    places: Sequence[Shape]


class ArrayInfo:
    """What `Array.info` and `Array.info_complete` return: the array as it was then."""

    def __init__(self, array: Any, stored: Stored | None = None) -> None:
        self._metadata, self._place, self._stored = array.metadata, array.store_path, stored
        self._dtype, self._order, self._nbytes = array.dtype, array.order, array.nbytes
        self._filters, self._serializer = array.filters, array.serializer
        self._compressors = array.compressors
        self._chunks = ChunkGrid.of_decoded_chunks(array.metadata)
        is_sharded = getattr(self._metadata, "sharding_codec", None) is not None
        self._shards = array.metadata.grid if is_sharded else None
        self._unit = "shard" if is_sharded else "chunk"

    def _ratio(self, stored: Stored) -> float | None:
        return min(self._nbytes, 1 << 1000) / stored.nbytes if stored.nbytes else None

    def __repr__(self) -> str:
        metadata = self._metadata
        rows = {
            "Type": "Array",
            "Zarr format": metadata.zarr_format,
            "Data type": metadata.dtype,
            "Fill value": str(metadata.fill_value),
            "Shape": metadata.shape,
            "Shard shape": self._shards and _regular_shape(self._shards, "<variable>"),
            "Chunk shape": _regular_shape(self._chunks, "<variable>"),
            "Order": self._order,
            "Read-only": self._place.read_only,
            "Store type": type(self._place.store).__name__,
            "Filters": self._filters,
            "Serializer": self._serializer,
            "Compressors": self._compressors,
            "No. bytes": _exact_size(self._nbytes),
        }
        if (stored := self._stored) is not None:
            rows["No. bytes stored"] = _exact_size(stored.nbytes)
            rows["Storage ratio"] = (ratio := self._ratio(stored)) and f"{ratio:.1f}"
            rows[f"{self._unit.title()}s Initialized"] = len(stored.places)
        return _aligned(rows, 18)

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON values. `chunks` or `shards` is "variable" on a rectilinear grid."""
        metadata = self._metadata
        document = metadata.to_dict()
        facts = {
            "shape": metadata.shape,
            "dimension_names": dimension_names(metadata),
            "dtype": str(self._dtype),
            "fill_value": document["fill_value"],
            "chunks": _regular_shape(self._chunks, "variable"),
            "shards": self._shards and _regular_shape(self._shards, "variable"),
            "order": self._order,
            "filters": [_codec_json(codec) for codec in self._filters],
            "serializer": self._serializer and _codec_json(self._serializer),
            "compressors": [_codec_json(codec) for codec in self._compressors],
            "nbytes": self._nbytes,
            "nchunks": math.prod(self._chunks.grid_shape),
            "nshards": self._shards and math.prod(self._shards.grid_shape),
        }
        if (stored := self._stored) is not None:
            facts["nbytes_stored"], facts["storage_ratio"] = stored.nbytes, self._ratio(stored)
            facts[f"n{self._unit}s_initialized"] = len(stored.places)
        return _node_json("array", self._place, metadata, facts)

    def _repr_html_(self) -> str:
        metadata, stored = self._metadata, self._stored
        codecs = [*self._filters, *filter(None, [self._serializer]), *self._compressors]
        rows = {"Shape": named_shape(metadata), "Type": self._dtype, "Size": size(self._nbytes)}
        for label, grid in (("Chunks", self._chunks), ("Shards", self._shards)):
            if grid is not None:
                rows[label] = _about_grid(grid, self._dtype.itemsize)
        rows["Codecs"] = " → ".join(map(_short_codec, codecs)) or "none"
        rows["Fill value"] = repr(fill) if isinstance(fill := metadata.fill_value, str) else fill
        rows["Format"] = _about_format(metadata, self._place)
        if stored is not None:
            ratio = self._ratio(stored)
            rows["Stored"] = size(stored.nbytes) + (f" · storage ratio {ratio:,.1f}" if ratio else "")
        body = f'<div class="zarr-body">{markup.table(rows)}{self._figure()}</div>'
        body += markup.attributes(metadata.attributes)
        return markup.card("Array", f"/{self._place.path}", str(self._place.store), body)

    def _figure(self) -> str:
        shape, names = self._metadata.shape, dimension_names(self._metadata)
        if not shape or 0 in shape:
            return ""
        if self._stored is None:
            labels = [f"{name or ''} {length}".strip() for name, length in zip(names, shape)]
            picture = drawing.grid_picture(self._chunks, self._shards, labels)
            caption = f"the last 3 of {len(shape)} axes" if len(shape) > 3 else ""
        else:
            counts, places = self._metadata.grid.grid_shape, self._stored.places
            picture = drawing.stored_map(counts, places, [n or f"axis {i}" for i, n in enumerate(names)])
            caption = f"{len(places):,} of {counted(math.prod(counts), self._unit)} stored"
        return f'<div class="zarr-figure">{picture}<div>{markup.dim(caption)}</div></div>'


class GroupInfo:
    """What `Group.info` and `Group.info_complete` return.

    Args:
        group: The group.
        counts: The numbers of arrays and of groups at any depth below it.
    """

    def __init__(self, group: Any, counts: tuple[int, int] | None = None) -> None:
        self._metadata, self._place = group.metadata, group.store_path
        self._zarr_format = group.metadata.zarr_format  # ome-zarr reads this.
        self._counts = dict(zip(("members", "arrays", "groups"), (sum(counts), *counts))) if counts else {}

    def __repr__(self) -> str:
        rows = {
            "Name": self._place.path,
            "Type": "Group",
            "Zarr format": self._metadata.zarr_format,
            "Read-only": self._place.read_only,
            "Store type": type(self._place.store).__name__,
        }
        return _aligned(rows | {f"No. {kind}": count for kind, count in self._counts.items()}, 11)

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON values."""
        facts: dict[str, Any] = {"consolidated": self._metadata.consolidated_metadata is not None}
        facts |= {f"n{kind}": count for kind, count in self._counts.items()}
        return _node_json("group", self._place, self._metadata, facts)

    def _repr_html_(self) -> str:
        return self.html_with(None)

    def html_with(self, members: Tree | Exception | None) -> str:
        """The view of the group with its members, or with the reason why they cannot be listed."""
        rows = {"Format": _about_format(self._metadata, self._place)}
        body = markup.table(rows | {kind.title(): f"{count:,}" for kind, count in self._counts.items()})
        if members is not None:
            listing = members.members_html() if isinstance(members, Tree) else markup.dim(members)
            body += markup.section("Members", listing)
        body += markup.attributes(self._metadata.attributes)
        return markup.card("Group", f"/{self._place.path}", str(self._place.store), body)


def _aligned(rows: Mapping[str, object], width: int) -> str:
    shown = {label: value for label, value in rows.items() if value is not None}
    return "\n".join(f"{label:<{width}} : {printable(value)}" for label, value in shown.items())


def _exact_size(nbytes: int) -> str:
    number, prefix = scaled(nbytes)
    return f"{nbytes} ({number:.1f}{prefix})" if prefix else str(nbytes)


def _regular_shape(grid: ChunkGrid, otherwise: str) -> Shape | str:
    sizes = tuple(axis.size for axis in grid.dimensions if isinstance(axis, FixedDimension))
    return sizes if len(sizes) == len(grid.dimensions) else otherwise


def _about_grid(grid: ChunkGrid, itemsize: int) -> str:
    shape, count = _regular_shape(grid, "of varying shape"), math.prod(grid.grid_shape)
    if isinstance(shape, str):
        return f"{count:,} {shape}"
    return f"{shape} · {count:,} of {size(math.prod(shape) * itemsize)}"


def _about_format(metadata: Any, place: StorePath) -> str:
    notes = {
        f"Zarr {metadata.zarr_format}": True,
        "consolidated": getattr(metadata, "consolidated_metadata", None) is not None,
        "read-only": place.read_only,
    }
    return " · ".join(note for note, applies in notes.items() if applies)


def _codec_json(codec: Any) -> Any:
    return codec.to_dict() if hasattr(codec, "to_dict") else codec.get_config()


def _short_codec(codec: Any) -> str:
    """A codec's name, with the options that tell most about it."""
    document = _codec_json(codec)
    options = document.get("configuration", document)
    notes = [str(options[key]) for key in ("cname", "level", "clevel") if options.get(key)]
    notes += ["checksum"] if options.get("checksum") else []
    name = document.get("id") or document.get("name")
    return f"{name} ({', '.join(notes)})" if notes else str(name)


def _node_json(kind: str, place: StorePath, metadata: Any, facts: Mapping[str, Any]) -> dict[str, Any]:
    document = {
        "type": kind,
        "path": place.path,
        "store": str(place.store),
        "store_type": type(place.store).__name__,
        "zarr_format": metadata.zarr_format,
        "read_only": place.read_only,
        **facts,
        "attributes": metadata.attributes,
    }
    # Strict JSON has no NaN or Infinity, so they become strings, as they do in fill values.
    plain: dict[str, Any] = json.loads(dump_document(document), parse_constant=str)
    return plain
