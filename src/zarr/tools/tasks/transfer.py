"""The tasks that move data: stored bytes as they are, or a block of values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from zarr.abc.atomic import watch_version
from zarr.abc.buffer import Buffer
from zarr.abc.direct import DirectAccess
from zarr.abc.store import as_folder
from zarr.buffer import cpu
from zarr.codecs.casts import check_fit
from zarr.engine.values import prepare
from zarr.errors import CopyError
from zarr.indexing.region import box
from zarr.nodes.paths import NODE_FILES
from zarr.runtime import driver
from zarr.runtime.concurrent import for_each_concurrently
from zarr.runtime.pool import for_each
from zarr.storage.path import StorePath
from zarr.tools.sources.listing import StoredArray
from zarr.tools.tasks.runner import Stage, runs_of
from zarr.typedefs import Shape

# By the name of a key in the destination: what its store said of the version that a copy made.
Receipts: TypeAlias = dict[str, Hashable]


class Keys(NamedTuple):
    """Keys to be copied, as pairs of names relative to two places. If `listed`, each must be there."""

    source: StorePath
    dest: StorePath
    names: Sequence[tuple[str, str]]
    listed: bool = True

    def stage(self, sizes: Sequence[int], max_mem: int) -> Stage:
        """The tasks that copy them, given the size of each."""
        runs, total = runs_of(sizes, max_mem)
        return Stage(len(runs), lambda number: self._replace(names=self.names[runs[number]]).copy, total)

    def copy(self) -> Receipts:
        """Copy them all now."""
        old, new = as_folder(self.source.path), as_folder(self.dest.path)
        pairs, stored = [(old + source, new + dest) for source, dest in self.names], Receipts()
        reader, writer = self.source.store.traits.blocking, self.dest.store.traits.blocking
        if reader is not None and writer is not None:
            copy = partial(self._copy_directly, reader, writer, stored)
            for_each(partial(reader.retrying, writer.retrying, copy), pairs)
        else:
            driver.sync(for_each_concurrently(partial(self._copy_awaited, stored), pairs, writes=True))
        return {key[len(new) :]: version for key, version in stored.items() if version is not None}

    def _copy_directly(
        self, reader: DirectAccess, writer: DirectAccess, stored: Receipts, keys: tuple[str, str]
    ) -> None:
        if (snapshot := reader.open(keys[0])) is None:
            self._note_absent(keys[0])
            return
        with snapshot, writer.edit(keys[1]) as draft:
            draft.append_from(snapshot, 0, snapshot.size)
            with watch_version() as watch:
                draft.commit()
        stored[keys[1]] = watch.version

    async def _copy_awaited(self, stored: Receipts, keys: tuple[str, str]) -> None:
        if (value := await self.source.store.get(keys[0], prototype=cpu.buffer_prototype)) is None:
            self._note_absent(keys[0])
            return
        with watch_version() as watch:
            await self.dest.store.set(keys[1], value)
        stored[keys[1]] = watch.version

    def _note_absent(self, key: str) -> None:
        if self.listed:
            raise CopyError(f"{key!r} vanished from {self.source.store} during the copy. Run it again.")


def read_block(source: StoredArray, starts: Shape, stops: Shape) -> NDArray[Any]:
    """The values between two corners."""
    engine = source.engine()
    values = np.empty([b - a for a, b in zip(starts, stops)], engine.dtype)
    source.place.run(engine.read(box(starts, stops), values, cpu.buffer_prototype))
    return values


def check_block(read: Callable[[], NDArray[Any]], dest: StoredArray, starts: Shape, stops: Shape) -> None:
    """Raise ValueError unless what `read` gives fits the array's type."""
    try:
        check_fit(read(), dest.native_dtype)
    except ValueError as error:
        raise ValueError(f"Nothing was copied to {dest.place}. {error}") from error


def copy_block(read: Callable[[], NDArray[Any]], dest: StoredArray, starts: Shape, stops: Shape) -> None:
    """Store what `read` gives between two corners, if the values fit the array's type."""
    values = driver.run(prepare(read(), None, dest.metadata.dtype, exact=True))
    dest.place.run(dest.engine().write(box(starts, stops), values, cpu.buffer_prototype))


def write_documents(place: StorePath, documents: Mapping[str, Buffer]) -> None:
    """Store a node's metadata. The file that makes it a node goes last."""
    for name in sorted(documents, key=lambda name: name in NODE_FILES):
        place.run((place / name).set(documents[name]))
