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
from zarr.abc.store import as_folder
from zarr.buffer import cpu
from zarr.engine import awaited_read, awaited_write, direct, handover
from zarr.engine.layout import Layout
from zarr.engine.pipeline import BatchedCodecPipeline
from zarr.errors import ChunkNotFoundError
from zarr.indexing.region import Region
from zarr.metadata import ArrayMetadata
from zarr.metadata.chunk_keys import V2ChunkKeyEncoding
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
        self._key_encoding = metadata.chunk_key_encoding
        # Some writers of format 2 nest their chunks in folders without saying so.
        self._may_be_nested = metadata.ndim > 1 and not getattr(metadata, "separator_declared", True)
        self._layouts: dict[BufferPrototype, Layout] = {}

    def with_config(self, **changes: Any) -> Engine:
        """An engine for the same array with other settings, which does its work itself."""
        return Engine(self.metadata, self.store_path, dataclasses.replace(self.config, **changes))

    @functools.cached_property
    def pipeline(self) -> CodecPipeline:
        """The array's codec pipeline. Only one from another package is given any work."""
        return handover.build_pipeline(self.pipeline_class, self.metadata, self.store_path.store)

    def layout(self, prototype: BufferPrototype = cpu.buffer_prototype) -> Layout:
        """The layout for calls that want `prototype`. Stores and codecs always get host memory."""
        if (layout := self._layouts.get(prototype)) is None:
            on_host = cpu.host_prototype(prototype)
            layout = Layout(self.metadata, self.store_path, self.config, on_host, self._key_encoding)
            self._layouts[prototype] = layout
        return layout

    async def read(self, region: Region, out: NDArray[Any], prototype: BufferPrototype) -> None:
        """Put the values of a region in `out`, an array that is aligned with it."""
        if not out.size:
            return
        if self._hands_over:
            await self.settle_keys()
            await handover.read(self.pipeline, self.layout(prototype), region, out)
            return
        layout, unsure = self.layout(prototype), self._may_be_nested
        try:
            if (access := layout.store.direct_access) is not None:
                await offload(direct.read, layout, access, region, out)
            else:
                await awaited_read.read(layout, region, out)
        except ChunkNotFoundError:
            if not (unsure and await self._turns_out_nested(layout.absent_key)):
                raise
        else:
            if not (unsure and layout.absent_key and await self._turns_out_nested(layout.absent_key)):
                return
        await self.read(region, out, prototype)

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
        if self._may_be_nested:
            await self._turns_out_nested(None)

    async def _turns_out_nested(self, absent_key: str | None) -> bool:
        store, folder = self.store_path.store, as_folder(self.store_path.path)
        nested = V2ChunkKeyEncoding(separator="/")
        if not self._may_be_nested:
            return self._key_encoding == nested
        found = False
        try:
            async for key in store.list_prefix(folder):
                found = self._coordinates(key[len(folder) :], nested) is not None
                if found or self._coordinates(key[len(folder) :], self._key_encoding) is not None:
                    break
        except (NotImplementedError, PermissionError):
            # Without a listing, all we can do is to try the other spelling of each absent key.
            other = absent_key and folder + absent_key[len(folder) :].replace(".", "/")
            self.layout().absent_key = None
            if not other or not await store.exists(other):
                return False
            found = True
        if found:
            self._key_encoding, self._layouts = nested, {}
        self._may_be_nested = False
        return found

    def _coordinates(self, name: str, encoding: Any) -> Shape | None:
        """The place in the grid that a key, relative to the array, stands for. None for any other file."""
        ndim = self.metadata.ndim
        try:
            coordinates: Shape = tuple(encoding.decode_chunk_key(name)) if ndim else ()
        except ValueError:
            return None
        exact = len(coordinates) == ndim and encoding.encode_chunk_key(coordinates) == name
        return coordinates if exact and min(coordinates, default=0) >= 0 else None

    async def stored_objects(self) -> AsyncIterator[tuple[Shape, str]]:
        """The place and the key of each stored object, from one listing. Some may lie outside the array."""
        await self.settle_keys()
        folder = as_folder(self.store_path.path)
        async for key in self.store_path.store.list_prefix(folder):
            coordinates = self._coordinates(key[len(folder) :], self._key_encoding)
            if coordinates is not None:
                yield coordinates, key
