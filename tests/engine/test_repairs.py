"""A write that gives all of the array's values in a damaged chunk or shard mends it. Any other is refused."""

import numpy as np
import pytest
from support.layouts import AwaitedStore
from support.watched import files_in

import zarr
from zarr.codecs import ShardingCodec
from zarr.engine.update import Change
from zarr.errors import CorruptChunkError
from zarr.nodes.writer import shard_stream as stream
from zarr.runtime.driver import sync

pytestmark = pytest.mark.both_executors

same = np.testing.assert_array_equal
OLD = np.arange(1, 71, dtype="i4").reshape(10, 7)
NEW = OLD + 100
# The last object has the rows 6 to 9 and the columns 4 to 6, and reaches past both edges of the array.
LAYOUTS = {"chunks": {"chunks": (6, 4)}, "shards": {"chunks": (3, 2), "shards": (6, 4)}}


def by_slices(array, first):
    array[first:, 4:] = NEW[first:, 4:]


def by_a_list(array, first):
    # Rows that come twice must not make up for one that is left out.
    rows = [9, *range(9, first - 1, -1)]
    array[rows, 4:] = NEW[rows, 4:]


def by_a_mask(array, first):
    mask = np.zeros(OLD.shape, bool)
    mask[first:, 4:] = True
    array[mask] = NEW[mask]


def by_the_writer(array, first):
    with array.writer() as writer:
        for row in range(first, 10):
            writer[row, 4:] = NEW[row, 4:]


def by_a_writer_that_streams(array, first):
    with array.writer(max_mem=200) as writer:
        for row in range(first, 10):
            writer[row, 4:] = NEW[row, 4:]


WAYS = [by_slices, by_a_list, by_a_mask, by_the_writer, by_a_writer_that_streams]


@pytest.fixture(params=LAYOUTS)
def damaged(request, tmp_path):
    array = zarr.create_array(tmp_path, data=OLD, **LAYOUTS[request.param])
    file = tmp_path / "c/1/1"
    file.write_bytes(file.read_bytes()[:-5])
    return array


@pytest.mark.parametrize("write", WAYS)
def test_all_of_its_values_mend_it(damaged, write):
    write(damaged, 6)
    expected = OLD.copy()
    expected[6:, 4:] = NEW[6:, 4:]
    same(damaged[...], expected)


@pytest.mark.parametrize("write", WAYS)
def test_fewer_are_refused_and_change_nothing(damaged, tmp_path, write):
    before = files_in(tmp_path)
    with pytest.raises(CorruptChunkError, match="c/1/1"):
        write(damaged, 7)
    assert files_in(tmp_path) == before


def test_a_repair_keeps_other_writers_out_until_it_is_stored(damaged, tmp_path, monkeypatch):
    locked, covers = [], Change._replaces_all_within

    def noting(*given):
        locked.append((tmp_path / "c/1/1.zarr-partial").exists())
        return covers(*given)

    monkeypatch.setattr(Change, "_replaces_all_within", noting)
    by_slices(damaged, 6)
    assert locked == [True]


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_shard_with_a_sound_index_and_a_damaged_chunk_is_mended(tmp_path, in_folder):
    array = zarr.create_array(tmp_path if in_folder else {}, data=OLD, chunks=(3, 2), shards=(12, 8))
    stored = bytes(sync((array.store_path / "c/0/0").get_bytes()))
    index_size = 16 * 16 + 4
    stored = bytes(len(stored) - index_size) + stored[-index_size:]
    sync((array.store_path / "c/0/0").set_bytes(stored))
    array[...] = NEW
    same(array[...], NEW)
    assert zarr.verify(array).ok


def test_one_field_does_not_mend_a_struct(tmp_path):
    array = zarr.create_array(tmp_path, data=np.ones(3, "i2,i2"), chunks=(4,), zarr_format=2)
    (tmp_path / "0").write_bytes(b"torn")
    with pytest.raises(CorruptChunkError):
        array[:, "f0"] = 5


@pytest.mark.parametrize("order", ["lexicographic", "morton"])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_streamed_shard_is_merged_with_the_stored_one(tmp_path, monkeypatch, order, awaited):
    merged, encode_into = [], stream.encode_into
    monkeypatch.setattr(stream, "encode_into", lambda *given: merged.append(1) or encode_into(*given))
    codec = ShardingCodec(chunk_shape=(3, 2), subchunk_write_order=order)
    options = {"chunks": (12, 8), "serializer": codec, "compressors": None}
    array = zarr.create_array(AwaitedStore() if awaited else tmp_path, data=OLD, **options)
    expected = OLD.copy()
    with array.writer(max_mem=600) as writer:
        for row in range(1, 7):
            writer[row, 1:5] = expected[row, 1:5] = NEW[row, 1:5]
        writer[9:, :2] = expected[9:, :2] = 0
    same(array[...], expected)
    assert merged
