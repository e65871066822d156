"""The zstd library inside numcodecs' wheel.

It is built with zstd's assembly, so it decodes a sixth faster than zstandard's does, and it encodes large
chunks a little faster too.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from types import SimpleNamespace

from zarr.abc.ranges import Adjacent
from zarr.codecs.libraries.native import load_functions, owned_state, reported_version
from zarr.runtime.addresses import pointer
from zarr.runtime.scratch import Fresh, Scratch
from zarr.typedefs import BytesLike

# Values of ZSTD_cParameter.
_LEVEL, _CHECKSUM = 100, 201
_RESET_SESSION = 1
# ZSTD_inBuffer and ZSTD_outBuffer.
_Stream = ctypes.c_size_t * 3


@functools.cache
def functions() -> SimpleNamespace | None:
    """The C functions, or None where the wheel hides them or has an unknown version."""
    return load_functions(
        "numcodecs.zstd",
        lambda library: (1, 4) <= reported_version(library, "ZSTD_versionString") < (2,),
        ZSTD_CCtx_setParameter="npii",
        ZSTD_DCtx_reset="npi",
        ZSTD_compress2="nppnpn",
        ZSTD_createCCtx="p",
        ZSTD_createDCtx="p",
        ZSTD_decompressDCtx="nppnpn",
        ZSTD_decompressStream="nppp",
        ZSTD_freeCCtx="np",
        ZSTD_freeDCtx="np",
        ZSTD_getErrorName="sn",
        ZSTD_isError="in",
    )


class Coder:
    """One thread's state in the library."""

    def __init__(self, library: SimpleNamespace) -> None:
        self._library = library
        self._options: tuple[int, bool] | None = None
        self._encoder = owned_state(self, library.ZSTD_createCCtx(), library.ZSTD_freeCCtx)
        self.decoder = owned_state(self, library.ZSTD_createDCtx(), library.ZSTD_freeDCtx)

    def encode(self, data: BytesLike, level: int, checksum: bool) -> BytesLike:
        """One frame that states its size."""
        (frame,) = self.encode_each(data, len(data), level, checksum, Fresh())
        # `frame` is a view of a larger buffer, all of which a store would keep alive. So a small frame is
        # copied.
        return frame if 2 * len(frame) > len(data) else bytes(frame)

    def encode_each(
        self, data: BytesLike, size: int, level: int, checksum: bool, scratch: Scratch
    ) -> Sequence[BytesLike]:
        """A frame for each `size` bytes, one after the other in the memory of `scratch`."""
        # No less than ZSTD_COMPRESSBOUND.
        data, most = memoryview(data), size + (size >> 8) + 64
        buffer, bounds = scratch.take(len(data) // size * most).data, [0]
        for start in range(0, len(data), size):
            length = self.encode_into(data[start : start + size], buffer[bounds[-1] :], level, checksum)
            bounds.append(bounds[-1] + length)
        return Adjacent(buffer[: bounds[-1]], bounds)

    def encode_into(self, data: memoryview, buffer: memoryview, level: int, checksum: bool) -> int:
        """Put one frame at the start of `buffer`, and return its length."""
        library, state = self._library, self._encoder
        if self._options != (level, checksum):
            self._check(library.ZSTD_CCtx_setParameter(state, _LEVEL, level))
            self._check(library.ZSTD_CCtx_setParameter(state, _CHECKSUM, checksum))
            self._options = level, checksum
        length: int = library.ZSTD_compress2(state, pointer(buffer), len(buffer), pointer(data), len(data))
        return length if length <= len(buffer) else self._check(length)

    def decode(self, frames: BytesLike, into: memoryview) -> None:
        """Fill `into`. Raises ValueError unless the frames are whole and sound, and give just that much."""
        size = len(into)
        result = self._library.ZSTD_decompressDCtx(
            self.decoder, pointer(into), size, pointer(frames), len(frames)
        )
        if result != size:
            raise ValueError(f"expected {size} bytes, found {self._check(result)}")

    def decode_start(self, frame: BytesLike, into: memoryview) -> bool:
        """Fill `into` with the start of a frame, and leave its later blocks alone. Says whether it did."""
        library = self._library
        # Each is an address, a size and a position.
        target, source = _Stream(pointer(into), len(into)), _Stream(pointer(memoryview(frame)), len(frame))
        library.ZSTD_DCtx_reset(self.decoder, _RESET_SESSION)
        result = library.ZSTD_decompressStream(self.decoder, target, source)
        return target[2] == len(into) and not library.ZSTD_isError(result)

    def _check(self, result: int) -> int:
        if self._library.ZSTD_isError(result):
            raise ValueError(f"zstd reports: {self._library.ZSTD_getErrorName(result).decode()}")
        return result
