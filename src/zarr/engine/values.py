"""The caller's side of a read or a write: making the result, and checking and casting what is assigned."""

from __future__ import annotations

import math
from collections.abc import Coroutine, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype, NDBuffer
from zarr.buffer import cpu, cuda, gpu
from zarr.dtype import ZDType
from zarr.engine import device
from zarr.engine.engine import Engine
from zarr.indexing.plan import plan
from zarr.indexing.region import Run
from zarr.indexing.selection import Selection
from zarr.runtime.driver import offload
from zarr.types import MemoryOrder, Shape

Fields: TypeAlias = str | Sequence[str] | None

# An array-like of more than this is read and written in pieces of about this size.
_STREAM_BYTES = 64 << 20
_NUMBERS = "biufc"


def _dtype_of(dtype: np.dtype[Any], fields: Fields) -> np.dtype[Any]:
    """The packed struct of just these fields."""
    if not fields:
        return dtype
    names = [fields] if isinstance(fields, str) else list(fields)
    if dtype.names is None:
        raise IndexError(f"invalid 'fields' argument {fields!r}: an array of {dtype} has no fields")
    if unknown := [name for name in names if name not in dtype.names]:
        raise IndexError(f"invalid 'fields' argument: {unknown} are not among {list(dtype.names)}")
    return np.dtype([(name, dtype[name]) for name in names])


def read_selection(
    engine: Engine,
    selection: Selection,
    prototype: BufferPrototype,
    order: MemoryOrder,
    out: NDBuffer | NDArray[Any] | None = None,
    fields: Fields = None,
) -> Coroutine[Any, Any, Any]:
    """The selected values: in `out`, or in a new array of the prototype's kind.

    Call it on the user's thread, whose current GPU and stream are noted. Await it on any.
    """
    target = out.as_ndarray_like() if isinstance(out, NDBuffer) else out
    if target is None:
        queue = cuda.Queue() if issubclass(prototype.nd_buffer, gpu.NDBuffer) else None
    else:
        queue = cuda.Queue(cuda.device_of(target)) if hasattr(target, "__cuda_array_interface__") else None
    if queue is None:
        return _read_to_host(engine, selection, prototype, order, target, fields)
    return _read_to_device(queue, engine, selection, prototype, order, target, fields)


def _result_type(engine: Engine, selection: Selection, fields: Fields) -> tuple[Shape, np.dtype[Any]]:
    dtype = _dtype_of(engine.dtype, fields)
    dtype = dtype[fields] if fields and isinstance(fields, str) else dtype
    return selection.shape + dtype.shape, dtype.base


def _check_out(target: Any, shape: Shape) -> None:
    if target.shape not in (shape, (math.prod(shape),)):
        raise ValueError(f"out has the shape {target.shape}, but the selection has {shape}.")


async def _read_to_device(
    queue: cuda.Queue,
    engine: Engine,
    selection: Selection,
    prototype: BufferPrototype,
    order: MemoryOrder,
    target: Any,
    fields: Fields,
) -> Any:
    shape, dtype = _result_type(engine, selection, fields)
    dtype = cuda.device_dtype(dtype)

    def make_result() -> Any:
        with queue.current():
            if target is None:
                layout = order if selection.is_outer else "C"
                return prototype.nd_buffer.empty(shape, dtype, layout).as_ndarray_like()
            view = cuda.writable(target)
            _check_out(view, shape)
            return view.reshape(shape)

    result = await offload(make_result)
    runs: Any = selection.region
    if not fields and device.should_stage(selection, result.nbytes):
        await device.read_staged(engine, runs, queue, selection.align(result))
    else:
        values = await _read_to_host(engine, selection, cpu.buffer_prototype, order, None, fields)
        await offload(queue.copy, values, result)
    return result if target is None else target


async def _read_to_host(
    engine: Engine,
    selection: Selection,
    prototype: BufferPrototype,
    order: MemoryOrder,
    target: Any,
    fields: Fields,
) -> Any:
    dtype = _dtype_of(engine.dtype, fields)
    if target is not None:
        _check_out(target, _result_type(engine, selection, fields)[0])
        # The C decoders would write to it all the same.
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise ValueError("out is read-only. Pass an array that can be changed.")
        if isinstance(target, np.ndarray) and not fields and (target.dtype == dtype or not dtype.names):
            aligned = selection.align(np.asarray(target))
            if np.may_share_memory(aligned, target):
                await engine.read(selection.region, aligned, prototype)
                return target

    host = cpu.host_prototype(prototype)
    order = order if order == "C" or selection.is_outer else "C"
    buffer = host.nd_buffer.empty(selection.shape, dtype, order)
    await engine.read(selection.region, selection.align(np.asarray(buffer.as_numpy_array())), prototype)
    result = (
        buffer.as_ndarray_like()[fields] if fields and isinstance(fields, str) else buffer.as_ndarray_like()
    )
    if target is not None:
        target[...] = result.reshape(target.shape)
        return target
    return result if host is prototype else prototype.nd_buffer.from_numpy_array(result).as_ndarray_like()


async def write_selection(
    engine: Engine, selection: Selection, value: Any, prototype: BufferPrototype, fields: Fields = None
) -> None:
    """Assign `value` as NumPy would. What NumPy would refuse is refused before anything is written."""
    if not fields and not isinstance(value, np.ndarray) and await _should_stream(engine, selection, value):
        await _stream(engine, selection, value, prototype)
        return
    shape = selection.shape
    if isinstance(value, np.generic) and engine.dtype.kind in _NUMBERS and selection.has_points:
        value = np.asarray(value)  # With an index array, NumPy casts its scalars without a range check.
    elif not fields and (given := _plain_shape(value, engine.dtype)) and selection.is_respelled_by(given):
        shape = given
    values = await prepare(value, shape, engine.metadata.dtype, fields)
    if shape != selection.shape:
        values = values.reshape(selection.shape)
    await engine.write(selection.region, selection.align(values), prototype)


def _plain_shape(value: Any, dtype: np.dtype[Any]) -> Shape | None:
    """The shape of an array, or of a list of single values. None if it takes a cast to tell."""
    if isinstance(value, list) and dtype.kind != "O" and all(map(np.isscalar, value[:1])):
        return (len(value),)
    return value.shape if isinstance(value, np.ndarray) else None


async def prepare(
    value: Any, shape: Shape, data_type: ZDType[Any, Any], fields: Fields = None
) -> NDArray[Any]:
    """`value` as a host array of `shape`, whose cast to the data type cannot fail any more."""
    dtype = _dtype_of(data_type.to_native_dtype(), fields)
    if isinstance(value, NDBuffer):
        value = await offload(value.as_numpy_array)
    elif is_lazy(value):
        value = await _load(value, ...)
    elif cuda.is_foreign(value):
        value = await offload(cuda.to_host, value)
    if fields and isinstance(fields, str):
        records = np.empty(shape, dtype)
        records[fields] = value
        return records
    if isinstance(value, np.ndarray) and _casts_safely(value.dtype, dtype) and not _is_one(value, shape):
        values = np.asarray(value)
    else:
        values = await offload(_cast, value, shape, dtype)
    if dtype.kind == "O" and getattr(data_type, "object_codec_id", None) == "vlen-bytes":
        for item in values.flat:
            if not isinstance(item, bytes | None):
                raise TypeError(f"An array of bytes cannot hold {item!r:.80}. Encode it first.")
    if values.shape == shape:
        return values
    extra = max(values.ndim - len(shape), 0)
    try:
        return np.broadcast_to(values.reshape(values.shape[extra:]), shape)
    except ValueError:
        raise ValueError(
            f"could not broadcast a value of shape {values.shape} into a selection of shape {shape}"
        ) from None


def _casts_safely(source: np.dtype[Any], dtype: np.dtype[Any]) -> bool:
    """Whether the cast never raises, and so can be left until each chunk is copied."""
    return source == dtype or (source.kind in _NUMBERS and dtype.kind in _NUMBERS)


def _is_one(value: Any, shape: Shape) -> bool:
    """Whether NumPy converts `value` as one number: with a range check, and to NaN if it is masked."""
    return isinstance(value, np.generic) or (not shape and hasattr(value, "mask") and np.ndim(value) == 0)


def _cast(value: Any, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O" and not (isinstance(value, np.ndarray) and shape):
        # Whether a list is one object or several depends on the shape that it is assigned to.
        values = np.empty(shape, dtype)
        values[... if shape else ()] = value
        return values
    if _is_one(value, shape):
        values = np.empty((), dtype)
        values[()] = value
        return values
    return np.asarray(value, dtype)


def is_lazy(value: Any) -> bool:
    """Whether `value` is an array-like that is read by indexing, as those of Zarr, dask and h5py are."""
    if hasattr(value, "store_path"):
        return True
    return isinstance(getattr(value, "dtype", None), np.dtype) and hasattr(value, "chunks")


async def _load(source: Any, key: Any) -> NDArray[Any]:
    source = getattr(source, "async_array", source)
    if hasattr(source, "store_path"):
        await source.store_path.ready()
        return np.asarray(await source.getitem(key, prototype=cpu.buffer_prototype))
    return await offload(lambda: np.asarray(source[key]))


async def _should_stream(engine: Engine, selection: Selection, value: Any) -> bool:
    if not (
        is_lazy(value)
        and tuple(value.shape) == selection.shape == selection.aligned_shape
        and math.prod(selection.shape) * engine.dtype.itemsize > _STREAM_BYTES
        and all(isinstance(part, Run) for part in selection.region)
        and not selection.flipped
        and _casts_safely(value.dtype, engine.dtype)
    ):
        return False
    if hasattr(value, "store_path") or not engine.store_path.store.supports_listing:
        return hasattr(value, "store_path")
    # Any other source may be a computation on this very array, which must not see its own results.
    async for _ in engine.stored_objects():
        return False
    return True


async def _stream(engine: Engine, selection: Selection, source: Any, prototype: BufferPrototype) -> None:
    dimensions = engine.metadata.grid.dimensions
    object_bytes = math.prod(d.chunk_size(0) for d in dimensions) * engine.dtype.itemsize
    for batch in plan(selection.region, dimensions).cut(max(_STREAM_BYTES // object_bytes, 1)):
        runs: list[Any] = [span.part for span in batch.spans]
        values = await _load(source, tuple(slice(run.at, run.at + run.size) for run in runs))
        values = await prepare(values, tuple(run.size for run in runs), engine.metadata.dtype)
        await engine.write(tuple(run._replace(at=0) for run in runs), values, prototype)
