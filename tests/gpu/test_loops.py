"""`read_many`, `read_ahead` and `batches` to a device."""

import numpy as np
import pytest

import zarr
from zarr.api import asynchronous

DATA = np.arange(12 * 10, dtype="i4").reshape(12, 10) + 1
KEYS = [np.s_[2:9, ::-3], 4, ([1, 7], [2, 2]), (3, 3), np.s_[5:5]]


@pytest.fixture(params=[{}, {"zarr_format": 2, "order": "F", "dtype": ">i4"}], ids=["C", "F, big-endian"])
def array(request):
    array = zarr.create_array({}, shape=DATA.shape, chunks=(3, 4), **{"dtype": "i4", **request.param})
    array[...] = DATA
    return array


def check(cp, results, expected):
    assert len(results) == len(expected)
    for got, values in zip(results, expected):
        assert isinstance(got, cp.ndarray)
        np.testing.assert_array_equal(got.get(), values, strict=True)


@pytest.mark.parametrize("method", ["read_many", "read_ahead"])
def test_selections(cp, either_path, array, method):
    check(cp, list(getattr(array, method)(KEYS, device="cuda")), [DATA[key] for key in KEYS])


def test_read_many_fills_a_batch(cp, array):
    out = cp.empty((3, 2, 10), "i4")
    assert array.read_many([np.s_[n : n + 2] for n in range(3)], out) is out
    check(cp, [out], [np.stack([DATA[n : n + 2] for n in range(3)])])


@pytest.mark.filterwarnings("ignore:A batch takes its rows from only")
def test_batches(cp, array):
    source, options = {"x": array, "row": np.arange(12)}, {"shuffle": True, "seed": 0, "max_mem": 400}
    rows = [batch["row"] for batch in zarr.batches(source, 5, **options)]
    epoch = list(zarr.batches(source, 5, device="cuda", **options))
    check(cp, [batch["row"] for batch in epoch], rows)
    check(cp, [batch["x"] for batch in epoch], [DATA[some] for some in rows])


async def test_the_asynchronous_forms(cp, array):
    a, expected = array.async_array, [DATA[key] for key in KEYS]
    check(cp, await a.read_many(KEYS, device="cuda"), expected)
    check(cp, [part async for part in a.read_ahead(KEYS, device="cuda")], expected)
    check(cp, [batch async for batch in asynchronous.batches(a, 7, device="cuda")], [DATA[:7], DATA[7:]])


def test_the_default_memory_is_that_at_the_call(cp, array):
    with zarr.config.enable_gpu():
        on_device, on_host = zarr.batches(array, 12), array.read_ahead([0], device="cpu")
        assert isinstance(next(on_host), np.ndarray)
    check(cp, list(on_device), [DATA])


def test_results_go_to_the_named_device_on_the_consumers_stream(machine, array):
    import cupy

    loops = [array.read_ahead([0], device=1), zarr.batches(array, 12, device="cuda:1")]
    with cupy.cuda.Device(1), cupy.cuda.Stream() as stream:
        results = [*map(next, loops), *array.read_many([0], device=1)]
    assert [(got.device.id, got.allocated_on) for got in results] == [(1, stream)] * 3
    assert [transfer.stream for transfer in machine.transfers] == [stream] * 3
    assert not stream.pending


def test_what_a_device_cannot_hold_is_refused_by_name(cp):
    names = zarr.create_array({}, data=np.array(["a", "b"], "T"))
    with pytest.raises(TypeError, match=r"source\['name'\]: GPU memory"):
        zarr.batches({"name": names}, 1, device="cuda")
    with pytest.raises(TypeError, match="Selection 0: GPU memory"):
        next(names.read_ahead([0], device="cuda"))
    with pytest.raises(TypeError, match="Selection 0: GPU memory"):
        names.read_many([0], device="cuda")
