"""The vlen-utf8 and vlen-bytes codecs: a count, then each item after its length, all as 32-bit numbers.

https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/vlen-utf8
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec
from zarr.codecs import short_strings
from zarr.codecs.host_array import HostSerializer
from zarr.codecs.options import Configured
from zarr.registry import import_numcodecs
from zarr.typedefs import BytesLike, Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType

# numcodecs ignores what follows the last item. So it is given one item more, and finds that one only
# if the real ones end exactly where the chunk does.
_LAST = b"\x7fend of the chunk\x7f"
_LAST_ITEM = len(_LAST).to_bytes(4, "little") + _LAST


def check_count(data: BytesLike, count: int) -> None:
    """Raise ValueError unless variable-length `data` states `count` items, and has room for them."""
    if len(data) < 4 * (count + 1):
        raise ValueError(f"{len(data)} bytes are too few to hold {count} variable-length items")
    if (stated := int.from_bytes(data[:4], "little")) != count:
        raise ValueError(f"expected {count} variable-length items, but the chunk states {stated}")


@dataclass(frozen=True)
class _VLenCodec(Configured, HostSerializer):
    _numcodecs_class: ClassVar[str]
    _last: ClassVar[str | bytes]

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        # Fixed-length strings have a certain meaning here too, and early writers stored them so.
        fixed_kind = "U" if isinstance(self._last, str) else "S"
        variable = getattr(dtype, "object_codec_id", None) == self.codec_name
        if not variable and dtype.to_native_dtype().kind != fixed_kind:
            raise ValueError(f"The {self.codec_name} codec cannot store the data type {dtype}.")

    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        items = values.astype(object, order="C").reshape(-1)
        encoded: bytearray = getattr(import_numcodecs(), self._numcodecs_class)().encode(items)
        return encoded

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        count = math.prod(spec.shape)
        check_count(data, count)
        extended = b"".join(((count + 1).to_bytes(4, "little"), data[4:], _LAST_ITEM))
        items: NDArray[np.object_] = getattr(import_numcodecs(), self._numcodecs_class)().decode(extended)
        if items[-1] != self._last:
            raise ValueError("the lengths of the variable-length items do not add up to that of the chunk")
        return items[:-1]


class VLenUTF8Codec(_VLenCodec):
    """Stores strings of any length, as UTF-8.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/vlen-utf8>

    ```json
    {"name": "vlen-utf8", "configuration": {}}
    ```
    """

    codec_name = "vlen-utf8"
    _numcodecs_class = "VLenUTF8"
    _last = _LAST.decode()

    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        quick = short_strings.encode(values.reshape(-1)) if values.dtype == np.dtypes.StringDType() else None
        return super().serialize(values, spec) if quick is None else quick

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        check_count(data, count := math.prod(spec.shape))
        quick = short_strings.decode(data, count)
        return super().deserialize(data, spec) if quick is None else quick


class VLenBytesCodec(_VLenCodec):
    """Stores byte strings of any length.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/vlen-bytes>

    ```json
    {"name": "vlen-bytes", "configuration": {}}
    ```
    """

    codec_name = "vlen-bytes"
    _numcodecs_class = "VLenBytes"
    _last = _LAST
