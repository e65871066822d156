"""The shortcut for small writes: an array of numbers, assigned to a box in a few chunks without shards."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import DirectAccess
from zarr.codecs.batches import DamageError, decode_into
from zarr.engine.editing import read_old, store_chunk
from zarr.engine.layout import Layout
from zarr.engine.quick_boxes import Box, Boxes
from zarr.types import Shape

# For more chunks than this, batches are faster.
_MOST_CHUNKS = 8


class QuickWriter:
    """The shortcut for one array, whose keys are known to be spelled as in `layout`."""

    def __init__(self, layout: Layout, boxes: Boxes) -> None:
        self._key, self._boxes, self._keep_empty = layout.key, boxes, layout.config.write_empty_chunks

    def accept(self, key: Any, value: Any) -> Box | None:
        """The box at `key`, if `write` can put `value` there."""
        boxes = self._boxes
        if type(value) is not np.ndarray or (box := boxes.find(key)) is None or boxes.shards is not None:
            return None
        numbers = value.dtype.kind in "biufc" and value.dtype == boxes.chain.dtype
        return box if numbers and box.chunks <= _MOST_CHUNKS and value.shape == box.shape else None

    def write(self, access: DirectAccess, box: Box, value: NDArray[Any]) -> bool:
        """Store `value`. False if a chunk is damaged, which is for the general path to judge."""
        boxes, values = self._boxes, value.reshape([part.stop - part.start for part in box.reach])

        def write_cell(cell: tuple[Shape, Any, Any]) -> None:
            self._write_chunk(access, cell[0], cell[2], values[cell[1]])

        try:
            if box.chunks == 1:
                self._write_chunk(access, box.first, box.reach, values)
            else:
                boxes.for_each(write_cell, zip(itertools.product(*boxes.places(box)), *boxes.cells(box)))
        except DamageError:
            return False
        return True

    def _write_chunk(self, access: DirectAccess, place: Shape, inside: Any, values: NDArray[Any]) -> None:
        chain, key = self._boxes.chain, self._key(place)
        whole = values.shape == chain.shape
        if whole and values.flags.c_contiguous and chain.is_stored_form(values):
            access.replace_many([key], chain.encode(values[np.newaxis], self._keep_empty))
            return
        memory = np.empty(chain.nbytes, np.uint8)
        stack = chain.view(memory, 1)
        with access.edit(key) as draft:
            if not whole:
                if (old := read_old(chain, draft)) is None:
                    stack[...] = chain.fill.array
                else:
                    decode_into(chain, old, memory.data)
            stack[0][inside] = values
            store_chunk(draft, chain.encode(stack, self._keep_empty)[0])
