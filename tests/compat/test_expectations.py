"""What other packages rely on, beyond names and signatures."""

import contextlib
import json
import math
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import zarr
from zarr.core.sync import SyncMixin, collect_aiterator, sync
from zarr.storage import MemoryStore, WrapperStore


class OnlyFormat3Keys(WrapperStore):
    """Like Icechunk, it refuses to be asked about any other key."""

    async def get(self, key, prototype, byte_range=None):
        with contextlib.suppress(KeyError):
            await self.exists(key)
        return await super().get(key, prototype, byte_range)

    async def exists(self, key):
        name = key.rpartition("/")[2]
        if name.startswith(".z"):
            raise KeyError(key)
        if name != "zarr.json" and "/c/" not in key:
            raise ValueError(f"{key} is not a key of format 3")
        return await super().exists(key)


def test_a_store_may_refuse_keys_that_it_cannot_hold():
    root = zarr.group(OnlyFormat3Keys(MemoryStore()))
    zarr.open_array(root.store, path="a/b", mode="a", shape=3, dtype="i4")[:] = 7
    root.move("a", "moved")
    assert list(root) == ["moved"]
    assert root["moved/b"][:].tolist() == [7, 7, 7]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_root_of_a_cleared_store_takes_attributes(zarr_format, tmp_path):
    root = zarr.group(tmp_path, attributes={"old": 0}, zarr_format=zarr_format)
    member = root.create_group("member")
    sync(root.store.clear())
    with pytest.raises(zarr.errors.GroupNotFoundError):
        member.attrs["new"] = 1
    root.attrs["new"] = 1
    again = zarr.open_group(root.store, mode="r")
    assert (again.attrs, again.info._zarr_format) == ({"new": 1}, zarr_format)


@pytest.mark.filterwarnings("error")
def test_consolidating_warns_in_format_3_only():
    zarr.consolidate_metadata(zarr.group(zarr_format=2).store)
    with pytest.warns(
        zarr.errors.ZarrUserWarning, match="^Consolidated metadata is.*Zarr format 3 specification"
    ):
        zarr.consolidate_metadata(zarr.group().store)


def test_overwriting_nothing_lists_no_folder():
    root = zarr.group()
    with mock.patch.object(MemoryStore, "list_dir", side_effect=AssertionError):
        root.create_array("a", shape=1, dtype="i4", overwrite=True)
    assert list(root) == ["a"]


def test_a_patched_store_class_is_called():
    array, get = zarr.array([1, 2]), MemoryStore.get
    with mock.patch.object(MemoryStore, "get", side_effect=get, autospec=True) as patched:
        assert array[:].tolist() == [1, 2]
    assert [call.args[1] for call in patched.mock_calls] == ["c/0"]
    assert array.store.traits.blocking is not None


def test_each_member_is_opened_through_getitem():
    root = zarr.group()
    root.create_array("a", data=np.arange(3))
    getitem = zarr.AsyncGroup.getitem
    with mock.patch.object(zarr.AsyncGroup, "getitem", side_effect=getitem, autospec=True) as patched:
        assert dict(root.members())["a"][:].tolist() == [0, 1, 2]
        assert patched.call_count == 1
        root["a"]
        assert patched.call_count == 2


@pytest.mark.parametrize(
    ("dtype", "fill_value", "stored"),
    [("f4", -math.nan, "NaN"), ("f8", -math.nan, "NaN"), ("c8", math.inf * 1j, ["NaN", "Infinity"])],
)
def test_a_computed_nan_is_the_plain_one(dtype, fill_value, stored, tmp_path):
    zarr.create_array(tmp_path, shape=1, dtype=dtype, fill_value=fill_value)
    assert json.loads((tmp_path / "zarr.json").read_text())["fill_value"] == stored


def test_format_2_blosc_takes_the_shuffle_by_name():
    array = zarr.create_array(
        {}, data=np.arange(9), zarr_format=2, compressors={"id": "blosc", "shuffle": "bitshuffle"}
    )
    assert (array.metadata.to_dict()["compressor"]["shuffle"], array[8]) == (2, 8)


async def test_blocking_helpers_work_inside_an_event_loop():
    store = zarr.group().store
    assert collect_aiterator(store.list()) == ("zarr.json",)
    assert SyncMixin()._sync_iter(store.list()) == ["zarr.json"]
    assert SyncMixin()._sync(store.exists("zarr.json"))
    assert not sync(store.is_empty(""))


def test_the_old_paths_are_loaded_only_when_they_are_used():
    code = (
        "import sys, zarr; zarr.zeros(3)[:]; assert 'zarr.core' not in sys.modules;"
        "assert zarr.core.array.Array is zarr.Array and zarr.core.buffer.cpu.Buffer is zarr.buffer.cpu.Buffer"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert not hasattr(zarr, "nothing")


def test_buffers_may_be_named_by_their_old_paths():
    with zarr.config.set(buffer="zarr.core.buffer.cpu.Buffer", ndbuffer="zarr.core.buffer.cpu.NDBuffer"):
        assert zarr.buffer.default_buffer_prototype() == zarr.buffer.cpu.buffer_prototype
