"""Small arrays on disk whose metadata and chunks the codec tests look at and tamper with."""

import json
from pathlib import Path

import numpy as np
import pytest

import zarr
from zarr.errors import CorruptChunkError


def noise(shape, dtype="i4", seed=0):
    """Values from 1 to 99, which every numeric type holds."""
    return np.random.default_rng(seed).integers(1, 100, shape).astype(dtype)


def write(path, data, **options):
    """Store `data`, by default in one uncompressed chunk."""
    defaults = {"chunks": data.shape, "compressors": None, "config": {"write_empty_chunks": True}}
    return zarr.create_array(path, data=data, **defaults | options)


def read(path):
    return zarr.open_array(path, mode="r")[...]


def round_trip(path, data, **options):
    write(path, data, **options)
    return read(path)


def document(path):
    (found,) = (file for name in ("zarr.json", ".zarray") if (file := Path(path, name)).exists())
    return json.loads(found.read_text())


def edit_document(path, **fields):
    name = "zarr.json" if Path(path, "zarr.json").exists() else ".zarray"
    Path(path, name).write_text(json.dumps(document(path) | fields))


def first_chunk(path):
    files = (file for file in Path(path).rglob("*") if file.is_file())
    return min(file for file in files if file.name != "zarr.json" and not file.name.startswith("."))


def assert_refused(path, content, cause=""):
    """With `content` as its first chunk, the array gives an error that names the key and the cause."""
    chunk = first_chunk(path)
    chunk.write_bytes(content)
    with pytest.raises(CorruptChunkError) as caught:
        read(path)
    assert chunk.relative_to(path).as_posix() in str(caught.value)
    assert cause in str(caught.value)


def assert_same(actual, expected):
    assert actual.dtype.newbyteorder("=") == expected.dtype.newbyteorder("=")
    np.testing.assert_array_equal(actual, expected)
