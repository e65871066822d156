"""What the archives in this folder hold. Add new samples at will, but never change or remove one."""

import numpy as np

SHAPE = (5, 4)
NUMBERS = np.arange(1, 21).reshape(SHAPE)
TEXT = np.strings.add("Åsa ", NUMBERS.astype("U2"))
RECORDS = np.array(
    [[(n, n / 4, (-n, n % 2)) for n in row] for row in NUMBERS.tolist()],
    [("id", "<i4"), ("mass", "<f8"), ("more", [("debt", "<i2"), ("odd", "?")])],
)

# The values and the fill value of one array for each family of types, in both formats.
TYPES = {
    "bool": (NUMBERS % 3 == 0, True),
    "int8": (-NUMBERS.astype("i1"), -128),
    "int32 big-endian": (NUMBERS.astype(">i4"), 258),
    "uint64": (NUMBERS.astype("u8") << np.uint64(59), 2**64 - 1),
    "float16": (NUMBERS.astype("f2") / 4, -np.inf),
    "float64": (NUMBERS / 7, np.nan),
    "complex64": ((NUMBERS - 0.5j).astype("c8"), 1 - 2j),
    "datetime": (NUMBERS.astype("M8[D]").astype("M8[s]"), np.datetime64("NaT", "s")),
    "timedelta": (NUMBERS.astype("m8[10ms]"), np.timedelta64(3, "10ms")),
    "fixed text": (TEXT.astype("U6"), "?"),
    "fixed bytes": (NUMBERS.astype("S3"), b"no"),
    "raw bytes": (NUMBERS.astype("<u2").view("V2"), b"\1\2"),
    "text": (TEXT.astype("T"), "none"),
    "bytes": (NUMBERS.astype("S2").astype(object), b""),
    "struct": (RECORDS, (-1, 0.5, (2, True))),
}

SHARDING = {"chunks": (1, 2), "shards": (2, 4)}
NESTED = {
    "name": "sharding_indexed",
    "configuration": {
        "chunk_shape": [1, 1],
        "codecs": [{"name": "bytes", "configuration": {"endian": "big"}}],
    },
}
# The arguments of one array of NUMBERS for each layout.
LAYOUTS = {
    3: {
        "raw": {"compressors": None},
        "gzip": {"compressors": {"name": "gzip", "configuration": {"level": 5}}},
        "blosc and crc32c": {"compressors": ["blosc", "crc32c"]},
        "transposed": {"filters": {"name": "transpose", "configuration": {"order": [1, 0]}}},
        "dotted keys": {"chunk_key_encoding": {"name": "default", "separator": "."}},
        "format 2 keys": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
        "shards": SHARDING,
        "shards with the index first": {**SHARDING, "shards": {"shape": (2, 4), "index_location": "start"}},
        "shards in shards": {**SHARDING, "serializer": NESTED, "compressors": None},
        "rectilinear": {"chunks": [[1, 3, 1], [3, 1]]},
        "rectilinear shards": {"chunks": (1, 2), "shards": [[1, 3, 1], [4]]},
    },
    2: {
        "raw": {"compressors": None},
        "zlib and delta": {"compressors": {"id": "zlib"}, "filters": {"id": "delta", "dtype": "<i8"}},
        "blosc": {"compressors": {"id": "blosc"}},
        "column-major": {"order": "F"},
        "nested keys": {"chunk_key_encoding": {"name": "v2", "separator": "/"}},
    },
}
ATTRIBUTES = {"title": "Åsa's survey", "levels": [1, 2.5, None], "nested": {"done": True}}


def sample(path):
    """The values and the fill value of the array at a path. Its last row is never written."""
    if path.startswith("types/"):
        return TYPES[path.removeprefix("types/")]
    return TYPES["struct"] if path == "legacy structured" else (NUMBERS.astype("<i8"), -1)
