"""The cast_value codec: https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/cast_value"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.spec import ArraySpec
from zarr.codecs.extensions.casting import ROUNDINGS, cast
from zarr.codecs.extensions.numbers import is_integer, parse_scalar, real_type
from zarr.codecs.host_array import HostFilter, flat_native
from zarr.codecs.options import Configured, choice, json_number
from zarr.dtype import parse_data_type
from zarr.typedefs import Shape

if TYPE_CHECKING:
    from zarr.dtype import ZDType


@dataclasses.dataclass(frozen=True)
class CastValue(Configured, HostFilter):
    """Stores each number as the nearest one of another integer or float type.

    Args:
        data_type: The type in which values are stored.
        rounding: "nearest-even", "nearest-away", "towards-zero", "towards-positive" or "towards-negative".
        out_of_range: "clamp", for integers also "wrap", or None to refuse such values with ValueError.
        scalar_map: Exceptions to those rules: under "encode" and "decode", a dict or a list of pairs.

    Raises TypeError or ValueError for a bad option.

    Specification: <https://github.com/zarr-developers/zarr-extensions/tree/main/codecs/cast_value>

    ```json
    {"name": "cast_value", "configuration": {"data_type": "uint8", "out_of_range": "clamp"}}
    ```
    """

    codec_name = "cast_value"
    may_refuse_values = True

    dtype: ZDType[Any, Any]
    rounding: str
    out_of_range: str | None
    scalar_map: dict[str, dict[Any, Any]] | None = dataclasses.field(hash=False)

    def __init__(
        self,
        *,
        data_type: Any,
        rounding: str = "nearest-even",
        out_of_range: str | None = None,
        scalar_map: Mapping[str, Any] | None = None,
    ) -> None:
        stored = real_type(self.codec_name, parse_data_type(data_type, zarr_format=3))
        if out_of_range is not None:
            allowed = ("clamp", "wrap") if is_integer(stored) else ("clamp",)
            out_of_range = choice("out_of_range", out_of_range, allowed)
        self._set(
            dtype=parse_data_type(stored, zarr_format=3),
            rounding=choice("rounding", rounding, ROUNDINGS),
            out_of_range=out_of_range,
            scalar_map=None if scalar_map is None else _parse_scalar_map(scalar_map),
        )

    @property
    def is_monotonic(self) -> bool:
        """See `zarr.codecs.value_checks`. A mapped number could hide that its neighbours do not fit."""
        keys = (self.scalar_map or {}).get("encode", {})
        return self.out_of_range != "wrap" and all(key in ("NaN", "Infinity", "-Infinity") for key in keys)

    def to_dict(self) -> dict[str, Any]:
        options: dict[str, Any] = {"data_type": self.dtype.to_json(zarr_format=3)}
        if self.rounding != "nearest-even":
            options["rounding"] = self.rounding
        if self.out_of_range is not None:
            options["out_of_range"] = self.out_of_range
        if self.scalar_map is not None:
            options["scalar_map"] = {way: list(pairs.items()) for way, pairs in self.scalar_map.items()}
        return {"name": self.codec_name, "configuration": options}

    def validate(self, *, shape: Shape, dtype: ZDType[Any, Any], chunk_grid: Any) -> None:
        real_type(self.codec_name, dtype)

    def resolve_metadata(self, chunk_spec: ArraySpec) -> ArraySpec:
        fill_value = np.full(1, chunk_spec.fill_value, real_type(self.codec_name, chunk_spec.dtype))
        try:
            encoded = self.encode_array(fill_value, chunk_spec)
            self.decode_array(encoded, chunk_spec)
        except ValueError as error:
            raise ValueError(f"cast_value cannot store the fill value {fill_value[0]}: {error}") from error
        return dataclasses.replace(chunk_spec, dtype=self.dtype, fill_value=encoded[0])

    def encode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        return self._convert(values, "encode", spec.dtype, self.dtype)

    def decode_array(self, values: NDArray[Any], spec: ArraySpec) -> NDArray[Any]:
        decoded = self._convert(values, "decode", self.dtype, spec.dtype)
        return decoded.astype(spec.dtype.to_native_dtype(), copy=False)

    def _convert(
        self, values: NDArray[Any], way: str, source: ZDType[Any, Any], target: ZDType[Any, Any]
    ) -> NDArray[Any]:
        flat, mapped = flat_native(values), []
        rest = flat
        for key, value in (self.scalar_map or {}).get(way, {}).items():
            old = parse_scalar("A key of scalar_map", key, source)
            where = flat != flat if old != old else flat == old
            mapped.append((where, parse_scalar("A value of scalar_map", value, target)))
            rest = np.where(where, np.ones((), flat.dtype), rest)  # Every type has a one.
        result = cast(rest, real_type(self.codec_name, target), self.rounding, self.out_of_range)
        for where, new in reversed(mapped):  # Of two keys for one value, the first holds.
            result[where] = new
        return result.reshape(values.shape)


def _parse_scalar_map(given: Mapping[str, Any]) -> dict[str, dict[Any, Any]]:
    if not isinstance(given, Mapping):
        raise TypeError(f"scalar_map must be a dict with 'encode' and 'decode', got {given!r}.")
    parsed: dict[str, dict[Any, Any]] = {}
    for way, pairs in given.items():
        mapping = parsed[choice("A key of scalar_map", way, ("encode", "decode"))] = {}
        for pair in pairs.items() if isinstance(pairs, Mapping) else pairs:
            if not isinstance(pair, list | tuple) or len(pair) != 2:
                raise ValueError(f"scalar_map holds pairs of an input and an output, not {pair!r}.")
            mapping.setdefault(*(json_number("An entry of scalar_map", number) for number in pair))
    return parsed
