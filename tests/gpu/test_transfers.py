"""What crosses the bus, when and on which stream. Only the stand-in can tell."""

import subprocess
import sys

import numpy as np
import pytest
from support import fake_cupy
from support.layouts import AwaitedStore

import zarr
from zarr.engine import device
from zarr.errors import CorruptChunkError
from zarr.storage import MemoryStore

DATA = np.arange(64 * 64, dtype="i4").reshape(64, 64)


@pytest.fixture
def staged(machine):
    with zarr.config.set({"gpu.staged_reads": True, "gpu.staging_bytes": DATA.nbytes // 4}):
        yield


def filled(store=None, chunks=(4, 4), **options):
    with zarr.config.set({"array.rectilinear_chunks": True}):
        return zarr.create_array(
            MemoryStore() if store is None else store, data=DATA, chunks=chunks, **options
        )


def test_by_default_there_is_one_copy_each_way(machine):
    array = filled(shards=(16, 16))
    result = array.read(device="cuda")
    assert not fake_cupy.unfinished()
    array[...] = result
    assert [t[:2] for t in machine.transfers] == [("up", DATA.nbytes), ("down", DATA.nbytes)]


@pytest.mark.parametrize(
    "layout", [{}, {"shards": (64, 64)}, {"chunks": (64, 2)}, {"chunks": [[1, 3] * 16, [3, 5] * 8]}]
)
def test_staging_makes_a_few_large_copies_from_two_pinned_buffers(machine, staged, layout):
    result = filled(**layout).read(device="cuda")
    assert not fake_cupy.unfinished()
    assert [t[:3] for t in machine.transfers] == [("up", DATA.nbytes // 4, True)] * 4
    assert [block.size for block in machine.pinned] == [DATA.nbytes // 4] * 2
    np.testing.assert_array_equal(result.get(), DATA)


def test_chunks_are_fetched_once_and_while_the_last_copy_is_under_way(machine, staged):
    class Watched(MemoryStore):
        async def get(self, key, prototype=None, byte_range=None):
            seen.append((key, fake_cupy.unfinished()))
            return await super().get(key, prototype, byte_range)

    seen = []
    array = filled(Watched(), chunks=(5, 32))
    seen.clear()
    np.testing.assert_array_equal(array.read(np.s_[3:], device="cuda").get(), DATA[3:])
    assert sorted(key for key, _ in seen) == sorted(array.iter_chunk_keys())
    assert all(copies == 1 for key, copies in seen if int(key.split("/")[1]) >= 3)


def test_the_stand_in_notices_a_buffer_that_is_reused_too_early(staged, monkeypatch):
    monkeypatch.setattr(device._Stage, "wait", lambda _: None)
    assert not np.array_equal(filled().read(device="cuda").get(), DATA)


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
    with zarr.config.set({"gpu.staging_bytes": "1MB"}), pytest.raises(ValueError, match="gpu.staging_bytes"):
        array.read(device="cuda")
    machine.free = 100
    with pytest.raises(MemoryError, match="too little free memory. Read less") as full:
        array.read(device="cuda")
    assert len(full.value.__notes__) == 1
    machine.devices = 0
    with pytest.raises(RuntimeError, match="cudaErrorNoDevice.*nvidia-smi"):
        array.read(device="cuda")
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(ImportError, match="pip install cupy-cuda12x"):
        array.read(device="cuda")


def test_host_work_never_imports_cupy(tmp_path):
    (tmp_path / "cupy.py").write_text("raise SystemExit('CuPy was imported')")
    code = "import zarr.buffer.gpu; zarr.storage.GpuMemoryStore; a = zarr.zeros(2); a[:] = 1; a.read()"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
