"""The one way from an array to its stored values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.abc.codec import CodecPipeline
from zarr.abc.spec import ArrayConfig
from zarr.buffer import cpu
from zarr.engine import awaited_read, awaited_write, direct, handover
from zarr.engine.keys import ChunkKeys
from zarr.engine.layout import Layout
from zarr.engine.pipeline import BatchedCodecPipeline
from zarr.engine.quick_boxes import Boxes
from zarr.engine.quick_read import QuickReader
from zarr.engine.quick_write import QuickWriter
from zarr.errors import ChunkNotFoundError
from zarr.indexing.region import Region
from zarr.metadata import ArrayMetadata, ChunkKeyEncoding
from zarr.metadata.group import node_file
from zarr.runtime.driver import offload
from zarr.storage.path import StorePath
from zarr.types import Shape


class Engine:
    """Reads and writes regions of one array, in host memory. Threads and event loops share it."""

    def __init__(
        self,
        metadata: ArrayMetadata,
        store_path: StorePath,
        config: ArrayConfig,
        pipeline_class: type[CodecPipeline] = BatchedCodecPipeline,
    ) -> None:
        self.metadata, self.store_path, self.config = metadata, store_path, config
        self.pipeline_class, self._hands_over = pipeline_class, pipeline_class not in handover.OWN_PIPELINES
        self.dtype: np.dtype[Any] = metadata.dtype.to_native_dtype()
        self.keys = ChunkKeys(metadata, store_path)
        self._layouts: dict[tuple[BufferPrototype, int], Layout] = {}

    def with_config(self, **changes: Any) -> Engine:
        """An engine for the same array with other settings, which does its work itself."""
        return Engine(self.metadata, self.store_path, dataclasses.replace(self.config, **changes))

    @functools.cached_property
    def pipeline(self) -> CodecPipeline:
        """The array's codec pipeline. Only one from another package is given any work."""
        return handover.build_pipeline(self.pipeline_class, self.metadata, self.store_path.store)

    def layout(self, prototype: BufferPrototype = cpu.buffer_prototype) -> Layout:
        """The layout for calls that want `prototype`. Stores and codecs always get host memory."""
        return self._layout(prototype, self.keys.candidates[0])

    def _layout(self, prototype: BufferPrototype, encoding: ChunkKeyEncoding) -> Layout:
        if (layout := self._layouts.get((prototype, id(encoding)))) is None:
            layout = Layout(
                self.metadata, self.store_path, self.config, cpu.host_prototype(prototype), encoding
            )
            self._layouts[prototype, id(encoding)] = layout
        return layout

    def read_quickly(self, key: Any) -> NDArray[Any] | None:
        """The values at a small box, if they can be had at once. Otherwise None."""
        access = self.store_path.store.direct_access
        if access is None or self._hands_over:
            return None
        return self._quick_reader.read(access, key)

    @functools.cached_property
    def _quick_reader(self) -> QuickReader:
        layout, settled = self.layout(), len(self.keys.candidates) == 1
        return QuickReader(layout, self._boxes, self.config.read_missing_chunks and settled)

    def write_quickly(self, key: Any, value: Any, document: bytes) -> bool:
        """Store `value` at a small box, if that can be done at once, and return whether it was.

        It is not, unless the array's stored metadata is still `document`.
        """
        access = self.store_path.store.direct_access
        if access is None or self._hands_over or len(self.keys.candidates) > 1:
            return False
        if (box := self._quick_writer.accept(key, value)) is None:
            return False
        (stored,) = access.read_many([self.document_path.path], len(document), len(document))
        return stored == document and self._quick_writer.write(access, box, value)

    @functools.cached_property
    def _quick_writer(self) -> QuickWriter:
        return QuickWriter(self.layout(), self._boxes)

    @functools.cached_property
    def _boxes(self) -> Boxes:
        return Boxes(self.layout())

    @functools.cached_property
    def document_path(self) -> StorePath:
        """Where the array's metadata is."""
        return self.store_path / node_file(self.metadata)

    async def read(self, region: Region, out: NDArray[Any], prototype: BufferPrototype) -> None:
        """Put the values of a region in `out`, an array that is aligned with it."""
        if not out.size:
            return
        if self._hands_over:
            await self.settle_keys()
            await handover.read(self.pipeline, self.layout(prototype), region, out)
            return
        candidates = self.keys.candidates
        for encoding in candidates:
            layout = self._layout(prototype, encoding)
            try:
                if (access := layout.store.direct_access) is not None:
                    await offload(direct.read, layout, access, region, out)
                else:
                    await awaited_read.read(layout, region, out)
            except ChunkNotFoundError:
                if layout.any_found or encoding is candidates[-1]:
                    raise
            if layout.any_found:
                self.keys.candidates = (encoding,)
                return

    async def write(self, region: Region, values: NDArray[Any], prototype: BufferPrototype) -> None:
        """Store `values`, an array that is aligned with the region."""
        if not values.size:
            return
        await self.settle_keys()
        layout = self.layout(prototype)
        if self._hands_over:
            await handover.write(self.pipeline, layout, region, values)
        elif (access := layout.store.direct_access) is not None:
            await offload(direct.write, layout, access, region, values)
        else:
            await awaited_write.write(layout, region, values)

    async def settle_keys(self) -> None:
        """Find out how the keys are spelled, if the metadata leaves that open."""
        await self.keys.settle()

    def stored_objects(self) -> AsyncIterator[tuple[Shape, str]]:
        """The place and the key of each stored object, from one listing. Some may lie outside the array."""
        return self.keys.stored()
