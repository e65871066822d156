"""The parts of an array that have no stored chunks, as few boxes. Pure: no I/O."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

# The start and the stop along each axis.
Box: TypeAlias = tuple[tuple[int, int], ...]


def gaps(present: Iterable[Sequence[int]], counts: Sequence[int]) -> Iterator[Box]:
    """Boxes that cover a grid but for the places that are present. The size of the grid costs nothing."""
    if not counts:
        yield from [] if list(present) else [()]
        return
    if 0 in counts:
        return
    rows = collections.defaultdict(list)
    for place in present:
        rows[place[0]].append(place[1:])
    start, rest = 0, tuple((0, count) for count in counts[1:])
    for row in [*sorted(rows), counts[0]]:
        if start < row:
            yield ((start, row), *rest)
        if row in rows and rest:
            yield from (((row, row + 1), *box) for box in gaps(rows[row], counts[1:]))
        start = row + 1


def merged(boxes: Iterable[Box]) -> list[Box]:
    """The same area in order, with neighbours that make a box together joined."""
    result = list(boxes)
    for axis in reversed(range(len(result[0]) if result else 0)):
        lines: dict[Box, list[tuple[int, int]]] = {}
        for box in sorted(result):
            spans, (start, stop) = lines.setdefault(box[:axis] + box[axis + 1 :], []), box[axis]
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, stop))
        result = [(*rest[:axis], span, *rest[axis:]) for rest, spans in lines.items() for span in spans]
    return sorted(result)
