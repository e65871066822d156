import datetime

import numpy as np
import pytest

from zarr import dtype as types
from zarr.dtype import data_type_registry as registry
from zarr.dtype import parse_dtype
from zarr.errors import UnstableSpecificationWarning


def of(spec):
    return parse_dtype(spec, zarr_format=2)


def configured(name, **configuration):
    return {"name": name, "configuration": configuration}


@pytest.mark.parametrize(
    ("native", "spelling"),
    [
        ("U3", configured("fixed_length_utf32", length_bytes=12)),
        ("M8[10us]", configured("numpy.datetime64", unit="us", scale_factor=10)),
        ("m8[D]", configured("numpy.timedelta64", unit="D", scale_factor=1)),
        ("M8", configured("numpy.datetime64", unit="generic", scale_factor=1)),
        ("T", "string"),
    ],
)
def test_format_3_spellings(native, spelling):
    assert of(native).to_json(3) == spelling
    assert registry.match_json(spelling, zarr_format=3).to_native_dtype() == np.dtype(native)


@pytest.mark.parametrize(("native", "name"), [("S3", "null_terminated_bytes"), ("V3", "raw_bytes")])
def test_types_with_no_specification_warn_when_written(native, name):
    with pytest.warns(UnstableSpecificationWarning, match=name):
        spelling = of(native).to_json(3)
    assert spelling == configured(name, length_bytes=3)
    assert registry.match_json(spelling, zarr_format=3) == of(native)


@pytest.mark.parametrize("name", ["<U3", ">U3", "|S3", "|V3", "<M8[ns]", ">m8[25s]"])
def test_format_2_spellings(name):
    spelling = {"name": name, "object_codec_id": None}
    found = registry.match_json(spelling, zarr_format=2)
    assert (found.to_native_dtype(), found.to_json(2)) == (np.dtype(name), spelling)


@pytest.mark.parametrize(
    "codec", ["vlen-utf8", "vlen-bytes", "vlen-array", "json2", "msgpack2", "pickle", "categorize"]
)
def test_format_2_objects_are_told_apart_by_their_codec(codec):
    spelling = {"name": "|O", "object_codec_id": codec}
    found = registry.match_json(spelling, zarr_format=2)
    assert (found.object_codec_id, found.to_json(2)) == (codec, spelling)
    assert found.to_native_dtype().kind == ("T" if codec == "vlen-utf8" else "O")
    assert not types.has_byte_order(found)
    assert not found.default_scalar()


def test_object_types_describe_their_filter_or_say_what_is_missing():
    assert of("array:<i4").object_codec_config() == {"id": "vlen-array", "dtype": "<i4"}
    assert of("json2").object_codec_config() == {"id": "json2"}
    with pytest.raises(ValueError, match="array:i4"):
        of("vlen-array").object_codec_config()
    with pytest.raises(ValueError, match="labels"):
        of("categorize").object_codec_config()


def test_general_objects_are_for_format_2_only():
    with pytest.raises(ValueError, match="zarr_format=2"):
        of("json2").to_json(3)
    with pytest.raises(ValueError, match="Unknown data type 'pickle'"):
        registry.match_json("pickle", zarr_format=3)


def test_variable_length_bytes_have_two_names_and_are_written_with_the_registered_one():
    for name in ("bytes", "variable_length_bytes"):
        assert registry.match_json(name, zarr_format=3).to_json(3) == "bytes"


def test_raw_bits_keep_their_spelling():
    found = registry.match_json("r24", zarr_format=3)
    assert (found.to_native_dtype(), found.to_json(3)) == (np.dtype("V3"), "r24")
    assert found.to_json_scalar(b"\1\2\3", zarr_format=3) == [1, 2, 3]
    assert found.to_json_scalar(b"\1\2\3", zarr_format=2) == "AQID"


@pytest.mark.parametrize(
    ("spec", "zarr_format", "stored", "meant", "written"),
    [
        (str, 3, "é", "é", "é"),
        (str, 2, 0, "0", "0"),
        ("U2", 3, "ab", "ab", "ab"),
        (bytes, 3, [1, 2, 3], b"\1\2\3", "AQID"),
        (bytes, 2, 0, b"", ""),
        ("S4", 3, "YQ==", b"a", "YQ=="),
        ("S4", 2, "YQ==", b"a", "YQAAAA=="),
        ("V2", 3, "AQA=", np.void(b"\1\0"), "AQA="),
        ("json2", 2, 0, 0, 0),
        ("M8[D]", 3, 1, np.datetime64("1970-01-02"), 1),
        (">m8[10s]", 2, -3, np.timedelta64(-30, "s"), -3),
    ],
)
def test_fill_values(spec, zarr_format, stored, meant, written):
    value = of(spec).from_json_scalar(stored, zarr_format=zarr_format)
    assert value == meant
    assert of(spec).to_json_scalar(value, zarr_format=zarr_format) == written


@pytest.mark.parametrize("spec", ["M8[s]", "m8[s]", "M8"])
def test_not_a_time_has_several_spellings(spec):
    found = of(spec)
    values = [found.from_json_scalar(each, zarr_format=3) for each in ("NaT", -(2**63))]
    for value in (*values, None, found.default_scalar()):
        assert np.isnat(found.cast_scalar(value))
        assert found.to_json_scalar(value, zarr_format=3) == -(2**63)


@pytest.mark.parametrize(
    ("spec", "given", "meant"),
    [
        ("M8[h]", "1970-01-02", np.datetime64(24, "h")),
        ("M8[h]", datetime.datetime(1970, 1, 1, 5), np.datetime64(5, "h")),
        ("m8[s]", datetime.timedelta(minutes=1), np.timedelta64(60, "s")),
        (str, "é".encode(), "é"),
        ("S2", "é", "é".encode()),
        ("S2", 0, b"0"),
        ("V2", 0, np.void(2)),
    ],
)
def test_values_of_other_types_are_converted(spec, given, meant):
    assert of(spec).cast_scalar(given) == meant


@pytest.mark.parametrize(
    ("spec", "value"),
    [
        ("U2", "abc"),
        (str, b"\xff"),
        ("S2", b"abc"),
        ("V2", b"abc"),
        ("M8[s]", 2**63),
        ("M8[s]", np.datetime64(1500, "ms")),
        ("M8[ns]", np.datetime64("3000-01-01")),
    ],
)
def test_values_that_do_not_fit_are_not_cut_short(spec, value):
    with pytest.raises(ValueError, match="does not fit"):
        of(spec).cast_scalar(value)


@pytest.mark.parametrize("spec", [str, bytes, "M8[s]", "json2"])
def test_values_of_the_wrong_kind_are_refused(spec):
    with pytest.raises(TypeError, match="no fill value"):
        of(spec).cast_scalar([1.5])
    with pytest.raises(TypeError, match="no fill value"):
        of(spec).from_json_scalar([1.5], zarr_format=3)


@pytest.mark.parametrize("stored", ["not base64!", [256]])
def test_malformed_bytes_are_refused(stored):
    with pytest.raises(ValueError, match="base64"):
        of(bytes).from_json_scalar(stored, zarr_format=3)


@pytest.mark.parametrize(
    ("spelling", "cause"),
    [
        (configured("fixed_length_utf32", length_bytes=6), "multiple of 4"),
        (configured("fixed_length_utf32", length_bytes="8"), "length_bytes"),
        (configured("raw_bytes", length_bytes=2**40), "length"),
        (configured("numpy.datetime64", unit="week", scale_factor=1), "unit"),
        (configured("numpy.datetime64", unit="s", scale_factor=0), "scale_factor"),
        (configured("int8", scale=2), "configuration"),
        ("fixed_length_utf32", "length_bytes"),
        ("r12", "multiple of 8"),
    ],
)
def test_a_malformed_type_is_refused_with_the_cause(spelling, cause):
    with pytest.raises(ValueError, match=cause):
        registry.match_json(spelling, zarr_format=3)


def test_microseconds_have_two_names():
    assert types.DateTime64(unit="μs") == types.DateTime64(unit="us")


def test_repr_names_the_parameters():
    assert repr(of("<U3")) == "FixedLengthUTF32(length=3, endianness='little')"
    assert repr(of("<m8[s]")) == "TimeDelta64(endianness='little', scale_factor=1, unit='s')"
