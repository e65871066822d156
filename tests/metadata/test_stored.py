"""Metadata on disk, through the public API."""

import json
import zlib

import numpy as np
import pytest
import tensorstore
from support.documents import OMIT, array_v2, array_v3, codec, rectilinear, sharding

import zarr
from zarr.errors import MetadataValidationError

DATA = np.arange(24, dtype="<i4").reshape(4, 6)


def put(path, document):
    path.mkdir(parents=True, exist_ok=True)
    (path / ("zarr.json" if document["zarr_format"] == 3 else ".zarray")).write_text(json.dumps(document))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"zarr_format": 2},
        {"zarr_format": 2, "compressors": "blosc", "chunk_key_encoding": {"name": "v2", "separator": "/"}},
        {"shards": {"shape": (4, 3), "index_location": "start"}, "dimension_names": ["y", None]},
        {"chunk_key_encoding": "v2"},
    ],
)
def test_tensorstore_reads_what_is_created(tmp_path, options):
    zarr.create_array(tmp_path, shape=(6, 6), dtype="f4", chunks=(2, 3), fill_value=np.nan, **options)[:4] = (
        DATA
    )
    driver = "zarr" if options.get("zarr_format") == 2 else "zarr3"
    theirs = (
        tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": f"{tmp_path}/"}})
        .result()
        .read()
        .result()
    )
    np.testing.assert_array_equal(theirs, np.vstack([DATA, np.full((2, 6), np.nan)]))


@pytest.mark.parametrize(
    "options", [{"chunks": ([1, 3], [2, 4])}, {"chunks": (2, 2), "shards": ([2, 2], [2, 4])}]
)
def test_a_rectilinear_array_opens_and_grows_without_the_setting(tmp_path, options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        zarr.create_array(tmp_path, data=DATA, **options)
    zarr.open_array(tmp_path, mode="r+").append(DATA[:3])
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[...], np.vstack([DATA, DATA[:3]]))


def test_a_corner_of_a_vast_rectilinear_array_is_written_and_read(tmp_path):
    put(tmp_path, array_v3(shape=[10**15, 6], chunk_grid=rectilinear([1, [2, 10**15]], 3)))
    zarr.open_array(tmp_path, mode="r+")[-4:] = DATA
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[-4:], DATA)


def test_a_bent_array_is_written_to_and_keeps_its_spelling(tmp_path):
    document = array_v2(
        attributes=OMIT, dimension_separator=OMIT, fill_value="7", compressor={"id": "zlib", "level": "4"}
    )
    put(tmp_path, document)
    array = zarr.open_array(tmp_path, mode="r+")
    array[:2] = DATA[:2]
    array.resize((3, 6))
    assert zlib.decompress((tmp_path / "0.1").read_bytes()) == DATA[:2, 3:].tobytes()
    assert json.loads((tmp_path / ".zarray").read_text()) == document | {"shape": [3, 6]}
    assert zarr.open_array(tmp_path)[2].tolist() == [7] * 6


def test_a_legacy_record_array_keeps_its_spelling_but_a_new_one_does_not_take_it(tmp_path):
    legacy = codec("structured", fields=[["a", "int16"]])
    document = array_v3(data_type=legacy, fill_value="AAE=", codecs=[sharding([1, 3], ["bytes"])])
    put(tmp_path / "old", document)
    array = zarr.open_array(tmp_path / "old", mode="r+")
    array.attrs["seen"] = True
    array.resize((5, 6))
    stored = json.loads((tmp_path / "old/zarr.json").read_text())
    assert stored == document | {"shape": [5, 6], "attributes": {"seen": True}}
    new = zarr.create_array(
        tmp_path / "new", shape=1, dtype=array.metadata.dtype, fill_value=array.fill_value
    )
    assert (new.metadata.to_dict()["data_type"]["name"], new.metadata.to_dict()["fill_value"]) == (
        "struct",
        {"a": 256},
    )


def test_an_error_on_opening_names_the_array_and_the_field(tmp_path):
    put(tmp_path / "survey/depth", array_v3(fill_value="deep"))
    with pytest.raises(MetadataValidationError, match=r"survey/depth.*fill_value"):
        zarr.open_array(tmp_path, path="survey/depth", mode="r")
