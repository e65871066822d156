"""What a stopped copy leaves behind never becomes part of another array."""

import numpy as np
import pytest

import zarr
from zarr.errors import ContainsArrayError, CorruptChunkError


def test_creating_an_array_over_an_unfinished_copy(tmp_path):
    source, place = tmp_path / "source", tmp_path / "dest"
    zarr.create_array(source, data=np.arange(1, 9), chunks=(2,))
    (source / "c/3").write_bytes(b"damaged")
    with pytest.raises(CorruptChunkError):
        zarr.rechunk(zarr.open_array(source), place, chunks=(4,))
    options = {"shape": (8,), "chunks": (4,), "dtype": "i8"}
    with pytest.raises(ContainsArrayError, match="unfinished copy"):
        zarr.create_array(place, **options)
    assert not zarr.create_array(place, overwrite=True, **options)[:].any()
    assert [path.name for path in place.iterdir()] == ["zarr.json"]
