"""Large chunks, which are decoded one at a time and perhaps only in part, give what NumPy does."""

import os
import sys
import time

import numpy as np
import pytest
from support.faults import eventually, in_threads, leftovers
from support.stores import in_forks
from support.watched import files_in

import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, TransposeCodec, ZstdCodec
from zarr.engine import small_calls
from zarr.engine.shards.index_cache import indexes
from zarr.errors import CorruptChunkError
from zarr.storage.local.reading import FileSnapshot

same = np.testing.assert_array_equal
RNG = np.random.default_rng(0)
DATA = (RNG.integers(1, 9, (5, 700, 330)) + np.arange(700)[:, None]).astype("i4")
COMPRESSORS = {
    "raw": None,
    "zstd": ZstdCodec(level=1),
    "blosc": BloscCodec(cname="lz4", blocksize=1 << 14),
    "gzip": GzipCodec(level=1),
    "checked": [ZstdCodec(), Crc32cCodec()],
}
KEYS = [
    ...,
    np.s_[1, 3, 5],
    np.s_[:, 650, 7],
    np.s_[2:4, :320, :300],
    np.s_[::2, 1::3, ::-4],
    np.s_[[4, 0]],
    np.s_[:, [9, 3, 3, 400, 699]],
    np.s_[..., [329, 0]],
    tuple(RNG.integers(0, DATA.shape, (12, 3)).T),
    tuple(RNG.integers(0, DATA.shape, (2000, 3)).T),
]


@pytest.fixture(autouse=True)
def _short_way(monkeypatch):
    """Lets small calls take the short way from the start, however young the files and busy the machine."""
    monkeypatch.setattr(small_calls, "enabled", True)
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_ELSEWHERE_NS", -(10**12))
    monkeypatch.setattr("zarr.runtime.latency.LONG_WAIT_SECONDS", 100)


@pytest.mark.parametrize("codec", COMPRESSORS)
@pytest.mark.parametrize(
    "layout",
    [{}, {"shards": (4, 640, 300)}, {"filters": [TransposeCodec(order=(2, 0, 1))]}],
    ids=["chunks", "shards", "transposed"],
)
@pytest.mark.both_executors
def test_every_kind_of_key_on_large_chunks(tmp_path, codec, layout):
    model = DATA.copy()
    model[4:, :320] = model[:2, 320:640, :300] = 0
    array = zarr.create_array(
        tmp_path, data=model, chunks=(2, 320, 300), compressors=COMPRESSORS[codec], **layout
    )
    for key in KEYS:
        same(array[key], model[key])


@pytest.mark.both_executors
@pytest.mark.parametrize("index_location", ["start", "end"])
def test_a_shard_of_several_megabytes_is_updated(tmp_path, index_location):
    shards = {"shape": (6, 700, 330), "index_location": index_location}
    array = zarr.create_array(tmp_path, data=DATA, chunks=(1, 70, 330), shards=shards, compressors=None)
    model = DATA.copy()
    for key in np.s_[(0, 0), (2, slice(60, 80)), (4, 699), (slice(None), 350)]:
        array[key] = model[key] = -model[key]
    same(array[...], model)


@pytest.mark.parametrize("dtype", ["M8[s]", ">f4", "c8", "S3", [("a", "u1"), ("b", "<i4")]], ids=str)
@pytest.mark.parametrize("compressors", [None, "auto"])
def test_whole_chunks_of_any_type_go_straight_to_the_result(tmp_path, dtype, compressors):
    model = DATA.reshape(-1)[:200_000].astype(dtype)
    array = zarr.create_array(tmp_path, data=model, chunks=(90_000,), compressors=compressors, zarr_format=2)
    for key in np.s_[:90_000, :, 90_000:180_000]:
        same(array[key], model[key], strict=True)


def test_a_part_of_a_zstd_chunk_whose_blocks_are_not_full(tmp_path):
    # zstd ends a block early where the kind of values changes.
    model = np.concatenate([RNG.integers(0, 4, 30_000) << n % 3 * 8 for n in range(12)]).astype("u4")
    array = zarr.create_array(tmp_path, data=model, chunks=model.shape, compressors=ZstdCodec(level=1))
    for start in range(0, len(model), 17_000):
        same(array[start : start + 5], model[start : start + 5])
    chunk = tmp_path / "c/0"
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(CorruptChunkError, match="c/0"):
        array[0]


@pytest.mark.parametrize("codec", COMPRESSORS)
@pytest.mark.parametrize("fault", ["shorter", "much longer", "empty"])
@pytest.mark.both_executors
def test_damage_is_reported_and_left_as_it_is(tmp_path, codec, fault):
    array = zarr.create_array(tmp_path, data=DATA[0], chunks=(350, 330), compressors=COMPRESSORS[codec])
    array[0, 0]
    chunk = tmp_path / "c/1/0"
    stored = chunk.read_bytes()
    chunk.write_bytes(stored := {"shorter": stored[1:], "much longer": bytes(1 << 20), "empty": b""}[fault])
    for key in np.s_[(400, 3), :, [0, 699], ([400], [3])]:
        with pytest.raises(CorruptChunkError, match="c/1/0"):
            array[key]
    with pytest.raises(CorruptChunkError, match="c/1/0"):
        array[400:402, 3] = DATA[0, :2, 0]
    assert chunk.read_bytes() == stored and not leftovers(tmp_path)


@pytest.mark.parametrize("shards", [None, (8, 64)])
@pytest.mark.both_executors
def test_threads_read_whole_chunks_while_others_replace_them(tmp_path, shards):
    array = zarr.create_array(tmp_path, data=np.ones((16, 64), "i4"), chunks=(4, 64), shards=shards)

    def work(number):
        for turn in range(1, 40):
            if number < 2:
                array[2:6, number * 32 : number * 32 + 32] = np.full((4, 32), turn, "i4")
            else:
                assert np.ptp(array[2:4, :32]) == 0

    in_threads(4, work)
    assert (array[2:6] == 39).all()


@pytest.mark.parametrize("is_found_meanwhile", [False, True])
def test_an_undeclared_separator_is_found_before_anything_is_written(
    tmp_path, monkeypatch, is_found_meanwhile
):
    key_encoding = {"name": "v2", "separator": "/"}
    zarr.create_array(
        tmp_path, data=DATA[0], chunks=(350, 165), zarr_format=2, chunk_key_encoding=key_encoding
    )
    document = tmp_path / ".zarray"
    document.write_text(document.read_text().replace('"dimension_separator"', '"unknown"'))
    array, before = zarr.open_array(tmp_path), set(files_in(tmp_path))
    if is_found_meanwhile:
        prepare, once = small_calls.SmallCalls.__init__, iter([True])

        def as_by_another_thread(*arguments):
            if next(once, False):
                array.oindex[:, 0]
            prepare(*arguments)

        monkeypatch.setattr(small_calls.SmallCalls, "__init__", as_by_another_thread)
    for turn in range(3):
        array[turn] = DATA[1, turn]
        same(array[turn], DATA[1, turn])
    assert set(files_in(tmp_path)) == before


@pytest.mark.skipif(sys.platform != "linux", reason="it counts what is in /proc")
@pytest.mark.both_executors
def test_few_descriptors_will_do_for_many_shards(tmp_path):
    array = zarr.create_array(tmp_path, data=DATA[0, :60], chunks=(1, 330), shards=(2, 330))

    def child():
        import resource

        most = len(os.listdir("/proc/self/fd")) + 16
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        return [array[key].sum() == DATA[0, :60][key].sum() for key in np.s_[0, 1::2, 1:31, :]]

    assert in_forks(child) == [[True] * 4]


@pytest.mark.skipif(sys.platform != "linux", reason="it counts what is in /proc")
def test_many_threads_stay_within_the_limit_on_descriptors(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=DATA[0, :16], chunks=(1, 330), shards=(2, 330))
    array[0, 0]
    read = FileSnapshot.read_joined
    monkeypatch.setattr(FileSnapshot, "read_joined", lambda *given: time.sleep(0.005) or read(*given))

    def child():
        import resource

        most = len(os.listdir("/proc/self/fd")) + 120
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        in_threads(32, lambda number: same(array[:, number], DATA[0, :16, number]))
        return "done"

    assert in_forks(child) == ["done"]


def test_a_lock_that_ctrl_c_left_held_is_released(tmp_path, monkeypatch):
    array = zarr.create_array(tmp_path, data=DATA[0], chunks=(350, 330), shards=(700, 330))

    def interrupted(*_):
        indexes._lock.acquire()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(indexes, "put", interrupted)
        array[0, 0]
    in_threads(1, lambda _: same(array[0], DATA[0, 0]))


@pytest.mark.skipif(sys.platform != "linux", reason="it looks at what is in /proc")
@pytest.mark.both_executors
def test_replaced_files_are_closed_in_the_end(tmp_path):
    array = zarr.create_array(tmp_path, data=DATA, chunks=(1, 350, 110), compressors=None)

    def open_files():
        paths = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
        return [path for path in paths if path.startswith(str(tmp_path))]

    for turn in range(20):
        array[:, 349:351] = DATA[:, turn : turn + 2]
        assert len(open_files()) <= 16
    eventually(lambda: not open_files())
