"""A format 2 array's filters and compressor, as a chain of format 3 codecs."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import ArrayBytesCodec, Codec
from zarr.abc.numcodec import Numcodec
from zarr.abc.spec import ArraySpec
from zarr.codecs.bytes import BytesCodec
from zarr.codecs.host_array import HostSerializer
from zarr.codecs.numcodecs.compressors import builtin_id, host_codec
from zarr.codecs.numcodecs.losses import is_monotonic
from zarr.codecs.numcodecs.steps import decode_steps, encode_steps, refuse_pickle
from zarr.codecs.numcodecs.value_types import check_order
from zarr.codecs.transpose import TransposeCodec
from zarr.codecs.vlen_utf8 import VLenBytesCodec, VLenUTF8Codec
from zarr.codecs.zstd import ZstdCodec
from zarr.typedefs import BytesLike, MemoryOrder

if TYPE_CHECKING:
    from zarr.dtype import ZDType

_VLEN_CODECS = {"vlen-utf8": VLenUTF8Codec, "vlen-bytes": VLenBytesCodec}


class _DefaultZstd(ZstdCodec):
    """Format 2's default compressor. Its frames carry their checksum, which every decoder then checks.

    The metadata does not name the checksum, since TensorStore and older numcodecs refuse that option. Chunks
    from other writers may lack it, so the JSON does not promise it either.
    """

    def to_dict(self) -> dict[str, Any]:
        return ZstdCodec(level=self.level).to_dict()


_DEFAULT_ZSTD = _DefaultZstd(checksum=True)


def _is_default_zstd(codec: Any) -> bool:
    return builtin_id(codec) == "zstd" and codec.level == 0 and not codec.checksum


@dataclass(frozen=True)
class V2Codec(HostSerializer):
    """Runs numcodecs `filters` and then a `compressor` on a chunk that is laid out in `order`.

    Without an `order`, that of the chunk's spec holds. Raises PickleCodecDisabledError if one of the
    codecs is pickle, unless that is allowed now.
    """

    may_refuse_values = True

    filters: tuple[Numcodec, ...] | None
    compressor: Numcodec | None
    order: MemoryOrder | None = None

    def __post_init__(self) -> None:
        refuse_pickle([codec.get_config() for codec in self._steps])

    def __hash__(self) -> int:
        return hash(tuple(codec.codec_id for codec in self._steps))

    @property
    def _steps(self) -> list[Numcodec]:
        return _in_order(self.filters, self.compressor)

    @property
    def is_monotonic(self) -> bool:
        """See `zarr.codecs.value_checks`."""
        steps = self._steps
        return all(is_monotonic(step) if not at else host_codec(step) for at, step in enumerate(steps))

    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        dtype = spec.dtype.to_native_dtype()
        order, steps = self.order or spec.order, self._steps
        check_order(steps, spec.shape, order)
        # numcodecs' object codecs know nothing of StringDType, and refuse read-only arrays.
        options: dict[str, Any] = {"dtype": object, "copy": True} if dtype.kind in "OT" else {"dtype": dtype}
        values = np.asarray(values, order=order, **options)
        if _is_default_zstd(self.compressor):
            data = _DEFAULT_ZSTD.encode_bytes(encode_steps(steps[:-1], values, spec.fill_value))
        else:
            data = encode_steps(steps, values, spec.fill_value)
        if None in map(builtin_id, steps):
            self._check_reads_back(data, spec)
        return data

    def _check_reads_back(self, data: BytesLike, spec: ArraySpec) -> None:
        """An image codec may take a type or a shape that it does not give back."""
        try:
            self.deserialize(memoryview(data), spec)
        except ValueError as error:
            raise ValueError(
                f"A chunk of shape {spec.shape} and type {spec.dtype.to_native_dtype()} does not come back "
                f"from {[step.codec_id for step in self._steps]}: {error}. Use another codec."
            ) from error

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        return decode_steps(self._steps, np.frombuffer(data, np.uint8), spec, self.order or spec.order)


def _in_order(filters: Iterable[Numcodec] | None, compressor: Numcodec | None) -> list[Numcodec]:
    return [*(filters or ()), *(() if compressor is None else (compressor,))]


def codecs_for_v2(
    *,
    dtype: ZDType[Any, Any],
    ndim: int,
    order: MemoryOrder,
    filters: Iterable[Numcodec] | None,
    compressor: Numcodec | None,
) -> tuple[Codec, ...]:
    """The chain that reads and writes the chunks of such a format 2 array.

    It is made of format 3 codecs where they can do the job, since those take the engine's fast paths.
    Raises PickleCodecDisabledError, and ValueError or TypeError for an option that is out of range.
    """
    filters = tuple(filters or ())
    steps, native = _in_order(filters, compressor), dtype.to_native_dtype()
    object_codec_id = getattr(dtype, "object_codec_id", "")
    serializer: ArrayBytesCodec | None = None
    if not native.hasobject:
        serializer = _bytes_codec(native)
    elif steps and builtin_id(steps[0]) == object_codec_id and object_codec_id in _VLEN_CODECS:
        serializer, steps = _VLEN_CODECS[object_codec_id](), steps[1:]
    # Only the first step sees whole items; the others get bytes.
    item_size = 1 if native.hasobject else native.itemsize
    hosts = [host_codec(step, 1 if position else item_size) for position, step in enumerate(steps)]
    if serializer is None or None in hosts:
        return (V2Codec(filters or None, compressor, order),)
    if _is_default_zstd(compressor):
        hosts[-1] = _DEFAULT_ZSTD
    transpose = [TransposeCodec(order=tuple(reversed(range(ndim))))] if order == "F" and ndim > 1 else []
    return (*transpose, serializer, *filter(None, hosts))


def _bytes_codec(dtype: np.dtype[Any]) -> BytesCodec | None:
    """The codec that stores values as they lie in memory. A struct with both byte orders has none."""
    little, big = dtype == dtype.newbyteorder("<"), dtype == dtype.newbyteorder(">")
    return BytesCodec(endian="little" if little else "big") if little or big else None
