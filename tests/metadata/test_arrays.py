import dataclasses
import json
import pickle

import numpy as np
import pytest
from support.documents import (
    LITTLE,
    OMIT,
    array_v2,
    array_v3,
    as_stored,
    codec,
    rectilinear,
    regular,
    sharding,
)

from zarr.buffer.cpu import buffer_prototype
from zarr.codecs import BytesCodec
from zarr.dtype import Int32, data_type_registry
from zarr.errors import MetadataValidationError, NodeTypeValidationError
from zarr.indexing.grid import ChunkGrid
from zarr.metadata import (
    ArrayV3Metadata,
    ChunkKeyEncoding,
    DefaultChunkKeyEncoding,
    V2ChunkKeyEncoding,
    parse_dimension_names,
    parse_node,
    parse_shapelike,
)
from zarr.registry import register_chunk_key_encoding, register_codec
from zarr.settings import config

LEGACY = {"name": "structured", "configuration": {"fields": [["a", "int16"], ["b", "uint8"]]}}
DOCUMENTS = [
    array_v3(data_type="float32", fill_value="NaN", dimension_names=["y", None], attributes={"a": [1]}),
    array_v3(codecs=[sharding([1, 3])], note={"must_understand": False}),
    array_v3(chunk_grid=rectilinear([[1, 2], 5], 3)),
    array_v3(data_type=LEGACY, fill_value="AAEC", codecs=[sharding([1, 3], [codec("bytes", endian="big")])]),
    array_v2(dtype=">f8", fill_value="NaN", order="F", compressor={"id": "zstd", "level": 1}),
    array_v2(dtype="|O", fill_value=None, filters=[{"id": "vlen-utf8"}], dimension_separator="/"),
]


@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("document", DOCUMENTS)
def test_metadata_is_a_value_that_gives_its_document_back(document):
    metadata = parse_node(document)
    assert as_stored(metadata) == document
    for twin in (
        parse_node(metadata.to_dict()),
        pickle.loads(pickle.dumps(metadata)),
        dataclasses.replace(metadata),
    ):
        assert twin == metadata and hash(twin) == hash(metadata) and twin.same_layout(metadata)
        assert as_stored(twin) == document
    for other in (metadata.update_shape((9, 6)), metadata.update_attributes({"new": 1})):
        assert other != metadata and other.same_layout(metadata) and metadata.same_layout(other)
    assert metadata != document


def test_nan_in_attributes_equals_itself():
    first, second = (parse_node(array_v3(attributes={"a": float("nan")})) for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    "first, second",
    [
        (array_v3(), array_v2()),
        (array_v2(), array_v3()),
        (array_v3(), array_v3(data_type="uint32")),
        (array_v3(), array_v3(chunk_grid=regular(2, 2))),
        (array_v3(), array_v3(chunk_key_encoding="v2")),
        (array_v3(), array_v3(codecs=[codec("bytes", endian="big")])),
        (array_v3(chunk_grid=rectilinear([2, 2], 3)), array_v3(chunk_grid=rectilinear([2, 3], 3))),
        (array_v3(chunk_grid=rectilinear([1, 1, 2], 3)), array_v3(chunk_grid=rectilinear([[1, 9]], 3))),
        (array_v2(), array_v2(order="F")),
        (array_v2(), array_v2(dimension_separator="/")),
        (array_v2(dtype="<f4", fill_value=0.0), array_v2(dtype="<f4", fill_value=-0.0)),
    ],
)
def test_whatever_changes_the_meaning_of_chunks_is_another_layout(first, second):
    assert not parse_node(first).same_layout(parse_node(second))
    assert parse_node(first) != parse_node(second)


def test_the_byte_order_in_memory_is_not_part_of_a_format_3_layout():
    metadata = parse_node(array_v3())
    assert dataclasses.replace(metadata, data_type=">i4").same_layout(metadata)


def test_an_undeclared_separator_stays_undeclared():
    metadata = parse_node(array_v2(dimension_separator=OMIT)).update_attributes({"a": 1})
    files = {name: json.loads(b.to_bytes()) for name, b in metadata.to_buffer_dict(buffer_prototype).items()}
    assert files == {".zarray": array_v2(dimension_separator=OMIT, attributes=OMIT), ".zattrs": {"a": 1}}
    assert not metadata.separator_declared and parse_node(array_v2()).separator_declared
    assert metadata.same_layout(parse_node(array_v2(dimension_separator="/")))


def test_chunks_and_shards():
    plain, sharded, old = map(parse_node, (array_v3(), array_v3(codecs=[sharding([1, 3])]), array_v2()))
    assert (plain.chunks, plain.shards, plain.encode_chunk_key((1, 0))) == ((2, 3), None, "c/1/0")
    assert (old.chunks, old.shards, old.encode_chunk_key((1, 0))) == ((2, 3), None, "1.0")
    assert (sharded.chunks, sharded.shards, sharded.inner_codecs) == ((1, 3), (2, 3), plain.codec_chain)
    assert sharded.grid == old.chunk_grid == ChunkGrid.from_metadata(plain)
    assert sharded.update_shape((5, 6)).grid.grid_shape == (3, 2)
    assert old.get_chunk_spec((0, 0), None, buffer_prototype).shape == (2, 3)
    assert not hasattr(old, "dimension_names")
    with pytest.raises(NotImplementedError, match="rectilinear"):
        _ = parse_node(array_v3(chunk_grid=rectilinear([1, 3], 3))).chunks
    with pytest.raises(ValueError, match="number of axes"):
        plain.update_shape((1,))


def test_a_run_of_a_quadrillion_chunks_is_not_expanded():
    document = array_v3(shape=[10**15, 6], chunk_grid=rectilinear([[1, 10**15]], 3))
    metadata = parse_node(document)
    assert metadata.grid.grid_shape == (10**15, 2) and as_stored(metadata) == document
    assert metadata.update_shape((10**15 + 5, 6)).same_layout(metadata)


def test_a_legacy_record_fill_value_follows_the_bytes_codec():
    for codecs, meant in ((["bytes"], 256), ([LITTLE], 256), ([codec("bytes", endian="big")], 1)):
        assert parse_node(array_v3(data_type=LEGACY, fill_value="AAEC", codecs=codecs)).fill_value.item() == (
            meant,
            2,
        )


def test_parsing_twice_shares_nothing_that_can_change():
    document = array_v3(data_type=LEGACY, fill_value="AAEC")
    first = parse_node(document)
    first.fill_value["a"], first.attributes["x"], first.extra_fields["y"] = 7, 1, 2
    second = parse_node(document)
    assert (second.fill_value["a"], second.attributes, second.extra_fields) == (256, {}, {})


def test_parsing_again_heeds_the_settings_and_the_registries(monkeypatch):
    class OtherBytes(BytesCodec):
        pass

    class OtherInt(Int32):
        pass

    document = array_v3(codecs=[sharding([1, 3])])
    assert type(parse_node(document).inner_codecs[0]) is BytesCodec
    register_codec("bytes", OtherBytes, qualname="tests.OtherBytes")
    with config.set({"codecs.bytes": "tests.OtherBytes"}):
        assert type(parse_node(document).inner_codecs[0]) is OtherBytes
    assert type(parse_node(document).inner_codecs[0]) is BytesCodec
    monkeypatch.setitem(data_type_registry.contents, "int32", OtherInt)
    assert type(parse_node(document).dtype) is OtherInt


def test_a_group_is_not_taken_for_an_array():
    with pytest.raises(NodeTypeValidationError, match=r"a/b/zarr\.json.*group"):
        ArrayV3Metadata.from_dict({"zarr_format": 3, "node_type": "group"}, path="a/b")


def test_an_extension_cannot_replace_a_field():
    with pytest.raises(MetadataValidationError, match="shape"):
        dataclasses.replace(parse_node(array_v3()), extra_fields={"shape": {"must_understand": False}})


@pytest.mark.parametrize(
    "encoding, coords, key",
    [
        (DefaultChunkKeyEncoding(), (), "c"),
        (DefaultChunkKeyEncoding(), (1, 20), "c/1/20"),
        (DefaultChunkKeyEncoding("."), (1, 20), "c.1.20"),
        (V2ChunkKeyEncoding(), (1, 20), "1.20"),
        (V2ChunkKeyEncoding("/"), (0,), "0"),
    ],
)
def test_chunk_keys(encoding, coords, key):
    assert (encoding.encode_chunk_key(coords), encoding.decode_chunk_key(key)) == (key, coords)
    for stray in (key + "x", "0" + key, "c/-1", "", ".DS_Store"):
        with pytest.raises(ValueError, match="not a chunk key"):
            encoding.decode_chunk_key(stray)


def test_a_chunk_key_encoding_can_be_plugged_in():
    @dataclasses.dataclass(frozen=True)
    class Suffixed(ChunkKeyEncoding):
        name = "tests.suffixed"
        suffix: str

        def encode_chunk_key(self, chunk_coords):
            return "-".join(map(str, chunk_coords)) + self.suffix

    register_chunk_key_encoding(Suffixed.name, Suffixed)
    document = array_v3(chunk_key_encoding=codec(Suffixed.name, suffix=".bin"))
    metadata = parse_node(document)
    assert metadata.encode_chunk_key((1, 2)) == "1-2.bin" and as_stored(metadata) == document
    with pytest.raises(NotImplementedError, match="Suffixed"):
        metadata.chunk_key_encoding.decode_chunk_key("1-2.bin")


def test_shapes_and_names_are_taken_in_any_container():
    assert [parse_shapelike(s) for s in (3, np.array(3), np.array([3]), range(3, 4))] == [(3,)] * 4
    assert parse_dimension_names(["a", None]) == ("a", None)
    for shape in ("12", None, (1.0,)):
        with pytest.raises(TypeError, match="shape"):
            parse_shapelike(shape)


@pytest.mark.parametrize(
    "edges, same",
    [([1, 3, 3], True), ([1, 3, 5], True), ([1, 4], False), ([1, 2, 2], False), ([2, 3], False)],
)
def test_rectilinear_grids_have_the_same_layout_only_if_one_continues_the_other(edges, same):
    first, second = (
        ArrayV3Metadata.from_dict(array_v3(chunk_grid=rectilinear(e, 3))) for e in ([1, 3], edges)
    )
    assert first.same_layout(second) == second.same_layout(first) == same
