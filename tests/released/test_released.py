"""What each release wrote still opens, with the same values. `write.py` adds a release's archive."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from released.samples import ATTRIBUTES, NUMBERS, sample
from support.watched import UnlistableStore

import zarr
from zarr.storage import LocalStore, ZipStore

# The number of arrays in each store of each archive.
ARCHIVES = {
    "3.4.2+independent.1": {"format2.zarr": 20, "format3.zarr": 27, "format2.zip": 6, "format3.zip": 13},
}


@pytest.fixture(scope="module", params=ARCHIVES)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released") / request.param
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield folder


def test_no_archive_is_left_out():
    assert {path.name.removesuffix(".tar.xz") for path in Path(__file__).parent.glob("*.xz")} == set(ARCHIVES)


def check_hierarchy(root, release, name):
    assert root.metadata.zarr_format == int(name[len("format")])
    assert dict(root.attrs) == dict(root["layouts/raw"].attrs) == ATTRIBUTES
    arrays = {path: node for path, node in root.members(max_depth=None) if isinstance(node, zarr.Array)}
    assert len(arrays) == ARCHIVES[release.name][name]
    for path, array in arrays.items():
        values, fill_value = sample(path)
        expected, found = values.copy(), array[...]
        expected[-1] = fill_value
        assert found.dtype in (expected.dtype, np.dtype("i4") if "big-endian" in path else expected.dtype)
        np.testing.assert_array_equal(found, expected, err_msg=path)


@pytest.mark.parametrize("name", ["format2.zarr", "format3.zarr", "format2.zip", "format3.zip"])
def test_each_array_holds_its_values(release, name):
    check_hierarchy(zarr.open_group(release / name, mode="r", use_consolidated=False), release, name)


@pytest.mark.parametrize("name", ["format2.zarr", "format3.zarr"])
def test_the_consolidated_metadata_alone_leads_to_them(release, name):
    store = UnlistableStore(LocalStore(release / name))
    check_hierarchy(zarr.open_group(store, mode="r", use_consolidated=True), release, name)


def test_a_single_file_image_holds_its_values():
    image = zarr.open_group(Path(__file__).with_name("image.ozx"), mode="r")
    assert image.attrs["ome"]["multiscales"][0]["datasets"][0]["path"] == "0"
    np.testing.assert_array_equal(image["0"][...], NUMBERS)


def test_shards_that_a_writer_streamed_hold_their_values():
    """Three rows were flushed, so one shard was merged with its stored version, and the last is partial."""
    array = zarr.open_array(ZipStore(Path(__file__).with_name("writer.zip"), mode="r"), mode="r")
    np.testing.assert_array_equal(array[...], np.arange(11 * 5 * 6).reshape(11, 5, 6))


def test_both_forms_of_records_are_among_them(release):
    for path, name in [("legacy structured", "structured"), ("types/struct", "struct")]:
        assert (
            json.loads((release / "format3.zarr" / path / "zarr.json").read_text())["data_type"]["name"]
            == name
        )
