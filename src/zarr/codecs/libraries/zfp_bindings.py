"""zfp through zfpy's own functions, where its wheel hides the C functions, as on Windows.

They have no expert mode, and read past the end of a stream that is cut short. So a stream is decoded twice,
followed once by zeros and once by ones: the results are equal only if nothing past its end mattered. One
without a header is also decoded without its end, to see that it is no longer than its field needs.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.codecs.libraries.streams import check_limit
from zarr.registry import require
from zarr.typedefs import BytesLike

LONGEST_HEADER = 24
_ARGUMENTS = {"fixed_accuracy": "tolerance", "fixed_rate": "rate", "fixed_precision": "precision"}


def import_zfpy() -> Any:
    """The zfpy module. Raises ImportError if it is not installed."""
    return require("zfpy", "codecs", "The zfp codec")


def count_blocks(shape: Sequence[int]) -> int:
    """zfp cuts a field into blocks of four values along each axis."""
    return math.prod(-(-length // 4) for length in shape)


def most_bytes_of_values(shape: Sequence[int]) -> int:
    """What a field's blocks can take without padding. An unsound stream may use all 64 bit planes."""
    return count_blocks(shape) * (9 * int(4 ** len(shape)) + 16)


def least_rate(values: NDArray[Any]) -> float:
    """A block needs a bit, and one of floats an exponent too. Given less, zfpy overruns its buffer."""
    bits = 1 + (np.finfo(values.dtype).nexp if values.dtype.kind == "f" else 0)
    return float(bits / 4**values.ndim)


def _arguments(values: NDArray[Any], mode: str, options: Sequence[float]) -> dict[str, float]:
    if mode == "expert":
        raise ImportError("zfp's expert mode needs a build of zfpy that exports the C functions of zfp 1.")
    if mode == "fixed_rate":
        # The C function raises the rate in the same way.
        return {"rate": max(options[0], least_rate(values))}
    return {_ARGUMENTS[mode]: options[0]} if options else {}


def encode(values: NDArray[Any], mode: str, options: Sequence[float]) -> BytesLike:
    """See `zfp.encode`."""
    data: bytes = import_zfpy().compress_numpy(
        values, write_header=False, **_arguments(values, mode, options)
    )
    return data


def decode(data: BytesLike, into: NDArray[Any], mode: str, options: Sequence[float]) -> NDArray[Any]:
    """See `zfp.decode`."""
    zfpy, arguments = import_zfpy(), _arguments(into, mode, options)
    decompress = functools.partial(
        zfpy._decompress,  # noqa: SLF001  (It is zfpy's documented function for a stream without a header.)
        ztype=zfpy.dtype_to_ztype(into.dtype),
        shape=into.shape,
        **arguments,
    )
    block_bits = int(arguments.get("rate", 0) * 4**into.ndim)
    into[...] = _decode_twice(decompress, data, into.shape, block_bits)
    # A sound stream is cut short without the most that its last block and the padding of a word can take.
    surplus = most_bytes_of_values((1,) * into.ndim) + block_bits // 8 + 8
    try:
        _decode_twice(decompress, data[: max(len(data) - surplus, 0)], into.shape, block_bits)
    except ValueError:
        return into
    raise ValueError("the zfp data is too long")


def decode_with_header(data: BytesLike, limit: int) -> NDArray[Any]:
    """See `zfp.decode_with_header`."""
    zfpy = import_zfpy()
    try:
        header = zfpy.header(bytes(data[:LONGEST_HEADER]).ljust(2 * LONGEST_HEADER, b"\0"))
    except (ValueError, KeyError):
        raise ValueError("the zfp header is damaged") from None
    shape = [header[axis] for axis in ("nx", "ny", "nz", "nw") if header[axis]]
    check_limit("zfp", math.prod(shape) * np.dtype(header["type"]).itemsize, limit)
    return _decode_twice(zfpy.decompress_numpy, data, shape, header["config"]["expert"]["minbits"])


def _decode_twice(
    decompress: Callable[[bytes], NDArray[Any]], data: BytesLike, shape: Sequence[int], block_bits: int
) -> NDArray[Any]:
    """The values, if each block takes at least `block_bits`. Raises ValueError if `data` is cut short."""
    if count_blocks(shape) * max(block_bits, 1) <= 8 * len(data):
        padding = most_bytes_of_values(shape) + 2 * LONGEST_HEADER
        values, check = (decompress(bytes(data) + byte * padding) for byte in (b"\0", b"\xff"))
        if values.tobytes() == check.tobytes():
            return values
    raise ValueError("the zfp data is cut short")
