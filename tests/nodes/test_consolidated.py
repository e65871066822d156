import contextlib
import json
import shutil

import numpy as np
import pytest
from support.watched import UnlistableStore, WatchedStore

import zarr
from zarr.errors import ContainsArrayError, GroupNotFoundError, ZarrUserWarning
from zarr.storage import LocalStore, MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is optional")

PATHS = ["empty", "run", "run/1", "run/1/t", "x"]


@pytest.fixture(params=[2, 3])
def root(request, tmp_path):
    group = zarr.create_group(tmp_path, zarr_format=request.param, attributes={"title": "all"})
    group.create_array("run/1/t", data=np.arange(4), attributes={"units": "K"})
    group.create_array("x", data=[1.5])
    group.create_group("empty")
    return zarr.consolidate_metadata(tmp_path)


def remote(group, **options):
    return zarr.open_group(WatchedStore(group.store), **options)


@contextlib.contextmanager
def another_library(folder):
    """Puts the consolidated metadata of a folder back afterwards, as if nobody had updated it."""
    file = folder / "zarr.json" if (folder / "zarr.json").exists() else folder / ".zmetadata"
    before = file.read_bytes()
    yield
    file.write_bytes(before)


def paths(group, **options):
    return list(dict(group.members(None, **options)))


def test_a_hierarchy_opens_in_one_round_trip_without_listing(root):
    store = UnlistableStore(
        MemoryStore({p.name: p.read_bytes() for p in root.store.root.iterdir() if p.is_file()})
    )
    group = zarr.open_consolidated(store)
    assert paths(group) == PATHS and paths(group["run"]) == ["1", "1/t"] and len(group["empty"]) == 0
    assert group["run/1/t"].attrs["units"] == "K" and group.attrs["title"] == "all"
    assert group.nmembers(1) == 4 and "x/below" not in group
    assert store.round_trips == 1


def test_it_is_read_over_http(root, http):
    shutil.copytree(root.store.root, http.root / "data", ignore=shutil.ignore_patterns("www"))
    group = zarr.open_group(f"{http.url}/data", mode="r")
    assert group["run/1/t"][:].tolist() == [0, 1, 2, 3] and "empty" in list(group)


def test_on_disk_the_members_own_documents_win(root, tmp_path):
    other = zarr.open_group(tmp_path, use_consolidated=False)
    assert other.metadata.consolidated_metadata is None
    other.create_array("x", data=[1, 2], overwrite=True)
    other.create_group("run/late")
    shutil.rmtree(tmp_path / "empty")
    assert root["x"].dtype == "i8"
    assert paths(root) == ["run", "run/1", "run/1/t", "run/late", "x"]
    assert list(root["run"].metadata.consolidated_metadata.metadata) == ["1"]


def test_elsewhere_an_absence_is_explained(root, tmp_path):
    with another_library(tmp_path):
        root.create_group("late")
    with pytest.raises(KeyError, match="consolidated metadata"):
        remote(root)["late"]
    assert "late" in remote(root, use_consolidated=False)


def test_a_handle_sees_its_own_changes(root):
    group = remote(root)
    group.create_array("x", data=[1, 2], overwrite=True)
    group.create_group("late")
    assert group["x"].shape == (2,) and "late" in list(group)


def test_require_finds_what_was_added_after_consolidation(root, tmp_path):
    with another_library(tmp_path):
        root.create_group("late", attributes={"a": 1})
    assert remote(root).require_group("late").attrs == {"a": 1}


def test_a_stale_copy_never_overwrites_newer_metadata(root, tmp_path):
    stale = remote(root)
    root["run"].attrs["new"] = 1
    root.create_group("late")
    zarr.consolidate_metadata(tmp_path)
    stale["run"].attrs["other"] = 2
    stale.attrs["other"] = 2
    assert root["run"].attrs == {"new": 1, "other": 2}
    assert "late" in remote(root) and remote(root).attrs == {"title": "all", "other": 2}


def test_deleting_and_moving_keep_it_in_step(root):
    del root["run"]["1"]
    assert paths(remote(root)) == ["empty", "run", "x"]
    root.move("x", "new/y")
    assert paths(remote(root)) == ["empty", "new", "new/y", "run"]
    assert remote(root)["new/y"][0] == 1.5


def test_stored_documents_are_copied_as_they_are_spelled(root, tmp_path):
    v3 = root.metadata.zarr_format == 3
    file = tmp_path / "x" / ("zarr.json" if v3 else ".zarray")
    document = json.loads(file.read_text()) | {"fill_value": "0", "data_type" if v3 else "dtype": "posit32"}
    file.write_text(json.dumps(document))
    zarr.consolidate_metadata(tmp_path)
    if v3:
        stored = json.loads((tmp_path / "zarr.json").read_text())["consolidated_metadata"]["metadata"]["x"]
    else:
        stored = json.loads((tmp_path / ".zmetadata").read_text())["metadata"]["x/.zarray"]
    assert stored == document
    with pytest.warns(ZarrUserWarning, match="posit32"):
        assert paths(remote(root)) == PATHS[:-1]
    file.write_text("{")
    with pytest.raises(ValueError, match=file.name):
        zarr.consolidate_metadata(tmp_path)


def test_a_subgroup_may_have_its_own(tmp_path):
    store = WatchedStore(LocalStore(tmp_path))
    root = zarr.create_group(store)
    root.create_group("run/1")
    zarr.consolidate_metadata(store, "run")
    with another_library(tmp_path / "run"):
        root.create_group("run/late")
    assert paths(root) == ["run", "run/1"]
    assert paths(root, use_consolidated_for_children=False) == ["run", "run/1", "run/late"]
    assert paths(zarr.consolidate_metadata(store)) == ["run", "run/1", "run/late"]


def test_format_2_may_keep_it_under_another_name(root, tmp_path):
    if root.metadata.zarr_format == 3:
        with pytest.raises(TypeError, match="format 2"):
            zarr.open_group(tmp_path, use_consolidated="summary")
    else:
        (tmp_path / ".zmetadata").rename(tmp_path / "summary")
        assert paths(zarr.open_group(UnlistableStore(root.store), use_consolidated="summary")) == PATHS


def test_a_damaged_zmetadata_is_skipped_unless_demanded_and_can_be_replaced(tmp_path):
    group = zarr.create_group(tmp_path, zarr_format=2)
    group.require_groups("a", "b")
    (tmp_path / ".zmetadata").write_text("")
    del group["b"]
    with pytest.warns(ZarrUserWarning, match="zmetadata"):
        assert list(zarr.open_group(tmp_path)) == ["a"]
    with pytest.raises(ValueError, match="zmetadata"):
        zarr.open_consolidated(tmp_path)
    assert list(zarr.consolidate_metadata(tmp_path).metadata.consolidated_metadata.metadata) == ["a"]


def test_what_cannot_be_consolidated(tmp_path):
    with pytest.raises(GroupNotFoundError):
        zarr.consolidate_metadata(tmp_path)
    with pytest.raises(GroupNotFoundError):
        zarr.open_consolidated(tmp_path)
    zarr.create_array(tmp_path, name="a", data=[1])
    with pytest.raises(ValueError, match="consolidate_metadata"):
        zarr.open_consolidated(tmp_path)
    with pytest.raises(TypeError, match="open_group"):
        zarr.open_consolidated(tmp_path, use_consolidated=False)
    with pytest.raises(ContainsArrayError):
        zarr.consolidate_metadata(tmp_path, "a")


def test_a_store_can_opt_out(root, tmp_path):
    class Versioned(LocalStore):
        supports_consolidated_metadata = False

    store = Versioned(tmp_path)
    group = zarr.open_group(store)
    assert group.metadata.consolidated_metadata is None
    del group["x"]
    assert "x" in remote(root)
    with pytest.raises(TypeError, match="Versioned"):
        zarr.consolidate_metadata(store)
    with pytest.raises(ValueError, match="Versioned"):
        zarr.open_consolidated(store)
