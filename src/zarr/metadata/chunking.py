"""From the `chunks=` and `shards=` that users pass to a chunk grid, with automatic sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from zarr.indexing.grid import EdgeLengths
from zarr.metadata.array import check_axes
from zarr.metadata.chunk_grids import (
    ChunkGridMetadata,
    RectilinearChunkGridMetadata,
    RegularChunkGridMetadata,
)
from zarr.settings import MAX_CHUNK_BYTES, MAX_CHUNKS_PER_SHARD, setting, size_setting
from zarr.typedefs import Shape

_SMALLEST_AUTO_CHUNK = 128 << 10
_LARGEST_AUTO_CHUNK = 64 << 20
_LARGEST_AUTO_CHUNK_IN_AUTO_SHARD = 1 << 20
# Inside a given shard, smaller chunks than this cost more than they save.
_SMALLEST_FITTED_CHUNK = 4 << 10
# Each append rewrites the last chunk, and the values may be long strings.
_MOST_APPENDS_IN_AUTO_CHUNK = 1 << 14
# A stack of small items, such as images or rows: the first axis is this many times longer than the others.
_STACK_RATIO, _LONGEST_ITEM_AXIS = 16, 512
# A change to a shard rewrites it, and a writer to a bucket holds it in memory.
_SMALLEST_AUTO_SHARD, _LARGEST_AUTO_SHARD = 4 << 20, 512 << 20
# Each read of a shard begins with its index, which takes 16 bytes for each chunk.
_MOST_CHUNKS_IN_AUTO_SHARD = 1 << 14


def choose_grid(
    shape: Shape, item_size: int, chunks: Any, shards: Any
) -> tuple[ChunkGridMetadata, Shape | None]:
    """The grid of the stored objects, and the shape of the chunks inside them if they are shards.

    Raises TypeError or ValueError, naming the argument.
    """
    auto_chunks = chunks is None or chunks is True or _is_auto(chunks)
    if auto_chunks:
        largest = _LARGEST_AUTO_CHUNK_IN_AUTO_SHARD if _is_auto(shards) else _LARGEST_AUTO_CHUNK
        chunks = _auto_chunks(shape, item_size, largest)
    grid = _parse_grid("chunks", chunks, shape, (1,) * len(shape))
    if shards is None:
        _check_size(grid.largest_chunk, item_size)
        return grid, None
    if not isinstance(grid, RegularChunkGridMetadata):
        raise ValueError("The chunks inside shards must all have one shape. Let the shards vary instead.")
    inner = grid.chunk_shape
    grid = _parse_grid(
        "shards", _auto_shards(shape, inner, item_size) if _is_auto(shards) else shards, shape, inner
    )
    axes = grid.chunk_shape if isinstance(grid, RegularChunkGridMetadata) else grid.chunk_shapes
    common = [
        axis if isinstance(axis, int) else math.gcd(*(length for length, _ in axis.runs)) for axis in axes
    ]
    if auto_chunks:
        inner = _dividing_chunks(common, inner, item_size)
    if any(map(operator.mod, common, inner)):
        raise ValueError(f"shards {tuple(axes)} must be divisible by chunks {inner}, along each axis.")
    _check_size(inner, item_size)
    return grid, inner


def _is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def _check_size(shape: Shape, item_size: int) -> None:
    if (size := math.prod(shape) * item_size) > MAX_CHUNK_BYTES:
        raise ValueError(
            f"A chunk of shape {shape} takes {size:,} bytes, more than the limit of "
            f"{MAX_CHUNK_BYTES >> 30} GiB. Choose smaller chunks."
        )


def _parse_grid(field: str, value: Any, shape: Shape, unit: Shape) -> ChunkGridMetadata:
    """`unit` is what the length of a whole axis is rounded up to."""
    if isinstance(value, RegularChunkGridMetadata):
        value = value.chunk_shape
    elif isinstance(value, RectilinearChunkGridMetadata):
        value = value.chunk_shapes
    elif isinstance(value, str | Mapping) or value is True:
        error = TypeError if isinstance(value, str) else ValueError
        raise error(f"{field} must be 'auto', a length, or one entry for each axis, got {value!r:.100}.")
    axes = tuple(value) if _is_sequence(value) else (-1 if value is False else value,) * len(shape)
    check_axes(field, len(axes), shape)
    try:
        axes = tuple(map(_parse_axis, axes, shape, unit))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{field}={value!r:.200} does not suit the shape {shape}: {error}") from None
    if all(isinstance(axis, int) for axis in axes):
        return RegularChunkGridMetadata(chunk_shape=axes)
    if not setting("array", "rectilinear_chunks"):
        raise ValueError(
            f"Rectilinear {field}, whose lengths vary, are an extension that many readers lack. "
            "Allow them with zarr.config.set({'array.rectilinear_chunks': True})."
        )
    return RectilinearChunkGridMetadata(chunk_shapes=axes)


def _is_sequence(value: object) -> bool:
    return type(value) is not int and isinstance(value, Iterable) and getattr(value, "ndim", 1) != 0


def _parse_axis(value: Any, extent: int, unit: int) -> int | EdgeLengths:
    whole = max(-(-extent // unit), 1) * unit
    if _is_sequence(value):
        edges = EdgeLengths(value)
        # The edges of an existing grid may reach far past an array that has shrunk.
        if edges.total < max(extent, 1) or (
            extent and edges.total > whole and not isinstance(value, EdgeLengths)
        ):
            raise ValueError(f"the lengths along an axis of {extent} sum to {edges.total}.")
        return edges
    length = -1 if value is None else operator.index(value)
    if length < 1 and length != -1:
        raise ValueError("a length must be positive, or -1 for the whole axis.")
    return whole if length == -1 else length


def _auto_chunks(shape: Shape, item_size: int, largest: int) -> Shape:
    """Halve the axes in turn. The aim is 256 KiB for an array of 1 MiB, and doubles for each tenfold.

    The items of a stack are read whole, so they are cut only if one alone is too large.
    """
    lengths = [max(length, 1) for length in shape]
    size = math.prod(lengths) * item_size
    if size <= _SMALLEST_AUTO_CHUNK:
        return _chunks_for_appending(shape, _SMALLEST_AUTO_CHUNK // max(size, 1))
    aim = (256 << 10) * 2 ** (math.log10(size) - math.log10(1 << 20))
    aim = max(aim, _SMALLEST_AUTO_CHUNK)
    item_axis = max(lengths[1:], default=0)
    is_stack = 0 < item_axis <= _LONGEST_ITEM_AXIS and lengths[0] >= _STACK_RATIO * item_axis
    turns = itertools.cycle(range(len(lengths)))
    while size >= min(1.5 * aim, largest) and size > item_size:
        axis = 0 if is_stack and lengths[0] > 1 else next(turns)
        lengths[axis] = -(-lengths[axis] // 2)
        size = math.prod(lengths) * item_size
    return tuple(lengths)


def _chunks_for_appending(shape: Shape, budget: int) -> Shape:
    """`shape`, with a power of two for each empty axis. That makes it at most `budget` times larger."""
    doublings = min(budget, _MOST_APPENDS_IN_AUTO_CHUNK).bit_length() - 1
    return tuple(length or 1 << doublings // shape.count(0) for length in shape)


def _auto_shards(shape: Shape, chunks: Shape, item_size: int) -> Shape:
    """Whole chunks, about as many along each axis. What a short axis cannot take goes to the others."""
    chunk_size = math.prod(chunks) * max(item_size, 1)
    if target := size_setting("array", "target_shard_size_bytes"):
        budget = min(max(target // chunk_size, 1), MAX_CHUNKS_PER_SHARD)
    else:
        # The size of a shard in MiB and the number of shards grow alike: 32 of 32 MiB for 1 GiB.
        aim = math.isqrt(math.prod(shape) * item_size << 20)
        aim = min(max(aim, _SMALLEST_AUTO_SHARD, 8 * chunk_size), _LARGEST_AUTO_SHARD)
        budget = min(max(aim // chunk_size, 1), _MOST_CHUNKS_IN_AUTO_SHARD)
    # An empty axis is there to be appended to, so it sets no bound.
    totals = [-(-extent // length) or budget for extent, length in zip(shape, chunks)]
    if target:
        # As in zarr-python, such a shard stays within the array. anndata relies on that.
        totals = [max(extent // length, 1) if extent else budget for extent, length in zip(shape, chunks)]
    counts = [1] * len(shape)
    for done, axis in enumerate(sorted(range(len(shape)), key=totals.__getitem__)):
        count = round(budget ** (1 / (len(shape) - done)))
        count = min(count - (count ** (len(shape) - done) > budget), totals[axis])
        if target is None and shape[axis]:
            # The same number of shards, all of about one length.
            count = -(-totals[axis] // -(-totals[axis] // count))
        counts[axis], budget = count, budget // count
    return tuple(map(operator.mul, counts, chunks))


def _dividing_chunks(shard: Sequence[int], wanted: Shape, item_size: int) -> Shape:
    """The chunks nearest to `wanted` that divide a shard. Raises ValueError if all are of an absurd size."""
    wanted = tuple(map(min, wanted, shard))
    choices = list(map(_divisors_around, shard, wanted))
    lengths = [low if aim / low <= high / aim else high for aim, (low, high) in zip(wanted, choices)]

    def size(shape: Sequence[int]) -> int:
        return math.prod(shape) * item_size

    # Lengths with few divisors can all miss on the same side. Then the first axes are cut and the last kept.
    least, most = min(size(wanted) // 16, _SMALLEST_FITTED_CHUNK), min(size(wanted) * 16, _LARGEST_AUTO_CHUNK)
    for axis, (low, _) in enumerate(choices):
        if size(lengths) > most:
            lengths[axis] = low
    for axis, (_, high) in reversed(list(enumerate(choices))):
        if size(lengths) < least and size(lengths) // lengths[axis] * high <= _LARGEST_AUTO_CHUNK:
            lengths[axis] = high
    if size(lengths) < least:
        rounded = tuple(-(-length // aim) * aim for length, aim in zip(shard, wanted))
        raise ValueError(
            f"No chunks of a useful size divide shards of {tuple(shard)}. A shard may reach past the array, "
            f"so pass chunks={wanted} and shards={rounded}, or shards='auto'."
        )
    return tuple(lengths)


def _divisors_around(number: int, wanted: int) -> tuple[int, int]:
    """The divisors of `number` that are next below and next above `wanted`, or that one twice."""
    if number % wanted == 0:
        return wanted, wanted
    small = [n for n in range(1, min(math.isqrt(number), 1 << 16) + 1) if number % n == 0]
    divisors = [*small, *(number // n for n in small)]
    return max(n for n in divisors if n < wanted), min(n for n in divisors if n > wanted)
