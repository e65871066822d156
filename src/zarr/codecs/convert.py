"""From whatever a user passes as a codec to what the array's format needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from zarr.abc.codec import ArrayArrayCodec, ArrayBytesCodec, BytesBytesCodec, Codec
from zarr.abc.metadata import parse_named_configuration
from zarr.abc.numcodec import Numcodec, is_numcodec
from zarr.codecs.blosc import BloscCodec
from zarr.codecs.numcodecs import NumcodecsCodec
from zarr.codecs.numcodecs.compressors import host_codec
from zarr.codecs.numcodecs.steps import refuse_pickle
from zarr.codecs.options import SHUFFLES
from zarr.errors import UnknownCodecError
from zarr.registry import get_codec_class, get_numcodec

if TYPE_CHECKING:
    from zarr.dtype import ZDType

_CODEC_KINDS = (ArrayArrayCodec, ArrayBytesCodec, BytesBytesCodec)

# The format 3 codecs that store the same bytes as the numcodecs codec of the same name and options.
_SAME_IN_BOTH = ("bitround", "crc32c", "gzip", "vlen-bytes", "vlen-utf8", "zstd")


def to_codec(value: object, dtype: ZDType[Any, Any]) -> Codec:
    """The format 3 codec for a codec of either format, its JSON, or its name.

    numcodecs' blosc, gzip, zstd, crc32c and variable-length codecs become those of the specification.
    Options that follow from the data type stay open, since a filter may yet change `dtype`.
    Raises TypeError if `value` is no codec, UnknownCodecError, and PickleCodecDisabledError.
    """
    if isinstance(value, _CODEC_KINDS):
        return value
    if (config := _format_2_config(value)) is None:
        name, options = _name_and_options(value)
        return _first_known([name, f"numcodecs.{name}"], options)
    refuse_pickle(config)
    name = config.pop("id")
    if name in ("blosc", "crc32c", "gzip", "zstd"):
        host = host_codec(value if is_numcodec(value) else get_numcodec({"id": name, **config}))
        if host is not None and host.to_dict()["name"] == name:
            return host
    return _first_known([f"numcodecs.{name}", name], config)


def to_numcodec(value: object, dtype: ZDType[Any, Any]) -> Numcodec:
    """The format 2 codec for a codec of either format, its JSON, or its name.

    Raises TypeError if `value` is no codec, ValueError if format 2 has nothing like it,
    UnknownCodecError, and PickleCodecDisabledError.
    """
    config = _format_2_config(value)
    if config is None:
        try:
            config = _config_of(to_codec(value, dtype), dtype)
        except UnknownCodecError:
            name, options = _name_and_options(value)
            config = {"id": name.removeprefix("numcodecs."), **options}
    refuse_pickle(config)
    return value if is_numcodec(value) else get_numcodec(config)


def _format_2_config(value: object) -> dict[str, Any] | None:
    if isinstance(value, Mapping):
        return dict(value) if "id" in value else None
    return dict(value.get_config()) if is_numcodec(value) else None


def _name_and_options(value: object) -> tuple[str, dict[str, Any]]:
    if isinstance(value, str):
        return value, {}
    if not isinstance(value, Mapping):
        raise TypeError(f"Expected a codec, its JSON, or a name such as 'zstd'. Got {value!r}.")
    name, options = parse_named_configuration(value, require_configuration=False)
    return name, options or {}


def _first_known(names: list[str], options: dict[str, Any]) -> Codec:
    errors = {}
    for name in names:
        try:
            codec_class = get_codec_class(name)
        except UnknownCodecError as error:
            errors[name] = error
        else:
            return codec_class.from_dict({"name": name, "configuration": options})
    raise errors[min(names, key=len)]


def _config_of(codec: Codec, dtype: ZDType[Any, Any]) -> dict[str, Any]:
    if isinstance(codec, NumcodecsCodec):
        return codec.for_dtype(dtype).codec_config
    if isinstance(codec, BloscCodec):
        blosc = codec.for_item_size(getattr(dtype, "item_size", 1))
        options = {"cname": blosc.cname, "clevel": blosc.clevel, "blocksize": blosc.blocksize}
        return {"id": "blosc", "shuffle": SHUFFLES.index(blosc.shuffle), **options}
    name, options = _name_and_options(codec.to_dict())
    if name not in _SAME_IN_BOTH and not name.startswith("numcodecs."):
        raise ValueError(f"Format 2 has no codec like {name!r}. Use zarr_format=3, or a numcodecs codec.")
    return {"id": name.removeprefix("numcodecs."), **options}
