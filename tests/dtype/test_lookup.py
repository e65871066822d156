import subprocess
import sys
from importlib.metadata import EntryPoint

import ml_dtypes
import numpy as np
import pytest

from zarr import dtype as types
from zarr.dtype import DataTypeRegistry, lookup, ml, parse_data_type, parse_dtype
from zarr.dtype import data_type_registry as registry


@pytest.fixture(autouse=True)
def private_registry(monkeypatch):
    monkeypatch.setattr(registry, "contents", dict(registry.contents))


class Counter(types.Int32):
    _zarr_v3_name = "example.counter"


class PlugInInt2(ml.Int2):
    _zarr_v3_name = "example.int2"
    _ml_name = "int2"
    is_fallback = False


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (str, types.VariableLengthUTF8()),
        ("str", types.VariableLengthUTF8()),
        ("string", types.VariableLengthUTF8()),
        (np.dtypes.StringDType(), types.VariableLengthUTF8()),
        (bytes, types.VariableLengthBytes()),
        ("bytes", types.VariableLengthBytes()),
        (None, types.Float64()),
        (np.longlong, types.Int64()),
        (">u2", types.UInt16(endianness="big")),
        ("bfloat16", ml.BFloat16()),
        ("r16", types.RawBits(length=2)),
        ("array:f4", types.VariableLengthArray()),
        (types.Bool(), types.Bool()),
        ({"name": "int8"}, types.Int8()),
        ({"name": "|i1", "object_codec_id": None}, types.Int8()),
        ({"names": ["a"], "formats": ["i1"]}, types.Struct(fields=(("a", types.Int8()),))),
        ([["a", "|i1"]], types.Struct(fields=(("a", types.Int8()),))),
    ],
    ids=repr,
)
def test_what_users_may_pass(spec, expected, zarr_format):
    assert parse_dtype(spec, zarr_format=zarr_format) == expected
    assert parse_data_type(spec, zarr_format=zarr_format) == expected


@pytest.mark.parametrize(
    ("spec", "error", "words"),
    [
        (object, ValueError, "ambiguous.*dtype=str"),
        ("posit8", TypeError, "Unknown data type 'posit8'"),
        ("U", ValueError, "length"),
        (("i4", (2,)), ValueError, "array's shape"),
        (np.dtypes.StringDType(na_object=None), ValueError, "missing value"),
    ],
)
def test_what_they_may_not(spec, error, words):
    with pytest.raises(error, match=words):
        parse_dtype(spec, zarr_format=3)


def test_the_format_must_be_known():
    with pytest.raises(ValueError, match="zarr_format"):
        parse_dtype("i4", zarr_format=4)


@pytest.mark.parametrize("name", ["i4", "|i4", "<i3", "<l", "<M8[week]", "|O", 5])
def test_format_2_names_with_no_certain_meaning_are_refused(name):
    with pytest.raises(ValueError, match="Unknown data type") as caught:
        registry.match_json({"name": name, "object_codec_id": None}, zarr_format=2)
    assert repr(name) in str(caught.value)


def test_an_extension_that_nothing_can_hold_says_so():
    with pytest.raises(ValueError, match="'complex_float8_e5m2'.*ml_dtypes"):
        registry.match_json("complex_float8_e5m2", zarr_format=3)


def test_registering_and_unregistering_act_at_once():
    assert type(registry.match_dtype(np.dtype("i4"))) is types.Int32
    registry.register("example.counter", Counter)
    assert registry.get("example.counter") is Counter
    assert type(parse_dtype("example.counter", zarr_format=3)) is Counter
    with pytest.raises(ValueError, match="Several.*Int32.*Counter"):
        registry.match_dtype(np.dtype("i4"))
    registry.unregister("int32")
    assert type(registry.match_dtype(np.dtype("i4"))) is Counter
    with pytest.raises(ValueError, match="Unknown data type 'int32'"):
        registry.match_json("int32", zarr_format=3)
    with pytest.raises(KeyError, match="int32"):
        registry.unregister("int32")


def test_only_data_type_classes_can_be_registered():
    with pytest.raises(TypeError, match="subclass"):
        registry.register("counter", Counter())


def test_a_plug_in_is_preferred_to_a_built_in_ml_type():
    registry.register("example.int2", PlugInInt2)
    assert type(registry.match_dtype(np.dtype(ml_dtypes.int2))) is PlugInInt2


def test_entry_points_are_loaded_once_and_only_when_nothing_else_matches(monkeypatch):
    asked = []

    def entry_points_of(kind):
        asked.append(kind)
        return [EntryPoint(name, f"zarr.dtype:{name}", "zarr.data_type") for name in ("Int8", "Int32")]

    monkeypatch.setattr(lookup, "entry_points_of", entry_points_of)
    fresh = DataTypeRegistry()
    fresh.register("int32", Counter)
    assert type(fresh.match_dtype(np.dtype("i4"))) is Counter
    assert asked == []
    assert fresh.match_json("int8", zarr_format=3) == types.Int8()
    assert fresh.get("int32") is Counter
    with pytest.raises(ValueError, match="No Zarr data type"):
        fresh.match_dtype(np.dtype("f4"))
    assert asked == ["data_type"]


def test_answers_are_remembered_within_a_bound(monkeypatch):
    monkeypatch.setattr(lookup, "_MAX_REMEMBERED", 4)
    fresh = DataTypeRegistry()
    fresh.register("raw_bytes", types.RawBytes)
    assert fresh.match_dtype(np.dtype("V1")) is fresh.match_dtype(np.dtype("V1"))
    assert [fresh.match_dtype(np.dtype(f"V{n}")).length for n in range(1, 10)] == list(range(1, 10))
    assert len(fresh._answers) <= 4


def test_ordinary_types_do_not_import_ml_dtypes():
    code = "import sys, zarr.dtype as d; d.parse_dtype('i4,f8', zarr_format=3); print(*sys.modules)"
    assert "ml_dtypes" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


@pytest.mark.parametrize(
    ("data", "valid", "plain"),
    [
        ({"name": "<i2", "object_codec_id": None}, True, True),
        ({"name": [["a", [["b", "<i2", [2]]]]], "object_codec_id": None}, True, True),
        ({"name": "|O", "object_codec_id": "json2"}, True, False),
        ({"name": [["a"]], "object_codec_id": None}, False, False),
        ({"name": "<i2"}, False, False),
        ("<i2", False, False),
    ],
)
def test_the_checks_for_format_2_json(data, valid, plain):
    assert (types.check_dtype_spec_v2(data), types.check_dtype_spec_no_object_codec_v2(data)) == (
        valid,
        plain,
    )
