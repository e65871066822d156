"""The kinds of work that the benchmarks time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Layout(NamedTuple):
    shape: tuple
    chunks: tuple
    dtype: str = "float32"
    codec: str | None = "zstd"
    shards: tuple | None = None
    zarr_format: int = 3
    order: str = "C"

    def values(self):
        """A slow wave with a few bits of noise, which compresses about as measurements do."""
        count = int(np.prod(self.shape))
        wave = (3000 + 2000 * np.cos(np.linspace(0, 40, min(count, 999_983)))).astype("uint16")
        noise = np.random.default_rng(1).integers(0, 16, count, dtype="uint8")
        return (np.resize(wave, count) + noise).astype(self.dtype).reshape(self.shape)

    def create(self, store):
        import zarr

        options = {
            None: None,
            "zstd": {"name": "zstd", "configuration": {"level": 1, "checksum": False}},
            "gzip": {"name": "gzip", "configuration": {"level": 1}},
            "blosc": {"name": "blosc", "configuration": {"cname": "lz4", "clevel": 5, "shuffle": "shuffle"}},
        }
        return zarr.create_array(
            store,
            shape=self.shape,
            chunks=self.chunks,
            shards=self.shards,
            dtype=self.dtype,
            compressors=options[self.codec],
            zarr_format=self.zarr_format,
            order=self.order if self.zarr_format == 2 else None,
        )


class Case(NamedTuple):
    verb: str  # "read", "write" to an empty array, or "update" a full one
    layout: Layout
    keys: Callable = lambda shape: [...]
    # "disk", "memory", or "async" for the async API on disk.
    where: str = "disk"
    # How many threads share the calls.
    threads: int = 1


def windows(count, size, step=1):
    """Boxes at random places, which are multiples of `step`."""

    def keys(shape):
        corners = np.random.default_rng(2).integers(0, np.subtract(shape, size) + 1, (count, len(size)))
        return [
            tuple(slice(a, a + n) for a, n in zip(row, size)) for row in (corners // step * step).tolist()
        ]

    return keys


def scattered(count):
    return lambda shape: [tuple(np.random.default_rng(3).integers(0, shape, (count, len(shape))).T)]


def each_frame(shape):
    return list(range(shape[0]))


def cube(codec, **options):
    return Layout((300, 500, 420), (100, 125, 140), "uint16", codec, **options)


SHARDED = Layout((300, 500, 420), (30, 25, 35), "uint16", shards=(150, 250, 210))
TILES = Layout((3000, 2000), (40, 40))
MAPS = Layout((500, 240, 480), (1, 240, 480), codec="blosc")
RAGGED = Layout((4999, 5501), (256, 300), codec="blosc")
SERIES = Layout((20_000_000,), (2000,), "float64", shards=(2_000_000,))
FIVE_D = Layout((6, 3, 40, 300, 300), (1, 1, 16, 128, 128), "uint16", "blosc")
FORTRAN = Layout((4000, 6000), (500, 500), codec="blosc", zarr_format=2, order="F")

CASES = {
    "read uncompressed": Case("read", cube(None)),
    "read zstd": Case("read", cube("zstd")),
    "read gzip": Case("read", cube("gzip")),
    "read blosc": Case("read", cube("blosc")),
    "read shards": Case("read", SHARDED),
    "read small chunks": Case("read", TILES),
    "read ragged edges": Case("read", RAGGED),
    "read 1-d": Case("read", SERIES),
    "read 5-d": Case("read", FIVE_D),
    "read format 2, F order": Case("read", FORTRAN),
    "read from memory": Case("read", RAGGED, where="memory"),
    "read async": Case("read", SHARDED, where="async"),
    "read strided": Case("read", RAGGED, lambda shape: [np.s_[::3, 5::7]]),
    "read listed rows": Case("read", TILES, lambda shape: [np.arange(0, 3000, 7) * 11 % 3000]),
    "read points": Case("read", TILES, scattered(300_000)),
    "read patches": Case("read", SHARDED, windows(100, (40, 64, 64))),
    "read patches of big chunks": Case("read", cube("blosc"), windows(100, (8, 64, 64))),
    "read single values": Case("read", TILES, windows(1000, (1, 1))),
    "read a time series": Case("read", MAPS, windows(2, (500, 1, 1))),
    "write uncompressed": Case("write", cube(None)),
    "write zstd": Case("write", cube("zstd")),
    "write gzip": Case("write", cube("gzip")),
    "write blosc": Case("write", cube("blosc")),
    "write shards": Case("write", SHARDED),
    "write small chunks": Case("write", TILES),
    "write ragged edges": Case("write", RAGGED),
    "write 1-d": Case("write", SERIES),
    "write 5-d": Case("write", FIVE_D),
    "write format 2, F order": Case("write", FORTRAN),
    "write to memory": Case("write", RAGGED, where="memory"),
    "write frame by frame": Case("write", MAPS, each_frame),
    "update in chunks": Case("update", TILES, windows(200, (10, 10))),
    "update in shards": Case("update", SHARDED, windows(10, (30, 25, 35), (30, 25, 35))),
}
