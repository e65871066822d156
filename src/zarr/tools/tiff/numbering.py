"""The axes that the numbers in the names of files make. Pure: no I/O."""

from __future__ import annotations

import collections
import itertools
import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

from zarr.nodes.caller_warnings import warn
from zarr.typedefs import Shape

# "0.25" is one number, and "2026.01.04" is three.
_NUMBER = re.compile(r"((?<!\d)(?<!\d\.)\d+\.\d+(?!\.?\d)|\d+)")
_LABEL = re.compile(r"(?<![a-z])(?:(?P<t>t|tp|time)|(?P<c>c|ch|channel|w)|(?P<z>z|slice|plane))[-_ =]?$")


class Arrangement(NamedTuple):
    """The files in C order, and the length and the name, or None, of each axis along which they lie."""

    paths: list[str]
    shape: Shape
    names: list[str | None]


def arrange(paths: Sequence[str]) -> Arrangement:
    """Order several files by their numbers. Raises ValueError for one whose place is unclear.

    Several numbers that occur in every combination make an axis each. Otherwise there is one axis.
    """
    parts = {path: _NUMBER.split(path.lower()) for path in paths}
    words = _common_words({path: tuple(split[::2]) for path, split in parts.items()})
    by_numbers: dict[tuple[Decimal, ...], str] = {}
    for path, split in parts.items():
        if (other := by_numbers.setdefault(tuple(map(Decimal, split[1::2])), path)) != path:
            raise ValueError(f"{other} and {path} have the same numbers. Remove or rename one of them.")
    ordered = [by_numbers[numbers] for numbers in sorted(by_numbers)]
    values = [sorted(set(column)) for column in zip(*by_numbers)]
    varying = [at for at, column in enumerate(values) if len(column) > 1]
    names = [label.lastgroup if (label := _LABEL.search(words[at])) else None for at in varying]
    shape = tuple(len(values[at]) for at in varying)
    if math.prod(shape) == len(paths):
        for at in varying:
            _warn_of_gap(words[at], values[at], ordered[0])
        return Arrangement(ordered, shape, [name if names.count(name) == 1 else None for name in names])
    if len(set(names) - {None}) > 1 and shape[0] < len(paths):
        absent = next(numbers for numbers in itertools.product(*values) if numbers not in by_numbers)
        wanted = ", ".join(f"{name or ''}{absent[at]}" for name, at in zip(names, varying))
        raise ValueError(
            f"The files named like {ordered[0]} lack the one for {wanted}. Add it, or choose the complete "
            "part with a glob."
        )
    # Further numbers, such as the time of day, only go along with the first.
    return Arrangement(ordered, (len(paths),), [names[0] if shape[0] == len(paths) else None])


def _common_words(words: dict[str, tuple[str, ...]]) -> tuple[str, ...]:
    """The text around the numbers, if it is the same in all names."""
    ((usual, _),) = collections.Counter(words.values()).most_common(1)
    like = next(path for path in words if words[path] == usual)
    for path in words:
        if words[path] != usual:
            raise ValueError(
                f"{path} is not named like {like}, so its place among the files is unknown. Choose files "
                "that differ only in their numbers with a glob, or pass a list of paths in their order."
            )
    return usual


def _warn_of_gap(word: str, numbers: Sequence[Decimal], example: str) -> None:
    steps = [second - first for first, second in itertools.pairwise(numbers)]
    if 2 * steps.count(usual := min(steps)) < len(steps):
        return
    for number, step in zip(numbers, steps):
        if step >= 2 * usual:
            label = re.split(r"[/\\]", word)[-1]
            warn(
                f"Among the files named like {example}, {label}{number} is followed by "
                f"{label}{number + step}. They are stacked without a gap."
            )
            return
