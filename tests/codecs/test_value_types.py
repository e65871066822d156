"""Each pair of a data type and a numcodecs codec gives the values back, or is refused before any is lost."""

import ml_dtypes
import numcodecs
import numpy as np
import pytest
from support.chunks import assert_refused, assert_same, edit_document, noise, read, round_trip, write

import zarr
from zarr.codecs import ZfpCodec

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

RECORD = [("a", "<i2"), ("b", "<f4")]
TYPES = ["?", "<i4", ">i4", "<f4", "<f8", ">f8", "<M8[s]", "<m8[s]", ">m8[s]", "U2", "S2", RECORD]
# Each filter, and the types that it takes in format 2.
FILTERS = {
    "delta": ("delta", ["<i4", ">i4", "<f4", "<f8", ">f8", "<m8[s]"]),
    "bitround": (numcodecs.BitRound(9), ["<f4", "<f8"]),
    "quantize": (numcodecs.Quantize(2, "<f4"), ["<f4"]),
    "scale": (numcodecs.FixedScaleOffset(0, 1, "<f8", "u1"), ["<f8"]),
    "astype": (numcodecs.AsType("<i2", "<i4"), ["<i4"]),
    "ticks": (numcodecs.AsType("<i2", "<i8"), ["<M8[s]", "<m8[s]"]),
    "packbits": (numcodecs.PackBits(), ["?"]),
    "json2": (numcodecs.JSON(), ["?", "<i4", ">i4", "<f4", "<f8", ">f8", "U2"]),
    "msgpack2": (numcodecs.MsgPack(), ["?", "<i4", ">i4", "<f4", "<f8", ">f8", "U2", "S2"]),
    "vlen-utf8": (numcodecs.VLenUTF8(), ["U2"]),
    "vlen-array": (numcodecs.VLenArray("i4"), []),
}


def stored_types(tmp_path, **options):
    """The types for which an array can be created, each checked to keep its values."""
    taken = []
    for number, dtype in enumerate([*TYPES, ml_dtypes.bfloat16]):
        data, path = (noise((4, 3)) // 30).astype(dtype), tmp_path / str(number)
        try:
            array = zarr.create_array(path, shape=data.shape, dtype=dtype, **options)
        except (TypeError, ValueError):
            assert not path.exists()
            continue
        array[...] = data
        assert_same(read(path), data)
        taken.append(dtype)
    return taken


@pytest.mark.parametrize("codec, types", FILTERS.values(), ids=FILTERS)
def test_format_2_filters(tmp_path, codec, types):
    assert stored_types(tmp_path, filters=codec, zarr_format=2) == types


@pytest.mark.parametrize("name", ["delta", "bitround", "quantize", "scale", "astype", "ticks", "packbits"])
def test_format_3_filters_take_those_types_in_either_byte_order(tmp_path, name):
    codec, types = FILTERS[name]
    expected = [dtype for dtype in TYPES if dtype in types or str(dtype).replace(">", "<") in types]
    assert stored_types(tmp_path, filters=codec) == expected


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_filter_is_given_what_the_one_before_it_makes(tmp_path, zarr_format):
    data, narrow = noise(6, "<f8"), numcodecs.AsType("<f4", "<f8")
    filters = [narrow, numcodecs.Quantize(1, "<f4"), numcodecs.Delta("<i4")]
    assert_same(round_trip(tmp_path, data, filters=filters, zarr_format=zarr_format), data)
    with pytest.raises(ValueError, match="set up for float64, but is given float32"):
        write({}, data, filters=[narrow, numcodecs.Quantize(1, "<f8")], zarr_format=zarr_format)


def test_pcodec_after_a_filter_of_the_other_byte_order():
    with pytest.raises(ValueError, match="byte order"):
        write({}, noise(6, ">i4"), filters="delta", compressors="pcodec", zarr_format=2)


@pytest.mark.parametrize(
    "dtype, codec, items",
    [
        ("<U3", numcodecs.VLenUTF8(), ["é", "", "abc"]),
        ("|S3", numcodecs.VLenBytes(), [b"a", b"", b"abc"]),
        ("|V3", numcodecs.VLenBytes(), [b"a\0\0", b"\0b\0", b"abc"]),
    ],
)
def test_fixed_length_strings_stored_as_variable_ones(tmp_path, dtype, codec, items):
    write(tmp_path, np.zeros(3, dtype), zarr_format=2)
    edit_document(tmp_path, filters=[codec.get_config()])
    (tmp_path / "0").write_bytes(codec.encode(np.array(items, object)))
    assert_same(read(tmp_path), np.array(items, dtype))
    zarr.open_array(tmp_path)[0] = items[2]
    assert codec.decode((tmp_path / "0").read_bytes()).tolist() == [items[2], *items[1:]]
    assert_refused(tmp_path, codec.encode(np.array([*items[:2], items[2] * 2], object)), "too much")


def test_bytes_of_length_zero_are_those_of_any_length(tmp_path):
    data = np.array([b"a", b"longer"], object)
    write(tmp_path, data, dtype=bytes, zarr_format=2)
    edit_document(tmp_path, dtype="|S0")
    assert_same(read(tmp_path), data)


def test_msgpack_takes_keys_that_are_numbers_and_an_array_without_axes(tmp_path):
    data = np.array([{1: 2}, b"x"], object)
    assert_same(round_trip(tmp_path / "a", data, dtype="msgpack2", zarr_format=2), data)
    assert round_trip(tmp_path / "b", np.array(7), filters="msgpack2", zarr_format=2) == 7


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"serializer": ZfpCodec(mode="fixed_rate", rate=0.1)}, "one bit"),
        ({"compressors": numcodecs.JenkinsLookup3(prefix=b"ab")}, "prefix"),
        ({"compressors": numcodecs.JenkinsLookup3(prefix=b"ab"), "zarr_format": 2}, "prefix"),
    ],
)
def test_options_that_could_not_be_read_back_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        zarr.create_array({}, shape=8, dtype="i4", **options)
