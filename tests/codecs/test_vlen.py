"""Variable-length strings and bytes."""

import random
import struct

import numcodecs
import numpy as np
import pytest
from support.chunks import assert_refused, first_chunk, noise, read, round_trip, write

import zarr
from zarr.codecs import VLenUTF8Codec, short_strings
from zarr.errors import CorruptChunkError

TEXTS = ["", "plain", "höhe", "温度🌡", "nul\0", "x" * 300]
STRINGS = np.array(TEXTS, np.dtypes.StringDType())


def encode(items):
    return struct.pack("<I", len(items)) + b"".join(struct.pack("<I", len(item)) + item for item in items)


def decode(content, count):
    """The items according to the specification, or None if `content` is not exactly `count` of them."""
    items, position = [], 4
    for _ in range(count):
        length = int.from_bytes(content[position : position + 4], "little")
        items.append(content[position + 4 : position + 4 + length])
        position += 4 + length
    return items if encode(items) == content else None


def write_bytes(path, **options):
    array = zarr.create_array(path, shape=(6,), dtype="variable_length_bytes", compressors=None, **options)
    array[:] = np.array([text.encode() for text in TEXTS], object)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_stored_bytes_follow_the_specification(tmp_path, zarr_format):
    write(tmp_path / "s", STRINGS.reshape(2, 3), zarr_format=zarr_format)
    write_bytes(tmp_path / "b", zarr_format=zarr_format)
    items = [text.encode() for text in TEXTS]
    assert (
        first_chunk(tmp_path / "s").read_bytes() == first_chunk(tmp_path / "b").read_bytes() == encode(items)
    )
    assert read(tmp_path / "s").dtype == STRINGS.dtype
    assert read(tmp_path / "s").ravel().tolist() == TEXTS
    assert read(tmp_path / "b").tolist() == items


@pytest.mark.parametrize("compressor", [None, "zstd", numcodecs.JenkinsLookup3()])
def test_fortran_order_in_format_2(tmp_path, compressor):
    data = STRINGS.reshape(2, 3)
    assert (
        round_trip(tmp_path, data, order="F", compressors=compressor, zarr_format=2).tolist() == data.tolist()
    )
    if compressor is None:
        assert first_chunk(tmp_path).read_bytes() == numcodecs.VLenUTF8().encode(data.T.astype(object, "C"))


def test_numbers_are_refused(tmp_path):
    with pytest.raises(ValueError, match="vlen-utf8"):
        write(tmp_path, noise(4), serializer=VLenUTF8Codec())


def test_counts_and_lengths_are_checked(tmp_path):
    write(tmp_path, STRINGS)
    whole = first_chunk(tmp_path).read_bytes()
    assert_refused(tmp_path, b"", "too few")
    assert_refused(tmp_path, b"\xff\xff\xff\x7f" + whole[4:], "states 2147483647")
    assert_refused(tmp_path, whole[:4] + b"\xff\xff\xff\x7f" + whole[8:])
    assert_refused(tmp_path, whole[:4] + b"\xff\xff\xff\xff" + whole[8:])
    assert_refused(tmp_path, whole + bytes(4), "do not add up")
    assert_refused(tmp_path, whole[:-1])
    assert_refused(tmp_path, whole[:-1] + b"\xff")


@pytest.mark.parametrize(
    "texts, quick",
    [
        (["a", "", "", "höhe", "温度🌡", "|", "x" * 90, ""], True),
        ([""], True),
        (["a", "x" * 40, *"bcdefghijklmnopqrs"], True),
        (["höhe", "", "|", "温度"], True),
        (["", "🌡" * 20], True),
        (["a", "nul\0", "\0"], False),
        (["abc", "x\1\0\0\0y"], False),
        (["", "x" * 256, *"abcdefgh"], False),
        (["x" * 200], False),
    ],
)
def test_many_short_strings(tmp_path, texts, quick):
    texts = texts * (2000 // len(texts))
    assert round_trip(tmp_path, np.array(texts, STRINGS.dtype)).tolist() == texts
    stored = first_chunk(tmp_path).read_bytes()
    assert stored == encode([text.encode() for text in texts])
    assert (short_strings.decode(memoryview(stored), len(texts)) is not None) == quick


MUTATED = {
    "strings": (TEXTS, str),
    "bytes": (TEXTS, "variable_length_bytes"),
    "short": (["", "a", "", "", "höhe", "温度🌡", "eight ch"] * 150, str),
}


@pytest.mark.parametrize("texts, dtype", MUTATED.values(), ids=MUTATED)
def test_a_mutated_chunk_is_read_by_the_specification_or_refused(tmp_path, texts, dtype):
    array = zarr.create_array(tmp_path, shape=len(texts), chunks=len(texts), dtype=dtype, compressors=None)
    whole, rng, outcomes = encode([text.encode() for text in texts]), random.Random(1), set()
    (tmp_path / "c").mkdir()
    for _ in range(400):
        start = rng.choice([rng.randrange(60), rng.randrange(len(whole))])
        added = bytes(
            rng.choice([0, 0, 1, 4, rng.randrange(256)]) for _ in range(rng.choice([0, 1, 1, 2, 4]))
        )
        content = whole[:start] + added + whole[start + rng.choice([len(added), len(added), 1, 4, 10**6]) :]
        (tmp_path / "c/0").write_bytes(content)
        expected = decode(content, len(texts))
        if expected is not None and dtype is str:
            try:
                expected = [item.decode() for item in expected]
            except UnicodeDecodeError:
                expected = None
        outcomes.add(expected is None)
        if expected is None:
            with pytest.raises(CorruptChunkError, match="c/0"):
                array[:]
        else:
            assert array[:].tolist() == expected
    assert outcomes == {True, False}
