"""The caller's side of a read: making the results, or checking those that were passed."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import BufferPrototype, NDBuffer
from zarr.buffer import cpu, cuda, gpu
from zarr.engine.engine import Engine
from zarr.engine.gpu import Staging, should_stage
from zarr.indexing.region import Region
from zarr.indexing.selection import Selection, as_one_selection, numpy_selection, split_fields
from zarr.indexing.slices import parse_slices
from zarr.runtime.driver import offload
from zarr.typedefs import MemoryOrder, Shape

Fields: TypeAlias = str | Sequence[str] | None

# So many selections that differ only in their integers are read as one, if each has at most so many bytes.
_FEWEST_MERGED, _LARGEST_MERGED = 16, 16 << 10


def dtype_of(dtype: np.dtype[Any], fields: Fields) -> np.dtype[Any]:
    """The packed struct of just these fields. Raises IndexError for a name that `dtype` lacks."""
    if fields is None or (isinstance(fields, list | tuple) and not fields):
        return dtype
    if not isinstance(fields, Iterable):
        raise IndexError(f"invalid 'fields' argument {fields!r}: pass a field's name, or a list of names")
    names = [fields] if isinstance(fields, str) else list(fields)
    if dtype.names is None:
        raise IndexError(f"invalid 'fields' argument {fields!r}: an array of {dtype} has no fields")
    if unknown := [name for name in names if name not in dtype.names]:
        raise IndexError(f"invalid 'fields' argument: {unknown} are not among {list(dtype.names)}")
    return np.dtype([(name, dtype[name]) for name in names])


def as_scalar(result: Any) -> Any:
    """The value in a 0-d NumPy array, or else `result`."""
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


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
    if (queue := _queue_for(target, prototype)) is None:
        return _read_to_host(engine, selection, prototype, order, target, fields)
    return _read_to_device(queue, engine, selection, prototype, order, target, fields)


def _queue_for(target: Any, prototype: BufferPrototype) -> cuda.Queue | None:
    """The queue of the GPU that a result goes to. None for the host."""
    if target is None:
        return cuda.Queue() if issubclass(prototype.nd_buffer, gpu.NDBuffer) else None
    return cuda.Queue(cuda.device_of(target)) if hasattr(target, "__cuda_array_interface__") else None


def _result_type(engine: Engine, selection: Selection, fields: Fields) -> tuple[Shape, np.dtype[Any]]:
    dtype = dtype_of(engine.dtype, fields)
    dtype = dtype[fields] if fields and isinstance(fields, str) else dtype
    return selection.shape + dtype.shape, dtype.base


def _check_out(target: Any, shape: Shape) -> None:
    if not hasattr(target, "shape"):
        raise TypeError(f"out must be an array or an NDBuffer, got {type(target).__name__}. Use np.empty.")
    if target.shape not in (shape, (math.prod(shape),)):
        raise ValueError(f"out has the shape {target.shape}, but the selection has {shape}.")


def _device_result(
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
    with queue.current():
        if target is None:
            return prototype.nd_buffer.empty(
                shape, dtype, order if selection.is_outer else "C"
            ).as_ndarray_like()
        view = cuda.writable(target)
        _check_out(view, shape)
        return view.reshape(shape)


async def _read_to_device(
    queue: cuda.Queue,
    engine: Engine,
    selection: Selection,
    prototype: BufferPrototype,
    order: MemoryOrder,
    target: Any,
    fields: Fields,
) -> Any:
    result = await offload(_device_result, queue, engine, selection, prototype, order, target, fields)
    if not fields and not engine.is_foreign and should_stage(selection, result.nbytes):
        await engine.read(selection.region, selection.align(result), cpu.buffer_prototype, Staging(queue))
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
    aligned, finish = _destination(engine, selection, prototype, order, target, fields)
    await engine.read(selection.region, aligned, prototype)
    return finish()


def _destination(
    engine: Engine,
    selection: Selection,
    prototype: BufferPrototype,
    order: MemoryOrder,
    target: Any,
    fields: Fields,
) -> tuple[NDArray[Any], Callable[[], Any]]:
    """A host array for the engine to fill, and a function that then gives the result."""
    dtype = dtype_of(engine.dtype, fields)
    if target is not None:
        _check_out(target, _result_type(engine, selection, fields)[0])
        # The C decoders would write to it all the same.
        if isinstance(target, np.ndarray) and not target.flags.writeable:
            raise ValueError("out is read-only. Pass an array that can be changed.")
        if isinstance(target, np.ndarray) and not fields and (target.dtype == dtype or not dtype.names):
            aligned = selection.align(np.asarray(target))
            if np.may_share_memory(aligned, target):
                return aligned, lambda: target

    host = cpu.host_prototype(prototype)
    buffer = host.nd_buffer.empty(selection.shape, dtype, order if selection.is_outer else "C")

    def finish() -> Any:
        result = buffer.as_ndarray_like()
        result = result[fields] if fields and isinstance(fields, str) else result
        if target is not None:
            target[...] = result.reshape(target.shape)
            return target
        return result if host is prototype else prototype.nd_buffer.from_numpy_array(result).as_ndarray_like()

    return selection.align(np.asarray(buffer.as_numpy_array())), finish


def read_selections(
    engine: Engine, keys: Sequence[Any], prototype: BufferPrototype, order: MemoryOrder, out: Any
) -> Coroutine[Any, Any, list[Any]]:
    """Like `read_selection` for several keys, each of which has its place in `out`, if that is given.

    An error that a key or its place causes is raised at once, and names its position.
    """
    out = out.as_ndarray_like() if isinstance(out, NDBuffer) else out
    if out is not None and len(out) != len(keys):
        raise ValueError(f"out has room for {len(out)} results, but there are {len(keys)} selections.")
    targets: list[tuple[Region, NDArray[Any]]] = []
    finishers: list[Callable[[], Any]] = []
    is_plain = out is None and prototype.nd_buffer is cpu.NDBuffer and not engine.dtype.shape
    shape = engine.metadata.shape
    merged = as_one_selection(keys, shape) if is_plain and len(keys) >= _FEWEST_MERGED else None
    if merged and math.prod(merged[0].shape) * engine.dtype.itemsize <= len(keys) * _LARGEST_MERGED:
        return _read_merged(engine, *merged, prototype, order)
    for position, key in enumerate(keys):
        if is_plain and shape and (slices := parse_slices(key, shape)) is not None:
            aligned = np.empty(slices.counts, engine.dtype, order)
            targets.append((slices.region, aligned))
            finishers.append(functools.partial(aligned.reshape, slices.shape, order=order))
            continue
        target = None if out is None else out[position, ...] if hasattr(out, "shape") else out[position]
        try:
            key, fields = split_fields(key)
            selection = numpy_selection(key, shape)
            if (queue := _queue_for(target, prototype)) is None:
                aligned, finish = _destination(engine, selection, prototype, order, target, fields)
            else:
                result = _device_result(queue, engine, selection, prototype, order, target, fields)
                aligned, on_host = _destination(engine, selection, cpu.buffer_prototype, order, None, fields)
                finish = functools.partial(_copy_to_device, queue, on_host, result)
        except (IndexError, TypeError, ValueError) as error:
            raise type(error)(f"Selection {position}: {error}") from None
        targets.append((selection.region, aligned))
        finishers.append(finish)

    async def read() -> list[Any]:
        await engine.read_many(targets, prototype)
        return await offload(lambda: [finish() for finish in finishers])

    return read()


async def _read_merged(
    engine: Engine, selection: Selection, axis: int, prototype: BufferPrototype, order: MemoryOrder
) -> list[Any]:
    rows = np.moveaxis(await _read_to_host(engine, selection, prototype, order, None, None), axis, 0)
    return await offload(lambda: [rows[at, ...].copy(order) for at in range(len(rows))])


def _copy_to_device(queue: cuda.Queue, on_host: Callable[[], NDArray[Any]], result: Any) -> Any:
    queue.copy(on_host(), result)
    return result
