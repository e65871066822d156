"""Drafts in files that hold no lock, so that one may stay open for hours while others write to its key."""

from __future__ import annotations

import contextlib
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import cast

from zarr.abc.direct import BytesDraft, BytesSnapshot, Draft, Snapshot
from zarr.abc.store import Store
from zarr.storage.local.files import PARTIAL_SUFFIX, FileDraft
from zarr.storage.local.reading import open_file
from zarr.typedefs import BytesLike

# A larger file is mapped, not read, so that the system can drop its pages once they are sent.
_LARGEST_READ = 8 << 20


class Spool(Draft):
    """A draft in a nameless temporary file. `commit` only ends it: `store_in` or `value` passes it on."""

    old = None

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    def append(self, parts: Sequence[BytesLike]) -> None:
        self._file.writelines(parts)

    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        self.append([source.read(start, stop)])

    def overwrite_start(self, data: BytesLike) -> None:
        self._file.seek(0)
        self.append([data])

    def commit(self) -> None:
        self._file.flush()

    def remove(self) -> None:
        raise NotImplementedError

    def value(self) -> BytesLike:
        """All the bytes. They stay valid after `close`."""
        if self._file.seek(0, os.SEEK_END) > _LARGEST_READ:
            return memoryview(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        self._file.seek(0)
        return self._file.read()

    def snapshot(self) -> Snapshot:
        """The bytes, to be read in parts. The caller closes it."""
        return BytesSnapshot(self.value())

    def store_in(self, draft: Draft) -> None:
        """Make this the value of the key whose lock `draft` holds."""
        if isinstance(draft, BytesDraft):
            # Its `commit` would copy a mapped file into memory. A store takes a view just as well.
            draft.finished, draft.value = True, cast("bytes", self.value())
            return
        with self.snapshot() as snapshot:
            draft.append_from(snapshot, 0, snapshot.size)
        draft.commit()

    def close(self) -> None:
        """Remove the file."""
        # Closing flushes, which fails again on a full disk.
        with contextlib.suppress(OSError):
            self._file.close()


class _DraftBeside(FileDraft):
    """A second draft of a file, which only another of its kind would wait for. It takes no lease."""

    def __init__(self, main: FileDraft) -> None:
        super().__init__(main._path, main._durable, main._mount)
        # Always the same name, so that the next writer clears away what a killed one has left.
        self.partial = f"{main._path}.writer{PARTIAL_SUFFIX}"

    def _try_lease(self) -> None:
        return None

    def try_lock(self) -> bool:
        return bool(self._try_once() or self._try_once())


class _SpoolBeside(Spool):
    """A spool next to its file on a local disk, which is stored by renaming it."""

    def __init__(self, draft: _DraftBeside) -> None:
        self._draft = draft

    def append(self, parts: Sequence[BytesLike]) -> None:
        self._draft.append(parts)

    def overwrite_start(self, data: BytesLike) -> None:
        self._draft.overwrite_start(data)

    def commit(self) -> None:
        pass

    def snapshot(self) -> Snapshot:
        if (snapshot := open_file(self._draft.partial)) is None:
            raise FileNotFoundError(f"The unfinished shard {self._draft.partial} was removed.")
        return snapshot

    def store_in(self, draft: Draft) -> None:
        self._draft.commit()

    def close(self) -> None:
        self._draft.__exit__()


def open_spool(store: Store, key: str) -> Spool:
    """A spool for a key: beside it if that is on a local disk, and otherwise in the temporary folder."""
    access = store.traits.blocking
    main = None if access is None else access.edit(key)
    if isinstance(main, FileDraft) and (beside := _DraftBeside(main)).try_lock():
        return _SpoolBeside(beside)
    return Spool()
