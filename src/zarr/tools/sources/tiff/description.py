"""What a TIFF file says about its axes and channels: in OME-XML, in ImageJ's way, or in plain tags."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from zarr.ome.axes import Axes, Axis
from zarr.ome.units import standard_unit

# By TIFF's ResolutionUnit: an inch, a centimeter, a millimeter and a micrometer, in micrometers.
_MICROMETERS = {2: 25400, 3: 10000, 4: 1000, 5: 1}
# Programs state a resolution such as 72 or 300 dots to the inch for any image. Only a finer one is believed.
_FINEST_DEFAULT = 25400 / 601
# TIFF's PhotometricInterpretation for RGB, and for a JPEG's luma and chroma, which are decoded to RGB.
_COLOR = (2, 6)


class Description(NamedTuple):
    """The axes of an image, and its channels as `zarr.pyramid` takes them, or none if nothing is said."""

    axes: Axes
    channels: list[dict[str, Any]]


# By tifffile's letter for an axis: the size of a step along it, and the unit.
Sizes = dict[str, tuple[Any, Any]]


def describe(file: Any, series: Any) -> Description:
    """The description of a series in one of tifffile's open files."""
    letters, page = series.axes, series.keyframe
    if series.kind == "ome":
        sizes, channels = _from_ome(file, series)
    elif series.kind == "imagej":
        sizes, channels = _from_imagej(file.imagej_metadata, page)
    else:
        sizes, channels = _from_tags(page), []
    if "S" in letters and "C" not in letters:
        letters, samples = letters.replace("S", "C"), page.samplesperpixel
        colors = ["red", "green", "blue", *["gray"] * (samples - 3)] if page.photometric in _COLOR else []
        channels = [{"color": color} for color in colors]
    count = series.shape[letters.index("C")] if "C" in letters else 1
    axes = tuple(_axis(letter, *sizes.get(letter, (None, None))) for letter in letters)
    return Description(axes, channels if len(channels) == count and any(channels) else [])


def companion_of(file: Any) -> str | None:
    """The name of the file with the OME-XML of one of tifffile's open files, if that is another one."""
    if not file.is_ome or "BinaryOnly" not in file.ome_metadata:
        return None
    reference = ElementTree.fromstring(file.ome_metadata).find("{*}BinaryOnly")
    return None if reference is None else reference.get("MetadataFile")


def _axis(letter: str, size: Any, unit: Any) -> Axis:
    name = letter.lower() if letter in "TCZYXS" else None
    try:
        # The spacing of planes is negative if the stage moved down.
        if not 0 < (size := abs(float(size))) < math.inf:
            return Axis(name)
    except (TypeError, ValueError):
        return Axis(name)
    # "pixel" and the like are no units of OME-Zarr. The proportions still hold.
    return Axis(name, None, standard_unit(str(unit), "time" if letter == "T" else "space"), float(size))


def _from_ome(file: Any, series: Any) -> tuple[Sizes, list[dict[str, Any]]]:
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    if len(images) == len(file.series):
        images = [images[[each is series for each in file.series].index(True)]]
    else:
        images = [image for image in images if image.get("Name") == series.name]
    if len(images) != 1 or (pixels := images[0].find("{*}Pixels")) is None:
        return {}, []
    fields = {letter: (f"PhysicalSize{letter}", "um") for letter in "ZYX"} | {"T": ("TimeIncrement", "s")}
    sizes = {key: (pixels.get(name), pixels.get(f"{name}Unit", unit)) for key, (name, unit) in fields.items()}
    return sizes, [_ome_channel(channel.attrib) for channel in pixels.findall("{*}Channel")]


def _ome_channel(fields: Mapping[str, str]) -> dict[str, Any]:
    channel = {"name": fields["Name"]} if fields.get("Name") else {}
    # RGBA in a signed integer. White is the default, which says nothing.
    if re.fullmatch(r"-?\d+", color := fields.get("Color", "")) and int(color) != -1:
        channel["color"] = f"{int(color) >> 8 & 0xFFFFFF:06X}"
    return channel


def _from_imagej(fields: Mapping[str, Any], page: Any) -> tuple[Sizes, list[dict[str, Any]]]:
    def unit(key: str) -> str:
        """ImageJ escapes what is not ASCII, such as the sign for micro."""
        text = str(fields.get(key, fields.get("unit")))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda match: chr(int(match[1], 16)), text)

    sizes: Sizes = {"T": (fields.get("finterval"), fields.get("tunit", "s"))}
    if "unit" in fields:
        width, height = _pixel_size(page)
        sizes |= {"X": (width, unit("unit")), "Y": (height, unit("yunit"))}
        sizes["Z"] = fields.get("spacing", 1), unit("zunit")
    else:
        sizes |= _from_tags(page)
    channels: list[dict[str, Any]] = [{} for _ in range(int(fields.get("channels", 1)))]
    tables = np.asarray(fields.get("LUTs", ()), "u1").reshape(-1, 3, 256)
    for channel, table in zip(channels, tables):
        channel["color"] = bytes(table[:, -1]).hex().upper()
    limits = np.ravel(fields.get("Ranges", ())).tolist()
    for channel, low, high in zip(channels, limits[::2], limits[1::2]):
        channel |= {"contrast": [low, high]} if -math.inf < low < high < math.inf else {}
    return sizes, channels


def _pixel_size(page: Any) -> list[float | None]:
    """The width and the height of a pixel, in the unit of the resolution."""
    ratios = (page.tags.valueof(name, (0, 0)) for name in ("XResolution", "YResolution"))
    return [ratio[1] / ratio[0] if np.shape(ratio) == (2,) and ratio[0] else None for ratio in ratios]


def _from_tags(page: Any) -> Sizes:
    # Aperio's slides have the micrometers for a pixel in their description.
    if stated := re.search(r"(?s)^Aperio.*\|MPP = ([\d.]+)", page.description):
        return dict.fromkeys("XY", (stated[1], "um"))
    factor = _MICROMETERS.get(page.tags.valueof("ResolutionUnit", 2), 0)
    sizes = [factor * (size or 0) for size in _pixel_size(page)]
    is_measured = all(0 < size < _FINEST_DEFAULT for size in sizes)
    return {letter: (size, "um") for letter, size in zip("XY", sizes) if is_measured}
