"""Counting what reads cost, for `zarr.profile`. Without a profile, a read only tests `profiles.open`."""

from __future__ import annotations

import collections
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from zarr.abc.direct import Snapshot
from zarr.abc.ranges import Extent
from zarr.indexing.region import Region, Run
from zarr.metadata import ArrayMetadata
from zarr.runtime.forks import fork_safe_lock
from zarr.runtime.scratch import Scratch
from zarr.storage.path import StorePath
from zarr.typedefs import BytesLike, Shape

T = TypeVar("T")

_MOST_SHAPES = 256
_lock = fork_safe_lock()


@dataclasses.dataclass
class Counts:
    """What some reads have cost. The times are sums over threads and requests, which may overlap."""

    requests: int = 0
    bytes_fetched: int = 0
    chunks_decoded: int = 0
    bytes_decoded: int = 0
    bytes_returned: int = 0
    seconds_waiting: float = 0.0
    seconds_decoding: float = 0.0

    def add(self, **amounts: float) -> None:
        """Add to some of the counts. Threads may do so at once."""
        with _lock:
            for name, amount in amounts.items():
                setattr(self, name, getattr(self, name) + amount)

    def note_fetch(self, began: float, found: Sequence[BytesLike | None]) -> None:
        """Count requests that began at a `time.perf_counter()`, and have given these bytes."""
        nbytes = sum(len(data) for data in found if data is not None)
        self.add(requests=len(found), bytes_fetched=nbytes, seconds_waiting=time.perf_counter() - began)

    def decoding(self, chunks: int, nbytes: int, decode: Callable[..., T], *args: Any) -> T:
        """Call a function that decodes so many chunks of `nbytes` each, and count that."""
        began, result = time.perf_counter(), decode(*args)
        self.add(
            chunks_decoded=chunks, bytes_decoded=chunks * nbytes, seconds_decoding=time.perf_counter() - began
        )
        return result


class ArrayReads:
    """The reads of one array: their `counts`, `calls` and `shapes`, and the box around them all."""

    def __init__(self, metadata: ArrayMetadata, is_on_a_service: bool) -> None:
        self.metadata, self.is_on_a_service = metadata, is_on_a_service
        self.counts, self.calls, self.shapes = Counts(), 0, collections.Counter[Shape]()
        self.starts: Shape = metadata.shape
        self.stops: Shape = (0,) * metadata.ndim

    def add(self, regions: Sequence[Region], counts: Counts) -> None:
        """Count one call."""
        self.counts.add(**vars(counts))
        self.calls += 1
        for region in regions:
            ndim = self.metadata.ndim
            starts, stops, shape, repeats = [0] * ndim, [0] * ndim, [1] * ndim, 1
            for part in region:
                if isinstance(part, Run):
                    starts[part.axis], stops[part.axis] = part.start, part.last + 1
                    shape[part.axis] = part.last + 1 - part.start
                    continue
                repeats *= part.size
                for axis, values in zip(part.axes, part.coordinates):
                    starts[axis], stops[axis] = int(values.min()), int(values.max()) + 1
            self.starts, self.stops = tuple(map(min, self.starts, starts)), tuple(map(max, self.stops, stops))
            if len(self.shapes) < _MOST_SHAPES or tuple(shape) in self.shapes:
                self.shapes[tuple(shape)] += repeats


class _Profiles:
    """The profiles that are `open`. Each is a table of the reads of each array, by its place."""

    def __init__(self) -> None:
        self.open: list[dict[str, ArrayReads]] = []

    def start(self, arrays: dict[str, ArrayReads]) -> None:
        """Count reads in a profile's table from now on."""
        with _lock:
            self.stop(arrays)
            self.open.append(arrays)

    def stop(self, arrays: dict[str, ArrayReads]) -> None:
        """Stop counting reads in a profile's table."""
        with _lock:
            self.open = [other for other in self.open if other is not arrays]

    def record(
        self, metadata: ArrayMetadata, place: StorePath, targets: Sequence[tuple[Region, Any]], counts: Counts
    ) -> None:
        """Add a finished read to each open profile."""
        traits, name = place.store.traits, str(place)
        counts.bytes_returned = sum(math.prod(out.shape) * out.dtype.itemsize for _, out in targets)
        with _lock:
            for arrays in self.open:
                if name not in arrays or arrays[name].metadata.ndim != metadata.ndim:
                    earlier = arrays[name].counts if name in arrays else Counts()
                    arrays[name] = ArrayReads(metadata, traits.blocking is None and traits.shared)
                    arrays[name].counts = earlier
                arrays[name].metadata = metadata
                arrays[name].add([region for region, _ in targets], counts)


profiles = _Profiles()


class CountedSnapshot(Snapshot):
    """Another snapshot, whose reads are counted."""

    def __init__(self, snapshot: Snapshot, counts: Counts) -> None:
        self._snapshot, self._counts, self.size, self.version = (
            snapshot,
            counts,
            snapshot.size,
            snapshot.version,
        )

    def read(self, start: int, stop: int) -> BytesLike:
        began, data = time.perf_counter(), self._snapshot.read(start, stop)
        self._counts.note_fetch(began, [data])
        return data

    def read_ranges(self, ranges: Sequence[Extent], scratch: Scratch) -> list[BytesLike]:
        began, found = time.perf_counter(), self._snapshot.read_ranges(ranges, scratch)
        self._counts.note_fetch(began, found)
        return found

    def read_joined(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        began, data = time.perf_counter(), self._snapshot.read_joined(starts, sizes, into)
        self._counts.note_fetch(began, [data, *[None] * (len(starts) - 1)])
        return data

    def prefetch(self, start: int, stop: int) -> None:
        self._snapshot.prefetch(start, stop)

    def close(self) -> None:
        self._snapshot.close()
