"""gzip, zlib, blosc and crc32c: their options, their bytes, and the paths behind the fast ones."""

import bz2
import gzip
import lzma
import pickle
import sys
import threading
import zlib

import numcodecs
import numpy as np
import pytest
from support.chunks import assert_refused, assert_same, document, first_chunk, noise, read, round_trip, write

import zarr.codecs
from zarr.codecs import (
    BloscCname,
    BloscCodec,
    BloscShuffle,
    Crc32cCodec,
    GzipCodec,
    blosc,
)
from zarr.codecs.libraries import deflate, native
from zarr.codecs.libraries import zstd as zstd_library

DATA = noise(5000)


def test_every_exported_name_resolves():
    assert all(getattr(zarr.codecs, name) for name in zarr.codecs.__all__)
    assert set(zarr.codecs.__all__) <= set(dir(zarr.codecs))
    assert not hasattr(zarr.codecs, "SqueezyCodec")


@pytest.mark.parametrize(
    "make, error, cause",
    [
        (lambda: GzipCodec(level=10), ValueError, "gzip level"),
        (lambda: GzipCodec(level="1"), TypeError, "gzip level"),
        (lambda: GzipCodec(level=True), TypeError, "gzip level"),
        (lambda: GzipCodec.from_dict({"name": "gzip", "configuration": {"speed": 1}}), ValueError, "speed"),
        (lambda: GzipCodec.from_dict({"name": "zstd"}), ValueError, "zstd"),
        (lambda: BloscCodec(cname="rar"), ValueError, "cname"),
        (lambda: BloscCodec(clevel=10), ValueError, "clevel"),
        (lambda: BloscCodec(shuffle=1), ValueError, "shuffle"),
        (lambda: BloscCodec(typesize=0), ValueError, "typesize"),
        (lambda: BloscShuffle.from_int(3), ValueError, "shuffle"),
    ],
)
def test_bad_options(make, error, cause):
    with pytest.raises(error, match=cause):
        make()


@pytest.mark.parametrize("codec", [GzipCodec(level=2), Crc32cCodec(), BloscCodec(cname=BloscCname.lz4)])
def test_codecs_are_values(codec):
    for twin in (type(codec).from_dict(codec.to_dict()), pickle.loads(pickle.dumps(codec))):
        assert twin == codec and hash(twin) == hash(codec)


@pytest.mark.parametrize("name, module", [("gzip", gzip), ("zlib", zlib), ("bz2", bz2), ("lzma", lzma)])
def test_the_standard_library_agrees_and_may_write_several_streams(tmp_path, name, module):
    write(tmp_path, DATA, compressors=name)
    chunk, raw = first_chunk(tmp_path), DATA.tobytes()
    assert module.decompress(chunk.read_bytes()) == raw
    chunk.write_bytes(b"".join(map(module.compress, (raw[:7], b"", raw[7:15000], raw[15000:]))))
    assert_same(read(tmp_path), DATA)


@pytest.mark.parametrize("name", ["gzip", "zlib", "blosc"])
def test_data_of_unknown_size_that_compresses_very_well(tmp_path, name):
    data = np.array(["a" * 500_000, "b"], np.dtypes.StringDType())
    assert round_trip(tmp_path, data, compressors=name).tolist() == data.tolist()


def test_crc32c_of_the_standard_check_string(tmp_path):
    write(tmp_path, np.frombuffer(b"123456789", "u1"), compressors=Crc32cCodec())
    assert first_chunk(tmp_path).read_bytes() == b"123456789" + (0xE3069283).to_bytes(4, "little")


@pytest.mark.parametrize(
    "dtype, options, typesize, shuffle",
    [
        ("u1", {"compressors": BloscCodec()}, 1, "bitshuffle"),
        ("f8", {"compressors": BloscCodec()}, 8, "shuffle"),
        ("f8", {"compressors": BloscCodec(typesize=2, shuffle=BloscShuffle.noshuffle)}, 2, "noshuffle"),
        ("f8", {"compressors": "blosc", "filters": zarr.codecs.CastValue(data_type="int16")}, 2, "shuffle"),
        ("f8", {"compressors": numcodecs.Blosc(shuffle=-1)}, 8, "shuffle"),
        ("f8", {"compressors": "numcodecs.blosc"}, 8, None),
        ("f8", {"compressors": "blosc", "zarr_format": 2}, 8, None),
        ("f8", {"compressors": "blosc", "filters": numcodecs.AsType("i2", "f8"), "zarr_format": 2}, 2, None),
    ],
)
def test_blosc_shuffles_by_the_size_of_the_stored_items(tmp_path, dtype, options, typesize, shuffle):
    data = DATA.astype(dtype)
    assert_same(round_trip(tmp_path, data, **options), data)
    assert first_chunk(tmp_path).read_bytes()[3] == typesize
    if shuffle is not None:
        stored = document(tmp_path)["codecs"][-1]["configuration"]
        assert (stored["typesize"], stored["shuffle"]) == (typesize, shuffle)


def test_blosc_tolerates_spare_bytes(tmp_path):
    write(tmp_path, DATA, compressors="blosc")
    first_chunk(tmp_path).write_bytes(numcodecs.Blosc().encode(DATA) + bytes(100))
    assert_same(read(tmp_path), DATA)


def test_blosc_refuses_more_than_it_can_address():
    with pytest.raises(ValueError, match="smaller chunks"):
        BloscCodec().encode_bytes(np.empty(2**31, "u1").data)


def test_blosc_of_nothing():
    assert bytes(BloscCodec().decode_bytes(BloscCodec().encode_bytes(b""), 10)) == b""


def test_snappy_without_imagecodecs_names_the_package(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "imagecodecs", None)
    with pytest.raises(ImportError, match="pip install imagecodecs"):
        write(tmp_path, DATA, compressors=BloscCodec(cname="snappy"))


@pytest.mark.skipif(sys.platform != "linux", reason="Other wheels may hide their C functions.")
def test_the_wheels_export_what_the_fast_paths_need(request):
    if request.config.getoption("--without-ctypes"):
        assert not (blosc.functions() or deflate.functions() or zstd_library.functions())
        return
    assert blosc.functions() and deflate.functions() and zstd_library.functions()
    assert native.load_functions("numcodecs.blosc", lambda _: True, no_such_function="v") is None


@pytest.mark.parametrize("version", [(0, 1), (2, 0)])
def test_a_library_of_an_unknown_version_is_not_called(request, monkeypatch, version):
    if request.config.getoption("--without-ctypes"):
        pytest.skip("no library is loaded")
    monkeypatch.setattr(blosc, "reported_version", lambda *_: version)
    monkeypatch.setattr(zstd_library, "reported_version", lambda *_: version)
    monkeypatch.setattr(deflate, "version_of", lambda _: version)
    for load in (blosc.functions, zstd_library.functions, deflate.functions):
        assert load.__wrapped__() is None


@pytest.mark.parametrize("name", ["blosc", "gzip", "zlib"])
def test_without_the_c_functions(tmp_path, monkeypatch, name):
    monkeypatch.setattr(blosc, "functions", lambda: None)
    monkeypatch.setattr(deflate, "functions", lambda: None)
    monkeypatch.setattr(deflate, "_per_thread", threading.local())
    assert_same(round_trip(tmp_path, DATA, compressors=name), DATA)
    assert_refused(tmp_path, first_chunk(tmp_path).read_bytes()[:-1])
