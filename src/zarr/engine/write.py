"""The one write: the values of a plan, into the stored objects."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import Draft, Snapshot
from zarr.codecs.value_checks import surely_take
from zarr.engine import batching
from zarr.engine.interpreted.coding import encode_batch, replaces_whole, takes_all_fields
from zarr.engine.layout import Layout
from zarr.engine.objects.dry_run import DryRun
from zarr.engine.objects.interface import Objects, Stored
from zarr.engine.shards.writing import encode_into, write_shard
from zarr.engine.update import Change
from zarr.indexing.plan import Batch, Plan
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch
from zarr.typedefs import Shape

# For fewer chunks, it does not pay to find out whether they are absent, so as to encode them together.
_FEWEST_ADDED = 4


class Write:
    """One call. `stored_shape` gives the array's shape in the store, which may differ from the handle's."""

    # How many chunks of a batch one thread encodes, if not all.
    _per_task = 0

    def __init__(self, layout: Layout, objects: Objects, stored_shape: Callable[[], Shape]) -> None:
        self.layout, self.objects, self._stored_shape = layout, objects, stored_shape

    async def run(self, wanted: Plan) -> None:
        """Write a plan of stored objects. Raises CorruptChunkError if part of a damaged one is kept."""
        left = self._write_compiled(wanted)
        if left is None or left.all():
            await self._write_interpreted(wanted)
        elif left.any():
            pieces = itertools.compress(wanted.cut(1), left)
            await self.objects.each(self._write_batch, pieces, self.layout.largest_nbytes, nests=True)

    def _write_compiled(self, wanted: Plan) -> NDArray[np.bool] | None:
        """Have the compiled executor store the objects. Marks those that it leaves, or None for all."""
        if not (
            isinstance(wanted, Batch) and wanted.runs and all(span.part.step == 1 for span in wanted.runs)
        ):
            return None
        access = self.objects.access
        coder = self.layout.file_coder(access)
        if access is None or coder is None or not (coder.can_write and coder.takes(wanted.array)):
            return None
        rules = access.file_rules()
        return None if rules is None else coder.write(wanted, rules)

    async def _write_interpreted(self, wanted: Plan) -> None:
        layout, objects = self.layout, self.objects
        if wanted.count == 1:
            return await self._write_batch(wanted)
        chain = layout.chain(wanted)
        if layout.may_refuse_values and not isinstance(objects, DryRun):
            await self._try_values(wanted)
        seconds, length = batching.encode_seconds(chain) + batching.NEW_FILE_SECONDS, 1
        count = wanted.chunks_inside(chain.shape) if layout.sharded else wanted.count
        if objects.blocks and layout.is_regular and not layout.sharded:
            length = batching.chunks_per_task(count, chain, seconds, files=True)
            row = batching.row_to_store(wanted, chain)
            if row > length and objects.starts_folder(layout.key(wanted.first())):
                self._per_task, length = length, row
        nbytes = length * layout.largest_nbytes
        shared = layout.sharded or batching.is_worth_sharing(count, seconds)
        await objects.each(
            self._write_batch, batching.spread(wanted, length), nbytes, shared=shared, nests=True
        )

    async def _try_values(self, wanted: Plan) -> None:
        """Raise ValueError, with nothing stored, if a codec refuses one of the values."""
        layout, chain = self.layout, self.layout.chain(wanted)
        with_fill = layout.sharded or not (layout.is_regular and replaces_whole(chain, wanted))
        arguments = layout.metadata.codec_chain, chain.spec, wanted.array, with_fill
        if not (isinstance(wanted, Batch) and await self.objects.compute(surely_take, *arguments)):
            await Write(layout, DryRun(self.objects), self._stored_shape).run(wanted)

    async def _write_batch(self, batch: Plan) -> None:
        layout, objects = self.layout, self.objects
        if layout.sharded:
            return await self._update(batch)
        chain, keys = layout.chain(batch), layout.keys(batch)
        if replaces_whole(chain, batch):
            return await objects.replace(keys, functools.partial(self._encode, batch, False))
        if batch.count == 1:
            return await self._update(batch)
        pieces: Iterable[Plan]
        if batch.count >= _FEWEST_ADDED and objects.seems_absent(keys[0]):
            # Most likely this is a new array, whose ragged edges have no old values to keep.
            present = await objects.add(keys, functools.partial(self._encode, batch, True))
            pieces = [piece for key, piece in zip(keys, batch.cut(1)) if key in present] if present else ()
        else:
            sorts = batch.edges_apart(chain.size)
            pieces = [p for sort in sorts for p in ([sort] if replaces_whole(chain, sort) else sort.cut(1))]
        # Each replacement waits for the disk, so threads overlap even for small chunks.
        return await objects.each(self._write_batch, pieces, chain.nbytes, nests=True)

    def _encode(self, batch: Plan, over_fill: bool, scratch: Scratch) -> Stored:
        """The stored form of chunks that are replaced whole, or else written over fill values."""
        chain = self.layout.chain(batch)
        if not 0 < self._per_task < batch.count:
            return encode_batch(chain, batch, [None] * batch.count if over_fill else None, False, scratch)
        tasks, encoded = list(batch.cut(self._per_task)), {}

        def encode(some: Plan) -> None:
            encoded[some] = self._encode(some, over_fill and not replaces_whole(chain, some), scratch)

        for_each(encode, tasks)
        return [data for some in tasks for data in encoded[some]]

    async def _update(self, piece: Plan) -> None:
        await _PlannedChange(self.layout, piece).store(self.objects, self._stored_shape)


class _PlannedChange(Change):
    """The values of a plan of one stored object."""

    def __init__(self, layout: Layout, piece: Plan) -> None:
        self.layout, self.place, self.chain = layout, piece.first(), layout.chain(piece)
        self._piece = piece
        self._format = layout.shard_format(piece) if layout.sharded else None
        self._chunks = piece if self._format is None else piece.inside(self._format.dimensions)

    @property
    def size(self) -> int:
        return self._piece.size

    @property
    def keeps_some(self) -> bool:
        has_all = self._format is None or self._chunks.count == self._format.count
        return not (has_all and replaces_whole(self.chain, self._chunks))

    def draft(self, old: Snapshot | None, draft: Draft, must_keep: bool) -> None:
        if (format := self._format) is not None:
            touched, add = (
                self._chunks.positions(format.strides),
                functools.partial(encode_into, self._chunks),
            )
            return None if write_shard(format, old, draft, must_keep, touched, add) else draft.remove()
        stored = None if old is None else old.read(0, min(old.size, self.chain.max_stored_size + 1))
        with Scratch() as scratch:
            (encoded,) = encode_batch(self.chain, self._chunks, [stored], must_keep, scratch)
            if encoded is None:
                return draft.remove()
            draft.append([encoded])
        return draft.commit()

    def replaced(self) -> Iterable[tuple[Shape, Sequence[Any]]]:
        chunks = self._chunks
        if not takes_all_fields(self.chain, chunks):
            return ()
        places = [(0,) * len(self.place)] if self._format is None else chunks.coordinates()
        return zip(places, ([part[2] for part in parts] for parts in chunks.parts()))
