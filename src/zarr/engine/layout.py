"""Where an array's stored objects are, and how they are encoded."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import floordiv, mod
from typing import Any

from zarr.abc.buffer import BufferPrototype
from zarr.abc.direct import DirectAccess
from zarr.abc.spec import ArrayConfig, ArraySpec
from zarr.abc.store import as_folder
from zarr.abc.traits import overrides
from zarr.codecs.chain import CodecChain, DamageError, is_stock
from zarr.codecs.shard_format import ShardFormat
from zarr.codecs.sharding import ShardingCodec
from zarr.codecs.value_checks import may_refuse_values
from zarr.engine.cache import CachedRead
from zarr.engine.compiled import executor
from zarr.engine.compiled.executor import FileCoder
from zarr.engine.compiled.loader import loaded_loop
from zarr.engine.compiled.threads import Loop
from zarr.errors import ChunkNotFoundError, CorruptChunkError
from zarr.indexing import listing
from zarr.indexing.grid import FixedDimension
from zarr.indexing.listing import Listing
from zarr.indexing.plan import Plan
from zarr.metadata import ArrayMetadata
from zarr.metadata.chunk_keys import ChunkKeyEncoding, DefaultChunkKeyEncoding, V2ChunkKeyEncoding
from zarr.metadata.group import node_file
from zarr.storage.path import StorePath
from zarr.typedefs import Shape


class Layout:
    """All that is worked out once for an array, rather than for each call. Threads share it.

    A *stored object* is what has a key: a shard if the array's only codec is sharding, else a chunk.
    """

    def __init__(
        self,
        metadata: ArrayMetadata,
        store_path: StorePath,
        config: ArrayConfig,
        prototype: BufferPrototype,
        key_encoding: ChunkKeyEncoding,
    ) -> None:
        self.metadata, self.store_path, self.config, self.prototype = metadata, store_path, config, prototype
        self.store = store_path.store
        self.dimensions = metadata.grid.dimensions
        self.key = _key_function(as_folder(store_path.path), key_encoding, metadata.ndim)
        codecs = metadata.codec_chain
        first = codecs[0]
        alone = len(codecs) == 1 and isinstance(first, ShardingCodec) and is_stock(first, ShardingCodec)
        self._sharding = first if alone and isinstance(first, ShardingCodec) else None
        self.sharded = self._sharding is not None
        self.is_regular = metadata.grid.is_regular
        self.may_refuse_values = may_refuse_values(codecs)
        # Whether the last chunk or shard at a ragged edge that was written to a service was absent.
        self.edges_seem_absent = True
        self._token = object()
        self._has_numbered_keys = type(key_encoding) in (DefaultChunkKeyEncoding, V2ChunkKeyEncoding)
        self._file_coder: tuple[DirectAccess | None, FileCoder | None] = None, None
        self._chains: dict[Shape | None, CodecChain] = {}
        self._formats: dict[Shape | None, ShardFormat] = {}

    def _shape(self, batch: Plan | None) -> Shape:
        first = (0,) * len(self.dimensions) if batch is None else batch.first()
        return tuple(d.chunk_size(chunk) for d, chunk in zip(self.dimensions, first))

    def _spec(self, batch: Plan | None) -> ArraySpec:
        metadata = self.metadata
        return ArraySpec(self._shape(batch), metadata.dtype, metadata.fill_value, self.config, self.prototype)

    def chain(self, batch: Plan | None) -> CodecChain:
        """The codecs of the chunks in a batch's stored objects, or in the first one of the array."""
        shape = None if self.is_regular else self._shape(batch)
        if (chain := self._chains.get(shape)) is None:
            codecs = self.metadata.codec_chain
            chain = self.shard_format(batch).chain if self.sharded else CodecChain(codecs, self._spec(batch))
            self._chains[shape] = chain
        return chain

    def shard_format(self, batch: Plan | None) -> ShardFormat:
        """The format of a batch's shards, or of the first one of the array."""
        shape = None if self.is_regular else self._shape(batch)
        if (format := self._formats.get(shape)) is None:
            assert self._sharding is not None
            format = self._formats[shape] = self._sharding.format(self._spec(batch))
        return format

    def list_box(self, runs: Iterable[Iterable[int]], array: Any) -> Listing:
        """On a regular grid, the plan of a box. See `listing.of_box`."""
        per_shard = self.shard_format(None).counts if self.sharded else None
        return listing.of_box(runs, array, self.chain(None).shape, per_shard)

    @functools.cached_property
    def largest_nbytes(self) -> int:
        """The decoded size of the largest stored object."""
        sides = [d.size if isinstance(d, FixedDimension) else max(d.edges.runs)[0] for d in self.dimensions]
        nbytes: int = math.prod(sides) * self.metadata.dtype.to_native_dtype().itemsize
        return nbytes

    def keys(self, batch: Plan) -> list[str]:
        """The keys of a batch's stored objects."""
        return list(map(self.key, batch.coordinates()))

    def locate(self, chunk: Shape) -> tuple[str, Shape]:
        """On a regular grid: the key that holds a chunk, and its place in that shard or else the grid."""
        if not self.sharded:
            return self.key(chunk), chunk
        counts = self.shard_format(None).counts
        return self.key(tuple(map(floordiv, chunk, counts))), tuple(map(mod, chunk, counts))

    def file_coder(self, access: DirectAccess | None) -> FileCoder | None:
        """The compiled executor for the array's files, if they are in a folder and it serves them."""
        if access is None or (loop := loaded_loop()) is None:
            return None
        if self._file_coder[0] is not access:
            self._file_coder = access, self._new_file_coder(loop, access)
        return self._file_coder[1]

    def _new_file_coder(self, loop: Loop, access: DirectAccess) -> FileCoder | None:
        metadata = self.metadata
        if not (self.is_regular and self._has_numbered_keys):
            return None
        if access.is_networked and not executor.suits_a_mount(self.chain(None), self.sharded):
            return None
        first = access.local_path(self.key((0,) * metadata.ndim))
        document = access.local_path((self.store_path / node_file(metadata)).path)
        if first is None or document is None:
            return None
        shards = self.shard_format(None) if self.sharded else None
        return executor.for_files(loop, self.chain(None), shards, metadata.shape, first, document)

    def cached_read(self, wanted: Plan, capacity: int) -> CachedRead | None:
        """A read's use of a chunk cache of `capacity` bytes. None if it cannot hold these chunks."""
        chain = self.chain(wanted)
        # The size of objects is not known, and a result would share those that can be changed.
        if chain.dtype.hasobject or chain.nbytes > capacity:
            return None
        count = wanted.chunks_inside(chain.shape) if self.sharded else wanted.count
        return CachedRead(self.identity, self._token, capacity, count * chain.nbytes)

    @functools.cached_property
    def identity(self) -> Hashable:
        """Equal for layouts whose keys hold the same chunks, and decode them alike."""
        document = {k: v for k, v in self.metadata.to_dict().items() if k not in ("shape", "attributes")}
        # What another class of store reaches, and what it does to the bytes, cannot be told from outside.
        store, traits = self.store, self.store.traits
        is_known = traits.shared and traits.updates != "process lock" and not overrides(store)
        return f"{store.lock_scope} {document}" if is_known else object()

    def note_absent(self, key: str) -> None:
        """Called for a stored object that is absent. Raises ChunkNotFoundError if that is not allowed."""
        if not self.config.read_missing_chunks:
            raise ChunkNotFoundError(
                f"The chunk {key!r} of the array at {self.store_path} is absent. "
                "Set array.read_missing_chunks to True to read it as fill values."
            )

    def corrupt(self, keys: Sequence[str], damage: DamageError) -> CorruptChunkError:
        """The error for damage that was found among these stored objects."""
        error = CorruptChunkError(
            f"The {'shard' if self.sharded else 'chunk'} {keys[damage.position]!r} of the array at "
            f"{self.store_path} cannot be decoded: {damage}. Restore it, or overwrite all of it."
        )
        error.__cause__ = damage.__cause__
        return error

    @contextlib.contextmanager
    def naming(self, key: str) -> Iterator[None]:
        """Add the key and the array to an error from the store."""
        try:
            yield
        except Exception as error:
            self.add_note(error, key)
            raise

    def add_note(self, error: Exception, key: str) -> None:
        """Add the key and the array to an error, unless it has them."""
        if key not in str(error):
            error.add_note(f"This happened at the key {key!r} of the array at {self.store_path}.")


def _key_function(folder: str, encoding: ChunkKeyEncoding, ndim: int) -> Callable[[Shape], str]:
    if type(encoding) not in (DefaultChunkKeyEncoding, V2ChunkKeyEncoding) or not ndim:
        return lambda coordinates: folder + encoding.encode_chunk_key(coordinates)
    template = folder.replace("%", "%%") + encoding.encode_chunk_key((0,) * ndim).replace("0", "%d")
    return functools.partial(str.__mod__, template)
