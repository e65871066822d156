"""The rows of `sweep.py`: a function for each feature, which prepares it and returns the work to be timed.

Those in `SHARED` use only what zarr-python has too. Those in `OWN` also return the plainest other way.
"""

import asyncio
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import zarr
from zarr.codecs import BloscCodec, ZstdCodec

# The codecs are spelled out, because the defaults differ between implementations.
ZSTD, LZ4 = ZstdCodec(level=0, checksum=False), BloscCodec(cname="lz4", clevel=5, shuffle="shuffle")
AXES = ("time", "y", "x")
SHARED, OWN = {}, {}


@dataclass
class Input:
    """Maps of about `nbytes`, in ragged chunks of about `chunk_bytes`, with sides drawn from `seed`."""

    nbytes: int
    chunk_bytes: int
    seed: int

    @cached_property
    def chunks(self):
        rng = np.random.default_rng(self.seed)
        depth = int(rng.integers(2, 9))
        side = (self.chunk_bytes / 4 / depth) ** 0.5
        return depth, round(side * (stretch := rng.uniform(0.6, 1))), round(side / stretch)

    @cached_property
    def maps(self):
        rng, (_, rows, columns) = np.random.default_rng(self.seed), self.chunks
        y, x = np.ogrid[: int(rows * rng.uniform(2, 3)), : int(columns * rng.uniform(2, 3))]
        field = (280 + 20 * np.sin(y / 29) + 3 * np.cos(x / 13)).astype("f4")
        maps = rng.random((max(self.nbytes // field.nbytes, 4), *field.shape), "f4")
        maps += field
        return maps.round(1, out=maps)

    @cached_property
    def strings(self):
        numbers = np.random.default_rng(self.seed).integers(0, 10**9, self.nbytes // 128)
        return np.array([f"sample-{n}-{'é' * (n % 8)}" for n in numbers.tolist()], "T")

    @cached_property
    def structs(self):
        data = np.empty(self.nbytes // 16, [("id", "<i4"), ("mass", "<f4"), ("time", "<i8")])
        data["id"], data["mass"] = np.arange(len(data)), np.resize(self.maps, len(data))
        data["time"] = data["id"] // 100
        return data

    def empty(self, store, **options):
        options = {"shape": self.maps.shape, "chunks": self.chunks, "compressors": LZ4, **options}
        return zarr.create_array(store, dtype="f4", **options)

    def stored(self, store, **options):
        (array := self.empty(store, **options))[:] = self.maps
        return array


def row(table):
    return lambda function: table.setdefault(function.__name__.replace("_", " "), function)


def both_ways(name, make):
    """Rows that write and read the array and the values that `make` returns."""

    def write(given, folder):
        array, values = make(given, folder)
        return lambda: array.__setitem__(..., values)

    def read(given, folder):
        array, values = make(given, folder)
        array[...] = values
        return lambda: array[...]

    SHARED.update({f"write {name}": write, f"read {name}": read})


def column(values, given, folder):
    chunks = (max(given.chunk_bytes // 16, 1),)
    return zarr.create_array(
        folder, shape=values.shape, dtype=values.dtype, chunks=chunks, compressors=ZSTD
    ), values


def rectilinear(given, folder):
    cuts = np.unique(np.random.default_rng(given.seed).integers(1, len(given.maps), len(given.maps) // 5))
    with zarr.config.set({"array.rectilinear_chunks": True}):
        edges = np.diff([0, *cuts, len(given.maps)]).tolist()
        return given.empty(folder, chunks=(edges, *given.chunks[1:])), given.maps


def version_2(given, folder):
    return given.empty(folder, zarr_format=2, order="F", compressors={"id": "blosc"}), given.maps


def filtered(given, folder):
    from zarr.codecs.numcodecs import Quantize

    return given.empty(folder, filters=[Quantize(digits=1, dtype="f4")]), given.maps


both_ways("floats", lambda given, folder: (given.empty(folder), given.maps))
both_ways("in memory", lambda given, _: (given.empty({}), given.maps))
both_ways("strings", lambda given, folder: column(given.strings, given, folder))
both_ways("structs", lambda given, folder: column(given.structs, given, folder))
both_ways("rectilinear chunks", rectilinear)
both_ways("format 2 in F order", version_2)
both_ways("with a filter", filtered)


@row(SHARED)
def write_a_zip(given, folder):
    def write():
        with zarr.storage.ZipStore(f"{folder}.zip", mode="w") as store:
            given.stored(store)

    return write


@row(SHARED)
def read_a_zip(given, folder):
    write_a_zip(given, folder)()
    return lambda: zarr.open_array(zarr.storage.ZipStore(f"{folder}.zip"), mode="r")[:]


@row(SHARED)
def read_by_lists(given, folder):
    array = given.stored(folder)
    key = tuple(np.random.default_rng(given.seed).choice(n, n // 3 + 1) for n in array.shape)
    return lambda: array.oindex[key]


@row(SHARED)
def read_by_a_mask(given, folder):
    array, mask = given.stored(folder), given.maps > 302
    return lambda: array.vindex[mask]


@row(SHARED)
def append(given, folder):
    array, depth = given.empty(folder, shape=(0, *given.maps.shape[1:])), given.chunks[0]
    return lambda: [array.append(given.maps[at : at + depth]) for at in range(0, len(given.maps), depth)]


@row(SHARED)
def shrink(given, folder):
    array = given.stored(folder)
    return lambda: array.resize((given.chunks[0], *array.shape[1:]))


@row(SHARED)
def overwrite(given, folder):
    given.stored(folder)
    return lambda: given.stored(folder, overwrite=True)


@row(SHARED)
def create_and_walk_arrays(given, folder):
    def work():
        group = zarr.create_group(folder)
        for number in range(min(len(given.maps), 200)):
            group.create_array(f"{number % 7}/{number}", shape=(9,), dtype="i4", attributes={"n": number})
        return dict(zarr.open_group(folder, mode="r").members(max_depth=None))

    return work


def gathered(calls):
    async def gather():
        await asyncio.gather(*calls)

    return lambda: asyncio.run(gather())


@row(SHARED)
def await_writes(given, folder):
    array, depth = given.empty(folder).async_array, given.chunks[0]
    slabs = (slice(at, at + depth) for at in range(0, len(given.maps), depth))
    return gathered(array.setitem(slab, given.maps[slab]) for slab in slabs)


@row(SHARED)
def await_reads(given, folder):
    array = given.stored(folder).async_array
    return gathered(array.getitem(at) for at in range(0, len(given.maps), given.chunks[0]))


@row(SHARED)
def dask_writes(given, folder):
    import dask.array

    array, source = given.empty(folder), dask.array.from_array(given.maps, given.chunks, name=False)
    return lambda: source.to_zarr(array)


@row(SHARED)
def dask_sums(given, folder):
    import dask.array

    given.stored(folder)
    return lambda: dask.array.from_zarr(str(folder)).sum().compute()


@row(SHARED)
def xarray_with_dask_writes(given, folder):
    import dask.array
    import xarray

    dataset = xarray.Dataset({"heat": (AXES, dask.array.from_array(given.maps, given.chunks, name=False))})
    return lambda: dataset.to_zarr(folder, encoding={"heat": {"compressors": [LZ4]}})


def opened_by_xarray(given, folder, **options):
    import xarray

    xarray_with_dask_writes(given, folder)()
    return lambda: xarray.open_zarr(folder, **options).heat


@row(SHARED)
def xarray_with_dask_loads(given, folder):
    heat = opened_by_xarray(given, folder)
    return lambda: heat().load()


@row(SHARED)
def xarray_with_dask_takes_a_series(given, folder):
    heat = opened_by_xarray(given, folder)
    return lambda: heat()[:, 7, 9].load()


@row(SHARED)
def xarray_loads(given, folder):
    heat = opened_by_xarray(given, folder, chunks=None)
    return lambda: heat().load()


@row(OWN)
def copy(given, folder):
    given.stored(folder / "a")
    return (
        lambda: zarr.copy(folder / "a", folder / "b"),
        lambda: shutil.copytree(folder / "a", folder / "c"),
        "copytree",
    )


@row(OWN)
def the_copy_command(given, folder):
    def run(*words):
        return lambda: subprocess.run(
            [sys.executable, "-W", "ignore", *words], check=True, capture_output=True
        )

    given.stored(folder / "a")
    script = f"import zarr; zarr.from_array({str(folder / 'c')!r}, data=zarr.open({str(folder / 'a')!r}))"
    return run("-m", "zarr", "copy", folder / "a", folder / "b"), run("-c", script), "from_array in a script"


@row(OWN)
def rechunk(given, folder):
    array, chunks = given.stored(folder / "a"), (len(given.maps), 16, 16)
    return (
        lambda: zarr.rechunk(array, folder / "b", chunks=chunks),
        lambda: given.empty(folder / "c", chunks=chunks).__setitem__(..., array[:]),
        "reading all and writing all",
    )


@row(OWN)
def verify(given, folder):
    array = given.stored(folder)
    return lambda: zarr.verify(array), lambda: array[:], "reading all"


@row(OWN)
def pyramid(given, folder):
    def by_strides():
        for level in range(3):
            values = given.maps[:, :: 2**level, :: 2**level]
            given.empty(folder / f"c{level}", shape=values.shape)[:] = values

    array = given.stored(folder / "a")
    return (
        lambda: zarr.pyramid(array, folder / "b", levels=3, axes="tyx"),
        by_strides,
        "writing strided levels",
    )


@row(OWN)
def read_a_join(given, folder):
    parts = np.array_split(given.maps, min(len(given.maps) // given.chunks[0], 50))
    arrays = [
        zarr.create_array(folder / str(n), data=part, chunks=given.chunks, compressors=LZ4)
        for n, part in enumerate(parts)
    ]
    return (
        lambda: zarr.concatenate(arrays).result(),
        lambda: np.concatenate([a[:] for a in arrays]),
        "np.concatenate",
    )


@row(OWN)
def read_a_transposed_view(given, folder):
    array = given.stored(folder)
    return lambda: array.lazy.T.result(), lambda: array[:].T.copy(), "reading and copying"


@row(OWN)
def read_ahead(given, folder):
    array, depth = given.stored(folder), given.chunks[0]
    slabs = [slice(at, at + depth) for at in range(0, len(given.maps), depth)]
    return (
        lambda: [s.max() for s in array.read_ahead(slabs)],
        lambda: [array[s].max() for s in slabs],
        "a plain loop",
    )


@row(OWN)
def shuffled_batches(given, folder):
    array = given.stored(folder)
    return (
        lambda: [b.max() for b in zarr.batches(array, 4, shuffle=True)],
        lambda: array[:].max(),
        "reading all",
    )


@row(OWN)
def the_writer(given, folder):
    def append_each():
        with given.empty(folder / "a", shape=(0, *given.maps.shape[1:])).writer() as writer:
            for frame in given.maps:
                writer.append(frame)

    return append_each, lambda: given.stored(folder / "b"), "writing all"


def remove(folder):
    """Remove what a row has stored."""
    shutil.rmtree(folder, ignore_errors=True)
    Path(f"{folder}.zip").unlink(missing_ok=True)
