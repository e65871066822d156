"""Checking a handle against what is stored, and resizing and appending, which start from there.

Values may lie past the edge, and growing erases them before it exposes them. So an append writes its chunks
before the new shape, a shrink erases after it, and one that fails or is killed shows nothing of its work.
All of that happens inside one exclusive update of the metadata, on any store.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer, default_buffer_prototype
from zarr.buffer import cpu
from zarr.engine.changes import changes
from zarr.engine.engine import Engine
from zarr.engine.erase import erase_outside
from zarr.engine.freshness import same_array
from zarr.engine.values import is_lazy, prepare, write_selection
from zarr.errors import StaleArrayError
from zarr.indexing.selection import basic_selection
from zarr.metadata import ArrayMetadata, ArrayV3Metadata
from zarr.metadata.documents import dump_document, parse_document, resize_document
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.writing.streaming import can_stream, stream
from zarr.storage.path import StorePath
from zarr.typedefs import BytesLike, Shape


def engine_as_stored(engine: Engine, data: BytesLike | None) -> Engine:
    """An engine for the shape in `data`, the stored metadata. Raises StaleArrayError if more has changed."""
    mine = engine.metadata
    document = None if data is None else parse_document(data, str(engine.document_path))
    stored = same_array(engine.store_path, mine, document)
    if not stored.grid.is_regular:
        assert isinstance(mine, ArrayV3Metadata) and isinstance(stored, ArrayV3Metadata)
        grown = dataclasses.replace(mine, shape=stored.shape, chunk_grid=stored.chunk_grid)
        return _with_metadata(engine, grown)
    return _with_metadata(engine, mine if stored.shape == mine.shape else mine.update_shape(stored.shape))


def _with_metadata(engine: Engine, metadata: ArrayMetadata) -> Engine:
    return Engine(metadata, engine.store_path, engine.config, engine.pipeline_class)


def resized(engine: Engine, shape: Shape) -> Engine:
    """An engine for the same array with another shape."""
    return _with_metadata(engine, engine.metadata.update_shape(shape))


async def reshape(engine: Engine, prepare_shape: Callable[[Engine], Awaitable[Shape]]) -> Engine:
    """Holding the array's shape exclusively, await `prepare_shape`, and then store the shape that it gives.

    It gets the engine of the array as it is stored, and may write past the edge through `resized`. It is
    awaited again only if the hold was lost, and others may have overwritten what it wrote.
    Returns the engine for the new shape.
    """
    key, after = engine.document_path, engine
    # The update in which the shape was prepared, the old shape, and the new shape.
    prepared: tuple[Update, Shape, Shape] | None = None

    async def change(old: Buffer | None, update: Update) -> Buffer | None:
        nonlocal after, prepared
        after = stored = engine_as_stored(engine, None if old is None else old.as_buffer_like())
        assert old is not None
        # Within one update, a conflict comes from a change of attributes, or from our own write if its answer
        # was lost. Neither undoes what was prepared.
        if prepared is None or prepared[0] is not update or stored.metadata.shape not in prepared[1:]:
            prepared = update, stored.metadata.shape, await prepare_shape(stored)
        if prepared[2] == stored.metadata.shape:
            return old
        after = resized(stored, prepared[2])
        return _with_shape(key, old, prepared[2])

    await key.update(change, exclusive=True)
    if prepared is not None and prepared[1] != prepared[2]:
        try:
            await update_consolidated(engine.store_path, zarr_format=engine.metadata.zarr_format)
        except Exception as error:
            error.add_note(f"The array has its new shape, {prepared[2]}: do not repeat an append.")
            raise
    return after


def _with_shape(key: StorePath, stored: Buffer, shape: Shape) -> Buffer:
    document = parse_document(stored.as_buffer_like(), str(key))
    return cpu.Buffer.from_bytes(dump_document(resize_document(document, shape)))


def _takes_chunks_past_the_edge(engine: Engine) -> bool:
    """False for a store such as Icechunk's, which indexes the arrays itself, and has its own transactions."""
    return engine.store_path.store.supports_consolidated_metadata


async def resize(engine: Engine, shape: Shape, erase_values: bool, adopt: Callable[[Engine], None]) -> None:
    """Store a new shape, and pass the engine for it to `adopt`. Values outside it are erased, if asked.

    Raises StaleArrayError if it would cut an axis that the handle does not mean to shorten.
    """
    before, erase_later = engine, erase_values and _takes_chunks_past_the_edge(engine)

    async def prepare_edge(stored: Engine) -> Shape:
        nonlocal before
        before, seen, actual = stored, engine.metadata.shape, stored.metadata.shape
        if any(mine <= new < theirs for mine, new, theirs in zip(seen, shape, actual)):
            raise StaleArrayError(
                f"The array at {engine.store_path} has grown from {seen} to {actual}, and resizing it to "
                f"{shape} would erase values that this handle has not seen. Open it again."
            )
        if erase_later:
            await erase_outside(resized(stored, shape), keep=actual)
        elif erase_values:
            await erase_outside(stored, keep=shape)
        return shape

    async def tidy(stored: Engine) -> Shape:
        await erase_outside(before, keep=stored.metadata.shape)
        return stored.metadata.shape

    after = await reshape(engine, prepare_edge)
    adopt(after)
    if shape != tuple(map(max, shape, before.metadata.shape)):
        changes.note()
    if erase_later and any(a < b for a, b in zip(shape, before.metadata.shape)):
        await reshape(after, tidy)


async def append(engine: Engine, data: Any, axis: int) -> Engine:
    """Add `data` at the stored end of an axis, and return the engine for the new shape."""
    if not is_lazy(data):
        data = await prepare(data, None, engine.metadata.dtype)
    shape = tuple(data.shape)

    async def store(grown: Engine, start: int) -> None:
        rows = basic_selection((*[slice(None)] * axis, slice(start, None)), grown.metadata.shape)
        prototype = default_buffer_prototype()
        if not is_lazy(data):
            await grown.write(rows.region, rows.align(data), prototype)
        elif can_stream(grown, rows, data):
            await stream(grown, rows, data, prototype, is_new=True)
        else:
            await write_selection(grown, rows, data, prototype)

    return await extend(engine, shape, axis, store)


async def extend(
    engine: Engine, shape: Shape, axis: int, store: Callable[[Engine, int], Awaitable[None]]
) -> Engine:
    """Grow an axis by rows of `shape`, which `store(engine for the new shape, first row)` writes first."""

    async def store_rows(stored: Engine) -> Shape:
        old = stored.metadata.shape
        if len(shape) != len(old) or any(a != b for i, (a, b) in enumerate(zip(shape, old)) if i != axis):
            raise ValueError(
                f"shape of data to append is not compatible with the array: {shape} must match {old} "
                f"on every axis but {axis}."
                + f" For a single row, pass np.expand_dims(data, {axis})."
                * (len(shape) == len(old) - 1)
            )
        new = (*old[:axis], old[axis] + shape[axis], *old[axis + 1 :])
        grown = resized(stored, new)
        async with _writable_past_edge(grown, old):
            await store(grown, old[axis])
        return new

    return await reshape(engine, store_rows)


@contextlib.asynccontextmanager
async def _writable_past_edge(grown: Engine, old: Shape) -> AsyncIterator[None]:
    """Let this block write past the edge `old`, and erase what it wrote if it fails."""
    key, document = grown.document_path, None
    if not _takes_chunks_past_the_edge(grown) and (document := await key.get(cpu.buffer_prototype)):
        await key.set(_with_shape(key, document, grown.metadata.shape))
    try:
        yield
    except Exception:
        with contextlib.suppress(Exception):
            await erase_outside(grown, keep=old)
        if document is not None:
            await key.set(document)
        raise
