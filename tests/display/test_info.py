import json

import numpy as np
import pytest
from support.layouts import AwaitedStore

import zarr
from zarr.display.info import describe

SUMMARY = """\
Type               : Array
Zarr format        : 3
Data type          : Int32(endianness='little')
Fill value         : 0
Shape              : (1000, 1000)
Shard shape        : (500, 500)
Chunk shape        : (100, 100)
Order              : C
Read-only          : False
Store type         : MemoryStore
Filters            : ()
Serializer         : BytesCodec(endian='little')
Compressors        : ()
No. bytes          : 4000000 (3.8M)"""


def test_the_summary_of_an_array():
    values = {}
    array = zarr.create_array(
        values, shape=(1000, 1000), chunks=(100, 100), shards=(500, 500), dtype="i4", compressors=None
    )
    array[:500] = 1
    assert repr(array.info) == SUMMARY
    stored = sum(map(len, values.values()))
    assert repr(array.info_complete()).splitlines() == [
        *SUMMARY.splitlines(),
        f"No. bytes stored   : {stored} (1.9M)",
        "Storage ratio      : 2.0",
        "Shards Initialized : 2",
    ]


def test_format_2_has_no_serializer_and_may_have_no_fill_value():
    text = repr(zarr.create_array({}, shape=(), dtype="i2", zarr_format=2, fill_value=None).info_complete())
    assert "Serializer" not in text and "Shard" not in text
    for line in ("Fill value         : None", "Chunk shape        : ()", "No. bytes          : 2"):
        assert line in text.splitlines()
    assert text.endswith("Chunks Initialized : 0")


def test_a_rectilinear_grid_has_no_chunk_shape():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        array = zarr.create_array({}, shape=(10,), dtype="i2", chunks=[[3, 7]])
    assert "Chunk shape        : <variable>" in repr(array.info)
    assert describe(array)["chunks"] == "variable"
    assert "2 of varying shape" in array._repr_html_()


def test_the_summary_of_a_group():
    group = zarr.create_group({}, path="top\x1b[2J")
    group.create_array("a/b/c", shape=(1,), dtype="i1")
    lines = ["Name        : top\\x1b[2J", "Type        : Group", "Zarr format : 3", "Read-only   : False"]
    lines += ["Store type  : MemoryStore", "No. members : 3", "No. arrays  : 1", "No. groups  : 2"]
    assert repr(group.info_complete()).splitlines() == lines
    assert repr(group.info).splitlines() == lines[:5]
    assert describe(group, complete=True)["narrays"] == 1
    assert "narrays" not in describe(group)


def test_a_summary_does_not_follow_later_changes():
    array = zarr.zeros(4)
    info = array.info
    array.resize(9)
    assert "Shape              : (4,)" in repr(info)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_describe_gives_strict_json(zarr_format):
    names = {"dimension_names": ["y", "x"]} if zarr_format == 3 else {}
    array = zarr.create_array(
        AwaitedStore(),
        name="a",
        shape=(4, 6),
        chunks=(2, 3),
        dtype="f4",
        fill_value=np.nan,
        zarr_format=zarr_format,
        attributes={"top": np.inf, "_ARRAY_DIMENSIONS": ["y", "x"]},
        **names,
    )
    array[0] = 1
    facts = describe(array, complete=True)
    assert json.loads(json.dumps(facts, allow_nan=False)) == facts == describe(array.async_array, True)
    expected = {"type": "array", "path": "a", "shape": [4, 6], "dimension_names": ["y", "x"], "shards": None}
    expected |= {"dtype": "float32", "fill_value": "NaN", "nchunks": 4, "nchunks_initialized": 2}
    assert {name: facts[name] for name in expected} == expected
    assert facts["attributes"]["top"] == "Infinity"
    assert "zstd" in facts["compressors"][0].values()
    assert facts["storage_ratio"] == 96 / array.nbytes_stored()
