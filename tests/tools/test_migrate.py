import json

import numcodecs
import numpy as np
import pytest
import tensorstore
from support.watched import files_in

import zarr
from zarr.errors import ContainsGroupError, NodeNotFoundError
from zarr.metadata.migrate_v3 import _convert_array_metadata, migrate_to_v3, migrate_v2_to_v3, remove_metadata
from zarr.storage import LocalStore, StorePath

DATA = np.arange(35, dtype="<i4").reshape(5, 7)
PORTABLE = {
    "zstd": {"data": DATA},
    "blosc-big-F": {"data": DATA.astype(">f8"), "order": "F", "compressors": numcodecs.Blosc("lz4", 3, -1)},
    "nested": {"data": DATA, "compressors": None, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "no-fill": {"data": DATA, "fill_value": None, "compressors": numcodecs.GZip(2)},
}
OTHERS = {
    "delta-big-F": {"data": DATA.astype(">i4"), "order": "F", "filters": numcodecs.Delta(">i4")},
    "scaled": {"data": DATA / 2, "filters": numcodecs.FixedScaleOffset(0, 2, "<f8", ">u2")},
    "shuffle": {"data": DATA, "filters": numcodecs.Shuffle(4), "compressors": numcodecs.Zlib(1)},
    "text": {"data": DATA.astype("T"), "order": "F"},
}


@pytest.fixture
def old(tmp_path):
    root = zarr.create_group(tmp_path / "old", zarr_format=2, attributes={"title": "x"})
    root.create_array("g/a", data=DATA, chunks=(2, 3), attributes={"_ARRAY_DIMENSIONS": ["y", "x"]})
    return tmp_path / "old"


@pytest.mark.parametrize("case", PORTABLE | OTHERS)
def test_chunks_read_the_same_afterwards(tmp_path, case):
    options = (PORTABLE | OTHERS)[case]
    array = zarr.create_array(tmp_path, chunks=(2, 3), zarr_format=2, **options)
    before = files_in(tmp_path)
    migrate_v2_to_v3(input_store=tmp_path)
    assert files_in(tmp_path).items() - before.items() == {
        ("zarr.json", (tmp_path / "zarr.json").read_bytes())
    }
    migrated = zarr.open_array(tmp_path, zarr_format=3)
    assert migrated.metadata == _convert_array_metadata(array.metadata)
    assert migrated[...].tolist() == options["data"].tolist()
    if case in PORTABLE:
        other = tensorstore.open(
            {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{tmp_path}/"}}
        ).result()
        np.testing.assert_array_equal(other.read().result(), options["data"])


@pytest.mark.filterwarnings("ignore:Both zarr.json")
def test_chunks_that_are_nested_without_saying_so(tmp_path):
    zarr.create_array(tmp_path / "a", chunks=(2, 3), zarr_format=2, **PORTABLE["nested"])
    document = json.loads((tmp_path / "a/.zarray").read_text())
    del document["dimension_separator"]
    (tmp_path / "a/.zarray").write_text(json.dumps(document))
    zarr.copy(tmp_path / "a", tmp_path / "b")
    migrate_v2_to_v3(input_store=tmp_path / "a")
    np.testing.assert_array_equal([zarr.open(tmp_path / name)[...] for name in "ab"], [DATA, DATA])


async def test_a_hierarchy_with_consolidated_metadata(old):
    zarr.consolidate_metadata(old)
    migrate_v2_to_v3(input_store=LocalStore(old))
    assert not zarr.verify(old).problems
    assert len(await remove_metadata(LocalStore(old), 2)) == 7
    root = zarr.open_consolidated(old)
    assert (dict(root.attrs), root["g/a"].metadata.dimension_names) == ({"title": "x"}, ("y", "x"))
    np.testing.assert_array_equal(root["g/a"][...], DATA)


def test_one_array_that_cannot_be_described_stops_it_all(old):
    zarr.create_array(old, name="z", shape=(2,), dtype=object, filters=numcodecs.JSON(), zarr_format=2)
    before = files_in(old)
    with pytest.raises(ValueError, match="old/z cannot be migrated"):
        migrate_v2_to_v3(input_store=old)
    assert files_in(old) == before


@pytest.mark.filterwarnings("ignore:Both zarr.json")
def test_an_interrupted_migration_can_be_repeated_but_not_a_finished_one(old):
    migrate_v2_to_v3(input_store=old)
    with pytest.raises(ContainsGroupError, match="already exists"):
        migrate_v2_to_v3(input_store=old)
    (old / "zarr.json").unlink()
    migrate_v2_to_v3(input_store=old)
    assert zarr.open(old).metadata.zarr_format == 3


def test_dry_runs_and_other_outputs(old, tmp_path):
    before = files_in(old)
    migrate_v2_to_v3(input_store=old, dry_run=True)
    migrate_v2_to_v3(input_store=old, output_store=tmp_path / "out")
    migrate_to_v3(zarr.open(old)["g"], StorePath(LocalStore(tmp_path / "out"), "h"))
    assert files_in(old) == before
    assert set(files_in(tmp_path / "out")) == {f"{p}zarr.json" for p in ("", "g/", "g/a/", "h/", "h/a/")}
    with pytest.raises(NodeNotFoundError):
        migrate_v2_to_v3(input_store=tmp_path / "out")


async def test_the_only_metadata_is_not_removed_without_force(old):
    before = files_in(old)
    with pytest.raises(ValueError, match="Nothing was removed"):
        await remove_metadata(old, 2)
    with pytest.raises(ValueError, match="2 or 3"):
        await remove_metadata(old, 4)
    await remove_metadata(old, 2, force=True, dry_run=True)
    assert files_in(old) == before
    await remove_metadata(old, 2, force=True)
    assert set(files_in(old)) == {key for key in before if ".z" not in key}
