"""One batch of chunks, between its stored bytes and the caller's array. Every read and write ends here.

If the caller's array has only some of a struct's fields, only those are copied.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.chain import CodecChain, Corners
from zarr.errors import PickleCodecDisabledError
from zarr.indexing.copying import copy_rows
from zarr.indexing.plan import Batch
from zarr.runtime.pool import pool_size, spread
from zarr.runtime.scratch import Scratch
from zarr.types import BytesLike, Shape

# A batch must be worth handing to another thread, and all threads' together must stay small.
_MOST_BYTES = 4 << 20
_MOST_BYTES_IN_ALL = 64 << 20
_LEAST_BYTES = 96 << 10
# Setting up the copies of a stack costs as much as doing this many chunks one by one.
_MOST_ONE_BY_ONE = 8
_LARGEST_STACKED = 128 << 10
# With more than this to do, a thread gets several batches, so that all finish at about the same time.
_LARGEST_SINGLE_SHARE = 2 << 20
_MOST_CHUNKS = 1024
# Each uncompressed chunk of a batch holds a file open, or in a zip file its inflated bytes.
_MOST_OPEN, _MOST_OPEN_IN_ALL = 8, 48
# Rows of up to this many bytes are slow to write when each is far from the last.
_LONGEST_SHORT_ROW = 512
_MOST_BYTES_IN_ROW = 16 << 20
_LARGEST_RAW_BATCHED = 128 << 10
# Up to this size, a blosc chunk tends to be one block, of which nothing can be skipped.
_LARGEST_IN_ONE_BLOCK = 512 << 10
_NOT_DAMAGE = (ImportError, PickleCodecDisabledError)


class DamageError(ValueError):
    """Stored bytes cannot be decoded. `position` says which of a batch's; the engine adds the key."""

    def __init__(self, reason: str, position: int = 0) -> None:
        super().__init__(reason)
        self.position = position


def batches_of(everything: Batch, chain: CodecChain, most_chunks: int = _MOST_CHUNKS) -> Iterator[Batch]:
    """A plan, cut into batches of a size that keeps all threads busy."""
    if everything.count == 1:
        return iter([everything])
    if reads_by_range(chain):
        return everything.cut(1)
    chunk_bytes = max(chain.nbytes, 1)
    fair_share = everything.count * chunk_bytes // pool_size()
    if fair_share > _LARGEST_SINGLE_SHARE:
        fair_share //= 4
    size = max(min(fair_share, _MOST_BYTES, _MOST_BYTES_IN_ALL // pool_size()), _LEAST_BYTES)
    return everything.cut(min(max(size // chunk_bytes, 1), most_chunks))


def batches_to_read(everything: Batch, chain: CodecChain, most_chunks: int = _MOST_CHUNKS) -> Iterator[Batch]:
    """Like `batches_of`, for threads that fetch their own chunks, and write to one array."""
    if everything.count == 1:
        return iter([everything])
    across = len(everything.runs[-1].chunks) if everything.runs else 1
    share = everything.count // pool_size()
    if reads_by_range(chain):
        most = across if across > 1 else min(share, _MOST_BYTES // chain.nbytes)
        most = min(most, _MOST_OPEN, _MOST_OPEN_IN_ALL // pool_size(), _row_bytes() // chain.nbytes)
        batches = everything.cut(max(most, 1))
    elif 1 < across <= share // 4 and _copies_as_row(chain, everything, across):
        batches = everything.cut(across)
    else:
        batches = batches_of(everything, chain, most_chunks)
    return spread(batches)


def _copies_as_row(chain: CodecChain, batch: Batch, across: int) -> bool:
    """Whether large chunks have such short rows that it pays to copy those of neighbours together."""
    return (
        batch.whole
        and chain.plain
        and chain.nbytes > _LARGEST_STACKED
        and chain.shape[-1] * chain.strides[-1] <= _LONGEST_SHORT_ROW
        and across * chain.nbytes <= _row_bytes()
    )


def _row_bytes() -> int:
    return min(_MOST_BYTES_IN_ROW, _MOST_BYTES_IN_ALL // pool_size())


def reads_by_range(chain: CodecChain) -> bool:
    """Whether chunks are uncompressed, and large enough that it pays to read only the wanted bytes."""
    return chain.raw and chain.nbytes > _LARGEST_RAW_BATCHED


def takes_all_fields(chain: CodecChain, array: NDArray[Any]) -> bool:
    """Whether the caller's array has whole values, and not just some of their fields."""
    return chain.dtype.names is None or array.dtype.names == chain.dtype.names


def _fields_of(stack: NDArray[Any], array: NDArray[Any]) -> NDArray[Any]:
    names = array.dtype.names
    return stack if names is None or names == stack.dtype.names else stack[list(names)]


def decode_stack(
    chain: CodecChain,
    stored: Sequence[BytesLike | None],
    scratch: Scratch,
    into: NDArray[Any] | None,
    corners: Corners | None = None,
) -> NDArray[Any]:
    """`chain.decode`, but whatever a codec raises for bad bytes becomes a DamageError."""
    try:
        return chain.decode(stored, scratch, into, corners)
    except _NOT_DAMAGE:
        raise
    except Exception as error:
        if len(stored) > 1:
            for position, data in enumerate(stored):
                try:
                    decode_stack(chain, [data], scratch, None)
                except DamageError as damage:
                    damage.position = position
                    raise damage from damage.__cause__
        raise DamageError(str(error) or type(error).__name__) from error


def read_batch(
    chain: CodecChain, batch: Batch, stored: Sequence[BytesLike | None], out: NDArray[Any]
) -> None:
    """Decode a batch, and put what is wanted of it in `out`. Raises DamageError."""
    with Scratch() as scratch:
        in_place = batch.as_stack(out, chain.shape)
        if chain.is_stored_form(in_place):
            decode_stack(chain, stored, scratch, in_place)
            return
        one_by_one = batch.count <= _MOST_ONE_BY_ONE or chain.nbytes > _LARGEST_STACKED
        one_by_one = one_by_one and not (batch.is_row and _copies_as_row(chain, batch, batch.count))
        if one_by_one and batch.count > 1 and chain.plain and batch.runs is not None:
            _read_one_by_one(chain, batch, stored, out, chain.blank(1, scratch))
            return
        in_part = batch.count == 1 and chain.decodes_in_part and not batch.whole
        place_stack(
            batch, decode_stack(chain, stored, scratch, None, batch.corners() if in_part else None), out
        )


def _read_one_by_one(
    chain: CodecChain,
    batch: Batch,
    stored: Sequence[BytesLike | None],
    out: NDArray[Any],
    stack: NDArray[Any],
) -> None:
    """Decode each chunk into the same memory, and copy from it while it is in the cache."""
    memory, chunk = chain.bytes_of(stack), _fields_of(stack, out)[0]
    in_part, decode = not batch.whole and chain.nbytes > _LARGEST_IN_ONE_BLOCK, chain.decoder_into(memory)
    for position, (data, (window, inside)) in enumerate(zip(stored, batch.cells())):
        if data is None:
            out[window] = _fields_of(chain.fill.array, out)
            continue
        if in_part:
            decode_into(chain, data, memory, position, inside)
        else:
            try:
                decode(data)
            except Exception:
                decode_into(chain, data, memory, position)  # It says what is wrong.
        copy_rows(chunk[inside], out[window])


def decode_into(
    chain: CodecChain, data: BytesLike, memory: memoryview, position: int = 0, inside: Any = None
) -> None:
    """Decompress one chunk of a plain chain, or at least what the slices `inside` take of it.

    Raises DamageError, with `position`.
    """
    corners = None
    if inside is not None and chain.decodes_in_part:
        corners = [part.start for part in inside], [part.stop - 1 for part in inside]
    try:
        chain.decompress([data], memory, corners)
    except _NOT_DAMAGE:
        raise
    except Exception as error:
        raise DamageError(str(error) or type(error).__name__, position) from error


def fill_batch(chain: CodecChain, shape: Shape, batch: Batch, out: NDArray[Any]) -> None:
    """Put the chain's fill value in `out`, for a batch of absent objects of the given shape."""
    place_stack(batch, np.broadcast_to(chain.fill.array, (batch.count, *shape)), out)


def place_stack(batch: Batch, stack: NDArray[Any], out: NDArray[Any]) -> None:
    """Put what is wanted of a decoded batch in `out`."""
    batch.gather(_fields_of(stack, out), out)


def encode_batch(
    chain: CodecChain,
    batch: Batch,
    old: Sequence[BytesLike | None] | None,
    values: NDArray[Any],
    scratch: Scratch,
    keep_empty: bool,
) -> Sequence[BytesLike | None]:
    """The stored form of a batch after `values` are written over `old`, which is None if all is replaced.

    The result may be memory of `scratch` or `values`. Raises DamageError.
    """
    stack = batch.as_stack(values, chain.shape) if old is None else None
    if stack is None or not chain.is_stored_form(stack):
        stack = chain.blank(batch.count, scratch)
        if old is not None:
            decode_stack(chain, old, scratch, stack)
        batch.scatter(values, _fields_of(stack, values))
    return chain.encode(stack, keep_empty)
