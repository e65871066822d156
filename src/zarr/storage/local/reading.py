"""Reading the files below a folder.

Python raises KeyboardInterrupt as a call returns, before its result is assigned. With a plain `os.open`, one
Ctrl-C in five during a read would leak a descriptor, and on Windows that file could then not be replaced. So
here `map` puts each descriptor into a list and closes it from there, with no Python step between.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import os
import re
import stat
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from zarr.abc.direct import DirectAccess, Snapshot
from zarr.abc.ranges import Adjacent, Extent
from zarr.runtime.cancel import brief_lock, current
from zarr.runtime.scratch import Scratch
from zarr.storage.local import posix
from zarr.storage.local.mounts import Mount
from zarr.storage.local.retry import retrying
from zarr.storage.path import UnstorableKey, check_key
from zarr.typedefs import BytesLike

T = TypeVar("T")

BINARY = getattr(os, "O_BINARY", 0)
READ = os.O_RDONLY | BINARY | getattr(os, "O_NONBLOCK", 0)  # so that a named pipe cannot hang a reader
ABSENT = frozenset({errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG})
# With this flag, opening a link fails with ELOOP, so ENOENT means an absent file and not a broken link.
_NO_FOLLOW = getattr(os, "O_NOFOLLOW", 0)
_READ_NO_LINK = (READ | _NO_FOLLOW,)
# Inodes are reused, so a file that is replaced within one tick of the clock may keep its `stat`. The kernel's
# tick is 10 ms at most. Other timestamps can be whole seconds, or another machine's.
SETTLED_NS, SETTLED_ELSEWHERE_NS = 30 * 10**6, 3 * 10**9
# The allocator gives larger blocks back to the system, and would fault them in again for each read.
_LARGEST_ALLOCATED = 96 << 10
# For larger chunks, a buffer for the worst case costs more than asking for each file's size does.
_LARGEST_UNMEASURED = 1 << 20
# What compressors and checksums may add to a chunk that does not shrink.
_SLACK = 4096
_LARGEST_SHORT_READ, _LONGEST_WAIT_SECONDS = 256 << 10, 0.005
_short_reads_lock = brief_lock()
_is_chunk_name = re.compile(r"(c\.)?[\d.]+").fullmatch
# Windows refuses some of these. Others it takes for another file, for a stream inside one, or for a device.
_is_no_name_on_windows = re.compile(r'(?i)[<>:"|?*\x00-\x1f]|[. ](/|$)|(^|/)nul(/|$)').search

# A file's device, inode, size, mtime and ctime. The times are in nanoseconds.
Identity = tuple[int, int, int, int, int]


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _version(identity: Identity) -> Identity | None:
    changed = identity[4]
    if (age := time.time_ns() - changed) > SETTLED_ELSEWHERE_NS:
        return identity
    # Network and FUSE file systems have no device, for which Linux gives them the major number 0.
    on_this_clock = changed % 10**9 and posix.available and os.major(identity[0])
    return identity if on_this_clock and age > SETTLED_NS else None


class FileSnapshot(Snapshot):
    """An open file. Raises OSError if it cannot be opened."""

    # Differs between two versions of a file, unless they were made within one tick of the clock.
    identity: Identity

    def __init__(self, path: str) -> None:
        opened: list[int] = []
        self._closing, self._path, self._unfinished = map(os.close, opened), path, current.locks
        self._unfinished.add(self)
        try:
            opened.extend(map(os.open, (path,), (READ,)))
            self.descriptor = opened[0]
            if stat.S_ISDIR((status := os.fstat(self.descriptor)).st_mode):
                raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        except BaseException:
            self.close()
            raise
        self.identity = _identity(status)
        self.size, self.version = status.st_size, _version(self.identity)

    def read(self, start: int, stop: int) -> BytesLike:
        try:
            data = posix.read_at(self.descriptor, start, stop - start)
        except OSError as error:
            error.filename = self._path
            raise
        if len(data) == stop - start:
            return data
        return self._read_into(start, memoryview(bytearray(stop - start)))

    def prefetch(self, start: int, stop: int) -> None:
        posix.prefetch(self.descriptor, start, stop)

    def _read_into(self, start: int, into: memoryview) -> BytesLike:
        try:
            done = posix.read_fully(self.descriptor, start, into)
        except OSError as error:
            error.filename = self._path
            raise
        if done < len(into):
            raise ValueError("the file was cut short while it was being read")
        return into

    def read_ranges(self, ranges: Sequence[Extent], scratch: Scratch) -> list[BytesLike]:
        read, total = self.read, sum([stop - start for start, stop in ranges])
        if total <= _LARGEST_ALLOCATED:
            return [read(start, stop) for start, stop in ranges]
        buffer, at = scratch.take(total).data, 0
        return [self._read_into(start, buffer[at : (at := at + stop - start)]) for start, stop in ranges]

    def read_joined(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        if len(starts) == 1:
            return self._read_into(starts[0], into)
        return _one_thread_at_a_time(len(starts), len(into), self._read_several, starts, sizes, into)

    def _read_several(self, starts: Sequence[int], sizes: Sequence[int], into: memoryview) -> BytesLike:
        if len(into) <= _LARGEST_ALLOCATED and posix.available:
            with contextlib.suppress(OSError):
                data = b"".join(map(os.pread, itertools.repeat(self.descriptor), sizes, starts))
                if len(data) == len(into):
                    return data
        at = 0
        for start, size in zip(starts, sizes):
            self._read_into(start, into[at : (at := at + size)])
        return into

    def close(self) -> None:
        self.descriptor = -1
        any(self._closing)
        self._unfinished.discard(self)


def open_file(path: str, has_draft: bool = False) -> FileSnapshot | None:
    """A snapshot of a file, or None if there is none. Raises OSError if it cannot be reached."""
    try:
        return posix.when_allowed(_open_unless_folder, path)
    except OSError as error:
        if error.errno not in ABSENT:
            raise
        if error.errno == errno.ENOENT:
            _refuse_broken_link(path)
    # A draft beside it shows that its folder can be reached.
    if not has_draft:
        check_absent(path)
    return None


def _open_unless_folder(path: str) -> FileSnapshot:
    try:
        return FileSnapshot(path)
    except OSError as error:
        # Windows calls a folder forbidden, which would be retried.
        if error.errno not in ABSENT and os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path) from None
        raise


def check_absent(path: str) -> None:
    """For a path at which nothing was found: raise OSError if it is that of a chunk that is out of reach."""
    if _is_chunk_name(os.path.basename(path)):
        check_folders_above(path)


def _refuse_broken_link(path: str) -> None:
    if os.path.islink(path) and not os.path.exists(path):
        raise OSError(
            f"{path} is a link to {os.readlink(path)}, which does not exist. "
            "Fetch its content, as with `git annex get` or `datalad get`, or restore it."
        )


def check_folders_above(path: str) -> None:
    """Raise OSError if a chunk is not absent but out of reach, behind a broken link or a file."""
    while (folder := os.path.dirname(path)) != path and not os.path.isdir(folder):
        _refuse_broken_link(folder)
        if os.path.isfile(folder):
            raise NotADirectoryError(f"{folder} is a file, where a folder of chunks should be. Restore it.")
        path = folder


class FolderReader(DirectAccess):
    """The reading half of direct access to a folder."""

    retrying = staticmethod(retrying)

    def __init__(self, folder: str) -> None:
        self.folder = self.lock_scope = folder
        self._start = os.path.join(folder, "")
        self._known_mount: Mount | None = None
        # A second call to confirm a small file's end costs a fifth more, and a chunk that is cut short does
        # not decode. So one call is taken to give all of a chunk, until a chunk has seemed damaged.
        self._confirms_end = False

    @property
    def _mount(self) -> Mount:
        if self._known_mount is None:
            self._known_mount = Mount(self.folder)
        return self._known_mount

    def forget(self, key: str) -> bool:
        self._confirms_end = True
        if not (posix.available and self._mount.has_flock):
            posix.forget_cached_status(self.path_of(key))
        return True

    def path_of(self, key: str) -> str:
        """Where a key is on disk. Raises ValueError if that is outside the folder, or no file's name."""
        if posix.is_windows and _is_no_name_on_windows(key) and not self._start.startswith("\\\\?\\"):
            raise UnstorableKey(
                f"Windows cannot store the key {key!r} in {self.folder}. A name cannot be 'nul', end in a "
                'dot or a space, or have a control character or one of <>:"|?*. Use another name, or a zip.'
            )
        # A path that starts with `\\?\` on Windows takes no forward slash.
        return self._start + check_key(key).replace("/", os.sep)

    def open(self, key: str) -> FileSnapshot | None:
        return retrying(open_file, self.path_of(key))

    def open_chunk(self, key: str) -> FileSnapshot | None:
        return _open_chunk(self.path_of(key))

    def version(self, key: str) -> Hashable | None:
        try:
            return _version(_identity(os.stat(self._start + key.replace("/", os.sep))))
        except OSError:
            return None

    def broken_links(self, prefix: str) -> list[str]:
        return retrying(_broken_links, self.path_of(prefix), len(self._start))

    def read(self, key: str) -> BytesLike | None:
        return retrying(self._read, key)

    def _read(self, key: str) -> BytesLike | None:
        snapshot = self.open(key)
        if snapshot is None:
            return None
        with snapshot:
            return snapshot.read(0, snapshot.size)

    def read_chunks(
        self, keys: Sequence[str], typical: int, most: int, scratch: Scratch
    ) -> Sequence[BytesLike | None]:
        if typical > _LARGEST_UNMEASURED:
            return [_read_measured_chunk(self.path_of(key), most, scratch) for key in keys]
        if len(keys) == 1 or self.latencies[0].long_waits:
            return self._read_unmeasured(keys, typical, most, scratch)
        return _one_thread_at_a_time(
            len(keys), len(keys) * typical, self._read_unmeasured, keys, typical, most, scratch
        )

    def _read_unmeasured(
        self, keys: Sequence[str], typical: int, most: int, scratch: Scratch
    ) -> Sequence[BytesLike | None]:
        # Each is read without asking for its size: the calls cost more than the bytes do.
        share = typical + _SLACK
        if ".." in "".join(keys):
            keys = list(map(check_key, keys))
        buffer, bounds = scratch.take(share * len(keys)).data, [0]
        others: dict[int, BytesLike | None] = {}
        start, at, checked = self._start, 0, ""
        read_into = posix.read_fully if self._confirms_end else posix.read_into
        opened: list[int] = []
        closing = map(os.close, opened)
        try:
            for key in keys:
                path, size = start + key.replace("/", os.sep), 0
                try:
                    opened.extend(map(os.open, (path,), _READ_NO_LINK))
                    try:
                        size = read_into(opened[-1], 0, buffer[at : at + share])
                    finally:
                        next(closing)
                except FileNotFoundError:
                    if not _NO_FOLLOW:
                        _refuse_broken_link(path)
                    if (folder := path.rpartition(os.sep)[0]) != checked:
                        check_folders_above(path)
                    others[len(bounds) - 1], checked = None, folder
                except OSError:
                    size = share
                if size == share:
                    others[len(bounds) - 1], size = _read_measured_chunk(path, most, scratch), 0
                bounds.append(at := at + size)
        finally:
            any(closing)
        if not others:
            return Adjacent(buffer[:at], bounds) if len(keys) > 1 else [buffer[:at]]
        return [others[i] if i in others else buffer[bounds[i] : bounds[i + 1]] for i in range(len(keys))]


def _one_thread_at_a_time(count: int, nbytes: int, read: Callable[..., T], *args: Any) -> T:
    """Call a function that makes `count` reads of `nbytes` in all, if they are short on one thread at a time.

    Each system call lets go of the GIL, so threads that both make many short ones keep putting each other to
    sleep. The wait for the lock is short, so that they still overlap if the disk has become slow.
    """
    if nbytes > count * _LARGEST_SHORT_READ:
        return read(*args)
    has_lock = _short_reads_lock.acquire(timeout=_LONGEST_WAIT_SECONDS)
    try:
        return read(*args)
    finally:
        if has_lock:
            _short_reads_lock.release()


def _open_chunk(path: str) -> FileSnapshot | None:
    if (snapshot := open_file(path)) is None and os.path.isdir(path):
        raise IsADirectoryError(f"{path} is a folder, where a file should be. Restore the file.")
    return snapshot


def _read_measured_chunk(path: str, most: int, scratch: Scratch) -> BytesLike | None:
    """A chunk of any size, which may be a link."""

    def read() -> BytesLike | None:
        if (snapshot := _open_chunk(path)) is None:
            return None
        with snapshot:
            return snapshot.read_ranges([(0, min(snapshot.size, most + 1))], scratch)[0]

    return retrying(read)


def _broken_links(top: str, skipped: int) -> list[str]:
    """Those below a folder, each without the first `skipped` characters of its path."""
    broken, folders, followed = [], [top], set()
    while folders:
        with contextlib.suppress(FileNotFoundError), os.scandir(folders.pop()) as scan:
            for entry in scan:
                if not entry.is_symlink():
                    folders += [entry.path] * entry.is_dir()
                elif not os.path.exists(entry.path):
                    broken.append(entry.path[skipped:].replace(os.sep, "/"))
                elif entry.is_dir() and (target := os.path.realpath(entry.path)) not in followed:
                    followed.add(target)
                    folders.append(entry.path)
    return broken
