"""The arguments of `zarr.pyramid`."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from zarr.ome.axes import Axes, calibrated
from zarr.ome.versions import FORMATS
from zarr.tools.copying.options import Options
from zarr.typedefs import ZarrFormat


class Request(NamedTuple):
    """What was asked for. `layout` has `chunks`, `shards` and `compressors`."""

    levels: int | None
    method: str | None
    axes: Any
    scales: Any
    units: Any
    translation: Any
    channels: Any
    factors: Any
    version: str | None
    layout: dict[str, Any]
    options: Options

    @property
    def overwrite(self) -> bool:
        """Whether what is in the way is replaced."""
        return self.options.if_exists == "replace"

    @property
    def is_calibrating(self) -> bool:
        """Whether it says where pixels lie."""
        return self.scales is not None or self.translation is not None

    def calibrated(self, axes: Axes) -> Axes:
        """The axes with the scales, units and translation that were given. Raises ValueError."""
        return calibrated(axes, self.scales, self.units, self.translation)

    def zarr_format(self, image_format: ZarrFormat | None = None) -> ZarrFormat | None:
        """The format of the version, or of the image that is added to. Raises ValueError if they differ."""
        if self.version is None:
            return image_format
        if (asked := FORMATS.get(str(self.version))) is None:
            raise ValueError(f"version must be one of {[*FORMATS]}, got {self.version!r}.")
        if image_format not in (None, asked):
            raise ValueError(
                f"The image is in format {image_format}, and version {self.version} needs format {asked}. "
                f"Leave version out, or convert the image first, by a copy with zarr_format={asked}."
            )
        return asked

    def without_overwriting(self) -> Request:
        """The same, but what is stored stays."""
        return self._replace(options=dataclasses.replace(self.options, if_exists="raise"))

    def options_for(self, zarr_format: ZarrFormat) -> Options:
        """The options of the copy that writes the levels."""
        return dataclasses.replace(self.options, changes={"zarr_format": zarr_format})
