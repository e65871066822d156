"""The codecs of an array, checked as a list, and prepared to work on stacks of chunks."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec, BaseCodec, BytesBytesCodec, Codec
from zarr.abc.metadata import parse_named_configuration
from zarr.abc.ranges import Adjacent, Extent
from zarr.abc.spec import ArraySpec
from zarr.codecs.bytes import BytesCodec, has_spare_bits
from zarr.codecs.fill import FillValue
from zarr.codecs.host import HostBytesCodec, check_size, lengths_of
from zarr.codecs.transpose import TransposeCodec
from zarr.errors import PickleCodecDisabledError
from zarr.registry import get_codec_class
from zarr.runtime.driver import sync
from zarr.runtime.scratch import Scratch
from zarr.settings import MAX_CHUNK_BYTES, decompressed_limit
from zarr.typedefs import BytesLike, Shape

# Codecs work in blocks of about this size, so no part of a smaller chunk can be skipped.
BLOCK_BYTES = 128 << 10
# What it takes to copy a byte, to handle a chunk at all, and to take one through codecs of any kind.
COPY_SECONDS, _CHUNK_SECONDS, _GENERAL_SECONDS = 0.1e-9, 1e-6, 2e-9
# These errors do not mean that the stored bytes are damaged.
_NOT_DAMAGE = (ImportError, MemoryError, PickleCodecDisabledError)
_HOOKS = ("_decode_single", "_encode_single", "_decode_sync", "_encode_sync", "decode", "encode")


class DamageError(ValueError):
    """Stored bytes cannot be decoded. `position` says which of a batch's; the engine adds the key."""

    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position


def codec_from_json(value: Codec | Mapping[str, Any] | str) -> Codec:
    """The codec that format 3 JSON describes. Raises UnknownCodecError, ValueError or TypeError."""
    if isinstance(value, BaseCodec):
        return value
    data = {"name": value} if isinstance(value, str) else value
    name, _ = parse_named_configuration(data, require_configuration=False)
    return get_codec_class(name).from_dict(dict(data))


def split_codecs(
    codecs: Iterable[Codec],
) -> tuple[tuple[ArrayArrayCodec, ...], ArrayBytesCodec, tuple[BytesBytesCodec, ...]]:
    """The filters, the serializer and the compressors. Raises ValueError or TypeError otherwise."""
    codecs = tuple(codecs)
    serializers = [i for i, codec in enumerate(codecs) if isinstance(codec, ArrayBytesCodec)]
    if len(serializers) != 1:
        raise ValueError(f"The codecs must have exactly one serializer, such as `bytes`, got {codecs}.")
    at = serializers[0]
    for position, codec in enumerate(codecs):
        if position != at and not isinstance(codec, ArrayArrayCodec if position < at else BytesBytesCodec):
            raise TypeError(f"{codec!r} is out of place. Codecs go: filters, the serializer, compressors.")
    return codecs[:at], codecs[at], codecs[at + 1 :]  # type: ignore[return-value]


def fit_codecs(codecs: Iterable[Codec], spec: ArraySpec, shape: Shape, chunk_grid: Any) -> tuple[Codec, ...]:
    """The codecs with their open options filled in for an array. Raises ValueError if one is unfit."""
    codecs = tuple(codecs)
    split_codecs(codecs)
    fitted, chunk_shape = [], spec.shape
    for codec in codecs:
        codec = codec.evolve_from_array_spec(spec)
        # After a codec that reshapes chunks, the array's own shape and grid no longer describe them.
        if spec.shape == chunk_shape:
            codec.validate(shape=shape, dtype=spec.dtype, chunk_grid=chunk_grid)
        else:
            codec.validate(shape=spec.shape, dtype=spec.dtype, chunk_grid=InnerGrid(spec.shape))
        spec = codec.resolve_metadata(spec)
        fitted.append(codec)
    return tuple(fitted)


class InnerGrid:
    """The `chunk_grid` that codecs validate against when their chunks are not the array's own."""

    def __init__(self, chunk_shape: Shape) -> None:
        self.chunk_shape, self.ndim = chunk_shape, len(chunk_shape)


def is_stock(codec: Codec, base: type) -> bool:
    """Whether the codec is a `base`, and no subclass has changed how it encodes or decodes."""
    return isinstance(codec, base) and all(getattr(type(codec), n) is getattr(base, n) for n in _HOOKS)


def _caller(codec: Codec, verb: str, spec: ArraySpec) -> Callable[[Any], Any]:
    """A blocking function for "encode" or "decode", through the most derived method that does it."""
    for cls in type(codec).__mro__:
        if f"_{verb}_sync" in vars(cls):
            blocking = getattr(codec, f"_{verb}_sync")
            return lambda data: blocking(data, spec)
        if f"_{verb}_single" in vars(cls) or verb in vars(cls):
            break
    return lambda data: next(iter(sync(getattr(codec, verb)([(data, spec)]))))


class _ForeignBytesCodec(HostBytesCodec):
    """Any other bytes-to-bytes codec, behind the interface of the built-in ones."""

    def __init__(self, codec: Codec, spec: ArraySpec) -> None:
        self._wrap = spec.prototype.buffer.from_bytes
        self._encode, self._decode = _caller(codec, "encode", spec), _caller(codec, "decode", spec)

    def encode_bytes(self, data: BytesLike) -> BytesLike:
        return self._encode(self._wrap(data)).as_buffer_like()  # type: ignore[no-any-return]

    def decode_bytes(self, data: BytesLike, limit: int) -> BytesLike:
        return self._decode(self._wrap(data)).as_buffer_like()  # type: ignore[no-any-return]


class CodecChain:
    """Turns stored bytes into stacks of chunks of one spec, and back. Threads share it.

    A *plain* chain (transposes, `bytes`, then any compressors) never builds a chunk as an object: a stack
    is a view of the decompressed bytes. Any other chain goes through its codecs one chunk at a time.
    """

    def __init__(self, codecs: Sequence[Codec], spec: ArraySpec) -> None:
        filters, serializer, compressors = split_codecs(codecs)
        self.spec, self.shape = spec, spec.shape
        self.dtype: np.dtype[Any] = spec.dtype.to_native_dtype()
        self.size = math.prod(self.shape)
        self.nbytes: int = self.size * self.dtype.itemsize
        self._steps: list[tuple[Codec, ArraySpec]] = []
        for codec in codecs:
            self._steps.append((codec, spec))
            spec = codec.resolve_metadata(spec)
        array_steps, byte_steps = self._steps[: len(filters) + 1], self._steps[len(filters) + 1 :]
        self._encoders = [_caller(codec, "encode", seen) for codec, seen in array_steps]
        self._decoders = [_caller(codec, "decode", seen) for codec, seen in reversed(array_steps)]
        self.compressors: list[Any] = [
            codec if is_stock(codec, HostBytesCodec) else _ForeignBytesCodec(codec, seen)
            for codec, seen in byte_steps
        ]
        self.plain = (
            self.nbytes > 0
            and is_stock(serializer, BytesCodec)
            and not has_spare_bits(self.spec.dtype)
            and all(is_stock(codec, TransposeCodec) for codec in filters)
        )
        # `HostBytesCodec.can_skip`, if a chunk is so large that decoding only a part of it can pay.
        is_large = self.plain and len(compressors) == 1 and self.nbytes > BLOCK_BYTES and bool(self.shape)
        self.can_skip: Callable[[BytesLike, int], bool] | None = (
            self.compressors[0].can_skip if is_large else None
        )
        # A codec from another package may wait for the background event loop.
        self.has_foreign_compressor = any(isinstance(codec, _ForeignBytesCodec) for codec in self.compressors)
        self.raw = self.plain and not compressors
        per_byte = sum(codec.seconds_per_byte for codec in self.compressors) + _GENERAL_SECONDS * (
            not self.plain
        )
        # About how long it takes to decode a chunk and copy it.
        self.seconds: float = self.nbytes * (per_byte + COPY_SECONDS) + _CHUNK_SECONDS
        # The axes of a chunk in the order in which they are stored.
        self.order: Shape = tuple(range(len(self.shape)))
        if self.plain and isinstance(serializer, BytesCodec):
            self.dtype = serializer.stored_dtype(self.spec.dtype)
            for transpose in filters:
                self.order = tuple(self.order[axis] for axis in transpose.order)  # type: ignore[attr-defined]
        self._stored_shape = tuple(self.shape[axis] for axis in self.order)
        self._transposed = self.order != tuple(range(len(self.shape)))
        self._unpermute = (0, *[self.order.index(axis) + 1 for axis in range(len(self.shape))])
        itemsize, stored = self.dtype.itemsize, self._stored_shape
        self.strides = [math.prod(stored[place:]) * itemsize for place in self._unpermute[1:]]
        self.fill = FillValue(self.spec, self.dtype)
        # The most that each compressor may decode to. Beyond the first, they are generous guesses.
        most = self.nbytes if self.plain else self.nbytes * 256 + (16 << 20)
        most = MAX_CHUNK_BYTES if self.dtype.hasobject else most
        self._limits = []
        limit = MAX_CHUNK_BYTES
        if not all(codec.is_fixed_size for codec in compressors):  # More than checksums.
            limit = decompressed_limit(0 if self.dtype.hasobject else self.nbytes)
        for _ in compressors:
            self._limits.append(min(most, limit))
            most = most * 4 + (1 << 20)
        self.max_stored_size = most
        # For `zarr.engine.compiled`: a loop, and its description of this chain.
        self.compiled: tuple[Any, Any] | None = None

    def encoded_size(self) -> int | None:
        """The stored size of every chunk, or None if it depends on the values."""
        size = self.nbytes
        with contextlib.suppress(NotImplementedError):
            for codec, spec in self._steps:
                size = codec.compute_encoded_size(size, spec)
            return size
        return None

    def is_stored_form(self, stack: NDArray[Any] | None) -> bool:
        """Whether a C-contiguous stack has exactly the bytes that the compressors work on."""
        return stack is not None and self.plain and not self._transposed and stack.dtype == self.dtype

    def view(self, data: Any, count: int) -> NDArray[Any]:
        """For a plain chain, the stack whose decompressed bytes are `data`."""
        stack: NDArray[Any] = np.ndarray((count, *self._stored_shape), self.dtype, data)
        return stack.transpose(self._unpermute) if self._transposed else stack

    def blank(self, count: int, scratch: Scratch) -> NDArray[Any]:
        """A stack to be filled in, and then encoded."""
        self._check_limit()
        if self.dtype.hasobject or not self.nbytes:
            return np.empty((count, *self.shape), self.dtype)
        return self.view(scratch.take(count * self.nbytes), count)

    def _check_limit(self) -> None:
        if self.nbytes > MAX_CHUNK_BYTES:
            raise ValueError(f"a chunk of {self.nbytes} bytes is over the limit of {MAX_CHUNK_BYTES}")

    @property
    def absent_chunk(self) -> NDArray[Any]:
        """A chunk of fill values, which takes no memory."""
        return np.broadcast_to(self.fill.array, self.shape)

    def decode(
        self, stored: Sequence[BytesLike | None], scratch: Scratch, into: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """The stack of these chunks, with the fill value for each None. Raises DamageError.

        It is `into`, if that is given, which must come from `blank` or be in the stored form. Otherwise it
        may share memory with the input, and must not be changed.
        """
        try:
            return self._decode(stored, scratch, into)
        except MemoryError:
            self._check_for_damage(stored)
            raise
        except _NOT_DAMAGE:
            raise
        except Exception as error:
            for position, data in enumerate(stored if len(stored) > 1 else ()):
                try:
                    self.decode([data], scratch)
                except DamageError as damage:
                    damage.position = position
                    raise damage from damage.__cause__
            raise DamageError(str(error) or type(error).__name__) from error

    def _check_for_damage(self, stored: Sequence[BytesLike | None]) -> None:
        """For chunks that do not fit in memory, raise DamageError if one is not of that size anyway."""
        for position, data in enumerate(stored if self.plain else ()):
            try:
                for codec, limit in zip(reversed(self.compressors), reversed(self._limits)):
                    data = data if data is None else codec.decode_bytes(data, limit)
                if data is not None:
                    check_size(data, self.nbytes)
            except ValueError as error:
                raise DamageError(str(error), position) from error

    def _decode(
        self, stored: Sequence[BytesLike | None], scratch: Scratch, into: NDArray[Any] | None
    ) -> NDArray[Any]:
        count = len(stored)
        present = stored if type(stored) is Adjacent else [data for data in stored if data is not None]
        if not present and into is None:
            return np.broadcast_to(self.fill.array, (count, *self.shape))
        self._check_limit()
        if self.raw and type(stored) is Adjacent and (lengths_of(stored) == self.nbytes).all():
            if into is None:
                return self.view(stored.joined, count)
            into[...] = self.view(stored.joined, count)
            return into
        if count == 1 and into is None:
            if self.raw:
                return self.view(check_size(present[0], self.nbytes), 1)
            if not self.plain:
                return self._decode_chunk(present[0])[np.newaxis]
        stack = self.blank(count, scratch) if into is None else into
        if self.plain and len(present) == count:
            self._decompress(present, self.bytes_of(stack))
            return stack
        for position, data in enumerate(stored):
            if data is None:
                stack[position, ...] = self.fill.array
            elif self.plain:
                self._decompress([data], self.bytes_of(stack[position : position + 1]))
            else:
                stack[position, ...] = self._decode_chunk(data)
        return stack

    def buffer_for(self, data: BytesLike, scratch: Scratch) -> memoryview:
        """Memory for `decode_one`. Raises DamageError if it is too much for a chunk that is damaged."""
        try:
            self._check_limit()
            return scratch.take(self.nbytes).data
        except MemoryError:
            self._check_for_damage([data])
            raise
        except ValueError as error:
            raise DamageError(str(error)) from error

    def decode_one(self, data: BytesLike, into: memoryview, wanted: Extent | None) -> NDArray[Any]:
        """A chunk of a plain chain, in `into`. Raises DamageError.

        If a range of the decompressed bytes is given, what lies outside it may be left undecoded.
        """
        try:
            if wanted is None:
                self._decompress((data,), into)
            else:
                self.compressors[0].decode_part(data, into, *wanted)
        except _NOT_DAMAGE:
            raise
        except Exception as error:
            raise DamageError(str(error) or type(error).__name__) from error
        return np.ndarray(self.shape, self.dtype, into, 0, self.strides)

    def bytes_of(self, stack: NDArray[Any]) -> memoryview:
        """The memory of a stack that came from `blank`, or is in the stored form."""
        if self._transposed:
            stack = stack.transpose(0, *[axis + 1 for axis in self.order])
        return stack.reshape(-1).view(np.uint8).data

    def _decompress(self, items: Sequence[BytesLike], into: memoryview) -> None:
        """For a plain chain, put the decompressed bytes of the chunks in `into`."""
        size = self.nbytes
        if not self.compressors:
            for position, data in enumerate(items):
                into[position * size : (position + 1) * size] = check_size(data, size)
            return
        for step in range(len(self.compressors) - 1, 0, -1):
            items = [self.compressors[step].decode_bytes(data, self._limits[step]) for data in items]
        if len(items) > 1:
            self.compressors[0].decode_joined(items, size, into)
        elif (decoded := self.compressors[0].decode_exact(items[0], into)) is not into:
            into[:] = decoded

    def _decode_chunk(self, data: BytesLike) -> NDArray[Any]:
        for codec, limit in zip(reversed(self.compressors), reversed(self._limits)):
            data = codec.decode_bytes(data, limit)
        chunk: Any = self.spec.prototype.buffer.from_bytes(data)
        for decode in self._decoders:
            chunk = decode(chunk)
        values: NDArray[Any] = chunk.as_numpy_array()
        if values.shape != self.shape:
            if values.squeeze().shape not in (
                (math.prod(self.shape),),
                tuple(n for n in self.shape if n != 1),
            ):
                raise ValueError(f"expected a chunk of shape {self.shape}, found {values.shape}")
            values = values.reshape(self.shape)
        return values

    def encode(self, stack: NDArray[Any], keep_empty: bool, scratch: Scratch) -> Sequence[BytesLike | None]:
        """The stored form of each chunk, which may share memory with the stack or with `scratch`.

        A chunk that holds only the fill value gives None, unless `keep_empty`.
        """
        count = len(stack)
        memory = None if self.dtype.hasobject or not self.nbytes else self.bytes_of(stack)
        # Without a fill value, other readers may show anything for an absent chunk.
        keep_empty = keep_empty or self.spec.fill_value is None
        empty = set() if keep_empty else self.fill.empty_chunks(stack, memory)
        if memory is None or not self.plain:
            return [None if i in empty else self._encode_chunk(stack[i, ...]) for i in range(count)]
        size = self.nbytes
        if self.raw and not empty and count > 1:
            return Adjacent(memory, range(0, len(memory) + 1, size))
        if self.compressors and not empty:
            items: Sequence[Any] = self.compressors[0].encode_joined(memory, size, scratch)
            remaining = self.compressors[1:]
        else:
            items = [None if i in empty else memory[i * size : (i + 1) * size] for i in range(count)]
            remaining = self.compressors
        for codec in remaining:
            items = [None if data is None else codec.encode_bytes(data) for data in items]
        return items

    def _encode_chunk(self, values: NDArray[Any]) -> BytesLike | None:
        chunk: Any = self.spec.prototype.nd_buffer.from_numpy_array(values)
        for encode in self._encoders:
            if (chunk := encode(chunk)) is None:
                return None
        data: BytesLike = chunk.as_buffer_like()
        for codec in self.compressors:
            data = codec.encode_bytes(data)
        return data
