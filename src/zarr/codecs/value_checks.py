"""Finding out whether codecs take a chunk's values, before any chunk of a write is stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from zarr.abc.codec import Codec
from zarr.abc.spec import ArraySpec
from zarr.runtime.driver import sync


def may_refuse_values(codecs: Sequence[Codec]) -> bool:
    """Whether encoding can fail for some values of the array's own type. Shards are looked into."""
    return any(
        getattr(codec, "may_refuse_values", False) or may_refuse_values(getattr(codec, "codecs", ()))
        for codec in codecs
    )


def check_values(codecs: Sequence[Codec], chunk: NDArray[Any], spec: ArraySpec) -> None:
    """Raise what encoding one whole chunk would raise for its values. It blocks, and keeps nothing.

    The codecs after the last one that may refuse, which are mostly the compressors, do not run.
    """
    data: Any = spec.prototype.nd_buffer.from_numpy_array(chunk)
    for position, codec in enumerate(codecs):
        if data is None or not may_refuse_values(codecs[position:]):
            return
        if getattr(codec, "may_refuse_values", False):
            data = codec._encode_sync(data, spec)  # type: ignore[union-attr]
        else:
            (data,) = sync(codec.encode([(data, spec)]))
        spec = codec.resolve_metadata(spec)
