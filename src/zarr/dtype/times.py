"""Moments and durations."""

from __future__ import annotations

import datetime
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from zarr.dtype.common import OrderedType, check_count, is_integer, unwrap
from zarr.typedefs import JSON, ZarrFormat

_NAT = -(2**63)
_UNITS = ("Y", "M", "W", "D", "h", "m", "s", "ms", "us", "μs", "ns", "ps", "fs", "as", "generic")


@dataclass(frozen=True, kw_only=True)
class TimeType(OrderedType):
    """The base of the time types: a 64-bit count of ticks, whose smallest value is NaT, "not a time".

    Attributes:
        scale_factor: The number of units in a tick.
        unit: One of NumPy's time units, such as "s" or "ns".
    """

    _configuration_keys = ("unit", "scale_factor")
    _scalar_cls: ClassVar[Any]
    _python_cls: ClassVar[type]

    scale_factor: int = 1
    unit: str = "generic"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.unit not in _UNITS:
            raise ValueError(f"A time unit must be one of {list(_UNITS)}, got {self.unit!r}.")
        object.__setattr__(self, "unit", self.unit.replace("μ", "u"))
        object.__setattr__(self, "scale_factor", check_count("scale_factor", self.scale_factor, 2**31 - 1))

    def _make_native(self) -> np.dtype[Any]:
        tick = f"[{self.scale_factor}{self.unit}]"
        return np.dtype(f"{self._scalar_cls.__name__}{tick}")

    def _to_json_v2(self) -> Any:
        spelled = super()._to_json_v2()
        if self.unit == "generic" and self.scale_factor != 1:  # NumPy's own spelling leaves the factor out.
            spelled["name"] += f"[{self.scale_factor}generic]"
        return spelled

    @classmethod
    def _parameters_of(cls, dtype: np.dtype[Any]) -> dict[str, Any]:
        unit, scale_factor = np.datetime_data(dtype)
        return {**super()._parameters_of(dtype), "unit": unit, "scale_factor": scale_factor}

    def _from_ticks(self, ticks: int) -> Any:
        if not _NAT <= ticks < -_NAT:
            raise self._misfit(ticks, "it needs more than 64 bits")
        return np.array([ticks], "i8").view(self._native.newbyteorder("="))[0]

    def default_scalar(self) -> Any:
        return self._from_ticks(_NAT)

    def cast_scalar(self, data: object) -> Any:
        value = unwrap(data)
        if value is None or (isinstance(value, str) and value == "NaT"):
            return self._from_ticks(_NAT)
        if is_integer(value):
            return self._from_ticks(int(value))
        if not isinstance(value, (self._scalar_cls, self._python_cls, str)):
            raise self._wrong_kind(data, f"a {self._scalar_cls.__name__}, a count of ticks or 'NaT'")
        given = value if isinstance(value, self._scalar_cls) else self._scalar_cls(value)
        if np.isnat(given):
            return self._from_ticks(_NAT)
        # NumPy truncates, and may wrap around, in silence. Converting back shows both.
        wanted = self._native.newbyteorder("=")
        try:
            result = given.astype(wanted)
            exact = result.dtype == wanted and result.astype(given.dtype) == given
        except OverflowError:
            exact = False
        if not exact:
            raise self._misfit(data, "it is out of range, or falls between two ticks")
        return result

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        if not is_integer(data) and data != "NaT":
            raise self._wrong_kind(data, "an integer or 'NaT'")
        return self.cast_scalar(data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> int:
        return int(self.cast_scalar(data).view("i8"))


class DateTime64(TimeType):
    """A moment, counted in ticks from the start of 1970."""

    dtype_cls = np.dtypes.DateTime64DType
    _zarr_v3_name = "numpy.datetime64"
    _scalar_cls = np.datetime64
    _python_cls = datetime.date


class TimeDelta64(TimeType):
    """A duration, counted in ticks."""

    dtype_cls = np.dtypes.TimeDelta64DType
    _zarr_v3_name = "numpy.timedelta64"
    _scalar_cls = np.timedelta64
    _python_cls = datetime.timedelta
