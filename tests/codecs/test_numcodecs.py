"""numcodecs' codecs in both formats, with numcodecs itself as the judge, and the guard against pickle."""

import os
import pickle

import numcodecs
import numpy as np
import pytest
from numcodecs.compat import ensure_bytes
from support.chunks import (
    assert_refused,
    assert_same,
    document,
    edit_document,
    first_chunk,
    noise,
    read,
    round_trip,
    write,
)

import zarr
from zarr.codecs import numcodecs as wrapped
from zarr.codecs._v2 import V2Codec, codecs_for_v2
from zarr.dtype import parse_data_type
from zarr.errors import PickleCodecDisabledError
from zarr.settings import CODECS

FLOATS = noise((6, 10), "f8") / 7
ALLOW_PICKLE = {"array.allow_unsafe_pickle_decode": True}

CASES = [
    *(
        ("compressors", {"id": name}, FLOATS)
        for name in ("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd")
    ),
    *(
        ("compressors", {"id": name}, FLOATS)
        for name in ("adler32", "crc32", "crc32c", "fletcher32", "base64")
    ),
    ("compressors", {"id": "jenkins_lookup3", "initval": 7}, FLOATS),
    ("compressors", {"id": "crc32c", "location": "start"}, FLOATS),
    ("compressors", {"id": "zlib", "level": -1}, FLOATS),
    ("compressors", {"id": "lzma", "format": 3, "filters": [{"id": 33, "preset": 1}]}, FLOATS),
    ("compressors", {"id": "shuffle", "elementsize": 8}, FLOATS),
    ("filters", {"id": "astype", "encode_dtype": "<f4", "decode_dtype": "<f8"}, FLOATS),
    ("filters", {"id": "bitround", "keepbits": 5}, FLOATS),
    ("filters", {"id": "categorize", "labels": ["a", "bc"], "dtype": "<U2"}, np.array(["bc", "a", "bc"])),
    ("filters", {"id": "delta", "dtype": "<i4", "astype": "|i1"}, noise((6, 10))),
    ("filters", {"id": "fixedscaleoffset", "offset": 1, "scale": 9, "dtype": "<f8", "astype": "<i2"}, FLOATS),
    ("filters", {"id": "packbits"}, FLOATS > 7),
    ("filters", {"id": "quantize", "digits": 1, "dtype": "<f8"}, FLOATS),
    ("serializer", {"id": "pcodec"}, FLOATS),
    ("serializer", {"id": "zfpy", "tolerance": 0.01}, FLOATS),
]


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("role, config, data", CASES, ids=[case[1]["id"] for case in CASES])
def test_numcodecs_reads_our_chunk_and_we_read_its_chunk(tmp_path, zarr_format, role, config, data):
    judge = numcodecs.get_codec(config)
    theirs = ensure_bytes(judge.encode(data))

    def judged(content):
        return np.frombuffer(ensure_bytes(judge.decode(content)), data.dtype).reshape(data.shape)

    options = {name: value for name, value in config.items() if name != "id"}
    named = {"name": f"numcodecs.{config['id']}", "configuration": options}
    given = {role: named} if zarr_format == 3 else {role.replace("serializer", "compressors"): judge}
    assert_same(round_trip(tmp_path, data, zarr_format=zarr_format, **given), judged(theirs))
    assert zarr_format == 2 or named in document(tmp_path)["codecs"]
    assert_same(judged(first_chunk(tmp_path).read_bytes()), judged(theirs))
    first_chunk(tmp_path).write_bytes(theirs)
    assert_same(read(tmp_path), judged(theirs))


def test_every_registered_name_has_its_class():
    for name in (name for name in CODECS if name.startswith("numcodecs.")):
        assert zarr.registry.get_codec_class(name).codec_name == name


def test_wrappers_are_values():
    codec = wrapped.Delta(dtype=np.dtype("<i4"), astype=np.int8)
    assert codec.to_dict() == {"name": "numcodecs.delta", "configuration": {"dtype": "<i4", "astype": "|i1"}}
    assert {codec, pickle.loads(pickle.dumps(codec)), wrapped.Delta.from_dict(codec.to_dict())} == {codec}
    assert type(wrapped.Zlib(level=np.int8(1)).codec_config["level"]) is int
    with pytest.raises(ValueError, match="bz2"):
        wrapped.Zlib(id="bz2")
    with pytest.raises(ValueError, match="bz2"):
        wrapped.Zlib.from_dict({"name": "numcodecs.bz2"})


def test_options_follow_from_the_data_type(tmp_path):
    data = noise((6, 10), "f8")
    filters = [wrapped.AsType(encode_dtype="int16"), wrapped.Delta()]
    assert_same(round_trip(tmp_path, data, filters=filters, compressors=wrapped.Shuffle()), data)
    stored = [codec.get("configuration") for codec in document(tmp_path)["codecs"]]
    assert (stored[0]["decode_dtype"], stored[1], stored[3]) == (
        "float64",
        {"dtype": "int16"},
        {"elementsize": 2},
    )


@pytest.mark.parametrize("dtype", ["<f8", ">f8"])
@pytest.mark.parametrize(
    "options",
    [
        {"filters": [zarr.codecs.TransposeCodec(order=(1, 0)), wrapped.Delta(dtype=">f8", astype="<f4")]},
        {"filters": wrapped.BitRound(keepbits=20)},
        {"filters": wrapped.Delta(astype="f4"), "chunks": (3, 5), "shards": (6, 10)},
        {"serializer": wrapped.PCodec()},
        {"compressors": "pcodec", "order": "F", "zarr_format": 2},
        {"compressors": numcodecs.ZFPY(tolerance=0), "order": "F", "zarr_format": 2},
        {"filters": numcodecs.JSON(), "order": "F", "zarr_format": 2},
    ],
)
def test_byte_order_and_memory_order_do_not_change_values(tmp_path, dtype, options):
    data = noise((6, 10), dtype)
    assert_same(round_trip(tmp_path, data, **options), data)


@pytest.mark.parametrize(
    "options, cause",
    [
        ({"compressors": wrapped.Zlib(speed=1)}, "speed"),
        ({"compressors": wrapped.Zlib(level=12)}, "level"),
        ({"filters": wrapped.Delta(dtype="i2")}, "int16"),
        ({"filters": wrapped.PackBits()}, "booleans"),
        ({"filters": wrapped.BitRound(keepbits=60)}, "keepbits"),
        ({"filters": [wrapped.AsType(encode_dtype="i4"), wrapped.BitRound(keepbits=6)]}, "floats"),
    ],
)
def test_a_misfit_is_refused_before_anything_is_written(tmp_path, options, cause):
    with pytest.raises(ValueError, match=cause):
        write(tmp_path / "a", FLOATS, **options)
    assert not (tmp_path / "a/zarr.json").exists()


@pytest.mark.parametrize(
    "dtype, order, filters, expected",
    [
        ("<f4", "C", None, ["BytesCodec", "ZlibCodec"]),
        (">f4", "F", [], ["TransposeCodec", "BytesCodec", "ZlibCodec"]),
        (str, "C", [numcodecs.VLenUTF8()], ["VLenUTF8Codec", "ZlibCodec"]),
        ("<f4", "F", [numcodecs.Delta("<f4")], ["V2Codec"]),
    ],
)
def test_format_2_uses_the_plain_chain_where_it_can(dtype, order, filters, expected):
    dtype = parse_data_type(dtype, zarr_format=2)
    chain = codecs_for_v2(dtype=dtype, ndim=2, order=order, filters=filters, compressor=numcodecs.Zlib())
    assert [type(codec).__name__ for codec in chain] == expected
    assert isinstance(hash(chain), int)


def test_a_filter_sees_a_fortran_chunk_in_its_memory_order(tmp_path):
    data, delta = noise((6, 10)), numcodecs.Delta("i4")
    assert_same(round_trip(tmp_path, data, filters=delta, order="F", zarr_format=2), data)
    assert first_chunk(tmp_path).read_bytes() == delta.encode(data.ravel("F")).tobytes()


def test_a_filter_that_copies_to_c_order_does_not_scramble_a_fortran_chunk(tmp_path):
    data = noise((6, 10), "f8")
    assert_same(round_trip(tmp_path, data, filters=numcodecs.BitRound(20), order="F", zarr_format=2), data)


def test_an_image_codec_gets_the_whole_array(tmp_path):
    from imagecodecs import numcodecs as image_codecs
    from imagecodecs import png_decode

    numcodecs.register_codec(image_codecs.Png)
    data = noise((6, 10, 3), "u1")
    assert_same(round_trip(tmp_path, data, compressors=image_codecs.Png(), zarr_format=2), data)
    assert_same(png_decode(first_chunk(tmp_path).read_bytes()), data)


def objects(*items):
    return np.fromiter(items, object, len(items))


def write_objects(path, codec, content, **fields):
    write(path, noise(2), zarr_format=2)
    edit_document(path, dtype="|O", fill_value=None, filters=[codec.get_config()], **fields)
    first_chunk(path).write_bytes(content)


@pytest.mark.parametrize("codec", [numcodecs.JSON(), numcodecs.MsgPack()], ids=["json", "msgpack"])
def test_objects_that_are_lists_of_one_length_stay_objects(tmp_path, codec):
    write_objects(tmp_path, codec, codec.encode(objects({"a": 1}, None)))
    assert read(tmp_path).tolist() == [{"a": 1}, None]
    zarr.open_array(tmp_path, mode="r+")[:] = objects([1, 2], [3, 4])
    assert read(tmp_path).shape == (2,) and read(tmp_path)[1] == [3, 4]
    assert_refused(tmp_path, codec.encode(np.array([1, 2])), "objects")


def test_ragged_arrays_check_their_count(tmp_path):
    codec = numcodecs.VLenArray("<i4")
    content = bytes(codec.encode(objects(np.arange(3), np.arange(1))))
    write_objects(tmp_path, codec, content)
    assert [row.tolist() for row in read(tmp_path)] == [[0, 1, 2], [0]]
    assert_refused(tmp_path, b"\xff\xff\xff\x7f" + content[4:], "states")


PICKLE = {"id": "pickle", "protocol": 4}


@pytest.mark.parametrize(
    "zarr_format, fields",
    [
        (2, {"compressor": PICKLE}),
        (2, {"filters": [PICKLE]}),
        (2, {"filters": [{"id": "delta", "dtype": "<i4"}, PICKLE]}),
        (2, {"filters": [PICKLE], "dtype": "|O", "fill_value": None}),
        (3, {"codecs": [{"name": "numcodecs.pickle"}]}),
        (
            3,
            {
                "codecs": [
                    {"name": "bytes", "configuration": {"endian": "little"}},
                    {"name": "numcodecs.pickle"},
                ]
            },
        ),
    ],
)
def test_pickle_does_not_run(tmp_path, monkeypatch, zarr_format, fields):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    monkeypatch.setattr("numcodecs.pickles.ALLOW_UNSAFE_PICKLE_DECODE", True, raising=False)
    write(tmp_path / "a", noise(2), zarr_format=zarr_format)
    edit_document(tmp_path / "a", **fields)
    first_chunk(tmp_path / "a").write_bytes(pickle.dumps(MakesAFolder()))
    with pytest.raises(PickleCodecDisabledError, match="allow_unsafe_pickle_decode"):
        read(tmp_path / "a")
    assert not (tmp_path / "ran").exists()


def test_pickle_inside_another_codec_is_refused():
    class Wrapper(numcodecs.Zlib):
        def get_config(self):
            return {"id": "wrapper", "inner": [PICKLE]}

    with pytest.raises(PickleCodecDisabledError):
        V2Codec(None, Wrapper())


@pytest.mark.parametrize(
    "options", [{"filters": numcodecs.Pickle(), "zarr_format": 2}, {"serializer": "pickle"}]
)
def test_pickle_works_for_arrays_opened_while_it_is_allowed(tmp_path, options):
    with pytest.raises(PickleCodecDisabledError):
        write(tmp_path, FLOATS, **options)
    with zarr.config.set(ALLOW_PICKLE):
        write(tmp_path, FLOATS, **options)
        array = zarr.open_array(tmp_path, mode="r")
        assert_same(array[...], FLOATS)
    if array.metadata.zarr_format == 2:
        assert_same(array[...], FLOATS)
    with pytest.raises(PickleCodecDisabledError):
        read(tmp_path)
