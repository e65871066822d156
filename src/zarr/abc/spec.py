"""What a codec is told about the chunk that it works on."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, Self, TypeAlias

from zarr.abc.buffer import BufferPrototype
from zarr.abc.dtype import ZDType
from zarr.settings import setting
from zarr.typedefs import MemoryOrder, Shape


@dataclasses.dataclass(frozen=True)
class ArrayConfig:
    """The settings of one array handle. They are not stored. Raises ValueError for a bad value."""

    order: MemoryOrder
    write_empty_chunks: bool
    read_missing_chunks: bool = True
    sharding_coalesce_max_gap_bytes: int = 1 << 20
    sharding_coalesce_max_bytes: int = 16 << 20

    def __post_init__(self) -> None:
        if self.order not in ("C", "F"):
            raise ValueError(f"order must be 'C' or 'F', got {self.order!r}.")
        for name in ("write_empty_chunks", "read_missing_chunks"):
            if getattr(self, name) not in (True, False):
                raise ValueError(f"{name} must be True or False, got {getattr(self, name)!r}.")
        for name in ("sharding_coalesce_max_gap_bytes", "sharding_coalesce_max_bytes"):
            if not isinstance(value := getattr(self, name), int) or value < 0:
                raise ValueError(f"{name} must be a number of bytes, got {value!r}.")

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The given values, and for the rest those of `zarr.config`. Raises TypeError for other keys."""
        names = cls.__dataclass_fields__
        if unknown := data.keys() - names:
            raise TypeError(f"Unknown array settings {sorted(unknown)}. The known ones are {list(names)}.")
        return cls(**{name: data[name] if name in data else setting("array", name) for name in names})

    def to_dict(self) -> dict[str, Any]:
        """The values by name."""
        return dataclasses.asdict(self)


ArrayConfigLike: TypeAlias = ArrayConfig | Mapping[str, Any]
_checked_once = functools.lru_cache(typed=True)(ArrayConfig)


def parse_array_config(data: ArrayConfigLike | None) -> ArrayConfig:
    """An ArrayConfig from what a user may pass as `config=`."""
    if data is None:
        return _checked_once(*[setting("array", name) for name in ArrayConfig.__dataclass_fields__])
    return data if isinstance(data, ArrayConfig) else ArrayConfig.from_dict(data)


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """One chunk: its full shape (at edges too), type and fill value, and how results are wanted."""

    shape: Shape
    dtype: ZDType[Any, Any]
    fill_value: Any
    config: ArrayConfig
    prototype: BufferPrototype

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def order(self) -> MemoryOrder:
        """The memory order wanted for results."""
        return self.config.order
