"""Finding the unfinished work in a hierarchy, without listing its chunks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection

from zarr.nodes.paths import METADATA_FILES, NODE_FILES, STAGED, STAGED_COPY, join, swappable_folder
from zarr.nodes.replacing.unfinished import can_mark, unfinished_records
from zarr.storage.path import RECORD, StorePath
from zarr.tools.sources.listing import names_in
from zarr.tools.tasks.parallel import parallel_map


def unfinished_at(place: StorePath, nodes: Collection[str], groups: Collection[str]) -> list[str]:
    """The paths with unfinished work, among the nodes below a place and the other folders in its groups."""

    def folders_in(group: str) -> list[str]:
        with contextlib.suppress(OSError, NotImplementedError):
            names = names_in(place / group) if place.store.supports_listing else []
            return [join(group, name) for name in names if name not in {*METADATA_FILES, RECORD, STAGED}]
        return []

    def is_unfinished(path: str) -> bool:
        at = place / path
        with contextlib.suppress(OSError, NotImplementedError):
            if at.run((at / RECORD).exists()):
                keys = [RECORD, *(name for name in NODE_FILES if at.run((at / name).exists()))]
                return bool(at.run(unfinished_records(at, keys)))
            if (folder := swappable_folder(at)) is not None and os.path.isdir(folder + STAGED_COPY):
                return True
            return at.store.supports_listing and not at.run((at / STAGED).is_empty())
        return False

    if not can_mark(place):
        return []
    paths = sorted({*nodes, *(path for paths in parallel_map(folders_in, groups) for path in paths)})
    return [path for path, unfinished in zip(paths, parallel_map(is_unfinished, paths)) if unfinished]
