"""What the array metadata of both formats has in common."""

from __future__ import annotations

import functools
import json
from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from zarr.abc.metadata import Metadata
from zarr.abc.spec import ArrayConfig, ArraySpec
from zarr.buffer.cpu import buffer_prototype
from zarr.dtype import ZDType, parse_data_type
from zarr.metadata import tolerance
from zarr.metadata.documents import plain_json
from zarr.metadata.fields import parse_attributes, parse_shapelike
from zarr.typedefs import Shape, ShapeLike, ZarrFormat

if TYPE_CHECKING:
    from zarr.indexing.grid import ChunkGrid
    from zarr.metadata.chunk_keys import ChunkKeyEncoding

# What codecs write into metadata must not depend on the settings of one process.
_FITTING_CONFIG = ArrayConfig(order="C", write_empty_chunks=False)


class BaseArrayMetadata(Metadata):
    """The base of ArrayV2Metadata and ArrayV3Metadata. Values are equal if they are stored alike."""

    shape: Shape
    attributes: dict[str, Any]
    chunk_key_encoding: ChunkKeyEncoding

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @functools.cached_property
    def grid(self) -> ChunkGrid:
        """Where the stored objects lie in the array: the shards, if it has any, or else the chunks."""
        return self._new_grid()

    @abstractmethod
    def _new_grid(self) -> ChunkGrid: ...

    def encode_chunk_key(self, chunk_coords: Shape) -> str:
        """The key of the stored object at these coordinates of `grid`, relative to the array."""
        return self.chunk_key_encoding.encode_chunk_key(chunk_coords)

    def update_shape(self, shape: ShapeLike) -> Self:
        """A copy with another shape. Raises ValueError if the number of axes differs."""
        shape = parse_shapelike(shape)
        if len(shape) != self.ndim:
            raise ValueError(
                f"An array of shape {self.shape} cannot be resized to {shape}: the number of axes differs."
            )
        return self.with_fields(shape=shape)

    def update_attributes(self, attributes: Mapping[str, Any]) -> Self:
        """A copy with these attributes in place of all the old ones."""
        return self.with_fields(attributes=parse_attributes(attributes))

    def _same_chunk_format(self, other: Self) -> bool:
        return self._chunk_format == other._chunk_format

    def with_fields(self, **fields: Any) -> Self:
        """Like `dataclasses.replace`, but keeps what was learned from the file, and checks nothing."""
        changed = object.__new__(type(self))
        changed.__dict__.update(self.__dict__, **fields)
        changed.__dict__.pop("grid", None)
        return changed

    @functools.cached_property
    def _chunk_format(self) -> str:
        """What the bytes of a chunk mean. As text, in which NaN equals itself and 0.0 is not -0.0."""
        return json.dumps(self._chunk_fields(), sort_keys=True, default=plain_json)

    @abstractmethod
    def _chunk_fields(self) -> list[Any]:
        """The JSON that `_chunk_format` is made of."""

    @abstractmethod
    def _identity(self) -> tuple[Any, ...]:
        """What equality compares, besides the shape, the chunk format and the attributes."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BaseArrayMetadata):
            return NotImplemented
        return (
            (self.shape, self._chunk_format) == (other.shape, other._chunk_format)
            and self._identity() == other._identity()
            and _same_attributes(self.attributes, other.attributes)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self._chunk_format))


def _same_attributes(first: dict[str, Any], second: dict[str, Any]) -> bool:
    """Equality in which NaN equals itself."""
    return first == second or repr(sorted(first.items())) == repr(sorted(second.items()))


def as_data_type(value: Any, zarr_format: ZarrFormat) -> ZDType[Any, Any]:
    """Like `parse_data_type`, but a type that was read in a legacy spelling keeps it."""
    return value if isinstance(value, ZDType) else parse_data_type(value, zarr_format=zarr_format)


def fitting_spec(shape: Shape, dtype: ZDType[Any, Any], fill_value: Any) -> ArraySpec:
    """The chunk that codecs are fitted to."""
    return ArraySpec(shape, dtype, fill_value, _FITTING_CONFIG, buffer_prototype)


def check_axes(field: str, count: int, shape: Shape) -> None:
    """Raise ValueError unless `field`, which has `count` entries, has one for each axis."""
    if count != len(shape):
        raise ValueError(f"{field} must have one entry for each axis of the shape {shape}, but has {count}.")


def cast_fill_value(value: Any, dtype: ZDType[Any, Any]) -> Any:
    """`value` as a scalar of `dtype`. Raises TypeError or ValueError, naming the field."""
    try:
        return dtype.cast_scalar(value)
    except (TypeError, ValueError, OverflowError) as error:
        # A plug-in's own class may take other arguments.
        is_ours = type(error).__module__.startswith("zarr.")
        kind = type(error) if is_ours else TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"fill_value {value!r:.100} does not suit the data type: {error}") from error


def read_fill_value(value: Any, dtype: ZDType[Any, Any], zarr_format: ZarrFormat) -> Any:
    """The scalar that a stored fill value means. Raises TypeError or ValueError."""
    # The data type parses the value before any repair, since one from another package may have its own
    # spellings.
    try:
        return dtype.from_json_scalar(value, zarr_format=zarr_format)
    except (TypeError, ValueError):
        repaired = tolerance.repair_fill_value(value, dtype, zarr_format)
    return dtype.from_json_scalar(repaired, zarr_format=zarr_format)
