"""Drafts in files that hold no lock, so that one may stay open for hours while others write to its key."""

from __future__ import annotations

import contextlib
import io
import mmap
import os
import tempfile
from collections.abc import Sequence
from typing import cast

from zarr.abc.direct import BytesDraft, BytesSnapshot, Draft, Snapshot
from zarr.abc.store import Store
from zarr.storage.local import posix
from zarr.storage.local.files import PARTIAL_SUFFIX, FileDraft
from zarr.storage.local.mounts import Mount
from zarr.storage.local.reading import open_file
from zarr.typedefs import BytesLike

# A larger file is mapped, not read, so that the system can drop its pages once they are sent.
_LARGEST_READ = 8 << 20


class Spool(Draft):
    """A draft in a nameless temporary file. `commit` only ends it: `store_in` or `value` passes it on."""

    old = None

    def __init__(self, folder: str | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def append(self, parts: Sequence[BytesLike]) -> None:
        self._file.writelines(parts)

    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        self.append([source.read(start, stop)])

    def overwrite_start(self, data: BytesLike) -> None:
        self._file.seek(0)
        self.append([data])

    def commit(self) -> None:
        self._file.flush()

    def clear(self) -> None:
        raise NotImplementedError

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
            # `BytesDraft.commit` would copy a mapped file into memory. A store takes a view of the file just
            # as well.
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


class _NamelessDraft(FileDraft):
    """A second draft of a file. It has no name until it is committed, so a killed writer leaves nothing.

    Raises OSError where the system or the file system has no O_TMPFILE.
    """

    def __init__(self, main: FileDraft, folder: str) -> None:
        super().__init__(main.path, main.fsync, main.mount)
        self._file = io.FileIO(folder, "r+", opener=posix.open_nameless)
        self.partial = f"{posix.DESCRIPTORS}/{self._descriptor}"

    def commit(self) -> None:
        """For the caller who holds the lock of the file's main draft."""
        assert self._file is not None
        # A listing removes a draft that is not locked.
        posix.try_lock(self._file)
        name = f"{self.path}.writer{PARTIAL_SUFFIX}"
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name)
        posix.give_name(self._descriptor, name)
        self.partial = name
        super().commit()


class _RenamedSpool(Spool):
    """A spool on the same local disk as its file, which is stored by renaming it."""

    def __init__(self, draft: _NamelessDraft) -> None:
        self._draft = draft

    def append(self, parts: Sequence[BytesLike]) -> None:
        self._draft.append(parts)

    def overwrite_start(self, data: BytesLike) -> None:
        self._draft.overwrite_start(data)

    def commit(self) -> None:
        pass

    def snapshot(self) -> Snapshot:
        snapshot = open_file(self._draft.partial)
        assert snapshot is not None
        return snapshot

    def store_in(self, draft: Draft) -> None:
        self._draft.commit()

    def close(self) -> None:
        self._draft.__exit__()


def open_spool(store: Store, key: str) -> Spool:
    """A spool for a key: on its disk if that is a local one, and otherwise in the temporary folder."""
    access = store.traits.blocking
    main = None if access is None else access.edit(key)
    if not isinstance(main, FileDraft):
        return Spool()
    folder = os.path.dirname(main.path)
    while not os.path.isdir(folder) and folder != os.path.dirname(folder):
        folder = os.path.dirname(folder)
    if not (posix.available and Mount(folder).has_flock):
        return Spool()
    try:
        return _RenamedSpool(_NamelessDraft(main, folder))
    except OSError:
        return Spool(folder)
