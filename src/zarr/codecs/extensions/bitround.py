"""The bitround codec: https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/bitround"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec
from zarr.codecs.extensions.numbers import limits
from zarr.codecs.host_array import HostFilter, flat_native
from zarr.codecs.options import Configured, integer
from zarr.typedefs import Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType


@dataclass(frozen=True)
class BitRoundCodec(Configured, HostFilter):
    """Rounds numbers to `keepbits` bits, ties to even, so that they compress better.

    For floats these are bits of the mantissa. For integers and times they count from the highest bit
    that is set. Raises TypeError or ValueError unless `keepbits` is a positive integer.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/bitround>

    ```json
    {"name": "bitround", "configuration": {"keepbits": 10}}
    ```
    """

    codec_name = "bitround"

    keepbits: int

    def __init__(self, *, keepbits: int) -> None:
        self._set(keepbits=integer("keepbits", keepbits, 1))

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        native = dtype.to_native_dtype()
        if not issubclass(native.type, np.number | np.datetime64) and native.name != "bfloat16":
            raise ValueError(f"The bitround codec takes integers, floats and times, not {native}.")

    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        flat = flat_native(values)
        if flat.dtype.kind in "iumM":
            rounded = _round_integers(flat, self.keepbits)
        else:
            rounded = _round_floats(flat.view(flat.real.dtype), self.keepbits)
        return rounded.view(flat.dtype).reshape(values.shape).astype(values.dtype, copy=False)

    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        return values


def _drop_bits(bits: NDArray[Any], count: Any) -> NDArray[Any]:
    """Unsigned `bits` rounded to a multiple of `2**count`, ties to even."""
    one = bits.dtype.type(1)
    dropped = (one << count) - one
    rounded: NDArray[Any] = (bits + (dropped >> one) + ((bits >> count) & dropped & one)) & ~dropped
    return rounded


def _round_floats(values: NDArray[Any], keepbits: int) -> NDArray[Any]:
    bits = values.view(f"u{values.itemsize}")
    count = bits.dtype.type(max(limits(values.dtype).nmant - keepbits, 0))
    rounded = _drop_bits(bits, count)
    # Neither the largest numbers nor NaN may turn into infinity.
    with np.errstate(invalid="ignore"):
        rounded = np.where(np.isinf(rounded.view(values.dtype)), bits >> count << count, rounded)
        return np.where(np.isnan(values), bits, rounded)


def _round_integers(values: NDArray[Any], keepbits: int) -> NDArray[Any]:
    size, signed = values.itemsize, values.dtype.kind != "u"
    bits = values.view(f"u{size}")
    negative = values.view(f"i{size}") < 0 if signed else np.zeros(bits.shape, bool)
    magnitude = np.where(negative, -bits, bits)
    smeared = magnitude.copy()
    for step in (1, 2, 4, 8, 16, 32):
        smeared |= smeared >> step
    count = np.bitwise_count(smeared >> min(keepbits, 64)).astype(bits.dtype)
    rounded = _drop_bits(magnitude, count)
    # Where rounding up would leave the range, or make NaT, round down.
    fits = (rounded >= smeared >> 1) & (rounded <= np.iinfo(f"i{size}" if signed else f"u{size}").max)
    rounded = np.where(fits, rounded, magnitude >> count << count)
    return np.where(negative, -rounded, rounded)
