"""From TIFF files to one image. All are checked here, before any pixel is read."""

from __future__ import annotations

import collections
import math
import os
import struct
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from zarr.nodes.caller_warnings import warn
from zarr.ome.axes import Axis
from zarr.registry import require
from zarr.runtime.cancel import checkpoint
from zarr.tools.sources.tiff.description import Description, companion_of, describe
from zarr.tools.sources.tiff.finding import TiffFiles, has_tiff_suffix
from zarr.tools.sources.tiff.numbering import Arrangement, arrange
from zarr.tools.sources.tiff.pages import Encoding, Pixels, Stack, pixels_of


class TiffImage(NamedTuple):
    """An image, all the files that hold its pixels, and the path and number of each image that it stacks."""

    pixels: Pixels
    dtype: np.dtype[Any]
    description: Description
    files: frozenset[str]
    origin: list[tuple[str, int | None]]


def open_image(files: TiffFiles) -> TiffImage:
    """The image that some files make together. Raises ValueError for one that is damaged or does not fit."""
    tifffile = require("tifffile", "tiff", f"Reading {files.paths[0]}")
    encodings: dict[int, Encoding] = {}
    images: dict[str, TiffImage] = {}
    # An OME-TIFF may lie in several files, of which each describes the whole.
    owners: dict[str, str] = {}
    for path in files.paths:
        checkpoint()
        if path not in images and os.path.realpath(path) not in owners:
            images[path] = _image_in(tifffile, path, files.image, encodings)
            owners |= dict.fromkeys(images[path].files, path)
    # Files that hold no part of the chosen image describe it too.
    distinct: dict[frozenset[str], str] = {}
    for path, image in images.items():
        distinct.setdefault(image.files, path)
    kept = {*distinct.values()}
    paths = [
        path for path in files.paths if path in kept and owners.get(os.path.realpath(path), path) in kept
    ]
    if len(paths) == 1:
        return images[paths[0]]
    _check_alike({path: images[path] for path in paths})
    arranged = Arrangement(paths, (len(paths),), [None]) if files.is_listed else arrange(paths)
    return _stacked([images[path] for path in arranged.paths], arranged)


def _image_in(tifffile: Any, path: str, number: int | None, encodings: dict[int, Encoding]) -> TiffImage:
    try:
        with _open(tifffile, os.path.realpath(path)) as file:
            chosen = _choose_series(file, path, number)
            _check_complete(file)
            images = []
            for series in chosen:
                pixels, holders = pixels_of(series, encodings)
                dtype = np.dtype(series.dtype).newbyteorder("=")
                origin = [(file.filehandle.path, number)]
                images.append(TiffImage(pixels, dtype, describe(file, series), frozenset(holders), origin))
    except (ValueError, IndexError, KeyError, RuntimeError, SyntaxError, struct.error) as error:
        raise ValueError(f"{path} cannot be read as a TIFF image: {str(error).rstrip('.')}.") from error
    return images[0] if len(images) == 1 else _stacked(images, Arrangement([], (len(images),), [None]))


def _open(tifffile: Any, path: str) -> Any:
    """One of tifffile's files, with the OME-XML that it refers to, if that is in another file."""
    # Otherwise tifffile looks at a few pages, and takes all the others to be like them.
    file = tifffile.TiffFile(path, is_uniform=False)
    if (companion := companion_of(file)) is None:
        return file
    file.close()
    if not os.path.isfile(companion := os.path.join(os.path.dirname(path), os.path.basename(companion))):
        raise ValueError(f"its axes and sizes are in {companion}, which is absent. Put that beside it")
    xml = (
        tifffile.tiffcomment(companion)
        if has_tiff_suffix(companion)
        else Path(companion).read_text("utf-8-sig")
    )
    return tifffile.TiffFile(path, is_uniform=False, omexml=xml)


def _check_complete(file: Any) -> None:
    """Of a file that is cut short, tifffile gives the pages that it finds, as if they were all."""
    if file.series[0].kind == "generic" and (file.is_imagej or file.is_shaped):
        raise ValueError("it does not hold the planes that it lists, so it may be cut short")
    if file.series[0].kind in ("generic", "shaped"):
        file.filehandle.seek(file.pages.next_page_offset)
        if any(file.filehandle.read(file.tiff.offsetsize)):
            raise ValueError(f"it is cut short or damaged after page {len(file.pages)}")


def _choose_series(file: Any, path: str, number: int | None) -> list[Any]:
    """The one image of a file, or its planes, if they were written one at a time."""
    if not (found := file.series) or number not in (None, *range(len(found))):
        raise ValueError(f"it has {len(found)} images, which are numbered from 0")
    if number is not None:
        return [found[number]]
    largest = max(found, key=lambda series: math.prod(series.shape))
    kept = [series for series in found if not _is_preview(series.keyframe, largest.keyframe)]
    is_stack = largest.kind == "shaped" and len({(s.shape, s.dtype, s.axes) for s in kept}) == 1
    if len(kept) > 1 and not is_stack:
        shapes = ", ".join(str(series.shape) for series in found[:6]) + ", ..." * (len(found) > 6)
        raise ValueError(f"it has {len(found)} images, of the shapes {shapes}. Choose one, as in {path}/0")
    if len(kept) < len(found):
        if largest.kind == "generic" and any(
            _is_among(series, largest) for series in found if series is not largest
        ):
            raise ValueError(f"a smaller page lies among the others. Choose those, as in {path}/0")
        other = next(at for at, series in enumerate(found) if all(series is not each for each in kept))
        warn(f"The small image of shape {found[other].shape} in {path} is left out. It is {path}/{other}.")
    return kept


def _is_preview(page: Any, main: Any) -> bool:
    return bool(2 * page.imagelength <= main.imagelength and 2 * page.imagewidth <= main.imagewidth)


def _is_among(series: Any, planes: Any) -> bool:
    return bool(planes[0].index < series[0].index < planes[-1].index)


def _check_alike(images: dict[str, TiffImage]) -> None:
    kinds = {path: f"{image.dtype} of shape {image.pixels.shape}" for path, image in images.items()}
    if pair := _odd_one(kinds):
        odd, usual = pair
        raise ValueError(
            f"{odd} holds {kinds[odd]}, but {usual} holds {kinds[usual]}. Replace that file, or leave it out "
            "with a glob."
        )
    names = {path: tuple(axis.name for axis in image.description.axes) for path, image in images.items()}
    if pair := _odd_one(names):
        odd, usual = pair
        raise ValueError(
            f"{odd} has the axes {names[odd]}, but {usual} has {names[usual]}. Save it like that."
        )
    channels = {
        path: [each.get("name") for each in image.description.channels] for path, image in images.items()
    }
    if pair := _odd_one(
        {path: tuple(names) for path, names in channels.items() if len(names) > 1} or {"": ()}
    ):
        odd, usual = pair
        warn(
            f"The channels are {channels[odd]} in {odd}. They are taken as {channels[usual]}, as in {usual}."
        )
    sizes = {
        path: ", ".join(f"{axis.scale:.4g} {axis.unit or ''}".strip() for axis in image.description.axes)
        for path, image in images.items()
    }
    if pair := _odd_one(sizes):
        odd, usual = pair
        warn(f"The pixels measure {sizes[odd]} in {odd}. They are taken as {sizes[usual]}, as in {usual}.")


def _odd_one(traits: dict[str, Any]) -> tuple[str, str] | None:
    """A file that differs from most, and one of those. None if all are alike."""
    usual = _usual(list(traits.values()))
    odd = next((path for path in traits if traits[path] != usual), None)
    return None if odd is None else (odd, next(path for path in traits if traits[path] == usual))


def _usual(values: Sequence[Hashable]) -> Any:
    return collections.Counter(values).most_common(1)[0][0]


def _stacked(images: Sequence[TiffImage], arranged: Arrangement) -> TiffImage:
    _, counts, names, words = arranged
    axes = _usual([image.description.axes for image in images])
    names = [None if name in [axis.name for axis in axes] else name for name in names]
    usual = _usual([repr(image.description.channels) for image in images])
    channels = next(
        image.description.channels for image in images if repr(image.description.channels) == usual
    )
    if "c" in names:
        # The first file of each channel describes it.
        step = math.prod(counts[names.index("c") + 1 :])
        firsts = images[: step * counts[names.index("c")] : step]
        channels = [(image.description.channels or [{}])[0] for image in firsts]
        if words and names[0] == "c":
            channels = [{"name": word} | channel for word, channel in zip(words, channels)]
    return TiffImage(
        Stack(counts, [image.pixels for image in images]),
        images[0].dtype,
        Description((*map(Axis, names), *axes), channels if any(channels) else []),
        frozenset().union(*(image.files for image in images)),
        [each for image in images for each in image.origin],
    )
