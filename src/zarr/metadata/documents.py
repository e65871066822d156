"""Metadata files as JSON: their names, reading them within the limits, and writing them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from zarr.errors import MetadataValidationError
from zarr.metadata import tolerance
from zarr.metadata.chunk_grids import RectilinearChunkGridMetadata, parse_chunk_grid
from zarr.metadata.fields import parse_shapelike
from zarr.settings import MAX_METADATA_BYTES, MAX_METADATA_DEPTH, setting
from zarr.typedefs import BytesLike, ShapeLike

ZARR_JSON = "zarr.json"
ZARRAY = ".zarray"
ZGROUP = ".zgroup"
ZATTRS = ".zattrs"
ZMETADATA = ".zmetadata"

_TOO_DEEP = f"is nested more than {MAX_METADATA_DEPTH} levels deep, which is the limit for JSON metadata."
_TOO_LARGE = f"is larger than {MAX_METADATA_BYTES >> 20} MiB, which is the limit for metadata."
_ONE_KIND_OF_BRACKET = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)).difference(b'"[]{}'))


def parse_document(data: BytesLike, key: str) -> dict[str, Any]:
    """The JSON object in the file named `key`.

    Raises MetadataValidationError, naming the key, if it is no such thing or is past a limit.
    """
    if len(data) > MAX_METADATA_BYTES:
        raise MetadataValidationError(f"{key} {_TOO_LARGE}")
    try:
        text, document = tolerance.read_json(bytes(data))
    except RecursionError:
        raise MetadataValidationError(f"{key} {_TOO_DEEP}") from None
    except ValueError as error:
        cause = error if len(data) else "the file is empty"
        raise MetadataValidationError(f"{key} is not valid JSON: {cause}.") from error
    if _is_too_deep(text):
        raise MetadataValidationError(f"{key} {_TOO_DEEP}")
    if key.endswith(ZATTRS):
        document = tolerance.repair_attributes(document)
    if not isinstance(document, dict):
        raise MetadataValidationError(f"{key} must hold a JSON object, not {text[:50]!r}.")
    return document


def _is_too_deep(text: str) -> bool:
    """Measured on the text, since walking a large consolidated document costs more than parsing it."""
    if text.count("[") + text.count("{") <= MAX_METADATA_DEPTH:
        return False
    unescaped = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    structure = unescaped.translate(_ONE_KIND_OF_BRACKET, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = re.sub(rb'"[^"]*"', b"", structure)
    for _ in range(MAX_METADATA_DEPTH):
        brackets = brackets.replace(b"[]", b"")
    return bool(brackets)


def plain_json(value: Any, _depth: int = 0) -> Any:
    """A copy of `value` made of dicts, lists and scalars, as it would be read back from JSON.

    NumPy's numbers, strings and arrays of them become Python's. Raises TypeError for what JSON cannot
    hold, and MetadataValidationError for what is nested too deeply to be read again.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, np.ndarray | np.generic) and _has_json_values(value.dtype):
        return plain_json(value.tolist(), _depth)
    if isinstance(value, list | tuple | Mapping):
        if _depth >= MAX_METADATA_DEPTH:
            raise MetadataValidationError(f"A value contains itself or {_TOO_DEEP}")
        if isinstance(value, Mapping):
            return {_plain_key(key): plain_json(item, _depth + 1) for key, item in value.items()}
        return [plain_json(item, _depth + 1) for item in value]
    if isinstance(value, str | int | float):
        return json.loads(json.dumps(value))
    raise TypeError(
        f"Object of type {type(value).__name__} is not JSON serializable: {value!r:.100}. "
        "Convert it to a number, a string, a list or a dict."
    )


def _has_json_values(dtype: np.dtype[Any]) -> bool:
    # Times would turn into bare numbers, and long doubles have no Python type.
    return dtype.kind not in "Mmc" and dtype.type not in (np.void, np.longdouble)


def _plain_key(key: object) -> str:
    if type(key) is str:
        return key
    plain = plain_json(key)
    if isinstance(plain, list | dict):
        raise TypeError(f"A key in JSON must be a string, got {key!r:.100}.")
    return plain if isinstance(plain, str) else json.dumps(plain)


def dump_document(document: Mapping[str, Any]) -> bytes:
    """The file that holds `document`, indented as the setting `json_indent` says.

    Raises TypeError for what JSON cannot hold, and MetadataValidationError past a limit.
    """
    text = json.dumps(plain_json(document), indent=setting("json_indent"))
    if len(text) > MAX_METADATA_BYTES:
        raise MetadataValidationError(f"The document {_TOO_LARGE}")
    return text.encode()


def resize_document(document: dict[str, Any], shape: ShapeLike) -> dict[str, Any]:
    """A copy of a stored `zarr.json` or `.zarray` with another shape, and a grid that covers it.

    All else stays as it is spelled. Raises ValueError for a bad shape or another number of axes.
    """
    layout = tolerance.repair_shapes(document)
    old, new = parse_shapelike(layout["shape"]), parse_shapelike(shape)
    if len(new) != len(old):
        raise ValueError(f"An array of shape {old} cannot be resized to {new}: the number of axes differs.")
    layout["shape"] = list(new)
    if "chunks" not in layout:
        grid = parse_chunk_grid(layout["chunk_grid"])
        if isinstance(grid, RectilinearChunkGridMetadata):
            grown = grid.update_shape(old, new, multiple_of=tolerance.inner_chunk_shape(layout))
            if grown != grid:
                layout["chunk_grid"] = plain_json(grown.to_dict())
    return layout
