"""The crc32c codec: https://zarr-specs.readthedocs.io/en/latest/v3/codecs/crc32c/"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from zarr.abc.spec import ArraySpec
from zarr.codecs.host import HostBytesCodec
from zarr.codecs.libraries.streams import check_limit
from zarr.codecs.options import Configured
from zarr.typedefs import BytesLike


@functools.cache
def _checksum() -> Callable[[BytesLike], int]:
    function: Callable[[BytesLike], int] = importlib.import_module("crc32c").crc32c
    return function


@dataclass(frozen=True)
class Crc32cCodec(Configured, HostBytesCodec):
    """Appends a CRC-32C checksum, and checks it on reading.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/crc32c/index.html>

    ```json
    {"name": "crc32c"}
    ```
    """

    codec_name = "crc32c"
    is_fixed_size = True
    seconds_per_byte = 0.1e-9

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.codec_name}

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        return input_byte_length + 4

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        return b"".join((data, _checksum()(data).to_bytes(4, "little")))

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        if len(data) < 4:
            raise ValueError(f"{len(data)} bytes are too few to hold a crc32c checksum")
        body = memoryview(data)[:-4]
        stored, computed = int.from_bytes(data[-4:], "little"), _checksum()(body)
        if stored != computed:
            raise ValueError(f"the crc32c checksum is {computed:#010x}, but {stored:#010x} is stored")
        check_limit("crc32c", len(body), limit)
        return body
