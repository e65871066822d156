"""The reads and writes behind the methods of Array and AsyncArray.

The reads are plain functions that return the engine's coroutine. No `async def` may stand between that and a
blocking caller: see `read_selection`.
"""

from __future__ import annotations

from collections.abc import Coroutine, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype, NDBuffer, default_buffer_prototype
from zarr.engine import gpu
from zarr.engine.engine import Handle
from zarr.engine.results import Fields, read_selection, read_selections
from zarr.engine.values import write_selection
from zarr.indexing.grid import ChunkGrid
from zarr.indexing.selection import Selection, numpy_selection, split_fields
from zarr.nodes.writing.streaming import can_stream, stream

if TYPE_CHECKING:
    from zarr.indexing.projections import Indexer
    from zarr.loading.read_ahead import ReadAhead
    from zarr.loading.readers import Reader

Out: TypeAlias = NDBuffer | NDArray[Any] | None


def read(
    array: Handle,
    selection: Selection,
    out: Out = None,
    fields: Fields = None,
    prototype: BufferPrototype | None = None,
) -> Coroutine[Any, Any, Any]:
    """The values at a checked selection."""
    engine, prototype = array.engine, prototype or default_buffer_prototype()
    return read_selection(engine, selection, prototype, engine.order, out, fields)


def read_key(
    array: Handle, key: Any, prototype: BufferPrototype | None = None, out: Out = None
) -> Coroutine[Any, Any, Any]:
    """The values at what NumPy takes between brackets."""
    key, fields = split_fields(key)
    return read(array, numpy_selection(key, array.metadata.shape), out, fields, prototype)


def read_on(array: Handle, device: Any, key: Any, out: Out) -> Coroutine[Any, Any, Any]:
    """Like `read_key`, to the memory of a device."""
    with gpu.chosen(device) as prototype:
        return read_key(array, key, prototype, out)


def read_many(array: Handle, keys: Iterable[Any], out: Any, device: Any) -> Coroutine[Any, Any, list[Any]]:
    """The values at each key. See `Array.read_many`."""
    with gpu.chosen(device) as prototype:
        prototype = prototype or default_buffer_prototype()
        return read_selections(array.engine, list(keys), prototype, array.engine.order, out)


def reader(array: Handle) -> Reader:
    """What reading ahead needs of an array."""
    from zarr.loading.readers import array_reader

    return array_reader(array.engine, ChunkGrid.of_decoded_chunks(array.metadata), array.engine.order)


def read_ahead(array: Handle, keys: Iterable[Any], max_mem: int | str, device: Any) -> ReadAhead:
    """The reads behind `Array.read_ahead`."""
    from zarr.loading.read_ahead import ReadAhead

    return ReadAhead(reader(array), keys, max_mem, device)


async def write(
    array: Handle,
    selection: Selection,
    value: Any,
    fields: Fields = None,
    prototype: BufferPrototype | None = None,
) -> None:
    """Assign `value` to a checked selection."""
    engine, prototype = array.engine, prototype or default_buffer_prototype()
    engine.store_path.store._check_writable()
    if fields is None and can_stream(engine, selection, value):
        await stream(engine, selection, value, prototype)
    else:
        await write_selection(engine, selection, value, prototype, fields)


async def read_indexer(
    array: Handle, indexer: Indexer, prototype: BufferPrototype, out: NDBuffer | None
) -> Any:
    """The values that an indexer selects, in `out` or a new array, by one `read_many`.

    Raises ValueError if `out` has another shape, and IndexError for a chunk outside the array.
    """
    if out is None:
        out = prototype.nd_buffer.empty(indexer.shape, array.engine.dtype, array.engine.order)
    result: Any = out.as_ndarray_like()
    if result.shape != indexer.shape:
        raise ValueError(f"out has the shape {result.shape}, but the selection has {indexer.shape}.")
    keys, places, views = [], [], []
    for coordinates, in_chunk, in_out, _ in indexer:
        if (chunk := array.metadata.grid[coordinates]) is None:
            raise IndexError(f"The array has no chunk at {coordinates}.")
        keys.append(tuple(_in_array(key, span) for key, span in zip(in_chunk, chunk.slices, strict=True)))
        places.append(in_out if isinstance(in_out, tuple) else (in_out,))
        is_view = not indexer.drop_axes and all(isinstance(key, slice) for key in places[-1])
        views.append(result[(*places[-1], ...)] if is_view else None)
    for place, view, values in zip(places, views, await read_many(array, keys, views, None)):
        if view is None:
            result[place] = values.squeeze(indexer.drop_axes)
    return result


def _in_array(key: Any, span: slice) -> Any:
    """A key along one axis of a chunk, as a key of the array in which the chunk covers `span`."""
    if isinstance(key, slice):
        start, stop, step = key.indices(span.stop - span.start)
        return slice(span.start + start, span.start + stop, step)
    indices = np.asarray(key)
    return span.start + (np.flatnonzero(indices) if indices.dtype == bool else indices.astype(np.intp))
