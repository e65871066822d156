"""Threads, tasks and processes that write, append and read at once."""

import asyncio
import threading
from functools import partial

import numpy as np
import pytest
from support.effort import scaled
from support.faults import PLACES, YieldingStore, in_threads, leftovers
from support.stores import in_processes, resolve
from support.systems import has_links

import zarr
from zarr.storage import FsspecStore, LocalStore
from zarr.storage.local import posix as local_posix

LAYOUTS = {"chunk": {"chunks": (48,)}, "shard": {"chunks": (4,), "shards": (48,)}}
layouts = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


@pytest.fixture(params=[*PLACES, "portable disk", "one worker"])
def store(request, tmp_path, monkeypatch):
    if request.param == "portable disk":
        monkeypatch.setattr(local_posix, "available", False)
    with zarr.config.set({"threading.max_workers": 1 if request.param == "one worker" else None}):
        yield PLACES.get(request.param, PLACES["wrapped disk"])(tmp_path)
    assert leftovers(tmp_path) == []


def write_own_elements(array, writers, number):
    """Fill values come between, so the object is removed and created again while others write to it."""
    for turn in range(1, scaled(4) + 1):
        for value in (0, turn):
            array[number::writers] = value
            assert (array[number::writers] == value).all()


@layouts
def test_threads_share_an_object(store, layout):
    array = zarr.create_array(store, shape=(48,), dtype="i4", **layout)
    in_threads(4, lambda n: write_own_elements(array if n % 2 else zarr.open_array(store), 4, n))
    assert (array[:] == scaled(4)).all()


@layouts
async def test_tasks_share_an_object_with_a_thread(store, layout):
    array = zarr.create_array(store, shape=(48,), dtype="i4", **layout)
    tasks = [array.async_array.setitem(n, n) for n in range(1, 48, 2)]
    await asyncio.gather(
        asyncio.to_thread(lambda: [array.__setitem__(n, n) for n in range(0, 48, 2)]), *tasks
    )
    assert array[:].tolist() == list(range(48))


def ways_to_one_folder(tmp_path):
    (tmp_path / "real").mkdir()
    if has_links():
        (tmp_path / "link").symlink_to(tmp_path / "real")
    other = tmp_path / ("link" if has_links() else "real/../real")
    return [tmp_path / "real", other, YieldingStore(LocalStore(tmp_path / "real"))]


@layouts
def test_processes_share_an_object(tmp_path, layout):
    ways = ways_to_one_folder(tmp_path)
    array = zarr.create_array(ways[0], shape=(48,), dtype="i4", **layout)

    def process(number):
        handle = zarr.open_array(ways[number])
        in_threads(2, lambda thread: write_own_elements(handle, 6, 2 * number + thread))

    assert in_processes(*[partial(process, number) for number in range(3)]) == [None] * 3
    assert (array[:] == scaled(4)).all() and leftovers(tmp_path) == []


def append_blocks(array, number, count):
    """Each block's values, with the end that its append reported. Attributes change in between."""
    blocks = []
    for turn in range(count):
        values = [1000 * (number + 1) + turn] * (1 + (number + turn) % 3)
        blocks.append((array.append(values)[0], values))
        array.attrs[f"writer {number}"] = turn
    return blocks


def assert_all_landed(store, results, count):
    assert all(isinstance(blocks, list) for blocks in results), results
    array, expected = zarr.open_array(store, mode="r"), []
    for end, values in sorted(block for blocks in results for block in blocks):
        expected += values
        assert end == len(expected)
    assert array[:].tolist() == expected
    assert dict(array.attrs) == {f"writer {number}": count - 1 for number in range(len(results))}


APPENDED = {"chunks": {}, "shards": {"shards": (8,)}, "format 2": {"zarr_format": 2}}
appended = pytest.mark.parametrize("layout", APPENDED.values(), ids=APPENDED)


@appended
def test_threads_append(store, layout):
    array, count = zarr.create_array(store, shape=(0,), chunks=(4,), dtype="i4", **layout), scaled(4)
    results = in_threads(4, lambda n: append_blocks(array if n % 2 else zarr.open_array(store), n, count))
    assert_all_landed(store, results, count)


@appended
def test_processes_append(tmp_path, layout):
    ways, count = ways_to_one_folder(tmp_path), scaled(10)
    zarr.create_array(ways[0], shape=(0,), chunks=(4,), dtype="i4", **layout)
    work = [partial(append_blocks, zarr.open_array(way), number, count) for number, way in enumerate(ways)]
    assert_all_landed(ways[0], in_processes(*work), count)


def test_processes_append_on_s3(s3):
    url, count = f"{s3.url}/a", scaled(2)
    plain = resolve(url, storage_options=s3.options)
    ways = [plain, YieldingStore(plain), FsspecStore.from_url(url, s3.options)]
    zarr.create_array(plain, shape=(0,), chunks=(2,), shards=(8,), dtype="i4")
    work = [partial(append_blocks, zarr.open_array(way), number, count) for number, way in enumerate(ways)]
    assert_all_landed(plain, in_processes(*work), count)


def test_a_failed_append_on_s3_leaves_the_array_as_it_was(s3):
    array = zarr.create_array(s3.url, data=np.array([1, 2, 3]), chunks=2, storage_options=s3.options)
    s3.fail("PUT", "c/3", 403, "AccessDenied")
    with pytest.raises(PermissionError, match="c/3"):
        array.append([4, 5, 6, 7])
    assert zarr.open_array(array.store).shape == array.shape == (3,)
    array.resize((7,))
    assert array[:].tolist() == [1, 2, 3, 0, 0, 0, 0]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("location", ["start", "end"])
def test_readers_never_mix_an_index_with_another_shard(tmp_path, place, location):
    # Each rewrite moves a chunk and keeps the size, and no checksum would give a wrong offset away.
    values, shards = np.arange(1, 33), {"shape": (32,), "index_location": location}
    array = zarr.create_array(
        PLACES[place](tmp_path), data=values, chunks=(4,), shards=shards, compressors=None
    )
    written = threading.Event()

    def rewrite():
        try:
            for turn in range(scaled(24)):
                part = slice(turn * 12 % 32, turn * 12 % 32 + 4)
                array[part] = values[part]
        finally:
            written.set()

    def read():
        while True:
            assert array[5:14].tolist() == values[5:14].tolist()
            if written.is_set():
                return

    in_threads(3, lambda number: read() if number else rewrite())
