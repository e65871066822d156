"""bitround, packbits, reshape and zfp."""

from fractions import Fraction

import ml_dtypes
import numcodecs
import numpy as np
import pytest
import zfpy
from support.chunks import assert_refused, assert_same, document, first_chunk, noise, read, round_trip, write

import zarr
from zarr.codecs import BitRoundCodec, PackBitsCodec, ReshapeCodec, TransposeCodec, ZfpCodec
from zarr.codecs.libraries import zfp

FLOATS = np.random.default_rng(0).normal(0, 50, (5, 6, 7))


@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8"])
@pytest.mark.parametrize("keepbits", [1, 3, 10])
def test_bitround_of_floats_is_that_of_numcodecs(tmp_path, dtype, keepbits):
    data, judge = FLOATS.astype(dtype), numcodecs.BitRound(keepbits)
    expected = judge.decode(judge.encode(data.astype(data.dtype.type)))
    assert_same(round_trip(tmp_path, data, filters=BitRoundCodec(keepbits=keepbits)), expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i8", "u8"])
@pytest.mark.parametrize("keepbits", [1, 3, 100])
def test_bitround_of_integers_counts_from_the_highest_bit(tmp_path, dtype, keepbits):
    info = np.iinfo(dtype)
    values = [*range(max(info.min, -300), min(info.max, 300)), info.min, info.min + 1, info.max]

    def rounded(value):
        unit = 2 ** max(value.bit_length() - keepbits, 0)
        nearest = round(Fraction(value, unit)) * unit
        return nearest if abs(nearest) <= info.max else int(Fraction(value, unit)) * unit

    result = round_trip(tmp_path, np.array(values, dtype), filters=BitRoundCodec(keepbits=keepbits))
    assert result.tolist() == list(map(rounded, values))


@pytest.mark.parametrize(
    "data, expected",
    [
        (np.array([1.1 - 3.3j], "c8"), [1 - 3.5j]),
        (np.array([1.1, -3.3], ml_dtypes.bfloat16), [1, -3.5]),
        (np.array([0x7F800001, 0x7FFFFFFF, 0xFF800000], "u4").view("f4"), [np.nan, np.nan, -np.inf]),
        (np.array([7, "NaT"], "m8[s]"), [8, "NaT"]),
    ],
)
def test_bitround_of_other_values(tmp_path, data, expected):
    assert_same(round_trip(tmp_path, data, filters=BitRoundCodec(keepbits=2)), np.array(expected, data.dtype))


@pytest.mark.parametrize(
    "values, dtype, options, stored",
    [
        ([1, 0, 0, 1, 1, 0, 0, 0, 1], bool, {}, "1901"),
        ([1, 0, 1], bool, {"padding_encoding": "first_byte"}, "0505"),
        ([1, -2, 7], ml_dtypes.int4, {"padding_encoding": "last_byte"}, "e10704"),
        ([3, 0, 1, 2, 3], ml_dtypes.uint2, {}, "9303"),
        ([1, -6], ml_dtypes.float4_e2m1fn, {}, "f2"),
        ([-4, 28], ">i2", {"first_bit": 2, "last_bit": 5}, "7f"),
        ([60, 28], "u2", {"first_bit": 2, "last_bit": 5}, "7f"),
        ([1 - 2j], "c8", {"first_bit": 16}, "803f00c0"),
    ],
)
def test_packbits(tmp_path, values, dtype, options, stored):
    data = np.array(values).astype(dtype)
    assert_same(round_trip(tmp_path, data, serializer=PackBitsCodec(**options)), data)
    assert first_chunk(tmp_path).read_bytes().hex() == stored


def test_packbits_checks_the_stated_padding(tmp_path):
    write(tmp_path, np.ones(3, bool), serializer=PackBitsCodec(padding_encoding="first_byte"))
    assert_refused(tmp_path, b"\4\7", "padding")


@pytest.mark.parametrize("shape", [[[0, 1], [2]], [30, 7], [-1, [2]], [[0, 1], -1]])
def test_reshape_then_transpose(tmp_path, shape):
    filters = [ReshapeCodec(shape=shape), TransposeCodec(order=(1, 0))]
    assert_same(round_trip(tmp_path, FLOATS, filters=filters), FLOATS)
    assert first_chunk(tmp_path).read_bytes() == FLOATS.reshape(30, 7).T.tobytes()
    assert document(tmp_path)["codecs"][0]["configuration"] == {"shape": shape}


@pytest.mark.parametrize(
    "options, same_in_zfpy",
    [
        ({"mode": "reversible"}, {}),
        ({"mode": "fixed_accuracy", "tolerance": 0.125}, {"tolerance": 0.125}),
        ({"mode": "fixed_rate", "rate": 10.5}, {"rate": 10.5}),
        ({"mode": "fixed_precision", "precision": 19}, {"precision": 19}),
        (
            {"mode": "expert", "minbits": 1, "maxbits": 16658, "maxprec": 19, "minexp": -1074},
            {"precision": 19},
        ),
    ],
)
def test_zfp_writes_what_zfpy_does_without_the_header(tmp_path, options, same_in_zfpy):
    if options["mode"] == "expert" and zfp.functions() is None:
        with pytest.raises(ImportError, match="expert mode"):
            write(tmp_path, FLOATS, serializer=ZfpCodec(**options))
        return
    result = round_trip(tmp_path, FLOATS, serializer=ZfpCodec(**options))
    assert first_chunk(tmp_path).read_bytes() == zfpy.compress_numpy(
        FLOATS, write_header=False, **same_in_zfpy
    )
    assert_same(result, zfpy.decompress_numpy(zfpy.compress_numpy(FLOATS, **same_in_zfpy)))
    assert document(tmp_path)["codecs"] == [{"name": "zfp", "configuration": options}]


@pytest.mark.parametrize(
    "options",
    [
        {"mode": "reversible"},
        {"mode": "fixed_accuracy", "tolerance": 1e-30},
        {"mode": "fixed_rate", "rate": 10.5},
        {"mode": "fixed_rate", "rate": 0.01},
        {"mode": "fixed_precision", "precision": 1},
        None,
    ],
    ids=str,
)
@pytest.mark.parametrize(
    "data", [FLOATS, FLOATS.astype("f4").ravel(), np.pad([1.0], (0, 2000))], ids=["cube", "line", "zeros"]
)
def test_zfp_without_its_c_functions_gives_the_same(tmp_path, monkeypatch, options, data):
    serializer = ZfpCodec(**options) if options else "numcodecs.zfpy"
    expected = round_trip(tmp_path / "a", data, serializer=serializer)
    monkeypatch.setattr(zfp, "functions", lambda: None)
    assert_same(round_trip(tmp_path / "b", data, serializer=serializer), expected)
    whole = first_chunk(tmp_path / "b").read_bytes()
    assert whole == first_chunk(tmp_path / "a").read_bytes()
    for content in (b"", whole[: len(whole) // 2 - 4], *[whole + bytes(2000)] * bool(options)):
        assert_refused(tmp_path / "b", content)


@pytest.mark.parametrize(
    "dtype", ["i1", "u1", ">u2", "u4", "i8", "u8", "f2", ">f4", "m8[s]", ml_dtypes.bfloat16]
)
@pytest.mark.parametrize("shape", [(), (3, 2, 5, 2)])
def test_reversible_zfp_of_each_type(tmp_path, dtype, shape):
    data = np.asarray(noise(shape, dtype))
    if data.dtype.kind in "iu" and shape:
        data.flat[:2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    assert_same(np.asarray(round_trip(tmp_path, data, serializer=ZfpCodec(mode="reversible"))), data)


def test_zfp_promotes_narrow_integers_as_specified(tmp_path):
    data = noise(9, "u1")
    write(tmp_path, data, serializer=ZfpCodec(mode="reversible"))
    assert first_chunk(tmp_path).read_bytes() == zfpy.compress_numpy(
        (data.astype("i4") - 128) << 23, write_header=False
    )


def test_zfp_without_padding_is_read_and_every_shorter_stream_refused(tmp_path):
    write(tmp_path, FLOATS[0, :3], serializer=ZfpCodec(mode="fixed_rate", rate=10.5))
    expected, padded = read(tmp_path), first_chunk(tmp_path).read_bytes()
    needed = 2 * 21  # Two blocks of 16 values.
    assert len(padded) >= needed
    first_chunk(tmp_path).write_bytes(padded[:needed])
    assert_same(read(tmp_path), expected)
    for size in range(needed):
        assert_refused(tmp_path, padded[:size], "cut short")


def test_zfp_takes_five_axes_after_a_reshape(tmp_path):
    data = noise((2, 3, 1, 2, 2), "f4")
    write(tmp_path, data, filters=ReshapeCodec(shape=[[0, 1], -1]), serializer=ZfpCodec(mode="reversible"))
    assert_same(read(tmp_path), data)


def expert(**options):
    return ZfpCodec(mode="expert", **{"minbits": 1, "maxbits": 99, "maxprec": 9, "minexp": 0} | options)


@pytest.mark.parametrize(
    "data, role, make, cause",
    [
        (FLOATS, "filters", lambda: BitRoundCodec(keepbits=0), "keepbits"),
        (FLOATS > 0, "filters", lambda: BitRoundCodec(keepbits=1), "bool"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=5), "list"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=[[1], [0], 7]), "transpose"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=[-1, -1]), "one -1"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=[4, -1]), "cannot be reshaped"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=[[3], -1]), "cannot be reshaped"),
        (FLOATS, "filters", lambda: ReshapeCodec(shape=[[1], -1]), "cannot be reshaped"),
        (FLOATS, "serializer", lambda: PackBitsCodec(first_bit=3, last_bit=2), "last_bit"),
        (FLOATS > 0, "serializer", lambda: PackBitsCodec(last_bit=1), "below 1"),
        (np.array(["a"]), "serializer", PackBitsCodec, "booleans and numbers"),
        (FLOATS, "serializer", lambda: ZfpCodec(mode="fixed_rate"), "rate"),
        (FLOATS, "serializer", lambda: ZfpCodec(mode="fixed_rate", rate=-1), "rate"),
        (FLOATS, "serializer", lambda: expert(minbits=100), "minbits"),
        (FLOATS, "serializer", lambda: expert(maxbits=2), "maxbits"),
        (FLOATS > 0, "serializer", expert, "bool"),
        (FLOATS[None, None], "serializer", expert, "4 axes"),
        (np.array([np.nan, 1]), "serializer", expert, "NaN"),
        (noise(4), "serializer", lambda: ZfpCodec(mode="fixed_accuracy", tolerance=1), "floats"),
    ],
)
def test_misfits(tmp_path, data, role, make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        write(tmp_path, data, **{role: make()})


@pytest.mark.parametrize("dtype, rate, least", [("f8", 1, 3), ("f4", 2, 2.25), ("i4", 0.01, 0.25)])
def test_zfpy_refuses_a_rate_at_which_it_would_crash_or_store_nothing(dtype, rate, least):
    def stored(rate):
        codec = {"id": "zfpy", "mode": zfpy.mode_fixed_rate, "rate": rate}
        return zarr.create_array({}, data=np.arange(100_000, dtype=dtype), zarr_format=2, compressors=codec)

    with pytest.raises(ValueError, match=f"Use at least {least}"):
        stored(rate)
    assert stored(least)[...].shape == (100_000,)
