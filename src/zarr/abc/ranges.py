"""Requests for part of a stored value, and merging them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass(frozen=True)
class RangeByteRequest:
    """The bytes from `start` up to, but not including, `end`."""

    start: int
    end: int


@dataclass(frozen=True)
class OffsetByteRequest:
    """The bytes from `offset` to the end."""

    offset: int


@dataclass(frozen=True)
class SuffixByteRequest:
    """The last `suffix` bytes."""

    suffix: int


ByteRequest: TypeAlias = RangeByteRequest | OffsetByteRequest | SuffixByteRequest
# Where some bytes start, and where they stop.
Extent: TypeAlias = tuple[int, int]


class Adjacent(Sequence[Any]):
    """Items that lie one after the other in `joined`. Whoever can use that needs no object for each."""

    def __init__(self, joined: memoryview, bounds: Sequence[int]) -> None:
        self.joined, self.bounds = joined, bounds

    @classmethod
    def of(cls, items: Sequence[Any]) -> Adjacent:
        """A copy of some items."""
        return cls(memoryview(b"".join(items)), list(itertools.accumulate(map(len, items), initial=0)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, position: Any) -> Any:
        chosen, bounds = range(len(self))[position], self.bounds
        if isinstance(chosen, int):
            return self.joined[bounds[chosen] : bounds[chosen + 1]]
        start, bounds = bounds[chosen.start], bounds[chosen.start : chosen.stop + 1]
        return Adjacent(self.joined[start : bounds[-1]], [bound - start for bound in bounds])

    def __iter__(self) -> Iterator[memoryview]:
        return iter([self.joined[start:stop] for start, stop in itertools.pairwise(self.bounds)])


def resolve_range(byte_range: ByteRequest | None, size: int) -> tuple[int, int]:
    """The start and stop of a request, clipped to a value of `size` bytes. Raises TypeError or ValueError."""
    match byte_range:
        case None:
            return 0, size
        case RangeByteRequest(start, end) if min(start, end) >= 0:
            return min(start, size), min(max(start, end), size)
        case OffsetByteRequest(offset) if offset >= 0:
            return min(offset, size), size
        case SuffixByteRequest(suffix) if suffix >= 0:
            return max(size - suffix, 0), size
    kind = ValueError if isinstance(byte_range, ByteRequest) else TypeError
    raise kind(f"Unexpected byte_range, got {byte_range!r}. Pass None or a *ByteRequest without negatives.")


def merge_ranges(
    ranges: Sequence[tuple[int, int]], max_gap: int, max_size: int
) -> list[tuple[int, int, list[int]]]:
    """Join (start, stop) ranges that are at most `max_gap` apart, up to `max_size` bytes each.

    Gives, in the order of their starts, each joined range with the positions of its members.
    """
    merged: list[tuple[int, int, list[int]]] = []
    for position in sorted(range(len(ranges)), key=ranges.__getitem__):
        start, stop = ranges[position]
        if merged and start - merged[-1][1] <= max_gap and stop - merged[-1][0] <= max_size:
            first, last, members = merged[-1]
            members.append(position)
            merged[-1] = first, max(last, stop), members
        else:
            merged.append((start, stop, [position]))
    return merged
