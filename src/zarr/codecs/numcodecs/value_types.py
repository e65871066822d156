"""Which values each of numcodecs' filters can take.

numcodecs views its input as whatever type a filter states, so a wrong one ruins the values in silence.
Only new arrays are checked: stored chunks are read as numcodecs reads them.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from zarr.abc.numcodec import Numcodec
from zarr.codecs.numcodecs.compressors import builtin_id
from zarr.typedefs import MemoryOrder, Shape

# The options that hold the types of the decoded and of the encoded values.
TYPE_OPTIONS = {
    "astype": ("decode_dtype", "encode_dtype"),
    **dict.fromkeys(("categorize", "delta", "fixedscaleoffset", "quantize"), ("dtype", "astype")),
}
# For each codec, the `dtype.kind` codes that survive a round trip. New arrays refuse others.
_KINDS = {
    "bitround": "f",
    "delta": "iufcm",
    "json2": "biufUOT",
    "msgpack2": "biufSUOT",
    "packbits": "b",
    "vlen-array": "O",
    "vlen-bytes": "SVO",
    "vlen-utf8": "UOT",
}


def stated_types(codec: Numcodec) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """The decoded and the encoded type of a filter that has both among its options."""
    decoded, encoded = TYPE_OPTIONS[codec.codec_id]
    return getattr(codec, decoded), getattr(codec, encoded)


def check_filters(codecs: Iterable[Numcodec], given: np.dtype[Any], *, swaps_bytes: bool = False) -> None:
    """Raise ValueError if values of the type `given` would not come back from these codecs.

    With `swaps_bytes`, each filter is handed its values in the byte order that it states.
    """
    for codec in codecs:
        name = builtin_id(codec) or ""
        seen, encoded = stated_types(codec) if name in TYPE_OPTIONS else (given, given)
        if swaps_bytes and not given.hasobject:
            seen, given = seen.newbyteorder("="), given.newbyteorder("=")
        # Differences of integers keep every bit, whatever the bits stand for.
        keeps_bits = name == "delta" and seen.kind in "iu" and encoded.itemsize >= seen.itemsize
        if given.hasobject != seen.hasobject or not (keeps_bits or _same_values(seen, given)):
            raise ValueError(f"The {name} filter is set up for {seen}, but is given {given}.")
        if not _takes(name, seen):
            raise ValueError(f"The {name} filter cannot store {seen}. Leave it out, or use another type.")
        if name == "vlen-array":
            check_row_type(codec)
        if name not in TYPE_OPTIONS and name != "bitround":
            return  # Bytes, or something unknown, go on from here.
        given = encoded


def check_row_type(codec: Any) -> None:
    """Raise ValueError unless the items of a vlen-array codec have a fixed size. Others cannot be read."""
    if codec.dtype.hasobject or not codec.dtype.itemsize:
        raise ValueError(
            f"The vlen-array codec needs items of a fixed length, such as 'U16', not {codec.dtype}. "
            "For rows of any text, use the json2 codec."
        )


def check_order(codecs: Iterable[Numcodec], chunk_shape: Shape, order: MemoryOrder) -> None:
    """Raise ValueError for imagecodecs in F order: it encodes by index, and readers assume memory order."""
    if order == "F" and sum(length > 1 for length in chunk_shape) > 1:
        for codec in codecs:
            if codec.codec_id.startswith("imagecodecs_"):
                raise ValueError(f"With order='F', {codec.codec_id} scrambles the values. Use order='C'.")


def _same_values(seen: np.dtype[Any], given: np.dtype[Any]) -> bool:
    are_ticks = given.kind in "mM" and seen == np.dtype(f"{given.byteorder}i8")
    return seen == given or are_ticks or given.hasobject


def _takes(name: str, dtype: np.dtype[Any]) -> bool:
    if name not in _KINDS:
        return True
    # bitround, and the delta filter's cumulative sum of timedelta64, assume native byte order.
    if not dtype.isnative and (name == "bitround" or dtype.kind == "m"):
        return False
    return dtype.kind in _KINDS[name] and dtype.names is None and dtype.type.__module__ != "ml_dtypes"
