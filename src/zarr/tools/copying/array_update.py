"""Bringing an earlier copy of an array up to date, by sending only the keys that differ."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from zarr.buffer import cpu
from zarr.engine.changes import changes
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata, GroupMetadata
from zarr.metadata.group import node_file
from zarr.metadata.meaning import dimension_names
from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import takes_any_key
from zarr.runtime.concurrent import map_concurrently
from zarr.storage.path import StorePath
from zarr.storage.remote.stamps import md5_in
from zarr.tools.copying.array_copy import ArrayCopy
from zarr.tools.copying.equal_keys import EqualKeys, Version, versions_in
from zarr.tools.copying.file_copy import PIECE, pieces_of
from zarr.tools.sources.contents import files_among_chunks
from zarr.tools.sources.listing import Listing, StoredArray
from zarr.tools.tasks.parallel import LANES, parallel_map
from zarr.tools.tasks.runner import Runner, Stage, runs_of
from zarr.tools.tasks.transfer import Keys, Receipts, write_documents
from zarr.typedefs import ZarrFormat


class _Side(NamedTuple):
    """One of two keys that are compared."""

    name: str
    version: Version


def array_at(place: StorePath, zarr_format: ZarrFormat | None) -> StoredArray | None:
    """The array at a place, or None if there is none that can be read."""
    try:
        stored = place.run(read_metadata(place, zarr_format, False))
    except ValueError:
        return None
    return None if stored is None or isinstance(stored, GroupMetadata) else StoredArray(stored, place)


def update_for(copy: ArrayCopy, *, deletes_files: bool) -> ArrayUpdate | None:
    """The update of the array that is in the way of a copy. None if its stored objects are of no use."""
    source, (target, place, _) = copy.source, copy.dest
    if not (isinstance(source, StoredArray) and copy.copies_bytes):
        return None
    if (dest := array_at(place, target.zarr_format)) is None or not target.same_layout(dest.metadata):
        return None
    if not place.store.supports_deletes or (listing := dest.listing()) is None:
        raise CopyError(
            f"{place} cannot be updated, since its store cannot list and delete keys. Copy it anew."
        )
    return ArrayUpdate(copy, source, dest, listing, deletes_files)


class ArrayUpdate:
    """The plan for one array. Making it changes nothing, and nor does `compare`.

    Attributes:
        sent: The names of the source's keys that differ, as far as is known.
        removed: The names of the keys that only the destination has.
    """

    def __init__(
        self, copy: ArrayCopy, source: StoredArray, dest: StoredArray, listing: Listing, deletes_files: bool
    ) -> None:
        self._source, self._dest, self._target = source, dest, copy.dest.metadata
        self._old = versions_in(copy.listing or _looked_up(source))
        self._new = versions_in(listing)
        chunks = {name: self._target.encode_chunk_key(at) for name, at in source.objects(self._old).items()}
        self._pairs = chunks | {name: name for name in copy.files}
        # Chunks past the edge go too, or the array could grow over them.
        theirs = self._new.keys() - dest.non_chunks(self._new)
        theirs |= files_among_chunks(dest, listing).keys() if deletes_files else set()
        self.removed = sorted(theirs.difference(self._pairs.values()))
        self._equal_keys = EqualKeys(source.place, dest.place)
        known = self._equal_keys.known(self._pairs, self._old, self._new)
        self.sent: list[str] = []
        self._doubtful: list[tuple[_Side, _Side]] = []
        for name in self._pairs.keys() - known:
            old, new = self._old[name], self._new.get(self._pairs[name])
            if new is None or (old.size and new.size and old.size != new.size):
                self.sent.append(name)
            elif (md5 := md5_in(old.tag)) is None or md5 != md5_in(new.tag):
                self._doubtful.append((_Side(name, old), _Side(self._pairs[name], new)))
        self._doubtful.sort(key=lambda pair: pair[0].name)

    def _sizes(self, names: Iterable[str]) -> list[int]:
        return [self._old[name].size or self._source.object_bytes for name in names]

    @property
    def doubtful_bytes(self) -> int:
        """The size of the keys that `compare` must read."""
        return sum(self._sizes(old.name for old, _ in self._doubtful))

    @property
    def nbytes(self) -> int:
        """The size of the keys that are sent."""
        return sum(self._sizes(self.sent))

    @property
    def resized_dimensions(self) -> list[str]:
        """The names of the axes whose length changes."""
        axes = zip(dimension_names(self._target), self._target.shape, self._dest.metadata.shape)
        return [name for name, new, old in axes if name and new != old]

    @property
    def is_needed(self) -> bool:
        """Whether anything differs."""
        return bool(self.sent or self.removed or _documents(self._target) != _documents(self._dest.metadata))

    @property
    def _probe_keys(self) -> list[StorePath]:
        return [array.place / node_file(array.metadata) for array in (self._source, self._dest)]

    def compare(self, runner: Runner) -> None:
        """Read the keys whose versions do not tell, and add those that differ to `sent`."""
        runs, total = runs_of(self._sizes(old.name for old, _ in self._doubtful), runner.max_mem)
        places, lanes = (self._source.place, self._dest.place), min(runner.max_mem // (2 * PIECE) + 1, LANES)
        stage = Stage(
            len(runs), lambda at: partial(_differing, *places, self._doubtful[runs[at]], lanes), total
        )
        self.sent += itertools.chain.from_iterable(
            names for _, names in runner.run(stage, (), self._probe_keys)
        )
        self.sent.sort()

    def shrink(self) -> bool:
        """First step: cut the axes that are shorter now, before their chunks go. True if there are any."""
        stored, place = self._dest.metadata, self._dest.place
        shape = tuple(map(min, stored.shape, self._target.shape))
        # A store such as Icechunk's takes no chunk past the edge, and shows nothing before its commit.
        if not takes_any_key(place):
            self.describe()
        if shape == stored.shape:
            return False
        self._store(stored.update_shape(shape))
        changes.note()
        return True

    def send(self, runner: Runner) -> None:
        """Second step: store and remove chunks."""
        source, dest = self._source.place, self._dest.place
        keys = Keys(source, dest, [(name, self._pairs[name]) for name in self.sent])
        receipts = Receipts()
        for _, part in runner.run(keys.stage(self._sizes(self.sent), runner.max_mem), (), self._probe_keys):
            receipts |= part
        if self.removed:
            dest.run(dest.store.delete_many([(dest / name).path for name in self.removed]))
        if self.sent or self._doubtful:
            equal = {name: self._new[name] for name in self._new.keys() - {new for _, new in keys.names}}
            self._equal_keys.remember(self._pairs, self._old, receipts, equal)

    def describe(self) -> None:
        """Last step: store the new shape and attributes."""
        self._store(self._target)

    def _store(self, metadata: ArrayMetadata) -> None:
        old, documents = _documents(self._dest.metadata), metadata.to_buffer_dict(cpu.buffer_prototype)
        write_documents(
            self._dest.place,
            {name: new for name, new in documents.items() if new.to_bytes() != old.get(name)},
        )
        self._dest = self._dest._replace(metadata=metadata)


def _documents(metadata: ArrayMetadata) -> dict[str, bytes]:
    return {name: value.to_bytes() for name, value in metadata.to_buffer_dict(cpu.buffer_prototype).items()}


def _looked_up(array: StoredArray) -> Listing:
    """The stored objects of an array that cannot be listed, as on a web server, from a request for each."""
    place, encodings = array.place, array.engine().keys.candidates
    places = itertools.product(*map(range, array.metadata.grid.grid_shape))
    names = sorted({encoding.encode_chunk_key(at) for at in places for encoding in encodings})

    async def look_up(name: str) -> Version | None:
        try:
            return Version(
                await place.store.getsize(key := (place / name).path), await place.store.change_token_of(key)
            )
        except FileNotFoundError:
            return None

    found = {name: each for name, each in zip(names, place.run(map_concurrently(look_up, names))) if each}
    return Listing(
        place, {name: each.size for name, each in found.items()}, [each.tag for each in found.values()]
    )


def _differing(
    source: StorePath, dest: StorePath, pairs: Sequence[tuple[_Side, _Side]], lanes: int
) -> list[str]:
    """The source's names of the pairs whose bytes differ. An ETag that is the MD5 spares reading its key."""

    def md5_of(place: StorePath, side: _Side) -> str:
        hashed = hashlib.md5(usedforsecurity=False)
        for piece in pieces_of(place / side.name, side.version.size):
            hashed.update(piece)
        return hashed.hexdigest()

    def differs(pair: tuple[_Side, _Side]) -> bool:
        first, second = sorted(
            zip((source, dest), pair), key=lambda each: md5_in(each[1].version.tag) is not None
        )
        found = md5_of(*first)
        # With encryption, an ETag may only look like an MD5.
        return found != md5_in(second[1].version.tag) and found != md5_of(*second)

    return [old.name for (old, _), differ in zip(pairs, parallel_map(differs, pairs, lanes)) if differ]
