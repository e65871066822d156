"""Of an uncompressed chunk, only the wanted bytes are read, from any store."""

import os

import numpy as np
import pytest
from support.systems import not_on_windows

import zarr

DATA = np.random.default_rng(0).integers(1, 50, (32, 128, 128), dtype="u4")


@not_on_windows("watches pread")
@pytest.mark.parametrize("shards", [None, (64, 128, 128)])
@pytest.mark.parametrize("key", [np.s_[20, 50, 3:5], np.s_[:, 7, 9], np.s_[::5, 100]], ids=str)
def test_from_a_folder(tmp_path, monkeypatch, key, shards):
    array = zarr.create_array(tmp_path, data=DATA, chunks=DATA.shape, shards=shards, compressors=None)
    array[0, 0, 0]
    sizes, pread, preadv = [], os.pread, os.preadv
    monkeypatch.setattr(os, "pread", lambda *given: sizes.append(given[1]) or pread(*given))
    monkeypatch.setattr(os, "preadv", lambda *given: sizes.append(len(given[1][0])) or preadv(*given))
    np.testing.assert_array_equal(array[key], DATA[key])
    # The metadata and the shard's index may be read too.
    assert DATA[key].nbytes <= sum(sizes) < DATA[key].nbytes + 2000


def test_from_a_server(http):
    zarr.create_array(http.root, data=DATA, chunks=DATA.shape, compressors=None)
    array = zarr.open_array(http.url, mode="r")
    np.testing.assert_array_equal(array[1, 0, :4], DATA[1, 0, :4])
    assert [r.range for r in http.take_requests() if r.key == "c/0/0/0"] == ["bytes=65536-65551"]


@pytest.mark.parametrize("shards", [None, (64, 128, 128)])
def test_from_a_store_that_ignores_ranges(shards):
    class Whole(zarr.storage.MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            return await super().get(key, prototype)

    array = zarr.create_array(Whole(), data=DATA, chunks=DATA.shape, shards=shards, compressors=None)
    np.testing.assert_array_equal(array[1, 0, :4], DATA[1, 0, :4])
