"""What crosses the bus, when and on which stream. Only the stand-in can tell."""

import asyncio
import subprocess
import sys
import threading

import numpy as np
import pytest
from support import fake_cupy
from support.layouts import AwaitedStore

import zarr
from zarr.buffer import cuda
from zarr.codecs import ZstdCodec
from zarr.errors import ChunkNotFoundError, CorruptChunkError
from zarr.storage import MemoryStore

DATA = np.arange(64 * 64, dtype="i4").reshape(64, 64)


@pytest.fixture
def staged(machine, monkeypatch):
    monkeypatch.setattr("zarr.engine.batching.BATCH_BYTES", DATA.nbytes // 4)
    with zarr.config.set(
        {"gpu.staged_reads": True, "gpu.staging_bytes": DATA.nbytes // 4, "threading.max_workers": 2}
    ):
        yield


def filled(store=None, chunks=(4, 4), **options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        return zarr.create_array(
            MemoryStore() if store is None else store, data=DATA, chunks=chunks, **options
        )


def test_a_small_array_takes_one_copy_each_way(machine):
    array = filled(shards=(16, 16))
    with zarr.config.set({"gpu.staged_reads": True}):
        result = array.read(device="cuda")
    assert not fake_cupy.unfinished()
    array[...] = result
    assert [t[:2] for t in machine.transfers] == [("up", DATA.nbytes), ("down", DATA.nbytes)]
    assert not machine.pinned


def test_a_larger_one_is_staged_if_that_is_switched_on(machine):
    array = zarr.ones((1024, 256), chunks=(256, 256), dtype="i4")
    with zarr.config.set({"gpu.staged_reads": True}):
        array.read(device="cuda")
    array.read(device="cuda")
    *pieces, whole = [t[:3] for t in machine.transfers]
    assert {t[2] for t in pieces} == {True} and sum(t[1] for t in pieces) == 1 << 20
    assert whole == ("up", 1 << 20, False)


@pytest.mark.parametrize("layout", [{}, {"shards": (64, 64)}, {"chunks": (64, 2)}])
def test_staging_makes_a_few_large_copies_from_pinned_buffers(machine, staged, layout):
    result = filled(**layout).read(device="cuda")
    assert not fake_cupy.unfinished()
    assert [t[:3] for t in machine.transfers] == [("up", DATA.nbytes // 4, True)] * 4
    assert sum(block.size for block in machine.pinned) <= DATA.nbytes // 2
    np.testing.assert_array_equal(result.get(), DATA)


@pytest.mark.parametrize("workers", [1, 3, 8])
@pytest.mark.parametrize("chunks", [(1, 16), (16, 64), (64, 64)])
def test_pinned_memory_is_bounded_whatever_the_workers_and_the_chunks(machine, staged, workers, chunks):
    with zarr.config.set({"threading.max_workers": workers}):
        np.testing.assert_array_equal(filled(chunks=chunks).read(device="cuda").get(), DATA)
    assert sum(block.size for block in machine.pinned) <= DATA.nbytes // 2


def test_all_workers_decode_at_once(machine, staged, monkeypatch):
    data = np.repeat(DATA, 256, axis=1)
    array = zarr.create_array({}, data=data, chunks=(16, data.shape[1]))
    together, decode = threading.Barrier(4, timeout=20), ZstdCodec.decode_exact
    monkeypatch.setattr(ZstdCodec, "decode_exact", lambda *given: (together.wait(), decode(*given))[1])
    with zarr.config.set({"threading.max_workers": 4, "gpu.staging_bytes": 512 << 10}):
        np.testing.assert_array_equal(array.read(device="cuda").get(), data)
    assert len(machine.pinned) == 1 and not together.broken


def test_a_stream_that_was_chosen_without_a_block_stays_chosen(machine, either_path):
    stream = fake_cupy.Stream().use()
    try:
        assert filled().read(device="cuda").allocated_on is stream is fake_cupy.get_current_stream()
    finally:
        machine.null_streams[0].use()


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
def test_a_shard_that_is_replaced_during_a_read_is_not_mixed(staged, monkeypatch, store):
    array, copy = filled(store(values := {}), shards=(64, 64)), cuda.Queue.copy
    filled(newer := {}, shards=(64, 64))[...] = -DATA
    monkeypatch.setattr(cuda.Queue, "copy", lambda *given: (copy(*given), values.update(newer)))
    assert array.read(device="cuda").get().tolist() in (DATA.tolist(), (-DATA).tolist())
    np.testing.assert_array_equal(array[...], -DATA)


def test_a_large_shard_may_be_damaged_or_absent(staged):
    array = filled(values := {}, shards=(64, 64), fill_value=7)
    values["c/0/0"] = values["c/0/0"][:-3]
    with pytest.raises(CorruptChunkError, match="c/0/0"):
        array.read(device="cuda")
    del values["c/0/0"]
    np.testing.assert_array_equal(array.read(device="cuda").get(), np.full_like(DATA, 7))
    with pytest.raises(ChunkNotFoundError, match="c/0/0"):
        array.with_config({"read_missing_chunks": False}).read(device="cuda")


def test_the_stand_in_notices_a_buffer_that_is_reused_too_early(staged, monkeypatch):
    monkeypatch.setattr(cuda.Queue, "copy", cuda.Queue.start_copy)
    assert not np.array_equal(filled().read(device="cuda").get(), DATA)


def test_no_copy_outlives_ctrl_c(machine, staged, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(fake_cupy.Stream, "record", interrupt)
    with pytest.raises(KeyboardInterrupt):
        filled().read(device="cuda")
    assert machine.transfers and not fake_cupy.unfinished()


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
async def test_no_copy_outlives_a_cancelled_read(machine, staged, monkeypatch, store):
    def start_and_cancel(*given):
        event = start(*given)
        loop.call_soon_threadsafe(task.cancel)
        # The second callback runs after the task has seen the cancellation.
        loop.call_soon_threadsafe(loop.call_later, 0.05, cancelled.set)
        assert cancelled.wait(20)
        return event

    array, start = filled(store()), cuda.Queue.start_copy
    loop, cancelled = asyncio.get_running_loop(), threading.Event()
    monkeypatch.setattr(cuda.Queue, "start_copy", start_and_cancel)
    task = asyncio.ensure_future(array.async_array.read(device="cuda"))
    with pytest.raises(asyncio.CancelledError):
        await task
    assert 0 < len(machine.transfers) < 4 and not fake_cupy.unfinished()


def test_work_on_a_per_thread_default_stream_is_waited_for(machine):
    with fake_cupy.Stream() as stream:
        stream.ptr = 2
        fake_cupy.empty((1,), "i4").fill(1)
        cuda.Queue()
    assert not fake_cupy.unfinished()


def test_no_copy_outlives_a_failed_read(machine, staged):
    array = filled(values := {})
    values["c/9/0"] = values["c/9/0"][:-3]
    with pytest.raises(CorruptChunkError, match="c/9/0"):
        array.read(device="cuda")
    assert machine.transfers and not fake_cupy.unfinished()


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
@pytest.mark.parametrize("read", [lambda a: a[:], lambda a: a.oindex[:], lambda a: a.read(device="cuda")])
def test_the_callers_device_and_stream_are_used_on_every_thread(machine, either_path, store, read):
    array = filled(store(), chunks=(32, 32))
    with zarr.config.enable_gpu(), fake_cupy.Device(1), fake_cupy.Stream() as stream:
        result = read(array)
    assert (result.device.id, result.allocated_on) == (1, stream)
    assert {transfer.stream for transfer in machine.transfers} == {stream}


@pytest.mark.parametrize("name", ["cuda:1", 1, fake_cupy.Device(1)])
def test_a_device_can_be_named(machine, name):
    array = filled(AwaitedStore(), chunks=(32, 32))
    result = array.read(device=name)
    assert (result.device.id, fake_cupy.Device().id) == (1, 0)
    array[...] = result[::-1]
    np.testing.assert_array_equal(array.read(out=result).get(), DATA[::-1])


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:x", "cuda:2", -1, 1.5])
def test_a_wrong_device_is_refused(machine, name):
    with pytest.raises(ValueError, match="device must be|no CUDA device"):
        zarr.zeros(2).read(device=name)


def test_what_is_missing_is_named(machine, staged, monkeypatch):
    array = filled()
    with zarr.config.set({"gpu.staging_bytes": "much"}), pytest.raises(ValueError, match="gpu.staging_bytes"):
        array.read(device="cuda")
    machine.free = 100
    with pytest.raises(MemoryError, match="too little free memory. Read less") as full:
        array.read(device="cuda")
    assert len(full.value.__notes__) == 1
    machine.devices = 0
    with pytest.raises(RuntimeError, match="cudaErrorNoDevice.*nvidia-smi"):
        array.read(device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match=r"pip install 'cupy-cuda12x\[ctk\]'"):
        array.read(device="cuda")


def test_host_work_never_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    code = "import zarr.buffer.gpu; zarr.storage.GpuMemoryStore; a = zarr.zeros(2); a[:] = 1; a.read()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
