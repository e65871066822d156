"""`copy_store`: keys and bytes, whatever they mean."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, Never, TypeAlias

from zarr.engine import freshness
from zarr.engine.changes import changes
from zarr.errors import CopyError
from zarr.metadata.documents import ZARR_JSON
from zarr.nodes.hierarchy.consolidated import update_consolidated
from zarr.nodes.hierarchy.enclosing import check_outside_arrays
from zarr.nodes.hierarchy.stored import read_metadata
from zarr.nodes.paths import METADATA_FILES, OPENING_FILES, is_in_ozx, join
from zarr.nodes.replacing.filling import write_order
from zarr.nodes.replacing.unfinished import unfinished_records
from zarr.storage.path import StorePath
from zarr.tools.copying.log import Counts, check_call, check_choice, conclude, logging_to
from zarr.tools.copying.ozx import check_root
from zarr.tools.sources.listing import digest, list_place
from zarr.tools.sources.locations import address, check_apart, place_of, writing_to
from zarr.tools.tasks.job import Job, Record
from zarr.tools.tasks.key_tasks import key_stage
from zarr.tools.tasks.runner import DEFAULT_MAX_MEM, Runner, Stage
from zarr.tools.tasks.transfer import Keys

Patterns: TypeAlias = str | Iterable[str] | None


def copy_store(
    source: Any = ...,
    dest: Any = ...,
    source_path: str = "",
    dest_path: str = "",
    excludes: Patterns = None,
    includes: Patterns = None,
    flags: int = 0,
    if_exists: str = "raise",
    dry_run: bool = False,
    log: Any = None,
    *surplus: Never,
    max_mem: int | str = DEFAULT_MAX_MEM,
    executor: Any = None,
    progress: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Counts:
    """Copy keys from one store to another, byte for byte, the metadata last. Repeat it to resume it.

    Args:
        source: A store, a path, a URL or a dict.
        dest: The same.
        source_path: Copy only what is in this folder.
        dest_path: The folder to copy it into.
        excludes: Regular expressions. A key in which one is found is left out,
        includes: unless one of these is found in it too.
        flags: Those of `re`, for both.
        if_exists: For a key that is in the way: "raise", "replace" or "skip".
        dry_run: Check and log, but write nothing.
        log: As for `copy`, with a line for each key.
        *surplus: Must be empty. The other arguments go by keyword.
        max_mem: As for `copy`.
        executor: As for `copy`.
        progress: As for `copy`.
        storage_options: The options of `dest`, if that is a URL.

    Returns:
        The number of keys copied and skipped, and the bytes copied.

    Raises:
        CopyError: A key is in the way, or the source is an unfinished copy. Nothing was changed.
        ValueError: The two overlap, the source cannot be listed, or an argument is invalid.
    """
    check_call(source, dest, surplus)
    check_choice(if_exists, ("raise", "replace", "skip"))
    runner, origin = Runner(max_mem, executor, progress), place_of(source, "r") / source_path
    with writing_to(dest, storage_options) as root:
        place = root / dest_path
        check_apart(origin, place)
        runner.check_reaches(place)
        if (listing := list_place(origin, measure=True)) is None:
            raise ValueError(f"The keys of {origin} cannot be listed. Use copy, which follows the metadata.")
        if unfinished := origin.run(unfinished_records(origin, listing.sizes)):
            raise CopyError(f"{origin / unfinished[0]} marks unfinished work. Finish or remove that first.")
        wanted = _select(listing.sizes, origin.path, excludes, includes, flags)
        listing._replace(dangling=listing.dangling.intersection(wanted)).check_links(origin)
        if is_in_ozx(place):
            root_node = origin.run(read_metadata(origin, 3, False)) if ZARR_JSON in wanted else None
            check_root(place, root_node.attributes if root_node else {})
        present = _present(place, wanted)
        sizes = {n: listing.sizes[n] for n in wanted if not (if_exists == "skip" and n in present)}
        nodes = [place / n.rpartition("/")[0] for n in sizes if n.rpartition("/")[2] in METADATA_FILES]
        if nodes:
            place.run(check_outside_arrays(place.store, place.path))
        cut = Record(place).max_mem or runner.max_mem
        stages = _stages(origin, place, sizes, cut, runner.max_mem)
        version = (listed := listing.version) and digest([listed, cut, *sizes])
        job = Job(
            place, digest([address(origin)]), version, stages, cut, [origin / name for name in wanted[:1]]
        )
        resume = job.stage_reached is not None
        if present and if_exists == "raise" and not resume:
            raise CopyError(
                f"The key {place / min(present)} already exists. Pass if_exists='replace' or 'skip'."
            )
        with logging_to(log) as say:
            for name in wanted if log is not None else ():
                verb = "copy" if name in sizes else "skip"
                say(f"{verb} {join(origin.path, name)} -> {join(place.path, name)}")
            if not dry_run:
                runner.try_reaching(place)
                if not resume and job.record.is_kept:
                    _withdraw(place, [name for name in present if name in sizes])
                with runner.showing(job.nbytes, "copy"):
                    job.run(runner, resume=resume)
                place.run(update_consolidated(*nodes, zarr_format=None, members=True))
            return conclude(say, Counts(len(sizes), len(wanted) - len(sizes), job.nbytes), dry_run)


def _select(
    names: Iterable[str], folder: str, excludes: Patterns, includes: Patterns, flags: int
) -> list[str]:
    out, back_in = (
        [re.compile(pattern, flags) for pattern in ([given] if isinstance(given, str) else given or ())]
        for given in (excludes, includes)
    )

    def is_wanted(key: str) -> bool:
        return not any(p.search(key) for p in out) or any(p.search(key) for p in back_in)

    return [name for name in names if not out or is_wanted(join(folder, name))]


def _present(place: StorePath, names: list[str]) -> set[str]:
    if (listing := list_place(place)) is not None:
        return listing.sizes.keys() & names
    return {name for name in names if place.run((place / name).exists())}


def _withdraw(place: StorePath, names: list[str]) -> None:
    """Delete the metadata among some keys, under which a mixture of old and new chunks would open."""
    if old := [join(place.path, name) for name in names if name.rpartition("/")[2] in OPENING_FILES]:
        with changes.removing(place):
            place.run(place.store.delete_many(old))
    place.run(freshness.wait_for_handles(place))


def _stages(source: StorePath, dest: StorePath, sizes: dict[str, int], cut: int, max_mem: int) -> list[Stage]:
    return [
        key_stage(Keys(source, dest, [(n, n) for n in names]), [sizes[n] for n in names], cut, max_mem)
        for names in write_order(sizes, dest)
    ]
