"""The compiled executor, beside NumPy, TensorStore and the interpreted executor."""

import asyncio
import contextlib
import errno
import math
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import tensorstore
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal as same
from support.effort import scaled
from support.faults import in_threads, leftovers
from support.stores import in_forks
from support.watched import files_in

import zarr
from zarr.abc.direct import FileRules
from zarr.codecs import (
    BloscCodec,
    BytesCodec,
    Crc32cCodec,
    GzipCodec,
    ShardingCodec,
    TransposeCodec,
    ZstdCodec,
)
from zarr.engine.compiled.records import (
    ABSENT,
    CREATE_FILES,
    DECODE,
    ENCODE,
    FAILED,
    KEEPS_OLD,
    LEFT,
    READ_FILES,
    REPLACE_FILES,
    SYNCS_DATA,
    SYNCS_RANGE,
)
from zarr.engine.compiled.threads import Loop
from zarr.errors import ChunkNotFoundError, CorruptChunkError, StaleArrayError
from zarr.storage import LocalStore, WrapperStore, ZipStore
from zarr.storage.local.files import FileDraft, UnlockedDraft

resource = pytest.importorskip("resource")  # Windows has none, nor a fork.

RNG = np.random.default_rng(0)
DATA = RNG.integers(1, 60, (40, 50, 60)).astype("i4")
COMPRESSORS = {
    "none": [],
    "zstd": [ZstdCodec(level=-3)],
    "checked zstd": [ZstdCodec(checksum=True)],
    "blosc": [BloscCodec(cname="lz4")],
    "gzip": [GzipCodec(level=1)],
    "crc32c": [Crc32cCodec()],
    "gzip and crc32c": [GzipCodec(level=0), Crc32cCodec()],
}
SHARDS = pytest.mark.parametrize("shards", [None, (16, 32, 32)], ids=["chunks", "shards"])


def interpreted():
    return zarr.config.set({"compiled.enabled": False})


def did(calls, task):
    """Whether the loop has done a task since this was last asked, and nothing has failed."""
    seen, calls[:] = list(calls), []
    return any(done == task for done, _ in seen) and all(outcome != FAILED for _, outcome in seen)


@st.composite
def layouts(draw):
    shape = draw(st.lists(st.integers(1, 9), min_size=1, max_size=4))
    chunks = [draw(st.integers(1, length + 1)) for length in shape]
    options = {"shape": shape, "chunks": chunks, "fill_value": draw(st.sampled_from([0, 3]))}
    if draw(st.integers(0, 3)) == 0:
        options |= {"dtype": draw(st.sampled_from(["u1", ">i2", "<f8", ">c8"])), "zarr_format": 2}
        compressor = draw(st.sampled_from([None, {"id": "zlib", "level": 1}, {"id": "blosc"}, "auto"]))
        return options | {"compressors": compressor, "order": draw(st.sampled_from("CF"))}
    codecs = [
        BytesCodec(endian=draw(st.sampled_from(["little", "big"]))),
        *COMPRESSORS[draw(st.sampled_from([*COMPRESSORS]))],
    ]
    codecs = [TransposeCodec(order=draw(st.permutations(range(len(shape)))))] * draw(st.booleans()) + codecs
    options["dtype"] = draw(st.sampled_from(["u1", "i2", "f4", "i8", "c8", "c16"]))
    if draw(st.booleans()):
        index = [BytesCodec(), *[Crc32cCodec()] * draw(st.booleans())]
        location = draw(st.sampled_from(["start", "end"]))
        codecs = [
            ShardingCodec(chunk_shape=chunks, codecs=codecs, index_codecs=index, index_location=location)
        ]
        options["chunks"] = [side * draw(st.integers(1, 3)) for side in chunks]
    encoding = (draw(st.sampled_from(["default", "v2"])), draw(st.sampled_from("./")))
    return options | {
        "codecs": codecs,
        "chunk_key_encoding": encoding,
        "config": {"order": draw(st.sampled_from("CF"))},
    }


def keys_for(shape):
    def item(length):
        index = st.integers(0, length - 1)
        steps = st.sampled_from([1, 1, 1, 2, 3, 7, -1, -2])
        slices = st.builds(
            lambda a, b, step: slice(min(a, b), max(a, b) + 1, step) if step > 0 else slice(None, None, step),
            index,
            index,
            steps,
        )
        return st.one_of(index, slices, st.just(slice(None)), st.lists(index, min_size=3, max_size=3))

    def without_integers_beside_lists(key):
        # There, one list selects along its own axis, where NumPy would move that to the front.
        has_list = any(isinstance(item, list) for item in key)
        return tuple(slice(item, item + 1) if has_list and isinstance(item, int) else item for item in key)

    return st.tuples(*map(item, shape)).map(without_integers_beside_lists)


@settings(max_examples=scaled(150), deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(options=layouts(), in_memory=st.booleans(), data=st.data())
def test_generated_calls_give_what_numpy_does(compiled, tmp_path_factory, options, in_memory, data):
    folder = tmp_path_factory.mktemp("a")
    array = zarr.create(store=WrapperStore(LocalStore(folder)) if in_memory else folder, **options)
    model, keys = np.full(array.shape, array.fill_value, array.dtype), keys_for(array.shape)
    compiled.clear()
    for step in range(3):
        key = data.draw(keys)
        values = np.arange(step, step + model[key].size).reshape(model[key].shape) % 100
        array[key] = model[key] = np.asarray(values, array.dtype, data.draw(st.sampled_from("CF")))
        for key in data.draw(st.lists(keys, min_size=2, max_size=2)):
            same(array[key], model[key])
    several = data.draw(st.lists(keys, min_size=2, max_size=4))
    for key, values in zip(several, array.read_many(several)):
        same(values, model[key])
    assert did(compiled, DECODE if in_memory else READ_FILES) or (
        in_memory and not files_in(folder).keys() - {"zarr.json"}
    )
    with interpreted():
        same(array[...], model)
    driver = "zarr" if options.get("zarr_format") == 2 else "zarr3"
    same(
        tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": f"{folder}/"}})
        .result()
        .read()
        .result(),
        model,
    )


@SHARDS
@pytest.mark.parametrize("name", COMPRESSORS)
def test_threads_share_large_calls_and_write_the_same_bytes_each_time(compiled, tmp_path, name, shards):
    options = {"chunks": (8, 8, 16), "shards": shards, "compressors": COMPRESSORS[name], "data": DATA}
    for threads in (1, 2, 5):
        with zarr.config.set({"threading.max_workers": threads}):
            array = zarr.create_array(tmp_path / str(threads), **options)
            assert did(compiled, CREATE_FILES)
            points = tuple(RNG.integers(0, 40, (3, 2000)))
            for key in (..., np.s_[::3, 1::2, ::5], np.s_[:, 7], RNG.permutation(40), points):
                same(array[key], DATA[key])
            assert did(compiled, READ_FILES)
        assert files_in(tmp_path / str(threads)) == files_in(tmp_path / "1")
    with interpreted():
        same(array[...], DATA)


@pytest.mark.parametrize("name", ["none", "zstd", "checked zstd", "blosc"])
def test_parts_of_large_chunks(compiled, tmp_path, name):
    model = RNG.integers(0, 9, (2, 900, 1100)).astype("u2")
    array = zarr.create_array(tmp_path, data=model, chunks=(1, 900, 1100), compressors=COMPRESSORS[name])
    for key in (
        np.s_[0, :3],
        np.s_[1, 400:420, 5],
        np.s_[:, ::97, 3:900],
        np.s_[0, -1],
        np.s_[:, [800, 2, 70]],
    ):
        same(array[key], model[key])
    assert did(compiled, READ_FILES)
    (chunk := tmp_path / "c/0/0/0").write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(CorruptChunkError, match="c/0/0/0"):
        array[0, :3]


@SHARDS
def test_files_that_are_not_in_the_page_cache(compiled, tmp_path, shards):
    for name in ("none", "zstd"):
        array = zarr.create_array(
            tmp_path / name, data=DATA, chunks=(4, 8, 16), shards=shards, compressors=COMPRESSORS[name]
        )
        for file in filter(os.path.isfile, (tmp_path / name).rglob("*")):
            with open(file, "rb") as opened:
                os.fdatasync(opened.fileno())
                os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        same(array[:, 3:], DATA[:, 3:])
    assert did(compiled, READ_FILES)


def test_every_interface_and_store_is_served(compiled, tmp_path):
    array = zarr.create_array(tmp_path / "a", data=DATA, chunks=(8, 8, 16), shards=(16, 32, 32))
    for read, expected in [
        (lambda: asyncio.run(array.async_array.getitem(np.s_[3, 4])), DATA[3, 4]),
        (lambda: asyncio.run(array.async_array.getitem(np.s_[::2])), DATA[::2]),
        (lambda: array.oindex[[3, 1], :, [5, 5, 40]], DATA[[3, 1]][:, :, [5, 5, 40]]),
        (lambda: array.lazy[::-1].T[...], DATA[::-1].T),
        (lambda: np.concatenate(list(array.read_ahead([np.s_[:9], np.s_[9:]]))), DATA),
        (lambda: array.read(np.s_[5], out=np.empty((50, 120), "i4")[:, ::2]), DATA[5]),
    ]:
        compiled.clear()
        same(np.asarray(read()), expected)
        assert did(compiled, READ_FILES)
    for store in ({}, ZipStore(tmp_path / "a.zip", mode="w")):
        other = zarr.create_array(store, data=DATA, chunks=(8, 8, 16))
        assert did(compiled, ENCODE)
        same(other[:, 1:], DATA[:, 1:])
        assert did(compiled, DECODE)


@SHARDS
def test_absent_chunks_and_those_out_of_reach(compiled, tmp_path, shards):
    array = zarr.create_array(
        tmp_path / "a", shape=DATA.shape, dtype="i4", chunks=(8, 8, 16), shards=shards, fill_value=5
    )
    array[:16], array[16:] = DATA[:16], np.full((24, 50, 60), 5, "i4")
    assert not (tmp_path / "a/c/2").exists() and did(compiled, CREATE_FILES)
    assert (array[20:] == 5).all() and compiled[-1] == (READ_FILES, ABSENT)
    with pytest.raises(ChunkNotFoundError):
        array.with_config({"read_missing_chunks": False})[...]
    (tmp_path / "a/c/0/0/0").rename(tmp_path / "content")
    (tmp_path / "a/c/0/0/0").symlink_to(tmp_path / "content")
    compiled.clear()
    same(array[:16], DATA[:16])
    assert did(compiled, READ_FILES)
    (tmp_path / "content").unlink()
    (tmp_path / "a/c/2").symlink_to(tmp_path / "nowhere")
    for key in (0, 16 if shards is None else 32):
        with pytest.raises(OSError, match="link"):
            array[key]
    with pytest.raises(OSError, match="link"):
        array[16:] = np.full((24, 50, 60), 5, "i4")


@SHARDS
def test_only_absent_files_are_created_and_the_others_keep_their_values(compiled, tmp_path, shards):
    array = zarr.create_array(tmp_path, shape=DATA.shape, dtype="i4", chunks=(8, 8, 16), shards=shards)
    model = np.zeros_like(DATA)
    array[:3] = model[:3] = -DATA[:3]
    (tmp_path / "c/1/0").mkdir(parents=True)
    (tmp_path / "c/1/0/0.zarr-partial").touch()
    array[2:] = model[2:] = DATA[2:]
    assert (CREATE_FILES, LEFT) in compiled and not list(tmp_path.rglob("*.zarr-partial"))
    same(array[...], model)


@SHARDS
@pytest.mark.parametrize("name", COMPRESSORS)
def test_files_are_replaced_and_never_changed_in_place(compiled, tmp_path, name, shards):
    options = {"chunks": (8, 8, 16), "shards": shards, "compressors": COMPRESSORS[name]}
    array, model = zarr.create_array(tmp_path, data=DATA, **options), DATA.copy()
    before = (tmp_path / "c/0/0/0").read_bytes()
    with open(tmp_path / "c/0/0/0", "rb") as held:
        for key in np.s_[(0, 0, slice(3)), (slice(3, 20), slice(7, 9)), (slice(8), slice(8), slice(16))]:
            compiled.clear()
            array[key] = model[key] = model[key] + 1
            assert compiled[-1] == (REPLACE_FILES, 0)
        assert held.read() == before
    array[:16, :32, :32] = model[:16, :32, :32] = np.zeros((16, 32, 32), "i4")
    assert not (tmp_path / "c/0/0/0").exists() and not leftovers(tmp_path)
    opened = tensorstore.open(
        {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{tmp_path}/"}}
    ).result()
    same(opened.read().result(), model)


@pytest.mark.parametrize(
    ("rules", "flags"),
    [
        ((None, False), 0),
        (("sync_file_range", False), SYNCS_RANGE),
        (("fdatasync", True), SYNCS_DATA | KEEPS_OLD),
    ],
)
def test_the_loop_is_told_how_to_wait_for_the_disk(compiled, tmp_path, monkeypatch, rules, flags):
    array, tasks, run = zarr.create_array(tmp_path, data=np.arange(1, 9), chunks=(4,)), [], Loop.run
    access = array.store.traits.blocking
    rules = FileRules(access.file_rules().device, *rules)
    monkeypatch.setattr(access, "file_rules", lambda: rules)
    monkeypatch.setattr(Loop, "run", lambda *given: tasks.append(given[3]) or run(*given))
    array[3:5] = np.array([7, 7])
    assert compiled[-1] == (REPLACE_FILES, 0) and tasks[-1] & (SYNCS_RANGE | SYNCS_DATA | KEEPS_OLD) == flags
    assert array[2:6].tolist() == [3, 7, 7, 6] and set(files_in(tmp_path)) == {"zarr.json", "c/0", "c/1"}


def test_durable_writes_are_left_to_the_interpreted_executor(compiled, tmp_path):
    array = zarr.create_array(LocalStore(tmp_path, fsync=True), data=np.arange(1, 9), chunks=(4,))
    array[3:5] = np.array([7, 7])
    assert not any(task in (CREATE_FILES, REPLACE_FILES) for task, _ in compiled)


@SHARDS
def test_writers_on_either_executor_keep_each_others_values(compiled, tmp_path, shards):
    array = zarr.create_array(tmp_path, data=np.ones_like(DATA), chunks=(8, 8, 16), shards=shards)

    def count(row):
        with zarr.config.set({"compiled.enabled": row != 0, "storage.fsync": "never"}):
            for _ in range(scaled(100)):
                array[row, 0, :20] = array[row, 0, :20] + 1
        return (REPLACE_FILES, 0) in compiled

    compiled.clear()
    assert in_forks(*(lambda row=row: count(row) for row in range(3))) == [False, True, True]
    assert (array[:3, 0, :20] == 1 + scaled(100)).all() and not leftovers(tmp_path)


@pytest.mark.parametrize("kind", [FileDraft, UnlockedDraft])
def test_a_writer_on_a_mount_starts_again_if_the_loop_creates_its_chunk(
    compiled, tmp_path, monkeypatch, kind
):
    def create_first(draft):
        assert (draft.lease is None) == (kind is UnlockedDraft)
        monkeypatch.setattr(kind, "commit", commit)
        os.link(tmp_path / "other/c/0", tmp_path / "a/c/0")
        commit(draft)

    array, other = (zarr.create_array(tmp_path / name, shape=(4,), dtype="i4") for name in ("a", "other"))
    other[:2], commit = np.array([1, 2], "i4"), kind.commit
    assert did(compiled, CREATE_FILES)
    monkeypatch.setattr(array.store.traits.blocking._mount, "has_flock", False)
    monkeypatch.setattr(kind, "commit", create_first)
    if kind is FileDraft:
        monkeypatch.setattr(array.store.traits.blocking, "edit_if_new", lambda key: None)
    array[3] = 4
    assert array[:].tolist() == [1, 2, 0, 4] and not leftovers(tmp_path)


def test_an_update_that_found_a_chunk_absent_starts_again_if_it_is_created_meanwhile(
    compiled, tmp_path, monkeypatch
):
    def create_first(draft):
        monkeypatch.setattr(FileDraft, "commit", commit)
        # The loop has looked for a draft just before this one was made.
        os.rename(draft.partial, tmp_path / "hidden")
        with zarr.config.set({"compiled.enabled": True}):
            array[:2] = np.array([1, 2], "i4")
        os.rename(tmp_path / "hidden", draft.partial)
        commit(draft)

    array, commit = zarr.create_array(tmp_path, shape=(4,), dtype="i4"), FileDraft.commit
    monkeypatch.setattr(FileDraft, "commit", create_first)
    with interpreted():
        array[3] = 4
    assert array[:].tolist() == [1, 2, 0, 4] and did(compiled, CREATE_FILES)


@pytest.mark.parametrize("shards", [None, (64,)])
def test_writers_that_create_one_file_at_once_keep_each_others_values(compiled, tmp_path, shards):
    array = zarr.create_array(tmp_path, shape=(40 * 64,), dtype="i4", chunks=(32,), shards=shards)

    def write(writer):
        for start in range(writer * 8, array.size, 32):
            array[start : start + 8] = np.full(8, writer + 1, "i4")

    assert (
        in_forks(*(lambda n=n: in_threads(2, lambda t: write(2 * n + t)) for n in (0, 1))) == [[None] * 2] * 2
    )
    same(array[:], np.tile(np.repeat([1, 2, 3, 4], 8), 80))


def test_a_read_never_mixes_two_versions_of_a_shard(compiled, tmp_path):
    # More shards in a row than a thread keeps open, so each is opened again and again.
    array = zarr.create_array(tmp_path, data=np.ones((64, 40), "i4"), chunks=(1, 4), shards=(64, 4))
    stop = threading.Event()

    def change():
        for value in range(2, 1 << 30):
            array[:, :4] = value
            if stop.is_set():
                return

    with zarr.config.set({"storage.fsync": "never"}):
        (writer := threading.Thread(target=change)).start()
        try:
            assert all(len(np.unique(array[...][:, :4])) == 1 for _ in range(scaled(60)))
        finally:
            stop.set()
            writer.join()
    assert any(outcome != FAILED for task, outcome in compiled if task == READ_FILES)


def test_the_short_way_notices_a_replaced_array(compiled, tmp_path, monkeypatch):
    monkeypatch.setattr("zarr.storage.local.reading.SETTLED_NS", -(10**9))
    array = zarr.create_array(tmp_path / "a", data=np.arange(8, dtype="i4"), chunks=(4,))
    assert array[1] == 1 and array._async_array.engine.small_calls.read(1) == 1
    in_forks(
        lambda: zarr.create_array(tmp_path / "a", shape=(8,), dtype="f4", chunks=(4,), overwrite=True).ndim
    )
    with pytest.raises(StaleArrayError):
        array[:4] = np.arange(4, dtype="i4")
    with pytest.raises(StaleArrayError):
        array[1]
    assert list(files_in(tmp_path / "a")) == ["zarr.json"]


def test_a_forked_child_gets_helpers_of_its_own(compiled, tmp_path):
    array = zarr.create_array(tmp_path, data=DATA, chunks=(8, 8, 16))

    def read():
        compiled.clear()
        is_right = np.array_equal(array[...], DATA) and did(compiled, READ_FILES)
        return is_right and any(thread.name == "zarr-helper" for thread in threading.enumerate())

    with zarr.config.set({"threading.max_workers": 3}):
        assert read() and in_forks(read, read) == [True, True]


def test_a_signal_or_a_cancellation_stops_a_long_call_and_leaves_no_file_open(compiled, tmp_path):
    array = zarr.create_array(tmp_path, shape=(10**7,), dtype="u1", chunks=(1,), shards=(100,), fill_value=1)
    values, before = np.broadcast_to(np.uint8(2), array.shape), len(os.listdir("/proc/self/fd"))

    def interrupted():
        before = len(os.listdir("/proc/self/fd"))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with contextlib.suppress(KeyboardInterrupt):
            array[...] = values
        return array.nshards_initialized, len(os.listdir("/proc/self/fd")) - before

    async def cancelled():
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(array.async_array.setitem(np.s_[10**6 :], values[10**6 :]), 0.1)

    ((stored, opened),) = in_forks(interrupted)
    assert 0 < stored < 50_000 and not opened
    asyncio.run(cancelled())
    assert array.nshards_initialized < 100_000 and len(os.listdir("/proc/self/fd")) <= before
    assert all(len(set(array[start : start + 100].tolist())) == 1 for start in range(0, 20_000, 100))


def test_replaced_files_give_their_space_back_when_the_disk_is_full(compiled, tmp_path):
    mounted = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=3m tmpfs "$0" && "$@"', tmp_path]
    if not shutil.which("unshare") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("needs a private mount")
    code = """if True:
        import sys, numpy, zarr
        ones = numpy.ones((2, 1 << 19), "u1")
        a = zarr.create_array(sys.argv[1], data=ones, chunks=(1, 1 << 19), compressors=None)
        with open(sys.argv[1] + "/filler", "wb") as file:
            file.write(bytes(5 << 18))
        for step in range(1000):
            a[step % 2, step] = 2
        print(a[:].sum() - ones.size)
    """
    done = subprocess.run([*mounted, sys.executable, "-c", code, tmp_path], capture_output=True, text=True)
    assert (done.stdout.strip(), done.stderr) == ("1000", "")


@SHARDS
def test_a_file_that_does_not_fit_is_an_error_and_stays_absent(compiled, tmp_path, shards):
    array = zarr.create_array(
        tmp_path, shape=DATA.shape, dtype="i4", chunks=(8, 8, 16), shards=shards, compressors=None
    )

    def write():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        array[...] = DATA

    (error,) = in_forks(write)
    assert error.errno == errno.EFBIG and list(files_in(tmp_path)) == ["zarr.json"]


FUZZ = """
import contextlib, sys, numpy as np, zarr
from pathlib import Path
from zarr.engine.compiled import loader

assert loader.executor_in_use().endswith("-checked.o")
zarr.config.set({"storage.fsync": "never"})
rng, folder = np.random.default_rng(1), Path(sys.argv[1])

def outcome(array, key):
    try:
        return array[key].tobytes()
    except zarr.errors.CorruptChunkError:
        return None

for path in sorted(folder.iterdir()):
    array, file = zarr.open_array(path), path / "c/0/0"
    sound = file.read_bytes()
    for _ in range(int(sys.argv[2])):
        data, kind = bytearray(sound), rng.integers(4)
        # Chunk headers are at the start, and the index is at the end.
        at = [rng.integers(20), len(data) - 1 - rng.integers(68), rng.integers(len(data)), 0][kind]
        if kind == 3:
            data = data[rng.integers(3) : rng.integers(len(data))]
        elif rng.random() < 0.5:
            data[at] = rng.integers(256)
        else:
            at -= (at - len(data)) % 8
            data[at : at + 8] = rng.choice([2**63 - 1, -1, -2, -(2**63), len(data), 2**31]).tobytes()
        file.unlink()
        file.write_bytes(data)
        key = [..., np.s_[1, :3], np.s_[[9, 0], ::7]][rng.integers(3)]
        first = outcome(array, key)
        with zarr.config.set({"compiled.enabled": False}):
            second = outcome(array, key)
        # Without a checksum, what a damaged blosc block decodes to depends on what was in the buffer.
        assert first == second or ("blosc" in path.name and None not in (first, second)), (path, kind, at)
        with contextlib.suppress(zarr.errors.CorruptChunkError):
            array[3, 3:5] = np.array([7, 8], "u2")
            assert array[3, 3:5].tolist() == [7, 8]
"""


def test_damaged_indexes_and_headers_never_take_the_loop_out_of_bounds(compiled, tmp_path):
    model = RNG.integers(0, 5, (16, 64)).astype("u2")
    for name, compressors in COMPRESSORS.items():
        zarr.create_array(tmp_path / name, data=model, chunks=model.shape, compressors=compressors)
        for checks in ([], [Crc32cCodec()]):
            codec = ShardingCodec(
                chunk_shape=(8, 32), codecs=[BytesCodec(), *compressors], index_codecs=[BytesCodec(), *checks]
            )
            zarr.create(
                model.shape,
                store=tmp_path / f"{name} {len(checks)}",
                data=model,
                chunks=model.shape,
                codecs=[codec],
            )
    done = subprocess.run(
        [sys.executable, "-c", FUZZ, tmp_path, str(scaled(60))], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": ["zstd", "gzip"]},
        {"dtype": "T"},
        {"shape": (2,) * 9, "chunks": (1,) * 9},
        {
            "serializer": ShardingCodec(chunk_shape=(2,), index_codecs=[BytesCodec(endian="big")]),
            "compressors": None,
        },
    ],
)
def test_other_layouts_are_left_to_the_interpreted_executor(compiled, tmp_path, options):
    array = zarr.create_array(tmp_path, **{"shape": (8,), "chunks": (4,), "dtype": "i2"} | options)
    array[...] = values = np.arange(math.prod(array.shape)).reshape(array.shape).astype(array.dtype)
    same(array[...], values)
    assert not any(task in (READ_FILES, CREATE_FILES) for task, _ in compiled)
