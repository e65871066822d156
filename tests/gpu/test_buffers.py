import os
import subprocess
import sys

import numpy as np
import pytest

import zarr
from zarr.abc import buffer as base
from zarr.buffer import cpu, gpu
from zarr.registry import fully_qualified_name, register_buffer, register_ndbuffer
from zarr.storage import GpuMemoryStore
from zarr.testing.buffer import (
    NDBufferUsingTestNDArrayLike,
    StoreExpectingTestBuffer,
    TestBuffer,
    TestNDArrayLike,
)


def test_bytes_on_the_device(cp):
    buffer = gpu.Buffer.create_zero_length() + gpu.Buffer.from_bytes(b"abc") + cpu.Buffer.from_bytes(b"de")
    buffer[1:3] = cpu.Buffer.from_bytes(b"XY")
    assert isinstance(buffer[1:].as_array_like(), cp.ndarray)
    assert buffer[1:].to_bytes() == b"XYde"
    assert gpu.Buffer.from_buffer(buffer).as_array_like() is buffer.as_array_like()
    assert cpu.Buffer.from_buffer(buffer) == buffer
    with pytest.raises(ValueError, match="1-d bytes"):
        gpu.Buffer(np.zeros(2, "i4"))


def test_arrays_on_the_device(cp):
    buffer = gpu.NDBuffer.create(shape=[2, 3], dtype=">i2", order="F", fill_value=7)
    buffer[0] = np.arange(3)
    buffer[1, 1:] = gpu.NDBuffer.create(shape=(2,), dtype="i2")
    assert isinstance(buffer.as_ndarray_like(), cp.ndarray)
    np.testing.assert_array_equal(buffer.as_numpy_array(), np.int16([[0, 1, 2], [7, 0, 0]]), strict=True)
    assert buffer[0, 2].as_scalar() == 2
    strided = np.arange(12, dtype=">f4").reshape(3, 4)[::-1, ::2]
    np.testing.assert_array_equal(gpu.NDBuffer.from_numpy_array(strided).as_numpy_array(), strided)
    with pytest.raises(TypeError, match="not <U1"):
        gpu.NDBuffer.from_numpy_array(["a"])


async def test_the_gpu_store_keeps_its_values_on_the_device(cp):
    given = {"a": cpu.Buffer.from_bytes(b"one")}
    store = GpuMemoryStore.from_dict(given)
    await store.set("b", cpu.Buffer.from_bytes(b"two"))
    assert {type(value) for value in store._store_dict.values()} == {gpu.Buffer}
    assert list(given) == ["a"] and await store.getsize("a") == 3
    reader = store.with_read_only(True)
    assert (await reader.get("b", cpu.buffer_prototype)).to_bytes() == b"two"
    assert repr(reader) == f"GpuMemoryStore('gpumemory://{id(store._store_dict)}')"


def test_a_subclass_of_the_gpu_buffer_makes_the_result(cp, either_path):
    class Counted(gpu.NDBuffer):
        @classmethod
        def empty(cls, shape, dtype, order="C"):
            made.append(buffer := super().empty(shape, dtype, order))
            return buffer

    made = []
    result = zarr.ones(4).get_basic_selection(prototype=base.BufferPrototype(cpu.Buffer, Counted))
    assert [buffer.as_ndarray_like() is result for buffer in made] == [True]
    assert result.get().tolist() == [1] * 4


def test_a_buffer_for_other_memory_is_filled_from_the_host():
    class Elsewhere(base.NDBuffer):
        @classmethod
        def from_numpy_array(cls, array_like):
            return cls(array_like.tolist())

    assert zarr.ones(2).get_basic_selection(prototype=base.BufferPrototype(cpu.Buffer, Elsewhere)) == [1, 1]


def test_registered_classes_become_the_default():
    register_buffer(TestBuffer)
    register_ndbuffer(NDBufferUsingTestNDArrayLike, "my.arrays")
    with zarr.config.set({"buffer": fully_qualified_name(TestBuffer), "ndbuffer": "my.arrays"}):
        array = zarr.create_array(StoreExpectingTestBuffer(), data=np.arange(6), chunks=(4,))
        array[3] = 9
        result = array[:]
    assert isinstance(result, TestNDArrayLike) and result.tolist() == [0, 1, 2, 9, 4, 5]
    with zarr.config.set({"ndbuffer": "nobody.Arrays"}), pytest.raises(ValueError, match="nobody.Arrays"):
        array[:]


def test_classes_come_from_entry_points(tmp_path):
    (tmp_path / "plug.py").write_text(
        "import numpy, zarr.buffer.cpu as cpu\n"
        "class Bytes(cpu.Buffer): pass\n"
        "class Values(cpu.NDBuffer):\n"
        "    empty = classmethod(lambda cls, *args: cls(numpy.empty(*args).view(numpy.recarray)))\n"
    )
    (folder := tmp_path / "plug-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: plug\nVersion: 1\n")
    (folder / "entry_points.txt").write_text(
        "[zarr]\nbuffer = plug:Bytes\n[zarr.ndbuffer]\nany = plug:Values\n"
    )
    code = (
        "import zarr; values = zarr.ones(2)[:]\n"
        "print(zarr.buffer.default_buffer_prototype().buffer.__name__, type(values).__name__, values.sum())"
    )
    settings = {**os.environ, "ZARR_BUFFER": "plug.Bytes", "ZARR_NDBUFFER": "plug.Values"}
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=settings, text=True)
    assert output.split() == ["Bytes", "recarray", "2.0"]
