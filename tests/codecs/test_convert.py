"""Users pass the codec that they have, whatever the array's format."""

import numcodecs
import pytest
from support.chunks import assert_same, document, noise, round_trip, write

from zarr.codecs import BloscCodec, Crc32cCodec, GzipCodec, PackBitsCodec, ZstdCodec
from zarr.codecs import numcodecs as wrapped
from zarr.errors import UnknownCodecError

DATA = noise(50)
LZ4 = {"cname": "lz4", "clevel": 2, "blocksize": 0}


@pytest.mark.parametrize(
    "given, name, options",
    [
        ("zstd", "zstd", {"level": 0}),
        ("gzip", "gzip", {"level": 5}),
        ("zlib", "numcodecs.zlib", {}),
        ("lz4", "numcodecs.lz4", {}),
        ({"name": "zlib", "configuration": {"level": 3}}, "numcodecs.zlib", {"level": 3}),
        ({"id": "gzip", "level": 3}, "gzip", {"level": 3}),
        ({"id": "bz2", "level": 3}, "numcodecs.bz2", {"level": 3}),
        (numcodecs.Zstd(7, checksum=True), "zstd", {"level": 7, "checksum": True}),
        (numcodecs.Blosc(**LZ4, shuffle=2), "blosc", {**LZ4, "shuffle": "bitshuffle", "typesize": 4}),
        (numcodecs.CRC32C(), "crc32c", {}),
        (numcodecs.CRC32C(location="start"), "numcodecs.crc32c", {"location": "start"}),
        (numcodecs.Zlib(2), "numcodecs.zlib", {"level": 2}),
        (wrapped.Zstd(level=2), "numcodecs.zstd", {"level": 2}),
    ],
)
def test_for_format_3(tmp_path, given, name, options):
    assert_same(round_trip(tmp_path, DATA, compressors=given), DATA)
    stored = document(tmp_path)["codecs"][-1]
    assert stored["name"] == name and options.items() <= stored.get("configuration", {}).items()


@pytest.mark.parametrize(
    "given, expected",
    [
        ("zstd", {"id": "zstd", "level": 0}),
        ("lzma", {"id": "lzma"}),
        ("json2", {"id": "json2"}),
        ({"id": "zlib", "level": 3}, {"id": "zlib", "level": 3}),
        ({"name": "gzip", "configuration": {"level": 3}}, {"id": "gzip", "level": 3}),
        (GzipCodec(level=2), {"id": "gzip", "level": 2}),
        (ZstdCodec(level=7, checksum=True), {"id": "zstd", "level": 7, "checksum": True}),
        (BloscCodec(**LZ4), {"id": "blosc", "shuffle": 1, **LZ4}),
        (Crc32cCodec(), {"id": "crc32c"}),
        (wrapped.Delta(), {"id": "delta", "dtype": "<i4"}),
    ],
)
def test_for_format_2(tmp_path, given, expected):
    assert_same(round_trip(tmp_path, DATA, compressors=given, zarr_format=2), DATA)
    assert expected.items() <= document(tmp_path)["compressor"].items()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_is_no_codec(tmp_path, zarr_format):
    with pytest.raises(UnknownCodecError, match="'squeezy'"):
        write(tmp_path, DATA, compressors="squeezy", zarr_format=zarr_format)
    with pytest.raises(UnknownCodecError, match="wavpack-numcodecs"):
        write(tmp_path, DATA, compressors={"id": "wavpack"}, zarr_format=zarr_format)
    with pytest.raises(TypeError, match="codec"):
        write(tmp_path, DATA, compressors=[5], zarr_format=zarr_format)


def test_a_codec_that_format_2_lacks(tmp_path):
    with pytest.raises(ValueError, match="Format 2 has no codec like 'packbits'"):
        write(tmp_path, DATA, compressors=PackBitsCodec(), zarr_format=2)
