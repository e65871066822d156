"""A chunk that is out of reach, or has lost bytes, is an error and not fill values or shifted ones."""

import shutil

import numpy as np
import pytest
from support.faults import PLACES
from support.layouts import AwaitedStore

import zarr
from zarr.errors import CorruptChunkError
from zarr.storage import MemoryStore

pytestmark = pytest.mark.both_executors

VALUES = np.arange(1, 17, dtype="i4").reshape(4, 4)


def break_link(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    path.symlink_to("../not-fetched")


def put_file(path):
    shutil.rmtree(path)
    path.write_text("left by a failed download")


@pytest.mark.parametrize("place", ["disk", "wrapped disk"])
@pytest.mark.parametrize("shards", [None, (2, 4)])
@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("c/1/0", break_link, "link"),
        ("c/1", break_link, "link"),
        ("c", break_link, "link"),
        ("c/1", put_file, "is a file"),
    ],
)
def test_what_is_in_the_way_is_named(tmp_path, place, shards, name, spoil, words):
    array = zarr.create_array(PLACES[place](tmp_path), data=VALUES, chunks=(2, 2), shards=shards)
    spoil(tmp_path / name)
    for key in np.s_[..., (3, 0)]:
        with pytest.raises(OSError, match=words):
            array[key]
    with pytest.raises(OSError):
        array[3, 0] = 1
    assert not zarr.verify(tmp_path).ok


def test_a_link_that_leads_somewhere_is_followed(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=VALUES, chunks=(2, 2))
    (tmp_path / "a/c/1/0").rename(tmp_path / "annexed")
    (tmp_path / "a/c/1/0").symlink_to(tmp_path / "annexed")
    np.testing.assert_array_equal(array[...], VALUES)


@pytest.mark.parametrize("shards", [None, (2, 2)])
def test_a_folder_in_place_of_a_chunk(tmp_path, shards):
    array = zarr.create_array(tmp_path, data=VALUES, chunks=(2, 2), shards=shards)
    (tmp_path / "c/1/0").unlink()
    (tmp_path / "c/1/0").mkdir()
    with pytest.raises(IsADirectoryError, match=r"c.1.0"):
        array[...]


class Sizeless(MemoryStore):
    """As another package's store, it tells neither versions nor sizes."""

    async def get(self, key, prototype=None, byte_range=None):
        with zarr.abc.atomic.observed_by(None):
            return await super().get(key, prototype, byte_range)


@pytest.mark.parametrize("kind", [MemoryStore, AwaitedStore, Sizeless])
@pytest.mark.parametrize("layout", [{"chunks": (4,), "shards": (1 << 18,)}, {"chunks": (1 << 18,)}])
def test_part_of_an_object_that_lost_its_first_bytes(kind, layout):
    stored = {}
    array = zarr.create_array(
        kind(stored), data=np.arange(1, 1 + (1 << 18), dtype="i4"), compressors=None, **layout
    )
    assert array[1] == 2
    stored["c/0"] = stored["c/0"][4:]
    with pytest.raises(CorruptChunkError, match="c/0"):
        array[1]
