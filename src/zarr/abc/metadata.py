"""The base of everything that is written into metadata."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, Self


@dataclasses.dataclass(frozen=True)
class Metadata:
    """A frozen dataclass that converts to and from JSON."""

    def to_dict(self) -> dict[str, Any]:
        """The fields by name, with nested metadata converted too."""
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        return cls(**data)


def _plain(value: object) -> object:
    if isinstance(value, Metadata):
        return value.to_dict()
    return tuple(map(_plain, value)) if isinstance(value, tuple | list) else value


def parse_named_configuration(
    data: object, expected_name: str | None = None, *, require_configuration: bool = True
) -> tuple[str, Any]:
    """The name and configuration (a dict, or None) of a `{"name", "configuration"}` object.

    Raises TypeError if `data` has another form, and ValueError if the name is not `expected_name`
    or a required part is absent.
    """
    if not isinstance(data, Mapping):
        raise TypeError(f"Expected an object with a name and a configuration, got {data!r}.")
    name, configuration = data.get("name"), data.get("configuration")
    if not isinstance(name, str):
        raise ValueError(f"Expected a string under the key 'name' in {data!r}.")
    if expected_name is not None and name != expected_name:
        raise ValueError(f"Expected the name {expected_name!r}, got {name!r}.")
    if configuration is None:
        if require_configuration:
            raise ValueError(f"{name!r} needs the key 'configuration'.")
        return name, None
    if not isinstance(configuration, Mapping):
        raise TypeError(f"The configuration of {name!r} must be an object, got {configuration!r}.")
    return name, dict(configuration)
