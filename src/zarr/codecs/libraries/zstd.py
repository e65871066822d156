"""The zstd library inside numcodecs' wheel.

It is built with zstd's assembly, so it decodes a sixth faster than zstandard's does, and it encodes large
chunks a little faster too.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace

from zarr.abc.ranges import Adjacent
from zarr.codecs.libraries.native import load_functions, owned_state, pointer, reported_version
from zarr.runtime.scratch import Fresh, Scratch
from zarr.typedefs import BytesLike

# Values of ZSTD_cParameter.
_LEVEL, _CHECKSUM = 100, 201


@functools.cache
def functions() -> SimpleNamespace | None:
    """The C functions, or None where the wheel hides them or has an unknown version."""
    return load_functions(
        "numcodecs.zstd",
        lambda library: (1, 4) <= reported_version(library, "ZSTD_versionString") < (2,),
        ZSTD_CCtx_setParameter="npii",
        ZSTD_compress2="nppnpn",
        ZSTD_createCCtx="p",
        ZSTD_createDCtx="p",
        ZSTD_decompressDCtx="nppnpn",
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
        self._decoder = owned_state(self, library.ZSTD_createDCtx(), library.ZSTD_freeDCtx)

    def encode(self, data: BytesLike, level: int, checksum: bool) -> BytesLike:
        """One frame that states its size."""
        (frame,) = self.encode_each(data, len(data), level, checksum, Fresh())
        # A store may keep what it is given, and with it all the room.
        return frame if 2 * len(frame) > len(data) else bytes(frame)

    def encode_each(
        self, data: BytesLike, size: int, level: int, checksum: bool, scratch: Scratch
    ) -> Sequence[BytesLike]:
        """A frame for each `size` bytes, one after the other in the memory of `scratch`."""
        library, state, data = self._library, self._encoder, memoryview(data)
        if self._options != (level, checksum):
            self._check(library.ZSTD_CCtx_setParameter(state, _LEVEL, level))
            self._check(library.ZSTD_CCtx_setParameter(state, _CHECKSUM, checksum))
            self._options = level, checksum
        # No less than ZSTD_COMPRESSBOUND.
        most = size + (size >> 8) + 64
        room, bounds = scratch.take(len(data) // size * most).data, [0]
        for start in range(0, len(data), size):
            length = library.ZSTD_compress2(
                state, pointer(room[bounds[-1] :]), most, pointer(data[start:]), size
            )
            bounds.append(bounds[-1] + (length if length <= most else self._check(length)))
        return Adjacent(room[: bounds[-1]], bounds)

    def decode(self, frames: BytesLike, into: memoryview) -> None:
        """Fill `into`. Raises ValueError unless the frames are whole and sound, and give just that much."""
        size = len(into)
        result = self._library.ZSTD_decompressDCtx(
            self._decoder, pointer(into), size, pointer(frames), len(frames)
        )
        if result != size:
            raise ValueError(f"expected {size} bytes, found {self._check(result)}")

    def decode_up_to(self, frames: BytesLike, into: memoryview) -> int:
        """Like `decode`, but the frames may give less. Returns how much."""
        decode = self._library.ZSTD_decompressDCtx
        result: int = decode(self._decoder, pointer(into), len(into), pointer(frames), len(frames))
        return result if result <= len(into) else self._check(result)

    def _check(self, result: int) -> int:
        if self._library.ZSTD_isError(result):
            raise ValueError(f"zstd reports: {self._library.ZSTD_getErrorName(result).decode()}")
        return result
