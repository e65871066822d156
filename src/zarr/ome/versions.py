"""The two spellings of OME's attributes.

Version 0.4 is for format 2. Its keys are attributes of a group, and most hold a "version" of their own.
Version 0.5 is for format 3. It has the same keys, and one version, inside the attribute "ome".
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from zarr.typedefs import ZarrFormat

Attributes: TypeAlias = Mapping[str, Any]

FORMATS: dict[str, ZarrFormat] = {"0.4": 2, "0.5": 3}
# Version 0.4 asks for a folder for each axis of a level.
NESTED_KEYS = {"name": "v2", "separator": "/"}
_VERSIONED = ("multiscales", "image-label", "plate", "well")
_LAYOUT = "bioformats2raw.layout"


def ome_of(attributes: Attributes) -> dict[str, Any]:
    """OME's keys among a group's attributes, in either spelling, and without any version.

    In 0.4, "labels" and "series" are left out, since only other groups tell whether they are OME's.
    """
    if isinstance(ome := attributes.get("ome"), Mapping):
        return _with_version(ome, None) if ome.get("version") == "0.5" else {}
    keys = [
        key
        for key, listed in (("plate", "wells"), ("well", "images"))
        if _is_0_4(attributes.get(key), listed)
    ]
    images = attributes.get("multiscales")
    if isinstance(images, list) and images and all(_is_0_4(i, "datasets") and _has_axes(i) for i in images):
        keys += ["multiscales", "omero", "image-label"]
    return _with_version({key: attributes[key] for key in (*keys, _LAYOUT) if key in attributes}, None)


def _is_0_4(value: Any, listed: str) -> bool:
    return (
        isinstance(value, dict)
        and value.get("version", "0.4") == "0.4"
        and isinstance(value.get(listed), list)
    )


def _has_axes(image: Attributes) -> bool:
    """Earlier versions have only names, and other conventions use "multiscales" too."""
    return isinstance(axes := image.get("axes"), list) and all(isinstance(axis, dict) for axis in axes)


def _with_version(ome: Attributes, version: str | None) -> dict[str, Any]:
    """OME's keys, each with this version inside it, or with none."""

    def versioned(value: Any, version: str | None) -> Any:
        if not isinstance(value, dict):
            return value
        rest = {name: item for name, item in value.items() if name != "version"}
        return {"version": version, **rest} if version else rest

    def changed(key: str, value: Any) -> Any:
        if key == "multiscales" and isinstance(value, list):
            return [versioned(image, version) for image in value]
        if key == "omero":
            return versioned(value, None)
        return versioned(value, version) if key in _VERSIONED else value

    return {key: changed(key, value) for key, value in ome.items() if key != "version"}


def with_ome(attributes: Attributes, ome: Attributes, zarr_format: ZarrFormat) -> dict[str, Any]:
    """A group's attributes with these keys of OME in place of those that it has, spelled for a format."""
    others = {
        key: value for key, value in attributes.items() if key not in {"ome", *ome, *ome_of(attributes)}
    }
    if zarr_format == 2:
        return others | _with_version(ome, "0.4")
    return others | {"ome": {"version": "0.5", **ome}}


def comparable(attributes: Attributes) -> dict[str, Any]:
    """A group's attributes in a form that is the same for both spellings."""
    if not (ome := ome_of(attributes)):
        return dict(attributes)
    return {key: value for key, value in attributes.items() if key != "ome"} | ome


def converted(groups: Mapping[str, Attributes], zarr_format: ZarrFormat) -> dict[str, dict[str, Any]]:
    """The new attributes of each OME group in a hierarchy that is spelled for the other format.

    `groups` has the attributes of all its groups, by path.
    """
    found = {path: ome_of(attributes) for path, attributes in groups.items()}
    changed = {}
    for path, attributes in groups.items():
        ome = found[path] if "ome" in attributes else found[path] | _lists_of(path, attributes, found)
        if ome and ("ome" in attributes) == (zarr_format == 2):
            changed[path] = with_ome(attributes, ome, zarr_format)
    return changed


def _lists_of(path: str, attributes: Attributes, found: Mapping[str, Attributes]) -> dict[str, Any]:
    """Version 0.4's list of the label images in a group, or of the series in a collection."""
    above, _, name = path.rpartition("/")
    parent = found.get(above, {}) if path else {}
    if isinstance(labels := attributes.get("labels"), list):
        listed = (found.get(f"{path}/{label}".lstrip("/"), {}) for label in labels)
        if (name == "labels" and "multiscales" in parent) or any("multiscales" in each for each in listed):
            return {"labels": labels}
    if name == "OME" and _LAYOUT in parent and "series" in attributes:
        return {"series": attributes["series"]}
    return {}
