"""The compiled executor's Python half: it describes arrays and selections in records, and calls the loop.

Each method reports that it has not done its work, if the loop cannot do it or has met anything unusual. The
caller then turns to the interpreted executor, which does it or names the fault.
"""

from __future__ import annotations

import functools
import math
import os
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zarr.abc.direct import FileRules
from zarr.abc.ranges import Adjacent
from zarr.codecs.blosc import BloscCodec
from zarr.codecs.bytes import BytesCodec
from zarr.codecs.chain import CodecChain, is_stock
from zarr.codecs.crc32c_ import Crc32cCodec
from zarr.codecs.gzip import GzipCodec
from zarr.codecs.host import most_encoded
from zarr.codecs.options import SHUFFLES
from zarr.codecs.shard_format import ShardFormat
from zarr.codecs.zlib import ZlibCodec
from zarr.codecs.zstd import ZstdCodec
from zarr.engine import batching
from zarr.engine.compiled import records
from zarr.engine.compiled.functions import CRC32C
from zarr.engine.compiled.loader import loaded_loop
from zarr.engine.compiled.threads import Loop
from zarr.engine.objects.interface import Stored
from zarr.indexing.grid import FixedDimension
from zarr.indexing.plan import Batch, Plan
from zarr.indexing.region import Region, Run
from zarr.indexing.spans import PointSpan
from zarr.runtime.addresses import address_of, extent_of
from zarr.runtime.pool import most_waiting, pool_size
from zarr.runtime.scratch import Scratch
from zarr.typedefs import Shape

# A larger chunk would cost each thread too much memory, and make Ctrl-C wait.
_LARGEST_CHUNK = 64 << 20
_LARGEST_ON_A_MOUNT = 256 << 10
_WAITS = {None: 0, "sync_file_range": records.SYNCS_RANGE, "fdatasync": records.SYNCS_DATA}
_MOST_SHARD_CHUNKS = 1 << 20
# What it takes to open and read a file, and to create one, in nanoseconds.
_READ_FILE_NS, _CREATE_FILE_NS = 4000, 25_000
# What it takes at least to copy a part of a chunk that is not in the processor's cache.
_COPY_CELL_NS = 1000
# Selections that touch more chunks than this on average are listed a second time, with enough room.
_USUAL_CELLS = 16


@functools.cache
def selection_packer(ndim: int) -> Any:
    """Packs a SELECTION from its origin, its lists, each axis's four numbers by kind, and its memory."""
    return struct.Struct("2q" + f"{ndim}q{8 * (records.MAX_AXES - ndim)}x" * 4 + "2q").pack


class Coder:
    """The loop's description of the chunks of one codec chain. Get one from `for_batch`."""

    def __init__(self, loop: Loop, chain: CodecChain, options: dict[str, Any]) -> None:
        self.loop, self.chain, self.dtype = loop, chain, chain.spec.dtype.to_native_dtype()
        ndim, name = len(chain.shape), options.pop("blosc_name", b"")
        self._dimensions = [FixedDimension(side, 1 << 62) for side in chain.shape]
        # What the record points to must live as long as it does.
        self._kept = [fill := chain.fill.array.tobytes(), name]
        self._record = np.zeros((), records.ARRAY)
        self.address, self.pack = address_of(self._record), selection_packer(ndim)
        self.describe(
            **options,
            ndim=ndim,
            item_size=chain.dtype.itemsize,
            nbytes=chain.nbytes,
            chunk=chain.shape,
            stride=chain.strides,
            order=chain.order,
            per_shard=[1] * ndim,
            max_encoded=most_encoded(chain.nbytes),
            swap_unit=0 if chain.dtype == self.dtype else _swap_unit(chain.dtype),
            decode_ns=int(chain.seconds * 1e9),
            encode_ns=int(batching.encode_seconds(chain) * 1e9),
            # Without a fill value, other readers may show anything for an absent chunk.
            keeps_empty=chain.spec.config.write_empty_chunks or chain.spec.fill_value is None,
            blosc_name=address_of(name),
            fill=(address_of(fill), len(fill)),
        )

    def describe(self, **fields: Any) -> None:
        """Set fields of the ARRAY record."""
        for name, value in fields.items():
            if self._record[name].shape:
                self._record[name][: len(value)] = value
            else:
                self._record[name] = value

    def takes(self, array: Any) -> bool:
        """Whether the loop can copy between chunks and this array."""
        return type(array) is np.ndarray and array.dtype == self.dtype

    def selection(self, parts: Sequence[Any], array: NDArray[Any], kept: list[Any]) -> bytes:
        """The SELECTION of a region's parts, or of spans of points. What it points to is added to `kept`."""
        ndim, strides, lists = array.ndim, array.strides, None
        origin, low, size = extent_of(array)
        starts, counts, steps = [0] * ndim, [1] * ndim, [1] * ndim
        for part in parts:
            if isinstance(part, Run):
                starts[part.axis], counts[part.axis], steps[part.axis] = part.start, part.size, part.step
                origin += part.at * strides[part.axis]
                continue
            if lists is None:
                kept.append(lists := np.zeros(ndim, records.LIST))
                lists["leader"] = -1
            span = part if isinstance(part, PointSpan) else PointSpan(part, self._dimensions)
            self._list_points(span, strides, lists, kept)
        listed = 0 if lists is None else address_of(lists)
        packed: bytes = self.pack(origin, listed, *starts, *counts, *steps, *strides, low, size)
        return packed

    def _list_points(self, span: PointSpan, strides: Shape, lists: Any, kept: list[Any]) -> None:
        def table(numbers: Any) -> tuple[int, int]:
            kept.append(numbers := np.ascontiguousarray(numbers, np.int64))
            return address_of(numbers), numbers.nbytes

        axes, inside, at = span.local()
        in_chunk = sum(values * self.chain.strides[axis] for axis, values in zip(axes, inside))
        tables = table(span.bounds), table(in_chunk), table(at * strides[axes[0]])
        for axis, chunks in zip(axes, span.chunks.T):
            lists[axis] = axes[0], len(chunks), table(chunks), *tables

    def _selection_of(self, batch: Any, kept: list[Any]) -> bytes:
        """Chunks in memory have no place, so each run is counted from its first chunk."""
        parts = [span if isinstance(span, PointSpan) else span.local() for span in batch.spans]
        return self.selection(parts, batch.array, kept)

    def decode(self, batch: Any, stored: Stored) -> bool:
        """Decode the chunks of a batch from memory, on this thread, and copy what is wanted."""
        kept: list[Any] = []
        tables = _tables(stored=_addresses_of(stored, kept), kept=kept)
        return self.loop.run(self.address, self._selection_of(batch, kept), records.DECODE, 1, tables) >= 0

    def table_of(self, chunks: Sequence[NDArray[Any]], kept: list[Any]) -> bytes:
        """A TABLES record of chunks that are in their stored form. What it points to is added to `kept`."""
        return _tables(stored=np.array([(address_of(chunk), chunk.nbytes) for chunk in chunks]), kept=kept)

    def encode(self, batch: Any, old: Stored | None, scratch: Scratch) -> Stored | None:
        """The stored form of a batch's chunks, written over `old`, in the memory of `scratch`."""
        kept: list[Any] = []
        output, sizes = (
            scratch.take(batch.count * most_encoded(self.chain.nbytes)),
            np.empty(batch.count, "i8"),
        )
        stored: Any = {} if old is None else {"stored": _addresses_of(old, kept)}
        tables = _tables(output=output, results=sizes, **stored, kept=kept)
        if self.loop.run(self.address, self._selection_of(batch, kept), records.ENCODE, 1, tables) < 0:
            return None
        bounds = [0, *sizes.clip(0).cumsum().tolist()]
        encoded = Adjacent(output.data[: bounds[-1]], bounds)
        return encoded if sizes.min() > 0 else [data if len(data) else None for data in encoded]


class FileCoder(Coder):
    """The same, for an array whose chunks or shards are local files. Get one from `for_files`."""

    can_write: bool

    def locate(
        self, shape: Shape, prefix: bytes, separator: str, document: bytes, refuses_absent: bool
    ) -> None:
        """Describe the array's grid and the names of its files."""
        self._kept += [prefix, document]
        self.can_write, self._version, self._device = True, None, -1
        self.describe(
            grid=[-(-length // side) for length, side in zip(shape, self.chain.shape)],
            prefix=(address_of(prefix), len(prefix)),
            separator=ord(separator),
            document=address_of(document),
            refuses_absent=refuses_absent,
        )

    def expect(self, version: Any) -> None:
        """Note the version of the metadata, as `FolderReader.version` gives it, for IF_CURRENT."""
        if version is not self._version:
            self.describe(**dict(zip(("inode", "size", "modified", "changed"), version[1:])))
            self._version = version

    def read(self, targets: Sequence[tuple[Region, NDArray[Any]]], is_networked: bool) -> int:
        """Read regions into their arrays, decoding each chunk once. Returns FAILED, or FOUND and ABSENT."""
        if is_networked:
            self.describe(most_waiting=most_waiting())
        kept: list[Any] = []
        return self.read_selections([self.selection(region, array, kept) for region, array in targets], kept)

    def read_selections(self, selections: Sequence[bytes], kept: list[Any]) -> int:
        """Like `read`, for SELECTION records. `kept` has what they point to."""
        joined, count = b"".join(selections), len(selections)
        tables = None if count == 1 else self._group_by_chunk(joined, count, kept)
        return self.loop.run(self.address, joined, records.READ_FILES, pool_size(), tables)

    def _group_by_chunk(self, selections: bytes, count: int, kept: list[Any]) -> bytes:
        capacity, cells = 0, _USUAL_CELLS * count
        while capacity < cells:
            capacity, chunks, members = cells, np.empty(cells, np.int64), np.empty((cells, 2), np.int64)
            tables = _tables(count, results=chunks, members=members, kept=[])
            cells = self.loop.run(self.address, selections, records.LIST_CHUNKS, 1, tables)
        chunks = chunks[:cells]
        if (chunks[1:] > chunks[:-1]).all():
            return _tables(count, members=members, bounds=np.arange(cells + 1), kept=kept)
        order = chunks.argsort(kind="stable")
        bounds = np.concatenate([[0], np.flatnonzero(np.diff(chunks[order])) + 1, [cells]])
        return _tables(count, members=members.take(order, 0), bounds=bounds, kept=kept)

    def write(self, objects: Any, rules: FileRules) -> NDArray[np.bool]:
        """Store the chunks or shards of a box. Marks those that are left to the interpreted executor."""
        kept: list[Any] = []
        left = np.zeros(objects.count, bool)
        selection = self.selection([span.part for span in objects.spans], objects.array, kept)
        if self.write_selection(selection, rules, 0, _tables(results=left, kept=kept)) < 0:
            left[:] = True
        return left

    def write_selection(self, selection: bytes, rules: FileRules, flags: int, tables: bytes | None) -> int:
        """Create the files that are absent, and then replace the others. Returns FAILED, LEFT or 0."""
        run, threads = self.loop.run, pool_size()
        outcome = run(self.address, selection, records.CREATE_FILES | flags, threads, tables)
        if outcome != records.LEFT:
            return outcome
        if self._device != rules.device:
            # The device's number, in the form that `statx` gives.
            self.describe(device=os.major(rules.device) | os.minor(rules.device) << 32)
            self._device = rules.device
        flags |= _WAITS[rules.wait] | records.KEEPS_OLD * rules.keeps_old
        replaced = run(self.address, selection, records.REPLACE_FILES | flags, threads, tables)
        # After a failure, the table of results still says which files the interpreted executor has to write.
        return records.LEFT if replaced < 0 else replaced


def _tables(selections: int = 0, *, kept: list[Any], **tables: NDArray[Any]) -> bytes:
    """A TABLES record. What it points to is added to `kept`."""
    kept += tables.values()
    numbers = [selections]
    for name in (records.TABLES.names or ())[1:]:
        numbers += (address_of(tables[name]), tables[name].nbytes) if name in tables else (0, 0)
    return struct.pack(f"{len(numbers)}q", *numbers)


def _addresses_of(stored: Stored, kept: list[Any]) -> NDArray[np.int64]:
    if isinstance(stored, Adjacent):
        bounds = np.array(stored.bounds, np.int64)
        return np.stack([bounds[:-1] + address_of(stored.joined), np.diff(bounds)], axis=1)
    kept.append(items := list(stored))
    return np.array(
        [(0, records.NO_CHUNK) if data is None else (address_of(data), len(data)) for data in items]
    )


def _swap_unit(stored: np.dtype[Any]) -> int:
    """The size of the numbers in an item, whose bytes the other byte order reverses. 0 if they differ."""
    unit = {"c": stored.itemsize // 2, "U": 4}.get(stored.kind, stored.itemsize)
    return unit if stored.kind in "iufcmMU" and unit in (2, 4, 8) else 0


def _has_plain_chunks(chain: CodecChain) -> bool:
    dtype = chain.spec.dtype.to_native_dtype()
    if not (chain.plain and 0 < len(chain.shape) <= records.MAX_AXES and chain.nbytes <= _LARGEST_CHUNK):
        return False
    return not dtype.hasobject and (chain.dtype == dtype or bool(_swap_unit(chain.dtype)))


def _options_of(loop: Loop, chain: CodecChain) -> dict[str, Any] | None:
    """The codecs' part of the ARRAY record, or None if the loop does not serve this chain."""
    if not _has_plain_chunks(chain):
        return None
    codecs = list(chain.compressors)
    has_crc = bool(codecs) and type(codecs[-1]) is Crc32cCodec and codecs.pop() is not None
    options: dict[str, Any] = {"compressor": records.NONE}
    match codecs:
        case []:
            pass
        case [ZstdCodec() as codec] if _is_unchanged(codec, ZstdCodec):
            options = {"compressor": records.ZSTD, "level": codec.level, "zstd_checksum": codec.checksum}
        case [GzipCodec() | ZlibCodec() as codec] if _is_unchanged(codec, GzipCodec):
            compressor = records.GZIP if isinstance(codec, GzipCodec) else records.ZLIB
            options = {"compressor": compressor, "level": codec.level}
        case [BloscCodec() as codec] if _is_unchanged(codec, BloscCodec) and codec.cname != "snappy":
            options = {"compressor": records.BLOSC, "level": codec.clevel, "blosc_name": codec.cname.encode()}
            options |= {"shuffle": SHUFFLES.index(codec.shuffle), "type_size": codec.typesize}
            options["block_size"] = codec.blocksize
        case _:
            return None
    is_served = options["compressor"] in loop.codecs and (CRC32C in loop.codecs or not has_crc)
    return {**options, "has_crc": has_crc} if is_served else None


def _is_unchanged(codec: Any, base: type[Any]) -> bool:
    """Whether no subclass has changed what a compressor does to bytes."""
    methods = ("encode_bytes", "decode_bytes", "decode_exact")
    return all(getattr(type(codec), method) is getattr(base, method) for method in methods)


def for_batch(chain: CodecChain, batch: Plan) -> Coder | None:
    """The Coder for a batch's chunks in memory, or None if the loop does not serve them."""
    if type(batch) is not Batch or (loop := loaded_loop()) is None:
        return None
    if chain.compiled is None or chain.compiled[0] is not loop:
        options = _options_of(loop, chain)
        chain.compiled = loop, None if options is None else Coder(loop, chain, options)
    coder: Coder | None = chain.compiled[1]
    return coder if coder is not None and coder.takes(batch.array) else None


def for_decoded(chain: CodecChain) -> Coder | None:
    """The Coder that copies from the decoded chunks of a chain, or None if the loop does not serve them."""
    if (loop := loaded_loop()) is None or not _has_plain_chunks(chain):
        return None
    coder = Coder(loop, chain, {"compressor": records.NONE})
    coder.describe(decode_ns=_COPY_CELL_NS)
    return coder


def suits_a_mount(chain: CodecChain, sharded: bool) -> bool:
    """Whether the loop reads such files from a network mount faster than the interpreted executor does.

    Each of its many threads has its own buffers for a chunk, and would open a shard and read its index anew.
    """
    return not sharded and chain.nbytes <= _LARGEST_ON_A_MOUNT


def for_files(
    loop: Loop, chain: CodecChain, shards: ShardFormat | None, shape: Shape, first_key: str, document: str
) -> FileCoder | None:
    """The FileCoder for an array in a folder, or None if the loop does not serve its layout.

    `first_key` is the path of its first chunk, which ends in a 0 for each axis. `document` is the path of
    its metadata.
    """
    ndim, options = len(shape), _options_of(loop, chain)
    if (
        options is None
        or math.prod(length // side + 1 for length, side in zip(shape, chain.shape)) >= 1 << 56
    ):
        return None
    prefix = os.fsencode(first_key[: 1 - 2 * ndim])
    if len(prefix) + 21 * ndim + 64 > records.MAX_PATH or b"\0" in prefix or max(shape) >= 1 << 60:
        return None
    coder = FileCoder(loop, chain, options)
    separator = first_key[-2] if ndim > 1 else "/"
    coder.locate(shape, prefix, separator, os.fsencode(document), not chain.spec.config.read_missing_chunks)
    per_file = 1
    if shards is not None:
        serializer, *checks = shards.index_codecs
        has_crc, per_file = bool(checks), shards.count
        is_little = is_stock(serializer, BytesCodec) and getattr(serializer, "endian", None) == "little"
        if not is_little or [type(check) for check in checks] != [Crc32cCodec] * has_crc:
            return None
        if shards.count > _MOST_SHARD_CHUNKS or (has_crc and CRC32C not in loop.codecs):
            return None
        coder.can_write = shards.streams
        coder.describe(per_shard=shards.counts, shard_chunks=shards.count, index_size=shards.index_size)
        coder.describe(index_at_start=shards.index_at_start, index_has_crc=has_crc)
    coder.describe(
        decode_ns=int(chain.seconds * 1e9) + _READ_FILE_NS // per_file,
        encode_ns=int(batching.encode_seconds(chain) * 1e9) + _CREATE_FILE_NS // per_file,
    )
    return coder
