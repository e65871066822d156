import enum
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.documents import array_v2, array_v3, rectilinear, sharding

import zarr.metadata.documents
from zarr.errors import MetadataValidationError
from zarr.metadata import parse_node
from zarr.metadata.documents import dump_document, parse_document, plain_json, resize_document
from zarr.settings import MAX_METADATA_DEPTH, config

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=10,
)


def nested(depth, leaf=1):
    for level in range(depth - 1):
        leaf = [leaf] if level % 2 else {'\\"[': leaf}
    return {"top": leaf, "wide": [[]] * 200}


@settings(derandomize=True, max_examples=80, deadline=None)
@given(VALUES, st.sampled_from([None, 0, 2, "\t"]))
def test_documents_are_written_as_the_standard_library_writes_them(value, indent):
    with config.set({"json_indent": indent}):
        assert dump_document({"a": value}).decode() == json.dumps({"a": value}, indent=indent)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_any_unicode_encoding_is_read(encoding):
    assert parse_document('{"höhe": "a\tb"}\0'.encode(encoding), "zarr.json") == {"höhe": "a\tb"}


@pytest.mark.parametrize("data", [b"", b'{"a": ', b"[1]", b"null", b'{"a": "\xb0"}', b"[" * 10**6])
def test_what_is_no_json_object_is_refused_with_its_key(data):
    with pytest.raises(MetadataValidationError, match=r"a/b/zarr\.json"):
        parse_document(data, "a/b/zarr.json")


@pytest.mark.parametrize("data", [b"null", b"[]"])
def test_attributes_may_be_empty_in_other_ways(data):
    assert parse_document(data, "a/.zattrs") == {}


def test_reading_and_writing_have_the_same_nesting_limit():
    deepest, too_deep = nested(MAX_METADATA_DEPTH, "[[{\\"), nested(MAX_METADATA_DEPTH + 1)
    assert parse_document(dump_document(plain_json(deepest)), "k") == deepest
    for refuse in (dump_document, plain_json, lambda value: parse_document(json.dumps(value).encode(), "k")):
        with pytest.raises(MetadataValidationError, match="nested"):
            refuse(too_deep)


def test_reading_and_writing_have_the_same_size_limit(monkeypatch):
    monkeypatch.setattr(zarr.metadata.documents, "MAX_METADATA_BYTES", 10)
    with pytest.raises(MetadataValidationError, match="larger"):
        parse_document(b'{"a": "0123456789"}', "k")
    with pytest.raises(MetadataValidationError, match="larger"):
        dump_document({"a": "0123456789"})


def test_numpy_values_become_plain_json():
    colour = enum.StrEnum("Colour", ["red"]).red
    given = {"a": (np.int64(3), np.float64(0.5), np.True_), np.str_("b"): np.eye(2, dtype="u1"), 7: colour}
    expected = {"a": [3, 0.5, True], "b": [[1, 0], [0, 1]], "7": "red"}
    assert repr(plain_json(given)) == repr(json.loads(dump_document(given))) == repr(expected)


@pytest.mark.parametrize(
    "value", [{1}, b"x", 1j, np.datetime64(1, "ns"), np.longdouble(1), np.zeros(1, "i1,i1"), {(1,): 1}]
)
def test_what_json_cannot_hold_is_a_type_error(value):
    for convert in (plain_json, dump_document):
        with pytest.raises(TypeError, match="JSON"):
            convert({"a": value})


def test_resizing_a_document_keeps_its_spelling():
    document = array_v3(codecs=[{"name": "endian", "configuration": {"endian": "big"}}], fill_value="0")
    assert resize_document(document, (9, 1)) == document | {"shape": [9, 1]}
    assert document["shape"] == [4, 6]
    with pytest.raises(ValueError, match="number of axes"):
        resize_document(document, (9,))


def test_growing_an_empty_axis_gives_it_a_chunk_length():
    assert resize_document(array_v2(shape=[0, 6], chunks=[0, 3]), (5, 6))["chunks"] == [1, 3]


@pytest.mark.parametrize("shape, edges", [((7, 6), [[2, 2], 4]), ((1, 6), [2, 2])])
def test_rectilinear_shards_grow_by_whole_chunks(shape, edges):
    document = array_v3(chunk_grid=rectilinear([2, 2], 3), codecs=[sharding([2, 3])])
    resized = resize_document(document, shape)
    assert resized["chunk_grid"] == rectilinear(edges, 3)
    assert parse_node(resized) == parse_node(document).update_shape(shape)
