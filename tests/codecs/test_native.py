"""The C libraries stay inside their buffers when a chunk is damaged.

The chunks are decoded in another process, next to pages that cannot be touched, so a stray access kills it.
"""

import contextlib
import ctypes
import mmap
import random
import subprocess
import sys

import numpy as np
import pytest

from zarr.codecs import BloscCodec, GzipCodec
from zarr.codecs.libraries import zfp as zfp_library
from zarr.codecs.zlib import ZlibCodec

ROOM = 16 * mmap.PAGESIZE
VALUES = np.arange(5000, dtype="i4") // 3


def fenced():
    """Memory that ends where a forbidden page starts."""
    pages = mmap.mmap(-1, ROOM + mmap.PAGESIZE)
    end = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + ROOM
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(end), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memoryview(pages)[:ROOM]


def mutations(whole, rng):
    for _ in range(150):
        data = bytearray(whole)
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(rng.choice([16, len(data)]))] = rng.choice(
                [0, 1, 128, 255, rng.randrange(256)]
            )
        yield data if rng.random() < 0.8 else data[: rng.randrange(16, len(data))]


def decode_damaged_chunks():
    import zfpy

    rng, source, into = random.Random(0), fenced(), fenced()[-VALUES.nbytes :]
    names = ("lz4", "blosclz", "zlib", "zstd")
    bloscs = [BloscCodec(cname=name, clevel=n, typesize=4, blocksize=1024) for name in names for n in (0, 5)]
    for codec in (*bloscs, GzipCodec(), ZlibCodec()):
        for data in mutations(codec.encode_bytes(VALUES.tobytes()), rng):
            chunk, start = source[-len(data) :], rng.randrange(len(into) - 500)
            chunk[:] = data
            with contextlib.suppress(Exception):
                codec.decode_exact(chunk, into)
            with contextlib.suppress(Exception):
                codec.decode_part(chunk, into, start, start + 500)
    for data in mutations(zfpy.compress_numpy(VALUES.reshape(50, 100) / 7), rng):
        with contextlib.suppress(ValueError):
            zfp_library.decode_with_header(data, 1 << 20)


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
def test_damaged_chunks_do_not_crash_the_process():
    subprocess.run([sys.executable, __file__], check=True, timeout=120)


if __name__ == "__main__":
    decode_damaged_chunks()
