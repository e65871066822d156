"""The C functions that the loop calls. They are bound by name when it is loaded.

A signature has the result's type and the number of arguments. On 64-bit Linux, integers and pointers are
passed alike, so each argument is an int64. A result is an `int`, or else as long as a pointer.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
from typing import Any

from zarr.codecs import blosc
from zarr.codecs.libraries import deflate, zstd
from zarr.codecs.libraries.native import open_extension
from zarr.engine.compiled import records

SYMBOL_PREFIX = "zarr_"


def _signatures(*lines: str) -> dict[str, str]:
    return {name: signature for entry in " ".join(lines).split() for name, signature in [entry.split(":")]}


_SYSTEM = _signatures(
    "open:i3 close:i1 lseek:l3 pread:l4 preadv2:l5 pwrite:l4 copy_file_range:l6 posix_fadvise:i4 statx:i5",
    "access:i2 mkdir:i2 link:i2 linkat:i5 rename:i2 unlink:i1 flock:i2 fsync:i1 fdatasync:i1",
    "sync_file_range:i4 memcpy:l3 memset:l3 memcmp:i3 posix_memalign:i3 free:i1 madvise:i3 mincore:i3",
    "pthread_mutex_lock:i1 pthread_mutex_unlock:i1 pthread_cond_wait:i2 pthread_cond_signal:i1",
    "sched_yield:i0 usleep:i1 clock_gettime:i2 __errno_location:l0 abort:i0",
)
_PYTHON = _signatures("PyEval_SaveThread:l0 PyEval_RestoreThread:i1 PyObject_CallNoArgs:l1 Py_DecRef:i1")
_ZSTD = _signatures(
    "ZSTD_createDCtx:l0 ZSTD_decompressDCtx:l5 ZSTD_findFrameCompressedSize:l2 ZSTD_getFrameContentSize:l2",
    "ZSTD_decompressBegin:l1 ZSTD_nextSrcSizeToDecompress:l1 ZSTD_decompressContinue:l5",
    "ZSTD_createCCtx:l0 ZSTD_freeCCtx:l1 ZSTD_sizeof_CCtx:l1 ZSTD_CCtx_setParameter:l3 ZSTD_compress2:l5",
)
_BLOSC = _signatures("blosc_decompress_ctx:i4 blosc_getitem:i4 blosc_compress_ctx:i10")
_DEFLATE = _signatures(
    "libdeflate_alloc_decompressor:l0 libdeflate_gzip_decompress_ex:i7 libdeflate_zlib_decompress_ex:i7",
    "libdeflate_alloc_compressor:l1 libdeflate_free_compressor:i1",
    "libdeflate_gzip_compress:l5 libdeflate_zlib_compress:l5",
)
SIGNATURES = _SYSTEM | _PYTHON | _ZSTD | _BLOSC | _DEFLATE | {"crc32c": "i3"}

# Stands for crc32c among the compressors.
CRC32C = -1


def system_addresses() -> dict[str, int]:
    """Where the functions of the system and of Python are. Raises AttributeError if one is absent."""
    return _addresses(ctypes.CDLL(None), _SYSTEM) | _addresses(ctypes.pythonapi, _PYTHON)


def codec_addresses() -> tuple[dict[str, int], set[int]]:
    """Where the codecs' functions are, and the codecs whose wheels show all of them in a known version."""
    addresses: dict[str, int] = {}
    codecs = {records.NONE}
    for is_known, extension, names, served in [
        (zstd.functions, "numcodecs.zstd", _ZSTD, {records.ZSTD}),
        (blosc.functions, "numcodecs.blosc", _BLOSC, {records.BLOSC}),
        (deflate.functions, "deflate._deflate", _DEFLATE, {records.GZIP, records.ZLIB}),
    ]:
        with contextlib.suppress(AttributeError):
            if is_known():
                addresses |= _addresses(open_extension(extension), names)
                codecs |= served
    if crc32c := _crc32c_address():
        return addresses | {"crc32c": crc32c}, codecs | {CRC32C}
    return addresses, codecs


def _crc32c_address() -> int | None:
    # Importing the package makes it detect the processor's instructions, and set up their tables.
    names = (
        ["_crc32c_hw_adler", "_crc32c_hw_arm64"] if importlib.import_module("crc32c").hardware_based else []
    )
    for name in [*names, "_crc32c_sw_slicing_by_8"]:
        with contextlib.suppress(AttributeError, OSError):
            address = _addresses(open_extension("crc32c._crc32c"), [name])[name]
            # The function is not public, so its convention is checked on the standard test value.
            update = ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_uint32, ctypes.c_char_p, ctypes.c_size_t)(
                address
            )
            if update(0xFFFFFFFF, b"123456789", 9) ^ 0xFFFFFFFF == 0xE3069283:
                return address
    return None


def _addresses(library: Any, names: Any) -> dict[str, int]:
    return {name: ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0 for name in names}
