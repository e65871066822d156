"""The `bytes` codec: values in C order, in one byte order.

https://zarr-specs.readthedocs.io/en/latest/v3/codecs/bytes/
"""

from __future__ import annotations

import dataclasses
import enum
import math
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin
from zarr.abc.metadata import parse_named_configuration
from zarr.abc.spec import ArraySpec
from zarr.abc.store import ByteGetter, RangeByteRequest
from zarr.codecs.host import check_size
from zarr.codecs.options import choice
from zarr.dtype import ZDType, has_byte_order


class Endian(enum.StrEnum):
    """The byte orders. Plain strings do as well."""

    big = "big"
    little = "little"


@dataclasses.dataclass(frozen=True)
class BytesCodec(ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin):
    """Stores values of a fixed size as they are.

    Args:
        endian: "little" or "big". None suits types without a byte order, and means "little" for a struct.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/bytes/index.html>

    ```json
    {"name": "bytes", "configuration": {"endian": "little"}}
    ```
    """

    is_fixed_size = True
    endian: Literal["little", "big"] | None

    def __init__(self, *, endian: str | None = "little") -> None:
        endian = None if endian is None else choice("endian", endian, ("little", "big"))
        object.__setattr__(self, "endian", endian)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        _, configuration = parse_named_configuration(data, require_configuration=False)
        return cls(**{"endian": None, **(configuration or {})})

    def to_dict(self) -> dict[str, Any]:
        return {"name": "bytes"} | ({"configuration": {"endian": self.endian}} if self.endian else {})

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        if not has_byte_order(array_spec.dtype):
            return dataclasses.replace(self, endian=None) if self.endian else self
        if self.endian is None:
            if array_spec.dtype.to_native_dtype().names:
                return dataclasses.replace(self, endian="little")
            raise ValueError(f"The bytes codec needs an endian, 'little' or 'big', for {array_spec.dtype}.")
        return self

    def validate(self, *, shape: tuple[int, ...], dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        if dtype.to_native_dtype().hasobject:
            raise ValueError(f"The bytes codec cannot store {dtype}. Use vlen-utf8 or vlen-bytes.")

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length

    def stored_dtype(self, dtype: ZDType[Any, Any]) -> np.dtype[Any]:
        """The NumPy type of the stored bytes."""
        native: np.dtype[Any] = dtype.to_native_dtype()
        if self.endian is None or not has_byte_order(dtype):
            return native
        stored = native.newbyteorder("<" if self.endian == "little" else ">")
        return native if stored == native else stored

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        stored = self.stored_dtype(chunk_spec.dtype)
        data = check_size(chunk_data.as_buffer_like(), math.prod(chunk_spec.shape) * stored.itemsize)
        values: NDArray[Any] = np.ndarray(chunk_spec.shape, stored, data)
        if has_spare_bits(chunk_spec.dtype):
            values = values.copy()
            _clear_spare_bits(values, chunk_spec.dtype)
        native = values.astype(chunk_spec.dtype.to_native_dtype(), copy=False)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(native)

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: Any, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        key, shape, wanted = (
            selection if isinstance(selection, tuple) else (selection,),
            chunk_spec.shape,
            None,
        )
        if shape and key and isinstance(key[0], slice | int) and not isinstance(key[0], bool):
            rows = range(shape[0])[key[0]]
            rows = range(rows, rows + 1) if isinstance(rows, int) else rows
            if rows and rows.step > 0:
                # Only the rows from the first to the last that is wanted are fetched.
                row_size = math.prod(shape[1:]) * self.stored_dtype(chunk_spec.dtype).itemsize
                wanted = RangeByteRequest(rows[0] * row_size, (rows[-1] + 1) * row_size)
                shape = (rows[-1] + 1 - rows[0], *shape[1:])
                key = (0 if isinstance(key[0], int) else slice(None, None, rows.step), *key[1:])
        data = await byte_getter.get(chunk_spec.prototype, wanted)
        if data is not None and wanted is not None and len(data) > wanted.end - wanted.start:
            # The store has sent more than the range, and there is no telling from where.
            data, shape, key = await byte_getter.get(chunk_spec.prototype), chunk_spec.shape, selection
        return (
            None
            if data is None
            else self._decode_sync(data, dataclasses.replace(chunk_spec, shape=shape))[key]
        )

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        values = np.ascontiguousarray(chunk_data.as_numpy_array(), self.stored_dtype(chunk_spec.dtype))
        return chunk_spec.prototype.buffer.from_bytes(values.reshape(-1).view(np.uint8).data)


def has_spare_bits(dtype: ZDType[Any, Any]) -> bool:
    """Whether a value, or a field of it, is narrower than its byte. Readers must ignore the other bits."""
    return getattr(dtype, "item_bits", 8) < 8 or any(
        has_spare_bits(f[1]) for f in getattr(dtype, "fields", ())
    )


def _clear_spare_bits(values: NDArray[Any], dtype: ZDType[Any, Any]) -> None:
    # ml_dtypes would take the unused high bits of a byte for a sign.
    for name, field in getattr(dtype, "fields", ()):
        _clear_spare_bits(values[name], field)
    if (bits := getattr(dtype, "item_bits", 8)) < 8:
        values.view(np.uint8)[...] &= (1 << bits) - 1
