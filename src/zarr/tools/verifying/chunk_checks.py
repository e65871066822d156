"""The task of `verify`: decoding stored objects, and keeping nothing but what is wrong with them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from zarr.abc.direct import BytesSnapshot, Snapshot
from zarr.abc.ranges import ByteRequest, RangeByteRequest, SuffixByteRequest, merge_ranges
from zarr.buffer import cpu
from zarr.codecs.chain import CodecChain, DamageError
from zarr.codecs.shard_format import ABSENT, Index, ShardFormat
from zarr.indexing.plan import Batch, plan
from zarr.indexing.region import box
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.driver import offload
from zarr.runtime.pool import for_each
from zarr.runtime.scratch import Scratch
from zarr.storage.path import StorePath
from zarr.tools.report import Problem
from zarr.tools.sources.listing import StoredArray
from zarr.tools.verifying.regions import Box, gaps, merged
from zarr.typedefs import BytesLike, Shape

# A shard is read this much at a time.
WINDOW = 16 << 20
_DECODED_AT_ONCE = 1 << 20
_CHECKSUMS = {"adler32", "bz2", "crc32", "crc32c", "fletcher32", "gzip", "jenkins_lookup3", "zlib"}


def has_checksum(codecs: Iterable[Any]) -> bool:
    """Whether damage to a chunk is noticed. `codecs` are the JSON of either format."""
    for codec in codecs:
        name, options = codec.get("id") or codec["name"].removeprefix("numcodecs."), codec
        options = codec.get("configuration", options)
        if name in _CHECKSUMS or (name == "zstd" and options.get("checksum")):
            return True
        if name == "sharding_indexed" and all(has_checksum(options[k]) for k in ("codecs", "index_codecs")):
            return True
    return False


class _Ranges(Snapshot):
    """A large object in a store that must be awaited. Its `size` is 0 if that is not known."""

    def __init__(self, key: StorePath, size: int) -> None:
        self._key, self.size = key, size

    def fetch(self, request: ByteRequest) -> BytesLike | None:
        value = self._key.run(self._key.get(cpu.buffer_prototype, request))
        return None if value is None else value.as_buffer_like()

    def read(self, start: int, stop: int) -> BytesLike:
        return self.fetch(RangeByteRequest(start, stop)) or b""


def _index_of(format: ShardFormat, shard: Snapshot) -> Index | None:
    """The index, or None if the shard turns out to be absent. Raises DamageError."""
    size = format.index_size
    if not isinstance(shard, _Ranges):
        return format.decode_index(shard.read(*format.index_extent(shard.size)))
    data = shard.fetch(RangeByteRequest(0, size) if format.index_at_start else SuffixByteRequest(size))
    return None if data is None else format.decode_index(data)


class Checked(NamedTuple):
    """What was found in some objects.

    `covered` counts the array's chunks that they hold, sound or not. `found` has the place of each object
    that is stored, and `holes` the values for which a stored shard has no chunks.
    """

    problems: list[Problem]
    chunks: int
    nbytes: int
    covered: int
    found: list[Shape]
    holes: list[Box]


def check_objects(array: StoredArray, objects: Sequence[tuple[str, Shape, int]]) -> Checked:
    """Decode stored objects, each given by its key, its place in the grid and its size, or 0 if unknown."""
    return _Checker(array).run(objects)


def absent_regions(array: StoredArray, parts: Sequence[Checked]) -> list[tuple[slice, ...]]:
    """Where an array has no chunks, given what was found in all its objects."""
    found = (place for part in parts for place in part.found)
    boxes = [_values_in(array, objects) for objects in gaps(found, array.metadata.grid.grid_shape)]
    boxes += (hole for part in parts for hole in part.holes)
    return [tuple(slice(*span) for span in region) for region in merged(boxes)]


def _values_in(array: StoredArray, objects: Box) -> Box:
    return tuple(
        (axis.chunk_offset(start), axis.chunk_offset(stop - 1) + axis.data_size(stop - 1))
        for axis, (start, stop) in zip(array.metadata.grid.dimensions, objects)
    )


class _Checker:
    def __init__(self, array: StoredArray) -> None:
        self._layout, self._store = array.engine().layout(), array.place.store
        self._array, self._guess = array, array.object_bytes
        # Threads only append.
        self._problems: list[Problem] = []
        self._chunks: list[int] = []
        self._sizes: list[int] = []
        self._covered: list[tuple[Shape, int]] = []
        self._holes: list[Box] = []

    def run(self, objects: Sequence[tuple[str, Shape, int]]) -> Checked:
        if self._store.traits.blocking is not None:
            for_each(self._check_directly, objects)
        else:
            large = [item for item in objects if self._layout.sharded and (item[2] or self._guess) > WINDOW]
            small = [item for item in objects if item not in large]
            self._layout.store_path.run(for_each_concurrently(self._check_awaited, small))
            for key, place, size in large:
                with self._noting_errors(key, place):
                    self._check(key, place, _Ranges(StorePath(self._store, key), size))
        problems = sorted(self._problems, key=lambda problem: (problem.key, problem.chunk or ()))
        found, covered = [place for place, _ in self._covered], sum(count for _, count in self._covered)
        return Checked(problems, sum(self._chunks), sum(self._sizes), covered, found, self._holes)

    def _inside(self, place: Shape) -> Shape:
        """Along each axis, how many chunks of a stored object lie inside the array."""
        axes = zip(self._array.metadata.grid.dimensions, place, self._array.decoded_shape)
        return tuple(-(-axis.data_size(at) // length) for axis, at, length in axes)

    def _lose(self, key: str, place: Shape, reason: str) -> None:
        """Note that nothing can be had from an object. Its chunks count as damaged, and not as absent."""
        self._problems.append(Problem("chunk", key, reason))
        self._covered.append((place, math.prod(self._inside(place))))

    @contextlib.contextmanager
    def _noting_errors(self, key: str, place: Shape) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            self._lose(key, place, f"it cannot be read: {error}")

    def _check_directly(self, item: tuple[str, Shape, int]) -> None:
        key, place, _ = item
        assert self._store.traits.blocking is not None
        with self._noting_errors(key, place):
            if (snapshot := self._store.traits.blocking.open(key)) is not None:
                with snapshot:
                    self._check(key, place, snapshot)

    async def _check_awaited(self, item: tuple[str, Shape, int]) -> None:
        key, place, _ = item
        with self._noting_errors(key, place):
            if (value := await self._store.get(key, prototype=cpu.buffer_prototype)) is not None:
                await offload(self._check, key, place, BytesSnapshot(value.as_buffer_like()))

    def _batch(self, place: Shape) -> Batch:
        starts = [axis.chunk_offset(i) for axis, i in zip(self._layout.dimensions, place)]
        return plan(box(starts, [start + 1 for start in starts]), self._layout.dimensions)

    def _check(self, key: str, place: Shape, stored: Snapshot) -> None:
        self._sizes.append(stored.size)
        if self._layout.sharded:
            self._check_shard(key, place, self._layout.shard_format(self._batch(place)), stored)
            return
        self._chunks.append(1)
        chain = self._layout.chain(self._batch(place))
        data = stored.read(0, min(stored.size, chain.max_stored_size + 1))
        self._problems += [Problem("chunk", key, reason) for reason in _faults(chain, [data]).values()]
        self._covered.append((place, 1))

    def _check_shard(self, key: str, place: Shape, format: ShardFormat, shard: Snapshot) -> None:
        def note(position: int, reason: str) -> None:
            inner = tuple(int(i) for i in np.unravel_index(position, format.counts))
            self._problems.append(Problem("chunk", key, reason, inner))

        def decode(chunks: list[tuple[int, memoryview]]) -> None:
            for at, reason in _faults(format.chain, [data for _, data in chunks]).items():
                note(chunks[at][0], reason)

        try:
            if (index := _index_of(format, shard)) is None:
                return
        except DamageError as damage:
            self._lose(key, place, str(damage))
            return
        is_present = (index != ABSENT).any(axis=1)
        present = np.flatnonzero(is_present).tolist()
        self._chunks.append(len(present))
        outside = format.outside(index, shard.size or None)
        positions: list[int] = []
        extents: list[Any] = []
        for position in present:
            if not outside[position] and index[position, 1] <= format.chain.max_stored_size:
                extents += format.locate(index, [position])
                positions.append(position)
            else:
                note(position, "the shard's index gives it an impossible place or size")
        for member in _overlapping(extents):
            note(positions[member], "the shard's index gives it part of the bytes of another chunk")
        step = max(_DECODED_AT_ONCE // max(format.chain.nbytes, 1), 1)
        for start, stop, members in merge_ranges(extents, 1 << 16, WINDOW):
            data = memoryview(shard.read(start, stop))
            chunks = [(positions[m], data[extents[m][0] - start : extents[m][1] - start]) for m in members]
            for_each(decode, (chunks[at : at + step] for at in range(0, len(chunks), step)))
        inside = is_present.reshape(format.counts)[tuple(map(slice, self._inside(place)))]
        self._covered.append((place, int(np.count_nonzero(inside))))
        if not inside.all():
            shard_box = _values_in(self._array, tuple((at, at + 1) for at in place))
            for hole in merged(gaps(np.argwhere(inside).tolist(), inside.shape)):
                axes = zip(hole, self._array.decoded_shape, shard_box)
                self._holes.append(tuple((at + a * n, min(at + b * n, end)) for (a, b), n, (at, end) in axes))


def _overlapping(extents: Sequence[tuple[int, int]]) -> Iterator[int]:
    """The positions of the extents that start inside another. Equal chunks may share all their bytes."""
    last = (0, 0)
    for position in sorted(range(len(extents)), key=extents.__getitem__):
        if extents[position] != last and extents[position][0] < last[1]:
            yield position
        last = max(last, extents[position], key=lambda extent: extent[1])


def _faults(chain: CodecChain, stored: Sequence[BytesLike]) -> dict[int, str]:
    """Why each chunk that cannot be decoded cannot, by position."""
    try:
        with Scratch() as scratch:
            chain.decode(stored, scratch)
    except (ImportError, MemoryError):
        raise
    except Exception as error:
        if len(stored) == 1:
            return {0: str(error) or type(error).__name__}
        return {at: reason for at, data in enumerate(stored) for reason in _faults(chain, [data]).values()}
    return {}
