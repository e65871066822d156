"""The reshape codec: https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/reshape"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable
from math import prod
from typing import Any

from zarr.abc.buffer import NDBuffer
from zarr.abc.codec import ArrayArrayCodec
from zarr.abc.spec import ArraySpec
from zarr.codecs.options import Configured, integer
from zarr.settings import MAX_DIMENSIONS
from zarr.typedefs import Shape


@dataclasses.dataclass(frozen=True)
class ReshapeCodec(Configured, ArrayArrayCodec):
    """Gives a chunk another shape, with its values in the same order.

    Each entry of `shape` is a length, a list of the input axes to merge, or (once) -1 for what is left.
    Raises TypeError or ValueError for anything else.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/reshape>

    ```json
    {"name": "reshape", "configuration": {"shape": [[0, 1], -1]}}
    ```
    """

    codec_name = "reshape"
    is_fixed_size = True

    shape: tuple[int | tuple[int, ...], ...]

    def __init__(self, *, shape: Iterable[int | Iterable[int]]) -> None:
        if not isinstance(shape, Iterable):
            raise TypeError(f"The shape of reshape must be a list, got {shape!r}.")
        self._set(shape=tuple(map(_parse_entry, shape)))
        axes = [axis for entry in self.shape if isinstance(entry, tuple) for axis in entry]
        if any(first >= second for first, second in itertools.pairwise(axes)):
            raise ValueError(f"The input axes in {self.shape} must increase: reshape does not transpose.")
        if 0 in self.shape or self.shape.count(-1) > 1 or len(self.shape) > MAX_DIMENSIONS:
            raise ValueError(f"reshape takes up to {MAX_DIMENSIONS} lengths, no 0 and one -1: {self.shape}.")

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        return dataclasses.replace(chunk_spec, shape=self._reshaped(chunk_spec.shape))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer | None:
        return chunk_data.reshape(self._reshaped(chunk_spec.shape))

    def _decode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer:
        return chunk_data.reshape(chunk_spec.shape)

    def _reshaped(self, old: Shape) -> Shape:
        misfit = ValueError(f"A chunk of shape {old} cannot be reshaped to {self.shape}.")
        merged = {i: entry for i, entry in enumerate(self.shape) if isinstance(entry, tuple) and entry}
        if any(axes[-1] >= len(old) for axes in merged.values()):
            raise misfit
        new = [n if isinstance(n, int) else prod(old[axis] for axis in n) for n in self.shape]
        if -1 in new:
            new[new.index(-1)] = prod(old) // max(-prod(new), 1)
        in_place = all(
            prod(new[:i]) == prod(old[: axes[0]]) and prod(new[i + 1 :]) == prod(old[axes[-1] + 1 :])
            for i, axes in merged.items()
        )
        if prod(new) != prod(old) or not in_place:
            raise misfit
        return tuple(new)


def _parse_entry(entry: Any) -> int | tuple[int, ...]:
    if isinstance(entry, Iterable):
        return tuple(integer("An input axis of reshape", axis, 0, MAX_DIMENSIONS) for axis in entry)
    return integer("A length of reshape", entry, -1, 2**63 - 1)
