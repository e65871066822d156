"""Values to and from the device. Each test runs on the stand-in, and on CuPy where there is a GPU."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from support.layouts import AwaitedStore, arrays, quick

import zarr
from zarr.buffer import cpu, gpu
from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec
from zarr.storage import CacheStore, GpuMemoryStore, LocalStore, MemoryStore, WrapperStore, ZipStore

DATA = np.arange(12 * 10, dtype="i4").reshape(12, 10)
MASK = DATA % 7 == 0


def filled(store=None, **options):
    return zarr.create_array(MemoryStore() if store is None else store, data=DATA, chunks=(3, 4), **options)


def check(cp, result, expected):
    assert isinstance(result, cp.ndarray)
    expected = np.asarray(expected)
    np.testing.assert_array_equal(
        result.get(), expected.astype(expected.dtype.newbyteorder("=")), strict=True
    )


class OnlyInterface:
    def __init__(self, array, read_only=False):
        self.array, interface = array, array.__cuda_array_interface__
        self.__cuda_array_interface__ = {**interface, "data": (interface["data"][0], read_only)}


class OnlyDLPack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Tensor(OnlyInterface):
    def __array__(self, *_, **__):
        raise TypeError("Copy it to the host first.")


@quick(60)
@given(data=st.data())
def test_any_layout_and_basic_selection_reads_as_in_numpy(cp, either_path, data):
    array, model = data.draw(arrays())
    key = data.draw(st.just(...) | hnp.basic_indices(model.shape, allow_newaxis=True))
    check(cp, array.read(key, device="cuda"), model[key])


@pytest.mark.parametrize("shards", [None, (6, 8)])
@pytest.mark.parametrize(
    ("kind", "key", "in_numpy"),
    [
        ("basic", np.s_[1:11, 9:0:-2], np.s_[1:11, 9:0:-2]),
        ("basic", (2, 3), (2, 3)),
        ("basic", np.s_[4:4], np.s_[4:4]),
        ("orthogonal", ([7, 0, 3], [9, 1]), np.ix_([7, 0, 3], [9, 1])),
        ("coordinate", ([7, 0, 3], [9, 1, 1]), ([7, 0, 3], [9, 1, 1])),
        ("mask", MASK, MASK),
        ("block", np.s_[:, :], np.s_[:, :]),
    ],
)
def test_each_kind_of_selection_takes_a_prototype_and_out(cp, either_path, shards, kind, key, in_numpy):
    array, expected = filled(shards=shards), np.asarray(DATA[in_numpy])
    get, put = (getattr(array, f"{verb}_{kind}_selection") for verb in ("get", "set"))
    check(cp, get(key, prototype=gpu.buffer_prototype), expected)
    assert isinstance(get(key), np.ndarray | np.generic)

    out = gpu.NDBuffer.empty(expected.shape, "i4")
    assert get(key, out=out) is out.as_ndarray_like()
    check(cp, out.as_ndarray_like(), expected)

    put(key, cp.asarray(np.asarray(-expected)), prototype=gpu.buffer_prototype)
    model = DATA.copy()
    model[in_numpy] = -expected
    np.testing.assert_array_equal(array[...], model)


STORES = {
    "local": LocalStore,
    "zip": lambda path: ZipStore(path / "a.zip", mode="w"),
    "gpu": lambda _: GpuMemoryStore(),
    "awaited": lambda _: AwaitedStore(),
    "wrapper": lambda _: WrapperStore(MemoryStore()),
    "cache": lambda _: CacheStore(AwaitedStore(), cache_store=MemoryStore()),
}


@pytest.mark.parametrize("name", STORES)
async def test_each_store_serves_both_kinds_of_memory(cp, either_path, tmp_path, name):
    with STORES[name](tmp_path) as store:
        array = zarr.create_array(store, data=cp.asarray(DATA), chunks=(3, 4), shards=(6, 8))
        check(cp, array.read(device="cuda"), DATA)
        check(cp, await array.async_array.read(np.s_[2:], device="cuda"), DATA[2:])
        check(cp, await array.async_array.getitem([1, 5], prototype=gpu.buffer_prototype), DATA[[1, 5]])
        await store.set("key", gpu.Buffer.from_bytes(b"abcdef"))
        for prototype in (cpu.buffer_prototype, gpu.buffer_prototype):
            ranges = [("key", None), ("key", zarr.abc.store.RangeByteRequest(1, 3))]
            found = [await store.get("key", prototype), *await store.get_many(ranges, prototype)]
            assert [type(value) for value in found] == [prototype.buffer] * 3
            assert [value.to_bytes() for value in found] == [b"abcdef", b"abcdef", b"bc"]


def test_http(cp, either_path, http):
    filled(http.root, shards=(6, 8))
    check(cp, zarr.open_array(http.url, mode="r").read(device="cuda"), DATA)


def test_s3(cp, either_path, s3):
    array = zarr.create_array(s3.url, data=cp.asarray(DATA), chunks=(6, 10), storage_options=s3.options)
    check(cp, array.read(device="cuda"), DATA)


@pytest.mark.parametrize("compressors", [BloscCodec(), [GzipCodec(), Crc32cCodec()]])
@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "c16"])
def test_compressors_and_types(cp, either_path, compressors, dtype):
    check(cp, filled(dtype=dtype, compressors=compressors).read(device="cuda"), DATA.astype(dtype))


def test_fortran_order_is_kept(cp, either_path):
    result = filled(order="F").read(np.s_[None, 1:], device="cuda")
    check(cp, result, DATA[None, 1:])
    assert result.flags.f_contiguous


def test_out_may_be_strided_flat_of_another_type_or_from_another_package(cp, either_path):
    array = filled()
    wide = cp.asarray(np.zeros((12, 20), "f8"))
    array.read(out=wide[:, ::2])
    check(cp, wide, np.stack([DATA, 0 * DATA], axis=2).reshape(12, 20).astype("f8"))
    check(cp, array.read(out=cp.empty((120,), "i4")), DATA.ravel())
    other = OnlyInterface(cp.empty(DATA.shape, "i4"))
    assert array.read(out=other) is other
    check(cp, other.array, DATA)
    with pytest.raises(ValueError, match="out has the shape"):
        array.read(out=cp.empty((10, 12), "i4"))
    with pytest.raises(ValueError, match="read-only"):
        array.read(out=OnlyInterface(other.array, read_only=True))


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyInterface, OnlyDLPack, Tensor, gpu.NDBuffer])
def test_device_values_are_assigned_after_the_work_on_their_stream(cp, wrap):
    array, value = filled(AwaitedStore()), cp.empty((10,), "i4")
    with cp.cuda.Stream(non_blocking=True):
        value.fill(3)
        array[:] = wrap(value)
    np.testing.assert_array_equal(array[...], np.full_like(DATA, 3))


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyInterface, OnlyDLPack, Tensor])
def test_device_values_can_be_appended_and_start_an_array(cp, wrap):
    array = zarr.create_array({}, data=wrap(cp.asarray(DATA)))
    assert array.append(wrap(cp.asarray(DATA)[:2])) == (14, 10)
    np.testing.assert_array_equal(array[...], np.concatenate([DATA, DATA[:2]]), strict=True)


def test_host_arrays_of_other_packages_need_no_cupy():
    class Convertible(OnlyDLPack):
        def __array__(self, *_, **__):
            return -DATA

    array = zarr.create_array({}, data=OnlyDLPack(DATA))
    np.testing.assert_array_equal(array[...], DATA, strict=True)
    array[...] = Convertible(DATA)
    np.testing.assert_array_equal(array[...], -DATA)


def test_a_device_array_can_be_the_selection(cp):
    check(cp, filled().read(cp.asarray(MASK), device="cuda"), DATA[MASK])


def test_enable_gpu_changes_the_default_only(cp, either_path):
    with zarr.config.enable_gpu():
        assert zarr.buffer.default_buffer_prototype() == gpu.buffer_prototype
        group = zarr.create_group({}, attributes={"a": 1})
        group.create_array("x", data=cp.asarray(DATA), chunks=(3, 4), shards=(6, 8))
        array = zarr.open_array(group.store, path="x")
        array[0, :3] = DATA[0, :3]
        check(cp, array[...], DATA)
        check(cp, array.oindex[[1, 2], :], DATA[1:3])
        np.testing.assert_array_equal(array.read(device="cpu"), np.asarray(array), strict=True)
    assert isinstance(array.read(), np.ndarray)


def test_threads_read_one_array_into_different_memory_at_once(cp, either_path):
    array, devices = filled(shards=(6, 8)), ["cpu", "cuda"] * 10
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda device: array.read(device=device), devices))
    for host, device in zip(results[::2], results[1::2]):
        np.testing.assert_array_equal(host, DATA)
        check(cp, device, DATA)


@pytest.mark.parametrize("dtype", [str, "M8[s]", [("a", "i4"), ("b", "f8")]])
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
def test_types_that_a_device_lacks_are_refused(cp, dtype):
    with pytest.raises(TypeError, match="only NumPy's Booleans and numbers.*device='cpu'"):
        zarr.create_array({}, shape=(2,), dtype=dtype).read(device="cuda")


def test_no_type_of_ml_dtypes_passes_for_one_of_numpy(cp):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    types = [
        kind for kind in vars(ml_dtypes).values() if isinstance(kind, type) and issubclass(kind, np.generic)
    ]
    assert len(types) > 10
    for kind in types:
        with pytest.raises(TypeError, match="only NumPy's Booleans and numbers"):
            gpu.NDBuffer.create(shape=(2,), dtype=kind)


def test_one_field_of_a_struct_can_go_to_the_device(cp, either_path):
    records = np.array([(1, math.pi), (2, math.e)], [("a", "i4"), ("b", "f8")])
    check(cp, zarr.create_array({}, data=records, zarr_format=2).read("b", device="cuda"), records["b"])


def test_values_on_the_device_that_do_not_fit_are_refused(cp):
    a, values = zarr.zeros(2, dtype="u1"), cp.asarray(np.array([255, 300]))
    for write in [
        lambda: a.set_basic_selection(..., values),
        lambda: a.append(values),
        lambda: zarr.create_array(a.store, data=values, dtype="u1", overwrite=True),
    ]:
        with pytest.raises(ValueError, match="300 does not fit"):
            write()
    assert a[:].tolist() == [0, 0]
    assert zarr.create_array({}, data=values, dtype="u2")[:].tolist() == [255, 300]
