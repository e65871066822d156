"""TensorStore reads what we write, and we read what it writes."""

import numpy as np
import pytest
import tensorstore
from support.chunks import assert_same, document, noise, read

import zarr

DATA = noise((10, 12, 7), "i4")
CHUNKS = [4, 6, 4]


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


def blosc(cname, shuffle):
    return codec("blosc", cname=cname, clevel=5, shuffle=shuffle, typesize=4, blocksize=0)


def sharding(*codecs, location="end", shape=(2, 3, 2)):
    options = {"index_codecs": [LITTLE, {"name": "crc32c"}], "index_location": location}
    return codec("sharding_indexed", chunk_shape=list(shape), codecs=list(codecs), **options)


LITTLE, BIG = codec("bytes", endian="little"), codec("bytes", endian="big")
ZSTD, TRANSPOSE = codec("zstd", level=3, checksum=True), codec("transpose", order=[2, 0, 1])

CHAINS = {
    "little": [LITTLE],
    "big": [BIG],
    "transpose": [TRANSPOSE, BIG],
    "zstd": [LITTLE, ZSTD],
    "gzip-0": [LITTLE, codec("gzip", level=0)],
    "gzip-9": [BIG, codec("gzip", level=9)],
    "blosc-lz4": [LITTLE, blosc("lz4", "shuffle")],
    "blosc-lz4hc": [LITTLE, blosc("lz4hc", "noshuffle")],
    "blosc-blosclz": [LITTLE, blosc("blosclz", "shuffle")],
    "blosc-zlib": [LITTLE, blosc("zlib", "shuffle")],
    "blosc-zstd": [LITTLE, blosc("zstd", "bitshuffle")],
    "blosc-snappy": [LITTLE, blosc("snappy", "shuffle")],
    "crc32c": [LITTLE, {"name": "crc32c"}],
    "stacked": [LITTLE, {"name": "crc32c"}, blosc("lz4", "shuffle"), codec("gzip", level=1), ZSTD],
    "sharding": [sharding(LITTLE, ZSTD)],
    "sharding-start": [sharding(TRANSPOSE, BIG, blosc("lz4", "shuffle"), location="start")],
    "sharding-nested": [sharding(sharding(LITTLE, codec("gzip", level=1), shape=(1, 3, 1)))],
    "transpose-then-sharding": [TRANSPOSE, sharding(LITTLE, shape=(2, 2, 3))],
}

COMPRESSORS = {
    "none": None,
    "zstd": {"id": "zstd", "level": 3},
    "gzip": {"id": "gzip", "level": 4},
    "zlib": {"id": "zlib", "level": 4},
    "bz2": {"id": "bz2", "level": 4},
    "blosc": {"id": "blosc", "cname": "lz4", "clevel": 5, "shuffle": 1, "blocksize": 0},
    "blosc-auto": {"id": "blosc", "cname": "snappy", "clevel": 5, "shuffle": -1, "blocksize": 0},
}


def open_tensorstore(driver, path, **more):
    return tensorstore.open(
        {"driver": driver, "kvstore": {"driver": "file", "path": f"{path}/"}, **more}
    ).result()


@pytest.mark.parametrize("chain", CHAINS.values(), ids=CHAINS)
def test_format_3_both_ways(tmp_path, chain):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    zarr.create(DATA.shape, chunks=tuple(CHUNKS), dtype=DATA.dtype, codecs=chain, store=ours)[...] = DATA
    assert document(ours)["codecs"] == chain
    assert_same(open_tensorstore("zarr3", ours).read().result(), DATA)

    grid = codec("regular", chunk_shape=CHUNKS)
    metadata = {"shape": DATA.shape, "data_type": "int32", "chunk_grid": grid, "codecs": chain}
    open_tensorstore("zarr3", theirs, metadata=metadata, create=True).write(DATA).result()
    assert_same(read(theirs), DATA)


@pytest.mark.parametrize("dtype, order", [("<i4", "C"), (">i4", "C"), ("<i4", "F"), (">f8", "F")])
@pytest.mark.parametrize("compressor", COMPRESSORS.values(), ids=COMPRESSORS)
def test_format_2_both_ways(tmp_path, compressor, dtype, order):
    ours, theirs, data = tmp_path / "ours", tmp_path / "theirs", DATA.astype(dtype)
    zarr.create_array(
        ours, data=data, chunks=tuple(CHUNKS), compressors=compressor, order=order, zarr_format=2
    )
    assert (document(ours)["dtype"], document(ours)["order"]) == (dtype, order)
    assert_same(open_tensorstore("zarr", ours).read().result(), data)

    metadata = {
        "shape": DATA.shape,
        "chunks": CHUNKS,
        "dtype": dtype,
        "order": order,
        "compressor": compressor,
    }
    open_tensorstore("zarr", theirs, metadata=metadata, create=True).write(DATA).result()
    assert_same(read(theirs), data)


def test_a_format_2_struct_with_both_byte_orders(tmp_path):
    data = np.array([(1, 0.5), (2, 1.5)], [("n", "<u2"), ("x", ">f4")])
    zarr.create_array(tmp_path, data=data, compressors="zlib", zarr_format=2)
    assert read(tmp_path).tolist() == data.tolist()
    assert open_tensorstore("zarr", tmp_path, field="x").read().result().tolist() == [0.5, 1.5]
