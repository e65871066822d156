"""TIFF files as an array that is read by slicing."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.ome.axes import pixel_size_attribute
from zarr.ome.channels import CHANNELS
from zarr.runtime.pool import for_each
from zarr.storage.local.store import LocalStore
from zarr.storage.path import StorePath
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.listing import digest
from zarr.tools.sources.tiff.opening import TiffImage


class _Array:
    """An image with its axes in some order. It takes only the keys that `ArrayLike.read` gives."""

    def __init__(self, image: TiffImage, order: Sequence[int]) -> None:
        self._pixels, self._order, self.dtype = image.pixels, order, image.dtype
        shape, unit = image.pixels.shape, image.pixels.unit
        self.shape = tuple(int(shape[at]) for at in order)
        self.chunks = tuple(int(min(unit[at], shape[at])) for at in order)
        self.axes, channels = tuple(image.description.axes[at] for at in order), image.description.channels
        self.attrs = pixel_size_attribute(self.axes) | ({CHANNELS: channels} if channels else {})

    def __getitem__(self, box: tuple[slice, ...]) -> NDArray[Any]:
        box = tuple(slice(*part.indices(length)) for part, length in zip(box, self.shape))
        values, back = np.empty([part.stop - part.start for part in box], self.dtype), np.argsort(self._order)
        reads = self._pixels.reads(tuple(box[at] for at in back), values.transpose(back))
        for_each(lambda read: read(), reads)
        return values


class TiffSource(ArrayLike):
    """The image in some TIFF files. The size of its pixels and its channels are its attributes."""

    def __init__(self, image: TiffImage, order: Sequence[int] | None = None) -> None:
        self._image, self._order = image, list(order or range(len(image.pixels.shape)))
        super().__init__(array := _Array(image, self._order))
        self.names = [axis.name for axis in array.axes]

    def transposed(self, order: Sequence[int]) -> TiffSource:
        """The same image, whose axis `i` is `order[i]` of this one."""
        return TiffSource(self._image, [self._order[at] for at in order])

    def in_order_of(self, names: Sequence[str | None]) -> TiffSource:
        """The same image with each named axis where `names` has it. Other axes fill the gaps, in order."""
        own = [name if name is not None and name in names else None for name in self.names]
        if not len(own) == len(names) == len(set(names)):
            return self
        others = (at for at, name in enumerate(own) if name is None)
        return self.transposed([own.index(name) if name and name in own else next(others) for name in names])

    def description(self, with_attributes: bool) -> dict[str, Any]:
        # Strips and tiles are too small and too flat for chunks.
        return super().description(with_attributes) | {"chunks": "auto"}

    @property
    def identity(self) -> str:
        return digest([*self._image.origin, self._order])

    @property
    def version(self) -> str:
        statuses = map(os.stat, sorted(self._image.files))
        return digest([self.identity, *((status.st_size, status.st_mtime_ns) for status in statuses)])

    def places(self) -> Iterator[StorePath]:
        """One file of each folder, which no copy may replace."""
        by_folder = {os.path.dirname(path): path for path in self._image.files}
        return (StorePath(LocalStore(path)) for path in by_folder.values())
