"""`tune`: advice on the chunks, shards and codecs for a source."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from zarr.metadata import ArrayMetadata
from zarr.metadata.creation import new_array_metadata
from zarr.metadata.meaning import coordinates_among, meaning_of, valid_range
from zarr.storage.path import StorePath
from zarr.tools.advice import Advice, ArrayAdvice
from zarr.tools.copying.exemptions import coordinates_in
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.contents import contents_of
from zarr.tools.sources.datasets import EncodedVariable, is_dataset
from zarr.tools.sources.listing import StoredArray, item_size
from zarr.tools.sources.locations import place_of
from zarr.tools.sources.opening import Source, SourceGroup, dimension_names_of, open_source
from zarr.tools.sources.sampling import sampled
from zarr.tools.tasks.parallel import parallel_map
from zarr.tools.verifying.tolerances import tolerances_of
from zarr.tuning import chunks as chunking
from zarr.tuning.rounding import NotRoundedError, rounding_filters
from zarr.tuning.trials import DEFAULT, GOALS, Trials, pieces_for
from zarr.typedefs import Shape

# Each array that is tried holds its sample, and may decode a few large chunks for it.
_ARRAYS_AT_ONCE = 4
_LARGEST_WHOLE_COORDINATE = 64 << 20


def tune(
    source: Any,
    reads: Iterable[Mapping[str, int] | Sequence[int]] | None = None,
    goal: str = "balanced",
    tolerance: float | Mapping[str, float] | None = None,
    *,
    dest: Any = None,
    portable: bool = True,
    storage_options: Mapping[str, Any] | None = None,
) -> Advice:
    """Try codecs on a few MiB of each array, and advise on its chunks, shards and codecs. Changes nothing.

    The advice is for format 3, and has a checksum. Without a `tolerance` it is lossless.

    Args:
        source: Anything that `copy` takes, or an xarray dataset.
        reads: The usual reads. Each is a shape, or lengths by the names of dimensions, where the others are
            read whole: `[{"time": 1}, {"lat": 1, "lon": 1}]`. -1 is a whole axis. Without reads, chunks of
            a useful size stay as they are.
        goal: "speed", "balanced" or "size".
        tolerance: The largest absolute error, for all arrays of floats or for some by name. It holds for
            every value. Coordinates and markers of missing data stay exact. TensorStore lacks its filter.
        dest: The path, URL or store where the data will live, by default that of the source. It is not
            opened. A bucket calls for larger chunks than a disk does.
        portable: With False, pcodec may be chosen, which TensorStore does not read.
        storage_options: The options of `source`, if that is a URL.

    Raises:
        ValueError: A name is unknown, a read suits no array, or another argument is invalid.

    Examples:
        >>> maps = np.random.default_rng(0).normal(280, 1, (100, 90, 180)).astype("f4")
        >>> advice = zarr.tune(maps, reads=[(1, -1, -1)])
        >>> zarr.create_array("maps.zarr", data=maps, **advice.options).chunks
        (1, 90, 180)
    """
    if goal not in GOALS:
        raise ValueError(f"goal must be one of {tuple(GOALS)}, got {goal!r}.")
    with _open(source, storage_options) as (sources, coordinates, place):
        arrays = {path: each for path, each in sources.items() if not isinstance(each, SourceGroup)}
        wanted = _reads_by_array(reads, arrays)
        tolerances = tolerances_of(tolerance, sources, coordinates)
        is_far = _is_on_a_service(place if dest is None else dest)
        costs = chunking.ON_A_SERVICE if is_far else chunking.ON_DISK

        def advise(path: str) -> ArrayAdvice:
            layout = _layout_of(arrays[path], wanted[path], path in coordinates, costs)
            try:
                return _advise(arrays[path], layout, goal, tolerances.get(path), portable)
            except Exception as error:
                error.add_note(f"This came from tuning the array {path or '/'!r}.")
                raise

        advice = dict(zip(arrays, parallel_map(advise, arrays, _ARRAYS_AT_ONCE)))
    for path in coordinates.intersection(tolerance) if isinstance(tolerance, Mapping) else ():
        advice[path].notes.append("It stays exact, since it is a coordinate.")
    if is_dataset(source):
        # These settings only override what a copy would take from its source. xarray takes only the encoding,
        # and so needs none of them.
        for each in advice.values():
            for name in [
                name
                for name in ("shards", "filters", "serializer")
                if each.options.get(name, ()) in (None, "auto")
            ]:
                del each.options[name]
    return Advice(advice, goal, for_xarray=is_dataset(source))


@contextlib.contextmanager
def _open(
    source: Any, storage_options: Any
) -> Iterator[tuple[dict[str, Source], set[str], StorePath | None]]:
    """The nodes of a source by path, the paths of its coordinates, and its place if it is stored as Zarr."""
    if is_dataset(source):
        variables = {str(name): EncodedVariable(variable) for name, variable in source.variables.items()}
        described = {name: (each.names, each.conventions) for name, each in variables.items()}
        yield {**variables}, {*map(str, source.coords), *coordinates_among(described)}, None
        return
    with open_source(source if storage_options is None else place_of(source, "r", storage_options)) as opened:
        sources = {"": opened, **contents_of(opened).members}
        yield sources, coordinates_in(sources), getattr(opened, "place", None)


def _is_on_a_service(location: Any) -> bool:
    location = getattr(location, "store_path", location)
    if traits := getattr(getattr(location, "store", location), "traits", None):
        return bool(traits.blocking is None and traits.shared)
    return isinstance(location, str) and "://" in location and not location.startswith(("file:", "memory:"))


def _shape_of(array: StoredArray | ArrayLike) -> Shape:
    return array.metadata.shape if isinstance(array, StoredArray) else array.shape


def _reads_by_array(reads: Any, arrays: Mapping[str, StoredArray | ArrayLike]) -> dict[str, list[Shape]]:
    """The shape of each read, for each array that has one of its dimensions, or its number of axes."""
    names = {path: dimension_names_of(array) for path, array in arrays.items()}
    known = sorted({name for each in names.values() for name in each if name})
    found: dict[str, list[Shape]] = {path: [] for path in arrays}
    reads = [reads] if isinstance(reads, Mapping) else [] if reads is None else list(reads)
    read: Any
    for read in [reads] if reads and all(isinstance(each, numbers.Integral) for each in reads) else reads:
        by_name = isinstance(read, Mapping)
        lengths = [*read.values()] if by_name else [*read] if np.iterable(read) else [read]
        if not all(
            n is None or (isinstance(n, numbers.Integral) and (int(n) > 0 or n == -1)) for n in lengths
        ):
            raise ValueError(
                "A read has positive lengths, or -1 for a whole axis, as in {'time': 1} or (1, -1). "
                f"Got {read!r}."
            )
        if by_name and (unknown := [name for name in read if name not in known]):
            others = f"The names are {known}." if known else "None has names: give a length for each axis."
            raise ValueError(
                f"A read has {unknown[0]!r}, but no array has a dimension of that name. {others}"
            )
        if by_name:
            paths = [path for path in arrays if not read or not read.keys().isdisjoint(names[path])]
        elif not (paths := [path for path in arrays if len(names[path]) == len(lengths)]):
            raise ValueError(
                f"The read {read!r} has {len(lengths)} lengths, but no array has that many axes."
            )
        for path in paths:
            own = [read.get(name) for name in names[path]] if by_name else lengths
            axes = zip(own, _shape_of(arrays[path]))
            found[path].append(tuple(max(end if n in (None, -1) else min(int(n), end), 1) for n, end in axes))
    return found


def _layout_of(
    array: StoredArray | ArrayLike, reads: list[Shape], is_coordinate: bool, costs: chunking.Costs
) -> dict[str, Any]:
    shape, size = _shape_of(array), item_size(array.native_dtype)
    if is_coordinate and 0 < math.prod(shape) * size <= _LARGEST_WHOLE_COORDINATE:
        chunks = shape
    elif reads and 0 not in shape:
        chunks = chunking.chunks_for(shape, size, reads, costs)
    else:
        present = array.decoded_shape if isinstance(array, StoredArray) else array.chunks
        chunks = chunking.chunks_without_reads(shape, size, present, costs)
    return {"chunks": tuple(map(int, chunks)), "shards": chunking.shards_for(shape, size, chunks)}


def _advise(
    array: StoredArray | ArrayLike, layout: dict[str, Any], goal: str, tolerance: float | None, portable: bool
) -> ArrayAdvice:
    nbytes, notes = math.prod(_shape_of(array)) * item_size(array.native_dtype), list[str]()
    if isinstance(array, EncodedVariable):
        layout = {**array.packing, **layout}
        if not array.is_sampled:
            return ArrayAdvice(layout | {"compressors": [*DEFAULT.compressors]}, nbytes, [], None, notes)
    elif isinstance(array, StoredArray) and array.metadata.zarr_format == 2:
        layout = {"zarr_format": 3, **layout}
    like = _like(array)
    pieces = pieces_for(like, sampled(array), layout["chunks"])
    filters = []
    if tolerance is not None:
        if isinstance(array, StoredArray):
            meaning, valid = meaning_of(array.metadata), valid_range(array.metadata.attributes)
        else:
            meaning, valid = array.meaning, valid_range(array.conventions)
        try:
            filters = rounding_filters(tolerance, meaning, valid, like.fill_value, pieces)
            error = 0.5 / filters[-1].codec_config["scale"]
            notes.append(f"Values are rounded by up to {error:.3g}, with a filter that TensorStore lacks.")
        except NotRoundedError as reason:
            notes.append(f"It stays exact, since {reason}.")
    trials, exact = Trials(like, pieces, filters), Trials(like, pieces)
    trials.run(goal, with_pcodec=True)
    results, best = trials.results, trials.best(goal, portable=portable)
    if filters and best is not None:
        exact.add(DEFAULT)
        rounded = [
            trial._replace(name=f"rounded, {trial.name.removesuffix(' (default)')}") for trial in results
        ]
        results, best = [*exact.results, *rounded], rounded[results.index(best)]
    if not pieces and math.prod(_shape_of(array)) > 1:
        notes.append("No stored values were found, so it gets the default compressor.")
    return ArrayAdvice(
        layout | (best.options if best else trials.options_of(DEFAULT)), nbytes, results, best, notes
    )


def _like(array: StoredArray | ArrayLike) -> ArrayMetadata:
    """Metadata with the type and the fill value that a copy would have."""
    if isinstance(array, StoredArray):
        return array.metadata
    known = array.description(with_attributes=False)
    return new_array_metadata(
        shape=(), zarr_format=3, **{name: known[name] for name in ("dtype", "fill_value") if name in known}
    )
