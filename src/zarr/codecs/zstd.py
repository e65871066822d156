"""The `zstd` codec.

https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/zstd, and RFC 8878 for the frames.
"""

from __future__ import annotations

import dataclasses
import functools
import struct
import threading
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from zarr.abc.metadata import parse_named_configuration
from zarr.abc.ranges import Adjacent
from zarr.codecs.host import BoundDecoder, HostBytesCodec, check_size, lengths_of
from zarr.codecs.libraries import zstd as zstd_library
from zarr.codecs.libraries.zstd_bindings import new_bindings
from zarr.runtime.addresses import pointer
from zarr.runtime.scratch import Scratch
from zarr.typedefs import BytesLike

_MAGIC = 0xFD2FB528
_MAGIC_BYTES = _MAGIC.to_bytes(4, "little")
_SKIPPABLE_MAGIC = 0x184D2A5
_RUN_LENGTH_BLOCK = 1
_HAS_CHECKSUM = 4
# The bit in a block's header that tells a compressed block from one that is stored as it is.
_COMPRESSED = 0b100
# For fewer frames, setting NumPy up costs more than walking through each.
_FEWEST_COMPARED = 32
# Up to this size, taking the GIL back after each chunk costs more than one extra copy.
_SMALL_CHUNK = 128 << 10
_BLOCK = 128 << 10


class _Contexts(threading.local):
    """Setting up a context costs more than a small chunk does, and one cannot be shared by threads."""

    def __init__(self) -> None:
        library = zstd_library.functions()
        self.coder = zstd_library.Coder(library) if library else None
        self.bindings = new_bindings()


_contexts = functools.cache(_Contexts)


@dataclasses.dataclass(frozen=True)
class ZstdCodec(HostBytesCodec):
    """Zstandard compression.

    Args:
        level: From -131072 (fastest) to 22 (smallest). 0 is the library's default, 3.
        checksum: Store a checksum, so that damage is always noticed.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/zstd>

    ```json
    {"name": "zstd", "configuration": {"level": 3, "checksum": true}}
    ```
    """

    level: int
    checksum: bool

    def __init__(self, *, level: int = 0, checksum: bool = False) -> None:
        if isinstance(level, bool) or not hasattr(level, "__index__"):
            raise TypeError(f"The zstd level must be an integer, got {level!r}.")
        if not -131072 <= level <= 22:
            raise ValueError(f"The zstd level must be from -131072 to 22, got {level}.")
        if not isinstance(checksum, bool):
            raise TypeError(f"The zstd checksum must be True or False, got {checksum!r}.")
        object.__setattr__(self, "level", int(level))
        object.__setattr__(self, "checksum", checksum)

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**parse_named_configuration(data, "zstd", require_configuration=False)[1] or {})

    def to_dict(self) -> dict[str, Any]:
        return {"name": "zstd", "configuration": {"level": self.level, "checksum": self.checksum}}

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        if len(data) > _SMALL_CHUNK and (coder := _contexts().coder):
            return coder.encode(data, self.level, self.checksum)
        return _contexts().bindings.encode(data, self.level, self.checksum)

    def encode_joined(self, data: memoryview, size: int, scratch: Scratch) -> Sequence[BytesLike]:
        if size > _SMALL_CHUNK and (coder := _contexts().coder):
            return coder.encode_each(data, size, self.level, self.checksum, scratch)
        if size > _SMALL_CHUNK or len(data) == size:
            return super().encode_joined(data, size, scratch)
        chunks = [data[start : start + size] for start in range(0, len(data), size)]
        return _contexts().bindings.encode_many(chunks, self.level, self.checksum)

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        frames = list(_frames(data))
        if sum(size or 0 for _, size in frames) > limit:
            raise ValueError(f"the zstd data decodes to more than {limit} bytes")
        bindings = _contexts().bindings
        parts = []
        for frame, size in frames:
            for part in bindings.decode(frame, size):
                parts.append(part)
                if (limit := limit - len(part)) < 0:
                    raise ValueError("the zstd data decodes to more bytes than the chunk can hold")
        return b"".join(parts)

    def decode_exact(self, data: BytesLike, into: memoryview) -> BytesLike:
        # This decoder is strict by itself: it takes whole frames only, and checks their sizes and checksums.
        if (coder := _contexts().coder) and data[:4] == _MAGIC_BYTES:
            coder.decode(data, into)
        elif _measure(data, 0) == (len(data), len(into)):
            # With a complete frame and room for all of it, this is one pass that also checks the checksum.
            _contexts().bindings.decode_start(data, into)
        else:
            return check_size(self.decode_bytes(data, len(into)), len(into))
        return into

    def bind_decoder(self, buffer: memoryview, size: int) -> BoundDecoder | None:
        if (library := zstd_library.functions()) is None:
            return None
        contexts: Any = _contexts()
        decompress, source = library.ZSTD_decompressDCtx, pointer(buffer)
        return lambda at, length, target: (
            buffer[at : at + 4] == _MAGIC_BYTES
            and decompress(contexts.coder.decoder, target, size, source + at, length) == size
        )

    def can_skip(self, data: BytesLike, size: int) -> bool:
        # Incompressible data is decoded by one copy, and decoding a part of it would add a second.
        return size > _BLOCK and 5 < len(data) < size and not data[4] & _HAS_CHECKSUM

    def decode_part(self, data: BytesLike, into: memoryview, start: int, stop: int) -> None:
        size, coder = len(into), _contexts().coder
        if not (coder and self.can_skip(data, size) and size - stop >= _BLOCK // 2):
            return super().decode_part(data, into, start, stop)
        if _measure(data, 0) != (len(data), size) or not coder.decode_start(data, into[:stop]):
            coder.decode(data, into)
        return None

    def decode_joined(self, items: Sequence[BytesLike], size: int, into: memoryview) -> None:
        if size <= _SMALL_CHUNK and (coder := _contexts().coder):
            joined = items.joined if isinstance(items, Adjacent) else b"".join(items)
            if _all_plain(items, joined, size):
                coder.decode(joined, into)
                return
        super().decode_joined(items, size, into)


def _all_plain(items: Sequence[BytesLike], joined: BytesLike, size: int) -> bool:
    """Whether each item is exactly one frame that states `size` bytes, so that none can shift the next."""
    if len(items) >= _FEWEST_COMPARED and _measure(items[0], 0) == (len(items[0]), size):
        # Most small chunks have the first one's header, and then a single block.
        width, flags = _header_size(joined[4]), joined[4]
        lengths = lengths_of(items)
        block_sizes = lengths - (width + 3 + (4 if flags & _HAS_CHECKSUM else 0))
        if block_sizes.min() > 0:
            places = (np.cumsum(lengths) - lengths)[:, np.newaxis] + np.arange(width + 3)
            heads = np.frombuffer(joined, np.uint8)[places]
            blocks = heads[:, width:] @ np.array([1, 1 << 8, 1 << 16])
            is_last = blocks & ~_COMPRESSED == block_sizes * 8 + 1
            if (heads[:, :width] == heads[0, :width]).all() and is_last.all():
                return True
    return all([_measure(data, 0) == (len(data), size) for data in items])


def _header_size(flags: int) -> int:
    return 6 - (flags >> 5 & 1) + (0, 1, 2, 4)[flags & 3] + _size_width(flags)


def _size_width(flags: int) -> int:
    """How many bytes at the end of a frame's header state its decoded size."""
    return (flags >> 5 & 1, 2, 4, 8)[flags >> 6]


def _frames(data: BytesLike) -> Iterator[tuple[memoryview, int | None]]:
    """Each frame, with its decoded size if it states one. Raises ValueError unless they fill `data`."""
    view, start = memoryview(data), 0
    while True:
        if int.from_bytes(view[start : start + 4], "little") >> 4 == _SKIPPABLE_MAGIC:
            stop = start + 8 + int.from_bytes(view[start + 4 : start + 8], "little")
        else:
            stop, size = _measure(view, start)
            if start < stop <= len(view):
                yield view[start:stop], size
        if not start < stop <= len(view):
            raise ValueError("the zstd data is cut short" if stop > start else "this is not zstd data")
        if (start := stop) == len(view):
            return


def _measure(data: BytesLike, start: int) -> tuple[int, int | None]:
    """Where the frame at `start` ends, and the decoded size that it states. It ends at `start` if it is none.

    No decoder tells us the end, and they accept a frame whose checksum was cut off, so we walk the blocks.
    """
    try:
        magic, flags = struct.unpack_from("<IB", data, start)
        if magic != _MAGIC:
            return start, None
        at, width = start + _header_size(flags), _size_width(flags)
        size = int.from_bytes(data[at - width : at], "little") + 256 * (width == 2) if width else None
        while True:
            header = data[at] | data[at + 1] << 8 | data[at + 2] << 16
            at += 4 if header >> 1 & 3 == _RUN_LENGTH_BLOCK else 3 + (header >> 3)
            if header & 1:
                return at + (4 if flags & _HAS_CHECKSUM else 0), size
    except (IndexError, struct.error):
        return len(data) + 1, None
