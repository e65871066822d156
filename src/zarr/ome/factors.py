"""By how much an image shrinks from each level of a pyramid to the next."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from zarr.ome.axes import Axes, only_of_axes
from zarr.ome.units import METERS
from zarr.typedefs import Shape

# By default, levels are added until the image is no longer than this.
_SMALL_ENOUGH = 256


class Step(NamedTuple):
    """A level after the first: the factors from the one before it, its shape and its axes."""

    factors: Shape
    shape: Shape
    axes: Axes


def plan_steps(
    shape: Shape, axes: Axes, method: str, factors: Any, levels: int | None, present: Sequence[Step] = ()
) -> list[Step]:
    """All levels after the first. Raises ValueError.

    Args:
        shape: That of the first level.
        axes: Those of the first level.
        method: How blocks are reduced, which decides where their centres are.
        factors: As for `zarr.pyramid`. None repeats those of the last present level, or else halves.
        levels: How many there are in the end. None for as many as it takes.
        present: The steps to start with.
    """
    if levels is not None and operator.index(levels) < 1:
        raise ValueError(f"levels counts the full resolution too, so it must be at least 1, got {levels}.")
    if 0 in shape and levels != 1:
        raise ValueError(
            f"An image of shape {shape} is empty. Pass levels=1, and add levels once it is filled."
        )
    if isinstance(factors, list | tuple):
        return _listed_steps(shape, axes, method, factors, levels, present)
    steps = list(present)
    if factors is None:
        last = zip(axes, steps[-1].factors) if steps else ()
        factors = {axis.name: factor for axis, factor in last if axis.type == "space"}
    while True:
        _, shape, axes = steps[-1] if steps else (None, shape, axes)
        wanted = _factors(factors, shape, axes)
        # Axes that "auto" spares at this level shrink at a later one.
        longest = max(
            length * (factor > 1 or (factors == "auto" and axis.type == "space"))
            for length, factor, axis in zip(shape, wanted, axes)
        )
        if longest <= _SMALL_ENOUGH if levels is None else len(steps) + 1 >= levels:
            return steps
        if max(wanted) == 1:
            raise ValueError(f"The image cannot shrink below {shape}, so levels is at most {len(steps) + 1}.")
        steps.append(step_from(shape, axes, wanted, method))


def _listed_steps(
    shape: Shape, axes: Axes, method: str, factors: Sequence[Any], levels: int | None, present: Sequence[Step]
) -> list[Step]:
    rule = "A list of factors has one for each level after the first"
    advice = "For a factor along each axis, give them by name, as in {'z': 1}."
    if levels not in (None, len(factors) + 1) or len(factors) < len(present):
        raise ValueError(f"{rule}, so {factors} does not make {levels or len(present) + 1} levels. {advice}")
    steps: list[Step] = []
    for number, given in enumerate(factors):
        if max(wanted := _factors(given, shape, axes)) == 1:
            raise ValueError(f"{rule}, and level {number + 1} would not shrink below {shape}. {advice}")
        steps.append(present[number] if number < len(present) else step_from(shape, axes, wanted, method))
        if steps[-1].factors != wanted:
            raise ValueError(
                f"Level {number + 1} is stored with the factors {steps[-1].factors}, not {wanted}. "
                "List those, or pass overwrite=True or --overwrite."
            )
        _, shape, axes = steps[-1]
    return steps


def step_from(shape: Shape, axes: Axes, factors: Shape, method: str) -> Step:
    """The level below one. Blocks at the edges may be smaller."""
    smaller = tuple(-(-length // factor) for length, factor in zip(shape, factors))
    return Step(factors, smaller, tuple(axis.shrunk(factor, method) for axis, factor in zip(axes, factors)))


def repeated(steps: Sequence[Step], shape: Shape, axes: Axes, method: str, levels: int | None) -> list[Step]:
    """Steps with the same factors, from another first level, for no more than so many levels."""
    above = Step((), shape, axes)
    wanted = steps if levels is None else steps[: max(levels - 1, 0)]
    return [above := step_from(above.shape, above.axes, step.factors, method) for step in wanted]


def follows(shape: Shape, factors: Shape, smaller: Shape) -> bool:
    """Whether factors lead from a shape to a smaller one. Some writers leave out the blocks at the edges."""
    return all(max(old // f, 1) <= new <= -(-old // f) for old, f, new in zip(shape, factors, smaller))


def _factors(factors: Any, shape: Shape, axes: Axes) -> Shape:
    spatial = [axis for axis in axes if axis.type == "space"]
    if isinstance(factors, str) and factors == "auto":
        return _towards_cubes(shape, axes)
    is_named = isinstance(factors, Mapping)
    named = {axis.name: 2 if is_named else factors for axis in spatial}
    named |= only_of_axes(factors, "factors", spatial) if is_named else {}
    if not all(isinstance(factor, numbers.Integral) and int(factor) >= 1 for factor in named.values()):
        raise ValueError(
            "factors must be a positive integer, some by name, a list of those with one for each level "
            f"after the first, or 'auto'. Got {factors!r}."
        )
    return tuple(int(named.get(axis.name, 1)) if length > 1 else 1 for axis, length in zip(axes, shape))


def _towards_cubes(shape: Shape, axes: Axes) -> Shape:
    """Halve the finest axis, and each other one that this keeps closer to it than sparing it would."""
    spatial = {at: axis for at, axis in enumerate(axes) if axis.type == "space" and shape[at] > 1}
    has_units = all(axis.unit in METERS for axis in spatial.values())
    sizes = {at: axis.scale * (METERS[str(axis.unit)] if has_units else 1) for at, axis in spatial.items()}
    limit = min(sizes.values(), default=0) * math.sqrt(2)
    return tuple(2 if sizes.get(at, math.inf) <= limit else 1 for at in range(len(axes)))


def factors_between(fine: Axes, coarse: Axes) -> Shape:
    """The whole factors that are nearest to those from one level to the next."""
    return tuple(max(round(new.scale / old.scale), 1) for old, new in zip(fine, coarse))
