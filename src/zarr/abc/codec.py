"""The interfaces of codecs and of codec pipelines."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import (
    Any,
    ClassVar,
    Generic,
    Literal,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    runtime_checkable,
)

from typing_extensions import TypedDict

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.dtype import ZDType
from zarr.abc.metadata import Metadata
from zarr.abc.spec import ArraySpec
from zarr.abc.store import ByteGetter, ByteSetter, Store
from zarr.runtime.concurrent import map_concurrently
from zarr.typedefs import Shape

CodecInput = TypeVar("CodecInput", bound=NDBuffer | Buffer)
CodecOutput = TypeVar("CodecOutput", bound=NDBuffer | Buffer)
_Id = TypeVar("_Id", bound=str)


class CodecJSON_V2(TypedDict, Generic[_Id]):
    """A format 2 compressor or filter: an `id`, and whatever else the codec takes."""

    id: _Id


class GetResult(TypedDict):
    """What a pipeline found for one chunk."""

    status: Literal["present", "missing"]


@runtime_checkable
class SupportsSyncCodec(Protocol):
    """A codec that computes without an event loop, and so runs on the thread pool."""

    def _decode_sync(self, chunk_data: Any, chunk_spec: ArraySpec) -> Any: ...
    def _encode_sync(self, chunk_data: Any, chunk_spec: ArraySpec) -> Any: ...


class BaseCodec(Metadata, Generic[CodecInput, CodecOutput]):
    """A step between a chunk's values and its stored bytes. Subclass one of its three kinds.

    Implement `_decode_sync` and `_encode_sync`, or the async `_decode_single` and `_encode_single`.
    Input may be memory that is reused after the call: a codec must not keep it, or change it.
    """

    is_fixed_size: ClassVar[bool] = False

    @abstractmethod
    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        """The size of the output. Raises NotImplementedError if it depends on the values."""
        raise NotImplementedError

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        """The chunk as the next codec sees it."""
        return chunk_spec

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        """This codec, with the options filled in that follow from the array."""
        return self

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        """Raise ValueError if this codec cannot serve such an array."""

    async def _decode_single(self, chunk_data: CodecOutput, chunk_spec: ArraySpec) -> CodecInput:
        """Decode one chunk."""
        if not isinstance(self, SupportsSyncCodec):
            raise NotImplementedError(f"{type(self).__name__} cannot decode.")
        decoded: CodecInput = self._decode_sync(chunk_data, chunk_spec)
        return decoded

    async def _encode_single(self, chunk_data: CodecInput, chunk_spec: ArraySpec) -> CodecOutput | None:
        """Encode one chunk. None means that nothing is to be stored."""
        if not isinstance(self, SupportsSyncCodec):
            raise NotImplementedError(f"{type(self).__name__} cannot encode.")
        encoded: CodecOutput | None = self._encode_sync(chunk_data, chunk_spec)
        return encoded

    async def decode(
        self, chunks_and_specs: Iterable[tuple[CodecOutput | None, ArraySpec]]
    ) -> Iterable[CodecInput | None]:
        """Decode several chunks. None stays None."""
        return await _each_present(self._decode_single, chunks_and_specs)

    async def encode(
        self, chunks_and_specs: Iterable[tuple[CodecInput | None, ArraySpec]]
    ) -> Iterable[CodecOutput | None]:
        """Encode several chunks. None stays None."""
        return await _each_present(self._encode_single, chunks_and_specs)


async def _each_present(
    function: Callable[..., Awaitable[Any]], calls: Iterable[tuple[Any, ...]]
) -> list[Any]:
    async def call(arguments: tuple[Any, ...]) -> Any:
        return None if arguments[0] is None else await function(*arguments)

    return await map_concurrently(call, calls)


class ArrayArrayCodec(BaseCodec[NDBuffer, NDBuffer]):
    """A filter: from values to other values."""


class ArrayBytesCodec(BaseCodec[NDBuffer, Buffer]):
    """A serializer: from values to bytes."""


class BytesBytesCodec(BaseCodec[Buffer, Buffer]):
    """A compressor or a checksum: from bytes to other bytes."""


Codec: TypeAlias = ArrayArrayCodec | ArrayBytesCodec | BytesBytesCodec


class ArrayBytesCodecPartialDecodeMixin:
    """A serializer that can read part of a chunk without fetching all of it."""

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: Any, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        """The selected values, or None if the chunk is absent."""
        raise NotImplementedError

    async def decode_partial(
        self, batch_info: Iterable[tuple[ByteGetter, Any, ArraySpec]]
    ) -> Iterable[NDBuffer | None]:
        """Read parts of several chunks."""
        return await _each_present(self._decode_partial_single, batch_info)


class ArrayBytesCodecPartialEncodeMixin:
    """A serializer that can change part of a chunk without encoding all of it."""

    async def _encode_partial_single(
        self, byte_setter: ByteSetter, chunk_array: NDBuffer, selection: Any, chunk_spec: ArraySpec
    ) -> None:
        """Store `chunk_array` at `selection`."""
        raise NotImplementedError

    async def encode_partial(self, batch_info: Iterable[tuple[ByteSetter, NDBuffer, Any, ArraySpec]]) -> None:
        """Change parts of several chunks."""
        await _each_present(self._encode_partial_single, batch_info)


# One chunk's share of a call: where it is stored, its spec, the selection in it, the selection in
# the caller's array, and whether that is all of the chunk.
ChunkTask: TypeAlias = tuple[Any, ArraySpec, Any, Any, bool]


class CodecPipeline:
    """Moves chunks between a store and an array. The setting `codec_pipeline.path` chooses the class."""

    @classmethod
    @abstractmethod
    def from_codecs(cls, codecs: Iterable[Codec]) -> Self:
        """A pipeline for these codecs."""

    @classmethod
    def from_array_metadata_and_store(cls, array_metadata: Any, store: Store) -> Self:
        """A pipeline for one array. If this raises NotImplementedError, `from_codecs` is used."""
        raise NotImplementedError

    @abstractmethod
    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        """This pipeline, with the options filled in that follow from the array."""

    @property
    @abstractmethod
    def supports_partial_decode(self) -> bool:
        """Whether part of a chunk can be read on its own."""

    @property
    @abstractmethod
    def supports_partial_encode(self) -> bool:
        """Whether part of a chunk can be changed on its own."""

    @abstractmethod
    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        """Raise ValueError if the codecs cannot serve such an array."""

    @abstractmethod
    def compute_encoded_size(self, byte_length: int, array_spec: ArraySpec) -> int:
        """The stored size of a chunk. Raises NotImplementedError if it depends on the values."""

    @abstractmethod
    async def decode(
        self, chunk_bytes_and_specs: Iterable[tuple[Buffer | None, ArraySpec]]
    ) -> Iterable[NDBuffer | None]:
        """Decode whole chunks."""

    @abstractmethod
    async def encode(
        self, chunk_arrays_and_specs: Iterable[tuple[NDBuffer | None, ArraySpec]]
    ) -> Iterable[Buffer | None]:
        """Encode whole chunks."""

    @abstractmethod
    async def read(
        self, batch_info: Iterable[ChunkTask], out: NDBuffer, drop_axes: Shape = ()
    ) -> tuple[GetResult, ...] | None:
        """Fetch and decode the chunks into `out`."""

    @abstractmethod
    async def write(self, batch_info: Iterable[ChunkTask], value: NDBuffer, drop_axes: Shape = ()) -> None:
        """Encode and store `value` in the chunks."""
