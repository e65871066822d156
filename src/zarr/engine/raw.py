"""Reading uncompressed chunks by ranges: only the wanted bytes, in pieces that stay in the cache."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.chunks import Located
from zarr.engine.objects import Objects
from zarr.engine.ranges import Ranges, ranges_of
from zarr.indexing.copying import Part, copy_out, copy_rows, fields_of
from zarr.indexing.plan import Batch, Plan
from zarr.runtime.scratch import Scratch


async def read_raw(
    objects: Objects, chain: CodecChain, batch: Plan, located: Sequence[Located | None]
) -> None:
    """Copy what a batch wants of its chunks. None stands for an absent one. Raises DamageError."""
    if batch.count > 1 and isinstance(batch, Batch) and batch.whole and batch.is_row and all(located):
        # The same piece of each neighbour at a time, so that the caller's array is written in long runs.
        window, everything = batch.window(), tuple([slice(0, n, 1) for n in chain.shape])
        side_by_side = np.moveaxis(window.reshape(*chain.shape[:-1], batch.count, -1), -2, 0)
        return await _read_part(objects, chain, (side_by_side, everything, everything, True), located, 0)
    for position, (chunk, parts) in enumerate(zip(located, batch.parts())):
        for part in parts:
            if chunk is None:
                await objects.compute(copy_out, chain.absent_chunk, part)
            else:
                await _read_part(objects, chain, part, [chunk], position)


async def _read_part(
    objects: Objects, chain: CodecChain, part: Part, chunks: Sequence[Any], position: int
) -> None:
    """Read one part of a chunk, or the same of several, which then lie along an extra first axis."""

    async def read_piece(piece: tuple[Part, Ranges]) -> None:
        (array, window, inside, is_box), ranges = piece
        target: Any = array[(..., *window)] if is_box else None
        with Scratch() as scratch:
            is_dense = ranges.length == math.prod(ranges.shape) * chain.dtype.itemsize
            in_place = is_dense and chain.is_stored_form(target) and target.flags.c_contiguous
            if in_place or len(chunks) > 1:
                memory = (
                    chain.bytes_of(target) if in_place else scratch.take(len(chunks) * ranges.nbytes).data
                )
                for number, (stored, start, _) in enumerate(chunks):
                    into = memory[number * ranges.nbytes : (number + 1) * ranges.nbytes]
                    if (data := await stored.read_into(start + ranges.first, into)) is not into:
                        into[:] = _checked(data, ranges.nbytes, position + number)
                if in_place:
                    return
            else:
                stored, start, _ = chunks[0]
                data = await stored.read_evenly(ranges.starts(start), ranges.length, scratch)
                memory = _checked(data, ranges.nbytes, position)
            shape, strides = (len(chunks), *ranges.shape), (ranges.nbytes, *ranges.strides)
            values = fields_of(np.ndarray(shape, chain.dtype, memory, 0, strides), array)
            if target is not None:
                await objects.compute(copy_rows, values if len(chunks) > 1 else values[0], target)
            else:
                picked = tuple([slice(None) if type(item) is slice else item - item.min() for item in inside])
                await objects.compute(copy_out, values[0], (array, window, picked, False))

    if objects.blocks:
        await _check_sizes(chain, chunks, position)
    gap, most = chunks[0][0].gap, objects.fetch_bytes or batching.CACHE_BYTES
    if (ranges := ranges_of(chain, part[2], gap)).nbytes <= most:
        await read_piece((part, ranges))
    else:
        await objects.each(read_piece, _pieces(chain, part, gap, most), most * len(chunks), nests=True)
    if not objects.blocks:
        await _check_sizes(chain, chunks, position)


def _checked(data: Any, size: int, position: int) -> Any:
    if len(data) != size:
        raise DamageError("it is cut short", position)
    return data


async def _check_sizes(chain: CodecChain, chunks: Sequence[Located], position: int) -> None:
    """Without this, part of a chunk that has lost its first bytes would be read shifted."""
    for number, (stored, start, stop) in enumerate(chunks, position):
        stop = stored.size if stop is None else stop
        if stop is None:
            if not await stored.has_size(chain.nbytes):
                raise DamageError(f"expected {chain.nbytes} bytes, found another number", number)
        elif stop - start != chain.nbytes:
            raise DamageError(f"expected {chain.nbytes} bytes, found {stop - start}", number)


def _pieces(chain: CodecChain, part: Part, gap: int, most: int) -> Iterator[tuple[Part, Ranges]]:
    """A part, cut along the outermost axes of the stored chunk into pieces of about `most` bytes."""
    array, window, inside, is_box = part
    ranges = ranges_of(chain, inside, gap)
    axis = next((axis for axis in chain.order if ranges.shape[axis] > 1), None)
    if ranges.nbytes <= most or axis is None:
        yield part, ranges
        return
    item, count = inside[axis], ranges.shape[axis]
    length = max(count * most // ranges.nbytes, 1)
    if type(item) is slice:
        for skip in range(0, count, length):
            size, at, start = (
                min(length, count - skip),
                window[axis].start + skip,
                item.start + skip * item.step,
            )
            within = slice(start, start + (size - 1) * item.step + 1, item.step)
            keys = _put(window, axis, slice(at, at + size)), _put(inside, axis, within)
            yield from _pieces(chain, (array, *keys, is_box), gap, most)
        return
    # Index arrays that vary along the same axis as this one are those of the same points.
    groups, along = (item.reshape(-1) - item.min()) // length, item.shape.index(item.size)
    order = np.argsort(groups, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
        window_of, inside_of = (
            tuple([i.take(chosen, along) if np.shape(i) == item.shape else i for i in key])
            for key in (window, inside)
        )
        yield from _pieces(chain, (array, window_of, inside_of, False), gap, most)


def _put(items: tuple[Any, ...], at: int, item: Any) -> tuple[Any, ...]:
    return (*items[:at], item, *items[at + 1 :])
