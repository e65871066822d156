"""What the codecs of a copy do to values: whether they take them, change them, and can be read elsewhere."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import zarr.codecs
from zarr.abc.codec import Codec
from zarr.codecs.casts import always_fits, number_kind
from zarr.codecs.chain import CodecChain
from zarr.codecs.sharding import ShardingCodec
from zarr.dtype import Float64
from zarr.errors import UnknownCodecError
from zarr.metadata import ArrayMetadata
from zarr.metadata.array import fitting_spec
from zarr.runtime.scratch import Scratch
from zarr.typedefs import Shape

CODEC_ARGUMENTS = ("filters", "serializer", "compressors", "compressor", "codecs")
# The codecs that the specification of format 3 itself lists, and zstd.
_PORTABLE = {"blosc", "bytes", "crc32c", "gzip", "sharding_indexed", "transpose", "zstd"}
_LOSSY = {"bitround", "cast_value", "fixedscaleoffset", "quantize", "scale_offset"}
# Codecs are tried on a chunk with sides of this length, if they take it.
_TRIAL_SIDE = 4


def given_codecs(changes: Mapping[str, Any]) -> list[Codec | None]:
    """The codecs among arguments of `create_array`. None stands for one that only format 2 has."""
    codecs: list[Codec | None] = []
    for argument in (changes.get(name) for name in CODEC_ARGUMENTS):
        for value in argument if isinstance(argument, list | tuple) else [argument]:
            if value is not None and not (isinstance(value, str) and value in ("auto", "keep", "tuned")):
                try:
                    codecs += _unnested([zarr.codecs.convert.to_codec(value, Float64())])
                except UnknownCodecError:
                    codecs.append(None)
    return codecs


def _unnested(codecs: Iterable[Codec]) -> Iterator[Codec]:
    for codec in codecs:
        yield codec
        yield from _unnested(codec.codecs if isinstance(codec, ShardingCodec) else ())


def _name_and_options(codec: Codec | None) -> tuple[str, Mapping[str, Any]]:
    described: Any = {"name": ""} if codec is None else codec.to_dict()
    return described["name"].removeprefix("numcodecs."), described.get("configuration", {})


def is_foreign(codec: Codec | None) -> bool:
    """Whether a codec is another package's, so that nothing is known about it."""
    return not type(codec).__module__.startswith("zarr.")


def is_portable(codecs: Iterable[Codec]) -> bool:
    """Whether other readers of format 3 have all these codecs."""
    return all(codec.to_dict()["name"] in _PORTABLE for codec in _unnested(codecs))


def is_lossy(codec: Codec | None) -> bool:
    """Whether a codec is known to round values."""
    name, options = _name_and_options(codec)
    match name:
        case "astype":
            return not always_fits(
                np.dtype(options.get("decode_dtype", "f8")), np.dtype(options["encode_dtype"])
            )
        case "packbits":
            return bool(options.get("first_bit"))
        case "zfp":
            return bool(options["mode"] != "reversible")
        case "zfpy":
            return any(options.get(option, -1) >= 0 for option in ("tolerance", "rate", "precision"))
    return name in _LOSSY


def try_codecs(metadata: ArrayMetadata, markers: NDArray[Any], given: Iterable[Codec | None]) -> None:
    """Raise ValueError unless the codecs take the array's type, and give back its markers of missing data."""
    if 0 in metadata.shape:
        return
    trial, dtype = _Trial(metadata), metadata.dtype.to_native_dtype()
    try:
        trial.find_a_chunk()
    except ValueError as error:
        raise ValueError(f"Its codecs cannot store {dtype}: {error}. Choose other codecs for it.") from error
    # zfp rounds whole blocks, so no trial tells what becomes of a marker beside other values.
    by_blocks = any(is_lossy(codec) and "zfp" in _name_and_options(codec)[0] for codec in given)
    # The codecs that do not keep NaN refuse it.
    for marker in markers[markers == markers]:
        outcome = "change it, and the values beside it" if by_blocks else trial.harm_to(marker)
        if outcome is not None:
            raise ValueError(
                f"The value {marker!s} marks missing data, and the codecs would {outcome}. "
                "Choose codecs that keep it, or mark missing data with NaN."
            )


class _Trial:
    """Encodes and decodes chunks in memory, as an array would."""

    def __init__(self, metadata: ArrayMetadata) -> None:
        sharding = getattr(metadata, "sharding_codec", None)
        self._metadata, self._codecs = metadata, sharding.codecs if sharding else metadata.codec_chain
        sides = tuple(max(dimension.chunk_size(0), 1) for dimension in metadata.grid.dimensions)
        self._shape: Shape = sharding.chunk_shape if sharding else sides
        self._fill = metadata.dtype.default_scalar() if metadata.fill_value is None else metadata.fill_value

    def find_a_chunk(self) -> None:
        """Raise ValueError if no chunk can be stored. Some codecs refuse only certain values or shapes."""
        whole, values = self._shape, [self._fill]
        is_padded = any(length % side for length, side in zip(self._metadata.shape, whole))
        if number_kind(self._metadata.dtype.to_native_dtype()) and not is_padded:
            values += [0, 1]
        for shape in (tuple(min(side, _TRIAL_SIDE) for side in whole), whole):
            self._shape = shape
            for value in values:
                with contextlib.suppress(ValueError):
                    self._read_back(value)
                    return
        self._read_back(values[-1])

    def harm_to(self, value: Any) -> str | None:
        """What the codecs do to a value, in words. None if they give it back."""
        try:
            found = self._read_back(value)
        except ValueError:
            return "refuse it"
        return None if (found == value).all() else f"turn it into {found.flat[0]!s}"

    def _read_back(self, value: Any) -> NDArray[Any]:
        """What becomes of a chunk that is full of a value. Raises ValueError, whatever a codec raises."""
        try:
            chain = CodecChain(self._codecs, fitting_spec(self._shape, self._metadata.dtype, self._fill))
            with Scratch() as scratch:
                stack = chain.blank(1, scratch)
                stack[...] = chain.absent_chunk if value is self._fill else value
                return chain.decode(chain.encode(stack, True, scratch), scratch).copy()
        except (ImportError, MemoryError):
            raise
        except Exception as error:
            raise ValueError(str(error).rstrip(".") or type(error).__name__) from error
