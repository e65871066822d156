"""Everything that bends the specifications and is still read: raw JSON in, spec-true JSON out.

A repair is made only where the meaning is certain. Whatever is not recognised is passed on as it
is, for the strict parsers to refuse by name. Arguments are never changed.
docs/foreign-files.md lists the repairs for users: keep the two in step.
"""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarr.codecs.options import SHUFFLES
from zarr.dtype import ZDType, has_byte_order
from zarr.errors import UnknownCodecError
from zarr.metadata.fields import is_optional_extension
from zarr.registry import get_codec_class
from zarr.settings import MAX_CODEC_DEPTH
from zarr.typedefs import Shape, ZarrFormat

Document = dict[str, Any]

# --- Text ---

# Not strict: a raw tab or newline inside a string is taken as itself. Bare NaN and Infinity are read.
_DECODER = json.JSONDecoder(strict=False)
# A string, which is passed over, or one of those words as C and R print them.
_STRING_OR_WORD = r'(?is)"(?:[^"\\]|\\.)*+"?|(-?\b(?:nan|inf|infinity)\b)'


def read_json(data: bytes) -> tuple[str, Any]:
    """The text and the value of a file in UTF-8, -16 or -32, with any byte-order mark or closing NULs."""
    text = data.decode(json.detect_encoding(data)).rstrip("\0")
    try:
        return text, _DECODER.decode(text)
    except json.JSONDecodeError as error:
        if not text[error.pos : error.pos + 4].lstrip("-").lower().startswith(("nan", "inf")):
            raise
    text = re.sub(_STRING_OR_WORD, lambda found: json.dumps(float(found[1])) if found[1] else found[0], text)
    return text, _DECODER.decode(text)


# --- Numbers ---

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def _number(value: Any) -> Any:
    """The number that a string spells."""
    if isinstance(value, str) and "_" not in value:
        for parse in (int, float):
            try:
                return parse(value)
            except ValueError:
                continue
    return value


def _integer(value: Any) -> Any:
    if type(value) is int:
        return value
    value = _number(value)
    # Past 2**53 a float stands for several integers.
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def _boolean(value: Any) -> Any:
    value = _WORDS.get(value.lower(), _number(value)) if isinstance(value, str) else value
    return bool(value) if value in (0, 1) else value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _real(value: Any) -> Any:
    value = _number(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return float(value) if isinstance(value, bool) else value


def _lengths(value: Any) -> Any:
    """A list of integers. R writes a list of one as the bare number."""
    if isinstance(value, list | tuple):
        return [_integer(length) for length in value]
    return [_integer(value)] if isinstance(value, int | float) else value


# --- Nodes ---


def repair_attributes(value: Any) -> Any:
    """Attributes that are null, or an empty list as R writes them, are empty."""
    return {} if value is None or (isinstance(value, list) and not value) else value


def repair_node(document: Mapping[str, Any]) -> Document:
    """The fields that arrays and groups of both formats share."""
    repaired = dict(document)
    repaired["attributes"] = repair_attributes(document.get("attributes"))
    if "zarr_format" in document:
        repaired["zarr_format"] = _integer(document["zarr_format"])
    return repaired


def format_of(document: Mapping[str, Any]) -> Any:
    """The `zarr_format` of a document, though it may not state one."""
    return _integer(document.get("zarr_format", 2 if "dtype" in document else 3))


def is_array(document: Mapping[str, Any]) -> bool:
    """Whether a document is that of an array, though it may not say so."""
    if "node_type" in document:
        return bool(document["node_type"] == "array")
    return any(key in document for key in ("shape", "dtype", "data_type"))


def extensions(document: Mapping[str, Any], known: frozenset[str]) -> Document:
    """The unknown keys of a format 3 document, less those that say nothing and netCDF's own."""
    return {
        key: value
        for key, value in document.items()
        if key not in known and value not in (None, []) and not key.lower().startswith("_nczarr")
    }


def _named(value: Any) -> Any:
    return {"name": value} if isinstance(value, str) else value


def _configuration(value: Any) -> Mapping[str, Any]:
    configuration = value.get("configuration") if isinstance(value, dict) else None
    return configuration if isinstance(configuration, dict) else {}


# --- Shapes ---


def repair_shapes(document: Mapping[str, Any]) -> Document:
    """The shape and the chunk grid of an array of either format."""
    repaired = dict(document)
    shape = repaired["shape"] = _lengths(document["shape"])
    grid = document.get("chunk_grid")
    if "chunks" in document:
        repaired["chunks"] = _chunk_lengths(document["chunks"], shape, None)
    elif isinstance(grid, dict):
        name, configuration = grid.get("name"), _configuration(grid)
        if name == "regular" and "chunk_shape" in configuration:
            lengths = _chunk_lengths(configuration["chunk_shape"], shape, document)
            repaired["chunk_grid"] = {**grid, "configuration": {**configuration, "chunk_shape": lengths}}
        elif name in ("rectilinear", "rectangular"):
            # The second name, and `chunk_shape`, are those of the proposal that came before the extension.
            axes = configuration.get("chunk_shapes", configuration.get("chunk_shape"))
            kind = configuration.get("kind", "inline")
            repaired["chunk_grid"] = {
                "name": "rectilinear",
                "configuration": {"kind": kind, "chunk_shapes": axes},
            }
    return repaired


def _chunk_lengths(value: Any, shape: Any, document: Mapping[str, Any] | None) -> Any:
    lengths = _lengths(value)
    if not isinstance(lengths, list) or not isinstance(shape, list):
        return lengths
    if not shape and lengths == [1]:
        return []
    if 0 in lengths and len(lengths) == len(shape):
        # An axis without elements has no chunks, so any length describes it.
        smallest = (document and inner_chunk_shape(document)) or (1,) * len(shape)
        return [least if length == n == 0 else length for length, n, least in zip(lengths, shape, smallest)]
    return lengths


def inner_chunk_shape(document: Mapping[str, Any]) -> Shape | None:
    """The shape of the chunks inside the shards of a format 3 array, or None if it has no shards."""
    codecs = document.get("codecs")
    if isinstance(codecs, list | tuple) and codecs and "chunk_shape" in _configuration(codecs[0]):
        return tuple(_lengths(_configuration(codecs[0])["chunk_shape"]))
    return None


# --- Data types ---

_ONE_BYTE_NAMES = {"bool": "|b1", "int8": "|i1", "uint8": "|u1"}
_WITHOUT_BYTE_ORDER = re.compile(r"[<>=|]?([biu]1|[SV]\d+|O)")


def repair_dtype_v2(value: Any) -> Any:
    """A format 2 `dtype`: where byte order means nothing, any mark or none is as good as `|`."""
    if isinstance(value, str):
        match = _WITHOUT_BYTE_ORDER.fullmatch(value)
        return f"|{match[1]}" if match else _ONE_BYTE_NAMES.get(value, value)
    if isinstance(value, list | tuple) and all(isinstance(f, list | tuple) and len(f) > 1 for f in value):
        return [[name, repair_dtype_v2(dtype), *shape] for name, dtype, *shape in value]
    return value


def repair_string_dtype(value: Any, filters: list[Any]) -> Any:
    """zarr-python 3.0 spells strings of any length as having the length 0."""
    codec = {"|S0": "vlen-bytes", "<U0": "vlen-utf8"}.get(value) if isinstance(value, str) else None
    return "|O" if codec and filters[:1] == [{"id": codec}] else value


def repair_data_type(value: Any) -> Any:
    """A format 3 `data_type`: an object with only a name, or a one-byte type as NumPy spells it."""
    if isinstance(value, dict) and not value.get("configuration") and isinstance(value.get("name"), str):
        value = value["name"]
    if isinstance(value, str) and (match := _WITHOUT_BYTE_ORDER.fullmatch(value)):
        return next((name for name, code in _ONE_BYTE_NAMES.items() if code[1:] == match[1]), value)
    return value


# --- Fill values ---


def repair_fill_value(value: Any, dtype: ZDType[Any, Any], zarr_format: ZarrFormat) -> Any:
    """A fill value that the data type has refused, in the spelling of the specification if it has one."""
    native = dtype.to_native_dtype()
    # The types of ml_dtypes have the kind of raw bytes.
    kind = (
        native.kind if native.kind != "V" or native.type is np.void else "i" if "int" in native.name else "f"
    )
    if isinstance(value, list) and len(value) == 1 and kind in "biufcMmUT":
        value = value[0]
    if value is None:
        return dtype.to_json_scalar(dtype.default_scalar(), zarr_format=zarr_format)
    if kind == "b":
        return _boolean(value)
    if kind == "M" and isinstance(value, str) and re.match(r"-?\d+-\d\d", value):
        return dtype.to_json_scalar(value, zarr_format=zarr_format)
    if kind in "iuMm":
        return int(value) if isinstance(value, bool) else _integer(value)
    if kind == "f":
        return _real(value)
    if kind == "c":
        return [_real(part) for part in (value if isinstance(value, list) else (value, 0.0))]
    if value in (0, ""):
        return repair_fill_value(None, dtype, zarr_format)
    if kind == "S" and zarr_format == 2 and isinstance(value, str):
        return dtype.to_json_scalar(value.encode(), zarr_format=2)  # netCDF writes text, and not base64.
    if native.names and isinstance(value, dict):
        fields = dict(getattr(dtype, "fields", ()))
        return {
            k: repair_fill_value(v, fields[k], zarr_format) if k in fields else v for k, v in value.items()
        }
    return value


# --- Codecs ---

# These formats record in each chunk all that decoding needs, so other options are dropped: thread
# counts, say, or the `delta` of GDAL's lzma.
_OPTIONS_OF_SELF_DESCRIBING = {
    "blosc": {"cname", "clevel", "shuffle", "blocksize", "typesize"},
    "bz2": {"level"},
    "gzip": {"level"},
    "lzma": {"format", "check", "preset", "filters"},
    "zlib": {"level"},
    "zstd": {"level", "checksum"},
}
_REPAIRED_CODECS = {
    *_OPTIONS_OF_SELF_DESCRIBING,
    "bitround",
    "fixedscaleoffset",
    "lz4",
    "quantize",
    "shuffle",
}
_INTEGER_OPTIONS = (
    "acceleration blocksize check clevel digits elementsize format keepbits level preset typesize"
)
_OPTION_REPAIRS = {
    **dict.fromkeys(_INTEGER_OPTIONS.split(), _integer),
    "checksum": _boolean,
    "cname": _word,
    "offset": _number,
    "scale": _number,
}
# Writers that use libdeflate go up to 12. Decoding does not depend on the level.
_LEVELS_UP_TO_9 = {"blosc": "clevel", "gzip": "level", "zlib": "level"}
_SHUFFLE_WORDS = {"none": 0, "byte": 1, "bit": 2, "auto": -1, **{word: n for n, word in enumerate(SHUFFLES)}}


def _codec_name(name: str) -> str:
    """The name of a well-known codec in any case. Those of plug-ins may well have capitals."""
    return word if (word := _word(name)) in _REPAIRED_CODECS else name


def _repair_options(name: str, options: Mapping[str, Any]) -> Document:
    """Numbers written as strings or words, and options that do not bear on decoding."""
    if name not in _REPAIRED_CODECS:
        return dict(options)
    known = _OPTIONS_OF_SELF_DESCRIBING.get(name, options)
    repaired = {
        key: _OPTION_REPAIRS[key](value) if key in _OPTION_REPAIRS else value
        for key, value in options.items()
        if key in known and value is not None
    }
    if isinstance(repaired.get(level := _LEVELS_UP_TO_9.get(name, "")), int):
        repaired[level] = min(repaired[level], 9)
    if name == "blosc" and repaired.get("typesize") == 0:
        del repaired["typesize"]
    if name == "blosc" and "shuffle" in repaired:
        shuffle = repaired["shuffle"]
        repaired["shuffle"] = _SHUFFLE_WORDS.get(str(shuffle).lower(), _integer(shuffle))
    if name == "lz4" and _boolean(repaired.get("header")) is True:
        del repaired["header"]  # GDAL's name for the length that numcodecs always puts first.
    return repaired


def repair_numcodec(value: Any) -> Any:
    """A format 2 compressor or filter. An empty object is none, and so is what n5 calls raw."""
    value = {"id": value} if isinstance(value, str) else value
    if not isinstance(value, dict) or not isinstance(name := value.get("id"), str):
        return None if value in ({}, [], {"id": None}, {"type": "raw"}) else value
    name = _codec_name(name)
    return {**_repair_options(name, value), "id": name}


def repair_filters(value: Any) -> list[Any]:
    """The filters of a format 2 array, as a list."""
    filters = map(repair_numcodec, value if isinstance(value, list | tuple) else [value])
    return [codec for codec in filters if codec is not None]


def repair_element_size(filters: list[Any], dtype: ZDType[Any, Any]) -> list[Any]:
    """netCDF gives shuffle an element size of 0 for that of the array's type."""
    for position, codec in enumerate(filters):
        if codec == {"id": "shuffle", "elementsize": 0} and hasattr(dtype, "item_size"):
            return [*filters[:position], {**codec, "elementsize": dtype.item_size}, *filters[position + 1 :]]
        if codec != {"id": "fletcher32"}:
            break  # Another filter may have changed the type.
    return filters


def repair_order(value: Any, chunks: Shape) -> Any:
    """The `order` of format 2: in either case, and absent where both orders give the same bytes."""
    if value is None and sum(length != 1 for length in chunks) <= 1:
        return "C"
    return value.upper() if isinstance(value, str) else value


def repair_codecs(value: Any, dtype: ZDType[Any, Any], ndim: int, depth: int = 1) -> list[Any]:
    """A format 3 codec chain. Raises ValueError if it is nested past the limit."""
    if depth > MAX_CODEC_DEPTH:
        raise ValueError(f"Shards are nested more than {MAX_CODEC_DEPTH} levels deep, which is the limit.")
    if value in (None, []) and not has_byte_order(dtype):
        value = ["bytes"]
    if not isinstance(value, list | tuple):
        raise TypeError(f"Expected a list of codecs, got {value!r:.100}.")
    return [_repair_codec(_named(codec), dtype, ndim, depth) for codec in value if not _is_skipped(codec)]


def _is_skipped(codec: Any) -> bool:
    if isinstance(codec, dict) and "must_understand" in codec and is_optional_extension(codec):
        try:
            get_codec_class(codec["name"])
        except UnknownCodecError:
            return True
    return False


def _repair_codec(codec: Any, dtype: ZDType[Any, Any], ndim: int, depth: int) -> Any:
    if not isinstance(codec, dict) or not isinstance(name := codec.get("name"), str):
        return codec
    if not isinstance(options := codec.get("configuration") or {}, dict):
        return codec
    name = _codec_name(name)
    options = _repair_options(name, options)
    if name in ("bytes", "endian"):
        name = "bytes"
        if options.get("endian") is not None:
            options["endian"] = _word(options["endian"])
        elif dtype.to_native_dtype().names:
            options["endian"] = "little"  # Records were written without it at first.
    elif name == "transpose" and "order" in options:
        order, axes = options["order"], list(range(ndim))
        options["order"] = axes if order == "C" else axes[::-1] if order == "F" else _lengths(order)
    elif name == "gzip" and options.get("level") == -1:
        options["level"] = 6  # zlib's way to ask for its default, which Java passes on.
    elif name == "blosc" and "shuffle" in options:
        if options["shuffle"] in (0, 1, 2):
            options["shuffle"] = SHUFFLES[options["shuffle"]]
        elif options["shuffle"] == -1:
            del options["shuffle"]
    elif name == "sharding_indexed":
        if "chunk_shape" in options:
            options["chunk_shape"] = _lengths(options["chunk_shape"])
        # The index has one more axis than the shard.
        for key, axis_count in (("codecs", ndim), ("index_codecs", ndim + 1)):
            if key in options:
                options[key] = repair_codecs(options[key], dtype, axis_count, depth + 1)
    return {"name": name, "configuration": options} if options or "configuration" in codec else {"name": name}


def repair_dimension_names(value: Any) -> Any:
    """One name for a list of one."""
    return [value] if isinstance(value, str) else value


# --- Consolidated metadata ---


def zmetadata_entries(entries: Mapping[str, Any]) -> Document:
    """The files listed in `.zmetadata`, with Windows paths, and documents given as JSON text, put right."""
    repaired = {}
    for key, value in entries.items():
        if (
            isinstance(value, str)
            and value.startswith("{")
            and key.endswith((".zarray", ".zgroup", ".zattrs"))
        ):
            value = _DECODER.decode(value)
        repaired[key.replace("\\", "/").lstrip("/")] = value
    return repaired
