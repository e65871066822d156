"""The writer's promises, one by one. `test_writer_model.py` tests them in combination."""

import asyncio
import contextlib
import gc
import os
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from support import fake_cupy
from support.faults import HookedStore, eventually, in_threads, leftovers
from support.systems import KILLED, not_on_windows

import zarr
from zarr.codecs import BytesCodec, ShardingCodec, TransposeCodec
from zarr.errors import CorruptChunkError, StaleArrayError, ZarrUserWarning
from zarr.storage import LocalStore, MemoryStore, ZipStore
from zarr.storage.local import posix
from zarr.storage.local.files import FileDraft, UnlockedDraft

VOLUME = np.arange(1, 1 + 13 * 10 * 14, dtype="i4").reshape(13, 10, 14)
CHUNKED = {"chunks": (4, 4, 4)}
SHARDED = {"chunks": (2, 4, 4), "shards": (6, 8, 8)}
# Enough for two layers of the chunks in SHARDED, and too little for a layer of its shards.
STREAMING = 3200
WAYS = pytest.mark.parametrize(
    ("layout", "max_mem"),
    [(CHUNKED, "1MiB"), (SHARDED, "1MiB"), (SHARDED, STREAMING)],
    ids=["chunks", "shards", "streamed shards"],
)
same = np.testing.assert_array_equal


class CountingStore(HookedStore):
    def __init__(self, store):
        super().__init__(store)
        self.stored, self.is_full = Counter(), False

    async def before(self, operation, key):
        if operation == "set" and key.startswith("c/"):
            if self.is_full:
                raise OSError(28, "No space left on device")
            self.stored[key] += 1


def empty(store, rows=0, **layout):
    return zarr.create_array(store, shape=(rows, *VOLUME.shape[1:]), dtype="i4", **layout)


def read(store):
    return zarr.open_array(store, mode="r")[...]


def run_script(folder, code):
    start = (
        f"import os, numpy as np, zarr\nw = zarr.open_array({str(folder)!r}).writer(max_mem={STREAMING})\n"
    )
    return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True, timeout=60)


@WAYS
@pytest.mark.parametrize("appends", [True, False])
def test_frames_store_each_object_once(layout, max_mem, appends):
    store = CountingStore(MemoryStore())
    a = empty(store, 0 if appends else len(VOLUME), **layout)
    with a.writer(max_mem=max_mem) as writer:
        frame = np.empty_like(VOLUME[0])
        for z, values in enumerate(VOLUME):
            frame[...] = values
            writer.append(frame) if appends else writer.__setitem__(z, frame)
        assert writer.shape == VOLUME.shape
    assert len(store.stored) == a.nshards and set(store.stored.values()) == {1}
    same(a[...], VOLUME)


@pytest.mark.parametrize("layout", [CHUNKED, SHARDED])
def test_tiles_in_any_order_are_stored_once_and_without_a_flush(layout):
    store = CountingStore(MemoryStore())
    a = empty(store, len(VOLUME), **layout)
    tiles = [
        np.s_[z : z + 3, y : y + 3, x : x + 5]
        for z in range(0, 13, 3)
        for y in (0, 3, 6, 9)
        for x in (0, 5, 10)
    ]
    with a.writer() as writer:
        for number in np.random.default_rng(0).permutation(len(tiles)):
            writer[tiles[number]] = VOLUME[tiles[number]]
        eventually(lambda: np.array_equal(a[...], VOLUME))
    assert set(store.stored.values()) == {1}


def test_under_the_bound_the_fullest_chunk_goes_first():
    a = zarr.create_array(MemoryStore(), shape=(40,), chunks=(10,), dtype="i1")
    with a.writer(max_mem=30) as writer:
        writer[0:2], writer[10:19], writer[20:25] = 1, 2, 3
        assert not a[...].any()
        writer[30] = 4
        assert a[...].tolist() == [0] * 10 + [2] * 9 + [0] * 21
        writer[19] = 5
    assert a[...].tolist() == [1] * 2 + [0] * 8 + [2] * 9 + [5] + [3] * 5 + [0] * 5 + [4] + [0] * 9


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_shard_that_is_larger_than_the_bound_is_never_in_memory(tmp_path, wrapped):
    store = CountingStore(LocalStore(tmp_path)) if wrapped else tmp_path
    a = zarr.create_array(
        store, shape=(0, 1 << 16), dtype="u1", chunks=(4, 1 << 16), shards=(256, 1 << 16), compressors=None
    )
    frame = np.ones(1 << 16, "u1")
    tracemalloc.start()
    try:
        with a.writer(max_mem="1MiB") as writer:
            for _ in range(256):
                writer.append(frame)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < a.nbytes / 4
    assert a.shape[0] == 256 and a[...].all()


def spools(folder):
    """The inodes of this process's open files without a name in a folder."""
    inodes = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(link).startswith(str(folder)) and not link.stat().st_nlink:
                inodes.append(link.stat().st_ino)
    return inodes


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_TMPFILE")
def test_a_streamed_shard_on_disk_is_renamed_and_keeps_nobody_waiting(tmp_path):
    a = empty(tmp_path, 6, **SHARDED)
    with a.writer(max_mem=STREAMING) as writer:
        writer[:2] = VOLUME[:2]
        eventually(lambda: len(spools(tmp_path)) == 4)
        inodes = spools(tmp_path)
        # So a kill would leave nothing.
        assert not leftovers(tmp_path)
        zarr.open_array(tmp_path)[4, 0, 0] = -1
    assert (tmp_path / "c/0/1/1").stat().st_ino in inodes and not leftovers(tmp_path)
    assert (tmp_path / "c/0/1/1").stat().st_mode == (tmp_path / "zarr.json").stat().st_mode
    assert a[4, 0, 0] == -1
    same(a[:2], VOLUME[:2])


@WAYS
def test_what_another_writes_to_the_same_chunks_is_kept(tmp_path, layout, max_mem):
    a, expected = empty(tmp_path, 4, **layout), np.zeros((5, 10, 14), "i4")
    with a.writer(max_mem=max_mem) as writer:
        writer[:2, :, ::2] = expected[:2, :, ::2] = 1
        writer[2] = expected[2] = 2
        writer.append(VOLUME[0])
        zarr.open_array(tmp_path)[3] = expected[3] = 3
        zarr.open_array(tmp_path)[0, :, 1] = expected[0, :, 1] = 4
    expected[4] = VOLUME[0]
    same(read(tmp_path), expected)


@WAYS
def test_writers_and_appenders_lose_no_rows(tmp_path, layout, max_mem):
    empty(tmp_path, **layout)

    def add(number):
        a = zarr.open_array(tmp_path)
        with a.writer(max_mem=max_mem) as writer:
            for z in range(8):
                (writer if number else a).append(VOLUME[z : z + 1] + 10_000 * number)

    in_threads(3, add)
    found = read(tmp_path)
    for number in range(3):
        same(found[found[:, 0, 0] // 10_000 == number], VOLUME[:8] + 10_000 * number)


def test_attributes_that_are_set_meanwhile_are_kept(tmp_path):
    a = empty(tmp_path, **CHUNKED)
    with a.writer() as writer:
        writer.append(VOLUME[0])
        a.attrs["exposure"] = 0.1
    assert a.shape[0] == 1 and dict(a.attrs) == dict(zarr.open_array(tmp_path).attrs) == {"exposure": 0.1}


@pytest.mark.parametrize("lacks", ["flock", "O_TMPFILE"])
def test_shards_stream_on_a_system_that_lacks(tmp_path, monkeypatch, lacks):
    if lacks == "flock":
        monkeypatch.setattr(posix, "available", False)
    else:
        monkeypatch.setattr(posix, "_has_descriptor_paths", lambda: False)
    with empty(tmp_path, **SHARDED).writer(max_mem=STREAMING) as writer:
        writer.append(VOLUME[:3])
        writer.flush()
        writer.append(VOLUME[3:])
    assert not leftovers(tmp_path)
    same(read(tmp_path), VOLUME)


@not_on_windows("removes a file that is open")
@pytest.mark.parametrize("kind", [FileDraft, UnlockedDraft])
def test_a_streamed_shard_is_stored_again_after_its_draft_is_lost(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(posix, "available", False)
    a, commit, broken = empty(tmp_path, len(VOLUME), **SHARDED), kind.commit, []
    if kind is FileDraft:
        a[:6] = 1

    def break_the_first_lease(draft):
        if not broken:
            broken.append(draft.partial)
            os.unlink(draft.partial)
        commit(draft)

    monkeypatch.setattr(kind, "commit", break_the_first_lease)
    with a.writer(max_mem=STREAMING) as writer:
        writer[:6] = VOLUME[:6]
    assert broken
    same(a[:6], VOLUME[:6])


def test_the_last_row_is_the_last_appended_while_that_is_being_stored(tmp_path, monkeypatch):
    a, shapes = zarr.create_array(tmp_path, data=np.array([1]), chunks=1), []
    with a.writer() as writer:
        writer.append([])

        def set_attribute(handle, name, value):
            if name == "metadata":
                shapes.append(writer.shape)
            vars(handle)[name] = value

        monkeypatch.setattr(zarr.AsyncArray, "__setattr__", set_attribute)
        writer.append(2)
    assert shapes == [(2,)]


def test_threads_share_a_writer(tmp_path):
    a = empty(tmp_path, **SHARDED)
    with a.writer(max_mem=STREAMING) as writer:
        in_threads(4, lambda number: [writer.append(frame) for frame in VOLUME[number::4]])
    same(np.sort(a[...], axis=0), VOLUME)


def test_appending_along_one_axis_and_then_another(tmp_path):
    a = zarr.create_array(tmp_path, shape=(5, 10, 0), dtype="i4", **SHARDED)
    with a.writer(max_mem=STREAMING // 2) as writer:
        for x in range(14):
            writer.append(VOLUME[:5, :, x], axis=-1)
        writer.append(VOLUME[5:])
    same(read(tmp_path), VOLUME)


@pytest.mark.parametrize(
    "options",
    [
        {"zarr_format": 2, "order": "F", **CHUNKED},
        {"chunks": [[2, 3], [4, 6], [14]]},
        {"chunks": (6, 8, 8), "compressors": None, "serializer": ShardingCodec(chunk_shape=(2, 4, 4))},
        {"chunks": (2, 4, 4), "shards": {"shape": (6, 8, 8), "index_location": "start"}},
        {**SHARDED, "filters": [TransposeCodec(order=(2, 0, 1))], "serializer": BytesCodec(endian="big")},
    ],
    ids=["format 2", "rectilinear", "morton order", "index first", "transposed and big-endian"],
)
@pytest.mark.parametrize("on_disk", [True, False])
def test_other_layouts(tmp_path, options, on_disk):
    store = tmp_path if on_disk else MemoryStore()
    with zarr.config.set({"array.rectilinear_chunks": True}):
        with empty(store, 5, **options).writer(max_mem=STREAMING) as writer:
            for z, frame in enumerate(VOLUME):
                writer.__setitem__(z, frame) if z < 5 else writer.append(frame)
        same(read(store), VOLUME)


def test_what_lies_past_the_edge_of_a_streamed_chunk_is_the_fill_value(tmp_path):
    a = empty(tmp_path, fill_value=-1, **SHARDED)
    with a.writer(max_mem=STREAMING) as writer:
        writer.append(VOLUME)
    asyncio.run(a.async_array.resize((14, 12, 16), delete_outside_chunks=False))
    same(a[...], np.pad(VOLUME, [(0, 1), (0, 2), (0, 2)], constant_values=-1))


def test_text_scalars_and_other_arrays(tmp_path):
    text = zarr.create_array(MemoryStore(), shape=(0,), dtype=str, chunks=(2,), shards=(8,))
    with text.writer(max_mem=100) as writer:
        for word in ["one", "by", "one", "they", "come", "in", "here", "and", "stay", "put"]:
            writer.append(word)
        writer[[0, 2]] = ["two", "two"]
    assert " ".join(text[...]) == "two by two they come in here and stay put"
    scalar = zarr.create_array(MemoryStore(), shape=(), dtype="f4")
    with scalar.writer() as writer:
        writer[...] = 2.5
    assert scalar[()] == 2.5
    with (
        ZipStore(tmp_path / "a.zip", mode="w") as store,
        empty(store, **SHARDED).writer(max_mem=STREAMING) as writer,
    ):
        writer.append(zarr.create_array(MemoryStore(), data=VOLUME))
    same(read(tmp_path / "a.zip"), VOLUME)


def test_frames_from_a_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    fake_cupy.reset()
    a = empty(MemoryStore(), 1, **CHUNKED)
    with a.writer() as writer:
        writer[0] = fake_cupy.asarray(VOLUME[0])
        writer.append(fake_cupy.asarray(VOLUME[1]))
    same(a[...], VOLUME[:2])


def test_streamed_shards_reach_a_bucket_once(s3):
    a = empty(f"{s3.url}/a", storage_options=s3.options, **SHARDED)
    with a.writer(max_mem=STREAMING) as writer:
        writer.append(VOLUME[:7])
    puts = Counter(r.key for r in s3.take_requests() if r.method == "PUT" and "/c/" in r.key)
    assert list(puts.values()) == [1] * 8
    same(a[...], VOLUME[:7])


def test_a_streamed_shard_that_is_too_large_for_one_put_goes_in_parts(s3):
    a = zarr.create_array(
        f"{s3.url}/a",
        storage_options=s3.options,
        shape=(0, 1 << 20),
        dtype="u1",
        chunks=(1, 1 << 20),
        shards=(9, 1 << 20),
        compressors=None,
    )
    getattr(a.store, "_store", a.store)._backend.largest_put = 1 << 20
    with a.writer(max_mem="2MiB") as writer:
        for z in range(9):
            writer.append(np.full(1 << 20, z + 1, "u1"))
    assert any("partNumber" in request.query for request in s3.take_requests())
    assert a[:, -1].tolist() == list(range(1, 10))


@pytest.mark.parametrize("wrapped", [False, True])
def test_an_async_writer_uses_the_callers_loop(tmp_path, wrapped):
    loops = set()

    class Noting(HookedStore):
        async def before(self, operation, key):
            loops.add(asyncio.get_running_loop())

    a = empty(Noting(LocalStore(tmp_path)) if wrapped else tmp_path, **SHARDED).async_array

    async def main():
        loops.clear()
        async with a.writer(max_mem=STREAMING) as writer:
            await asyncio.gather(*[writer.append(frame) for frame in VOLUME[:12]])
            await writer.flush()
            same(await a.getitem(...), VOLUME[:12])
            await writer.append(VOLUME[0])
            await writer.setitem(-1, VOLUME[12])
        await writer.close()
        assert loops == ({asyncio.get_running_loop()} if wrapped else set())

    with zarr.config.set({"threading.max_workers": 1}):
        asyncio.run(main())
    same(read(tmp_path), VOLUME)


def test_bad_frames_are_refused_at_once_and_change_nothing(tmp_path):
    a = empty(tmp_path, 1, **CHUNKED)
    with a.writer() as writer:
        for error, match, frame in [
            (ValueError, "must have the shape", VOLUME[0].T),
            (ValueError, "must have the shape", 5),
            (ValueError, "does not fit", VOLUME[0] / 2),
            (ValueError, "does not fit", VOLUME[0].astype("i8") << 32),
            (ValueError, "masked", np.ma.masked_equal(VOLUME[0], 1)),
        ]:
            with pytest.raises(error, match=match):
                writer.append(frame)
        with pytest.raises(ValueError, match="axis 3"):
            writer.append(VOLUME[0], axis=3)
        with pytest.raises(IndexError):
            writer[1] = 0
        writer[0] = VOLUME[0].astype("i8")
        writer.append(VOLUME[1].tolist())
    same(a[...], VOLUME[:2])
    with pytest.raises(ValueError, match="closed"):
        writer.append(VOLUME[0])
    with pytest.raises(ValueError, match="max_mem"):
        a.writer(max_mem="plenty")
    with pytest.raises(ValueError, match="read-only"):
        zarr.open_array(tmp_path, mode="r").writer()


@WAYS
def test_a_failure_is_raised_at_the_next_call_and_says_what_is_safe(layout, max_mem):
    store = CountingStore(MemoryStore())
    writer = empty(store, **layout).writer(max_mem=max_mem)
    writer.append(VOLUME[:5])
    writer.flush()
    store.is_full = True
    with pytest.raises(OSError, match="No space") as failure, writer:
        eventually(lambda: writer.append(VOLUME[5]))
    assert "the first 5 are stored" in failure.value.__notes__[-1]
    same(read(store), VOLUME[:5])


@WAYS
def test_a_replaced_or_cut_array_is_not_written_to(tmp_path, layout, max_mem):
    with pytest.raises(StaleArrayError), empty(tmp_path, 4, **layout).writer(max_mem=max_mem) as writer:
        writer[0] = 1
        zarr.create_array(tmp_path, shape=(4, 10, 14), dtype="f4", overwrite=True)
    assert not read(tmp_path).any()
    a = empty(tmp_path, 4, overwrite=True, **layout)
    with pytest.raises(StaleArrayError), a.writer(max_mem=max_mem) as writer:
        writer[3] = 1
        a.resize((2, 10, 14))


def test_a_damaged_shard_is_named_and_left_alone(tmp_path):
    a = zarr.create_array(tmp_path, data=VOLUME[:3], **SHARDED)
    (tmp_path / "c/0/0/0").write_bytes(b"damaged")
    with pytest.raises(CorruptChunkError, match="c/0/0/0"), a.writer(max_mem=STREAMING) as writer:
        writer.append(VOLUME[3])
    assert (tmp_path / "c/0/0/0").read_bytes() == b"damaged" and zarr.open_array(tmp_path).shape[0] == 3


@pytest.mark.parametrize("appends", [True, False])
def test_ctrl_c_at_any_line_keeps_all_that_was_taken(appends):
    def interrupt_after(lines):
        def trace(frame, event, _):
            nonlocal lines
            # The interpreter never raises Ctrl-C between a lock's last use and its release, as a trace can.
            if (
                "nodes/writer" not in frame.f_code.co_filename.replace("\\", "/")
                or frame.f_code.co_name == "call"
            ):
                return None
            if event == "line" and (lines := lines - 1) == 0:
                raise KeyboardInterrupt
            return trace

        return trace

    values, tracer = VOLUME[:4, :4, :4], sys.gettrace()
    for lines in range(1, 1000, 2):
        a = zarr.create_array(
            MemoryStore(), shape=(0 if appends else 4, 4, 4), dtype="i4", chunks=(2, 4, 4), shards=(4, 4, 4)
        )
        with a.writer(max_mem=300) as writer:
            give = (
                (lambda z: writer.append(values[z]))
                if appends
                else (lambda z: writer.__setitem__(z, values[z]))
            )
            give(0)
            sys.settrace(interrupt_after(lines))
            try:
                give(1)
                give(2)
                break
            except KeyboardInterrupt:
                pass
            finally:
                sys.settrace(tracer)
            for z in range(writer.shape[0] if appends else 1, 4):
                give(z)
        same(a[...], values)
    assert 20 < lines < 999


def test_ctrl_c_at_any_line_while_a_writer_is_made_leaves_no_thread():
    def trace(frame, event, _):
        nonlocal left
        if not frame.f_code.co_filename.endswith(("writer.py", "background.py", "threads.py", "shutdown.py")):
            return None
        if event == "line" and (left := left - 1) == 0:
            raise KeyboardInterrupt
        return trace

    a, tracer = empty(MemoryStore(), **CHUNKED), sys.gettrace()
    for lines in range(1, 200):
        left, writer = lines, None
        sys.settrace(trace)
        with contextlib.suppress(KeyboardInterrupt):
            writer = a.writer()
        sys.settrace(tracer)
        if writer is not None:
            break
    writer.close()
    gc.collect()
    eventually(lambda: not any(thread.name == "zarr-writer" for thread in threading.enumerate()))
    assert lines > 20


def test_a_writer_that_is_dropped_stores_its_frames_and_warns(tmp_path):
    writer = empty(tmp_path, **CHUNKED).writer()
    writer.append(VOLUME[0])
    with pytest.warns(ZarrUserWarning, match="never closed"):
        del writer
        gc.collect()
    eventually(lambda: not any(thread.name == "zarr-writer" for thread in threading.enumerate()))
    same(read(tmp_path), VOLUME[:1])


def test_a_program_that_ends_without_closing_stores_its_frames_and_warns(tmp_path):
    empty(tmp_path, **SHARDED)
    assert "never closed" in run_script(tmp_path, "w.append(np.ones((3, 10, 14), 'i4'))").stderr
    same(read(tmp_path), np.ones((3, 10, 14)))


def test_after_a_kill_a_new_writer_carries_on(tmp_path):
    empty(tmp_path, **SHARDED)
    code = """
w.append(np.ones((7, 10, 14), 'i4'))
w.flush()
w.append(np.full((3, 10, 14), 9, 'i4'))
w._state.background.wait_until_idle()
os.kill(os.getpid(), 9)"""
    assert run_script(tmp_path, code).returncode == KILLED and not leftovers(tmp_path)
    same(read(tmp_path), np.ones((7, 10, 14)))
    with zarr.open_array(tmp_path).writer(max_mem=STREAMING) as writer:
        writer.append(VOLUME[7:])
    assert not leftovers(tmp_path)
    same(read(tmp_path), np.concatenate([np.ones((7, 10, 14)), VOLUME[7:]]))
