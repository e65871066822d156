"""Small valid metadata documents, to be bent by tests."""

import json

OMIT = object()
LITTLE = {"name": "bytes", "configuration": {"endian": "little"}}


def _changed(document, changes):
    return {key: value for key, value in (document | changes).items() if value is not OMIT}


def regular(*chunk_shape):
    return {"name": "regular", "configuration": {"chunk_shape": list(chunk_shape)}}


def rectilinear(*chunk_shapes):
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": list(chunk_shapes)}}


def codec(name, **configuration):
    return {"name": name, "configuration": configuration}


def sharding(chunk_shape, codecs=(LITTLE,)):
    index = [LITTLE, {"name": "crc32c"}]
    return codec(
        "sharding_indexed",
        chunk_shape=chunk_shape,
        codecs=list(codecs),
        index_codecs=index,
        index_location="end",
    )


def array_v3(**changes):
    document = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [4, 6],
        "data_type": "int32",
        "chunk_grid": regular(2, 3),
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
        "fill_value": 0,
        "codecs": [LITTLE],
        "attributes": {},
        "storage_transformers": [],
    }
    return _changed(document, changes)


def array_v2(**changes):
    document = {
        "zarr_format": 2,
        "shape": [4, 6],
        "chunks": [2, 3],
        "dtype": "<i4",
        "fill_value": 0,
        "order": "C",
        "filters": None,
        "compressor": None,
        "dimension_separator": ".",
        "attributes": {},
    }
    return _changed(document, changes)


def group_v3(**changes):
    return _changed({"zarr_format": 3, "node_type": "group", "attributes": {}}, changes)


def as_stored(metadata):
    """`to_dict()` after a trip through JSON, with lists for tuples."""
    return json.loads(json.dumps(metadata.to_dict()))
