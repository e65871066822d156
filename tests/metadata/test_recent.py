"""Documents that differ only in attributes are parsed once, and nobody can tell."""

import numcodecs
import numpy as np

from zarr.metadata import ArrayV2Metadata

ZARRAY = {
    "zarr_format": 2,
    "shape": [4],
    "chunks": [2],
    "dtype": "<f4",
    "fill_value": 0.0,
    "order": "C",
    "filters": [{"id": "delta", "dtype": "<f4"}],
    "compressor": {"id": "zlib", "level": 1},
}


def test_twins_share_nothing_that_can_be_changed():
    first = ArrayV2Metadata.from_dict({**ZARRAY, "attributes": {"a": 1}})
    first.compressor.level, first.filters[0].astype = 9, np.dtype("<f8")
    second = ArrayV2Metadata.from_dict(ZARRAY)
    assert (second.compressor.level, second.filters[0].astype, second.attributes) == (1, "<f4", {})


def test_values_that_are_equal_but_not_the_same_are_told_apart():
    parsed = [ArrayV2Metadata.from_dict({**ZARRAY, "fill_value": zero}) for zero in (0.0, -0.0)]
    assert [np.signbit(metadata.fill_value) for metadata in parsed] == [False, True]


def test_a_class_that_is_registered_later_is_used(monkeypatch):
    class Other(numcodecs.Zlib):
        pass

    assert type(ArrayV2Metadata.from_dict(ZARRAY).compressor) is numcodecs.Zlib
    monkeypatch.setitem(numcodecs.registry.codec_registry, "zlib", Other)
    assert type(ArrayV2Metadata.from_dict(ZARRAY).compressor) is Other
