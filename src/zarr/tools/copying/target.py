"""The metadata of a copy: that of its source, with the changes that were asked for."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zarr.abc.codec import Codec
from zarr.codecs._v2 import V2Codec
from zarr.codecs.crc32c_ import Crc32cCodec
from zarr.codecs.zstd import ZstdCodec
from zarr.metadata import ArrayMetadata, ArrayV2Metadata
from zarr.metadata.chunk_keys import DefaultChunkKeyEncoding
from zarr.metadata.chunking import choose_grid
from zarr.metadata.creation import new_array_metadata
from zarr.metadata.documents import plain_json
from zarr.metadata.meaning import DIMENSIONS, meaning_of, spelled, variable_of
from zarr.nodes.creating.new_array import is_tuned, merge_compressor
from zarr.nodes.creating.sources import description_of, layout_of
from zarr.tools.copying.codec_checks import given_codecs, try_codecs
from zarr.tools.copying.named_chunks import by_name, for_array
from zarr.tools.migrating.conversion import convert_array_metadata
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.listing import StoredArray, item_size
from zarr.tools.sources.opening import as_array, dimension_names_of
from zarr.tools.sources.sampling import sampled
from zarr.tools.verifying.chunk_checks import has_checksum
from zarr.tuning.trials import tuned_compressors
from zarr.typedefs import ZarrFormat


def target_metadata(
    source: StoredArray | ArrayLike, zarr_format: ZarrFormat, changes: Mapping[str, Any], attributes: bool
) -> ArrayMetadata:
    """`changes` are arguments of `create_array`. Raises TypeError or ValueError, naming the bad one."""
    if by_name(changes):
        changes = _by_axis(source, changes)
    chose_compressors = not changes.keys().isdisjoint(("compressors", "compressor", "codecs"))
    # Shards that suited the old chunks may not suit new ones, so they stay only on request.
    changes = {"shards": None, **changes} if not is_keep(changes.get("chunks", "keep")) else changes
    changes = {name: value for name, value in changes.items() if not is_keep(value)}
    merge_compressor(changes)
    if wants_tuning := is_tuned(changes.get("compressors")):
        changes["compressors"] = "auto"
    if "shape" in changes:
        raise TypeError("A copy has the shape of its source. Leave shape out.")
    if isinstance(source, ArrayLike):
        known, respelled = source.description(attributes), True
    else:
        metadata = _in_format(source.metadata, zarr_format, add_checksum=not chose_compressors)
        metadata = metadata if attributes else metadata.update_attributes({})
        if metadata.zarr_format == zarr_format and not changes:
            return metadata
        known = _arguments_of(source._replace(metadata=metadata), zarr_format, changes)
        respelled = metadata.zarr_format != zarr_format or "dtype" in changes
    if "dtype" in changes:
        known.pop("fill_value", None)
    if respelled and attributes:
        known |= _meaning_spelled(source, known, changes, zarr_format)
    elif respelled and any(names := dimension_names_of(source)):
        known["dimension_names"] = names
    if isinstance(source, ViewSource) and changes.get("attributes"):
        # A view's only attributes say how its values are read, so the caller's attributes are added to them.
        changes["attributes"] = {**known["attributes"], **changes["attributes"]}
    target = _new(known | changes, zarr_format)
    if wants_tuning:
        target = _new(
            known | changes | {"compressors": tuned_compressors(target, sampled(source))}, zarr_format
        )
    if "fill_value" in changes and zarr_format == 2 and attributes:
        _check_marker(source, target)
    if codecs := given_codecs(changes):
        try_codecs(target, meaning_of(target).markers, codecs)
    return target


def _check_marker(source: StoredArray | ArrayLike, target: ArrayMetadata) -> None:
    """In format 2 the fill value is the marker of missing data, so another one would make data of that."""
    meaning = source.meaning
    kept = meaning_of(target)
    for marker in meaning.astype(kept.dtype).markers:
        if marker == marker and marker not in kept.markers:
            raise ValueError(
                f"The value {marker!s} marks missing data, as the fill value does in format 2. "
                "Leave fill_value out."
            )


def _meaning_spelled(
    source: StoredArray | ArrayLike, known: dict[str, Any], changes: dict[str, Any], zarr_format: ZarrFormat
) -> dict[str, Any]:
    """The arguments that say what the source means, in the format and the type of the copy."""
    if isinstance(source, ArrayLike):
        meaning, variable = source.meaning, source.variable
    else:
        meaning, variable = source.meaning, variable_of(source.metadata)
    like = _new(known | changes | {"attributes": known["attributes"]}, zarr_format)
    if variable is None and meaning.missing is not None and like.ndim:
        variable = variable_of(like)  # The caller may have named the axes.
    if variable is not None:
        return {
            "dimension_names": variable.names or None,
            **spelled(variable.names, meaning, like, zarr_format),
        }
    if "dtype" in changes:
        return {"attributes": like.attributes | meaning.astype(like.dtype.to_native_dtype()).attributes}
    return {}


def _new(arguments: dict[str, Any], zarr_format: ZarrFormat) -> ArrayMetadata:
    arguments["zarr_format"] = zarr_format
    if zarr_format == 2 and (names := arguments.pop("dimension_names", None)) and None not in names:
        arguments["attributes"] = {**(arguments["attributes"] or {}), DIMENSIONS: plain_json(list(names))}
    return new_array_metadata(**arguments)


def _by_axis(source: StoredArray | ArrayLike, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes, with lengths that were given by name put in the order of the axes."""
    own: Any
    if isinstance(source, ArrayLike):
        shape, own = source.shape, source.chunks
    else:
        shape, own = source.metadata.shape, layout_of(as_array(source), None)["chunks"]
    chunks: Any = changes.get("chunks", "keep")
    keeps, size = "chunks" in by_name(changes) or is_keep(chunks), item_size(source.native_dtype)
    if keeps and own is not None:
        chunks = [axis[0] if np.ndim(axis) and len(set(axis)) == 1 else axis for axis in own]
    else:
        chunks = getattr(choose_grid(shape, size, None if keeps else chunks, None)[0], "chunk_shape", chunks)
    return for_array(changes, dimension_names_of(source), shape, chunks, size)


def is_keep(value: object) -> bool:
    """Whether an argument asks for what the source has."""
    return isinstance(value, str) and value == "keep"


def _in_format(metadata: ArrayMetadata, zarr_format: ZarrFormat, *, add_checksum: bool) -> ArrayMetadata:
    """Format 2 metadata as format 3, where the same codecs do the job in both."""
    if isinstance(metadata, ArrayV2Metadata) and zarr_format == 3:
        with contextlib.suppress(ValueError):
            if not isinstance(metadata.codec_chain[0], V2Codec):
                converted = convert_array_metadata(metadata)
                codecs = _with_checksum(converted.codecs) if add_checksum else converted.codecs
                return dataclasses.replace(
                    converted, chunk_key_encoding=DefaultChunkKeyEncoding(), codecs=codecs
                )
    return metadata


def _with_checksum(codecs: Sequence[Codec]) -> tuple[Codec, ...]:
    if has_checksum(codec.to_dict() for codec in codecs):
        return tuple(codecs)
    if isinstance(last := codecs[-1], ZstdCodec):
        return (*codecs[:-1], ZstdCodec(level=last.level, checksum=True))
    return (*codecs, Crc32cCodec())


def _arguments_of(source: StoredArray, zarr_format: ZarrFormat, changes: Mapping[str, Any]) -> dict[str, Any]:
    array = as_array(source)
    known = description_of(array) | layout_of(array, zarr_format)
    if "dtype" in changes or ("chunks" in changes and _depends_on_chunks(known.get("serializer"))):
        known |= {"filters": "auto", "serializer": "auto"}
    if "codecs" in changes:
        known |= {"filters": "auto", "serializer": "auto", "compressors": "auto"}
    return known


def _depends_on_chunks(serializer: object) -> bool:
    return hasattr(serializer, "chunk_shape")


def same_fill(first: ArrayMetadata, second: ArrayMetadata) -> bool:
    """Whether an absent chunk means the same in both."""

    def fill(metadata: ArrayMetadata) -> str:
        value = metadata.dtype.default_scalar() if metadata.fill_value is None else metadata.fill_value
        return repr(value.item() if hasattr(value, "item") else value)

    return fill(first) == fill(second)


def _chain(metadata: ArrayMetadata) -> list[object]:
    """The codecs as JSON where they have any, since two classes may stand for one codec."""
    return [codec if isinstance(codec, V2Codec) else codec.to_dict() for codec in metadata.codec_chain]


def same_bytes(first: ArrayMetadata, second: ArrayMetadata) -> bool:
    """Whether the stored objects of one can serve the other, whatever their keys."""
    return (
        first.dtype.to_native_dtype() == second.dtype.to_native_dtype()
        and first.grid == second.grid
        and _chain(first) == _chain(second)
        and same_fill(first, second)
    )
