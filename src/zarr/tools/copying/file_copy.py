"""Copying and comparing the files of a source that are not Zarr's, such as OME-XML and tables."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from zarr.abc.ranges import ByteRequest, OffsetByteRequest, RangeByteRequest
from zarr.buffer import cpu
from zarr.errors import CopyError
from zarr.nodes.caller_warnings import warn
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import is_link, plain_folder, takes_any_key
from zarr.runtime.cancel import checkpoint
from zarr.storage.path import StorePath, parents
from zarr.storage.spool import Spool
from zarr.tools.sources.listing import list_key
from zarr.tools.tasks.parallel import parallel_map
from zarr.tools.tasks.runner import Stage, Task, runs_of
from zarr.tools.tasks.transfer import Keys
from zarr.typedefs import BytesLike

# A file is read this much at a time.
PIECE = 8 << 20
# Each file that is being copied holds one piece in memory.
FILES_AT_ONCE = 4


def files_to_carry(source: StorePath, dest: StorePath, sizes: dict[str, int]) -> dict[str, int]:
    """The files, or none with a warning if the destination takes none. Raises CopyError for a bad name."""
    if sizes and not takes_any_key(dest):
        warn(
            f"{dest.store} takes only Zarr's own keys, so {len(sizes):,} other files are left out, such as "
            f"{source / min(sizes)}. Keep them elsewhere."
        )
        return {}
    for name in sizes:
        if "\\" in name:
            raise CopyError(
                f"The name {name!r} in {source} has a backslash, which no key may have. "
                "Rename it, or ask for a copy without files."
            )
    return sizes


def copy_files(source: StorePath, dest: StorePath, sizes: Mapping[str, int]) -> Stage:
    """The tasks that copy files, given by relative name. A large file is a task of its own."""
    names = list(sizes)
    runs, total = runs_of(list(sizes.values()), 4 * PIECE)
    # From disk to disk a file is never held whole.
    is_streamed = plain_folder(source) is not None and plain_folder(dest) is not None

    def make(number: int) -> Task:
        first, *_ = run = names[runs[number]]
        if sizes[first] > PIECE and not is_streamed:
            return partial(_copy_large, source / first, dest / first, sizes[first])
        return Keys(source, dest, [(name, name) for name in run]).copy

    return Stage(len(runs), make, total)


def _copy_large(source: StorePath, dest: StorePath, size: int) -> None:
    with contextlib.closing(Spool()) as spool:
        for piece in pieces_of(source, size):
            spool.append([piece])
        dest.run(dest.set(cpu.Buffer.from_bytes(spool.value())))


def pieces_of(key: StorePath, size: int) -> Iterator[BytesLike]:
    """The bytes of a key of about this size. Raises FileNotFoundError."""

    def get(request: ByteRequest | None) -> BytesLike:
        if (value := key.run(key.get(cpu.buffer_prototype, request))) is None:
            raise FileNotFoundError(f"{key} is not there.")
        return value.as_buffer_like()

    start = 0
    # A server that ignores ranges would send the whole file for each piece.
    while start + PIECE < size and key.store.traits.serves_ranges:
        checkpoint()
        yield get(RangeByteRequest(start, start + PIECE))
        start += PIECE
    yield get(OffsetByteRequest(start) if start else None)


def same_file(source: StorePath, copy: StorePath, size: int) -> bool:
    """Whether a copy has the bytes of a file of this size. Raises FileNotFoundError if either is absent."""

    def checksum(key: StorePath, size: int) -> bytes:
        hashed = hashlib.sha256()
        for piece in pieces_of(key, size):
            hashed.update(piece)
        return hashed.digest()

    if (stored := list_key(copy)) is None:
        raise FileNotFoundError(f"{copy} is not there.")
    sizes_differ = size and stored and size != stored
    return not sizes_differ and checksum(source, size) == checksum(copy, stored)


def files_to_skip(
    source: StorePath, dest: StorePath, sizes: Mapping[str, int], nodes: Collection[str], if_exists: str
) -> set[str]:
    """The files that are not copied to a destination that holds something already, where `nodes` go too.

    Raises CopyError for what is in the way, and may be neither skipped nor replaced.
    """

    def bars_the_way(folder: str) -> bool:
        if is_link(dest / folder):
            return True
        node = dest.run(Files(dest / folder).node(None, attributes=False))
        return node.kind == "array" if node is not None else dest.run((dest / folder).exists())

    folders = sorted({folder for name in sizes for folder in parents(name)}.difference(nodes))
    barred = {folder for folder, bars in zip(folders, parallel_map(bars_the_way, folders)) if bars}

    def is_skipped(name: str) -> bool:
        key, skips = dest / name, if_exists.startswith("skip")
        if not barred.isdisjoint(parents(name)) or (
            key.store.supports_listing and not key.run(key.is_empty())
        ):
            if skips:
                return True
            raise CopyError(
                f"The file {key} cannot be written: an array, a folder, a link or a file is in its way. "
                "Remove that, or ask for it to be skipped."
            )
        if if_exists == "replace" or not key.run(key.exists()):
            return False
        # An equal file is in nobody's way, and is what an interrupted copy leaves.
        if skips or same_file(source / name, key, sizes[name]):
            return True
        if if_exists == "update":
            return False
        raise CopyError(f"Another file already exists at {key}. Ask for it to be replaced or skipped.")

    return {name for name, skipped in zip(sizes, parallel_map(is_skipped, sizes, FILES_AT_ONCE)) if skipped}
