"""`if_exists="update"`: making an earlier copy equal to its source, with as little sent as will do.

All chunks go first, then all shapes, then consolidated metadata. Nothing records how far an update has come,
since the next one finds what still differs.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any

from zarr.display.text import counted
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata, GroupMetadata
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.sources import layout_of
from zarr.nodes.hierarchy.consolidated import consolidate, update_consolidated
from zarr.nodes.hierarchy.stored import change_attributes, read_metadata
from zarr.nodes.replacing.removal import check_removable, forget_and_remove
from zarr.storage.path import StorePath, parents
from zarr.tools.copying.array_copy import ArrayCopy, kind_at
from zarr.tools.copying.array_update import ArrayUpdate, array_at, update_for
from zarr.tools.copying.codec_checks import given_codecs, is_lossy
from zarr.tools.copying.log import Counts
from zarr.tools.copying.node_copy import NodeCopy, levels_of
from zarr.tools.copying.options import Options
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.contents import contents_of, files_among_chunks
from zarr.tools.sources.listing import StoredArray
from zarr.tools.sources.opening import Source, SourceGroup, as_array, dimension_names_of
from zarr.tools.tasks.parallel import parallel_map

# Arrays with no more than this to compare or to send are worked on side by side.
_SMALL_BYTES = 4 << 20


class NodeUpdate(NodeCopy):
    """The plan for an update. Making it compares the two sides, and changes nothing."""

    def __init__(self, source: Source, place: StorePath, options: Options) -> None:
        self._updates: dict[str, ArrayUpdate] = {}
        # The groups that are there already.
        self._groups: dict[str, GroupMetadata] = {}
        # Those of the destination's groups that are arrays in the source.
        self._replaced_groups: list[str] = []
        super().__init__(source, place, options)
        self._extra_nodes, self._extra_files = self._find_extras() if options.delete else ([], [])
        if not options.delete and any(update.resized_dimensions for update in self._updates.values()):
            self._warn_of_outgrown()
        sizes = {path: update.doubtful_bytes for path, update in self._updates.items()}
        with options.runner.showing(sum(sizes.values()), "compare"):
            self._for_each(lambda update: update.compare(options.runner), sizes)

    def _for_each(self, work: Callable[[ArrayUpdate], object], sizes: Mapping[str, int]) -> None:
        parallel_map(work, [self._updates[path] for path, size in sizes.items() if size <= _SMALL_BYTES])
        parallel_map(work, [self._updates[path] for path, size in sizes.items() if size > _SMALL_BYTES], 1)

    def _target(self, path: str, array: StoredArray | ArrayLike, changes: Mapping[str, Any]) -> ArrayMetadata:
        if isinstance(array, ArrayLike) and not changes:
            changes = _layout_to_keep(array, array_at(self._place / path, self._format))
        target = super()._target(path, array, changes)
        if self._options.without_attrs and (stored := array_at(self._place / path, self._format)):
            return target.update_attributes({**stored.metadata.attributes, **target.attributes})
        return target

    def _decide_by_what_is_there(self, path: str) -> str:
        action, place, copy = (
            super()._decide_by_what_is_there(path),
            self._place / path,
            self._arrays.get(path),
        )
        if action == "merge" and isinstance(group := self._read_group(place), GroupMetadata):
            self._groups[path] = group
        if action not in ("replace", "done"):
            return action
        if copy is not None and (update := update_for(copy, deletes_files=self._options.delete)):
            self._updates[path] = update
            return "update"
        found, wanted = kind_at(place), "group" if copy is None else "array"
        if found == "group" and copy is not None and not path:
            raise CopyError(
                f"The source is an array, but {place} is a group. Give the path of the array in that group."
            )
        if found not in (None, wanted) and not self._options.delete:
            raise CopyError(
                f"The {found} at {place} is in the way of the source's {wanted}. "
                "Remove it, or ask for what only the destination has to be deleted."
            )
        if found == "group" and copy is not None:
            self._replaced_groups.append(path)
        if copy is not None and action == "replace" and not self._options.delete:
            _check_no_files_lost(copy)
        return action

    def _read_group(self, place: StorePath) -> object:
        with contextlib.suppress(ValueError):
            return place.run(read_metadata(place, self._format))
        return place.run(read_metadata(place, self._format, False))

    def _find_extras(self) -> tuple[list[str], list[str]]:
        """The topmost nodes, and the other files, that only the destination has."""
        if "" not in self._groups:
            return [], []
        if not self._contents.is_whole:
            raise CopyError(
                f"{self._origin} cannot be listed, so nothing tells what to delete. Leave that out."
            )
        theirs = contents_of(SourceGroup(self._groups[""], self._place))

        def is_in_a_kept_group(path: str) -> bool:
            return all(above in self._groups or above not in theirs.members for above in parents(path))

        ours = {*self._sources, *self._contents.left_out}
        nodes = [path for path in theirs.members if path not in ours and is_in_a_kept_group(path)]
        for path in nodes:
            check_removable(self._place / path)
        files = [
            name for name in theirs.files if name not in self._contents.files and is_in_a_kept_group(name)
        ]
        return nodes, [] if self._options.without_files else files

    def _warn_of_outgrown(self) -> None:
        """Name the arrays that only the destination has, and that share a dimension with a resized one."""
        if "" not in self._groups or self._options.shallow:
            return
        resized = {
            (parents(path)[-1], name)
            for path, update in self._updates.items()
            for name in update.resized_dimensions
        }
        for path, member in SourceGroup(self._groups[""], self._place).members(deep=True).items():
            if isinstance(member, StoredArray) and path not in self._sources:
                for name in dimension_names_of(member):
                    if (parents(path)[-1], name) in resized:
                        warn(
                            f"Only the destination has {member.place}. It keeps its length along {name!r} "
                            "while the others change, so xarray cannot open the group. Remove it, or ask "
                            "for what only the destination has to be deleted."
                        )

    def _has_other_attributes(self, path: str) -> bool:
        old, new = (
            json.dumps(each, sort_keys=True)
            for each in (self._groups[path].attributes, self._attributes[path])
        )
        return old != new and not self._options.without_attrs

    def _describe(self, path: str) -> tuple[str, str, int]:
        if path in self._groups:
            return "update" if self._has_other_attributes(path) else "skip", "", 0
        verb, about, size = super()._describe(path)
        if (update := self._updates.get(path)) is None:
            is_replaced = path in self._arrays and self._actions[path] == "replace"
            return verb, f"{about}{': all of it, since it is encoded anew' * is_replaced}", size
        if not update.is_needed:
            return "skip", about, 0
        return (
            "update",
            f"{about}: {counted(len(update.sent), 'key')} to send, {len(update.removed):,} to remove",
            update.nbytes,
        )

    def report(self, say: Callable[[str], object], *, count_top: bool = True) -> Counts:
        counts = super().report(say, count_top=count_top)
        for path, remark in self._deletions:
            say(f"delete /{(self._place / path).path}{remark}")
        return counts

    @property
    def _deletions(self) -> list[tuple[str, str]]:
        """The path of each node and file that is deleted, and what the log says after it."""
        nodes = [(path, "") for path in (*self._replaced_groups, *self._extra_nodes)]
        return nodes + [(name, " (file)") for name in self._extra_files]

    @property
    def n_deleted(self) -> int:
        return len(self._deletions)

    @property
    def _other_bytes(self) -> int:
        return sum(update.nbytes for update in self._updates.values())

    @property
    def _needs_record(self) -> bool:
        return any(action not in ("update", "merge") for action in self._actions.values())

    def _copy_arrays(self, copies: Mapping[str, ArrayCopy]) -> None:
        place, updates = self._place, self._updates
        have_shrunk = parallel_map(ArrayUpdate.shrink, updates.values())
        shrunk = [place / path for path, has_shrunk in zip(updates, have_shrunk) if has_shrunk]
        place.run(update_consolidated(*shrunk, zarr_format=self._format))
        self._for_each(
            lambda update: update.send(self._options.runner), {p: u.nbytes for p, u in updates.items()}
        )
        super()._copy_arrays(copies)

    def _after_publishing(self) -> None:
        place = self._place
        parallel_map(ArrayUpdate.describe, self._updates.values())
        parallel_map(lambda path: place.run(forget_and_remove(place / path)), self._extra_nodes)
        if self._extra_files:
            place.run(place.store.delete_many([(place / name).path for name in self._extra_files]))

    def _write_group(self, path: str) -> None:
        if path not in self._groups:
            super()._write_group(path)
        elif self._has_other_attributes(path):
            place, new = self._place / path, self._attributes[path]
            place.run(change_attributes(place, self._groups[path], lambda _: new))

    def _consolidate(self) -> None:
        """Each group that was consolidated, and the top if the source is."""
        paths = {path for path, group in self._groups.items() if group.consolidated_metadata is not None}
        if isinstance(source := self._sources[""], SourceGroup) and source.is_consolidated:
            paths.add("")
        for level in levels_of(paths)[::-1] if self._place.store.supports_consolidated_metadata else ():
            parallel_map(lambda path: self._place.run(consolidate(self._place / path, self._format)), level)


def _layout_to_keep(source: ArrayLike, stored: StoredArray | None) -> dict[str, Any]:
    """The chunks, shards and exact codecs of an earlier copy, which a source that is not Zarr cannot give."""
    if stored is None or (stored.metadata.ndim, stored.native_dtype) != (
        len(source.shape),
        source.native_dtype,
    ):
        return {}
    if not stored.metadata.grid.is_regular:
        return {}
    layout = layout_of(as_array(stored), None)
    is_exact = not any(map(is_lossy, given_codecs(layout)))
    kept = ("chunks", "shards", "compressors", *("filters", "serializer") * is_exact)
    return {name: layout[name] for name in kept if name in layout}


def _check_no_files_lost(copy: ArrayCopy) -> None:
    """Raise CopyError if the array that a copy replaces has a file in its folder that the source lacks."""
    place = copy.dest.place
    if (stored := array_at(place, None)) and (
        lost := files_among_chunks(stored, stored.listing()).keys() - copy.files.keys()
    ):
        raise CopyError(
            f"The array at {place} must be replaced as a whole, which would remove {place / min(lost)}. "
            "Move that file, or ask for what only the destination has to be deleted."
        )
