"""Reading uncompressed chunks by ranges: only the wanted bytes, in pieces of a bounded size."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zarr.codecs.chain import CodecChain, DamageError
from zarr.engine import batching
from zarr.engine.interpreted.chunks import Located
from zarr.engine.interpreted.ranges import Ranges, ranges_of
from zarr.engine.objects.interface import Objects
from zarr.indexing.copying import Part, copy_out, copy_rows, fields_of
from zarr.indexing.plan import Plan
from zarr.runtime.scratch import Scratch


async def read_raw(
    objects: Objects, chain: CodecChain, batch: Plan, located: Sequence[Located | None]
) -> None:
    """Copy what a batch wants of its chunks. None stands for an absent one. Raises DamageError."""
    most = objects.fetch_bytes or batching.BATCH_BYTES // 2
    for position, (chunk, parts) in enumerate(zip(located, batch.parts())):
        if chunk is None:
            for part in parts:
                await objects.compute(copy_out, chain.absent_chunk, part)
            continue
        stored, start, stop = chunk
        try:
            # Without this, part of a chunk that has lost its first bytes would be read shifted.
            if (end := stored.size if stop is None else stop) is not None and end - start != chain.nbytes:
                raise DamageError(f"expected {chain.nbytes} bytes, found {end - start}")
            for part in parts:
                if (ranges := ranges_of(chain, part[2], stored.gap)).nbytes <= most:
                    await _read_piece(objects, chain, chunk, (part, ranges))
                else:
                    read = functools.partial(_read_piece, objects, chain, chunk)
                    await objects.each(read, _pieces(chain, part, stored.gap, most), most, nests=True)
            if objects.counts is not None:
                objects.counts.add(chunks_decoded=1)
            if end is None and not await stored.has_size(chain.nbytes):
                raise DamageError(f"expected {chain.nbytes} bytes, found another number")
        except DamageError as damage:
            damage.position = position
            raise


async def _read_piece(
    objects: Objects, chain: CodecChain, chunk: Located, piece: tuple[Part, Ranges]
) -> None:
    (array, window, inside, is_box), ranges = piece
    target: Any = array[(..., *window)] if is_box else None
    starts = ranges.starts(chunk[1])
    with Scratch() as scratch:
        in_place = (
            is_box
            and ranges.length == target.nbytes > batching.SYSTEM_CALL_BYTES
            and target.flags.c_contiguous
            and chain.is_stored_form(target)
        )
        into = chain.bytes_of(target) if in_place else scratch.take(ranges.nbytes).data
        data = await chunk[0].read_joined(starts, [ranges.length] * len(starts), into)
        if len(data) != ranges.nbytes:
            raise DamageError("it is cut short")
        if objects.counts is not None:
            objects.counts.add(bytes_decoded=ranges.nbytes)
        if in_place and data is into:
            return
        values = fields_of(np.ndarray(ranges.shape, chain.dtype, data, 0, ranges.strides), array)
        if is_box:
            await objects.compute(copy_rows, values, target)
        else:
            picked = tuple([slice(None) if type(item) is slice else item - item.min() for item in inside])
            await objects.compute(copy_out, values, (array, window, picked, False))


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
