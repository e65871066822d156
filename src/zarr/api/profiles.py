"""`profile`: what the reads in a block cost, and what would make them cheaper."""

from __future__ import annotations

import math
from typing import Any, Self

from zarr.display.text import counted, printable, size
from zarr.engine import profiling
from zarr.engine.profiling import ArrayReads, Counts
from zarr.tuning import chunks as chunking
from zarr.typedefs import Shape

# Advice is given only if it saves at least this factor, on at least this many decoded bytes or calls.
_LEAST_GAIN, _LEAST_BYTES, _FEWEST_CALLS = 3, 1 << 20, 16


def _total(name: str, doc: str) -> Any:
    return property(lambda self: sum(getattr(counts, name) for counts in self.arrays.values()), doc=doc)


class Profile:
    """The counts of `zarr.profile`. Print it to see, for each array, what happened and what would help."""

    requests: int = _total("requests", "How many files, ranges or objects were asked for.")
    bytes_fetched: int = _total("bytes_fetched", "The stored bytes that came.")
    chunks_decoded: int = _total("chunks_decoded", "How many chunks were decoded, in whole or in part.")
    bytes_decoded: int = _total("bytes_decoded", "The size of the values in those chunks.")
    bytes_returned: int = _total("bytes_returned", "The size of the values that were wanted.")
    seconds_waiting: float = _total(
        "seconds_waiting", "The time of the requests, summed although they overlap."
    )
    seconds_decoding: float = _total(
        "seconds_decoding", "The time of decoding and copying, summed over threads."
    )

    def __init__(self) -> None:
        self._arrays: dict[str, ArrayReads] = {}

    @property
    def arrays(self) -> dict[str, Counts]:
        """The same counts for each array, by its URL."""
        return {name: reads.counts for name, reads in self._arrays.copy().items()}

    def __enter__(self) -> Self:
        profiling.profiles.start(self._arrays)
        return self

    def __exit__(self, *_: object) -> None:
        profiling.profiles.stop(self._arrays)

    def __repr__(self) -> str:
        lines, minor, least = [], [], self.bytes_decoded / 100
        for name, reads in sorted(
            self._arrays.copy().items(), key=lambda pair: -pair[1].counts.bytes_decoded
        ):
            if (advice := _what_would_help(reads)) or reads.counts.bytes_decoded >= least:
                lines += [printable(name), *(f"  {line}" for line in (*_what_happened(reads), *advice))]
            else:
                minor.append(reads.counts)
        if minor:
            requests, nbytes = sum(each.requests for each in minor), sum(each.bytes_decoded for each in minor)
            arrays = counted(len(minor), "other array")
            lines.append(f"{arrays}: {counted(requests, 'request')}, and {size(nbytes)} decoded.")
        return "\n".join(lines) or "No array was read."


def profile() -> Profile:
    """Count what all reads cost, in a `with` block. That includes other threads, and so xarray and dask.

    It does not include other processes. While it is open, the compiled loop only decodes, so that small reads
    take longer. Otherwise it costs nothing.

    Examples:
        >>> maps = zarr.create_array("maps.zarr", data=np.ones((50, 100, 100), "f4"), chunks=(1, 100, 100))
        >>> with zarr.profile() as p:
        ...     series = maps[:, 5, 5]
        >>> p.chunks_decoded, p.bytes_decoded, p.bytes_returned
        (50, 2000000, 200)
    """
    return Profile()


def _what_happened(reads: ArrayReads) -> list[str]:
    counts = reads.counts
    return [
        f"{counted(reads.calls, 'call')} made {counted(counts.requests, 'request')} for "
        f"{size(counts.bytes_fetched)}, and waited {counts.seconds_waiting:.3f} s for them in all.",
        f"They decoded {size(counts.bytes_decoded)} in {counted(counts.chunks_decoded, 'chunk')} and "
        f"{counts.seconds_decoding:.3f} s, to return {size(counts.bytes_returned)}.",
    ]


def _what_would_help(reads: ArrayReads) -> list[str]:
    metadata, counts = reads.metadata, reads.counts
    if not (metadata.ndim and counts.chunks_decoded):
        return []
    sharding = getattr(metadata, "sharding_codec", None)
    present: Shape = (
        sharding.chunk_shape if sharding else tuple(d.chunk_size(0) for d in metadata.grid.dimensions)
    )
    shape, item_size = metadata.shape, metadata.dtype.to_native_dtype().itemsize or 1
    costs = chunking.ON_A_SERVICE if reads.is_on_a_service else chunking.ON_DISK
    around = tuple(stop - start for start, stop in zip(reads.starts, reads.stops))
    # dask cuts one read into a call for each chunk. Calls that fill the box around them count as that box.
    is_one_box = math.prod(around) * item_size == counts.bytes_returned
    usual = [(around, 1)] if is_one_box else reads.shapes.most_common(4)
    better = chunking.chunks_for(shape, item_size, [read for read, _ in usual], costs)
    within = math.prod(
        (stop - 1) // side - start // side + 1
        for start, stop, side in zip(reads.starts, reads.stops, present)
    )
    touched = round(sum(chunking.chunks_touched(shape, better, read) * times for read, times in usual))
    nbytes, advice = touched * math.prod(better) * item_size, []
    cost = counts.bytes_decoded + counts.chunks_decoded * costs.per_chunk
    if counts.chunks_decoded >= _LEAST_GAIN * within and counts.bytes_decoded >= _LEAST_BYTES:
        advice.append(
            f"Each chunk was decoded {counts.chunks_decoded // within:,} times or more. Ask for more in "
            "one call, as with read_many, or turn on the cache with the setting cache.max_bytes."
        )
    elif cost >= max(_LEAST_GAIN * (nbytes + touched * costs.per_chunk), _LEAST_BYTES) and better != present:
        advice.append(
            f"Chunks of {better} in place of {tuple(present)} would decode {size(nbytes)} in "
            f"{counted(touched, 'chunk')}. zarr.tune and zarr.rechunk make such a copy."
        )
    is_mostly_waiting = (
        reads.is_on_a_service and counts.seconds_waiting > _LEAST_GAIN * counts.seconds_decoding
    )
    if is_mostly_waiting and reads.calls >= max(_FEWEST_CALLS, counts.requests / _LEAST_GAIN):
        advice.append(
            "Each call waited for few requests. Unless threads make the calls, read_many or read_ahead "
            "would overlap them."
        )
    return advice
