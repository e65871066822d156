"""The `chunk_grid` field of format 3: regular and rectilinear."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

from zarr.abc.metadata import Metadata, parse_named_configuration
from zarr.indexing.grid import ChunkGrid, EdgeLengths, FixedDimension
from zarr.metadata.fields import parse_lengths
from zarr.typedefs import Shape, ShapeLike


@dataclasses.dataclass(frozen=True, init=False)
class RegularChunkGridMetadata(Metadata):
    """Chunks that all have `chunk_shape`. Raises TypeError or ValueError unless its lengths are positive."""

    chunk_shape: Shape

    def __init__(self, *, chunk_shape: ShapeLike) -> None:
        self.__dict__["chunk_shape"] = parse_lengths(chunk_shape, "the chunk shape", 1)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.chunk_shape)

    @property
    def largest_chunk(self) -> Shape:
        """The greatest chunk length along each axis."""
        return self.chunk_shape

    def over(self, shape: Shape) -> ChunkGrid:
        """The chunks of an array of this shape."""
        return ChunkGrid.from_sizes(shape, self.chunk_shape)

    def update_shape(self, old_shape: Shape, new_shape: Shape) -> Self:
        """The grid of the resized array, which is this one."""
        return self

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(chunk_shape=parse_named_configuration(data, "regular")[1]["chunk_shape"])

    def to_dict(self) -> dict[str, Any]:
        return {"name": "regular", "configuration": {"chunk_shape": self.chunk_shape}}


@dataclasses.dataclass(frozen=True, init=False)
class RectilinearChunkGridMetadata(Metadata):
    """Chunks whose lengths vary along the axes.

    Each entry of `chunk_shapes` is one length, or a sequence of lengths and `(length, count)` pairs.
    Raises TypeError or ValueError unless all are positive integers.
    """

    chunk_shapes: tuple[int | EdgeLengths, ...]

    def __init__(self, *, chunk_shapes: Iterable[int | Iterable[Any]]) -> None:
        axes = tuple(EdgeLengths(axis) if isinstance(axis, Iterable) else axis for axis in chunk_shapes)
        largest = parse_lengths(list(map(_longest, axes)), "the chunk shapes", 1)
        self.__dict__["chunk_shapes"] = tuple(
            a if isinstance(a, EdgeLengths) else n for a, n in zip(axes, largest)
        )

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.chunk_shapes)

    @property
    def largest_chunk(self) -> Shape:
        """The greatest chunk length along each axis."""
        return tuple(map(_longest, self.chunk_shapes))

    def over(self, shape: Shape) -> ChunkGrid:
        """The chunks of an array of this shape. Raises ValueError if they do not cover it."""
        return ChunkGrid.from_sizes(shape, self.chunk_shapes)

    def update_shape(self, old_shape: Shape, new_shape: Shape, *, multiple_of: Shape | None = None) -> Self:
        """The grid of the resized array. An axis that grows past its last chunk gets one more.

        The length of that chunk is rounded up to the axis's entry in `multiple_of`.
        """
        covered = tuple(
            -(-n // step) * step for n, step in zip(new_shape, multiple_of or (1,) * len(new_shape))
        )
        axes = self.over(old_shape).update_shape(covered).dimensions
        return type(self)(chunk_shapes=[a.size if isinstance(a, FixedDimension) else a.edges for a in axes])

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        _, configuration = parse_named_configuration(data, "rectilinear")
        if configuration["kind"] != "inline":
            raise ValueError(
                f"A rectilinear grid of the kind {configuration['kind']!r:.50} is not supported."
            )
        return cls(chunk_shapes=configuration["chunk_shapes"])

    def to_dict(self) -> dict[str, Any]:
        axes = tuple(
            axis if isinstance(axis, int) else [[length, n] if n > 1 else length for length, n in axis.runs]
            for axis in self.chunk_shapes
        )
        return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": axes}}


def _longest(axis: int | EdgeLengths) -> int:
    return max(axis.runs, default=(0, 0))[0] if isinstance(axis, EdgeLengths) else axis


ChunkGridMetadata: TypeAlias = RegularChunkGridMetadata | RectilinearChunkGridMetadata


def parse_chunk_grid(data: ChunkGridMetadata | Mapping[str, Any]) -> ChunkGridMetadata:
    """A chunk grid from its JSON. Raises TypeError or ValueError."""
    if isinstance(data, ChunkGridMetadata):
        return data
    name, _ = parse_named_configuration(data)
    if name == "regular":
        return RegularChunkGridMetadata.from_dict(dict(data))
    if name == "rectilinear":
        return RectilinearChunkGridMetadata.from_dict(dict(data))
    raise ValueError(f"Unknown chunk grid {name!r:.100}. The known ones are 'regular' and 'rectilinear'.")
