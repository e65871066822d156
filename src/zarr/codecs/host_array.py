"""The bases of the built-in filters and serializers that work on NumPy arrays in host memory."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec
from zarr.abc.spec import ArraySpec
from zarr.typedefs import BytesLike


class HostFilter(ArrayArrayCodec):
    """An array-to-array codec. In both directions, `spec` describes the decoded side."""

    is_fixed_size: ClassVar[bool] = True

    @abstractmethod
    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        """The encoded form of `values`, which stay unchanged."""

    @abstractmethod
    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        """The decoded form of `values`, which stay unchanged."""

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        encoded = self.resolve_metadata(chunk_spec)
        return math.prod(encoded.shape) * int(encoded.dtype.to_native_dtype().itemsize)

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer | None:
        encoded = self.encode_array(chunk_data.as_numpy_array(), chunk_spec)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(encoded)

    def _decode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> NDBuffer:
        decoded = self.decode_array(chunk_data.as_numpy_array(), chunk_spec)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(decoded)


class HostSerializer(ArrayBytesCodec):
    """An array-to-bytes codec."""

    @abstractmethod
    def serialize(self, values: NDArray[Any], spec: ArraySpec) -> BytesLike:
        """The bytes that stand for `values`."""

    @abstractmethod
    def deserialize(self, data: memoryview, spec: ArraySpec) -> NDArray[Any]:
        """The chunk's values, in its shape or flat. Raises if `data` is damaged."""

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError(f"The output size of {type(self).__name__} depends on the values.")

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        return chunk_spec.prototype.buffer.from_bytes(self.serialize(chunk_data.as_numpy_array(), chunk_spec))

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        values = self.deserialize(chunk_data.as_buffer_like(), chunk_spec).reshape(chunk_spec.shape)
        # `astype` would copy between two instances of StringDType, though they are equal.
        if values.dtype != (dtype := chunk_spec.dtype.to_native_dtype()):
            if values.dtype.kind in "OT" and dtype.kind in "SUV":
                _check_lengths(values, dtype)
            values = values.astype(dtype)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(values)


def _check_lengths(strings: NDArray[Any], dtype: np.dtype[Any]) -> None:
    """NumPy would cut strings down to a fixed length in silence."""
    longest = max(map(len, strings.flat))
    if longest > dtype.itemsize // (4 if dtype.kind == "U" else 1):
        raise ValueError(f"a stored string has the length {longest}, too much for {dtype}")


def flat_native(values: NDArray[Any]) -> NDArray[Any]:
    """`values` as a contiguous 1-d array in the machine's byte order, copied only if need be."""
    dtype = values.dtype if values.dtype.isnative else values.dtype.newbyteorder("=")
    return np.ascontiguousarray(values, dtype).reshape(-1)


def raw_bytes(data: Any) -> memoryview:
    """The memory of an array or of any buffer, as flat bytes. A Fortran-ordered array keeps its order."""
    if not isinstance(data, np.ndarray):
        data = np.asarray(memoryview(data))
    if data.dtype.hasobject:
        raise TypeError("Python objects have no bytes of their own: an object codec must come first.")
    flat: NDArray[np.uint8] = data.ravel("A").view(np.uint8)
    return flat.data
