"""Large lazy sources are written piece by piece, and never see their own results."""

import tempfile

import dask
import dask.array as da
import h5py
import numpy as np
import pytest
import xarray as xr
from support.layouts import AwaitedStore

import zarr
from zarr.nodes.writing import streaming
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

same = np.testing.assert_array_equal
DATA = np.arange(1, 101)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(streaming, "_STREAM_BYTES", 200)


@pytest.fixture
def temporary_files(monkeypatch):
    """The temporary files that have been made."""
    made, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: made.append(make()) or made[-1])
    return made


class Source:
    """An array-like of unknown origin that records the size of each read."""

    chunks = None

    def __init__(self, values):
        self.values, self.shape, self.dtype, self.reads = values, values.shape, values.dtype, []

    def __getitem__(self, key):
        self.reads.append(self.values[key].size)
        return self.values[key]


class Alias(MemoryStore):
    """The same keys under another address."""

    def __str__(self):
        return "alias://"


def create(store, **options):
    return zarr.create_array(store, data=DATA, chunks=(10,), dimension_names=["x"], **options)


def linked(path, link):
    link.symlink_to(path)
    return zarr.open_array(link, mode="r")


def with_linked_chunks(path, other):
    zarr.create_array(other, shape=(100,), dtype=DATA.dtype, chunks=(10,))
    (other / "c").symlink_to(path / "c")
    return zarr.open_array(other, mode="r")


def by_path(path, _):
    read = dask.delayed(lambda at: zarr.open_array(path)[at : at + 10])
    return da.concatenate([da.from_delayed(read(at), (10,), DATA.dtype) for at in range(0, 100, 10)])


def through_xarray(path, chunks):
    return xr.open_zarr(path.parent, chunks=chunks, consolidated=False)[path.name]


KNOWN = {
    "handle": lambda path, _: zarr.open_array(path),
    "symlink": linked,
    "linked chunks": with_linked_chunks,
    "fsspec": lambda path, _: zarr.open_array(FsspecStore.from_url(f"file://{path}")),
    "wrapper": lambda path, _: zarr.open_array(WrapperStore(LocalStore(path.parent)), path=path.name),
    "view": lambda path, _: zarr.open_array(path).lazy[::-1][::-1].astype("i4"),
    "dask": lambda path, _: (da.from_zarr(zarr.open_array(path)) + 0).rechunk(20),
    "dask, inlined": lambda path, _: da.from_array(zarr.open_array(path).lazy, 10, inline_array=True),
    "xarray": lambda path, _: through_xarray(path, None),
    "xarray and dask": lambda path, _: through_xarray(path, {}) * 1,
}
UNKNOWN = {"own class": lambda path, _: Source(zarr.open_array(path)), "opened by a task": by_path}


@pytest.mark.parametrize("way", [*KNOWN, *UNKNOWN])
def test_an_array_is_moved_along_itself(tmp_path, way):
    create(tmp_path / "g", name="a")
    source = (KNOWN | UNKNOWN)[way](tmp_path / "g/a", tmp_path / "other")
    a = zarr.open_array(tmp_path / "g/a")
    a.resize((105,))
    a[5:] = source
    same(a[5:], DATA)


@pytest.mark.parametrize("way", KNOWN)
def test_another_array_goes_straight_into_one_that_has_chunks(tmp_path, way, temporary_files):
    create(tmp_path / "g", name="a")
    out = create(tmp_path / "g", name="b")
    out[:] = -1
    out[:] = KNOWN[way](tmp_path / "g/a", tmp_path / "other")
    same(out[:], DATA)
    assert not temporary_files


def test_sources_that_read_no_zarr_array_go_straight_too(tmp_path, temporary_files):
    out = create({})
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["a"] = -DATA
        for source in [file["a"], da.arange(100, chunks=10).clip(5), xr.DataArray(DATA)]:
            out[:] = source
            same(out[:], np.asarray(source))
    assert not temporary_files


def test_a_place_is_recognised_under_another_address(temporary_files):
    keys, others = {}, {}
    a, _ = create(keys), create(others)
    before = set(keys)
    a[:] = zarr.open_array(Alias(others))
    assert not temporary_files and set(keys) == before
    old = zarr.open_array(Alias(keys))
    a.resize((105,))
    a[5:] = old
    same(a[5:], DATA)


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
def test_a_source_of_unknown_origin_is_read_once_and_in_pieces(store, temporary_files):
    source = Source(DATA.reshape(10, 10))
    a = zarr.create_array(store(), shape=(10, 10), chunks=(3, 4), dtype="i8")
    a[...] = source
    a.append(source)
    assert not temporary_files
    a[10:] = source
    assert max(source.reads) <= 24 and sum(source.reads) == 300
    same(a[...], np.tile(source.values, (2, 1)))
    a[::-1] = a
    same(a[:10], source.values[::-1])


@pytest.mark.parametrize("lazy", [Source, zarr.array, lambda values: da.from_array(values, 10)])
def test_a_last_piece_that_does_not_fit_is_found_before_the_first_is_stored(lazy):
    a = zarr.create_array({}, data=np.full(100, 7, "u1"), chunks=(10,))
    with pytest.raises(ValueError, match="256 does not fit"):
        a[:] = lazy(DATA + 156)
    same(a[:], 7)
    a[:] = lazy(DATA + 155)
    same(a[:], DATA + 155)


def test_so_is_a_masked_value():
    a = create({})
    with pytest.raises(ValueError, match="masked"):
        a[:] = da.ma.masked_equal(-da.from_array(DATA, 10), -100)
    same(a[:], DATA)
