"""What gzip and zlib share: libdeflate for one whole stream, and the standard library for the rest."""

from __future__ import annotations

import ctypes
import functools
import importlib
import threading
import zlib
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace
from typing import Any, ClassVar

from zarr.codecs.host import BoundDecoder, HostBytesCodec, check_size
from zarr.codecs.libraries.native import empty_bytes, load_functions, owned_state, version_of
from zarr.codecs.libraries.streams import decode_streams
from zarr.codecs.options import Configured, integer
from zarr.runtime.addresses import pointer
from zarr.typedefs import BytesLike

# No deflate stream expands more than this.
_BEST_RATIO = 1032


@functools.cache
def _bindings() -> ModuleType:
    return importlib.import_module("deflate._deflate")


@functools.cache
def functions() -> SimpleNamespace | None:
    """The library's C functions, or None where its wheel hides them or is of an unknown version."""
    # The bindings stop after a stream without saying where, so they cannot tell that more follows.
    return load_functions(
        "deflate._deflate",
        # libdeflate does not tell its version, so that of the package which contains it stands in.
        lambda _: (0, 9) <= version_of(_bindings().__version__) < (2,),
        libdeflate_alloc_decompressor="p",
        libdeflate_free_decompressor="vp",
        libdeflate_gzip_decompress_ex="ippnpnpp",
        libdeflate_zlib_decompress_ex="ippnpnpp",
    )


class _Decompressor:
    """One thread's libdeflate state."""

    def __init__(self, library: SimpleNamespace) -> None:
        state = library.libdeflate_alloc_decompressor()
        self._state = owned_state(self, state, library.libdeflate_free_decompressor)
        self._functions = {
            "gzip": library.libdeflate_gzip_decompress_ex,
            "zlib": library.libdeflate_zlib_decompress_ex,
        }
        self._read, self._written = ctypes.c_size_t(), ctypes.c_size_t()
        self._counts = ctypes.byref(self._read), ctypes.byref(self._written)

    def decode(self, wrapper: str, source: Any, length: int, target: Any, capacity: int) -> int | None:
        failed = self._functions[wrapper](self._state, source, length, target, capacity, *self._counts)
        return None if failed or self._read.value != length else self._written.value


_per_thread = threading.local()


@dataclass(frozen=True)
class DeflateCodec(Configured, HostBytesCodec):
    """Deflate inside a wrapper, "gzip" or "zlib"."""

    _wrapper: ClassVar[str]
    _window_bits: ClassVar[int]
    seconds_per_byte = 1.8e-9

    level: int

    def __init__(self, *, level: int = 5) -> None:
        self._set(level=integer(f"The {self._wrapper} level", level, 0, 9))

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        encoded: bytearray = getattr(_bindings(), f"{self._wrapper}_compress")(data, self.level)
        return encoded

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        into = empty_bytes(min(self._guess_size(data), _BEST_RATIO * len(data), limit))
        size = self._decode_one(data, into)
        return self._decode_any(data, limit) if size is None else into[:size]

    def decode_exact(self, data: BytesLike, into: memoryview) -> BytesLike:
        if self._decode_one(data, into) == len(into):
            return into
        return check_size(self._decode_any(data, len(into)), len(into))

    def bind_decoder(self, buffer: memoryview, size: int) -> BoundDecoder | None:
        if (library := functions()) is None:
            return None
        decode, wrapper, source = _Decompressor(library).decode, self._wrapper, pointer(buffer)
        return lambda at, length, target: decode(wrapper, source + at, length, target, size) == size

    def _guess_size(self, data: BytesLike) -> int:
        """A size that probably suffices for the decoded data."""
        return 16 * len(data) + (1 << 16)

    def _decode_one(self, data: BytesLike, into: memoryview) -> int | None:
        """The decoded size, if `data` is exactly one sound stream that fits `into`."""
        try:
            decompressor: _Decompressor = _per_thread.decompressor
        except AttributeError:
            if (library := functions()) is None:
                return None
            decompressor = _per_thread.decompressor = _Decompressor(library)
        return decompressor.decode(self._wrapper, pointer(data), len(data), pointer(into), len(into))

    def _decode_any(self, data: BytesLike, limit: int) -> BytesLike:
        return decode_streams(self._wrapper, lambda: zlib.decompressobj(self._window_bits), data, limit)
