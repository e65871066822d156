"""A read through a handle whose array is gone is an error, and never fill values or another type's bytes."""

import asyncio
import json
import pickle
import shutil
import time

import numpy as np
import pytest
import xarray
from support.faults import PLACES

import zarr
from zarr.engine import freshness
from zarr.errors import StaleArrayError

VALUES = np.arange(1, 9, dtype="i4")
READS = [lambda a: a[:], lambda a: a[5], lambda a: a.oindex[[7, 1]], lambda a: a.read_many([0, 7])]


@pytest.fixture(params=PLACES)
def group(request, tmp_path):
    return zarr.create_group(PLACES[request.param](tmp_path))


@pytest.fixture(params=[{}, {"shards": (4,)}], ids=["chunks", "shards"])
def old(request, group):
    array = group.create_array("a", data=VALUES, chunks=(2,), **request.param)
    array[:]
    return array


def all_refused(array, words):
    for read in READS:
        with pytest.raises(StaleArrayError, match=words):
            read(array)


def test_removed(group, old):
    del group["a"]
    all_refused(old, "removed")


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_replaced(group, old, dtype):
    group.create_array("a", data=VALUES.astype(dtype), chunks=(2,), shards=old.shards, overwrite=True)
    all_refused(old, "replaced")


def test_replaced_by_an_empty_array_of_the_same_layout(group, old):
    new = group.create_array("a", shape=(8,), dtype="i4", chunks=(2,), shards=old.shards, overwrite=True)
    all_refused(old, "replaced")
    assert not new[:].any()


def test_shrunk_and_grown(group, old):
    group["a"].resize((5,))
    all_refused(old, "shrunk")
    assert old[:5].tolist() == [1, 2, 3, 4, 5]
    group["a"].append([6, 7, 8, 9])
    group["a"].attrs["changed"] = True
    assert old[:].tolist() == VALUES.tolist()


def test_a_pickle_carries_the_news_to_other_processes(tmp_path):
    old = zarr.create_array(tmp_path, data=VALUES)
    zarr.create_array(tmp_path, shape=(8,), dtype="i4", overwrite=True)
    all_refused(pickle.loads(pickle.dumps(old)), "replaced")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_cannot_turn_a_dataset_into_nan_by_writing_it_over_itself(tmp_path, zarr_format):
    xarray.Dataset({"t": ("x", VALUES / 2)}).chunk(x=2).to_zarr(tmp_path, zarr_format=zarr_format)
    with pytest.raises(StaleArrayError):
        xarray.open_zarr(tmp_path).to_zarr(tmp_path, mode="w", zarr_format=zarr_format)


def test_another_programs_changes_to_a_folder_are_seen_at_once(tmp_path):
    old = zarr.create_array(tmp_path / "a", data=VALUES, chunks=(2,))
    zarr.create_array(tmp_path / "b", data=VALUES.astype("f4"), chunks=(2,))
    old[:]
    shutil.rmtree(tmp_path / "a")
    all_refused(old, "removed")
    (tmp_path / "b").rename(tmp_path / "a")
    all_refused(old, "replaced")


def test_another_programs_changes_on_a_server(http, monkeypatch):
    monkeypatch.setattr(freshness, "FRESH_SECONDS", 1000)
    zarr.create_array(http.root, data=VALUES, chunks=(2,))
    old, document = zarr.open_array(http.url, mode="r"), http.root / "zarr.json"
    old[:]
    document.write_text(json.dumps(json.loads(document.read_text()) | {"data_type": "float32"}))
    (http.root / "c/3").unlink()
    # An absent chunk is checked at once, and any other once the last look is old.
    with pytest.raises(StaleArrayError, match="replaced"):
        old[7]
    monkeypatch.setattr(freshness, "FRESH_SECONDS", 0)
    all_refused(old, "replaced")


def test_an_array_that_only_consolidated_metadata_describes_reads_absent_chunks(http):
    zarr.create_group(http.root, zarr_format=2).create_array("a", data=[0, 0, 1, 2], chunks=(2,))
    zarr.consolidate_metadata(http.root)
    (http.root / "a/.zarray").unlink()
    assert zarr.open_consolidated(http.url, mode="r")["a"][:].tolist() == [0, 0, 1, 2]
    shutil.rmtree(http.root / "a")
    with pytest.raises(StaleArrayError):
        zarr.open_consolidated(http.url, mode="r")["a"][:]


def test_a_whole_chunk_goes_to_a_bucket_without_waiting_for_the_metadata(s3, monkeypatch):
    monkeypatch.setattr(freshness, "FRESH_SECONDS", 1000)
    array = zarr.create_array(s3.url, data=VALUES, chunks=(2,), storage_options=s3.options)
    array[2:4] = 1
    put, revalidate, order = array.store.set, freshness.Guard.revalidate, []

    async def late_revalidate(*arguments):
        await stored.wait()
        await revalidate(*arguments)
        order.append("revalidate")

    async def put_and_tell(*arguments):
        await put(*arguments)
        order.append("put")
        stored.set()

    stored = asyncio.Event()
    monkeypatch.setattr(freshness.Guard, "revalidate", late_revalidate)
    monkeypatch.setattr(array.store, "set", put_and_tell)
    array[:2] = 0, 5
    assert order == ["put", "revalidate"]


def test_opening_stands_for_the_first_check_until_it_is_old(http, monkeypatch):
    zarr.create_group(http.root).create_array("g/a", data=VALUES)
    zarr.consolidate_metadata(http.root)
    monkeypatch.setattr(freshness, "FRESH_SECONDS", 1000)
    root, direct = zarr.open_group(http.url, mode="r"), zarr.open_array(f"{http.url}/g/a", mode="r")

    def requests(array):
        http.take_requests()
        assert (array[:] == VALUES).all()
        return len(http.take_requests())

    assert requests(direct) == requests(root["g"]["a"]) == 1
    assert requests(pickle.loads(pickle.dumps(direct))) == 2
    root, later = zarr.open_group(http.url, mode="r"), time.time() + 1001
    monkeypatch.setattr(time, "time", lambda: later)
    assert requests(root["g"]["a"]) == 2
