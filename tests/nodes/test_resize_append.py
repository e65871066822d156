"""Resizing and appending, and handles that have gone stale."""

import asyncio

import numpy as np
import pytest
from support.faults import PLACES, HookedStore
from support.watched import WatchedStore, files_in

import zarr
from zarr.errors import CorruptChunkError, StaleArrayError
from zarr.storage import LocalStore, MemoryStore

LAYOUTS = {
    "chunks": {"chunks": (4, 3)},
    "format 2": {"chunks": (4, 3), "zarr_format": 2},
    "shards": {"chunks": (2, 1), "shards": (4, 3)},
    "index first": {"chunks": (2, 3), "shards": {"shape": (8, 6), "index_location": "start"}},
    "rectilinear": {"chunks": [[2, 4], [1, 4]]},
}
VALUES = np.arange(1, 31).reshape(6, 5)


@pytest.fixture(autouse=True)
def rectilinear():
    with zarr.config.set({"array.rectilinear_chunks": True}):
        yield


@pytest.fixture(params=PLACES)
def store(request, tmp_path):
    return PLACES[request.param](tmp_path)


@pytest.fixture(params=LAYOUTS)
def array(request, store):
    return zarr.create_array(store, data=VALUES, fill_value=-1, **LAYOUTS[request.param])


def stored(store):
    return zarr.open_array(store, mode="r")[...].tolist()


def test_shrinking_and_growing_again_shows_fill_values(array, store):
    array.resize((3, 7))
    array.resize((3, 2))
    array.resize((9, 7))
    assert stored(store) == np.pad(VALUES[:3, :2], [(0, 6), (0, 5)], constant_values=-1).tolist()
    array.resize((0, 7))
    assert zarr.open_array(store).nbytes_stored() == metadata_size(store)


def metadata_size(store):
    keys = ("zarr.json", ".zarray", ".zattrs")
    return sum(len(value) for key in keys if (value := store.get_sync(key)) is not None)


def test_appends_go_after_what_another_handle_appended(array, store):
    assert zarr.open_array(store).append(VALUES[:1] + 100) == (7, 5)
    assert array.append(VALUES[:3] + 200) == (10, 5) == array.shape
    assert array.append(np.zeros((10, 2), int), axis=-1) == (10, 7)
    rows = np.concatenate([VALUES, VALUES[:1] + 100, VALUES[:3] + 200])
    assert stored(store) == np.pad(rows, [(0, 0), (0, 2)]).tolist()


def test_a_stale_handle_keeps_what_was_appended(array, store):
    zarr.open_array(store).append(VALUES[:1])
    array[...] = -1
    array.attrs["units"] = "m"
    assert stored(store) == [[-1] * 5] * 6 + VALUES[:1].tolist()


def test_a_stale_handle_cuts_only_the_axes_that_it_means_to(store):
    array = zarr.create_array(store, data=VALUES[:2], chunks=(4, 3))
    zarr.open_array(store).append(VALUES[2:])
    for shape in [(2, 6), (3, 5), (2, 5)]:
        with pytest.raises(StaleArrayError, match=r"grown from \(2, 5\) to \(6, 5\)"):
            array.resize(shape)
    assert stored(store) == VALUES.tolist()
    array.resize((1, 5))
    assert stored(store) == VALUES[:1].tolist()


def test_a_stale_handle_cannot_write_past_a_new_edge(store):
    array = zarr.create_array(store, data=VALUES, chunks=(4, 3))
    zarr.open_array(store).resize((3, 5))
    with pytest.raises(StaleArrayError, match="shrunk"):
        array[2:4] = 0
    array[0] = 0
    assert stored(store) == [[0] * 5, *VALUES[1:3].tolist()]


@pytest.mark.parametrize(
    "replace",
    [
        lambda group: group.create_array("a", data=VALUES, chunks=(2, 2), overwrite=True),
        lambda group: group.create_array("a", data=VALUES.astype("f8"), chunks=(4, 3), overwrite=True),
        lambda group: group.create_array("a", data=VALUES, chunks=(4, 3), fill_value=5, overwrite=True),
        lambda group: group.create_group("a", overwrite=True),
        lambda group: group.__delitem__("a"),
    ],
    ids=["chunks", "dtype", "fill value", "group", "removed"],
)
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_handle_whose_array_was_replaced_changes_nothing(tmp_path, replace, zarr_format):
    group = zarr.create_group(tmp_path, zarr_format=zarr_format)
    array = group.create_array("a", data=VALUES, chunks=(4, 3))
    replace(group)
    before = files_in(tmp_path)
    for change in (
        lambda: array.__setitem__(0, 9),
        lambda: array.resize((2, 2)),
        lambda: array.append(VALUES),
        lambda: array.attrs.update(a=1),
    ):
        with pytest.raises(StaleArrayError, match="Open it again"):
            change()
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "change",
    [
        lambda array: array.append(np.ones((2, 4), int)),
        lambda array: array.append(np.ones(5, int)),
        lambda array: array.append(VALUES, axis=2),
        lambda array: array.append(np.full((1, 5), "north")),
        lambda array: array.resize((3,)),
        lambda array: array.resize((3, -1)),
    ],
)
def test_bad_arguments_change_nothing(tmp_path, change):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(4, 3))
    before = files_in(tmp_path)
    with pytest.raises(ValueError):
        change(array)
    assert files_in(tmp_path) == before and array.shape == VALUES.shape


def test_an_array_can_be_appended_to_itself(array, store):
    array.append(array)
    assert stored(store) == VALUES.tolist() * 2


async def test_changing_only_the_metadata_keeps_the_values(tmp_path):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(4, 3)).async_array
    await array.resize((1, 1), delete_outside_chunks=False)
    await array.resize((6, 5), delete_outside_chunks=False)
    assert stored(tmp_path) == VALUES.tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
async def test_growing_erases_what_lies_past_the_edge(tmp_path, layout):
    array = zarr.create_array(tmp_path, data=VALUES, **LAYOUTS[layout]).async_array
    await array.resize((3, 2), delete_outside_chunks=False)
    await array.resize((6, 5))
    assert stored(tmp_path) == np.pad(VALUES[:3, :2], [(0, 3), (0, 3)]).tolist()


def test_erasing_keeps_a_chunk_for_those_who_store_empty_ones(tmp_path):
    config = {"write_empty_chunks": True, "read_missing_chunks": False}
    array = zarr.create_array(tmp_path, data=np.array([0, 0, 7, 7]), chunks=4, config=config)
    array.resize((2,))
    assert array[:].tolist() == [0, 0]


def test_a_vast_array_is_resized_at_the_cost_of_what_is_stored(tmp_path):
    array = zarr.create_array(tmp_path, shape=(10**5,) * 3, chunks=(10,) * 3, dtype="u1")
    array[0, 0, :20] = array[-1, -1, -1] = 7
    array.resize((10, 10, 15))
    array.resize((10**5,) * 3)
    assert array[0, 0, 13:17].tolist() == [7, 7, 0, 0] and array.nchunks_initialized == 2


def test_a_vast_shard_is_resized_at_the_cost_of_what_is_stored(tmp_path):
    store = WatchedStore(LocalStore(tmp_path))
    array = zarr.create_array(
        store, shape=(10**5, 10**5), chunks=(2000, 1000), shards=(10**5,) * 2, dtype="u1"
    )
    array[1999:2001, 0] = 7
    store.forget()
    array.resize((2000, 10**5))
    array.resize((10**5, 10**5))
    assert store.log["reads"].count("c/0/0") < 10
    assert array[1999:2001, 0].tolist() == [7, 0]


def test_a_damaged_shard_at_the_edge_stops_growth(tmp_path):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(2, 5), shards=(8, 5))
    (tmp_path / "c/0/0").write_bytes(b"torn")
    with pytest.raises(CorruptChunkError, match="c/0/0"):
        array.resize((8, 5))
    assert zarr.open_array(tmp_path).shape == (6, 5)


async def test_appends_that_share_a_handle_each_learn_their_own_rows(store):
    array = await zarr.api.asynchronous.create_array(store, shape=0, chunks=2, dtype="i4")
    ends = await asyncio.gather(array.append([1, 2]), array.append([3, 4]))
    values = (await array.getitem(...)).tolist()
    assert [values[end - 2 : end] for (end,) in ends] == [[1, 2], [3, 4]]


def test_a_reader_never_sees_rows_that_are_not_written_yet():
    store, seen = HookedStore(MemoryStore()), []
    array = zarr.create_array(store, data=np.array([1, 2, 3]), chunks=2)

    async def look(*_):
        seen.append((await (await zarr.api.asynchronous.open_array(store._store)).getitem(...)).tolist())

    store.after = look
    array.append([4, 5, 6, 7])
    assert seen == [[1, 2, 3]] * 3 + [[1, 2, 3, 4, 5, 6, 7]]


class IndexingStore(HookedStore):
    """As Icechunk does, it refuses a chunk that lies outside the stored shape."""

    supports_consolidated_metadata = False
    broken = None

    async def before(self, operation, key):
        if key.startswith("c/") and operation in ("set", "delete"):
            array = await zarr.api.asynchronous.open_array(self._store)
            assert int(key[2:]) < array.nchunks
            if key == self.broken:
                raise OSError("no space")


def test_a_store_that_indexes_its_arrays_gets_no_chunk_past_the_edge():
    store = IndexingStore(MemoryStore())
    array = zarr.create_array(store, data=np.array([1, 2, 3]), chunks=2)
    array.append([4, 5, 6])
    assert stored(store) == [1, 2, 3, 4, 5, 6]
    array.resize((1,))
    store.broken = "c/2"
    with pytest.raises(OSError, match="no space"):
        array.append([7, 8, 9, 10])
    assert stored(store) == [1]
    array.resize((6,))
    assert stored(store) == [1, 0, 0, 0, 0, 0]
