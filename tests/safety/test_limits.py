"""Files that ask for too much are refused, and vast ones cost little, in a process limited to 1 GiB."""

import json
import os
import subprocess
import sys

import pytest

from zarr import settings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

BYTES, ZSTD = {"name": "bytes"}, {"name": "zstd", "configuration": {"level": 0, "checksum": False}}
READ_CORNERS = """
import json, os, resource, sys
resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import zarr

def corner(folder):
    try:
        array = zarr.open_array(folder, mode="r")
        return [array[(end,) * array.ndim].item() for end in (0, -1)]
    except ValueError as error:
        return str(error)
    except MemoryError:
        return 'out of memory'

print(json.dumps({entry.name: corner(entry.path) for entry in os.scandir(sys.argv[1])}))
"""


def document(shape=(8,), chunks=(8,), codecs=(BYTES,), **more):
    return json.dumps(
        {
            "zarr_format": 3,
            "node_type": "array",
            "data_type": "uint8",
            "fill_value": 7,
            "shape": shape,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
            "chunk_key_encoding": {"name": "default"},
            "codecs": codecs,
            **more,
        }
    )


def sharded(chunks, depth=1):
    inner = sharded(chunks, depth - 1) if depth > 1 else [BYTES]
    index = [{"name": "bytes", "configuration": {"endian": "little"}}]
    configuration = {"chunk_shape": chunks, "codecs": inner, "index_codecs": index}
    return [{"name": "sharding_indexed", "configuration": configuration}]


def zeros_in_zstd(size):
    """A frame that does not state its size, of run-length blocks."""
    block, last = (((1 << 20) | 2 | is_last).to_bytes(3, "little") + b"\0" for is_last in (0, 1))
    return b"\x28\xb5\x2f\xfd\x00\x38" + block * (size // (1 << 17) - 1) + last


def rectilinear(runs):
    return {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": [runs]}}


def nested(depth):
    return document(attributes={"deep": "HERE"}).replace('"HERE"', "[" * depth + "]" * depth)


AXES, DEPTH, INNER = settings.MAX_DIMENSIONS, settings.MAX_CODEC_DEPTH, settings.MAX_CHUNKS_PER_SHARD
VLEN = {"data_type": "string", "fill_value": ""}
# The metadata, the first stored object, and the corners or a word of the refusal. A number is a sparse file.
CASES = {
    "large metadata": (4 << 30, None, "larger than 256 MiB"),
    "deep metadata": (nested(10**6), None, "nested more than 256"),
    "metadata just shallow enough": (nested(settings.MAX_METADATA_DEPTH - 2), None, [7, 7]),
    "too many axes": (document([1] * (AXES + 1), [1] * (AXES + 1)), None, str(AXES)),
    "the most axes": (document([1] * AXES, [1] * AXES), None, [7, 7]),
    "deep codecs": (document(codecs=sharded([8], DEPTH + 1)), None, str(DEPTH)),
    "many inner chunks": (document([2 * INNER], [2 * INNER], sharded([1])), b"tiny", str(INNER)),
    "a missing large index": (document([INNER], [INNER], sharded([1])), b"tiny", "c/0"),
    "a chunk past the limit": (document([2**40], [2**40], [BYTES, ZSTD]), b"tiny", "limit"),
    "a tiny file for a large chunk": (document([2**33], [2**33], [BYTES, ZSTD]), b"tiny", "c/0"),
    "a large file for a tiny chunk": (document(codecs=[BYTES, ZSTD]), 4 << 30, "c/0"),
    "a large file for a tiny shard": (document(codecs=sharded([4])), 4 << 30, "c/0"),
    "a chunk that inflates": (document(codecs=[BYTES, ZSTD]), zeros_in_zstd(4 << 30), "c/0"),
    "a chunk that inflates between codecs": (
        document(codecs=[BYTES, ZSTD, ZSTD]),
        zeros_in_zstd(4 << 30),
        "c/0",
    ),
    "strings that inflate": (document(codecs=["vlen-utf8", ZSTD], **VLEN), zeros_in_zstd(32 << 30), "memory"),
    "a sound chunk that is too large": (
        document([2**33], [2**33], [BYTES, ZSTD]),
        zeros_in_zstd(2**33),
        "memory",
    ),
    "strings past counting": (document(codecs=["vlen-utf8"], **VLEN), b"\xff\xff\xff\x7f" * 2, "c/0"),
    "a vast array": (document([10**15], [2]), b"\1\2", [1, 7]),
    "a vast array of shards": (document([10**5] * 3, [10**3] * 3, sharded([10**2] * 3)), None, [7, 7]),
    "a vast rectilinear grid": (
        document([10**15], chunk_grid=rectilinear([2, [1, 10**15]])),
        b"\1\2",
        [1, 7],
    ),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    root = tmp_path_factory.mktemp("limits")
    for name, (metadata, chunk, _) in CASES.items():
        (root / name / "c").mkdir(parents=True)
        for key, content in [("zarr.json", metadata), ("c/0", chunk)]:
            if isinstance(content, int):
                with (root / name / key).open("wb") as file:
                    file.truncate(content)
            elif content is not None:
                (root / name / key).write_bytes(content if isinstance(content, bytes) else content.encode())
    # Each thread reserves address space, so on a large machine the libraries' own would use up the limit.
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "ZARR_THREADING__MAX_WORKERS": "2"}
    command = [sys.executable, "-c", READ_CORNERS, root]
    result = subprocess.run(command, env=os.environ | few_threads, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    said = json.loads(result.stdout)
    return {
        name: text.replace(str(root / name), "") if isinstance(text, str) else text
        for name, text in said.items()
    }


@pytest.mark.parametrize("name", CASES)
def test_the_outcome(outcomes, name):
    expected = CASES[name][2]
    assert expected in outcomes[name] if isinstance(expected, str) else outcomes[name] == expected
