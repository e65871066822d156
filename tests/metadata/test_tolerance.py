"""Each bent document must mean the same as its spec-true twin, or be refused with the cause."""

import copy
import random

import pytest
from support.documents import (
    LITTLE,
    OMIT,
    array_v2,
    array_v3,
    as_stored,
    codec,
    group_v3,
    rectilinear,
    regular,
    sharding,
)

from zarr.errors import BaseZarrError, MetadataValidationError, PickleCodecDisabledError, UnknownCodecError
from zarr.metadata import GroupMetadata, parse_node
from zarr.metadata.documents import dump_document, parse_document
from zarr.settings import MAX_CODEC_DEPTH, MAX_DIMENSIONS

NAN, INF = float("nan"), float("inf")
STRUCT = codec("struct", fields=[{"name": "a", "data_type": "int16"}, {"name": "b", "data_type": "bool"}])
BLOSC = {"cname": "lz4", "clevel": 5, "blocksize": 0}
BYTE = {"data_type": "uint8", "codecs": [{"name": "bytes"}]}
SHUFFLE = {"id": "shuffle", "elementsize": 0}
CHECKSUM = {"id": "fletcher32"}


def check(bent, true):
    before = copy.deepcopy(bent)
    assert as_stored(parse_node(bent)) == true
    assert repr(bent) == repr(before)


def nested_shards(depth):
    return [LITTLE] if depth == 0 else [sharding([1, 1], nested_shards(depth - 1))]


@pytest.mark.parametrize(
    "data_type, stored, meant",
    [
        ("bool", "TRUE", True),
        ("bool", "0", False),
        ("bool", None, False),
        ("int32", None, 0),
        ("int32", OMIT, 0),
        ("int32", "-5.0", -5),
        ("int32", [-99], -99),
        ("int32", True, 1),
        ("float32", NAN, "NaN"),
        ("float32", "nan", "NaN"),
        ("float32", -INF, "-Infinity"),
        ("float32", ["+inf"], "Infinity"),
        ("float32", "1.5", 1.5),
        ("float32", False, 0.0),
        ("bfloat16", [NAN], "NaN"),
        ("complex64", -9, [-9.0, 0.0]),
        ("complex64", "NaN", ["NaN", 0.0]),
        (codec("numpy.datetime64", unit="s", scale_factor=1), "7", 7),
        (codec("numpy.datetime64", unit="s", scale_factor=1), "1970-01-01T00:01:05", 65),
        (STRUCT, 0, {"a": 0, "b": False}),
        (STRUCT, {"a": [3], "b": "true"}, {"a": 3, "b": True}),
    ],
)
def test_fill_values_in_other_spellings(data_type, stored, meant):
    assert as_stored(parse_node(array_v3(data_type=data_type, fill_value=stored)))["fill_value"] == meant


@pytest.mark.parametrize(
    "bent, true",
    [
        ({"zarr_format": "3", "node_type": OMIT, "attributes": None, "storage_transformers": None}, {}),
        ({"zarr_format": OMIT, "attributes": [], "dimension_names": None, "extensions": []}, {}),
        ({"_nczarr_array": {"dimrefs": []}, "consolidated_metadata": None}, {}),
        ({"shape": [4.0, "6"], "chunk_grid": regular("2", 3.0)}, {}),
        ({"data_type": {"name": "int32"}, "chunk_key_encoding": "default"}, {}),
        ({"codecs": [codec("endian", endian="LITTLE") | {"must_understand": False}]}, {}),
        ({"codecs": [LITTLE, {"name": "tests.absent", "must_understand": False}]}, {}),
        ({"data_type": "|u1", "codecs": ["bytes"]}, BYTE),
        ({"data_type": "uint8", "codecs": OMIT}, BYTE),
        (
            {
                "shape": 4,
                "chunk_grid": regular() | {"configuration": {"chunk_shape": 2}},
                "dimension_names": "time",
            },
            {"shape": [4], "chunk_grid": regular(2), "dimension_names": ["time"]},
        ),
        ({"shape": [0, 6], "chunk_grid": regular(0, 3)}, {"shape": [0, 6], "chunk_grid": regular(1, 3)}),
        (
            {"shape": [0, 6], "chunk_grid": regular(0, 3), "codecs": [sharding([2, 3])]},
            {"shape": [0, 6], "codecs": [sharding([2, 3])]},
        ),
        (
            {"chunk_grid": codec("rectangular", chunk_shape=[[1, 3], 3])},
            {"chunk_grid": rectilinear([1, 3], 3)},
        ),
        (
            {"codecs": [sharding([1.0, 3], [codec("transpose", order="F"), LITTLE])]},
            {"codecs": [sharding([1, 3], [codec("transpose", order=[1, 0]), LITTLE])]},
        ),
        (
            {"codecs": [LITTLE, codec("zstd", level="3", checksum="NO", threads=2)]},
            {"codecs": [LITTLE, codec("zstd", level=3, checksum=False)]},
        ),
        ({"codecs": [LITTLE, codec("gzip", level=-1)]}, {"codecs": [LITTLE, codec("gzip", level=6)]}),
        (
            {"codecs": [LITTLE, codec("blosc", cname="LZ4", clevel=5, shuffle="noshuffle", typesize=0)]},
            {"codecs": [LITTLE, codec("blosc", **BLOSC, shuffle="noshuffle", typesize=4)]},
        ),
        *(
            (
                {"codecs": [LITTLE, codec("blosc", **BLOSC, shuffle=stored, typesize=4)]},
                {"codecs": [LITTLE, codec("blosc", **BLOSC, shuffle=meant, typesize=4)]},
            )
            for stored, meant in ((2, "bitshuffle"), ("NONE", "noshuffle"), (-1, "shuffle"))
        ),
    ],
)
def test_bent_format_3_documents(bent, true):
    check(array_v3(**bent), array_v3(**true))


@pytest.mark.parametrize(
    "bent, true",
    [
        (
            dict.fromkeys(
                ("zarr_format", "filters", "compressor", "dimension_separator", "attributes"), OMIT
            ),
            {},
        ),
        ({"filters": [], "compressor": {}, "order": "c", "_nczarr_array": {}, "anything": 1}, {}),
        ({"fill_value": OMIT}, {"fill_value": None}),
        ({"order": OMIT, "chunks": [1, 3]}, {"chunks": [1, 3]}),
        ({"shape": [], "chunks": [1]}, {"shape": [], "chunks": []}),
        ({"dtype": "<u1"}, {"dtype": "|u1"}),
        ({"dtype": "uint8"}, {"dtype": "|u1"}),
        ({"dtype": [["a", ">S3"]], "fill_value": 0}, {"dtype": [["a", "|S3"]], "fill_value": "AAAA"}),
        ({"compressor": {"id": "zlib", "level": 12}}, {"compressor": {"id": "zlib", "level": 9}}),
        ({"compressor": "ZLIB "}, {"compressor": {"id": "zlib", "level": 1}}),
        ({"compressor": {"id": "gzip", "level": "4"}}, {"compressor": {"id": "gzip", "level": 4}}),
        ({"compressor": {"id": "lz4", "header": True}}, {"compressor": {"id": "lz4", "acceleration": 1}}),
        (
            {"compressor": {"id": "blosc", **BLOSC, "shuffle": "BIT", "nthreads": 4, "typesize": 4}},
            {"compressor": {"id": "blosc", **BLOSC, "shuffle": 2}},
        ),
        (
            {"compressor": {"id": "lzma", "preset": 1, "delta": 4}},
            {"compressor": {"id": "lzma", "format": 1, "check": -1, "preset": 1, "filters": None}},
        ),
        ({"filters": SHUFFLE | {"elementsize": "0"}}, {"filters": [SHUFFLE | {"elementsize": 4}]}),
        ({"filters": [CHECKSUM, SHUFFLE]}, {"filters": [CHECKSUM, SHUFFLE | {"elementsize": 4}]}),
    ],
)
def test_bent_format_2_documents(bent, true):
    check(array_v2(**bent), array_v2(**true))


@pytest.mark.parametrize(
    "document, cause",
    [
        (array_v3(zarr_format=4), "zarr_format"),
        (array_v3(shape=OMIT), "'shape' is missing"),
        (array_v3(shape=[-1, 6]), "shape"),
        (array_v3(shape=[2**63, 6]), "shape"),
        (array_v3(shape=[1] * (MAX_DIMENSIONS + 1)), "dimensions"),
        (array_v3(data_type="int33"), "int33"),
        (array_v3(chunk_grid=regular(0, 3)), "chunk"),
        (array_v3(chunk_grid=regular(2)), "chunk_grid"),
        (array_v3(chunk_grid=codec("hexagonal")), "hexagonal"),
        (array_v3(chunk_grid=rectilinear([1, 2], 3)), "cover"),
        (array_v3(chunk_grid=codec("rectilinear", kind="external", chunk_shapes=[2, 3])), "external"),
        (array_v3(chunk_key_encoding=OMIT), "chunk_key_encoding"),
        (array_v3(chunk_key_encoding=7), "chunk_key_encoding"),
        (array_v3(chunk_key_encoding="hashed"), "hashed"),
        (array_v3(fill_value="NaN"), "fill_value"),
        (array_v3(fill_value=1.5), "fill_value"),
        (array_v3(codecs=["bytes"]), "endian"),
        (array_v3(codecs=OMIT), "codecs"),
        (array_v3(codecs=nested_shards(MAX_CODEC_DEPTH + 1)), "nested"),
        (array_v3(dimension_names=["y"]), "dimension_names"),
        (array_v3(dimension_names=[1, 2]), "dimension_names"),
        (array_v3(attributes=[1]), "attributes"),
        (array_v3(storage_transformers=[{"name": "manifest"}]), "manifest"),
        (array_v3(origin={"by": 1}), "origin"),
        (array_v2(dtype="|u1", fill_value=-9999), "fill_value"),
        (array_v2(dtype="<M8[s]", fill_value="now"), "fill_value"),
        (array_v2(dtype="<M8[D]", fill_value="1970-01-01T12:00"), "fill_value"),
        (array_v2(dtype="|S0"), "length"),
        (array_v2(dtype="int32"), "int32"),
        (array_v2(dtype="|O"), "filter"),
        (array_v2(compressor={"level": 1}), "'id'"),
        (array_v2(order=OMIT), "order"),
        (array_v2(dimension_separator="-"), "separator"),
        (array_v2(compressor={"id": "lz4", "header": False}), "header"),
        (array_v2(filters=[{"id": "delta", "dtype": "<i4", "astype": "<i2"}, SHUFFLE]), "elementsize"),
    ],
)
def test_what_has_no_certain_meaning_is_refused_with_the_path_and_the_cause(document, cause):
    with pytest.raises(MetadataValidationError, match=rf"some/path/(zarr\.json|\.zarray): .*{cause}"):
        parse_node(document, "some/path")


def test_nan_and_infinity_as_other_languages_print_them():
    text = rb'{"a": [nan, -nan, Inf, -inf, NaN, 1e3], "inf": "a \" nan"}'
    assert repr(parse_document(text, ".zattrs")) == repr(
        {"a": [NAN, NAN, INF, -INF, NAN, 1e3], "inf": 'a " nan'}
    )
    with pytest.raises(MetadataValidationError, match="not valid JSON"):
        parse_document(b'{"a": info}', ".zattrs")


def test_codecs_that_cannot_run_keep_their_own_errors():
    for document in (array_v3(codecs=[LITTLE, "squeezy"]), array_v2(compressor={"id": "squeezy"})):
        with pytest.raises(UnknownCodecError, match=r"v/.*squeezy"):
            parse_node(document, "v")
    with pytest.raises(PickleCodecDisabledError):
        parse_node(array_v2(dtype="|O", filters=[{"id": "pickle"}]))


JUNK = [
    None,
    True,
    0,
    -1,
    2**64,
    1.5,
    NAN,
    "",
    "x",
    "F",
    "bytes",
    "|O",
    [],
    [[]],
    [0],
    ["a", 1],
    {},
    {"name": "x"},
]
SEEDS = [
    array_v3(codecs=[codec("transpose", order=[1, 0]), LITTLE, codec("blosc", **BLOSC, shuffle="shuffle")]),
    array_v3(chunk_grid=rectilinear([[2, 2]], 3), codecs=[sharding([1, 3])], dimension_names=["y", "x"]),
    array_v3(data_type=STRUCT, fill_value={"a": 1, "b": True}),
    array_v2(filters=[{"id": "delta", "dtype": "<i4"}], compressor={"id": "zstd", "level": 1}),
    array_v2(dtype=[["a", "<i2", [2]], ["b", "|S2"]], fill_value="AAAAAAAA"),
    group_v3(consolidated_metadata={"kind": "inline", "metadata": {"g": group_v3(), "g/a": array_v3()}}),
]


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


@pytest.mark.parametrize("seed", range(len(SEEDS)))
def test_a_mutated_document_is_refused_with_our_error_or_means_something_stable(seed):
    rng, outcomes = random.Random(seed), set()
    for _ in range(400):
        document = parse_document(dump_document(SEEDS[seed]), "zarr.json")
        container, key = rng.choice(list(places(document)))
        if rng.random() < 0.2:
            del container[key]
        else:
            container[key] = copy.deepcopy(rng.choice(JUNK))
        try:
            metadata = parse_node(document)
            if isinstance(metadata, GroupMetadata) and metadata.consolidated_metadata:
                dict(metadata.consolidated_metadata.flattened_metadata)
        except BaseZarrError:
            outcomes.add("refused")
        else:
            outcomes.add("read")
            written = dump_document(metadata.to_dict())
            assert dump_document(parse_node(parse_document(written, "zarr.json")).to_dict()) == written
    assert outcomes == {"read", "refused"}
