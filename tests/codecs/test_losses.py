"""A write is exact, or within the loss that its codec states, or is refused."""

import numcodecs as nc
import numpy as np
import pytest
from support.layouts import AwaitedStore

import zarr
from zarr.codecs import BitRoundCodec, BloscCodec, CastValue, PackBitsCodec
from zarr.codecs.casts import misfits
from zarr.storage import MemoryStore

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

NAN, INF = np.nan, np.inf
PACKING = nc.FixedScaleOffset(offset=273, scale=100, dtype="<f8", astype="<i2")
# A codec, a type, values that it takes, the most that they may change, and values that it refuses.
CASES = {
    "delta-nan": (nc.Delta("<f8"), "<f8", [10.5, 11, 12.5, NAN], 0, [10.5, NAN, 11.5, 12]),
    "delta-rounds": (nc.Delta(">f4"), ">f4", [1, 2, 3, 4], 0, [1e20, 1, 2, 3]),
    "delta-narrow": (nc.Delta("<i8", "i1"), "<i8", [3, 100, 200, 90], 0, [3, 9, 2000, 2004]),
    "packing-nan": (PACKING, "<f8", [280.123, 0, 300, 273], 0.00501, [280, NAN, 291, 0]),
    "packing-range": (PACKING, "<f8", [600.67, 0, 1, 2], 0.00501, [601, 0, 1, 2]),
    "packing-integers": (nc.FixedScaleOffset(0, 0.1, "<i4", "u1"), "<i4", [4, 16, 9, 2550], 5, [-9, 0, 1, 2]),
    "astype-integers": (nc.AsType("u1", "<i4"), "<i4", [0, 1, 2, 255], 0, [0, 1, 2, 256]),
    "astype-floats": (nc.AsType("<f2", "<f8"), "<f8", [0.1, NAN, INF, 2], 1e-4, [1e6, 0, 1, 2]),
    "astype-fraction": (nc.AsType("<i2", "<f8"), "<f8", [0.9, -7.5, 1, 2], 0.9, [NAN, 0, 1, 2]),
    "astype-text": (nc.AsType("S2", "<U4"), "<U4", ["a", "ab", "", "c"], 0, ["a", "abc", "", "c"]),
    "quantize": (nc.Quantize(2, "<f4"), "<f4", [1.2345, NAN, INF, 7], 0.01, [3e38, 0, 1, 2]),
    "bitround": (nc.BitRound(3), "<f4", [1.06, NAN, INF, 1e-42], 0.0625, [3.4e38, 0, 1, 2]),
    "categorize": (nc.Categorize(["a", "b"], "<U1"), "<U1", ["a", "b", "", "a"], 0, ["a", "c", "b", ""]),
    "zfpy": (nc.ZFPY(tolerance=0.1), "<f8", [1.23, 4.56, 7, 8], 0.1, [1, NAN, 3, 4]),
}


@pytest.mark.parametrize("layout", [{"zarr_format": 2}, {"zarr_format": 2, "order": "F"}, {"shards": (2, 2)}])
@pytest.mark.parametrize(("codec", "dtype", "good", "loss", "bad"), CASES.values(), ids=CASES)
def test_values_come_back_or_are_refused(layout, codec, dtype, good, loss, bad):
    good, bad = (np.array(values, dtype).reshape(2, 2, order=layout.get("order")) for values in (good, bad))
    array = zarr.create_array({}, data=good, chunks=(2, 2), filters=[codec], **layout)
    with pytest.raises(ValueError, match=f"does not fit the {codec.codec_id}"):
        array[...] = bad
    if loss:
        np.testing.assert_allclose(array[...], good, rtol=0, atol=loss)
    else:
        np.testing.assert_array_equal(array[...], good)


def test_a_fill_value_that_does_not_fit_is_named():
    options = {"shape": (4,), "dtype": "f8", "filters": nc.FixedScaleOffset(1000, 10, "f8", "u1")}
    with pytest.raises(ValueError, match="choose a fill_value"):
        zarr.create_array({}, **options)[0] = 1001
    array = zarr.create_array({}, **options, fill_value=1000)
    array[0] = 1001
    assert array[:].tolist() == [1001, 1000, 1000, 1000]


def test_a_filter_after_another_is_checked_too():
    filters = [nc.Shuffle(1), nc.Delta("u1"), nc.AsType("i1", "u1"), nc.AsType("?", "i1")]
    with pytest.raises(ValueError, match="does not fit the astype"):
        zarr.create_array({}, data=np.array([1, 3], "u1"), filters=filters, zarr_format=2)


def test_labels_of_objects():
    array = zarr.create_array({}, shape=3, dtype=object, filters=nc.Categorize(["a"], object), zarr_format=2)
    array[0] = "a"
    with pytest.raises(ValueError, match="Add it to the labels"):
        array[1] = "b"
    assert array[:].tolist() == ["a", "", ""]


def test_ragged_rows_are_neither_cut_nor_wrapped():
    def ragged(kind):
        return zarr.create_array({}, shape=2, dtype=object, filters=nc.VLenArray(kind), zarr_format=2)

    with pytest.raises(ValueError, match="fixed length"):
        ragged(str)
    for kind, good, bad in [("U3", ["oak"], ["larch"]), ("u1", [1, 255], [256]), ("i4", [2.0], [2.5])]:
        array = ragged(kind)
        array[0] = np.array(good)
        with pytest.raises(ValueError, match="does not fit"):
            array[0] = np.array(bad)
        assert list(array[:][0]) == good


def test_high_bits_are_not_dropped():
    for dtype, good, bad in [("u2", [0, 15], 16), ("i2", [-8, 7], 8)]:
        array = zarr.create_array({}, data=np.array(good, dtype), serializer=PackBitsCodec(last_bit=3))
        with pytest.raises(ValueError, match=f"{bad} does not fit"):
            array[0] = bad
        assert array[:].tolist() == good


def test_rounding_bits_never_gives_infinity():
    largest = np.array([1, -1], "f4") * np.finfo("f4").max
    array = zarr.create_array({}, data=largest, filters=BitRoundCodec(keepbits=3))
    np.testing.assert_allclose(array[:], largest, rtol=2**-3)


def test_image_codecs_need_c_order_and_a_chunk_that_comes_back(tmp_path):
    images = pytest.importorskip("imagecodecs.numcodecs")
    planes = np.arange(48, dtype="u1").reshape(2, 4, 6)
    options = {"data": planes, "chunks": (1, 4, 6), "zarr_format": 2}
    with pytest.raises(ValueError, match="order='C'"):
        zarr.create_array({}, **options, compressors=images.Png(), order="F")
    with pytest.raises(ValueError, match="does not come back"):
        opaque = np.full((4, 6, 4), 255, "u1")
        zarr.create_array({}, data=opaque, compressors=images.Webp(lossless=True), zarr_format=2)
    zarr.create_array(tmp_path, **options, compressors=images.Png())
    (tmp_path / ".zarray").write_text((tmp_path / ".zarray").read_text().replace('"C"', '"F"'))
    np.testing.assert_array_equal(zarr.open_array(tmp_path)[...], planes)
    with pytest.raises(ValueError, match="order='C'"):
        zarr.open_array(tmp_path)[0] = 1


@pytest.mark.parametrize(
    "options",
    [
        {"compressors": BloscCodec()},
        {"compressors": BloscCodec(), "shards": (1 << 30,)},
        {"compressors": "lz4"},
        {"compressors": "blosc", "zarr_format": 2},
    ],
)
def test_a_chunk_too_large_for_its_codec_is_refused_at_creation(options):
    store = {}
    options = {"shape": 1 << 30, "chunks": 1 << 29, "dtype": "i4", **options}
    with pytest.raises(ValueError, match="too large for"):
        zarr.create_array(store, **options)
    assert not store
    assert zarr.create_array(store, **options, filters=nc.AsType("i2", "i4")).chunks == (1 << 29,)


def test_an_axis_too_long_for_the_header_of_zfpy():
    with pytest.raises(ValueError, match="4,096"):
        zarr.create_array({}, shape=(1, 1, 1, 5000), dtype="f4", serializer=nc.ZFPY())


@pytest.mark.parametrize("store", [MemoryStore, AwaitedStore])
@pytest.mark.parametrize("shards", [None, (4,)])
@pytest.mark.parametrize("key", [np.s_[:], np.s_[1:-1]])
def test_a_write_is_refused_before_any_chunk_is_stored(store, shards, key):
    options = {"chunks": (2,), "shards": shards, "filters": [CastValue(data_type="uint8")]}
    array, new = zarr.create_array(store(), data=np.arange(16), **options), np.full(16, 7)
    new[14] = 256
    with pytest.raises(ValueError, match="256"):
        array[key] = new[key]
    with pytest.raises(ValueError, match="256"):
        zarr.create_array(array.store, data=new, overwrite=True, **options)
    assert array[:].tolist() == list(range(16))


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.array([1, -1], "i4"), "u4"),
        (np.array([1, 2**63], "u8"), "i8"),
        (np.array([1, 2.0**63]), "i8"),
        (np.array([1, 2.5]), "i8"),
        (np.array([1, 2]), bool),
        (np.array([2**24 + 1, 1e300]), "f4"),
        (np.array([1, 1j]), "f8"),
        (np.array([12, 123]), "U2"),
        (np.array(["ab", "abc"], "T"), "U2"),
        (np.array(["NaT", "9999"], "M8[Y]"), "M8[ns]"),
        (np.array([1000, 1500], "m8[ms]"), "m8[s]"),
        (np.array([(1, 2), (1, 300)], "i4,i4"), "i1,u1"),
    ],
)
def test_only_the_second_value_does_not_fit(values, dtype):
    assert misfits(values, np.dtype(dtype)).tolist() == [False, True]


@pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
@pytest.mark.parametrize("shards", [None, (4,)])
@pytest.mark.parametrize(
    ("filters", "bad"),
    [
        ([zarr.codecs.numcodecs.BitRound(keepbits=4)], np.finfo("f4").max),
        ([zarr.codecs.numcodecs.BitRound(keepbits=4)], np.uint32(0x7F800001).view("f4")),
        ([zarr.codecs.numcodecs.Quantize(digits=3)], -3e38),
        ([zarr.codecs.numcodecs.FixedScaleOffset(offset=0, scale=4, astype="i2")], np.nan),
        ([zarr.codecs.numcodecs.FixedScaleOffset(offset=0, scale=4, astype="i2")], -9000),
        ([zarr.codecs.ScaleOffset(scale=4), zarr.codecs.CastValue(data_type="int16")], 9000),
    ],
)
def test_one_value_that_a_monotonic_filter_refuses_stops_a_write_before_it_stores(
    tmp_path, filters, bad, shards
):
    array = zarr.create_array(tmp_path, shape=(16,), chunks=(2,), shards=shards, dtype="f4", filters=filters)
    array[:] = values = np.arange(16, dtype="f4")
    changed = values + 1
    changed[13] = bad
    with pytest.raises(ValueError, match="fit|range"):
        array[:] = changed
    assert np.array_equal(array[:], values)
