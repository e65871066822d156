import json
import pickle
import sys

import ml_dtypes
import numpy as np
import pytest

from zarr import dtype as types
from zarr.dtype import data_type_registry as registry
from zarr.dtype import has_byte_order, parse_dtype
from zarr.dtype.ml import ML_TYPES, BFloat16, ComplexFloat16, MLFloatType

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)]
CORE = ["bool", *(name for name in INTEGERS if not name.endswith(("t2", "t4")))]
CORE += ["float16", "float32", "float64", "complex64", "complex128"]
ML_FLOATS = [cls._zarr_v3_name for cls in ML_TYPES if issubclass(cls, MLFloatType)]


def named(name):
    return registry.match_json(name, zarr_format=3)


def read_fill(name, value, zarr_format=3):
    return named(name).from_json_scalar(value, zarr_format=zarr_format)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", CORE)
def test_core_numbers_are_spelled_as_the_specifications_say(name, order):
    native = np.dtype(name).newbyteorder(order)
    found = registry.match_dtype(native)
    assert (found.to_native_dtype(), found.item_size) == (native, native.itemsize)
    assert found.dtype_cls is type(np.dtype(name))
    assert has_byte_order(found) == (native.itemsize > 1) == hasattr(found, "endianness")
    assert found.to_json(2) == {"name": native.str, "object_codec_id": None}
    assert registry.match_json(found.to_json(2), zarr_format=2) == found
    assert found.to_json(3) == name
    assert named(name).to_native_dtype() == named({"name": name}).to_native_dtype() == np.dtype(name)
    assert found.default_scalar() == 0
    assert {found} == {pickle.loads(pickle.dumps(found))}


@pytest.mark.parametrize("cls", ML_TYPES)
def test_ml_types_are_found_by_dtype_and_by_name_in_both_formats(cls):
    name = cls._ml_name or cls._zarr_v3_name
    if not hasattr(ml_dtypes, name):
        pytest.skip(f"this ml_dtypes has no {name}")
    found = parse_dtype(getattr(ml_dtypes, name), zarr_format=3)
    assert type(found) is cls
    assert cls.dtype_cls is type(found.to_native_dtype())
    assert has_byte_order(found) == (found.item_size > 1)
    assert found.to_json(2)["name"] == found.to_json(3) == cls._zarr_v3_name
    for zarr_format in (2, 3):
        assert registry.match_json(found.to_json(zarr_format), zarr_format=zarr_format) == found
        assert found.from_json_scalar(found.to_json_scalar(1, zarr_format=3), zarr_format=zarr_format) == 1


def test_format_2_cannot_spell_big_endian_bfloat16():
    with pytest.raises(ValueError, match="little-endian"):
        BFloat16(endianness="big").to_json(2)


def test_an_absent_or_old_ml_dtypes_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.delattr(ml_dtypes, "complex32", raising=False)
    with pytest.raises(ImportError, match="complex_float16.*pip install --upgrade ml_dtypes"):
        ComplexFloat16().to_native_dtype()
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    with pytest.raises(ImportError, match="bfloat16.*pip install ml_dtypes"):
        BFloat16().to_native_dtype()


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_fill_values_reach_both_limits_and_no_further(name):
    limits = ml_dtypes.iinfo(named(name).to_native_dtype())
    for value in (limits.min, limits.max):
        assert named(name).to_json_scalar(read_fill(name, value), zarr_format=3) == value
    for value in (limits.min - 1, limits.max + 1, 0.5, float("nan"), float("inf")):
        with pytest.raises(ValueError, match=f"does not fit {name}"):
            read_fill(name, value)


def test_a_numpy_integer_is_not_wrapped_around():
    with pytest.raises(ValueError, match="0 to 255"):
        types.UInt8().cast_scalar(np.int64(-1))


@pytest.mark.parametrize("name", [*ML_FLOATS, "float16"])
def test_every_bit_pattern_of_a_small_float_survives_json(name):
    found = named(name)
    patterns = np.arange(0, 1 << found.item_bits, 1 if found.item_size == 1 else 61, f"u{found.item_size}")
    for value in patterns.view(found.to_native_dtype()):
        text = json.dumps(found.to_json_scalar(value, zarr_format=3), allow_nan=False)
        assert read_fill(name, json.loads(text)).tobytes() == value.tobytes()


@pytest.mark.parametrize(
    ("name", "spelling", "bits"),
    [
        ("float32", "NaN", 0x7FC00000),
        ("float32", "0x7fc00001", 0x7FC00001),
        ("float32", "0x7f800001", 0x7F800001),
        ("float32", "0xffc00000", 0xFFC00000),
        ("float32", -0.0, 0x80000000),
        ("float32", "-Infinity", 0xFF800000),
        ("float64", "0x7ff0000000000001", 0x7FF0000000000001),
        ("float16", "Infinity", 0x7C00),
        ("bfloat16", "NaN", 0x7FC0),
        ("float8_e3m4", "NaN", 0x78),
        ("float8_e4m3", "NaN", 0x7C),
        ("float8_e4m3b11fnuz", "NaN", 0x80),
        ("float8_e5m2", "NaN", 0x7E),
        ("float8_e8m0fnu", "NaN", 0xFF),
    ],
)
def test_special_floats_keep_their_bits(name, spelling, bits):
    value = read_fill(name, spelling)
    assert int.from_bytes(value.tobytes(), sys.byteorder) == bits
    assert repr(named(name).to_json_scalar(value, zarr_format=3)) == repr(spelling)


def test_a_bit_pattern_does_not_depend_on_the_byte_order():
    assert types.Float32(endianness="big").from_json_scalar("0x3fc00000", zarr_format=3) == 1.5


def test_format_2_has_one_spelling_for_every_nan():
    assert types.Float32().to_json_scalar("0x7fc00001", zarr_format=2) == "NaN"


def test_floats_round_half_to_even():
    assert [read_fill("float16", value) for value in (2049, 2051, 65519)] == [2048, 2052, 65504]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("float16", 70000),
        ("float32", 1e300),
        ("float64", 10**400),
        ("float32", "0x7e00"),
        ("float4_e2m1fn", "0x17"),
        ("float4_e2m1fn", 100),
        ("float4_e2m1fn", "NaN"),
        ("float8_e4m3fn", "Infinity"),
        ("float8_e8m0fnu", 0),
        ("complex64", [0, 1e300]),
    ],
)
def test_floats_that_do_not_fit_are_refused(name, value):
    with pytest.raises(ValueError, match="does not fit"):
        read_fill(name, value)


def test_complex_parts_are_spelled_as_floats():
    spelling = ("0x7fc00001", -0.0)
    value = read_fill("complex64", list(spelling))
    assert np.array([value]).view("u4").tolist() == [0x7FC00001, 0x80000000]
    assert repr(types.Complex64().to_json_scalar(value, zarr_format=3)) == repr(spelling)


def test_the_complex_aliases_are_read():
    assert (named("complex_float32"), named("complex_float64")) == (named("complex64"), named("complex128"))


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("bool", np.array(1), True),
        ("int8", "-3", -3),
        ("int8", np.float32(2), 2),
        ("float32", np.uint8(3), 3),
        ("float32", ml_dtypes.bfloat16(1.5), 1.5),
        ("complex64", "1+2j", 1 + 2j),
        ("complex128", 4, 4),
    ],
)
def test_values_of_other_types_are_converted(name, given, meant):
    value = named(name).cast_scalar(given)
    assert (type(value), value) == (np.dtype(name).type, meant)


@pytest.mark.parametrize("value", ["text", b"1", [1], np.timedelta64(1, "ns")], ids=repr)
@pytest.mark.parametrize("name", ["bool", "int8", "float32", "complex64"])
def test_what_is_no_number_is_refused(name, value):
    with pytest.raises(TypeError, match=f"no fill value for {name}"):
        named(name).cast_scalar(value)


@pytest.mark.parametrize(
    ("name", "value"), [("bool", 2), ("int8", True), ("float32", True), ("complex64", [1])]
)
def test_json_of_the_wrong_kind_is_refused(name, value):
    with pytest.raises(TypeError, match="no fill value"):
        read_fill(name, value)


def test_an_unknown_byte_order_is_refused():
    with pytest.raises(ValueError, match="endianness"):
        types.Int16(endianness="middle")
