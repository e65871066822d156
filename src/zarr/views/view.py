"""The view that users hold."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zarr.display.view import view_html
from zarr.engine.engine import Handle
from zarr.engine.results import as_scalar
from zarr.engine.values import prepare
from zarr.loading.ahead import Blocking
from zarr.loading.read_ahead import ReadAhead
from zarr.runtime import driver
from zarr.typedefs import Shape
from zarr.views.cast import Cast
from zarr.views.downsampled import Downsampled
from zarr.views.raw import Raw
from zarr.views.reduction import METHODS
from zarr.views.selections import read_many, view_reader
from zarr.views.source import Mapped, Names
from zarr.views.stored import Stored

_BYTES_PER_ITERATION = 128 << 20


class View:
    """Values of stored arrays that are read only when they are asked for.

    Get one from `Array.lazy`, `zarr.concatenate` or `zarr.stack`. Indexing gives another view, by NumPy's
    rules, and raises IndexError for a bad key. Assigning to a key writes to the arrays. It raises
    ValueError, before anything is written, if the view is cast or downsampled, an array is read-only, or a
    value does not fit. Comparing a view raises TypeError: compare its `result()`.

    Examples:
        >>> import zarr
        >>> view = zarr.array([[1, 2, 3], [4, 5, 6]]).lazy[:, 1:].T
        >>> view.result().tolist()
        [[2, 5], [3, 6]]
    """

    __slots__ = ("_mapped",)

    def __init__(self, mapped: Mapped) -> None:
        self._mapped = mapped

    @property
    def mapped(self) -> Mapped:
        """For the library's other layers, and not for users: the source, and the map of indices into it."""
        return self._mapped

    @property
    def _data_type(self) -> Any:
        """The Zarr data type of the first array that has the view's NumPy type, or else of the first."""
        for source in self._mapped.source.walk():
            if isinstance(source, Stored) and source.dtype == self.dtype:
                return source.array.metadata.dtype
        return self._mapped.source.arrays[0].metadata.dtype

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self._mapped.mapping.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The NumPy type of the values."""
        return self._mapped.source.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of all values in memory. For variable-length types, without what they point to."""
        return self.size * self.dtype.itemsize

    @property
    def dimension_names(self) -> Names:
        """The name of each axis, or None."""
        return self._mapped.names

    @property
    def chunks(self) -> Shape:
        """The shape of what comes from about one chunk. In a join, the first array decides."""
        return tuple(min(cuts.size, length or 1) for cuts, length in zip(self._mapped.cuts, self.shape))

    # Other views

    def __getitem__(self, key: Any) -> View:
        mapping = self._mapped.mapping[key]
        for array in self._mapped.source.arrays if 0 in mapping.shape else ():
            array.engine.note_empty_read(key)
        return View(self._mapped._replace(mapping=mapping))

    def transpose(self, *axes: Any) -> View:
        """The view with its axes in another order.

        Args:
            *axes: All the axes, by number or by name, or one sequence of them. By default they are reversed.

        Raises:
            ValueError: An axis is unknown, missing or repeated.
        """
        if len(axes) == 1 and (axes[0] is None or np.ndim(axes[0])):
            axes = () if axes[0] is None else tuple(axes[0])
        order = [*map(self._mapped.axis, axes)] or [*range(self.ndim)][::-1]
        if sorted(order) != [*range(self.ndim)]:
            raise ValueError(f"transpose needs each of the {self.ndim} axes once, got {axes}.")
        return View(self._mapped._replace(mapping=self._mapped.mapping.transposed(order)))

    @property
    def T(self) -> View:
        """The view with its axes reversed."""
        return self.transpose()

    def astype(self, dtype: DTypeLike) -> View:
        """The view with its values converted, as by NumPy. Raises TypeError if they cannot be."""
        return self if np.dtype(dtype) == self.dtype else View(Mapped.whole(Cast(self._mapped, dtype)))

    def raw(self) -> View:
        """The same values as plain numbers: no marker of missing data, packing or units goes with them."""
        return View(Mapped.whole(Raw(self._mapped)))

    def downsample(
        self,
        factors: int | Sequence[int] | Mapping[str, int],
        method: str = "mean",
        *,
        offset: int | Sequence[int] | Mapping[str, int] = 0,
    ) -> View:
        """The view with one value, of the same type, for each block. Blocks at the edges may be smaller.

        If the array has a marker of missing data, missing values are left out, except by "stride". A block
        that has nothing else stays missing.

        Args:
            factors: The shape of a block: a length for each axis, one for all, or some by name.
            method: "mean", which rounds halves to the even integer; "max" or "min", which pass over NaN;
                "mode", the most frequent value and of several the smallest; or "stride", the first.
            offset: The index that the first element counts as, given like `factors`. With the corner of a
                crop, the blocks are those of the uncropped array.

        Raises:
            ValueError: The method is unknown, the factors are not positive or do not match the axes, or
                `astype` has changed the marker of missing data.
            TypeError: The method has no meaning for the data type.
        """
        if method != "stride" and method not in METHODS:
            raise ValueError(f"method must be one of {(*METHODS, 'stride')}, got {method!r}.")
        block = self._by_axis(factors, "factors", 1)
        if min(block, default=1) < 1:
            raise ValueError(f"factors must be positive, got {factors}. Use 1 for an axis that stays.")
        phases = tuple(map(operator.mod, self._by_axis(offset, "offset", 0), block))
        if method == "stride" or not block:
            return self[tuple(slice(-phase % side, None, side) for side, phase in zip(block, phases))]
        return View(Mapped.whole(Downsampled(self._mapped, block, phases, method)))

    def _by_axis(self, given: Any, what: str, default: int) -> Shape:
        if isinstance(given, Mapping):
            named = {self._mapped.axis(axis): value for axis, value in given.items()}
            given = [named.get(axis, default) for axis in range(self.ndim)]
        values = list(given) if np.ndim(given) else [given] * self.ndim
        if len(values) != self.ndim:
            raise ValueError(f"{what} needs an entry for each axis of the shape {self.shape}, got {given}.")
        if not all(isinstance(value, int | np.integer) for value in values):
            raise TypeError(f"{what} must be integers, got {given!r}.")
        return tuple(map(int, values))

    # Values

    def result(self) -> NDArray[Any]:
        """The values, as a new NumPy array. Only the chunks that hold them are read."""
        out = np.empty(self.shape, self.dtype)
        if out.size:
            self._mapped.source.read(self._mapped.mapping, out)
        return out

    def read_many(self, selections: Iterable[Any], out: Any = None, *, device: Any = None) -> Any:
        """The values at several selections, for which each chunk is fetched and decoded only once.

        The arguments, the result and the errors are those of `Array.read_many`, but `out` is on the host.
        """
        results = read_many(self._mapped, list(selections), out, device)
        return list(map(as_scalar, results)) if out is None else out

    def read_ahead(
        self, selections: Iterable[Any], max_mem: int | str = "256MiB", *, device: Any = None
    ) -> Blocking:
        """An iterator over the values at each selection, as from `Array.read_ahead`."""
        return Blocking(ReadAhead(view_reader(self._mapped), selections, max_mem, device).steps)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("`copy=False` is not possible: the values have to be read into new memory.")
        return self.result() if dtype is None else self.result().astype(dtype, copy=False)

    def __dlpack__(self, **options: Any) -> Any:
        """Read the values for a library that takes DLPack, as `torch.as_tensor` does."""
        values = self.result()
        return values.astype(values.dtype.newbyteorder("="), copy=False).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        """The host, as DLPack numbers it."""
        return 1, 0

    def __setitem__(self, key: Any, value: Any) -> None:
        source, mapping = self._mapped.source, self._mapped.mapping[key]
        values = driver.run(prepare(value, mapping.shape, self._data_type))
        for write in source.writes(mapping, values) if values.size else ():
            write()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d view")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("A view has not read its values, so it is neither true nor false. Use result().")

    def _compare(self, other: object) -> NoReturn:
        raise TypeError("A view has not read its values, so it cannot be compared. Use result() first.")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _compare
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Any]:
        # A chunk's worth of rows at a time, so that few chunks are decoded twice if memory allows.
        count = len(self)
        step = max(min(self.chunks[0], _BYTES_PER_ITERATION * count // max(self.nbytes, 1)), 1)
        return (row for start in range(0, count, step) for row in self[start : start + step].result())

    def __repr__(self) -> str:
        return f"<View shape={self.shape} dtype={self.dtype}>"

    def _repr_html_(self) -> str:
        steps = [source.operation for source in self._mapped.source.walk() if source.bases]
        places = [str(array.store_path) for array in self._mapped.source.arrays]
        return view_html(self.shape, self.dtype, self.dimension_names, self.chunks, steps[::-1], places)


def view_of(array: Handle) -> View:
    """The view of a whole array."""
    return View(Mapped.whole(Stored(array)))
