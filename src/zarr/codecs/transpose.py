"""The `transpose` codec.

https://zarr-specs.readthedocs.io/en/latest/v3/codecs/transpose/
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from zarr.abc.buffer import NDBuffer
from zarr.abc.codec import ArrayArrayCodec
from zarr.abc.metadata import parse_named_configuration
from zarr.abc.spec import ArraySpec


@dataclasses.dataclass(frozen=True)
class TransposeCodec(ArrayArrayCodec):
    """Stores a chunk with its axes in another order.

    Args:
        order: The axes, from the slowest in storage to the fastest. ValueError unless each comes once.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/transpose/index.html>

    ```json
    {"name": "transpose", "configuration": {"order": [1, 0]}}
    ```
    """

    is_fixed_size = True
    order: tuple[int, ...]

    def __init__(self, *, order: Iterable[int]) -> None:
        axes = tuple(order) if isinstance(order, Iterable) else (None,)
        are_integers = all(isinstance(a, int | np.integer) and not isinstance(a, bool) for a in axes)
        if not are_integers or set(axes) != set(range(len(axes))):
            raise ValueError(f"The order of a transpose must name each axis once, got {order!r}.")
        object.__setattr__(self, "order", tuple(int(axis) for axis in axes))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**parse_named_configuration(data, "transpose")[1])

    def to_dict(self) -> dict[str, Any]:
        return {"name": "transpose", "configuration": {"order": self.order}}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        if len(self.order) != array_spec.ndim:
            raise ValueError(f"The transpose order {self.order} does not suit {array_spec.ndim} dimensions.")
        return self

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        return dataclasses.replace(chunk_spec, shape=tuple(chunk_spec.shape[axis] for axis in self.order))

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length

    def _decode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer:
        return chunk_data.transpose([self.order.index(axis) for axis in range(len(self.order))])

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer | None:
        return chunk_data.transpose(self.order)
