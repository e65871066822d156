"""Turning each block of values in memory into one value. Pure: no I/O.

Blocks are combined by adding or comparing strided slices, an axis at a time. NumPy does that many times
faster than it reduces along a short axis.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.typedefs import Shape

Values: TypeAlias = NDArray[Any]

# Along a longer side of a block, one reduction costs less than a call for each slice.
_MOST_SLICES = 16
# Up to this many floats are added one by one in C order, which gives the very bits that TensorStore does.
_MOST_ADDED_IN_ORDER = 64
# For the mode, blocks of up to this many integers are sorted by minima and maxima of whole arrays, since
# NumPy is slow to sort many short rows.
_MOST_COMPARED = 16
# So much is reduced at a time, so that the partial results stay in a core's cache.
_SLAB_BYTES = 4 << 20


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The type of NumPy's own, in native byte order, in which values of a type are reduced."""
    if dtype.type.__module__ == "ml_dtypes":
        return np.dtype("i1" if "int" in dtype.name else "c8" if "complex" in dtype.name else "f4")
    if dtype.kind == "f" and dtype.itemsize == 2:
        return np.dtype("f4")
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def reduce_blocks(
    values: Values, factors: Shape, phases: Shape, method: str, markers: Values, out: Values
) -> None:
    """Put one value for each block in `out`. The first element lies `phases` into its block.

    If there are `markers` of missing data, those values and NaN are left out.
    """
    reduce, dtype = METHODS[method], working_type(values.dtype)
    if len(markers):
        reduce = functools.partial(_reduce_present, method, markers.astype(dtype))
    for spans in itertools.product(*map(_even_spans, values.shape, factors, phases)):
        block = tuple(side for _, _, side in spans)
        part = values[tuple(source for source, _, _ in spans)]
        results = out[tuple(dest for _, dest, _ in spans)]
        axis = next((axis for axis, count in enumerate(results.shape) if count > 1), 0)
        count, before = results.shape[axis], (slice(None),) * axis
        step = max(_SLAB_BYTES * count // part.nbytes, 1)
        for at in range(0, count, step):
            slab = part[(*before, slice(at * block[axis], (at + step) * block[axis]))]
            with np.errstate(over="ignore", invalid="ignore"):
                results[(*before, slice(at, at + step))] = reduce(slab.astype(dtype, copy=False), block)


def _even_spans(length: int, factor: int, phase: int) -> Iterator[tuple[slice, slice, int]]:
    """The stretches of an axis whose blocks have one length: each, the place of its results, that length."""
    head = min(-phase % factor, length)
    body, tail = divmod(length - head, factor)
    start = at = 0
    for count, side in ((1, head), (body, factor), (1, tail)):
        if count and side:
            yield slice(start, start + count * side), slice(at, at + count), side
            start, at = start + count * side, at + count


def _fold(combine: np.ufunc, values: Values, block: Shape, dtype: np.dtype[Any]) -> Values:
    """All values of each block combined. The first axes go first, since their slices have long rows."""
    for axis, side in enumerate(block):
        if side > _MOST_SLICES:
            shape = (*values.shape[:axis], -1, side, *values.shape[axis + 1 :])
            values = combine.reduce(values.reshape(shape), axis + 1, dtype)
        elif side > 1:
            slices = [values[(*[slice(None)] * axis, slice(at, None, side))] for at in range(side)]
            values = combine(slices[0], slices[1], dtype=dtype)
            for other in slices[2:]:
                combine(values, other, out=values)
    return values


def _mean(values: Values, block: Shape) -> Values:
    count = math.prod(block)
    if count == 1:
        return values
    if values.dtype.kind in "fc":
        return _float_mean(values, block, count)
    if values.dtype.kind == "b":
        return _fold(np.add, values, block, np.min_scalar_type(count)) > count // 2
    # Most images leave their top bits unused. Looking costs far less than adding in a wider type does.
    used = int(values.max()).bit_length()
    if values.dtype.kind == "i":
        used = max(used, int(values.min()).bit_length()) + 1
    # The bits of a block's sum, including what rounding adds to it.
    bits = max(used, 2) + (count - 1).bit_length()
    if bits > 64:
        return _wide_mean(values, block, count)
    size = next(size for size in (1, 2, 4, 8) if size >= values.itemsize and bits <= 8 * size)
    sums = _fold(np.add, values, block, np.dtype(f"{values.dtype.kind}{size}"))
    if count & (count - 1):
        quotients = sums // count
        return _to_even(quotients, sums - quotients * count, count)
    shift = count.bit_length() - 1
    odd = sums >> shift
    odd &= 1
    sums += odd
    sums += count // 2 - 1
    sums >>= shift
    return sums


def _to_even(quotients: Values, remainders: Values, count: int | Values) -> Values:
    """The quotients rounded to the nearest integer, and halves to the even one."""
    quotients += 2 * remainders + (quotients & 1) > count
    return quotients


def _wide_mean(values: Values, block: Shape, count: int | Values) -> Values:
    """The mean of integers whose sum needs more than 64 bits, by long division of their two halves."""
    dtype = np.dtype(f"{values.dtype.kind}8")
    values = values.astype(dtype, copy=False)
    high, carried = np.divmod(_fold(np.add, values >> 32, block, dtype), count)
    low, remainders = np.divmod(_fold(np.add, values & 0xFFFFFFFF, block, dtype) + (carried << 32), count)
    return _to_even((high << 32) + low, remainders, count)


def _members(values: Values, block: Shape) -> list[Values]:
    """For each place in a block, in C order, the values that all blocks have there."""
    corners = itertools.product(*map(range, block))
    return [values[tuple(map(slice, corner, [None] * len(block), block))] for corner in corners]


def _float_mean(values: Values, block: Shape, count: int) -> Values:
    if count > _MOST_ADDED_IN_ORDER:
        sums = _fold(np.add, values, block, np.promote_types(values.dtype, "f8"))
    else:
        slices = _members(values, block)
        sums = np.add(slices[0], slices[1], order="C")
        for other in slices[2:]:
            sums += other
    # A complex division would round twice, and spread a NaN to the other component.
    for part in (sums.real, sums.imag) if sums.dtype.kind == "c" else (sums,):
        part /= count
    return sums


def _extreme(combine: np.ufunc, of_nothing: float) -> Callable[[Values, Shape], Values]:
    """`combine` passes over NaN. A block that has nothing else gives `of_nothing`."""

    def reduce(values: Values, block: Shape) -> Values:
        values = _fold(combine, values, block, values.dtype)
        return combine(values, of_nothing) if values.dtype.kind == "f" else values

    return reduce


def _mode(values: Values, block: Shape, markers: Values | None = None) -> Values:
    """The most frequent value, and of several the smallest. No NaN equals another, and they sort last."""
    shape, count = [length // side for length, side in zip(values.shape, block)], math.prod(block)
    if 1 < count <= _MOST_COMPARED and values.dtype.kind in "biu" and markers is None:
        return _mode_of_few([member.copy() for member in _members(values, block)])
    blocks = values.reshape([n for pair in zip(shape, block) for n in pair])
    rows = blocks.transpose(*range(0, blocks.ndim, 2), *range(1, blocks.ndim, 2)).copy().reshape(-1, count)
    rows.sort()
    places = np.arange(count, dtype=np.min_scalar_type(count))
    run_starts = np.zeros(rows.shape, places.dtype)
    np.multiply(rows[:, 1:] != rows[:, :-1], places[1:], out=run_starts[:, 1:])
    run_lengths = places - np.maximum.accumulate(run_starts, axis=1)
    if markers is not None:
        run_lengths = (run_lengths + 1) * _is_present(rows, markers)
    return np.take_along_axis(rows, run_lengths.argmax(axis=1, keepdims=True), 1).reshape(shape)


def _mode_of_few(members: list[Values]) -> Values:
    """Like `_mode`, by whole-array minima and maxima. NumPy is slow to sort many short rows."""
    spare = np.empty_like(members[0])
    # An odd-even transposition sort.
    for turn in range(len(members)):
        for at in range(turn % 2, len(members) - 1, 2):
            np.minimum(members[at], members[at + 1], out=spare)
            np.maximum(members[at], members[at + 1], out=members[at + 1])
            members[at], spare = spare, members[at]
    run, longest, mode = np.zeros(spare.shape, "u1"), np.zeros(spare.shape, "u1"), members[0].copy()
    for before, member in itertools.pairwise(members):
        run += 1
        run *= before == member
        # A masked copy would be slow, since the mask is irregular.
        mode ^= (mode ^ member) * (run > longest)
        np.maximum(longest, run, out=longest)
    return mode


def _is_present(values: Values, markers: Values) -> Values:
    present: Values = values == values
    for marker in markers[markers == markers]:
        present &= values != marker
    return present


def _reduce_present(method: str, markers: Values, values: Values, block: Shape) -> Values:
    """One value for each block from those that are not missing. A block with none gives the first marker."""
    if (size := math.prod(block)) == 1:
        return values
    if (present := _is_present(values, markers)).all():
        results = METHODS[method](values, block)
        return _off_markers(results, markers) if method == "mean" else results
    counts = _fold(np.add, present, block, np.min_scalar_type(size))
    if method == "mean":
        results = _off_markers(_mean_of(np.where(present, values, 0), block, np.maximum(counts, 1)), markers)
    elif method == "mode":
        results = _mode(values, block, markers)
    else:
        info: Any = np.iinfo(values.dtype) if values.dtype.kind in "iu" else None
        neutral = np.nan if info is None else info.min if method == "max" else info.max
        results = METHODS[method](np.where(present, values, neutral), block)
    return np.where(counts, results, markers[0])


def _mean_of(values: Values, block: Shape, counts: Values) -> Values:
    """The sum of each block, divided by its own count."""
    if values.dtype.kind in "fc":
        sums = _fold(np.add, values, block, np.promote_types(values.dtype, "f8"))
        return np.asarray(sums / counts, values.dtype)
    counts = counts.astype(f"{values.dtype.kind}8")
    if values.itemsize == 8:
        return _wide_mean(values, block, counts)
    quotients, remainders = np.divmod(_fold(np.add, values, block, counts.dtype), counts)
    return _to_even(quotients, remainders, counts).astype(values.dtype)


def _off_markers(means: Values, markers: Values) -> Values:
    """A mean of values on both sides of a marker may equal it. It becomes the next number, and stays data."""
    for marker in np.sort(markers) if means.dtype.kind != "c" else ():
        if (hit := means == marker).any():
            means[hit] = np.nextafter(marker, np.inf) if means.dtype.kind == "f" else marker + 1
    return means


METHODS: dict[str, Callable[[Values, Shape], Values]] = {
    "mean": _mean,
    "max": _extreme(np.fmax, -math.inf),
    "min": _extreme(np.fmin, math.inf),
    "mode": _mode,
}
