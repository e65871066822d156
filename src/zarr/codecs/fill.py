"""The fill value of a chunk, and finding the chunks that hold nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec

_SCAN_STEP = 1 << 18


class FillValue:
    """A spec's fill value, as a 0-d array of `dtype`.

    Values of a fixed size are compared with it bit by bit, so -0.0 and a NaN's payload are never lost.
    """

    def __init__(self, spec: ArraySpec, dtype: np.dtype[Any]) -> None:
        self.array: NDArray[Any] = np.zeros((), dtype)
        self.array[()] = spec.dtype.default_scalar() if spec.fill_value is None else spec.fill_value
        self._bytes = b"" if dtype.hasobject else self.array.tobytes()

    def empty_chunks(self, stack: NDArray[Any], memory: memoryview | None) -> set[int]:
        """The positions of the chunks that hold only the fill value. `memory` is the stack's, if flat."""
        if memory is None:
            return {position for position in range(len(stack)) if self.fills(stack[position, ...])}
        size, fill = len(memory) // len(stack), self._bytes
        suspects: Iterable[int] = range(len(stack))
        # Most chunks give themselves away by their first value.
        if len(stack) > 8:
            firsts: NDArray[Any] = np.ndarray((len(stack), len(fill)), np.uint8, memory, strides=(size, 1))
            suspects = np.flatnonzero((firsts == np.frombuffer(fill, np.uint8)).all(axis=1)).tolist()
        return {i for i in suspects if self.is_all(memory[i * size : (i + 1) * size])}

    def is_all(self, memory: memoryview) -> bool:
        """Whether the values in `memory` are all the fill value."""
        return memory[: len(self._bytes)] == self._bytes and self._fills_memory(memory)

    def fills(self, values: NDArray[Any]) -> bool:
        """Whether an array of this type holds only the fill value."""
        if not values.dtype.hasobject:
            flat = np.ascontiguousarray(values, self.array.dtype).reshape(-1)
            return not flat.nbytes or self._fills_memory(flat.view(np.uint8).data)
        fill = self.array[()]
        if values.dtype.kind == "T":
            # As Python strings: NumPy's comparisons can pass over NUL characters.
            return bool(values.flat[0] == fill and values.reshape(-1).tolist().count(fill) == values.size)
        return all(_same_object(value, fill) for value in values.flat)

    def _fills_memory(self, memory: memoryview) -> bool:
        pattern = self._bytes * max(min(len(memory), _SCAN_STEP) // len(self._bytes), 1)
        steps = range(0, len(memory), len(pattern))
        return all(pattern.startswith(memory[start : start + len(pattern)]) for start in steps)


def _same_object(value: Any, fill: Any) -> bool:
    if type(value) is not type(fill):
        return False
    if isinstance(fill, np.ndarray):
        return (value.dtype, value.shape, value.tobytes()) == (fill.dtype, fill.shape, fill.tobytes())
    # Equality alone takes -0.0 for 0.0, and [True] for [1].
    return bool(value == fill and (isinstance(fill, bytes | str) or repr(value) == repr(fill)))
