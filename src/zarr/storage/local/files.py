"""Replacing a file: lock it, draft its next value, and rename the draft. Readers take no lock.

On a local file system, the draft of `K` is the file `K.zarr-partial`, which is also the lock:

1. Create it, and take `flock` on it. If it is there already, wait; if nobody holds it, remove it.
2. Check that it was not removed before it was locked. Read `K`, if the new value depends on the old.
3. Write the new value and rename it to `K`. To delete `K`, or to give up, unlink the draft instead.

Step 3 takes the name away, which is what releases the lock: no file stays behind, and the kernel drops
the lock of a writer that dies.

On Linux, a chunk that is absent is stored without the lock, by linking a finished file at `K`. So a writer
that found `K` absent in step 2 links its draft too, and starts again if `K` is there by then.

Anywhere else, the draft is the claim of a lease, in a folder of that same name (`local/lease.py`). That takes
more calls, so an `UnlockedDraft` stores a value without one, as long as it replaces nothing.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import shutil
from collections.abc import Callable, Sequence
from typing import Self

from zarr.abc.atomic import LeaseLostError, check_leases, is_watched, report_version
from zarr.abc.direct import Draft, Snapshot
from zarr.runtime.cancel import checkpoint, current
from zarr.runtime.locks import wait_for
from zarr.runtime.pool import blocked
from zarr.storage.lease import PARTIAL_SUFFIX as PARTIAL_SUFFIX
from zarr.storage.local import posix
from zarr.storage.local.lease import FileLease
from zarr.storage.local.mounts import Mount
from zarr.storage.local.reading import FileSnapshot, check_folders_above, open_file
from zarr.storage.local.retry import repeat, retrying
from zarr.storage.local.syncing import Fsync, resolve_fsync, sync_before_rename
from zarr.typedefs import BytesLike

# Added to the name of a draft, for the folder that goes with it. See `local/folders.py`.
FOLDER_SUFFIX = ".unfinished-folder" + PARTIAL_SUFFIX

OLD_SUFFIX = ".old" + PARTIAL_SUFFIX
# A stored value is copied in steps of this size, and the disk stores each while the next is copied.
_COPY_STEP = 2 << 20
# Of a file on a mount, this much is requested at once, so that copying it does not wait for each piece.
_MOST_PREFETCHED = 16 << 20
_NO_LINKS = frozenset({errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL, errno.EXDEV})


# A file's inode, size and mtime, which a rename keeps. The inode alone may have gone to another file.
_Signature = tuple[int, int, int]


def _signature(status: os.stat_result) -> _Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns


class OutcomeUnknownError(LeaseLostError):
    """A draft was either stored and then replaced, or never stored. Only a write of values is repeated."""


class FileDraft(Draft):
    """The next value of `path`. Its `with` block holds the lock.

    Args:
        path: The file.
        fsync: True makes a change outlast a power cut once it is made. With False only the old value is
            safe until the new one is, and with "never" neither is. None stands for the setting.
        mount: What the file is probably on.
    """

    lease: FileLease | None = None
    # A file object, not a descriptor: it closes itself if Ctrl-C strikes before it is in safe hands.
    _file: io.FileIO | None = None
    _old: FileSnapshot | None = None
    _old_is_known = False

    def __init__(self, path: str, fsync: Fsync | None, mount: Mount | None = None) -> None:
        self.path, self.mount = path, mount or Mount(os.path.dirname(path))
        self.fsync = resolve_fsync(fsync)
        self._durable = self.fsync is True
        self.partial = path + PARTIAL_SUFFIX
        self._thread_locks = current.locks

    # Locking

    def __enter__(self) -> Self:
        self._thread_locks.add(self)
        try:
            wait_for(self._try_once)
        except BaseException:
            self.__exit__()
            remove_if_abandoned(self.path + PARTIAL_SUFFIX)
            raise
        return self

    def try_lock(self) -> bool:
        """Take the lock, unless a living writer holds it. Under a lease, it takes some seconds to tell."""

        def attempt() -> bool | None:
            if self._try_once():
                return True
            if self.lease is not None:
                return False if self.lease.watch.saw_renewal else None
            return False if remove_if_abandoned(self.partial) else self._try_once() or False

        return wait_for(attempt)

    def _try_once(self) -> bool | None:
        for _ in range(2):
            try:
                if self.lease is None and self.mount.has_flock and posix.available:
                    return self._try_flock()
                return self._try_lease()
            except FileNotFoundError:
                with contextlib.suppress(FileNotFoundError):
                    if not _make_folder_unless_busy(os.path.dirname(self.path), self._durable, self.mount):
                        return None
        check_folders_above(self.path)
        raise FileNotFoundError(errno.ENOENT, "Its folder cannot be made", self.path)

    def _try_flock(self) -> bool | None:
        try:
            file = io.FileIO(self.partial, "x")
        except FileExistsError:
            with contextlib.suppress(posix.NoLocksError, IsADirectoryError):
                _remove_unless_held(self.partial)
                return None
            return self._try_lease()
        try:
            if posix.try_lock(file) and (status := os.fstat(file.fileno())).st_nlink:
                self._file, self.mount = file, self.mount.holding(status.st_dev, self.partial)
                if self.mount.has_flock:
                    return True
            else:
                file.close()
                return None
        except posix.NoLocksError:
            self._file, self.mount.has_flock = file, False
        except BaseException:
            # After Ctrl-C the traceback would keep it locked, and so it would not be seen as abandoned.
            if self._file is not file:
                file.close()
            raise
        self._give_up()
        return self._try_lease()

    def _try_lease(self) -> bool | None:
        self.lease = self.lease or FileLease(self.path)
        self._file = self.lease.try_take()
        if self._file is None:
            return None
        self.partial = str(self.lease.claim)
        return True

    def _give_up(self) -> None:
        if self.lease is not None:
            if self._file is not None:
                with contextlib.suppress(OSError):
                    self._file.close()
            self.lease.release()
            self.lease = self._file = None
        elif (file := self._file) is not None:
            self._file = None
            # No call comes before the unlink, so Ctrl-C cannot leave the name locked.
            try:
                os.unlink(self.partial)
            except OSError:
                pass
            finally:
                file.close()

    def __exit__(self, _: object = None, error: BaseException | None = None, __: object = None) -> None:
        if isinstance(error, OSError) and error.errno and error.filename is None:
            error.filename = self.path
        self._close_old()
        self._give_up()
        self._thread_locks.discard(self)

    # Drafting

    @property
    def old(self) -> FileSnapshot | None:  # type: ignore[override]
        if not self._old_is_known:
            # A mount may remember the size of the file that another machine has replaced, or its absence.
            if self.lease is not None and not posix.forget_cached_status(self.path):
                posix.forget_cached_status(os.path.dirname(self.path))
            self._old, self._old_is_known = open_file(self.path, has_draft=True), True
            if self._old is not None and self.mount.is_networked:
                self._old.prefetch(0, min(self._old.size, _MOST_PREFETCHED))
        return self._old

    def _close_old(self) -> None:
        if self._old is not None:
            self._old.close()

    @property
    def _descriptor(self) -> int:
        assert self._file is not None
        return self._file.fileno()

    def append(self, parts: Sequence[BytesLike]) -> None:
        if self.lease is None:
            return posix.write_all(self._descriptor, parts)
        with self.lease.fenced():
            posix.write_all(self._descriptor, parts)

    def append_from(self, source: Snapshot, start: int, stop: int) -> None:
        while start < stop:
            checkpoint()
            size = min(stop - start, _COPY_STEP)
            copied = 0
            if isinstance(source, FileSnapshot):
                copied = posix.copy_range(source.descriptor, start, size, self._descriptor)
            if not copied:
                self.append([source.read(start, start + size)])
            start += copied or size
            if size == _COPY_STEP and self._old is not None and self.fsync != "never" and self.lease is None:
                posix.write_back(self._descriptor, wait=False)

    def overwrite_start(self, data: BytesLike) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        self.append([data])

    def clear(self) -> None:
        os.lseek(self._descriptor, 0, os.SEEK_SET)
        os.ftruncate(self._descriptor, 0)

    # Finishing

    def _report_version(self) -> None:
        if is_watched():
            report_version(_signature(os.fstat(self._descriptor)))

    def commit(self) -> None:
        self._report_version()
        guards_old = self.fsync != "never" and not self._replaces_nothing()
        rename = self._rename_locked if self.lease is None else self._rename_leased
        if not (self._durable or guards_old):
            return self._change_name(rename, False)
        # Other threads go on with the next files while this one waits for the disk.
        with blocked():
            with contextlib.nullcontext() if self.lease is None else self.lease.fenced():
                sync_before_rename(self._descriptor, self.mount, self.fsync)
            return self._change_name(rename, guards_old)

    def _change_name(self, change: Callable[[], None], guards_old: bool) -> None:
        """Replace or remove the file, and sync its folder if need be.

        Where the old file could be overwritten while the disk still has it under its name, a second name
        keeps it until the change is on the disk.
        """
        keeps_old, kept = guards_old and self.mount.frees_early, self.path + OLD_SUFFIX
        try:
            if keeps_old:
                _link_old(self.path, kept)
            change()
            if keeps_old or self._durable:
                repeat(posix.sync_folder, os.path.dirname(self.path))
        finally:
            # No call comes before the unlink, so Ctrl-C cannot leave the second name.
            try:
                if keeps_old:
                    os.unlink(kept)
            except OSError:
                pass

    def _replaces_nothing(self) -> bool:
        """Whether a power cut could take no old value, as far as that is worth finding out."""
        if self._old_is_known:
            return self._old is None
        return not self.mount.sends_on_close and not os.path.lexists(self.path)

    def _rename_locked(self) -> None:
        if self._old_is_known and self._old is None:
            if linked := link_new(self.partial, self.path, self.mount):
                return self._give_up()
            if linked is False and os.path.isfile(self.path):
                raise LeaseLostError.at(self.path)
        file, self._file = self._file, None
        assert file is not None
        try:
            os.replace(self.partial, self.path)
        except OSError:
            self._file, file = file, None
            raise
        finally:
            if file is not None:
                file.close()

    def _rename_leased(self) -> None:
        lease = self.lease
        assert lease is not None and self._file is not None
        # NFS reports a full quota only when the file is closed, and Windows renames nothing that is open.
        self._close_old()
        with lease.fenced():
            self._file.close()
            check_leases()
            drafted = _signature(os.stat(self.partial))
        try:
            with lease.fenced():
                was_absent = self._old_is_known and self._old is None
                linked = link_new(self.partial, self.path, self.mount) if was_absent else None
                is_there = linked or (linked is False and os.path.isfile(self.path))
                if not is_there:
                    posix.when_not_in_use(os.replace, self.partial, self.path)
        except LeaseLostError:
            if self._was_renamed(drafted):
                return
            raise
        if not is_there:
            lease.release(renamed=True)
            self.lease = self._file = None
        elif not linked and _signature(os.stat(self.path)) != drafted:
            # The file is not this draft, whose link NFS may have sent twice, so a writer without the lease
            # created it.
            raise LeaseLostError.at(self.path)

    def _was_renamed(self, drafted: _Signature) -> bool:
        """Whether a rename that did not find the draft was done all the same. Raises OutcomeUnknownError.

        An NFS client sends a request again if the answer is lost, and reports what the second one met.
        """
        posix.forget_cached_status(self.path)
        try:
            stored = _signature(retrying(os.stat, self.path))
        except (FileNotFoundError, NotADirectoryError):
            return False
        is_old = self._old is not None and stored == self._old.identity[1:4]
        if stored == drafted or is_old or self.mount.is_local:
            return stored == drafted
        raise OutcomeUnknownError(
            f"The write to {self.path} may or may not have been stored: the rename reported a fault, and "
            "another writer has replaced the file since. Look at what is stored before you repeat it."
        )

    def remove(self) -> None:
        self._close_old()
        is_there = self._old is not None if self._old_is_known else os.path.lexists(self.path)
        if is_there:
            self._change_name(self._unlink, self.fsync != "never")

    def _unlink(self) -> None:
        if self.lease is None:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self.path)
        else:
            check_leases()
            self.lease.remove_file()


def _link_old(path: str, kept: str) -> None:
    """Give a file a second name, if the system allows that."""
    with contextlib.suppress(OSError):
        try:
            os.link(path, kept, follow_symlinks=False)
        except FileExistsError:
            # The last writer was killed, or is still syncing the folder.
            posix.sync_folder(os.path.dirname(path))
            with contextlib.suppress(FileNotFoundError):
                os.unlink(kept)
            os.link(path, kept, follow_symlinks=False)


class UnlockedDraft(FileDraft):
    """The first value of a file on a mount. It takes no lease, and is stored by a link.

    `commit` and `remove` raise LeaseLostError if the file is there after all, or the draft has gone.
    """

    _old_is_known = True

    def __init__(self, path: str, mount: Mount) -> None:
        super().__init__(path, False, mount)
        self.partial = temporary_name(path)

    def __enter__(self) -> Self:
        self._thread_locks.add(self)
        return self

    @property
    def _descriptor(self) -> int:
        # The file is created on first use, so that other threads encode while this one waits for the server.
        if self._file is None:
            try:
                self._file = io.FileIO(self.partial, "x")
            except FileNotFoundError:
                make_folder(os.path.dirname(self.path), False)
                self._file = io.FileIO(self.partial, "x")
        return self._file.fileno()

    def commit(self) -> None:
        assert self._file is not None
        # A server would take a round trip to tell the version, and may change the time on closing.
        if not self.mount.is_networked:
            self._report_version()
        # NFS reports a full quota only when the file is closed.
        self._file.close()
        with contextlib.suppress(FileNotFoundError):
            if link_new(self.partial, self.path, self.mount):
                return
        raise LeaseLostError.at(self.path)

    def remove(self) -> None:
        posix.forget_cached_status(os.path.dirname(self.path))
        if os.path.lexists(self.path):
            raise LeaseLostError.at(self.path)

    def _give_up(self) -> None:
        # Also without `_file`, since Ctrl-C may have struck between creating the file and noting it.
        try:
            if self._file is not None:
                with contextlib.suppress(OSError):
                    self._file.close()
        finally:
            with contextlib.suppress(OSError):
                os.unlink(self.partial)


def temporary_name(path: str) -> str:
    """A path beside another, which no other writer uses and which listings leave out."""
    return f"{path}.{os.urandom(8).hex()}{PARTIAL_SUFFIX}"


def create_nameless(path: str, data: BytesLike) -> bool:
    """Store a value on a local disk without its lock, as the compiled loop does. Returns whether it did.

    It does not if the file is there, or a draft, which may have to be removed, or if anything fails.
    """
    if not (os.access(path, os.F_OK) or os.access(path + PARTIAL_SUFFIX, os.F_OK)):
        folder = path.rpartition("/")[0]
        with contextlib.suppress(OSError), io.FileIO(folder, "r+", opener=posix.open_nameless) as file:
            posix.write_all(file.fileno(), [data])
            posix.give_name(file.fileno(), path)
            return True
    return False


def link_new(draft: str, path: str, mount: Mount) -> bool | None:
    """Give a draft the name `path`. False if that is taken, and None if the mount has no hard links."""
    try:
        if mount.has_links:
            os.link(draft, path)
            return True
    except FileExistsError:
        return False
    except OSError as error:
        if error.errno not in _NO_LINKS:
            raise
        mount.has_links = False
    return None


def _make_folder_unless_busy(folder: str, durable: bool, mount: Mount) -> bool:
    if not mount.has_flock:
        make_folder(folder, durable)
        return True
    temporary, parent = folder + PARTIAL_SUFFIX + FOLDER_SUFFIX, os.path.dirname(folder)
    # Making the folder now would be safe, but would waste the work of the one who is filling it.
    if parent not in (folder, "") and not os.access(parent, os.F_OK):
        if not _make_folder_unless_busy(parent, durable, mount):
            return False
    elif os.access(temporary, os.F_OK) and remove_if_abandoned(temporary):
        return False
    make_folder(folder, durable)
    return True


def make_folder(path: str, durable: bool) -> int:
    """Make a folder, and those above it. Returns how many were missing."""
    missing = 1
    try:
        os.mkdir(path)
    except FileNotFoundError:
        if (parent := os.path.dirname(path)) == path:
            raise
        missing += make_folder(parent, durable)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
    except FileExistsError:
        missing = 0
    if durable:
        posix.sync_folder(os.path.dirname(path))
    return missing


def remove_if_abandoned(partial_path: str) -> bool:
    """Remove a draft and its folder, if `flock` shows that its writer is dead. Returns whether it lives.

    So nothing is removed on a mount, where the writer may be on another machine.
    """
    with contextlib.suppress(OSError, posix.NoLocksError):
        if not (posix.available and Mount(partial_path).has_flock):
            return False
        if partial_path.endswith(PARTIAL_SUFFIX + FOLDER_SUFFIX) and os.path.isdir(partial_path):
            # The path is that of a draft's folder. The draft, which is its lock, may be gone, and is made
            # again.
            partial_path = partial_path.removesuffix(FOLDER_SUFFIX)
            with contextlib.suppress(FileExistsError):
                io.FileIO(partial_path, "x").close()
        return _remove_unless_held(partial_path)
    return False


def _remove_unless_held(partial_path: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        if os.path.islink(partial_path):
            raise OSError(errno.ELOOP, "A link is in the way of the temporary file. Remove it", partial_path)
        with io.FileIO(partial_path) as file:
            if not posix.try_lock(file):
                return True
            if os.path.samestat(os.fstat(file.fileno()), os.stat(partial_path)):
                shutil.rmtree(partial_path + FOLDER_SUFFIX, ignore_errors=True)
                os.unlink(partial_path)
    return False
