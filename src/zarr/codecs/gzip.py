"""The gzip codec: https://zarr-specs.readthedocs.io/en/latest/v3/codecs/gzip/"""

from __future__ import annotations

from zarr.codecs.libraries.deflate import DeflateCodec
from zarr.typedefs import BytesLike


class GzipCodec(DeflateCodec):
    """Compresses with gzip, at a `level` from 0 (stored as it is) to 9 (smallest).

    Raises TypeError or ValueError for any other level.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/gzip/index.html>

    ```json
    {"name": "gzip", "configuration": {"level": 5}}
    ```
    """

    codec_name = "gzip"
    _wrapper = "gzip"
    _window_bits = 31

    def _guess_size(self, data: BytesLike) -> int:
        # A gzip member ends with its size.
        return int.from_bytes(data[-4:], "little")
