"""Checks of single metadata fields, and errors that say where a bad one is."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from typing import Any

from zarr.errors import BaseZarrError, MetadataValidationError, NodeTypeValidationError
from zarr.settings import MAX_DIMENSIONS
from zarr.typedefs import Shape, ShapeLike

# Indices are int64 wherever they are computed.
MAX_LENGTH = 2**63 - 1


class Reading:
    """A context that turns whatever bad input raises into one of `zarr.errors`, prefixed by `place`."""

    __slots__ = ("place",)

    def __init__(self, place: str) -> None:
        self.place = place

    @classmethod
    def file(cls, path: object, name: str) -> Reading:
        """The context for the document `name` of the node at `path`."""
        return cls(f"Cannot read {str(path).rstrip('/')}/{name}" if path else f"Cannot read {name}")

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Codecs and data types of other packages raise what they like for a bad configuration.
        if isinstance(error, Exception) and not isinstance(error, ImportError | Warning):
            ours = type(error) if isinstance(error, BaseZarrError) else MetadataValidationError
            cause = f"the key {error} is missing." if isinstance(error, KeyError) else error
            raise ours(f"{self.place}: {cause}") from error


def parse_lengths(data: ShapeLike, field: str, smallest: int) -> Shape:
    """One integer for each axis. Raises TypeError or ValueError, naming `field`."""
    try:
        lengths = tuple(map(operator.index, data if isinstance(data, tuple | list) else _listed(data)))
    except TypeError:
        raise TypeError(f"{field} must be an integer or a sequence of integers, got {data!r:.200}.") from None
    if len(lengths) > MAX_DIMENSIONS:
        raise ValueError(f"{field} has {len(lengths)} dimensions, more than the limit of {MAX_DIMENSIONS}.")
    for length in lengths:
        if not smallest <= length <= MAX_LENGTH:
            raise ValueError(f"Each length in {field} must be from {smallest} to 2**63 - 1, got {lengths}.")
    return lengths


def _listed(data: Any) -> Iterable[Any]:
    if isinstance(data, str | bytes | Mapping):
        raise TypeError
    return data if isinstance(data, Iterable) and getattr(data, "ndim", 1) != 0 else (data,)


def parse_shapelike(data: ShapeLike) -> Shape:
    """A shape from one integer or several. Raises TypeError, and ValueError for a negative length."""
    return parse_lengths(data, "shape", 0)


def parse_dimension_names(data: object) -> tuple[str | None, ...] | None:
    """The names of the axes as a tuple, or None. Raises TypeError unless each is a string or None."""
    if data is None:
        return None
    if isinstance(data, Iterable) and not isinstance(data, Mapping):
        names = tuple(data)
        if all(name is None or isinstance(name, str) for name in names):
            return names
    raise TypeError(f"dimension_names must be a sequence of strings or None, got {data!r:.200}.")


def parse_attributes(data: object) -> dict[str, Any]:
    """A copy of the attributes. Raises TypeError unless they are None, or a mapping with string keys."""
    if data is None:
        return {}
    if not isinstance(data, dict | Mapping) or not all(isinstance(key, str) for key in data):
        raise TypeError(f"attributes must be a mapping with string keys, got {data!r:.200}.")
    return dict(data)


def is_optional_extension(value: object) -> bool:
    """Whether a reader that does not know this extension may pass over it."""
    return isinstance(value, Mapping) and value.get("must_understand") is False


def parse_extra_fields(data: Mapping[str, Any] | None, reserved: frozenset[str]) -> dict[str, Any]:
    """The extensions of a format 3 node. Raises MetadataValidationError for one that has to be understood."""
    if not data:
        return {}
    if taken := sorted(reserved.intersection(data)):
        raise MetadataValidationError(f"extra_fields cannot hold {taken}: the specification defines them.")
    if unknown := [key for key, value in data.items() if not is_optional_extension(value)]:
        raise MetadataValidationError(
            f"The keys {unknown!r:.200} are unknown, and may change what the data means. "
            'If they do not, mark each with {"must_understand": false}.'
        )
    return dict(data)


def check_kind(document: Mapping[str, Any], node_type: str, *formats: int) -> None:
    """Raise MetadataValidationError if a document states another node type or format."""
    if (found := document.get("node_type", node_type)) != node_type:
        raise NodeTypeValidationError(f"node_type is {found!r:.50}, where {node_type!r} was expected.")
    if (found := document.get("zarr_format", formats[0])) not in formats:
        expected = " or ".join(map(str, formats))
        raise MetadataValidationError(f"zarr_format is {found!r:.50}, where {expected} was expected.")
