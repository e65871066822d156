"""The chunks, shards, codecs and attributes of the levels of a pyramid."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from zarr.codecs.chain import split_codecs
from zarr.metadata import ArrayMetadata, ArrayV2Metadata
from zarr.metadata.chunking import choose_grid
from zarr.metadata.meaning import without_conventions
from zarr.nodes.creating.sources import layout_of
from zarr.ome.axes import PIXEL_SIZE, Axes, Axis, axes_of_array
from zarr.ome.channels import CHANNELS
from zarr.ome.versions import NESTED_KEYS
from zarr.tools.copying.codec_checks import is_portable
from zarr.tools.copying.named_chunks import by_name, check_names, for_array
from zarr.tools.copying.target import is_keep, target_metadata
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.listing import StoredArray, item_size
from zarr.tools.sources.opening import as_array, dimension_names_of, shape_of
from zarr.tools.sources.tiff.source import TiffSource
from zarr.typedefs import Shape, ZarrFormat

# The side of a chunk, for two spatial axes and for three, if the image has no chunks to keep.
_CHUNK_SIDES = {2: 512, 3: 128}


def first_level(
    source: StoredArray | ArrayLike,
    axes: Axes,
    zarr_format: ZarrFormat,
    changes: Mapping[str, Any],
    *,
    zero_is_data: bool,
) -> ArrayMetadata:
    """The metadata of a source's copy as a level.

    Args:
        source: The image.
        axes: Its axes, with their names.
        zarr_format: That of the pyramid.
        changes: Arguments of `create_array`, or "keep".
        zero_is_data: Whether a marker of missing data is dropped if it is zero.
    """
    changes = {name: value for name, value in changes.items() if not is_keep(value)}
    changes |= _grid(source, axes, changes) | {"dimension_names": [axis.name for axis in axes]}
    if zarr_format == 2:
        if changes.get("shards") is not None:
            raise ValueError("Version 0.4 is stored in format 2, which has no shards. Leave one of them out.")
        changes["chunk_key_encoding"] = NESTED_KEYS
    metadata = target_metadata(source, zarr_format, changes, True)
    if defaults := _portable_codecs(metadata, changes):
        metadata = target_metadata(source, zarr_format, changes | defaults, True)
    if not metadata.grid.is_regular:
        raise ValueError("Viewers of OME-Zarr need chunks and shards of one shape. Pass such chunks.")
    return _without_needless_attributes(metadata, source, zero_is_data)


def _grid(source: StoredArray | ArrayLike, axes: Axes, changes: Mapping[str, Any]) -> dict[str, Any]:
    """`chunks` and `shards` with a length for each axis. Empty if the source's own stay."""
    shape, size, own = shape_of(source), item_size(source.native_dtype), _own_chunks(source)
    grid = {field: changes[field] for field in ("chunks", "shards") if field in changes}
    if own is not None and not grid:
        return {}
    if own is None:
        side = _CHUNK_SIDES[sum(axis.type == "space" for axis in axes)]
        own = tuple(min(side, n or side) if axis.type == "space" else 1 for n, axis in zip(shape, axes))
    names = [axis.name for axis in axes]
    # An axis that `axes` has renamed can be given by either name.
    renamed = {old: new for old, new in zip(dimension_names_of(source), names) if old not in names}
    named = {f: {renamed.get(k, k): v for k, v in lengths.items()} for f, lengths in by_name(grid).items()}
    check_names(grid := grid | named, names)
    if "chunks" not in grid:
        shards: Any = grid.get("shards")
        if "shards" in named:
            shards = [named["shards"].get(name) for name in names]
        elif isinstance(shards, Mapping):
            shards = shards["shape"]
        shards = (
            shards if isinstance(shards, list | tuple) and len(shards) == len(own) else [shards] * len(own)
        )
        grid["chunks"] = own = tuple(map(_dividing, own, shards))
    elif named and "chunks" not in named:
        own = choose_grid(shape, size, grid["chunks"], None)[0].largest_chunk
    return for_array(grid, names, shape, own, size)


def _own_chunks(source: StoredArray | ArrayLike) -> Shape | None:
    if isinstance(source, ArrayLike):
        return None if source.description(False)["chunks"] == "auto" else source.chunks
    return source.decoded_shape if source.metadata.grid.is_regular else None


def _dividing(chunk: int, shard: Any) -> int:
    """The length that divides that of a shard, if one is given, and is nearest to `chunk`."""
    if not isinstance(shard, numbers.Integral) or int(shard) < 1:
        return chunk
    small = [n for n in range(1, math.isqrt(int(shard)) + 1) if shard % n == 0]
    return min((*small, *(int(shard) // n for n in small)), key=lambda n: abs(math.log(n / chunk)))


def _portable_codecs(metadata: ArrayMetadata, changes: Mapping[str, Any]) -> dict[str, str]:
    """The default codecs in place of those of the image that viewers lack."""
    if isinstance(metadata, ArrayV2Metadata):
        # Viewers of 0.4 have zlib too.
        name = getattr(metadata.compressor, "codec_id", None)
        is_known = "compressors" in changes or name in (None, "blosc", "gzip", "zlib", "zstd")
        return dict.fromkeys(["filters"] * bool(metadata.filters) + ["compressors"] * (not is_known), "auto")
    filters, serializer, compressors = split_codecs((metadata.sharding_codec or metadata).codecs)
    defaults = {} if is_portable([*filters, serializer]) else {"filters": "auto", "serializer": "auto"}
    # A serializer that is replaced may have done the compressing, so default compressors take over.
    if "compressors" not in changes and not is_portable([serializer, *compressors]):
        defaults["compressors"] = "auto"
    return defaults


def _without_needless_attributes(
    metadata: ArrayMetadata, source: StoredArray | ArrayLike, zero_is_data: bool
) -> ArrayMetadata:
    """Without those that the image's group has instead, and a marker that the source does not mean."""
    attributes: dict[str, Any] = dict(metadata.attributes)
    blank: Sequence[None] = [None] * metadata.ndim
    if axes_of_array(blank, attributes) != tuple(map(Axis, blank)):
        del attributes[PIXEL_SIZE]
    if isinstance(source, TiffSource):
        attributes.pop(CHANNELS, None)
    missing = source.meaning.missing
    if missing is not None and not (zero_is_data and missing == 0):
        return metadata.update_attributes(attributes)
    metadata = metadata.update_attributes(without_conventions(attributes))
    if metadata.fill_value is not None:
        return metadata
    is_stored = isinstance(source, StoredArray) and source.native_dtype == metadata.dtype.to_native_dtype()
    own = source.metadata.fill_value if isinstance(source, StoredArray) and is_stored else None
    return dataclasses.replace(metadata, fill_value=metadata.dtype.default_scalar() if own is None else own)


def smaller_level(above: StoredArray, shape: Shape) -> ArrayMetadata:
    """Like the level above, but with no chunk or shard that is longer than it need be."""
    zarr_format = above.metadata.zarr_format
    layout = layout_of(as_array(above), zarr_format)
    chunks, shards = tuple(map(min, layout["chunks"], shape)), layout.get("shards")
    if shards is not None:
        shards = tuple(math.ceil(min(pair) / side) * side for *pair, side in zip(shards, shape, chunks))
    resized = above._replace(metadata=above.metadata.update_shape(shape))
    return target_metadata(resized, zarr_format, {"chunks": chunks, "shards": shards}, True)
