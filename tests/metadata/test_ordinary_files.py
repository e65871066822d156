"""Format 2 arrays as netCDF, n5, imagecodecs and zarr-python 2 leave them."""

import json
import pickle

import numcodecs
import numpy as np
import pytest

import zarr
from zarr.errors import PickleCodecDisabledError


def opened(folder, chunk, **fields):
    zarray = {"zarr_format": 2, "shape": [4], "chunks": [2], "order": "C", "compressor": None, **fields}
    (folder / ".zarray").write_text(json.dumps(zarray))
    (folder / ".".join("0" * len(zarray["shape"]))).write_bytes(chunk)
    return zarr.open_array(folder)


def test_a_fill_value_in_plain_text(tmp_path):
    assert opened(tmp_path, b"yn", dtype=">S1", fill_value="?")[:].tolist() == [b"y", b"n", b"?", b"?"]
    with pytest.raises(ValueError, match="fill_value"):
        opened(tmp_path, b"yn", dtype=">S1", fill_value="??")


def test_a_checksum_under_the_shuffle(tmp_path):
    summed = bytes(numcodecs.Fletcher32().encode(np.array([1.5, 2.5]).tobytes()))
    chunk = np.frombuffer(summed[:16], "u1").reshape(2, 8).T.tobytes() + summed[16:]
    filters = [{"id": "fletcher32"}, {"id": "shuffle", "elementsize": 8}]
    assert opened(tmp_path, chunk, dtype="<f8", filters=filters)[:2].tolist() == [1.5, 2.5]


def test_the_raw_compressor(tmp_path):
    assert opened(tmp_path, b"\1\2", dtype="|u1", compressor={"type": "raw"})[:2].tolist() == [1, 2]


def test_pickled_records(tmp_path):
    records = np.array([(1, "/a"), (2, ["b"])], [("n", "<i4"), ("to", "O")])
    fields = {"dtype": records.dtype.descr, "fill_value": "gAVLAC4=", "filters": [{"id": "pickle"}]}
    with pytest.raises(PickleCodecDisabledError):
        opened(tmp_path, pickle.dumps(records), **fields)
    with zarr.config.set({"array.allow_unsafe_pickle_decode": True}):
        array = zarr.open_array(tmp_path)
        assert array[:].tolist() == [(1, "/a"), (2, ["b"]), (0, 0), (0, 0)]
        array[1:3] = records
        assert zarr.copy(array, store := {}).n_copied == 1
        assert zarr.open_array(store)[:].tolist() == [(1, "/a"), (1, "/a"), (2, ["b"]), (0, 0)]


def test_an_image_codec_that_is_not_registered(tmp_path, monkeypatch):
    imagecodecs = pytest.importorskip("imagecodecs")
    monkeypatch.delitem(numcodecs.registry.codec_registry, "imagecodecs_png", raising=False)
    pixels = np.arange(6, dtype="u1").reshape(2, 3)
    fields = {"shape": [2, 3], "chunks": [2, 3], "dtype": "|u1", "compressor": {"id": "imagecodecs_png"}}
    np.testing.assert_array_equal(opened(tmp_path, imagecodecs.png_encode(pixels), **fields)[:], pixels)
