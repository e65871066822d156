import numpy as np
import pytest

import zarr
from zarr.abc.buffer import BufferPrototype
from zarr.buffer import cpu
from zarr.testing import assert_bytes_equal, buffer, utils


def test_bytes_are_compared_whatever_holds_them():
    assert_bytes_equal(cpu.Buffer.from_bytes(b"1"), b"1")
    for other in (b"2", None):
        with pytest.raises(AssertionError):
            assert_bytes_equal(cpu.Buffer.from_bytes(b"1"), other)


def test_a_gpu_test_is_marked_and_skipped_without_a_device():
    def check():
        pass

    skip, gpu = utils.gpu_test(check).pytestmark
    assert (skip.args, gpu.name) == ((not utils.has_cupy(),), "gpu")


def test_the_expecting_store_takes_only_its_own_buffers():
    prototype = BufferPrototype(buffer.TestBuffer, buffer.NDBufferUsingTestNDArrayLike)
    array = zarr.create_array(buffer.StoreExpectingTestBuffer(), shape=(4,), chunks=(2,), dtype="i4")
    array.set_basic_selection(slice(None), np.arange(1, 5), prototype=prototype)
    values = array.get_basic_selection(slice(None), prototype=prototype)
    assert (type(values), values.tolist()) == (buffer.TestNDArrayLike, [1, 2, 3, 4])
    with pytest.raises(AssertionError, match="c/0"):
        array[0]
