"""End to end. No dask chunk here lines up with the stored ones, so writers meet in every chunk."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from support.systems import WINE

import zarr

VALUES = np.arange(1, 1201, dtype="i4").reshape(40, 30)
LAYOUTS = {"chunks": {"chunks": (16, 16)}, "shards": {"chunks": (4, 4), "shards": (32, 32)}}


@pytest.fixture(scope="module", params=["threads", "processes", "cluster"])
def scheduler(request):
    if request.param == "threads":
        with dask.config.set(scheduler="threads", num_workers=4):
            yield
    elif request.param == "processes":
        pool = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
        with pool, dask.config.set(scheduler="processes", pool=pool, chunksize=1):
            yield
    elif WINE:
        pytest.skip("distributed waits for ever to see Windows' coarse clock")
    else:
        options = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
        # Even without a dashboard, the scheduler serves HTTP, by default on a fixed port.
        quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        with LocalCluster(**options, scheduler_kwargs=quiet) as cluster, Client(cluster):
            yield


def test_dask_loses_nothing(scheduler, tmp_path):
    targets = [
        zarr.create_array(tmp_path / name, shape=VALUES.shape, dtype="i4", **layout)
        for name, layout in LAYOUTS.items()
    ]
    da.store([da.from_array(VALUES, chunks=(7, 9))] * 2, targets, lock=False)
    for values in dask.compute(*[da.from_zarr(str(tmp_path / name), chunks=(11, 13)) for name in LAYOUTS]):
        np.testing.assert_array_equal(values, VALUES)


def test_xarray_loses_nothing(scheduler, tmp_path):
    dataset = xr.Dataset(dict.fromkeys(LAYOUTS, (("y", "x"), VALUES)))
    dataset.chunk(y=7, x=9).to_zarr(tmp_path, encoding=LAYOUTS, safe_chunks=False)
    xr.testing.assert_identical(xr.open_zarr(tmp_path, chunks=None).load(), dataset)


def test_a_path_from_dask_gets_direct_access(tmp_path):
    da.to_zarr(da.from_array(VALUES, chunks=10), str(tmp_path))
    store = zarr.storage.FsspecStore.from_url(str(tmp_path), storage_options={})
    assert store.traits.blocking is not None
    np.testing.assert_array_equal(zarr.open_array(store)[:], VALUES)


@pytest.mark.parametrize("zarr_format", [2, 3])
async def test_xarray_appends_writes_regions_and_loads_asynchronously(zarr_format, tmp_path):
    dataset = xr.Dataset(
        {"t": (("time", "x"), np.linspace(0, 1, 18).reshape(6, 3), {"units": "K"})},
        {"time": xr.date_range("2020-01-01", periods=6), "x": np.array(["a", "bb", "é"], object)},
        {"title": "test"},
    )
    dataset.isel(time=slice(4)).to_zarr(tmp_path, zarr_format=zarr_format)
    dataset.isel(time=slice(4, None)).to_zarr(tmp_path, append_dim="time")
    dataset["t"][3:5] = np.nan
    dataset.isel(time=slice(3, 5)).to_zarr(tmp_path, region="auto")
    stored = xr.open_zarr(tmp_path, chunks=None)
    xr.testing.assert_equal(await stored.isel(time=[5, 0]).load_async(), dataset.isel(time=[5, 0]))
    xr.testing.assert_equal(stored.load(), dataset)
    assert (stored.attrs, stored["t"].attrs) == ({"title": "test"}, {"units": "K"})


def test_dask_tells_apart_two_equal_arrays_in_memory():
    targets = [zarr.zeros(8, dtype="i8"), zarr.zeros(8, dtype="i8")]
    da.store([da.arange(8)] * 2, targets, scheduler="threads")
    assert [target[:].tolist() for target in targets] == [list(range(8))] * 2
