"""Checking a handle against what is stored, and resizing and appending, which start from there.

Where the store gives a real lock on the metadata (on disk and in memory), values may lie past the edge,
and growing erases them before it exposes them. So an append writes its chunks before the new shape, a
shrink erases after it, and one that fails or is killed shows nothing of its work.

Elsewhere, what lies past the edge may be another writer's new rows, so growing cannot erase it, and
nothing may be left there. An append first claims its rows by writing the shape, and a shrink erases first.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from zarr.abc.atomic import Update
from zarr.abc.buffer import Buffer, default_buffer_prototype
from zarr.buffer import cpu
from zarr.engine.engine import Engine
from zarr.engine.erase import erase, erase_outside
from zarr.engine.values import is_lazy, prepare, write_selection
from zarr.errors import StaleArrayError
from zarr.indexing.selection import basic_selection
from zarr.metadata import ArrayMetadata, ArrayV3Metadata, GroupMetadata, parse_node
from zarr.metadata.documents import dump_document, parse_document, resize_document
from zarr.nodes.stored import Document
from zarr.storage.path import StorePath
from zarr.types import BytesLike, Shape

# Gets the engine of the array as it is stored, and whether its metadata is locked. Gives the new shape.
_Decision = Callable[[Engine, bool], Awaitable[Shape]]


def same_array(place: StorePath, mine: ArrayMetadata, document: Document | None) -> ArrayMetadata:
    """The metadata in the stored `document`. Raises StaleArrayError if it is not that of the same array."""
    if document is not None:
        stored = parse_node(document, str(place))
        if not isinstance(stored, GroupMetadata) and mine.same_layout(stored):
            return stored
    raise StaleArrayError(
        f"The array at {place} was {'removed' if document is None else 'replaced'} after this handle, or the "
        "consolidated metadata that it came from, was read. Nothing was written. Open it again."
    )


def engine_as_stored(engine: Engine, data: BytesLike | None) -> Engine:
    """An engine for the shape in `data`, the stored metadata. Raises StaleArrayError if more has changed."""
    mine = engine.metadata
    document = None if data is None else parse_document(data, str(engine.document_path))
    stored = same_array(engine.store_path, mine, document)
    if not stored.grid.is_regular:
        assert isinstance(mine, ArrayV3Metadata) and isinstance(stored, ArrayV3Metadata)
        grown = dataclasses.replace(mine, shape=stored.shape, chunk_grid=stored.chunk_grid)
        return _with_metadata(engine, grown)
    return engine if stored.shape == mine.shape else _resized(engine, stored.shape)


def _with_metadata(engine: Engine, metadata: ArrayMetadata) -> Engine:
    return Engine(metadata, engine.store_path, engine.config, engine.pipeline_class)


def _resized(engine: Engine, shape: Shape) -> Engine:
    return _with_metadata(engine, engine.metadata.update_shape(shape))


class _Reshaping:
    """One atomic change of the stored shape. It says how far it got, even if it was stopped."""

    def __init__(self, engine: Engine) -> None:
        self.before = self.after = engine
        self.locked = False
        self._attempt = Update()

    @property
    def stored(self) -> bool:
        """Whether the store has confirmed a new shape."""
        return self._attempt.stored

    async def run(self, decide: _Decision) -> Engine:
        """Store the shape that `decide` gives, and return the engine for it."""
        engine, key = self.before, self.before.document_path
        has_direct_access = key.store.direct_access is not None

        async def change(old: Buffer | None, attempt: Update) -> Buffer | None:
            self.before = self.after = engine_as_stored(engine, None if old is None else old.as_buffer_like())
            assert old is not None
            self._attempt = attempt
            self.locked = has_direct_access or (bool(attempt.claims) and not attempt.optimistic)
            shape = await decide(self.before, self.locked)
            if shape == self.before.metadata.shape:
                return old
            self.after = _resized(self.before, shape)
            document = parse_document(old.as_buffer_like(), str(key))
            return cpu.Buffer.from_bytes(dump_document(resize_document(document, shape)))

        await key.update(change)
        return self.after


async def resize(engine: Engine, shape: Shape, erase_values: bool, adopt: Callable[[Engine], None]) -> None:
    """Store a new shape, and pass the engine for it to `adopt`. Values outside it are erased, if asked.

    Raises StaleArrayError if it would cut an axis that the handle does not mean to shorten.
    """

    async def prepare_edge(stored: Engine, locked: bool) -> Shape:
        seen, actual = engine.metadata.shape, stored.metadata.shape
        if any(mine <= new < theirs for mine, new, theirs in zip(seen, shape, actual)):
            raise StaleArrayError(
                f"The array at {engine.store_path} has grown from {seen} to {actual}, and resizing it to "
                f"{shape} would erase values that this handle has not seen. Open it again."
            )
        if erase_values and locked:
            await erase_outside(_resized(stored, shape), keep=actual)
        elif erase_values:
            await erase_outside(stored, keep=shape)
        return shape

    async def tidy(stored: Engine, _: bool) -> Shape:
        await erase_outside(change.before, keep=stored.metadata.shape)
        return stored.metadata.shape

    change = _Reshaping(engine)
    adopt(await change.run(prepare_edge))
    if erase_values and change.locked and any(a < b for a, b in zip(shape, change.before.metadata.shape)):
        await _Reshaping(change.after).run(tidy)


async def append(engine: Engine, data: Any, axis: int) -> Engine:
    """Add `data` at the stored end of an axis, and return the engine for the new shape."""
    shape = tuple(data.shape)
    if not is_lazy(data):
        data = await prepare(data, shape, engine.metadata.dtype)

    async def write(grown: Engine) -> None:
        rows = (*[slice(None)] * axis, slice(grown.metadata.shape[axis] - shape[axis], None))
        await write_selection(
            grown, basic_selection(rows, grown.metadata.shape), data, default_buffer_prototype()
        )

    async def extend(stored: Engine, locked: bool) -> Shape:
        old = stored.metadata.shape
        if len(shape) != len(old) or any(a != b for i, (a, b) in enumerate(zip(shape, old)) if i != axis):
            raise ValueError(
                f"shape of data to append is not compatible with the array: {shape} must match {old} "
                f"on every axis but {axis}."
            )
        new = (*old[:axis], old[axis] + shape[axis], *old[axis + 1 :])
        if locked:
            grown = _resized(stored, new)
            try:
                await write(grown)
            except Exception:
                with contextlib.suppress(Exception):
                    await erase_outside(grown, keep=old)
                raise
        return new

    change = _Reshaping(engine)
    try:
        await change.run(extend)
        if not change.locked:
            await write(change.after)
    except BaseException as error:
        if change.stored and not change.locked:
            await _give_back(change.before.metadata.shape, change.after, axis, error)
        raise
    return change.after


async def _give_back(old: Shape, grown: Engine, axis: int, error: BaseException) -> None:
    """Undo an append that claimed its rows and then failed. What cannot be undone is noted on `error`."""
    new = grown.metadata.shape
    rows = f"Rows {old[axis]} to {new[axis] - 1} of axis {axis} of the array at {grown.store_path}"

    async def shrink_if_last(stored: Engine, _: bool) -> Shape:
        return old if stored.metadata.shape == new else stored.metadata.shape

    erased = False
    with contextlib.suppress(Exception):
        await erase(grown, tuple(old[i] if i == axis else 0 for i in range(len(old))), new)
        erased = True
    with contextlib.suppress(Exception):
        if (await _Reshaping(grown).run(shrink_if_last)).metadata.shape == old:
            if not erased:
                error.add_note(f"{rows} were given back but not erased. Overwrite them if you resize it.")
            return
    held = "hold fill values" if erased else "may hold part of the data"
    error.add_note(f"{rows} were claimed by this append and could not be given back. They {held}.")
