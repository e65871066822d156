"""Decoding with the standard library's stream decompressors, within a limit."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from zarr.typedefs import BytesLike


def decode_streams(name: str, new_decompressor: Callable[[], Any], data: BytesLike, limit: int) -> BytesLike:
    """Decode one or more whole streams that follow each other.

    Raises if the last is cut short, if anything else follows it, or once they pass `limit` bytes.
    """
    rest, decoded = memoryview(data), bytearray()
    while True:
        # A decompressor copies what it is given past its stream's end, so each starts on small pieces.
        decompressor, step = new_decompressor(), 1 << 10
        while not decompressor.eof:
            if not rest:
                raise ValueError(f"the {name} data is cut short")
            piece = rest[:step]
            decoded += decompressor.decompress(piece, limit + 1 - len(decoded))
            check_limit(name, len(decoded), limit)
            rest = rest[len(piece) - len(decompressor.unused_data) :]
            step = min(2 * step, 1 << 20)
        if not rest:
            return decoded


def check_limit(name: str, size: int, limit: int) -> None:
    """Raise ValueError if data would decode to more than `limit` bytes."""
    if size > limit:
        raise ValueError(f"the {name} data decodes to more than the expected {limit} bytes")
