"""The packbits codec: https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/packbits"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec
from zarr.codecs.extensions.numbers import is_float, is_integer, limits
from zarr.codecs.host import check_size
from zarr.codecs.host_array import HostSerializer, flat_native
from zarr.codecs.options import Configured, choice, integer
from zarr.typedefs import BytesLike, Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType


@dataclass(frozen=True)
class PackBitsCodec(Configured, HostSerializer):
    """Stores only some bits of each value, with no gaps between values.

    Args:
        padding_encoding: Where the number of spare bits is stored: "none", "first_byte" or "last_byte".
        first_bit: The lowest bit that is kept. By default 0.
        last_bit: The highest bit that is kept. By default the type's highest: a bool has one, an int4 four.

    Raises TypeError or ValueError for a bad option. A value that needs a higher bit is refused.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/packbits>

    ```json
    {
      "name": "packbits",
      "configuration": {
        "padding_encoding": "first_byte",
        "first_bit": 0,
        "last_bit": 11
      }
    }
    ```
    """

    codec_name = "packbits"
    is_fixed_size = True

    padding_encoding: str
    first_bit: int | None
    last_bit: int | None

    def __init__(
        self, *, padding_encoding: str = "none", first_bit: int | None = None, last_bit: int | None = None
    ) -> None:
        self._set(
            padding_encoding=choice(
                "padding_encoding", padding_encoding, ("none", "first_byte", "last_byte")
            ),
            first_bit=None if first_bit is None else integer("first_bit", first_bit, 0, 63),
            last_bit=None if last_bit is None else integer("last_bit", last_bit, first_bit or 0, 63),
        )

    @property
    def may_refuse_values(self) -> bool:
        """Whether high bits may be left out."""
        return self.last_bit is not None

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        self._kept_bits(dtype)

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        total = _component_count(chunk_spec) * len(self._kept_bits(chunk_spec.dtype))
        return -(-total // 8) + (self.padding_encoding != "none")

    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        kept, size = self._kept_bits(spec.dtype), _component(spec.dtype).itemsize
        bits = flat_native(values).view(f"u{size}").astype(f"<u{size}", copy=False).view(np.uint8)
        if values.dtype != np.bool_:
            bits, component = (
                np.unpackbits(bits, bitorder="little").reshape(-1, 8 * size),
                _component(spec.dtype),
            )
            implied = bits[:, kept.stop - 1, None] if component.name.startswith("int") else 0
            if (wrong := (bits[:, kept.stop : limits(component).bits] != implied).any(axis=1)).any():
                value = flat_native(values).view(component)[wrong][0]
                raise ValueError(
                    f"The value {value} does not fit in packbits. Raise last_bit={self.last_bit}."
                )
            bits = bits[:, kept.start : kept.stop]
        packed, padding = np.packbits(bits, bitorder="little").data, bytes([-bits.size % 8])
        if self.padding_encoding == "none":
            return packed
        return b"".join((padding, packed) if self.padding_encoding == "first_byte" else (packed, padding))

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        check_size(data, self.compute_encoded_size(0, spec))
        kept, component, count = self._kept_bits(spec.dtype), _component(spec.dtype), _component_count(spec)
        if self.padding_encoding != "none":
            first = self.padding_encoding == "first_byte"
            padding, data = (data[0], data[1:]) if first else (data[-1], data[:-1])
            if padding != (expected := -count * len(kept) % 8):
                raise ValueError(f"expected {expected} bits of padding, but the chunk states {padding}")
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * len(kept), bitorder="little")
        if component == np.bool_:
            return bits.view(np.bool_)
        whole = np.zeros((count, 8 * component.itemsize), np.uint8)
        whole[:, kept.start : kept.stop] = bits.reshape(count, len(kept))
        if component.name.startswith("int"):
            whole[:, kept.stop : limits(component).bits] = whole[:, kept.stop - 1, None]
        numbers = np.packbits(whole, bitorder="little").view(f"<u{component.itemsize}")
        values: NDArray[Any] = flat_native(numbers).view(spec.dtype.to_native_dtype().type)
        return values

    def _kept_bits(self, dtype: ZDType[Any, Any]) -> range:
        component = _component(dtype)
        width = 1 if component == np.bool_ else limits(component).bits
        kept = range(self.first_bit or 0, width if self.last_bit is None else self.last_bit + 1)
        if not kept or kept.stop > width:
            raise ValueError(
                f"first_bit and last_bit must be below {width}, the number of bits in {component}."
            )
        return kept


def _component(dtype: ZDType[Any, Any]) -> np.dtype[Any]:
    """The type of a value, or of each half of a complex one."""
    native: np.dtype[Any] = dtype.to_native_dtype()
    if native.kind == "c":
        return np.dtype(f"f{native.itemsize // 2}")
    if native != np.bool_ and not is_integer(native) and not is_float(native):
        raise ValueError(f"The packbits codec takes booleans and numbers, not {native}.")
    return native


def _component_count(spec: ArraySpec) -> int:
    return math.prod(spec.shape) * (2 if spec.dtype.to_native_dtype().kind == "c" else 1)
