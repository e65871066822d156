"""The codecs of format 3. Those that wrap numcodecs are in `zarr.codecs.numcodecs`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zarr.codecs import _v2 as _v2
    from zarr.codecs import convert as convert
    from zarr.codecs.blosc import BloscCname, BloscCodec, BloscShuffle
    from zarr.codecs.bytes import BytesCodec, Endian
    from zarr.codecs.crc32c_ import Crc32cCodec
    from zarr.codecs.extensions.bitround import BitRoundCodec
    from zarr.codecs.extensions.cast_value import CastValue
    from zarr.codecs.extensions.packbits import PackBitsCodec
    from zarr.codecs.extensions.reshape import ReshapeCodec
    from zarr.codecs.extensions.scale_offset import ScaleOffset
    from zarr.codecs.extensions.zfp import ZfpCodec
    from zarr.codecs.gzip import GzipCodec
    from zarr.codecs.sharding import ShardingCodec, ShardingCodecIndexLocation, SubchunkWriteOrder
    from zarr.codecs.transpose import TransposeCodec
    from zarr.codecs.vlen_utf8 import VLenBytesCodec, VLenUTF8Codec
    from zarr.codecs.zstd import ZstdCodec

__all__ = [
    "BitRoundCodec",
    "BloscCname",
    "BloscCodec",
    "BloscShuffle",
    "BytesCodec",
    "CastValue",
    "Crc32cCodec",
    "Endian",
    "GzipCodec",
    "PackBitsCodec",
    "ReshapeCodec",
    "ScaleOffset",
    "ShardingCodec",
    "ShardingCodecIndexLocation",
    "SubchunkWriteOrder",
    "TransposeCodec",
    "VLenBytesCodec",
    "VLenUTF8Codec",
    "ZfpCodec",
    "ZstdCodec",
]

# Each module is imported when one of its names is first asked for, which keeps `import zarr` quick.
_MODULES = {
    "_v2": (),
    "convert": (),
    "extensions.bitround": ("BitRoundCodec",),
    "blosc": ("BloscCname", "BloscCodec", "BloscShuffle"),
    "bytes": ("BytesCodec", "Endian"),
    "extensions.cast_value": ("CastValue",),
    "crc32c_": ("Crc32cCodec",),
    "gzip": ("GzipCodec",),
    "numcodecs": (),
    "extensions.packbits": ("PackBitsCodec",),
    "extensions.reshape": ("ReshapeCodec",),
    "extensions.scale_offset": ("ScaleOffset",),
    "sharding": ("ShardingCodec", "ShardingCodecIndexLocation", "SubchunkWriteOrder"),
    "transpose": ("TransposeCodec",),
    "vlen_utf8": ("VLenBytesCodec", "VLenUTF8Codec"),
    "extensions.zfp": ("ZfpCodec",),
    "zstd": ("ZstdCodec",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name == module:
            return importlib.import_module(f"{__name__}.{module}")
        if name in names:
            value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
