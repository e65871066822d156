"""The scale_offset codec: https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/scale_offset"""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec
from zarr.codecs.extensions.numbers import is_integer, is_numpy_own, limits, parse_scalar, real_type
from zarr.codecs.host_array import HostFilter, flat_native
from zarr.codecs.options import Configured, json_number
from zarr.typedefs import Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType


@dataclasses.dataclass(frozen=True)
class ScaleOffset(Configured, HostFilter):
    """Stores `(value - offset) * scale`, computed in the array's own type.

    A result that the type cannot hold raises ValueError, as does a `scale` of zero.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/scale_offset>

    ```json
    {"name": "scale_offset", "configuration": {"offset": 273, "scale": 100}}
    ```
    """

    codec_name = "scale_offset"
    may_refuse_values = is_monotonic = True

    offset: int | float | str
    scale: int | float | str

    def __init__(self, *, offset: float | str = 0, scale: float | str = 1) -> None:
        self._set(offset=json_number("offset", offset), scale=json_number("scale", scale))
        if self.scale == 0:
            raise ValueError("scale must not be zero.")

    def to_dict(self) -> dict[str, Any]:
        options = {"offset": self.offset} if self.offset != 0 else {}
        options |= {"scale": self.scale} if self.scale != 1 else {}
        return {"name": self.codec_name} | ({"configuration": options} if options else {})

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        self._scalars(dtype)

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        self._scalars(chunk_spec.dtype)
        fill_value = np.full(1, chunk_spec.fill_value, chunk_spec.dtype.to_native_dtype())
        try:
            return dataclasses.replace(chunk_spec, fill_value=self.encode_array(fill_value, chunk_spec)[0])
        except ValueError as error:
            raise ValueError(f"scale_offset cannot store the fill value {fill_value[0]}: {error}") from error

    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        offset, scale = self._scalars(spec.dtype)
        result = _apply(np.multiply, _apply(np.subtract, flat_native(values), offset), scale)
        return result.reshape(values.shape).astype(spec.dtype.to_native_dtype(), copy=False)

    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        (offset, scale), flat = self._scalars(spec.dtype), flat_native(values)
        whole = is_integer(flat.dtype)
        if whole and np.remainder(flat, scale).any():
            raise ValueError(f"a stored value is no multiple of the scale, {scale}")
        result = _apply(np.add, _apply(np.floor_divide if whole else np.divide, flat, scale), offset)
        return result.reshape(values.shape).astype(spec.dtype.to_native_dtype(), copy=False)

    def _scalars(self, dtype: ZDType[Any, Any]) -> tuple[Any, Any]:
        native = real_type(self.codec_name, dtype)
        offset, scale = parse_scalar("offset", self.offset, dtype), parse_scalar("scale", self.scale, dtype)
        if float(scale) == 0 or not math.isfinite(float(scale)) or not math.isfinite(float(offset)):
            raise ValueError(f"As {native}, offset and scale must be finite, and scale not zero: {self}.")
        return offset, scale


def _apply(operation: np.ufunc, values: NDArray[Any], scalar: Any) -> NDArray[Any]:
    """The result of an operation in the type of `values`. Raises ValueError if it overflows."""
    dtype = values.dtype
    with np.errstate(all="ignore"):
        result: NDArray[Any] = operation(values, scalar).astype(dtype, copy=False)
        if is_integer(dtype):
            # Each operation is monotonic, so the extremes tell. Python's integers do not overflow.
            ends = operation(np.array([int(values.min()), int(values.max())], object), int(scalar))
            overflows = min(ends) < limits(dtype).min or max(ends) > limits(dtype).max
        elif is_numpy_own(dtype):
            overflows = (np.isinf(result) & np.isfinite(values)).any()
        else:
            # Some of the small floats saturate, where others give infinity or NaN.
            wide = operation(values.astype(np.float64), float(scalar))
            overflows = (np.isfinite(wide) & (np.abs(wide) > float(limits(dtype).max))).any()
    if overflows:
        raise ValueError(f"a value leaves the range of {dtype} in the step {operation.__name__}({scalar})")
    return result
