"""The part of CuPy that the library uses, on NumPy, with two devices. It is as awkward as CUDA may be.

An array never becomes a NumPy array by itself. New memory holds junk. Work waits on its stream until that
is synchronised, and a copy reads its source only then. The current device and stream belong to a thread.
"""

import collections
import math
import threading
from types import SimpleNamespace

import numpy as np

Transfer = collections.namedtuple("Transfer", "direction nbytes pinned stream")

_lock = threading.RLock()
machine = SimpleNamespace()


class _Current(threading.local):
    def __init__(self):
        self.devices, self.streams, self.used = [0], ([], []), [None, None]


_current = _Current()


def reset():
    """Start again with an idle machine. Tests read its lists, and may lower `devices` and `free`."""
    vars(machine).update(transfers=[], pinned=[], streams=[], arrays={}, devices=2, free=1 << 30)
    machine.null_streams = [Stream(device_id=number) for number in range(2)]
    return machine


def unfinished():
    return sum(len(stream.pending) for stream in machine.streams)


class Device:
    def __init__(self, device=None):
        self.id = _current.devices[-1] if device is None else device

    def __enter__(self):
        _current.devices.append(self.id)
        return self

    def __exit__(self, *_):
        _current.devices.pop()

    def synchronize(self):
        for stream in machine.streams:
            if stream.device_id == self.id:
                stream.synchronize()


class Stream:
    def __init__(self, non_blocking=False, device_id=None):
        self.device_id, self.pending, self.finished = Device(device_id).id, collections.deque(), 0
        machine.streams.append(self)
        self.ptr = id(self)

    def __enter__(self):
        _check_current(self.device_id)
        _current.streams[self.device_id].append(self)
        return self.use()

    def __exit__(self, *_):
        # As in CuPy, the stream of the enclosing block comes back, whichever `use` has chosen.
        stack = _current.streams[self.device_id]
        stack.pop()
        _current.used[self.device_id] = stack[-1] if stack else None

    def use(self):
        _check_current(self.device_id)
        _current.used[self.device_id] = None if self in machine.null_streams else self
        return self

    def _run_until(self, count):
        with _lock:
            while self.finished < count:
                self.pending.popleft()()
                self.finished += 1

    def record(self):
        _check_current(self.device_id)
        with _lock:
            count = self.finished + len(self.pending)
        return SimpleNamespace(synchronize=lambda: self._run_until(count))

    def synchronize(self):
        with _lock:
            self._run_until(self.finished + len(self.pending))


def get_current_stream(device_id=None):
    number = Device(device_id).id
    return _current.used[number] or machine.null_streams[number]


def _check_current(number):
    if Device().id != number:
        raise RuntimeError(f"This belongs to device {number}, but the current one is {Device().id}.")


class ndarray:
    def __init__(self, memory, device, stream):
        self._memory, self.device, self.allocated_on = memory, device, stream
        for name in ("shape", "ndim", "size", "dtype", "nbytes", "flags"):
            setattr(self, name, getattr(memory, name))

    def __len__(self):
        return len(self._memory)

    def __array__(self, *_, **__):
        raise TypeError("A device array does not become a NumPy array by itself.")

    @property
    def __cuda_array_interface__(self):
        address = self._memory.ctypes.data if self.size else 0
        machine.arrays[address] = self
        return {**self._memory.__array_interface__, "data": (address, False)}

    def __dlpack__(self, **_):
        return self

    def __dlpack_device__(self):
        return 2, self.device.id

    def _like(self, memory):
        return ndarray(memory, self.device, self.allocated_on)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self._like(self._memory[key if ... in key else (*key, ...)])

    def reshape(self, *shape):
        view = self._memory.reshape(*shape)
        assert not view.size or np.shares_memory(view, self._memory), "a reshape made a copy"
        return self._like(view)

    def view(self, dtype):
        return self._like(self._memory.view(dtype))

    def __setitem__(self, key, value):
        _check_current(self.device.id)
        if not (isinstance(value, ndarray) or np.isscalar(value)):
            raise TypeError("Host values cannot be assigned to a device array.")
        get_current_stream().pending.append(
            lambda: self._memory.__setitem__(key, getattr(value, "_memory", value))
        )

    def fill(self, value):
        self[...] = value

    def set(self, arr, stream=None):
        assert isinstance(arr, np.ndarray) and (arr.shape, arr.dtype) == (self.shape, self.dtype)
        if not (self.flags.c_contiguous or self.flags.f_contiguous):
            raise RuntimeError("The array is not contiguous.")
        stream = stream or get_current_stream()
        assert stream.device_id == self.device.id
        pinned = any(np.shares_memory(arr, block) for block in machine.pinned)
        machine.transfers.append(Transfer("up", arr.nbytes, pinned, stream))
        stream.pending.append(lambda: np.copyto(self._memory, arr))

    def get(self, order="C"):
        stream = get_current_stream(self.device.id)
        machine.transfers.append(Transfer("down", self.nbytes, False, stream))
        stream.synchronize()
        return self._memory.copy(order)


def _junk(nbytes):
    return np.full(nbytes, 0x5A, np.uint8)


def empty(shape, dtype, order="C"):
    dtype = np.dtype(dtype)
    assert dtype.kind in "biufc" and dtype.isnative
    if (nbytes := math.prod(shape) * dtype.itemsize) > machine.free:
        raise MemoryError(f"No room for {nbytes} bytes.")
    return ndarray(_junk(nbytes).view(dtype).reshape(shape, order=order), Device(), get_current_stream())


def asarray(array):
    if isinstance(array, np.ndarray):
        copy = empty(array.shape, array.dtype)
        copy.set(array.copy())
        return copy
    if not isinstance(array, ndarray):
        address = array.__cuda_array_interface__["data"][0]
        array = machine.arrays[address]
    # CuPy would make a copy here, which is no use for `out`.
    _check_current(array.device.id)
    return array


def from_dlpack(array):
    return asarray(array.__dlpack__())


def concatenate(parts):
    joined, at = empty((sum(part.size for part in parts),), parts[0].dtype), 0
    for part in parts:
        joined[at : (at := at + part.size)] = part
    return joined


def _alloc_pinned_memory(nbytes):
    machine.pinned.append(block := _junk(nbytes))
    return block.data


def _device_count():
    if not machine.devices:
        raise RuntimeError("cudaErrorNoDevice")
    return machine.devices


cuda = SimpleNamespace(
    Device=Device,
    Stream=Stream,
    get_current_stream=get_current_stream,
    alloc_pinned_memory=_alloc_pinned_memory,
    runtime=SimpleNamespace(
        getDeviceCount=_device_count,
        pointerGetAttributes=lambda address: SimpleNamespace(device=machine.arrays[address].device.id),
    ),
)
