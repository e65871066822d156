"""Copying an array, or a group with its members: what is copied, skipped and replaced, and in what order."""

from __future__ import annotations

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from zarr.abc.spec import parse_array_config
from zarr.buffer import cpu
from zarr.engine.freshness import wait_for_handles
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata, GroupMetadata
from zarr.nodes.async_array import AsyncArray
from zarr.nodes.caller_warnings import warn
from zarr.nodes.creating.creation import Creation, choose_format
from zarr.nodes.creating.new_array import is_tuned
from zarr.nodes.hierarchy.consolidated import consolidate, update_consolidated
from zarr.nodes.hierarchy.enclosing import check_outside_arrays
from zarr.nodes.hierarchy.stored import (
    Files,
    change_attributes,
    check_format,
    read_array_metadata,
    read_metadata,
)
from zarr.nodes.paths import (
    NODE_JOB,
    check_new_path,
    is_in_ozx,
    is_within,
    join,
    local_folder,
    swappable_folder,
    takes_any_key,
)
from zarr.nodes.replacing.removal import check_removable, forget_and_remove, holds_node
from zarr.nodes.replacing.staging import Staging, exclusively
from zarr.ome.image import names_by_level
from zarr.ome.versions import NESTED_KEYS, converted
from zarr.runtime.concurrent import concurrency
from zarr.storage.path import RECORD, StorePath, parents
from zarr.tools.copying.array_copy import ArrayCopy, kind_at
from zarr.tools.copying.equal_keys import EqualKeys, Version, versions_in
from zarr.tools.copying.exemptions import changes_by_array
from zarr.tools.copying.file_copy import FILES_AT_ONCE, copy_files, files_to_carry, files_to_skip
from zarr.tools.copying.log import Counts
from zarr.tools.copying.named_chunks import by_name, check_names
from zarr.tools.copying.options import Options, encoding_by_array
from zarr.tools.copying.ozx import check_root
from zarr.tools.copying.target import target_metadata
from zarr.tools.sources.array_like import ArrayLike
from zarr.tools.sources.contents import Contents, contents_of, warn_of_left_out
from zarr.tools.sources.listing import Listing, StoredArray, digest
from zarr.tools.sources.locations import check_apart, is_private
from zarr.tools.sources.opening import Source, SourceGroup, dimension_names_of
from zarr.tools.tasks.job import Record
from zarr.tools.tasks.parallel import LANES, parallel_map
from zarr.tools.tasks.runner import Stage
from zarr.tools.tasks.transfer import write_documents
from zarr.typedefs import ZarrFormat

# A larger array keeps the cores and the network busy by itself.
_LARGEST_SMALL_ARRAY = 4 << 20
_TUNED_AT_ONCE = 4
# A plain copy of more objects than this notes their versions, if a later update would have to download them.
_MOST_UNREMEMBERED = 32


class NodeCopy:
    """The plan for copying `source` to a place. Making it checks everything, and changes nothing.

    A group's copy has a record of its own, which tells the members that it finished from those it found.
    """

    def __init__(self, source: Source, place: StorePath, options: Options) -> None:
        self._place, self._options = place, options
        self._sources: dict[str, Source] = {"": source}
        place.store._check_writable()
        options.runner.check_reaches(place)
        # The place of the source, if it is a stored group.
        self._origin = source.place if isinstance(source, SourceGroup) else None
        if self._origin is not None:
            check_apart(self._origin, place)
        contents = _shallow_contents(source) if options.shallow else contents_of(source)
        if self._origin is not None:
            warn_of_left_out(self._origin, contents)
        if not contents.is_whole and isinstance(source, SourceGroup) and not source.is_consolidated:
            warn(f"{self._origin} cannot be listed, so only what its OME-Zarr metadata names is copied.")
        self._sources |= contents.members
        self._contents = contents
        changes = dict(options.changes)
        keep_empty = parse_array_config(changes.pop("config", None)).write_empty_chunks
        arrays = {p: m for p, m in self._sources.items() if not isinstance(m, SourceGroup)}
        encoding = encoding_by_array(options.encoding or {}, arrays)
        formats = {each.pop("zarr_format", None) for each in (changes, *encoding.values())} - {None}
        if len(formats) > 1:
            raise ValueError("A copy has one format, but both 2 and 3 were asked for. Pass one zarr_format.")
        self._format = _choose_format(source, place, next(iter(formats), None))
        for path, own_changes in encoding.items():
            check_names(own_changes, dimension_names_of(arrays[path]))
        if by_name(changes):
            check_names(changes, [name for array in arrays.values() for name in dimension_names_of(array)])
        self._attributes: dict[str, dict[str, Any]] = {}
        for path, member in self._sources.items():
            check_new_path((place / path).path)
            if isinstance(member, SourceGroup):
                self._attributes[path] = {} if options.without_attrs else member.attributes
        own = changes_by_array(self._sources, changes)
        self._level_changes = self._convert_images()
        check_root(place, self._attributes.get("", {}))
        own |= {path: _with_encoding(own[path], each) for path, each in encoding.items()}
        # Tuning reads a sample of each array.
        lanes = _TUNED_AT_ONCE if any(is_tuned(each.get("compressors")) for each in own.values()) else 1
        targets = parallel_map(lambda path: self._target(path, arrays[path], own[path]), arrays, lanes)
        dests = {path: StoredArray(target, place / path, keep_empty) for path, target in zip(arrays, targets)}

        def plan(path: str) -> ArrayCopy:
            array = arrays[path]
            copy = ArrayCopy(array, dests[path], options)
            # The group has been checked for overlap with the destination. A member needs a check of its own
            # only on disk, where a link can lead out of the group.
            if not path or isinstance(array, ArrayLike) or local_folder(array.place) is not None:
                copy.check_apart(place / path)
            return copy

        self._arrays = dict(zip(arrays, parallel_map(plan, arrays)))
        self._parents = self._check_parents()
        # Where each node is written: in its place, or at a staging place if it replaces another.
        self._sites = {path: place / path for path in self._sources}
        self._record = Record(place)
        names = [copy.job.name for copy in self._arrays.values()]
        self._versions = {path: copy.source_version for path, copy in self._arrays.items()}
        self._identity = {
            "job": NODE_JOB + digest([*self._sources, *names]),
            "version": digest(self._versions.values()) if all(self._versions.values()) else None,
        }
        # What happens at each path: create, replace, resume, merge, skip, or done for nothing more.
        self._actions: dict[str, str] = {}
        # The paths at and below which nothing will be stored when the copy starts.
        self._vacant: set[str] = set()
        for level in levels_of(self._sources):
            level = [
                path for path in level if not path or self._actions.get(parents(path)[-1], "skip") != "skip"
            ]
            self._actions |= zip(level, parallel_map(self._decide, level))
        self._actions = {path: self._actions[path] for path in self._sources if path in self._actions}
        # By the path of each group: the size of its other files, by their path from the top.
        self._files: dict[str, dict[str, int]] = {}
        self._skipped_files: set[str] = set()
        if self._origin is not None and not options.without_files:
            self._plan_files(self._origin, contents)

    def _convert_images(self) -> dict[str, dict[str, Any]]:
        """Spell OME-Zarr's attributes for the new format. Returns what that asks of each level, by path."""
        groups = [member.group for member in self._sources.values() if isinstance(member, SourceGroup)]
        formats = {getattr(group, "zarr_format", self._format) for group in groups}
        if formats <= {self._format} and not is_in_ozx(self._place):
            return {}
        self._attributes |= (changed := converted(self._attributes, self._format))
        return {
            path: {"dimension_names": names} if self._format == 3 else {"chunk_key_encoding": NESTED_KEYS}
            for path, names in names_by_level(changed).items()
            if isinstance(level := self._sources.get(path), StoredArray) and level.metadata.ndim == len(names)
        }

    def _target(self, path: str, array: StoredArray | ArrayLike, changes: Mapping[str, Any]) -> ArrayMetadata:
        changes = {**self._level_changes.get(path, {}), **changes}
        try:
            return target_metadata(array, self._format, changes, not self._options.without_attrs)
        except ValueError as error:
            if not path:
                raise
            by_axis = any(isinstance(changes.get(field), tuple | list) for field in ("chunks", "shards"))
            hint = (
                " One shape must suit every array of a hierarchy. Give lengths by the names of dimensions, "
                "as in chunks={'time': -1} or --chunks time=-1, or copy the arrays one by one."
            )
            raise ValueError(f"The array {path!r} cannot be copied so: {error}{hint * by_axis}") from error

    def _plan_files(self, origin: StorePath, contents: Contents) -> None:
        Listing(origin, contents.files, [], contents.dangling).check_links(origin)
        may_exist = {}
        for name, size in files_to_carry(origin, self._place, contents.files).items():
            group = next(path for path in reversed(parents(name)) if path in self._attributes)
            if self._actions.get(group, "skip") != "skip":
                self._files.setdefault(group, {})[name] = size
                if self._vacant.isdisjoint(parents(name)):
                    may_exist[name] = size
        if_exists = self._options.if_exists
        self._skipped_files = files_to_skip(origin, self._place, may_exist, self._sources, if_exists)

    def _file_stage(self, group: str) -> Stage:
        assert self._origin is not None
        sizes = {
            name[len(group) :].lstrip("/"): size
            for name, size in self._files[group].items()
            if name not in self._skipped_files
        }
        return copy_files(self._origin / group, self._sites[group], sizes)

    def _check_parents(self) -> Creation | None:
        if not self._place.path:
            self._place.run(check_outside_arrays(self._place.store))
            return None
        sibling = StorePath(self._place.store, parents(self._place.path)[-1]) / RECORD
        bare = GroupMetadata(zarr_format=self._format)
        creation = Creation(self._place.store, {sibling.path: bare}, overwrite=False)
        self._place.run(creation.check())
        return creation

    def _decide(self, path: str) -> str:
        if not self._vacant.isdisjoint(parents(path)):
            return "create"
        action, place = self._decide_by_what_is_there(path), self._place / path
        is_new_group = action == "create" and path in self._attributes and place.store.supports_listing
        if action == "replace" or (is_new_group and place.run(place.is_empty())):
            self._vacant.add(path)
        return action

    def _decide_by_what_is_there(self, path: str) -> str:
        place, copy, if_exists = self._place / path, self._arrays.get(path), self._options.if_exists
        if copy is not None and copy.try_resuming():
            return "resume"
        found = kind_at(place)
        if found is None:
            return self._decide_without_node(place, copy)
        if found == "group" and copy is None:
            if place.run(Files(place).node(self._format, attributes=False)) is None:
                raise CopyError(f"A group of another format exists at {place}. Choose another name.")
            return "merge"
        if self._was_finished(path):
            return "done"
        if if_exists == "raise":
            raise CopyError(
                f"{'An array' if found == 'array' else 'A group'} already exists at {place}. "
                "Choose another name, or ask for it to be replaced or skipped."
            )
        if if_exists in ("replace", "update") or (
            if_exists == "skip_initialized" and copy and _has_gaps(place, found)
        ):
            check_removable(place)
            return "replace"
        return "skip"

    def _was_finished(self, path: str) -> bool:
        """Whether the array at a path is from an earlier run of this copy, and its source is unchanged."""
        stored, version = self._record.stored or {}, self._versions.get(path)
        if not self._record.says(job=self._identity["job"]) or path in stored.get("skipped", ()):
            return False
        return version is not None and stored.get("versions", {}).get(path) == version

    def _decide_without_node(self, place: StorePath, copy: ArrayCopy | None) -> str:
        replace = self._options.if_exists in ("replace", "skip_initialized", "update")
        record = Record(place) if copy is None else copy.job.record
        if not record.owns_place:
            if copy is not None or place.path == self._place.path:
                place.run(holds_node(place))
            return "create"
        if copy is None and "skipped" in (record.stored or {}):
            return "create"
        if replace or (copy is not None and record.says(job=copy.job.name)):
            return "replace"
        raise CopyError(
            f"An unfinished copy of something else, or with other options, exists at {place}. "
            "Repeat that copy to finish it, or ask for it to be replaced."
        )

    def report(self, say: Callable[[str], object], *, count_top: bool = True) -> Counts:
        """Log a line for each node and each other file, and count the nodes."""
        copied = skipped = size = 0
        for path, action in self._actions.items():
            if path or count_top:
                verb, about, nbytes = self._describe(path)
                say(f"{verb} /{(self._place / path).path}{about}")
                copied, skipped, size = copied + (verb != "skip"), skipped + (verb == "skip"), size + nbytes
            files = self._files.get(path, {})
            if path in self._arrays and action not in ("skip", "update"):
                files = {join(path, name): length for name, length in self._arrays[path].files.items()}
            for name in files:
                say(
                    f"{'skip' if name in self._skipped_files else 'copy'} /{(self._place / name).path} (file)"
                )
        return Counts(copied, skipped, size)

    @property
    def n_deleted(self) -> int:
        """How many nodes and files are deleted because the source lacks them."""
        return 0

    def _describe(self, path: str) -> tuple[str, str, int]:
        """For the log: what is done with a node, what it is, and how many bytes that copies."""
        verb = "skip" if self._actions[path] == "skip" else "copy"
        if path not in self._arrays:
            return verb, "", 0
        array: AsyncArray[Any] = AsyncArray(*self._arrays[path].dest[:2])
        return verb, f" {array.shape} {array.dtype}", array.nbytes * (verb != "skip")

    @property
    def _other_bytes(self) -> int:
        """The size of the work that `_copy_arrays` does besides the copies that it is given."""
        return 0

    @property
    def _needs_record(self) -> bool:
        """Whether a repeat of a group's copy must know which members this run has written."""
        return True

    def run(self, label: str) -> None:
        """Copy. A node is replaced only when all arrays are complete, and new groups appear last."""
        place, actions, runner = self._place, self._actions, self._options.runner
        if actions[""] == "skip":
            return
        replaced = [path for path in actions if actions[path] == "replace"]
        tops = [p for p, kind in zip(replaced, parallel_map(lambda p: kind_at(place / p), replaced)) if kind]
        stagings = dict(zip(tops, parallel_map(self._stage, tops)))
        waiting = {p: c for p, c in self._arrays.items() if actions.get(p) in ("create", "replace", "resume")}
        new = [copy for path, copy in waiting.items() if actions[path] != "resume"]
        groups = [path for path in self._attributes if actions.get(path, "skip") != "skip"]
        staged = [path for path in groups if not stagings.keys().isdisjoint([*parents(path), path])]
        groups = [path for path in groups if path not in staged]
        total = sum(copy.job.nbytes for copy in waiting.values()) + sum(copy.check.nbytes for copy in new)
        files = [self._file_stage(group) for group in self._files]
        with runner.showing(total + self._other_bytes + sum(stage.nbytes for stage in files), label):
            runner.try_reaching(place)
            for copy in new:
                copy.dry_run()
            parallel_map(_clear, [place / path for path in replaced if path not in stagings])
            place.run(wait_for_handles(*(place / path for path in actions if path not in stagings)))
            if self._parents is not None:
                place.run(self._parents.write_parents())
            if groups and self._needs_record:
                # An old node that is yet to be replaced must not count as finished either.
                skipped = [path for path in actions if actions[path] == "skip"] + tops
                self._record.save(**self._identity, versions=self._versions, skipped=skipped)
            if not takes_any_key(place):
                self._write_groups(levels_of(groups))
            remembered = dict(zip(waiting, parallel_map(self._versions_to_remember, waiting)))
            try:
                parallel_map(_begin, stagings.values())
                self._copy_arrays(waiting)
                parallel_map(lambda stage: list(runner.run(stage)), files, FILES_AT_ONCE)
                self._write_groups(levels_of(staged)[::-1])
                _publish_all(list(stagings.values()))
                self._after_publishing()
            except BaseException:
                parallel_map(lambda staging: place.run(staging.leave()), stagings.values())
                raise
            parallel_map(lambda staging: place.run(staging.discard()), stagings.values())
            parallel_map(
                lambda path: self._remember(path, remembered[path]), filter(remembered.get, remembered)
            )
        if takes_any_key(place):
            self._write_groups(levels_of(groups)[::-1])
            if groups or "" in staged:
                self._consolidate()
            if groups and (self._needs_record or self._record.stored is not None):
                self._record.remove()
            place.run(update_consolidated(place, zarr_format=None if tops else self._format, members=True))

    def _versions_to_remember(self, path: str) -> dict[str, Version]:
        """The versions of the source's keys, if a later update should know that their copies are equal."""
        copy = self._arrays[path]
        if not copy.copies_bytes or copy.listing is None or self._actions[path] == "resume":
            return {}
        is_far = None in (local_folder(copy.listing.place), local_folder(self._place))
        is_large = is_far and not is_private(self._place) and len(copy.listing.sizes) > _MOST_UNREMEMBERED
        return versions_in(copy.listing) if is_large or self._options.if_exists == "update" else {}

    def _remember(self, path: str, versions: Mapping[str, Version]) -> None:
        copy = self._arrays[path]
        assert copy.listing is not None
        EqualKeys(copy.listing.place, self._place / path).remember(
            copy.key_pairs, versions, copy.job.receipts, {}
        )

    def _stage(self, top: str) -> Staging:
        """Plan the node at a path, and all below it, anew for a staging place."""
        options, place = self._options, self._place / top
        paths = [top] if top in self._arrays else [path for path in self._actions if is_within(path, top)]
        jobs = [(copy.job.name, copy.source_version) for path in paths if (copy := self._arrays.get(path))]
        files = [name for path in paths for name in self._files.get(path, ())]
        is_known = all(version for _, version in jobs)
        name = digest([*paths, *jobs, *files]) if is_known else os.urandom(16).hex()
        staging = Staging(place, swappable_folder(place), name)
        staging.can_resume &= is_known
        place.run(staging.resume())
        sources = self._sources_for(staging.site)
        for path in paths:
            self._sites[path] = site = staging.site / path[len(top) :]
            if not isinstance(source := sources[path], SourceGroup):
                dest = self._arrays[path].dest._replace(place=site)
                copy = ArrayCopy(source, dest, options)
                self._arrays[path] = copy
                self._actions[path] = (
                    "resume" if copy.try_resuming() else "done" if kind_at(site) else "create"
                )
        return staging

    def _sources_for(self, site: StorePath) -> Mapping[str, Source]:
        """The sources, if the whole copy is written at `site`."""
        return self._sources

    def _copy_arrays(self, copies: Mapping[str, ArrayCopy]) -> None:
        """Small arrays go side by side, and together take the memory and the requests of one large one."""

        def run(path: str) -> None:
            copies[path].run(resume=self._actions[path] == "resume")

        most = min(self._options.runner.max_mem // (3 * LANES), _LARGEST_SMALL_ARRAY)
        small = {path: size[1] for path, copy in copies.items() if (size := copy.size)[0] <= most}
        lanes = concurrency() * len(small) // max(sum(small.values()), 1)
        parallel_map(run, small, min(max(lanes, 1), LANES))
        for path in copies:
            if path not in small:
                run(path)

    def _after_publishing(self) -> None:
        """The work that must wait until each replaced node is in its place."""

    def _write_groups(self, levels: list[list[str]]) -> None:
        for level in levels:
            parallel_map(self._write_group, level)

    def _write_group(self, path: str) -> None:
        place, attributes = self._sites[path], self._attributes[path]
        metadata = GroupMetadata(attributes, self._format)
        if self._actions[path] != "merge":
            write_documents(place, metadata.to_buffer_dict(cpu.buffer_prototype))
        elif attributes:
            place.run(change_attributes(place, metadata, lambda old: old | attributes))

    def _consolidate(self) -> None:
        """A new group is consolidated if its source is. One that was there stays as it was."""
        place, source = self._place, self._sources[""]
        is_wanted = isinstance(source, SourceGroup) and source.is_consolidated
        if self._actions[""] == "merge":
            stored = place.run(read_metadata(place, self._format))
            is_wanted = getattr(stored, "consolidated_metadata", None) is not None
        if is_wanted and place.store.supports_consolidated_metadata:
            place.run(consolidate(place, self._format))


def _with_encoding(changes: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """An array's own options over those for all. Shards for all may not suit its own chunks."""
    dropped = {"shards"} if "chunks" in own else set()
    dropped |= {"compressor", "compressors"} if own.keys() & {"compressor", "compressors"} else set()
    return {name: value for name, value in changes.items() if name not in dropped} | dict(own)


def _shallow_contents(source: Source) -> Contents:
    members = source.members(deep=False) if isinstance(source, SourceGroup) else {}
    return Contents({path: m for path, m in members.items() if not isinstance(m, SourceGroup)}, {})


def _clear(place: StorePath) -> None:
    """Remove the unfinished work at a place."""
    place.run(forget_and_remove(place))


def _begin(staging: Staging) -> None:
    place, folder = staging.place, staging.folder
    place.run(staging.begin() if folder is None else exclusively(place, folder, staging.begin))


def _publish_all(stagings: list[Staging]) -> None:
    """Put the new nodes in their places and in consolidated metadata, before the old ones are deleted."""

    def announce() -> None:
        if places := [staging.place for staging in stagings]:
            places[0].run(update_consolidated(*places, zarr_format=None, members=True))

    try:
        parallel_map(_publish, stagings)
        announce()
    except BaseException:
        with contextlib.suppress(Exception):
            announce()
        raise


def _publish(staging: Staging) -> None:
    place = staging.place
    place.run(exclusively(place, staging.folder, staging.publish))


def levels_of(paths: Iterable[str]) -> list[list[str]]:
    """The paths by their depth, from the top down."""
    levels = collections.defaultdict(list)
    for path in paths:
        levels[len(parents(path))].append(path)
    return [levels[depth] for depth in sorted(levels)]


def _choose_format(source: Source, place: StorePath, asked: ZarrFormat | None) -> ZarrFormat:
    """The one asked for, else that of the hierarchy that the copy joins, else that of the source."""
    if check_format(asked) is None and isinstance(source, SourceGroup) and kind_at(place) == "group":
        return 3 if place.run(Files(place).node(3)) else 2
    own = source.group if isinstance(source, SourceGroup) else getattr(source, "metadata", None)
    return place.run(choose_format(place, asked, getattr(own, "zarr_format", None)))


def _has_gaps(place: StorePath, found: str) -> bool:
    if found != "array":
        return False
    array: AsyncArray[Any] = AsyncArray(place.run(read_array_metadata(place, None)), place)
    return place.run(array.nshards_initialized()) < array.nshards
