"""`zarr.batches` and its asynchronous twin. They are imported on first use."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.display.text import counted
from zarr.loading.ahead import Awaited, Blocking
from zarr.loading.delivery import Delivery
from zarr.loading.epoch import Epoch, InMemory
from zarr.loading.memory import check_max_mem
from zarr.loading.rows import StoredRows
from zarr.loading.schedule import Schedule, cut_into_blocks
from zarr.nodes.array import Array
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.caller_warnings import warn
from zarr.settings import parse_size
from zarr.views.rows import rows_of
from zarr.views.view import View, view_of

# With fewer chunks in a buffer, a batch misses many of ten classes that are stored in order.
_FEWEST_TO_MIX = 16

Stored: TypeAlias = Array[Any] | AsyncArray[Any] | View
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
        source: An array or a view, such as a join or some rows of one; or a dict of them, of one length and
            with any chunks. A dict may hold NumPy arrays too, and its batches are dicts with the same keys.
        batch_size: The rows in a batch. The last one may have fewer.
        shuffle: Whether to take the chunks in random order, and mix the rows of as many as `max_mem` holds.
            A warning says if those are too few.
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
    part, max_bytes, delivery = _part(part), parse_size(max_mem, "max_mem"), Delivery(device)
    if shuffle and seed is None and (part[1] > 1 or start):
        raise ValueError("Shuffling with part or start needs a seed, so that all calls agree on the order.")
    entropy = _entropy(seed)

    members = dict(source.items()) if isinstance(source, Mapping) else None
    named = {"source": source} if members is None else {f"source[{k!r}]": v for k, v in members.items()}
    sources = _sources(named, max_bytes, delivery)
    if shuffle:
        sources = _in_stored_order(sources)
    stored = [each for each in sources if isinstance(each, StoredRows)]
    if (needed := sum(each.row_bytes for each in stored)) > max_bytes:
        raise ValueError(f"max_mem is {max_bytes:,} bytes, but one row takes {needed:,}. Raise max_mem.")
    blocks = cut_into_blocks([each.column() for each in stored], max_bytes, bool(shuffle))
    schedule = Schedule(blocks, batch_size, entropy if shuffle else None, part, drop_last)
    if start > schedule.count:
        raise ValueError(f"start is {start}, but the epoch has only {schedule.count} batches.")
    if shuffle and (mixed := schedule.blocks_mixed) and mixed < min(_FEWEST_TO_MIX, batch_size):
        warn(
            f"A batch takes its rows from only about {counted(int(mixed), 'chunk')}, since a max_mem of "
            f"{max_bytes:,} bytes holds no more at a time. Rows that are sorted, such as by class, will be "
            "poorly mixed. Raise max_mem, or rechunk to fewer rows in a chunk."
        )
    return Epoch(
        sources,
        [stored[at] for at in blocks.kept],
        schedule,
        start,
        delivery,
        operator.itemgetter(0) if members is None else lambda batch: dict(zip(members, batch)),
    )


def _sources(named: dict[str, Any], max_bytes: int, delivery: Delivery) -> list[StoredRows | InMemory]:
    sources: list[StoredRows | InMemory] = []
    for name, each in named.items():
        if not (isinstance(each, Array | AsyncArray | View) or type(each) in (np.ndarray, np.memmap)):
            raise TypeError(f"{name} is a {type(each).__name__}. Pass an array or a view, or a dict of them.")
        if not each.shape:
            raise ValueError(f"{name} has no axes, and so no rows.")
        try:
            delivery.check(each.dtype)
        except TypeError as error:
            raise TypeError(f"{name}: {error}") from None
        if isinstance(each, np.ndarray):
            sources.append(InMemory(each))
        else:
            each = each.async_array if isinstance(each, Array) else each
            sources.append(rows := rows_of((each if isinstance(each, View) else view_of(each)).mapped))
            check_max_mem(max_bytes, rows.chunk_bytes, name)
    if not any(isinstance(each, StoredRows) for each in sources):
        raise ValueError("source holds no Zarr array. Pass one, or a dict with at least one.")
    if len({each.shape[0] for each in named.values()}) > 1:
        lengths = ", ".join(f"{name} has {each.shape[0]} rows" for name, each in named.items())
        raise ValueError(f"The arrays must have the same length, but {lengths}.")
    return sources


def _in_stored_order(sources: list[StoredRows | InMemory]) -> list[StoredRows | InMemory]:
    """The rows in the order in which the largest array has them, so that a block can be one of its chunks."""
    largest = max((each for each in sources if isinstance(each, StoredRows)), key=lambda each: each.row_bytes)
    if (order := largest.stored_order()) is None:
        return sources
    return [
        each.reordered(order) if isinstance(each, StoredRows) else each._replace(places=order)
        for each in sources
    ]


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
