"""The interface of numcodecs codecs, which format 2 uses."""

from __future__ import annotations

from typing import Any, Protocol, Self, TypeGuard


class Numcodec(Protocol):
    """A compressor or filter with the methods of `numcodecs.abc.Codec`."""

    codec_id: str

    def encode(self, buf: Any) -> Any:
        """Encode an array or bytes."""

    def decode(self, buf: Any, out: Any | None = None) -> Any:
        """Decode, into `out` if it is given."""

    def get_config(self) -> Any:
        """The JSON that describes this codec, with its `id`."""

    @classmethod
    def from_config(cls, config: Any) -> Self:
        """The codec that `config`, without its `id`, describes."""


def is_numcodec(value: object) -> TypeGuard[Numcodec]:
    """Whether `value` is an instance with the interface of a numcodecs codec."""
    return not isinstance(value, type) and all(
        hasattr(value, name) for name in ("codec_id", "encode", "decode", "get_config")
    )
