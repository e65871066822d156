"""The files of chunks and shards, on Linux: naming, opening, reading and creating them."""

from __future__ import annotations

import errno as codes
import os
from typing import Any

from zarr.engine.compiled.loop.primitives import Memory, address_of, c, errno, inline, jit, mix, part
from zarr.storage.local.files import OLD_SUFFIX, PARTIAL_SUFFIX
from zarr.storage.local.posix import PREFETCH_STEP

# How an operation went. The last two are for a read that would have had to wait for the disk: for a chunk, or
# for the index of its shard.
DONE, FAILED, NOT_CACHED, INDEX_NOT_CACHED = range(4)
# In place of a descriptor.
ABSENT, UNREACHABLE, AWAITS_INDEX = -1, -2, -3

# O_NONBLOCK keeps a named pipe from hanging the loop.
_READ = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK
_NOFOLLOW, _CREATE_UNNAMED = os.O_NOFOLLOW, os.O_TMPFILE | os.O_WRONLY | os.O_CLOEXEC
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x400, 0x1000
_STATX_BASIC_STATS, _RWF_NOWAIT, _FADV_WILLNEED = 0x7FF, 8, 3
_TYPE_BITS, _FOLDER, _REGULAR_FILE = 0o170000, 0o040000, 0o100000
_SLASH, _ZERO = ord("/"), ord("0")
_DRAFT_SUFFIX, _OLD_SUFFIX = tuple(PARTIAL_SUFFIX.encode()), tuple(OLD_SUFFIX.encode())
_OWN_FILES = tuple(b"/proc/self/fd/")


@jit
def _spell_number(text: Any, at: int, value: int) -> int:
    digits = 1
    while digits < 19 and value >= 10**digits:
        digits += 1
    for digit in range(digits - 1, -1, -1):
        text[at + digit], value = _ZERO + value % 10, value // 10
    return at + digits


@jit
def name_file(space: Any, array: Any) -> None:
    """Put the path of the file that holds the chunk of `space.box` in `space.path`."""
    at = array.prefix.size
    c.memcpy(part(Memory(address_of(space, "path"), len(space.path)), 0, at), array.prefix.address, at)
    for axis in range(array.ndim):
        at = _spell_number(space.path, at, space.box.place[axis] // array.per_shard[axis])
        space.path[at] = array.separator
        at += 1
    space.path[at - 1], space.path_size = 0, at - 1


@inline
def _folder_end(space: Any, stop: int) -> int:
    """Where the last slash before `stop` is in the path."""
    stop -= 1
    while stop > 0 and space.path[stop] != _SLASH:
        stop -= 1
    return stop


@jit
def read_status(space: Any, file: int, path: int, flags: int) -> bool:
    """Put the status of a path, or else of an open file, in `space.status`."""
    status = address_of(space, "status")
    if path:
        return not c.statx(_AT_FDCWD, path, flags, _STATX_BASIC_STATS, status)
    empty = address_of(space, "path") + space.path_size
    return not c.statx(file, empty, _AT_EMPTY_PATH, _STATX_BASIC_STATS, status)


@inline
def is_regular_file(status: Any) -> bool:
    """Whether a status is that of an ordinary file."""
    return bool(status.mode & _TYPE_BITS == _REGULAR_FILE)


@jit
def open_file(space: Any) -> int:
    """A descriptor for `space.path`, or ABSENT, or UNREACHABLE as behind a broken link."""
    path = address_of(space, "path")
    file: int = c.open(path, _READ | _NOFOLLOW, 0)
    if file >= 0:
        return file
    if errno() == codes.ELOOP:
        return _open_link(path)
    return ABSENT if errno() == codes.ENOENT and _is_reachable(space) else UNREACHABLE


@inline
def _open_link(path: int) -> int:
    file: int = c.open(path, _READ, 0)
    return file if file >= 0 else UNREACHABLE


@jit
def _folder_digest(space: Any) -> int:
    digest = 1
    for at in range(_folder_end(space, space.path_size)):
        digest = mix(digest, space.path[at])
    return digest


@jit
def _is_reachable(space: Any) -> bool:
    """Whether the nearest thing above `space.path` that exists is a folder, or a link to one."""
    path, end, digest = address_of(space, "path"), _folder_end(space, space.path_size), _folder_digest(space)
    if digest == space.reachable_folder:
        return True
    while end > 0:
        space.path[end] = 0
        exists = read_status(space, 0, path, _AT_SYMLINK_NOFOLLOW)
        is_absent = not exists and errno() == codes.ENOENT
        if exists and space.status.mode & _TYPE_BITS != _FOLDER:
            exists = read_status(space, 0, path, 0) and space.status.mode & _TYPE_BITS == _FOLDER
        space.path[end] = _SLASH
        if not is_absent:
            space.reachable_folder = digest if exists else 0
            return exists
        end = _folder_end(space, end)
    return False


@jit
def read_range(space: Any, array: Any, file: int, start: int, into: int, size: int, may_wait: bool) -> int:
    """Read exactly `size` bytes: DONE or FAILED, or unless it `may_wait` also NOT_CACHED."""
    if not (may_wait or array.cannot_probe):
        space.arguments[0], space.arguments[1] = into, size
        done = c.preadv2(file, address_of(space, "arguments"), 1, start, _RWF_NOWAIT)
        if done == size:
            return DONE
        if done >= 0 or errno() == codes.EAGAIN:
            return NOT_CACHED
        array.cannot_probe = 1
    while size:
        done = c.pread(file, into, size, start)
        if done <= 0:
            return FAILED
        start, into, size = start + done, into + done, size - done
    return DONE


@inline
def prefetch(file: int, start: int, size: int) -> None:
    """Have the kernel start to read a range from the disk."""
    for at in range(start, start + size, PREFETCH_STEP):
        c.posix_fadvise(file, at, min(PREFETCH_STEP, start + size - at), _FADV_WILLNEED)


@jit
def is_vacant(space: Any) -> bool:
    """Whether `space.path` is absent, and has no draft: that is a writer's lock, or must be removed."""
    # Looking up an absent name is slow. If another writer has come to a new folder too, the link fails.
    if space.new_folder == _folder_digest(space):
        return True
    file = open_file(space)
    if file >= 0:
        c.close(file)
    if file != ABSENT:
        return False
    return bool(c.access(name_draft(space), os.F_OK))


@inline
def _with_suffix(space: Any, suffix: Any) -> int:
    at = space.path_size
    other: int = c.memcpy(address_of(space, "other_path"), address_of(space, "path"), at)
    for letter in suffix:
        space.other_path[at] = letter
        at += 1
    space.other_path[at] = 0
    return other


@jit
def name_draft(space: Any) -> int:
    """The path of the draft of `space.path`, in `space.other_path`."""
    return _with_suffix(space, _DRAFT_SUFFIX)


@jit
def name_old(space: Any) -> int:
    """The second name of `space.path` while it is replaced, in `space.other_path`."""
    return _with_suffix(space, _OLD_SUFFIX)


@jit
def sync_folder(space: Any) -> bool:
    """Make the entries in the folder of `space.path` durable."""
    end = _folder_end(space, space.path_size)
    space.path[end] = 0
    folder = c.open(address_of(space, "path"), _READ, 0)
    space.path[end] = _SLASH
    is_synced = folder >= 0 and not c.fsync(folder)
    if folder >= 0:
        c.close(folder)
    return bool(is_synced)


@jit
def copy_range(space: Any, source: int, start: int, target: int, at: int, size: int) -> bool:
    """Copy exactly `size` bytes from one file to another, inside the kernel."""
    space.arguments[0], space.arguments[1] = start, at
    offsets = address_of(space, "arguments")
    while size:
        done = c.copy_file_range(source, offsets, target, offsets + 8, size, 0)
        if done <= 0:
            return False
        size -= done
    return True


@jit
def create_unnamed(space: Any) -> int:
    """A descriptor for a new file without a name, in the folder of `space.path`. Negative if that fails."""
    path, end = address_of(space, "path"), _folder_end(space, space.path_size)
    space.path[end] = 0
    file: int = c.open(path, _CREATE_UNNAMED, 0o666)
    if file < 0 and errno() == codes.ENOENT:
        _make_folders(space, end)
        file = c.open(path, _CREATE_UNNAMED, 0o666)
        space.path[end] = _SLASH
        space.new_folder = _folder_digest(space) if file >= 0 else 0
    space.path[end] = _SLASH
    return file


@inline
def _make_folders(space: Any, end: int) -> None:
    """Make the folder whose path ends at `end`, and those above it that are missing."""
    path, at = address_of(space, "path"), end
    while c.mkdir(path, 0o777) and errno() == codes.ENOENT and _folder_end(space, at):
        at = _folder_end(space, at)
        space.path[at] = 0
    while at < end:
        space.path[at] = _SLASH
        c.mkdir(path, 0o777)
        while space.path[at]:
            at += 1


@jit
def write_range(file: int, start: int, data: int, size: int) -> bool:
    """Write exactly `size` bytes."""
    while size:
        done = c.pwrite(file, data, size, start)
        if done <= 0:
            return False
        start, data, size = start + done, data + done, size - done
    return True


@jit
def give_name(space: Any, file: int) -> bool:
    """Link an unnamed file at `space.path`, unless something is there. See `zarr.storage.local.files`."""
    path = address_of(space, "path")
    if not space.links_by_name:
        if not c.linkat(file, path + space.path_size, _AT_FDCWD, path, _AT_EMPTY_PATH):
            return True
        # Before Linux 6.10, only root may link by a descriptor.
        if errno() != codes.ENOENT:
            return False
        space.links_by_name = 1
    at = 0
    for letter in _OWN_FILES:
        space.other_path[at] = letter
        at += 1
    space.other_path[_spell_number(space.other_path, at, file)] = 0
    return not c.linkat(_AT_FDCWD, address_of(space, "other_path"), _AT_FDCWD, path, _AT_SYMLINK_FOLLOW)
