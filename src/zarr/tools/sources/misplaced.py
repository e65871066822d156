"""Files that make an array's chunks look absent: they are in the wrong place, or lead nowhere."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from zarr.metadata import ArrayMetadata


def dangling_links(folder: str, *, deep: bool = True) -> frozenset[str]:
    """The links below a folder whose targets are absent, as git-annex leaves them, by relative key."""
    found, seen, pending = [], set(), [""]
    while pending:
        path = os.path.join(folder, prefix := pending.pop())
        if os.path.isdir(path) and (real := os.path.realpath(path)) not in seen:
            seen.add(real)
            with os.scandir(path) as entries:
                for entry in entries:
                    if entry.is_symlink() and not os.path.exists(entry):
                        found.append(prefix + entry.name)
                    elif deep and entry.is_dir():
                        pending.append(f"{prefix}{entry.name}/")
    return frozenset(found)


def in_place_of_folders(metadata: ArrayMetadata, names: Iterable[str], chunks: Collection[str]) -> list[str]:
    """Those of the keys that are no `chunks`, and have the name of a folder of chunks that has none."""
    first = metadata.encode_chunk_key((0,) * metadata.ndim).split("/")
    folders = [[part.isdigit() or part for part in first[:depth]] for depth in range(1, len(first))]
    found = [name for name in names if [part.isdigit() or part for part in name.split("/")] in folders]
    # A bucket may hold an empty object that only marks a folder.
    used = {key[: at.start()] for key in chunks for at in re.finditer("/", key)} if found else set()
    return [name for name in found if name not in used]


def is_spelled_otherwise(metadata: ArrayMetadata, name: str) -> bool:
    """Whether a key that is no chunk would be one under another separator or key encoding."""
    if not re.fullmatch(r"(c[./])?(0|[1-9][0-9]*)([./](0|[1-9][0-9]*))*", name):
        return False
    place = [int(number) for number in re.findall("[0-9]+", name)]
    return len(place) == metadata.ndim and all(i < n for i, n in zip(place, metadata.grid.grid_shape))
