"""`zarr.batches` and its asynchronous twin. They are imported on first use."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.loops.ahead import Awaited, Blocking
from zarr.loops.delivery import Delivery
from zarr.loops.epoch import Epoch, row_bytes
from zarr.loops.memory import check_room
from zarr.loops.schedule import Column, Schedule, cut_into_blocks
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.settings import parse_size

Stored: TypeAlias = Array[Any] | AsyncArray[Any]
Source: TypeAlias = Stored | Mapping[Any, Stored | NDArray[Any]]
Seed: TypeAlias = int | Sequence[int] | None


class Batches(Blocking):
    """The iterator that `zarr.batches` gives. Its `len` is the number of batches that it yields in all."""

    def __init__(self, epoch: Epoch) -> None:
        super().__init__(epoch.steps)
        self._count = len(epoch)

    def __len__(self) -> int:
        return self._count


class AsyncBatches(Awaited):
    """Like `Batches`, for `async for`."""

    def __init__(self, epoch: Epoch) -> None:
        super().__init__(epoch.steps)
        self._count = len(epoch)

    def __len__(self) -> int:
        return self._count


def batches(
    source: Source,
    batch_size: int,
    shuffle: bool = False,
    seed: Seed = None,
    part: tuple[int, int] = (0, 1),
    max_mem: int | str = "256MiB",
    *,
    drop_last: bool = False,
    start: int = 0,
    device: Any = None,
) -> Batches:
    """One epoch over the first axis, in batches of rows that are read ahead. Every row comes once.

    Args:
        source: An array, or a dict of arrays of one length, with any chunks. A dict may hold NumPy arrays
            beside stored ones, and its batches are dicts with the same keys.
        batch_size: The rows in a batch. The last one may have fewer.
        shuffle: Whether to take the chunks in random order, and mix the rows of as many as `max_mem` holds.
        seed: An integer, or several, such as `(seed, epoch)`. The same arguments give the same order.
        part: `(rank, world)` for one of `world` parts, which share out the rows and have the same number
            of batches. To that end, the last two batches of a part may be short.
        max_mem: The memory for rows that have been read and not yet given out.
        drop_last: Whether to give only full batches.
        start: How many batches to skip, to resume an epoch. Earlier buffers are not read.
        device: Where the batches go, as for `Array.read`.

    Returns:
        An iterator with a `len` and a `close`. Its batches share no memory, and can be kept or changed.

    Raises:
        TypeError: A source is no array, or an argument has the wrong type.
        ValueError: The lengths differ, `max_mem` is too small for a chunk or a row, a number is out of
            range, or `part` or `start` needs a seed. Nothing has been read.

    Examples:
        >>> import zarr
        >>> [batch.tolist() for batch in zarr.batches(zarr.array([1, 2, 3, 4, 5]), 2)]
        [[1, 2], [3, 4], [5]]
    """
    return Batches(_epoch(source, batch_size, shuffle, seed, part, max_mem, drop_last, start, device))


def async_batches(
    source: Source,
    batch_size: int,
    shuffle: bool = False,
    seed: Seed = None,
    part: tuple[int, int] = (0, 1),
    max_mem: int | str = "256MiB",
    *,
    drop_last: bool = False,
    start: int = 0,
    device: Any = None,
) -> AsyncBatches:
    """`zarr.batches` for `async for`. The iterator has `aclose` in place of `close`."""
    return AsyncBatches(_epoch(source, batch_size, shuffle, seed, part, max_mem, drop_last, start, device))


def _epoch(
    source: Source,
    batch_size: int,
    shuffle: bool,
    seed: Seed,
    part: tuple[int, int],
    max_mem: int | str,
    drop_last: bool,
    start: int,
    device: Any,
) -> Epoch:
    batch_size, start = _at_least(1, batch_size, "batch_size"), _at_least(0, start, "start")
    part, room, delivery = _part(part), parse_size(max_mem, "max_mem"), Delivery(device)
    if shuffle and seed is None and (part[1] > 1 or start):
        raise ValueError("Shuffling with part or start needs a seed, so that all calls agree on the order.")
    entropy = _entropy(seed)

    members = dict(source.items()) if isinstance(source, Mapping) else None
    named = {"source": source} if members is None else {f"source[{k!r}]": v for k, v in members.items()}
    arrays = _arrays(named, room, delivery)
    stored = [array for array in arrays if isinstance(array, AsyncArray)]
    columns = [Column(array._inner_grid.dimensions[0], row_bytes(array._engine)) for array in stored]
    if (needed := sum(column.row_bytes for column in columns)) > room:
        raise ValueError(f"max_mem is {room:,} bytes, but one row takes {needed:,}. Raise max_mem.")
    blocks = cut_into_blocks(columns, room, bool(shuffle))
    schedule = Schedule(blocks, batch_size, entropy if shuffle else None, part, drop_last)
    if start > schedule.count:
        raise ValueError(f"start is {start}, but the epoch has only {schedule.count} batches.")
    return Epoch(
        [array._engine if isinstance(array, AsyncArray) else array for array in arrays],
        [stored[at]._engine for at in blocks.kept],
        schedule,
        start,
        delivery,
        operator.itemgetter(0) if members is None else lambda batch: dict(zip(members, batch)),
    )


def _arrays(named: dict[str, Any], room: int, delivery: Delivery) -> list[AsyncArray[Any] | NDArray[Any]]:
    arrays = {}
    for name, each in named.items():
        arrays[name] = array = each.async_array if isinstance(each, Array) else each
        if not (isinstance(array, AsyncArray) or type(array) in (np.ndarray, np.memmap)):
            raise TypeError(f"{name} is a {type(array).__name__}. Pass an array, or a dict of arrays.")
        if not array.shape:
            raise ValueError(f"{name} has no axes, and so no rows.")
        try:
            delivery.check(array.dtype)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if isinstance(array, AsyncArray):
            check_room(room, array._inner_grid, array.dtype.itemsize, name)
    if not any(isinstance(array, AsyncArray) for array in arrays.values()):
        raise ValueError("source holds no Zarr array. Pass one, or a dict with at least one.")
    if len({array.shape[0] for array in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} has {array.shape[0]} rows" for name, array in arrays.items())
        raise ValueError(f"The arrays must have the same length, but {lengths}.")
    return list(arrays.values())


def _at_least(least: int, value: Any, name: str) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return operator.index(value)


def _part(part: Any) -> tuple[int, int]:
    try:
        rank, world = map(operator.index, part)
    except (TypeError, ValueError):
        raise TypeError(f"part must be two integers, (rank, world), got {part!r}.") from None
    if not 0 <= rank < world:
        raise ValueError(f"part must be (rank, world) with 0 <= rank < world, got {part!r}.")
    return rank, world


def _entropy(seed: Seed) -> list[int]:
    """The seed in a form that later changes to it do not reach, or a random one."""
    try:
        return [int(word) for word in np.random.SeedSequence(seed).generate_state(4)]
    except (TypeError, ValueError) as error:
        raise type(error)(
            f"seed must be an integer from 0 up, or a sequence of them, got {seed!r}."
        ) from None
