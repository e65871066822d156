"""Strategies for selections. Import them from `zarr.testing.strategies`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from zarr.typedefs import Shape


def is_negative_slice(idx: Any) -> bool:
    """Whether `idx` is a slice that runs backwards."""
    return isinstance(idx, slice) and (idx.step or 1) < 0


def _forwards(item: Any) -> Any:
    return slice(item.stop, item.start, -item.step) if is_negative_slice(item) else item


def basic_indices(
    *,
    shape: Shape,
    min_dims: int = 0,
    max_dims: int | None = None,
    allow_newaxis: bool = False,
    allow_ellipsis: bool = True,
) -> st.SearchStrategy[Any]:
    """Integers and slices, as in Hypothesis's own `basic_indices`, but no slice runs backwards."""
    keys: st.SearchStrategy[Any] = npst.basic_indices(  # type: ignore[call-overload]
        shape,
        min_dims=min_dims,
        max_dims=max_dims,
        allow_newaxis=allow_newaxis,
        allow_ellipsis=allow_ellipsis,
    )
    return keys.map(lambda key: tuple(map(_forwards, key)) if isinstance(key, tuple) else _forwards(key))


@st.composite
def end_slices(draw: st.DrawFn, *, shape: Shape) -> tuple[slice, ...]:
    """Slices that start in the second half of each axis, where the edge chunks are, and may overshoot."""
    starts = [draw(st.integers(length // 2, length)) for length in shape]
    return tuple(slice(start, draw(st.integers(start, length + 2))) for start, length in zip(starts, shape))


@st.composite
def orthogonal_indices(draw: st.DrawFn, *, shape: Shape) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """A key for `oindex`, and the key with which NumPy gives the same result."""
    key: list[Any] = []
    for length in shape:
        choices: st.SearchStrategy[Any] = st.slices(length).map(_forwards)
        if length:
            index = st.integers(-length, length - 1)
            choices |= index | st.lists(index, min_size=1, max_size=length).map(np.array)
        key.append(draw(choices))
    picked = [np.arange(length)[item] for length, item in zip(shape, key)]
    mesh = iter(np.ix_(*[indices for indices in picked if indices.ndim]))
    return tuple(key), tuple(next(mesh) if indices.ndim else indices for indices in picked)


@st.composite
def block_indices(
    draw: st.DrawFn, *, chunk_sizes: Sequence[Sequence[int]]
) -> tuple[tuple[int | slice, ...], tuple[slice, ...]]:
    """A key for `blocks`, and the slices of the same elements. `chunk_sizes` is `write_chunk_sizes`."""
    blocks: list[int | slice] = []
    elements = []
    for sizes in chunk_sizes:
        offsets = [0, *itertools.accumulate(sizes)]
        first = draw(st.integers(0, max(len(sizes) - 1, 0)))
        stop = draw(st.integers(min(first + 1, len(sizes)), len(sizes)))
        blocks.append(first if stop == first + 1 and draw(st.booleans()) else slice(first, stop))
        elements.append(slice(offsets[first], offsets[stop]))
    return tuple(blocks), tuple(elements)
