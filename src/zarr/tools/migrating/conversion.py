"""The format 3 metadata under which the chunks of a format 2 array read as they do now."""

from __future__ import annotations

from typing import Any

import numpy as np

from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec, Codec
from zarr.codecs._v2 import V2Codec
from zarr.codecs.bytes import BytesCodec
from zarr.codecs.convert import to_codec
from zarr.codecs.transpose import TransposeCodec
from zarr.metadata import ArrayV2Metadata, ArrayV3Metadata
from zarr.metadata.chunk_grids import RegularChunkGridMetadata
from zarr.metadata.documents import ZARR_JSON, dump_document, parse_document
from zarr.metadata.meaning import meaning_of, spelled, variable_of


def convert_array_metadata(metadata_v2: ArrayV2Metadata) -> ArrayV3Metadata:
    """The format 3 metadata for the same chunks under the same keys.

    Raises ValueError if format 3 cannot describe the data type or the codecs.
    """
    dtype, fill_value, variable = metadata_v2.dtype, metadata_v2.fill_value, variable_of(metadata_v2)
    try:
        converted = ArrayV3Metadata(
            shape=metadata_v2.shape,
            data_type=dtype,
            chunk_grid=RegularChunkGridMetadata(chunk_shape=metadata_v2.chunks),
            chunk_key_encoding=metadata_v2.chunk_key_encoding,
            fill_value=dtype.default_scalar() if fill_value is None else fill_value,
            codecs=_codecs(metadata_v2),
            attributes=spelled(variable.names, meaning_of(metadata_v2), metadata_v2, 3)["attributes"]
            if variable
            else metadata_v2.attributes,
            dimension_names=variable.names if variable and variable.names else None,
        )
        # What counts is what a reader makes of the file.
        return ArrayV3Metadata.from_dict(parse_document(dump_document(converted.to_dict()), ZARR_JSON))
    except TypeError as error:
        raise ValueError(str(error)) from error


def _codecs(metadata: ArrayV2Metadata) -> list[Codec]:
    if not isinstance(metadata.codec_chain[0], V2Codec):
        return list(metadata.codec_chain)
    steps = [*(metadata.filters or ()), *([] if metadata.compressor is None else [metadata.compressor])]
    codecs = [to_codec(step, metadata.dtype) for step in steps]
    if not any(isinstance(codec, ArrayBytesCodec) for codec in codecs):
        filters = sum(isinstance(codec, ArrayArrayCodec) for codec in codecs)
        stored: np.dtype[Any] = metadata.dtype.to_native_dtype()
        for step in steps[:filters]:
            stored = np.dtype(getattr(step, "astype", getattr(step, "encode_dtype", stored)))
        little, big = stored == stored.newbyteorder("<"), stored == stored.newbyteorder(">")
        if not (little or big):
            raise ValueError(f"format 3 cannot store {stored}, which mixes byte orders.")
        codecs.insert(filters, BytesCodec(endian="little" if little else "big"))
    if metadata.order == "F" and metadata.ndim > 1:
        codecs.insert(0, TransposeCodec(order=tuple(reversed(range(metadata.ndim)))))
    return codecs
