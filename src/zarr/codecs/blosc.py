"""The blosc codec: https://zarr-specs.readthedocs.io/en/latest/v3/codecs/blosc/"""

from __future__ import annotations

import functools
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import ModuleType, SimpleNamespace
from typing import Self

import numpy as np

from zarr.abc.ranges import Adjacent
from zarr.abc.spec import ArraySpec
from zarr.codecs.host import BoundDecoder, HostBytesCodec, lengths_of
from zarr.codecs.libraries.native import empty_bytes, load_functions, reported_version
from zarr.codecs.libraries.streams import check_limit
from zarr.codecs.options import SHUFFLES, Configured, choice, integer
from zarr.registry import import_numcodecs, require
from zarr.runtime.addresses import pointer
from zarr.runtime.scratch import Fresh, Scratch
from zarr.typedefs import BytesLike

_CNAMES = ("lz4", "lz4hc", "blosclz", "snappy", "zlib", "zstd")

# Flags, decoded size and stored size, after the two version bytes. The type and block sizes are skipped.
_HEADER = struct.Struct("<2xBxI4xI")
# Joining frames saves a call for each, and costs a copy and a check.
_LARGEST_JOINED, _FEWEST_JOINED = 256 << 10, 16
# Decoding a chunk block by block costs a copy, so it is done only if at most this share of it is wanted.
_MOST_BY_BLOCKS = 0.6
_STORED_AS_IS = 2
_SNAPPY_FORMAT = 2
_LARGEST_INPUT = 2**31 - 1 - _HEADER.size


class BloscCname(StrEnum):
    """The compressors that blosc can use. Plain strings serve as well."""

    lz4 = "lz4"
    lz4hc = "lz4hc"
    blosclz = "blosclz"
    snappy = "snappy"
    zlib = "zlib"
    zstd = "zstd"


class BloscShuffle(StrEnum):
    """How blosc rearranges values before it compresses them. Plain strings serve as well."""

    noshuffle = "noshuffle"
    shuffle = "shuffle"
    bitshuffle = "bitshuffle"

    @staticmethod
    def from_int(num: int) -> BloscShuffle:
        """The shuffle that numcodecs calls 0, 1 or 2. Raises ValueError for another number."""
        return BloscShuffle(SHUFFLES[integer("The blosc shuffle", num, 0, 2)])


@functools.cache
def functions() -> SimpleNamespace | None:
    """The library's C functions, or None where its wheel hides them or is of an unknown version."""
    # On the main thread the bindings take a global lock and start threads that compete with the pool.
    return load_functions(
        "numcodecs.blosc",
        lambda library: (1, 21) <= reported_version(library, "blosc_get_version_string") < (2,),
        blosc_compress_ctx="iiinnppnsni",
        blosc_decompress_ctx="ippni",
        blosc_getitem="ipiip",
    )


def _imagecodecs() -> ModuleType:
    return require("imagecodecs", "codecs", "Blosc with snappy")


@dataclass(frozen=True)
class BloscCodec(Configured, HostBytesCodec):
    """Shuffles and compresses in blocks.

    Args:
        typesize: The stride of the shuffle, in bytes. By default, the size of the array's items.
        cname: "lz4", "lz4hc", "blosclz", "zlib", "zstd", or with the `codecs` extra "snappy".
        clevel: From 0 (stored as it is) to 9 (smallest).
        shuffle: "noshuffle", "shuffle" or "bitshuffle". By default bits are shuffled for one-byte
            items, and bytes for larger ones.
        blocksize: The size of a block in bytes, or 0 to let blosc choose.

    Raises TypeError or ValueError for any other value.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/blosc/index.html>

    ```json
    {
      "name": "blosc",
      "configuration": {
        "typesize": 4,
        "cname": "lz4",
        "clevel": 5,
        "shuffle": "shuffle",
        "blocksize": 0
      }
    }
    ```
    """

    codec_name = "blosc"

    typesize: int
    cname: str
    clevel: int
    shuffle: str
    blocksize: int

    @property
    def seconds_per_byte(self) -> float:  # type: ignore[override]
        return 0.9e-9 if self.cname in ("zlib", "zstd") else 0.25e-9

    # The options that the caller left to follow from the array.
    _automatic = ()  # type: tuple[str, ...]

    def __init__(
        self,
        *,
        typesize: int | None = None,
        cname: str = "zstd",
        clevel: int = 5,
        shuffle: str | None = None,
        blocksize: int = 0,
    ) -> None:
        self._set(
            typesize=1 if typesize is None else integer("The blosc typesize", typesize, 1),
            cname=choice("The blosc cname", cname, _CNAMES),
            clevel=integer("The blosc clevel", clevel, 0, 9),
            shuffle="bitshuffle" if shuffle is None else choice("The blosc shuffle", shuffle, SHUFFLES),
            blocksize=integer("The blosc blocksize", blocksize, 0),
            _automatic=("typesize",) * (typesize is None) + ("shuffle",) * (shuffle is None),
        )

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        return self.for_item_size(getattr(array_spec.dtype, "item_size", 1))

    def for_item_size(self, size: int) -> Self:
        """This codec, with the options that were left open set for items of `size` bytes."""
        if not self._automatic:
            return self
        fitting = {"typesize": max(size, 1), "shuffle": "shuffle" if size > 1 else "bitshuffle"}
        options = self.to_dict()["configuration"] | {name: fitting[name] for name in self._automatic}
        return type(self)(**options)

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        if len(data) > _LARGEST_INPUT:
            raise ValueError(f"blosc takes at most 2 GiB, not {len(data)} bytes. Use smaller chunks.")
        shuffle, cname = SHUFFLES.index(self.shuffle), self.cname.encode()
        encoded: BytesLike
        if self.cname == "snappy":
            options = {"typesize": self.typesize, "blocksize": self.blocksize, "numthreads": 1}
            encoded = _imagecodecs().blosc_encode(
                data, self.clevel, compressor="snappy", shuffle=shuffle, **options
            )
        elif library := functions():
            (encoded,) = self._compress(library, data, len(data), Fresh())
        else:
            compress = import_numcodecs().blosc.compress
            encoded = compress(data, cname, self.clevel, shuffle, self.blocksize, self.typesize)
        return encoded

    def encode_joined(self, data: memoryview, size: int, scratch: Scratch) -> Sequence[BytesLike]:
        library = functions()
        if not library or self.cname == "snappy" or size > _LARGEST_INPUT:
            return super().encode_joined(data, size, scratch)
        return self._compress(library, data, size, scratch)

    def _compress(
        self, library: SimpleNamespace, data: BytesLike, size: int, scratch: Scratch
    ) -> Sequence[BytesLike]:
        """Each `size` bytes of `data` as a frame, one after the other in the same memory."""
        count = len(data) // size if size else 1
        buffer = scratch.take(count * (size + _HEADER.size)).data
        bounds = self._compress_at(library, pointer(memoryview(data)), size, count, pointer(buffer))
        return Adjacent(buffer[: bounds[-1]], bounds)

    def _compress_at(
        self, library: SimpleNamespace, source: int, size: int, count: int, target: int
    ) -> list[int]:
        """The same between two addresses. Returns where each frame starts, and the last one stops."""
        compress, level, shuffle = library.blosc_compress_ctx, self.clevel, SHUFFLES.index(self.shuffle)
        cname, most, bounds, used = self.cname.encode(), size + _HEADER.size, [0], 0
        for _ in range(count):
            length = compress(
                level, shuffle, self.typesize, size, source, target + used, most, cname, self.blocksize, 1
            )
            if length <= 0:
                raise RuntimeError(f"blosc failed to compress with {self.cname} (code {length}).")
            source += size
            bounds.append(used := used + length)
        return bounds

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        size = _read_header(data)[1]
        check_limit("blosc", size, limit)
        return self.decode_exact(data, empty_bytes(size))

    def decode_exact(self, data: BytesLike, into: memoryview) -> BytesLike:
        flags, size = _read_header(data)
        if size != len(into):
            raise ValueError(f"expected {len(into)} bytes, but the blosc header states {size}")
        if size == 0:
            return into
        if flags >> 5 == _SNAPPY_FORMAT:
            _imagecodecs().blosc_decode(data, numthreads=1, out=into)
        elif library := functions():
            if library.blosc_decompress_ctx(pointer(data), pointer(into), size, 1) != size:
                raise ValueError("the blosc data is damaged")
        else:
            try:
                import_numcodecs().blosc.decompress(data, into)
            except RuntimeError as error:
                raise ValueError("the blosc data is damaged") from error
        return into

    def bind_decoder(self, buffer: memoryview, size: int) -> BoundDecoder | None:
        if (library := functions()) is None:
            return None
        source, read_header = pointer(buffer), _HEADER.unpack_from
        decompress = library.blosc_decompress_ctx

        def decode(at: int, length: int, target: int) -> bool:
            if length < _HEADER.size:
                return False
            flags, stated, stored = read_header(buffer, at)
            is_usual = stated == size and _HEADER.size <= stored <= length and flags >> 5 != _SNAPPY_FORMAT
            return bool(is_usual and decompress(source + at, target, size, 1) == size)

        return decode

    def decode_joined(self, items: Sequence[BytesLike], size: int, into: memoryview) -> None:
        pays = len(items) >= _FEWEST_JOINED and size <= _LARGEST_JOINED
        if pays and (joined := _as_one_frame(items, size)) is not None:
            self.decode_exact(joined, into)
        else:
            super().decode_joined(items, size, into)

    def can_skip(self, data: BytesLike, size: int) -> bool:
        return int.from_bytes(data[8:12], "little") <= _MOST_BY_BLOCKS * size

    def decode_part(self, data: BytesLike, into: memoryview, start: int, stop: int) -> None:
        block_size = int.from_bytes(data[8:12], "little")
        if stop - start + block_size > _MOST_BY_BLOCKS * len(into) or not _decode_blocks(
            data, into, start, stop
        ):
            self.decode_exact(data, into)


def _decode_blocks(data: BytesLike, into: memoryview, start: int, stop: int) -> bool:
    """Decode only the blocks that hold a range, if that is possible, and return whether it was."""
    flags, size = _read_header(data)
    library, typesize = functions(), max(data[3], 1)
    first, count = start // typesize, -(-stop // typesize) - start // typesize
    # Only whole items can be asked for.
    if not library or flags >> 5 == _SNAPPY_FORMAT or not (first + count) * typesize <= size == len(into):
        return False
    if (
        library.blosc_getitem(pointer(data), first, count, pointer(into[first * typesize :]))
        != count * typesize
    ):
        raise ValueError("the blosc data is damaged")
    return True


def _as_one_frame(items: Sequence[BytesLike], size: int) -> bytes | None:
    """A frame whose blocks are these chunks, so that one call decodes all. None unless each is one block."""
    kind, prologue = bytes(items[0][:4]), _HEADER.size + 4
    if len(kind) < 4 or kind[2] & _STORED_AS_IS:
        return None
    items = items if isinstance(items, Adjacent) else Adjacent.of(items)
    lengths, bounds = lengths_of(items), np.array(items.bounds)
    if lengths.min() < prologue:
        return None
    # Each starts with its versions and flags, its decoded, block and stored size, and where its block starts.
    heads = np.frombuffer(items.joined, np.uint8)[bounds[:-1, np.newaxis] + np.arange(prologue)].view("<u4")
    heads[:, 3] -= lengths.astype("u4")
    if (heads != (int.from_bytes(kind, "little"), size, size, 0, prologue)).any():
        return None
    bounds += _HEADER.size + 4 * len(items)
    header = struct.pack("<4s3I", kind, size * len(items), size, bounds[-1])
    return b"".join([header, (bounds[:-1] + prologue).astype("<u4").data, items.joined])


def _read_header(data: BytesLike) -> tuple[int, int]:
    """The flags and the decoded size, once it is certain that blosc will stay inside `data`."""
    if len(data) < _HEADER.size:
        raise ValueError(f"{len(data)} bytes are too few to hold a blosc header")
    flags, size, stored = _HEADER.unpack_from(data)
    # Some writers store their whole output buffer, so spare bytes may follow.
    if not _HEADER.size <= stored <= len(data):
        raise ValueError(f"the blosc header states {stored} stored bytes, but there are {len(data)}")
    if size > _LARGEST_INPUT:
        raise ValueError(f"the blosc header states an impossible size, {size} bytes")
    return flags, size
