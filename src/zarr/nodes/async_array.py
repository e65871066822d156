"""An array, for callers that await."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from zarr.abc.buffer import BufferPrototype, NDBuffer, default_buffer_prototype
from zarr.abc.codec import CodecPipeline
from zarr.abc.spec import ArrayConfig, ArrayConfigLike, parse_array_config
from zarr.buffer import cpu
from zarr.display.info import ArrayInfo, Stored
from zarr.engine import freshness, gpu, old_values
from zarr.engine.engine import Engine
from zarr.engine.results import Fields, as_scalar, read_selection, read_selections
from zarr.engine.values import write_selection
from zarr.errors import NodeTypeValidationError
from zarr.indexing import selection as select
from zarr.indexing.selection import Selection
from zarr.metadata import ArrayMetadata, GroupMetadata, parse_node, parse_shapelike
from zarr.nodes.array_base import ArrayBase
from zarr.nodes.array_indexers import AsyncOIndex, AsyncVIndex
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.stored import change_attributes, read_array_metadata
from zarr.nodes.writer.writer import DEFAULT_MAX_MEM, AsyncWriter
from zarr.nodes.writing import array_shape
from zarr.nodes.writing.streaming import can_stream, stream
from zarr.registry import get_pipeline_class
from zarr.runtime.driver import offload, take_turns
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import Shape, ShapeLike, ZarrFormat

if TYPE_CHECKING:
    from zarr.loading.ahead import Awaited
    from zarr.loading.read_ahead import ReadAhead
    from zarr.loading.readers import Reader

Out: TypeAlias = NDBuffer | NDArray[Any] | None
M = TypeVar("M", bound=ArrayMetadata, default=Any)


@dataclasses.dataclass(init=False, repr=False)
class AsyncArray(ArrayBase, Generic[M]):
    """A chunked, compressed array in a store. Get one from `zarr.api.asynchronous`.

    Args:
        metadata: The array's metadata, or its JSON.
        store_path: Where the array is.
        config: The settings of this handle. What is left out comes from `zarr.config`.

    Reading raises IndexError for a bad selection, and CorruptChunkError for damaged data. Writing also
    raises ValueError on a read-only store or for a value that does not fit, and StaleArrayError if the
    array was replaced or removed.
    """

    metadata: M
    store_path: StorePath
    config: ArrayConfig
    # Whether `_read_at` is when the array's own file was read, and not a consolidated copy.
    _is_from_own_file = False

    def __init__(
        self, metadata: M | dict[str, Any], store_path: StorePath, config: ArrayConfigLike | None = None
    ) -> None:
        parsed: Any = parse_node(metadata, str(store_path)) if isinstance(metadata, dict) else metadata
        if isinstance(parsed, GroupMetadata):
            raise NodeTypeValidationError(f"The metadata for {store_path} is a group's, not an array's.")
        self.metadata, self.store_path, self.config = parsed, store_path, parse_array_config(config)
        self._was_stored, self._pipeline_class = True, get_pipeline_class()
        self._cached_engine: Engine | None = None
        self._opened_after, self._read_at = freshness.last_change(), 0.0
        self._reader = old_values.reader_of(store_path)

    def __getstate__(self) -> dict[str, Any]:
        # Another process does not know what this one has removed, so a pickle carries that fact.
        removed = freshness.was_removed_since(self.store_path, self._opened_after)
        return {**vars(self), "_cached_engine": None, "_opened_after": -removed, "_read_at": 0.0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(
            {"_reader": None} | state, _opened_after=state["_opened_after"] or freshness.last_change()
        )

    @classmethod
    async def open(
        cls, store: StoreLike, zarr_format: ZarrFormat | None = 3, *, config: ArrayConfigLike | None = None
    ) -> AsyncArray[Any]:
        """The array at the root of `store`. Raises ArrayNotFoundError if there is none."""
        store_path = await make_store_path(store)
        metadata: Any = await read_array_metadata(store_path, zarr_format)
        array = cls(metadata, store_path, config)
        array._read_at, array._is_from_own_file = time.time(), True
        return array

    @classmethod
    def from_dict(cls, store_path: StorePath, data: dict[str, Any]) -> Self:
        """An array with the metadata whose JSON is `data`. Nothing is read or stored."""
        array = cls(data, store_path)
        array._was_stored = False
        return array

    def with_config(self, config: ArrayConfigLike) -> Self:
        """Another handle, with the settings in `config` in place of this one's."""
        changes = config.to_dict() if isinstance(config, ArrayConfig) else config
        array = type(self)(self.metadata, self.store_path, {**self.config.to_dict(), **changes})
        array._was_stored, array._pipeline_class = self._was_stored, self._pipeline_class
        array._opened_after, array._read_at, array._reader = self._opened_after, self._read_at, self._reader
        return array

    @property
    def _config(self) -> ArrayConfig:
        return self.config

    @property
    def _engine(self) -> Engine:
        engine = self._cached_engine
        if engine is None or engine.metadata is not self.metadata or engine.config is not self.config:
            guard = freshness.Guard(
                self.metadata,
                self.store_path,
                self._opened_after,
                self._was_stored,
                self._read_at,
                self._is_from_own_file,
                self._reader,
            )
            engine = Engine(self.metadata, self.store_path, self.config, self._pipeline_class, guard)
            self._cached_engine = engine
        return engine

    @property
    def codec_pipeline(self) -> CodecPipeline:
        """A pipeline of the class that the setting `codec_pipeline.path` named when the array was opened."""
        return self._engine.pipeline

    def _adopt(self, engine: Engine) -> None:
        self.metadata = engine.metadata  # type: ignore[assignment]

    # Values

    def _read(
        self,
        selection: Selection,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Coroutine[Any, Any, Any]:
        # No `async def` may stand between a blocking caller and this: see `read_selection`.
        prototype = prototype or default_buffer_prototype()
        return read_selection(self._engine, selection, prototype, self.order, out, fields)

    def _read_on(self, where: Any, selection: Any, out: Out) -> Coroutine[Any, Any, Any]:
        key, fields = select.split_fields(selection)
        with gpu.chosen(where) as prototype:
            return self._read(select.numpy_selection(key, self.shape), out, fields, prototype)

    async def _write(
        self,
        selection: Selection,
        value: Any,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> None:
        self.store._check_writable()
        engine, prototype = self._engine, prototype or default_buffer_prototype()
        if fields is None and can_stream(engine, selection, value):
            await stream(engine, selection, value, prototype)
        else:
            await write_selection(engine, selection, value, prototype, fields)

    def _read_key(self, key: Any, prototype: BufferPrototype | None = None) -> Coroutine[Any, Any, Any]:
        key, fields = select.split_fields(key)
        return self._read(select.numpy_selection(key, self.shape), None, fields, prototype)

    async def getitem(self, selection: Any, *, prototype: BufferPrototype | None = None) -> Any:
        """The values at any selection that NumPy takes, in the memory that `prototype` stands for."""
        small_calls, result = self._engine.small_calls, None
        if small_calls and prototype is None and cpu.is_default() and self.store.traits.blocking is not None:
            if small_calls.is_brief(selection):
                await take_turns()
                result = small_calls.read(selection)
            else:
                result = await offload(small_calls.read, selection)
        return as_scalar(await self._read_key(selection, prototype) if result is None else result)

    async def read(self, selection: Any = ..., *, device: Any = None, out: Out = None) -> Any:
        """See `Array.read`."""
        return as_scalar(await self._read_on(device, selection, out))

    def _read_many(self, selections: Iterable[Any], out: Any, where: Any) -> Coroutine[Any, Any, list[Any]]:
        with gpu.chosen(where) as prototype:
            prototype = prototype or default_buffer_prototype()
            return read_selections(self._engine, list(selections), prototype, self.order, out)

    async def read_many(self, selections: Iterable[Any], out: Any = None, *, device: Any = None) -> Any:
        """See `Array.read_many`."""
        results = await self._read_many(selections, out, device)
        return list(map(as_scalar, results)) if out is None else out

    def _selection_reader(self) -> Reader:
        from zarr.loading.readers import array_reader

        return array_reader(self._engine, self._inner_grid, self.order)

    def _read_ahead(self, selections: Iterable[Any], max_mem: int | str, where: Any) -> ReadAhead:
        from zarr.loading.read_ahead import ReadAhead

        return ReadAhead(self._selection_reader(), selections, max_mem, where)

    def read_ahead(
        self, selections: Iterable[Any], max_mem: int | str = "256MiB", *, device: Any = None
    ) -> Awaited:
        """See `Array.read_ahead`. This one is for `async for`."""
        from zarr.loading.ahead import Awaited

        return Awaited(self._read_ahead(selections, max_mem, device).steps)

    async def _get_selection(
        self, indexer: Any, *, prototype: BufferPrototype, out: NDBuffer | None = None
    ) -> Any:
        """For packages that bring an indexer of their own, as annbatch does."""
        from zarr.compat.indexers import read_indexer

        return await read_indexer(self, indexer, prototype, out)

    async def setitem(self, selection: Any, value: Any, prototype: BufferPrototype | None = None) -> None:
        """Assign `value` to any selection that NumPy takes, as NumPy does. ValueError if it does not fit."""
        engine = self._engine
        is_plain = type(value) is np.ndarray and value.dtype == engine.dtype and value.dtype.kind in "biufc"
        if is_plain and engine.small_calls and self.store.traits.blocking is not None:
            self.store._check_writable()
            if await offload(engine.small_calls.write, selection, value):
                return None
        key, fields = select.split_fields(selection)
        return await self._write(select.numpy_selection(key, self.shape), value, fields, prototype)

    async def get_orthogonal_selection(
        self,
        selection: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_orthogonal_selection`."""
        return await self._read(select.orthogonal_selection(selection, self.shape), out, fields, prototype)

    async def get_coordinate_selection(
        self,
        selection: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_coordinate_selection`."""
        return await self._read(select.coordinate_selection(selection, self.shape), out, fields, prototype)

    async def get_mask_selection(
        self,
        mask: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_mask_selection`."""
        return await self._read(select.mask_selection(mask, self.shape), out, fields, prototype)

    @property
    def oindex(self) -> AsyncOIndex:
        """`await a.oindex.getitem(...)` selects along each axis on its own."""
        return AsyncOIndex(self)

    @property
    def vindex(self) -> AsyncVIndex:
        """`await a.vindex.getitem(...)` selects points, by coordinates or by a mask."""
        return AsyncVIndex(self)

    # Metadata

    async def resize(self, new_shape: ShapeLike, delete_outside_chunks: bool = True) -> None:
        """Change the shape. New elements hold the fill value.

        Args:
            new_shape: The new length of each axis. ValueError if the number of axes differs.
            delete_outside_chunks: If False, only the metadata is changed, so values that were cut off
                can come back.
        """
        shape = self.metadata.update_shape(parse_shapelike(new_shape)).shape
        await array_shape.resize(self._engine, shape, delete_outside_chunks, self._adopt)

    async def append(self, data: Any, axis: int = 0) -> Shape:
        """Add `data` at the end of an axis, after whatever others have appended, and return the new shape.

        Raises ValueError if the other axes do not match, or a value does not fit the type. A failed append
        leaves the array as it was.
        """
        if not -self.ndim <= axis < self.ndim:
            raise ValueError(f"Cannot append along axis {axis} of an array with {self.ndim} axes.")
        engine = self._engine
        grown = await array_shape.append(engine, data, axis % self.ndim)
        # Appends that share this handle can finish out of order.
        if self.shape == engine.metadata.shape or self.shape < grown.metadata.shape:
            self._adopt(grown)
        return grown.metadata.shape

    def writer(self, *, max_mem: int | str = DEFAULT_MAX_MEM) -> AsyncWriter:
        """See `Array.writer`. Use it in `async with`."""
        return AsyncWriter(self, max_mem)

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes, as this handle last saw them."""
        return self.metadata.attributes

    async def _change_attributes(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        def check(document: dict[str, Any] | None) -> None:
            if document is not None or self._was_stored:
                freshness.same_array(self.store_path, self.metadata, document)

        if self.metadata.zarr_format == 3 and self.store.traits.blocking is None:
            # The update reads the very document that tells whether the handle is stale.
            attributes = await change_attributes(self.store_path, self.metadata, change, check)
        else:
            # With direct access, checking first is cheap. Taking the lock first would make a folder for a
            # removed array.
            self.store._check_writable()
            await self._engine.check(must_be_present=True)
            attributes = await change_attributes(self.store_path, self.metadata, change)
        self.metadata = self.metadata.update_attributes(attributes)  # type: ignore[assignment]
        await update_consolidated(self.store_path, zarr_format=self.metadata.zarr_format)

    async def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Set these attributes and keep the other stored ones. Raises TypeError for what is not JSON."""
        await self._change_attributes(lambda stored: {**stored, **new_attributes})
        return self

    # What is stored

    async def _stored_shards(self) -> list[Shape]:
        counts = self.shard_grid_shape
        places = [place async for place, _ in self._engine.stored_objects()]
        return sorted(place for place in places if all(i < count for i, count in zip(place, counts)))

    async def chunks_initialized(self) -> tuple[str, ...]:
        """The keys of the stored shards (or chunks), relative to the array, from one listing."""
        places = await self._stored_shards()
        key, skip = self._engine.layout().key, len(self.path) + bool(self.path)
        return tuple(key(place)[skip:] for place in places)

    async def nshards_initialized(self) -> int:
        """The number of stored shards, from one listing."""
        return len(await self._stored_shards())

    _nshards_initialized = nshards_initialized

    async def nchunks_initialized(self) -> int:
        """The number of stored chunks, from one listing. A stored shard counts as full."""
        places = await self._stored_shards()
        if getattr(self.metadata, "sharding_codec", None) is None:
            return len(places)
        axes = list(zip(self._chunk_grid.dimensions, self.chunks))
        return sum(
            math.prod(d.chunk_size(i) // inner for (d, inner), i in zip(axes, place)) for place in places
        )

    async def info_complete(self) -> ArrayInfo:
        """`info`, with the stored size, the compression ratio and which chunks are stored. Reads none."""
        return ArrayInfo(self, Stored(await self.nbytes_stored(), await self._stored_shards()))

    async def nbytes_stored(self) -> int:
        """The size of all that is stored for the array, with its metadata."""
        return await self.store.getsize_prefix(self.path and f"{self.path}/")
