"""The one way from an array to its stored values."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype
from zarr.abc.codec import CodecPipeline
from zarr.abc.spec import ArrayConfig
from zarr.buffer import cpu
from zarr.engine import cache, foreign_pipeline, profiling, small_calls
from zarr.engine.freshness import Guard, Regions
from zarr.engine.gpu import Staging
from zarr.engine.keys import ChunkKeys
from zarr.engine.layout import Layout
from zarr.engine.objects.awaited import AwaitedObjects
from zarr.engine.objects.blocking import BlockingObjects
from zarr.engine.objects.interface import Objects
from zarr.engine.read import Read, Targets
from zarr.engine.small_calls import SmallCalls
from zarr.engine.write import Write
from zarr.errors import ChunkNotFoundError, StaleArrayError
from zarr.indexing.plan import Plan, plan
from zarr.indexing.region import Region
from zarr.metadata import ArrayMetadata, ChunkKeyEncoding
from zarr.metadata.group import node_file
from zarr.runtime.driver import is_inline, offload, step
from zarr.storage.path import StorePath
from zarr.typedefs import MemoryOrder, Shape

T = TypeVar("T")


class Engine:
    """Reads and writes one array. Threads and event loops share it.

    Args:
        metadata: The array's.
        store_path: Where it is.
        config: The handle's settings.
        pipeline_class: The codec pipeline that the settings named. One from another package does the work.
        guard: Compares the handle with what is stored. Without one, the array is taken to be as given.
    """

    def __init__(
        self,
        metadata: ArrayMetadata,
        store_path: StorePath,
        config: ArrayConfig,
        pipeline_class: type[CodecPipeline] | None = None,
        guard: Guard | None = None,
    ) -> None:
        self.metadata, self.store_path, self.config, self.guard = metadata, store_path, config, guard
        self.pipeline_class, self.is_foreign = pipeline_class, foreign_pipeline.is_foreign(pipeline_class)
        self.dtype: np.dtype[Any] = metadata.dtype.to_native_dtype()
        # That of results. In format 2, the metadata gives it.
        self.order: MemoryOrder = getattr(metadata, "order", config.order)
        self.keys = ChunkKeys(metadata, store_path)
        self._layouts: dict[tuple[BufferPrototype, int], Layout] = {}

    def with_config(self, **changes: Any) -> Engine:
        """An engine for the same array with other settings, which does its work itself, unguarded."""
        return Engine(self.metadata, self.store_path, dataclasses.replace(self.config, **changes))

    @functools.cached_property
    def pipeline(self) -> CodecPipeline:
        """The array's codec pipeline."""
        return foreign_pipeline.build(self.pipeline_class, self.metadata, self.store_path.store)

    @functools.cached_property
    def small_calls(self) -> SmallCalls | None:
        """The short way for keys of integers and slices, if this array has one."""
        # Read once: another thread may settle the keys meanwhile.
        (encoding, *others), metadata = self.keys.candidates, self.metadata
        if others or self.is_foreign or self.guard is None or not small_calls.enabled:
            return None
        if not (metadata.shape and metadata.grid.is_regular):
            return None
        return SmallCalls(self.layout(encoding=encoding), self.guard, self.order)

    @functools.cached_property
    def document_path(self) -> StorePath:
        """Where the array's metadata is."""
        return self.store_path / node_file(self.metadata)

    def layout(
        self, prototype: BufferPrototype = cpu.buffer_prototype, encoding: ChunkKeyEncoding | None = None
    ) -> Layout:
        """The layout for calls that want `prototype`. Stores and codecs always get host memory."""
        encoding = encoding or self.keys.candidates[0]
        if (layout := self._layouts.get((prototype, id(encoding)))) is None:
            layout = Layout(
                self.metadata, self.store_path, self.config, cpu.host_prototype(prototype), encoding
            )
            self._layouts[prototype, id(encoding)] = layout
        return layout

    async def on_objects(self, work: Callable[[Objects], Coroutine[Any, Any, T]]) -> T:
        """Do some work on the stored objects: on the pool if they block, and otherwise right here."""
        objects = _objects_of(self.layout())
        return await (offload(lambda: step(work(objects))) if objects.blocks else work(objects))

    # Reading

    async def read(
        self, region: Region, out: Any, prototype: BufferPrototype, staging: Staging | None = None
    ) -> None:
        """Put the values of a region in `out`, an array that is aligned with it."""
        if self.is_foreign:
            await self.read_many([(region, out)], prototype)
        elif out.size:
            await self._read([(region, out)], prototype, staging)

    async def read_many(
        self, targets: Sequence[tuple[Region, NDArray[Any]]], prototype: BufferPrototype
    ) -> None:
        """Like `read` for several regions, but each chunk is fetched and decoded once."""
        targets = [target for target in targets if target[1].size]
        if self.is_foreign:
            await self.keys.settle()
            for region, out in targets:
                await foreign_pipeline.read(self.pipeline, self.layout(prototype), region, out)
            await self.check(lambda: [region for region, _ in targets])
        elif targets:
            await self._read(targets, prototype)

    async def _read(
        self, targets: Targets, prototype: BufferPrototype, staging: Staging | None = None
    ) -> None:
        """Raises StaleArrayError, CorruptChunkError or ChunkNotFoundError."""
        counts = profiling.Counts() if profiling.profiles.open else None
        candidates = self.keys.candidates
        for encoding in candidates:
            layout = self.layout(prototype, encoding)
            objects = _objects_of(layout)
            objects.counts = counts
            read = Read(layout, objects, staging)
            try:
                reading = read.run(targets) if self.guard is None else self.guard.read(read, targets)
                if is_inline() or not objects.blocks:
                    await reading
                else:
                    with contextlib.closing(reading):
                        await offload(step, reading)
            except ChunkNotFoundError:
                if read.found or encoding is candidates[-1]:
                    raise
            if read.found:
                if len(candidates) > 1:
                    self.keys.candidates = (encoding,)
                    await self.settle_keys()
                break
        if counts is not None:
            profiling.profiles.record(self.metadata, self.store_path, targets, counts)

    def note_empty_read(self, key: Any) -> None:
        """dask indexes each of its sources with `0:0` on all axes, and may overwrite one before it reads."""
        is_probe = type(key) is tuple and all(type(item) is slice and item == slice(0, 0) for item in key)
        if is_probe and key and self.guard is not None:
            self.guard.expect_later_reads()

    # Writing

    async def write(self, region: Region, values: NDArray[Any], prototype: BufferPrototype) -> None:
        """Store `values`, an array that is aligned with the region."""
        if not values.size:
            return await self.check(must_be_present=True)
        if not self.is_foreign:
            return await self.write_plan(
                plan(region, self.metadata.grid.dimensions, values), lambda: [region], prototype
            )
        await self.check(lambda: [region], must_be_present=True)
        await self.keys.settle()
        try:
            return await foreign_pipeline.write(self.pipeline, self.layout(prototype), region, values)
        finally:
            cache.note_write()

    async def write_plan(self, wanted: Plan, regions: Regions, prototype: BufferPrototype) -> None:
        """Write a plan of stored objects. Raises StaleArrayError or CorruptChunkError."""
        if len(self.keys.candidates) > 1:
            await self.settle_keys()
        layout, guard = self.layout(prototype), self.guard
        objects = _objects_of(layout)
        write = Write(layout, objects, self.stored_shape)
        writing = write.run(wanted) if guard is None else guard.write(write, wanted, regions)
        try:
            await (writing if is_inline() or not objects.blocks else offload(step, writing))
        finally:
            writing.close()
            cache.note_write()

    def stored_shape(self) -> Shape:
        """The array's shape when the store was last asked, which may differ from the handle's."""
        return self.metadata.shape if self.guard is None or self.guard.shape is None else self.guard.shape

    async def check(self, regions: Regions = tuple, *, must_be_present: bool = False) -> None:
        """Raise StaleArrayError if the array was replaced, or has shrunk away from the regions."""
        if (guard := self.guard) is not None:
            try:
                await self.on_objects(guard.revalidate)
                if must_be_present:
                    guard.check_present()
                guard.check_shape(regions)
            except StaleArrayError as error:
                raise guard.with_old_values(error) from None

    # What is stored

    async def settle_keys(self) -> None:
        """Find out how the keys are spelled, if the metadata leaves that open."""
        await self.keys.settle()
        vars(self).pop("small_calls", None)

    def stored_objects(self) -> AsyncIterator[tuple[Shape, str]]:
        """The place and the key of each stored object, from one listing. Some may lie outside the array."""
        return self.keys.stored()


class Handle(Protocol):
    """An AsyncArray, for the modules that cannot import it."""

    metadata: Any

    @property
    def store_path(self) -> StorePath: ...
    @property
    def engine(self) -> Engine: ...


def _objects_of(layout: Layout) -> Objects:
    """The store, in the form that it allows, for one call."""
    access = layout.store.traits.blocking
    return AwaitedObjects(layout) if access is None else BlockingObjects(access)
