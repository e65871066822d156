"""Codecs from other packages."""

import asyncio
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from support.chunks import assert_refused, assert_same, document, first_chunk, noise, read, round_trip, write

import zarr
from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec, BytesBytesCodec
from zarr.registry import register_codec

DATA = noise((8, 6))


class Named:
    """A codec with no options, which keeps the size of its input."""

    def __init_subclass__(cls):
        register_codec(f"test.{cls.__name__}", cls)

    def to_dict(self):
        return {"name": f"test.{type(self).__name__}"}

    @classmethod
    def from_dict(cls, data):
        return cls()

    def compute_encoded_size(self, input_byte_length, chunk_spec):
        return input_byte_length


@dataclass(frozen=True)
class Reverse(Named, BytesBytesCodec):
    def _encode_sync(self, chunk_data, chunk_spec):
        return chunk_spec.prototype.buffer.from_bytes(chunk_data.to_bytes()[::-1])

    _decode_sync = _encode_sync


@dataclass(frozen=True)
class AsyncReverse(Named, BytesBytesCodec):
    async def _encode_single(self, chunk_data, chunk_spec):
        return chunk_spec.prototype.buffer.from_bytes(
            await asyncio.to_thread(lambda: chunk_data.to_bytes()[::-1])
        )

    _decode_single = _encode_single


@dataclass(frozen=True)
class AsyncNegate(Named, ArrayArrayCodec):
    async def _encode_single(self, chunk_data, chunk_spec):
        await asyncio.sleep(0.001)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(-chunk_data.as_numpy_array())

    _decode_single = _encode_single


@dataclass(frozen=True)
class AsyncRaw(Named, ArrayBytesCodec):
    async def _encode_single(self, chunk_data, chunk_spec):
        await asyncio.sleep(0.001)
        return chunk_spec.prototype.buffer.from_bytes(chunk_data.as_numpy_array().tobytes())

    async def _decode_single(self, chunk_data, chunk_spec):
        await asyncio.sleep(0.001)
        values = chunk_data.as_numpy_array().view(chunk_spec.dtype.to_native_dtype())
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values.reshape(chunk_spec.shape))


PLUGINS = [
    ({"compressors": Reverse()}, DATA.tobytes()[::-1]),
    ({"compressors": "test.AsyncReverse"}, DATA.tobytes()[::-1]),
    ({"filters": AsyncNegate()}, (-DATA).tobytes()),
    ({"serializer": AsyncRaw()}, DATA.tobytes()),
]


@pytest.mark.parametrize("options, stored", PLUGINS, ids=["sync", "async", "filter", "serializer"])
def test_a_registered_codec(tmp_path, options, stored):
    assert_same(round_trip(tmp_path / "a", DATA, **options), DATA)
    assert first_chunk(tmp_path / "a").read_bytes() == stored
    assert_refused(tmp_path / "a", stored[4:])

    sharded = write(tmp_path / "b", DATA, chunks=(2, 3), shards=(4, 6), **options)
    sharded[1:3, 2] = 0
    expected = DATA.copy()
    expected[1:3, 2] = 0
    assert_same(read(tmp_path / "b"), expected)


async def test_an_async_codec_in_the_callers_loop(tmp_path):
    array = await zarr.api.asynchronous.create_array(
        tmp_path, data=DATA, chunks=(2, 3), filters=AsyncNegate()
    )
    assert_same(await array.getitem(np.s_[1:]), DATA[1:])


PACKAGE = """
from zarr.codecs import GzipCodec

class Squeezy(GzipCodec):
    codec_name = "squeezy"
"""

PROGRAM = """
import zarr
zarr.create_array("a", shape=(3,), dtype="i4", compressors="squeezy")[:] = 7
print(zarr.open_array("a")[:].tolist())
"""


@pytest.mark.parametrize("entry", ["[zarr.codecs]\nsqueezy", "[zarr.codecs.squeezy]\nanything"])
def test_a_codec_found_by_its_entry_point(tmp_path, entry):
    info = tmp_path / "squeezy-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: squeezy\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"{entry} = squeezy:Squeezy\n")
    (tmp_path / "squeezy.py").write_text(PACKAGE)
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=tmp_path, text=True)
    assert printed.strip() == "[7, 7, 7]"
    assert document(tmp_path / "a")["codecs"][1]["name"] == "squeezy"
