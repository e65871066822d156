"""One batch of chunks, between its stored bytes and the caller's arrays. Every read and write ends here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from zarr.abc.ranges import Extent
from zarr.codecs.chain import BLOCK_BYTES, CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.compiled import executor
from zarr.engine.interpreted.ranges import span_of
from zarr.engine.objects.interface import Stored
from zarr.indexing.copying import Part, copy_out
from zarr.indexing.plan import Batch, Plan
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch


def decode_batch(chain: CodecChain, batch: Plan, stored: Stored, per_task: int, scratch: Scratch) -> None:
    """Decode a batch, `per_task` chunks on each thread, and copy what is wanted. Raises DamageError."""
    if batch.count > per_task:
        return _decode_on_pool(chain, batch, stored, per_task)
    if (coder := executor.for_batch(chain, batch)) and coder.decode(batch, stored):
        return None
    if not _suits_a_stack(chain, batch):
        return _decode_one_by_one(chain, batch, stored, scratch)
    in_place = batch.as_stack(chain.shape)
    if chain.is_stored_form(in_place):
        chain.decode(stored, scratch, in_place)
    else:
        batch.gather(chain.decode(stored, scratch))
    return None


def _decode_on_pool(chain: CodecChain, batch: Plan, stored: Stored, per_task: int) -> None:
    def decode_some(task: tuple[int, Plan]) -> None:
        first, some = task
        try:
            with Scratch() as scratch:
                decode_batch(chain, some, stored[first : first + some.count], per_task, scratch)
        except DamageError as damage:
            damage.position += first
            raise

    at = 0
    for_each(decode_some, [((at := at + some.count) - some.count, some) for some in batch.cut(per_task)])


def _suits_a_stack(chain: CodecChain, batch: Plan) -> bool:
    """Whether the chunks are not so large that a stack of them would fall out of the cache for no gain."""
    if batch.count == 1 or not chain.plain:
        return False
    is_whole_row = type(batch) is Batch and batch.whole and batch.is_row
    return chain.raw or chain.nbytes <= batching.LARGEST_STACKED or is_whole_row


def _decode_one_by_one(chain: CodecChain, batch: Plan, stored: Stored, scratch: Scratch) -> None:
    """Decode each chunk into its place, or else into the same memory, as far as it is wanted, and copy it."""
    memory, position = None, 0
    try:
        for data, parts in zip(stored, batch.parts(), strict=True):
            if data is None or chain.raw or not chain.plain:
                chunk = chain.decode([data], scratch)[0, ...]
            elif chain.nbytes > batching.LARGEST_COPIED and (target := _in_place(chain, parts)) is not None:
                chain.decode_one(data, chain.bytes_of(target), None)
                parts = ()
            else:
                memory = memory or chain.buffer_for(data, scratch)
                skips = chain.can_skip and chain.can_skip(data, chain.nbytes)
                wanted = wanted_bytes(chain, [part[2] for part in parts]) if skips else None
                chunk = chain.decode_one(data, memory, wanted)
            for part in parts:
                copy_out(chunk, part)
            position += 1
    except DamageError as damage:
        damage.position = position
        raise


def _in_place(chain: CodecChain, parts: Sequence[Part]) -> NDArray[Any] | None:
    """The window of the caller's array that is to hold just the bytes of a chunk, if there is one."""
    array, window, _, is_box = parts[0]
    if is_box and len(parts) == 1 and (target := array[window]).size == chain.size:
        return target if target.flags.c_contiguous and chain.is_stored_form(target) else None
    return None


def wanted_bytes(chain: CodecChain, insides: Sequence[Any]) -> Extent | None:
    """The range of a chunk's decompressed bytes that holds all of these, if it leaves enough out."""
    start, stop = span_of(chain, insides[0])
    for inside in insides[1:]:
        low, high = span_of(chain, inside)
        start, stop = min(start, low), max(stop, high)
    return (start, stop) if stop - start <= chain.nbytes - BLOCK_BYTES // 2 else None


def replaces_whole(chain: CodecChain, batch: Plan) -> bool:
    """Whether nothing of the old chunks is kept, so that they need not be read.

    One that reaches past the array's edge is never whole: another handle may have appended there.
    """
    return batch.covers(chain.size) and takes_all_fields(chain, batch)


def takes_all_fields(chain: CodecChain, batch: Plan) -> bool:
    """Whether the caller's array has whole values, and not just some of their fields."""
    return chain.dtype.names is None or batch.array.dtype.names == chain.dtype.names


def encode_batch(
    chain: CodecChain, batch: Plan, old: Stored | None, keep_empty: bool, scratch: Scratch
) -> Stored:
    """The stored form of a batch once its values are written over `old`, which is None if all is replaced.

    The result may be memory of `scratch` or of the caller's array. Raises DamageError.
    """
    stack = batch.as_stack(chain.shape) if old is None else None
    is_stored_form = chain.is_stored_form(stack)
    coder = None if keep_empty or (chain.raw and is_stored_form) else executor.for_batch(chain, batch)
    if coder and (encoded := coder.encode(batch, old, scratch)):
        return encoded
    if stack is None or not is_stored_form:
        stack = chain.blank(batch.count, scratch)
        if old is not None and all([data is None for data in old]) and takes_all_fields(chain, batch):
            batch.fill_around(stack, chain.fill.array)
        elif old is not None:
            chain.decode(old, scratch, stack)
        batch.scatter(stack)
    return chain.encode(stack, keep_empty or chain.spec.config.write_empty_chunks, scratch)
