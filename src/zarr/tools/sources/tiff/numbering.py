"""The axes that the names of files make: by their numbers, and by the names of channels. Pure: no I/O."""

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
_SEPARATOR = re.compile(r"[-_ ./\\]")


class Arrangement(NamedTuple):
    """The files in C order, and the length and the name, or None, of each axis along which they lie.

    If the first axis goes by a word in the names, such as "DAPI", `words` has those.
    """

    paths: list[str]
    shape: Shape
    names: list[str | None]
    words: Sequence[str] = ()


def arrange(paths: Sequence[str]) -> Arrangement:
    """Order several files by their names. Raises ValueError for one whose place is unclear."""
    if not (groups := _by_word(paths)):
        return _by_numbers(paths)
    parts = [_by_numbers(group) for group in groups.values()]
    ordered, (_, shape, names, _) = [path for part in parts for path in part.paths], parts[0]
    return Arrangement(ordered, (len(parts), *shape), [None if "c" in names else "c", *names], [*groups])


def _by_word(paths: Sequence[str]) -> dict[str, list[str]]:
    """The files by the one word in which their names differ, if each word has the same numbers beside it."""
    fields = [_SEPARATOR.split(path) for path in paths]
    letters = [{_NUMBER.sub("", field.lower()) for field in column} for column in zip(*fields)]
    varying = [at for at, column in enumerate(letters) if len(column) > 1]
    if len(varying) != 1 or len(set(map(len, fields))) > 1 or varying[0] == len(letters) - 1:
        return {}
    at, groups, others = varying[0], collections.defaultdict(list), collections.defaultdict(set)
    for path, own in zip(paths, fields):
        groups[own[at]].append(path)
        others[own[at]].add((*own[:at], *own[at + 1 :]))
    # Otherwise the planes "z1" and "z2", and an "overview" beside them, would make three channels.
    are_words = len(groups) < len(paths) or len(letters[at]) == len(groups)
    if not are_words or len(set(map(frozenset, others.values()))) > 1:
        return {}
    return {word: groups[word] for word in sorted(groups, key=str.lower)}


def _by_numbers(paths: Sequence[str]) -> Arrangement:
    """Several numbers that occur in every combination make an axis each. Otherwise there is one axis."""
    parts = {path: _NUMBER.split(path.lower()) for path in paths}
    words = _common_words({path: tuple(split[::2]) for path, split in parts.items()})
    by_numbers: dict[tuple[Decimal, ...], str] = {}
    for path, split in parts.items():
        if (other := by_numbers.setdefault(tuple(map(Decimal, split[1::2])), path)) != path:
            raise ValueError(f"{other} and {path} have the same numbers. Remove or rename one of them.")
    ordered = [by_numbers[numbers] for numbers in sorted(by_numbers)]
    values = [sorted(set(column)) for column in zip(*by_numbers)]
    # A number that tells no files apart, such as a counter or the time of day, only goes along with others.
    counts = [len({numbers[:end] for numbers in by_numbers}) for end in range(len(values) + 1)]
    varying = [at for at in range(len(values)) if counts[at + 1] > counts[at]]
    names = [label.lastgroup if (label := _LABEL.search(words[at])) else None for at in varying]
    shape = tuple(len(values[at]) for at in varying)
    if math.prod(shape) == len(paths):
        for at in varying:
            _warn_of_gap(words[at], values[at], ordered[0])
        return Arrangement(ordered, shape, [name if names.count(name) == 1 else None for name in names])
    present = {tuple(numbers[at] for at in varying) for numbers in by_numbers}
    absent = next(each for each in itertools.product(*(values[at] for at in varying)) if each not in present)
    wanted = ", ".join(f"{name or ''}{number}" for name, number in zip(names, absent))
    lack = f"The files named like {ordered[0]} lack the one for {wanted}"
    if any(names):
        raise ValueError(f"{lack}. Add it, choose the complete part with a glob, or pass a list of paths.")
    warn(f"{lack}, so they are stacked along one axis.")
    return Arrangement(ordered, (len(paths),), [None])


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
