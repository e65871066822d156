"""The zlib compressor of format 2. In format 3 it is `zarr.codecs.numcodecs.Zlib`."""

from __future__ import annotations

from zarr.codecs.libraries.deflate import DeflateCodec


class ZlibCodec(DeflateCodec):
    """Compresses with zlib, at a `level` from 0 (stored as it is) to 9 (smallest)."""

    codec_name = "numcodecs.zlib"
    _wrapper = "zlib"
    _window_bits = 15
