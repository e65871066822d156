"""cast_value and scale_offset, against exact arithmetic."""

import bisect
import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support.chunks import assert_refused, assert_same, document, first_chunk, read, round_trip, write

import zarr
from zarr.codecs import CastValue, ScaleOffset
from zarr.codecs.extensions.casting import ROUNDINGS, cast


def pick(value, below, above, rounding, below_is_even):
    """Which of its two neighbours an exact value is rounded to."""
    inward, outward = (below, above) if value > 0 else (above, below)
    directed = {"towards-zero": inward, "towards-positive": above, "towards-negative": below}
    if value == below:
        return below
    if rounding in directed:
        return directed[rounding]
    if value - below != above - value:
        return below if value - below < above - value else above
    return outward if rounding == "nearest-away" else below if below_is_even else above


def to_multiple(value, unit, rounding):
    steps = math.floor(Fraction(value) / unit)
    return pick(Fraction(value), steps * unit, (steps + 1) * unit, rounding, steps % 2 == 0)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fnuz", "float4_e2m1fn"])
def test_rounding_between_every_two_neighbours_of_a_small_float(name, rounding):
    target = np.dtype(getattr(ml_dtypes, name, name))
    patterns = np.arange(2 ** ml_dtypes.finfo(target).bits).astype(f"u{target.itemsize}")
    with np.errstate(invalid="ignore"):
        exact = patterns.view(target).astype("f8").tolist()
    is_even = {value: bits % 2 == 0 for value, bits in zip(exact, patterns.tolist()) if math.isfinite(value)}
    grid = sorted(is_even)
    pairs = list(itertools.pairwise(grid))[:: len(grid) // 200 + 1]
    values = [a + (b - a) * share for a, b in pairs for share in (0, 0.25, 0.5, 0.5 + 2**-30)]
    below = [bisect.bisect_right(grid, value) - 1 for value in values]
    expected = [pick(v, grid[i], grid[i + 1], rounding, is_even[grid[i]]) for v, i in zip(values, below)]
    assert cast(np.array(values), target, rounding, None).astype("f8").tolist() == expected


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("target, digits", [("f4", 24), ("f8", 53)])
@pytest.mark.parametrize("source", ["i8", "u8", "i4"])
def test_long_integers_are_rounded_once(source, target, digits, rounding):
    info = np.iinfo(source)
    near = [2**top + (k << top - digits) + e for top in range(digits, 64) for k in (1, 3) for e in (-1, 0, 1)]
    values = [v for v in (*near, *(-v for v in near), 0, 5, info.min, info.max) if info.min <= v <= info.max]
    expected = [to_multiple(v, 2 ** max(v.bit_length() - digits, 0), rounding) for v in values]
    assert cast(np.array(values, source), np.dtype(target), rounding, None).tolist() == expected


@pytest.mark.parametrize("rule", ["clamp", "wrap"])
@pytest.mark.parametrize("target", ["int4", "uint2", "int8", "uint16", "int64", "uint64"])
@pytest.mark.parametrize("source", ["f2", "f4", "f8", "i1", "i8", "u8"])
def test_casting_to_integers(source, target, rule):
    target = np.dtype(getattr(ml_dtypes, target, target))
    low, high = int(ml_dtypes.iinfo(target).min), int(ml_dtypes.iinfo(target).max)
    info = ml_dtypes.finfo(source) if source[0] == "f" else np.iinfo(source)
    sizes = [0, 0.49999999999999994, 0.5, 1.5, 2.5, 7.5, 8, 127.5, 129, 65536, 2**63, 2**64, 3 * 2**63]
    inside = [v for size in sizes for v in (size, -size) if float(info.min) < v < float(info.max)]
    values = np.array([*inside, info.min, info.max], source)
    for rounding in ROUNDINGS:
        whole = [to_multiple(value, 1, rounding) for value in values.tolist()]
        expected = [
            min(max(v, low), high) if rule == "clamp" else (v - low) % (high - low + 1) + low for v in whole
        ]
        assert list(map(int, cast(values, target, rounding, rule))) == expected


@pytest.mark.parametrize(
    "value, options, cause",
    [
        (127.5, {"data_type": "int8"}, "out_of_range"),
        (2.0**63, {"data_type": "int64"}, "out_of_range"),
        (1e6, {"data_type": "float16"}, "out_of_range"),
        (np.nan, {"data_type": "int8", "out_of_range": "clamp"}, "scalar_map"),
        (np.nan, {"data_type": "float4_e2m1fn"}, "scalar_map"),
        (np.inf, {"data_type": "float8_e4m3fnuz", "out_of_range": "clamp"}, "scalar_map"),
    ],
)
def test_a_value_that_no_rule_covers(tmp_path, value, options, cause):
    with pytest.raises(ValueError, match=cause):
        write(tmp_path / "a", np.array([1, value]), filters=CastValue(**options))
    with pytest.raises(ValueError, match="fill value"):
        write(tmp_path / "b", np.ones(2), filters=CastValue(**options), fill_value=value)


@pytest.mark.parametrize("name, top", [("float16", np.inf), ("float8_e5m2", np.inf), ("float4_e2m1fn", 6)])
def test_clamping_floats_and_keeping_the_sign_of_zero(tmp_path, name, top):
    result = round_trip(
        tmp_path, np.array([1e9, -1e9, -0.0], ">f4"), filters=CastValue(data_type=name, out_of_range="clamp")
    )
    assert result.tolist() == [top, -top, 0] and np.signbit(result[2])


@pytest.mark.parametrize("layout", [{}, {"chunks": (2,), "shards": (4,)}])
def test_packing_floats_with_nan_into_bytes(tmp_path, layout):
    pairs = {"encode": [[np.nan, 0], ["NaN", 9], ["+Infinity", 255]], "decode": {0: "NaN"}}
    filters = [ScaleOffset(offset=-10, scale=0.5), CastValue(data_type="uint8", scalar_map=pairs)]
    data = np.array([0, np.nan, 3.2, np.inf])
    result = round_trip(tmp_path, data, filters=filters, fill_value=np.nan, **layout)
    assert_same(result, np.array([0, np.nan, 4, 500]))
    assert first_chunk(tmp_path).read_bytes()[:4] == bytes([5, 0, 7, 255])
    if not layout:
        stored = {"encode": [["NaN", 0], ["+Infinity", 255]], "decode": [[0, "NaN"]]}
        assert document(tmp_path)["codecs"][1]["configuration"] == {
            "data_type": "uint8",
            "scalar_map": stored,
        }
        assert zarr.open_array(tmp_path).filters == tuple(filters)


@pytest.mark.parametrize(
    "codec, cause",
    [
        ({"name": "cast_value"}, "data_type"),
        ({"name": "cast_value", "configuration": {"data_type": "bool"}}, "integers or floats"),
        ({"name": "cast_value", "configuration": {"data_type": "int8", "rounding": "up"}}, "rounding"),
        ({"name": "cast_value", "configuration": {"data_type": "float32", "out_of_range": "wrap"}}, "wrap"),
        ({"name": "cast_value", "configuration": {"data_type": "int8", "scalar_map": []}}, "scalar_map"),
        (
            {"name": "cast_value", "configuration": {"data_type": "int8", "scalar_map": {"encode": [1]}}},
            "pairs",
        ),
        (
            {
                "name": "cast_value",
                "configuration": {"data_type": "int8", "scalar_map": {"encode": {1: 300}}},
            },
            "300",
        ),
        ({"name": "scale_offset", "configuration": {"scale": 0}}, "zero"),
        ({"name": "scale_offset", "configuration": {"scale": None}}, "number"),
        ({"name": "scale_offset", "configuration": {"scale": 0.5}}, "0.5"),
        ({"name": "scale_offset", "configuration": {"offset": 1}}, "fill value"),
        ({"name": "scale_offset", "configuration": {"shift": 1}}, "shift"),
    ],
)
def test_bad_options(tmp_path, codec, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        write(tmp_path, np.ones(2, "u2"), filters=codec)


@pytest.mark.parametrize("dtype", ["i1", ">i8", "f2", ">f8", ml_dtypes.int4, ml_dtypes.float6_e2m3fn])
def test_scale_offset_computes_in_the_arrays_type_and_refuses_overflow(tmp_path, dtype):
    data = np.array([1, -1, 2]).astype(dtype)
    array = write(tmp_path, data, filters=ScaleOffset(offset=1.0, scale=-2))
    assert read(tmp_path).astype("f8").tolist() == [1, -1, 2]
    stored = np.frombuffer(first_chunk(tmp_path).read_bytes(), data.dtype.type)
    assert stored.astype("f8").tolist() == [0, 4, -2]
    info = ml_dtypes.finfo if "float" in data.dtype.name else ml_dtypes.iinfo
    with pytest.raises(ValueError, match="leaves the range"):
        array[0] = info(data.dtype.type).max


def test_scale_offset_refuses_what_it_cannot_undo(tmp_path):
    write(tmp_path / "a", np.array([1, 2], "u1"), filters=ScaleOffset(scale=2))
    assert_refused(tmp_path / "a", bytes([2, 3]), "multiple")
    with pytest.raises(ValueError, match="not zero"):
        write(tmp_path / "b", np.ones(2, "f2"), filters=ScaleOffset(scale=1e-20))
    assert ScaleOffset().to_dict() == {"name": "scale_offset"}
