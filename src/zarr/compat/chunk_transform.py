"""A chain of codecs for packages that fetch chunks themselves."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import Codec, SupportsSyncCodec
from zarr.abc.spec import ArraySpec
from zarr.codecs.chain import split_codecs


@dataclasses.dataclass(kw_only=True)
class ChunkTransform:
    """Encodes and decodes one chunk at a time, on the calling thread.

    Args:
        codecs: Filters, a serializer and compressors, in that order.

    Raises:
        TypeError: A codec is out of place, or needs an event loop.
        ValueError: There is not exactly one serializer.
    """

    codecs: tuple[Codec, ...]

    def __post_init__(self) -> None:
        split_codecs(self.codecs)
        for codec in self.codecs:
            if not isinstance(codec, SupportsSyncCodec):
                raise TypeError(f"{type(codec).__name__} has no _decode_sync and _encode_sync.")

    def _steps(self, spec: ArraySpec) -> Iterator[tuple[Any, ArraySpec]]:
        for codec in self.codecs:
            yield codec, spec
            spec = codec.resolve_metadata(spec)

    def decode_chunk(self, chunk_bytes: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        """The values of a stored chunk."""
        data: Any = chunk_bytes
        for codec, spec in reversed(list(self._steps(chunk_spec))):
            data = codec._decode_sync(data, spec)
        values: NDBuffer = data
        return values

    def encode_chunk(self, chunk_array: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        """The bytes to store for a chunk, or None if a codec says to store nothing."""
        data: Any = chunk_array
        for codec, spec in self._steps(chunk_spec):
            if (data := codec._encode_sync(data, spec)) is None:
                return None
        encoded: Buffer = data
        return encoded

    def compute_encoded_size(self, byte_length: int, array_spec: ArraySpec) -> int:
        """The stored size of a chunk. Raises NotImplementedError if it depends on the values."""
        for codec, spec in self._steps(array_spec):
            byte_length = codec.compute_encoded_size(byte_length, spec)
        return byte_length
