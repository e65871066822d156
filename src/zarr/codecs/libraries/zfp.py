"""The zfp C library that zfpy brings.

Where its wheel hides the C functions, `zfp_bindings` does the same work more slowly.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.libraries import zfp_bindings
from zarr.codecs.libraries.native import load_functions
from zarr.codecs.libraries.streams import check_limit
from zarr.codecs.libraries.zfp_bindings import LONGEST_HEADER, count_blocks, most_bytes_of_values
from zarr.runtime.addresses import pointer
from zarr.typedefs import BytesLike

# In the order of the library's `zfp_type`, which counts from 1.
TYPES = tuple(map(np.dtype, ("int32", "int64", "float32", "float64")))

_FULL_HEADER = 7
_WORD = 8


@functools.cache
def functions() -> SimpleNamespace | None:
    """The library's C functions, or None where its wheel hides them or is of an unknown version."""
    return load_functions(
        zfp_bindings.import_zfpy().__name__,
        # Four bits each for the minor number, the patch and the tweak follow the major number.
        lambda library: ctypes.c_uint.in_dll(library, "zfp_library_version").value >> 12 == 1,
        stream_close="vp",
        stream_open="ppn",
        stream_rseek="vpn",
        zfp_compress="npp",
        zfp_decompress="npp",
        zfp_field_alloc="p",
        zfp_field_free="vp",
        zfp_field_set_pointer="vpp",
        zfp_field_set_size_1d="vpn",
        zfp_field_set_size_2d="vpnn",
        zfp_field_set_size_3d="vpnnn",
        zfp_field_set_size_4d="vpnnnn",
        zfp_field_set_type="ipi",
        zfp_field_size="npp",
        zfp_field_type="ip",
        zfp_read_header="nppi",
        zfp_stream_close="vp",
        zfp_stream_maximum_size="npp",
        zfp_stream_open="pp",
        zfp_stream_set_accuracy="dpd",
        zfp_stream_set_bit_stream="vpp",
        zfp_stream_set_params="ipiiii",
        zfp_stream_set_precision="ipi",
        zfp_stream_set_rate="dpdiii",
        zfp_stream_set_reversible="vp",
    )


class _Job:
    """A zfp stream and a field, and the memory that the library has pointers to."""

    def __init__(self, cleanup: contextlib.ExitStack) -> None:
        library = functions()
        assert library is not None
        self.c, self._cleanup = library, cleanup
        self.stream, self.field = self.c.zfp_stream_open(None), self.c.zfp_field_alloc()
        cleanup.callback(self.c.zfp_stream_close, self.stream)
        cleanup.callback(self.c.zfp_field_free, self.field)

    def configure(self, values: NDArray[Any], mode: str, options: Sequence[float]) -> None:
        c, kind = self.c, TYPES.index(values.dtype) + 1
        c.zfp_field_set_type(self.field, kind)
        getattr(c, f"zfp_field_set_size_{values.ndim}d")(self.field, *values.shape[::-1])
        if mode == "expert":
            if not c.zfp_stream_set_params(self.stream, *options):
                raise ValueError(f"zfp refuses the expert options {list(options)}.")
        elif mode == "fixed_rate":
            c.zfp_stream_set_rate(self.stream, *options, kind, values.ndim, 0)
        else:
            getattr(c, f"zfp_stream_set_{mode.removeprefix('fixed_')}")(self.stream, *options)

    def attach(self, data: BytesLike, capacity: int) -> None:
        """Point the stream at a copy of `data`, followed by zeros up to at least `capacity` bytes."""
        # The library counts whole words. If the data ends with one, reading a bit too many shows.
        start = -len(data) % _WORD
        self.end = start + len(data)
        self.memory = np.zeros(max(capacity, len(data)) + 3 * _WORD, np.uint8)
        self.memory[start : self.end] = np.frombuffer(data, np.uint8)
        self.bits = self.c.stream_open(pointer(self.memory), self.memory.size)
        self._cleanup.callback(self.c.stream_close, self.bits)
        self.c.zfp_stream_set_bit_stream(self.stream, self.bits)
        self.c.stream_rseek(self.bits, 8 * start)

    def worst_case(self) -> int:
        """More bytes than any stream for this field can take, sound or not."""
        # The library's own bound assumes a sound stream.
        return int(self.c.zfp_stream_maximum_size(self.stream, self.field)) + most_bytes_of_values(
            self.shape()
        )

    def shape(self) -> tuple[int, ...]:
        lengths = (ctypes.c_size_t * 4)()
        self.c.zfp_field_size(self.field, lengths)
        return tuple(length for length in reversed(lengths) if length)

    def decompress(self, values: NDArray[Any]) -> NDArray[Any]:
        self.c.zfp_field_set_pointer(self.field, values.ctypes.data)
        used = self.c.zfp_decompress(self.stream, self.field)
        # Writers pad a stream to whole words, of one byte or eight.
        if not max(self.end - _WORD, 0) < used <= self.end:
            raise ValueError(f"the zfp data is {'cut short' if used > self.end else 'too long'}")
        return values


@contextlib.contextmanager
def _job() -> Iterator[_Job]:
    with contextlib.ExitStack() as cleanup:
        yield _Job(cleanup)


def encode(values: NDArray[Any], mode: str, options: Sequence[float]) -> BytesLike:
    """Compress a contiguous array of one of `TYPES`, with one to four axes. No header is written."""
    if functions() is None:
        return zfp_bindings.encode(values, mode, options)
    with _job() as job:
        job.configure(values, mode, options)
        job.attach(b"", job.worst_case())
        job.c.zfp_field_set_pointer(job.field, values.ctypes.data)
        return job.memory[: job.c.zfp_compress(job.stream, job.field)].tobytes()


def decode(data: BytesLike, into: NDArray[Any], mode: str, options: Sequence[float]) -> NDArray[Any]:
    """The inverse of `encode`. Raises ValueError if `data` is too short or too long."""
    if functions() is None:
        return zfp_bindings.decode(data, into, mode, options)
    with _job() as job:
        job.configure(into, mode, options)
        job.attach(data, job.worst_case())
        return job.decompress(into)


def decode_with_header(data: BytesLike, limit: int) -> NDArray[Any]:
    """Decode what numcodecs' zfpy writes, if that takes at most `limit` bytes. Raises ValueError."""
    if functions() is None:
        return zfp_bindings.decode_with_header(data, limit)
    with _job() as job:
        job.attach(data[:LONGEST_HEADER], LONGEST_HEADER)
        if not job.c.zfp_read_header(job.stream, job.field, _FULL_HEADER):
            raise ValueError("the zfp header is damaged")
        shape, dtype = job.shape(), TYPES[job.c.zfp_field_type(job.field) - 1]
        check_limit("zfp", math.prod(shape) * dtype.itemsize, limit)
        if count_blocks(shape) > 8 * len(data):
            raise ValueError("the zfp data is cut short: each block takes at least one bit")
        job.attach(data, job.worst_case())
        job.c.zfp_read_header(job.stream, job.field, _FULL_HEADER)
        return job.decompress(np.empty(shape, dtype))
