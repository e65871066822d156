"""Reading a box of pixels from the pages of a TIFF file, without the rest of them."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.typedefs import Shape

Box: TypeAlias = tuple[slice, ...]
Reads: TypeAlias = Iterator[Callable[[], None]]

# Neighbouring strips or tiles are read by one task, up to this size in the file.
_RUN_BYTES = 1 << 20


class Encoding(NamedTuple):
    """How pages are stored. Shapes have TIFF's five axes: sample planes, depth, rows, columns, samples."""

    shape: Shape
    segment: Shape
    decode: Callable[..., Any]
    absent: Any

    @classmethod
    def of(cls, keyframe: Any) -> Encoding:
        """That of one of tifffile's pages."""
        tile = keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth
        strip = (
            1,
            min(keyframe.rowsperstrip or keyframe.imagelength, keyframe.imagelength),
            keyframe.imagewidth,
        )
        segment = (1, *(tile if keyframe.is_tiled else strip), keyframe.shaped[-1])
        return cls(tuple(keyframe.shaped), segment, keyframe.decode, keyframe.nodata)

    @property
    def counts(self) -> Shape:
        """The number of strips or tiles along each axis."""
        return tuple(-(-length // side) for length, side in zip(self.shape, self.segment))


class RawPages(NamedTuple):
    """Pixels that lie in a file as they do in memory."""

    path: str
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    @property
    def end(self) -> int:
        """The length that the file must have."""
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    @property
    def unit(self) -> Shape:
        """The shape that is decoded at once."""
        return (1,) * len(self.shape)

    def reads(self, box: Box, out: NDArray[Any]) -> Reads:
        """The calls that fill `out` with a box of the pixels."""
        yield partial(self._read, box, out)

    def _read(self, box: Box, out: NDArray[Any]) -> None:
        # The map goes at once, since the pages that it has touched count as the memory of the process.
        out[...] = np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[box]


class EncodedPage(NamedTuple):
    """A page of strips or tiles. Its `shape` is that of its encoding, but for axes of length one."""

    path: str
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    shape: Shape
    encoding: Encoding
    # The tables that the segments of a JPEG page share.
    options: dict[str, Any]

    @property
    def end(self) -> int:
        """The length that the file must have."""
        return int((self.offsets + self.sizes).max())

    @property
    def unit(self) -> Shape:
        """The shape that is decoded at once."""
        return _moved(self.encoding.segment, self.encoding.shape, self.shape, 1)

    def reads(self, box: Box, out: NDArray[Any]) -> Reads:
        """The calls that fill `out` with a box of the pixels."""
        encoding = self.encoding
        box = _moved(box, self.shape, encoding.shape, slice(0, 1))
        out = out.reshape([part.stop - part.start for part in box])
        spans = (
            range(part.start // side, -(-part.stop // side)) for part, side in zip(box, encoding.segment)
        )
        numbers = np.ravel_multi_index(np.ix_(*spans), encoding.counts).ravel()
        for run in np.array_split(
            numbers, min(int(self.sizes[numbers].sum()) // _RUN_BYTES + 1, len(numbers))
        ):
            yield partial(self._read, run.tolist(), box, out)

    def _read(self, numbers: list[int], box: Box, out: NDArray[Any]) -> None:
        with open(self.path, "rb", buffering=0) as file:
            for number in numbers:
                file.seek(self.offsets[number])
                data = file.read(self.sizes[number]) if self.offsets[number] else None
                try:
                    values, corner, shape = self.encoding.decode(data or None, number, **self.options)
                except (RuntimeError, ValueError) as error:
                    raise ValueError(
                        f"{self.path} cannot be decoded at byte {file.tell()}: {error}"
                    ) from error
                inside, target = [], []
                for part, start, length in zip(box, corner, (1, *shape)):
                    low, high = max(part.start, start), min(part.stop, start + length)
                    inside.append(slice(low - start, high - start))
                    target.append(slice(low - part.start, high - part.start))
                out[tuple(target)] = self.encoding.absent if values is None else values[None][tuple(inside)]


def _moved(items: Sequence[Any], old: Shape, new: Shape, filler: Any) -> tuple[Any, ...]:
    """An item for each axis of `new`, from those of `old`. The shapes differ only in axes of length one."""
    kept = (item for item, length in zip(items, old) if length > 1)
    return tuple(next(kept) if length > 1 else filler for length in new)


class Stack(NamedTuple):
    """Parts of one shape, in C order along some leading axes."""

    counts: Shape
    parts: Sequence[Pixels]

    @property
    def shape(self) -> Shape:
        """The leading axes, and then those of a part."""
        return (*self.counts, *self.parts[0].shape)

    @property
    def unit(self) -> Shape:
        """The shape that is decoded at once, in the part for which that is largest."""
        return (*[1] * len(self.counts), *max((part.unit for part in self.parts), key=math.prod))

    def reads(self, box: Box, out: NDArray[Any]) -> Reads:
        """The calls that fill `out` with a box of the pixels."""
        outer, inner = box[: len(self.counts)], box[len(self.counts) :]
        for place in itertools.product(*(range(part.start, part.stop) for part in outer)):
            number = 0
            for index, count in zip(place, self.counts):
                number = number * count + index
            target = out[(*(index - part.start for index, part in zip(place, outer)), ...)]
            yield from self.parts[number].reads(inner, target)


Pixels: TypeAlias = RawPages | EncodedPage | Stack


def pixels_of(series: Any, encodings: dict[int, Encoding]) -> tuple[Pixels, set[str]]:
    """The pixels of one of tifffile's series, and the files that hold them. Raises ValueError if some lack.

    `encodings` keeps those that have been met, so that many files share one decoder.
    """
    keyframe, shape = series.keyframe, tuple(series.shape)
    if series.transform is not None or keyframe.dtype is None:
        raise ValueError("its values are in a form that cannot be read in parts")
    dtype = np.dtype(keyframe.dtype).newbyteorder(keyframe.parent.byteorder)
    if series.dataoffset is not None:
        whole = RawPages(keyframe.parent.filehandle.path, series.dataoffset, shape, dtype)
        return whole, _checked_files([whole])
    lengths = [length for length in keyframe.shaped if length > 1]
    split = next((at for at in range(len(shape) + 1) if [n for n in shape[at:] if n > 1] == lengths), None)
    frames = list(series)
    if split is None:
        raise ValueError(
            f"its pages of shape {keyframe.shape} do not make up the shape {shape} that it states"
        )
    if (present := sum(frame is not None for frame in frames)) != math.prod(shape[:split]):
        raise ValueError(
            f"it has {present} of the {math.prod(shape[:split])} planes that it lists. If it is one of "
            "several files, put the others beside it"
        )

    def page(frame: Any) -> RawPages | EncodedPage:
        path, key = frame.parent.filehandle.path, frame.keyframe
        offsets, sizes = np.array(frame.dataoffsets, "i8"), np.array(frame.databytecounts, "i8")
        if key.hash not in encodings:
            encodings[key.hash] = Encoding.of(key)
        if not len(offsets) == len(sizes) >= math.prod(encodings[key.hash].counts):
            raise ValueError("a page lacks some of its strips or tiles")
        if key.is_final and offsets[0] and (offsets[1:] == (offsets + sizes)[:-1]).all():
            if sizes.sum() < math.prod(shape[split:]) * dtype.itemsize:
                raise ValueError("a page is smaller than the others, or stored in another way")
            return RawPages(path, int(offsets[0]), shape[split:], dtype.newbyteorder(frame.parent.byteorder))
        options = {"jpegtables": frame.jpegtables, "jpegheader": key.jpegheader}
        options = {name: value for name, value in options.items() if value is not None}
        return EncodedPage(path, offsets, sizes, shape[split:], encodings[key.hash], options)

    pages = list(map(page, frames))
    return Stack(shape[:split], pages), _checked_files(pages)


def _checked_files(pages: Sequence[RawPages | EncodedPage]) -> set[str]:
    sizes = {path: os.path.getsize(path) for path in {page.path for page in pages}}
    for page in pages:
        if page.end > sizes[page.path]:
            raise ValueError(
                f"{os.path.basename(page.path)} is cut short: its pixels end at byte {page.end:,}"
            )
    return set(sizes)
