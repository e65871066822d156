"""An array, for callers that await."""

from __future__ import annotations

import dataclasses
import math
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Self

import numpy as np
from typing_extensions import TypeVar

from zarr.abc.buffer import BufferPrototype, NDBuffer
from zarr.abc.codec import CodecPipeline
from zarr.abc.spec import ArrayConfig, ArrayConfigLike, parse_array_config
from zarr.buffer import cpu
from zarr.display.info import ArrayInfo, Stored
from zarr.engine import freshness, old_values
from zarr.engine.changes import changes
from zarr.engine.engine import Engine
from zarr.engine.results import Fields, as_scalar
from zarr.errors import NodeTypeValidationError
from zarr.indexing import selection as select
from zarr.metadata import ArrayMetadata, GroupMetadata, parse_node, parse_shapelike
from zarr.nodes import array_io
from zarr.nodes.array_base import ArrayBase
from zarr.nodes.array_indexers import AsyncOIndex, AsyncVIndex
from zarr.nodes.array_io import Out
from zarr.nodes.hierarchy import stored
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.writer.writer import DEFAULT_MAX_MEM, AsyncWriter
from zarr.nodes.writing import array_shape
from zarr.registry import get_pipeline_class
from zarr.runtime.driver import offload, take_turns
from zarr.storage.path import StorePath
from zarr.storage.resolve import StoreLike, make_store_path
from zarr.typedefs import Shape, ShapeLike, ZarrFormat

if TYPE_CHECKING:
    from zarr.loading.ahead import Awaited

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
        self._opened_after, self._read_at = changes.last, 0.0
        self._reader = old_values.reader_of(store_path)

    def __dask_tokenize__(self) -> object:
        from dask.base import normalize_token

        # The place's name tells apart two arrays in memory that have equal values.
        return normalize_token((str(self.store_path), self.store_path, self.metadata, self.config))

    def __getstate__(self) -> dict[str, Any]:
        # Another process does not know what this one has removed, so a pickle carries that fact.
        removed = changes.was_removed_since(self.store_path, self._opened_after)
        return {**vars(self), "_cached_engine": None, "_opened_after": -removed, "_read_at": 0.0}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_reader": None} | state, _opened_after=state["_opened_after"] or changes.last)

    @classmethod
    async def open(
        cls, store: StoreLike, zarr_format: ZarrFormat | None = 3, *, config: ArrayConfigLike | None = None
    ) -> AsyncArray[Any]:
        """The array at the root of `store`. Raises ArrayNotFoundError if there is none."""
        store_path = await make_store_path(store)
        metadata: Any = await stored.read_array_metadata(store_path, zarr_format)
        return as_read(cls(metadata, store_path, config))

    @classmethod
    def from_dict(cls, store_path: StorePath, data: dict[str, Any]) -> Self:
        """An array with the metadata whose JSON is `data`. Nothing is read or stored."""
        array = cls(data, store_path)
        array._was_stored = False
        return array

    def with_config(self, config: ArrayConfigLike) -> Self:
        """Another handle, with the settings in `config` in place of this one's."""
        given = config.to_dict() if isinstance(config, ArrayConfig) else config
        array: Self = type(self)(self.metadata, self.store_path, {**self.config.to_dict(), **given})
        array._was_stored, array._pipeline_class = self._was_stored, self._pipeline_class
        array._opened_after, array._read_at, array._reader = self._opened_after, self._read_at, self._reader
        return array

    @property
    def _config(self) -> ArrayConfig:
        return self.config

    @property
    def engine(self) -> Engine:
        """For the library's other layers, and not for users: reads and writes by the present metadata."""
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
        return self.engine.pipeline

    def _adopt(self, engine: Engine) -> None:
        self.metadata = engine.metadata  # type: ignore[assignment]

    # Values

    async def getitem(self, selection: Any, *, prototype: BufferPrototype | None = None) -> Any:
        """The values at any selection that NumPy takes, in the memory that `prototype` stands for."""
        small_calls, result = self.engine.small_calls, None
        if small_calls and prototype is None and cpu.is_default() and self.store.traits.blocking is not None:
            if small_calls.is_brief(selection):
                await take_turns()
                result = small_calls.read(selection)
            else:
                result = await offload(small_calls.read, selection)
        return as_scalar(await array_io.read_key(self, selection, prototype) if result is None else result)

    async def read(self, selection: Any = ..., *, device: Any = None, out: Out = None) -> Any:
        """See `Array.read`."""
        return as_scalar(await array_io.read_on(self, device, selection, out))

    async def read_many(self, selections: Iterable[Any], out: Any = None, *, device: Any = None) -> Any:
        """See `Array.read_many`."""
        results = await array_io.read_many(self, selections, out, device)
        return list(map(as_scalar, results)) if out is None else out

    def read_ahead(
        self, selections: Iterable[Any], max_mem: int | str = "256MiB", *, device: Any = None
    ) -> Awaited:
        """See `Array.read_ahead`. This one is for `async for`."""
        from zarr.loading.ahead import Awaited

        return Awaited(array_io.read_ahead(self, selections, max_mem, device).steps)

    async def _get_selection(
        self, indexer: Any, *, prototype: BufferPrototype, out: NDBuffer | None = None
    ) -> Any:
        """For packages that bring an indexer of their own, as annbatch does."""
        return await array_io.read_indexer(self, indexer, prototype, out)

    async def setitem(self, selection: Any, value: Any, prototype: BufferPrototype | None = None) -> None:
        """Assign `value` to any selection that NumPy takes, as NumPy does. ValueError if it does not fit."""
        engine = self.engine
        is_plain = type(value) is np.ndarray and value.dtype == engine.dtype and value.dtype.kind in "biufc"
        if is_plain and engine.small_calls and self.store.traits.blocking is not None:
            self.store._check_writable()
            if await offload(engine.small_calls.write, selection, value):
                return None
        key, fields = select.split_fields(selection)
        return await array_io.write(self, select.numpy_selection(key, self.shape), value, fields, prototype)

    async def get_orthogonal_selection(
        self,
        selection: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_orthogonal_selection`."""
        return await array_io.read(
            self, select.orthogonal_selection(selection, self.shape), out, fields, prototype
        )

    async def get_coordinate_selection(
        self,
        selection: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_coordinate_selection`."""
        return await array_io.read(
            self, select.coordinate_selection(selection, self.shape), out, fields, prototype
        )

    async def get_mask_selection(
        self,
        mask: Any,
        *,
        out: Out = None,
        fields: Fields = None,
        prototype: BufferPrototype | None = None,
    ) -> Any:
        """See `Array.get_mask_selection`."""
        return await array_io.read(self, select.mask_selection(mask, self.shape), out, fields, prototype)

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
        await array_shape.resize(self.engine, shape, delete_outside_chunks, self._adopt)

    async def append(self, data: Any, axis: int = 0) -> Shape:
        """Add `data` at the end of an axis, after whatever others have appended, and return the new shape.

        Raises ValueError if the other axes do not match, or a value does not fit the type. A failed append
        leaves the array as it was.
        """
        if not -self.ndim <= axis < self.ndim:
            raise ValueError(f"Cannot append along axis {axis} of an array with {self.ndim} axes.")
        engine = self.engine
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

    async def change_attributes(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        """See `Array.change_attributes`."""

        def check(document: dict[str, Any] | None) -> None:
            if document is not None or self._was_stored:
                freshness.same_array(self.store_path, self.metadata, document)

        if self.metadata.zarr_format == 3 and self.store.traits.blocking is None:
            # The update reads the very document that tells whether the handle is stale.
            attributes = await stored.change_attributes(self.store_path, self.metadata, change, check)
        else:
            # With direct access, checking first is cheap. Taking the lock first would make a folder for a
            # removed array.
            self.store._check_writable()
            await self.engine.check(must_be_present=True)
            attributes = await stored.change_attributes(self.store_path, self.metadata, change)
        self.metadata = self.metadata.update_attributes(attributes)  # type: ignore[assignment]
        await update_consolidated(self.store_path, zarr_format=self.metadata.zarr_format)

    async def update_attributes(self, new_attributes: Mapping[str, Any]) -> Self:
        """Set these attributes and keep the other stored ones. Raises TypeError for what is not JSON."""
        await self.change_attributes(lambda old: {**old, **new_attributes})
        return self

    # What is stored

    async def _stored_shards(self) -> list[Shape]:
        counts = self.shard_grid_shape
        places = [place async for place, _ in self.engine.stored_objects()]
        return sorted(place for place in places if all(i < count for i, count in zip(place, counts)))

    async def chunks_initialized(self) -> tuple[str, ...]:
        """The keys of the stored shards (or chunks), relative to the array, from one listing."""
        places = await self._stored_shards()
        key, skip = self.engine.layout().key, len(self.path) + bool(self.path)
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


def as_read(array: AsyncArray[M], copied_at: float | None = None) -> AsyncArray[M]:
    """Note that a new handle's metadata comes from its own file, or from a copy that was read at a time."""
    array._read_at = time.time() if copied_at is None else copied_at  # noqa: SLF001
    array._is_from_own_file = copied_at is None  # noqa: SLF001
    return array
