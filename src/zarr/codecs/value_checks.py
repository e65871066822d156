"""Which codecs can refuse values, so that a write must be tried out before any of its chunks is stored.

Such a codec sets `may_refuse_values`. If it `is_monotonic`, it keeps the order of real numbers and stores
every value between two that it stores. Then the extreme values of a write are enough to try.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.codec import ArrayBytesCodec, Codec
from zarr.abc.spec import ArraySpec
from zarr.codecs.bytes import BytesCodec
from zarr.codecs.chain import CodecChain, is_stock
from zarr.codecs.extremes import extremes
from zarr.codecs.sharding import ShardingCodec
from zarr.codecs.transpose import TransposeCodec
from zarr.runtime.scratch import Fresh


def may_refuse_values(codecs: Sequence[Codec]) -> bool:
    """Whether encoding can fail for some values of the array's own type. Shards are looked into."""
    return any(
        getattr(codec, "may_refuse_values", False) or may_refuse_values(getattr(codec, "codecs", ()))
        for codec in codecs
    )


def surely_take(codecs: Sequence[Any], spec: ArraySpec, values: NDArray[Any], with_fill: bool) -> bool:
    """Whether the extremes of some values, and of the fill value if asked, show that none will be refused."""
    while len(codecs) == 1 and is_stock(codecs[0], ShardingCodec):
        codecs = codecs[0].codecs
    codecs = [codec for codec in codecs if not is_stock(codec, TransposeCodec)]
    monotonic = [*itertools.takewhile(lambda codec: getattr(codec, "is_monotonic", False), codecs)]
    dtype = spec.dtype.to_native_dtype()
    if may_refuse_values(codecs[len(monotonic) :]) or dtype.kind != "f" or values.dtype != dtype:
        return False
    sample = np.append(extremes(values), np.full(int(with_fill), spec.fill_value or 0, dtype)).astype(dtype)
    serializer = [] if isinstance(monotonic[-1], ArrayBytesCodec) else [BytesCodec()]
    try:
        chain = CodecChain([*monotonic, *serializer], dataclasses.replace(spec, shape=sample.shape))
        chain.encode(sample[np.newaxis], True, Fresh())
    except ValueError:
        return False
    return True
