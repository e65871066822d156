"""The base of the built-in compressors and checksums, which work on plain bytes in host memory."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import Buffer
from zarr.abc.codec import BytesBytesCodec
from zarr.abc.ranges import Adjacent
from zarr.abc.spec import ArraySpec
from zarr.runtime.addresses import pointer
from zarr.runtime.scratch import Scratch
from zarr.settings import decompressed_limit
from zarr.typedefs import BytesLike

# Takes the start and the length of some stored bytes, and an address. Says whether it has decoded them to it.
BoundDecoder: TypeAlias = Callable[[int, int, int], bool]


def most_encoded(size: int) -> int:
    """A bound on what compressors and checksums make of `size` bytes that do not shrink."""
    return size + (size >> 8) + 4096


def lengths_of(items: Sequence[Any]) -> NDArray[np.int64]:
    """The size of each item."""
    if isinstance(items, Adjacent):
        bounds = np.array(items.bounds, np.int64)
        return bounds[1:] - bounds[:-1]
    return np.fromiter(map(len, items), np.int64, len(items))


class HostBytesCodec(BytesBytesCodec):
    """A bytes-to-bytes codec that the chain calls without Buffer objects, from many threads at once.

    All bytes that come in or go out are flat, contiguous and have one-byte items, so `len` is their size.
    Damaged input raises an exception, of any class; the engine adds the array and the key.
    """

    # About how long decoding takes for each byte that it gives. The engine shares out work by it.
    seconds_per_byte: ClassVar[float] = 1.2e-9

    @abstractmethod
    def encode_bytes(self, data: BytesLike) -> BytesLike:
        """The encoded form of `data`."""

    @abstractmethod
    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        """The decoded form of `data`. Raises, before using much more memory, if it is over `limit` bytes."""

    def decode_exact(self, data: BytesLike, into: memoryview) -> BytesLike:
        """Decode `data`, which must give exactly `len(into)` bytes: in `into` if that saves an allocation."""
        return check_size(self.decode_bytes(data, len(into)), len(into))

    def bind_decoder(self, buffer: memoryview, size: int) -> BoundDecoder | None:
        """A function that decodes a range of `buffer` to `size` bytes by one C call, if there is such.

        One thread uses it at a time. What it declines, such as damaged data, is left to `decode_exact`.
        """
        return None

    def can_skip(self, data: BytesLike, size: int) -> bool:
        """Whether `decode_part` may do less than `decode_exact`, for data that decodes to `size` bytes."""
        return False

    def decode_part(self, data: BytesLike, into: memoryview, start: int, stop: int) -> None:
        """Like `decode_exact`, always into `into`, of which only the bytes from `start` to `stop` matter."""
        decoded = self.decode_exact(data, into)
        if decoded is not into:
            into[start:stop] = memoryview(decoded)[start:stop]

    def decode_joined(self, items: Sequence[BytesLike], size: int, into: memoryview) -> None:
        """Decode several items of exactly `size` bytes each, one after the other, into `into`."""
        if isinstance(items, Adjacent) and self._decode_in_a_row(items, size, into):
            return
        for position, data in enumerate(items):
            target = into[position * size : (position + 1) * size]
            decoded = self.decode_exact(data, target)
            if decoded is not target:
                target[:] = decoded

    def _decode_in_a_row(self, items: Adjacent, size: int, into: memoryview) -> bool:
        if not 0 < size * len(items) == len(into) or not (decode := self.bind_decoder(items.joined, size)):
            return False
        starts, address = items.bounds, pointer(into)
        lengths = map(operator.sub, starts[1:], starts)
        return all(map(decode, starts, lengths, range(address, address + len(into), size)))

    def encode_joined(self, data: memoryview, size: int, scratch: Scratch) -> Sequence[BytesLike]:
        """Encode each `size` bytes of `data` on their own, perhaps into the memory of `scratch`."""
        return [self.encode_bytes(data[start : start + size]) for start in range(0, len(data), size)]

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError(f"The output size of {type(self).__name__} depends on the values.")

    def _encode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer | None:
        return chunk_spec.prototype.buffer.from_bytes(self.encode_bytes(chunk_data.as_buffer_like()))

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> Buffer:
        decoded = self.decode_bytes(chunk_data.as_buffer_like(), decompressed_limit())
        return chunk_spec.prototype.buffer.from_bytes(decoded)


def check_size(data: BytesLike, size: int) -> BytesLike:
    """`data`, if it is exactly `size` bytes long. Raises ValueError otherwise."""
    if len(data) != size:
        raise ValueError(f"expected {size} bytes, found {len(data)}")
    return data
