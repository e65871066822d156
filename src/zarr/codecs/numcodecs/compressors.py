"""numcodecs' compressors and checksums as host codecs: ours where we have one, and always bounded."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from typing import Any

from zarr.abc.numcodec import Numcodec
from zarr.abc.spec import ArraySpec
from zarr.codecs.blosc import BloscCodec, BloscShuffle
from zarr.codecs.crc32c_ import Crc32cCodec
from zarr.codecs.gzip import GzipCodec
from zarr.codecs.host import HostBytesCodec
from zarr.codecs.host_array import raw_bytes
from zarr.codecs.libraries.streams import check_limit, decode_streams
from zarr.codecs.zlib import ZlibCodec
from zarr.codecs.zstd import ZstdCodec
from zarr.typedefs import BytesLike

# The bytes that each codec adds, for those whose output size is known in advance.
OVERHEADS = {"adler32": 4, "crc32": 4, "crc32c": 4, "fletcher32": 4, "jenkins_lookup3": 4, "shuffle": 0}

_AUTOSHUFFLE = -1
_BEST_LZ4_RATIO = 255


def builtin_id(codec: Numcodec) -> str | None:
    """The id of a codec that numcodecs itself defines. Another class may do anything under any id."""
    return codec.codec_id if type(codec).__module__.startswith("numcodecs.") else None


def host_codec(codec: Any, item_size: int | None = None) -> HostBytesCodec | None:
    """The host codec that does what a numcodecs codec does, or None if it is not one of bytes.

    Blosc is fitted to items of `item_size` bytes, if that is given.
    """
    match name := builtin_id(codec):
        case "zstd":
            return ZstdCodec(level=min(codec.level, 22), checksum=bool(codec.checksum))
        case "gzip" | "zlib":
            level = 6 if codec.level == -1 else codec.level
            return GzipCodec(level=level) if name == "gzip" else ZlibCodec(level=level)
        case "blosc":
            blosc = BloscCodec(
                typesize=getattr(codec, "typesize", None) or getattr(codec, "_typesize", None),
                cname=codec.cname,
                clevel=codec.clevel,
                shuffle=None if codec.shuffle == _AUTOSHUFFLE else BloscShuffle.from_int(codec.shuffle),
                blocksize=codec.blocksize,
            )
            return blosc if item_size is None else blosc.for_item_size(item_size)
        case "crc32c" if codec.location == "end":
            return Crc32cCodec()
        case "jenkins_lookup3" if codec.prefix is not None:
            raise ValueError("The prefix of jenkins_lookup3 is bytes, which JSON cannot hold. Leave it out.")
    return _Adapted(codec) if name in OVERHEADS or name in ("base64", "bz2", "lz4", "lzma") else None


@dataclass(frozen=True)
class _Adapted(HostBytesCodec):
    codec: Any

    def __hash__(self) -> int:
        return hash(self.codec.codec_id)

    def to_dict(self) -> dict[str, Any]:
        options = dict(self.codec.get_config())
        return {"name": f"numcodecs.{options.pop('id')}", "configuration": options}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        if self.codec.codec_id in OVERHEADS:
            return input_byte_length + OVERHEADS[self.codec.codec_id]
        return super().compute_encoded_size(input_byte_length, chunk_spec)

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        return raw_bytes(self.codec.encode(data))

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        codec, name = self.codec, self.codec.codec_id
        if name == "bz2":
            return decode_streams(name, importlib.import_module("bz2").BZ2Decompressor, data, limit)
        if name == "lzma":
            lzma = importlib.import_module("lzma")
            # The other formats name their filters themselves.
            filters = codec.filters if codec.format == lzma.FORMAT_RAW else None
            return decode_streams(
                name, lambda: lzma.LZMADecompressor(codec.format, None, filters), data, limit
            )
        if len(data) <= (4 if name == "lz4" else OVERHEADS.get(name, 0)):
            raise ValueError(f"the {name} data is cut short")
        if name == "lz4":
            check_limit(name, int.from_bytes(data[:4], "little"), min(limit, _BEST_LZ4_RATIO * len(data)))
        if name == "shuffle" and (spare := len(data) % max(codec.elementsize, 1)):
            # HDF5 leaves the bytes after the last whole item as they are, such as netCDF's checksum.
            whole = len(data) - spare
            return b"".join((self.decode_bytes(data[:whole], limit) if whole else b"", data[whole:]))
        decoded = raw_bytes(codec.decode(data))
        check_limit(name, len(decoded), limit)
        return decoded
