"""What kind of file system a folder is on, and what a safe write therefore takes."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
import sys
import time

from zarr.storage.local import cached, posix

# Only one kernel serves these, so its `flock` keeps out every writer. Any other may be shared by machines.
_LOCAL = frozenset(
    {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "tmpfs", "ramfs", "overlay"}
    | {"vfat", "exfat", "ntfs3", "apfs", "hfs", "ufs"}
)
# These put a file's data on the disk before a rename that replaces another file, or have no disk.
_ORDERED = frozenset({"ext4", "btrfs", "zfs", "tmpfs", "ramfs"})
_UNORDERED_OPTIONS = frozenset({"noauto_da_alloc", "auto_da_alloc=0", "data=writeback"})
# These send the data when a file is closed, so syncing it costs less than asking whether that is needed.
_SENDS_ON_CLOSE = frozenset({"nfs", "nfs4", "cifs", "smb3", "fuse"})
# The number of a device goes to the next mount once it is free.
_REMEMBERED_SECONDS = 2.0

# A mount point, a type and options.
_Row = tuple[str, str, frozenset[str]]

_recent: dict[int, tuple[float, _Row]] = {}


class Mount:
    """One file system. A store's writes share it, and note in it what it has refused."""

    def __init__(self, path: str) -> None:
        while True:
            try:
                self.device = os.stat(path).st_dev
                break
            except OSError:
                if path == (path := os.path.dirname(path) or "."):
                    raise
        until, row = _recent.get(self.device, (0.0, None))
        if row is None or until < time.monotonic():
            row = _row_of(os.path.realpath(path))
            _recent[self.device] = time.monotonic() + _REMEMBERED_SECONDS, row
        _, kind, options = row
        self.has_flock = kind in _LOCAL
        self.cached_calls = cached.calls() if self.has_flock and posix.available else None
        self.has_links = True
        self.orders_renames = kind in _ORDERED and options.isdisjoint(_UNORDERED_OPTIONS)
        self.sends_on_close = kind.partition(".")[0] in _SENDS_ON_CLOSE
        self._others: dict[int, Mount] = {}

    def holding(self, device: int, path: str) -> Mount:
        """The mount of a file on `device`: this one, unless a link or a mount point led elsewhere."""
        if device == self.device:
            return self
        if device not in self._others:
            self._others[device] = Mount(path)
        return self._others[device]


def _row_of(path: str) -> _Row:
    # Of two mounts at one point, the later hides the earlier.
    above = [row for row in reversed(_table()) if f"{path}/".startswith(os.path.join(row[0], ""))]
    return max(above, key=lambda row: len(row[0]), default=("", "unknown", frozenset()))


def _table() -> list[_Row]:
    with contextlib.suppress(OSError):
        if sys.platform == "linux":
            with open("/proc/self/mounts", "rb") as file:
                return parse_linux(os.fsdecode(file.read()))
        if sys.platform != "win32":
            return parse_bsd(os.fsdecode(subprocess.run(["/sbin/mount"], capture_output=True).stdout))
    return []


def parse_linux(text: str) -> list[_Row]:
    """The rows of /proc/self/mounts, in which a space in a name is an octal escape."""
    rows = re.findall(r"(?m)^[^ \n]* ([^ ]+) ([^ ]+) ([^ ]+)", text)
    return [
        (
            re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point),
            kind,
            frozenset(options.split(",")),
        )
        for point, kind, options in rows
    ]


def parse_bsd(text: str) -> list[_Row]:
    """The rows that `mount` prints on macOS and FreeBSD."""
    return [(point, kind, frozenset()) for point, kind in re.findall(r"(?m) on (/.*) \((\w+)[^(]*\)$", text)]
