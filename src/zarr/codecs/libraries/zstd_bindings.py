"""zstd through Python bindings: zstandard's, or the standard library's where zstandard is absent.

An instance belongs to one thread. Each frame that it decodes must be whole, with nothing after it.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import sys
from collections.abc import Iterator
from typing import Any

from zarr.typedefs import BytesLike

_WINDOW_BITS = 31
_STREAM_STEP = 1 << 20
_CUT_SHORT = "the zstd frame is shorter than its header says"


class Zstandard:
    """The zstandard package, which alone can encode many chunks in one call."""

    def __init__(self) -> None:
        zstandard = importlib.import_module("zstandard")
        self._decompressor = zstandard.ZstdDecompressor(max_window_size=1 << _WINDOW_BITS)
        self._compressor = functools.lru_cache(maxsize=4)(zstandard.ZstdCompressor)
        self._has_batches = "multi_compress_to_buffer" in zstandard.backend_features

    def encode(self, data: BytesLike, level: int, checksum: bool) -> bytes:
        """One frame that states its size."""
        frame: bytes = self._compressor(level=level, write_checksum=checksum).compress(data)
        return frame

    def encode_many(self, chunks: list[memoryview], level: int, checksum: bool) -> list[BytesLike]:
        """A frame for each chunk."""
        if not self._has_batches:
            return [self.encode(chunk, level, checksum) for chunk in chunks]
        frames = self._compressor(level=level, write_checksum=checksum).multi_compress_to_buffer(chunks)
        return [frames[position].tobytes() for position in range(len(chunks))]

    def decode(self, frame: BytesLike, size: int | None) -> Iterator[bytes]:
        """The content of a frame that states `size`, or else in pieces, so that the caller can stop."""
        if size:
            yield self._decompressor.decompress(frame)
            return
        reader = self._decompressor.stream_reader(frame)
        while part := reader.read(_STREAM_STEP):
            yield part

    def decode_start(self, frame: BytesLike, into: memoryview) -> None:
        """Fill `into` with the start of the content. If that is all of it, the checksum is checked too."""
        if self._decompressor.stream_reader(frame).readinto(into) != len(into):
            raise ValueError(_CUT_SHORT)


class StandardLibrary:
    """The same calls on `compression.zstd`, of Python 3.14 and later."""

    def __init__(self) -> None:
        self._zstd = importlib.import_module("compression.zstd")
        self._compressors: dict[tuple[int, bool], Any] = {}
        options = {self._zstd.DecompressionParameter.window_log_max: _WINDOW_BITS}
        self._new_decompressor = functools.partial(self._zstd.ZstdDecompressor, options=options)

    def encode(self, data: BytesLike, level: int, checksum: bool) -> bytes:
        if (compressor := self._compressors.get((level, checksum))) is None:
            names = self._zstd.CompressionParameter
            options = {names.compression_level: level, names.checksum_flag: checksum}
            compressor = self._zstd.ZstdCompressor(options=options)
            self._compressors = {(level, checksum): compressor}
        frame: bytes = compressor.compress(data, compressor.FLUSH_FRAME)
        return frame

    def encode_many(self, chunks: list[memoryview], level: int, checksum: bool) -> list[BytesLike]:
        return [self.encode(chunk, level, checksum) for chunk in chunks]

    def decode(self, frame: BytesLike, size: int | None) -> Iterator[bytes]:
        decompressor = self._new_decompressor()
        yield decompressor.decompress(frame, size or _STREAM_STEP)
        while not decompressor.eof:
            if decompressor.needs_input:
                raise ValueError(_CUT_SHORT)
            yield decompressor.decompress(b"", _STREAM_STEP)

    def decode_start(self, frame: BytesLike, into: memoryview) -> None:
        start = self._new_decompressor().decompress(frame, len(into))
        if len(start) != len(into):
            raise ValueError(_CUT_SHORT)
        into[:] = start


def new_bindings() -> Zstandard | StandardLibrary:
    """Bindings for the calling thread."""
    # Importing zstandard would turn the GIL back on in a free-threaded Python.
    if sys.version_info >= (3, 14) and not (sys._is_gil_enabled() and importlib.util.find_spec("zstandard")):
        return StandardLibrary()
    return Zstandard()
