"""One thread's memory for a stored and for a decoded chunk, with the decoder bound to it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.chain import CodecChain
from zarr.codecs.host import most_encoded
from zarr.runtime.addresses import pointer
from zarr.runtime.machine import CORES
from zarr.runtime.scratch import Fresh, Scratch

T = TypeVar("T")

# Setting one up is only worth saving for small chunks, and only for the arrays that were used last.
_LARGEST_KEPT, _MOST_ARRAYS_KEPT, _MOST_KEPT = 256 << 10, 8, 2 * CORES


class StepAsideError(Exception):
    """The store has begun to wait, too many files are open, or a stored chunk has an unforeseen size."""


class Workspace:
    """For a plain chain. An uncompressed chunk is decoded as soon as it is in `room`."""

    def __init__(self, chain: CodecChain, scratch: Scratch) -> None:
        self.room = scratch.take(most_encoded(chain.nbytes)).data
        self.decoded = self.room[: chain.nbytes] if chain.raw else scratch.take(chain.nbytes).data
        self.chunk: NDArray[Any] = np.ndarray(chain.shape, chain.dtype, self.decoded, 0, chain.strides)
        self.flat: NDArray[Any] = np.ndarray(chain.size, chain.dtype, self.decoded)
        self.address, self.decode = pointer(self.decoded), chain.bind_decoder(self.room)


_kept: dict[CodecChain, list[Workspace]] = {}


def in_workspace(chain: CodecChain, work: Callable[..., T], *args: Any) -> T:
    """`work(workspace, *args)`, with a workspace that nobody else is using."""
    if chain.nbytes > _LARGEST_KEPT:
        with Scratch() as scratch:
            return work(Workspace(chain, scratch), *args)
    if (spare := _kept.get(chain)) is None:
        if len(_kept) >= _MOST_ARRAYS_KEPT:
            _kept.clear()
        spare = _kept[chain] = []
    try:
        space = spare.pop()
    except IndexError:
        space = Workspace(chain, Fresh())
    result = work(space, *args)
    if len(spare) < _MOST_KEPT:
        spare.append(space)
    return result
