"""Reading and writing a store that has direct access: each thread does its chunks from start to finish."""

from __future__ import annotations

import functools
from typing import Any

from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.codecs.batches import (
    DamageError,
    batches_to_read,
    encode_batch,
    fill_batch,
    read_batch,
    reads_by_range,
)
from zarr.codecs.raw_io import read_raw
from zarr.codecs.shard_format import Index, ShardFormat
from zarr.codecs.shard_io import read_shard
from zarr.engine.editing import edit_object, replaces_whole
from zarr.engine.index_cache import indexes
from zarr.engine.layout import Layout
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import Region
from zarr.runtime.cancel import checkpoint
from zarr.runtime.pool import for_each, spread
from zarr.runtime.scratch import Scratch

_FILES_PER_BATCH = 128
_FEWEST_ADDED = 4
# The allocator would give the stored bytes of such chunks back, and fault them in again for each batch.
_SMALLEST_IN_SCRATCH, _LARGEST_IN_SCRATCH = 96 << 10, 8 << 20
# What compressors and checksums may add to a chunk that does not shrink.
_SLACK = 4096


def read(layout: Layout, access: DirectAccess, region: Region, out: NDArray[Any]) -> None:
    """Put the values of a region in `out`."""

    def read_objects(batch: Batch) -> None:
        keys = layout.keys(batch)
        try:
            if layout.sharded:
                _read_shard(layout, access, keys[0], batch, out)
            else:
                _read_chunks(layout, access, keys, batch, out)
        except DamageError as damage:
            raise layout.corrupt(keys, damage) from damage.__cause__

    everything = plan(region, layout.dimensions)
    if layout.sharded:
        for_each(read_objects, spread(everything.cut(1)))
    else:
        for_each(read_objects, batches_to_read(everything, layout.chain(everything), _FILES_PER_BATCH))


def _read_chunks(
    layout: Layout, access: DirectAccess, keys: list[str], batch: Batch, out: NDArray[Any]
) -> None:
    chain = layout.chain(batch)
    if reads_by_range(chain):
        opened: list[Snapshot | None] = []
        try:
            opened.extend(map(access.open, keys))
            layout.note_fetched(keys, opened)
            read_raw(
                chain, batch, [None if chunk is None else (chunk, 0, chunk.size) for chunk in opened], out
            )
        finally:
            for chunk in filter(None, opened):
                chunk.close()
        return
    with Scratch() as scratch:
        if chain.plain and _SMALLEST_IN_SCRATCH <= chain.nbytes <= _LARGEST_IN_SCRATCH:
            room = scratch.take(batch.count * (chain.nbytes + _SLACK)).data
            stored = access.read_many_into(keys, chain.max_stored_size, room)
        else:
            stored = access.read_many(keys, chain.max_stored_size, chain.nbytes)
        layout.note_fetched(keys, stored)
        read_batch(chain, batch, stored, out)


def _read_shard(layout: Layout, access: DirectAccess, key: str, piece: Batch, out: NDArray[Any]) -> None:
    format = layout.shard_format(piece)
    shard = access.open(key)
    if shard is None:
        layout.note_absent(key)
        fill_batch(format.chain, format.shape, piece, out)
        return
    with shard:
        read_shard(format, shard, index_of(format, key, shard), piece.local_region(), out)


def index_of(format: ShardFormat, key: str, shard: Snapshot) -> Index:
    """The index of an open shard, from the cache if that is certain to be current."""
    if (version := shard.version) is None:
        return format.read_index(shard)
    cached = indexes.get((format.name, key))
    if cached is not None and cached[0] == version:
        return cached[1]
    index = format.read_index(shard)
    indexes.put((format.name, key), version, index)
    return index


def write(layout: Layout, access: DirectAccess, region: Region, values: NDArray[Any]) -> None:
    """Store `values` in a region."""

    def write_objects(batch: Batch) -> None:
        to_edit = keys = layout.keys(batch)
        if not layout.sharded:
            to_edit = _write_at_once(layout, access, keys, batch, values)
        for key, piece in zip(keys, batch.cut(1)) if to_edit else ():
            if key in to_edit:
                checkpoint()
                edit_object(layout, piece, values, functools.partial(access.edit, key))

    for_each(write_objects, layout.batches(region, _FILES_PER_BATCH, edges_apart=True))


def _write_at_once(
    layout: Layout, access: DirectAccess, keys: list[str], batch: Batch, values: NDArray[Any]
) -> list[str]:
    """Store the chunks that have no old values to keep, and return the keys of the others."""
    whole = replaces_whole(layout, batch, values)
    # The edges of a new array, most likely, if the first chunk is absent.
    if not whole and (batch.count < _FEWEST_ADDED or not _is_absent(access, keys[0])):
        return keys
    old, keep_empty = None if whole else [None] * batch.count, layout.config.write_empty_chunks
    with Scratch() as scratch:
        encoded = encode_batch(layout.chain(batch), batch, old, values, scratch, keep_empty)
        if not whole:
            return access.add_many(keys, encoded)
        access.replace_many(keys, encoded)
    return []


def _is_absent(access: DirectAccess, key: str) -> bool:
    if (snapshot := access.open(key)) is not None:
        snapshot.close()
    return snapshot is None
