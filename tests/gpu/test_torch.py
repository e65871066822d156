"""PyTorch's tensors on a real device."""

import numpy as np
import pytest

import zarr
from zarr.testing.utils import has_cupy

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not has_cupy(), reason="needs CuPy and a CUDA device")]

DATA = np.arange(12 * 10, dtype="f4").reshape(12, 10)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a build of PyTorch for CUDA")
    return torch


@pytest.fixture
def array():
    return zarr.create_array({}, data=DATA, chunks=(3, 4))


def keep_busy(torch):
    """Put some tens of milliseconds of work on the current stream."""
    square = torch.ones((4096, 4096), device="cuda")
    for _ in range(20):
        square @ square


def test_a_result_becomes_a_tensor_without_a_copy(torch, either_path, array):
    result = array.read(device="cuda")
    tensor = torch.from_dlpack(result)
    assert tensor.data_ptr() == result.data.ptr
    np.testing.assert_array_equal(tensor.cpu().numpy(), DATA, strict=True)


def test_out_may_be_a_tensor_strided_or_of_another_type(torch, either_path, array):
    for out in (torch.empty((12, 10), device="cuda"), torch.empty((10, 12), device="cuda").double().T):
        assert array.read(out=out) is out
        np.testing.assert_array_equal(out.cpu().numpy(), DATA)


def test_out_is_filled_after_the_work_on_its_stream(torch, either_path, array):
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy(torch)
        out = torch.zeros((12, 10), device="cuda")
        array.read(out=out)
        np.testing.assert_array_equal(out.cpu().numpy(), DATA)


def test_a_tensor_is_assigned_after_the_work_on_its_stream(torch, array):
    tensor = torch.tensor(DATA, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        keep_busy(torch)
        array[...] = tensor.neg_()
    np.testing.assert_array_equal(array[...], -DATA)


def test_a_tensor_can_start_an_array_and_be_appended(torch):
    tensor = torch.tensor(DATA, device="cuda")
    array = zarr.create_array({}, data=tensor)
    array.append(tensor[::2])
    np.testing.assert_array_equal(array[...], np.concatenate([DATA, DATA[::2]]), strict=True)
