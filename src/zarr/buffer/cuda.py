"""The calls into CuPy, which is imported on first use.

CuPy's current device and stream belong to a thread, and a read moves between threads. So a `Queue`
notes them on the caller's thread, and makes them current for each step, never across an await.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zarr.registry import require

_TYPE_CODES = "?bhilqBHILQefdFD"
# DLPack's numbers for host memory, plain and pinned.
_DLPACK_HOST = (1, 3)
# CUDA's handle for the default stream of whichever thread uses it.
_PER_THREAD_STREAM = 2


def cupy() -> Any:
    """The CuPy module. Raises ImportError if it is not installed."""
    return require("cupy", "gpu", "GPU memory")


def device(number: int | None = None) -> Any:
    """A CuPy device, by default the current one. Raises RuntimeError if none works, or else ValueError."""
    cuda = cupy().cuda
    try:
        count = cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(
            f"CuPy finds no CUDA device that it can use: {error}. Check the driver with nvidia-smi, "
            "or stay in host memory with device='cpu'."
        ) from error
    if number is not None and not 0 <= number < count:
        raise ValueError(f"There is no CUDA device {number}. This process sees {count}, counted from 0.")
    return cuda.Device(number)


def device_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """`dtype` in the device's byte order. Raises TypeError unless it is a NumPy Boolean or number."""
    dtype = np.dtype(dtype)
    # Some types of ml_dtypes have the same character as one of NumPy's.
    if dtype.char not in _TYPE_CODES or dtype.type.__module__ != "numpy":
        raise TypeError(
            f"GPU memory holds only NumPy's Booleans and numbers, not {dtype}. "
            "Read these values with device='cpu', or one field of a struct at a time."
        )
    return dtype.newbyteorder("=")


@contextlib.contextmanager
def allocating() -> Iterator[None]:
    """Add the way out to CuPy's error for a full device."""
    try:
        yield
    except MemoryError as error:
        if not hasattr(error, "__notes__"):
            error.add_note("The GPU has too little free memory. Read less at a time, or use device='cpu'.")
        raise


class Queue:
    """Copies to a device, in order with the work on the stream that is current when it is made.

    Args:
        number: The device. By default the current one.
    """

    def __init__(self, number: int | None = None) -> None:
        self._number: int = device(number).id
        self._stream = cupy().cuda.get_current_stream(self._number)
        if self._stream.ptr == _PER_THREAD_STREAM:
            # Copies from other threads would not queue up behind this thread's work.
            with self.current():
                self._stream.synchronize()

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the device and the stream current. CuPy reuses freed memory on the stream that got it."""
        with cupy().cuda.Device(self._number), allocating():
            # Not `with stream`, whose end forgets a stream that was chosen by `use()`.
            previous = cupy().cuda.get_current_stream()
            try:
                self._stream.use()
                yield
            finally:
                previous.use()

    def pinned(self, nbytes: int) -> NDArray[np.uint8]:
        """Host memory that the device copies from while the host goes on. CuPy keeps a pool of it."""
        with self.current():
            return np.frombuffer(cupy().cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)

    def start_copy(self, values: NDArray[Any], window: Any) -> Any:
        """Start one transfer of contiguous `values` to a device array of their shape and type.

        CuPy does not hold on to `values`: keep them, unchanged, until the returned event is synchronised.
        """
        order = "C" if values.flags.c_contiguous else "F"
        with self.current():
            if window.flags.c_contiguous if order == "C" else window.flags.f_contiguous:
                window.set(values, self._stream)
            else:
                landing = cupy().empty(values.shape, values.dtype, order)
                landing.set(values, self._stream)
                window[...] = landing
            return self._stream.record()

    def copy(self, values: NDArray[Any], window: Any) -> None:
        """Copy `values` to a device array of their shape, cast to its type, and wait for that."""
        if values.size:
            values = np.asarray(values, window.dtype, "F" if values.flags.f_contiguous else "C")
            try:
                self.start_copy(values, window).synchronize()
            except BaseException:
                # The copy may have started, and the caller is about to let go of its source.
                with self.current():
                    self._stream.synchronize()
                raise


def is_cupy(value: Any) -> bool:
    """Whether `value` is a CuPy array. CuPy is not imported to find out."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_foreign(value: Any) -> bool:
    """Whether `value` is an array, but not NumPy's, that has DLPack or the CUDA array interface."""
    if isinstance(value, np.ndarray | np.generic):
        return False
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def device_of(array: Any) -> int:
    """The number of the device that holds an array with the CUDA array interface or DLPack."""
    if is_cupy(array):
        return int(array.device.id)
    if not hasattr(array, "__cuda_array_interface__"):
        return int(array.__dlpack_device__()[1])
    # An empty array has no address.
    address = array.__cuda_array_interface__["data"][0]
    return int(cupy().cuda.runtime.pointerGetAttributes(address).device if address else device().id)


def settled(array: Any) -> Any:
    """A CuPy array in the memory of any device array, once all work on its device is done.

    Which stream last wrote to an array cannot be told from it, so all are waited for.
    """
    # With another device current, `asarray` would give a copy.
    with device(device_of(array)) as holder:
        view = (cupy().asarray if hasattr(array, "__cuda_array_interface__") else cupy().from_dlpack)(array)
        holder.synchronize()
    return view


def writable(array: Any) -> Any:
    """A CuPy array in the memory of one with the CUDA array interface. ValueError if that is read-only."""
    if is_cupy(array):
        return array
    if array.__cuda_array_interface__["data"][1]:
        raise ValueError(f"out is a read-only {type(array).__name__}. Pass an array that can be changed.")
    return settled(array)


def to_host(array: Any) -> NDArray[Any]:
    """The values of an array that `is_foreign`. CuPy is needed only if it cannot give them up itself."""
    if hasattr(array, "__array__") and not is_cupy(array):
        # The device arrays of PyTorch refuse with a TypeError. Those of JAX and Numba copy themselves.
        with contextlib.suppress(TypeError):
            return np.asarray(array)
    if not hasattr(array, "__cuda_array_interface__") and array.__dlpack_device__()[0] in _DLPACK_HOST:
        return np.from_dlpack(array)
    view = settled(array)
    with device(view.device.id), allocating():
        values: NDArray[Any] = view.get(order="A")
    return values


def to_device(array: Any) -> Any:
    """A CuPy array as it is, another device array as a CuPy array, and host values as a copy."""
    if hasattr(array, "__cuda_array_interface__"):
        return array if is_cupy(array) else settled(array)
    values, queue = to_host(array) if is_foreign(array) else np.asarray(array), Queue()
    with queue.current():
        copy = cupy().empty(values.shape, device_dtype(values.dtype), "F" if values.flags.fnc else "C")
    queue.copy(values, copy)
    return copy
