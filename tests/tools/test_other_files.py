"""A copy has all that its source has: nodes below plain folders, and files that are not Zarr's."""

import pickle
import shutil
import sys
import tracemalloc

import numpy as np
import pytest
from support.tasks import Counting, Interrupted
from support.watched import files_in

import zarr
from zarr.errors import CopyError, ZarrUserWarning
from zarr.metadata.migrate_v3 import migrate_v2_to_v3
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore
from zarr.tools.copying import file_copy

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

FILES = {
    "README": b"read me",
    "empty": b"",
    "OME/METADATA.ome.xml": b"<OME/>",
    "tables/cells.parquet/part.0": bytes(range(250)),
    "labels/notes.txt": b"beside a node",
    "a/stats/histogram.csv": b"in an array",
    "labels/nuclei/0/LICENSE": b"in a hidden array",
}


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def make(folder, zarr_format=3):
    root = zarr.create_group(folder, zarr_format=zarr_format)
    root.create_array("a", data=np.arange(1, 9), chunks=(2,), attributes={"_ARRAY_DIMENSIONS": ["x"]})
    root.create_group("OME")
    nuclei = zarr.create_group(folder.parent / "nuclei", zarr_format=zarr_format, attributes={"n": 1})
    nuclei.create_array("0", data=np.arange(3, 7), chunks=(2,))
    (folder / "labels").mkdir()
    (folder.parent / "nuclei").rename(folder / "labels/nuclei")
    put(folder, FILES)
    return folder


@pytest.fixture
def source(tmp_path):
    return make(tmp_path / "source")


def differences(copy, source):
    return {problem.key for problem in zarr.verify(copy, source=source).damage}


def assert_whole(copy, source, folder):
    assert differences(copy, source) == set()
    zarr.copy_store(copy, folder)
    assert FILES.items() <= files_in(folder).items()
    members = dict(zarr.open_group(folder, mode="r").members(max_depth=None))
    assert members["labels/nuclei"].attrs["n"] == 1
    assert members["labels/nuclei/0"][:].tolist() == [3, 4, 5, 6]


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
@pytest.mark.parametrize(("old", "new"), [(2, 2), (2, 3), (3, 2), (3, 3)])
def test_all_is_carried(tmp_path, name, old, new):
    source = make(tmp_path / "source", old)
    zarr.copy(source, tmp_path / name, zarr_format=new)
    assert_whole(tmp_path / name, source, tmp_path / "seen")
    zarr.rechunk(tmp_path / name, tmp_path / "again", chunks=(4,))
    assert_whole(tmp_path / "again", source, tmp_path / "seen again")


@pytest.mark.parametrize("client", ["obstore", "s3fs"])
def test_to_a_bucket_and_back_in_pieces(source, tmp_path, s3, client, monkeypatch):
    monkeypatch.setattr(file_copy, "PIECE", 50)
    if client == "s3fs":
        bucket = FsspecStore.from_url(s3.url, s3.options)
    else:
        bucket = zarr.create_group(s3.url, storage_options=s3.options).store
    zarr.copy_all(source, bucket)
    assert differences(bucket, source) == set()
    zarr.copy(bucket, tmp_path / "back")
    assert_whole(tmp_path / "back", bucket, tmp_path / "seen")


def test_from_a_web_server(tmp_path, http):
    source = make(http.root / "source")
    zarr.consolidate_metadata(source)
    zarr.copy(f"{http.url}/source", tmp_path / "unlisted")
    report = zarr.verify(tmp_path / "unlisted", source=f"{http.url}/source")
    assert any("source cannot be listed" in limit for limit in report.limits)
    http.lists = True
    zarr.copy(f"{http.url}/source", tmp_path / "listed")
    assert_whole(tmp_path / "listed", source, tmp_path / "seen")


def test_a_node_of_the_other_format_is_carried(source, tmp_path):
    zarr.create_array(tmp_path / "old", data=np.arange(3), zarr_format=2)
    (tmp_path / "old").rename(source / "old")
    zarr.copy(source, tmp_path / "copy")
    assert zarr.open_group(tmp_path / "copy")["old"][:].tolist() == [0, 1, 2]


def test_litter_old_chunks_and_unfinished_work_stay_behind(source, tmp_path):
    zarr.copy(source, tmp_path / "clean")
    put(source, {".DS_Store": b"x", "a/c/7": b"from before a resize"})
    with pytest.raises(Interrupted):
        zarr.copy(tmp_path / "clean/a", source / "half", max_mem=100, executor=Counting(1))
    with pytest.warns(ZarrUserWarning, match="half is left out"):
        zarr.copy(source, tmp_path / "copy")
    assert files_in(tmp_path / "copy") == files_in(tmp_path / "clean")


def test_verify_names_what_a_copy_lacks(source, tmp_path):
    shutil.copytree(source, copy := tmp_path / "copy")
    assert differences(copy, source) == set()
    put(copy, {"README": b"READ ME", "a/stats/histogram.csv": b"shorter"})
    (copy / "empty").unlink()
    shutil.rmtree(copy / "labels/nuclei/0")
    assert differences(copy, source) == {"README", "a/stats/histogram.csv", "empty", "labels/nuclei/0"}


def test_files_can_be_left_behind(source, tmp_path):
    zarr.copy(source, tmp_path / "copy", without_files=True)
    assert differences(tmp_path / "copy", source) == set(FILES)


def test_a_dry_run_names_the_files(source, tmp_path):
    zarr.copy(source, tmp_path / "copy", dry_run=True, log=(lines := []).append)
    assert {f"copy /{name} (file)" for name in FILES} < set(lines)
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize(("if_exists", "kept"), [("skip", b"mine"), ("replace", FILES["README"])])
def test_a_file_in_the_way(source, tmp_path, if_exists, kept):
    zarr.create_group(copy := tmp_path / "copy")
    put(copy, {"README": b"mine", "OME/METADATA.ome.xml": b"<OME/>", "other": b"stays"})
    before = files_in(copy)
    with pytest.raises(CopyError, match="README"):
        zarr.copy_all(source, copy)
    assert files_in(copy) == before
    zarr.copy_all(source, copy, if_exists=if_exists)
    assert {**FILES, "README": kept, "other": b"stays"}.items() <= files_in(copy).items()


@pytest.mark.parametrize("name", ["README", "tables"])
def test_a_file_never_replaces_or_enters_an_array(source, tmp_path, name):
    zarr.create_array(copy := tmp_path / "copy", name=name, data=np.arange(3))
    before = files_in(copy)
    with pytest.raises(CopyError, match=name):
        zarr.copy_all(source, copy, if_exists="replace")
    assert files_in(copy) == before
    zarr.copy_all(source, copy, if_exists="skip")
    assert files_in(copy / name).keys() == {"zarr.json", "c/0"}


@pytest.mark.parametrize("in_the_way", [False, True], ids=["new", "staged"])
@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["direct", "awaited"])
def test_a_copy_that_stops_anywhere_resumes_with_its_files(source, tmp_path, wrap, in_the_way):
    zarr.copy(source, tmp_path / "whole", executor=(whole := Counting()))
    for after in range(whole.count):
        dest, if_exists = wrap(LocalStore(tmp_path / str(after))), "replace" if in_the_way else "raise"
        if in_the_way:
            zarr.create_array(dest, data=np.arange(3))
        with pytest.raises(Interrupted):
            zarr.copy(source, dest, if_exists=if_exists, executor=Counting(after))
        assert not zarr.verify(dest, source=source).ok
        zarr.copy(source, dest, if_exists=if_exists)
        assert files_in(tmp_path / str(after)) == files_in(tmp_path / "whole")


def test_tasks_with_files_can_be_sent_to_workers(source, tmp_path):
    class Sending(Counting):
        def submit(self, task):
            return super().submit(pickle.loads(pickle.dumps(task)))

    zarr.copy(source, tmp_path / "copy", executor=Sending())
    assert zarr.verify(tmp_path / "copy", source=source, executor=Sending()).ok


@pytest.mark.parametrize("name", ["copy", "copy.zip"])
def test_a_large_file_is_not_held_in_memory(source, tmp_path, name, monkeypatch):
    monkeypatch.setattr(file_copy, "PIECE", 1 << 20)
    put(source, {"large": bytes(32 << 20)})
    tracemalloc.start()
    try:
        zarr.copy(source, tmp_path / name)
        assert differences(tmp_path / name, source) == set()
        assert tracemalloc.get_traced_memory()[1] < 24 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform == "win32", reason="needs links, and names with a backslash")
@pytest.mark.parametrize("name", ["link", "tables/link", "back\\slash"])
def test_a_file_that_cannot_be_carried_is_named_before_any_write(source, tmp_path, name):
    (source / name).symlink_to("nowhere" if "link" in name else "README")
    with pytest.raises(CopyError, match=r"dangling link|backslash"):
        zarr.copy(source, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()
    zarr.copy(source, tmp_path / "copy", without_files=True)
    assert name in differences(tmp_path / "copy", source)


def test_a_store_that_takes_only_zarr_keys_warns(source):
    class Indexed(MemoryStore):
        supports_consolidated_metadata = False

    with pytest.warns(ZarrUserWarning, match="other files are left out"):
        zarr.copy(source, store := Indexed())
    assert differences(store, source) == set(FILES)


def test_migration_reaches_nodes_below_a_plain_folder(tmp_path):
    migrate_v2_to_v3(input_store=(source := make(tmp_path / "source", 2)))
    members = dict(zarr.open_group(source, mode="r", zarr_format=3).members(max_depth=None))
    assert members["labels/nuclei/0"][:].tolist() == [3, 4, 5, 6]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links")
def test_a_link_back_to_a_folder_above_does_not_make_a_copy_endless(source, tmp_path):
    (source / "tables/loop").symlink_to(".")
    with pytest.warns(ZarrUserWarning, match="loop is left out"):
        zarr.copy(source, tmp_path / "copy")
    (source / "tables/loop").unlink()
    assert_whole(tmp_path / "copy", source, tmp_path / "seen")


def group_at(folder, **options):
    root = zarr.create_group(folder, **options)
    root.create_array("a", data=np.arange(1, 5), chunks=(2,))
    return root


def add_file(path, data=b"x"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


@pytest.mark.parametrize(
    "name", ["a/c/notes.txt", "a/c/0.bak", "a/2024", "a/2024.01/t.csv", "docs/more/zarr.json"]
)
def test_a_file_whose_name_is_nearly_zarrs_goes_along(tmp_path, name):
    group_at(tmp_path / "source")
    add_file(tmp_path / "source" / name, b'{"a": 1}')
    zarr.copy(tmp_path / "source", tmp_path / "copy")
    assert (tmp_path / "copy" / name).read_bytes() == b'{"a": 1}'
    (tmp_path / "copy" / name).unlink()
    assert not zarr.verify(tmp_path / "copy", source=tmp_path / "source").ok


@pytest.mark.parametrize(("formats", "name"), [((3, 2), "1"), ((3, 2), "1/t.csv"), ((2, 3), "c")])
def test_a_file_that_would_be_among_the_chunks_of_the_copy_is_refused(tmp_path, formats, name):
    group_at(tmp_path / "source", zarr_format=formats[0])
    add_file(tmp_path / "source/a" / name)
    with pytest.raises(CopyError, match="in the way of the copy's chunks"):
        zarr.copy(tmp_path / "source", tmp_path / "copy", zarr_format=formats[1])
    assert not (tmp_path / "copy").exists()


@pytest.mark.parametrize("name", ["link", "plain/link"])
def test_a_linked_folder_is_named_and_not_followed(tmp_path, name):
    group_at(tmp_path / "source", zarr_format=2), group_at(tmp_path / "elsewhere/b", zarr_format=2)
    add_file(tmp_path / "source/plain/kept")
    (tmp_path / "source" / name).symlink_to(tmp_path / "elsewhere")
    before = files_in(tmp_path / "elsewhere")
    with pytest.warns(ZarrUserWarning, match="link is left out"):
        zarr.copy(tmp_path / "source", tmp_path / "copy")
    assert not (tmp_path / "copy" / name).exists() and (tmp_path / "copy/plain/kept").exists()
    assert differences(tmp_path / "copy", tmp_path / "source") == {name}
    with pytest.warns(ZarrUserWarning, match="link is left out"):
        migrate_v2_to_v3(input_store=LocalStore(tmp_path / "source"))
    assert files_in(tmp_path / "elsewhere") == before


def test_no_file_is_written_through_a_link_in_the_destination(tmp_path):
    group_at(tmp_path / "source"), zarr.create_group(tmp_path / "dest")
    add_file(tmp_path / "source/OME/x.xml", b"new"), add_file(tmp_path / "elsewhere/x.xml", b"old")
    (tmp_path / "dest/OME").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(CopyError, match="link"):
        zarr.copy_all(tmp_path / "source", tmp_path / "dest", if_exists="replace")
    assert (tmp_path / "elsewhere/x.xml").read_bytes() == b"old"
