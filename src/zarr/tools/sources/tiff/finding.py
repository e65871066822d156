"""Which TIFF files a path, a folder, a glob or a list stands for."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from zarr.storage.path import NODE_FILES

_SUFFIXES = (".tif", ".tiff", ".btf", ".tf2", ".tf8")
# TIFF and BigTIFF, in both byte orders.
_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


class TiffFiles(NamedTuple):
    """Some files, and which image of each is meant, if that was said."""

    paths: list[str]
    image: int | None = None
    # Whether the caller has listed them, and so chosen their order.
    is_listed: bool = False


def find_tiffs(source: object) -> TiffFiles | None:
    """The files, or None if the source is something else. "a.tif/1" is the second image in a.tif.

    Raises FileNotFoundError for a glob that matches nothing.
    """
    if isinstance(source, list | tuple):
        if not (source and isinstance(source[0], str | os.PathLike) and _is_tiff(_expanded(source[0]))):
            return None
        return TiffFiles(list(map(_expanded, source)), is_listed=True)
    if not isinstance(source, str | os.PathLike) or "://" in (path := _expanded(source)):
        return None
    numbered = None if os.path.lexists(path) else re.fullmatch(r"(.+)[/\\](\d+)", path)
    if numbered and not os.path.isdir(numbered[1]) and (paths := _paths_at(numbered[1])):
        return TiffFiles(paths, int(numbered[2]))
    return TiffFiles(paths) if (paths := _paths_at(path)) else None


def _expanded(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(os.fsdecode(path))


def _paths_at(path: str) -> list[str]:
    if os.path.isdir(path):
        if any(os.path.exists(os.path.join(path, name)) for name in NODE_FILES):
            return []
        # macOS puts a "._name" beside each file on a foreign disk.
        names = (name for name in os.listdir(path) if not name.startswith("."))
        return sorted(os.path.join(path, name) for name in names if has_tiff_suffix(name))
    if os.path.exists(path):
        return [path] if has_tiff_suffix(path) or _is_tiff(path) else []
    matches = sorted(glob.glob(_with_literal_folders(path), recursive=True))
    found = list(filter(has_tiff_suffix, matches)) or list(filter(_is_tiff, matches))
    if not found and (has_tiff_suffix(path) or "*" in os.path.basename(path)):
        raise FileNotFoundError(f"No TIFF file matches {path}." if "*" in path else f"{path} does not exist.")
    return found


def _with_literal_folders(pattern: str) -> str:
    """The pattern, in which a folder that exists, such as "run [2]", stands for itself."""
    folder = os.path.dirname(pattern)
    while folder != os.path.dirname(folder) and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return glob.escape(folder) + pattern[len(folder) :]


def has_tiff_suffix(path: str) -> bool:
    """Whether a file is named as TIFF files are."""
    return path.lower().endswith(_SUFFIXES)


def _is_tiff(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) in _SIGNATURES
