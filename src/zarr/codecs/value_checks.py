"""Which codecs can refuse values, so that a write must be tried out before any of its chunks is stored."""

from __future__ import annotations

from collections.abc import Sequence

from zarr.abc.codec import Codec


def may_refuse_values(codecs: Sequence[Codec]) -> bool:
    """Whether encoding can fail for some values of the array's own type. Shards are looked into."""
    return any(
        getattr(codec, "may_refuse_values", False) or may_refuse_values(getattr(codec, "codecs", ()))
        for codec in codecs
    )
