"""The `sharding_indexed` codec: many chunks in one stored object.

https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/
"""

from __future__ import annotations

import dataclasses
import enum
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from zarr.abc.buffer import Buffer, NDBuffer
from zarr.abc.codec import (
    ArrayBytesCodec,
    ArrayBytesCodecPartialDecodeMixin,
    ArrayBytesCodecPartialEncodeMixin,
    Codec,
    CodecPipeline,
)
from zarr.abc.direct import BytesDraft, BytesSnapshot
from zarr.abc.metadata import parse_named_configuration
from zarr.abc.spec import ArraySpec
from zarr.abc.store import ByteGetter, ByteSetter, set_or_delete
from zarr.codecs.chain import DamageError, InnerGrid, codec_from_json, fit_codecs
from zarr.codecs.options import choice
from zarr.codecs.shard_format import ShardBuilder, ShardFormat, index_spec
from zarr.dtype import ZDType
from zarr.indexing.plan import plan
from zarr.indexing.region import box
from zarr.registry import get_pipeline_class
from zarr.runtime.scratch import Fresh
from zarr.settings import MAX_CHUNKS_PER_SHARD
from zarr.typedefs import Shape, ShapeLike

SubchunkWriteOrder: TypeAlias = Literal["morton", "unordered", "lexicographic", "colexicographic"]
_CodecLike: TypeAlias = Codec | Mapping[str, Any] | str
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}


class ShardingCodecIndexLocation(enum.StrEnum):
    """Where a shard's index is. Plain strings do as well."""

    start = "start"
    end = "end"


@dataclasses.dataclass(frozen=True)
class ShardingCodec(ArrayBytesCodec, ArrayBytesCodecPartialDecodeMixin, ArrayBytesCodecPartialEncodeMixin):
    """Stores a shard as inner chunks that can be read on their own, and an index.

    Args:
        chunk_shape: The shape of the inner chunks. It must divide the shard's.
        codecs: The codecs of the inner chunks.
        index_codecs: The codecs of the index. They must have a fixed size.
        index_location: "start" or "end".
        subchunk_write_order: The order of the chunks in a shard. It is not stored. "morton" and
            "colexicographic" build each shard in memory; the others stream it, changed chunks last.

    Raises:
        ValueError: An argument is none of these.

    Specification: <https://zarr-specs.readthedocs.io/en/latest/v3/codecs/sharding-indexed/index.html>

    ```json
    {
      "name": "sharding_indexed",
      "configuration": {
        "chunk_shape": [32, 32],
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
        "index_codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
        "index_location": "end"
      }
    }
    ```
    """

    chunk_shape: Shape
    codecs: tuple[Codec, ...]
    index_codecs: tuple[Codec, ...]
    index_location: Literal["start", "end"]
    subchunk_write_order: SubchunkWriteOrder = dataclasses.field(compare=False)

    def __init__(
        self,
        *,
        chunk_shape: ShapeLike,
        codecs: Iterable[_CodecLike] = (_LITTLE_ENDIAN,),
        index_codecs: Iterable[_CodecLike] = (_LITTLE_ENDIAN, "crc32c"),
        index_location: str = "end",
        subchunk_write_order: SubchunkWriteOrder = "morton",
    ) -> None:
        lengths = tuple(chunk_shape) if isinstance(chunk_shape, Iterable) else (chunk_shape,)
        if not all(hasattr(n, "__index__") and not isinstance(n, bool) and n > 0 for n in lengths):
            raise ValueError(f"The inner chunk_shape must have positive integers, got {chunk_shape!r}.")
        orders = get_args(SubchunkWriteOrder)
        self.__dict__.update(
            chunk_shape=tuple(map(operator.index, lengths)),
            codecs=tuple(map(codec_from_json, codecs)),
            index_codecs=tuple(map(codec_from_json, index_codecs)),
            index_location=choice("index_location", index_location, ("start", "end")),
            subchunk_write_order=choice("subchunk_write_order", subchunk_write_order, orders),
        )

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        _, configuration = parse_named_configuration(data, "sharding_indexed")
        return cls(**configuration, subchunk_write_order="lexicographic")

    def to_dict(self) -> dict[str, Any]:
        configuration = {
            "chunk_shape": self.chunk_shape,
            "codecs": tuple(codec.to_dict() for codec in self.codecs),
            "index_codecs": tuple(codec.to_dict() for codec in self.index_codecs),
            "index_location": self.index_location,
        }
        return {"name": "sharding_indexed", "configuration": configuration}

    @property
    def codec_pipeline(self) -> CodecPipeline:
        """A pipeline of the inner codecs."""
        return get_pipeline_class().from_codecs(self.codecs)

    def _counts(self, shard_shape: Shape) -> Shape:
        inner = self.chunk_shape
        if len(shard_shape) != len(inner) or any(outer % n for outer, n in zip(shard_shape, inner)):
            raise ValueError(f"The shard shape {shard_shape} must be divisible by the chunk shape {inner}.")
        counts = tuple(outer // n for outer, n in zip(shard_shape, inner))
        if math.prod(counts) > MAX_CHUNKS_PER_SHARD:
            raise ValueError(f"A shard of {counts} chunks is over the limit of {MAX_CHUNKS_PER_SHARD}.")
        return counts

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        def fit(codecs: Iterable[Codec], spec: ArraySpec) -> tuple[Codec, ...]:
            return fit_codecs(codecs, spec, spec.shape, InnerGrid(spec.shape))

        index = index_spec(self._counts(array_spec.shape), array_spec)
        inner = dataclasses.replace(array_spec, shape=self.chunk_shape)
        fitted = dataclasses.replace(
            self, codecs=fit(self.codecs, inner), index_codecs=fit(self.index_codecs, index)
        )
        fitted.format(array_spec)
        return fitted

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        if not hasattr(chunk_grid, "chunk_shapes"):
            self._counts(tuple(chunk_grid.chunk_shape))
            return
        axes = [
            {e} if isinstance(e, int) else {length for length, _ in e.runs} for e in chunk_grid.chunk_shapes
        ]
        self._counts(tuple(max(edges, default=0) for edges in axes))
        for edges, inner in zip(axes, self.chunk_shape):
            if uneven := sorted(edge for edge in edges if edge % inner):
                raise ValueError(f"The shard lengths {uneven} must be divisible by the chunk length {inner}.")

    def format(self, spec: ArraySpec) -> ShardFormat:
        """The layout of this codec's shards of one spec."""
        at_start = self.index_location == "start"
        return ShardFormat(
            spec, self.chunk_shape, self.codecs, self.index_codecs, at_start, self.subchunk_write_order
        )

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("The size of a shard depends on the values.")

    # The next two methods serve a shard that is inside another, or behind other codecs.

    def _decode_sync(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        format, shard = self.format(chunk_spec), BytesSnapshot(chunk_data.as_buffer_like())
        index, out = format.read_index(shard), np.empty(chunk_spec.shape, chunk_spec.dtype.to_native_dtype())
        try:
            extents = format.locate(index, list(range(format.count)))
            stack = format.chain.decode([extent and shard.read(*extent) for extent in extents], Fresh())
        except DamageError as damage:
            raise format.damage_in(damage.position, damage) from damage.__cause__
        plan(box([0] * out.ndim, out.shape), format.dimensions, out).gather(stack)
        return chunk_spec.prototype.nd_buffer.from_numpy_array(out)

    def _encode_sync(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        format, values, draft = self.format(chunk_spec), chunk_data.as_numpy_array(), BytesDraft(None)
        stack = format.chain.blank(format.count, Fresh())
        plan(box([0] * values.ndim, values.shape), format.dimensions, values).scatter(stack)
        encoded = format.chain.encode(stack, chunk_spec.config.write_empty_chunks, Fresh())
        builder = ShardBuilder(format, draft)
        builder.add([*range(format.count)], encoded)
        builder.finish()
        return chunk_spec.prototype.buffer.from_bytes(draft.value or b"")

    # The engine reads and changes parts of shards itself. The next two methods serve other pipelines.

    async def _decode_partial_single(
        self, byte_getter: ByteGetter, selection: Any, chunk_spec: ArraySpec
    ) -> NDBuffer | None:
        stored = await byte_getter.get(chunk_spec.prototype)
        return None if stored is None else self._decode_sync(stored, chunk_spec)[selection]

    async def _encode_partial_single(
        self, byte_setter: ByteSetter, chunk_array: NDBuffer, selection: Any, chunk_spec: ArraySpec
    ) -> None:
        stored = await byte_setter.get(chunk_spec.prototype)
        if stored is None:
            dtype = chunk_spec.dtype.to_native_dtype()
            create = chunk_spec.prototype.nd_buffer.create
            shard = create(shape=chunk_spec.shape, dtype=dtype, fill_value=chunk_spec.fill_value)
        else:
            shard = self._decode_sync(stored, chunk_spec)
        shard[selection] = chunk_array
        await set_or_delete(byte_setter, self._encode_sync(shard, chunk_spec))
