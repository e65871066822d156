"""Which arrays of a hierarchy are spared the changes that were asked for the whole of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from zarr.codecs.casts import number_kind
from zarr.metadata.meaning import ATTRIBUTES, coordinates_among
from zarr.tools.copying.codec_checks import CODEC_ARGUMENTS, given_codecs, is_foreign, is_lossy
from zarr.tools.copying.named_chunks import concerns
from zarr.tools.copying.target import is_keep
from zarr.tools.sources import hdf5
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.opening import Source, SourceGroup, dimension_names_of

_STORAGE = ("chunks", "shards", "dtype", "fill_value", *CODEC_ARGUMENTS)


def changes_by_array(
    sources: Mapping[str, Source], changes: Mapping[str, Any]
) -> dict[str, Mapping[str, Any]]:
    """The changes for each array, by path. Raises ValueError if no array is left for a lossy codec.

    An array with none of the named dimensions stays as it is. Lossy codecs are only for floats that are not
    coordinates. Coordinates also keep their type and fill value, and get no codec that cannot be judged.
    """
    arrays = {path: source for path, source in sources.items() if not isinstance(source, SourceGroup)}
    if "" in arrays:
        return {"": changes}
    codecs = given_codecs(changes)
    lossy, foreign = any(map(is_lossy, codecs)), any(map(is_foreign, codecs))
    coordinates: set[str] = set()
    if lossy or foreign or "dtype" in changes or "fill_value" in changes:
        coordinates = coordinates_in(sources)
    found: dict[str, Mapping[str, Any]] = {}
    for path, array in arrays.items():
        spared: Sequence[str] = ()
        if not concerns(changes, dimension_names_of(array)):
            spared = _STORAGE
        elif path in coordinates:
            spared = ["dtype", "fill_value", *CODEC_ARGUMENTS * (lossy or foreign)]
        elif lossy and number_kind(array.native_dtype) not in ("f", "c"):
            spared = CODEC_ARGUMENTS
        found[path] = {name: value for name, value in changes.items() if name not in spared or is_keep(value)}
    if lossy and found and not any(map(given_codecs, found.values())):
        raise ValueError(
            "In a hierarchy, lossy codecs are only for arrays of floats that are not coordinates, and there "
            "are none to change. Copy an array by itself to give it such codecs."
        )
    return found


def coordinates_in(sources: Mapping[str, Source]) -> set[str]:
    """The paths of the coordinates in a hierarchy. A single array is none."""
    return coordinates_among({path: _described(source) for path, source in sources.items()}) - {""}


def _described(source: Source) -> tuple[Sequence[str | None], Mapping[str, Any]]:
    if isinstance(source, SourceGroup):
        return (), source.attributes if source.place is not None else hdf5.attributes_of(
            source.group, ATTRIBUTES
        )
    attributes = source.conventions if isinstance(source, ArrayLike) else source.metadata.attributes
    return dimension_names_of(source), attributes
