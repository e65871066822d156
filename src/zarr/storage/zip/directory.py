"""The directory of a zip archive: reading it, checking it, and finding keys in it."""

from __future__ import annotations

import io
import struct
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

from zarr.abc.store import as_folder
from zarr.storage.key_tree import KeyTree
from zarr.storage.path import NODE_FILES
from zarr.storage.zip.format import UTF8_NAME, Entry
from zarr.storage.zip.sources import Replaced, Source

# The end records: those of zip64, the plain one, and the longest comment.
TAIL_BYTES = 56 + 20 + 22 + (1 << 16)
# Checking an entry's name takes a read of its own, which is too slow for all of a huge archive.
MOST_NAMES_CHECKED = 20_000

_LITTER = ("__MACOSX/", ".DS_Store")


class Directory:
    """The files of an archive. Of several with one name, the last counts."""

    def __init__(self, files: Sequence[tuple[str, Entry]] = (), comment: bytes = b"") -> None:
        self.entries, self.comment = KeyTree(files), comment
        self._unchecked = files if len(files) <= MOST_NAMES_CHECKED else ()
        tops = [name + "/" for name in self.entries.children("") if not (name + "/").startswith(_LITTER)]
        # The one folder that everything is in, with its slash, if the archive was made from a folder.
        self._top = tops[0] if len(tops) == 1 and self._has_node(tops[0]) else ""

    def _has_node(self, folder: str) -> bool:
        return any(folder + name in self.entries for name in NODE_FILES)

    def name_of(self, key: str) -> str:
        """A key's entry. It is in the top folder, if there is one, whether or not the key says so."""
        top = self._top
        names_top = top and key.startswith(top) and not self._has_node(top + top)
        return key if names_top else top + key

    def keys(self, prefix: str) -> Iterator[str]:
        """The keys that start with `prefix`, but for a desktop's litter."""
        start = self.name_of(prefix)
        names = self.entries.starting_with(start)
        return (prefix + name[len(start) :] for name in names if not name.startswith(_LITTER))

    def children(self, prefix: str) -> list[str]:
        """The bare names in a folder, but for a desktop's litter."""
        folder = self.name_of(as_folder(prefix.strip("/")))
        return [name for name in self.entries.children(folder) if not f"{folder}{name}/".startswith(_LITTER)]

    def check_names(self, label: object) -> None:
        """Before a key is called absent, see that no damaged name hides it. Raises BadZipFile."""
        for name, entry in self._unchecked:
            try:
                entry.data_offset()
            except Replaced:
                break
            except ValueError as error:
                raise zipfile.BadZipFile(
                    f"Cannot trust the zip archive {label}: for {name!r}, {error}."
                ) from None
        self._unchecked = ()


class _File(io.RawIOBase):
    """A source, as the file that `zipfile` wants."""

    def __init__(self, source: Source, size: int) -> None:
        self._source, self._size, self._position = source, size, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("before the start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        rest = max(self._size - self._position, 0)
        data = self._source.read(self._position, rest if size is None or size < 0 else min(size, rest))
        self._position += len(data)
        return data


class _Parser(zipfile.ZipFile):
    # The parser owns no file, and ZipFile's own finalizer would swallow a Ctrl-C that struck in it.
    __del__: Any = staticmethod(tuple)


def read_directory(source: Source, size: int, label: str) -> Directory:
    """The directory of an archive of `size` bytes. Raises BadZipFile."""
    try:
        file: Any = _File(source, size)
        with _Parser(file) as archive:
            infos, comment = archive.infolist(), archive.comment
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise zipfile.BadZipFile(
            f"{label} is not a zip archive, or is damaged or cut short: {error}"
        ) from None
    files = [(info.filename.replace("\\", "/"), _entry(source, info)) for info in infos]
    tail = source.read(max(size - TAIL_BYTES, 0), min(size, TAIL_BYTES))
    # `zipfile` does not count. One wrong length in a record makes it pass over those that follow.
    if not _is_stated_count(len(files), tail) or any(name.endswith("/") and e.size for name, e in files):
        raise zipfile.BadZipFile(f"The directory of the zip archive {label} is damaged: it hides entries.")
    return Directory([(name, entry) for name, entry in files if not name.endswith("/")], comment)


def _entry(source: Source, info: zipfile.ZipInfo) -> Entry:
    name = info.orig_filename
    stored_name = name.encode("utf-8" if name.isascii() or info.flag_bits & UTF8_NAME else "cp437")
    return Entry(
        *(source, info.header_offset, stored_name, info.compress_type, info.flag_bits),
        *(info.CRC, info.compress_size, info.file_size, info.date_time),
    )


def _is_stated_count(count: int, tail: bytes) -> bool:
    end = tail.rfind(b"PK\5\6", 0, len(tail) - 18)
    if end >= 76 and tail.startswith(b"PK\6\7", end - 20) and tail.startswith(b"PK\6\6", end - 76):
        return (count,) == struct.unpack_from("<Q", tail, end - 76 + 32)
    # Writers without zip64 let the number wrap around, or stop at the largest.
    return struct.unpack_from("<H", tail, end + 10)[0] in (count & 0xFFFF, min(count, 0xFFFF))
