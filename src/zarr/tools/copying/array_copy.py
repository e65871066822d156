"""Copying one array to a place: the stages, and what happens to whatever is there."""

from __future__ import annotations

import contextlib
import math
import operator
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from zarr.buffer import cpu
from zarr.codecs.casts import always_fits
from zarr.codecs.chain import split_codecs
from zarr.errors import CopyError
from zarr.metadata import ArrayMetadata, ArrayV3Metadata
from zarr.metadata.chunk_grids import RectilinearChunkGridMetadata
from zarr.metadata.group import node_file
from zarr.nodes.hierarchy.stored import Files
from zarr.nodes.paths import NODE_JOB, local_folder, takes_any_key
from zarr.nodes.replacing.removal import check_removable
from zarr.storage.local.store import LocalStore
from zarr.storage.path import RECORD, StorePath, parents
from zarr.tools.copying.file_copy import copy_files, files_to_carry
from zarr.tools.copying.options import Options
from zarr.tools.copying.target import same_bytes, same_fill
from zarr.tools.sources.array_like import ArrayLike, ViewSource
from zarr.tools.sources.contents import files_among_chunks
from zarr.tools.sources.listing import Listing, StoredArray, digest, item_size
from zarr.tools.sources.locations import address, check_apart, is_private, place_of
from zarr.tools.sources.misplaced import in_place_of_folders
from zarr.tools.tasks.blocks import Blocks, common_edges, parts_of, plan_parts, plan_passes, unravel
from zarr.tools.tasks.job import Job
from zarr.tools.tasks.key_tasks import key_stage, key_task
from zarr.tools.tasks.runner import LOADED_TASKS, Stage, Task, in_sequence
from zarr.tools.tasks.transfer import Keys, check_block, copy_block, read_block, write_documents
from zarr.typedefs import Shape

_UNLISTED_KEYS_PER_TASK = 256


class ArrayCopy:
    """The plan for one array. Making it checks everything, and changes nothing.

    Args:
        source: Where the values come from.
        dest: The new array.
        options: The arguments of the copy.

    Attributes:
        job: The work.
        check: The work that finds out whether the values fit a narrower type.
        files: The size of each file in the source's folder that is not Zarr's, and goes along.
        listing: That of a stored source, if it can be listed.
        copies_bytes: Whether the stored objects are copied as they are.
        source_version: Changes when the source does. None if that cannot be told.
    """

    def __init__(self, source: StoredArray | ArrayLike, dest: StoredArray, options: Options) -> None:
        self.source, self.dest, self._options, self._runner = source, dest, options, options.runner
        self.files: dict[str, int] = {}
        self._stored: dict[str, Shape] | None = None
        self._sizes: dict[str, int] = {}
        self.listing: Listing | None = None
        self.copies_bytes = (
            isinstance(source, StoredArray)
            and same_bytes(source.metadata, dest.metadata)
            and not dest.keep_empty
        )
        # The intermediate of an interrupted run that is not resumed.
        self._abandoned: StorePath | None = None
        self._write_block: Callable[..., None] = copy_block
        self._together: Shape | None = None
        self._documents = dest.metadata.to_buffer_dict(cpu.buffer_prototype)
        asked = {name: value.to_bytes() for name, value in self._documents.items()}, dest.keep_empty
        if isinstance(source, ArrayLike):
            self._name, self.source_version = digest([source.identity, asked]), source.version
            self._probe_keys = source.probe_keys
        else:
            listing = self.listing = source.listing()
            if listing is not None:
                self._take_stock(source, listing)
            self._name = digest([address(source.place), asked, options.without_files])
            self.source_version = source.version(listing)
            self._probe_keys = [source.place / node_file(source.metadata)]
        self._plan(self._runner.max_mem)

    def check_apart(self, place: StorePath) -> None:
        """Raise ValueError if writing to a place could change the source."""
        source = self.source
        if isinstance(source, StoredArray):
            check_apart(source.place, place)
            return
        for other in [*source.places(), *[StorePath(LocalStore(f)) for f in [source.file] if f]]:
            check_apart(other, place)

    # Planning

    def _take_stock(self, source: StoredArray, listing: Listing) -> None:
        self._sizes = listing.sizes
        # A key encoding from another package may be unable to read its own keys.
        with contextlib.suppress(NotImplementedError):
            self._stored = source.objects(listing.sizes)
        listing.check_links(source.place)
        chunks = self._stored or {}
        if found := in_place_of_folders(source.metadata, listing.sizes.keys() - chunks, chunks):
            raise CopyError(f"{source.place / min(found)} is a file where a folder of chunks belongs.")
        if not self._options.without_files:
            self.files = files_to_carry(source.place, self.dest.place, files_among_chunks(source, listing))
            self._check_files(source)

    def _check_files(self, source: StoredArray) -> None:
        """With other keys, a file of the source may be where the copy has a chunk, or a folder of them."""
        keys, ndim = self.dest.engine().keys, self.dest.metadata.ndim
        for name in self.files:
            near = [*parents(name), *(name + "/0" * depth for depth in range(ndim + 1))]
            if any(keys.coordinates(key) is not None for key in near):
                raise CopyError(
                    f"The file {source.place / name} would be in the way of the copy's chunks. "
                    "Move it, or ask for a copy without files."
                )

    def _plan(self, cut: int) -> None:
        """Make the job, with the tasks that a `max_mem` of `cut` gives."""
        source, dest, self._cut = self.source, self.dest, cut
        self._intermediate: StorePath | None = None
        self._scratch_folder: str | None = None
        self._passes: list[Shape] = []
        # Whether the tasks can do with the memory that there is.
        self._fits = True
        self.check = Stage(0, lambda _: int)
        if isinstance(source, StoredArray) and self.copies_bytes:
            stages = [self._byte_stage(source, cut)]
        else:
            stages = self._value_stages(cut)
        if isinstance(source, StoredArray) and self.files:
            stages.append(copy_files(source.place, dest.place, self.files))
        describe = Stage(1, lambda _: partial(write_documents, dest.place, self._documents), window=0)
        stages = [*stages, describe] if takes_any_key(dest.place) else [describe, *stages]
        between = self._intermediate
        probe_keys = [*self._probe_keys, *([between / RECORD] if between else [])]
        tasks = self._passes or cut, between and address(between)
        version = self.source_version and digest([self.source_version, tasks])
        self.job = Job(dest.place, NODE_JOB + self._name, version, stages, cut, probe_keys)

    @property
    def block(self) -> Shape | None:
        """The shape of the blocks of values that are written. None if bytes are copied."""
        return self._passes[-1] if self._passes else None

    def write_with(self, write_block: Callable[..., None], together: Shape | None = None) -> None:
        """Call this in place of `copy_block`, and finish each box of the shape `together` in turn."""
        self._write_block, self._together = write_block, together
        self._plan(self._cut)

    @property
    def size(self) -> tuple[int, int]:
        """The bytes that it may hold at once, and the most objects that it writes."""
        count = math.prod(self.dest.metadata.grid.grid_shape)
        held = self.dest.object_bytes * count + getattr(self.source, "object_bytes", 0)
        return max(
            held, math.prod(self.dest.metadata.shape) * self._item_size, sum(self.files.values())
        ), count

    @property
    def key_pairs(self) -> dict[str, str]:
        """For each listed key of the source that is copied as it is, its name in the copy."""
        new_key = self.dest.metadata.encode_chunk_key
        return {name: new_key(at) for name, at in (self._stored or {}).items()} | {n: n for n in self.files}

    def _byte_stage(self, source: StoredArray, cut: int) -> Stage:
        max_mem = self._runner.max_mem
        old_key, new_key = source.metadata.encode_chunk_key, self.dest.metadata.encode_chunk_key
        counts, size = source.metadata.grid.grid_shape, source.object_bytes
        if self._stored is not None:
            names = [(name, new_key(place)) for name, place in self._stored.items()]
            keys = Keys(source.place, self.dest.place, names)
            return key_stage(keys, [self._sizes[name] or size for name in self._stored], cut, max_mem)
        total, step = math.prod(counts), min(cut // 4 // size + 1, _UNLISTED_KEYS_PER_TASK)
        # Keys that a format 2 array does not declare may be nested.
        spellings = ["."] if getattr(source.metadata, "separator_declared", True) else [".", "/"]

        def make(number: int) -> Task:
            places = [unravel(at, counts) for at in range(number * step, min((number + 1) * step, total))]
            names = {(old_key(p).replace(".", sign), new_key(p)) for p in places for sign in spellings}
            keys = Keys(source.place, self.dest.place, sorted(names), listed=False)
            return keys.copy if cut <= max_mem else key_task(keys, [size] * len(names), max_mem)

        return Stage(-(-total // step), make, total * size)

    @property
    def _item_size(self) -> int:
        return max(item_size(self.source.native_dtype), item_size(self.dest.native_dtype))

    def _value_stages(self, cut: int) -> list[Stage]:
        source, dest, shape = self.source, self.dest, self.dest.metadata.shape
        stored = None
        if isinstance(source, ArrayLike):
            decoded = source.chunks or (1,) * len(shape)
        else:
            decoded = source.decoded_shape
            if self._stored is not None and same_fill(source.metadata, dest.metadata) and not dest.keep_empty:
                stored = [(source.metadata.grid, self._stored.values())]
        unit = dest.object_shape
        self._passes = plan_passes(shape, decoded, unit, self._item_size, cut, self._options.read_once)

        def stage(
            number: int,
            old: StoredArray | ArrayLike,
            new: StoredArray,
            units: tuple[Shape, Shape],
            **how: Any,
        ) -> Stage:
            block = self._passes[number]
            part = plan_parts(block, *units, self._item_size, self._runner.max_mem)
            # A task that is sent with its values, instead of reading them itself, holds all of its parts at
            # once.
            self._fits &= part is not None and (part == block or not _is_loaded(old))
            size = math.prod(block) * self._item_size
            blocks, how["runs_here"] = Blocks(shape, block, stored), self._runner.is_sequential
            if new is not dest or "task" in how:
                return _pass(old, new, blocks, size, part or block, **how)
            writing = _pass(old, new, blocks, size, part or block, self._write_block, **how)
            if (box := self._together) is None:
                return writing
            return writing._replace(
                order=lambda at: tuple(map(operator.floordiv, blocks.corners(at)[0], box))
            )

        if not always_fits(source.native_dtype, dest.native_dtype):
            self.check = stage(0, source, dest, (decoded, decoded), task=check_block)
        if len(self._passes) == 1:
            return [stage(0, source, dest, (unit, decoded))]
        between = self._plan_intermediate()
        return [
            stage(0, source, between, (decoded, between.object_shape)),
            stage(1, between, dest, (unit, between.object_shape), read=_read_intermediate),
            Stage(1, lambda _: partial(_delete_intermediate, between.place), window=0),
        ]

    def _plan_intermediate(self) -> StoredArray:
        """An array each of whose chunks is written by one block of the first pass, and read by one."""
        dest, temp_store = self.dest, self._options.temp_store
        if temp_store is not None:
            place = place_of(temp_store, "a") / f"zarr-{digest([self._name, address(dest.place)])}"
        elif is_private(dest.place) or not (dest.place.store.supports_deletes and takes_any_key(dest.place)):
            self._scratch_folder = os.path.join(tempfile.gettempdir(), f"zarr-{os.urandom(16).hex()}")
            place = StorePath(LocalStore(self._scratch_folder, fsync="never"))
        else:
            place = dest.place / f"{RECORD}.d"
        self.check_apart(place)
        self._runner.check_reaches(place)
        check_removable(place)
        self._intermediate = place
        edges = list(map(common_edges, dest.metadata.shape, *self._passes))
        return StoredArray(_intermediate_metadata(dest.metadata, edges, local_folder(place) is None), place)

    # Running

    def try_resuming(self) -> bool:
        """Whether an interrupted run can go on. If that had another `max_mem`, its tasks are taken over."""
        record, max_mem = self.job.record, self._runner.max_mem
        if self._resumes:
            return True
        if not record.says(job=self.job.name) or record.max_mem is None or record.max_mem == max_mem:
            return False
        self._plan(record.max_mem)
        if self._fits and self._resumes:
            return True
        self._abandoned = None if self._scratch_folder else self._intermediate
        self._plan(max_mem)
        return False

    @property
    def _resumes(self) -> bool:
        """Whether this very job was interrupted, and all that it wrote is still there."""
        if (reached := self.job.stage_reached) is None:
            return False
        if reached == len(self.job.stages) - 1:
            return True
        if kind_at(self.dest.place) is not None:
            return False
        place = self._intermediate
        return place is None or reached >= len(self._passes) or place.run((place / RECORD).exists())

    def dry_run(self) -> None:
        """Raise ValueError if values do not fit, or if workers cannot reach the intermediate."""
        if self._options.temp_store is not None and self._intermediate is not None:
            self._runner.try_reaching(self._intermediate)
        for _ in self._runner.run(self.check):
            pass

    def run(self, *, resume: bool) -> None:
        """Resume the copy, or start it at a destination that has been cleared."""
        between = self._intermediate
        if not resume:
            if self._abandoned is not None:
                _delete_intermediate(self._abandoned)
            if self._scratch_folder is not None:
                os.mkdir(self._scratch_folder, 0o700)
            if between is not None:
                self.job.record.save(job=self.job.name)
                _delete_intermediate(between)
                between.run((between / RECORD).set_bytes(b"{}"))
        try:
            self.job.run(self._runner, resume=resume)
        finally:
            if self._scratch_folder is not None:
                shutil.rmtree(self._scratch_folder, ignore_errors=True)


def kind_at(place: StorePath) -> str | None:
    """Whether an "array" or a "group" is at a place, or None. What is unreadable counts as an array."""
    try:
        node = place.run(Files(place).node(None, attributes=False))
    except ValueError:
        return "array"
    return None if node is None else node.kind


def _read_intermediate(between: StoredArray, *corners: Any) -> Any:
    values = read_block(between, *corners)
    # Otherwise the chunks that another run of the same copy has deleted would be stored as fill values.
    if not between.place.run((between.place / RECORD).exists()):
        raise CopyError(f"The intermediate at {between.place} was removed during the copy. Repeat it.")
    return values


def _delete_intermediate(place: StorePath) -> None:
    place.run((place / RECORD).delete())
    place.run(place.delete_dir())


def _intermediate_metadata(dest: ArrayMetadata, edges: list[list[int]], compress: bool) -> ArrayMetadata:
    serializer: Any = {"name": "bytes", "configuration": {"endian": "little"}}
    if (name := getattr(dest.dtype, "object_codec_id", None)) is not None:
        serializer = split_codecs(dest.codec_chain)[1] if dest.zarr_format == 2 else name
    return ArrayV3Metadata(
        shape=dest.shape,
        data_type=dest.dtype,
        chunk_grid=RectilinearChunkGridMetadata(chunk_shapes=edges),
        chunk_key_encoding={"name": "default", "separator": "."},
        fill_value=dest.dtype.default_scalar() if dest.fill_value is None else dest.fill_value,
        codecs=[serializer, *[{"name": "zstd", "configuration": {"level": 1, "checksum": True}}] * compress],
        attributes=None,
        dimension_names=None,
    )


def _pass(
    source: StoredArray | ArrayLike,
    dest: StoredArray,
    blocks: Blocks,
    size: int,
    part: Shape,
    task: Callable[..., None] = copy_block,
    read: Callable[..., Any] = read_block,
    runs_here: bool = False,
) -> Stage:
    def move(corners: tuple[Shape, Shape]) -> Task:
        if isinstance(source, ViewSource) and source.travels:
            return partial(task, source.part(*corners).result, dest, *corners)
        if isinstance(source, ArrayLike):
            # The source may not work in another process, so it is read here, and the task is sent with the
            # values.
            values = partial(source.read, *corners) if runs_here else source.read(*corners).view
            return partial(task, values, dest, *corners)
        return partial(task, partial(read, source, *corners), dest, *corners)

    def make(number: int) -> Task:
        return in_sequence([move(corners) for corners in parts_of(*blocks.corners(number), part)])

    stage = Stage(blocks.count, make, blocks.count * size)
    return stage._replace(window=LOADED_TASKS) if _is_loaded(source) else stage


def _is_loaded(source: StoredArray | ArrayLike) -> bool:
    return isinstance(source, ArrayLike) and not source.travels
