"""numcodecs' codecs in format 3, where their names start with `numcodecs.`.

Each takes the keyword arguments of the numcodecs class of the same name. No specification covers
them, so some implementations cannot read arrays that use them.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from zarr.abc.metadata import Metadata, parse_named_configuration
from zarr.abc.spec import ArraySpec
from zarr.codecs.host import HostBytesCodec
from zarr.codecs.host_array import HostFilter, HostSerializer, flat_native
from zarr.codecs.numcodecs.compressors import OVERHEADS, host_codec
from zarr.codecs.numcodecs.losses import encode_checked, is_monotonic
from zarr.codecs.numcodecs.steps import decode_steps, encode_steps, refuse_pickle
from zarr.codecs.numcodecs.value_types import stated_types
from zarr.dtype import parse_data_type
from zarr.registry import get_numcodec
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike, Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType


@dataclasses.dataclass(frozen=True)
class NumcodecsCodec(Metadata):
    """The base of them all. `codec_config` is the format 2 configuration, with its `id`."""

    codec_name: str
    codec_config: dict[str, Any] = dataclasses.field(hash=False)

    def __init_subclass__(cls, *, codec_id: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        subclass: Any = cls
        if codec_id is not None:
            subclass.codec_name = f"numcodecs.{codec_id}"
        if codec_id in OVERHEADS:
            subclass.is_fixed_size = True

    def __init__(self, **codec_config: Any) -> None:
        codec_id = self.codec_name.removeprefix("numcodecs.")
        if codec_config.get("id", codec_id) != codec_id:
            raise ValueError(f"{self.codec_name} cannot have the id {codec_config['id']!r}.")
        config = {"id": codec_id} | {name: _plain(value) for name, value in codec_config.items()}
        refuse_pickle(config)
        object.__setattr__(self, "codec_config", config)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        name, options = parse_named_configuration(data, require_configuration=False)
        codec = cls(**(options or {}))
        if codec.codec_name not in (name, f"numcodecs.{name}"):
            raise ValueError(f"Expected the name {codec.codec_name!r}, got {name!r}.")
        return codec

    def to_dict(self) -> dict[str, Any]:
        options = {name: value for name, value in self.codec_config.items() if name != "id"}
        return {"name": self.codec_name, "configuration": options}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        return self.for_dtype(array_spec.dtype)

    def for_dtype(self, dtype: ZDType[Any, Any]) -> Self:
        """This codec, with the options filled in that follow from the data type."""
        return type(self)(**self._implied(dtype) | self.codec_config)

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        self.numcodec  # noqa: B018

    @functools.cached_property
    def numcodec(self) -> Any:
        """The numcodecs object. Raises ValueError if numcodecs refuses the options."""
        try:
            return get_numcodec(self.codec_config)
        except TypeError as error:
            raise ValueError(f"Bad options for {self.codec_name}: {error}") from error

    def _implied(self, dtype: ZDType[Any, Any]) -> dict[str, Any]:
        return {}


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, np.generic):
        return value.item()
    return np.dtype(value).str if isinstance(value, np.dtype | type) else value


class _Compressor(NumcodecsCodec, HostBytesCodec):
    _item_size = 1

    def for_dtype(self, dtype: ZDType[Any, Any]) -> Self:
        fitted = super().for_dtype(dtype)
        object.__setattr__(fitted, "_item_size", getattr(dtype, "item_size", 1))
        return fitted

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        self._host  # noqa: B018

    @functools.cached_property
    def _host(self) -> HostBytesCodec:
        if (host := host_codec(self.numcodec, self._item_size)) is None:
            raise ValueError(f"{self.codec_name} needs numcodecs' own class, not {type(self.numcodec)}.")
        return host

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return self._host.compute_encoded_size(input_byte_length, chunk_spec)

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        return self._host.encode_bytes(data)

    def encode_joined(self, data: memoryview, size: int, scratch: Scratch) -> Sequence[BytesLike]:
        return self._host.encode_joined(data, size, scratch)

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        return self._host.decode_bytes(data, limit)

    def decode_exact(self, data: BytesLike, into: memoryview) -> BytesLike:
        return self._host.decode_exact(data, into)

    def decode_joined(self, items: Sequence[BytesLike], size: int, into: memoryview) -> None:
        self._host.decode_joined(items, size, into)


class _Filter(NumcodecsCodec, HostFilter):
    """A filter that gives one value for each value."""

    may_refuse_values = True
    _decoded_option: ClassVar[str] = "dtype"

    @property
    def is_monotonic(self) -> bool:
        """See `zarr.codecs.value_checks`."""
        return is_monotonic(self.numcodec)

    def _implied(self, dtype: ZDType[Any, Any]) -> dict[str, Any]:
        return {self._decoded_option: str(dtype.to_native_dtype())}

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        native, stated = dtype.to_native_dtype(), self._types(dtype)[0]
        if native.hasobject or stated.itemsize != native.itemsize:
            raise ValueError(f"{self.codec_name} is set up for {stated}, but is given {native}.")

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        decoded, encoded = self._types(chunk_spec.dtype)
        if encoded == decoded:
            return chunk_spec
        # Only a sharding codec sees this fill value, and any will do so long as all writers agree.
        with np.errstate(all="ignore"):
            fill_value = np.asarray(0 if decoded.kind in "SU" else chunk_spec.fill_value).astype(encoded)[()]
        dtype = parse_data_type(encoded, zarr_format=3)
        return dataclasses.replace(chunk_spec, dtype=dtype, fill_value=fill_value)

    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        decoded, encoded = self._types(spec.dtype)
        result = encode_checked(self.numcodec, _retyped(values, decoded), spec.fill_value)
        return _retyped(result, spec.dtype.to_native_dtype() if encoded == decoded else encoded).reshape(
            spec.shape
        )

    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        result = self.numcodec.decode(_retyped(values, self._types(spec.dtype)[1]))
        return _retyped(result, spec.dtype.to_native_dtype()).reshape(spec.shape)

    def _types(self, dtype: ZDType[Any, Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
        return stated_types(self.numcodec)


def _retyped(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The same bits, flat, as `dtype`, in its byte order. numcodecs views memory and never swaps it."""
    return flat_native(values).view(dtype.newbyteorder("=")).astype(dtype, copy=False)


class _Serializer(NumcodecsCodec, HostSerializer):
    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        return encode_steps([self.numcodec], np.asarray(values, order="C"), spec.fill_value)

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        return decode_steps([self.numcodec], data, spec, "C")


class Blosc(_Compressor, codec_id="blosc"):
    """Blosc compression. `zarr.codecs.BloscCodec` is the portable form.

    It has no specification but the `blosc` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.blosc", "configuration": {"cname": "lz4", "clevel": 5, "shuffle": 1}}
    ```
    """


class BZ2(_Compressor, codec_id="bz2"):
    """bzip2 compression, at a `level` from 1 to 9.

    It has no specification but the `bz2` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.bz2", "configuration": {"level": 9}}
    ```
    """


class GZip(_Compressor, codec_id="gzip"):
    """gzip compression. `zarr.codecs.GzipCodec` is the portable form.

    It has no specification but the `gzip` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.gzip", "configuration": {"level": 5}}
    ```
    """


class LZ4(_Compressor, codec_id="lz4"):
    """LZ4 compression, with an `acceleration`.

    It has no specification but the `lz4` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.lz4", "configuration": {"acceleration": 1}}
    ```
    """


class LZMA(_Compressor, codec_id="lzma"):
    """LZMA compression, with the `format`, `check`, `preset` and `filters` of Python's lzma module.

    It has no specification but the `lzma` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.lzma", "configuration": {"preset": 6}}
    ```
    """


class Zlib(_Compressor, codec_id="zlib"):
    """zlib compression, at a `level` from 0 to 9.

    It has no specification but the `zlib` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.zlib", "configuration": {"level": 5}}
    ```
    """


class Zstd(_Compressor, codec_id="zstd"):
    """Zstandard compression. `zarr.codecs.ZstdCodec` is the portable form.

    It has no specification but the `zstd` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.zstd", "configuration": {"level": 3}}
    ```
    """


class Base64(_Compressor, codec_id="base64"):
    """Spells bytes as base64 text.

    It has no specification but the `base64` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.base64", "configuration": {}}
    ```
    """


class Shuffle(_Compressor, codec_id="shuffle"):
    """Groups the bytes of items by position. `elementsize` is by default that of the array's items.

    It has no specification but the `shuffle` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.shuffle", "configuration": {"elementsize": 4}}
    ```
    """

    def _implied(self, dtype: ZDType[Any, Any]) -> dict[str, Any]:
        return {"elementsize": getattr(dtype, "item_size", 1)}


class Adler32(_Compressor, codec_id="adler32"):
    """An Adler-32 checksum, at the `location` "start" or "end".

    It has no specification but the `adler32` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.adler32", "configuration": {"location": "start"}}
    ```
    """


class CRC32(_Compressor, codec_id="crc32"):
    """A CRC-32 checksum, at the `location` "start" or "end".

    It has no specification but the `crc32` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.crc32", "configuration": {"location": "start"}}
    ```
    """


class CRC32C(_Compressor, codec_id="crc32c"):
    """A CRC-32C checksum. `zarr.codecs.Crc32cCodec` is the portable form.

    It has no specification but the `crc32c` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.crc32c", "configuration": {"location": "end"}}
    ```
    """


class Fletcher32(_Compressor, codec_id="fletcher32"):
    """HDF5's Fletcher-32 checksum.

    It has no specification but the `fletcher32` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.fletcher32", "configuration": {}}
    ```
    """


class JenkinsLookup3(_Compressor, codec_id="jenkins_lookup3"):
    """HDF5's Jenkins lookup3 checksum.

    It has no specification but the `jenkins_lookup3` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.jenkins_lookup3", "configuration": {"initval": 0}}
    ```
    """


class AsType(_Filter, codec_id="astype"):
    """Stores values as `encode_dtype`. `zarr.codecs.CastValue` is the portable form.

    It has no specification but the `astype` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.astype", "configuration": {"encode_dtype": "<f4", "decode_dtype": "<f8"}}
    ```
    """

    _decoded_option = "decode_dtype"


class Categorize(_Filter, codec_id="categorize"):
    """Stores each fixed-length string as its position in `labels`.

    It has no specification but the `categorize` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.categorize", "configuration": {"labels": ["ice", "sea"], "dtype": "<U3"}}
    ```
    """


class Delta(_Filter, codec_id="delta"):
    """Stores the differences between neighbouring values, as `astype` if that is given.

    It has no specification but the `delta` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.delta", "configuration": {"dtype": "<i4"}}
    ```
    """


class FixedScaleOffset(_Filter, codec_id="fixedscaleoffset"):
    """Stores `round((value - offset) * scale)`, as `astype` if that is given.

    It has no specification but the `fixedscaleoffset` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.fixedscaleoffset", "configuration": {"offset": 0, "scale": 10, "astype": "<i2"}}
    ```
    """


class Quantize(_Filter, codec_id="quantize"):
    """Keeps about `digits` decimal places of each float.

    It has no specification but the `quantize` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.quantize", "configuration": {"digits": 2, "dtype": "<f4"}}
    ```
    """


class BitRound(_Filter, codec_id="bitround"):
    """Keeps `keepbits` bits of each float's mantissa.

    It has no specification but the `bitround` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.bitround", "configuration": {"keepbits": 10}}
    ```
    """

    def _implied(self, dtype: ZDType[Any, Any]) -> dict[str, Any]:
        return {}

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        native = self._types(dtype)[0]
        if native.name not in ("float16", "float32", "float64"):
            raise ValueError(f"{self.codec_name} takes floats, not {native}.")
        if self.numcodec.keepbits > (most := np.finfo(native).nmant):
            raise ValueError(f"keepbits must be at most {most} for {native}, got {self.numcodec.keepbits}.")

    def _types(self, dtype: ZDType[Any, Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
        native = flat_native(np.empty(0, dtype.to_native_dtype())).dtype
        return native, native


class PackBits(NumcodecsCodec, HostFilter, codec_id="packbits"):
    """Stores eight booleans to a byte.

    It has no specification but the `packbits` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.packbits", "configuration": {}}
    ```
    """

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        if (native := dtype.to_native_dtype()) != np.bool_:
            raise ValueError(f"{self.codec_name} takes booleans, not {native}.")
        super().validate(shape=shape, dtype=dtype, chunk_grid=chunk_grid)

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        shape, dtype = (1 + -(-math.prod(chunk_spec.shape) // 8),), parse_data_type("uint8", zarr_format=3)
        return dataclasses.replace(chunk_spec, shape=shape, dtype=dtype, fill_value=np.uint8(0))

    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        return np.asarray(self.numcodec.encode(flat_native(values)))

    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        return np.reshape(self.numcodec.decode(flat_native(values)), spec.shape)


class PCodec(_Serializer, codec_id="pcodec"):
    """Lossless compression of numbers. Needs the `codecs` extra.

    It has no specification but the `pcodec` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.pcodec", "configuration": {"level": 8}}
    ```
    """


class ZFPY(_Serializer, codec_id="zfpy"):
    """zfp compression, with zfp's own header. Needs the `codecs` extra.

    It has no specification but the `zfpy` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.zfpy", "configuration": {"mode": 4, "tolerance": 0.05}}
    ```
    """

    may_refuse_values = True


class Pickle(_Serializer, codec_id="pickle"):
    """Python's pickle. Raises PickleCodecDisabledError unless `array.allow_unsafe_pickle_decode` is set.

    It has no specification but the `pickle` codec of <https://numcodecs.readthedocs.io>.

    ```json
    {"name": "numcodecs.pickle", "configuration": {"protocol": 5}}
    ```
    """

    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        # Arrays with the same metadata share their codecs, so this one may date from when it was allowed.
        refuse_pickle(self.codec_config)
        return super().deserialize(data, spec)
