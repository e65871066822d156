"""The shapes of the JSON that names a data type, for annotations and for plug-ins to check against."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypeGuard

from typing_extensions import TypedDict

from zarr.typedefs import DTypeConfig_V2

DTypeSpec_V2: TypeAlias = DTypeConfig_V2[str | Sequence[Any], str | None]


class _TypestrJSON(TypedDict):
    name: str
    object_codec_id: None


class _FieldsJSON(TypedDict):
    name: Sequence[Sequence[Any]]
    object_codec_id: None


class _ObjectJSON(TypedDict):
    name: Literal["|O"]
    object_codec_id: str


class _ConfiguredJSON(TypedDict):
    name: str
    configuration: Mapping[str, Any]


DateTime64JSON_V2: TypeAlias = _TypestrJSON
FixedLengthUTF32JSON_V2: TypeAlias = _TypestrJSON
NullterminatedBytesJSON_V2: TypeAlias = _TypestrJSON
RawBytesJSON_V2: TypeAlias = _TypestrJSON
TimeDelta64JSON_V2: TypeAlias = _TypestrJSON
StructuredJSON_V2: TypeAlias = _FieldsJSON
VariableLengthBytesJSON_V2: TypeAlias = _ObjectJSON
VariableLengthUTF8JSON_V2: TypeAlias = _ObjectJSON

DateTime64JSON_V3: TypeAlias = _ConfiguredJSON
FixedLengthUTF32JSON_V3: TypeAlias = _ConfiguredJSON
NullTerminatedBytesJSON_V3: TypeAlias = _ConfiguredJSON
RawBytesJSON_V3: TypeAlias = _ConfiguredJSON
StructJSON_V3: TypeAlias = _ConfiguredJSON
StructuredJSON_V3: TypeAlias = _ConfiguredJSON
TimeDelta64JSON_V3: TypeAlias = _ConfiguredJSON


def check_dtype_spec_v2(data: object) -> TypeGuard[DTypeSpec_V2]:
    """Whether `data` is `{"name": <a string or a list of fields>, "object_codec_id": <a string or None>}`."""
    return (
        isinstance(data, Mapping)
        and data.keys() == {"name", "object_codec_id"}
        and _is_dtype_field(data["name"])
        and isinstance(data["object_codec_id"], str | None)
    )


def check_dtype_spec_no_object_codec_v2(data: object) -> TypeGuard[DTypeSpec_V2]:
    """Whether `data` passes `check_dtype_spec_v2` and names no object codec."""
    return check_dtype_spec_v2(data) and data["object_codec_id"] is None


def _is_dtype_field(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return isinstance(value, str)
    return all(
        isinstance(field, list | tuple)
        and len(field) in (2, 3)
        and isinstance(field[0], str)
        and _is_dtype_field(field[1])
        for field in value
    )


def format_3_name(data: object) -> object:
    """The name in a format 3 `data_type` field, which is a bare name or an object that has one."""
    return data.get("name") if isinstance(data, Mapping) else data
