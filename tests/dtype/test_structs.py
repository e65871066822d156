import base64

import numpy as np
import pytest

from zarr.dtype import Int32, Struct, Subarray, has_byte_order, parse_dtype
from zarr.dtype import data_type_registry as registry

NESTED = np.dtype([("id", "<i4"), ("p", [("x", "<f4"), ("ok", "?")])])


def struct(**fields):
    listed = [{"name": name, "data_type": each} for name, each in fields.items()]
    return {"name": "struct", "configuration": {"fields": listed}}


def structured(**fields):
    return {"name": "structured", "configuration": {"fields": [list(pair) for pair in fields.items()]}}


def packed(value, dtype):
    return base64.b64encode(np.array(value, dtype).tobytes()).decode()


def from_v2(fields):
    return registry.match_json({"name": fields, "object_codec_id": None}, zarr_format=2)


MODERN = struct(id="int32", p=struct(x="float32", ok="bool"))
LEGACY = structured(id="int32", p=structured(x="float32", ok="bool"))


def test_a_numpy_dtype_is_written_as_struct_with_an_object_for_its_fill_value():
    found = parse_dtype(NESTED, zarr_format=3)
    fill = {"id": -1, "p": {"x": "0x7fc00001", "ok": True}}
    assert (found.to_json(3), found.item_size) == (MODERN, 9)
    assert found.to_json_scalar(found.from_json_scalar(fill, zarr_format=3), zarr_format=3) == fill


def test_the_legacy_form_is_written_back_as_it_was():
    found = registry.match_json(LEGACY, zarr_format=3)
    fill = packed((-1, (2.5, True)), NESTED)
    value = found.from_json_scalar(fill, zarr_format=3)
    assert found == registry.match_json(MODERN, zarr_format=3)
    assert value.item() == (-1, (2.5, True))
    assert (found.to_json(3), found.to_json_scalar(value, zarr_format=3)) == (LEGACY, fill)


def test_a_new_array_gets_the_registered_form_even_from_a_legacy_type():
    assert parse_dtype(registry.match_json(LEGACY, zarr_format=3), zarr_format=3).to_json(3) == MODERN


def test_a_packed_fill_value_can_be_swapped_and_an_object_needs_no_swapping():
    found = registry.match_json(LEGACY, zarr_format=3)
    little, big = (packed((7, (2.5, True)), NESTED.newbyteorder(order)) for order in "<>")
    assert (found.swap_packed_fill_value(big), found.swap_packed_fill_value(little)) == (little, big)
    assert found.swap_packed_fill_value({"id": 7}) == {"id": 7}


def test_format_2_keeps_nesting_subarrays_and_each_byte_order():
    fields = [["a", ">i2", [2, 2]], ["b", [["c", "<f4"], ["d", "|S2"]], [2]], ["e", ">U1"]]
    native = np.dtype([("a", ">i2", (2, 2)), ("b", [("c", "<f4"), ("d", "S2")], (2,)), ("e", ">U1")])
    value = ([[1, 2], [3, 4]], np.array([(0.5, b"x"), (1.5, b"yz")], native["b"].base), "é")
    found = from_v2(fields)
    assert found == parse_dtype(native, zarr_format=2)
    assert (found.to_native_dtype(), found.to_json(2)["name"]) == (native, fields)
    assert found.to_json_scalar(value, zarr_format=2) == packed(value, native)
    assert found.from_json_scalar(packed(value, native), zarr_format=2) == np.array(value, native)


def test_stored_padding_keeps_the_offsets_of_the_fields():
    native = from_v2([["a", "|u1"], ["", "|V3"], ["b", "<i4"]]).to_native_dtype()
    assert (native.fields["b"][1], native.itemsize) == (4, 8)


def test_padding_in_a_numpy_dtype_is_dropped():
    aligned = np.dtype([("a", "u1"), ("b", "<i4")], align=True)
    found = parse_dtype(aligned, zarr_format=3)
    assert found.item_size == 5
    assert found.cast_scalar(np.array((1, 2), aligned)).item() == (1, 2)


def test_format_3_refuses_subarrays_with_the_way_out():
    with pytest.raises(ValueError, match="subarray.*zarr_format=2"):
        parse_dtype([("a", "i4", (2,))], zarr_format=3).to_json(3)


def test_a_subarray_value_is_checked_element_by_element():
    field = Subarray(base=Int32(), shape=(2,))
    assert field.to_json_scalar(field.from_json_scalar(5, zarr_format=2), zarr_format=2) == [5, 5]
    with pytest.raises(ValueError, match="does not fit"):
        field.cast_scalar([1, 2**40])


@pytest.mark.parametrize(
    ("spec", "expected"),
    [("u1,S3", False), ("u1,i2", True), ([("p", [("t", "U1")])], True), ([("m", "u1", (4,))], False)],
)
def test_byte_order_is_found_at_any_depth(spec, expected):
    found = parse_dtype(spec, zarr_format=2)
    assert found.has_multi_byte_fields() == has_byte_order(found) == expected


@pytest.mark.parametrize(
    ("given", "meant"),
    [(0, (0, 0)), (3, (3, 3)), ((1, 2), (1, 2)), ({"f1": 2, "f0": 1}, (1, 2)), (b"\1\2", (1, 2))],
)
def test_fill_values_come_in_several_forms(given, meant):
    assert parse_dtype("u1,u1", zarr_format=3).cast_scalar(given).item() == meant


@pytest.mark.parametrize("given", [(1,), (1, 300), {"f0": 1}, {"f0": 1, "f1": 2, "f2": 3}, b"\1", "text"])
def test_a_fill_value_must_fit_every_field(given):
    with pytest.raises((TypeError, ValueError), match="fill value"):
        parse_dtype("u1,u1", zarr_format=3).cast_scalar(given)


def test_a_stored_fill_value_is_an_object_or_base64():
    with pytest.raises(TypeError, match="base64"):
        parse_dtype("u1,u1", zarr_format=3).from_json_scalar(1, zarr_format=3)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ([], "at least one field"),
        ([["a", "int8"], ["a", "int8"]], "name of its own"),
        ([["", "int8"]], "name of its own"),
        ([["a", "string"]], "'a' has no fixed size"),
        ([["a", "posit8"]], "Unknown data type 'posit8'"),
        ([{"name": "a"}], "data_type"),
        ("a", "must be a list"),
        ([[name, f"r{2**33}"] for name in "ab"], "size in bytes"),
    ],
)
def test_malformed_fields_are_refused_with_the_cause(fields, cause):
    with pytest.raises(ValueError, match=cause):
        Struct.from_json({"name": "struct", "configuration": {"fields": fields}}, zarr_format=3)


def test_an_object_field_is_refused_by_name():
    with pytest.raises(ValueError, match="'notes' has no fixed size"):
        parse_dtype([("notes", "O")], zarr_format=2)
