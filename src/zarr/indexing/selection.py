"""What users write between the brackets, checked and turned into regions."""

from __future__ import annotations

import contextlib
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zarr.buffer import cuda
from zarr.errors import ArrayIndexError, BoundsCheckError, NegativeStepError, VindexInvalidSelectionError
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.region import Indices, Points, Region, Run
from zarr.typedefs import Shape

_ALL = slice(None)


class Selection(NamedTuple):
    """A region, and the shape that the user's array has for it."""

    region: Region
    shape: Shape
    # The shape in which the engine sees that array, and the axes that run backwards in it.
    aligned_shape: Shape
    flipped: tuple[int, ...] = ()
    # Where the points belong, if NumPy's rules put them first in `shape` instead.
    points_axis: int = 0
    # Whether each axis was selected on its own, so that `shape` and `aligned_shape` differ only by ones.
    is_outer: bool = True
    # Whether a mask gave the points. Values for those must have a shape that NumPy takes.
    is_masked: bool = False

    def align(self, array: Any) -> Any:
        """An array of `shape`, as the engine sees it. A view, if it is C-contiguous or `is_outer`."""
        if not array.size:
            return array
        if axis := self.points_axis:
            lengths = self.aligned_shape
            array = array.reshape(lengths[axis], *lengths[:axis], *lengths[axis + 1 :])
            array = array.transpose(*range(1, axis + 1), 0, *range(axis + 1, len(lengths)))
        else:
            array = array.reshape(self.aligned_shape)
        if self.flipped:
            array = array[tuple(slice(None, None, -1 if i in self.flipped else 1) for i in range(array.ndim))]
        return array

    @property
    def has_points(self) -> bool:
        """Whether an index array or a mask is part of it."""
        return any(isinstance(part, Points) for part in self.region)

    def is_respelled_by(self, shape: Shape) -> bool:
        """Whether values of this shape, which NumPy might not broadcast, pair off plainly with the elements.

        zarr-python takes these: nothing for nothing, a flat list for points, and ones for dropped axes.
        """
        size = math.prod(self.shape)
        if math.prod(shape) != size:
            return False
        if not size or (self.is_outer and self.has_points and shape == self.aligned_shape):
            return True
        are_coordinates = not (self.is_outer or self.is_masked) and len(self.region) == 1
        return are_coordinates and (size in shape or size in self.shape)


def basic_selection(key: Any, shape: Shape) -> Selection:
    """Integers, slices, None and `...`. Raises IndexError."""
    items = _items(key)
    if any(isinstance(item, np.ndarray) for item in items):
        raise IndexError(
            f"A basic selection has only integers and slices, got {key!r}. Use oindex or vindex."
        )
    return _outer(items, shape)


def as_one_selection(keys: Sequence[Any], shape: Shape) -> tuple[Selection, int] | None:
    """For valid keys that differ only in integers: a selection of them all, and its axis for the keys."""
    keys = [key if type(key) is tuple else (key,) for key in keys]
    if len({*map(len, keys)}) != 1:
        return None
    merged, axes = [], []
    for axis, items in enumerate(zip(*keys)):
        kinds = {*map(type, items)}
        if all(kind is int or issubclass(kind, np.integer) for kind in kinds):
            axes.append(axis)
        elif kinds != {slice} or items.count(items[0]) != len(items):
            return None
        merged.append(np.array(items) if axis in axes else items[0])
    with contextlib.suppress(IndexError, TypeError, ValueError):
        selection = numpy_selection(tuple(merged), shape)
        return selection, axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    return None


def orthogonal_selection(key: Any, shape: Shape) -> Selection:
    """Also 1-d integer and Boolean arrays, each of which selects along its own axis. Raises IndexError."""
    items = _items(key)
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if len(arrays) == len(items) and all(_is_from_ix(a, i, len(items)) for i, a in enumerate(arrays)):
        items = [array.reshape(-1) for array in arrays]
    elif any(array.ndim != 1 for array in arrays):
        raise ArrayIndexError(
            "Arrays in an orthogonal selection must be 1-dimensional. Use vindex for points."
        )
    return _outer(items, shape)


def numpy_selection(key: Any, shape: Shape) -> Selection:
    """All that NumPy takes, and with its meaning unless zarr-python has another. Raises IndexError."""
    items = _items(key)
    arrays = [item for item in items if isinstance(item, np.ndarray)]
    if not arrays or _is_outer_in_zarr_python(items, arrays, len(shape)):
        return _outer(items, shape)
    return _advanced(items, shape)


def _is_outer_in_zarr_python(items: list[Any], arrays: list[NDArray[Any]], ndim: int) -> bool:
    """Whether the key has a lone 1-d array, or one for each axis with a mask among them."""
    if any(array.ndim != 1 for array in arrays) or any(item is None for item in items):
        return False
    return len(arrays) == 1 or (len(arrays) == len(items) == ndim and any(_has_kind(a, "b") for a in arrays))


def coordinate_selection(key: Any, shape: Shape) -> Selection:
    """One integer or integer array for each axis, broadcast together. Raises IndexError."""
    items = _items(key)
    if len(items) != len(shape) or not all(isinstance(i, int) or _has_kind(i, "iu") for i in items):
        raise VindexInvalidSelectionError(
            f"Points need one integer array for each of the {len(shape)} axes, or one Boolean mask, "
            f"got {key!r}. Plain indexing takes slices among them."
        )
    return _advanced([np.atleast_1d(item) for item in items], shape)


def mask_selection(key: Any, shape: Shape) -> Selection:
    """A Boolean array of the array's shape. Raises IndexError."""
    items = _items(key)
    if len(items) != 1 or not _has_kind(items[0], "b") or items[0].shape != shape:
        raise VindexInvalidSelectionError(f"A mask must be one Boolean array of shape {shape}.")
    return _advanced(items, shape)


def vectorized_selection(key: Any, shape: Shape) -> Selection:
    """A mask or coordinates. Raises IndexError."""
    items = tuple(_items(key))
    is_mask = len(items) == 1 and _has_kind(items[0], "b")
    return (mask_selection if is_mask else coordinate_selection)(items, shape)


def block_selection(key: Any, shape: Shape, grid: ChunkGrid) -> Selection:
    """Integers and slices that count in blocks of the grid. No axis is dropped. Raises IndexError."""
    items = _items(key)
    if not all(isinstance(item, int | slice) or item is ... for item in items):
        raise IndexError(f"A block selection has only integers and slices, got {key!r}.")
    slices = []
    for axis, (item, dimension) in enumerate(zip(_expand(items, len(shape)), grid.dimensions)):
        if isinstance(item, int):
            first = _index(item, axis, dimension.nchunks)
            item = slice(first, first + 1)
        blocks = _range(item, dimension.nchunks)
        if blocks.step != 1:
            kind = NegativeStepError if blocks.step < 0 else IndexError
            raise kind(f"A slice of blocks must have a step of 1, got {item} on axis {axis}.")
        stop = dimension.chunk_offset(blocks[-1]) + dimension.data_size(blocks[-1]) if blocks else 0
        slices.append(slice(dimension.chunk_offset(blocks[0]) if blocks else 0, stop))
    return _outer(slices, shape)


def split_fields(key: Any) -> tuple[Any, str | list[str] | None]:
    """The key without the field names in it, and those names."""
    items = key if isinstance(key, tuple) else (key,)
    names: list[Any] = [item for item in items if _names_fields(item)]
    if not names:
        return key, None
    rest = tuple(item for item in items if not _names_fields(item))
    return rest, names[0] if len(names) == 1 else names


def items_by_axis(key: Any, ndim: int) -> list[Any]:
    """The parts of a key, with a slice for each axis that it leaves out. Raises IndexError."""
    return _expand(_items(key), ndim)


def _names_fields(item: object) -> bool:
    return isinstance(item, str) or (isinstance(item, list) and bool(item) and isinstance(item[0], str))


def _items(key: Any) -> list[Any]:
    """The parts of a key, each an int, a slice, None, `...`, or an integer or Boolean ndarray."""
    return [
        item if type(item) is slice or type(item) is int or item is None or item is ... else _item(item)
        for item in (key if isinstance(key, tuple) else (key,))
    ]


def _item(item: Any) -> Any:
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    array = cuda.to_host(item) if cuda.is_foreign(item) else np.asarray(item)
    if array.dtype.kind == "b" and not array.ndim:
        raise ArrayIndexError(
            f"Cannot index with the single bool {bool(array)}. Comparing a Zarr array, as in a[a != 0], "
            "gives one bool and not a mask. Read the values first: a[a[...] != 0]."
        )
    if array.dtype.kind in "iub":
        return array if array.ndim else int(array)
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.intp)
    if array.ndim == 0 and array.dtype == object and hasattr(item, "__index__"):
        return operator.index(item)
    raise ArrayIndexError(
        f"Cannot index with {item!r:.80}. Use integers, slices, None, ..., or integer or Boolean arrays."
    )


def _has_kind(item: Any, kinds: str) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind in kinds


def _is_from_ix(array: NDArray[Any], axis: int, ndim: int) -> bool:
    return array.ndim == ndim and array.shape[axis] == array.size


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return int(item.ndim) if isinstance(item, np.ndarray) and item.dtype.kind == "b" else 1


def _expand(items: Sequence[Any], ndim: int) -> list[Any]:
    """The items with slices in the place of `...`, and for the axes left over at the end."""
    taken = sum(map(_axes_taken, items))
    if taken > ndim:
        raise IndexError(f"too many indices for array; expected {ndim}, got {taken}")
    dots = [position for position, item in enumerate(items) if item is ...]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    at = dots[0] if dots else len(items)
    return [*items[:at], *[_ALL] * (ndim - taken), *items[at + 1 :]]


def _out_of_bounds(index: int, axis: int, length: int) -> BoundsCheckError:
    return BoundsCheckError(f"index out of bounds for dimension with length {length}: {index} on axis {axis}")


def _index(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise _out_of_bounds(index, axis, length)
    return index + length if index < 0 else index


def _indices(array: NDArray[Any], axis: int, length: int) -> Indices:
    if not array.size:
        return array.astype(np.intp)
    lowest = int(array.min())
    _index(lowest, axis, length)
    _index(int(array.max()), axis, length)
    array = array.astype(np.intp, copy=False)
    return np.where(array < 0, array + length, array) if lowest < 0 else array


def _mask_indices(mask: NDArray[Any], axis: int, shape: Shape) -> tuple[Indices, ...]:
    if mask.shape != (expected := shape[axis : axis + mask.ndim]):
        raise ArrayIndexError(f"The mask on axis {axis} has shape {mask.shape}, but must have {expected}.")
    return mask.nonzero()


def _range(item: slice, length: int) -> range:
    try:
        return range(*item.indices(length))
    except TypeError:
        raise TypeError(f"The bounds and the step of {item} must be integers or None.") from None


def _run(item: slice, axis: int, length: int, flipped: list[int]) -> Run:
    indices = _range(item, length)
    size = len(indices)
    if size < 2:
        return Run(axis, max(indices.start, 0), 1, size)
    if indices.step < 0:
        flipped.append(axis)
        indices = indices[::-1]
    return Run(axis, indices.start, indices.step, size)


def _outer(items: Sequence[Any], shape: Shape) -> Selection:
    if len(items) != len(shape) or not all([type(item) is slice or type(item) is int for item in items]):
        items = _expand(items, len(shape))
    region: list[Run | Points] = []
    result: list[int] = []
    flipped: list[int] = []
    for item in items:
        axis = len(region)
        part: Run | Points
        if item is None:
            result.append(1)
            continue
        if type(item) is int:
            region.append(Run(axis, _index(item, axis, shape[axis]), 1, 1))
            continue
        if type(item) is slice:
            part = _run(item, axis, shape[axis], flipped)
        else:
            is_mask = item.dtype.kind == "b"
            indices = _mask_indices(item, axis, shape)[0] if is_mask else _indices(item, axis, shape[axis])
            part = Points((axis,), (indices,), np.arange(len(indices)))
        region.append(part)
        result.append(part.size)
    return Selection(tuple(region), tuple(result), tuple([part.size for part in region]), tuple(flipped))


def _advanced(items: Sequence[Any], shape: Shape) -> Selection:
    """NumPy's rules: integers and arrays are broadcast together into one block of axes."""
    advanced = [position for position, item in enumerate(items) if isinstance(item, int | np.ndarray)]
    adjacent = advanced[-1] - advanced[0] + 1 == len(advanced)
    runs: list[Run] = []
    arrays: dict[int, NDArray[Any]] = {}
    result: list[int] = []
    flipped: list[int] = []
    block_at = axis = 0
    for item in _expand(items, len(shape)):
        if item is None:
            result.append(1)
        elif isinstance(item, slice):
            runs.append(_run(item, axis, shape[axis], flipped))
            result.append(runs[-1].size)
        elif isinstance(item, int):
            runs.append(Run(axis, _index(item, axis, shape[axis]), 1, 1))
        elif item.dtype.kind != "b":
            arrays[axis] = item
        else:
            arrays.update(enumerate(_mask_indices(item, axis, shape), axis))
        if adjacent and isinstance(item, int | np.ndarray):
            block_at = len(result)
        axis += _axes_taken(item)

    shapes = [array.shape for array in arrays.values()]
    try:
        block = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ArrayIndexError(f"Index arrays of shapes {shapes} cannot be broadcast together.") from None
    result[block_at:block_at] = block
    count = math.prod(block)
    aligned = [1] * len(shape)
    for run in runs:
        aligned[run.axis] = run.size
    coordinates = [_indices(np.broadcast_to(a, block).reshape(-1), i, shape[i]) for i, a in arrays.items()]
    first = min(arrays)
    aligned[first] = count
    points = Points(tuple(arrays), tuple(coordinates), np.arange(count))
    region: Region = (*runs[:first], points, *runs[first:])
    points_axis, is_masked = 0 if adjacent else first, any([_has_kind(item, "b") for item in items])
    return Selection(region, tuple(result), tuple(aligned), tuple(flipped), points_axis, False, is_masked)
